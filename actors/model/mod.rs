//! Plain data that every layer shares. Nothing here does IO.

mod amendment;
mod attempt;
mod budget;
mod built_in;
mod canary;
mod cause;
mod command_health;
mod config;
mod contract;
mod control;
mod destination;
mod error;
mod estimate;
mod event;
mod fact;
mod finding;
mod gauge;
mod ids;
mod instruction;
mod job;
mod job_phase;
mod job_record;
mod job_result;
mod json_name;
mod models;
mod operation;
mod phase;
mod proof;
mod record;
mod recovery;
pub(crate) mod redact;
mod report;
mod row_templates;
mod sandbox;
pub(crate) mod secret;
mod shared_start;
mod status;
mod step;
pub(crate) mod template;
mod temporal;
pub(crate) mod text;
mod units;
mod usage;
mod warning;
mod watch;
mod watch_record;
mod watch_spec;
mod written;

pub use attempt::{Attempt, Cause, Check, Role};
pub use budget::BudgetStatus;
pub use error::{Error, ErrorCode};
pub use estimate::Estimate;
pub use event::{Event, EventType};
pub use finding::{Finding, Severity, Subject};
pub use ids::{AttemptId, BatchId, JobId};
pub use models::{ModelTally, ProviderTrouble};
pub use phase::{Lap, Phase};
pub use proof::Proof;
pub use recovery::{Decision, Proposal, RepairLine};
pub use report::{
    Deliverable, DeliverableKind, Evidence, EvidenceKind, InternalRetry, JobReport, ReportData, ReportStatus,
};
pub use status::{
    BatchState, BatchStatus, Concurrency, FailureKind, JobState, JobStatus, PauseReason, RecoverySpend, ThrottleStatus,
    WaitingFor,
};
pub(crate) use step::{Step, StepKind};
pub use usage::Usage;

pub use watch::{
    Episode, EpisodeKind, EpisodeState, Health, Response, ResultCard, Route, SemanticReview, Wake, WakeDelivery,
    WatchControl, WatchState, WatchStatus,
};
pub use watch_spec::WatchKind;

pub(crate) use amendment::{Amendment, FlagChecks, PlanSource};
pub(crate) use attempt::{Question, Verdict};
pub(crate) use budget::Budget;
pub(crate) use built_in::DEFAULTS;
pub(crate) use canary::{CanaryRecord, CanaryResult};
pub(crate) use cause::{FailureCause, group_by_cause};
pub(crate) use command_health::{CommandHealth, CommandResult, Diagnosis};
pub(crate) use config::*;
pub(crate) use contract::{Contract, JudgePart, PathKind, RequiredPath, ReviewClause};
pub(crate) use control::{Control, ControlRefusal, Move};
pub(crate) use destination::Destination;
pub(crate) use error::{IoContext, Result};
pub(crate) use estimate::Sample;
pub(crate) use fact::{Fact, Halt};
pub(crate) use gauge::{Gauge, GaugeKind, Weight};
pub(crate) use instruction::{Instruction, InstructionKind};
pub(crate) use job::{AfterMode, BestOf, JobKind, JobSpec, Pick};
pub(crate) use job_phase::{Failure, JobPhase, Landing, Race, Reviews, Suspicion, Transition, TryPhase, Work};
pub(crate) use job_record::{JobRecord, Next, Try};
pub(crate) use job_result::JobResult;
pub(crate) use models::JobModels;
pub(crate) use operation::{Operation, OperationKind};
pub(crate) use proof::{Claim, HeldWork, PassedWork, TestChanges};
pub(crate) use record::{BatchRecord, BatchSetup, Incident, Pilot, PinnedModel, PlainSetup, QueueSetup};
pub(crate) use row_templates::RowTemplates;
pub(crate) use sandbox::{NetworkAccess, SandboxConfig, WantedMechanism};
pub(crate) use shared_start::SharedStart;
pub(crate) use temporal::TemporalConfig;
pub(crate) use units::{Moment, Now, Size, Span};
pub(crate) use warning::{Warning, WarningKind};
pub(crate) use watch_record::{Cursor, Scope, Stamp, Target, WatchRecord};
pub(crate) use watch_spec::{ReadyWhen, SemanticMode, WatchSpec, When};
pub(crate) use written::written_as;

/// The version of every JSON document that we print or write.
pub(crate) const SCHEMA_VERSION: u32 = 1;
