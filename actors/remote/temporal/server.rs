//! The calls that either side makes about one attempt's workflow.

use std::time::{Duration, SystemTime};

use temporalio_client::{
    Connection, RetryOptions,
    grpc::WorkflowService,
    tonic::{Code, IntoRequest, Response, Status},
};
use temporalio_common::protos::{
    coresdk::{AsJsonPayloadExt, FromJsonPayloadExt},
    temporal::api::{
        common::v1::{Payloads, WorkflowExecution, WorkflowType},
        enums::v1::{PendingActivityState, TaskQueueType, WorkflowIdReusePolicy},
        taskqueue::v1::TaskQueue,
        workflowservice::v1 as api,
    },
};
use tokio::sync::OnceCell;

use super::{connect::Endpoint, workflow};
use crate::{
    model::{Error, ErrorCode, Result},
    remote::{
        messages::{Beat, Signal, WorkflowInput},
        protocol::WorkKind,
    },
};

const CALL_TIMEOUT: Duration = Duration::from_secs(10);
/// How recently a worker must have polled to count as there. A poll lasts a minute, and the server notes when each
/// began.
const POLLED_LATELY: Duration = Duration::from_secs(90);

/// A client of the Temporal server. It connects at its first call, and makes each call once: the caller says what is
/// wrong, and tries again.
pub(in crate::remote) struct Server {
    pub endpoint: Endpoint,
    connection: OnceCell<Connection>,
}

/// Where an attempt's activity stands. An activity is Temporal's name for the step of a workflow that does the work.
pub(in crate::remote) struct ActivityStatus {
    /// Whether a host has started the activity.
    pub is_taken: bool,
    /// The host's report of how the attempt stands, from its last heartbeat.
    pub beat: Option<Beat>,
}

impl Server {
    pub(in crate::remote) fn new(endpoint: Endpoint) -> Self {
        Self {
            endpoint,
            connection: OnceCell::new(),
        }
    }

    /// Checks that the server answers, lets us in, and has the namespace.
    pub(in crate::remote) async fn check(&self) -> Result<()> {
        let request = api::DescribeNamespaceRequest {
            namespace: self.namespace(),
            ..Default::default()
        };
        let found = self
            .call(CALL_TIMEOUT, async |connection| {
                connection.describe_namespace(request.into_request()).await
            })
            .await?;
        found.map(drop).ok_or_else(|| self.no_namespace())
    }

    /// Starts an attempt's workflow. It is no error if that was started before, whatever has become of it.
    pub(in crate::remote) async fn start(&self, id: &str, kind: WorkKind, input: &WorkflowInput) -> Result<()> {
        let request = api::StartWorkflowExecutionRequest {
            namespace: self.namespace(),
            workflow_id: id.to_owned(),
            workflow_type: Some(WorkflowType {
                name: workflow::NAME.to_owned(),
            }),
            task_queue: Some(self.task_queue(kind)),
            input: payloads(input),
            identity: self.endpoint.identity.clone(),
            request_id: request_id(),
            workflow_id_reuse_policy: WorkflowIdReusePolicy::RejectDuplicate.into(),
            ..Default::default()
        };
        let start =
            async |connection: &mut Connection| match connection.start_workflow_execution(request.into_request()).await
            {
                Err(status) if status.code() != Code::AlreadyExists => Err(status),
                _ => Ok(Response::new(())),
            };
        self.call(CALL_TIMEOUT, start).await?.ok_or_else(|| self.no_namespace())
    }

    /// Sends the workflow a signal. The server takes each `request_id` once, so a repeat is safe. It is no error if the
    /// workflow has ended.
    pub(in crate::remote) async fn signal(&self, id: &str, signal: &Signal, request_id: &str) -> Result<()> {
        let request = api::SignalWorkflowExecutionRequest {
            namespace: self.namespace(),
            workflow_execution: execution(id),
            signal_name: workflow::SIGNAL.to_owned(),
            input: payloads(signal),
            identity: self.endpoint.identity.clone(),
            request_id: request_id.to_owned(),
            ..Default::default()
        };
        self.call(CALL_TIMEOUT, async |connection| {
            connection.signal_workflow_execution(request.into_request()).await
        })
        .await
        .map(drop)
    }

    /// Asks the workflow to stop, which lets its host send the work back.
    pub(in crate::remote) async fn cancel(&self, id: &str) -> Result<()> {
        let request = api::RequestCancelWorkflowExecutionRequest {
            namespace: self.namespace(),
            workflow_execution: execution(id),
            identity: self.endpoint.identity.clone(),
            request_id: request_id(),
            ..Default::default()
        };
        let cancel = async |connection: &mut Connection| {
            connection
                .request_cancel_workflow_execution(request.into_request())
                .await
        };
        self.call(CALL_TIMEOUT, cancel).await.map(drop)
    }

    /// Ends the workflow at once. Unlike a cancel, this needs no worker.
    pub(in crate::remote) async fn terminate(&self, id: &str, reason: &str) -> Result<()> {
        let request = api::TerminateWorkflowExecutionRequest {
            namespace: self.namespace(),
            workflow_execution: execution(id),
            reason: reason.to_owned(),
            identity: self.endpoint.identity.clone(),
            ..Default::default()
        };
        self.call(CALL_TIMEOUT, async |connection| {
            connection.terminate_workflow_execution(request.into_request()).await
        })
        .await
        .map(drop)
    }

    /// How the attempt's activity stands, or `None` if there is no such workflow.
    pub(in crate::remote) async fn activity_status(&self, id: &str) -> Result<Option<ActivityStatus>> {
        let request = api::DescribeWorkflowExecutionRequest {
            namespace: self.namespace(),
            execution: execution(id),
        };
        let found = self.call(CALL_TIMEOUT, async |connection| {
            connection.describe_workflow_execution(request.into_request()).await
        });
        Ok(found.await?.map(|workflow| {
            let activity = workflow.pending_activities.first();
            ActivityStatus {
                is_taken: activity.is_some_and(|activity| {
                    activity.state() == PendingActivityState::Started || activity.last_started_time.is_some()
                }),
                beat: activity.and_then(|activity| value(activity.heartbeat_details.as_ref())),
            }
        }))
    }

    /// Whether any host polls for this kind of work. One with no free slot still polls for workflow tasks.
    pub(in crate::remote) async fn is_polled(&self, kind: WorkKind) -> Result<bool> {
        let request = api::DescribeTaskQueueRequest {
            namespace: self.namespace(),
            task_queue: Some(self.task_queue(kind)),
            task_queue_type: TaskQueueType::Workflow.into(),
            ..Default::default()
        };
        let queue = self
            .call(CALL_TIMEOUT, async |connection| {
                connection.describe_task_queue(request.into_request()).await
            })
            .await?;
        let polls = queue
            .into_iter()
            .flat_map(|queue| queue.pollers)
            .filter_map(|poller| poller.last_access_time);
        let mut polls = polls.filter_map(|at| SystemTime::try_from(at).ok());
        Ok(polls.any(|at| at.elapsed().unwrap_or_default() < POLLED_LATELY))
    }

    /// Makes one call within a time limit. Returns `None` if the server does not have what the call is about.
    pub(super) async fn call<T>(
        &self,
        limit: Duration,
        call: impl AsyncFnOnce(&mut Connection) -> Result<Response<T>, Status>,
    ) -> Result<Option<T>> {
        let answer = async {
            let connecting = || self.endpoint.connect(RetryOptions::no_retries());
            match call(&mut self.connection.get_or_try_init(connecting).await?.clone()).await {
                Ok(response) => Ok(Some(response.into_inner())),
                Err(status) if status.code() == Code::NotFound => Ok(None),
                Err(status) => Err(self.endpoint.refusal(&status)),
            }
        };
        let silent = |_| Err(self.endpoint.unreachable("it does not answer"));
        tokio::time::timeout(limit, answer).await.unwrap_or_else(silent)
    }

    pub(super) fn namespace(&self) -> String {
        self.endpoint.config.namespace.clone()
    }

    fn task_queue(&self, kind: WorkKind) -> TaskQueue {
        TaskQueue {
            name: kind.task_queue(&self.endpoint.config),
            ..Default::default()
        }
    }

    fn no_namespace(&self) -> Error {
        let address = &self.endpoint.address;
        let namespace = self.namespace();
        ErrorCode::Preflight.because(format!(
            "Temporal at {address} has no namespace `{namespace}`; create it, or mend temporal.namespace"
        ))
    }
}

/// Makes a random id, by which the server can recognise a repeated request.
pub(in crate::remote) fn request_id() -> String {
    format!("{:032x}", fastrand::u128(..))
}

/// Names the latest run of the workflow with this id.
pub(super) fn execution(id: &str) -> Option<WorkflowExecution> {
    Some(WorkflowExecution {
        workflow_id: id.to_owned(),
        run_id: String::new(),
    })
}

fn payloads(value: &impl serde::Serialize) -> Option<Payloads> {
    Some(Payloads {
        payloads: vec![value.as_json_payload().ok()?],
    })
}

/// The first of the payloads, decoded from JSON.
pub(super) fn value<T: serde::de::DeserializeOwned>(payloads: Option<&Payloads>) -> Option<T> {
    T::from_json_payload(payloads?.payloads.first()?).ok()
}
