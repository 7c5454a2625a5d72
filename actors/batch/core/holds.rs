//! The batch as a whole: when it waits, pauses or ends.

use super::{
    budget_meter::suggested_budget,
    phase_kind::PhaseKind,
    state::{Core, Hold},
    vocabulary::Effect,
};
use crate::{
    model::{BatchState, Fact, HaltDetails, JobState, Now, PauseReason},
    worker::Order,
};

impl Core {
    /// Sets the batch's state, and clears what belonged to the last one.
    pub(super) fn set_status(&mut self, state: BatchState, reason: Option<PauseReason>, message: Option<String>) {
        let status = &mut self.ledger.batch_mut().status;
        status.status = state;
        status.reason = reason;
        status.message = message;
        status.resume_at = None;
        status.finished_at = None;
        status.suggested_budget.clear();
    }

    /// Sets the batch running again, with an event that says why.
    pub(super) fn resume_running(&mut self, why: &str, now: Now) {
        self.set_status(BatchState::Running, None, None);
        self.ledger.event(Fact::BatchResumed {}, None, why, now.at);
    }

    /// Tells the user what the batch waits for, in an event and in its status.
    pub(super) fn announce_wait(&mut self, why: String, now: Now) {
        self.ledger
            .event(Fact::BatchWaiting { reason: None }, None, &why, now.at);
        self.ledger.batch_mut().status.message = Some(why);
    }

    /// Ends all that is under way, and keeps its work.
    pub(super) fn halt(&mut self, hold: Hold) {
        if self.hold != Some(Hold::Interrupt) {
            self.hold = Some(hold);
        }
        self.order_all(&Order::Interrupt);
        self.act(Effect::Withdraw(None));
        self.act(Effect::StopReview);
    }

    /// Starts nothing more. The batch is paused once its running jobs have ended.
    pub(super) fn pause(&mut self, reason: PauseReason, message: String, now: Now) {
        if self.hold.is_none() {
            if self.schedule.count(PhaseKind::Working) > 0 && self.schedule.has_work() {
                self.announce_wait(format!("starting nothing more: {message}"), now);
            }
            self.hold = Some(Hold::Pause(reason, message));
        }
    }

    /// Holds the batch as `Paused` or `Stopped` until `queue start`. The hold is stored, so it outlasts this owner.
    pub(super) fn hold_for_user(&mut self, state: BatchState) {
        self.ledger.batch_mut().held_by_user = Some(state);
        self.set_status(
            state,
            Some(PauseReason::User),
            Some("only `queue start` lets it go on".into()),
        );
        if !matches!(self.hold, Some(Hold::Interrupt | Hold::Restart)) {
            self.hold = Some(Hold::User(state));
        }
    }

    /// Gives this order to every attempt that is under way.
    pub(super) fn order_all(&mut self, order: &Order) {
        let working = self.schedule.jobs(PhaseKind::Working);
        self.effects
            .actions
            .extend(working.map(|job| Effect::Order(job, order.clone())));
    }

    /// Gives up the batch once nothing is under way, and records whether it has finished, is paused or was interrupted.
    pub(super) fn let_go(&mut self, now: Now) {
        if self.hold == Some(Hold::Restart) {
            return self.act(Effect::Restart);
        }
        self.act(Effect::LetGo);
        if self.status().has_ended() {
            return;
        }
        self.note_large_changes();
        if self.are_all_jobs_settled() && self.batch().operations.is_empty() {
            self.record_the_end(now);
        } else if let Some(state) = self.batch().held_by_user {
            self.hold_for_user(state);
            self.announce_halt(Fact::BatchPaused, &format!("the user {state} it"), now);
        } else if self.hold == Some(Hold::Interrupt) {
            self.set_status(BatchState::Interrupted, None, None);
            self.announce_halt(Fact::BatchInterrupted, "interrupted; `resume` goes on from here", now);
        } else {
            self.record_the_pause(now);
        }
    }

    /// Ends a batch whose jobs have all ended, in the state that they and its last check have earned.
    fn record_the_end(&mut self, now: Now) {
        let succeeded = self.ledger.count(JobState::Success);
        let total = self.ledger.count_all();
        let last_check_failure = self.batch().last_check_failure.clone();

        let state = if last_check_failure.is_some() {
            BatchState::Error
        } else if let Some(state) = self.state_by_the_goal() {
            state
        } else if self.ledger.count(JobState::Error) > 0 {
            BatchState::Error
        } else if self.ledger.count(JobState::Aborted) > 0 {
            BatchState::Aborted
        } else {
            BatchState::Success
        };
        let message = match &last_check_failure {
            Some(failure) => format!("{succeeded} of {total} jobs succeeded, but {failure}"),
            None => format!("{succeeded} of {total} jobs succeeded"),
        };

        self.set_status(state, None, last_check_failure);
        self.ledger.batch_mut().status.finished_at = Some(now.at);
        self.announce_halt(Fact::BatchFinished, &message, now);
    }

    /// Pauses a batch that cannot go on by itself. If its budget is spent, the message suggests a larger one.
    fn record_the_pause(&mut self, now: Now) {
        let (reason, mut message) = self.why_paused();
        let mut raised = Vec::new();
        if reason == PauseReason::Budget {
            raised = suggested_budget(self.batch(), &self.setup.settings.budget);
        }
        if !raised.is_empty() {
            message = format!("{message}; raise it with `resume --set {}`", raised.join(" --set "));
        }

        self.set_status(BatchState::Paused, Some(reason), Some(message.clone()));
        self.ledger.batch_mut().status.suggested_budget = raised;
        self.announce_halt(Fact::BatchPaused, &message, now);
    }

    /// Adds the owner's last event. `fact` is the variant that is to carry how the batch stands.
    fn announce_halt(&mut self, fact: fn(HaltDetails) -> Fact, message: &str, now: Now) {
        let details = HaltDetails::of(&self.batch().status);
        self.ledger.event(fact(details), None, message, now.at);
    }

    /// Why a batch with unfinished jobs cannot go on, with the message for the user.
    fn why_paused(&self) -> (PauseReason, String) {
        let total = self.ledger.count_all();
        let blocked = self.ledger.count(JobState::Blocked);
        let is_held_back =
            self.has_other_work() || self.schedule.count(PhaseKind::Parked) > 0 || !self.batch().operations.is_empty();
        let mut quarantined = self.ledger.count(JobState::Quarantined);
        // The ledger counts no tries, and a try may be quarantined while its job is in another state.
        if quarantined == 0 && self.schedule.count(PhaseKind::Quarantined) > 0 {
            quarantined = 1;
        }

        match (&self.hold, quarantined) {
            (Some(Hold::Pause(reason, message)), _) if is_held_back => (*reason, message.clone()),
            (_, 0) => (
                PauseReason::Blocked,
                format!("{blocked} of {total} jobs wait for an answer"),
            ),
            (_, quarantined) => (
                PauseReason::Quarantined,
                format!(
                    "{quarantined} of {total} jobs were running when their supervisor died; their worktrees are as they left them"
                ),
            ),
        }
    }
}
