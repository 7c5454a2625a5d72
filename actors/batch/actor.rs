//! The batch's shell: it feeds the core, commits, and then acts.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use actix::{Actor, ActorContext, ActorFutureExt, AsyncContext, Context, Handler, Recipient, WrapFuture};
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;

use super::{
    core::{Core, Effect, Effects, Input, LaneKey},
    dispatch::Dispatcher,
    load::Loaded,
    messages::{Ask, Closed, Interrupt},
    notify::Notifier,
    wrap_up,
};
use crate::{
    adapters::{blocking, clock::Alarm, companion::Companion, git, socket::LiveRequest},
    landing::{Lander, Withdraw},
    manager::{Manager, Proposer},
    model::{Control, Error, ErrorCode, Event, Result},
    remote::{self, Hosts},
    report::{self, Telemetry},
    throttle::{Notice, Permit},
    watcher::Watcher,
    worker::{Order, SharedServices, StartAttempt},
};

/// A channel that is told once all that an input changed is committed.
pub(super) type Receipt = oneshot::Sender<Result<()>>;

/// What the supervisor hands a batch.
pub(crate) struct Wiring {
    pub proposer: Option<Arc<dyn Proposer>>,
    pub shared_services: SharedServices,
    pub service: Option<super::UnderService>,
    /// Where the batch sends its attempts to be run. It does not know where that is.
    pub starter: Recipient<StartAttempt>,
    /// The channel that is told once the batch's first step is committed.
    pub opened: Option<Receipt>,
    /// Whether the last owner was another process.
    pub after_a_crash: bool,
    /// The channel that is told how the batch's actor ended, unless it crashed.
    pub closed: oneshot::Sender<Result<Closed>>,
}

/// The actor that owns one batch. It does the IO and keeps the timers, and leaves every decision to its core.
pub(crate) struct Batch {
    pub(super) core: Core,
    pub(super) dispatcher: Dispatcher,
    pub(super) shared_services: SharedServices,
    pub(super) attempts: Attempts,
    pub(super) companions: Companions,
    uncommitted: Uncommitted,
    /// Whether a commit is on its way. There is one at a time, and whatever happens meanwhile goes into the next.
    is_committing: bool,
    /// Whether a commit has failed to reach the batch's files, so that they are written afresh at the end.
    files_are_behind: bool,
    notifier: Option<Notifier>,
    pub(super) telemetry: Option<Telemetry>,
    alarm: Alarm,
    /// Cuts short a git that hangs as the batch is wrapped up.
    interrupted: CancellationToken,
    closed: Option<oneshot::Sender<Result<Closed>>>,
}

/// The batch's channels to its attempts, and the permits to start them.
pub(super) struct Attempts {
    pub starter: Recipient<StartAttempt>,
    /// The other machines that attempts run on, if any. Attempts then go there and not to `starter`.
    pub hosts: Option<Hosts>,
    /// The requests for a start that are with the throttle. Each lane has at most one.
    pub asking: HashMap<LaneKey, Permit>,
    /// The permits of the starts that are not yet committed, by job.
    pub permits: HashMap<usize, Permit>,
    pub workers: HashMap<usize, mpsc::UnboundedSender<Order>>,
    pub probe: Option<mpsc::UnboundedSender<Order>>,
}

/// The actors that the batch starts, and what it remembers of its dealings with them.
#[derive(Default)]
pub(super) struct Companions {
    pub lander: Option<Companion<Lander>>,
    pub manager: Option<Companion<Manager>>,
    pub watcher: Option<Companion<Watcher>>,
    /// Whether the review that is under way was stopped, perhaps before the manager had it.
    pub is_review_stopped: bool,
    /// The wakes that have become events.
    pub told_wakes: HashSet<String>,
}

/// What waits for the next commit.
#[derive(Default)]
struct Uncommitted {
    effects: Vec<Effect>,
    receipts: Vec<Receipt>,
}

impl Actor for Batch {
    type Context = Context<Self>;
}

impl Batch {
    pub(crate) fn new(
        Loaded {
            core,
            mut dispatcher,
            target,
            hosts,
        }: Loaded,
        wiring: Wiring,
        ctx: &mut Context<Self>,
    ) -> Self {
        let Wiring {
            proposer,
            shared_services,
            service,
            starter,
            opened,
            after_a_crash,
            closed,
        } = wiring;
        dispatcher.daily_budget = service.as_ref().map(|service| service.daily_budget.clone());
        let (asking, permits, workers) = Default::default();
        let mut batch = Self {
            telemetry: Telemetry::start(&core.batch().status),
            notifier: Notifier::start(
                &dispatcher.settings,
                &dispatcher.store,
                &core.batch().status,
                service,
                &shared_services.force_stop,
            ),
            core,
            dispatcher,
            shared_services,
            attempts: Attempts {
                starter,
                hosts,
                asking,
                permits,
                workers,
                probe: None,
            },
            companions: Companions::default(),
            uncommitted: Uncommitted::default(),
            is_committing: false,
            files_are_behind: false,
            alarm: Alarm::default(),
            interrupted: CancellationToken::new(),
            closed: Some(closed),
        };
        if let Some(target) = target {
            batch.start_lander(target, ctx);
        }
        if batch.dispatcher.setup.managed {
            batch.start_manager(proposer, ctx);
        }
        batch.uncommitted.receipts.extend(opened);
        batch.with_controls(ctx, move |batch, controls, ctx| {
            batch.tell(
                Input::Opened {
                    controls,
                    after_a_crash,
                },
                ctx,
            )
        });
        batch
    }

    /// Gives the core an input, commits what it changed, and then carries out its effects.
    pub(super) fn tell(&mut self, input: Input, ctx: &mut Context<Self>) {
        self.ask(input, None, ctx);
    }

    /// Gives the core an input as `tell` does. The receipt hears of the commit, or of the core's refusal.
    pub(super) fn ask(&mut self, input: Input, receipt: Option<Receipt>, ctx: &mut Context<Self>) {
        let Effects { actions, refusal } = self.decide(input);
        match refusal {
            Some(refusal) => drop(receipt.map(|receipt| receipt.send(Err(refusal)))),
            None => self.uncommitted.receipts.extend(receipt),
        }
        self.follow_up(actions, ctx);
    }

    /// Gives the core an input, and keeps the daily budget around it. The caller passes the effects to `follow_up`.
    pub(super) fn decide(&mut self, input: Input) -> Effects {
        let now = self.shared_services.clock.both();
        let Some(budget) = &self.dispatcher.daily_budget else {
            return self.core.handle(input, now);
        };
        // Another batch may have spent the rest, so the core hears of that before it can allow a start or a call.
        let mut actions = Vec::new();
        if !matches!(input, Input::Opened { .. })
            && let Some(why) = budget.why_spent(now.at)
        {
            actions = self.core.handle(Input::DailyBudgetSpent(why), now).actions;
        }
        let cost_before = self.core.batch().status.usage.cost;
        let mut effects = self.core.handle(input, now);
        let cost = self.core.batch().status.usage.cost - cost_before;
        if cost > 0.0 {
            budget.spend(cost, now.at);
        }
        actions.append(&mut effects.actions);
        if let Some(why) = budget.why_spent(now.at) {
            actions.extend(self.core.handle(Input::DailyBudgetSpent(why), now).actions);
        }
        Effects { actions, ..effects }
    }

    /// Queues effects for after the next commit, brings the watcher, the permits and the alarm up to date, and commits.
    pub(super) fn follow_up(&mut self, effects: Vec<Effect>, ctx: &mut Context<Self>) {
        self.uncommitted.effects.extend(effects);
        self.watch_if_needed(ctx);
        self.ask_for_starts(ctx);
        self.dispatcher.idle_pis.expect(self.core.jobs_waiting());
        let now = self.shared_services.clock.both();
        self.alarm
            .set(self.core.deadline(now), now.moment, ctx, |batch: &mut Self, ctx| {
                batch.alarm.rang();
                batch.tell(Input::Tick, ctx);
            });
        self.commit(ctx);
    }

    /// Reads the stored controls, and passes them to `then`. The batch hears nothing else meanwhile, so `then` gets all
    /// that were stored before its input.
    pub(super) fn with_controls(
        &self,
        ctx: &mut Context<Self>,
        then: impl FnOnce(&mut Self, Vec<(i64, Control)>, &mut Context<Self>) + 'static,
    ) {
        let store = self.dispatcher.store.clone();
        let id = self.dispatcher.batch.clone();
        // An ended queue that is only being looked at has not claimed its branch, so it must not be reopened.
        let may_apply = self.dispatcher.setup.queue.is_none() || self.companions.lander.is_some();
        let read = blocking(move || if may_apply { store.controls(&id) } else { Ok(Vec::new()) });
        ctx.wait(read.into_actor(self).map(|controls, batch, ctx| match controls {
            Ok(controls) => then(batch, controls, ctx),
            Err(error) => batch.fail(error, ctx),
        }));
    }

    /// Commits the core's changes, unless a commit is on its way, and then carries out what has waited for them.
    fn commit(&mut self, ctx: &mut Context<Self>) {
        if self.is_committing || self.closed.is_none() {
            return;
        }
        let waiting = std::mem::take(&mut self.uncommitted);
        let Some(commit) = self.core.take_commit() else {
            return self.committed(waiting, ctx);
        };
        for telemetry in self.telemetry.iter_mut() {
            telemetry.follow(&commit);
        }
        self.is_committing = true;
        let store = self.dispatcher.store.clone();
        let writes_files = !self.files_are_behind;
        let (done, durable) = oneshot::channel();
        let notifications = self
            .notifier
            .as_ref()
            .map(|notifier| notifier.notifications_of(&commit))
            .unwrap_or_default();
        let has_notifications = !notifications.is_empty();
        self.dispatcher.store.commit(commit, notifications, move |commit| {
            let project = |commit| {
                if writes_files {
                    report::update_files(&store, commit)
                } else {
                    Ok(())
                }
            };
            let projected = commit.as_ref().map_or(Ok(()), project);
            let _ = done.send(commit.map(|commit| (commit.events, projected)));
        });
        ctx.spawn(durable.into_actor(self).map(move |durable, batch, ctx| {
            batch.is_committing = false;
            match durable.unwrap_or_else(|_| Err(ErrorCode::Store.because("a commit was lost"))) {
                Ok((events, projected)) => {
                    if has_notifications && let Some(notifier) = &batch.notifier {
                        notifier.deliver_stored();
                    }
                    batch.announce(events, projected);
                    batch.committed(waiting, ctx);
                    batch.commit(ctx);
                }
                Err(error) => {
                    batch.uncommitted.receipts.extend(waiting.receipts);
                    batch.fail(error, ctx);
                }
            }
        }));
    }

    /// Logs the committed events. If the batch's files could not be written, it goes on without them, since the store
    /// has the truth.
    fn announce(&mut self, events: Vec<Event>, projected: Result<()>) {
        if let Err(error) = projected {
            tracing::warn!("the batch's files fall behind until it halts: {error}");
            self.files_are_behind = true;
        }
        for event in events {
            tracing::debug!(batch = %event.batch_id, job = event.job_id.as_ref().map(|id| id.as_str()), kind = %event.kind, "{}", event.message);
        }
    }

    /// Answers the receipts and carries out the effects that have waited for a commit.
    fn committed(&mut self, Uncommitted { effects, receipts }: Uncommitted, ctx: &mut Context<Self>) {
        for receipt in receipts {
            drop(receipt.send(Ok(())));
        }
        for effect in effects {
            match effect {
                Effect::Start(job) => self.dispatch(job, ctx),
                Effect::Order(job, order) => drop(self.attempts.workers.get(&job).map(|worker| worker.send(order))),
                Effect::Land(job) => self.land(job),
                Effect::Operate => self.operate(),
                Effect::Withdraw(job) => {
                    let id = job.map(|job| self.core.job(job).id.clone());
                    for lander in self.companions.lander.iter() {
                        lander.address.do_send(Withdraw(id.clone()));
                    }
                }
                Effect::Probe { job, model } => self.probe(job, model, ctx),
                Effect::StopProbe => drop(self.attempts.probe.as_ref().map(|probe| probe.send(Order::Interrupt))),
                Effect::Amended => self.take_amendment(),
                Effect::BudgetChanged => self.take_setup(),
                Effect::FindUndoneWork => self.find_undone_work(ctx),
                Effect::Review(jobs) => self.send_review(&jobs, ctx),
                Effect::StopReview => self.stop_review(),
                Effect::ReadControls => {
                    self.with_controls(ctx, |batch, controls, ctx| batch.tell(Input::Controls(controls), ctx));
                }
                Effect::Restart => self.close(Ok(Closed::ForRestart), ctx),
                Effect::LetGo => self.wrap_up(ctx),
            }
        }
    }

    fn git_context(&self) -> git::GitContext {
        let Dispatcher {
            batch,
            settings,
            setup,
            store,
            ..
        } = &self.dispatcher;
        settings
            .git_for(
                &setup.settings,
                &store.dir().batch(batch).0,
                &self.shared_services.force_stop,
            )
            .until(&self.interrupted)
    }

    fn find_undone_work(&self, ctx: &mut Context<Self>) {
        let checkout = self.dispatcher.checkout.clone();
        let git = self.git_context();
        ctx.spawn(
            git::call(move || checkout.put_back(&git))
                .into_actor(self)
                .map(|found, batch, ctx| {
                    let found = found.inspect_err(|error| {
                        tracing::warn!("whether a job's work was put back cannot be told: {error}")
                    });
                    batch.tell(Input::UndoneWork(found.unwrap_or_default()), ctx);
                }),
        );
    }

    /// Does the last work of an owner that lets go: it stops the watcher, tidies, delivers notifications, and closes.
    fn wrap_up(&mut self, ctx: &mut Context<Self>) {
        self.core = self.core.without_its_jobs();
        let dispatcher = self.dispatcher.clone();
        let notifier = self.notifier.take();
        let ending = wrap_up::Ending {
            has_ended: self.core.status().has_ended(),
            has_a_lander: self.companions.lander.is_some(),
            files_are_behind: self.files_are_behind,
        };
        let Dispatcher { batch, setup, .. } = dispatcher.clone();
        let git_context = self.git_context();
        let watches = self.stop_watching();
        let last_spans = self
            .telemetry
            .take()
            .map(|telemetry| telemetry.finish(self.core.batch().status.clone()));
        let wrapping_up = async move {
            let tidying = git_context.clone();
            let (closed, ()) = tokio::join!(watches, dispatcher.idle_pis.end());
            git::call(move || wrap_up::tidy(&dispatcher, &tidying, ending)).await;
            if ending.has_ended && ending.has_a_lander {
                let removed = remote::remove_refs(&setup, &batch, &git_context).await;
                removed.unwrap_or_else(|error| tracing::warn!("its refs are left for `pi-actors clean`: {error}"));
            }
            if let Some(notifier) = notifier {
                notifier.finish().await;
            }
            if let Some(last_spans) = last_spans {
                last_spans.await;
            }
            closed.map(|()| Closed::LetGo)
        };
        ctx.spawn(
            wrapping_up
                .into_actor(self)
                .map(|closed, batch, ctx| batch.close(closed, ctx)),
        );
    }

    /// Ends the batch because the store cannot be used. The workers stop first, and then a person is told.
    pub(super) fn fail(&mut self, error: Error, ctx: &mut Context<Self>) {
        let Some(closed) = self.closed.take() else { return };
        for receipt in self.uncommitted.receipts.drain(..) {
            let _ = receipt.send(Err(error.clone()));
        }
        self.attempts.workers.clear();
        self.attempts.probe = None;
        self.companions = Companions::default();
        let event = Event::for_store_failure(&self.core.batch().status, &error, self.shared_services.clock.both().at);
        let notifier = self.notifier.take();
        let status = self.core.batch().status.clone();
        let telling = async move {
            if let Some(notifier) = notifier {
                notifier.finish_with(status, event).await;
            }
            let _ = closed.send(Err(error));
        };
        ctx.wait(telling.into_actor(self).map(|(), _, ctx| ctx.stop()));
    }

    /// Tells the supervisor how the actor has ended, and stops it. That drops the workers' order channels, which stops
    /// them too.
    fn close(&mut self, result: Result<Closed>, ctx: &mut Context<Self>) {
        if let Some(closed) = self.closed.take() {
            let _ = closed.send(result);
        }
        ctx.stop();
    }
}

impl Handler<Notice> for Batch {
    type Result = ();

    fn handle(&mut self, notice: Notice, ctx: &mut Context<Self>) {
        self.tell(Input::Throttle(notice), ctx);
    }
}

impl Handler<Ask> for Batch {
    type Result = ();

    fn handle(&mut self, Ask { live, reply }: Ask, ctx: &mut Context<Self>) {
        #[cfg(test)]
        crate::testing::panic_if_told(&live, "batch");
        match live {
            _ if self.core.has_let_go() => {}
            LiveRequest::Nudge => {
                self.with_controls(ctx, |batch, controls, ctx| {
                    batch.ask(Input::Controls(controls), Some(reply), ctx)
                });
            }
            live => self.ask(Input::LiveRequest(live), Some(reply), ctx),
        }
    }
}

impl Handler<Interrupt> for Batch {
    type Result = ();

    fn handle(&mut self, _: Interrupt, ctx: &mut Context<Self>) {
        self.interrupted.cancel();
        for hosts in self.attempts.hosts.iter() {
            hosts.stopping(&self.shared_services.force_stop);
        }
        self.tell(Input::Interrupt, ctx);
    }
}
