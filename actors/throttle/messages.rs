//! The throttle's vocabulary.

use std::time::Duration;

use actix::{Message, Recipient};
use serde::{Deserialize, Serialize};
use tokio::sync::oneshot;

use crate::model::{BatchId, Moment, RateLimitBucket, ThrottleConfig, ThrottleStatus, Weight};

/// Names one request, and the permit that it becomes.
pub(crate) type Ticket = u64;

/// A model, with the throttle's settings for it. All its calls share a window: the limit on how many are in flight.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Lane {
    /// The model, as `provider/id`.
    pub model: String,
    pub config: ThrottleConfig,
}

/// What the throttle knows of the job that wants to call.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Caller {
    /// How many turns the job has had.
    pub turns: u32,
    /// When this same request first failed, if it has failed. A moment means nothing on another machine.
    #[serde(skip)]
    pub failing_since: Option<Moment>,
    /// The input tokens that will count against a limit, estimated from the request's size.
    pub tokens: f64,
    /// The part of `tokens` that will not count once `prefix` is cached.
    pub shared_tokens: f64,
    /// A digest of what the call shares with other jobs' calls, if the provider caches that.
    pub prefix: Option<u64>,
    /// A digest of the provider's address.
    pub endpoint: u64,
}

/// What a call has shown of the provider's limits.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Reading {
    /// The limits and their levels, from the headers of the call's response.
    Gauges(Vec<RateLimitBucket>),
    /// The tokens that the call has really used.
    Used(Weight),
}

/// What a permit is wanted for.
pub(crate) enum PermitRequest {
    /// A permit to start a child. It has a lane if the child's calls will be metered.
    Start {
        lane: Option<Lane>,
        batch: BatchId,
        notices: Recipient<Notice>,
    },
    /// A permit to call a model.
    Call { lane: Lane, caller: Caller },
}

/// What a `Permit` tells the throttle.
#[derive(Message)]
#[rtype(result = "()")]
pub(crate) enum PermitMessage {
    /// A permit is wanted.
    Ask {
        ticket: Ticket,
        request: PermitRequest,
        answer: oneshot::Sender<Answer>,
    },
    /// The child is up, or the provider took the call.
    UnderWay(Ticket),
    /// The call has shown something of the provider's limits.
    Read(Ticket, Reading),
    /// The permit, or its place in line, is given back.
    Return(Ticket, CallEnd),
}

/// The throttle's answer to a request for a permit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Answer {
    Granted,
    /// No call has succeeded for `giveUpAfter`.
    GaveUp,
}

/// How a model call ended, as far as the throttle cares.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum CallEnd {
    Succeeded,
    /// The provider refused the call. This and `Transient` carry the response's `Retry-After`, if it had one.
    RateLimited(Option<Duration>),
    Transient(Option<Duration>),
    /// The call's end says nothing about the provider's capacity.
    Neutral,
}

/// What the throttle tells the batches that it serves.
#[derive(Clone, Debug, PartialEq, Message)]
#[rtype(result = "()")]
pub(crate) enum Notice {
    /// The model's window has changed.
    Decided { model: String, decision: ThrottleStatus },
    /// No child may start, for this reason.
    StartsHeld(String),
    /// Call after call to this model has failed, so it may be down.
    KeepsFailing(String),
}

/// New values of `maxWorkers` and `minFreeMemory`.
#[derive(Message)]
#[rtype(result = "()")]
pub(crate) struct Reconfigure(pub Option<std::num::NonZeroUsize>, pub crate::model::Size);
