//! What a job did in a git work tree, and when: the write audit's account of who could have changed a file.

use std::{collections::BTreeSet, path::PathBuf};

use serde::{Deserialize, Serialize};

use super::{BatchId, JobId};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Trace {
    pub batch: BatchId,
    pub job: JobId,
    pub attempt: u32,
    /// Counts within the attempt. A trace is stored when it opens, and again when it closes.
    pub number: u32,
    /// The work tree.
    pub root: PathBuf,
    pub act: Act,
    /// Milliseconds of the wall clock, which is the clock of file times.
    pub from: i64,
    pub to: i64,
}

impl Trace {
    /// The end of a trace that has not ended.
    pub(crate) const OPEN: i64 = i64::MAX;
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Act {
    /// The attempt ran, with these `allowedWritePaths` and `forbiddenWritePaths`.
    Run { cwd: PathBuf, paths: Vec<String>, forbidden: Vec<String> },
    /// A tool that can write anywhere was open.
    Shell,
    /// A worker that tells of none of its tools ran. It can write anywhere.
    Untold,
    /// A shell command put something in the background.
    Detached,
    /// The write or edit tool was open on this file.
    Write(PathBuf),
    /// The supervisor ran the job's acceptance commands.
    Checks,
    /// These tracked files were gone, and no others. A deleted file has no time of its own.
    Look(BTreeSet<PathBuf>),
}
