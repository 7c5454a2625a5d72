//! The start of the table of results, as `summary.md` and `report.html` show it.

use super::{
    cells,
    results::{Columns, Row, spread},
    status::whole_jobs,
};
use crate::{
    adapters::store::Store,
    model::{BatchStatus, Result, text::one_line},
};

const MOST_ROWS: usize = 200;
/// The most keys of the jobs' data that get a column.
const MOST_KEYS: usize = 12;

/// The start of the table, for a page: the ids, the states and the data.
pub(super) struct DataTable {
    pub columns: Vec<String>,
    pub rows: Vec<Vec<String>>,
    /// Whether rows or columns are left out.
    pub is_cut: bool,
}

impl DataTable {
    /// Reads the start of the table. Returns `None` if no job has data.
    pub(super) fn of(store: &Store, batch: &BatchStatus) -> Result<Option<Self>> {
        let mut keys = Columns::default();
        let mut rows = Vec::new();
        let mut has_more_rows = false;
        for job in whole_jobs(store, batch) {
            let job = job?;
            let mut data = Row::new();
            spread(
                &mut data,
                "data",
                job.data.and_then(|data| data.parse().ok()).unwrap_or_default(),
            );
            if data.is_empty() {
                continue;
            }
            if rows.len() == MOST_ROWS {
                has_more_rows = true;
                break;
            }

            // One key more than is shown tells that some are left out.
            for key in data.keys().take(MOST_KEYS + 1) {
                keys.add(key);
            }
            let mut row = vec![job.id.to_string(), job.status.to_string()];
            for key in keys.names.iter().take(MOST_KEYS) {
                let text = data.get(key).map(cells::text).unwrap_or_default();
                row.push(one_line(&text, 300));
            }
            rows.push(row);
        }
        if rows.is_empty() {
            return Ok(None);
        }

        let mut columns = vec!["Job".to_owned(), "Status".to_owned()];
        for key in keys.names.iter().take(MOST_KEYS) {
            columns.push(one_line(key.strip_prefix("data.").unwrap_or(key), 60));
        }
        // A row has no cells yet for the keys that later jobs brought.
        for row in &mut rows {
            row.resize(columns.len(), String::new());
        }
        let is_cut = has_more_rows || keys.names.len() > MOST_KEYS;
        Ok(Some(Self { columns, rows, is_cut }))
    }
}
