//! The characters that HTML and XML may hold.

use crate::model::text::printable;

/// The text with a mark for each character that escaping cannot make safe. maud lets control characters through, and
/// quick-junit U+FFFE and U+FFFF, which XML has no way to write.
pub(super) fn representable(text: &str) -> String {
    printable(text).replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_xml_cannot_hold_is_marked() {
        assert_eq!(representable("<é\0\x1b\u{ffff}\n"), "<é\u{fffd}\u{fffd}\u{fffd}\n");
    }
}
