//! Works out the status of batches and jobs, from their records and from whether anyone owns them.

use serde::{
    Serialize, Serializer,
    ser::{self, SerializeMap, SerializeSeq},
};

use crate::{
    adapters::store::Store,
    model::{
        BatchId, BatchRecord, BatchState, BatchStatus, BestOf, JobRecord, JobState, JobStatus, Result, Role, Sample,
        TryPhase,
    },
};

/// The whole status of a batch, with each job's summary and data.
pub(crate) fn status(store: &Store, id: &BatchId) -> Result<BatchStatus> {
    let mut status = overview(store, id)?;
    status.jobs = whole_jobs(store, &status).collect::<Result<_>>()?;
    Ok(status)
}

/// The status with no job's `data`, and only the start of each summary. Those of a large batch would fill memory.
pub(crate) fn overview(store: &Store, id: &BatchId) -> Result<BatchStatus> {
    // The lock is looked at both before and after the read, or an owner that finished in between would seem to have
    // died.
    let owned = store.is_owned(id);
    let (batch, jobs) = store.batch_and_jobs(id)?;
    let controls = store.controls(id)?.into_iter().map(|(_, control)| control.to_string());
    let stored_controls = batch
        .operations
        .iter()
        .map(|operation| operation.kind.to_string())
        .chain(controls)
        .collect();
    let mut status = view(&batch, &jobs, owned || store.is_owned(id));
    status.stored_controls = stored_controls;
    Ok(status)
}

/// The jobs of an overview, each with its whole result.
pub(crate) fn whole_jobs(store: &Store, overview: &BatchStatus) -> impl Iterator<Item = Result<JobStatus>> {
    let mut results = store.results(&overview.batch_id);
    overview.jobs.iter().map_while(move |job| {
        let whole = results.next()?.map(|result| result.complete(job.clone()));
        // The rows of its tries follow its own.
        results.by_ref().take(BestOf(job.best_of).tries()).for_each(drop);
        Some(whole)
    })
}

/// The status of every batch, newest first and without its jobs.
pub(crate) fn list(store: &Store) -> Result<Vec<BatchStatus>> {
    let listed = |batch: BatchRecord| match batch.status.status {
        BatchState::Running | BatchState::Waiting if !store.is_owned(&batch.status.batch_id) => {
            overview(store, &batch.status.batch_id).map(without_jobs)
        }
        _ => Ok(batch.status),
    };
    store.batches()?.into_iter().map(listed).collect()
}

fn without_jobs(mut status: BatchStatus) -> BatchStatus {
    status.jobs = Vec::new();
    status
}

/// Makes a batch's status from its records. A batch that no one owns is shown as interrupted even if it is stored as
/// running, since a supervisor that was killed could not say so.
pub(super) fn view(batch: &BatchRecord, jobs: &[JobRecord], owned: bool) -> BatchStatus {
    let mut status = batch.status.clone();
    status.counts.clear();
    status.count_successes(jobs);
    let sample = Sample::of(jobs);
    let with_tries = jobs.chunk_by(|_, next| next.id.is_a_try());
    let jobs: Vec<_> = with_tries
        .map(|records| job_view(&records[0], &records[1..], batch, owned))
        .collect();
    for job in jobs.iter() {
        *status.counts.entry(job.status).or_default() += 1;
    }
    if !owned && matches!(status.status, BatchState::Running | BatchState::Waiting) {
        status.status = BatchState::Interrupted;
        status.reason = None;
        status.message = None;
        status.resume_at = None;
    }
    status.estimate = sample.estimate(&status);
    status.jobs = jobs;
    status
}

/// Makes a job's status from its record and those of its tries.
pub(crate) fn job_view(job: &JobRecord, tries: &[JobRecord], batch: &BatchRecord, owned: bool) -> JobStatus {
    let begun = tries.iter().filter(|one| *one.try_phase() != TryPhase::Dormant);
    let mut view = record_view(job, batch, owned);
    view.tries = begun.map(|one| record_view(one, batch, owned)).collect();
    if !owned && job.best_of_progress().is_some() && view.status == JobState::Running {
        let is_any = |state: &JobState| view.tries.iter().any(|one| one.status == *state);
        let state = [JobState::Running, JobState::Quarantined].into_iter().find(is_any);
        view.status = state.unwrap_or(JobState::Queued);
        view.activity = None;
    }
    view
}

/// Makes the status of one record. In a batch that no one owns, a job that was under way is shown as the next owner
/// will find it.
fn record_view(job: &JobRecord, batch: &BatchRecord, owned: bool) -> JobStatus {
    let (status, activity) = match (job.work(), &job.latest().host) {
        _ if owned || job.work().is_none() && job.landing().is_none() => return job.status(),
        (Some(_), Some(host)) => (
            JobState::Running,
            Some(format!("left on {host}; `resume` finds it again")),
        ),
        (Some(_), None) if batch.quarantines && job.latest().role() == Role::Work => (JobState::Quarantined, None),
        _ => (JobState::Queued, None),
    };
    let mut view = job.status();
    view.status = status;
    view.activity = activity;
    view.slow = false;
    view.waiting_for = None;
    view.question = None;
    view.choices.clear();
    view
}

/// The JSON of the whole status, from an overview. Each job's result is read as it is written.
pub(crate) struct WholeStatus<'a>(pub &'a Store, pub &'a BatchStatus);

/// The `jobs` of a [`WholeStatus`].
struct WholeJobs<'a>(&'a Store, &'a BatchStatus);

impl Serialize for WholeStatus<'_> {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        let batch = serde_json::json!(without_jobs(self.1.clone()));
        let mut map = to.serialize_map(None)?;
        for (key, value) in batch.as_object().into_iter().flatten() {
            match key.as_str() {
                "jobs" => map.serialize_entry(key, &WholeJobs(self.0, self.1))?,
                _ => map.serialize_entry(key, value)?,
            }
        }
        map.end()
    }
}

impl Serialize for WholeJobs<'_> {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        let mut list = to.serialize_seq(Some(self.1.jobs.len()))?;
        for job in whole_jobs(self.0, self.1) {
            list.serialize_element(&job.map_err(<S::Error as ser::Error>::custom)?)?;
        }
        list.end()
    }
}
