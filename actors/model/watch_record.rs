//! What the store keeps of a watch: its status, and what its observer needs to go on from there.

use std::{collections::BTreeSet, fmt, path::PathBuf};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{BatchId, EpisodeKind, JobId, WatchSpec, WatchStatus};

/// The stored state of one watch.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct WatchRecord {
    pub status: WatchStatus,
    pub scope: Scope,
    pub spec: WatchSpec,
    pub target: Target,
    pub cursor: Cursor,
    /// A counter that rises with every stored change, so that a late copy never replaces a newer one.
    pub version: u64,
    /// A counter that rises when somebody asks for a look now.
    pub refreshes: u32,
    /// How many episodes and wakes it has had. Ids are made from it.
    pub serial: u32,
    /// The conditions that hold now, and have had their episode.
    pub spells: BTreeSet<EpisodeKind>,
    /// The time from which silence is counted.
    pub quiet_since: Timestamp,
    /// Whether the process that follows the watch has a `notify.command`.
    pub notifies: bool,
    /// The digest of the evidence that the classifier saw last.
    pub reviewed: u64,
    /// Whether the watch's batch or the settings have let it go, so that they may start it afresh.
    pub retired: bool,
    /// A success that must still last for `settle`: the time at which it will have, and what showed it.
    #[serde(default)]
    pub settling: Option<(Timestamp, String)>,
}

/// Whom a watch belongs to. Names are unique within one scope.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Scope {
    Project,
    Settings,
    Batch(BatchId),
    /// A pi session, by its id.
    Session(String),
}

impl fmt::Display for Scope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Project => f.write_str("project"),
            Self::Settings => f.write_str("settings"),
            Self::Batch(id) => write!(f, "batch:{id}"),
            Self::Session(id) => write!(f, "session:{id}"),
        }
    }
}

/// What a watch follows, with every name resolved.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Target {
    File(PathBuf),
    Command {
        script: String,
        cwd: PathBuf,
    },
    /// A batch, or one of its jobs.
    Run(BatchId, Option<JobId>),
    /// The keys of other watches.
    Members(Vec<String>),
}

/// How far a log has been read.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Cursor {
    /// The log's metadata at the last read.
    pub stamp: Option<Stamp>,
    pub offset: u64,
    /// Whether the offset is inside a line. That happens only with a very long line.
    pub mid_line: bool,
    /// A digest of the file's start and of what lies before the offset. It tells a rewritten file from a grown one.
    pub fingerprint: u64,
    /// A line that matched the pattern for success, and the offset up to which to look for a failure before believing
    /// it.
    pub success: Option<(String, u64)>,
}

/// The metadata of a file that show whether it has changed or been replaced.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stamp {
    pub inode: u64,
    pub length: u64,
    pub modified: Timestamp,
}
