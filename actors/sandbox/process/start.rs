//! Starts a process in a session of its own, with its mark, and learns of its end.

use std::{
    ffi::OsString,
    io,
    os::{fd::OwnedFd, unix::process::ExitStatusExt},
    path::PathBuf,
    process::ExitStatus,
};

use nix::{errno::Errno, libc, unistd::Pid};

use super::{Environment, ProcessTag};

#[cfg(not(target_os = "linux"))]
use super::system::spawn;
#[cfg(target_os = "linux")]
use super::vfork::spawn;

pub(super) struct Start {
    pub program: OsString,
    pub arguments: Vec<OsString>,
    pub cwd: PathBuf,
    /// All that it has. The program is looked for on this `PATH`.
    pub env: Environment,
    #[cfg_attr(not(target_os = "linux"), expect(dead_code))]
    pub mark: ProcessTag,
    /// Stdin, stdout and stderr.
    pub streams: [OwnedFd; 3],
    /// Its stdin is to be its controlling terminal.
    pub in_a_terminal: bool,
}

impl Start {
    /// Blocks. On Linux the process is told to end when the calling *thread* does.
    ///
    /// A session of its own keeps Ctrl-C away: SIGINT makes pi die and leave its tool running, and stops git halfway.
    pub(super) fn spawn(self) -> io::Result<Pid> {
        spawn(self)
    }
}

/// Blocks until the child has ended, and leaves it to be reaped.
pub(super) fn await_end(child: Pid) {
    // SAFETY: the call only writes to `found`, which is plain data and outlives it.
    let wait = || unsafe {
        let mut found = std::mem::zeroed();
        libc::waitid(
            libc::P_PID,
            child.as_raw().cast_unsigned(),
            &raw mut found,
            libc::WEXITED | libc::WNOWAIT,
        )
    };
    while Errno::result(wait()) == Err(Errno::EINTR) {}
}

/// Nothing, while the child runs. Once it is reaped, its id may be another's.
pub(super) fn try_reap(child: Pid) -> Result<Option<ExitStatus>, Errno> {
    let mut status = 0;
    // SAFETY: the call only writes to `status`, which outlives it.
    let reaped = Errno::result(unsafe { libc::waitpid(child.as_raw(), &raw mut status, libc::WNOHANG) })?;
    Ok((reaped != 0).then(|| ExitStatus::from_raw(status)))
}

/// Blocks until the child has ended.
pub(super) fn reap(child: Pid) -> Result<ExitStatus, Errno> {
    await_end(child);
    try_reap(child)?.ok_or(Errno::ECHILD)
}
