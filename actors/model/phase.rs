//! What an attempt spent its time on.

use serde::{Deserialize, Serialize};

use super::json_name::display_as_json;

/// What an attempt is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Phase {
    /// The attempt's folder is prepared, and pi starts.
    Starting,
    /// The attempt waits for a permit or for a person.
    Waiting,
    /// The attempt waits for the model, or reads its reply.
    Model,
    /// A tool runs.
    Tool,
    /// pi exits, and the work is checked.
    Checks,
}

display_as_json!(Phase);

/// Time that an attempt spent in one phase.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Lap {
    /// What it was doing.
    pub phase: Phase,
    /// How many milliseconds the phase took.
    pub ms: u64,
}

impl Lap {
    #[doc(hidden)]
    pub fn new(phase: Phase, ms: u64) -> Self {
        Self { phase, ms }
    }
}
