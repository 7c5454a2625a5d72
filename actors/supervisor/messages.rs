//! The supervisor's vocabulary.

use std::sync::Arc;

use actix::Message;
use futures_util::future::LocalBoxFuture;
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

use crate::{
    adapters::store::Store,
    batch::UnderService,
    model::{BatchId, Result},
    plan::Plan,
    settings::{Overrides, Settings},
};

/// What the runtime and `serve` ask of the supervisor.
#[derive(Message)]
#[rtype(result = "()")]
pub(crate) enum SupervisorRequest {
    /// Starts or resumes a batch, and answers once its first step is committed.
    Admit {
        task: Task,
        /// The project to run the batch in. `None` means the supervisor's own.
        project: Option<BatchProject>,
        reply: oneshot::Sender<Result<BatchId>>,
    },
    /// Runs a service until it ends, and answers with its result.
    Adopt(Service, oneshot::Sender<Result<()>>),
    /// New settings, for the batches that start or resume from now on.
    Reload(Box<Settings>),
    /// Interrupts every batch, and stops the supervisor once nothing is left.
    Shutdown(oneshot::Sender<Result<()>>),
}

/// A batch to start, or to go on with.
pub(crate) enum Task {
    Submit(Box<Plan>),
    Resume(BatchId, Overrides),
}

/// The project that a batch runs in. One supervisor can run the batches of several.
#[derive(Clone)]
pub(crate) struct BatchProject {
    pub settings: Arc<Settings>,
    pub store: Store,
    /// What the batch needs from `serve`, if that is what runs it.
    pub service: Option<UnderService>,
}

/// Long-lived work beside the batches. It is called again after a crash, and must end soon once the token is cancelled.
pub(crate) type Service = Box<dyn FnMut(CancellationToken) -> LocalBoxFuture<'static, Result<()>> + Send>;
