//! Reads a pi session file as a conversation.

use std::{
    fs::File,
    io::{self, BufRead, BufReader, Seek, SeekFrom},
    path::Path,
};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::message::{Message, tool_summary, without_lone_surrogates};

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

/// The fields that we read of one line of a session file.
#[derive(Default, Deserialize)]
#[serde(default)]
struct SessionLine {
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
    let SessionLine { message, content } = serde_json::from_slice(&without_lone_surrogates(line)).unwrap_or_default();

    match message.role.as_str() {
        "user" => vec![TranscriptEntry::Prompt(message.text())],
        "toolResult" if message.is_error => vec![TranscriptEntry::ToolError(message.text())],
        "toolResult" => vec![TranscriptEntry::ToolResult(message.text())],
        "assistant" => {
            let mut entries: Vec<_> = message.blocks().iter().filter_map(entry_of_block).collect();
            if let Some(error) = &message.error_message {
                entries.push(TranscriptEntry::Error(error.clone()));
            }
            entries
        }
        _ => match content.as_str() {
            Some(text) => vec![TranscriptEntry::Prompt(text.to_owned())],
            None => Vec::new(),
        },
    }
}

/// The entry for one block of a message from the model, unless the block is blank.
fn entry_of_block(block: &Value) -> Option<TranscriptEntry> {
    let field = |key: &str| block[key].as_str().filter(|text| !text.trim().is_empty());
    if let Some(thinking) = field("thinking") {
        return Some(TranscriptEntry::Thinking(thinking.to_owned()));
    }
    if let Some(text) = field("text") {
        return Some(TranscriptEntry::Text(text.to_owned()));
    }
    let tool = field("name")?;
    Some(TranscriptEntry::ToolCall(tool_summary(tool, &block["arguments"])))
}

/// Copies a session file. pi goes on in the folder that the first line names, so that line gets `cwd`. Returns whether
/// `cwd` differs from the folder that it named before.
pub fn copy_session_to_folder(from: &Path, to: &mut dyn io::Write, cwd: &Path) -> io::Result<bool> {
    let mut from = BufReader::new(File::open(from)?);
    let mut first = Vec::new();
    from.read_until(b'\n', &mut first)?;
    let mut header: Value = serde_json::from_slice(&first)?;
    let cwd = Value::from(cwd.to_string_lossy());
    let mut has_moved = false;
    if let Some(folder) = header.get_mut("cwd") {
        has_moved = *folder != cwd;
        *folder = cwd;
    }

    writeln!(to, "{header}")?;
    io::copy(&mut from, to)?;
    Ok(has_moved)
}
