//! The marks that a person puts on changes while reading them.

use rusqlite::params;

use super::{Doc, Store, read::docs};
use crate::model::{BatchId, JobId, MarkedChange, Result};

impl Store {
    pub fn marks(&self, batch: &BatchId) -> Result<Vec<MarkedChange>> {
        self.read(|db| docs(db, "SELECT doc FROM marks WHERE batch = ?", [batch.as_str()]))
    }

    /// Stores the marks in one commit. Each replaces any earlier mark on its job.
    pub fn set_marks(&self, batch: &BatchId, marks: Vec<MarkedChange>) -> Result<()> {
        let batch = batch.clone();
        self.write_now(move |db| {
            let mut replace = db.prepare_cached("REPLACE INTO marks VALUES (?, ?, ?)")?;
            for marked in &marks {
                replace.execute(params![batch.as_str(), marked.job.as_str(), Doc(marked)])?;
            }
            Ok(())
        })
    }

    pub fn remove_mark(&self, batch: &BatchId, job: &JobId) -> Result<()> {
        let batch = batch.clone();
        let job = job.clone();
        self.write_now(move |db| {
            let sql = "DELETE FROM marks WHERE batch = ? AND job = ?";
            db.execute(sql, [batch.as_str(), job.as_str()]).map(drop)
        })
    }
}
