//! Reads a file of rows, in whichever format, and words the errors that point into it.
//!
//! Each format has a reader that fills a [`Table`]. Every value stays as it was typed.

mod checklist;
mod columns;
mod delimited;
mod filter;
mod format;
mod grid;
mod json;
pub(super) mod json_text;
mod open_document;
mod prerequisites;
mod record;
mod row;
mod sums;
mod table;
#[cfg(test)]
mod tests;
mod workbook;

use std::{collections::BTreeSet, path::Path};

pub(super) use filter::{Condition, rows_that_meet};
use format::RowsFormat;
pub(super) use prerequisites::{KnownIds, job_id, read_prerequisites};
pub(super) use row::Row;
use table::Table;

use crate::{
    input::{
        source::{Format, LineFault, Source},
        yaml,
    },
    model::{Error, ErrorCode, Result},
};

/// What a plan wants from its file of rows.
#[derive(Default)]
pub(super) struct Wanted<'a> {
    /// The sheet of a workbook, or the list of a document that has several.
    pub sheet: Option<&'a str>,
    /// The names that the plan's templates and conditions use, in lower case. They tell a header from a title.
    pub names: BTreeSet<String>,
}

/// A file of rows that has been read.
pub(super) struct RowsFile {
    origin: Origin,
    /// The line on which each row starts.
    lines: Vec<usize>,
    /// The variables' names, in the file's order.
    pub columns: Vec<String>,
    /// What was left out of the file, or read into it.
    pub notes: Vec<String>,
}

/// Where rows were read from, so that an error can point there.
enum Origin {
    Text(Source),
    /// The names of the workbook and its sheet.
    Sheet(String),
}

impl Origin {
    fn name(&self) -> &str {
        match self {
            Self::Text(source) => source.name(),
            Self::Sheet(name) => name,
        }
    }

    fn error(&self, fault: LineFault) -> Error {
        match self {
            Self::Text(source) => source.error_at(fault.line, fault.cause),
            Self::Sheet(name) => ErrorCode::Plan.because(format!("{name}, row {}: {}", fault.line, fault.cause)),
        }
    }
}

impl RowsFile {
    /// Reads the rows from a file's bytes. The extension of `name` gives the format, or else the content does.
    pub(super) fn read(name: &str, bytes: &[u8], wanted: &Wanted<'_>) -> Result<(Self, Vec<Row>)> {
        let refusal = |cause: String| ErrorCode::Plan.because(format!("{name}: {cause}"));
        let (origin, table) = if workbook::is_one(Path::new(name), bytes) {
            let sheet = workbook::read(bytes, wanted.sheet).map_err(refusal)?;
            let origin = Origin::Sheet(format!("{name}, sheet `{}`", sheet.name));
            (origin, grid::table(sheet.records, grid::Shape::Sheet, wanted))
        } else {
            let mut source = Source::from_reader(name, bytes, Format::Json, ErrorCode::Plan)?;
            let format = RowsFormat::of(Path::new(name), &source.text);
            if wanted.sheet.is_some() && !matches!(format, RowsFormat::Json | RowsFormat::Yaml) {
                return Err(refusal("it is not a workbook, so it has no sheet to choose".into()));
            }
            if format == RowsFormat::Yaml {
                source.format = Format::Yaml;
            }
            let has_syntax = matches!(format, RowsFormat::Json | RowsFormat::JsonLines | RowsFormat::Yaml);
            match read_text(&source.text, format, wanted) {
                Err(fault) if has_syntax => return Err(source.syntax_error(fault)),
                table => (Origin::Text(source), table),
            }
        };
        let mut table = table.map_err(|fault| origin.error(fault))?;
        if table.lines.is_empty() {
            return Err(origin.error(LineFault::new(1, "it has no rows")));
        }
        let mut file = Self {
            origin,
            lines: std::mem::take(&mut table.lines),
            columns: table.columns.names.clone(),
            notes: Vec::new(),
        };
        for note in &table.notes {
            file.note(note);
        }
        let rows = table.into_rows();
        let without_an_id = rows.iter().position(|row| row.id.is_none());
        if let Some(row) = without_an_id
            && rows.iter().any(|row| row.id.is_some())
        {
            file.note(&format!(
                "line {} has no id, unlike other rows, and is a job too",
                file.lines[row]
            ));
        }
        Ok((file, rows))
    }

    /// Adds a note, with the file's name before it.
    pub(super) fn note(&mut self, note: &str) {
        self.notes.push(format!("{}: {note}", self.origin.name()));
    }

    /// An error that shows where this row is in the file.
    pub(super) fn error(&self, row: usize, cause: String) -> Error {
        self.origin.error(LineFault::new(self.lines[row], cause))
    }
}

fn read_text(text: &str, format: RowsFormat, wanted: &Wanted<'_>) -> Result<Table, LineFault> {
    if let Some(at) = text.find('\0').filter(|at| *at < 4) {
        let cause = format!(
            "byte {} is NUL, so it is not UTF-8 text; save the file as UTF-8",
            at + 1
        );
        return Err(LineFault::new(1, cause));
    }
    match format {
        RowsFormat::Csv => delimited::read(text, b',', wanted),
        RowsFormat::Tsv => delimited::read(text, b'\t', wanted),
        RowsFormat::JsonLines => json::read_lines(text),
        RowsFormat::Json => json::read(text, wanted.sheet),
        RowsFormat::Yaml => json::read(&yaml::to_json(text, |_| true)?, wanted.sheet),
        RowsFormat::Markdown => checklist::read(text),
    }
}
