//! Finds `NAME=value` in a file of settings, as `.env`, INI, TOML, YAML and JSON write it.

use std::{ops::Range, sync::LazyLock};

use regex::Regex;

/// One `NAME=value` in a text.
pub struct Assignment<'a> {
    pub name: &'a str,
    /// Where the value is in the text, without its quotes.
    pub value: Range<usize>,
}

/// Finds every assignment in the text. Those in comments count too, since people keep old keys there.
pub fn assignments(text: &str) -> Vec<Assignment<'_>> {
    static NAME: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r#"([A-Za-z_][A-Za-z0-9_.-]*)["']?[ \t]*[=:][ \t]*"#).expect("a valid regex"));
    static QUOTED: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r#"(?s)\A(?:"(?:[^"\\]|\\.)*"|'[^']*')"#).expect("a valid regex"));
    let mut found = Vec::new();
    let mut position = 0;
    while let Some(captures) = NAME.captures_at(text, position) {
        let (_, [name]) = captures.extract();
        let start = captures.get_match().end();
        let rest = &text[start..];
        position = start;
        if let Some(quoted) = QUOTED.find(rest) {
            position += quoted.end();
            found.push(Assignment {
                name,
                value: start + 1..position - 1,
            });
        } else if !opens_a_table(rest) {
            let line = rest.split(['\r', '\n']).next().unwrap_or_default();
            let value = line.split(" #").next().unwrap_or_default().trim_end();
            position += value.len();
            found.push(Assignment {
                name,
                value: start..position,
            });
        }
    }
    found
}

/// Whether the value opens a table or a list, whose own assignments are then found one by one.
fn opens_a_table(value: &str) -> bool {
    let inside = value.strip_prefix(['{', '[']);
    inside.is_some_and(|inside| inside.starts_with(['"', '{', ' ', '\r', '\n']))
}
