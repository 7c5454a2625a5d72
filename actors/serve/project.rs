//! One project of a deployment: its store, its settings, and the tasks that do what those say.

use std::{sync::Arc, time::Duration};

use futures_util::future::join_all;
use tokio::{
    sync::{oneshot, watch},
    time::sleep,
};
use tokio_util::sync::CancellationToken;

use super::{
    Wiring,
    deployment::Deployment,
    intake::Intake,
    sources::{Inbox, ListedPlans, Schedules, Source, UnfinishedBatches},
    trackers::Trackers,
    troubles::Troubles,
    upkeep::Upkeep,
};
use crate::{
    adapters::{blocking, store::Store},
    model::{Channel, Scope},
    outbox::{self, Courier, Round},
    plan::Plan,
    settings::Settings,
    watcher::Registry,
};

/// How often each of a project's tasks looks for something to do.
pub(super) const TICK: Duration = Duration::from_secs(1);

/// One project that a deployment serves, as its tasks see it. It is cheap to clone.
#[derive(Clone)]
pub(super) struct Project {
    pub store: Store,
    pub settings: watch::Receiver<Arc<Settings>>,
    pub deployment: Deployment,
    pub troubles: Troubles,
    /// Cancelled when the project is to take no new work.
    pub closing: CancellationToken,
    /// Cancelled when what is under way is to end too.
    pub stopping: CancellationToken,
    /// Nothing is sent on this channel. It is disconnected when the project closes, which wakes the threads that rest.
    closed: crossbeam_channel::Receiver<()>,
}

/// A project's store, and its settings at one moment.
pub(crate) struct ProjectView {
    pub store: Store,
    pub settings: Arc<Settings>,
}

impl Project {
    pub(super) fn new(
        wiring: &Wiring,
        deployment: Deployment,
        closing: CancellationToken,
        stopping: CancellationToken,
    ) -> Self {
        let (open, closed) = crossbeam_channel::bounded(0);
        let has_closed = closing.clone().cancelled_owned();
        actix::spawn(async move {
            has_closed.await;
            drop(open);
        });
        Self {
            closed,
            store: wiring.store.clone(),
            settings: wiring.settings.clone(),
            troubles: Troubles::new(wiring.store.clone(), wiring.settings.clone()),
            deployment,
            closing,
            stopping,
        }
    }

    pub(super) fn settings(&self) -> Arc<Settings> {
        Arc::clone(&self.settings.borrow())
    }

    pub(super) fn view(&self) -> ProjectView {
        ProjectView {
            store: self.store.clone(),
            settings: self.settings(),
        }
    }

    /// The plan with its budget cut to those of this project's settings and of the home's.
    pub(super) fn within_budget(&self, plan: Plan) -> Plan {
        plan.within(self.settings().config.budget)
            .within(self.deployment.home_settings().config.budget)
    }

    /// Sleeps on a task's own thread, and wakes early if the project closes.
    pub(super) fn rest(&self, time: Duration) {
        let _ = self.closed.recv_timeout(time);
    }

    /// Takes work until the project closes, and returns when its batches have been let go.
    pub(super) async fn run(self) {
        let own_work: Vec<Box<dyn Source>> = vec![
            Box::new(UnfinishedBatches::default()),
            Box::new(ListedPlans::default()),
            Box::new(Schedules::default()),
            Box::new(Inbox::default()),
        ];
        // The trackers have an intake of their own, so that one that hangs holds up no other work.
        let issues: Vec<Box<dyn Source>> = vec![Box::new(Trackers::default())];
        let intakes = [own_work, issues].map(|sources| {
            let intake = Intake::new(self.clone(), sources);
            on_a_thread(move || intake.run())
        });
        let upkeep = Upkeep::new(self.clone());
        let upkeep = on_a_thread(move || upkeep.run());
        let couriers = [Channel::Command, Channel::Webhook].map(|channel| self.deliver_notifications(channel));
        let beside = async {
            // A stop does not wait for the upkeep, since `publish` may wait an hour for a rate limit. It is safe to
            // repeat.
            let upkeep = self.stopping.run_until_cancelled(upkeep);
            tokio::join!(upkeep, join_all(couriers), self.keep_watches())
        };
        tokio::join!(join_all(intakes), beside);
    }

    /// Delivers what no running batch does: `serve`'s own notifications, and those that a batch has left.
    async fn deliver_notifications(&self, channel: Channel) {
        let scope = outbox::Scope {
            batch: None,
            takes_leftovers: true,
        };
        let force_stop = self.deployment.home.force_stop.clone();
        let mut courier = Courier::new(self.store.clone(), channel, scope, force_stop);
        courier.finish_early = self.closing.clone();
        let mut changes = self.settings.clone();
        while !self.closing.is_cancelled() {
            if changes.has_changed().unwrap_or(false) {
                courier.forget_the_outage();
            }
            let settings = Arc::clone(&changes.borrow_and_update());
            if settings.config.notify.channels().contains(&channel) {
                courier.deliver(&settings, Round::Usual).await;
            }
            self.closing.run_until_cancelled(sleep(TICK)).await;
        }
    }

    /// Keeps the stored watches in line with `serve.watches`.
    async fn keep_watches(&self) {
        let mut changes = self.settings.clone();
        loop {
            let settings = Arc::clone(&changes.borrow_and_update());
            let registry = Registry::new(self.store.clone(), settings, Scope::Settings);
            if let Err(error) = blocking(move || registry.keep(&registry.settings.config.serve.watches)).await {
                tracing::error!("{error}");
            }
            if !matches!(self.closing.run_until_cancelled(changes.changed()).await, Some(Ok(()))) {
                return;
            }
        }
    }
}

/// Starts the work at once. A panic in it goes on in whoever awaits it, so that the supervisor restarts `serve`.
fn on_a_thread(work: impl FnOnce() + Send + 'static) -> impl Future<Output = ()> {
    let (done, ended) = oneshot::channel();
    std::thread::spawn(move || done.send(std::panic::catch_unwind(std::panic::AssertUnwindSafe(work))));
    async {
        if let Ok(Err(panic)) = ended.await {
            std::panic::resume_unwind(panic);
        }
    }
}
