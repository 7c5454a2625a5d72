//! Follows one run of pi, record by record, and decides what to say back and when it is over.
//!
//! The worker gives a [`Run`] each input through one of its `on_` methods, and then calls [`Run::advance`], which hands
//! over the effects to carry out.

mod calls;
mod ending;
mod records;
mod requests;

use std::{
    collections::{HashMap, HashSet},
    path::PathBuf,
    time::Duration,
};

use super::{
    AttemptSpec, Headline, Update,
    dialogs::Dialogs,
    estimate::Estimator,
    loops::Loops,
    stall::{Finding, Phase, StallClock},
    thought::Thought,
};
use crate::{
    acceptance::Ending,
    adapters::{
        pi::{Ask, Command, Dialog, DialogAnswer, Failure, Turn},
        prompts::Prompt,
    },
    model::{Limits, Moment, OnQuestion, Question, Role, ThrottleConfig, Usage, WaitingFor, text::one_line},
    throttle::{CallEnd, Caller, NextTry, Reading, RetryState},
};

/// How long pi may take from its prompt to its first turn before the job is shown as waiting.
const FIRST_TURN: Duration = Duration::from_secs(5);

/// The most warnings that one run keeps.
const MOST_WARNINGS: usize = 20;

/// What the run asks its worker to do.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Effect {
    /// Send pi this command.
    Send(Command),
    /// Tell the batch this.
    Tell(Update),
    /// Tell the throttle that pi has done starting, so that the next one may.
    StartedUp,
    /// Ask the throttle for a permit to call the model.
    AskPermit(Caller),
    /// Tell the throttle that the provider has taken the call.
    CallAdmitted,
    /// Tell the throttle what the call has shown of the provider's limits.
    TellThrottle(Reading),
    /// Give the call's permit back, and say how the call ended.
    ReturnPermit(CallEnd),
    /// Answer the extension's request of this id with a prompt, which makes the model go on.
    ReplyAgain(String, Prompt),
    /// Answer the extension's request of this id, which takes the contract, the sandbox or the disk.
    Consult(String, Ask),
    /// Note what a tool call has left behind.
    ToolEnded {
        call: String,
        failed: bool,
        /// The temporary file in which pi has kept a long output.
        spilled: Option<PathBuf>,
        /// The complaints in the tool's output that may be about the sandbox.
        denials: Vec<String>,
    },
    /// Measure the CPU time of the attempt's processes, and give it to `Run::on_cpu`.
    SampleCpu,
    /// The run is over. A pi that has settled may leave by itself; any other is stopped.
    End { settled: bool },
}

/// How a run has ended: in a way that gets a verdict, or cut short.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum End {
    /// The work is to be judged, in the light of this ending.
    Judge(Ending),
    /// We have stopped the run, through no fault of the job's.
    Interrupted,
    /// The provider's quota is spent. This is the provider's message.
    OutOfQuota(String),
}

/// How far the present model call is. Until it is in flight, it has the id of the extension's request for it.
#[derive(Clone, Debug, PartialEq)]
enum Call {
    None,
    /// pi has asked for the call, which waits out a rate limit if it has met one.
    Asked(String),
    /// The throttle has been asked for a permit.
    AwaitingPermit(String),
    /// The batch has been asked whether its budget allows the call.
    AwaitingGoAhead(String),
    InFlight,
}

/// A tool call that has begun and not ended.
struct OpenTool {
    /// A digest of the tool's name and arguments.
    signature: u64,
    /// The call in one line, for people.
    summary: String,
    /// The whole command, if this is a shell call.
    command: Option<String>,
    began: Moment,
}

/// The state of one run of pi, and all decisions about it. It does no IO.
pub(super) struct Run {
    limits: Limits,
    on_question: OnQuestion,
    throttle: ThrottleConfig,
    /// Whether each call needs the batch's go-ahead.
    budgeted: bool,
    /// Whether this is a probe. A probe repeats its call only after a rate limit, and never waits for pi's own retries.
    is_a_probe: bool,
    /// A digest of the start that this run's requests share with other jobs' requests.
    prefix: u64,
    /// What the job has spent, in all its attempts.
    spent: Usage,
    /// How many turns the job has had, in all its attempts.
    turns: u32,
    stall: StallClock,
    /// Whether pi has been started.
    launched: bool,
    /// When pi accepted its prompt.
    prompted_at: Option<Moment>,
    /// Whether pi has begun a turn or a compaction.
    has_begun_work: bool,
    call: Call,
    /// The provider's refusals since the last call that succeeded.
    refusals: RetryState,
    /// The source of the jitter in waits after a refusal.
    random: fastrand::Rng,
    estimator: Estimator,
    /// The open tool calls, by their ids.
    tools: HashMap<String, OpenTool>,
    /// The open tool calls that run a shell, and so may go on for long.
    shell_calls: HashSet<String>,
    loops: Loops,
    dialogs: Dialogs,
    /// What pi is doing, in words for the job's summary line.
    activity: String,
    thought: Thought,
    /// When a run that was told to wind down is interrupted, even if its call is still in flight.
    wind_down_by: Option<Moment>,
    /// The effects that the next `advance` hands over.
    effects: Vec<Effect>,
    /// What the extension said of a failed call, whose message is still to come.
    reported_failure: Option<Failure>,
    pub last_turn: Option<Turn>,
    /// The failure of the last call, if it failed.
    pub failure: Option<Failure>,
    pub warnings: Vec<String>,
    /// How the run has ended, or `None` while it goes on.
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
            has_begun_work: false,
            call: Call::None,
            refusals: RetryState::default(),
            random: fastrand::Rng::new(),
            estimator: Estimator::default(),
            tools: HashMap::new(),
            shell_calls: HashSet::new(),
            loops: Loops::default(),
            dialogs: Dialogs::default(),
            activity: "starting".into(),
            thought: Thought::default(),
            wind_down_by: None,
            effects: Vec::new(),
            reported_failure: None,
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

    /// The text of the model's last turn, which is empty if it has had none.
    pub(super) fn last_words(&self) -> String {
        match &self.last_turn {
            Some(turn) => turn.text.clone(),
            None => String::new(),
        }
    }

    /// Takes the sample that `Effect::SampleCpu` has asked for.
    pub(super) fn on_cpu(&mut self, used: Duration, now: Moment) {
        self.stall.note_cpu_time(used, now);
    }

    /// Lets time pass, and hands over what is to be done. Call it after each input, and at the deadline.
    #[must_use]
    pub(super) fn advance(&mut self, now: Moment) -> Vec<Effect> {
        for dialog in self.dialogs.take_overdue(now) {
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

    /// When `advance` must next be called, if no input comes before.
    pub(super) fn deadline(&self, now: Moment) -> Option<Moment> {
        if self.end.is_some() {
            return None;
        }
        let first_turn = self.first_turn_due().filter(|due| *due > now);
        let next_try = match self.refusals.next_try(self.throttle.give_up_after.0, now) {
            NextTry::WaitUntil(then) => Some(then),
            NextTry::Now | NextTry::GiveUp => None,
        };
        let deadlines = [
            self.stall.deadline(now),
            self.dialogs.deadline(),
            self.wind_down_by,
            first_turn,
            next_try,
        ];
        deadlines.into_iter().flatten().min()
    }

    /// When the job is shown as waiting, if pi has its prompt and has begun no turn.
    fn first_turn_due(&self) -> Option<Moment> {
        if self.has_begun_work {
            return None;
        }
        Some(self.prompted_at? + FIRST_TURN)
    }

    /// What the run is waiting for.
    pub(super) fn phase(&self) -> Phase {
        let is_call_held = matches!(
            self.call,
            Call::Asked(_) | Call::AwaitingPermit(_) | Call::AwaitingGoAhead(_)
        );
        if is_call_held || !self.launched || !self.dialogs.is_empty() {
            Phase::Held
        } else if !self.has_begun_work {
            Phase::Starting
        } else if self.tools.is_empty() {
            Phase::AwaitingModel
        } else {
            Phase::RunningTool
        }
    }

    /// The job's summary line as it stands now.
    pub(super) fn headline(&self, now: Moment) -> Headline {
        if self.end.is_some() {
            return Headline {
                activity: "finishing".into(),
                ..Headline::default()
            };
        }
        let waiting = if let Some(question) = self.dialogs.question() {
            Some((WaitingFor::Dialog, question))
        } else if self.first_turn_due().is_some_and(|due| due <= now) {
            let question = Question::new("pi took the prompt, and has begun no turn".into(), Vec::new());
            Some((WaitingFor::FirstPrompt, question))
        } else {
            None
        };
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

    fn decline_all_dialogs(&mut self) {
        for dialog in self.dialogs.take_all() {
            self.decline(dialog);
        }
    }

    /// Tells pi that the dialog is cancelled, so that its extension waits no longer.
    fn decline(&mut self, dialog: Dialog) {
        self.effects
            .push(Effect::Send(Command::Answer(dialog.id, DialogAnswer::Cancelled)));
    }

    fn warn(&mut self, warning: String) {
        if self.warnings.len() < MOST_WARNINGS && !self.warnings.contains(&warning) {
            self.warnings.push(warning);
        }
    }
}
