//! Follows one run of pi, record by record, and decides what to say back and when it is over.

use std::{
    collections::{HashMap, HashSet},
    path::PathBuf,
    time::Duration,
};

use super::{
    AttemptSpec, Headline, Order, Update,
    dialogs::Dialogs,
    stall::{Finding, Phase, StallClock},
};
use crate::{
    acceptance::{Ending, RunEnd},
    adapters::pi::{Ask, Command, Dialog, DialogAnswer, Exit, Failure, FailureClass, Record, Reply, StopReason, Turn},
    model::{
        FailureKind, Limits, Moment, Now, OnQuestion, Question, Span, Usage, WaitingFor,
        text::{one_line, tail},
    },
    throttle::{Answer, CallEnd},
};

const FIRST_TURN: Duration = Duration::from_secs(5);
/// Without the throttle nothing can wait for this long but the batch, as it does for quota.
const LONG_RETRY_AFTER: Duration = Duration::from_secs(300);

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Effect {
    Send(Command),
    Tell(Update),
    /// The child has done starting, so the next one may.
    Up,
    AskPermit {
        turns: u32,
    },
    CallAdmitted,
    ReturnPermit(CallEnd),
    /// A question about the contract, for the desk.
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
    AwaitingPermit(String),
    AwaitingGoAhead(String),
    InFlight,
}

pub(super) struct Run {
    limits: Limits,
    on_question: OnQuestion,
    /// `giveUpAfter`, if calls go through the throttle.
    throttled: Option<Span>,
    budgeted: bool,
    /// By the job, in all its attempts.
    spent: Usage,
    turns: u32,
    stall: StallClock,
    launched: bool,
    prompted_at: Option<Moment>,
    working: bool,
    call: Call,
    /// Each open tool call's signature and summary.
    tools: HashMap<String, (u64, String)>,
    /// Those of them that may go on for long.
    shells: HashSet<String>,
    /// The last tool call with its result, and how many times running it came.
    repeated: (u64, u32),
    dialogs: Dialogs,
    activity: String,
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
            throttled: spec.throttle.enabled.then_some(spec.throttle.give_up_after),
            budgeted: spec.budgeted,
            spent: spec.spent,
            turns: spec.turns,
            stall: StallClock::new(spec.limits, now),
            launched: false,
            prompted_at: None,
            working: false,
            call: Call::None,
            tools: HashMap::new(),
            shells: HashSet::new(),
            repeated: (0, 0),
            dialogs: Dialogs::default(),
            activity: "starting".into(),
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
        match &record {
            // A call that ends while pi is being stopped was still paid for.
            Record::Said(Turn { usage, .. }) | Record::CompactionEnded { usage, .. } if self.end.is_some() => {
                self.spend(*usage, false)
            }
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
            Record::Response { command, result: Err(error) } if command == "prompt" => {
                self.break_off(FailureKind::LaunchError, format!("pi refused the prompt: {error}"));
            }
            Record::Response { command, result: Err(error) } => {
                self.warn(format!("pi refused {command}: {}", one_line(&error, 300)))
            }
            Record::TurnStarted => {
                self.begin("waiting for the model");
                // As at the permit, for a provider that never asks for one.
                self.may_spend();
            }
            Record::CompactionStarted => self.begin("compacting its context"),
            Record::Admitted => self.effects.push(Effect::CallAdmitted),
            Record::Streaming { thinking } => {
                (if thinking { "thinking" } else { "writing" }).clone_into(&mut self.activity)
            }
            Record::Said(turn) => self.said(turn, now),
            Record::CompactionEnded { usage, error } => {
                let failure = error.map(|error| Failure::from_text(&error, now.at));
                self.call_ended(failure.as_ref());
                // The call that it was to make room for has failed, and would not have but for the quota.
                if let Some((last, quota)) =
                    self.failure.as_mut().zip(failure.filter(|failure| failure.class == FailureClass::Quota))
                {
                    *last = quota;
                }
                self.spend(usage, false);
            }
            Record::ToolStarted { call, summary, signature } => {
                self.activity.clone_from(&summary);
                self.tools.insert(call, (signature, summary));
            }
            Record::ToolEnded { call, failed, signature, usage, spilled, denials } => {
                self.spend(usage, false);
                self.shells.remove(&call);
                self.count_repeats(&call, signature);
                self.effects.push(Effect::ToolEnded { call, failed, spilled, denials });
            }
            // pi does not say when an extension withdraws a dialog, but a turn that ended waits for none.
            Record::TurnEnded => self.dialogs.take_overdue(None).into_iter().for_each(|dialog| self.decline(dialog)),
            Record::RetryWait(wait) => {
                self.stall.excuse(wait, now.moment);
                self.activity = format!("pi retries in {}", Span(wait));
            }
            Record::Dialog(dialog) if self.on_question == OnQuestion::Wait => {
                self.dialogs.open(dialog, self.limits.dialog.0, now.moment)
            }
            Record::Dialog(dialog) => {
                self.warn(format!("a dialog was declined, as worker.onQuestion says: {}", one_line(&dialog.text, 200)));
                self.decline(dialog);
            }
            Record::Ask { id, ask } => self.asked(id, ask, now),
            Record::Settled => self.settled(),
            Record::Response { .. } | Record::ToolOutput | Record::ExtensionError(_) | Record::Other => {}
        }
    }

    fn begin(&mut self, activity: &str) {
        if !std::mem::replace(&mut self.working, true) {
            self.effects.push(Effect::Up);
        }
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
            Ask::Permit if !self.may_spend() => {}
            Ask::Permit if self.throttled.is_some() => {
                self.call = Call::AwaitingPermit(id);
                self.effects.push(Effect::AskPermit { turns: self.turns });
            }
            Ask::Permit => self.permitted(id),
            Ask::Failed(facts) => {
                let mut failure = Failure::read(&facts, now.at);
                if self.throttled.is_none()
                    && failure.class == FailureClass::RateLimit
                    && failure.wait >= Some(LONG_RETRY_AFTER)
                {
                    failure.class = FailureClass::Quota;
                }
                let reply = match failure.class {
                    FailureClass::RateLimit if self.throttled.is_some() => Reply::Again(String::new()),
                    FailureClass::Quota => Reply::End(String::new()),
                    _ => Reply::GO,
                };
                self.call_ended(Some(&failure));
                self.told = Some(failure);
                self.effects.push(Effect::Send(Command::Reply(id, reply)));
            }
            // A write or a report finishes what the last call paid for. A shell call could go on for hours.
            Ask::Tool { path: None, .. } if self.wind_down_by.is_some() => self.finish(End::Interrupted),
            Ask::Tool { ref call, path: None, .. } => {
                self.shells.insert(call.clone());
                self.effects.push(Effect::Consult(id, ask));
            }
            Ask::Tool { .. } | Ask::Read { .. } | Ask::Report { .. } | Ask::Settle | Ask::Classifier { .. } => {
                self.effects.push(Effect::Consult(id, ask))
            }
        }
    }

    pub(super) fn on_permit(&mut self, answer: Answer) {
        let Call::AwaitingPermit(id) = self.call.clone() else { return };
        match (answer, self.throttled) {
            (Answer::GaveUp, Some(limit)) => {
                let said = self.failure.as_ref().map_or_else(String::new, |failure| format!(": {}", failure.message));
                self.break_off(
                    FailureKind::ProviderTransient,
                    format!("no call got through for throttle.giveUpAfter ({limit}){said}"),
                );
            }
            _ => self.permitted(id),
        }
    }

    /// The batch's go-ahead comes last, and after its commit, so that no call slips out on old figures.
    fn permitted(&mut self, id: String) {
        self.call = Call::AwaitingGoAhead(id);
        if self.budgeted { self.effects.push(Effect::Tell(Update::MayCall)) } else { self.go_ahead() }
    }

    fn go_ahead(&mut self) {
        if let Call::AwaitingGoAhead(id) = self.call.clone() {
            self.call = Call::InFlight;
            self.effects.push(Effect::Send(Command::Reply(id, Reply::GO)));
        }
    }

    fn call_ended(&mut self, failure: Option<&Failure>) {
        let end = match failure.map(|failure| (failure.class, failure.wait)) {
            None => CallEnd::Succeeded,
            Some((FailureClass::RateLimit, wait)) => CallEnd::RateLimited(wait),
            Some((FailureClass::Transient, wait)) => CallEnd::Transient(wait),
            Some((FailureClass::Quota | FailureClass::Permanent, _)) => CallEnd::Neutral,
        };
        self.call = Call::None;
        self.effects.push(Effect::ReturnPermit(end));
    }

    fn said(&mut self, turn: Turn, now: Now) {
        let answered = !matches!(turn.stop_reason, StopReason::Error | StopReason::Aborted);
        let failure = match self.told.take() {
            _ if answered => None,
            // The extension has told us more than the text does.
            Some(failure) => Some(failure),
            None => Some(Failure::from_text(turn.error.as_deref().unwrap_or_default(), now.at)),
        };
        self.call_ended(failure.as_ref());
        self.spend(turn.usage, answered);
        (self.failure, self.last_turn) = (failure, Some(turn));
    }

    fn spend(&mut self, usage: Usage, turn: bool) {
        if turn || usage != Usage::default() {
            self.spent += usage;
            self.turns += u32::from(turn);
            self.effects.push(Effect::Tell(Update::Spent { usage, turn }));
        }
    }

    fn count_repeats(&mut self, call: &str, result: u64) {
        let Some((signature, summary)) = self.tools.remove(call) else { return };
        let both = signature ^ result.rotate_left(1);
        self.repeated = (both, if self.repeated.0 == both { self.repeated.1 + 1 } else { 1 });
        if self.repeated.1 >= self.limits.repeats {
            let reason =
                format!("it made the same call with the same result {} times running: {summary}", self.repeated.1);
            self.break_off(FailureKind::WorkerStalled, reason);
        }
    }

    fn settled(&mut self) {
        let broke = |kind, reason: &str| End::Judge(Ending::Broke(kind, reason.to_owned()));
        let aborted = self.last_turn.as_ref().is_some_and(|turn| turn.stop_reason == StopReason::Aborted);
        let end = match &self.failure {
            _ if aborted => broke(FailureKind::WorkerIncomplete, "pi aborted the run"),
            None => End::Judge(Ending::Settled),
            Some(Failure { class: FailureClass::Quota, message, .. }) => End::OutOfQuota(message.clone()),
            Some(Failure { class: FailureClass::Permanent, message, .. }) => {
                broke(FailureKind::ProviderPermanent, message)
            }
            Some(Failure { message, .. }) => broke(FailureKind::ProviderTransient, message),
        };
        self.end = Some(end);
        self.effects.push(Effect::End { settled: true });
    }

    pub(super) fn on_exit(&mut self, exit: &Exit) {
        let (kind, when) = if self.working {
            (FailureKind::WorkerIncomplete, "before it had finished")
        } else {
            (FailureKind::LaunchError, "at start-up")
        };
        let said = one_line(&tail(&exit.stderr_tail, 500), 600);
        self.break_off(kind, format!("pi ended {when} ({}) {said}", exit.status).trim_end().to_owned());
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
            Order::Traces(_) => {}
        }
    }

    pub(super) fn on_cpu(&mut self, used: Duration, now: Moment) {
        self.stall.cpu(used, now);
    }

    /// Lets time pass, and hands over what is to be done. Call it after each input, and at the deadline.
    #[must_use]
    pub(super) fn advance(&mut self, now: Moment) -> Vec<Effect> {
        for dialog in self.dialogs.take_overdue(Some(now)) {
            self.warn(format!("a dialog was cancelled, since no one answered it: {}", one_line(&dialog.text, 200)));
            self.decline(dialog);
        }
        if self.wind_down_by.is_some_and(|by| by <= now) {
            self.finish(End::Interrupted);
        }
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
        [self.stall.deadline(now), self.dialogs.deadline(), self.wind_down_by, first_turn]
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
            Call::AwaitingPermit(_) | Call::AwaitingGoAhead(_) => Phase::Held,
            _ if !self.launched || !self.dialogs.is_empty() => Phase::Held,
            _ if !self.working => Phase::Starting,
            _ if self.tools.is_empty() => Phase::AwaitingModel,
            _ => Phase::RunningTool,
        }
    }

    pub(super) fn headline(&self, now: Moment) -> Headline {
        if self.end.is_some() {
            return Headline { activity: "finishing".into(), ..Headline::default() };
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
        let activity =
            if matches!(self.call, Call::AwaitingPermit(_)) { "waiting for a permit" } else { &self.activity };
        Headline { activity: activity.to_owned(), slow: self.stall.is_slow(now), waiting }
    }

    pub(super) fn run_end(&self, ending: Ending) -> RunEnd {
        RunEnd { ending, last_turn: self.last_turn.clone() }
    }

    pub(super) fn break_off(&mut self, kind: FailureKind, reason: String) {
        self.finish(End::Judge(Ending::Broke(kind, reason)));
    }

    fn finish(&mut self, end: End) {
        if self.end.is_none() {
            (self.end, self.call) = (Some(end), Call::None);
            self.dialogs.take_overdue(None).into_iter().for_each(|dialog| self.decline(dialog));
            self.effects.push(Effect::End { settled: false });
        }
    }

    fn decline(&mut self, dialog: Dialog) {
        self.effects.push(Effect::Send(Command::Answer(dialog.id, DialogAnswer::Cancelled)));
    }

    fn warn(&mut self, warning: String) {
        if self.warnings.len() < 20 && !self.warnings.contains(&warning) {
            self.warnings.push(warning);
        }
    }
}
