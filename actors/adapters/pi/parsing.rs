//! Turns a line of pi's stdout into a [`Record`].

use std::{collections::BTreeMap, path::PathBuf, time::Duration};

use serde::{Deserialize, de::DeserializeOwned};
use serde_json::value::RawValue;

use super::{
    message::{Message, tool_summary, without_lone_surrogates},
    record::{Dialog, DialogKind, Record, Turn},
};
use crate::{
    model::{Span, text::digest, without_volatile_text},
    sandbox::denials,
};

/// The title that tells the worker extension's requests from a dialog meant for a person.
const CHANNEL: &str = "pi-actors";
/// The key of the status line in which the worker extension passes on a response's headers.
const LIMITS: &str = "pi-actors-limits";

/// Every field that we read, of every type of record. What may be large stays unparsed until it is needed.
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Line<'a> {
    #[serde(rename = "type")]
    kind: &'a str,
    #[serde(borrow)]
    message: Option<&'a RawValue>,
    #[serde(borrow)]
    args: Option<&'a RawValue>,
    #[serde(borrow)]
    result: Option<&'a RawValue>,
    #[serde(borrow)]
    data: Option<&'a RawValue>,
    assistant_message_event: StreamEvent,
    id: String,
    command: String,
    success: bool,
    error: Option<String>,
    error_message: Option<String>,
    tool_call_id: String,
    tool_name: String,
    is_error: bool,
    delay_ms: Option<f64>,
    method: String,
    notify_type: Option<String>,
    title: String,
    placeholder: Option<String>,
    options: Vec<String>,
    timeout: Option<f64>,
    status_key: String,
    status_text: Option<String>,
}

/// One piece of a reply that is being streamed.
#[derive(Default, Deserialize)]
#[serde(default)]
struct StreamEvent {
    #[serde(rename = "type")]
    kind: String,
    delta: String,
}

impl Record {
    pub(super) fn parse(line: &[u8]) -> serde_json::Result<Self> {
        let line = without_lone_surrogates(line);
        let line: Line<'_> = serde_json::from_slice(&line)?;

        Ok(match line.kind {
            "response" if line.success => Self::Response {
                command: line.command,
                result: Ok(parse_field(line.data)?),
            },
            "response" => Self::Response {
                command: line.command,
                result: Err(line.error.unwrap_or_default()),
            },
            "turn_start" => Self::TurnStarted,
            "message_update" => {
                let StreamEvent { kind, delta } = line.assistant_message_event;
                Self::Streaming {
                    bytes: delta.len(),
                    thinking: kind.starts_with("thinking").then_some(delta),
                }
            }
            "message_end" => Self::from_message(parse_field(line.message)?),
            "tool_execution_start" => Self::ToolStarted {
                summary: tool_summary(&line.tool_name, &parse_field(line.args)?),
                signature: digest(line.args.map_or("", RawValue::get)) ^ digest(&line.tool_name),
                call: line.tool_call_id,
                tool: line.tool_name,
            },
            "tool_execution_update" => Self::ToolOutput,
            "tool_execution_end" => Self::from_tool_end(line)?,
            "turn_end" => Self::TurnEnded,
            "auto_retry_start" | "summarization_retry_scheduled" => {
                Self::RetryWait(duration_of(line.delay_ms.unwrap_or(0.0)))
            }
            "compaction_start" => Self::CompactionStarted,
            "compaction_end" => {
                let result: Message = parse_field(line.result)?;
                let summary_bytes = result.summary.as_str().map_or(0, str::len);
                Self::CompactionEnded {
                    usage: result.usage(),
                    summary_bytes,
                    error: line.error_message,
                }
            }
            "extension_error" => Self::ExtensionError(line.error.unwrap_or_default()),
            "agent_settled" => Self::Settled,
            "extension_ui_request" => Self::from_extension_request(line)?,
            _ => Self::Other,
        })
    }

    /// The record of a finished message. Only the model's own messages matter.
    fn from_message(message: Message) -> Self {
        if message.role != "assistant" {
            return Self::Other;
        }
        Self::MessageFinished(Turn {
            stop_reason: message.stop_reason,
            text: message.text(),
            usage: message.usage(),
            error: message.error_message,
        })
    }

    /// The record of a tool that has ended.
    fn from_tool_end(line: Line<'_>) -> serde_json::Result<Self> {
        let result: Message = parse_field(line.result)?;
        let is_bash = line.tool_name == "bash";
        let spill_file = result.details["fullOutputPath"].as_str();

        // Only the content is compared, since the rest holds the wall time. The spill file's name is random.
        let mut content = result.content.to_string();
        if is_bash {
            content = without_volatile_text(&content).into_owned();
        }
        if let Some(path) = spill_file {
            content = content.replace(&*without_volatile_text(path), "");
        }

        Ok(Self::ToolEnded {
            call: line.tool_call_id,
            failed: line.is_error,
            signature: digest(content),
            usage: result.usage(),
            spilled: if is_bash { spill_file.map(PathBuf::from) } else { None },
            denials: denials(&result.text()),
        })
    }

    /// The record of an extension's use of pi's user interface. The worker extension talks to us this way, and any
    /// other extension means a person.
    fn from_extension_request(line: Line<'_>) -> serde_json::Result<Self> {
        match line.method.as_str() {
            "setStatus" if line.status_key == CHANNEL => Ok(Self::Admitted),
            "setStatus" if line.status_key == LIMITS => {
                let headers: BTreeMap<String, String> = serde_json::from_str(&line.status_text.unwrap_or_default())?;
                let in_lower_case = headers.into_iter().map(|(name, value)| (name.to_lowercase(), value));
                Ok(Self::Headers(in_lower_case.collect()))
            }
            "input" if line.title == CHANNEL => {
                let json = line.placeholder.unwrap_or_default();
                let ask = serde_json::from_slice(&without_lone_surrogates(json.as_bytes()))?;
                Ok(Self::Ask { id: line.id, ask })
            }
            "notify" if matches!(line.notify_type.as_deref(), Some("warning" | "error")) => {
                Ok(Self::Notice(parse_field(line.message)?))
            }
            "confirm" => Self::from_dialog(line, DialogKind::Confirm),
            "select" => Self::from_dialog(line, DialogKind::Select),
            "input" | "editor" => Self::from_dialog(line, DialogKind::Text),
            _ => Ok(Self::Other),
        }
    }

    /// The record of a question for a person.
    fn from_dialog(line: Line<'_>, kind: DialogKind) -> serde_json::Result<Self> {
        let message: String = parse_field(line.message)?;
        Ok(Self::Dialog(Dialog {
            id: line.id,
            kind,
            text: format!("{}\n{message}", line.title).trim().to_owned(),
            options: line.options,
            timeout: line.timeout.filter(|milliseconds| *milliseconds > 0.0).map(duration_of),
        }))
    }
}

/// A time from pi, brought into the range that a timer can take.
fn duration_of(milliseconds: f64) -> Duration {
    Duration::from_millis(milliseconds as u64).min(Span::LONGEST)
}

/// Parses a field that was left unparsed. A missing one gives the default.
fn parse_field<T: DeserializeOwned + Default>(raw: Option<&RawValue>) -> serde_json::Result<T> {
    raw.map_or_else(|| Ok(T::default()), |raw| serde_json::from_str(raw.get()))
}

#[cfg(test)]
mod tests {
    use super::{super::ask::Prices, *};
    use crate::model::Usage;

    #[test]
    fn half_an_emoji_does_not_lose_the_turn() {
        let line = br#"{"type":"message_end","message":{"role":"assistant","stopReason":"stop",
            "content":[{"type":"thinking","thinking":"no"},{"type":"text","text":"a\ud83d \\ud83d \ud83d\ude00"}],
            "usage":{"input":90,"output":10,"cacheRead":5,"cost":{"total":0.5}}}}"#;
        let Ok(Record::MessageFinished(turn)) = Record::parse(line) else {
            panic!("not a turn")
        };
        let mut usage = Usage::total(105, 0.5);
        usage.input = 90;
        usage.output = 10;
        usage.cache_read = 5;
        assert_eq!((turn.text.as_str(), turn.usage), ("a\u{fffd} \\ud83d 😀", usage));
    }

    #[test]
    fn absurd_figures_are_brought_into_range() {
        let line = br#"{"type":"message_end","message":{"role":"assistant",
            "usage":{"input":1e300,"output":-5,"cacheRead":2.5,"cacheWrite":null,"cost":{"total":1.7e308}}}}"#;
        let Ok(Record::MessageFinished(turn)) = Record::parse(line) else {
            panic!("not a turn")
        };
        let mut capped = Usage::total(Usage::MOST_TOKENS, Usage::HIGHEST_COST);
        capped.input = Usage::MOST_TOKENS;
        capped.cache_read = 2;
        assert_eq!(turn.usage, capped);
        let line = br#"{"type":"auto_retry_start","delayMs":1e300}"#;
        assert_eq!(Record::parse(line).unwrap(), Record::RetryWait(Span::LONGEST));
        let prices: Prices = serde_json::from_str(r#"{"input":null,"output":2}"#).unwrap();
        assert_eq!((prices.input, prices.output), (0.0, 2.0));
    }

    #[test]
    fn a_notification_is_not_a_dialog() {
        let line = br#"{"type":"extension_ui_request","id":"1","method":"notify","message":"hello"}"#;
        assert_eq!(Record::parse(line).unwrap(), Record::Other);
    }
}
