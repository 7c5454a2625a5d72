//! The model calls and the tool calls of an attempt, with nothing that was read or written in them.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::Usage;

/// One model call or tool call, with when it began and ended.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Step {
    pub kind: StepKind,
    pub from: Timestamp,
    pub to: Timestamp,
    pub failed: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum StepKind {
    /// A model call, with what it cost.
    Model(Usage),
    /// A tool call, with the tool's name.
    Tool(String),
}
