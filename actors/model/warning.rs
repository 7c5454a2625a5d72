//! What looked wrong in a job without failing it.

use serde::{Deserialize, Serialize};

/// A warning about a job. The public status shows only its text.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Warning {
    pub kind: WarningKind,
    pub text: String,
}

/// What a warning is about, so that code can find it again to replace or remove it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum WarningKind {
    /// A file changed outside the job's paths, and the writer is not known. Only a batch of store format 3 has one.
    DoubtfulWrite,
    /// The job's work could not be saved, so its folder stays.
    FolderKept,
    /// The job removed uncommitted work of the user's.
    RemovedWork,
    /// `undo` has taken the job's change out of the checkout.
    Undone,
    /// `apply` has put the job's change in the checkout.
    Applied,
    /// Another job has undone some of this job's work.
    PutBack,
    /// The job's checks left files in the checkout.
    LeftByChecks,
    /// Any other warning. No code looks for it.
    Other,
}

impl WarningKind {
    /// A warning of this kind, with this text.
    pub fn saying(self, text: impl Into<String>) -> Warning {
        Warning {
            kind: self,
            text: text.into(),
        }
    }
}

impl From<String> for Warning {
    fn from(text: String) -> Self {
        WarningKind::Other.saying(text)
    }
}
