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

/// How a run ends whose last call has failed in this way.
fn end_after(failure: &Failure) -> End {
    let message = failure.message.clone();
    let kind = match failure.class {
        FailureClass::Quota => return End::OutOfQuota(message),
        FailureClass::Permanent | FailureClass::DeadLogin | FailureClass::Unknown => FailureKind::ProviderPermanent,
        FailureClass::RateLimit | FailureClass::Transient => FailureKind::ProviderTransient,
    };
    End::Judge(Ending::Broke(kind, message))
}

impl Run {
    /// Ends a run in which pi has nothing more to do, according to how its last call went.
    pub(super) fn settled(&mut self) {
        let last_stop_reason = self.last_turn.as_ref().map(|turn| turn.stop_reason);
        let end = if last_stop_reason == Some(StopReason::Aborted) {
            End::Judge(Ending::Broke(
                FailureKind::WorkerIncomplete,
                "pi aborted the run".to_owned(),
            ))
        } else if let Some(failure) = &self.failure {
            end_after(failure)
        } else {
            End::Judge(Ending::Settled)
        };
        self.end = Some(end);
        self.effects.push(Effect::End { settled: true });
    }

    /// Takes pi's exit, which is a failure unless the run has ended already.
    pub(in crate::worker) fn on_exit(&mut self, exit: &Exit) {
        self.charge(Usage::default(), CallOutcome::Abandoned, false);
        let (kind, when) = if self.has_begun_work {
            (FailureKind::WorkerIncomplete, "before it had finished")
        } else {
            (FailureKind::LaunchError, "at start-up")
        };
        let stderr = one_line(&tail(&exit.stderr_tail, 500), 600);
        let reason = format!("pi ended {when} ({}) {stderr}", exit.status);
        self.break_off(kind, reason.trim_end().to_owned());
    }

    /// Takes an order from the batch.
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
            Order::WindDown if self.is_worth_waiting_for() => {
                self.wind_down_by.get_or_insert(now + self.limits.grace.0);
            }
            Order::Interrupt | Order::WindDown => self.finish(End::Interrupted),
            Order::GoAhead => self.go_ahead(),
            Order::Steer(text) => self.effects.push(Effect::Send(Command::Steer(text))),
            Order::AnswerDialog(text) => {
                if let Some(command) = self.dialogs.answer(&text) {
                    self.effects.push(Effect::Send(command));
                }
            }
        }
    }

    /// Whether the run is amid work that has been paid for and will soon end. A shell call could go on for hours.
    fn is_worth_waiting_for(&self) -> bool {
        self.has_begun_work && self.phase() != Phase::Held && self.shell_calls.is_empty()
    }

    /// What the verdict needs to know of a run with this ending.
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
            self.decline_all_dialogs();
            self.effects.push(Effect::End { settled: false });
        }
    }
}
