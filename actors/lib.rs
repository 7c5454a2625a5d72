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

mod acceptance;
mod adapters;
mod batch;
mod checkout;
mod client;
mod landing;
mod manager;
mod model;
mod plan;
mod remote;
mod report;
mod root;
mod runtime;
mod serve;
mod shell;
mod supervisor;
#[cfg(test)]
mod testing;
mod throttle;
mod watcher;
mod worker;

pub use adapters::{
    jev::Consent,
    pi::{PI_VERSION, TranscriptEntry, install_pi, pi_is_usable},
    serve::ServeInfo,
};
pub use checkout::Undone;
pub use client::{CleanOptions, Cleaned, Client, Delivery, Feed, JobDetail, QueueControl, Reply};
pub use manager::{FailedJob, Proposer, Review};
pub use model::{
    Attempt, AttemptId, BatchId, BatchState, BatchStatus, Cause, Check, Concurrency, Decision, Deliverable,
    DeliverableKind, Episode, EpisodeKind, EpisodeState, Error, ErrorCode, Event, EventType, Evidence, EvidenceKind,
    FailureKind, Health, InternalRetry, JobId, JobReport, JobState, JobStatus, PauseReason, Proposal, RecoverySpend,
    RepairLine, ReportStatus, Response, ResultCard, Route, SemanticReview, ThrottleStatus, Usage, WaitingFor, Wake,
    WakeDelivery, WatchControl, WatchKind, WatchState, WatchStatus,
    text::{one_line, printable},
};
pub use model::{BudgetStatus, Finding, Lap, Phase, Severity, Subject};
pub use plan::{ExpandedPlan, Overrides, Plan, Rerun, Settings, Watch};
pub use remote::Worker;
pub use report::ReportFormat;
pub use root::Extension;
pub use runtime::{Handle, Runtime, Serving};
pub use serve::ServeMode;
