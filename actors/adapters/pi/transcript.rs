//! Reads a pi session file as a conversation.

use std::{
    fs::File,
    io::{self, BufRead, BufReader, Seek, SeekFrom},
    path::Path,
};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::record::{Message, tool_summary, without_lone_surrogates};

/// One thing that was said or done in a job's pi session. The text is raw: see [`printable`](crate::printable).
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(tag = "kind", content = "text", rename_all = "snake_case")]
#[non_exhaustive]
pub enum TranscriptEntry {
    /// The job, or something else that the model was told.
    Prompt(String),
    /// The model's thinking.
    Thinking(String),
    /// The model's visible text.
    Text(String),
    /// A tool call, in one line.
    ToolCall(String),
    /// What a tool returned.
    ToolResult(String),
    /// What a failed tool returned.
    ToolError(String),
    /// A failed model call.
    Error(String),
}

impl TranscriptEntry {
    #[doc(hidden)]
    pub fn map(mut self, change: impl FnOnce(&str) -> String) -> Self {
        let (Self::Prompt(text)
        | Self::Thinking(text)
        | Self::Text(text)
        | Self::ToolCall(text)
        | Self::ToolResult(text)
        | Self::ToolError(text)
        | Self::Error(text)) = &mut self;
        *text = change(text);
        self
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Entry {
    message: Message,
    /// The text of a message from an extension.
    content: Value,
}

/// Gives each entry from `offset` on to `take`, until it returns false. Returns the offset of the first line that
/// was not read, which may be one that pi is still writing.
pub fn read_transcript(path: &Path, mut offset: u64, mut take: impl FnMut(TranscriptEntry) -> bool) -> io::Result<u64> {
    let mut file = BufReader::new(File::open(path)?);
    file.seek(SeekFrom::Start(offset))?;
    let mut line = Vec::new();
    while file.read_until(b'\n', &mut line)? > 0 && line.ends_with(b"\n") {
        offset += line.len() as u64;
        if !entries_of_line(&line).into_iter().all(&mut take) {
            break;
        }
        line.clear();
    }
    Ok(offset)
}

/// Whether the session got as far as its prompt, so that there is something to continue.
pub fn holds_a_prompt(path: &Path) -> bool {
    holds(path, |entry| matches!(entry, TranscriptEntry::Prompt(_)))
}

pub fn holds_a_tool_call(path: &Path) -> bool {
    holds(path, |entry| matches!(entry, TranscriptEntry::ToolCall(_)))
}

fn holds(path: &Path, is_wanted: fn(&TranscriptEntry) -> bool) -> bool {
    let mut found = false;
    let _ = read_transcript(path, 0, |entry| {
        found = is_wanted(&entry);
        !found
    });
    found
}

/// The entries in one line of a session file. A torn line has none, and pi skips it too.
pub(super) fn entries_of_line(line: &[u8]) -> Vec<TranscriptEntry> {
    let Entry { message, content } = serde_json::from_slice(&without_lone_surrogates(line)).unwrap_or_default();
    let block = |block: &Value| {
        let text = |key: &str| {
            block[key]
                .as_str()
                .filter(|text| !text.trim().is_empty())
                .map(str::to_owned)
        };
        let call = || {
            Some(TranscriptEntry::ToolCall(tool_summary(
                &text("name")?,
                &block["arguments"],
            )))
        };
        text("thinking")
            .map(TranscriptEntry::Thinking)
            .or(text("text").map(TranscriptEntry::Text))
            .or_else(call)
    };
    match message.role.as_str() {
        "user" => vec![TranscriptEntry::Prompt(message.text())],
        "toolResult" if message.is_error => vec![TranscriptEntry::ToolError(message.text())],
        "toolResult" => vec![TranscriptEntry::ToolResult(message.text())],
        "assistant" => message
            .blocks()
            .iter()
            .filter_map(block)
            .chain(message.error_message.clone().map(TranscriptEntry::Error))
            .collect(),
        _ => content
            .as_str()
            .map(|text| TranscriptEntry::Prompt(text.to_owned()))
            .into_iter()
            .collect(),
    }
}

/// Copies a session. pi goes on in the folder that the first line names, so that line gets the new one.
/// Returns whether that is another.
pub fn copy_session_to_folder(from: &Path, to: &mut dyn io::Write, cwd: &Path) -> io::Result<bool> {
    let mut from = BufReader::new(File::open(from)?);
    let mut first = Vec::new();
    from.read_until(b'\n', &mut first)?;
    let mut header: Value = serde_json::from_slice(&first)?;
    let cwd = Value::from(cwd.to_string_lossy());
    let has_moved = header
        .get_mut("cwd")
        .is_some_and(|folder| std::mem::replace(folder, cwd.clone()) != cwd);
    writeln!(to, "{header}")?;
    io::copy(&mut from, to).map(|_| has_moved)
}
