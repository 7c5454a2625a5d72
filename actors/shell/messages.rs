//! The shell actor's vocabulary.

use std::path::PathBuf;

use actix::Message;
use serde::Serialize;

use super::arguments::{Input, OnExit};
use crate::model::Result;

/// Passes input on to the job. The reply is an error if the job cannot take it.
#[derive(Message)]
#[rtype(result = "Result<()>")]
pub(super) struct SendInput(pub Input);

/// A request to a shell job. Each is answered with how the job then stands.
#[derive(Clone, Copy, Message)]
#[rtype(result = "JobSnapshot")]
pub(super) enum Ask {
    /// Only asks for the job's state, and leaves its output unread.
    Describe,
    /// Takes the unread output and, if the job has ended, its exit.
    Collect,
    SetOnExit(OnExit),
    /// Ends the job, and disarms its wake.
    Kill,
}

/// How a shell job stands, as the tools report it to the model.
#[derive(Clone, Debug, Serialize, actix::MessageResponse)]
pub(super) struct JobSnapshot {
    /// The shell job's id, under the name that the tools give it. It is no pi session's.
    pub session_id: u32,
    pub cmd: String,
    pub tty: bool,
    pub on_exit: OnExit,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub exit_code: Option<i32>,
    pub log_path: PathBuf,
    pub supervision: Supervision,
    /// The output that the model has not read yet.
    #[serde(skip)]
    pub output: String,
}

/// Whether a shell job still runs, how long it has been quiet, and whether its log was cut.
#[derive(Clone, Copy, Debug, Serialize)]
pub(super) struct Supervision {
    pub state: State,
    pub quiet_ms: u128,
    pub log_truncated: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum State {
    Running,
    Exited,
    TimedOut,
    Killed,
}
