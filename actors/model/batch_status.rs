//! Where a batch stands: what `status --json` prints.

use std::{collections::BTreeMap, path::PathBuf};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{
    BatchId, BatchState, Decision, Estimate, JobRecord, JobState, JobStatus, ModelTally, PauseReason, Proof,
    ProviderTrouble, Usage,
};

/// The most entries in a status's lists of tests. The lists are bounded because the status is written at every commit.
const MOST_LISTED: usize = 100;

/// A batch and its jobs at one moment.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct BatchStatus {
    /// The version of this document's format.
    pub schema_version: u32,
    /// The batch's id.
    pub batch_id: BatchId,
    /// The plan's name for it.
    pub batch_name: String,
    /// The folder with its artifacts.
    pub batch_dir: PathBuf,
    /// The batch that this one reruns jobs of.
    pub parent_batch_id: Option<BatchId>,
    /// Where it stands.
    pub status: BatchState,
    /// Why it is paused, stopped or waiting.
    pub reason: Option<PauseReason>,
    /// What holds it up, in words.
    pub message: Option<String>,
    /// When a waiting batch next tries its provider.
    pub resume_at: Option<Timestamp>,
    /// When it was submitted.
    pub started_at: Timestamp,
    /// When its last job ended.
    pub finished_at: Option<Timestamp>,
    /// A queue's integration branch.
    pub branch: Option<String>,
    /// How many jobs may run at once.
    pub concurrency: Concurrency,
    /// What it has spent.
    pub usage: Usage,
    /// What the jobs that have not ended will take. There is none before a job has ended.
    #[serde(default)]
    pub estimate: Option<Estimate>,
    /// Settings with which the batch can go on after a pause for its budget, such as `budget.cost=40`.
    #[serde(default)]
    pub suggested_budget: Vec<String>,
    /// The controls that wait for its next supervisor, oldest first.
    #[serde(default)]
    pub stored_controls: Vec<String>,
    /// Why the latest `reject` or `queue sync` left the branch as it was.
    #[serde(default)]
    pub branch_refusals: Vec<String>,
    /// Why other controls, which had been stored, could not be carried out.
    #[serde(default)]
    pub refused_controls: Vec<String>,
    /// What recovery has spent.
    pub recovery: RecoverySpend,
    /// The manager's latest proposals, each with the gate's decision. The events have them all.
    pub decisions: Vec<Decision>,
    /// The throttle's latest decision for each model.
    pub throttle: BTreeMap<String, ThrottleStatus>,
    /// The models that cannot be used for now.
    #[serde(default)]
    pub provider_trouble: Vec<ProviderTrouble>,
    /// What each model has finished and spent.
    #[serde(default)]
    pub models: BTreeMap<String, ModelTally>,
    /// What looked wrong in the plan or the settings, short of an error.
    pub warnings: Vec<String>,
    /// Uncommitted files of yours that its jobs deleted, or put back to their commit. `undo` brings them back.
    #[serde(default)]
    pub removed_work: Vec<PathBuf>,
    /// The tests and findings that a queue's checks already fail on its branch. Past the first hundred, the last entry
    /// counts the rest.
    #[serde(default)]
    pub known_failures: Vec<String>,
    /// The tests, or whole commands, that have both failed and passed on the same files.
    #[serde(default)]
    pub flaky: Vec<String>,
    /// How many findings there were at first and are now, if the batch has a goal.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub findings: Option<super::FindingCount>,
    /// The branch's score without the batch's work and with it, if its jobs have a score.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub score: Option<super::Score>,
    /// The plan's `synthesis` table, which is recorded and never executed.
    pub synthesis: Option<Value>,
    /// The `seq` of the last event that this status reflects.
    pub last_seq: u64,
    /// How many jobs are in each state.
    pub counts: BTreeMap<JobState, usize>,
    /// How many of its successes have each proof.
    #[serde(default)]
    pub proofs: BTreeMap<Proof, usize>,
    /// The jobs, in plan order. Empty in a list of batches.
    pub jobs: Vec<JobStatus>,
}

impl BatchStatus {
    /// The batch's counts in words, such as `3 success, 1 error`.
    #[doc(hidden)]
    pub fn tally(&self) -> String {
        self.counts
            .iter()
            .map(|(state, count)| format!("{count} {state}"))
            .collect::<Vec<_>>()
            .join(", ")
    }

    /// Counts the jobs' successes afresh, for each proof and for each model.
    #[doc(hidden)]
    pub fn count_successes(&mut self, jobs: &[JobRecord]) {
        self.proofs.clear();
        for tally in self.models.values_mut() {
            tally.successes = 0;
        }
        for job in jobs.iter() {
            self.count_success(job, 1);
        }
    }

    /// Adds a job's success to the counts if `by` is 1, and takes it out if `by` is -1. A job that has not succeeded is
    /// not counted, and neither is a try.
    #[doc(hidden)]
    pub fn count_success(&mut self, job: &JobRecord, by: isize) {
        if job.id.is_a_try() {
            return;
        }
        let Some(proof) = job.proof() else { return };

        let with_this_proof = self.proofs.entry(proof).or_default();
        *with_this_proof = with_this_proof.saturating_add_signed(by);
        self.proofs.retain(|_, count| *count > 0);

        let tally = self.models.entry(job.latest().model.clone()).or_default();
        tally.successes = tally.successes.saturating_add_signed(by);
    }

    /// Why each of the latest controls that were refused was not carried out.
    pub fn refusals(&self) -> impl Iterator<Item = &String> {
        self.branch_refusals.iter().chain(&self.refused_controls)
    }

    /// A line for each model, if there is more than one to compare.
    pub fn model_lines(&self) -> Vec<String> {
        if self.models.len() < 2 {
            return Vec::new();
        }

        let mut lines = Vec::new();
        for (model, tally) in &self.models {
            let each = match tally.cost_of_a_success() {
                Some(cost) => format!(", ${cost:.4} for each"),
                None => String::new(),
            };
            let finished = match tally.successes {
                0 => String::new(),
                successes => format!("finished {successes} of the successes, and "),
            };
            lines.push(format!("{model} {finished}spent ${:.4}{each}", tally.usage.cost));
        }
        lines
    }

    /// What its successes rest on, such as `3 checked, 1 claimed`, if it has any.
    pub fn proof_tally(&self) -> Option<String> {
        let counts: Vec<_> = self
            .proofs
            .iter()
            .map(|(proof, count)| format!("{count} {proof}"))
            .collect();
        (!counts.is_empty()).then(|| counts.join(", "))
    }

    /// What is left in words, such as `about $1.20 and 5m more`, if something is and that can be told.
    pub fn estimate_note(&self) -> Option<String> {
        if self.counts.keys().all(|state| state.has_ended()) {
            return None;
        }
        self.estimate.map(|left| left.to_string())
    }

    /// The batch's count of findings or its score in words, such as `Findings: 113 → 9`, if it has one.
    pub fn goal_note(&self) -> Option<String> {
        let count = self.findings.as_ref().map(ToString::to_string);
        count.or(self.score.as_ref().map(ToString::to_string))
    }

    /// The batch's count of findings or its score, its known failures and its flaky tests, in words: a line for each
    /// that it has.
    pub fn check_notes(&self) -> Vec<String> {
        let mut notes = Vec::from_iter(self.goal_note());
        // A goal's count stands for what its branch fails.
        if self.findings.is_none() && !self.known_failures.is_empty() {
            let names = super::text::some_of(&self.known_failures);
            notes.push(format!("The branch already fails: {names}"));
        }
        if !self.flaky.is_empty() {
            notes.push(format!("Flaky: {}", super::text::some_of(&self.flaky)));
        }
        notes
    }

    /// Replaces `known_failures` with the first hundred names, and an entry that counts the rest.
    #[doc(hidden)]
    pub fn set_known_failures(&mut self, mut names: Vec<String>) {
        let more = names.len().saturating_sub(MOST_LISTED);
        names.truncate(MOST_LISTED);
        if more > 0 {
            names.push(format!("and {more} more"));
        }
        self.known_failures = names;
    }

    /// Adds the names that `flaky` lacks, up to a hundred in all.
    #[doc(hidden)]
    pub fn add_flaky(&mut self, names: impl IntoIterator<Item = String>) {
        for name in names {
            if self.flaky.len() < MOST_LISTED && !self.flaky.contains(&name) {
                self.flaky.push(name);
            }
        }
    }

    /// The uncommitted work that its jobs removed, in words, if they removed any.
    pub fn removed_work_note(&self) -> Option<String> {
        let files = super::text::some_of(self.removed_work.iter().map(|file| file.display()));
        (!files.is_empty()).then(|| format!("Jobs removed uncommitted work of yours, which `undo` puts back: {files}"))
    }

    #[doc(hidden)]
    pub fn new(batch_id: BatchId, batch_name: String, batch_dir: PathBuf, started_at: Timestamp) -> Self {
        Self {
            schema_version: super::SCHEMA_VERSION,
            batch_id,
            batch_name,
            batch_dir,
            parent_batch_id: None,
            status: BatchState::Running,
            reason: None,
            message: None,
            resume_at: None,
            started_at,
            finished_at: None,
            branch: None,
            concurrency: Concurrency::default(),
            usage: Usage::default(),
            recovery: RecoverySpend::default(),
            estimate: None,
            suggested_budget: Vec::new(),
            stored_controls: Vec::new(),
            branch_refusals: Vec::new(),
            refused_controls: Vec::new(),
            decisions: Vec::new(),
            throttle: BTreeMap::new(),
            provider_trouble: Vec::new(),
            models: BTreeMap::new(),
            warnings: Vec::new(),
            removed_work: Vec::new(),
            known_failures: Vec::new(),
            flaky: Vec::new(),
            findings: None,
            score: None,
            synthesis: None,
            last_seq: 0,
            counts: BTreeMap::new(),
            proofs: BTreeMap::new(),
            jobs: Vec::new(),
        }
    }
}

/// How many jobs may run at once.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Concurrency {
    /// What the plan or the user asked for; the number of jobs if neither did.
    pub requested: usize,
    /// How many may really run at once: `requested`, lowered to `maxWorkers` and to the number of jobs.
    pub effective: usize,
}

/// What the manager has spent on a batch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct RecoverySpend {
    /// Reviews sent to its model.
    pub reviews: u32,
    /// Further attempts that failed jobs were given.
    pub attempts: u32,
    /// Repair jobs added.
    pub repairs: u32,
    /// Restarts of the batch's actors.
    pub restarts: u32,
}

/// The throttle's latest decision about one model.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ThrottleStatus {
    /// How many calls may be in flight.
    pub window: usize,
    /// Why the window has that size.
    pub reason: String,
}

impl ThrottleStatus {
    #[doc(hidden)]
    pub fn new(window: usize, reason: String) -> Self {
        Self { window, reason }
    }
}
