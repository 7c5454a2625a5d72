//! The batch as a whole: when it waits, pauses or ends.

use super::{
    phase_kind::PhaseKind,
    state::{Core, Hold},
    vocabulary::Effect,
};
use crate::{
    model::{BatchState, Fact, HaltDetails, JobState, Now, PauseReason},
    worker::Order,
};

impl Core {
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
        let [succeeded, failed, cancelled] =
            [JobState::Success, JobState::Error, JobState::Aborted].map(|state| self.ledger.count(state));
        let failed = failed - self.schedule.count(PhaseKind::UnderReview);
        let total = self.ledger.count_all();
        let (fact, message): (fn(HaltDetails) -> Fact, _) =
            if self.are_all_jobs_settled() && self.batch().operations.is_empty() {
                let last_check = self.batch().last_check_failure.clone();
                let state = match (failed, cancelled) {
                    _ if last_check.is_some() => BatchState::Error,
                    _ if let Some(state) = self.state_by_the_goal() => state,
                    (0, 0) => BatchState::Success,
                    (0, _) => BatchState::Aborted,
                    _ => BatchState::Error,
                };
                let but = last_check
                    .as_ref()
                    .map(|failure| format!(", but {failure}"))
                    .unwrap_or_default();
                self.set_status(state, None, last_check);
                self.ledger.batch_mut().status.finished_at = Some(now.at);
                (
                    Fact::BatchFinished,
                    format!("{succeeded} of {total} jobs succeeded{but}"),
                )
            } else if let Some(state) = self.batch().held_by_user {
                self.hold_for_user(state);
                (Fact::BatchPaused, format!("the user {state} it"))
            } else if self.hold == Some(Hold::Interrupt) {
                self.set_status(BatchState::Interrupted, None, None);
                (Fact::BatchInterrupted, "interrupted; `resume` goes on from here".into())
            } else {
                let (reason, mut message) = self.why_paused();
                let raised = if reason == PauseReason::Budget {
                    super::budget_meter::suggested_budget(self.batch(), &self.setup.settings.budget)
                } else {
                    Vec::new()
                };
                message.extend(
                    raised
                        .first()
                        .map(|_| format!("; raise it with `resume --set {}`", raised.join(" --set "))),
                );
                self.set_status(BatchState::Paused, Some(reason), Some(message.clone()));
                self.ledger.batch_mut().status.suggested_budget = raised;
                (Fact::BatchPaused, message)
            };
        self.ledger
            .event(fact(HaltDetails::of(&self.batch().status)), None, &message, now.at);
    }

    fn why_paused(&self) -> (PauseReason, String) {
        let total = self.ledger.count_all();
        let blocked = self.ledger.count(JobState::Blocked);
        let is_held_back =
            self.has_other_work() || self.schedule.count(PhaseKind::Parked) > 0 || !self.batch().operations.is_empty();
        match (
            &self.hold,
            self.ledger
                .count(JobState::Quarantined)
                .max(self.schedule.count(PhaseKind::Quarantined).min(1)),
        ) {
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
