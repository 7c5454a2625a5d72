//! The supervisor's vocabulary.

use actix::Message;
use tokio::sync::oneshot;

use crate::{
    model::{BatchId, Result},
    plan::{Overrides, Plan},
};

#[derive(Message)]
#[rtype(result = "()")]
pub(crate) enum Request {
    Submit(Plan, oneshot::Sender<Result<BatchId>>),
    Resume(BatchId, Overrides, oneshot::Sender<Result<BatchId>>),
    /// Interrupt every batch, and stop once nothing is left.
    Shutdown(oneshot::Sender<Result<()>>),
}
