//! Writes a batch's records and controls.

use std::path::Path;

use rusqlite::{Connection, params};

use super::{Doc, Store, writer::Change};
use crate::model::{
    Attempt, BatchId, BatchRecord, BatchSetup, Control, Event, JobId, JobRecord, JobResult, JobSpec, Result,
};

/// What one step of a batch changed. All of it becomes durable, or none.
#[derive(Debug)]
pub struct Commit {
    pub batch: BatchRecord,
    pub setup: Option<Box<BatchSetup>>,
    /// The new and the amended jobs' definitions. Each comes with its position in the plan, as in `jobs` and `results`.
    pub specs: Vec<(usize, JobSpec)>,
    pub jobs: Vec<(usize, JobRecord)>,
    pub attempts: Vec<(JobId, Attempt)>,
    pub results: Vec<(usize, JobResult)>,
    /// The results to copy from a try's position to its job's, after `results` are written.
    pub copied_results: Vec<(usize, usize)>,
    pub events: Vec<Event>,
    /// The ids of the controls that this step has applied.
    pub applied_controls: Vec<i64>,
}

impl Commit {
    fn apply(&self, db: &Connection) -> rusqlite::Result<()> {
        let batch = self.batch.status.batch_id.as_str();
        let ended = self.batch.status.status.has_ended();
        let execute = |sql: &str, values: &[&dyn rusqlite::ToSql]| db.prepare_cached(sql)?.execute(values).map(drop);
        execute(
            "UPDATE batches SET doc = ?, ended = ? WHERE id = ?",
            params![Doc(&self.batch), ended, batch],
        )?;
        if let Some(setup) = &self.setup {
            execute("UPDATE setups SET doc = ? WHERE batch = ?", params![Doc(setup), batch])?;
        }
        for (position, spec) in &self.specs {
            execute(
                "INSERT INTO specs VALUES (?, ?, ?, ?) ON CONFLICT DO UPDATE SET doc = excluded.doc",
                params![batch, spec.id.as_str(), *position as i64, Doc(spec)],
            )?;
        }
        for (position, job) in &self.jobs {
            execute(
                "INSERT INTO jobs VALUES (?, ?, ?) ON CONFLICT DO UPDATE SET doc = excluded.doc",
                params![batch, *position as i64, Doc(job)],
            )?;
        }
        for (job, attempt) in &self.attempts {
            execute(
                "INSERT INTO attempts VALUES (?, ?, ?, ?, ?) ON CONFLICT DO UPDATE SET doc = excluded.doc",
                params![
                    attempt.attempt_id.as_str(),
                    batch,
                    job.as_str(),
                    attempt.number,
                    Doc(attempt)
                ],
            )?;
        }
        for (position, JobResult { summary, data }) in &self.results {
            execute(
                "INSERT INTO results VALUES (?, ?, ?, ?)
                ON CONFLICT DO UPDATE SET summary = coalesce(excluded.summary, summary), data = coalesce(excluded.data, data)",
                params![batch, *position as i64, summary, data.as_ref().map(Doc)],
            )?;
        }
        for (from, to) in &self.copied_results {
            execute(
                "REPLACE INTO results SELECT batch, ?, summary, data FROM results WHERE batch = ? AND position = ?",
                params![*to as i64, batch, *from as i64],
            )?;
        }
        for event in &self.events {
            let job = event.job_id.as_ref().map(JobId::as_str);
            execute(
                "INSERT INTO events VALUES (?, ?, ?, ?)",
                params![batch, event.seq.cast_signed(), job, Doc(event)],
            )?;
        }
        for control in &self.applied_controls {
            execute("UPDATE controls SET doc = '' WHERE id = ?", params![control])?;
        }
        Ok(())
    }
}

/// All that is stored when a batch is submitted.
pub struct NewBatch {
    /// The idempotency key that the batch was submitted with.
    pub key: Option<String>,
    /// The digest of its plan.
    pub digest: u64,
    pub setup: BatchSetup,
    /// The batch's first records.
    pub first: Commit,
}

impl Store {
    /// Stores the commit together with the notifications about it. `done` runs on the writer's thread, once they are
    /// durable or have failed.
    pub fn commit(
        &self,
        commit: Commit,
        notifications: Vec<super::Notification>,
        done: impl FnOnce(Result<Commit>) + Send + 'static,
    ) {
        struct Entry<F> {
            commit: Commit,
            notifications: Vec<super::Notification>,
            done: F,
        }

        impl<F: FnOnce(Result<Commit>) + Send> Change for Entry<F> {
            fn apply(&mut self, connection: &Connection) -> rusqlite::Result<()> {
                self.commit.apply(connection)?;
                self.notifications.iter().try_for_each(|one| one.insert(connection))
            }

            fn done(self: Box<Self>, result: Result<()>) {
                let Self { commit, done, .. } = *self;
                done(result.map(|()| commit));
            }
        }

        self.write(Entry {
            commit,
            notifications,
            done,
        });
    }

    pub fn create_batch(
        &self,
        NewBatch {
            key,
            digest,
            setup,
            first,
        }: NewBatch,
    ) -> Result<()> {
        self.write_now(move |db| {
            let id = first.batch.status.batch_id.as_str();
            let started = first.batch.status.started_at.as_millisecond();
            db.execute(
                "INSERT INTO batches (id, idempotency_key, plan_digest, started_ms, ended, doc) VALUES (?, ?, ?, ?, 0, '')",
                params![id, key, digest.cast_signed(), started],
            )?;
            db.execute("INSERT INTO setups VALUES (?, ?)", params![id, Doc(&setup)])?;
            first.apply(db)
        })
    }

    /// Writes a commit for a batch that no actor is running, and blocks until it is durable. The caller owns the batch.
    pub fn commit_now(&self, commit: Commit) -> Result<()> {
        self.write_now(move |db| commit.apply(db))
    }

    /// Changes the records of a batch that no actor is running. The caller owns it.
    pub fn amend(&self, id: &BatchId, change: impl FnOnce(&mut BatchRecord, &mut [JobRecord])) -> Result<()> {
        self.amend_with(id, None, change)
    }

    /// Changes the records as [`Store::amend`] does, and replaces the setup if one is given.
    pub fn amend_with(
        &self,
        id: &BatchId,
        setup: Option<BatchSetup>,
        change: impl FnOnce(&mut BatchRecord, &mut [JobRecord]),
    ) -> Result<()> {
        let (mut batch, before) = self.batch_and_jobs(id)?;
        let mut jobs = before.clone();
        change(&mut batch, &mut jobs);
        let jobs = jobs
            .into_iter()
            .enumerate()
            .filter(|(position, job)| *job != before[*position])
            .collect();
        let setup = setup.map(Box::new);
        self.commit_now(Commit {
            batch,
            setup,
            specs: Vec::new(),
            jobs,
            attempts: Vec::new(),
            results: Vec::new(),
            copied_results: Vec::new(),
            events: Vec::new(),
            applied_controls: Vec::new(),
        })
    }

    /// Records where the batch's new owner listens. It returns after every earlier write, so what is read next is up to date.
    pub fn take_over(&self, batch: &BatchId, socket: Option<&Path>) -> Result<()> {
        let batch = batch.clone();
        let socket = socket.map(|path| path.to_string_lossy().into_owned());
        self.write_now(move |db| {
            db.execute(
                "UPDATE batches SET socket = ? WHERE id = ?",
                params![socket, batch.as_str()],
            )
            .map(drop)
        })
    }

    /// Stores a control for the batch's owner to apply, and returns its id.
    pub fn add_control(&self, batch: &BatchId, control: Control) -> Result<i64> {
        let batch = batch.clone();
        self.write_now(move |db| {
            db.prepare("INSERT INTO controls (batch, doc, key) VALUES (?, ?, hex(randomblob(8)))")?
                .insert(params![batch.as_str(), Doc(&control)])
        })
    }

    pub fn remove_batch(&self, batch: &BatchId) -> Result<()> {
        let batch = batch.clone();
        self.write_now(move |db| {
            db.execute(
                "DELETE FROM watches WHERE scope = ?",
                [crate::model::Scope::Batch(batch.clone()).to_string()],
            )?;
            db.execute("DELETE FROM batches WHERE id = ?", [batch.as_str()])?;
            db.execute("DELETE FROM traces WHERE batch = ?", [batch.as_str()])
                .map(drop)
        })
    }
}
