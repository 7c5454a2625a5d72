//! A supervision runtime for fleets of [pi](https://github.com/earendil-works/pi) coding agents.
//!
//! # How it works
//!
//! A [`Plan`] lists jobs, each a prompt and a contract. A [`Runtime`] runs a supervisor actor, which starts a batch
//! actor for each plan, which has a worker actor started for each attempt at a job. A worker owns one pi process.
//! When pi is done, the worker checks the contract itself: what the model claims decides nothing.
//!
//! Every change is committed to SQLite before it is acted on. So a batch survives the death of its supervisor, and
//! a [`Client`] in any process can look at it and control it.
//!
//! ```no_run
//! use pi_actors::{Plan, Runtime, Settings};
//!
//! # fn main() -> Result<(), pi_actors::Error> {
//! let runtime = Runtime::start(Settings::new(".")?)?;
//! let handle = runtime.handle();
//! let plan = Plan::from_toml(
//!     r#"
//!     [[jobs]]
//!     prompt = "Write a README."
//!     acceptance = { requiredPaths = ["README.md"] }
//!     "#,
//! )?;
//! // In async code, `.await` in place of `.wait()`.
//! let batch = handle.submit(plan).wait()?;
//! for job in handle.wait(&batch).wait()?.jobs {
//!     println!("{}: {}", job.id, job.status);
//! }
//! # Ok(())
//! # }
//! ```

#![warn(missing_docs)]

mod acceptance;
mod api;
mod batch;
mod checkout;
mod confinement;
mod input;
mod judge;
mod landing;
mod manager;
mod outbox;
mod plan;
mod proxy;
mod remote;
mod report;
mod serve;
mod settings;
mod shell;
mod supervisor;
#[cfg(test)]
mod testing;
mod throttle;
mod tree;
mod watcher;
mod web;
mod worker;

// The command line's own, which may change in any release.
#[doc(hidden)]
pub use adapters::jev::Consent;
#[doc(hidden)]
pub use adapters::pi::PI_VERSION;
pub use adapters::pi::TranscriptEntry;
#[doc(hidden)]
pub use adapters::pi::install_pi;
#[doc(hidden)]
pub use adapters::pi::pi_is_usable;
#[doc(hidden)]
pub use adapters::serve::ServeInfo;
#[doc(hidden)]
pub use api::client::CleanOptions;
#[doc(hidden)]
pub use api::client::Cleaned;
pub use api::{
    client::{
        Amended, Applied, Client, Delivery, Feed, Feedback, Imported, JobDetail, PublishOptions, Published,
        PublishedBranch, QueueControl, Reply, RequestPreview, TranscriptReader,
    },
    root::Extension,
    runtime::{Handle, Runtime, Serving},
};
pub use checkout::{Patch, Undone};
pub use input::Watch;
pub use manager::{FailedJob, Proposer, Review};
#[doc(hidden)]
pub use model::BudgetStatus;
#[doc(hidden)]
pub use model::Finding;
#[doc(hidden)]
pub use model::Severity;
#[doc(hidden)]
pub use model::Subject;
pub use model::{
    Attempt, AttemptId, BatchId, BatchState, BatchStatus, Cause, Check, Concurrency, DaySpend, Decision, Deliverable,
    DeliverableKind, Episode, EpisodeKind, EpisodeState, Error, ErrorCode, Estimate, Event, EventType, Evidence,
    EvidenceKind, FailureKind, FindingCount, Health, InternalRetry, JobId, JobReport, JobState, JobStatus, Lap,
    ModelTally, PauseReason, Phase, Proof, Proposal, ProviderTrouble, RecoverySpend, RepairLine, ReportData,
    ReportStatus, Response, ResultCard, Role, Route, RuleCount, Score, SemanticReview, ServiceTrouble, ThrottleStatus,
    Usage, WaitingFor, Wake, WakeDelivery, WatchControl, WatchKind, WatchState, WatchStatus,
    text::{one_line, printable},
};
use pi_actors_adapters as adapters;
use pi_actors_findings as findings;
use pi_actors_model as model;
#[doc(hidden)]
pub use plan::ExpandedPlan;
pub use plan::{Plan, Rerun};
#[doc(hidden)]
pub use remote::Worker;
pub use report::{FailureGroup, NextStep, ReportFormat, ResultsFormat, Triage};
pub use serve::ServeMode;
#[doc(hidden)]
pub use settings::SettingsChanges;
pub use settings::{Overrides, Settings, UntrustedSetting};
pub use web::{ResumeRequest, WebPage};
