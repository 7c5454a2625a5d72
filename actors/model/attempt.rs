//! One attempt at a job: its cause, its checks, its verdict, and how its time was spent.

use std::path::PathBuf;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{AttemptId, FailureKind, HeldWork, JobReport, JobState, Usage, written::display_as_json};

/// The record of one attempt: the content of its `attempt.json`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Attempt {
    /// The attempt's id.
    pub attempt_id: AttemptId,
    /// The attempt's number within its job, counting from 1.
    pub number: u32,
    /// Which of the job's tries it belongs to, counting from 1.
    #[serde(rename = "try")]
    pub try_number: u32,
    /// What it was started to do.
    pub role: Role,
    /// The model that it ran on, as `provider/id`.
    #[serde(default)]
    pub model: Option<String>,
    /// The attempt whose pi session it goes on with.
    pub continues: Option<AttemptId>,
    /// Why it was started.
    pub cause: Cause,
    /// The folder with its artifacts.
    pub attempt_dir: PathBuf,
    /// The host that took it, if that was another machine.
    pub host: Option<String>,
    /// When it started.
    pub started_at: Timestamp,
    /// When it ended.
    pub finished_at: Option<Timestamp>,
    /// The attempt's verdict. There is none while it runs, or if an interruption or exhausted quota cut it short.
    pub status: Option<JobState>,
    /// How it failed.
    pub failure_kind: FailureKind,
    /// Why it failed or was cut short.
    pub reason: Option<String>,
    /// What it spent.
    pub usage: Usage,
    /// What it spent its time on, in order. Empty until it ends, and if its supervisor died.
    #[serde(default)]
    pub laps: Vec<Lap>,
    /// pi's `stopReason` for the last turn.
    pub stop_reason: Option<String>,
    /// How the pi process ended.
    pub exit: Option<String>,
    /// The end of what pi wrote to stderr.
    pub stderr_tail: String,
    /// How many lines from pi could not be read.
    pub malformed_lines: u64,
    /// The files that the job has changed so far, as the write audit saw them.
    pub changed_paths: Vec<PathBuf>,
    /// Each clause of the contract that was checked.
    pub checks: Vec<Check>,
    /// What looked wrong without failing it.
    pub warnings: Vec<String>,
    /// The worker's own account.
    pub report: Option<JobReport>,
}

/// What an attempt is started to do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Role {
    /// The attempt works on a job.
    Work,
    /// The attempt is the manager's review of failures. Its prompt is the evidence, and its model has no tools.
    Manager,
    /// Saved work is judged again, with no pi.
    Judge,
    /// A fresh pi with read-only tools reads the job's work.
    Review,
    /// One tiny call asks whether a provider is there.
    Probe,
}

/// Why an attempt was started, which says what budget it spends.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Cause {
    /// The attempt is the job's first.
    First,
    /// The previous attempt broke down, as when the provider failed or the worker stalled. Spends `retry.maxAttempts`.
    Retry,
    /// The previous attempt failed its checks. Spends `retry.fixRounds`.
    Fix,
    /// The previous attempt asked a question.
    Answer,
    /// The previous attempt's work conflicted with a queue's branch.
    Conflict,
    /// The manager asked for it. Spends `recovery.maxAttempts`, unless it follows a repair.
    Recovery,
    /// The user asked for a job that had passed to be done again, or a parked job's turn has come.
    Rerun,
    /// The previous attempt was cut short.
    Resume,
    /// The job's saved work is checked again, since the checks may have been at fault. No model is called.
    Rejudge,
    /// The job's work has passed the rest of its contract, and is due for its reviewer.
    Review,
    /// The job failed on a weaker model, and starts afresh on a stronger one.
    Escalation,
    /// The user asked for a change to its work.
    Revision,
}

display_as_json!(Cause, Role);

/// One clause of a contract, checked.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Check {
    /// The contract's key.
    pub key: String,
    /// Whether the clause holds.
    pub passed: bool,
    /// What was found.
    pub detail: String,
    /// The start and the end of a failed command's output.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub output: String,
}

impl Check {
    #[doc(hidden)]
    pub fn new(key: &str, passed: bool, detail: String) -> Self {
        Self {
            key: key.to_owned(),
            passed,
            detail,
            output: String::new(),
        }
    }

    /// The check of a command. `ending` says how the command ended, such as "exited with 1".
    #[doc(hidden)]
    pub fn of_command(key: &str, passed: bool, command: &str, ending: &str) -> Self {
        Self::new(key, passed, format!("`{command}` {ending}"))
    }
}

/// What the evidence says about an attempt.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Verdict {
    Success,
    Blocked(Question),
    Failed {
        kind: FailureKind,
        reason: String,
        /// Whether the failure may go away by itself, so that it is retried if the `retry` table allows that.
        retryable: bool,
    },
    Aborted,
}

/// A question for a person, with the answers that it offers.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Question {
    pub text: String,
    pub choices: Vec<String>,
    /// The work that waits for the answer. It is set when pi-actors asks, and not when the model does.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub held: Option<Box<HeldWork>>,
}

impl Question {
    pub fn new(text: String, choices: Vec<String>) -> Self {
        Self {
            text,
            choices,
            held: None,
        }
    }

    /// The files of the job's judge that the held work has changed. It is empty if no work is held.
    pub fn changed_tests(&self) -> Vec<String> {
        self.held.iter().flat_map(|held| held.tests.keys().cloned()).collect()
    }

    /// The choice that an answer names by its text or its number.
    pub fn choice<'a>(choices: &'a [String], answer: &str) -> Option<&'a String> {
        let answer = answer.trim();
        let by_number = || choices.get(answer.parse::<usize>().ok()?.checked_sub(1)?);
        choices
            .iter()
            .find(|choice| choice.eq_ignore_ascii_case(answer))
            .or_else(by_number)
    }
}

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
