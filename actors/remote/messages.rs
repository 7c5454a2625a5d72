//! What passes between a supervisor and a host: small values through Temporal, and parcels through git.
//!
//! A change to any of it, or to a type that it holds, needs a new number in `protocol.rs`.

use std::{path::PathBuf, time::Duration};

use serde::{Deserialize, Serialize};

use crate::{
    adapters::{artifacts::AttemptDir, git::BranchWork},
    model::{BatchId, Usage},
    worker::{AttemptSpec, Headline, Outcome},
};

/// How often a host sends a heartbeat, and the relay reads it.
pub(super) const PULSE: Duration = Duration::from_secs(1);

/// What a host needs to begin. It travels in an envelope with the protocol's number.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct WorkflowInput {
    pub refs: Refs,
    /// The parcel with the [`StartManifest`].
    pub parcel: String,
    pub host_timeout: Duration,
    pub checkpoint: Duration,
}

/// The folder of one attempt's refs.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Refs(pub String);

impl Refs {
    pub(super) fn of_batch(batch: &BatchId) -> String {
        format!("refs/pi-actors/{batch}/")
    }

    pub(super) fn of(spec: &AttemptSpec) -> Self {
        Self(format!("{}{}@{}/", Self::of_batch(&spec.batch), spec.job, spec.number))
    }

    pub(super) fn attempt(&self) -> String {
        format!("{}attempt", self.0)
    }

    pub(super) fn order(&self, parcel: &str) -> String {
        format!("{}order-{parcel}", self.0)
    }
}

/// The manifest of the parcel that goes out, beside what the attempt inherits.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct StartManifest {
    /// Its tree starts at a commit.
    pub spec: AttemptSpec,
    /// The work on the job's branch, if it has any.
    pub earlier: Option<BranchWork>,
}

/// The manifest of a parcel that comes back, beside the attempt's files.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct ReturnManifest {
    pub beat: Beat,
    /// The job's work, if the job has begun.
    pub work: Option<BranchWork>,
    /// A checkpoint has none.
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

/// Those that come back with a checkpoint too.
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

/// How an attempt stands. It is all totals, so one that is missed or heard twice changes nothing.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Beat {
    /// Rises with each change.
    pub seq: u64,
    pub host: String,
    pub cwd: PathBuf,
    pub headline: Headline,
    /// A dialog can ask the same thing twice, so a new headline is told by this count.
    pub headlines: u64,
    /// By the job, in all its attempts.
    pub spent: Usage,
    pub turns: u32,
    /// How many model calls have asked for the batch's go-ahead.
    pub asks: u32,
    pub run_ended: bool,
    pub checkpoints: u32,
}

/// The one signal of an attempt's workflow. Both sides read these from its history.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[expect(clippy::large_enum_variant, reason = "few are held at a time")]
pub(super) enum Signal {
    /// From the host, where it cannot wait for the heartbeat to be read.
    Beat(Beat),
    /// For the call with this count.
    GoAhead(u32),
    WindDown,
    /// The parcel with an order that holds a person's text.
    Order(String),
}

/// What a workflow's history says.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Entry {
    /// A worker has run the workflow, so the attempt is on offer.
    Offered,
    Signal(Signal),
    CancelRequested,
    Ended(Ending),
}

#[derive(Clone, Debug, PartialEq)]
#[expect(clippy::large_enum_variant, reason = "few are held at a time")]
pub(super) enum Ending {
    /// The host is done with it, or it was cancelled before any took it.
    Returned,
    /// The host could not run it, or could not send it back.
    Failed(String),
    /// With the host's last heartbeat.
    TimedOut(Option<Beat>),
    /// Someone terminated the workflow, or the server no longer has it.
    Vanished,
    /// A supervisor with another protocol started it, so nothing that its host sends can be read. With the refusal.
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
