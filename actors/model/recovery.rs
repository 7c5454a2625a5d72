//! What the manager is asked about, what it may propose, and what became of that.

use serde::{Deserialize, Serialize};

use super::JobId;
use crate::text::one_line;

/// All that a manager can ask for. The gate decides whether it happens.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(
    tag = "action",
    rename_all = "snake_case",
    rename_all_fields = "camelCase",
    deny_unknown_fields
)]
#[non_exhaustive]
pub enum Proposal {
    /// Try a failed job again.
    Retry {
        /// One failed job of this review.
        job_id: JobId,
        /// What went wrong, and what to do about it. The worker reads this.
        diagnosis: String,
    },
    /// Run one to three new jobs, and then the failed job again.
    Repair {
        /// One failed job of this review, which is not itself a repair.
        job_id: JobId,
        /// What went wrong. The failed job's worker reads this.
        diagnosis: String,
        /// The new jobs.
        lines: Vec<RepairLine>,
    },
    /// Rebuild the batch's actors from the store, after an incident about the batch itself.
    Restart {
        /// What went wrong.
        diagnosis: String,
    },
    /// Leave the failed job, or the incident about the batch, for a person.
    Wait {
        /// The failed job; none for an incident about the batch.
        #[serde(default)]
        job_id: Option<JobId>,
        /// What went wrong, and why a person is needed.
        diagnosis: String,
    },
}

/// One job of a [`Proposal::Repair`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct RepairLine {
    /// What its worker is asked to do.
    pub prompt: String,
    /// The repair job's `allowedWritePaths`, which must lie inside the failed job's.
    pub paths: Vec<String>,
}

impl RepairLine {
    /// A repair job with this prompt and these paths.
    pub fn new(prompt: impl Into<String>, paths: Vec<String>) -> Self {
        Self {
            prompt: prompt.into(),
            paths,
        }
    }
}

/// A proposal, and what the gate made of it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Decision {
    /// Which of the batch's reviews it came from, counting from 1.
    pub review: u32,
    /// The proposal's action. It is `none` if the review gave no proposal that could be read.
    pub action: String,
    /// The job that it names.
    pub job_id: Option<JobId>,
    /// The manager's account of what went wrong.
    pub diagnosis: String,
    /// Whether it was carried out.
    pub accepted: bool,
    /// What was done, or why the gate rejected the proposal.
    pub reason: String,
}

impl std::fmt::Display for Decision {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let subject = self.job_id.as_ref().map_or("the batch", JobId::as_str);
        match (self.action.as_str(), self.accepted) {
            ("none", _) => write!(f, "no decision on {subject}: {}", self.reason),
            (action, accepted) => write!(
                f,
                "{action} {subject} {}: {}. Diagnosis: {}",
                if accepted { "accepted" } else { "rejected" },
                self.reason,
                self.diagnosis
            ),
        }
    }
}

impl Decision {
    /// Makes a decision. `outcome` says what was done, or why the proposal was rejected.
    #[doc(hidden)]
    pub fn new(
        review: u32,
        action: &str,
        job_id: Option<JobId>,
        diagnosis: &str,
        outcome: Result<String, String>,
    ) -> Self {
        Self {
            review,
            action: action.to_owned(),
            job_id,
            diagnosis: one_line(diagnosis, 600),
            accepted: outcome.is_ok(),
            reason: one_line(&outcome.unwrap_or_else(|why| why), 600),
        }
    }
}

impl Proposal {
    /// The name of the action, as the manager's model writes it.
    pub fn action(&self) -> &'static str {
        match self {
            Self::Retry { .. } => "retry",
            Self::Repair { .. } => "repair",
            Self::Restart { .. } => "restart",
            Self::Wait { .. } => "wait",
        }
    }

    /// The job that the proposal is about, unless it is about the batch.
    pub fn job_id(&self) -> Option<&JobId> {
        match self {
            Self::Retry { job_id, .. } | Self::Repair { job_id, .. } => Some(job_id),
            Self::Restart { .. } => None,
            Self::Wait { job_id, .. } => job_id.as_ref(),
        }
    }

    /// What the proposer takes to be wrong.
    pub fn diagnosis(&self) -> &str {
        let (Self::Retry { diagnosis, .. }
        | Self::Repair { diagnosis, .. }
        | Self::Restart { diagnosis }
        | Self::Wait { diagnosis, .. }) = self;
        diagnosis
    }
}
