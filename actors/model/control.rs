//! What a person can tell a batch: controls, amendments, words for a job, and marks on the changes that they have read.

use std::{num::NonZeroUsize, path::PathBuf};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{
    Contract, JobId, JobKind, JobSpec, JobState, OperationKind, RowTemplates, text::some_of, written::display_as_json,
};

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
    /// Replaces the batch's checks and prompts, for `queue amend`.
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
    /// Lets running jobs finish, and starts no more.
    Pause,
    /// Ends running jobs now, with their work kept, and starts no more.
    Stop,
    /// Lifts a pause or a stop.
    Start,
    /// Sets how many jobs may run at once.
    Parallel(NonZeroUsize),
    /// Adds these jobs to the batch.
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
    /// Runs a failed, cancelled, parked or quarantined job again.
    Retry,
    /// Runs a successful job of the kind `check` again.
    Recheck,
    /// Runs a successful job of any kind again.
    Rerun,
    /// Lets a parked job run like any other.
    Unpark,
    /// Puts a queued or parked job first.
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

/// The checks and prompts that replace a stored batch's, and the record of where they came from.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Amendment {
    /// The jobs whose contract or prompt differs, in plan order.
    pub jobs: Vec<JobSpec>,
    /// The new `queue.prepare`.
    #[serde(default)]
    pub prepare: Vec<String>,
    /// The new `queue.setup`.
    pub setup: Vec<String>,
    /// The new `queue.checks`.
    pub checks: Vec<String>,
    /// The new `acceptanceDefaults`, with every layer applied. Jobs that are added later get these.
    pub defaults: Contract,
    /// The `acceptanceDefaults` table as the plan wrote it, which a rerun needs.
    pub written_defaults: Option<Value>,
    /// The new templates for the rows that a job is to find.
    pub rows: Option<RowTemplates>,
    /// The plan file that the amendment was read from.
    pub source: Option<PlanSource>,
    #[serde(default)]
    pub flag_checks: FlagChecks,
    /// The prefixes that the new prompts share, for the provider's cache.
    #[serde(default)]
    pub shared_starts: Vec<super::SharedPrefix>,
}

/// The checks that `--check`, `--only` and `--branch-check` gave. They are in no plan file.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct FlagChecks {
    /// The commands of `--check`, for each job's contract.
    pub commands: Vec<String>,
    /// The paths of `--only`.
    pub allowed_write_paths: Vec<String>,
    /// The commands of `--branch-check`, for `queue.checks`.
    pub branch_checks: Vec<String>,
}

impl FlagChecks {
    /// Lays these lists over the earlier ones. An empty list leaves the earlier one in place.
    pub fn over(&self, earlier: &Self) -> Self {
        let newest = |new: &Vec<String>, old: &Vec<String>| if new.is_empty() { old.clone() } else { new.clone() };
        Self {
            commands: newest(&self.commands, &earlier.commands),
            allowed_write_paths: newest(&self.allowed_write_paths, &earlier.allowed_write_paths),
            branch_checks: newest(&self.branch_checks, &earlier.branch_checks),
        }
    }
}

/// The path of a plan's file, and a digest of its text.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PlanSource {
    pub path: PathBuf,
    pub digest: u64,
}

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

/// How far a person has got with one change.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ReviewMark {
    Read,
    Accepted,
    Rejected,
    /// The person has asked for a revision.
    Revised,
}

display_as_json!(ReviewMark);

/// A mark on a job's change. The mark holds only until the job makes another attempt.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct MarkedChange {
    pub job: JobId,
    /// How many attempts the job had made when its change was marked.
    pub attempts: u32,
    pub mark: ReviewMark,
}
