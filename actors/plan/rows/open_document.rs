//! Measures an OpenDocument spreadsheet before it is read.
//!
//! The format writes a run of equal cells or rows once, with a count. calamine builds every sheet in full when it opens
//! the file, so a few bytes could ask for gigabytes.

use std::sync::LazyLock;

use regex::bytes::Regex;

use super::table::Tally;

/// Refuses a `content.xml` whose sheets, each up to its last row and column with a value, pass the limits.
pub(super) fn check_size(content: &[u8]) -> Result<(), String> {
    static TAG: LazyLock<Regex> = LazyLock::new(|| {
        let tag = r#"(?-u)<table:(table|table-row|table-cell|covered-table-cell)(\s(?:[^>"']|"[^"]*"|'[^']*')*)?/?>"#;
        Regex::new(tag).expect("a valid regex")
    });
    static REPEATED: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#"(?-u)table:number-(?:rows|columns)-repeated\s*=\s*["']\+?(\d+)"#).expect("a valid regex")
    });
    static VALUE: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"office:[a-z-]*value|table:formula").expect("a valid regex"));
    let mut tally = Tally::default();
    let mut rows = 0_usize;
    let mut row_repeats = 1;
    let mut column = 0_usize;
    let mut width = 0;
    let mut counted = 0;
    let mut tags = TAG.captures_iter(content).peekable();
    while let Some(tag) = tags.next() {
        let attributes = tag.get(2).map_or(&[][..], |found| found.as_bytes());
        let repeats = REPEATED.captures(attributes).map_or(1, |found| {
            String::from_utf8_lossy(&found[1]).parse().unwrap_or(usize::MAX)
        });
        match &tag[1] {
            b"table" => {
                rows = 0;
                width = 0;
                counted = 0;
            }
            b"table-row" => {
                rows = rows.saturating_add(repeats);
                row_repeats = repeats;
                column = 0;
            }
            _ => column = column.saturating_add(repeats),
        }
        if tag[1].ends_with(b"cell") && VALUE.is_match(attributes) {
            width = width.max(column);
            let area = rows.saturating_mul(width);
            let end = tags.peek().map_or(content.len(), |next| next.get_match().start());
            let bytes = (end - tag.get_match().start())
                .saturating_mul(repeats)
                .saturating_mul(row_repeats);
            tally.add(area.saturating_sub(counted), bytes)?;
            counted = area;
        }
    }
    Ok(())
}
