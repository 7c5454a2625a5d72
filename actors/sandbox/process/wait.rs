//! Waits for a child process to end, and reaps it.

use std::{os::unix::process::ExitStatusExt, process::ExitStatus};

use nix::{errno::Errno, libc, unistd::Pid};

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

/// Blocks until the child has ended, and returns its status. From then on its id may be another process's.
pub(super) fn reap(child: Pid) -> Result<ExitStatus, Errno> {
    await_end(child);
    let mut status = 0;
    // SAFETY: the call only writes to `status`, which outlives it.
    match Errno::result(unsafe { libc::waitpid(child.as_raw(), &raw mut status, libc::WNOHANG) })? {
        0 => Err(Errno::ECHILD),
        _ => Ok(ExitStatus::from_raw(status)),
    }
}
