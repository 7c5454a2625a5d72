//! The batch as a whole: whether it may start jobs, and when it pauses or ends.
//!
//! This is the pure core. Facts and the time go in; changes to the ledger and effects come out. The shell commits
//! the changes first, and only then carries out the effects.

use std::{collections::BTreeMap, path::PathBuf, time::Duration};

use serde_json::json;

use super::{
    ledger::Ledger,
    schedule::{LaneKey, Schedule},
};
use crate::{
    model::{
        AfterMode, Attempt, BatchRecord, BatchState, Config, EventType, JobRecord, JobState, Moment, Now, OnQuestion,
        PauseReason, Span,
    },
    plan::Graph,
    throttle::Notice,
    worker::Order,
};

/// How often time worked is committed when nothing else is.
const HEARTBEAT: Duration = Duration::from_secs(5);

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Effect {
    Start(usize),
    Order(usize, Order),
    SendTraces {
        job: usize,
        root: PathBuf,
        since: i64,
    },
    /// Nothing more will happen under this owner.
    LetGo,
}

/// What the core needs of a job's definition. The rest stays in the store until the job starts.
#[derive(Clone, Debug)]
pub(super) struct JobFacts {
    pub after: Vec<String>,
    pub after_mode: AfterMode,
    pub on_question: OnQuestion,
}

/// An attempt that is under way.
pub(super) struct Live {
    pub attempt: Attempt,
    /// Whether pi is still there to be steered.
    pub running: bool,
}

/// Why nothing more starts under this owner.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Hold {
    Pause(PauseReason, String),
    Interrupt,
}

pub(super) struct State {
    pub ledger: Ledger,
    pub(super) config: Config,
    pub(super) facts: Vec<JobFacts>,
    pub(super) schedule: Schedule,
    pub(super) live: BTreeMap<usize, Live>,
    pub(super) hold: Option<Hold>,
    pub(super) effects: Vec<Effect>,
    pub(super) random: fastrand::Rng,
    /// The last control that was applied, so that one whose commit is still on its way is not applied twice.
    pub(super) last_control: i64,
    /// The time up to which `worked` has been committed.
    counted: Moment,
    over_budget: bool,
    let_go: bool,
}

/// A batch as the store has it.
pub(super) struct Stored {
    pub batch: BatchRecord,
    pub jobs: Vec<JobRecord>,
    pub facts: Vec<JobFacts>,
    /// The attempts that an earlier owner never saw the end of, by their job's position.
    pub cut_short: Vec<(usize, Attempt)>,
}

impl State {
    pub(super) fn restore(
        Stored { batch, jobs, facts, cut_short }: Stored,
        config: Config,
        random: fastrand::Rng,
        now: Now,
    ) -> Self {
        let ledger = Ledger::new(batch, jobs);
        let schedule = Self::plan_schedule(&ledger, &facts, &config);
        let (live, effects, counted) = (BTreeMap::new(), Vec::new(), now.moment);
        let mut state = Self {
            ledger,
            config,
            facts,
            schedule,
            live,
            hold: None,
            effects,
            random,
            last_control: 0,
            counted,
            over_budget: false,
            let_go: false,
        };
        let has_run = state.ledger.jobs().iter().any(|job| job.status.attempts > 0);
        if !state.status().has_ended() && (has_run || state.status() != BatchState::Running) {
            let batch = state.ledger.batch_mut();
            // What paused it automatically gets a fresh start. A crash does not reset a count.
            if batch.status.status == BatchState::Paused {
                (batch.streak, batch.waited_for_quota) = (None, Duration::ZERO);
            }
            state.run_on("resumed", now);
        }
        state.reschedule(now);
        cut_short.into_iter().for_each(|(job, attempt)| state.recover(job, attempt, now));
        state
    }

    pub(super) fn plan_schedule(ledger: &Ledger, facts: &[JobFacts], config: &Config) -> Schedule {
        let jobs = || ledger.jobs().iter().map(|job| &job.status);
        let graph =
            Graph::new(&jobs().zip(facts).map(|(job, facts)| (&job.id, facts.after.as_slice())).collect::<Vec<_>>());
        let lanes = jobs().map(|job| config.throttle.enabled.then(|| job.model.clone())).collect();
        Schedule::new(graph, facts.iter().map(|facts| facts.after_mode).collect(), lanes)
    }

    pub(super) fn reschedule(&mut self, now: Now) {
        let doomed = self.schedule.rebuild(self.ledger.jobs());
        self.doom(doomed, now);
    }

    pub(super) fn status(&self) -> BatchState {
        self.ledger.batch().status.status
    }

    pub(super) fn set_status(&mut self, state: BatchState, reason: Option<PauseReason>, message: Option<String>) {
        let status = &mut self.ledger.batch_mut().status;
        (status.status, status.reason, status.message, status.resume_at, status.finished_at) =
            (state, reason, message, None, None);
    }

    pub(super) fn run_on(&mut self, why: &str, now: Now) {
        self.set_status(BatchState::Running, None, None);
        self.ledger.event(EventType::BatchResumed, None, why, json!({}), now.at);
    }

    /// The lanes in which a job could start now.
    pub(super) fn lanes(&self) -> Vec<LaneKey> {
        let has_room = self.ledger.batch().ceiling.is_none_or(|ceiling| self.live.len() < ceiling);
        let may_start = has_room && self.hold.is_none() && self.status() == BatchState::Running && !self.let_go;
        self.schedule.lanes().filter(|_| may_start).cloned().collect()
    }

    pub(super) fn on_notice(&mut self, notice: Notice, now: Now) {
        match notice {
            _ if self.let_go => {}
            Notice::Decided { model, decision } => {
                let message = format!("{model}: up to {} calls at once; {}", decision.window, decision.reason);
                let data = json!({"model": model, "window": decision.window, "reason": decision.reason});
                self.ledger.batch_mut().status.throttle.insert(model, decision);
                self.ledger.event(EventType::ThrottleDecision, None, &message, data, now.at);
            }
            Notice::StartsHeld(why) => self.announce_wait(why, now),
        }
    }

    pub(super) fn announce_wait(&mut self, why: String, now: Now) {
        self.ledger.event(EventType::BatchWaiting, None, &why, json!({}), now.at);
        self.ledger.batch_mut().status.message = Some(why);
    }

    pub(super) fn interrupt(&mut self) {
        self.hold = Some(Hold::Interrupt);
        self.order_all(&Order::Interrupt);
    }

    /// Starts nothing more. The batch is paused once its running jobs have ended.
    pub(super) fn pause(&mut self, reason: PauseReason, message: String, now: Now) {
        if self.hold.is_none() {
            if !self.live.is_empty() && self.schedule.has_work() {
                self.announce_wait(format!("starting nothing more: {message}"), now);
            }
            self.hold = Some(Hold::Pause(reason, message));
        }
    }

    pub(super) fn order_all(&mut self, order: &Order) {
        self.effects.extend(self.live.keys().map(|job| Effect::Order(*job, order.clone())));
    }

    pub(super) fn is_over_budget(&self) -> bool {
        self.over_budget
    }

    /// Lets time pass. Call it after each input, and at the deadline.
    pub(super) fn advance(&mut self, now: Now) {
        if self.let_go || self.status().has_ended() {
            return;
        }
        if self.ledger.has_changes()
            || now.moment - self.counted >= HEARTBEAT
            || self.out_of_time_at().is_some_and(|at| at <= now.moment)
        {
            self.ledger.batch_mut().worked += now.moment - std::mem::replace(&mut self.counted, now.moment);
        }
        self.schedule.wake(now.moment);
        if self.ledger.batch().status.resume_at.is_some_and(|at| at <= now.at) {
            self.run_on("the provider's quota should be back", now);
        }
        self.enforce_budget(now);
    }

    fn out_of_time_at(&self) -> Option<Moment> {
        Some(self.counted + self.config.budget.time?.0.saturating_sub(self.ledger.batch().worked))
            .filter(|_| !self.over_budget)
    }

    pub(super) fn enforce_budget(&mut self, now: Now) {
        let (budget, BatchRecord { status, worked, .. }) = (self.config.budget, self.ledger.batch());
        let spent = [
            budget
                .cost
                .filter(|limit| status.usage.cost >= *limit)
                .map(|limit| ("cost", limit.to_string(), Order::WindDown)),
            budget
                .tokens
                .filter(|limit| status.usage.tokens >= limit.get())
                .map(|limit| ("tokens", limit.to_string(), Order::WindDown)),
            budget.time.filter(|limit| *worked >= limit.0).map(|limit| ("time", limit.to_string(), Order::Interrupt)),
        ];
        if let Some((key, limit, order)) = spent.into_iter().flatten().next().filter(|_| !self.over_budget) {
            let worked = Span(Duration::from_secs(worked.as_secs()));
            let message = format!(
                "budget.{key} ({limit}) is spent, after {} and {worked}; raise it with `resume --set budget.{key}=…`",
                status.usage
            );
            self.over_budget = true;
            self.pause(PauseReason::Budget, message, now);
            self.order_all(&order);
        }
    }

    /// The heartbeat also notices the end of a wait for quota, which is a time on the wall.
    pub(super) fn deadline(&self, now: Now) -> Option<Moment> {
        let quota = self
            .ledger
            .batch()
            .status
            .resume_at
            .map(|at| now.moment + at.duration_since(now.at).try_into().unwrap_or_default());
        [Some(self.counted + HEARTBEAT), self.schedule.deadline(), self.out_of_time_at(), quota]
            .into_iter()
            .flatten()
            .min()
            .filter(|_| !self.let_go)
    }

    /// Whether nothing is running and nothing can start. Only a control could change that.
    pub(super) fn is_idle(&self) -> bool {
        !self.let_go && self.live.is_empty() && (self.hold.is_some() || !self.schedule.has_work())
    }

    pub(super) fn has_let_go(&self) -> bool {
        self.let_go
    }

    pub(super) fn let_go(&mut self, now: Now) {
        self.let_go = true;
        self.effects.push(Effect::LetGo);
        if self.status().has_ended() {
            return;
        }
        let count = |state| self.ledger.count(state);
        let (succeeded, failed, cancelled, blocked) =
            (count(JobState::Success), count(JobState::Error), count(JobState::Aborted), count(JobState::Blocked));
        let total = self.ledger.jobs().len();
        let (kind, message) = match self.hold.clone() {
            _ if succeeded + failed + cancelled == total => {
                let state = if failed > 0 {
                    BatchState::Error
                } else if cancelled > 0 {
                    BatchState::Aborted
                } else {
                    BatchState::Success
                };
                self.set_status(state, None, None);
                self.ledger.batch_mut().status.finished_at = Some(now.at);
                (EventType::BatchFinished, format!("{succeeded} of {total} jobs succeeded"))
            }
            Some(Hold::Interrupt) => {
                self.set_status(BatchState::Interrupted, None, None);
                (EventType::BatchInterrupted, "interrupted; `resume` goes on from here".into())
            }
            Some(Hold::Pause(reason, message)) if self.schedule.has_work() || blocked == 0 => {
                self.set_status(BatchState::Paused, Some(reason), Some(message.clone()));
                (EventType::BatchPaused, message)
            }
            _ => {
                let message = format!("{blocked} of {total} jobs wait for an answer");
                self.set_status(BatchState::Paused, Some(PauseReason::Blocked), Some(message.clone()));
                (EventType::BatchPaused, message)
            }
        };
        let status = &self.ledger.batch().status;
        let data = json!({"batchName": status.batch_name, "batchDir": status.batch_dir, "reason": status.reason, "counts": status.counts});
        self.ledger.event(kind, None, &message, data, now.at);
    }

    #[must_use]
    pub(super) fn take_effects(&mut self) -> Vec<Effect> {
        std::mem::take(&mut self.effects)
    }
}
