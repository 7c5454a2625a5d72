//! Finds the processes that descend from an attempt, wherever they went, and ends them.

use std::{
    collections::HashSet,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    pin::pin,
    sync::Arc,
    time::Duration,
};

use futures_util::FutureExt;
use nix::sys::signal::{Signal, kill};

use super::{Grace, system};
use crate::{blocking, model::text::digest};

/// The proof that a process is ours: every descendant inherits it, and no other process has it. No pid is ever
/// stored, so none can be mistaken after it is reused.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ProcessTag {
    folder: PathBuf,
    stamp: u64,
}

impl ProcessTag {
    pub(super) const VARIABLE: &str = "PI_JOB_MARK";

    pub fn of(folder: &Path) -> Self {
        Self {
            folder: folder.to_owned(),
            stamp: digest(folder.as_os_str().as_bytes()) >> 2 | 1 << 40,
        }
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// The mark as a large number, for where the system has a better place than the environment.
    #[cfg_attr(not(target_os = "linux"), expect(dead_code))]
    pub(super) fn stamp(&self) -> u64 {
        self.stamp
    }
}

const POLL: Duration = Duration::from_millis(20);
/// A process stuck in the kernel outlives SIGKILL. It must not hold the batch up.
const KILLS: u32 = 100;

/// Ends every process with one of the marks: SIGTERM, the grace period, SIGKILL. Returns how many there were.
pub async fn sweep(marks: Vec<ProcessTag>, grace: &Grace) -> usize {
    let marks = Arc::new(marks);
    let mut grace_over = pin!(grace.over());
    let mut seen = HashSet::new();
    let mut kills = 0;
    while !marks.is_empty() && kills < KILLS {
        if kills > 0 || grace_over.as_mut().now_or_never().is_some() {
            kills += 1;
        }
        let marks = Arc::clone(&marks);
        let any;
        (seen, any) = blocking(move || {
            // Each is signalled the moment that it is proved ours.
            let found = system::marked(&marks).inspect(|process| {
                if seen.insert(process.pid) || kills > 0 {
                    let _ = kill(process.pid, if kills > 0 { Signal::SIGKILL } else { Signal::SIGTERM });
                }
            });
            let any = found.count() > 0;
            (seen, any)
        })
        .await;
        if !any {
            return seen.len();
        }
        tokio::time::sleep(POLL).await;
    }
    if kills == KILLS {
        tracing::warn!(?marks, "a process outlived SIGKILL");
    }
    seen.len()
}

/// The processes that a sweep would end.
pub fn pids_with_tags(marks: &[ProcessTag]) -> Vec<nix::unistd::Pid> {
    system::marked(marks).map(|process| process.pid).collect()
}

/// The CPU time that the marked processes, and the children that they have reaped, have used.
pub async fn cpu_time(mark: ProcessTag) -> Duration {
    blocking(move || system::marked(&[mark]).map(|process| process.cpu).sum()).await
}

pub(super) struct Marked {
    pub pid: nix::unistd::Pid,
    pub cpu: Duration,
}
