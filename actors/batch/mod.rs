//! The batch actor: one per batch. It decides what runs next, and keeps retries, budgets and controls.
//!
//! Every step is the same: tell the core a fact, commit what it changed, and only then carry out its effects.

mod admit;
mod attempts;
mod controls;
mod dispatch;
mod ledger;
mod load;
mod messages;
mod notify;
mod retry;
mod schedule;
#[cfg(test)]
mod simulation;
mod state;

use std::{collections::HashMap, sync::Arc};

use actix::{Actor, ActorContext, ActorFutureExt, AsyncContext, Context, Handler, Recipient, WrapFuture};
use tokio::sync::{mpsc, oneshot};

pub(crate) use admit::{Admission, Admitted, Ownership};
pub(crate) use load::{Loaded, load, sweep_leftovers};
pub(crate) use messages::{Ask, Interrupt};

use crate::{
    adapters::{blocking, clock::Alarm, socket::Live, store::Store},
    model::{Error, ErrorCode, FailureKind, Now, Result},
    plan::Settings,
    report,
    throttle::{Lane, Notice, Permit, Wish},
    worker::{Order, Outcome, Progress, StartAttempt, Surroundings, Update},
};
use dispatch::Dispatcher;
use notify::Notifier;
use schedule::LaneKey;
use state::{Effect, State};

/// What the supervisor hands a batch.
pub(crate) struct Wiring {
    pub store: Store,
    pub settings: Arc<Settings>,
    pub surroundings: Surroundings,
    /// The batch does not know where its attempts run.
    pub starter: Recipient<StartAttempt>,
    /// Told once the batch's first step is committed.
    pub opened: Option<oneshot::Sender<Result<()>>>,
    /// Told how it ended, unless it crashed.
    pub closed: oneshot::Sender<Result<()>>,
}

pub(crate) struct Batch {
    state: State,
    dispatcher: Dispatcher,
    surroundings: Surroundings,
    starter: Recipient<StartAttempt>,
    /// Each lane has at most one request for a start with the throttle.
    asking: HashMap<LaneKey, Permit>,
    /// Attempts whose start is not yet committed.
    starting: HashMap<usize, (Permit, mpsc::UnboundedReceiver<Order>)>,
    workers: HashMap<usize, mpsc::UnboundedSender<Order>>,
    /// One commit is on its way at a time. Whatever happens meanwhile goes into the next.
    committing: bool,
    replies: Vec<oneshot::Sender<Result<()>>>,
    notifier: Option<Notifier>,
    alarm: Alarm,
    closed: Option<oneshot::Sender<Result<()>>>,
}

impl Actor for Batch {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        self.read_controls(ctx);
        self.advance(ctx);
    }
}

impl Batch {
    pub(crate) fn new(ownership: &Ownership, Loaded { stored, setup }: Loaded, wiring: Wiring) -> Self {
        let Wiring { store, settings, surroundings, starter, opened, closed } = wiring;
        Self {
            notifier: Notifier::start(&settings, &stored.batch.status.batch_dir, &surroundings.hurry),
            state: State::restore(stored, setup.settings.clone(), fastrand::Rng::new(), surroundings.clock.both()),
            dispatcher: Dispatcher {
                batch: ownership.id.clone(),
                store,
                settings,
                setup,
                secrets: Arc::clone(&ownership.secrets),
            },
            surroundings,
            starter,
            asking: HashMap::new(),
            starting: HashMap::new(),
            workers: HashMap::new(),
            committing: false,
            replies: opened.into_iter().collect(),
            alarm: Alarm::default(),
            closed: Some(closed),
        }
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
        }
        if self.state.is_idle() {
            self.state.let_go(now);
        }
        self.ask_for_starts(ctx);
        self.alarm.set(self.state.deadline(now), now.moment, ctx, |batch: &mut Self, ctx| {
            batch.alarm.rang();
            batch.advance(ctx);
        });
        self.commit(ctx);
    }

    fn read_controls(&mut self, ctx: &mut Context<Self>) {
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
                Effect::LetGo => {
                    let (store, id, notifier) =
                        (self.dispatcher.store.clone(), self.dispatcher.batch.clone(), self.notifier.take());
                    let wrap_up = async move {
                        let written = blocking(move || report::write_all(&store, &id)).await;
                        if let Some(notifier) = notifier {
                            notifier.finish().await;
                        }
                        written
                    };
                    ctx.spawn(wrap_up.into_actor(self).map(|written, batch, ctx| batch.close(written, ctx)));
                }
            }
        }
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
                    batch.starter.do_send(StartAttempt {
                        spec,
                        host,
                        folder,
                        permit,
                        orders,
                        progress: ctx.address().recipient(),
                    });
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
        if matches!(update, Update::Finished(_)) {
            self.workers.remove(&job);
        }
        self.step(ctx, |state, now| state.on_update(job, update, now));
    }

    /// Stopping drops the workers' order channels, which stops them too.
    fn close(&mut self, result: Result<()>, ctx: &mut Context<Self>) {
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
        self.step(ctx, |state, _| state.interrupt());
    }
}
