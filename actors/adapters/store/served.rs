//! What `serve` has started, what it remembers about that, and what it has spent.

use std::collections::BTreeMap;

use rusqlite::{Connection, params};
use serde::{Serialize, de::DeserializeOwned};

use super::{Doc, Store, read::docs, writer::Change};
use crate::model::{BatchId, Result};

/// A kind of record that `serve` keeps, each under a key.
pub trait ServiceRecord: Serialize + DeserializeOwned + Clone + Send + 'static {
    /// The kind's name in the database.
    const KIND: &str;
}

/// A cost on its way into the table `spending`.
struct Spending {
    minute: i64,
    cost: f64,
}

impl Change for Spending {
    fn apply(&mut self, db: &Connection) -> rusqlite::Result<()> {
        let add = "INSERT INTO spending VALUES (?, ?) ON CONFLICT DO UPDATE SET cost = cost + excluded.cost";
        db.prepare_cached(add)?.execute(params![self.minute, self.cost])?;
        Ok(())
    }

    fn done(self: Box<Self>, result: Result<()>) {
        if let Err(error) = result {
            tracing::error!("${} of the day's spending was not stored: {error}", self.cost);
        }
    }
}

impl Store {
    /// Makes the database, if there is none yet, and proves that it can be written.
    pub fn create(&self) -> Result<()> {
        self.write_now(|_| Ok(()))
    }

    /// Whether the work with this key has had its batch, which may have been removed since.
    pub fn was_served(&self, key: &str) -> Result<bool> {
        self.read(|db| db.prepare_cached("SELECT 1 FROM served WHERE key = ?")?.exists([key]))
    }

    /// Records that the work with this key is dealt with, so that `serve` starts no batch for it.
    pub fn note_served(&self, key: String) -> Result<()> {
        self.write_now(move |db| db.execute("REPLACE INTO served VALUES (?)", [&key]).map(drop))
    }

    /// The batches whose idempotency key starts with `prefix`, and that are unfinished or have a control waiting.
    pub fn open_batches_keyed(&self, prefix: &str) -> Result<Vec<BatchId>> {
        let sql = "SELECT json_quote(id) FROM batches WHERE instr(coalesce(idempotency_key, ''), ?) = 1
                   AND (NOT ended OR id IN (SELECT batch FROM controls WHERE doc != '')) ORDER BY ordinal";
        self.read(|db| docs(db, sql, [prefix]))
    }

    pub fn service_record<T: ServiceRecord>(&self, key: &str) -> Result<Option<T>> {
        self.one(
            "SELECT doc FROM service_records WHERE kind = ? AND key = ?",
            [T::KIND, key],
        )
    }

    /// Every record of one kind, by its key.
    pub fn service_records<T: ServiceRecord>(&self) -> Result<BTreeMap<String, T>> {
        self.read(|db| {
            db.prepare_cached("SELECT key, doc FROM service_records WHERE kind = ?")?
                .query_map([T::KIND], |row| Ok((row.get(0)?, row.get::<_, Doc<T>>(1)?.0)))?
                .collect()
        })
    }

    pub fn put_service_record<T: ServiceRecord>(&self, key: &str, record: &T) -> Result<()> {
        let key = key.to_owned();
        let record = record.clone();
        self.write_now(move |db| {
            db.prepare_cached("REPLACE INTO service_records VALUES (?, ?, ?)")?
                .execute(params![T::KIND, key, Doc(&record)])
                .map(drop)
        })
    }

    pub fn remove_service_record<T: ServiceRecord>(&self, key: &str) -> Result<()> {
        let key = key.to_owned();
        self.write_now(move |db| {
            db.execute(
                "DELETE FROM service_records WHERE kind = ? AND key = ?",
                [T::KIND, &key],
            )
            .map(drop)
        })
    }

    /// Adds a cost in dollars to a minute, counted from 1970. The call does not wait, and the cost is durable no later
    /// than the next commit.
    pub fn add_spending(&self, minute: i64, cost: f64) {
        self.write(Spending { minute, cost });
    }

    /// The cost of each minute that has one.
    pub fn spending(&self) -> Result<BTreeMap<i64, f64>> {
        self.read(|db| {
            db.prepare_cached("SELECT minute, cost FROM spending")?
                .query_map([], |row| Ok((row.get(0)?, row.get(1)?)))?
                .collect()
        })
    }

    pub fn remove_spending_before(&self, minute: i64) -> Result<()> {
        self.write_now(move |db| db.execute("DELETE FROM spending WHERE minute < ?", [minute]).map(drop))
    }
}
