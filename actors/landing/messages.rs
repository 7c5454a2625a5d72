//! The landing actor's vocabulary.

use std::{ffi::OsString, path::PathBuf};

use actix::Message;
use tokio::sync::oneshot;

use super::commit_message::CommitMessage;
use crate::model::{CanaryRecord, CanaryResult, Check, JobId, QueueConfig};

/// A change for the branch.
#[derive(Clone, Debug, PartialEq, Message)]
#[rtype(result = "()")]
pub(crate) struct Candidate {
    /// Or the id that stands for an operation.
    pub job: JobId,
    /// The commits that we have set out to put on the branch for it.
    pub intents: Vec<String>,
    pub change: Change,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Change {
    Work(Box<JobWork>),
    /// Takes these commits back. They are oldest first.
    Revert {
        commits: Vec<String>,
        trailers: String,
    },
    Sync,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct JobWork {
    pub commit: String,
    pub branch: String,
    pub worktree: PathBuf,
    pub message: CommitMessage,
    /// Its own commands, for the canary: with their folder from the root, and their variables.
    pub commands: Vec<String>,
    pub folder: PathBuf,
    pub variables: Vec<(&'static str, OsString)>,
}

impl Candidate {
    pub(super) fn work(&self) -> Option<&JobWork> {
        if let Change::Work(work) = &self.change { Some(work) } else { None }
    }
}

/// The queue's commands from the next round on, and what is known of them.
#[derive(Message)]
#[rtype(result = "()")]
pub(crate) struct Reconfigure(pub QueueConfig, pub CanaryRecord);

/// Give a candidate back unlanded, or with none, all. One that the branch is about to take lands all the same.
#[derive(Message)]
#[rtype(result = "()")]
pub(crate) struct Withdraw(pub Option<JobId>);

/// Each candidate gets exactly one `Ended`.
#[derive(Debug, Message)]
#[rtype(result = "()")]
pub(crate) enum LanderUpdate {
    /// The branch is about to take these commits. It moves only once this is stored.
    Intent(Vec<(JobId, String)>, oneshot::Sender<crate::model::Result<()>>),
    Checking(Vec<JobId>, String),
    /// If it is `Blind`, every candidate is given back.
    Canary(JobId, CanaryResult),
    Ended(JobId, LandingResult),
    /// git itself failed. Every candidate is given back.
    Broken(String),
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum LandingResult {
    Landed(String),
    Conflict(Vec<PathBuf>),
    ChecksFailed(Vec<Check>),
    /// git cannot make such a commit, for this reason.
    Refused(String),
    Withdrawn,
}
