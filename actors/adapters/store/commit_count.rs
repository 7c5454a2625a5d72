//! Counts this process's commits, for those who wait for the next.

use std::{
    sync::{Condvar, Mutex, PoisonError},
    time::Duration,
};

/// The number of commits so far, with a way to wait for the next.
#[derive(Default)]
pub(super) struct CommitCount {
    count: Mutex<u64>,
    signal: Condvar,
}

impl CommitCount {
    /// Counts a commit, and wakes all who wait.
    pub(super) fn announce(&self) {
        *self.count.lock().unwrap_or_else(PoisonError::into_inner) += 1;
        self.signal.notify_all();
    }

    /// Waits until the count differs from `seen`, and returns it. It is still `seen` if the time ran out.
    pub(super) fn wait_past(&self, seen: u64, limit: Duration) -> u64 {
        let count = self.count.lock().unwrap_or_else(PoisonError::into_inner);
        let waited = self.signal.wait_timeout_while(count, limit, |count| *count == seen);
        *waited.unwrap_or_else(PoisonError::into_inner).0
    }
}
