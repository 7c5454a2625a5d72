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
    /// Runs a service until it ends, and answers how it did.
    Adopt(Service, oneshot::Sender<Result<()>>),
    /// New settings, for the batches that start or resume from now on.
    Reload(Box<crate::plan::Settings>),
    /// Interrupt every batch, and stop once nothing is left.
    Shutdown(oneshot::Sender<Result<()>>),
}

/// Long-lived work beside the batches. It is called again after a crash, and must end soon once the token is cancelled.
pub(crate) type Service = Box<
    dyn FnMut(tokio_util::sync::CancellationToken) -> futures_util::future::LocalBoxFuture<'static, Result<()>> + Send,
>;
