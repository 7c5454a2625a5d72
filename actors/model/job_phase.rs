//! Where a job is, and where each of its tries is. A phase holds only the data that is valid in it.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Cause, FailureKind, JobState, Moment, Question, Usage, WaitingFor};

/// Where a job is as a whole.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum JobPhase {
    /// The job is under way. The phase of its latest try gives the details.
    Trying,
    /// The job has failed, and its dependents wait until the manager has had a say.
    UnderReview(Failure, Reviews),
    Succeeded(Timestamp),
    Failed(Failure),
    Cancelled(Timestamp),
}

/// Where one try of a job is.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TryPhase {
    /// The try waits for its prerequisites, for the paths that it may write to be free, or for a slot.
    Queued,
    /// The try waits out the delay before its next attempt, and holds no slot. The time is not stored, so a new owner
    /// does not wait.
    BackingOff {
        #[serde(skip)]
        until: Moment,
    },
    /// An attempt is under way.
    Working(Box<Work>),
    /// The supervisor stopped and could not reach the attempt's host. The attempt goes on, for the next owner to find.
    LeftOnHost(Box<Work>),
    /// The try has failed in a way that may be the provider's fault, and waits for a probe of the provider.
    AwaitingProbe(PossibleOutage),
    /// The job has several tries, which have records of their own and are under way.
    #[serde(rename = "racing")]
    RunningTries(Box<BestOfProgress>),
    /// The try is one of several, and its job has not begun.
    Dormant,
    /// The try waits for an answer. Its process has ended, and the answer continues its pi session.
    Asking(Question),
    /// The try is set aside until the other work is done, with the question that it has asked, if any.
    Parked(Option<Question>),
    /// The try was running when its supervisor died, and waits for `queue retry`.
    Quarantined,
    /// The try's work has passed, and the lander cannot take it now.
    Passed(Landing),
    /// The lander has the try's work.
    Landing {
        landing: Landing,
        /// What the lander is doing with the work, in one line.
        activity: String,
        /// Whether the job has been told to cancel, and waits for the lander to give its work back.
        cancelled: bool,
    },
    /// The try is over: its job is no longer `Trying`, or a later try has taken its place.
    Closed,
}

/// The phase that a job, or its try, goes into.
#[derive(Clone, Debug)]
pub enum Transition {
    /// Moves the latest try to this phase. A job that had ended becomes `Trying` again.
    Try(TryPhase),
    /// Moves the job to this phase, and closes its latest try.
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
    /// How many model calls of this attempt have succeeded.
    #[serde(default)]
    pub turns: u32,
    /// How many of the job's instructions the attempt began with.
    #[serde(default)]
    pub instructions: usize,
    /// The number that the attempt gets as `PI_JOB_SLOT`.
    pub slot: u32,
    /// Whether pi is still there to be steered.
    pub pi_runs: bool,
    /// Whether the job has been told to cancel, and waits for this attempt to end.
    pub cancelled: bool,
    /// What the attempt is doing now, in one line.
    pub activity: Option<String>,
    /// Whether the attempt is well on its way to a stall limit.
    pub slow: bool,
    /// What the attempt needs from a person while its pi waits.
    pub waiting: Option<(WaitingFor, Question)>,
}

/// A failure that may be the provider's fault. It is kept until a probe shows whether the provider is down.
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
    /// Whether a try has already gone to the lander. If so, the next one to pass does not wait for the rest.
    pub has_picked: bool,
    /// Whether the job has been told to cancel, and waits for its tries to end.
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
    /// The commits that the lander has set out to put on the branch for this work. If the branch has one of them, the
    /// work has landed.
    pub intents: Vec<String>,
}

/// How, why and when a job failed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Failure {
    pub kind: FailureKind,
    pub reason: String,
    /// Whether the failure may go away by itself, so that it is retried if the `retry` table allows that.
    pub retryable: bool,
    pub at: Timestamp,
}

/// The manager's reviews of one failure so far.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Reviews {
    /// How many reviews have been sent to the manager. Each is counted before it is sent.
    pub sent: u32,
    /// Why the proposal from the last review was rejected.
    pub rejection: Option<String>,
}

impl Reviews {
    /// Whether the failure has had the two reviews that it may have.
    pub fn are_spent(&self) -> bool {
        self.sent >= 2
    }
}
