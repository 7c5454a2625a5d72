//! Gathers from the store all that a report tells.

use std::{collections::HashMap, path::PathBuf};

use jiff::Timestamp;

use super::{
    data_table::DataTable,
    evidence::{FailureDetail, failure_details},
    history::{History, Period},
};
use crate::{
    adapters::store::Store,
    model::{Attempt, BatchState, BatchStatus, BudgetStatus, JobId, JobState, JobStatus, Lap, Result, Role},
};

/// All that the HTML and JUnit reports tell of one batch.
pub(super) struct ReportInput {
    pub status: BatchStatus,
    pub budget: BudgetStatus,
    /// Whether the throttle was switched on. It may never have held a call back.
    pub is_throttled: bool,
    pub history: History,
    pub data: Option<DataTable>,
    jobs: HashMap<JobId, JobDetails>,
}

/// What a report tells of a job that has started, beyond its status.
struct JobDetails {
    attempts: Vec<AttemptTimes>,
    failure_details: Vec<FailureDetail>,
    changed: ChangedFiles,
}

/// The first few of the files that a job changed, and how many there are.
#[derive(Default)]
pub(super) struct ChangedFiles {
    /// The first few paths, relative to the job's folder where they lie in it.
    pub some: Vec<String>,
    pub count: usize,
}

/// As much of an attempt as a timeline needs. A large batch's whole records would not fit in memory.
pub(super) struct AttemptTimes {
    pub period: Period,
    pub laps: Vec<Lap>,
    pub has_failed: bool,
}

impl ReportInput {
    pub(super) fn gather(store: &Store, status: BatchStatus, now: Timestamp) -> Result<Self> {
        let id = &status.batch_id;
        let mut history = History::new(status.started_at);
        let mut seq = 1;
        while seq <= status.last_seq {
            let page = store.events(id, seq)?;
            seq = page.last().map_or(u64::MAX, |last| last.seq + 1);
            for event in page.iter().filter(|event| event.seq <= status.last_seq) {
                history.take(event);
            }
        }
        let end = if status.status == BatchState::Running {
            now
        } else {
            history.end
        };
        history.close(end, status.usage);

        let mut jobs = HashMap::new();
        for job in status.jobs.iter().filter(|job| job.attempts > 0) {
            jobs.insert(job.id.clone(), JobDetails::of(store, &status, job, history.end)?);
        }

        let settings = store.setup(id)?.settings;
        let budget = BudgetStatus::new(settings.budget, &store.batch(id)?);
        Ok(Self {
            data: DataTable::of(store, &status)?,
            status,
            budget,
            is_throttled: settings.throttle.enabled,
            history,
            jobs,
        })
    }

    pub(super) fn attempts(&self, job: &JobId) -> &[AttemptTimes] {
        self.jobs.get(job).map_or(&[], |details| &details.attempts)
    }

    /// The evidence for a job's failure. Only a job that failed has any.
    pub(super) fn failure_details(&self, job: &JobId) -> &[FailureDetail] {
        self.jobs.get(job).map_or(&[], |details| &details.failure_details)
    }

    pub(super) fn changed(&self, job: &JobId) -> Option<&ChangedFiles> {
        self.jobs
            .get(job)
            .map(|details| &details.changed)
            .filter(|changed| changed.count > 0)
    }
}

impl JobDetails {
    fn of(store: &Store, batch: &BatchStatus, job: &JobStatus, end: Timestamp) -> Result<Self> {
        let record = store.job(&batch.batch_id, &job.id)?;
        let attempts = match &record {
            Some(record) => store.all_attempts(&batch.batch_id, record)?,
            None => Vec::new(),
        };
        let failure_details = if job.status == JobState::Error {
            let on_the_branch = record.map(|job| job.latest().failed_checks.clone());
            failure_details(job, attempts.last(), &on_the_branch.unwrap_or_default())
        } else {
            Vec::new()
        };
        let name = |path: &PathBuf| path.strip_prefix(&job.cwd).unwrap_or(path).display().to_string();
        let changed = attempts
            .iter()
            .rfind(|attempt| attempt.role != Role::Review)
            .map_or_else(ChangedFiles::default, |last| ChangedFiles {
                some: last.changed_paths.iter().take(8).map(name).collect(),
                count: last.changed_paths.len(),
            });
        let times = |attempt: Attempt| AttemptTimes {
            period: (attempt.started_at, attempt.finished_at.unwrap_or(end)),
            has_failed: attempt.status == Some(JobState::Error),
            laps: attempt.laps,
        };
        Ok(Self {
            attempts: attempts.into_iter().map(times).collect(),
            failure_details,
            changed,
        })
    }
}
