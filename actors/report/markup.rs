//! Makes text safe to put into HTML, XML and Markdown.

use crate::model::text::{one_line, printable};

/// The text with a mark for each character that escaping cannot make safe. maud lets control characters through, and
/// quick-junit U+FFFE and U+FFFF, which XML has no way to write.
pub(super) fn representable(text: &str) -> String {
    printable(text).replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}")
}

/// Escapes text from a model or a plan as one line of Markdown, so that it cannot turn into markup, a link or an image.
pub(super) fn markdown(raw: &str, longest: usize) -> String {
    let mut escaped = String::new();
    for c in one_line(raw, longest).chars() {
        let starts_a_block = escaped.bytes().all(|byte| byte.is_ascii_digit());
        match c {
            '-' | '+' | '=' | '.' | ')' if starts_a_block => escaped.extend(['\\', c]),
            // A bare address would become a link.
            '/' if escaped.ends_with(':') => escaped.push_str("\\/"),
            '.' if escaped.ends_with("www") => escaped.push_str("\\."),
            '<' => escaped.push_str("&lt;"),
            '&' => escaped.push_str("&amp;"),
            '\\' | '`' | '*' | '_' | '[' | ']' | '|' | '#' | '~' | '>' | '$' => escaped.extend(['\\', c]),
            _ => escaped.push(c),
        }
    }
    escaped
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_xml_cannot_hold_is_marked() {
        assert_eq!(representable("<é\0\x1b\u{ffff}\n"), "<é\u{fffd}\u{fffd}\u{fffd}\n");
    }
}
