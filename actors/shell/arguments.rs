//! The arguments of the shell tools, and what they mean.

use std::{path::PathBuf, time::Duration};

use base64::{Engine, prelude::BASE64_STANDARD};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::model::{ErrorCode, Result};

const DAY: Duration = Duration::from_secs(24 * 3600);
/// A job's time limit, in seconds, if the call gives none.
const USUAL_TIMEOUT: u64 = 1800;
/// How long a call waits for its job, in milliseconds, if it gives no time.
const USUAL_YIELD: u64 = 10_000;
/// How long a call waits after sending input, in milliseconds. A program that is typed to usually answers at once, and
/// does not exit.
const YIELD_AFTER_INPUT: u64 = 1000;

/// Whether a job's exit wakes the pi session.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum OnExit {
    #[default]
    None,
    Wake,
}

/// The arguments of the tool that starts a job.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Exec {
    pub cmd: String,
    pub workdir: Option<PathBuf>,
    #[serde(default)]
    pub tty: bool,
    yield_time_ms: Option<u64>,
    timeout_seconds: Option<u64>,
    #[serde(default)]
    pub on_exit: OnExit,
}

/// The arguments of the tool that sends a job input, or only waits for its output.
#[derive(Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct WriteStdin {
    /// The shell job's id.
    pub session_id: u32,
    chars: Option<String>,
    chars_b64: Option<String>,
    #[serde(default)]
    end_stdin: bool,
    cols: Option<u16>,
    rows: Option<u16>,
    yield_time_ms: Option<u64>,
    yield_until: Option<Timestamp>,
}

/// The arguments of a tool that only names a job.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct JobArgument {
    /// The shell job's id.
    pub session_id: u32,
}

/// The arguments of the tool that chooses whether a job's exit wakes the session.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct SetOnExit {
    /// The shell job's id.
    pub session_id: u32,
    pub on_exit: OnExit,
}

/// How long a call waits for its job, and the `wait_mode` that it reports.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Wait {
    pub mode: &'static str,
    pub length: Duration,
}

impl Wait {
    pub(super) fn of(ms: u64) -> Self {
        Self {
            mode: if ms == 0 { "snapshot" } else { "relative" },
            length: Duration::from_millis(ms).min(DAY),
        }
    }
}

/// What to send to a job: bytes, the end of its input, or a new size for its terminal.
#[derive(Debug, Default, PartialEq, Eq)]
pub(super) struct Input {
    pub bytes: Vec<u8>,
    /// Whether to close the job's stdin after `bytes`.
    pub end: bool,
    pub size: Option<TerminalSize>,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) struct TerminalSize {
    pub rows: u16,
    pub columns: u16,
}

impl Exec {
    pub(super) fn wait(&self) -> Wait {
        Wait::of(self.yield_time_ms.unwrap_or(USUAL_YIELD))
    }

    /// The job's time limit. It is an error if that is out of range, or if the command is empty.
    pub(super) fn timeout(&self) -> Result<Duration> {
        let timeout = Duration::from_secs(self.timeout_seconds.unwrap_or(USUAL_TIMEOUT));
        if self.cmd.trim().is_empty() {
            return refuse("cmd is empty");
        }
        if timeout.is_zero() || timeout > DAY {
            return refuse("timeout_seconds must be from 1 to 86400");
        }
        Ok(timeout)
    }
}

impl WriteStdin {
    /// Checks the arguments, and returns the input to send and how long to wait afterwards.
    pub(super) fn meaning(self, now: Timestamp) -> Result<(Input, Wait)> {
        let filled = |text: Option<String>| text.filter(|text| !text.is_empty());
        let bytes = match (filled(self.chars), filled(self.chars_b64)) {
            (Some(_), Some(_)) => return refuse("give chars or chars_b64, not both"),
            (_, Some(coded)) => BASE64_STANDARD
                .decode(coded.trim())
                .or_else(|cause| refuse(&format!("chars_b64 is not base64: {cause}")))?,
            (chars, None) => unescape(&chars.unwrap_or_default()),
        };
        let size = match (self.rows, self.cols) {
            (Some(rows @ 1..), Some(columns @ 1..)) => Some(TerminalSize { rows, columns }),
            (None, None) => None,
            _ => return refuse("give both cols and rows, each 1 or more"),
        };
        let wait = match (self.yield_time_ms, self.yield_until) {
            (Some(_), Some(_)) => return refuse("give yield_time_ms or yield_until, not both"),
            (_, Some(until)) => Wait {
                mode: "absolute",
                length: until.duration_since(now).try_into().unwrap_or(Duration::ZERO).min(DAY),
            },
            (Some(ms), None) => Wait::of(ms),
            (None, None) if bytes.is_empty() => Wait::of(USUAL_YIELD),
            (None, None) => Wait::of(YIELD_AFTER_INPUT),
        };
        Ok((
            Input {
                bytes,
                end: self.end_stdin,
                size,
            },
            wait,
        ))
    }
}

fn refuse<T>(cause: &str) -> Result<T> {
    Err(ErrorCode::Usage.because(cause))
}

/// Decodes C's escapes, and `\e`. A backslash that starts none of them stands for itself.
fn unescape(mut text: &str) -> Vec<u8> {
    let mut bytes = Vec::new();
    while let Some((before, rest)) = text.split_once('\\') {
        let (meant, length) = escape(rest).unwrap_or((vec![b'\\'], 0));
        bytes.extend(before.bytes().chain(meant));
        text = &rest[length..];
    }
    bytes.extend(text.bytes());
    bytes
}

/// What the text after a backslash stands for, and how long it is.
fn escape(text: &str) -> Option<(Vec<u8>, usize)> {
    match text.chars().next()? {
        'x' => {
            let (value, digits) = leading_number(&text[1..], 2, 16)?;
            Some((vec![u8::try_from(value).ok()?], 1 + digits))
        }
        '0'..='7' => {
            let (value, digits) = leading_number(text, 3, 8)?;
            Some((vec![u8::try_from(value).ok()?], digits))
        }
        'u' => match leading_number(&text[1..], 4, 16)? {
            (code, 4) => Some((char::from_u32(code)?.to_string().into_bytes(), 5)),
            _ => None,
        },
        letter => Some((vec![escaped_byte(letter)?], 1)),
    }
}

/// Reads up to `most_digits` digits at the start of the text. Returns their value, and how many there were.
fn leading_number(text: &str, most_digits: usize, radix: u32) -> Option<(u32, usize)> {
    let digits = text
        .chars()
        .take(most_digits)
        .take_while(|digit| digit.is_digit(radix))
        .count();
    let value = u32::from_str_radix(&text[..digits], radix).ok()?;
    Some((value, digits))
}

/// The byte that a backslash and this one character stand for.
fn escaped_byte(letter: char) -> Option<u8> {
    match letter {
        'a' => Some(0x07),
        'b' => Some(0x08),
        'e' => Some(0x1b),
        'f' => Some(0x0c),
        'n' => Some(b'\n'),
        'r' => Some(b'\r'),
        't' => Some(b'\t'),
        'v' => Some(0x0b),
        '\\' => Some(b'\\'),
        '\'' => Some(b'\''),
        '"' => Some(b'"'),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn escapes_are_those_of_c() {
        assert_eq!(
            unescape(r"21\r\x03\e[A\0\033\u00e9\\n"),
            b"21\r\x03\x1b[A\0\x1b\xc3\xa9\\n"
        );
        assert_eq!(unescape(r"\d+ \xZ \u12 \é \"), r"\d+ \xZ \u12 \é \".as_bytes());
    }

    #[test]
    fn a_wait_is_a_length_or_a_time_and_never_both() {
        let meaning = |arguments| {
            WriteStdin::deserialize(arguments)
                .unwrap()
                .meaning(Timestamp::UNIX_EPOCH)
        };
        let until = "1970-01-01T00:01:00Z";
        assert_eq!(
            meaning(json!({"session_id": 1, "yield_until": until}))
                .unwrap()
                .1
                .length
                .as_secs(),
            60
        );
        assert_eq!(
            meaning(json!({"session_id": 1, "yield_time_ms": 0})).unwrap().1.mode,
            "snapshot"
        );
        assert!(meaning(json!({"session_id": 1, "yield_time_ms": 5, "yield_until": until})).is_err());
        assert!(meaning(json!({"session_id": 1, "chars": "a", "chars_b64": "YQ=="})).is_err());
    }
}
