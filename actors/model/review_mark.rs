//! What a person has decided about a job's change.

use serde::{Deserialize, Serialize};

use super::{JobId, json_name::display_as_json};

/// How far a person has got with one change.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ReviewMark {
    Read,
    Accepted,
    Rejected,
    /// The person has asked for a revision.
    Revised,
}

display_as_json!(ReviewMark);

/// A mark on a job's change. The mark holds only until the job makes another attempt.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct MarkedChange {
    pub job: JobId,
    /// How many attempts the job had made when its change was marked.
    pub attempts: u32,
    pub mark: ReviewMark,
}
