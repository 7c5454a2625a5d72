//! Writes the table of results as text.

use serde_json::Value;

use super::{markup::markdown, results::Results};
use crate::model::{Result, text::printable};

/// The forms that [`Client::results`](crate::Client::results) can give the table.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum ResultsFormat {
    /// CSV as Excel opens it: UTF-8 with a byte order mark, and no cell that is a formula.
    #[default]
    Csv,
    /// An object on each line, whose values keep their types.
    JsonLines,
    /// A Markdown table.
    Markdown,
}

/// Gives `send` the header and each row, with their line ends, for as long as it wants more.
pub(crate) fn write(results: &Results<'_>, format: ResultsFormat, send: impl Fn(String) -> bool) -> Result<()> {
    results.check_explode()?;
    let columns = if format == ResultsFormat::JsonLines {
        Vec::new()
    } else {
        results.columns()?
    };
    match format {
        ResultsFormat::Csv => send(format!("\u{feff}{}", csv_row(columns.iter().cloned()))),
        ResultsFormat::Markdown => send(markdown_header(&columns)),
        ResultsFormat::JsonLines => true,
    };
    for row in results.rows() {
        let row = row?;
        let cells = columns.iter().map(|name| row.get(name).map(text).unwrap_or_default());
        let line = match format {
            ResultsFormat::Csv => csv_row(cells),
            ResultsFormat::Markdown => markdown_row(cells),
            ResultsFormat::JsonLines => json_line(&Value::Object(row)),
        };
        if !send(line) {
            break;
        }
    }
    Ok(())
}

/// A value as a cell's text: a string without quotes, `null` as nothing, and anything else as JSON.
pub(super) fn text(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}

/// A row as one line of JSON. Every control character is escaped, since JSON itself lets through some that a terminal
/// obeys.
fn json_line(row: &Value) -> String {
    let mut line = row.to_string();
    if line.contains(char::is_control) {
        let escaped = |c: char| {
            if c.is_control() {
                format!("\\u{:04x}", u32::from(c))
            } else {
                c.into()
            }
        };
        line = line.chars().map(escaped).collect();
    }
    line + "\n"
}

fn csv_row(cells: impl Iterator<Item = String>) -> String {
    let mut writer = csv::WriterBuilder::new()
        .terminator(csv::Terminator::CRLF)
        .buffer_capacity(256)
        .from_writer(Vec::new());
    writer
        .write_record(cells.map(|cell| not_a_formula(printable(&cell))))
        .expect("memory takes any row");
    String::from_utf8_lossy(&writer.into_inner().unwrap_or_default()).into_owned()
}

/// Puts a `'` before whatever could start a formula. Where Excel splits a CSV on semicolons or tabs, it does not see
/// the quotes around a cell, so each part after one of those or after a line break starts a cell too.
fn not_a_formula(cell: String) -> String {
    if cell.parse::<f64>().is_ok() && cell.ends_with(|c: char| c.is_ascii_digit()) {
        return cell;
    }
    let mut safe = String::from(if cell.starts_with('\t') { "'" } else { "" });
    for part in cell.split_inclusive([';', '\t', '\n', '\r']) {
        let start = part.trim_start_matches(|c: char| c.is_whitespace() || c == '"');
        if start.starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠']) {
            safe.push('\'');
        }
        safe.push_str(part);
    }
    safe
}

pub(super) fn markdown_header(columns: &[String]) -> String {
    format!(
        "{}|{}\n",
        markdown_row(columns.iter().cloned()),
        "---|".repeat(columns.len())
    )
}

pub(super) fn markdown_row(cells: impl Iterator<Item = String>) -> String {
    let cell = |cell: String| {
        if cell.parse::<f64>().is_ok() {
            cell
        } else {
            markdown(&cell, cell.len())
        }
    };
    format!("| {} |\n", cells.map(cell).collect::<Vec<_>>().join(" | "))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_part_of_a_cell_is_a_formula_where_semicolons_or_tabs_split_it() {
        assert_eq!(not_a_formula("a;=1+1; b".into()), "a;'=1+1; b");
        assert_eq!(not_a_formula("a;\"@x\n+1\t -2".into()), "a;'\"@x\n'+1\t' -2");
    }

    #[test]
    fn no_cell_is_a_formula_and_a_number_stays_one() {
        let cells = [
            "=1+1",
            " @SUM(A1)",
            "-2",
            "-2+3",
            "+cmd|' /C calc'!A0",
            "-inf",
            "\tx",
            "a, \"b\"\nc",
            "\u{1b}[2J",
        ];
        let expected = "'=1+1,' @SUM(A1),-2,'-2+3,'+cmd|' /C calc'!A0,'-inf,'\tx,\"a, \"\"b\"\"\nc\",\u{fffd}[2J\r\n";
        assert_eq!(csv_row(cells.into_iter().map(str::to_owned)), expected);
    }
}
