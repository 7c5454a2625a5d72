//! Tells the format of a text of rows.

use std::{path::Path, sync::LazyLock};

use regex::Regex;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum RowsFormat {
    Csv,
    Tsv,
    JsonLines,
    Json,
    Yaml,
    Markdown,
}

impl RowsFormat {
    /// The format that the extension names. Without a known extension, as on stdin, the text itself tells.
    pub(super) fn of(path: &Path, text: &str) -> Self {
        match path.extension().unwrap_or_default().to_ascii_lowercase().to_str() {
            Some("csv") => Self::Csv,
            Some("tsv" | "tab") => Self::Tsv,
            Some("jsonl" | "ndjson") => Self::JsonLines,
            Some("json") => Self::Json,
            Some("yaml" | "yml") => Self::Yaml,
            Some("md" | "markdown") => Self::Markdown,
            _ => Self::of_text(text),
        }
    }

    /// Guesses the format from the text alone.
    fn of_text(text: &str) -> Self {
        static CHECKBOX: LazyLock<Regex> =
            LazyLock::new(|| Regex::new(r"^\s*([-*+]|\d+[.)]) +\[[ xX]\]\s").expect("a valid regex"));
        static YAML_START: LazyLock<Regex> =
            LazyLock::new(|| Regex::new(r"^(---|- |-$|[\w-]+:( |$))").expect("a valid regex"));
        if text.trim_start().starts_with(['[', '{']) {
            return Self::Json;
        }
        let mut lines = text.lines().filter(|line| !line.trim().is_empty());
        let is_under_a_heading = text.trim_start().starts_with('#');
        let first = lines.find(|line| !line.starts_with('#')).unwrap_or_default();
        // A table's cell or a YAML value may hold a checklist of its own.
        let is_yaml = YAML_START.is_match(first) && !CHECKBOX.is_match(first);
        let is_a_table = !is_under_a_heading && first.contains([',', ';', '\t']) && !first.contains(", ");
        if CHECKBOX.is_match(first) {
            Self::Markdown
        } else if is_yaml {
            Self::Yaml
        } else if !is_a_table && lines.any(|line| CHECKBOX.is_match(line)) {
            Self::Markdown
        } else {
            Self::Csv
        }
    }
}
