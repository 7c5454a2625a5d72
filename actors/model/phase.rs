//! What an attempt spent its time on.

use serde::{Deserialize, Serialize};

use super::json_name::display_as_json;

/// What an attempt is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Phase {
    /// Its folder is prepared, and pi starts.
    Starting,
    /// It waits for a permit or for a person.
    Waiting,
    /// It waits for the model, or reads its reply.
    Model,
    /// A tool runs.
    Tool,
    /// pi leaves, and the evidence is weighed.
    Checks,
}

display_as_json!(Phase);

/// Time that an attempt spent in one phase.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Lap {
    /// What it was doing.
    pub phase: Phase,
    /// For how many milliseconds.
    pub ms: u64,
}

impl Lap {
    #[doc(hidden)]
    pub fn new(phase: Phase, ms: u64) -> Self {
        Self { phase, ms }
    }
}
