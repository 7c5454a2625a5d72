//! Slows the calls to a model down while every one of them fails.
//!
//! A server that is down refuses at once, so a small window alone would still let every job spend its retries within
//! seconds. A call that waits in line spends nothing, and its pi is ready the moment that the model is back.

use std::time::Duration;

use crate::model::Moment;

/// How many calls in a row must fail before the model counts as down. That is more than pi makes for one request.
const FAILURES_THAT_MEAN_AN_OUTAGE: u32 = 5;
const FIRST_REST: Duration = Duration::from_millis(250);
/// The longest time between two calls during an outage, and so the longest that its end goes unnoticed.
const LONGEST_REST: Duration = Duration::from_secs(4);

/// Counts one model's transient failures, and says when its next call may go.
#[derive(Default)]
pub(super) struct OutageGuard {
    failures_in_a_row: u32,
    /// When the first of those failures came.
    failing_since: Moment,
    /// The moment before which the model gets no call.
    rests_until: Moment,
}

impl OutageGuard {
    pub(super) fn next_call(&self) -> Moment {
        self.rests_until
    }

    /// Notes a transient failure. Returns whether the model counts as down. `jitter` is from 0 to 1.
    pub(super) fn note_failure(&mut self, jitter: f64, now: Moment) -> bool {
        if self.failures_in_a_row == 0 {
            self.failing_since = now;
        }
        self.failures_in_a_row += 1;
        let Some(further_failures) = self.failures_in_a_row.checked_sub(FAILURES_THAT_MEAN_AN_OUTAGE) else {
            return false;
        };
        let rest = (FIRST_REST * 2u32.pow(further_failures.min(10))).min(LONGEST_REST);
        self.rests_until = now + rest.mul_f64(0.5 + jitter / 2.0);
        true
    }

    /// Notes a call that has succeeded. Returns whether that ends an outage. A call that began before the failures did
    /// says nothing about them.
    pub(super) fn note_success(&mut self, began: Moment) -> bool {
        if began < self.failing_since {
            return false;
        }
        let was_down = self.failures_in_a_row >= FAILURES_THAT_MEAN_AN_OUTAGE;
        *self = Self::default();
        was_down
    }
}
