//! The worker's vocabulary. An attempt's orders, its updates and its outcome all serialise, as its spec does.

use std::{path::PathBuf, time::Duration};

use actix::{Message, Recipient};
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;

use super::{executor::Executor, spec::AttemptSpec};
use crate::{
    adapters::{artifacts::AttemptDir, pi::Exit},
    model::{
        Check, Claim, CommandResult, FailureKind, JobId, JobReport, JobSpec, Lap, Question, Step, TestChanges, Usage,
        Verdict, WaitingFor, Warning,
    },
    throttle::Permit,
};

/// Asks for one attempt to be run, with the channels to and from it.
#[derive(Message)]
#[rtype(result = "()")]
pub(crate) struct StartAttempt {
    pub spec: AttemptSpec,
    pub executor: Executor,
    pub folder: AttemptDir,
    pub permit: Permit,
    /// The batch's orders. When the sender goes away the worker stops, as if interrupted. That is how workers follow a
    /// crashed batch.
    pub orders: mpsc::UnboundedReceiver<Order>,
    pub progress: Recipient<Progress>,
}

/// What a batch tells a running attempt.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Order {
    /// Stop, and give the verdict that the job was cancelled.
    Cancel,
    /// Stop with no verdict, so that a later attempt can go on.
    Interrupt,
    /// Let a call in flight finish, so that it is counted, and then be interrupted.
    WindDown,
    /// The answer to `Update::MayCall`.
    GoAhead,
    /// Pass a person's words on to the model.
    Steer(String),
    /// Answer the newest open dialog with this text.
    AnswerDialog(String),
}

/// An update, with the job that it is about.
#[derive(Debug, Message)]
#[rtype(result = "()")]
pub(crate) struct Progress {
    /// The job that the attempt is for. The manager and a probe serve the batch as a whole, and have none.
    pub job: Option<JobId>,
    pub update: Update,
}

/// What an attempt tells its batch.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Update {
    Doing(Headline),
    /// The attempt has spent this. `turn` says that a model call succeeded.
    Spent {
        usage: Usage,
        turn: bool,
    },
    /// The attempt asks whether the budget allows one more model call.
    MayCall,
    /// pi is gone, and the evidence is being weighed.
    RunEnded,
    Finished(Box<Outcome>),
    /// Another host has taken the attempt.
    Placed {
        host: String,
        /// The job's folder on that host.
        cwd: PathBuf,
    },
    /// Why the attempt has no host yet or cannot be reached, or `None` once that is over.
    Held(Option<String>),
    /// The supervisor is stopping, and cannot reach the attempt. It goes on, for the next owner to find.
    LeftBehind,
}

/// A worker's live summary line.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Headline {
    pub activity: String,
    /// Whether the attempt is well on its way to a limit on silence, or to its timeout.
    pub slow: bool,
    /// What the running pi waits for, if that needs a person's attention, with the question to show.
    pub waiting: Option<(WaitingFor, Question)>,
}

/// All that the batch learns from an attempt that has ended.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Outcome {
    pub conclusion: Conclusion,
    pub report: Option<JobReport>,
    pub final_text: String,
    pub stop_reason: Option<String>,
    pub exit: Option<Exit>,
    /// The HTTP status of the last call, if it failed.
    pub http_status: Option<u16>,
    /// The wait that the provider asked for after the last call, unless the throttle sees to that.
    pub retry_after: Option<Duration>,
    /// Whether the provider refused the last call in words that we do not know.
    pub is_unexplained: bool,
    /// Whether the last call failed because the login to its provider is dead.
    pub needs_login: bool,
    /// The files that the job has changed. With no verdict, the list may be cut short.
    pub changed: Vec<PathBuf>,
    /// The commit with the job's work, if it changed anything in a tree of its own.
    pub commit: Option<String>,
    /// The commit that the work builds on.
    pub base: Option<String>,
    /// How many lines the work changes.
    pub lines: u64,
    /// The jobs that the rows of the job's report make.
    pub rows: Option<Vec<JobSpec>>,
    /// Whether the job's own folder holds nothing that its branch lacks.
    pub is_saved: bool,
    pub checks: Vec<Check>,
    pub commands: Vec<CommandResult>,
    /// Why a success rests on the model's word, if it does.
    pub claim: Option<Claim>,
    /// Reasons for a person to read the change, even if it has passed.
    pub concerns: Vec<String>,
    /// The tests that have both failed and passed on the job's work.
    pub flaky: Vec<String>,
    /// Whether the job has made something in its tree, beside its work, that its checks could depend on.
    pub has_changed_its_environment: bool,
    /// The job's changes to its judge, or `None` if they were not looked at.
    pub tests: Option<TestChanges>,
    /// Whether a job that works in place has left a file as it was before some job changed it.
    pub may_have_undone_work: bool,
    /// The time spent in each phase, in order.
    pub laps: Vec<Lap>,
    /// When each model call and each tool call began and ended.
    pub steps: Vec<Step>,
    pub warnings: Vec<Warning>,
    /// Whether nothing came back from the attempt's host, so that the model has yet to be told why it was started.
    pub left_no_trace: bool,
}

/// How an attempt has ended: with a verdict, or cut short through no fault of the job's.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) enum Conclusion {
    Judged(Verdict),
    #[default]
    Interrupted,
    /// The provider's quota is spent. This is the provider's message.
    OutOfQuota(String),
    /// The disk that holds the job's tree is full, which is no fault of the job's. The message is for the user.
    DiskFull(String),
    /// The host that ran the attempt is gone, or can no longer be understood. The message is for the user.
    HostLost(String),
}

impl Outcome {
    pub(crate) fn failed(kind: FailureKind, reason: String, retryable: bool) -> Self {
        Self {
            conclusion: Conclusion::Judged(Verdict::Failed {
                kind,
                reason,
                retryable,
            }),
            ..Self::default()
        }
    }
}
