//! What is shown of a batch, as functions of the store.

mod artifacts;
mod dossier;
mod evidence;
mod history;
mod html;
mod junit;
mod markup;
mod summary;

use jiff::Timestamp;

pub(crate) use artifacts::{project, rewrite_events, write_all, write_status};

use crate::{
    adapters::store::Store,
    model::{BatchId, BatchRecord, BatchState, BatchStatus, ErrorCode, JobRecord, JobState, JobStatus, Result},
};
use dossier::Dossier;

/// The forms that [`Client::report`](crate::Client::report) can give a batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ReportFormat {
    /// A page that needs no other file: a timeline, the throttle and the cost, failures by cause, and what landed.
    Html,
    /// JUnit XML, with a test case for each job.
    Junit,
}

pub(crate) fn document(store: &Store, status: BatchStatus, format: ReportFormat, now: Timestamp) -> Result<String> {
    let (dossier, mut text) = (Dossier::gather(store, status, now)?, String::new());
    let written = match format {
        ReportFormat::Html => html::html(&mut text, &dossier),
        ReportFormat::Junit => junit::junit(&mut text, &dossier),
    };
    written.map(|()| text).map_err(|cause| ErrorCode::Io.because(format!("cannot make the report: {cause}")))
}

pub(crate) fn status(store: &Store, id: &BatchId) -> Result<BatchStatus> {
    // The lock is looked at on both sides, or an owner that finished in between would seem to have died.
    let owned = store.is_owned(id);
    let (batch, jobs) = store.batch_and_jobs(id)?;
    Ok(view(batch, jobs, owned || store.is_owned(id)))
}

/// Newest first, without their jobs.
pub(crate) fn list(store: &Store) -> Result<Vec<BatchStatus>> {
    let listed = |batch: BatchRecord| match batch.status.status {
        BatchState::Running | BatchState::Waiting if !store.is_owned(&batch.status.batch_id) => {
            status(store, &batch.status.batch_id).map(|status| BatchStatus { jobs: Vec::new(), ..status })
        }
        _ => Ok(batch.status),
    };
    store.batches()?.into_iter().map(listed).collect()
}

/// A supervisor that was killed could not say so. A batch that no one owns is not running, whatever is stored.
fn view(batch: BatchRecord, jobs: Vec<JobRecord>, owned: bool) -> BatchStatus {
    let jobs: Vec<_> = jobs.into_iter().map(|job| job_view(job, &batch, owned)).collect();
    let mut status = BatchStatus { counts: [].into(), ..batch.status };
    jobs.iter().for_each(|job| *status.counts.entry(job.status).or_default() += 1);
    if !owned && matches!(status.status, BatchState::Running | BatchState::Waiting) {
        (status.status, status.reason, status.message, status.resume_at) = (BatchState::Interrupted, None, None, None);
    }
    BatchStatus { jobs, ..status }
}

pub(crate) fn job_view(job: JobRecord, batch: &BatchRecord, owned: bool) -> JobStatus {
    if owned || !job.attempting && job.queue.landing.is_none() {
        return job.status;
    }
    let status = if job.attempting && batch.quarantines { JobState::Quarantined } else { JobState::Queued };
    JobStatus {
        status,
        activity: None,
        slow: false,
        waiting_for: None,
        question: None,
        choices: Vec::new(),
        ..job.status
    }
}
