//! Where a batch and its jobs stand: what `status --json` prints.

use std::{collections::BTreeMap, path::PathBuf};

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{
    BatchId, Decision, Estimate, JobId, JobRecord, ModelTally, Proof, ProviderTrouble, ReportData, Usage,
    written::display_as_json,
};

display_as_json!(BatchState, PauseReason, JobState, FailureKind, WaitingFor);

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
    /// Its counts in words, such as `3 success, 1 error`.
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
        if let Some(proof) = job.proof().filter(|_| !job.id.is_a_try()) {
            let counts = [
                self.proofs.entry(proof).or_default(),
                &mut self.models.entry(job.latest().model.clone()).or_default().successes,
            ];
            for count in counts {
                *count = count.saturating_add_signed(by);
            }
            self.proofs.retain(|_, count| *count > 0);
        }
    }

    /// Why each of the latest controls that were refused was not carried out.
    pub fn refusals(&self) -> impl Iterator<Item = &String> {
        self.branch_refusals.iter().chain(&self.refused_controls)
    }

    /// A line for each model, if there is more than one to compare.
    pub fn model_lines(&self) -> Vec<String> {
        let line = |(model, tally): (&String, &ModelTally)| {
            let each = tally
                .cost_of_a_success()
                .map(|cost| format!(", ${cost:.4} for each"))
                .unwrap_or_default();
            format!(
                "{model} finished {} of the successes, and spent ${:.4}{each}",
                tally.successes, tally.usage.cost
            )
        };
        self.models.iter().filter(|_| self.models.len() > 1).map(line).collect()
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
        self.estimate
            .filter(|_| self.counts.keys().any(|state| !state.has_ended()))
            .map(|left| left.to_string())
    }

    /// Its count of findings or its score in words, such as `Findings: 113 → 9`, if it has one.
    pub fn goal_note(&self) -> Option<String> {
        let count = self.findings.as_ref().map(ToString::to_string);
        count.or(self.score.as_ref().map(ToString::to_string))
    }

    /// Its count or score, its known failures and its flaky tests, in words: a line for each that it has.
    pub fn check_notes(&self) -> Vec<String> {
        let lists = [
            ("The branch already fails", &self.known_failures),
            ("Flaky", &self.flaky),
        ];
        // A goal's count stands for what its branch fails.
        let lists = lists.into_iter().skip(usize::from(self.findings.is_some()));
        let filled = lists.filter(|(_, names)| !names.is_empty());
        let notes = filled.map(|(title, names)| format!("{title}: {}", super::text::some_of(names)));
        self.goal_note().into_iter().chain(notes).collect()
    }

    /// Replaces `known_failures` with the first hundred names, and an entry that counts the rest.
    #[doc(hidden)]
    pub fn set_known_failures(&mut self, mut names: Vec<String>) {
        let more = names.len().saturating_sub(MOST_LISTED);
        names.truncate(MOST_LISTED);
        names.extend((more > 0).then(|| format!("and {more} more")));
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

/// Where a batch stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum BatchState {
    /// A supervisor is working on the batch.
    Running,
    /// The batch starts nothing until a person acts.
    Paused,
    /// The user ended the batch's running jobs.
    Stopped,
    /// The batch starts nothing until its provider is back. The provider is next tried at `resume_at`.
    Waiting,
    /// The batch's supervisor went away. The batch can be resumed.
    Interrupted,
    /// Every job succeeded.
    Success,
    /// The batch has ended, and a job failed.
    Error,
    /// The batch has ended, and the jobs that did not succeed were cancelled.
    Aborted,
}

impl BatchState {
    /// Whether every job has ended.
    pub fn has_ended(self) -> bool {
        matches!(self, Self::Success | Self::Error | Self::Aborted)
    }
}

/// Why a batch starts nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum PauseReason {
    /// The user paused or stopped the batch.
    User,
    /// Its budget is spent.
    Budget,
    /// `serve.dailyBudget` is spent. `serve` goes on with the batch when there is room again.
    DailyBudget,
    /// The provider's quota is exhausted.
    Quota,
    /// The provider is down.
    Outage,
    /// The login to the provider has expired or was revoked.
    Login,
    /// Five jobs in a row failed for the same provider or launch cause, or a check looks broken.
    RepeatedFailure,
    /// Only jobs that wait for an answer, and their dependents, remain.
    Blocked,
    /// Only quarantined jobs, and their dependents, remain.
    Quarantined,
    /// A queue's branch cannot be moved, or a plain batch's work cannot be put in the checkout.
    Landing,
    /// A queue's checks read the user's checkout, and not the jobs' work. Only a batch of store format 3 has this
    /// reason.
    BlindChecks,
    /// A queue's checks fail on its tip, with no job's work on it.
    RedBase,
    /// The disk that holds the jobs' trees is full.
    DiskFull,
    /// The jobs of its pilot have run.
    Pilot,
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
    /// Further tries of failed jobs.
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

/// One job at one moment.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct JobStatus {
    /// The job's id.
    pub id: JobId,
    /// The plan's name for it.
    pub name: String,
    /// The folder that it works in.
    pub cwd: PathBuf,
    /// The host that took its latest attempt, if that was another machine.
    pub host: Option<String>,
    /// The model that it runs on, or that finished it, as `provider/id`.
    pub model: String,
    /// The job's own branch, if it is in a queue.
    pub branch: Option<String>,
    /// The commit that the job landed as, if it is in a queue.
    pub commit: Option<String>,
    /// Whether `reject` has taken its work off the branch.
    #[serde(default)]
    pub rejected: bool,
    /// Whether it has failed in a plain batch, with a change that `apply` would put in your checkout.
    #[serde(default)]
    pub can_be_applied: bool,
    /// Whether the job's work, as it was last judged, changes a file.
    #[serde(default)]
    pub has_changes: bool,
    /// Where it stands.
    pub status: JobState,
    /// What the job's success rests on, if it has succeeded.
    pub proof: Option<Proof>,
    /// Why the success rests only on the model's word, if `proof` is `Claimed`.
    pub claimed_because: Option<String>,
    /// The branch's score without its work and with it, as last measured.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub score: Option<super::Score>,
    /// How it failed.
    pub failure_kind: FailureKind,
    /// Why it failed, or why it is being tried again.
    pub reason: Option<String>,
    /// Whether the failure is of a kind that the same job may well get past next time.
    pub retryable: bool,
    /// Its report's summary, or else its last words.
    pub summary: Option<String>,
    /// Its report's `data`.
    pub data: Option<ReportData>,
    /// What looked wrong without failing it.
    pub warnings: Vec<String>,
    /// Reasons to read its change before the others.
    #[serde(default)]
    pub concerns: Vec<String>,
    /// The answers, revisions and steering that the job has been given, oldest first. Each is cut to a line.
    #[serde(default)]
    pub instructions: Vec<String>,
    /// How many attempts were started, whatever their cause.
    pub attempts: u32,
    /// How many tries it gets, of which one lands.
    #[serde(default = "one_try")]
    pub best_of: u8,
    /// The status of each try, with an id such as `parser+2`. It is empty unless the job has several tries and has
    /// begun.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tries: Vec<JobStatus>,
    /// What it needs from a person.
    pub waiting_for: Option<WaitingFor>,
    /// What it asks.
    pub question: Option<String>,
    /// The answers that it offers.
    pub choices: Vec<String>,
    /// The files of its judge that the job has changed, if its work is held for that. `accept` takes the work as it is.
    #[serde(default)]
    pub changed_tests: Vec<String>,
    /// What all its attempts have spent.
    pub usage: Usage,
    /// What it is doing now, in one line.
    pub activity: Option<String>,
    /// Whether it is well on its way to a stall limit.
    pub slow: bool,
    /// When its first attempt started.
    pub started_at: Option<Timestamp>,
    /// When it ended.
    pub finished_at: Option<Timestamp>,
}

impl JobStatus {
    /// Why a person should look at this success before the others.
    pub fn reasons_to_read(&self) -> Vec<&str> {
        // A claim matters only if there is a change to read.
        let claim = self.claimed_because.iter().filter(|_| self.has_changes);
        let reasons = self.concerns.iter().chain(&self.warnings).chain(claim);
        reasons.map(String::as_str).collect()
    }
}

/// Where a job stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum JobState {
    /// The job waits for its prerequisites, a slot, or a retry's backoff.
    Queued,
    /// An attempt is under way, or its work is being landed.
    Running,
    /// The job needs a person.
    Blocked,
    /// The job is set aside until the other work is done.
    Parked,
    /// The job was running in a queue when its supervisor died. Its worktree is left as it is until it is retried.
    Quarantined,
    /// The evidence says that the job is done.
    Success,
    /// The job failed for good.
    Error,
    /// The user cancelled the job.
    Aborted,
}

impl JobState {
    /// Whether nothing more will happen to the job.
    pub fn has_ended(self) -> bool {
        matches!(self, Self::Success | Self::Error | Self::Aborted)
    }
}

/// How a job or an attempt failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum FailureKind {
    /// There was no failure.
    None,
    /// The user cancelled the job.
    Aborted,
    /// pi did not start, or began no turn.
    LaunchError,
    /// The provider failed in a way that may pass.
    ProviderTransient,
    /// The provider went silent.
    ProviderStalled,
    /// The provider refused for good: a bad key, an unknown model, an overflow.
    ProviderPermanent,
    /// A tool hung, the attempt timed out, or the model looped.
    WorkerStalled,
    /// The worker died, gave up, or ended with nothing to show.
    WorkerIncomplete,
    /// A limit on turns, tokens or cost ended it.
    LimitExceeded,
    /// The job's contract does not hold.
    AcceptanceFailed,
    /// The job's report file is malformed.
    ProtocolError,
    /// A prerequisite did not succeed, so the job never started.
    DependencyFailed,
    /// The evidence could not be read, or another job has undone this job's work.
    AuditFailed,
    /// The job's work kept conflicting with the queue's branch.
    Conflict,
}

impl FailureKind {
    /// Whether the failure lies in the model's work, so that a stronger model might have avoided it.
    #[doc(hidden)]
    pub fn is_caused_by_the_work(self) -> bool {
        matches!(
            self,
            Self::AcceptanceFailed | Self::WorkerIncomplete | Self::WorkerStalled | Self::ProtocolError
        )
    }

    /// Whether the failure is the provider's, and may be gone once the provider has recovered.
    #[doc(hidden)]
    pub fn is_transient_provider_failure(self) -> bool {
        matches!(self, Self::ProviderTransient | Self::ProviderStalled)
    }
}

/// What a blocked job needs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum WaitingFor {
    /// The job needs an answer to its question. Its process has ended, and the answer continues its pi session.
    Question,
    /// The job needs an answer to an extension's dialog. Its process is waiting.
    Dialog,
    /// pi took the prompt and has begun no turn.
    FirstPrompt,
}

fn one_try() -> u8 {
    1
}
