//! The throttle's vocabulary.

use std::time::Duration;

use actix::{Message, Recipient};
use tokio::sync::oneshot;

use crate::model::{BatchId, Gauge, Moment, ThrottleConfig, ThrottleStatus, Weight};

/// Names one request, and the permit that it becomes.
pub(crate) type Ticket = u64;

/// The calls to one model, which share a window.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Lane {
    /// As `provider/id`.
    pub model: String,
    pub config: ThrottleConfig,
}

/// What the throttle knows of the job that wants to call.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Caller {
    pub turns: u32,
    /// When this same request first failed, if it has.
    pub failing_since: Option<Moment>,
    /// The input that will count against a limit, by its size; and the part that will not once `prefix` is cached.
    pub tokens: f64,
    pub shared_tokens: f64,
    /// Stands for what it shares with other jobs' calls, if the provider caches that.
    pub prefix: Option<u64>,
    /// Stands for the provider's address.
    pub endpoint: u64,
}

/// What a call has shown of the provider's limits.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Reading {
    Gauges(Vec<Gauge>),
    Used(Weight),
}

pub(crate) enum PermitRequest {
    /// To start a child. It has a lane if its calls will be metered.
    Start {
        lane: Option<Lane>,
        batch: BatchId,
        notices: Recipient<Notice>,
    },
    /// To call a model.
    Call { lane: Lane, caller: Caller },
}

#[derive(Message)]
#[rtype(result = "()")]
pub(super) enum Request {
    Ask {
        ticket: Ticket,
        request: PermitRequest,
        answer: oneshot::Sender<Answer>,
    },
    /// The child is up, or the provider took the call.
    UnderWay(Ticket),
    Read(Ticket, Reading),
    Return(Ticket, CallEnd),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Answer {
    Granted,
    /// No call has succeeded for `giveUpAfter`.
    GaveUp,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum CallEnd {
    Succeeded,
    /// Each with its `Retry-After`.
    RateLimited(Option<Duration>),
    Transient(Option<Duration>),
    /// It says nothing about the provider's capacity.
    Neutral,
}

/// What the throttle tells the batches that it serves.
#[derive(Clone, Debug, PartialEq, Message)]
#[rtype(result = "()")]
pub(crate) enum Notice {
    Decided { model: String, decision: ThrottleStatus },
    StartsHeld(String),
}

/// New values of `maxWorkers` and `minFreeMemory`.
#[derive(Message)]
#[rtype(result = "()")]
pub(crate) struct Reconfigure(pub Option<std::num::NonZeroUsize>, pub crate::model::Size);
