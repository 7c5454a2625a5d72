//! What the user has told a job since its plan was written.

use serde::{Deserialize, Serialize};

/// One thing that the user has told a job. Every later attempt of the job is given all of them, whatever its cause.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Instruction {
    pub kind: InstructionKind,
    pub text: String,
}

/// How the user gave an instruction: with `answer`, `revise` or `steer`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum InstructionKind {
    Answer { question: String },
    Revision,
    Steering,
}

impl Instruction {
    /// Whether the job may succeed only after a model has worked with this instruction. Steering is advice for whatever
    /// work is still to come, so it starts no attempt.
    pub fn needs_an_attempt(&self) -> bool {
        self.kind != InstructionKind::Steering
    }
}
