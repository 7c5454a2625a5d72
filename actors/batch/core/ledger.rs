//! A batch's records, and what has changed in them since the last commit.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use jiff::Timestamp;
use serde_json::json;

use super::try_links::TryLinks;
use crate::{
    adapters::store::Commit,
    model::{
        Attempt, AttemptId, BatchRecord, BatchSetup, Event, Fact, JobId, JobRecord, JobResult, JobSpec, JobState,
        Sample, Transition, Try, text::one_line,
    },
};

/// A batch's records in memory. Every change goes through here, so that none can be left out of the next commit.
pub(in crate::batch) struct Ledger {
    batch: BatchRecord,
    jobs: Vec<JobRecord>,
    positions: HashMap<JobId, usize>,
    try_links: TryLinks,
    /// What the jobs have taken so far, from which the rest is estimated.
    sample: Sample,
    changes: Changes,
}

/// What has changed since the last commit. Jobs are known by their positions.
#[derive(Default)]
struct Changes {
    /// Whether there is anything to commit.
    any: bool,
    setup: Option<Box<BatchSetup>>,
    specs: Vec<(usize, JobSpec)>,
    jobs: BTreeSet<usize>,
    /// The attempts that have changed, by job and attempt number.
    attempts: BTreeMap<(usize, u32), Attempt>,
    results: Vec<(usize, JobResult)>,
    /// The results to copy, each from a try to its job.
    copied_results: Vec<(usize, usize)>,
    events: Vec<Event>,
    /// The ids of the controls that were applied.
    controls: Vec<i64>,
}

impl Ledger {
    pub(in crate::batch) fn new(mut batch: BatchRecord, jobs: Vec<JobRecord>) -> Self {
        batch.status.count_successes(&jobs);
        let positions = jobs
            .iter()
            .enumerate()
            .map(|(position, job)| (job.id.clone(), position))
            .collect();
        let mut ledger = Self {
            sample: Sample::of(&jobs),
            batch,
            jobs,
            positions,
            try_links: TryLinks::default(),
            changes: Changes::default(),
        };
        for record in 0..ledger.jobs.len() {
            ledger.link_if_it_is_a_try(record);
        }
        ledger
    }

    fn link_if_it_is_a_try(&mut self, record: usize) {
        let id = &self.jobs[record].id;
        if id.is_a_try()
            && let Some(job) = self.position(&id.of_job())
        {
            self.try_links.link(record, job);
        }
    }

    pub(super) fn try_links(&self) -> &TryLinks {
        &self.try_links
    }

    pub(super) fn batch(&self) -> &BatchRecord {
        &self.batch
    }

    pub(in crate::batch) fn jobs(&self) -> &[JobRecord] {
        &self.jobs
    }

    pub(super) fn position(&self, id: &JobId) -> Option<usize> {
        self.positions.get(id).copied()
    }

    pub(super) fn count(&self, state: JobState) -> usize {
        self.batch.status.counts.get(&state).copied().unwrap_or(0)
    }

    pub(super) fn batch_mut(&mut self) -> &mut BatchRecord {
        self.changes.any = true;
        &mut self.batch
    }

    pub(in crate::batch) fn job_mut(&mut self, job: usize) -> &mut JobRecord {
        self.changes.any = true;
        self.changes.jobs.insert(job);
        &mut self.jobs[job]
    }

    /// The job's latest try, to be changed.
    pub(in crate::batch) fn try_mut(&mut self, job: usize) -> &mut Try {
        self.job_mut(job).latest_mut()
    }

    /// Changes a job's phase, and keeps the batch's counts right. Only the core's `transition` may call it.
    pub(super) fn enter(&mut self, job: usize, transition: Transition) {
        self.count_in(job, -1);
        self.job_mut(job).enter(transition);
        self.count_in(job, 1);
    }

    /// Adds a job to the batch's counts and its estimate if `by` is 1, or takes it out if `by` is -1. A job's tries do
    /// not count.
    fn count_in(&mut self, job: usize, by: isize) {
        let status = &mut self.batch.status;
        let job = &self.jobs[job];
        if !job.id.is_a_try() {
            let count = status.counts.entry(job.state()).or_default();
            *count = count.saturating_add_signed(by);
            status.counts.retain(|_, count| *count > 0);
            status.count_success(job, by);
            self.sample.count(job, by);
            status.estimate = self.sample.estimate(status);
        }
    }

    /// How many jobs the batch has, without their tries.
    pub(super) fn count_all(&self) -> usize {
        self.batch.status.counts.values().sum()
    }

    pub(super) fn copy_result(&mut self, from: usize, to: usize) {
        self.changes.any = true;
        self.changes.copied_results.push((from, to));
    }

    pub(in crate::batch) fn put_setup(&mut self, setup: BatchSetup) {
        self.changes.any = true;
        self.changes.setup = Some(Box::new(setup));
    }

    pub(super) fn put_spec(&mut self, job: usize, spec: JobSpec) {
        self.changes.any = true;
        self.changes.specs.push((job, spec));
    }

    pub(in crate::batch) fn add_job(&mut self, spec: JobSpec, model: String, at: Timestamp) {
        let job = self.jobs.len();
        self.positions.insert(spec.id.clone(), job);
        self.jobs.push(JobRecord::new(&spec, model));
        self.link_if_it_is_a_try(job);
        self.put_spec(job, spec);
        self.count_in(job, 1);
        self.changes.jobs.insert(job);
        if !self.jobs[job].id.is_a_try() {
            self.event(Fact::JobQueued {}, Some(job), "queued", at);
        }
    }

    pub(super) fn put_attempt(&mut self, job: usize, attempt: Attempt) {
        self.changes.any = true;
        self.changes.attempts.insert((job, attempt.number), attempt);
    }

    pub(super) fn put_result(&mut self, job: usize, result: JobResult) {
        self.changes.any = true;
        self.changes.results.push((job, result));
    }

    pub(super) fn control_applied(&mut self, id: i64) {
        self.changes.any = true;
        self.changes.controls.push(id);
    }

    /// Adds an event about a job, or about the batch. What happens to a try is told as an event of its job.
    pub(in crate::batch) fn event(&mut self, fact: Fact, job: Option<usize>, message: &str, at: Timestamp) {
        self.batch_mut().status.last_seq += 1;
        let batch = &self.batch.status;
        let mut event = Event::of_the_batch(batch, &fact, message, at);
        if let Some(position) = job {
            let subject = &self.jobs[position];
            let job = &self.jobs[self.try_links.owner(position)];
            if let Some(number) = subject.id.try_number() {
                event.message = one_line(&format!("try {number}: {message}"), 600);
                event.data["try"] = number.into();
            }
            event.job_id = Some(job.id.clone());
            event.attempt_id =
                (subject.attempts > 0).then(|| AttemptId::new(&batch.batch_id, &subject.id, subject.attempts));
            event.status = job.state().to_string();
            event.data["usage"] = json!(job.usage);
        } else {
            event.data["usage"] = json!(batch.usage);
        }
        self.changes.events.push(event);
    }

    pub(super) fn has_changes(&self) -> bool {
        self.changes.any
    }

    pub(in crate::batch) fn take_commit(&mut self) -> Commit {
        let Changes {
            setup,
            specs,
            jobs,
            attempts,
            results,
            copied_results,
            events,
            controls,
            ..
        } = std::mem::take(&mut self.changes);
        Commit {
            batch: self.batch.clone(),
            setup,
            specs,
            jobs: jobs.into_iter().map(|job| (job, self.jobs[job].clone())).collect(),
            attempts: attempts
                .into_iter()
                .map(|((job, _), attempt)| (self.jobs[job].id.clone(), attempt))
                .collect(),
            results,
            copied_results,
            events,
            applied_controls: controls,
        }
    }
}
