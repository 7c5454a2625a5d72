//! The batch actor: one per batch. It decides what runs next, and keeps retries, budgets and controls.
//!
//! Every step is the same: tell the core a fact, commit what it changed, and only then carry out its effects.

mod admit;
mod attempts;
mod companions;
mod controls;
mod dispatch;
mod facts;
mod hosts;
mod ledger;
mod load;
mod messages;
mod models;
mod notify;
mod queue;
mod recovery;
mod retry;
mod schedule;
#[cfg(test)]
mod simulation;
mod state;
mod watches;
mod wrap_up;

use std::{collections::HashMap, sync::Arc};

use actix::{Actor, ActorContext, ActorFutureExt, AsyncContext, Context, Handler, Recipient, WrapFuture};
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;

pub(crate) use admit::{Admission, Admitted, Ownership};
pub(crate) use load::{Loaded, leftover_marks, sweep_leftovers};
pub(crate) use messages::{Ask, Closed, Interrupt};

use crate::{
    adapters::{blocking, clock::Alarm, companion::Companion, git, socket::Live},
    landing::{Lander, Withdraw},
    manager::{Errand, Manager, Proposer},
    model::{Error, ErrorCode, FailureKind, JobSpec, Now, Result},
    remote::{self, Hosts},
    report,
    throttle::{Lane, Notice, Permit, Wish},
    worker::{Order, Outcome, Progress, StartAttempt, Surroundings, Update},
};

use dispatch::Dispatcher;
use notify::Notifier;
use schedule::LaneKey;
use state::{Effect, Hold, State};

/// What the supervisor hands a batch.
pub(crate) struct Wiring {
    pub proposer: Option<Arc<dyn Proposer>>,
    pub surroundings: Surroundings,
    /// The batch does not know where its attempts run.
    pub starter: Recipient<StartAttempt>,
    /// Told once the batch's first step is committed.
    pub opened: Option<oneshot::Sender<Result<()>>>,
    /// Told how it ended, unless it crashed.
    pub closed: oneshot::Sender<Result<Closed>>,
}

pub(crate) struct Batch {
    state: State,
    dispatcher: Dispatcher,
    surroundings: Surroundings,
    starter: Recipient<StartAttempt>,
    /// Where attempts go in its place, if they run on other machines.
    hosts: Option<Hosts>,
    /// Each lane has at most one request for a start with the throttle.
    asking: HashMap<LaneKey, Permit>,
    /// Attempts whose start is not yet committed.
    starting: HashMap<usize, (Permit, mpsc::UnboundedReceiver<Order>)>,
    workers: HashMap<usize, mpsc::UnboundedSender<Order>>,
    /// One commit is on its way at a time. Whatever happens meanwhile goes into the next.
    committing: bool,
    replies: Vec<oneshot::Sender<Result<()>>>,
    lander: Option<Companion<Lander>>,
    manager: Option<Companion<Manager>>,
    watcher: Option<Companion<crate::watcher::Watcher>>,
    /// The wakes that have become events.
    told_wakes: std::collections::HashSet<String>,
    /// The jobs of the review that is under way.
    reviewed: Vec<JobSpec>,
    notifier: Option<Notifier>,
    alarm: Alarm,
    /// Cuts short a git that hangs as the batch is wrapped up.
    interrupted: CancellationToken,
    closed: Option<oneshot::Sender<Result<Closed>>>,
}

impl Actor for Batch {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        self.read_controls(ctx);
        self.advance(ctx);
    }
}

impl Batch {
    pub(crate) fn new(
        Loaded { stored, dispatcher, suite, hosts }: Loaded,
        wiring: Wiring,
        ctx: &mut Context<Self>,
    ) -> Self {
        let Wiring { proposer, surroundings, starter, opened, closed } = wiring;
        let mut batch = Self {
            notifier: Notifier::start(&dispatcher.settings, &stored.batch.status.batch_dir, &surroundings.hurry),
            state: State::restore(
                stored,
                Arc::clone(&dispatcher.setup),
                fastrand::Rng::new(),
                surroundings.clock.both(),
            ),
            dispatcher,
            lander: None,
            manager: None,
            watcher: None,
            told_wakes: [].into(),
            reviewed: Vec::new(),
            surroundings,
            starter,
            hosts,
            asking: HashMap::new(),
            starting: HashMap::new(),
            workers: HashMap::new(),
            committing: false,
            replies: opened.into_iter().collect(),
            alarm: Alarm::default(),
            interrupted: CancellationToken::new(),
            closed: Some(closed),
        };
        batch.find_attempts();
        suite.into_iter().for_each(|suite| batch.start_lander(suite, ctx));
        if batch.dispatcher.setup.managed {
            batch.start_manager(batch.dispatcher.chat(), proposer, ctx);
        }
        batch
    }

    fn step(&mut self, ctx: &mut Context<Self>, tell: impl FnOnce(&mut State, Now)) {
        tell(&mut self.state, self.surroundings.clock.both());
        self.advance(ctx);
    }

    fn advance(&mut self, ctx: &mut Context<Self>) {
        let now = self.surroundings.clock.both();
        self.state.advance(now);
        if self.state.is_idle() {
            self.read_controls(ctx);
            self.state.advance(now);
        }
        if self.state.is_idle() {
            self.state.let_go(now);
        }
        if !self.state.has_let_go() {
            self.watch_if_needed(ctx);
        }
        self.ask_for_starts(ctx);
        self.alarm.set(self.state.deadline(now), now.moment, ctx, |batch: &mut Self, ctx| {
            batch.alarm.rang();
            batch.advance(ctx);
        });
        self.commit(ctx);
    }

    fn read_controls(&mut self, ctx: &mut Context<Self>) {
        // An ended queue that is only being looked at has not claimed its branch, so it must not be reopened.
        if self.dispatcher.setup.queue.is_some() && self.lander.is_none() {
            return;
        }
        match self.dispatcher.store.controls(&self.dispatcher.batch) {
            Ok(controls) => self.state.apply_controls(controls, self.surroundings.clock.both()),
            Err(error) => self.close(Err(error), ctx),
        }
    }

    fn ask_for_starts(&mut self, ctx: &mut Context<Self>) {
        let lanes = self.state.lanes();
        self.asking.retain(|lane, _| lanes.contains(lane));
        for key in lanes {
            if self.asking.contains_key(&key) {
                continue;
            }
            let lane = key.clone().map(|model| Lane { model, config: self.dispatcher.setup.settings.throttle });
            let wish = Wish::Start { lane, batch: self.dispatcher.batch.clone(), notices: ctx.address().recipient() };
            let (permit, answer) = Permit::ask(&self.surroundings.throttle, wish);
            let ticket = permit.ticket();
            self.asking.insert(key.clone(), permit);
            ctx.spawn(answer.into_actor(self).map(move |answer, batch, ctx| {
                // A request that was withdrawn can still be answered.
                if answer.is_ok() && batch.asking.get(&key).is_some_and(|permit| permit.ticket() == ticket) {
                    batch.start(&key, ctx);
                }
            }));
        }
    }

    fn start(&mut self, lane: &LaneKey, ctx: &mut Context<Self>) {
        if let Some(permit) = self.asking.remove(lane)
            && let Some(job) = self.state.start(lane, self.surroundings.clock.both())
        {
            let (orders, inbox) = mpsc::unbounded_channel();
            self.workers.insert(job, orders);
            self.starting.insert(job, (permit, inbox));
        }
        self.advance(ctx);
    }

    fn commit(&mut self, ctx: &mut Context<Self>) {
        if self.committing || self.closed.is_none() {
            return;
        }
        let (effects, replies) = (self.state.take_effects(), std::mem::take(&mut self.replies));
        if !self.state.ledger.has_changes() {
            return self.committed(effects, replies, ctx);
        }
        self.committing = true;
        let (done, durable) = oneshot::channel();
        self.dispatcher.store.commit(self.state.ledger.take_commit(), move |commit| {
            let _ = done.send(commit.and_then(|commit| report::project(&commit).map(|()| commit.events)));
        });
        ctx.spawn(durable.into_actor(self).map(|durable, batch, ctx| {
            batch.committing = false;
            match durable.unwrap_or_else(|_| Err(ErrorCode::Store.because("a commit was lost"))) {
                Ok(events) => {
                    for event in events {
                        tracing::debug!(batch = %event.batch_id, job = event.job_id.as_ref().map(|id| id.as_str()), kind = %event.kind, "{}", event.message);
                        batch.notifier.iter().for_each(|notifier| notifier.offer(event.clone()));
                    }
                    batch.committed(effects, replies, ctx);
                    batch.commit(ctx);
                }
                Err(error) => {
                    replies.into_iter().for_each(|reply| drop(reply.send(Err(error.clone()))));
                    batch.close(Err(error), ctx);
                }
            }
        }));
    }

    fn committed(&mut self, effects: Vec<Effect>, replies: Vec<oneshot::Sender<Result<()>>>, ctx: &mut Context<Self>) {
        replies.into_iter().for_each(|reply| drop(reply.send(Ok(()))));
        for effect in effects {
            match effect {
                Effect::Start(job) => self.dispatch(job, ctx),
                Effect::Order(job, order) => {
                    self.workers.get(&job).into_iter().for_each(|worker| drop(worker.send(order.clone())))
                }
                Effect::SendTraces { job, root, since } => {
                    let (store, worker) = (self.dispatcher.store.clone(), self.workers.get(&job).cloned());
                    ctx.spawn(blocking(move || store.traces(&root, since)).into_actor(self).map(
                        |traces, batch, ctx| match traces {
                            Ok(traces) => drop(worker.map(|worker| worker.send(Order::Traces(traces)))),
                            Err(error) => batch.close(Err(error), ctx),
                        },
                    ));
                }
                Effect::Land(job) => self.land(job),
                Effect::Withdraw(job) => {
                    let id = job.map(|job| self.state.ledger.jobs()[job].status.id.clone());
                    self.lander.iter().for_each(|lander| lander.address.do_send(Withdraw(id.clone())));
                }
                Effect::Review(jobs) => self.send_review(&jobs).unwrap_or_else(|error| self.close(Err(error), ctx)),
                Effect::StopReview => self.manager.iter().for_each(|manager| manager.address.do_send(Errand::Stop)),
                Effect::Restart => self.close(Ok(Closed::ForRestart), ctx),
                Effect::LetGo => self.wrap_up(ctx),
            }
        }
    }

    fn wrap_up(&mut self, ctx: &mut Context<Self>) {
        let (dispatcher, notifier) = (self.dispatcher.clone(), self.notifier.take());
        let (has_ended, has_branch) = (self.state.status().has_ended(), self.lander.is_some());
        let Dispatcher { batch, settings, setup, store, .. } = dispatcher.clone();
        let supervision = settings.git_for(&setup.settings, &store.dir().batch(&batch).0, &self.surroundings.hurry);
        let (supervision, watches) = (supervision.until(&self.interrupted), self.stop_watching());
        let wrapping_up = async move {
            let tidying = supervision.clone();
            let tidy = move || wrap_up::tidy(&dispatcher, &tidying, has_ended, has_branch);
            let written = watches.await.and(git::call(tidy).await);
            if has_ended && has_branch {
                let removed = remote::remove_refs(&setup, &batch, &supervision).await;
                removed.unwrap_or_else(|error| tracing::warn!("its refs are left for `pi-actors clean`: {error}"));
            }
            if let Some(notifier) = notifier {
                notifier.finish().await;
            }
            written.map(|()| Closed::LetGo)
        };
        ctx.spawn(wrapping_up.into_actor(self).map(|written, batch, ctx| batch.close(written, ctx)));
    }

    fn dispatch(&mut self, job: usize, ctx: &mut Context<Self>) {
        let Some((permit, orders)) = self.starting.remove(&job) else { return };
        let jobs = self.state.ledger.jobs();
        let (dispatcher, record) = (self.dispatcher.clone(), jobs[job].clone());
        let prerequisites =
            self.state.schedule.prerequisites(job).into_iter().map(|job| jobs[job].status.id.clone()).collect();
        ctx.spawn(blocking(move || dispatcher.attempt(record, prerequisites)).into_actor(self).map(
            move |attempt, batch, ctx| match attempt {
                Ok((spec, host)) => {
                    let folder = batch.dispatcher.store.dir().batch(&spec.batch).attempt(&spec.job, spec.number);
                    let progress = ctx.address().recipient();
                    batch.send_off(StartAttempt { spec, host, folder, permit, orders, progress }, ctx);
                }
                Err(error @ Error { code: ErrorCode::Store, .. }) => batch.close(Err(error), ctx),
                Err(error) => batch.hear(
                    job,
                    Update::Finished(Box::new(Outcome::failed(FailureKind::LaunchError, error.message, true))),
                    ctx,
                ),
            },
        ));
    }

    fn hear(&mut self, job: usize, update: Update, ctx: &mut Context<Self>) {
        if matches!(update, Update::Finished(_) | Update::LeftBehind) {
            self.workers.remove(&job);
        }
        self.step(ctx, |state, now| state.on_update(job, update, now));
    }

    /// Stopping drops the workers' order channels, which stops them too.
    fn close(&mut self, result: Result<Closed>, ctx: &mut Context<Self>) {
        if let Some(closed) = self.closed.take() {
            let _ = closed.send(result);
        }
        ctx.stop();
    }
}

impl Handler<Progress> for Batch {
    type Result = ();

    fn handle(&mut self, Progress { job, update }: Progress, ctx: &mut Context<Self>) {
        if let Some(job) = self.state.ledger.position(&job) {
            self.hear(job, update, ctx);
        }
    }
}

impl Handler<Notice> for Batch {
    type Result = ();

    fn handle(&mut self, notice: Notice, ctx: &mut Context<Self>) {
        self.step(ctx, |state, now| state.on_notice(notice, now));
    }
}

impl Handler<Ask> for Batch {
    type Result = ();

    fn handle(&mut self, Ask { live, reply }: Ask, ctx: &mut Context<Self>) {
        if self.state.has_let_go() {
            return;
        }
        #[cfg(test)]
        crate::testing::panic_if_told(&live, "batch");
        if matches!(live, Live::Nudge) {
            self.read_controls(ctx);
        }
        match self.state.pass_on(live, self.surroundings.clock.both()) {
            Ok(()) => self.replies.push(reply),
            Err(refusal) => drop(reply.send(Err(refusal))),
        }
        self.advance(ctx);
    }
}

impl Handler<Interrupt> for Batch {
    type Result = ();

    fn handle(&mut self, _: Interrupt, ctx: &mut Context<Self>) {
        self.interrupted.cancel();
        self.hosts.iter().for_each(|hosts| hosts.stopping(&self.surroundings.hurry));
        self.step(ctx, |state, _| state.halt(Hold::Interrupt));
    }
}
