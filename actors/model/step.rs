//! The model calls and the tool calls of an attempt, with nothing that was read or written in them.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::Usage;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Step {
    pub kind: StepKind,
    pub from: Timestamp,
    pub to: Timestamp,
    pub failed: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum StepKind {
    Model(Usage),
    /// With its name.
    Tool(String),
}
