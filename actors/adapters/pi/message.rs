//! A message as pi writes it, both to its stdout and to a session file.

use std::sync::LazyLock;

use regex::bytes::{Captures, Regex};
use serde::Deserialize;
use serde_json::Value;

use super::record::StopReason;
use crate::model::{Usage, text::one_line};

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
    /// What a tool adds to its result.
    pub details: Value,
    /// The summary, if this is the result of a compaction.
    pub summary: Value,
}

impl Message {
    pub(super) fn blocks(&self) -> &[Value] {
        self.content.as_array().map_or(&[], Vec::as_slice)
    }

    pub(super) fn text(&self) -> String {
        if let Some(text) = self.content.as_str() {
            return text.to_owned();
        }
        let texts: Vec<_> = self
            .blocks()
            .iter()
            .filter_map(|block| block["text"].as_str())
            .collect();
        texts.join("\n")
    }

    pub(super) fn usage(&self) -> Usage {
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
    // Only a lone half is captured. An escaped backslash and a whole pair are matched so that they are passed over.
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
