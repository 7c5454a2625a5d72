//! What passes between a supervisor and a host: small values through Temporal, and parcels through git.
//!
//! A *parcel* is a git commit that holds a manifest and some files, and is named by its commit id. A *beat* is a host's
//! report of how an attempt stands.
//!
//! A change to any of it, or to a type that it holds, needs a new number in `protocol.rs`.

use std::{path::PathBuf, time::Duration};

use serde::{Deserialize, Serialize};

use super::protocol::PROTOCOL;
use crate::{
    adapters::{artifacts::AttemptDir, git::BranchWork},
    landing::CheckOrder,
    model::{BatchId, Limits, SandboxConfig, TemporalConfig, Usage},
    throttle::{CallEnd, Caller, Reading},
    worker::{AttemptSpec, Headline, Outcome},
};

/// How often a host sends a heartbeat, and the relay reads it.
pub(super) const PULSE: Duration = Duration::from_secs(1);

/// What a host needs to begin an attempt, or a run of a queue's checks.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct WorkflowInput {
    protocol: u32,
    pub refs: Refs,
    /// The parcel with the [`StartManifest`] or the [`CheckManifest`].
    pub parcel: String,
    /// How long the host may send no heartbeat before it counts as lost.
    pub host_timeout: Duration,
    /// The time between checkpoints, in which the host sends back the session and the work so far.
    pub checkpoint: Duration,
}

impl WorkflowInput {
    pub(super) fn new(refs: Refs, parcel: String, config: &TemporalConfig) -> Self {
        Self {
            protocol: PROTOCOL,
            refs,
            parcel,
            host_timeout: config.host_timeout.0,
            checkpoint: config.checkpoint.0,
        }
    }
}

/// The folder of one attempt's refs.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Refs(pub String);

impl Refs {
    /// The folder that holds the refs of all of a batch's attempts.
    pub(super) fn of_batch(batch: &BatchId) -> String {
        format!("refs/pi-actors/{batch}/")
    }

    pub(super) fn of(spec: &AttemptSpec) -> Self {
        Self(format!("{}{}@{}/", Self::of_batch(&spec.batch), spec.job, spec.number))
    }

    /// The ref that points at the attempt's newest parcel.
    pub(super) fn attempt(&self) -> String {
        format!("{}attempt", self.0)
    }

    /// The ref that carries the parcel of one order.
    pub(super) fn order(&self, parcel: &str) -> String {
        format!("{}order-{parcel}", self.0)
    }
}

/// The manifest of the parcel that goes out, beside what the attempt inherits.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct StartManifest {
    /// The attempt's spec, whose tree starts at a commit.
    pub spec: AttemptSpec,
    /// The work on the job's branch, if it has any.
    pub earlier: Option<BranchWork>,
}

/// The manifest of a parcel that asks for a run of a queue's checks. The one that comes back is what that run gives.
#[derive(Serialize, Deserialize)]
pub(super) struct CheckManifest {
    pub order: CheckOrder,
    pub limits: Limits,
    /// The batch's sandbox, which can only tighten the host's.
    pub sandbox: SandboxConfig,
    /// The names in the batch's `worker.env`. Their values are the host's own.
    pub variables: Vec<String>,
}

/// The manifest of a parcel that comes back, beside the attempt's files.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct ReturnManifest {
    pub beat: Beat,
    /// The job's work, if the job has begun.
    pub work: Option<BranchWork>,
    /// The attempt's outcome, or `None` in a checkpoint.
    pub outcome: Option<Outcome>,
}

/// The files of an attempt that come back with its result.
pub(super) fn artifacts(folder: &AttemptDir) -> Vec<PathBuf> {
    let logs = [
        folder.system_prompt(),
        folder.report_tool(),
        folder.inputs(),
        folder.stdout(),
        folder.stderr(),
    ];
    [&progress(folder)[..], &logs, &[folder.change()]].concat()
}

/// The files of an attempt that come back with each checkpoint, and with its result too.
pub(super) fn progress(folder: &AttemptDir) -> Vec<PathBuf> {
    vec![
        folder.session(),
        folder.notes(),
        folder.report(),
        folder.settled(),
        folder.prompt(),
        folder.activity(),
    ]
}

/// A host's report of how an attempt stands, which it sends with each heartbeat. It is all totals, so one that is
/// missed or heard twice changes nothing.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Beat {
    /// A number that rises with each change.
    pub seq: u64,
    pub host: String,
    pub cwd: PathBuf,
    /// What the attempt is doing now, as the job's status shows it.
    pub headline: Headline,
    /// How many headlines there have been. A dialog can ask the same thing twice, so this is how a new one is
    /// recognized.
    pub headlines: u64,
    /// What this attempt has spent.
    pub spent: Usage,
    /// How many turns the job has had, in all its attempts.
    pub turns: u32,
    /// How many model calls have asked for the batch's go-ahead.
    pub asks: u32,
    /// The last two of those calls, if the throttle is on. One beat may be the first to tell both of a call's end and
    /// of the next call.
    pub calls: Vec<MeteredCall>,
    /// Whether pi's run has ended, so that no more model calls will come.
    pub run_ended: bool,
    /// How many checkpoints the host has pushed.
    pub checkpoints: u32,
}

/// All that the supervisor's throttle is to know of one model call on a host.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct MeteredCall {
    /// The call's place among those that have asked for a go-ahead, from 1.
    pub number: u32,
    pub caller: Caller,
    /// Whether the provider has taken the call.
    pub is_admitted: bool,
    /// What the call has shown of the provider's limits and of the tokens that it used, oldest first.
    pub readings: Vec<Reading>,
    /// How the call ended, once it has.
    pub end: Option<CallEnd>,
}

/// The one signal of an attempt's workflow. Both sides read these from its history.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[expect(clippy::large_enum_variant, reason = "few are held at a time")]
pub(super) enum Signal {
    /// A beat that the host sends when it cannot wait for its heartbeat to be read.
    Beat(Beat),
    /// The throttle's permit and the batch's go-ahead for the model call with this number.
    GoAhead(u32),
    /// The throttle has given up on the model call with this number.
    GiveUp(u32),
    WindDown,
    /// The parcel with an order that holds a person's text.
    Order(String),
}

/// What a workflow's history says.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Entry {
    /// Some host has run the workflow's first step, so the attempt is on offer.
    Offered,
    Signal(Signal),
    CancelRequested,
    Ended(Ending),
}

/// How an attempt's workflow ended.
#[derive(Clone, Debug, PartialEq)]
#[expect(clippy::large_enum_variant, reason = "few are held at a time")]
pub(super) enum Ending {
    /// The host is done with the attempt, or it was cancelled before any host took it.
    Returned,
    /// The host could not run the attempt, or could not send it back. This holds the error's message.
    Failed(String),
    /// The host's heartbeats stopped. This holds the last one.
    TimedOut(Option<Beat>),
    /// Someone terminated the workflow, or the server no longer has it.
    Vanished,
    /// A supervisor with another protocol started the attempt, so nothing that its host sends can be read. This holds
    /// the message that says so.
    OtherProtocol(String),
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_change_that_a_reviewer_saw_comes_back() {
        let folder = AttemptDir("batch/a/attempt-1".into());
        assert!(artifacts(&folder).contains(&folder.change()));
    }
}
