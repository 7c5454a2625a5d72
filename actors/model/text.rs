//! Shortens, cleans and compares text that comes from models, commands and users.

use std::sync::LazyLock;

use regex::Regex;
use serde_json::Value;
use sha2::{Digest, Sha256};

use super::{ErrorCode, Result};

/// A number with its noun, such as `1 job` or `2 jobs`.
pub fn count_of(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// A number that stands for these bytes, and is the same in every release.
pub fn digest(bytes: impl AsRef<[u8]>) -> u64 {
    Sha256::digest(bytes)
        .iter()
        .take(8)
        .fold(0, |number, byte| number << 8 | u64::from(*byte))
}

/// The text with every control character but newline and tab made visible, so that it can go to a terminal.
pub fn printable(text: &str) -> String {
    let made_visible = |c: char| match c {
        '\n' | '\t' => c,
        // The second and third ranges reorder the text around them.
        _ if c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}') => '\u{fffd}',
        _ => c,
    };
    text.replace("\r\n", "\n").chars().map(made_visible).collect()
}

/// The start of the text as one printable line of about `max` bytes.
pub fn one_line(text: &str, max: usize) -> String {
    let mut line = String::new();
    for word in text.split_whitespace() {
        if !line.is_empty() {
            line.push(' ');
        }
        line.push_str(&word[..word.ceil_char_boundary(max.saturating_add(1))]);
        if line.len() > max {
            break;
        }
    }
    printable(&head(&line, max))
}

/// The first `max` bytes, marked if anything was cut.
pub fn head(text: &str, max: usize) -> String {
    if text.len() <= max {
        text.to_owned()
    } else {
        format!("{}…", &text[..text.floor_char_boundary(max)])
    }
}

/// The last `max` bytes, marked if anything was cut.
pub fn tail(text: &str, max: usize) -> String {
    if text.len() <= max {
        text.to_owned()
    } else {
        format!("…{}", &text[text.ceil_char_boundary(text.len() - max)..])
    }
}

/// The text with a space of no width inside each mention and each reference to an issue, so that a forge neither
/// notifies that person nor closes that issue. Markdown's escapes would not do, since GitHub looks after they are gone.
pub fn defuse_mentions(text: &str) -> String {
    static REFERENCE: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"(?i)(\B@)(\\?\w)|(#|\bgh-|/issues/|/pull/)(\d)").expect("a valid regex"));
    REFERENCE.replace_all(text, "$1$3\u{200b}$2$4").into_owned()
}

/// Each JSON object in the text, with the text after it. A `{` that opens none gives `None`.
pub fn json_objects(text: &str) -> impl Iterator<Item = (Option<Value>, &str)> {
    let mut rest = text;
    std::iter::from_fn(move || {
        let open = rest.find('{')?;
        let mut values = serde_json::Deserializer::from_str(&rest[open..]).into_iter::<Value>();
        let value = values.next().and_then(|value| value.ok());
        let length = if value.is_some() { values.byte_offset() } else { 1 };
        rest = &rest[open + length..];
        Some((value, rest))
    })
}

/// Lists the first eight items with commas, and says how many more there are.
pub fn some_of<T: ToString>(items: impl IntoIterator<Item = T>) -> String {
    let mut items = items.into_iter();
    let shown = items
        .by_ref()
        .take(8)
        .map(|item| item.to_string())
        .collect::<Vec<_>>()
        .join(", ");
    match items.count() {
        0 => shown,
        more => format!("{shown} and {more} more"),
    }
}

/// Whether the text has `part` with no letter or digit right before or after it.
pub(super) fn contains_as_word(text: &str, part: &str) -> bool {
    let apart = |c: Option<char>| c.is_none_or(|c| !c.is_alphanumeric());
    text.match_indices(part)
        .any(|(at, _)| apart(text[..at].chars().next_back()) && apart(text[at + part.len()..].chars().next()))
}

/// The numbers of a version such as `v1.10.0`, in a form that can be compared.
pub fn version(text: &str) -> Vec<u32> {
    text.trim()
        .trim_start_matches('v')
        .split(['.', ' ', '-'])
        .map_while(|part| part.parse().ok())
        .collect()
}

/// "; did you mean …?" with the known word that is most like `word`, or nothing if none is close.
pub fn did_you_mean<'a>(word: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let word = head(word, 200).to_lowercase();
    known
        .into_iter()
        .map(|candidate| (strsim::jaro_winkler(&word, &candidate.to_lowercase()), candidate))
        .filter(|(likeness, _)| *likeness > 0.8)
        .max_by(|a, b| a.0.total_cmp(&b.0))
        .map_or_else(String::new, |(_, nearest)| format!("; did you mean `{nearest}`?"))
}

/// Finds the one id that starts with `name`. It is an error if none does or several do. `what` says what the ids are
/// of, for that error.
pub fn unique<'a>(what: &str, name: &str, ids: impl Iterator<Item = &'a str> + Clone) -> Result<&'a str> {
    let fitting: Vec<_> = ids
        .clone()
        .filter(|id| !name.is_empty() && id.starts_with(name))
        .collect();
    match fitting[..] {
        [id] => Ok(id),
        [] => Err(ErrorCode::NotFound.because(format!("there is no {what} `{name}`{}", did_you_mean(name, ids)))),
        _ => Err(ErrorCode::Usage.because(format!("`{name}` fits more than one {what}: {}", some_of(fitting)))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escapes_never_survive() {
        assert_eq!(
            printable("a\x1b[2J\u{9b}b\rc\r\n\td\u{202e}"),
            "a\u{fffd}[2J\u{fffd}b\u{fffd}c\n\td\u{fffd}"
        );
    }

    #[test]
    fn cuts_fall_between_characters() {
        assert_eq!(head("aéé", 2), "a…");
        assert_eq!(tail("ééa", 2), "…a");
        assert_eq!(one_line(" one\n  two éé", 9), "one two …");
        assert_eq!(one_line("one\ntwo", usize::MAX), "one two");
    }
}
