//! The events of a batch, and the typed facts that they are made from.

use std::{collections::BTreeMap, path::PathBuf};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{
    AttemptId, BatchId, BatchState, BatchStatus, Cause, Decision, Error, Estimate, FailureKind, JobId, JobState,
    PauseReason, Proof, ProviderTrouble, SCHEMA_VERSION, WaitingFor, Wake, text::one_line, written::display_as_json,
};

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

/// Declares `Fact` with one variant for each `EventType` of the same name.
macro_rules! facts {
    ($($name:ident $fields:tt),+ $(,)?) => {
        /// The details of one event, which become its `data`.
        #[derive(Debug, Serialize)]
        #[serde(untagged, rename_all_fields = "camelCase")]
        pub enum Fact {
            $($name $fields),+
        }

        impl Fact {
            pub fn kind(&self) -> EventType {
                match self {
                    $(Self::$name { .. } => EventType::$name),+
                }
            }
        }
    };
}

facts! {
    BatchStarted { jobs: usize, warnings: Vec<String> },
    BatchResumed {},
    BatchWaiting {
        #[serde(skip_serializing_if = "Option::is_none")]
        reason: Option<PauseReason>,
    },
    BatchPaused(HaltDetails),
    BatchInterrupted(HaltDetails),
    BatchFinished(HaltDetails),
    JobQueued {},
    JobActivity {
        #[serde(skip_serializing_if = "Option::is_none")]
        slow: Option<bool>,
    },
    JobSlow { slow: bool },
    JobBlocked {
        waiting_for: WaitingFor,
        question: String,
        choices: Vec<String>,
        #[serde(skip_serializing_if = "Vec::is_empty")]
        changed_tests: Vec<String>,
    },
    JobFinished { failure_kind: FailureKind, proof: Option<Proof>, estimate: Option<Estimate> },
    AttemptStarted { attempt: u32, cause: Cause },
    AttemptFinished { attempt: u32, verdict: Option<JobState>, failure_kind: FailureKind },
    AttemptRetryScheduled { cause: Cause, failure_kind: FailureKind, delay_ms: u64 },
    ThrottleDecision { model: String, window: usize, reason: String },
    ControlApplied {
        #[serde(skip_serializing_if = "Option::is_none")]
        control: Option<&'static str>,
        #[serde(skip_serializing_if = "std::ops::Not::not")]
        refused: bool,
    },
    JobLanding {},
    JobParked {},
    JobQuarantined {},
    ManagerReview { review: u32, jobs: Vec<JobId> },
    ManagerDecision(Decision),
    WatchEpisode(Box<Wake>),
    ProviderTrouble(ProviderTrouble),
    ProviderRecovered { model: String },
    JobEscalated { model: String },
    BranchChanged { commit: Option<String> },
    GoalProgress { findings: Option<usize>, score: Option<f64> },
    TryFinished { verdict: JobState, failure_kind: FailureKind },
}

/// The state of a batch at the moment when it pauses, is interrupted or finishes.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct HaltDetails {
    batch_name: String,
    batch_dir: PathBuf,
    reason: Option<PauseReason>,
    counts: BTreeMap<JobState, usize>,
}

impl HaltDetails {
    pub fn of(batch: &BatchStatus) -> Self {
        let batch_name = batch.batch_name.clone();
        let batch_dir = batch.batch_dir.clone();
        Self {
            batch_name,
            batch_dir,
            reason: batch.reason,
            counts: batch.counts.clone(),
        }
    }
}

impl Event {
    /// Makes an event about the batch as a whole. Its `seq` is the batch's `last_seq`.
    #[doc(hidden)]
    pub fn of_the_batch(batch: &BatchStatus, fact: &Fact, message: &str, at: Timestamp) -> Self {
        Self {
            schema_version: SCHEMA_VERSION,
            seq: batch.last_seq,
            at,
            kind: fact.kind(),
            batch_id: batch.batch_id.clone(),
            job_id: None,
            attempt_id: None,
            status: batch.status.to_string(),
            message: one_line(message, 600),
            data: serde_json::json!(fact),
        }
    }
    /// Makes the event for a batch that stops because its store fails. The event cannot be stored, so its `seq` is 0.
    #[doc(hidden)]
    pub fn for_store_failure(batch: &BatchStatus, fault: &Error, at: Timestamp) -> Self {
        let fact = Fact::BatchInterrupted(HaltDetails::of(batch));
        Self {
            seq: 0,
            status: BatchState::Interrupted.to_string(),
            ..Self::of_the_batch(batch, &fact, &fault.message, at)
        }
    }
}
