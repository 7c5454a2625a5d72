//! Reads one sheet of an Excel or OpenDocument workbook as records of text.

use std::{
    collections::BTreeMap,
    fmt::Display,
    io::{self, Cursor, Read},
    path::Path,
};

use calamine::{Data, ExcelDateTime, Ods, Reader, SheetType, SheetVisible, Xls, XlsOptions, Xlsb, Xlsx};

use super::{
    columns::same_but_for_case,
    grid::MOST_RECORDS,
    open_document,
    record::Record,
    table::{MOST_CELLS, Tally},
};
use crate::{
    input::{job_limit::TOO_MANY_JOBS, source::LARGEST},
    model::text::{did_you_mean, some_of},
};

/// The start of a ZIP archive, which every newer format of workbook is.
const ZIP: &[u8] = b"PK\x03\x04";
/// The start of an `.xls` file, and of any workbook that has a password.
const COMPOUND_FILE: &[u8] = b"\xd0\xcf\x11\xe0";
const EXTENSIONS: [&str; 6] = ["xlsx", "xlsm", "xlsb", "xls", "ods", "numbers"];

type Bytes<'a> = Cursor<&'a [u8]>;

pub(super) struct Sheet {
    pub name: String,
    pub records: Vec<Record>,
}

/// Whether the file is a workbook, or is named like one.
pub(super) fn is_one(path: &Path, bytes: &[u8]) -> bool {
    let extension = path.extension().unwrap_or_default();
    bytes.starts_with(ZIP)
        || bytes.starts_with(COMPOUND_FILE)
        || EXTENSIONS.iter().any(|known| extension.eq_ignore_ascii_case(known))
}

/// Reads the sheet of this name, or else the first that is not hidden.
pub(super) fn read(bytes: &[u8], wanted: Option<&str>) -> Result<Sheet, String> {
    let file = Cursor::new(bytes);
    if bytes.starts_with(COMPOUND_FILE) {
        if let Err(locked @ calamine::XlsxError::Password) = Xlsx::new(file.clone()) {
            return Err(unreadable(locked));
        }
        let mut options = XlsOptions::default();
        options.max_cells = MOST_CELLS;
        return read_whole(Xls::new_with_options(file, options).map_err(unreadable)?, wanted);
    }
    let mut archive = zip::ZipArchive::new(file.clone()).map_err(unreadable)?;
    check_unpacked_size(&mut archive)?;
    if archive.index_for_name("xl/workbook.bin").is_some() {
        return read_xlsb(Xlsb::new(file).map_err(unreadable)?, wanted);
    }
    let Ok(mut part) = archive.by_name("content.xml") else {
        return read_xlsx(Xlsx::new(file).map_err(unreadable)?, wanted);
    };
    let mut content = Vec::new();
    part.read_to_end(&mut content).map_err(unreadable)?;
    open_document::check_size(&content)?;
    read_whole(Ods::new(file).map_err(unreadable)?, wanted)
}

fn unreadable(cause: impl Display) -> String {
    format!("it cannot be read as a workbook ({cause}); save it as .xlsx, or save its sheet as CSV UTF-8")
}

/// Refuses an archive that unpacks to more than the limit. It unpacks every part and keeps none, since the sizes that
/// an archive declares need not be true.
fn check_unpacked_size(archive: &mut zip::ZipArchive<Bytes<'_>>) -> Result<(), String> {
    let mut room = LARGEST.0;
    for index in 0..archive.len() {
        let part = archive.by_index(index).map_err(unreadable)?;
        let size = match part.size() {
            declared if declared > room => declared,
            _ => io::copy(&mut part.take(room + 1), &mut io::sink()).map_err(unreadable)?,
        };
        room = room.checked_sub(size).ok_or_else(|| {
            format!("unpacked, it is larger than the limit of {LARGEST}; save its sheet as CSV UTF-8")
        })?;
    }
    Ok(())
}

/// The name of the worksheet to read: the wanted one, or else the first that is not hidden.
fn choose_sheet(sheets: &[calamine::Sheet], wanted: Option<&str>) -> Result<String, String> {
    let mut worksheets = sheets.iter().filter(|sheet| sheet.typ == SheetType::WorkSheet);
    let Some(wanted) = wanted else {
        let first = worksheets.find(|sheet| sheet.visible == SheetVisible::Visible);
        return first
            .map(|sheet| sheet.name.clone())
            .ok_or_else(|| unreadable("it shows no sheet"));
    };
    let names = worksheets.map(|sheet| sheet.name.as_str());
    let found = names.clone().find(|name| same_but_for_case(name.trim(), wanted.trim()));
    found.map(str::to_owned).ok_or_else(|| {
        let nearest = did_you_mean(wanted, names.clone());
        format!("it has no sheet `{wanted}`{nearest}\n  It has: {}", some_of(names))
    })
}

/// Reads a format that calamine only gives as a whole range.
fn read_whole<'a, Book>(mut book: Book, wanted: Option<&str>) -> Result<Sheet, String>
where
    Book: Reader<Bytes<'a>, Error: Display>,
{
    let name = choose_sheet(book.sheets_metadata(), wanted)?;
    let range = book.worksheet_range(&name).map_err(unreadable)?;
    let (first_row, first_column) = range.start().unwrap_or_default();
    let mut cells = Cells::default();
    for (row, column, value) in range.used_cells() {
        cells.set(first_row + row as u32, first_column + column as u32, text(value, ""))?;
    }
    Ok(cells.into_sheet(name))
}

fn read_xlsb(mut book: Xlsb<Bytes<'_>>, wanted: Option<&str>) -> Result<Sheet, String> {
    let name = choose_sheet(book.sheets_metadata(), wanted)?;
    let mut reader = book.worksheet_cells_reader(&name).map_err(unreadable)?;
    let mut cells = Cells::default();
    while let Some(cell) = reader.next_cell().map_err(unreadable)? {
        let (row, column) = cell.get_position();
        cells.set(row, column, text(&cell.get_value().clone().into(), ""))?;
    }
    Ok(cells.into_sheet(name))
}

/// Reads an `.xlsx` sheet one cell at a time, so that two cells far apart cost no more than two side by side.
fn read_xlsx(mut book: Xlsx<Bytes<'_>>, wanted: Option<&str>) -> Result<Sheet, String> {
    let name = choose_sheet(book.sheets_metadata(), wanted)?;
    let mut cells = Cells::default();
    let mut has_empty_cells = false;
    let mut reader = book.worksheet_cells_reader(&name).map_err(unreadable)?;
    while let Some((cell, style)) = reader.next_cell_with_style_id().map_err(unreadable)? {
        let format = reader
            .styles()
            .get(style)
            .and_then(|style| style.number_format.as_ref());
        let value = Data::from(cell.get_value().clone());
        let (row, column) = cell.get_position();
        has_empty_cells |= value == Data::Empty;
        cells.set(
            row,
            column,
            text(&value, format.map_or("", |format| &format.format_code)),
        )?;
    }
    drop(reader);
    if has_empty_cells {
        // A library that writes a workbook does not calculate its formulas, so an empty cell may hold one.
        let mut reader = book.worksheet_cells_reader(&name).map_err(unreadable)?;
        while let Some(cell) = reader.next_cell_with_formula().map_err(unreadable)? {
            if let (calamine::DataRef::Empty, Some(formula)) = (cell.value, cell.formula) {
                cells.set_uncalculated(cell.pos.0, cell.pos.1, &formula)?;
            }
        }
    }
    for merged in book.merge_cells_by_sheet_name(&name).map_err(unreadable)? {
        cells.fill_down(merged.start.0, merged.end.0, merged.start.1)?;
    }
    Ok(cells.into_sheet(name))
}

/// The cells of a sheet that have text. Rows and columns count from 0.
#[derive(Default)]
struct Cells {
    rows: BTreeMap<u32, Record>,
    tally: Tally,
}

impl Cells {
    fn set(&mut self, row: u32, column: u32, text: String) -> Result<(), String> {
        if text.trim().is_empty() {
            return Ok(());
        }
        let record = self.rows.entry(row).or_default();
        let column = column as usize;
        let added = (column + 1).saturating_sub(record.cells.len());
        self.tally.add(added, text.len())?;
        record.line = row as usize + 1;
        record.cells.resize(record.cells.len() + added, String::new());
        record.cells[column] = text;
        if self.rows.len() >= MOST_RECORDS {
            return Err(TOO_MANY_JOBS.into());
        }
        Ok(())
    }

    /// Records a cell that holds a formula with no saved result.
    fn set_uncalculated(&mut self, row: u32, column: u32, formula: &str) -> Result<(), String> {
        self.set(row, column, format!("={formula}"))?;
        self.rows.entry(row).or_default().uncalculated.push(column as usize);
        Ok(())
    }

    /// Gives the value of a cell that is merged over several rows to each of those that has other cells.
    fn fill_down(&mut self, top: u32, bottom: u32, column: u32) -> Result<(), String> {
        if top >= bottom {
            return Ok(());
        }
        let value = self.rows.get(&top).and_then(|record| record.cells.get(column as usize));
        let Some(value) = value.cloned() else {
            return Ok(());
        };
        let below: Vec<_> = self.rows.range(top + 1..=bottom).map(|(row, _)| *row).collect();
        self.tally.add(below.len(), 0)?;
        for row in below {
            self.set(row, column, value.clone())?;
        }
        Ok(())
    }

    fn into_sheet(self, name: String) -> Sheet {
        let mut records: Vec<_> = self.rows.into_values().collect();
        // A table need not start in column A.
        let is_blank = |cell: &&String| cell.is_empty();
        let margins = records
            .iter()
            .map(|record| record.cells.iter().take_while(is_blank).count());
        let margin = margins.min().unwrap_or_default();
        for record in &mut records {
            record.cells.drain(..margin);
            for place in &mut record.uncalculated {
                *place -= margin;
            }
        }
        Sheet { name, records }
    }
}

/// A cell's value as text. `format` is the code of its number format, such as `0.00`.
fn text(value: &Data, format: &str) -> String {
    match value {
        Data::String(text) => text.replace("\r\n", "\n"),
        Data::Float(number) => number_text(*number, format),
        Data::Int(number) if !format.is_empty() => number_text(*number as f64, format),
        Data::Bool(true) => "TRUE".into(),
        Data::Bool(false) => "FALSE".into(),
        Data::DateTime(moment) => moment_text(moment),
        Data::DateTimeIso(moment) => moment.trim_end_matches("T00:00:00").replace('T', " "),
        other => other.to_string(),
    }
}

/// A number with the zeros and the percent sign that its format shows, as in `3.10`, `01234` and `15%`. No format
/// rounds it, and it has the 15 digits that a spreadsheet keeps.
fn number_text(number: f64, format: &str) -> String {
    let (pattern, is_a_percentage) = match format.strip_suffix('%') {
        Some(pattern) => (pattern, true),
        None => (format, false),
    };
    let number = if is_a_percentage { number * 100.0 } else { number };
    let rounded = format!("{:.14e}", number.abs()).parse().unwrap_or(number.abs());
    let digits = if number.fract() == 0.0 { number.abs() } else { rounded }.to_string();
    let (whole, fraction) = digits.split_once('.').unwrap_or((&digits, ""));
    let has_only_zeros = pattern.len() <= 40 && pattern.chars().all(|c| c == '0' || c == '.');
    let zeros = if has_only_zeros { pattern } else { "" };
    let (whole_zeros, fraction_zeros) = zeros.split_once('.').unwrap_or((zeros, ""));
    let width = whole_zeros.len();
    let decimals = fraction_zeros.len();
    let mut text = format!("{}{whole:0>width$}", if number < 0.0 { "-" } else { "" });
    if !fraction.is_empty() || decimals > 0 {
        text += &format!(".{fraction:0<decimals$}");
    }
    if is_a_percentage {
        text.push('%');
    }
    text
}

/// A date as `2026-03-01`, a time or a duration as `14:30:00`, and a moment as both.
fn moment_text(moment: &ExcelDateTime) -> String {
    const SECONDS_IN_A_DAY: f64 = 86_400.0;
    let days = moment.as_f64();
    if moment.is_duration() || days < 1.0 {
        let seconds = (days.abs() * SECONDS_IN_A_DAY).round() as u64;
        let sign = if days < 0.0 { "-" } else { "" };
        return format!(
            "{sign}{:02}:{:02}:{:02}",
            seconds / 3600,
            seconds / 60 % 60,
            seconds % 60
        );
    }
    let (year, month, day, hour, minute, second, _) = moment.to_ymd_hms_milli();
    let date = format!("{year:04}-{month:02}-{day:02}");
    if (hour, minute, second) == (0, 0, 0) {
        date
    } else {
        format!("{date} {hour:02}:{minute:02}:{second:02}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_number_has_the_zeros_of_its_format_and_is_never_rounded_by_it() {
        assert_eq!(number_text(12.0, "General"), "12");
        assert_eq!(number_text(0.1 + 0.2, ""), "0.3");
        assert_eq!(number_text(3.1, "0.00"), "3.10");
        assert_eq!(number_text(-2.125, "0.0"), "-2.125");
        assert_eq!(number_text(1234.0, "00000"), "01234");
        assert_eq!(number_text(0.07, "0%"), "7%");
        assert_eq!(number_text(1_234_567_890_123_456.0, ""), "1234567890123456");
    }
}
