//! Delivers the stored notifications of one channel, and tries the failed ones again.

use std::{sync::Arc, time::Duration};

use tokio::{sync::oneshot, time::Instant};
use tokio_util::sync::CancellationToken;

use crate::{
    adapters::{
        blocking,
        process::{self, Grace, Launcher, ProcessTag},
        store::{Store, Undelivered},
        webhook,
    },
    model::{BatchId, Channel, Result, text::one_line},
    settings::Settings,
};

/// How long the command or the webhook may take over one notification.
const DELIVERY_TIMEOUT: Duration = Duration::from_secs(10);
/// The shortest wait before a round of retries.
const SHORTEST_WAIT: Duration = Duration::from_secs(1);
/// The longest wait before a round of retries.
const LONGEST_WAIT: Duration = Duration::from_secs(60);
/// A round of retries ends after at most so many failures, since the channel is then down.
const MOST_FAILURES: u32 = 8;

/// Which of the store's notifications a courier delivers.
#[derive(Clone, Debug)]
pub(crate) struct CourierScope {
    /// The batch whose notifications it takes, if any.
    pub batch: Option<BatchId>,
    /// Whether it also takes those that no running batch will deliver.
    pub takes_leftovers: bool,
}

/// What one round tries.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum DeliveryRound {
    /// Each new notification, and the failed ones if their wait is over.
    Usual,
    /// Only the notifications that have never been tried.
    NewOnly,
    /// Only the newest one, if that has never been tried.
    LastOnly,
}

/// Delivers the notifications of one channel, and remembers whether that channel is failing.
pub(crate) struct Courier {
    store: Store,
    channel: Channel,
    scope: CourierScope,
    /// Ends a round after the delivery that is under way.
    pub finish_early: CancellationToken,
    /// Ends a round at once, and stops the delivery that is under way.
    force_stop: CancellationToken,
    outage: Option<Outage>,
    /// How long the last delivery took.
    last_took: Duration,
}

/// The time for which a channel has been failing.
struct Outage {
    since: Instant,
    next_round: Instant,
    /// How many rounds have failed so far.
    rounds: u32,
}

impl Courier {
    pub(crate) fn new(store: Store, channel: Channel, scope: CourierScope, force_stop: CancellationToken) -> Self {
        Self {
            store,
            channel,
            scope,
            finish_early: force_stop.child_token(),
            force_stop,
            outage: None,
            last_took: Duration::ZERO,
        }
    }

    /// Whether the channel is failing, and trying it again costs little time.
    pub(crate) fn fails_quickly(&self) -> bool {
        self.outage.is_some() && self.last_took < SHORTEST_WAIT * 2
    }

    /// When the failed notifications are tried again, if there are any.
    pub(crate) fn next_retry(&self) -> Option<Instant> {
        self.outage.as_ref().map(|outage| outage.next_round)
    }

    /// Makes the failed notifications due now.
    pub(crate) fn forget_the_outage(&mut self) {
        self.outage = None;
    }

    /// Tries the notifications in the order in which they were stored.
    pub(crate) async fn deliver(&mut self, settings: &Arc<Settings>, round: DeliveryRound) {
        if let Err(error) = self.try_round(settings, round).await {
            tracing::warn!("notifications wait, since the store has failed: {error}");
            self.postpone_retries();
        }
    }

    /// Makes one round of deliveries, and notes whether the channel is failing. An error is the store's.
    async fn try_round(&mut self, settings: &Arc<Settings>, round: DeliveryRound) -> Result<()> {
        let mut waiting = self.waiting().await?;
        if round == DeliveryRound::LastOnly {
            waiting = Vec::from_iter(waiting.pop());
        }
        let are_retries_due =
            round == DeliveryRound::Usual && self.next_retry().is_none_or(|due| due <= Instant::now());
        // Each round gets further than the one before, so a notification that is always refused holds up no other.
        let failures_allowed = self.outage.as_ref().map_or(1, |outage| outage.rounds + 1);
        let mut failures = 0;
        // However many are always refused, the one that has been tried least gets its turn.
        let least_tried = if failures_allowed > MOST_FAILURES {
            let notification = waiting.iter().min_by_key(|notification| notification.failures);
            notification.map(|notification| notification.id)
        } else {
            None
        };

        for notification in waiting {
            let is_new = notification.failures == 0;
            let ends_early = self.finish_early.is_cancelled() && round != DeliveryRound::LastOnly;
            let may_retry = are_retries_due
                && (failures < failures_allowed.min(MOST_FAILURES) || least_tried == Some(notification.id));
            if ends_early || self.force_stop.is_cancelled() || (!is_new && !may_retry) {
                continue;
            }

            let store = self.store.clone();
            let id = notification.id;
            let Some(body) = blocking(move || store.claim_notification(id)).await? else {
                // Another courier has it, and may die before it has arrived.
                failures = failures_allowed;
                continue;
            };
            let began = Instant::now();
            let has_arrived = self.send(settings, &body).await;
            self.last_took = began.elapsed();
            let store = self.store.clone();
            blocking(move || store.settle_notification(id, has_arrived)).await?;
            if !has_arrived {
                failures += 1;
            }
        }

        if failures > 0 && (are_retries_due || self.outage.is_none()) {
            self.postpone_retries();
        } else if are_retries_due {
            self.outage = None;
        }
        Ok(())
    }

    /// Counts a failed round. The next comes after half as long as the outage has lasted.
    fn postpone_retries(&mut self) {
        let now = Instant::now();
        let outage = self.outage.get_or_insert(Outage {
            since: now,
            next_round: now,
            rounds: 0,
        });
        outage.rounds += 1;
        outage.next_round = now + ((now - outage.since) / 2).clamp(SHORTEST_WAIT, LONGEST_WAIT);
    }

    /// The undelivered notifications that are in this courier's scope.
    async fn waiting(&self) -> Result<Vec<Undelivered>> {
        let store = self.store.clone();
        let channel = self.channel;
        let scope = self.scope.clone();
        blocking(move || {
            let mut waiting = store.undelivered(channel)?;
            waiting.retain(|notification| match &notification.batch {
                Some(batch) if scope.batch.as_ref() == Some(batch) => true,
                Some(batch) => scope.takes_leftovers && !store.is_owned(batch),
                None => scope.takes_leftovers,
            });
            Ok(waiting)
        })
        .await
    }

    /// Gives the channel one notification, and says whether it has arrived.
    pub(crate) async fn send(&self, settings: &Settings, body: &str) -> bool {
        let notify = &settings.config.notify;
        let sent = match (self.channel, &notify.command, &notify.webhook) {
            (Channel::Command, Some(command), _) => self.run_command(settings, &command.words(), body).await,
            (Channel::Webhook, _, Some(url)) => {
                let posted = self.force_stop.run_until_cancelled(post_to_webhook(url, body)).await;
                posted.unwrap_or_else(|| Err("was stopped".into()))
            }
            _ => Err("is not set".into()),
        };
        if let Err(why) = &sent {
            tracing::warn!("notify.{} {why}", self.channel);
        }
        sent.is_ok()
    }

    /// Runs `notify.command` with the notification as its input, and ends what a failed run has left.
    async fn run_command(&self, settings: &Settings, words: &[String], body: &str) -> Result<(), String> {
        let state = self.store.dir();
        let owner = match &self.scope.batch {
            Some(batch) => state.batch(batch).0,
            None => state.0.join("outbox"),
        };
        let grace = Grace {
            period: Duration::from_secs(1),
            force_stop: self.force_stop.clone(),
        };
        let folder = settings.notify_folder.as_ref().unwrap_or(&settings.project);
        let environment = (*settings.environment).clone();
        let launcher = Launcher::plain(folder.clone(), environment, ProcessTag::of(&owner), grace);
        let input = format!("{body}\n");
        let ran = process::run(&launcher, words, input.as_bytes(), DELIVERY_TIMEOUT, &self.force_stop).await;
        if ran.succeeded() {
            return Ok(());
        }
        process::sweep(vec![launcher.tag.clone()], &launcher.grace).await;
        Err(format!("{}: {}", ran.ended, one_line(&ran.output, 500)))
    }
}

/// Posts on a thread of its own, since a chat that hangs must not take one of the few that the actors share.
pub(crate) async fn post_to_webhook(url: &str, body: &str) -> Result<(), String> {
    let url = url.to_owned();
    let body = body.to_owned();
    let (done, posted) = oneshot::channel();
    std::thread::spawn(move || done.send(webhook::post(&url, &body, DELIVERY_TIMEOUT)));
    posted.await.unwrap_or_else(|_| Err("failed".into()))
}
