//! Follows one run of pi, record by record, and decides what to say back and when it is over.

mod calls;
mod ending;
mod requests;

use std::{
    collections::{HashMap, HashSet},
    path::PathBuf,
    time::Duration,
};

use calls::outcome_of;

use super::{
    AttemptSpec, Headline, Update,
    dialogs::Dialogs,
    estimate::{CallOutcome, Estimator},
    loops::Loops,
    stall::{Finding, Phase, StallClock},
    thought::Thought,
};
use crate::{
    acceptance::Ending,
    adapters::{
        pi::{Ask, Command, Dialog, DialogAnswer, Failure, Record, StopReason, Turn, gauges},
        prompts::Prompt,
    },
    model::{
        FailureKind, Limits, Moment, Now, OnQuestion, Question, Role, Span, ThrottleConfig, Usage, WaitingFor,
        text::one_line,
    },
    throttle::{CallEnd, Caller, NextTry, Reading, RetryState},
};

/// How long pi may take from its prompt to its first turn before the job is shown as waiting.
const FIRST_TURN: Duration = Duration::from_secs(5);

/// What the run asks its worker to do.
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

/// How a run has ended: in a way that gets a verdict, or cut short.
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
    /// pi has asked for the call, which waits out a rate limit if it has met one.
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

/// The state of one run of pi, and all decisions about it. It does no IO.
pub(super) struct Run {
    limits: Limits,
    on_question: OnQuestion,
    throttle: ThrottleConfig,
    budgeted: bool,
    /// Whether this is a probe. A probe asks once, so pi's own retries are not waited for.
    is_a_probe: bool,
    prefix: u64,
    /// What the job has spent, in all its attempts.
    spent: Usage,
    turns: u32,
    stall: StallClock,
    launched: bool,
    prompted_at: Option<Moment>,
    working: bool,
    call: Call,
    refusals: RetryState,
    random: fastrand::Rng,
    estimator: Estimator,
    tools: HashMap<String, OpenTool>,
    /// The open tool calls that run a shell, and so may go on for long.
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
    /// The failure of the last call, if it failed.
    pub failure: Option<Failure>,
    pub warnings: Vec<String>,
    pub end: Option<End>,
}

impl Run {
    pub(super) fn new(spec: &AttemptSpec, now: Moment) -> Self {
        Self {
            limits: spec.settings.limits,
            on_question: spec.settings.on_question,
            throttle: spec.settings.throttle,
            budgeted: spec.settings.budgeted,
            is_a_probe: spec.role() == Role::Probe,
            prefix: spec.prefix(),
            spent: spec.history.spent,
            turns: spec.history.turns,
            stall: StallClock::new(spec.settings.limits, now),
            launched: false,
            prompted_at: None,
            working: false,
            call: Call::None,
            refusals: RetryState::default(),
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

    /// Starts the attempt's clocks as pi starts. They do not run before, since a queue's `setup` has a limit of its
    /// own.
    pub(super) fn launched(&mut self, now: Moment) {
        self.launched = true;
        self.stall = StallClock::new(self.limits, now);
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
                // The limits are checked here as well as at the permit, for a provider that never asks for one.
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
