//! The worker's vocabulary. An attempt is a value: its spec, its orders, its updates and its outcome all serialise.

use std::{path::PathBuf, time::Duration};

use actix::{Message, Recipient};
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;

use super::{host::Host, inputs::Inputs};
use crate::{
    adapters::{artifacts::AttemptDir, pi::Exit},
    model::{
        AttemptId, BatchId, Check, Contract, FailureKind, JobId, JobReport, Lap, Limits, Next, OnQuestion, PinnedModel,
        Question, QueueConfig, QueueSetup, Role, SandboxConfig, ThrottleConfig, Trace, Usage, Verdict, WaitingFor,
        Warning,
    },
    throttle::Permit,
};

/// What to do, wherever it is done.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct AttemptSpec {
    pub batch: BatchId,
    pub job: JobId,
    pub name: String,
    pub number: u32,
    /// No other running job of the batch has it.
    pub slot: u32,
    pub next: Next,
    pub prompt: String,
    pub cwd: PathBuf,
    pub contract: Contract,
    pub inputs: Inputs,
    pub model: PinnedModel,
    pub tools: Option<Vec<String>>,
    pub on_question: OnQuestion,
    pub limits: Limits,
    /// The batch's. It can only tighten that of another host.
    pub sandbox: SandboxConfig,
    pub throttle: ThrottleConfig,
    /// Whether each call needs the batch's go-ahead, because a budget or a limit counts it.
    pub budgeted: bool,
    /// What the job's earlier attempts spent and changed.
    pub spent: Usage,
    pub turns: u32,
    pub changed: Vec<PathBuf>,
    pub queue: Option<QueueSpec>,
    /// The names in `worker.env`. Their values are the host's.
    pub variables: Vec<String>,
    pub role: Role,
}

impl AttemptSpec {
    pub(super) fn is_for_the_manager(&self) -> bool {
        self.role == Role::Manager
    }

    pub(crate) fn id(&self) -> AttemptId {
        AttemptId::new(&self.batch, &self.job, self.number)
    }
}

#[derive(Message)]
#[rtype(result = "()")]
pub(crate) struct StartAttempt {
    pub spec: AttemptSpec,
    pub host: Host,
    pub folder: AttemptDir,
    pub permit: Permit,
    /// When the sender goes away the worker stops, as if interrupted. That is how workers follow a crashed batch.
    pub orders: mpsc::UnboundedReceiver<Order>,
    pub progress: Recipient<Progress>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Order {
    Cancel,
    Interrupt,
    /// Let a call in flight finish, so that it is counted, and then be interrupted.
    WindDown,
    /// The answer to `Update::MayCall`.
    GoAhead,
    Steer(String),
    AnswerDialog(String),
    /// The answer to `Update::WantsTraces`.
    Traces(Vec<Trace>),
}

#[derive(Debug, Message)]
#[rtype(result = "()")]
pub(crate) struct Progress {
    pub job: JobId,
    pub update: Update,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Update {
    Doing(Headline),
    /// `turn` says that a model call succeeded.
    Spent {
        usage: Usage,
        turn: bool,
    },
    MayCall,
    Traced(Trace),
    /// pi is gone, and the evidence is being weighed.
    RunEnded,
    WantsTraces {
        root: PathBuf,
        since: i64,
    },
    Finished(Box<Outcome>),
    /// Another host has taken it.
    Placed {
        host: String,
        cwd: PathBuf,
    },
    /// What keeps it from its host, or us from it; with nothing, that this is over.
    Held(Option<String>),
    /// The supervisor is stopping, and cannot reach it. It goes on, for the next owner to find.
    LeftBehind,
}

/// A worker's live summary line.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Headline {
    pub activity: String,
    pub slow: bool,
    pub waiting: Option<(WaitingFor, Question)>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Outcome {
    pub conclusion: Conclusion,
    pub report: Option<JobReport>,
    pub final_text: String,
    pub stop_reason: Option<String>,
    pub exit: Option<Exit>,
    /// Of the last call, if it failed.
    pub http_status: Option<u16>,
    pub retry_after: Option<Duration>,
    pub changed: Vec<PathBuf>,
    /// In a queue, the commit with the job's work, if it changed anything.
    pub commit: Option<String>,
    /// In a queue, its folder holds nothing that its branch lacks.
    pub is_saved: bool,
    pub checks: Vec<Check>,
    pub laps: Vec<Lap>,
    pub warnings: Vec<Warning>,
    /// Nothing came back from its host, so the model has yet to be told why it was started.
    pub left_no_trace: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) enum Conclusion {
    Judged(Verdict),
    #[default]
    Interrupted,
    /// With the provider's message.
    OutOfQuota(String),
}

impl Outcome {
    pub(crate) fn failed(kind: FailureKind, reason: String, retryable: bool) -> Self {
        Self { conclusion: Conclusion::Judged(Verdict::Failed { kind, reason, retryable }), ..Self::default() }
    }
}

/// A job's place in a queue.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct QueueSpec {
    pub setup: QueueSetup,
    pub config: QueueConfig,
    pub worktree: PathBuf,
    pub branch: String,
    /// The commit to build on, on a host that does not have the integration branch.
    pub tip: Option<String>,
}
