//! Reads a batch's records and controls.

use std::path::PathBuf;

use rusqlite::{Connection, OptionalExtension, Params, params};
use serde::de::DeserializeOwned;

use super::{Doc, Store, fault::DAMAGED};
use crate::{
    lock::Lock,
    model::{
        Attempt, BatchId, BatchRecord, BatchSetup, Control, Error, ErrorCode, Event, JobId, JobRecord, JobResult,
        JobSpec, Result,
    },
};

/// Runs a query whose first column is JSON, and returns each row's value.
pub(super) fn docs<T: DeserializeOwned>(db: &Connection, sql: &str, values: impl Params) -> rusqlite::Result<Vec<T>> {
    db.prepare_cached(sql)?
        .query_map(values, |row| row.get(0).map(|Doc(doc)| doc))?
        .collect()
}

/// Reads a job's result from a row whose first columns are `summary` and `data`.
fn result(row: &rusqlite::Row<'_>) -> rusqlite::Result<JobResult> {
    Ok(JobResult {
        summary: row.get(0)?,
        data: row.get::<_, Option<Doc<_>>>(1)?.map(|Doc(data)| data),
    })
}

fn no_batch(id: &BatchId) -> Error {
    ErrorCode::NotFound.because(format!("there is no batch `{id}`; `pi-actors list` shows them all"))
}

impl Store {
    /// Runs a query whose first column is JSON, and returns the value of its row if it has one.
    pub(super) fn one<T: DeserializeOwned>(&self, sql: &str, values: impl Params) -> Result<Option<T>> {
        Ok(self.read(|db| docs(db, sql, values))?.pop())
    }

    /// All batches, the newest first.
    pub fn batches(&self) -> Result<Vec<BatchRecord>> {
        self.read(|db| docs(db, "SELECT doc FROM batches ORDER BY ordinal DESC", []))
    }

    pub fn batch(&self, id: &BatchId) -> Result<BatchRecord> {
        self.one("SELECT doc FROM batches WHERE id = ?", [id.as_str()])?
            .ok_or_else(|| no_batch(id))
    }

    /// The batch and its jobs, as of one commit.
    pub fn batch_and_jobs(&self, id: &BatchId) -> Result<(BatchRecord, Vec<JobRecord>)> {
        let (mut batch, jobs) = self.read(|db| {
            let batch = docs(db, "SELECT doc FROM batches WHERE id = ?", [id.as_str()])?;
            Ok((
                batch,
                docs(
                    db,
                    "SELECT doc FROM jobs WHERE batch = ? ORDER BY position",
                    [id.as_str()],
                )?,
            ))
        })?;
        Ok((batch.pop().ok_or_else(|| no_batch(id))?, jobs))
    }

    pub fn setup(&self, id: &BatchId) -> Result<BatchSetup> {
        self.one("SELECT doc FROM setups WHERE batch = ?", [id.as_str()])?
            .ok_or_else(|| no_batch(id))
    }

    /// The batch that was submitted with this key, and its plan's digest.
    pub fn batch_with_key(&self, key: &str) -> Result<Option<(BatchId, u64)>> {
        self.read(|db| {
            let row =
                |row: &rusqlite::Row<'_>| Ok((row.get_ref(0)?.as_str()?.into(), row.get::<_, i64>(1)?.cast_unsigned()));
            db.query_one(
                "SELECT id, plan_digest FROM batches WHERE idempotency_key = ?",
                [key],
                row,
            )
            .optional()
        })
    }

    /// Whether some process holds the batch's lock.
    pub fn is_owned(&self, id: &BatchId) -> bool {
        Lock::is_held(&self.dir().batch(id).owner_lock())
    }

    /// The socket at which the batch's last owner listened.
    pub fn socket(&self, id: &BatchId) -> Result<Option<PathBuf>> {
        let socket = |db: &Connection| {
            db.query_one("SELECT socket FROM batches WHERE id = ?", [id.as_str()], |row| {
                row.get(0)
            })
        };
        Ok(self.read::<Option<String>>(socket)?.map(PathBuf::from))
    }

    /// Maps each job's definition in plan order, without holding every prompt in memory.
    pub fn map_specs<T>(&self, id: &BatchId, mut map: impl FnMut(JobSpec) -> T) -> Result<Vec<T>> {
        let mut mapped: Vec<(i64, T)> = self.read(|db| {
            let mut query = db.prepare_cached("SELECT position, doc FROM specs WHERE batch = ?")?;
            query
                .query_map([id.as_str()], |row| Ok((row.get(0)?, map(row.get::<_, Doc<_>>(1)?.0))))?
                .collect()
        })?;
        mapped.sort_by_key(|(position, _)| *position);
        Ok(mapped.into_iter().map(|(_, mapped)| mapped).collect())
    }

    pub fn spec(&self, batch: &BatchId, job: &JobId) -> Result<JobSpec> {
        let spec = self.one(
            "SELECT doc FROM specs WHERE batch = ? AND id = ?",
            [batch.as_str(), job.as_str()],
        )?;
        spec.ok_or_else(|| ErrorCode::NotFound.because(format!("batch {batch} has no job `{job}`")))
    }

    pub fn job(&self, batch: &BatchId, job: &JobId) -> Result<Option<JobRecord>> {
        let sql = "SELECT jobs.doc FROM specs JOIN jobs USING (batch, position) WHERE batch = ? AND id = ?";
        self.one(sql, [batch.as_str(), job.as_str()])
    }

    pub fn job_at(&self, batch: &BatchId, position: usize) -> Result<Option<JobRecord>> {
        self.one(
            "SELECT doc FROM jobs WHERE batch = ? AND position = ?",
            params![batch.as_str(), position as i64],
        )
    }

    /// The jobs with an attempt that has not been seen to end.
    pub fn attempting(&self, batch: &BatchId) -> Result<Vec<JobRecord>> {
        let sql = "SELECT doc FROM jobs WHERE batch = ?
            AND coalesce(doc -> '$.tries[#-1].phase.working', doc -> '$.tries[#-1].phase.left_on_host') IS NOT NULL";
        self.read(|db| docs(db, sql, [batch.as_str()]))
    }

    pub fn result(&self, batch: &BatchId, job: &JobId) -> Result<JobResult> {
        let sql = "SELECT summary, data FROM specs JOIN results USING (batch, position) WHERE batch = ? AND id = ?";
        self.read(|db| {
            db.prepare_cached(sql)?
                .query_one([batch.as_str(), job.as_str()], result)
                .optional()
        })
        .map(Option::unwrap_or_default)
    }

    /// Yields each job's result in plan order, and then empty ones without end. Only a few are in memory at a time.
    pub fn results(&self, batch: &BatchId) -> impl Iterator<Item = Result<JobResult>> {
        const PAGE: i64 = 32;
        let page = move |from: i64| {
            self.read(|db| {
                let mut page = vec![JobResult::default(); PAGE as usize];
                let sql = "SELECT summary, data, position FROM results WHERE batch = ? AND position BETWEEN ? AND ?";
                let mut query = db.prepare_cached(sql)?;
                let mut rows = query.query(params![batch.as_str(), from, from + PAGE - 1])?;
                while let Some(row) = rows.next()? {
                    page[(row.get::<_, i64>(2)? - from) as usize] = result(row)?;
                }
                Ok(page)
            })
        };
        (0..).flat_map(move |number| match page(number * PAGE) {
            Ok(page) => page.into_iter().map(Ok).collect(),
            Err(error) => vec![Err(error)],
        })
    }

    pub fn attempts(&self, batch: &BatchId, job: &JobId) -> Result<Vec<Attempt>> {
        self.read(|db| {
            docs(
                db,
                "SELECT doc FROM attempts WHERE batch = ? AND job = ? ORDER BY number",
                [batch.as_str(), job.as_str()],
            )
        })
    }

    /// The attempts of the job's tries, with the try that it shows last, and then the job's own attempts.
    pub fn all_attempts(&self, batch: &BatchId, job: &JobRecord) -> Result<Vec<Attempt>> {
        let mut ids: Vec<_> = (1..=job.best_of.tries()).map(|number| job.id.of_try(number)).collect();
        ids.sort_by_key(|id| Some(id) == job.shown_try.as_ref());
        let mut attempts = Vec::new();
        for id in ids.iter().chain([&job.id]) {
            attempts.extend(self.attempts(batch, id)?);
        }
        Ok(attempts)
    }

    /// A page of events, starting with `seq`.
    pub fn events(&self, batch: &BatchId, seq: u64) -> Result<Vec<Event>> {
        let sql = "SELECT doc FROM events WHERE batch = ? AND seq >= ? ORDER BY seq LIMIT 512";
        self.read(|db| docs(db, sql, params![batch.as_str(), i64::try_from(seq).unwrap_or(i64::MAX)]))
    }

    pub fn job_events(&self, batch: &BatchId, job: &JobId) -> Result<Vec<Event>> {
        self.read(|db| {
            docs(
                db,
                "SELECT doc FROM events WHERE batch = ? AND job = ? ORDER BY seq",
                [batch.as_str(), job.as_str()],
            )
        })
    }

    /// The controls that wait to be applied, oldest first, with their ids.
    pub fn controls(&self, batch: &BatchId) -> Result<Vec<(i64, Control)>> {
        self.read(|db| {
            let mut query =
                db.prepare_cached("SELECT id, doc FROM controls WHERE batch = ? AND doc != '' ORDER BY id")?;
            query
                .query_map([batch.as_str()], |row| Ok((row.get(0)?, row.get::<_, Doc<_>>(1)?.0)))?
                .collect()
        })
    }

    /// The times at which the tools of a batch's jobs were open, as store format 3 recorded them. Only the conversion
    /// of an undo journal reads this.
    pub fn traces_of_format_3<T: serde::de::DeserializeOwned>(&self, batch: &BatchId) -> Result<Vec<T>> {
        self.read(|db| {
            let mut query = db.prepare("SELECT json_set(doc, '$.to', to_ms) FROM traces WHERE batch = ?")?;
            query
                .query_map([batch.as_str()], |row| Ok(row.get::<_, Doc<T>>(0)?.0))?
                .collect()
        })
    }

    /// Reads every page, so that damage is found before work is done on top of it.
    pub fn verify(&self) -> Result<()> {
        let found: Option<String> = self.read(|db| db.query_one("PRAGMA quick_check(1)", [], |row| row.get(0)))?;
        match found.filter(|found| found != "ok") {
            Some(found) => Err(ErrorCode::Store.because(format!(
                "the database {} {DAMAGED} ({found})",
                self.dir().database().display()
            ))),
            None => Ok(()),
        }
    }
}
