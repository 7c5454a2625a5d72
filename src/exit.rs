//! The exit codes, in one place.

use std::process::ExitCode;

use pi_actors::BatchState;

/// What the process's exit code is to say.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Exit {
    Success,
    /// The batch ended, and a job did not succeed.
    Failed,
    /// The command was refused, and no job started.
    Refused,
    /// The batch is unfinished.
    NeedsAPerson,
    /// The signal of this number stopped the command.
    Signal(i32),
}

impl From<BatchState> for Exit {
    fn from(state: BatchState) -> Self {
        match state {
            BatchState::Success => Self::Success,
            _ if state.has_ended() => Self::Failed,
            _ => Self::NeedsAPerson,
        }
    }
}

impl From<Exit> for ExitCode {
    fn from(exit: Exit) -> Self {
        Self::from(match exit {
            Exit::Success => 0,
            Exit::Failed => 1,
            Exit::Refused => 2,
            Exit::NeedsAPerson => 3,
            Exit::Signal(number) => 128 + number as u8,
        })
    }
}

/// How a command ends.
pub(crate) type Outcome = Result<Exit, pi_actors::Error>;
