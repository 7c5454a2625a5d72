//! The batch actor's vocabulary. What its workers tell it is theirs: see `worker::Progress`.

use actix::Message;
use tokio::sync::oneshot;

use crate::{adapters::socket::LiveRequest, model::Result};

/// A request from the supervisor's socket. The reply comes once its effects are committed.
#[derive(Message)]
#[rtype(result = "()")]
pub(crate) struct Ask {
    pub live: LiveRequest,
    pub reply: oneshot::Sender<Result<()>>,
}

/// Stop the workers, keep the batch resumable, and let go of it.
#[derive(Message)]
#[rtype(result = "()")]
pub(crate) struct Interrupt;

/// Why a batch's actor has stopped, when that was no failure.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Closed {
    /// The owner has let go of the batch, which has ended or cannot go on for now.
    LetGo,
    /// The manager has asked for the batch to be rebuilt from the store.
    ForRestart,
}
