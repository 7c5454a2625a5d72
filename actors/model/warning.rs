//! What looked wrong in a job without failing it.

use serde::{Deserialize, Serialize};

/// Outside, it is its text.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Warning {
    pub kind: WarningKind,
    pub text: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum WarningKind {
    /// A file changed outside the job's paths, and the writer is not known. Only a batch of store format 3 has one.
    DoubtfulWrite,
    /// Its work could not be saved, so its folder stays.
    FolderKept,
    RemovedWork,
    Undone,
    /// `apply` has put its change in the checkout.
    Applied,
    /// Another job has put back some of its work.
    PutBack,
    LeftByChecks,
    /// Nothing depends on what it is about.
    Other,
}

impl WarningKind {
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
