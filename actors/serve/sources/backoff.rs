//! Spaces the tries at something that keeps failing.

use std::time::{Duration, Instant};

const SHORTEST_WAIT: Duration = Duration::from_secs(2);
const LONGEST_WAIT: Duration = Duration::from_secs(15 * 60);

/// The wait before the next try, which is half as long as the failures have lasted so far. A default backoff has had no
/// failure.
#[derive(Debug, Default)]
pub(in crate::serve) struct Backoff {
    first_failure: Option<Instant>,
    next_try: Option<Instant>,
}

impl Backoff {
    /// Records a failure, and sets the time of the next try.
    pub(in crate::serve) fn fail(&mut self) {
        let so_far = self.first_failure.get_or_insert_with(Instant::now).elapsed();
        self.next_try = Some(Instant::now() + (so_far / 2).clamp(SHORTEST_WAIT, LONGEST_WAIT));
    }

    /// Whether the next try is due.
    pub(in crate::serve) fn is_over(&self) -> bool {
        self.next_try.is_none_or(|next_try| next_try <= Instant::now())
    }

    pub(in crate::serve) fn has_failed(&self) -> bool {
        self.first_failure.is_some()
    }
}
