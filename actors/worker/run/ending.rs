//! Decides how a run ends: by settling, by pi's exit, by an order or by a fault.

use super::{Call, Effect, End, Run};
use crate::{
    acceptance::{Ending, RunEnd},
    adapters::pi::{Command, Exit, Failure, FailureClass, StopReason},
    model::{
        FailureKind, Moment, Usage,
        text::{one_line, tail},
    },
    worker::{Order, estimate::CallOutcome, stall::Phase},
};

impl Run {
    /// Ends a run in which pi has nothing more to do, according to how its last call went.
    pub(super) fn settled(&mut self) {
        let broke = |kind, reason: &str| End::Judge(Ending::Broke(kind, reason.to_owned()));
        let aborted = self
            .last_turn
            .as_ref()
            .is_some_and(|turn| turn.stop_reason == StopReason::Aborted);
        let end = match &self.failure {
            _ if aborted => broke(FailureKind::WorkerIncomplete, "pi aborted the run"),
            None => End::Judge(Ending::Settled),
            Some(Failure {
                class: FailureClass::Quota,
                message,
                ..
            }) => End::OutOfQuota(message.clone()),
            Some(Failure {
                class: FailureClass::Permanent | FailureClass::DeadLogin | FailureClass::Unknown,
                message,
                ..
            }) => broke(FailureKind::ProviderPermanent, message),
            Some(Failure { message, .. }) => broke(FailureKind::ProviderTransient, message),
        };
        self.end = Some(end);
        self.effects.push(Effect::End { settled: true });
    }

    pub(in crate::worker) fn on_exit(&mut self, exit: &Exit) {
        self.charge(Usage::default(), CallOutcome::Abandoned, false);
        let (kind, when) = if self.working {
            (FailureKind::WorkerIncomplete, "before it had finished")
        } else {
            (FailureKind::LaunchError, "at start-up")
        };
        let said = one_line(&tail(&exit.stderr_tail, 500), 600);
        self.break_off(
            kind,
            format!("pi ended {when} ({}) {said}", exit.status)
                .trim_end()
                .to_owned(),
        );
    }

    pub(in crate::worker) fn on_order(&mut self, order: Order, now: Moment) {
        match order {
            // A stop wins, even over a run that has ended.
            Order::Cancel => {
                self.finish(End::Interrupted);
                self.end = Some(End::Judge(Ending::Cancelled));
            }
            Order::Steer(_) if self.end.is_some() => {
                self.warn("a steering message came too late to reach the model".into())
            }
            _ if self.end.is_some() => {}
            Order::WindDown if self.working && self.phase() != Phase::Held && self.shells.is_empty() => {
                self.wind_down_by.get_or_insert(now + self.limits.grace.0);
            }
            Order::Interrupt | Order::WindDown => self.finish(End::Interrupted),
            Order::GoAhead => self.go_ahead(),
            Order::Steer(text) => self.effects.push(Effect::Send(Command::Steer(text))),
            Order::AnswerDialog(text) => self.effects.extend(self.dialogs.answer(&text).map(Effect::Send)),
        }
    }

    pub(in crate::worker) fn run_end(&self, ending: Ending) -> RunEnd {
        RunEnd {
            ending,
            last_turn: self.last_turn.clone(),
        }
    }

    /// Ends the run with a failure, unless it has ended already.
    pub(in crate::worker) fn break_off(&mut self, kind: FailureKind, reason: String) {
        self.finish(End::Judge(Ending::Broke(kind, reason)));
    }

    /// Ends the run and has pi stopped, unless the run has ended already.
    pub(super) fn finish(&mut self, end: End) {
        if self.end.is_none() {
            self.end = Some(end);
            self.call = Call::None;
            for dialog in self.dialogs.take_overdue(None) {
                self.decline(dialog);
            }
            self.effects.push(Effect::End { settled: false });
        }
    }
}
