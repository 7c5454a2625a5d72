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
mod goal;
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
pub mod redact;
mod report;
mod review_mark;
mod row_templates;
mod sandbox;
mod score;
pub mod secret;
mod service;
mod shared_start;
mod status;
mod step;
pub mod template;
mod temporal;
#[cfg(any(test, feature = "testing"))]
pub mod testing;
pub mod text;
mod units;
mod usage;
mod variant;
mod volatile;
mod warning;
mod watch;
pub mod watch_episodes;
mod watch_record;
pub mod watch_semantic;
mod watch_spec;
mod watch_wakes;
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
pub use step::{Step, StepKind};
pub use usage::Usage;

pub use watch::{
    Episode, EpisodeKind, EpisodeState, Health, Response, ResultCard, Route, SemanticReview, Wake, WakeDelivery,
    WatchControl, WatchState, WatchStatus,
};
pub use watch_spec::WatchKind;

pub use amendment::{Amendment, FlagChecks, PlanSource};
pub use attempt::{Question, Verdict};
pub use budget::{Budget, CostBudget};
pub use built_in::DEFAULTS;
pub use canary::{CanaryRecord, CanaryResult};
pub use cause::{FailureCause, group_by_cause};
pub use command_health::{CommandHealth, CommandResult, Diagnosis};
pub use config::*;
pub use contract::{Contract, JudgePart, PathKind, RequiredPath, ReviewClause};
pub use control::{Control, ControlRefusal, Move};
pub use destination::Destination;
pub use error::{IoContext, Result};
pub use estimate::Sample;
pub use fact::{Fact, Halt};
pub use gauge::{Gauge, GaugeKind, Weight};
pub use goal::{FindingCount, FindingsGoal, GroupBy, Rounds, RuleCount};
pub use instruction::{Instruction, InstructionKind};
pub use job::{AfterMode, BestOf, JobKind, JobSpec, Pick};
pub use job_phase::{BestOfProgress, Failure, JobPhase, Landing, PossibleOutage, Reviews, Transition, TryPhase, Work};
pub use job_record::{JobRecord, Next, Try, TryRank};
pub use job_result::JobResult;
pub use models::JobModels;
pub use operation::{Operation, OperationKind};
pub use proof::{Claim, HeldWork, PassedWork, TestChanges};
pub use record::{BatchRecord, BatchSetup, Incident, Pilot, PinnedModel, PlainSetup, QueueSetup};
pub use review_mark::{MarkedChange, ReviewMark};
pub use row_templates::RowTemplates;
pub use sandbox::{NetworkAccess, SandboxConfig, WantedMechanism};
pub use score::{Better, Measurements, Score, ScoreChange, ScoreClause, score_in};
pub use service::{Channel, DaySpend, Notify, ScheduleConfig, ServeConfig, ServiceTrouble, TrackerConfig};
pub use shared_start::SharedStart;
pub use temporal::TemporalConfig;
pub use units::{Moment, Now, Size, Span};
pub use variant::{Variant, Version};
pub use volatile::without_volatile_text;
pub use warning::{Warning, WarningKind};
pub use watch_record::{Cursor, Scope, Stamp, Target, WatchRecord};
pub use watch_spec::{ReadyWhen, SemanticMode, WatchSpec, When};

/// The version of every JSON document that we print or write.
pub const SCHEMA_VERSION: u32 = 1;
