//! One line of a spreadsheet, before it is known to be the header or a row.

use super::Wanted;

/// A line of a spreadsheet that is not blank.
#[derive(Debug, Default)]
pub(super) struct Record {
    /// The number of the text's line on which it starts, or of the sheet's row, counted from 1.
    pub line: usize,
    pub cells: Vec<String>,
    /// The places of the cells that hold a formula for which the workbook has saved no result.
    pub uncalculated: Vec<usize>,
}

impl Record {
    /// The cells that are not blank, without the space around them.
    pub(super) fn filled(&self) -> impl Iterator<Item = &str> {
        self.cells
            .iter()
            .map(|cell| cell.trim())
            .filter(|cell| !cell.is_empty())
    }

    /// How many of the names that the plan uses are among its cells.
    pub(super) fn names_in_use(&self, wanted: &Wanted<'_>) -> usize {
        let mut names: Vec<_> = self.filled().map(str::to_lowercase).collect();
        names.retain(|name| wanted.names.contains(name));
        names.sort_unstable();
        names.dedup();
        names.len()
    }

    /// Whether only the record's first cell is filled, as in a title. A header above an unnamed index has its first
    /// cell empty.
    pub(super) fn is_a_lone_text(&self) -> bool {
        self.filled().count() == 1 && !self.cells[0].trim().is_empty()
    }
}
