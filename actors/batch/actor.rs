//! The batch's shell: it holds the channels and timers, and feeds the core. `commit.rs` takes each step from there.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use actix::{Actor, ActorFutureExt, AsyncContext, Context, Handler, Recipient, WrapFuture};
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;

use super::{
    core::{Core, Effect, Effects, Input, LaneKey},
    daily_budget::UnderService,
    dispatch::Dispatcher,
    load::Loaded,
    messages::{Ask, Closed, Interrupt},
    notify::Notifier,
};
use crate::{
    adapters::{blocking, clock::Alarm, companion::Companion, git, socket::LiveRequest},
    landing::Lander,
    manager::{Manager, Proposer},
    model::{Control, Result},
    remote::Hosts,
    report::Telemetry,
    throttle::{Notice, Permit},
    watcher::Watcher,
    worker::{Order, SharedServices, StartAttempt},
};

/// A channel that is told once all that an input changed is committed.
pub(super) type Receipt = oneshot::Sender<Result<()>>;

/// What the supervisor hands a batch.
pub(crate) struct Wiring {
    /// What the embedding program offers in place of the manager's model.
    pub proposer: Option<Arc<dyn Proposer>>,
    pub shared_services: SharedServices,
    /// What the batch has from `serve`, if that runs it.
    pub service: Option<UnderService>,
    /// Where the batch sends its attempts to be run. It does not know where that is.
    pub starter: Recipient<StartAttempt>,
    /// The channel that is told once the batch's first step is committed.
    pub opened: Option<Receipt>,
    /// Whether the last owner was another process.
    pub follows_another_process: bool,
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
    pub(super) uncommitted: Uncommitted,
    /// Whether a commit is on its way. There is one at a time, and whatever happens meanwhile goes into the next.
    pub(super) is_committing: bool,
    /// Whether a commit has failed to reach the batch's files, so that they are written afresh at the end.
    pub(super) files_are_behind: bool,
    pub(super) notifier: Option<Notifier>,
    pub(super) telemetry: Option<Telemetry>,
    /// The timer for the core's next deadline.
    alarm: Alarm,
    /// Cuts short a git that hangs as the batch is wrapped up.
    interrupted: CancellationToken,
    /// The channel that is told how the actor ended. Once it has been taken, nothing more is committed.
    pub(super) closed: Option<oneshot::Sender<Result<Closed>>>,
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
    /// The channel for orders to each attempt that is under way, by job.
    pub workers: HashMap<usize, mpsc::UnboundedSender<Order>>,
    /// The channel for orders to the probe, while one is under way.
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
    pub recorded_wakes: HashSet<String>,
}

/// What waits for the next commit.
#[derive(Default)]
pub(super) struct Uncommitted {
    pub effects: Vec<Effect>,
    pub receipts: Vec<Receipt>,
}

impl Actor for Batch {
    type Context = Context<Self>;
}

impl Batch {
    /// Makes the actor, starts its companions, and opens the core with the controls that have waited for an owner.
    pub(crate) fn new(loaded: Loaded, wiring: Wiring, ctx: &mut Context<Self>) -> Self {
        let Loaded {
            core,
            mut dispatcher,
            target,
            hosts,
        } = loaded;
        let Wiring {
            proposer,
            shared_services,
            service,
            starter,
            opened,
            follows_another_process,
            closed,
        } = wiring;
        dispatcher.daily_budget = service.as_ref().map(|service| service.daily_budget.clone());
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
                asking: HashMap::new(),
                permits: HashMap::new(),
                workers: HashMap::new(),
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

        if let Some(receipt) = opened {
            batch.uncommitted.receipts.push(receipt);
        }
        batch.with_controls(ctx, move |batch, controls, ctx| {
            let input = Input::Opened {
                controls,
                follows_another_process,
            };
            batch.tell(input, ctx);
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
        if let Some(receipt) = receipt {
            match refusal {
                Some(refusal) => {
                    let _ = receipt.send(Err(refusal));
                }
                None => self.uncommitted.receipts.push(receipt),
            }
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
        self.dispatcher
            .idle_pis
            .set_possible_takers(self.core.possible_takers_of_a_pi());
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

    /// The context for the batch's own git commands, which an interrupt cuts short.
    pub(super) fn git_context(&self) -> git::GitContext {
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
        if let Some(hosts) = &self.attempts.hosts {
            hosts.stopping(&self.shared_services.force_stop);
        }
        self.tell(Input::Interrupt, ctx);
    }
}
