//! The batch as a whole: whether it may start jobs, and when it pauses or ends.
//!
//! This is the pure core. Facts and the time go in; changes to the ledger and effects come out. The shell commits
//! the changes first, and only then carries out the effects.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::PathBuf,
    sync::Arc,
    time::Duration,
};

use serde_json::json;

use super::{
    facts::JobFacts,
    ledger::Ledger,
    models::model_of,
    recovery::Reviewing,
    schedule::{Entry, LaneKey, Schedule, Standing},
};
use crate::{
    model::{
        Attempt, BatchRecord, BatchSetup, BatchState, EventType, JobRecord, JobSpec, JobState, Moment, Now,
        PauseReason, Span,
    },
    plan::{Graph, Node},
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
    Land(usize),
    /// Take this job back from the lander, or with none, all.
    Withdraw(Option<usize>),
    Review(Vec<usize>),
    StopReview,
    /// Nothing more will happen under this owner.
    LetGo,
    /// Have the supervisor rebuild the batch from the store.
    Restart,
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
    /// `Paused` or `Stopped`.
    User(BatchState),
    Restart,
    Interrupt,
}

pub(super) struct State {
    pub ledger: Ledger,
    pub(super) setup: Arc<BatchSetup>,
    pub(super) facts: Vec<JobFacts>,
    pub(super) schedule: Schedule,
    /// How each watch that has ended did.
    pub(super) watches: BTreeMap<String, crate::model::WatchState>,
    pub(super) live: BTreeMap<usize, Live>,
    /// Work that the lander has, and work that it has yet to be given.
    pub(super) landing: BTreeSet<usize>,
    pub(super) to_land: BTreeSet<usize>,
    pub(super) landing_fault: Option<String>,
    /// The failed jobs for which a review is due.
    pub(super) incidents: BTreeSet<usize>,
    pub(super) reviewing: Option<Reviewing>,
    pub(super) review_after: Moment,
    pub(super) failed_reviews: u32,
    pub(super) stuck_since: Option<Moment>,
    pub(super) hold: Option<Hold>,
    pub(super) effects: Vec<Effect>,
    pub(super) random: fastrand::Rng,
    /// The last control that was applied, so that one whose commit is still on its way is not applied twice.
    pub(super) last_control: i64,
    /// The time up to which `worked` has been committed.
    pub(super) counted: Moment,
    pub(super) over_budget: bool,
    let_go: bool,
}

/// A batch as the store has it.
pub(super) struct Stored {
    pub batch: BatchRecord,
    pub jobs: Vec<JobRecord>,
    pub facts: Vec<JobFacts>,
    /// The attempts that an earlier owner never saw the end of, by their job's position.
    pub cut_short: Vec<(usize, Attempt)>,
    /// Whether that owner was another process. If it was our own actor, its workers were stopped in order.
    pub after_a_crash: bool,
}

impl State {
    pub(super) fn restore(stored: Stored, setup: Arc<BatchSetup>, random: fastrand::Rng, now: Now) -> Self {
        let Stored { batch, jobs, facts, cut_short, after_a_crash } = stored;
        let those = |test: fn(&JobRecord) -> bool| (0..jobs.len()).filter(|job| test(&jobs[*job])).collect();
        let mut state = Self {
            to_land: those(|job| job.queue.landing.is_some()),
            incidents: those(|job| job.incident.as_ref().is_some_and(|incident| incident.open)),
            hold: batch.held_by_user.map(Hold::User),
            ledger: Ledger::new(batch, jobs),
            setup,
            facts,
            schedule: Schedule::default(),
            watches: BTreeMap::new(),
            live: BTreeMap::new(),
            landing: BTreeSet::new(),
            landing_fault: None,
            reviewing: None,
            review_after: now.moment,
            failed_reviews: 0,
            stuck_since: None,
            effects: Vec::new(),
            random,
            last_control: 0,
            counted: now.moment,
            over_budget: false,
            let_go: false,
        };
        let has_run = state.ledger.jobs().iter().any(|job| job.status.attempts > 0);
        if !state.status().has_ended() && state.hold.is_none() && (has_run || state.status() != BatchState::Running) {
            let batch = state.ledger.batch_mut();
            // What paused it automatically gets a fresh start. A crash does not reset a count.
            if batch.status.status == BatchState::Paused {
                (batch.streak, batch.waited_for_quota) = (None, Duration::ZERO);
            }
            state.run_on("resumed", now);
        }
        state.reschedule(now);
        let quarantine = after_a_crash && state.ledger.batch().quarantines;
        for (job, attempt) in cut_short {
            if state.setup.runs_on_hosts() {
                state.reattach(job, attempt)
            } else {
                state.recover(job, attempt, quarantine, now)
            }
        }
        state
    }

    pub(super) fn reschedule(&mut self, now: Now) {
        let jobs = || self.ledger.jobs().iter().zip(&self.facts);
        let nodes: Vec<_> = jobs()
            .map(|(job, facts)| Node { id: &job.status.id, after: &facts.after, is_repair: facts.is_repair })
            .collect();
        let entry = |(position, (job, facts)): (usize, (&JobRecord, &JobFacts))| {
            let standing = match job.status.status {
                JobState::Queued if job.queue.landing.is_none() => Standing::Queued,
                JobState::Success => Standing::Succeeded,
                JobState::Error | JobState::Aborted if !self.incidents.contains(&position) => Standing::Failed,
                _ => Standing::Busy,
            };
            Entry {
                mode: facts.after_mode,
                lane: self.setup.settings.throttle.enabled.then(|| job.status.model.clone()),
                first: job.first,
                standing,
            }
        };
        let doomed = self.schedule.rebuild(
            Graph::new(&nodes),
            jobs().enumerate().map(entry).collect(),
            self.setup.queue.is_some(),
        );
        self.doom(doomed, now);
        self.watches.clone().into_iter().for_each(|(watch, state)| self.on_watch_ended(watch, state, now));
    }

    /// The schedule has to be rebuilt afterwards.
    pub(super) fn add_job(&mut self, job: JobSpec, now: Now) {
        self.facts.push(JobFacts::of(&job, &self.setup));
        let model = model_of(&job, &self.setup).unwrap_or_default();
        self.ledger.add_job(job, model, now.at);
        self.set_ceiling(self.ledger.batch().ceiling);
    }

    pub(super) fn set_ceiling(&mut self, ceiling: Option<usize>) {
        let jobs = self.ledger.jobs().len();
        self.ledger.batch_mut().set_ceiling(ceiling, jobs, self.setup.settings.max_workers);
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
        // In a queue, checking does not hold a coding slot. It does hold a folder, so it cannot fall far behind.
        let slots = || self.live.values().filter(|live| live.running || self.setup.queue.is_none()).count();
        let has_room =
            self.ledger.batch().ceiling.is_none_or(|ceiling| slots() < ceiling && self.live.len() / 2 < ceiling);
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

    /// Ends all that is under way, and keeps its work.
    pub(super) fn halt(&mut self, hold: Hold) {
        if self.hold != Some(Hold::Interrupt) {
            self.hold = Some(hold);
        }
        self.order_all(&Order::Interrupt);
        self.effects.extend([Effect::Withdraw(None), Effect::StopReview]);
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
        self.review_if_due(now);
        self.hand_over(now);
        while let Some(job) = self.blocked_head() {
            self.schedule.set_aside(job);
        }
    }

    /// A job at the front of its line that has to wait for another's areas, or for its own repairs.
    fn blocked_head(&self) -> Option<usize> {
        let is_over = |job: usize| self.ledger.jobs()[job].status.status.has_ended() && !self.incidents.contains(&job);
        let is_repaired = |job: usize| {
            self.ledger.jobs()[job].awaits.iter().filter_map(|repair| self.ledger.position(repair)).all(is_over)
        };
        self.schedule.heads().find(|job| !is_repaired(*job) || !self.areas_are_free(*job))
    }

    fn out_of_time_at(&self) -> Option<Moment> {
        Some(self.counted + self.setup.settings.budget.time?.0.saturating_sub(self.ledger.batch().worked))
            .filter(|_| !self.over_budget)
    }

    pub(super) fn enforce_budget(&mut self, now: Now) {
        let (budget, BatchRecord { status, worked, .. }) = (self.setup.settings.budget, self.ledger.batch());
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
        [
            Some(self.counted + HEARTBEAT),
            self.schedule.deadline(),
            self.out_of_time_at(),
            quota,
            Some(self.review_after).filter(|at| *at > now.moment),
        ]
        .into_iter()
        .flatten()
        .min()
        .filter(|_| !self.let_go)
    }

    /// Whether nothing is running and nothing can start. Only a control could change that.
    pub(super) fn is_idle(&self) -> bool {
        let is_quiet = self.live.is_empty() && self.landing.is_empty() && self.reviewing.is_none();
        !self.let_go && is_quiet && (self.hold.is_some() || !self.has_other_work() && !self.has_batch_incident())
    }

    pub(super) fn has_let_go(&self) -> bool {
        self.let_go
    }

    pub(super) fn let_go(&mut self, now: Now) {
        self.let_go = true;
        if self.hold == Some(Hold::Restart) {
            return self.effects.push(Effect::Restart);
        }
        self.effects.push(Effect::LetGo);
        if self.status().has_ended() {
            return;
        }
        let count = |state| self.ledger.count(state);
        let (succeeded, failed, cancelled, blocked) =
            (count(JobState::Success), count(JobState::Error), count(JobState::Aborted), count(JobState::Blocked));
        let total = self.ledger.jobs().len();
        let (kind, message) = match self.hold.clone() {
            _ if succeeded + failed + cancelled == total && self.incidents.is_empty() => {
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
            _ if let Some(state) = self.ledger.batch().held_by_user => {
                self.hold_for_user(state);
                (EventType::BatchPaused, format!("the user {state} it"))
            }
            Some(Hold::Interrupt) => {
                self.set_status(BatchState::Interrupted, None, None);
                (EventType::BatchInterrupted, "interrupted; `resume` goes on from here".into())
            }
            hold => {
                let (reason, message) = match (hold, count(JobState::Quarantined)) {
                    (Some(Hold::Pause(reason, message)), _) if self.has_other_work() || count(JobState::Parked) > 0 => {
                        (reason, message)
                    }
                    (_, 0) => (PauseReason::Blocked, format!("{blocked} of {total} jobs wait for an answer")),
                    (_, quarantined) => (
                        PauseReason::Quarantined,
                        format!(
                            "{quarantined} of {total} jobs were running when their supervisor died; their worktrees are as they left them"
                        ),
                    ),
                };
                self.set_status(BatchState::Paused, Some(reason), Some(message.clone()));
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
