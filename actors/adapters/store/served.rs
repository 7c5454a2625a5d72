//! Records what `serve` has started.

use super::{Store, read::docs};
use crate::model::{BatchId, Result};

impl Store {
    /// Makes the database, if there is none yet, and proves that it can be written.
    pub fn create(&self) -> Result<()> {
        self.write_now(|_| Ok(()))
    }

    pub fn was_served(&self, key: &str) -> Result<bool> {
        self.read(|db| db.prepare_cached("SELECT 1 FROM served WHERE key = ?")?.exists([key]))
    }

    pub fn note_served(&self, key: String) -> Result<()> {
        self.write_now(move |db| db.execute("REPLACE INTO served VALUES (?)", [&key]).map(drop))
    }

    /// The batches whose idempotency key starts with `prefix`, and that are unfinished or have a control waiting.
    pub fn open_batches_keyed(&self, prefix: &str) -> Result<Vec<BatchId>> {
        let sql = "SELECT json_quote(id) FROM batches WHERE instr(idempotency_key, ?) = 1
                   AND (NOT ended OR id IN (SELECT batch FROM controls WHERE doc != '')) ORDER BY ordinal";
        self.read(|db| docs(db, sql, [prefix]))
    }
}
