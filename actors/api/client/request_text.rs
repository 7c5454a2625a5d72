//! The title and the body of a queue's pull request, for `publish` and for a preview of it.

use std::collections::{HashMap, HashSet};

use super::{Client, Reply};
use crate::{
    model::{
        BatchId, BatchSetup, ErrorCode, JobId, JobRecord, JobStatus, QueueSetup, Result, Usage,
        redact::redact,
        text::{defuse_mentions, one_line},
    },
    report::{
        pull_request::{Contents, body},
        results::family,
    },
};

/// The pull request that [`Client::publish`] would open now.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct RequestPreview {
    /// The title of a new request.
    pub title: String,
    /// The body, in Markdown.
    pub body: String,
}

impl Client {
    /// What [`publish`](Self::publish) would say in the queue's pull request. Nothing is pushed.
    pub fn preview_request(&self, batch: &BatchId) -> Reply<RequestPreview> {
        self.on(batch, |client, batch| {
            let setup = client.store.setup(batch)?;
            let Some(queue) = &setup.queue else {
                return Err(ErrorCode::Usage.because(format!("batch {batch} has no branch, since it is no queue")));
            };
            let (jobs, usage) = client.jobs_on_the_branch(batch)?;
            let batch_name = client.store.batch(batch)?.status.batch_name;
            Ok(RequestPreview {
                title: one_line(&default_title(&setup, queue, &batch_name), 200),
                body: client.request_body(batch, &setup, &jobs, usage, false)?,
            })
        })
    }

    /// The jobs that a request is about, each with the batch that ran it last, and what they have spent. A rerun lands
    /// on the same branch, so its parent's jobs are among them.
    pub(super) fn jobs_on_the_branch(&self, batch: &BatchId) -> Result<(Vec<(BatchId, JobRecord)>, Usage)> {
        let mut jobs: Vec<(BatchId, JobRecord)> = Vec::new();
        let mut usage = Usage::default();
        let mut places: HashMap<JobId, usize> = HashMap::new();
        for id in family(&self.store, batch)? {
            let (batch, records) = self.store.batch_and_jobs(&id)?;
            usage += batch.status.usage;
            for job in records.into_iter().filter(|job| !job.id.is_a_try()) {
                if let Some(&place) = places.get(&job.id) {
                    jobs[place] = (id.clone(), job);
                } else {
                    places.insert(job.id.clone(), jobs.len());
                    jobs.push((id.clone(), job));
                }
            }
        }
        Ok((jobs, usage))
    }

    /// The body of a request about these jobs. `is_apart` says that the request has one job's change alone.
    pub(super) fn request_body(
        &self,
        batch: &BatchId,
        setup: &BatchSetup,
        records: &[(BatchId, JobRecord)],
        usage: Usage,
        is_apart: bool,
    ) -> Result<String> {
        let jobs: Vec<JobStatus> = records.iter().map(|(_, job)| job.status()).collect();
        let mut checks = setup.settings.queue.checks.clone();
        let mut seen: HashSet<_> = checks.iter().cloned().collect();
        for ((batch, _), job) in records.iter().zip(&jobs).filter(|(_, job)| job.proof.is_some()) {
            let commands = self.store.spec(batch, &job.id)?.acceptance.commands;
            checks.extend(commands.into_iter().filter(|command| seen.insert(command.clone())));
        }
        for command in &mut checks {
            *command = redact(command);
        }

        let goal_note = self.store.batch(batch)?.status.goal_note();
        Ok(body(&Contents {
            batch,
            goal: setup.goal.as_deref(),
            progress: if is_apart { None } else { goal_note },
            jobs: &jobs,
            usage,
            checks: &checks,
            is_apart,
        }))
    }
}

/// The title of a new request, if the user gives none.
pub(super) fn default_title(setup: &BatchSetup, queue: &QueueSetup, batch_name: &str) -> String {
    match &setup.goal {
        Some(goal) => defuse_mentions(goal),
        None if batch_name == "batch" => queue.branch.clone(),
        None => defuse_mentions(batch_name),
    }
}
