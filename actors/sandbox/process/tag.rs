//! The tag by which our processes are told from all others.

use std::{
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    time::Duration,
};

use crate::model::text::digest;

/// The proof that a process is ours: every descendant inherits the tag, and no other process has it. No pid is ever
/// stored, so none can be mistaken after it is reused.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ProcessTag {
    folder: PathBuf,
    stamp: u64,
}

impl ProcessTag {
    /// The variable that holds the tag's folder.
    pub(super) const VARIABLE: &str = "PI_JOB_MARK";

    /// The tag of the processes that belong to a folder, such as an attempt's.
    pub fn of(folder: &Path) -> Self {
        // The stamp stays below 2^62, so that it fits under a sandbox's lowered limit. The set bit keeps it from being
        // a small number, such as someone might choose for a real limit.
        let stamp = (digest(folder.as_os_str().as_bytes()) >> 2) | (1 << 40);
        Self {
            folder: folder.to_owned(),
            stamp,
        }
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// The tag as a large number. On Linux a process carries that number as its `RLIMIT_LOCKS`, which survives a
    /// cleared environment.
    #[cfg_attr(not(target_os = "linux"), expect(dead_code))]
    pub(super) fn stamp(&self) -> u64 {
        self.stamp
    }
}

/// A live process that carries one of our tags.
pub(super) struct TaggedProcess {
    pub pid: nix::unistd::Pid,
    /// The CPU time that the process has used. On Linux it includes that of the children that it has reaped.
    pub cpu: Duration,
}
