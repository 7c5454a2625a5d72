//! Answers what our extension inside pi asks, before a call, before a tool and at the end of a turn.

use super::{Call, Effect, End, OpenTool, Run, calls::end_of};
use crate::{
    adapters::{
        pi::{Ask, Command, Failure, FailureClass, Reply},
        prompts::Prompt,
    },
    model::{FailureKind, Moment, Now},
    worker::loops::{self, ToolCall},
};

impl Run {
    /// Takes a request of the extension's. pi waits until it gets a reply with the same `id`, or is stopped.
    pub(super) fn on_request(&mut self, id: String, ask: Ask, now: Now) {
        match ask {
            Ask::Permit(request) => {
                if self.may_spend() {
                    self.estimator.asked(request);
                    self.call = Call::Asked(id);
                }
            }
            Ask::Failed(facts) => {
                let failure = Failure::read(&facts, now.at);
                let reply = match failure.class {
                    FailureClass::RateLimit => Reply::Again(String::new()),
                    _ if self.is_a_probe => Reply::End(String::new()),
                    FailureClass::Quota | FailureClass::DeadLogin => Reply::End(String::new()),
                    FailureClass::Permanent if facts.would_be_retried() => Reply::End(String::new()),
                    _ => Reply::GO,
                };
                self.call_ended(end_of(&failure), now.moment);
                self.reported_failure = Some(failure);
                self.effects.push(Effect::Send(Command::Reply(id, reply)));
            }
            Ask::CompactionFailed => {
                let last_failure = self.failure.as_ref();
                if last_failure.is_some_and(|failure| failure.class == FailureClass::RateLimit) {
                    self.effects.push(Effect::ReplyAgain(id, Prompt::CompactAgain));
                } else {
                    self.effects.push(Effect::Send(Command::Reply(id, Reply::GO)));
                }
            }
            Ask::TurnEnded => match self.loops.turn_ended(self.limits.repeats) {
                Some(loops::Finding::Warn) => self.effects.push(Effect::ReplyAgain(id, Prompt::Loop)),
                Some(loops::Finding::End(reason)) => self.break_off(FailureKind::WorkerStalled, reason),
                None => self.effects.push(Effect::Send(Command::Reply(id, Reply::GO))),
            },
            // A write or a report finishes what the last call paid for. A shell call could go on for hours.
            Ask::Tool { path: None, .. } if self.wind_down_by.is_some() => self.finish(End::Interrupted),
            Ask::Tool {
                ref call,
                path: None,
                ref command,
                ..
            } => {
                if let Some(tool) = self.tools.get_mut(call) {
                    tool.command.clone_from(command);
                }
                self.shell_calls.insert(call.clone());
                self.effects.push(Effect::Consult(id, ask));
            }
            Ask::Tool { .. }
            | Ask::Read { .. }
            | Ask::Mask { .. }
            | Ask::Report { .. }
            | Ask::Settle
            | Ask::Classifier { .. } => self.effects.push(Effect::Consult(id, ask)),
        }
    }

    /// Closes a tool call, and counts it in the search for loops.
    pub(super) fn tool_ended(&mut self, call: &str, result_digest: u64, now: Moment) {
        let Some(OpenTool {
            signature,
            summary,
            command,
            began,
        }) = self.tools.remove(call)
        else {
            return;
        };
        let is_polling = loops::is_polling(command.as_ref().unwrap_or(&summary), now - began);
        self.loops.call_ended(ToolCall {
            signature: signature ^ result_digest.rotate_left(1),
            summary,
            is_polling,
        });
    }
}
