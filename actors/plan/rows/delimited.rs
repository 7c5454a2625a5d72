//! Splits CSV and TSV text into records, and works out which separator and which quoting it has.

use super::{
    Wanted,
    grid::{self, HEADER_WITHIN, MOST_RECORDS, Shape},
    record::Record,
    table::{Table, Tally},
};
use crate::input::{job_limit::TOO_MANY_JOBS, source::LineFault};

/// A line that is added after the text, to detect a quote that is never closed. The reader takes such a quote to last
/// to the end, so this line then ends up inside a cell.
const END: &str = "\0end";

/// Reads CSV or TSV text as a table. `usual` is the separator that the file's name suggests.
pub(super) fn read(text: &str, usual: u8, wanted: &Wanted<'_>) -> Result<Table, LineFault> {
    let (declared, text) = match text.strip_prefix("sep=").map(str::as_bytes) {
        Some([separator, b'\n', ..]) => (Some(*separator), &text["sep=;".len()..]),
        _ => (None, text),
    };
    let ended = format!("{text}\n{END}");
    let separator = declared.unwrap_or_else(|| likeliest_separator(&ended, usual, wanted));
    let has_quoting = separator != b'\t' || tabs_have_quoting(text);
    let mut records = Vec::new();
    split(&ended, separator, has_quoting, MOST_RECORDS, &mut records)?;
    if let Some(last) = records.get(MOST_RECORDS - 1) {
        return Err(LineFault::new(last.line, TOO_MANY_JOBS));
    }
    // A file that is typed by hand may have a space after each separator.
    let header = records.get(grid::find_header(&records, wanted));
    if header.is_some_and(|header| header.cells.len() > 1 && header.cells[1..].iter().all(|name| name.starts_with(' ')))
    {
        for cell in records.iter_mut().flat_map(|record| &mut record.cells) {
            if cell.starts_with(' ') {
                cell.remove(0);
            }
        }
    }
    grid::table(records, Shape::Delimited, wanted)
}

/// Adds the first `most` records that are not blank to `records`. The text ends with [`END`].
fn split(
    text: &str,
    separator: u8,
    has_quoting: bool,
    most: usize,
    records: &mut Vec<Record>,
) -> Result<(), LineFault> {
    let mut reader = csv::ReaderBuilder::new();
    reader
        .has_headers(false)
        .flexible(true)
        .delimiter(separator)
        .quoting(has_quoting);
    let mut line = 1;
    let mut counted = 0;
    let mut tally = Tally::default();
    for record in reader.from_reader(text.as_bytes()).into_records() {
        let record = record.map_err(|cause| LineFault::new(line, cause.to_string()))?;
        // The reader's own position is that of the empty lines before the record.
        let after_the_last = record.position().map_or(0, |position| position.byte() as usize);
        let start = text.len() - text[after_the_last..].trim_start_matches(['\r', '\n']).len();
        line += text[counted..start].matches(['\r', '\n']).count();
        counted = start;
        let last = record.iter().next_back().unwrap_or_default();
        if last == END || records.len() == most {
            break;
        }
        if last.ends_with(END) {
            return Err(LineFault::new(line, "a quote is never closed"));
        }
        if record.iter().any(|cell| !cell.trim().is_empty()) {
            tally
                .add(record.len(), 0)
                .map_err(|cause| LineFault::new(line, cause))?;
            records.push(Record {
                line,
                cells: record.iter().map(str::to_owned).collect(),
                uncalculated: Vec::new(),
            });
        }
    }
    Ok(())
}

/// How well a separator explains the start of a file. An earlier field counts for more.
#[derive(Default, PartialEq, Eq, PartialOrd, Ord)]
struct Fit {
    /// How many of the names that the plan uses are in the header.
    names_in_use: usize,
    has_no_stray_quote: bool,
    splits_the_header: bool,
    rows_fit_the_header: bool,
}

/// Tries the common separators on the start of the text, and returns the one that fits best. A file's name is not
/// enough: where a comma is the decimal mark, spreadsheets put semicolons in a `.csv`.
fn likeliest_separator(text: &str, usual: u8, wanted: &Wanted<'_>) -> u8 {
    let mut best = usual;
    let mut best_fit = Fit::default();
    let others: &[u8] = if usual == b'\t' { b";," } else { b";\t|" };
    for separator in std::iter::once(usual).chain(others.iter().copied()) {
        let mut records = Vec::new();
        // A fault is reported when the whole text is read, and the records before it are enough here.
        let _ = split(text, separator, true, HEADER_WITHIN + 10, &mut records);
        let [header, rows @ ..] = &records[grid::find_header(&records, wanted)..] else {
            continue;
        };
        // A comma in the one column of a TSV is text.
        if usual == b'\t' && separator == b',' && header.names_in_use(wanted) <= best_fit.names_in_use {
            continue;
        }
        // A separator that the header lacks makes one column, and only the usual one may do that.
        if separator != usual && header.cells.len() == 1 {
            continue;
        }
        let fit = Fit {
            names_in_use: header.names_in_use(wanted),
            has_no_stray_quote: header.cells.iter().all(|name| !name.contains('"')),
            splits_the_header: header.cells.len() > 1,
            rows_fit_the_header: rows.iter().all(|row| row.cells.len() == header.cells.len()),
        };
        if fit > best_fit {
            best = separator;
            best_fit = fit;
        }
    }
    best
}

/// Whether the quotes in a text with tabs enclose cells, as a spreadsheet writes them. Tools such as `jq`, `cut` and
/// databases write no quoting, and a quote is then part of its cell.
fn tabs_have_quoting(text: &str) -> bool {
    const CELL_ENDS: [char; 3] = ['\t', '\n', '\r'];
    let mut rest = text;
    let mut is_needed = text.starts_with('"');
    let mut joins_lines = false;
    while let Some(open) = rest.find('"') {
        if open > 0 && !rest[..open].ends_with(CELL_ENDS) {
            return false;
        }
        let inside = &rest[open + 1..];
        let Some(close) = closing_quote(inside) else {
            return false;
        };
        rest = &inside[close + 1..];
        if !rest.is_empty() && !rest.starts_with(CELL_ENDS) {
            return false;
        }
        is_needed |= close == 0 || inside[..close].contains(['"', '\t', '\n', '\r', ',', ';']);
        joins_lines |= inside[..close].contains('\n');
    }
    let mut tabs = text
        .lines()
        .filter(|line| !line.is_empty())
        .map(|line| line.matches('\t').count());
    let first = tabs.next().unwrap_or_default();
    let each_line_is_a_row = first > 0 && tabs.all(|count| count == first);
    is_needed && !(joins_lines && each_line_is_a_row)
}

/// The place of the first quote that is not doubled.
fn closing_quote(inside: &str) -> Option<usize> {
    let mut from = 0;
    loop {
        let quote = from + inside[from..].find('"')?;
        if !inside[quote + 1..].starts_with('"') {
            return Some(quote);
        }
        from = quote + 2;
    }
}
