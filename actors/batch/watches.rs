//! Jobs that wait for outside work: the batch's own watcher, and what its news means for them.

use actix::{ActorFutureExt, AsyncContext, Context, Handler, WrapFuture};
use serde_json::json;
use tokio::sync::oneshot;

use super::{Batch, state::State};
use crate::{
    adapters::{blocking, companion::Companion},
    model::{EventType, FailureKind, JobState, Now, Result, Route, Scope, WatchControl, WatchRecord, WatchState},
    watcher::{Changed, Charge, Finish, Registry, Watcher},
};

impl State {
    /// A watch that was closed before it ended has not succeeded either.
    pub(super) fn on_watch_ended(&mut self, watch: String, state: WatchState, now: Now) {
        let how = if state == WatchState::Failed { "failed" } else { "was closed" };
        for job in self.schedule.watch_ended(&watch, state == WatchState::Succeeded) {
            let reason = format!("it never started, because the watch `{watch}` {how}");
            let doomed = self.close_job(job, JobState::Error, FailureKind::DependencyFailed, Some(reason), now);
            self.doom(doomed, now);
        }
        self.watches.insert(watch, state);
    }
}

impl Batch {
    fn registry(&self) -> Registry {
        let scope = Scope::Batch(self.dispatcher.batch.clone());
        Registry::new(self.dispatcher.store.clone(), (*self.dispatcher.settings).clone(), scope)
    }

    /// Starts the watcher once there is something to wait for: an ended batch may be reopened at any time.
    pub(super) fn watch_if_needed(&mut self, ctx: &mut Context<Self>) {
        if self.watcher.is_some() || self.dispatcher.setup.watches.is_empty() || !self.state.has_other_work() {
            return;
        }
        let (registry, specs) = (self.registry(), self.dispatcher.setup.watches.clone());
        let watcher = Watcher::new(registry.clone(), Charge::Scope, Some(ctx.address().recipient()));
        let watcher = self.watcher.insert(Companion::start(watcher, ctx)).address.clone();
        // The batch waits for this, or it might end and leave them open.
        ctx.wait(blocking(move || registry.keep(&specs)).into_actor(self).map(move |kept, batch, ctx| match kept {
            Ok(kept) => {
                watcher.do_send(crate::watcher::Reread);
                kept.into_iter().for_each(|watch| ctx.notify(Changed(watch)));
            }
            Err(error) => batch.close(Err(error), ctx),
        }));
    }

    /// Stops the watcher. The watches of a batch that has ended are closed.
    pub(super) fn stop_watching(&self) -> impl Future<Output = Result<()>> + use<> {
        let watcher = self.watcher.as_ref().map(|watcher| watcher.address.clone());
        let registry = self.registry();
        let closes = self.state.status().has_ended() && !self.dispatcher.setup.watches.is_empty();
        let told = self.told_wakes.clone();
        async move {
            if let Some(watcher) = watcher {
                let _ = watcher.send(Finish).await;
            }
            blocking(move || {
                told.iter().try_for_each(|wake| registry.confirm(wake))?;
                if closes { registry.keep(&[]).map(drop) } else { Ok(()) }
            })
            .await
        }
    }

    /// The batch is its watches' subscriber: a wake is delivered once it is among the batch's events.
    fn record_wakes(&mut self, watch: &WatchRecord, now: Now, ctx: &mut Context<Self>) {
        for wake in watch.wakes(Route::Subscriber) {
            if self.told_wakes.insert(wake.wake_id.clone()) {
                let message = format!("watch {}: {}", wake.watch_id, wake.message);
                self.state.ledger.event(EventType::WatchEpisode, None, &message, json!(wake), now.at);
                let (registry, (stored, is_stored)) = (self.registry(), oneshot::channel());
                self.replies.push(stored);
                let confirm = async move {
                    if matches!(is_stored.await, Ok(Ok(()))) {
                        // Unconfirmed, it comes again after a restart, which a wake may.
                        let _ = blocking(move || registry.confirm(&wake.wake_id)).await;
                    }
                };
                ctx.spawn(confirm.into_actor(self));
            }
        }
    }
}

impl Handler<Changed> for Batch {
    type Result = ();

    fn handle(&mut self, Changed(watch): Changed, ctx: &mut Context<Self>) {
        if self.state.has_let_go() {
            return;
        }
        let now = self.surroundings.clock.both();
        self.record_wakes(&watch, now, ctx);
        let status = watch.status;
        if status.state.has_ended() || status.control == WatchControl::Closed {
            self.state.on_watch_ended(status.watch_id, status.state, now);
        }
        self.advance(ctx);
    }
}
