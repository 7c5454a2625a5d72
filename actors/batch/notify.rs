//! Chooses the events of a batch that a person is told of, and delivers them for as long as the batch runs.

use std::{sync::Arc, time::Duration};

use futures_util::future::{OptionFuture, join_all};
use tokio::{
    sync::watch,
    task::JoinHandle,
    time::{Instant, sleep, sleep_until, timeout},
};
use tokio_util::sync::CancellationToken;

use super::daily_budget::UnderService;
use crate::{
    adapters::store::{Commit, Notification, Store},
    model::{BatchStatus, Event, EventType, PauseReason},
    outbox::{self, Courier, CourierScope, DeliveryRound},
    settings::Settings,
};

/// How long a batch that has halted waits for its notifications. The rest stay stored.
const LONGEST_FINISH: Duration = Duration::from_secs(20);

/// With no `serve` to take over, a channel that fails quickly gets this many more tries as the batch halts.
const LAST_RETRIES: u32 = 2;
const BETWEEN_LAST_RETRIES: Duration = Duration::from_secs(1);

/// Chooses a batch's notifications, and runs a courier for each channel.
pub(super) struct Notifier {
    settings: Arc<Settings>,
    store: Store,
    scope: CourierScope,
    service: Option<UnderService>,
    /// What the batch had used when it was opened. More shows that its provider answers.
    tokens_at_the_start: u64,
    /// Tells the couriers that something was stored. Dropping it tells them to finish.
    stored: watch::Sender<()>,
    couriers: Vec<JoinHandle<()>>,
    /// Tells the couriers to give up on all but the last notification.
    finish_early: CancellationToken,
    force_stop: CancellationToken,
}

impl Notifier {
    /// Starts a courier for each channel. Gives `None` if the settings name no one to tell.
    pub(super) fn start(
        settings: &Arc<Settings>,
        store: &Store,
        batch: &BatchStatus,
        service: Option<UnderService>,
        force_stop: &CancellationToken,
    ) -> Option<Self> {
        let scope = CourierScope {
            batch: Some(batch.batch_id.clone()),
            // `serve` has couriers of its own for leftovers.
            takes_leftovers: service.is_none(),
        };
        let stored = watch::Sender::new(());
        let finish_early = force_stop.child_token();
        let mut couriers = Vec::new();
        for channel in settings.config.notify.channels() {
            let mut courier = Courier::new(store.clone(), channel, scope.clone(), force_stop.clone());
            courier.finish_early = finish_early.clone();
            let last_retries = if service.is_none() { LAST_RETRIES } else { 0 };
            let delivering = deliver(courier, Arc::clone(settings), stored.subscribe(), last_retries);
            couriers.push(actix::spawn(delivering));
        }
        (!couriers.is_empty()).then(|| Self {
            settings: Arc::clone(settings),
            store: store.clone(),
            scope,
            service,
            tokens_at_the_start: batch.usage.tokens,
            stored,
            couriers,
            finish_early,
            force_stop: force_stop.clone(),
        })
    }

    /// The notifications to store with this commit.
    pub(super) fn notifications_of(&self, commit: &Commit) -> Vec<Notification> {
        let batch = &commit.batch.status;
        let mut notifications = Vec::new();
        for event in commit.events.iter().filter(|event| self.is_news(batch, event)) {
            notifications.extend(outbox::about_an_event(&self.settings, batch, event));
        }
        notifications
    }

    /// Whether a person is to be told of this event.
    fn is_news(&self, batch: &BatchStatus, event: &Event) -> bool {
        // `serve` tries a provider again and again, and says only once that it still fails.
        let has_provider_answered = batch.usage.tokens != self.tokens_at_the_start;
        let known_pause = match &self.service {
            Some(service) if !has_provider_answered => service.retried_pause,
            _ => None,
        };
        match (event.kind, &self.service) {
            (EventType::BatchPaused, Some(service)) if batch.reason == Some(PauseReason::DailyBudget) => {
                service.daily_budget.take_turn_to_tell()
            }
            (EventType::BatchPaused, _) => batch.reason != known_pause,
            (EventType::ProviderTrouble, _) => known_pause.is_none(),
            (EventType::JobBlocked | EventType::BatchFinished, _) => true,
            _ => false,
        }
    }

    /// Has the couriers look for what a commit has stored.
    pub(super) fn deliver_stored(&self) {
        self.stored.send_replace(());
    }

    /// Finishes with an event that cannot be stored, since it says that the store has failed. It is tried once.
    pub(super) async fn finish_with(self, batch: BatchStatus, fault: Event) {
        let settings = Arc::clone(&self.settings);
        let store = self.store.clone();
        let scope = self.scope.clone();
        let force_stop = self.force_stop.clone();
        self.finish().await;
        for notification in outbox::about_an_event(&settings, &batch, &fault) {
            let courier = Courier::new(store.clone(), notification.channel, scope.clone(), force_stop.clone());
            courier.send(&settings, &notification.body).await;
        }
    }

    /// Waits, within reason, until each notification has been tried. The last, which says how the batch stands, always
    /// is.
    pub(super) async fn finish(self) {
        drop(self.stored);
        let mut finished = join_all(self.couriers);
        if timeout(LONGEST_FINISH, &mut finished).await.is_err() {
            self.finish_early.cancel();
            finished.await;
        }
    }
}

/// Delivers until `stored` is closed, and then what has not been tried yet.
async fn deliver(mut courier: Courier, settings: Arc<Settings>, mut stored: watch::Receiver<()>, last_retries: u32) {
    loop {
        courier.deliver(&settings, DeliveryRound::Usual).await;
        let retry: Option<Instant> = if courier.finish_early.is_cancelled() {
            None
        } else {
            courier.next_retry()
        };
        tokio::select! {
            biased;
            changed = stored.changed() => if changed.is_err() { break },
            Some(()) = OptionFuture::from(retry.map(sleep_until)) => {}
        }
    }
    courier.deliver(&settings, DeliveryRound::NewOnly).await;
    for _ in 0..last_retries {
        if courier.fails_quickly()
            && courier
                .finish_early
                .run_until_cancelled(sleep(BETWEEN_LAST_RETRIES))
                .await
                .is_some()
        {
            courier.forget_the_outage();
            courier.deliver(&settings, DeliveryRound::Usual).await;
        }
    }
    if courier.finish_early.is_cancelled() {
        courier.deliver(&settings, DeliveryRound::LastOnly).await;
    }
}
