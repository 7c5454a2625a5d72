//! A closer look at one job.

use std::{collections::VecDeque, path::PathBuf};

use serde::Serialize;
use serde_json::{Value, json};

use super::{Client, Feed, Reply};
use crate::{
    adapters::{
        files,
        pi::{TranscriptEntry, read_transcript},
    },
    model::{
        Attempt, BatchId, Check, Event, EventType, IoContext, JobId, JobState, JobStatus, SCHEMA_VERSION, WaitingFor,
        text::head,
    },
};

const RECENT: usize = 12;

/// All that is known of one job: what `show --json` prints.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct JobDetail {
    /// The version of this document's format.
    pub schema_version: u32,
    /// Its batch.
    pub batch_id: BatchId,
    /// Where it stands.
    pub job: JobStatus,
    /// What it was asked to do.
    pub prompt: String,
    /// Its contract, with the defaults applied.
    pub acceptance: Value,
    /// The plan's `metadata` for it.
    pub metadata: Option<Value>,
    /// Its attempts, oldest first.
    pub attempts: Vec<Attempt>,
    /// In a queue, the checks that failed when its last attempt was joined with the branch.
    pub landing_checks: Vec<Check>,
    /// The changes to tests that its work is held for, as a diff.
    pub held_diff: Option<String>,
    /// Its events, apart from mere activity.
    pub timeline: Vec<Event>,
    /// The end of its transcript, each entry cut short.
    pub recent: Vec<TranscriptEntry>,
}

impl Client {
    /// A job with its prompt, attempts and timeline.
    pub fn job(&self, batch: &BatchId, job: &str) -> Reply<JobDetail> {
        let name = job.to_owned();
        self.on(batch, move |client, batch| {
            let job = client.job_named(batch, &name)?;
            let job = client.store.result(batch, &job.id)?.complete(job);
            let (spec, attempts) = (client.store.spec(batch, &job.id)?, client.store.attempts(batch, &job.id)?);
            let record = client.store.job(batch, &job.id)?;
            let landing_checks = record.as_ref().map(|job| job.latest().failed_checks.clone()).unwrap_or_default();
            let held_diff = record.as_ref().and_then(|job| Some(job.waiting()?.1.held.as_ref()?.diff.clone()));
            let mut timeline = client.store.job_events(batch, &job.id)?;
            timeline.retain(|event| event.kind != EventType::JobActivity);
            let mut recent = VecDeque::new();
            if let Some(path) = client.session(batch, &job.id, job.attempts) {
                let keep = |entry: TranscriptEntry| {
                    recent.extend(
                        (!matches!(entry, TranscriptEntry::Prompt(_))).then(|| entry.map(|text| head(text, 400))),
                    );
                    recent.drain(..recent.len().saturating_sub(RECENT));
                    true
                };
                read_transcript(&path, 0, keep).cannot("read", &path)?;
            }
            let (acceptance, batch_id, recent) = (json!(spec.acceptance), batch.clone(), recent.into());
            Ok(JobDetail {
                schema_version: SCHEMA_VERSION,
                batch_id,
                job,
                prompt: spec.prompt,
                acceptance,
                metadata: spec.metadata,
                attempts,
                landing_checks,
                held_diff,
                timeline,
                recent,
            })
        })
    }

    /// A job's conversation so far, through all its attempts.
    pub fn transcript(&self, batch: &BatchId, job: &str) -> Feed<TranscriptEntry> {
        self.read_on(batch, job, false)
    }

    /// The same, and then what is added, until the job ends or asks a question, or the batch stops running.
    pub fn follow(&self, batch: &BatchId, job: &str) -> Feed<TranscriptEntry> {
        self.read_on(batch, job, true)
    }

    fn read_on(&self, batch: &BatchId, job: &str, follow: bool) -> Feed<TranscriptEntry> {
        let (client, batch, name) = (self.clone(), batch.clone(), job.to_owned());
        Feed::from_thread(move |tap| {
            let (mut offset, mut seen) = (0, 0);
            loop {
                let (owned, job) = (client.store.is_owned(&batch), client.job_named(&batch, &name)?);
                // Each attempt's session starts as a copy of the one before, so the offset carries over.
                if let Some(path) = client.session(&batch, &job.id, job.attempts) {
                    offset = files::if_present(read_transcript(&path, offset, |entry| tap.send(entry)))
                        .cannot("read", &path)?
                        .unwrap_or(offset);
                }
                let asks = job.status == JobState::Blocked && job.waiting_for == Some(WaitingFor::Question);
                if !follow || !owned || job.status.has_ended() || asks || !tap.is_wanted() {
                    return Ok(());
                }
                client.store.wait_for_change(&mut seen);
            }
        })
    }

    fn session(&self, batch: &BatchId, job: &JobId, attempts: u32) -> Option<PathBuf> {
        (1..=attempts)
            .rev()
            .map(|number| self.store.dir().batch(batch).attempt(job, number).session())
            .find(|path| path.exists())
    }
}
