//! Makes a table out of the lines of a spreadsheet: finds the header, and leaves out what is not a row.

use std::collections::HashMap;

use super::{
    Wanted,
    record::Record,
    sums,
    table::{Cell, Table},
};
use crate::{
    input::{job_limit::MOST_JOBS, source::LineFault},
    model::text::{head, one_line, some_of},
    plan::values::Var,
};

/// How many records the header is looked for in.
pub(super) const HEADER_WITHIN: usize = 30;
/// The most records that a reader takes. The margin over the limit on jobs is for the header, titles and sums.
pub(super) const MOST_RECORDS: usize = MOST_JOBS + 1000;

/// Where the records are from, which decides what a row that does not fit the header means.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Shape {
    /// In text, too few or too many cells mean that a separator was misread.
    Delimited,
    /// In a sheet, each cell is where its author put it.
    Sheet,
}

/// Finds which record is the header. What is above a header is narrower than it, or set off by a blank line.
pub(super) fn find_header(records: &[Record], wanted: &Wanted<'_>) -> usize {
    let mut header = 0;
    let mut widest_above = 0;
    for (place, record) in records.iter().enumerate().take(HEADER_WITHIN) {
        let width = record.filled().count();
        let follows_a_gap = place > 0 && record.line > records[place - 1].line + 1;
        if place > 0 && (width > widest_above || follows_a_gap) {
            let own = record.names_in_use(wanted);
            let best = records[header].names_in_use(wanted);
            let is_under_a_title = records[header].is_a_lone_text() && width > 1 && place + 1 < records.len();
            if own > best || own == best && is_under_a_title {
                header = place;
            }
        }
        widest_above = widest_above.max(width);
    }
    header
}

/// Makes the table from the records under the header. Titles, sums and repeats of the header are left out, each with a
/// note.
pub(super) fn table(mut records: Vec<Record>, shape: Shape, wanted: &Wanted<'_>) -> Result<Table, LineFault> {
    let mut table = Table::default();
    let header_place = find_header(&records, wanted);
    let mut rows = records.split_off((header_place + 1).min(records.len()));
    let Some(header) = records.pop() else { return Ok(table) };
    if let Some(title) = records.first().and_then(|title| title.filled().next()) {
        table.notes.push(format!(
            "line {} is the header, and the title above it (`{}`) is left out",
            header.line,
            one_line(title, 60)
        ));
    }
    table.notes.extend(sums::remove(&mut rows));
    let columns = Header::of(&header)?;
    let mut ignored = Vec::new();
    for row in rows {
        if row.cells == header.cells && columns.columns.len() > 1 {
            table
                .notes
                .push(format!("line {} repeats the header, and is left out", row.line));
            continue;
        }
        match columns.mismatch_with(&row, shape) {
            Some(cause) if shape == Shape::Delimited => return Err(LineFault::new(row.line, cause)),
            Some(_) => ignored.push(row.line),
            None => {}
        }
        columns.refuse_uncalculated(&row, wanted)?;
        let line = row.line;
        let cells = columns.cells(row);
        if cells
            .iter()
            .flat_map(|cell| cell.value.texts())
            .any(|text| !text.trim().is_empty())
        {
            table.push(line, cells)?;
        }
    }
    if !ignored.is_empty() {
        let rows = some_of(ignored);
        table
            .notes
            .push(format!("cells in a column with no name are left out, in rows {rows}"));
    }
    Ok(table)
}

/// The columns that a header line names.
struct Header {
    /// The name above each place, without the empty ones that a spreadsheet leaves at the end.
    names: Vec<String>,
    columns: Vec<Column>,
}

struct Column {
    name: String,
    /// The positions of the column's cells. A name that is repeated, as a tracker does for each label, has several.
    places: Vec<usize>,
}

impl Header {
    fn of(record: &Record) -> Result<Self, LineFault> {
        let mut names: Vec<_> = record.cells.iter().map(|name| name.trim().to_owned()).collect();
        while names.pop_if(|name| name.is_empty()).is_some() {}
        let mut columns: Vec<Column> = Vec::new();
        let mut by_name = HashMap::new();
        for (place, name) in names.iter().enumerate().filter(|(_, name)| !name.is_empty()) {
            let column = *by_name.entry(name).or_insert(columns.len());
            if column == columns.len() {
                columns.push(Column {
                    name: name.clone(),
                    places: Vec::new(),
                });
            } else if name.eq_ignore_ascii_case("id") {
                return Err(LineFault::new(
                    record.line,
                    format!("two columns are named `{name}`; rename one"),
                ));
            }
            columns[column].places.push(place);
        }
        Ok(Self { names, columns })
    }

    /// Why the row does not fit the header. Unnamed columns at the left are an index, such as pandas writes.
    fn mismatch_with(&self, row: &Record, shape: Shape) -> Option<String> {
        let first_named = self.columns.first().map_or(0, |column| column.places[0]);
        let is_stray =
            |place: &usize| self.names.get(*place).is_none_or(String::is_empty) && !row.cells[*place].trim().is_empty();
        match (first_named..row.cells.len()).find(is_stray) {
            Some(place) if place < self.names.len() => Some(format!("column {} has a value, and no name", place + 1)),
            None if row.cells.len() >= self.names.len() || shape == Shape::Sheet => None,
            _ => Some(format!(
                "the row has {} cells, and the header {}; the first line must name the columns, and a cell that holds \
                 the separator needs quotes",
                row.cells.len(),
                self.names.len()
            )),
        }
    }

    /// Refuses a row in which a column that the plan uses holds a formula with no saved result.
    fn refuse_uncalculated(&self, row: &Record, wanted: &Wanted<'_>) -> Result<(), LineFault> {
        for name in row.uncalculated.iter().filter_map(|place| self.names.get(*place)) {
            let lower = name.to_lowercase();
            if wanted.names.contains(&lower) || lower == "id" || lower == "after" {
                let cause = format!(
                    "`{}` is a formula whose result was never saved; open the workbook in a spreadsheet and save it",
                    head(name, 60)
                );
                return Err(LineFault::new(row.line, cause));
            }
        }
        Ok(())
    }

    /// Gives each of the row's values the name of its column.
    fn cells(&self, mut row: Record) -> Vec<Cell> {
        let mut take = |place: &usize| row.cells.get_mut(*place).map(std::mem::take).unwrap_or_default();
        let mut cells = Vec::new();
        for column in &self.columns {
            let value = match &column.places[..] {
                [only] => Var::Text(take(only)),
                several => Var::List(
                    several
                        .iter()
                        .map(&mut take)
                        .filter(|text| !text.trim().is_empty())
                        .collect(),
                ),
            };
            cells.push(Cell {
                name: column.name.clone(),
                value,
            });
        }
        cells
    }
}
