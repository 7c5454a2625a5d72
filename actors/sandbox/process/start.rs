//! What the system is told in order to start one process.

use std::{collections::BTreeMap, ffi::OsString, os::fd::OwnedFd, path::PathBuf};

use super::tag::ProcessTag;

/// A process's variables, by name.
pub type Environment = BTreeMap<OsString, OsString>;

/// A process that is about to be started.
pub(super) struct Start {
    pub program: OsString,
    pub arguments: Vec<OsString>,
    pub cwd: PathBuf,
    /// All the variables that the process gets. The program is looked for on this `PATH`.
    pub env: Environment,
    #[cfg_attr(not(target_os = "linux"), expect(dead_code))]
    pub tag: ProcessTag,
    /// The process's stdin, stdout and stderr.
    pub streams: [OwnedFd; 3],
    /// Whether its stdin is to be its controlling terminal.
    pub in_a_terminal: bool,
}
