//! Jobs that wait for outside work: the batch's own watcher.

use actix::{ActorFutureExt, AsyncContext, Context, Handler, WrapFuture};
use tokio::sync::oneshot;

use super::{actor::Batch, core::Input};
use crate::{
    adapters::{blocking, companion::Companion},
    model::{Result, Route, Scope, WatchControl, WatchRecord},
    watcher::{Changed, Finish, Registry, WatchSelection, Watcher},
};

impl Batch {
    /// The stored watches of this batch.
    fn registry(&self) -> Registry {
        let scope = Scope::Batch(self.dispatcher.batch.clone());
        Registry::new(
            self.dispatcher.store.clone(),
            (*self.dispatcher.settings).clone(),
            scope,
        )
    }

    /// Starts the watcher once there is something to wait for: an ended batch may be reopened at any time.
    pub(super) fn watch_if_needed(&mut self, ctx: &mut Context<Self>) {
        if self.companions.watcher.is_some()
            || self.dispatcher.setup.watches.is_empty()
            || self.core.has_let_go()
            || !self.core.has_other_work()
        {
            return;
        }
        let registry = self.registry();
        let specs = self.dispatcher.setup.watches.clone();
        let watcher = Watcher::new(registry.clone(), WatchSelection::Scope, Some(ctx.address().recipient()));
        let companion = Companion::start(watcher, ctx);
        let watcher = companion.address.clone();
        self.companions.watcher = Some(companion);
        // The batch waits until its watches are stored, or it might end and leave them open.
        ctx.wait(
            blocking(move || registry.keep(&specs))
                .into_actor(self)
                .map(move |kept, batch, ctx| match kept {
                    Ok(kept) => {
                        watcher.do_send(crate::watcher::Reread);
                        for watch in kept {
                            ctx.notify(Changed(watch));
                        }
                    }
                    Err(error) => batch.fail(error, ctx),
                }),
        );
    }

    /// Stops the watcher. The watches of a batch that has ended are closed.
    pub(super) fn stop_watching(&self) -> impl Future<Output = Result<()>> + use<> {
        let watcher = self.companions.watcher.as_ref().map(|watcher| watcher.address.clone());
        let registry = self.registry();
        let closes = self.core.status().has_ended() && !self.dispatcher.setup.watches.is_empty();
        let recorded = self.companions.recorded_wakes.clone();
        async move {
            if let Some(watcher) = watcher {
                let _ = watcher.send(Finish).await;
            }
            blocking(move || {
                for wake in &recorded {
                    registry.confirm(wake)?;
                }
                if closes {
                    registry.keep(&[])?;
                }
                Ok(())
            })
            .await
        }
    }

    /// Turns the watch's new wakes into events. The batch is its watches' subscriber, so a wake is delivered once it is
    /// among the batch's events.
    fn record_wakes(&mut self, watch: &WatchRecord, ctx: &mut Context<Self>) {
        for wake in watch.wakes(Route::Subscriber) {
            if self.companions.recorded_wakes.insert(wake.wake_id.clone()) {
                let registry = self.registry();
                let id = wake.wake_id.clone();
                let (stored, is_stored) = oneshot::channel();
                self.ask(Input::WatchWoke(Box::new(wake)), Some(stored), ctx);
                let confirm = async move {
                    if matches!(is_stored.await, Ok(Ok(()))) {
                        // If the confirmation fails, the wake comes again after a restart. Wakes are allowed to repeat.
                        let _ = blocking(move || registry.confirm(&id)).await;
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
        if self.core.has_let_go() {
            return;
        }
        self.record_wakes(&watch, ctx);
        let status = watch.status;
        if status.state.has_ended() || status.control == WatchControl::Closed {
            self.tell(Input::WatchEnded(status.watch_id, status.state), ctx);
        }
    }
}
