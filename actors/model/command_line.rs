//! A command as it is written in the settings.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A command: either a line for the shell, or a list of a program and its arguments.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(
    untagged,
    expecting = "expected a shell command, or a list of a program and its arguments"
)]
pub enum CommandLine {
    Shell(String),
    Words(Vec<String>),
}

impl CommandLine {
    /// The program and its arguments. A line for the shell is run with `sh -c`.
    pub fn words(&self) -> Vec<String> {
        match self {
            Self::Shell(script) => vec!["sh".into(), "-c".into(), script.clone()],
            Self::Words(words) => words.clone(),
        }
    }
}
