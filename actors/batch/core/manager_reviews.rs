//! Paces the manager's reviews: one at a time, with a backoff after one that fails, and one for a batch that is stuck.

use std::time::Duration;

use crate::model::Moment;

/// The wait before a review that has failed, or whose reply cannot be read, is repeated. It doubles up to three times.
const BACKOFF: Duration = Duration::from_secs(5);
/// How long a batch may start nothing before it counts as stuck. With work ready and nothing to wait for, a job starts
/// within milliseconds.
const NO_PROGRESS: Duration = Duration::from_secs(60);

/// The manager's review that is under way, and the timers that decide when the next may begin.
#[derive(Default)]
pub(super) struct ManagerReviews {
    under_way: Option<OpenReview>,
    /// The end of the backoff after a review that has failed.
    not_before: Moment,
    failures_in_a_row: u32,
    /// Since when the batch could have started a job, and has not.
    stuck_since: Option<Moment>,
}

/// A review that is under way, and those of its incidents that have had no accepted proposal yet.
pub(super) struct OpenReview {
    /// Each job, with the failure that the manager was shown.
    pub jobs: Vec<(usize, Option<String>)>,
    /// Whether the batch's own incident is among them.
    pub about_the_batch: bool,
}

impl ManagerReviews {
    pub(super) fn under_way(&self) -> Option<&OpenReview> {
        self.under_way.as_ref()
    }

    /// When the backoff ends, if one is running.
    pub(super) fn backoff_ends(&self, now: Moment) -> Option<Moment> {
        (now < self.not_before).then_some(self.not_before)
    }

    pub(super) fn begin(&mut self, review: OpenReview) {
        self.under_way = Some(review);
    }

    /// Ends the review that is under way, and returns it.
    pub(super) fn end(&mut self, has_failed: bool, now: Moment) -> Option<OpenReview> {
        let review = self.under_way.take()?;
        if has_failed {
            self.not_before = now + BACKOFF * 2u32.pow(self.failures_in_a_row.min(3));
            self.failures_in_a_row += 1;
        } else {
            self.failures_in_a_row = 0;
        }
        Some(review)
    }

    /// Takes whether the batch could start a job and does not. Returns whether that has been so for too long.
    pub(super) fn has_been_stuck_for_long(&mut self, is_stuck: bool, now: Moment) -> bool {
        if !is_stuck {
            self.stuck_since = None;
            return false;
        }
        now - *self.stuck_since.get_or_insert(now) >= NO_PROGRESS
    }
}
