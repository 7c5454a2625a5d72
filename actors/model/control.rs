//! What a user can tell a batch. A control is stored first, so it holds whether or not the batch is running.

use serde::{Deserialize, Serialize};

use std::num::NonZeroUsize;

use super::{Amendment, JobId, JobKind, JobSpec, JobState};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Control {
    /// The answer to the question that this attempt ended with.
    Answer {
        job: JobId,
        attempt: u32,
        text: String,
    },
    /// Takes the work that this attempt is held for.
    Accept {
        job: JobId,
        attempt: u32,
    },
    Amend(Box<Amendment>),
    Cancel {
        job: JobId,
    },
    CancelAll,
    Pause,
    Stop,
    Start,
    Parallel(NonZeroUsize),
    Add(Vec<JobSpec>),
    /// For each of these jobs that it applies to; with none, for each job that it applies to.
    Move(Move, Vec<JobId>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Move {
    Retry,
    Recheck,
    Rerun,
    Unpark,
    Next,
}

impl std::fmt::Display for Move {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.name())
    }
}

impl Move {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Retry => "retry",
            Self::Recheck => "recheck",
            Self::Rerun => "rerun",
            Self::Unpark => "unpark",
            Self::Next => "next",
        }
    }

    pub(crate) fn applies_to(self, state: JobState, kind: JobKind) -> bool {
        match self {
            Self::Retry => {
                matches!(state, JobState::Error | JobState::Aborted | JobState::Parked | JobState::Quarantined)
            }
            Self::Recheck => state == JobState::Success && kind == JobKind::Check,
            Self::Rerun => state == JobState::Success,
            Self::Unpark => state == JobState::Parked,
            Self::Next => matches!(state, JobState::Queued | JobState::Parked),
        }
    }
}
