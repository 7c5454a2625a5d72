//! What a user can tell a batch. A control is stored first, so it holds whether or not the batch is running.

use serde::{Deserialize, Serialize};

use super::JobId;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Control {
    /// The answer to the question that this attempt ended with.
    Answer {
        job: JobId,
        attempt: u32,
        text: String,
    },
    Cancel {
        job: JobId,
    },
}
