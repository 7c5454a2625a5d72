//! Gathers from the store all that a report tells.

use std::{collections::HashMap, path::PathBuf};

use jiff::Timestamp;

use super::{
    evidence::{Exhibit, exhibits},
    history::{History, Period},
};
use crate::{
    adapters::store::Store,
    model::{Attempt, BatchState, BatchStatus, BudgetStatus, JobId, JobState, JobStatus, Lap, Result},
};

pub(super) struct Dossier {
    pub status: BatchStatus,
    pub budget: BudgetStatus,
    pub is_throttled: bool,
    pub history: History,
    jobs: HashMap<JobId, JobFile>,
}

struct JobFile {
    runs: Vec<Run>,
    exhibits: Vec<Exhibit>,
    changed: Changed,
}

/// The first few of the files that a job changed, and how many there are.
#[derive(Default)]
pub(super) struct Changed {
    pub some: Vec<String>,
    pub count: usize,
}

/// As much of an attempt as a timeline needs. A large batch's whole records would not fit in memory.
pub(super) struct Run {
    pub period: Period,
    pub laps: Vec<Lap>,
    pub has_failed: bool,
}

impl Dossier {
    pub(super) fn gather(store: &Store, status: BatchStatus, now: Timestamp) -> Result<Self> {
        let (id, mut history) = (&status.batch_id, History::new(status.started_at));
        let mut seq = 1;
        while seq <= status.last_seq {
            let page = store.events(id, seq)?;
            seq = page.last().map_or(u64::MAX, |last| last.seq + 1);
            page.iter().filter(|event| event.seq <= status.last_seq).for_each(|event| history.take(event));
        }
        history.close(if status.status == BatchState::Running { now } else { history.end }, status.usage);
        let started = status.jobs.iter().filter(|job| job.attempts > 0);
        let jobs = started.map(|job| Ok((job.id.clone(), JobFile::of(store, &status, job, history.end)?)));
        let (jobs, settings) = (jobs.collect::<Result<_>>()?, store.setup(id)?.settings);
        let budget = BudgetStatus::new(settings.budget, &store.batch(id)?);
        Ok(Self { status, budget, is_throttled: settings.throttle.enabled, history, jobs })
    }

    pub(super) fn runs(&self, job: &JobId) -> &[Run] {
        self.jobs.get(job).map_or(&[], |file| &file.runs)
    }

    /// Only a job that failed has any.
    pub(super) fn exhibits(&self, job: &JobId) -> &[Exhibit] {
        self.jobs.get(job).map_or(&[], |file| &file.exhibits)
    }

    pub(super) fn changed(&self, job: &JobId) -> Option<&Changed> {
        self.jobs.get(job).map(|file| &file.changed).filter(|changed| changed.count > 0)
    }
}

impl JobFile {
    fn of(store: &Store, batch: &BatchStatus, job: &JobStatus, end: Timestamp) -> Result<Self> {
        let attempts = store.attempts(&batch.batch_id, &job.id)?;
        let exhibits = if job.status == JobState::Error {
            let on_the_branch = store.job(&batch.batch_id, &job.id)?.map(|job| job.queue.failed_checks);
            exhibits(job, attempts.last(), &on_the_branch.unwrap_or_default())
        } else {
            Vec::new()
        };
        let name = |path: &PathBuf| path.strip_prefix(&job.cwd).unwrap_or(path).display().to_string();
        let changed = attempts.last().map_or_else(Changed::default, |last| Changed {
            some: last.changed_paths.iter().take(8).map(name).collect(),
            count: last.changed_paths.len(),
        });
        let run = |attempt: Attempt| Run {
            period: (attempt.started_at, attempt.finished_at.unwrap_or(end)),
            has_failed: attempt.status == Some(JobState::Error),
            laps: attempt.laps,
        };
        Ok(Self { runs: attempts.into_iter().map(run).collect(), exhibits, changed })
    }
}
