//! Where a job stands: what `status --json` prints for each job.

use std::path::PathBuf;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{JobId, Proof, ReportData, Usage, written::display_as_json};

display_as_json!(JobState, FailureKind, WaitingFor);

/// One job at one moment.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct JobStatus {
    /// The job's id.
    pub id: JobId,
    /// The job's name, as the plan gives it.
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
    /// Where the job stands.
    pub status: JobState,
    /// What the job's success rests on, if it has succeeded.
    pub proof: Option<Proof>,
    /// Why the success rests only on the model's word, if `proof` is `Claimed`.
    pub claimed_because: Option<String>,
    /// The branch's score without its work and with it, as last measured.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub score: Option<super::Score>,
    /// How the job failed.
    pub failure_kind: FailureKind,
    /// Why the job failed, or why it is being tried again.
    pub reason: Option<String>,
    /// Whether the failure is of a kind that the same job may well get past next time.
    pub retryable: bool,
    /// The summary in the job's report, or else the model's last words.
    pub summary: Option<String>,
    /// The `data` in the job's report.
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
    /// The question that the job asks.
    pub question: Option<String>,
    /// The answers that the job offers to its question.
    pub choices: Vec<String>,
    /// The files of its judge that the job has changed, if its work is held for that. `accept` takes the work as it is.
    #[serde(default)]
    pub changed_tests: Vec<String>,
    /// What all its attempts have spent.
    pub usage: Usage,
    /// What it is doing now, in one line.
    pub activity: Option<String>,
    /// Whether the job is well on its way to a stall limit.
    pub slow: bool,
    /// When its first attempt started.
    pub started_at: Option<Timestamp>,
    /// When it ended.
    pub finished_at: Option<Timestamp>,
}

impl JobStatus {
    /// Whether the job's work waits for a person because it has changed its own judge.
    pub fn is_held(&self) -> bool {
        !self.changed_tests.is_empty()
    }

    /// Why a person should look at this success before the others.
    pub fn reasons_to_read(&self) -> Vec<&str> {
        let mut reasons: Vec<&str> = self.concerns.iter().chain(&self.warnings).map(String::as_str).collect();
        // A claim matters only if there is a change to read.
        if self.has_changes
            && let Some(claim) = &self.claimed_because
        {
            reasons.push(claim.as_str());
        }
        reasons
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

/// The `best_of` of a status that was stored without one.
fn one_try() -> u8 {
    1
}
