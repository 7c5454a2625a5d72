//! Plain data that every layer shares. Nothing here does IO.

mod attempt;
mod config;
mod contract;
mod control;
mod error;
mod event;
mod ids;
mod job;
mod record;
mod recovery;
mod report;
mod status;
pub(crate) mod template;
pub(crate) mod text;
mod trace;
mod units;

pub use attempt::{Attempt, Cause, Check};
pub use error::{Error, ErrorCode};
pub use event::{Event, EventType};
pub use ids::{AttemptId, BatchId, JobId};
pub use recovery::{Decision, Proposal, RepairLine};
pub use report::{Deliverable, DeliverableKind, Evidence, EvidenceKind, InternalRetry, JobReport, ReportStatus};
pub use status::{
    BatchState, BatchStatus, Concurrency, FailureKind, JobState, JobStatus, PauseReason, RecoverySpend, ThrottleStatus,
    Usage, WaitingFor,
};

pub(crate) use attempt::{Question, Verdict};
pub(crate) use config::*;
pub(crate) use contract::{Contract, PathKind, RequiredPath};
pub(crate) use control::{Control, Move};
pub(crate) use error::{IoContext, Result};
pub(crate) use job::{AfterMode, JobKind, JobSpec};
pub(crate) use record::{BatchRecord, BatchSetup, JobRecord, Landing, Next, PinnedModel, QueueSetup};
pub(crate) use recovery::Incident;
pub(crate) use trace::{Act, Trace};
pub(crate) use units::{Moment, Now, Size, Span};

/// The version of every JSON document that we print or write.
pub(crate) const SCHEMA_VERSION: u32 = 1;
