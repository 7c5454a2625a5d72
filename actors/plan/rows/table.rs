//! Collects the rows that a reader finds, within the limits.

use std::sync::Arc;

use super::{columns::Columns, row::Row};
use crate::{
    input::{
        job_limit::{MOST_JOBS, TOO_MANY_JOBS},
        source::LineFault,
    },
    model::Size,
    plan::values::{Name, Var},
};

pub(super) const MOST_CELLS: usize = 5_000_000;
pub(super) const TOO_MANY_CELLS: &str = "it has more than the limit of 5,000,000 cells; drop columns";
/// The most text that a table may hold. A small file can reach it, since each row holds a copy of its columns' names,
/// and many cells of a workbook can share one long text.
pub(super) const MOST_TEXT: Size = Size(384 << 20);

/// Counts the cells and the text that have been read, against the limits.
#[derive(Debug, Default)]
pub(super) struct Tally {
    cells: usize,
    bytes: u64,
}

impl Tally {
    /// Counts cells and the bytes of their text, and refuses those that pass a limit.
    pub(super) fn add(&mut self, cells: usize, bytes: usize) -> Result<(), String> {
        self.cells = self.cells.saturating_add(cells);
        self.bytes = self.bytes.saturating_add(bytes as u64);
        if self.cells > MOST_CELLS {
            return Err(TOO_MANY_CELLS.into());
        }
        if self.bytes > MOST_TEXT.0 {
            return Err(format!(
                "its cells hold more than the limit of {MOST_TEXT}; drop columns"
            ));
        }
        Ok(())
    }
}

/// One value of a row, with its column's name.
pub(super) struct Cell {
    pub name: String,
    pub value: Var,
}

impl Cell {
    pub(super) fn text(name: &str, text: impl Into<String>) -> Self {
        Self {
            name: name.to_owned(),
            value: Var::Text(text.into()),
        }
    }
}

/// The rows that have been read from one file.
#[derive(Debug, Default)]
pub(super) struct Table {
    rows: Vec<Row>,
    /// The line on which each row starts.
    pub lines: Vec<usize>,
    pub columns: Columns,
    /// Warnings for the user of what the reader left out of the file, or read into it.
    pub notes: Vec<String>,
    pub tally: Tally,
}

impl Table {
    /// Adds a row, and returns it. A cell named `id`, in whatever case, is its id and no variable.
    pub(super) fn push(&mut self, line: usize, cells: Vec<Cell>) -> Result<&mut Row, LineFault> {
        if self.rows.len() == MOST_JOBS {
            return Err(LineFault::new(line, TOO_MANY_JOBS));
        }
        let exact = cells.iter().position(|cell| cell.name == "id");
        let id_place = exact.or_else(|| cells.iter().position(|cell| cell.name.eq_ignore_ascii_case("id")));
        let mut row = Row::default();
        for (place, Cell { name, value }) in cells.into_iter().enumerate() {
            let texts = value.texts();
            let bytes = name.len() + texts.iter().map(String::len).sum::<usize>();
            let counted = self.tally.add(texts.len().max(1), bytes);
            counted.map_err(|cause| LineFault::new(line, cause))?;
            if Some(place) == id_place {
                let [id] = texts else {
                    return Err(LineFault::new(
                        line,
                        "the row must have one `id`, and has a list of them",
                    ));
                };
                row.id = (!id.trim().is_empty()).then(|| Name(id.trim().to_owned()));
            } else {
                self.columns.add(&name, &value);
                row.vars.insert(name, value);
            }
        }
        self.lines.push(line);
        Ok(self.rows.push_mut(row))
    }

    /// The rows, each of which then knows the file's columns.
    pub(super) fn into_rows(mut self) -> Vec<Row> {
        let columns = Arc::new(self.columns);
        for row in &mut self.rows {
            row.columns = Some(Arc::clone(&columns));
        }
        self.rows
    }
}
