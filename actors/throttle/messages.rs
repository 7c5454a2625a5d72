//! The throttle's vocabulary.

use std::{
    sync::atomic::{AtomicU64, Ordering},
    time::Duration,
};

use actix::{Addr, Message, Recipient};
use tokio::sync::oneshot;

use super::Throttle;
use crate::model::{BatchId, ThrottleConfig, ThrottleStatus};

/// Names one request, and the permit that it becomes.
pub(crate) type Ticket = u64;

/// The calls to one model, which share a window.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Lane {
    /// As `provider/id`.
    pub model: String,
    pub config: ThrottleConfig,
}

pub(crate) enum Wish {
    /// To start a child. It has a lane if its calls will be metered.
    Start { lane: Option<Lane>, batch: BatchId, notices: Recipient<Notice> },
    /// To call a model, for a job that has had this many turns.
    Call { lane: Lane, turns: u32 },
}

#[derive(Message)]
#[rtype(result = "()")]
pub(super) enum Request {
    Ask {
        ticket: Ticket,
        wish: Wish,
        answer: oneshot::Sender<Answer>,
    },
    /// The child is up, or the provider took the call.
    UnderWay(Ticket),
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

/// A place in line, and then leave to go ahead. Dropping it gives either back, so none can leak: not when a child
/// dies, and not when an actor panics.
pub(crate) struct Permit {
    ticket: Ticket,
    throttle: Addr<Throttle>,
    end: CallEnd,
}

impl Permit {
    pub(crate) fn ask(throttle: &Addr<Throttle>, wish: Wish) -> (Self, oneshot::Receiver<Answer>) {
        let (permit, (answer, answered)) = (Self::unasked(throttle), oneshot::channel());
        throttle.do_send(Request::Ask { ticket: permit.ticket, wish, answer });
        (permit, answered)
    }

    /// For what is under way already. The throttle does not count it.
    pub(crate) fn unasked(throttle: &Addr<Throttle>) -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Self { ticket: NEXT.fetch_add(1, Ordering::Relaxed), throttle: throttle.clone(), end: CallEnd::Neutral }
    }

    pub(crate) fn ticket(&self) -> Ticket {
        self.ticket
    }

    pub(crate) fn under_way(&self) {
        self.throttle.do_send(Request::UnderWay(self.ticket));
    }

    pub(crate) fn give_back(mut self, end: CallEnd) {
        self.end = end;
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.throttle.do_send(Request::Return(self.ticket, self.end));
    }
}

/// New values of `maxWorkers` and `minFreeMemory`.
#[derive(Message)]
#[rtype(result = "()")]
pub(crate) struct Reconfigure(pub Option<std::num::NonZeroUsize>, pub crate::model::Size);
