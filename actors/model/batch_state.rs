//! Whether a batch runs, and if it does not, why.

use serde::{Deserialize, Serialize};

use super::written::display_as_json;

display_as_json!(BatchState, PauseReason);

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
    /// The batch's budget is spent.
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
