//! The tasks that the lander has besides landing jobs' work.

use serde::{Deserialize, Serialize};

use super::JobId;

/// A task for the lander that is not the landing of a job's work.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Operation {
    pub kind: OperationKind,
    /// The commits that the lander has set out to put on the branch, as in a job's [`Landing`](super::Landing).
    pub intents: Vec<String>,
    /// The user's reason for a rejection.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub why: Option<String>,
}

/// The tasks that the lander has besides landing jobs' work.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum OperationKind {
    /// Takes the job's commits off the branch.
    Reject(JobId),
    /// Joins the newest base into the branch.
    Sync,
    /// Runs the checks on the tip, in a tree with no build output.
    LastCheck,
    /// Runs a goal's autofix, and lands what it changes.
    Autofix,
    /// Lists a goal's findings on the tip, and makes the next round's jobs of them.
    ListFindings,
}

impl Operation {
    pub fn new(kind: OperationKind) -> Self {
        Self {
            kind,
            intents: Vec::new(),
            why: None,
        }
    }
}

impl std::fmt::Display for OperationKind {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Reject(job) => write!(f, "reject {job}"),
            Self::Sync => f.write_str("queue sync"),
            Self::LastCheck => f.write_str("the last check"),
            Self::Autofix => f.write_str("the autofix"),
            Self::ListFindings => f.write_str("the listing of the findings"),
        }
    }
}
