//! An attempt's workflow, which is one activity, and the SDK's worker that polls for both.

// The SDK's macros make items that are `pub`.
#![allow(unreachable_pub)]

use std::{sync::Arc, time::Duration};

use serde::{Deserialize, Serialize};
use temporalio_client::{Client, ClientOptions, RetryOptions};
use temporalio_common::{RetryPolicy, worker::WorkerDeploymentOptions};
use temporalio_macros::{activities, workflow, workflow_methods};
use temporalio_sdk::{
    ActivityCancellationType, ActivityOptions, ApplicationFailure, Runtime, SyncWorkflowContext, Worker, WorkerOptions,
    WorkflowContext, WorkflowResult,
    activities::{ActivityContext, ActivityError},
    runtime::{
        RuntimeOptions,
        worker_tuner::{FixedSizeSlotSupplier, TunerHolder},
    },
};
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;

use super::connect::Endpoint;
use crate::{
    model::{Error, ErrorCode, Result, Span},
    remote::{
        messages::{Beat, PULSE, Signal, WorkflowInput},
        protocol::WorkKind,
    },
};

/// The workflow's name. The `run` attribute below must have the same.
pub(super) const NAME: &str = "pi-actors-attempt";
/// The signal's name. The `signal` attribute below must have the same.
pub(super) const SIGNAL: &str = "word";

/// How long a workflow's next step waits for the host that made its last, which may be dead.
const STICKINESS: Duration = Duration::from_secs(2);
/// How many workflow steps a host runs at once. They are apart from its slots for attempts.
const WORKFLOW_SLOTS: usize = 16;

/// The workflow's input, under a name that the macros' public items can use.
#[derive(Serialize, Deserialize)]
pub struct InputPayload(WorkflowInput);
/// The workflow's signal, under a name that the macros' public items can use.
#[derive(Serialize, Deserialize)]
pub struct SignalPayload(Signal);

#[workflow]
#[derive(Default)]
pub struct AttemptWorkflow;

#[workflow_methods]
impl AttemptWorkflow {
    #[run(name = "pi-actors-attempt")]
    pub async fn run(ctx: &mut WorkflowContext<Self>, input: InputPayload) -> WorkflowResult<()> {
        // The worker actor keeps the attempt's own limits, and only the batch spends retries.
        let options = ActivityOptions::with_start_to_close_timeout(Span::LONGEST)
            .heartbeat_timeout(input.0.host_timeout)
            .retry_policy(RetryPolicy::builder().maximum_attempts(1).build())
            .cancellation_type(ActivityCancellationType::WaitCancellationCompleted);
        Ok(ctx
            .execute_activity(AttemptActivity::attempt, input, options.build())
            .await?)
    }

    /// Accepts a signal and does nothing, since both sides read signals from the workflow's history.
    #[signal(name = "word")]
    pub fn on_signal(&mut self, _ctx: &mut SyncWorkflowContext<Self>, _signal: SignalPayload) {}
}

/// Hands activities over to the actors, whose futures cannot leave their thread.
pub struct AttemptActivity(mpsc::UnboundedSender<Offer>);

#[activities]
impl AttemptActivity {
    #[activity(name = "pi-actors-attempt")]
    pub async fn attempt(self: Arc<Self>, ctx: ActivityContext, input: InputPayload) -> Result<(), ActivityError> {
        let (done, ended) = oneshot::channel();
        let id = ctx.info().workflow_id.clone().unwrap_or_default();
        let _ = self.0.send(Offer {
            id,
            input: input.0,
            activity: ctx,
            done,
        });
        let ended = ended
            .await
            .unwrap_or_else(|_| Err(ErrorCode::Stopped.because("its worker crashed")));
        ended.map_err(|error| ActivityError::application(ApplicationFailure::non_retryable(error)))
    }
}

/// An attempt, or a run of a queue's checks, that this host has been given.
pub(in crate::remote) struct Offer {
    /// The id of the workflow.
    pub id: String,
    pub input: WorkflowInput,
    activity: ActivityContext,
    done: oneshot::Sender<Result<()>>,
}

impl Offer {
    /// Sends a heartbeat at each pulse. It never returns.
    pub(in crate::remote) async fn send_heartbeats(&self, beat: impl Fn() -> Beat) {
        loop {
            let _ = self.activity.record_heartbeat(beat()).await;
            tokio::time::sleep(PULSE).await;
        }
    }

    /// Waits until the attempt is cancelled or has timed out.
    pub(in crate::remote) async fn withdrawn(&self) {
        self.activity.cancelled().await;
    }

    /// Tells Temporal how the work has ended.
    pub(in crate::remote) fn end(self, result: Result<()>) {
        let _ = self.done.send(result);
    }
}

/// Takes one kind of work from the server, as far as this host has slots for it.
pub(in crate::remote) struct Poller {
    worker: Worker,
    _runtime: Runtime,
}

impl Poller {
    pub(in crate::remote) async fn connect(
        endpoint: &Endpoint,
        kind: WorkKind,
        slots: usize,
        offers: mpsc::UnboundedSender<Offer>,
    ) -> Result<Self> {
        // An activity's end is worth telling for as long as the server may still be waiting for it.
        let retries = RetryOptions::builder()
            .max_interval(PULSE)
            .max_retries(0)
            .max_elapsed_time(Some(endpoint.config.host_timeout.0));
        let connection = endpoint.connect(retries.build()).await?;
        let client =
            Client::new(connection, ClientOptions::new(&endpoint.config.namespace).build()).map_err(polling_error)?;
        let runtime = RuntimeOptions::builder()
            .disable_environment_info(true)
            .build()
            .map_err(polling_error)?;
        let runtime = Runtime::from_current_tokio(runtime).map_err(polling_error)?;
        let tuner = TunerHolder::builder()
            .workflow_task_slot_supplier(FixedSizeSlotSupplier::new(WORKFLOW_SLOTS))
            .activity_task_slot_supplier(FixedSizeSlotSupplier::new(slots))
            .local_activity_task_slot_supplier(FixedSizeSlotSupplier::new(1))
            .nexus_task_slot_supplier(FixedSizeSlotSupplier::new(1));
        let options = WorkerOptions::new(kind.task_queue(&endpoint.config))
            .deployment_options(WorkerDeploymentOptions::from_build_id(
                env!("CARGO_PKG_VERSION").to_owned(),
            ))
            .tuner(tuner.build())
            .sticky_queue_schedule_to_start_timeout(STICKINESS)
            .max_heartbeat_throttle_interval(PULSE / 2)
            .register_activities(AttemptActivity(offers))
            .register_workflow::<AttemptWorkflow>()
            .map_err(polling_error)?;
        Ok(Self {
            worker: Worker::new(&runtime, client, options.build()).map_err(polling_error)?,
            _runtime: runtime,
        })
    }

    /// Polls until `draining`, and then waits for the activities that it has handed over.
    pub(in crate::remote) async fn run(mut self, draining: &CancellationToken) -> Result<()> {
        let stop_polling = self.worker.shutdown_handle();
        let mut running = std::pin::pin!(self.worker.run());
        let ended = match draining.run_until_cancelled(&mut running).await {
            Some(ended) => ended,
            None => {
                stop_polling();
                running.await
            }
        };
        ended.map_err(polling_error)
    }
}

fn polling_error(cause: impl std::fmt::Display) -> Error {
    ErrorCode::Stopped.because(format!("cannot take attempts from Temporal: {cause}"))
}
