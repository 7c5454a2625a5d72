//! Follows a workflow's history as it grows. That needs no worker, and gives a late reader all that it missed.

use std::time::Duration;

use temporalio_client::{grpc::WorkflowService, tonic::IntoRequest};
use temporalio_common::protos::temporal::api::{
    failure::v1::failure::FailureInfo, history::v1::history_event::Attributes,
    workflowservice::v1::GetWorkflowExecutionHistoryRequest,
};

use super::server::{Server, execution, value};
use crate::{
    model::Result,
    remote::{
        messages::{Ending, Entry},
        protocol::ProtocolOfInput,
    },
};

/// The server answers an idle poll with nothing well before this.
const LONGEST_POLL: Duration = Duration::from_secs(70);

/// How far one workflow's history has been read.
#[derive(Default)]
pub(in crate::remote) struct History {
    /// The server's token for the next page.
    page: Vec<u8>,
    /// The id of the last event that was returned as an entry.
    last_event: i64,
}

impl History {
    /// Reads the entries that are new. The first call returns at once; later ones wait a while for news, and may bring
    /// none.
    pub(in crate::remote) async fn read(&mut self, server: &Server, id: &str) -> Result<Vec<Entry>> {
        // The page's token is taken, so that the read starts over after an error, in case the token was the cause.
        let request = GetWorkflowExecutionHistoryRequest {
            namespace: server.namespace(),
            execution: execution(id),
            next_page_token: std::mem::take(&mut self.page),
            wait_new_event: true,
            skip_archival: true,
            ..Default::default()
        };
        let page = server.call(LONGEST_POLL, async |connection| {
            connection.get_workflow_execution_history(request.into_request()).await
        });
        let Some(page) = page.await? else {
            return Ok(vec![Entry::Ended(Ending::Vanished)]);
        };
        self.page = page.next_page_token;
        let mut entries = Vec::new();
        for event in page.history.into_iter().flat_map(|history| history.events) {
            // A workflow task's events can be provisional, and their ids given to others later. None is an entry.
            if event.event_id > self.last_event
                && let Some(entry) = event.attributes.and_then(entry)
            {
                self.last_event = event.event_id;
                entries.push(entry);
            }
        }
        Ok(entries)
    }
}

/// What an event of the history means for the attempt, if anything.
fn entry(event: Attributes) -> Option<Entry> {
    let ending = match event {
        Attributes::WorkflowExecutionStartedEventAttributes(started) => {
            Ending::OtherProtocol(value::<ProtocolOfInput>(started.input.as_ref())?.mismatch()?)
        }
        Attributes::ActivityTaskScheduledEventAttributes(_) => return Some(Entry::Offered),
        Attributes::WorkflowExecutionSignaledEventAttributes(signal) => {
            return value(signal.input.as_ref()).map(Entry::Signal);
        }
        Attributes::WorkflowExecutionCancelRequestedEventAttributes(_) => return Some(Entry::CancelRequested),
        Attributes::ActivityTaskCompletedEventAttributes(_)
        | Attributes::ActivityTaskCanceledEventAttributes(_)
        | Attributes::WorkflowExecutionCompletedEventAttributes(_)
        | Attributes::WorkflowExecutionCanceledEventAttributes(_) => Ending::Returned,
        Attributes::ActivityTaskFailedEventAttributes(failed) => {
            Ending::Failed(failed.failure.unwrap_or_default().message)
        }
        Attributes::WorkflowExecutionFailedEventAttributes(failed) => {
            Ending::Failed(failed.failure.unwrap_or_default().message)
        }
        Attributes::ActivityTaskTimedOutEventAttributes(timeout) => {
            Ending::TimedOut(match timeout.failure.and_then(|failure| failure.failure_info) {
                Some(FailureInfo::TimeoutFailureInfo(info)) => value(info.last_heartbeat_details.as_ref()),
                _ => None,
            })
        }
        Attributes::WorkflowExecutionTerminatedEventAttributes(_)
        | Attributes::WorkflowExecutionTimedOutEventAttributes(_) => Ending::Vanished,
        _ => return None,
    };
    Some(Entry::Ended(ending))
}
