//! A batch's rows as a whole: moved to another place, or copied to another database.

use rusqlite::{Connection, params, params_from_iter, types::Value};

use super::Store;
use crate::model::{BatchId, Result, Scope};

/// The tables that hold a batch, each with the columns that are copied. A batch's watches are not copied: they start
/// afresh where it goes on.
const TABLES: [(&str, &str); 9] = [
    ("batches", "id, plan_digest, started_ms, ended, doc"),
    ("setups", "batch, doc"),
    ("specs", "batch, id, position, doc"),
    ("jobs", "batch, position, doc"),
    ("results", "batch, position, summary, data"),
    ("attempts", "id, batch, job, number, doc"),
    ("events", "batch, seq, job, doc"),
    ("controls", "batch, doc, key"),
    ("marks", "batch, job, doc"),
];

impl Store {
    /// Applies `rewrite` to each of the batch's records that holds paths, and notes that the batch has moved.
    pub fn rewrite_paths(&self, id: &BatchId, rewrite: impl Fn(&str) -> String + Send + 'static) -> Result<()> {
        let scope = Scope::Batch(id.clone()).to_string();
        let id = id.to_string();
        self.write_now(move |db| {
            let own = ["setups", "specs", "jobs", "attempts", "controls", "traces"].map(|table| (table, "batch", &id));
            for (table, key, owner) in own
                .into_iter()
                .chain([("batches", "id", &id), ("watches", "scope", &scope)])
            {
                for row in rows(db, &format!("SELECT rowid, doc FROM {table} WHERE {key} = ?"), owner)? {
                    if let [number, Value::Text(doc)] = &row[..] {
                        let sql = format!("UPDATE {table} SET doc = ? WHERE rowid = ?");
                        db.prepare_cached(&sql)?.execute(params![rewrite(doc), number])?;
                    }
                }
            }
            let moved =
                "UPDATE batches SET socket = NULL, doc = json_set(doc, '$.hasMoved', json('true')) WHERE id = ?";
            db.execute(moved, [&id]).map(drop)
        })
    }

    /// Copies a batch from another store, in place of whatever this store has of it.
    pub fn copy_batch_from(&self, source: &Self, id: &BatchId) -> Result<()> {
        let tables = source.read(|db| {
            let mut tables = Vec::new();
            for (table, columns) in TABLES {
                let key = if table == "batches" { "id" } else { "batch" };
                let select = format!("SELECT {columns} FROM {table} WHERE {key} = ? ORDER BY rowid");
                tables.push(rows(db, &select, id.as_str())?);
            }
            Ok(tables)
        })?;
        let id = id.clone();
        self.write_now(move |db| {
            let marks_made_here = rows(db, "SELECT batch, job, doc FROM marks WHERE batch = ?", id.as_str())?;
            db.execute("DELETE FROM batches WHERE id = ?", [id.as_str()])?;
            for ((table, columns), rows) in TABLES.iter().zip(&tables) {
                let places = vec!["?"; columns.split(',').count()].join(", ");
                let mut insert = db.prepare(&format!("INSERT INTO {table} ({columns}) VALUES ({places})"))?;
                for row in rows {
                    insert.execute(params_from_iter(row))?;
                }
            }
            for mark in &marks_made_here {
                db.execute("INSERT OR IGNORE INTO marks VALUES (?, ?, ?)", params_from_iter(mark))?;
            }
            Ok(())
        })
    }

    /// Adds the batch's waiting controls of the other store, but for those that this store has or has applied.
    pub fn add_unknown_controls_from(&self, other: &Self, id: &BatchId) -> Result<()> {
        let waiting = "SELECT batch, doc, key FROM controls WHERE batch = ? AND doc != '' ORDER BY id";
        let waiting = other.read(|db| rows(db, waiting, id.as_str()))?;
        self.write_now(move |db| {
            let add = "INSERT INTO controls (batch, doc, key) SELECT ?1, ?2, ?3
                   WHERE NOT EXISTS (SELECT 1 FROM controls WHERE batch = ?1 AND key = ?3)";
            for row in &waiting {
                db.execute(add, params_from_iter(row))?;
            }
            Ok(())
        })
    }

    /// Writes the whole database as one file, with no log beside it.
    pub fn write_copy(&self, file: &std::path::Path) -> Result<()> {
        let copy = super::open::open(self.dir())?.execute("VACUUM INTO ?", [file.to_string_lossy()]);
        copy.map(drop).map_err(|cause| super::fault(self.dir(), &cause))
    }
}

/// Runs a query with one parameter, and returns every column of every row as SQLite has it.
fn rows(db: &Connection, sql: &str, key: &str) -> rusqlite::Result<Vec<Vec<Value>>> {
    let mut query = db.prepare(sql)?;
    let width = query.column_count();
    query
        .query_map([key], |row| (0..width).map(|column| row.get(column)).collect())?
        .collect()
}
