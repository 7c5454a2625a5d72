//! Reads rows from a spreadsheet's file, or from JSON Lines. Every value stays as it was typed.

use std::collections::{BTreeMap, HashSet};
use std::fmt;
use std::path::Path;

use serde::de::{Deserialize, Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

use super::{
    file::{Name, Row, Var},
    job_limit::{MOST_JOBS, TOO_MANY_JOBS},
};
use crate::model::text::head;

/// Each row holds a copy of every column's name.
const MOST_CELLS: usize = 5_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum TableFormat {
    Csv,
    Tsv,
    JsonLines,
}

impl TableFormat {
    pub(super) fn of(path: &Path) -> Option<Self> {
        match path.extension()?.to_ascii_lowercase().to_str()? {
            "csv" => Some(Self::Csv),
            "tsv" | "tab" => Some(Self::Tsv),
            "jsonl" | "ndjson" => Some(Self::JsonLines),
            _ => None,
        }
    }
}

#[derive(Debug, Default)]
pub(super) struct Table {
    pub rows: Vec<Row>,
    /// The line on which each row starts.
    pub lines: Vec<usize>,
    /// The variables' names, in the file's order.
    pub columns: Vec<String>,
    known: HashSet<String>,
    cells: usize,
}

/// A line, and what is wrong there.
pub(super) type LineFault = (usize, String);

impl Table {
    pub(super) fn parse(text: &str, format: TableFormat) -> Result<Self, LineFault> {
        let table = match format {
            TableFormat::Csv => Self::delimited(text, b','),
            TableFormat::Tsv => Self::delimited(text, b'\t'),
            TableFormat::JsonLines => Self::json_lines(text),
        }?;
        if table.rows.is_empty() {
            Err((1, "it has no rows".into()))
        } else {
            Ok(table)
        }
    }

    fn delimited(text: &str, usual: u8) -> Result<Self, LineFault> {
        // The reader takes an open quote to last to the end, and this row then goes missing.
        const END: &str = "\0end";
        let (declared, text) = match text.strip_prefix("sep=").map(str::as_bytes) {
            Some([mark, b'\n', ..]) => (Some(*mark), &text["sep=;".len()..]),
            _ => (None, text),
        };
        let header = text.trim_start().lines().next().unwrap_or_default();
        // Where a comma is the decimal mark, spreadsheets put semicolons in a `.csv`.
        let used = [usual, b';', b'\t']
            .into_iter()
            .find(|mark| header.as_bytes().contains(mark));
        let text = format!("{text}\n{END}");
        let mut reader = csv::ReaderBuilder::new();
        reader
            .has_headers(false)
            .flexible(true)
            .delimiter(declared.or(used).unwrap_or(usual));
        let (mut table, mut names, mut line, mut counted) = (Self::default(), None::<Vec<String>>, 1, 0);
        // As typed by hand, with a space after each separator.
        let mut is_spaced = false;
        for record in reader.from_reader(text.as_bytes()).into_records() {
            let record = record.map_err(|cause| (line, cause.to_string()))?;
            // The reader's own position is that of the empty lines before the record.
            let after_the_last = record.position().map_or(0, |position| position.byte() as usize);
            let start = text.len() - text[after_the_last..].trim_start_matches(['\r', '\n']).len();
            line += text[std::mem::replace(&mut counted, start)..start]
                .matches(['\r', '\n'])
                .count();
            let is_blank = |cell: &str| cell.trim().is_empty();
            match (&names, record.iter().next_back().unwrap_or_default()) {
                (_, END) => break,
                (_, last) if last.ends_with(END) => return Err((line, "a quote is never closed".into())),
                _ if record.iter().all(is_blank) => {}
                (None, _) => {
                    names = Some(column_names(&record).map_err(|cause| (line, cause))?);
                    is_spaced = record.iter().skip(1).all(|name| name.starts_with(' ')) && record.len() > 1;
                }
                (Some(names), _) => {
                    let is_named = |place: usize| names.get(place).is_some_and(|name| !name.is_empty());
                    let stray = record
                        .iter()
                        .enumerate()
                        .position(|(place, cell)| !is_named(place) && !is_blank(cell));
                    let cause = match stray {
                        Some(place) if place < names.len() => format!("column {} has a value, and no name", place + 1),
                        None if record.len() >= names.len() => {
                            let cells = names.iter().zip(&record).filter(|(name, _)| !name.is_empty());
                            let value = |cell: &str| {
                                Var::Text(cell.strip_prefix(' ').filter(|_| is_spaced).unwrap_or(cell).into())
                            };
                            table.push(line, cells.map(|(name, cell)| (name.clone(), value(cell))))?;
                            continue;
                        }
                        _ => format!(
                            "the row has {} cells, and the header {}; the first line must name the columns, and a cell \
                             that holds the separator needs quotes",
                            record.len(),
                            names.len()
                        ),
                    };
                    return Err((line, cause));
                }
            }
        }
        Ok(table)
    }

    fn json_lines(text: &str) -> Result<Self, LineFault> {
        let mut table = Self::default();
        for (text, line) in text.lines().zip(1..).filter(|(text, _)| !text.trim().is_empty()) {
            let Cells(cells) = serde_json::from_str(text).map_err(|error| {
                let place = format!(" at line {} column {}", error.line(), error.column());
                (
                    line,
                    format!(
                        "{}; each line is one JSON object",
                        head(error.to_string().trim_end_matches(&place), 200)
                    ),
                )
            })?;
            table.push(line, cells)?;
        }
        Ok(table)
    }

    fn push(&mut self, line: usize, cells: impl IntoIterator<Item = (String, Var)>) -> Result<(), LineFault> {
        let (mut id, mut vars) = (None, BTreeMap::new());
        for (name, value) in cells {
            self.cells += 1 + name.len() / 64;
            match value {
                Var::Text(text) if name == "id" => id = Some(Name(text.trim().to_owned())),
                value => {
                    if !self.known.contains(&name) {
                        self.known.insert(name.clone());
                        self.columns.push(name.clone());
                    }
                    vars.insert(name, value);
                }
            }
        }
        match (self.rows.len(), self.cells) {
            (MOST_JOBS, _) => return Err((line, TOO_MANY_JOBS.into())),
            (_, MOST_CELLS..) => {
                return Err((
                    line,
                    "it has more than the limit of 5,000,000 cells; drop columns".into(),
                ));
            }
            _ => {}
        }
        self.rows.push(Row {
            id,
            vars,
            ..Row::default()
        });
        self.lines.push(line);
        Ok(())
    }
}

/// Without the empty columns that a spreadsheet leaves at the end.
fn column_names(header: &csv::StringRecord) -> Result<Vec<String>, String> {
    let mut names: Vec<_> = header.iter().map(|name| name.trim().to_owned()).collect();
    while names.pop_if(|name| name.is_empty()).is_some() {}
    let mut seen = HashSet::new();
    match names.iter().find(|name| !name.is_empty() && !seen.insert(*name)) {
        Some(name) => Err(format!(
            "two columns are named `{}`; the first line must name each once",
            head(name, 60)
        )),
        None => Ok(names),
    }
}

/// The keys of one JSON object in their order, with numbers as they are written.
struct Cells(Vec<(String, Var)>);

impl<'de> Deserialize<'de> for Cells {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_map(Self(Vec::new()))
    }
}

impl<'de> Visitor<'de> for Cells {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut entries: A) -> Result<Self, A::Error> {
        let text = |raw: &RawValue| match raw.get() {
            "null" => String::new(),
            other => serde_json::from_str(other).unwrap_or_else(|_| other.to_owned()),
        };
        while let Some((name, raw)) = entries.next_entry::<String, &RawValue>()? {
            let list = serde_json::from_str::<Vec<&RawValue>>(raw.get());
            let value = list.map_or_else(
                |_| Var::Text(text(raw)),
                |list| Var::List(list.into_iter().map(text).collect()),
            );
            self.0.push((name, value));
        }
        Ok(self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rows(text: &str, format: TableFormat) -> String {
        let row = |row: &Row| serde_json::json!((row.id.as_ref().map(|id| &id.0), Var::stored(&row.vars))).to_string();
        Table::parse(text, format).unwrap().rows.iter().map(row).collect()
    }

    #[test]
    fn a_file_as_a_spreadsheet_saves_it_gives_the_same_rows() {
        let saved = [
            "id,code\none,007",
            "id;code\none;007\n",
            "sep=|\nid|code\none|007\n",
            " id , code ,,\n,,,\none ,007,,\n,,,\n\n",
            "\"id\",\"code\"\r\"one\",\"007\"\r",
            "id\tcode\none\t007\n",
            "id, code\none, 007\n",
        ];
        for text in saved {
            assert_eq!(rows(text, TableFormat::Csv), r#"["one",{"code":"007"}]"#, "{text:?}");
        }
    }

    #[test]
    fn json_lines_keep_numbers_as_they_are_written() {
        let line = r#"{"id": 7, "python": 3.10, "big": 12345678901234567890123, "none": null, "files": ["a", 1.0]}"#;
        let expected = r#"["7",{"big":"12345678901234567890123","files":["a","1.0"],"none":"","python":"3.10"}]"#;
        assert_eq!(rows(line, TableFormat::JsonLines), expected);
    }

    #[test]
    fn a_fault_has_its_line() {
        let faults = [
            ("a,b\n1,2\n\n3,4,5\n", 4, "3 cells"),
            ("a,b\n\"1\n1\",2\n3\n", 4, "1 cells"),
            ("a,b\n1,\"2\n3,4\n", 2, "never closed"),
            ("a,a\n1,2\n", 1, "two columns"),
            ("a,,b\n1,2,3\n", 2, "column 2"),
            ("a,b\n", 1, "no rows"),
        ];
        for (text, line, words) in faults {
            let fault = Table::parse(text, TableFormat::Csv).unwrap_err();
            assert!(fault.0 == line && fault.1.contains(words), "{text:?}: {fault:?}");
        }
        assert_eq!(Table::parse("{}\n\n[1]\n", TableFormat::JsonLines).unwrap_err().0, 3);
    }
}
