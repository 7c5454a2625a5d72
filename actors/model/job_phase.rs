//! Where a job is, and where each of its tries is. A phase holds only the data that is valid in it.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Cause, FailureKind, JobState, Moment, Question, Usage, WaitingFor};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum JobPhase {
    /// The phase of its try says more.
    Trying,
    /// It has failed, and its dependents wait until the manager has had a say.
    UnderReview(Failure, Reviews),
    Succeeded(Timestamp),
    Failed(Failure),
    Cancelled(Timestamp),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TryPhase {
    /// It waits for its prerequisites, its areas or a slot.
    Queued,
    /// It holds no slot until then. The time is not stored, so a new owner does not wait.
    BackingOff {
        #[serde(skip)]
        until: Moment,
    },
    Working(Box<Work>),
    /// Its supervisor stopped and could not reach its host. The attempt goes on, for the next owner to find.
    LeftOnHost(Box<Work>),
    /// It has failed in a way that may be the provider's fault.
    AwaitingProbe(PossibleOutage),
    /// Its tries have records of their own, and are under way.
    #[serde(rename = "racing")]
    RunningTries(Box<BestOfProgress>),
    /// It is such a try, and its job has not begun.
    Dormant,
    /// Its process has ended, and an answer continues its session.
    Asking(Question),
    /// It is set aside until the other work is done.
    Parked(Option<Question>),
    Quarantined,
    /// Its work has passed, and the lander cannot take it now.
    Passed(Landing),
    /// The lander has it.
    Landing {
        landing: Landing,
        activity: String,
        cancelled: bool,
    },
    /// Its job is no longer `Trying`.
    Closed,
}

/// The phase that a job, or its try, goes into.
#[derive(Clone, Debug)]
pub enum Transition {
    /// It reopens a job that had ended.
    Try(TryPhase),
    /// It closes the try.
    Job(JobPhase),
}

impl From<TryPhase> for Transition {
    fn from(phase: TryPhase) -> Self {
        Self::Try(phase)
    }
}

impl From<JobPhase> for Transition {
    fn from(phase: JobPhase) -> Self {
        Self::Job(phase)
    }
}

/// An attempt that has not been seen to end.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Work {
    pub cause: Cause,
    #[serde(default)]
    pub model: String,
    /// The number of the attempt whose pi session it goes on with.
    #[serde(default)]
    pub continues: Option<u32>,
    pub started_at: Timestamp,
    pub usage: Usage,
    /// How many of the job's instructions the attempt began with.
    #[serde(default)]
    pub instructions: usize,
    /// Its `PI_JOB_SLOT`.
    pub slot: u32,
    /// Whether pi is still there to be steered.
    pub pi_runs: bool,
    pub cancelled: bool,
    pub activity: Option<String>,
    pub slow: bool,
    pub waiting: Option<(WaitingFor, Question)>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PossibleOutage {
    pub model: String,
    pub failure: Failure,
    pub http_status: Option<u16>,
}

/// How a job's tries stand, taken together.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct BestOfProgress {
    pub state: JobState,
    pub activity: String,
    pub waiting: Option<(WaitingFor, Question)>,
    /// Once one has gone to the lander, the next does not wait for the rest again.
    pub has_picked: bool,
    pub cancelled: bool,
}

impl Default for BestOfProgress {
    fn default() -> Self {
        Self {
            state: JobState::Queued,
            activity: String::new(),
            waiting: None,
            has_picked: false,
            cancelled: false,
        }
    }
}

/// Work that has passed its contract, and waits for the branch.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Landing {
    pub commit: String,
    /// The commits that we have set out to put on the branch for it. If the branch has one, it has landed.
    pub intents: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Failure {
    pub kind: FailureKind,
    pub reason: String,
    pub retryable: bool,
    pub at: Timestamp,
}

/// What the manager has made of one failure so far.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Reviews {
    /// Counted before each is sent.
    pub sent: u32,
    /// Why the last one's proposal was rejected.
    pub rejection: Option<String>,
}

impl Reviews {
    pub fn are_spent(&self) -> bool {
        self.sent >= 2
    }
}
