//! A queue's last check. Trees share build output, which can be stale, so before the batch ends its checks run once on
//! the tip with none.

use super::{phase_kind::PhaseKind, state::Core};
use crate::model::{JobState, Operation, OperationKind};

impl Core {
    /// Makes the last check due again. It is called whenever the branch or its checks have changed.
    pub(super) fn outdate_the_last_check(&mut self) {
        let has_checks = self.setup.queue.is_some() && !self.setup.settings.queue.checks.is_empty();
        let batch = self.ledger.batch_mut();
        batch.needs_last_check = has_checks;
        batch.last_check_failure = None;
    }

    /// Whether every job has ended for good.
    pub(super) fn are_all_jobs_settled(&self) -> bool {
        let ended = [JobState::Success, JobState::Error, JobState::Aborted].map(|state| self.ledger.count(state));
        ended.iter().sum::<usize>() == self.ledger.count_all() && self.schedule.count(PhaseKind::UnderReview) == 0
    }

    pub(super) fn add_the_last_check_if_due(&mut self) {
        if self.batch().needs_last_check && self.batch().operations.is_empty() && self.are_all_jobs_settled() {
            self.ledger
                .batch_mut()
                .operations
                .push(Operation::new(OperationKind::LastCheck));
        }
    }

    /// Records the result of the last check. `failure` says which checks failed, if any did.
    pub(super) fn on_last_check_ended(&mut self, failure: Option<String>) {
        let failure = failure.map(|checks| {
            format!("the branch fails its checks in a tree with no build output, and its base does not: {checks}")
        });
        let batch = self.ledger.batch_mut();
        batch.needs_last_check = false;
        batch.last_check_failure = failure;
    }
}
