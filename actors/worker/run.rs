//! Follows one run of pi, record by record, and decides what to say back and when it is over.

use std::{
    collections::{HashMap, HashSet},
    path::PathBuf,
    time::Duration,
};

use super::{
    AttemptSpec, Headline, Order, Update,
    dialogs::Dialogs,
    estimate::{CallOutcome, Estimator},
    loops::{self, Loops, ToolCall},
    stall::{Finding, Phase, StallClock},
    thought::Thought,
};
use crate::{
    acceptance::{Ending, RunEnd},
    adapters::{
        pi::{
            Ask, Command, Dialog, DialogAnswer, Exit, Failure, FailureClass, Record, Reply, StopReason, Turn, gauges,
        },
        prompts::Prompt,
    },
    model::{
        FailureKind, Limits, Moment, Now, OnQuestion, Question, Role, Span, ThrottleConfig, Usage, WaitingFor,
        text::{one_line, tail},
    },
    throttle::{Answer, CallEnd, Caller, NextTry, Reading, Refusals},
};

const FIRST_TURN: Duration = Duration::from_secs(5);

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Effect {
    Send(Command),
    Tell(Update),
    /// The child has done starting, so the next one may.
    Up,
    AskPermit(Caller),
    CallAdmitted,
    TellThrottle(Reading),
    ReturnPermit(CallEnd),
    /// Answers the extension's request with this text for the model.
    ReplyAgain(String, Prompt),
    /// A question about the contract, which the worker answers.
    Consult(String, Ask),
    ToolEnded {
        call: String,
        failed: bool,
        spilled: Option<PathBuf>,
        denials: Vec<String>,
    },
    SampleCpu,
    /// The run is over. A pi that has settled may leave by itself; any other is stopped.
    End {
        settled: bool,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum End {
    Judge(Ending),
    Interrupted,
    OutOfQuota(String),
}

/// A model call, by the id of the extension's request while that waits for its reply.
#[derive(Clone, Debug, PartialEq)]
enum Call {
    None,
    /// It waits out a rate limit, if it has met one.
    Asked(String),
    AwaitingPermit(String),
    AwaitingGoAhead(String),
    InFlight,
}

struct OpenTool {
    signature: u64,
    summary: String,
    command: Option<String>,
    began: Moment,
}

pub(super) struct Run {
    limits: Limits,
    on_question: OnQuestion,
    throttle: ThrottleConfig,
    budgeted: bool,
    /// A probe asks once, so pi's own retries are not waited for.
    is_a_probe: bool,
    prefix: u64,
    /// By the job, in all its attempts.
    spent: Usage,
    turns: u32,
    stall: StallClock,
    launched: bool,
    prompted_at: Option<Moment>,
    working: bool,
    call: Call,
    refusals: Refusals,
    random: fastrand::Rng,
    estimator: Estimator,
    tools: HashMap<String, OpenTool>,
    /// Those of them that may go on for long.
    shells: HashSet<String>,
    loops: Loops,
    dialogs: Dialogs,
    activity: String,
    thought: Thought,
    wind_down_by: Option<Moment>,
    effects: Vec<Effect>,
    /// What the extension said of a failed call, whose message is still to come.
    told: Option<Failure>,
    pub last_turn: Option<Turn>,
    /// Of the last call, if it failed.
    pub failure: Option<Failure>,
    pub warnings: Vec<String>,
    pub end: Option<End>,
}

impl Run {
    pub(super) fn new(spec: &AttemptSpec, now: Moment) -> Self {
        Self {
            limits: spec.limits,
            on_question: spec.on_question,
            throttle: spec.throttle,
            budgeted: spec.budgeted,
            is_a_probe: spec.role == Role::Probe,
            prefix: spec.prefix(),
            spent: spec.spent,
            turns: spec.turns,
            stall: StallClock::new(spec.limits, now),
            launched: false,
            prompted_at: None,
            working: false,
            call: Call::None,
            refusals: Refusals::default(),
            random: fastrand::Rng::new(),
            estimator: Estimator::default(),
            tools: HashMap::new(),
            shells: HashSet::new(),
            loops: Loops::default(),
            dialogs: Dialogs::default(),
            activity: "starting".into(),
            thought: Thought::default(),
            wind_down_by: None,
            effects: Vec::new(),
            told: None,
            last_turn: None,
            failure: None,
            warnings: Vec::new(),
            end: None,
        }
    }

    /// A queue's `setup` has a limit of its own, so the attempt's clocks start here.
    pub(super) fn launched(&mut self, now: Moment) {
        (self.launched, self.stall) = (true, StallClock::new(self.limits, now));
    }

    pub(super) fn on_record(&mut self, record: Record, now: Now) {
        match record {
            Record::Admitted => self.estimator.received(0),
            Record::Streaming { bytes, .. }
            | Record::CompactionEnded {
                summary_bytes: bytes @ 1..,
                ..
            } => self.estimator.received(bytes),
            _ => {}
        }
        match &record {
            // A call that ends while pi is being stopped was still paid for.
            Record::Said(turn) if self.end.is_some() => {
                let outcome = match turn.stop_reason {
                    StopReason::Error => {
                        outcome_of(&Failure::from_text(turn.error.as_deref().unwrap_or_default(), now.at))
                    }
                    StopReason::Aborted => CallOutcome::Abandoned,
                    _ => CallOutcome::Answered,
                };
                self.charge(turn.usage, outcome, false)
            }
            Record::CompactionEnded {
                usage,
                summary_bytes: 1..,
                ..
            } if self.end.is_some() => self.charge(*usage, CallOutcome::Answered, false),
            Record::Notice(text) => self.warn(format!("pi warns: {}", one_line(text, 600))),
            _ if self.end.is_some() => {}
            Record::Other => {}
            Record::ExtensionError(error) => self.warn(format!("an extension failed: {}", one_line(error, 300))),
            _ => {
                self.stall.sign_of_life(now.moment);
                self.follow(record, now);
            }
        }
    }

    fn follow(&mut self, record: Record, now: Now) {
        match record {
            Record::Response { command, result: Ok(_) } if command == "prompt" => self.prompted_at = Some(now.moment),
            Record::Response {
                command,
                result: Err(error),
            } if command == "prompt" => {
                self.break_off(FailureKind::LaunchError, format!("pi refused the prompt: {error}"));
            }
            Record::Response {
                command,
                result: Err(error),
            } => self.warn(format!("pi refused {command}: {}", one_line(&error, 300))),
            Record::TurnStarted => {
                self.begin("waiting for the model");
                // As at the permit, for a provider that never asks for one.
                self.may_spend();
            }
            Record::CompactionStarted => self.begin("compacting its context"),
            Record::Admitted => self.effects.push(Effect::CallAdmitted),
            Record::Headers(headers) => self
                .effects
                .push(Effect::TellThrottle(Reading::Gauges(gauges(&headers, now.at)))),
            Record::Streaming {
                thinking: Some(words), ..
            } => self.activity = self.thought.more(&words),
            Record::Streaming { .. } => "writing".clone_into(&mut self.activity),
            Record::Said(turn) => self.said(turn, now),
            Record::CompactionEnded {
                usage,
                summary_bytes,
                error,
            } => self.compacted(
                usage,
                summary_bytes > 0,
                error.map(|error| Failure::from_text(&error, now.at)),
                now.moment,
            ),
            Record::ToolStarted {
                call,
                summary,
                signature,
                ..
            } => {
                self.activity.clone_from(&summary);
                self.tools.insert(
                    call,
                    OpenTool {
                        signature,
                        summary,
                        command: None,
                        began: now.moment,
                    },
                );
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
                self.shells.remove(&call);
                self.tool_ended(&call, signature, now.moment);
                self.effects.push(Effect::ToolEnded {
                    call,
                    failed,
                    spilled,
                    denials,
                });
            }
            // pi does not say when an extension withdraws a dialog, but a turn that ended waits for none.
            Record::TurnEnded => self
                .dialogs
                .take_overdue(None)
                .into_iter()
                .for_each(|dialog| self.decline(dialog)),
            Record::RetryWait(wait) => {
                self.stall.excuse(wait, now.moment);
                self.activity = format!("pi retries in {}", Span(wait));
            }
            Record::Dialog(dialog) if self.on_question == OnQuestion::Wait => {
                self.dialogs.open(dialog, self.limits.dialog.0, now.moment)
            }
            Record::Dialog(dialog) => {
                self.warn(format!(
                    "a dialog was declined, as worker.onQuestion says: {}",
                    one_line(&dialog.text, 200)
                ));
                self.decline(dialog);
            }
            Record::Ask { id, ask } => self.asked(id, ask, now),
            Record::Settled => self.settled(),
            Record::Response { .. }
            | Record::ToolOutput
            | Record::ExtensionError(_)
            | Record::Notice(_)
            | Record::Other => {}
        }
    }

    fn begin(&mut self, activity: &str) {
        if !std::mem::replace(&mut self.working, true) {
            self.effects.push(Effect::Up);
        }
        self.thought = Thought::default();
        activity.clone_into(&mut self.activity);
    }

    fn may_spend(&mut self) -> bool {
        if let Some(limit) = self.limits.allowance().reached(self.spent, self.turns) {
            self.finish(End::Judge(Ending::Limit(format!(
                "the job reached {limit} after {} turns and {}",
                self.turns, self.spent
            ))));
        } else if self.wind_down_by.is_some() {
            self.finish(End::Interrupted);
        }
        self.end.is_none()
    }

    fn asked(&mut self, id: String, ask: Ask, now: Now) {
        match ask {
            Ask::Permit(_) if !self.may_spend() => {}
            Ask::Permit(request) => {
                self.estimator.asked(request);
                self.call = Call::Asked(id);
            }
            Ask::Failed(facts) => {
                let failure = Failure::read(&facts, now.at);
                let reply = match failure.class {
                    _ if self.is_a_probe => Reply::End(String::new()),
                    FailureClass::RateLimit => Reply::Again(String::new()),
                    FailureClass::Quota | FailureClass::DeadLogin => Reply::End(String::new()),
                    FailureClass::Permanent if facts.would_be_retried() => Reply::End(String::new()),
                    _ => Reply::GO,
                };
                self.call_ended(end_of(&failure), now.moment);
                self.told = Some(failure);
                self.effects.push(Effect::Send(Command::Reply(id, reply)));
            }
            Ask::CompactionFailed => self.effects.push(match self.failure {
                Some(Failure {
                    class: FailureClass::RateLimit,
                    ..
                }) => Effect::ReplyAgain(id, Prompt::CompactAgain),
                _ => Effect::Send(Command::Reply(id, Reply::GO)),
            }),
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
                self.tools
                    .get_mut(call)
                    .into_iter()
                    .for_each(|tool| tool.command.clone_from(command));
                self.shells.insert(call.clone());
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

    fn call_when_due(&mut self, now: Moment) {
        let Call::Asked(id) = self.call.clone() else { return };
        let caller = Caller {
            turns: self.turns,
            failing_since: self.refusals.failing_since,
            ..self.estimator.caller(self.prefix)
        };
        match self.refusals.next_try(self.throttle.give_up_after.0, now) {
            NextTry::WaitUntil(_) => {}
            NextTry::GiveUp => self.give_up(),
            // With the throttle off, a call still waits for the first of its siblings to fill the cache.
            NextTry::Now if self.throttle.enabled || caller.prefix.is_some() && !self.is_a_probe => {
                self.call = Call::AwaitingPermit(id);

                self.effects.push(Effect::AskPermit(caller));
            }
            NextTry::Now => self.permitted(id),
        }
    }

    pub(super) fn on_permit(&mut self, answer: Answer) {
        let Call::AwaitingPermit(id) = self.call.clone() else {
            return;
        };
        match answer {
            Answer::GaveUp => self.give_up(),
            Answer::Granted => self.permitted(id),
        }
    }

    fn give_up(&mut self) {
        // It may have been held back on account of others, and never refused itself.
        let Failure { message, .. } = self.failure.get_or_insert_with(|| Failure {
            class: FailureClass::RateLimit,
            message: "the provider kept asking for a wait".into(),
            status: None,
            wait: None,
        });
        let reason = format!(
            "no call got through for throttle.giveUpAfter ({}): {message}",
            self.throttle.give_up_after
        );
        self.break_off(FailureKind::ProviderTransient, reason);
    }

    /// The batch's go-ahead comes last, and after its commit, so that no call slips out on old figures.
    fn permitted(&mut self, id: String) {
        self.call = Call::AwaitingGoAhead(id);
        if self.budgeted {
            self.effects.push(Effect::Tell(Update::MayCall))
        } else {
            self.go_ahead()
        }
    }

    fn go_ahead(&mut self) {
        if let Call::AwaitingGoAhead(id) = self.call.clone() {
            self.call = Call::InFlight;
            self.effects.push(Effect::Send(Command::Reply(id, Reply::GO)));
        }
    }

    fn call_ended(&mut self, end: CallEnd, now: Moment) {
        self.refusals.note(end, self.random.f64(), now);
        self.call = Call::None;
        self.effects.push(Effect::ReturnPermit(end));
    }

    fn said(&mut self, turn: Turn, now: Now) {
        let answered = !matches!(turn.stop_reason, StopReason::Error | StopReason::Aborted);
        self.effects.extend(
            self.estimator
                .weight(turn.usage)
                .map(|weight| Effect::TellThrottle(Reading::Used(weight))),
        );
        // The extension has told us more than the text does, and the call ended then.
        let failure = self.told.take().filter(|_| !answered).or_else(|| {
            let failure = (!answered).then(|| Failure::from_text(turn.error.as_deref().unwrap_or_default(), now.at));
            self.call_ended(failure.as_ref().map_or(CallEnd::Succeeded, end_of), now.moment);
            failure
        });
        let outcome = match turn.stop_reason {
            StopReason::Aborted => CallOutcome::Abandoned,
            _ => failure.as_ref().map_or(CallOutcome::Answered, outcome_of),
        };
        self.charge(turn.usage, outcome, answered);
        (self.failure, self.last_turn) = (failure, Some(turn));
    }

    fn compacted(&mut self, usage: Usage, has_summary: bool, failure: Option<Failure>, now: Moment) {
        let (end, outcome) = match &failure {
            Some(failure) => (end_of(failure), outcome_of(failure)),
            None if has_summary => (CallEnd::Succeeded, CallOutcome::Answered),
            None => (CallEnd::Neutral, CallOutcome::Abandoned),
        };
        self.call_ended(end, now);
        self.charge(usage, outcome, false);
        let is_the_providers = |failure: &Failure| match failure.class {
            FailureClass::RateLimit | FailureClass::Quota | FailureClass::DeadLogin | FailureClass::Transient => true,
            // Without a status, it is pi's own word on the summary.
            FailureClass::Unknown => failure.status.is_some(),
            FailureClass::Permanent => false,
        };
        // The call that it was to make room for has failed, and would not have but for the provider's trouble.
        if let Some((last, trouble)) = self.failure.as_mut().zip(failure.filter(is_the_providers)) {
            *last = trouble;
        }
    }

    fn charge(&mut self, reported: Usage, outcome: CallOutcome, turn: bool) {
        let usage = self.estimator.close(reported, outcome);
        self.spend(usage, turn);
    }

    fn spend(&mut self, usage: Usage, turn: bool) {
        if turn || usage != Usage::default() {
            self.spent += usage;
            self.turns += u32::from(turn);
            self.effects.push(Effect::Tell(Update::Spent { usage, turn }));
        }
    }

    fn tool_ended(&mut self, call: &str, result: u64, now: Moment) {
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
            signature: signature ^ result.rotate_left(1),
            summary,
            is_polling,
        });
    }

    fn settled(&mut self) {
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

    pub(super) fn on_exit(&mut self, exit: &Exit) {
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

    pub(super) fn on_order(&mut self, order: Order, now: Moment) {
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

    pub(super) fn on_cpu(&mut self, used: Duration, now: Moment) {
        self.stall.cpu(used, now);
    }

    /// Lets time pass, and hands over what is to be done. Call it after each input, and at the deadline.
    #[must_use]
    pub(super) fn advance(&mut self, now: Moment) -> Vec<Effect> {
        for dialog in self.dialogs.take_overdue(Some(now)) {
            self.warn(format!(
                "a dialog was cancelled, since no one answered it: {}",
                one_line(&dialog.text, 200)
            ));
            self.decline(dialog);
        }
        if self.wind_down_by.is_some_and(|by| by <= now) {
            self.finish(End::Interrupted);
        }
        self.call_when_due(now);
        if self.end.is_none() {
            self.stall.enter(self.phase(), now);
            match self.stall.check(now) {
                Some(Finding::SampleCpu) => self.effects.push(Effect::SampleCpu),
                Some(Finding::Stalled(kind, reason)) if self.tools.is_empty() => self.break_off(kind, reason),
                Some(Finding::Stalled(kind, reason)) => self.break_off(kind, format!("{reason}: {}", self.activity)),
                None => {}
            }
        }
        std::mem::take(&mut self.effects)
    }

    pub(super) fn deadline(&self, now: Moment) -> Option<Moment> {
        let first_turn = self.first_turn_due().filter(|due| *due > now);
        let next_try = match self.refusals.next_try(self.throttle.give_up_after.0, now) {
            NextTry::WaitUntil(then) => Some(then),
            NextTry::Now | NextTry::GiveUp => None,
        };
        [
            self.stall.deadline(now),
            self.dialogs.deadline(),
            self.wind_down_by,
            first_turn,
            next_try,
        ]
        .into_iter()
        .flatten()
        .min()
        .filter(|_| self.end.is_none())
    }

    fn first_turn_due(&self) -> Option<Moment> {
        Some(self.prompted_at? + FIRST_TURN).filter(|_| !self.working)
    }

    pub(super) fn phase(&self) -> Phase {
        match self.call {
            Call::Asked(_) | Call::AwaitingPermit(_) | Call::AwaitingGoAhead(_) => Phase::Held,
            _ if !self.launched || !self.dialogs.is_empty() => Phase::Held,
            _ if !self.working => Phase::Starting,
            _ if self.tools.is_empty() => Phase::AwaitingModel,
            _ => Phase::RunningTool,
        }
    }

    pub(super) fn headline(&self, now: Moment) -> Headline {
        if self.end.is_some() {
            return Headline {
                activity: "finishing".into(),
                ..Headline::default()
            };
        }
        let no_turn = self
            .first_turn_due()
            .filter(|due| *due <= now)
            .map(|_| Question::new("pi took the prompt, and has begun no turn".into(), Vec::new()));
        let waiting = self
            .dialogs
            .question()
            .map(|question| (WaitingFor::Dialog, question))
            .or(no_turn.map(|question| (WaitingFor::FirstPrompt, question)));
        let activity = match self.call {
            Call::Asked(_) => "waiting out a rate limit",
            Call::AwaitingPermit(_) => "waiting for a permit",
            _ => &self.activity,
        };
        Headline {
            activity: activity.to_owned(),
            slow: self.stall.is_slow(now),
            waiting,
        }
    }

    pub(super) fn run_end(&self, ending: Ending) -> RunEnd {
        RunEnd {
            ending,
            last_turn: self.last_turn.clone(),
        }
    }

    pub(super) fn break_off(&mut self, kind: FailureKind, reason: String) {
        self.finish(End::Judge(Ending::Broke(kind, reason)));
    }

    fn finish(&mut self, end: End) {
        if self.end.is_none() {
            (self.end, self.call) = (Some(end), Call::None);
            self.dialogs
                .take_overdue(None)
                .into_iter()
                .for_each(|dialog| self.decline(dialog));
            self.effects.push(Effect::End { settled: false });
        }
    }

    fn decline(&mut self, dialog: Dialog) {
        self.effects
            .push(Effect::Send(Command::Answer(dialog.id, DialogAnswer::Cancelled)));
    }

    fn warn(&mut self, warning: String) {
        if self.warnings.len() < 20 && !self.warnings.contains(&warning) {
            self.warnings.push(warning);
        }
    }
}

fn end_of(failure: &Failure) -> CallEnd {
    match failure.class {
        FailureClass::RateLimit => CallEnd::RateLimited(failure.wait),
        FailureClass::Transient => CallEnd::Transient(failure.wait),
        FailureClass::Quota | FailureClass::DeadLogin | FailureClass::Permanent | FailureClass::Unknown => {
            CallEnd::Neutral
        }
    }
}

fn outcome_of(failure: &Failure) -> CallOutcome {
    if failure.is_a_cut_stream() {
        CallOutcome::Cut
    } else {
        CallOutcome::Refused
    }
}
