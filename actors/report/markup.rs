//! Keeps text from a model or a plan as text, in HTML and in XML.

use std::fmt::{self, Write};

use crate::model::text::printable;

/// Displays as itself in an element, or in an attribute that is in double quotes.
pub(super) struct Text<T>(pub T);

impl<T: fmt::Display> fmt::Display for Text<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        printable(&self.0.to_string()).chars().try_for_each(|c| match c {
            '<' => f.write_str("&lt;"),
            '>' => f.write_str("&gt;"),
            '&' => f.write_str("&amp;"),
            '"' => f.write_str("&quot;"),
            // XML has no way to write these two.
            '\u{fffe}' | '\u{ffff}' => f.write_char('\u{fffd}'),
            _ => f.write_char(c),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nothing_ends_an_element_an_attribute_or_the_document() {
        assert_eq!(Text("</a>\"]]>&é\0\u{ffff}\n").to_string(), "&lt;/a&gt;&quot;]]&gt;&amp;é\u{fffd}\u{fffd}\n");
    }
}
