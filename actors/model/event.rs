//! The events of a batch: what happened to it, in the order in which that was committed.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{AttemptId, BatchId, JobId, json_name::display_as_json};

/// One line of `events.jsonl`. It can be sent to an actix `Recipient<Event>` as it is.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, actix::Message)]
#[rtype(result = "()")]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Event {
    /// The version of this document's format.
    pub schema_version: u32,
    /// The event's number in its batch, counting from 1 with no gap.
    pub seq: u64,
    /// When it happened.
    pub at: Timestamp,
    /// What happened.
    #[serde(rename = "type")]
    pub kind: EventType,
    /// The batch that it happened in.
    pub batch_id: BatchId,
    /// The job that it is about.
    pub job_id: Option<JobId>,
    /// The latest attempt of the job that the event is about.
    pub attempt_id: Option<AttemptId>,
    /// The job's state afterwards, or the batch's if it is about no job.
    pub status: String,
    /// What happened, in one printable line.
    pub message: String,
    /// Details, which depend on the type. An event about a job has its `usage` so far, and its `try` if it has several.
    pub data: Value,
}

/// The types of [`Event`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum EventType {
    /// The batch was stored.
    BatchStarted,
    /// The batch goes on after an interruption, a pause or a wait.
    BatchResumed,
    /// The batch waits for quota, for a provider that is down, or for free memory.
    BatchWaiting,
    /// The batch has paused, and needs a person.
    BatchPaused,
    /// The batch's supervisor stopped.
    BatchInterrupted,
    /// The batch's last job ended.
    BatchFinished,
    /// A job waits for its turn.
    JobQueued,
    /// A job's activity has changed.
    JobActivity,
    /// A job is well on its way to a stall limit.
    JobSlow,
    /// A job needs a person.
    JobBlocked,
    /// A job ended.
    JobFinished,
    /// An attempt is about to start.
    AttemptStarted,
    /// An attempt ended.
    AttemptFinished,
    /// A job will be tried again after a backoff, or in a fix round.
    AttemptRetryScheduled,
    /// The throttle changed a window or held calls back.
    ThrottleDecision,
    /// A user's control was applied, or found nothing to apply to.
    ControlApplied,
    /// A job's work waits to be joined with a queue's branch and checked.
    JobLanding,
    /// A job is set aside until the other work is done.
    JobParked,
    /// A job was running when its supervisor died.
    JobQuarantined,
    /// The manager is about to ask for proposals.
    ManagerReview,
    /// The gate accepted or rejected a proposal, or a review gave none.
    ManagerDecision,
    /// A watch of the batch raised an episode.
    WatchEpisode,
    /// A model cannot be used for now. With a fallback, the batch goes on.
    ProviderTrouble,
    /// A model that was in trouble can be used again.
    ProviderRecovered,
    /// A job failed, and starts afresh on a stronger model.
    JobEscalated,
    /// One of a job's several tries ended.
    TryFinished,
    /// A `reject` or a `queue sync` ended. If it left the branch as it was, it has no `commit`.
    BranchChanged,
    /// The count of a goal's findings or the batch's score has changed, or a round of jobs begins.
    GoalProgress,
}

display_as_json!(EventType);
