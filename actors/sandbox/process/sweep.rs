//! Finds the processes that descend from an attempt, wherever they went, and ends them.

use std::{collections::HashSet, pin::pin, sync::Arc, time::Duration};

use futures_util::FutureExt;
use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};

use super::{Grace, ProcessTag, system};
use crate::blocking;

/// The pause between two looks through the machine's processes.
const POLL: Duration = Duration::from_millis(20);
/// The most rounds of SIGKILL. A process that is stuck in the kernel outlives them, and must not hold the batch up.
const MOST_KILL_ROUNDS: u32 = 100;

/// Ends every process with one of the tags: SIGTERM, the grace period, SIGKILL. Returns how many there were.
pub async fn sweep(tags: Vec<ProcessTag>, grace: &Grace) -> usize {
    let tags = Arc::new(tags);
    let mut grace_over = pin!(grace.over());
    let mut seen = HashSet::new();
    let mut kills = 0;
    while !tags.is_empty() && kills < MOST_KILL_ROUNDS {
        if kills > 0 || grace_over.as_mut().now_or_never().is_some() {
            kills += 1;
        }
        let tags = Arc::clone(&tags);
        let is_killing = kills > 0;
        let round = blocking(move || signal_tagged(&tags, seen, is_killing)).await;
        seen = round.seen;
        if !round.found_any {
            return seen.len();
        }
        tokio::time::sleep(POLL).await;
    }
    if kills == MOST_KILL_ROUNDS {
        tracing::warn!(?tags, "a process outlived SIGKILL");
    }
    seen.len()
}

/// What one look through the machine's processes found.
struct Round {
    /// Every process that this sweep has signalled so far.
    seen: HashSet<Pid>,
    found_any: bool,
}

/// Sends SIGKILL to every tagged process if `is_killing`, and otherwise SIGTERM to those not yet `seen`.
fn signal_tagged(tags: &[ProcessTag], mut seen: HashSet<Pid>, is_killing: bool) -> Round {
    let mut found_any = false;
    // Each is signalled the moment that it is proved ours.
    for process in system::tagged_processes(tags) {
        found_any = true;
        let is_new = seen.insert(process.pid);
        if is_killing {
            let _ = kill(process.pid, Signal::SIGKILL);
        } else if is_new {
            let _ = kill(process.pid, Signal::SIGTERM);
        }
    }
    Round { seen, found_any }
}

/// The processes that a sweep would end.
pub fn pids_with_tags(tags: &[ProcessTag]) -> Vec<Pid> {
    system::tagged_processes(tags).map(|process| process.pid).collect()
}

/// The CPU time that the processes with this tag have used, with that of the children that they have reaped.
pub async fn cpu_time(tag: ProcessTag) -> Duration {
    blocking(move || system::tagged_processes(&[tag]).map(|process| process.cpu).sum()).await
}
