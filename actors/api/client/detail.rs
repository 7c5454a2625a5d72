//! Gives a client all that is known of one job, and its transcript.

use std::{collections::HashMap, path::PathBuf};

use serde::Serialize;
use serde_json::{Value, json};

use super::{Client, Feed, Reply};
use crate::{
    adapters::pi::{TranscriptEntry, TranscriptPage},
    model::{
        Attempt, AttemptId, BatchId, Check, Event, EventType, IoContext, JobId, JobState, JobStatus, Result,
        SCHEMA_VERSION, WaitingFor, text::head,
    },
};

/// How many of a transcript's last entries a job's detail has.
const RECENT: usize = 12;

/// All that is known of one job: what `show --json` prints.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct JobDetail {
    /// The version of this document's format.
    pub schema_version: u32,
    /// The job's batch.
    pub batch_id: BatchId,
    /// Where the job stands.
    pub job: JobStatus,
    /// What the job was asked to do.
    pub prompt: String,
    /// The job's contract, with the defaults applied.
    pub acceptance: Value,
    /// The plan's `metadata` for the job.
    pub metadata: Option<Value>,
    /// The job's attempts, oldest first.
    pub attempts: Vec<Attempt>,
    /// In a queue, the checks that failed when its last attempt was joined with the branch.
    pub landing_checks: Vec<Check>,
    /// The changes to tests that its work is held for, as a diff.
    pub held_diff: Option<String>,
    /// The job's events, apart from mere activity.
    pub timeline: Vec<Event>,
    /// The end of the job's transcript, each entry cut short.
    pub recent: Vec<TranscriptEntry>,
}

impl Client {
    /// A job with its prompt, attempts and timeline.
    pub fn job(&self, batch: &BatchId, job: &str) -> Reply<JobDetail> {
        let name = job.to_owned();
        self.on(batch, move |client, batch| {
            let job = client.job_named(batch, &name)?;
            let job = client.store.result(batch, &job.id)?.complete(job);
            let spec = client.store.spec(batch, &job.id.of_job())?;
            let record = client.store.job(batch, &job.id)?;

            let mut attempts = Vec::new();
            let mut landing_checks = Vec::new();
            let mut held_diff = None;
            if let Some(record) = &record {
                attempts = client.store.all_attempts(batch, record)?;
                landing_checks = record.latest().failed_checks.clone();
                if let Some((_, waiting)) = record.waiting() {
                    held_diff = waiting.held.as_ref().map(|held| held.diff.clone());
                }
            }

            let mut timeline = client.store.job_events(batch, &job.id.of_job())?;
            let is_about_this_try =
                |event: &Event| job.id.try_number().is_none_or(|number| event.data["try"] == number);
            timeline.retain(|event| event.kind != EventType::JobActivity && is_about_this_try(event));
            let recent = match client.sessions(batch, &job.id)?.pop() {
                Some((_, path)) => recent_entries(&path).cannot("read", &path)?,
                None => Vec::new(),
            };
            let acceptance = json!(spec.acceptance);
            let batch_id = batch.clone();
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

    /// A job's conversation so far, through all its attempts and their reviews. For a job with several tries it is
    /// that of the one which counts, or else the first; `parser+2` names another.
    pub fn transcript(&self, batch: &BatchId, job: &str) -> Feed<TranscriptEntry> {
        self.transcript_feed(batch, job, false)
    }

    /// A job's [`transcript`](Self::transcript), and then what is added to it, until the job ends or asks a question,
    /// or the batch stops running.
    pub fn follow(&self, batch: &BatchId, job: &str) -> Feed<TranscriptEntry> {
        self.transcript_feed(batch, job, true)
    }

    /// Feeds a job's transcript so far, and with `follow`, what is added to it.
    fn transcript_feed(&self, batch: &BatchId, job: &str, follow: bool) -> Feed<TranscriptEntry> {
        let client = self.clone();
        let batch = batch.clone();
        let name = job.to_owned();
        Feed::from_thread(move |writer| {
            let mut reader = client.transcript_reader(&batch, &name);
            let mut seen = 0;
            loop {
                let owned = client.store.is_owned(&batch);
                let job = client.job_named(&batch, &name)?;
                reader.read_new(|entry| writer.send(entry))?;
                let asks = job.status == JobState::Blocked && job.waiting_for == Some(WaitingFor::Question);
                if !follow || !owned || job.status.has_ended() || asks || !writer.is_wanted() {
                    return Ok(());
                }
                client.store.wait_for_change(&mut seen);
            }
        })
    }

    /// Each attempt's session file in order, with the attempt that began its pi session.
    pub(crate) fn sessions(&self, batch: &BatchId, job: &JobId) -> Result<Vec<(AttemptId, PathBuf)>> {
        let shown = self.store.job(batch, job)?.filter(|record| record.best_of.tries() > 0);
        let shown = shown.map(|record| record.shown_try.unwrap_or_else(|| job.of_try(1)));
        let mut sessions = Vec::new();
        let mut session_starts = HashMap::new();
        for id in shown.iter().chain([job]) {
            for Attempt {
                attempt_id,
                number,
                continues,
                ..
            } in self.store.attempts(batch, id)?
            {
                let first = continues
                    .and_then(|before| session_starts.get(&before).cloned())
                    .unwrap_or(attempt_id.clone());
                session_starts.insert(attempt_id, first.clone());
                let path = self.store.dir().batch(batch).attempt(id, number).session();
                if path.exists() {
                    sessions.push((first, path));
                }
            }
        }
        Ok(sessions)
    }
}

/// The last few entries of a session file, without the prompts, each cut short.
fn recent_entries(path: &std::path::Path) -> std::io::Result<Vec<TranscriptEntry>> {
    // Twice as many are read, since a prompt may come before every reply.
    let mut entries = TranscriptPage::before(path, u64::MAX, 2 * RECENT)?.entries;
    entries.retain(|entry| !matches!(entry, TranscriptEntry::Prompt(_)));
    let recent = entries.drain(entries.len().saturating_sub(RECENT)..);
    Ok(recent.map(|entry| entry.map(|text| head(text, 400))).collect())
}
