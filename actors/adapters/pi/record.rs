//! What pi says: one line of its stdout, typed.

use std::{collections::BTreeMap, path::PathBuf, sync::LazyLock, time::Duration};

use regex::bytes::{Captures, Regex};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Value, value::RawValue};

use super::failure::FailureFacts;
use crate::{
    model::{
        Span, Usage,
        text::{digest, one_line},
        without_volatile_text,
    },
    sandbox::denials,
};

/// The title that tells the worker extension's requests from a dialog meant for a person.
const CHANNEL: &str = "pi-actors";
/// The key of the status line in which the worker extension passes on a response's headers.
const LIMITS: &str = "pi-actors-limits";

/// One line of pi's stdout.
#[derive(Clone, Debug, PartialEq)]
pub enum Record {
    Response {
        command: String,
        result: Result<Value, String>,
    },
    TurnStarted,
    /// The provider took the call, and has yet to finish it.
    Admitted,
    /// The headers of a response that tell of the provider's limits.
    Headers(BTreeMap<String, String>),
    Streaming {
        /// The words, if they are part of its thinking.
        thinking: Option<String>,
        bytes: usize,
    },
    Said(Turn),
    ToolStarted {
        call: String,
        tool: String,
        summary: String,
        /// A digest of the tool's name and arguments, by which loops are found.
        signature: u64,
    },
    /// A running tool has printed more. The text is not kept.
    ToolOutput,
    /// A tool has ended. `spilled` is the temporary file in which pi kept a long output.
    ToolEnded {
        call: String,
        failed: bool,
        /// A digest of the result, without the text that changes from run to run.
        signature: u64,
        usage: Usage,
        spilled: Option<PathBuf>,
        /// The complaints in the tool's output that may be about the sandbox.
        denials: Vec<String>,
    },
    TurnEnded,
    RetryWait(Duration),
    CompactionStarted,
    CompactionEnded {
        usage: Usage,
        summary_bytes: usize,
        error: Option<String>,
    },
    Dialog(Dialog),
    Ask {
        id: String,
        ask: Ask,
    },
    ExtensionError(String),
    /// A warning or an error that an extension wants a person to see, as when an MCP server cannot be reached.
    Notice(String),
    /// pi has nothing left to do.
    Settled,
    Other,
}

/// One message from the model.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Turn {
    pub stop_reason: StopReason,
    /// The message's visible text, without the thinking.
    pub text: String,
    pub error: Option<String>,
    pub usage: Usage,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum StopReason {
    Stop,
    ToolUse,
    Length,
    Error,
    Aborted,
    #[default]
    #[serde(other)]
    Unknown,
}

/// A request from `extension/worker.ts`, which waits for the reply.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(tag = "ask", rename_all = "snake_case")]
pub enum Ask {
    /// Asks for leave to call the model.
    Permit(RequestSize),
    /// Asks what to do after a call has failed.
    Failed(FailureFacts),
    /// Asks what to do after the context has overflowed and its compaction has failed.
    CompactionFailed,
    /// Asks whether there is anything to tell the model, now that a turn's tools have run.
    TurnEnded,
    /// Asks for leave to run a tool. A write or an edit names its file, and any other tool may write anywhere.
    Tool {
        call: String,
        path: Option<PathBuf>,
        command: Option<String>,
        /// Whether what the tool would write or run has the text that stands in for a secret.
        #[serde(default, rename = "hasMask")]
        has_mask: bool,
    },
    /// Asks whether one of pi's own readers may have this file. A search reads all below it.
    Read { path: PathBuf, search: bool },
    /// Asks for these texts with their secrets masked, before they go to the model.
    Mask { texts: Vec<String> },
    Report {
        /// The job's report as text, so that one which is nested too deep to parse is still heard, and refused by name.
        report: String,
    },
    /// A message from the classifier's extension. A worker's never sends one.
    Classifier { word: Value },
    /// Asks for leave to end the run.
    Settle,
}

/// What is about to be sent to the model, and what that model costs.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct RequestSize {
    /// The size of the request's text.
    pub bytes: u64,
    pub images: u64,
    pub prices: Prices,
    pub provider: String,
    pub endpoint: String,
    /// The size of the request's start that other jobs send too.
    pub shared_bytes: u64,
    /// Whether the request says where to cache, as for Anthropic and Bedrock.
    pub is_marked: bool,
    /// Whether the request names a cache, as for OpenAI.
    pub has_key: bool,
}

impl RequestSize {
    /// Whether the provider's limit on tokens leaves out those that it reads from its cache. That is so on Groq,
    /// and for a request with cache marks.
    pub fn limit_skips_cached_tokens(&self) -> bool {
        self.is_marked || self.provider == "groq" || self.endpoint.starts_with("https://api.groq.com/")
    }
}

/// A model's prices for a million tokens.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Prices {
    #[serde(deserialize_with = "price")]
    pub input: f64,
    #[serde(deserialize_with = "price")]
    pub output: f64,
    #[serde(deserialize_with = "price")]
    pub cache_read: f64,
}

/// Reads a price. JavaScript writes one that is not finite as `null`, which counts as no price.
fn price<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<f64, D::Error> {
    Ok(Option::deserialize(deserializer)?.unwrap_or(0.0))
}

/// A question that an extension asks of a person.
#[derive(Clone, Debug, PartialEq)]
pub struct Dialog {
    pub id: String,
    pub kind: DialogKind,
    pub text: String,
    pub options: Vec<String>,
    /// The time after which pi answers the dialog itself, without saying so.
    pub timeout: Option<Duration>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DialogKind {
    Confirm,
    Select,
    Text,
}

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

#[derive(Default, Deserialize)]
#[serde(default)]
struct StreamEvent {
    #[serde(rename = "type")]
    kind: String,
    delta: String,
}

/// A message or a tool's result, as pi writes it.
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(super) struct Message {
    pub role: String,
    /// Text, or a list of blocks.
    pub content: Value,
    pub stop_reason: StopReason,
    pub error_message: Option<String>,
    pub is_error: bool,
    usage: Value,
    details: Value,
    /// The summary, if this is the result of a compaction.
    summary: Value,
}

impl Message {
    pub(super) fn blocks(&self) -> &[Value] {
        self.content.as_array().map_or(&[], Vec::as_slice)
    }

    pub(super) fn text(&self) -> String {
        let blocks = self.blocks().iter().filter_map(|block| block["text"].as_str());
        self.content
            .as_str()
            .into_iter()
            .chain(blocks)
            .collect::<Vec<_>>()
            .join("\n")
    }

    fn usage(&self) -> Usage {
        // The cast takes a negative count to zero, and one that is too large to the largest.
        let count = |name: &str| self.usage[name].as_f64().unwrap_or(0.0) as u64;
        let mut usage = Usage::default();
        usage.input = count("input");
        usage.output = count("output");
        usage.cache_read = count("cacheRead");
        usage.cache_write = count("cacheWrite");
        let parts = [usage.input, usage.output, usage.cache_read, usage.cache_write];
        usage.tokens = parts.into_iter().fold(0, u64::saturating_add).max(count("totalTokens"));
        usage.cost = self.usage["cost"]["total"].as_f64().unwrap_or(0.0);
        usage.capped()
    }
}

impl Record {
    pub(super) fn parse(line: &[u8]) -> serde_json::Result<Self> {
        let line = without_lone_surrogates(line);
        let line: Line<'_> = serde_json::from_slice(&line)?;
        let millis = |ms: f64| Duration::from_millis(ms as u64).min(Span::LONGEST);
        Ok(match line.kind {
            "response" if line.success => Self::Response {
                command: line.command,
                result: Ok(part(line.data)?),
            },
            "response" => Self::Response {
                command: line.command,
                result: Err(line.error.unwrap_or_default()),
            },
            "turn_start" => Self::TurnStarted,
            "message_update" => Self::Streaming {
                bytes: line.assistant_message_event.delta.len(),
                thinking: line
                    .assistant_message_event
                    .kind
                    .starts_with("thinking")
                    .then_some(line.assistant_message_event.delta),
            },
            "message_end" => match part::<Message>(line.message)? {
                said if said.role == "assistant" => Self::Said(Turn {
                    stop_reason: said.stop_reason,
                    text: said.text(),
                    usage: said.usage(),
                    error: said.error_message,
                }),
                _ => Self::Other,
            },
            "tool_execution_start" => Self::ToolStarted {
                summary: tool_summary(&line.tool_name, &part(line.args)?),
                signature: digest(line.args.map_or("", RawValue::get)) ^ digest(&line.tool_name),
                call: line.tool_call_id,
                tool: line.tool_name,
            },
            "tool_execution_update" => Self::ToolOutput,
            "tool_execution_end" => {
                let result: Message = part(line.result)?;
                let spilled = result.details["fullOutputPath"].as_str();
                // Only the content is compared, since the rest holds the wall time. The spill file's name is random.
                let content = result.content.to_string();
                let content = if line.tool_name == "bash" {
                    without_volatile_text(&content).into_owned()
                } else {
                    content
                };
                let signature = digest(spilled.map_or(content.clone(), |path| {
                    content.replace(&*without_volatile_text(path), "")
                }));
                let spilled = if line.tool_name == "bash" {
                    spilled.map(PathBuf::from)
                } else {
                    None
                };
                Self::ToolEnded {
                    call: line.tool_call_id,
                    failed: line.is_error,
                    signature,
                    usage: result.usage(),
                    spilled,
                    denials: denials(&result.text()),
                }
            }
            "turn_end" => Self::TurnEnded,
            "auto_retry_start" | "summarization_retry_scheduled" => {
                Self::RetryWait(millis(line.delay_ms.unwrap_or(0.0)))
            }
            "compaction_start" => Self::CompactionStarted,
            "compaction_end" => {
                let result: Message = part(line.result)?;
                let summary_bytes = result.summary.as_str().map_or(0, str::len);
                Self::CompactionEnded {
                    usage: result.usage(),
                    summary_bytes,
                    error: line.error_message,
                }
            }
            "extension_error" => Self::ExtensionError(line.error.unwrap_or_default()),
            "agent_settled" => Self::Settled,
            "extension_ui_request" => {
                let kind = match line.method.as_str() {
                    "setStatus" if line.status_key == CHANNEL => return Ok(Self::Admitted),
                    "setStatus" if line.status_key == LIMITS => {
                        let headers: BTreeMap<String, String> =
                            serde_json::from_str(&line.status_text.unwrap_or_default())?;
                        return Ok(Self::Headers(
                            headers
                                .into_iter()
                                .map(|(name, value)| (name.to_lowercase(), value))
                                .collect(),
                        ));
                    }
                    "input" if line.title == CHANNEL => {
                        let ask = serde_json::from_slice(&without_lone_surrogates(
                            line.placeholder.unwrap_or_default().as_bytes(),
                        ))?;
                        return Ok(Self::Ask { id: line.id, ask });
                    }
                    "notify" if matches!(line.notify_type.as_deref(), Some("warning" | "error")) => {
                        return Ok(Self::Notice(part(line.message)?));
                    }
                    "confirm" => DialogKind::Confirm,
                    "select" => DialogKind::Select,
                    "input" | "editor" => DialogKind::Text,
                    _ => return Ok(Self::Other),
                };
                let text = format!("{}\n{}", line.title, part::<String>(line.message)?)
                    .trim()
                    .to_owned();
                let timeout = line.timeout.filter(|ms| *ms > 0.0).map(millis);
                Self::Dialog(Dialog {
                    id: line.id,
                    kind,
                    text,
                    options: line.options,
                    timeout,
                })
            }
            _ => Self::Other,
        })
    }
}

/// Parses a field that was left unparsed. A missing one gives the default.
fn part<T: DeserializeOwned + Default>(raw: Option<&RawValue>) -> serde_json::Result<T> {
    raw.map_or_else(|| Ok(T::default()), |raw| serde_json::from_str(raw.get()))
}

/// A tool call in one line.
pub(super) fn tool_summary(name: &str, arguments: &Value) -> String {
    let subject = ["command", "pattern", "path", "status"]
        .iter()
        .find_map(|key| arguments[key].as_str());
    let summary = arguments["summary"]
        .as_str()
        .map(|summary| format!(": {summary}"))
        .unwrap_or_default();
    one_line(&format!("{name} {}{summary}", subject.unwrap_or_default()), 300)
}

/// Replaces each lone half of a surrogate pair in JSON. JavaScript strings can hold one, as when output is cut inside
/// an emoji, and Rust's cannot.
pub fn without_lone_surrogates(json: &[u8]) -> std::borrow::Cow<'_, [u8]> {
    static ESCAPE: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(?i-u)\\\\|\\ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2}|(\\ud[89a-f][0-9a-f]{2})")
            .expect("a valid regex")
    });
    ESCAPE.replace_all(json, |found: &Captures<'_>| {
        if found.get(1).is_some() {
            b"\\ufffd".to_vec()
        } else {
            found[0].to_vec()
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn half_an_emoji_does_not_lose_the_turn() {
        let line = br#"{"type":"message_end","message":{"role":"assistant","stopReason":"stop",
            "content":[{"type":"thinking","thinking":"no"},{"type":"text","text":"a\ud83d \\ud83d \ud83d\ude00"}],
            "usage":{"input":90,"output":10,"cacheRead":5,"cost":{"total":0.5}}}}"#;
        let Ok(Record::Said(turn)) = Record::parse(line) else {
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
        let Ok(Record::Said(turn)) = Record::parse(line) else {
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
