//! Takes each record that pi prints, and passes it to the part of the run that it concerns.

use super::{Effect, OpenTool, Run, calls::outcome_of};
use crate::{
    adapters::pi::{Dialog, Failure, Record, StopReason, gauges},
    model::{FailureKind, Moment, Now, OnQuestion, Span, text::one_line},
    throttle::Reading,
    worker::{estimate::CallOutcome, thought::Thought},
};

impl Run {
    /// Takes one record of pi's output.
    pub(in crate::worker) fn on_record(&mut self, record: Record, now: Now) {
        self.count_received_bytes(&record);
        match &record {
            Record::Notice(text) => self.warn(format!("pi warns: {}", one_line(text, 600))),
            _ if self.end.is_some() => self.charge_for_a_late_call(&record, now),
            Record::Other => {}
            Record::ExtensionError(error) => self.warn(format!("an extension failed: {}", one_line(error, 300))),
            _ => {
                self.stall.sign_of_life(now.moment);
                self.follow(record, now);
            }
        }
    }

    /// Tells the estimator how much of the open call's reply has come.
    fn count_received_bytes(&mut self, record: &Record) {
        match record {
            Record::Admitted => self.estimator.received(0),
            Record::Streaming { bytes, .. } => self.estimator.received(*bytes),
            Record::CompactionEnded { summary_bytes, .. } if *summary_bytes > 0 => {
                self.estimator.received(*summary_bytes);
            }
            _ => {}
        }
    }

    /// Charges for a call that ends while pi is being stopped, since it was still paid for.
    fn charge_for_a_late_call(&mut self, record: &Record, now: Now) {
        match record {
            Record::MessageFinished(turn) => {
                let outcome = match turn.stop_reason {
                    StopReason::Error => {
                        let error = turn.error.as_deref().unwrap_or_default();
                        outcome_of(&Failure::from_text(error, now.at))
                    }
                    StopReason::Aborted => CallOutcome::Abandoned,
                    _ => CallOutcome::Answered,
                };
                self.charge(turn.usage, outcome, false);
            }
            Record::CompactionEnded {
                usage, summary_bytes, ..
            } if *summary_bytes > 0 => {
                self.charge(*usage, CallOutcome::Answered, false);
            }
            _ => {}
        }
    }

    /// Acts on a record of a run that has not ended.
    fn follow(&mut self, record: Record, now: Now) {
        match record {
            Record::Response { command, result } => self.on_response(&command, result.err(), now.moment),
            Record::TurnStarted => {
                self.begin_model_call("waiting for the model");
                // The limits are checked here as well as at the permit, for a provider that never asks for one.
                self.may_spend();
            }
            Record::CompactionStarted => self.begin_model_call("compacting its context"),
            Record::Admitted => self.effects.push(Effect::CallAdmitted),
            Record::Headers(headers) => {
                let reading = Reading::Gauges(gauges(&headers, now.at));
                self.effects.push(Effect::TellThrottle(reading));
            }
            Record::Streaming {
                thinking: Some(words), ..
            } => self.activity = self.thought.more(&words),
            Record::Streaming { .. } => "writing".clone_into(&mut self.activity),
            Record::MessageFinished(turn) => self.on_model_turn(turn, now),
            Record::CompactionEnded {
                usage,
                summary_bytes,
                error,
            } => {
                let failure = error.map(|error| Failure::from_text(&error, now.at));
                self.compacted(usage, summary_bytes > 0, failure, now.moment);
            }
            Record::ToolStarted {
                call,
                summary,
                signature,
                ..
            } => {
                self.activity.clone_from(&summary);
                let tool = OpenTool {
                    signature,
                    summary,
                    command: None,
                    began: now.moment,
                };
                self.tools.insert(call, tool);
            }
            Record::ToolEnded {
                call,
                failed,
                signature,
                usage,
                spilled,
                denials,
            } => {
                self.spend(usage, false);
                self.shell_calls.remove(&call);
                self.tool_ended(&call, signature, now.moment);
                self.effects.push(Effect::ToolEnded {
                    call,
                    failed,
                    spilled,
                    denials,
                });
            }
            // pi does not say when an extension withdraws a dialog, but a turn that ended waits for none.
            Record::TurnEnded => self.decline_all_dialogs(),
            Record::RetryWait(wait) => {
                self.stall.excuse(wait, now.moment);
                self.activity = format!("pi retries in {}", Span(wait));
            }
            Record::Dialog(dialog) => self.on_dialog(dialog, now.moment),
            Record::Ask { id, ask } => self.on_request(id, ask, now),
            Record::Settled => self.settled(),
            Record::ToolOutput | Record::ExtensionError(_) | Record::Notice(_) | Record::Other => {}
        }
    }

    /// Takes pi's response to one of our commands. `error` is there if pi has refused the command.
    fn on_response(&mut self, command: &str, error: Option<String>, now: Moment) {
        match (command, error) {
            ("prompt", None) => self.prompted_at = Some(now),
            ("prompt", Some(error)) => {
                self.break_off(FailureKind::LaunchError, format!("pi refused the prompt: {error}"));
            }
            (_, Some(error)) => self.warn(format!("pi refused {command}: {}", one_line(&error, 300))),
            (_, None) => {}
        }
    }

    /// Keeps an extension's dialog open for a person to answer, or declines it, as `worker.onQuestion` says.
    fn on_dialog(&mut self, dialog: Dialog, now: Moment) {
        if self.on_question == OnQuestion::Wait {
            self.dialogs.open(dialog, self.limits.dialog.0, now);
        } else {
            let text = one_line(&dialog.text, 200);
            self.warn(format!("a dialog was declined, as worker.onQuestion says: {text}"));
            self.decline(dialog);
        }
    }

    /// Notes that a turn or a compaction has begun. The first one shows that pi has done starting.
    fn begin_model_call(&mut self, activity: &str) {
        if !self.has_begun_work {
            self.has_begun_work = true;
            self.effects.push(Effect::StartedUp);
        }
        self.thought = Thought::default();
        activity.clone_into(&mut self.activity);
    }
}
