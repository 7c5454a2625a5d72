//! What each type of event carries. Its JSON is the event's `data`.

use std::{collections::BTreeMap, path::PathBuf};

use jiff::Timestamp;
use serde::Serialize;

use super::{
    BatchState, BatchStatus, Cause, Decision, Error, Estimate, Event, EventType, FailureKind, JobId, JobState,
    PauseReason, Proof, ProviderTrouble, SCHEMA_VERSION, WaitingFor, Wake, text::one_line,
};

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
    BatchPaused(Halt),
    BatchInterrupted(Halt),
    BatchFinished(Halt),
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
pub struct Halt {
    batch_name: String,
    batch_dir: PathBuf,
    reason: Option<PauseReason>,
    counts: BTreeMap<JobState, usize>,
}

impl Halt {
    pub fn of(batch: &BatchStatus) -> Self {
        let (batch_name, batch_dir) = (batch.batch_name.clone(), batch.batch_dir.clone());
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
    pub fn of_a_fault(batch: &BatchStatus, fault: &Error, at: Timestamp) -> Self {
        let fact = Fact::BatchInterrupted(Halt::of(batch));
        Self {
            seq: 0,
            status: BatchState::Interrupted.to_string(),
            ..Self::of_the_batch(batch, &fact, &fault.message, at)
        }
    }
}
