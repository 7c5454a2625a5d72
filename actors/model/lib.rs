//! Plain data that every layer shares. Nothing here does IO.

mod attempt;
mod batch_state;
mod batch_status;
mod budget;
mod cause;
mod command_health;
mod command_line;
mod config;
mod contract;
mod control;
mod defaults;
mod error;
mod event;
mod finding;
mod goal;
mod ids;
mod job;
mod job_phase;
mod job_record;
mod job_status;
mod models;
mod operation;
mod pinned_model;
mod proof;
mod record;
mod recovery;
pub mod redact;
mod report;
mod sandbox;
mod score;
pub mod secret;
mod service;
mod spending;
pub mod template;
mod temporal;
#[cfg(any(test, feature = "testing"))]
pub mod testing;
pub mod text;
mod units;
mod usage;
mod variant;
mod watch;
pub mod watch_episodes;
mod watch_record;
pub mod watch_semantic;
mod watch_spec;
mod watch_wakes;
mod written;

pub use attempt::{Attempt, Cause, Check, Lap, Phase, Question, Role, Step, StepKind, Verdict};
pub use batch_state::{BatchState, PauseReason};
pub use batch_status::{BatchStatus, Concurrency, RecoverySpend, ThrottleStatus};
pub use budget::{Budget, CostBudget, Estimate};
pub use cause::{FailureCause, group_by_cause, without_volatile_text};
pub use command_health::{CommandHealth, CommandResult, Diagnosis};
pub use command_line::CommandLine;
pub use config::*;
pub use contract::{Contract, JudgePart, PathKind, RequiredPath, ReviewClause};
pub use control::{
    Amendment, Control, ControlRefusal, FlagChecks, Instruction, InstructionKind, MarkedChange, Move, PlanSource,
    ReviewMark,
};
pub use defaults::DEFAULTS;
pub use error::{Error, ErrorCode, IoContext, Result};
pub use event::{Event, EventType, Fact, HaltDetails};
pub use finding::{Finding, Severity, Subject};
pub use goal::{FindingCount, FindingsGoal, GroupBy, Rounds, RuleCount};
pub use ids::{AttemptId, BatchId, JobId};
pub use job::{AfterMode, BestOf, JobKind, JobResult, JobSpec, Pick, RowTemplates, SharedPrefix};
pub use job_phase::{BestOfProgress, Failure, JobPhase, Landing, PossibleOutage, Reviews, Transition, TryPhase, Work};
pub use job_record::{JobRecord, Next, Try, TryRank};
pub use job_status::{FailureKind, JobState, JobStatus, WaitingFor};
pub use models::{JobModels, ModelTally, ProviderTrouble, RateLimitBucket, RateLimitKind, Weight};
pub use operation::{Operation, OperationKind};
pub use pinned_model::{PinnedModel, Thinking};
pub use proof::{CanaryRecord, CanaryResult, Claim, HeldWork, PassedWork, Proof, TestChanges, Warning, WarningKind};
pub use record::{BatchRecord, BatchSetup, Incident, Pilot, PlainSetup, QueueSetup};
pub use recovery::{Decision, Proposal, RepairLine};
pub use report::{
    Deliverable, DeliverableKind, Evidence, EvidenceKind, InternalRetry, JobReport, ReportData, ReportStatus,
};
pub use sandbox::{Destination, NetworkAccess, SandboxConfig, WantedMechanism};
pub use score::{Better, Measurements, Score, ScoreChange, ScoreClause, score_in};
pub use service::{Channel, DaySpend, Notify, ScheduleConfig, ServeConfig, ServiceTrouble, TrackerConfig};
pub use spending::{BudgetStatus, Sample};
pub use temporal::TemporalConfig;
pub use units::{Moment, Now, Size, Span};
pub use usage::Usage;
pub use variant::{Variant, Version};
pub use watch::{
    Episode, EpisodeKind, EpisodeState, Health, Response, ResultCard, Route, SemanticReview, Wake, WakeDelivery,
    WatchControl, WatchState, WatchStatus,
};
pub use watch_record::{Cursor, Scope, Stamp, Target, WatchRecord};
pub use watch_spec::{ReadyWhen, SemanticMode, WatchKind, WatchSpec, When};

/// The version of every JSON document that we print or write.
pub const SCHEMA_VERSION: u32 = 1;
