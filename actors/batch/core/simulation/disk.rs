//! What survives a crash.

use std::{collections::BTreeMap, sync::Arc};

use fastrand::Rng;

use super::super::{facts::JobFacts, state::Core};
use crate::{
    adapters::store::Commit,
    model::{Attempt, BatchRecord, BatchSetup, BatchStatus, Control, EventType, JobId, JobRecord, JobSpec, JobState},
};

pub(super) struct Disk {
    pub batch: BatchRecord,
    pub jobs: Vec<JobRecord>,
    pub specs: Vec<JobSpec>,
    pub attempts: BTreeMap<(usize, u32), Attempt>,
    pub controls: Vec<(i64, Control)>,
    /// How often the user has given each job a new start.
    pub new_starts: BTreeMap<JobId, u32>,
    /// The controls that have been applied, and not refused.
    pub accepted: Vec<Control>,
    pub instructions_for_all: Vec<crate::model::Instruction>,
}

impl Disk {
    pub(super) fn new(batch: BatchRecord) -> Self {
        let (jobs, specs, attempts, controls, new_starts) = Default::default();
        Self {
            batch,
            jobs,
            specs,
            attempts,
            controls,
            new_starts,
            accepted: Vec::new(),
            instructions_for_all: Vec::new(),
        }
    }

    pub(super) fn apply(&mut self, commit: Commit) {
        let seqs: Vec<_> = commit.events.iter().map(|event| event.seq).collect();
        assert_eq!(
            seqs,
            (self.batch.status.last_seq + 1..=commit.batch.status.last_seq).collect::<Vec<_>>(),
            "events have a gap"
        );
        let before = &self.batch.status;
        let after = &commit.batch.status;
        let counters = |status: &BatchStatus| {
            [
                status.usage.tokens as u32,
                status.recovery.reviews,
                status.recovery.attempts,
                status.recovery.repairs,
                status.recovery.restarts,
            ]
        };
        assert!(
            counters(before)
                .iter()
                .zip(counters(after))
                .all(|(before, after)| *before <= after),
            "a counter went down"
        );
        // The reason is a command, after the try's number if there is one.
        let is_a_command =
            |why: &str| why.starts_with('`') || why.starts_with("try ") && why.contains(": `queue amend`");
        let moves = commit
            .events
            .iter()
            .filter(|it| it.kind == EventType::JobQueued && is_a_command(&it.message));
        let moved: Vec<_> = moves
            .filter_map(|event| {
                Some((
                    event.job_id.clone()?,
                    ["rerun", "revise"].iter().any(|it| event.message.contains(it)),
                ))
            })
            .collect();
        for (position, job) in &commit.jobs {
            let had_passed = self
                .jobs
                .get(*position)
                .is_some_and(|before| before.state() == JobState::Success);
            let is_rerun = moved.contains(&(job.id.clone(), true));
            let is_rejected = commit
                .events
                .iter()
                .any(|it| it.message.starts_with(&format!("reject {}: the", job.id)));
            let is_undone = job.latest().evidence.contains("put back") || job.latest().next.note.contains("put back");
            assert!(
                !had_passed || job.state() == JobState::Success || is_rerun || is_undone || is_rejected,
                "a finished job runs again"
            );
        }
        for (job, _) in moved {
            *self.new_starts.entry(job).or_default() += 1;
        }
        for (id, control) in &self.controls {
            if commit.applied_controls.contains(id) && !commit.batch.refusals.iter().any(|it| it.control == *id) {
                self.accepted.push(control.clone());
            }
        }
        if let Some(setup) = commit.setup {
            self.instructions_for_all = setup.instructions;
        }
        self.batch = commit.batch;
        for (position, spec) in commit.specs {
            if position == self.specs.len() {
                self.specs.push(spec)
            } else {
                self.specs[position] = spec
            }
        }
        for (position, job) in commit.jobs {
            if position == self.jobs.len() {
                self.jobs.push(job)
            } else {
                self.jobs[position] = job
            }
        }
        for (id, attempt) in commit.attempts {
            self.attempts.insert(
                (
                    self.specs.iter().position(|spec| spec.id == id).unwrap(),
                    attempt.number,
                ),
                attempt,
            );
        }
        self.controls.retain(|(id, _)| !commit.applied_controls.contains(id));
        let mut counts = BTreeMap::new();
        for job in self.jobs.iter().filter(|job| !job.id.is_a_try()) {
            *counts.entry(job.state()).or_default() += 1;
        }
        assert_eq!(self.batch.status.counts, counts, "the counts are off");
        let mut recounted = self.batch.status.clone();
        recounted.count_successes(&self.jobs);
        assert_eq!(self.batch.status, recounted, "the successes are miscounted");
    }

    /// The jobs go through their JSON, as they do in the store.
    pub(super) fn load(&self, setup: &Arc<BatchSetup>, random: Rng) -> Core {
        let jobs = serde_json::from_slice(&serde_json::to_vec(&self.jobs).unwrap()).unwrap();
        let facts = self.specs.iter().map(|spec| JobFacts::of(spec, setup)).collect();
        let setup = BatchSetup {
            instructions: self.instructions_for_all.clone(),
            ..BatchSetup::clone(setup)
        };
        Core::new(self.batch.clone(), jobs, facts, Arc::new(setup), random)
    }
}
