//! Runs the tasks of one project: its intakes, its upkeep, its notifications and its standing watches.

use std::sync::Arc;

use futures_util::future::join_all;
use tokio::{sync::oneshot, time::sleep};

use super::{
    intake::Intake,
    project::{Project, TICK},
    sources::{Inbox, ListedPlans, Schedules, Source, UnfinishedBatches},
    trackers::Trackers,
    upkeep::Upkeep,
};
use crate::{
    adapters::blocking,
    model::{Channel, Scope},
    outbox::{self, Courier, DeliveryRound},
    watcher::Registry,
};

impl Project {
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
        let background_tasks = async {
            // A stop does not wait for the upkeep, since `publish` may wait an hour for a rate limit. It is safe to
            // repeat.
            let upkeep = self.stopping.run_until_cancelled(upkeep);
            tokio::join!(upkeep, join_all(couriers), self.keep_watches())
        };
        tokio::join!(join_all(intakes), background_tasks);
    }

    /// Delivers what no running batch does: `serve`'s own notifications, and those that a batch has left.
    async fn deliver_notifications(&self, channel: Channel) {
        let scope = outbox::CourierScope {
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
                courier.deliver(&settings, DeliveryRound::Usual).await;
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
