//! What a user can tell a batch. A control is stored first, so it holds whether or not the batch is running.

use serde::{Deserialize, Serialize};

use std::num::NonZeroUsize;

use super::{Amendment, JobId, JobKind, JobSpec, JobState, OperationKind, text::some_of};

/// An order from the user to a batch.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Control {
    /// The answer to the question that this attempt ended with.
    Answer {
        job: JobId,
        attempt: u32,
        text: String,
    },
    /// Accepts the work that was held after this attempt, as it is.
    Accept {
        job: JobId,
        attempt: u32,
    },
    Amend(Box<Amendment>),
    Cancel {
        job: JobId,
    },
    CancelAll,
    /// Has these jobs change their work, as the text says.
    Revise {
        jobs: Vec<JobId>,
        text: String,
    },
    /// Gives the lander an operation, such as `queue sync`.
    Operate(OperationKind),
    /// Takes the work of these jobs off the branch, in this order.
    Reject {
        jobs: Vec<JobId>,
        why: Option<String>,
    },
    /// Gives this instruction to every job.
    SteerAll(String),
    Pause,
    Stop,
    Start,
    /// Sets how many jobs may run at once.
    Parallel(NonZeroUsize),
    Add(Vec<JobSpec>),
    /// Applies a move to those of these jobs that it fits. With an empty list, it applies to every job that it fits.
    Move(Move, Vec<JobId>),
}

/// Why a stored control, or a part of it, was not carried out. The client that waits for the control reads this.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ControlRefusal {
    /// The control's id in the store.
    pub control: i64,
    pub why: String,
}

impl Control {
    /// Whether applying the control can add a commit to a queue's branch.
    pub fn can_change_the_branch(&self) -> bool {
        match self {
            Self::Answer { .. }
            | Self::Accept { .. }
            | Self::Amend(_)
            | Self::Revise { .. }
            | Self::Operate(_)
            | Self::Reject { .. }
            | Self::Add(_) => true,
            Self::Move(how, _) => *how != Move::Next,
            Self::Cancel { .. }
            | Self::CancelAll
            | Self::SteerAll(_)
            | Self::Pause
            | Self::Stop
            | Self::Start
            | Self::Parallel(_) => false,
        }
    }

    /// Whether the control names this job, and has it run again.
    pub fn runs_again(&self, job: &JobId) -> bool {
        match self {
            Self::Revise { jobs, .. } | Self::Move(Move::Retry | Move::Recheck | Move::Rerun, jobs) => {
                jobs.contains(job)
            }
            _ => false,
        }
    }

    /// Whether the control takes this job's work off the branch.
    pub fn rejects(&self, job: &JobId) -> bool {
        match self {
            Self::Reject { jobs, .. } => jobs.contains(job),
            Self::Operate(OperationKind::Reject(rejected)) => rejected == job,
            _ => false,
        }
    }
}

/// A control is shown as the command that stored it, without what was said.
impl std::fmt::Display for Control {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Answer { job, .. } => write!(f, "answer {job}"),
            Self::Accept { job, .. } => write!(f, "accept {job}"),
            Self::Amend(_) => f.write_str("queue amend"),
            Self::Cancel { job } => write!(f, "cancel {job}"),
            Self::CancelAll => f.write_str("cancel every job"),
            Self::Revise { jobs, .. } => write!(f, "revise {}", some_of(jobs)),
            Self::Operate(kind) => kind.fmt(f),
            Self::Reject { jobs, .. } => write!(f, "reject {}", some_of(jobs)),
            Self::SteerAll(_) => f.write_str("steer --all"),
            Self::Pause => f.write_str("queue pause"),
            Self::Stop => f.write_str("queue stop"),
            Self::Start => f.write_str("queue start"),
            Self::Parallel(ceiling) => write!(f, "queue parallel {ceiling}"),
            Self::Add(jobs) => write!(f, "queue add {}", some_of(jobs.iter().map(|job| &job.id))),
            Self::Move(how, jobs) => f.write_str(format!("queue {how} {}", some_of(jobs)).trim_end()),
        }
    }
}

/// A `queue` command that puts jobs back in the queue or at its front, such as `queue retry`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Move {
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
    pub fn name(self) -> &'static str {
        match self {
            Self::Retry => "retry",
            Self::Recheck => "recheck",
            Self::Rerun => "rerun",
            Self::Unpark => "unpark",
            Self::Next => "next",
        }
    }

    /// Whether the move can be made on a job in this state and of this kind.
    pub fn applies_to(self, state: JobState, kind: JobKind) -> bool {
        match self {
            Self::Retry => {
                matches!(
                    state,
                    JobState::Error | JobState::Aborted | JobState::Parked | JobState::Quarantined
                )
            }
            Self::Recheck => state == JobState::Success && kind == JobKind::Check,
            Self::Rerun => state == JobState::Success,
            Self::Unpark => state == JobState::Parked,
            Self::Next => matches!(state, JobState::Queued | JobState::Parked),
        }
    }
}
