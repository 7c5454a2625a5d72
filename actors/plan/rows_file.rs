//! A file of rows, in whichever format, and errors that point into it.

use std::io::Read;
use std::path::Path;

use serde_json::Value;

use super::{
    Plan,
    file::Row,
    job_limit::{JobList, MOST_JOBS, TOO_MANY_JOBS},
    locate::KeyPath,
    source::{Fault, Format, Source},
    strict::StrictValue,
    table::{Table, TableFormat},
};
use crate::model::{Error, ErrorCode, Result};

pub(super) struct RowsFile {
    pub source: Source,
    /// Where each row of a table starts.
    lines: Vec<usize>,
    pub columns: Vec<String>,
}

impl RowsFile {
    /// `unreadable` words the error for a file that cannot be opened.
    pub(super) fn read(path: &Path, unreadable: impl Fn(String) -> Error) -> Result<(Self, Vec<Row>)> {
        let has_extension = |kind: &str| path.extension().is_some_and(|its| its.eq_ignore_ascii_case(kind));
        if ["xlsx", "xls", "ods", "numbers"].into_iter().any(has_extension) {
            return Err(unreadable(format!(
                "{} is a workbook; save its sheet as CSV UTF-8",
                path.display()
            )));
        }
        let source = Source::read(path, Format::Json, ErrorCode::Plan).map_err(|error| unreadable(error.message))?;
        let Some(format) = TableFormat::of(path) else {
            if !source.text.trim_start().starts_with('[') {
                let rule = "must be a JSON list of rows, or have a name that ends in .csv, .tsv or .jsonl";
                return Err(unreadable(format!("{} {rule}", path.display())));
            }
            let JobList(rows) = source.parse()?;
            return Ok((
                Self {
                    source,
                    lines: Vec::new(),
                    columns: Vec::new(),
                },
                rows,
            ));
        };
        let Table {
            rows, lines, columns, ..
        } = Table::parse(&source.text, format).map_err(|(line, cause)| source.error_at(line, cause))?;
        Ok((Self { source, lines, columns }, rows))
    }

    pub(super) fn error(&self, row: usize, fault: Fault) -> Error {
        match self.lines.get(row) {
            Some(line) => self.source.error_at(*line, fault.to_string()),
            None => self.source.error(&fault.under(&KeyPath::default().index(row))),
        }
    }
}

impl Plan {
    /// The lines that are not blank, for `run --lines`.
    #[doc(hidden)]
    pub fn read_lines(name: &str, text: impl Read) -> Result<Vec<String>, Error> {
        let source = Source::from_reader(name, text, Format::Json, ErrorCode::Plan)?;
        let lines = source
            .text
            .split(['\n', '\r'])
            .map(str::trim)
            .filter(|line| !line.is_empty());
        let lines: Vec<_> = lines.take(MOST_JOBS + 1).map(str::to_owned).collect();
        match lines.len() {
            0 => Err(ErrorCode::Plan.because(format!("{name} has no line that is not blank"))),
            1..=MOST_JOBS => Ok(lines),
            _ => Err(ErrorCode::Plan.because(format!("{name}: {TOO_MANY_JOBS}"))),
        }
    }

    /// A JSON Schema, for `run --schema`.
    #[doc(hidden)]
    pub fn read_schema(path: &Path) -> Result<Value, Error> {
        let source = Source::read(path, Format::of(path).unwrap_or(Format::Json), ErrorCode::Plan)?;
        let StrictValue(schema) = source.parse()?;
        let checked = super::contract::check_schema(&schema);
        checked
            .map(|()| schema)
            .map_err(|cause| source.error(&Fault(KeyPath::default(), cause)))
    }
}
