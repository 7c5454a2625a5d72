//! What a batch's owner does last: it wraps the batch up, or ends it because the store has failed.

use actix::{ActorContext, ActorFutureExt, AsyncContext, Context, WrapFuture};

use super::{
    actor::{Batch, Companions},
    dispatch::Dispatcher,
    messages::Closed,
};
use crate::{
    adapters::{
        files,
        git::{self, GitContext},
        process,
    },
    landing::BatchFolders,
    model::{Error, Event, Result},
    remote, report,
};

/// How a batch stands as its owner lets go.
#[derive(Clone, Copy)]
struct Ending {
    has_ended: bool,
    /// Whether this owner could land work. In a queue, it has then claimed the branch.
    has_a_lander: bool,
    /// Whether a commit has failed to reach the batch's files.
    files_are_behind: bool,
}

impl Batch {
    /// Does the last work of an owner that lets go: it stops the watcher, tidies, delivers notifications, and closes.
    pub(super) fn wrap_up(&mut self, ctx: &mut Context<Self>) {
        self.core = self.core.without_its_jobs();
        let dispatcher = self.dispatcher.clone();
        let notifier = self.notifier.take();
        let ending = Ending {
            has_ended: self.core.status().has_ended(),
            has_a_lander: self.companions.lander.is_some(),
            files_are_behind: self.files_are_behind,
        };
        let Dispatcher { batch, setup, .. } = dispatcher.clone();
        let git_context = self.git_context();
        let stopping_watches = self.stop_watching();
        let last_spans = self
            .telemetry
            .take()
            .map(|telemetry| telemetry.finish(self.core.batch().status.clone()));
        let wrapping_up = async move {
            let (watches_closed, ()) = tokio::join!(stopping_watches, dispatcher.idle_pis.end());
            let git_for_tidying = git_context.clone();
            git::call(move || tidy(&dispatcher, &git_for_tidying, ending)).await;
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
            watches_closed.and(Ok(Closed::LetGo))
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
    pub(super) fn close(&mut self, result: Result<Closed>, ctx: &mut Context<Self>) {
        if let Some(closed) = self.closed.take() {
            let _ = closed.send(result);
        }
        ctx.stop();
    }
}

/// Writes the batch's files, and if it has ended, removes what only its jobs needed. Blocks.
fn tidy(dispatcher: &Dispatcher, git: &GitContext, ending: Ending) {
    let id = &dispatcher.batch;
    let store = &dispatcher.store;
    process::release_freed_memory();
    if let Err(error) = dispatcher.checkout.note_side_effects(store, id) {
        tracing::warn!("what jobs removed of your work cannot be told: {error}");
    }

    let events_written = if ending.files_are_behind {
        report::rewrite_events(store, id)
    } else {
        Ok(())
    };
    // The store has it all, so how the batch stands does not depend on these.
    if let Err(error) = report::write_all(store, id).and(events_written) {
        tracing::warn!("the batch's files are behind: {error}");
    }

    if ending.has_ended
        && let Err(error) = remove_folders(dispatcher, git, ending)
    {
        tracing::warn!("a folder is left for `pi-actors clean`: {error}");
    }
}

/// Removes the caches and the trees of a batch that has ended.
fn remove_folders(dispatcher: &Dispatcher, git: &GitContext, ending: Ending) -> Result<()> {
    let Dispatcher {
        batch: id,
        store,
        settings,
        setup,
        ..
    } = dispatcher;
    files::remove(&store.dir().caches().join(id.as_str()))?;

    let (batch, jobs) = store.batch_and_jobs(id)?;
    let Some(leftovers) = BatchFolders::of(settings, setup, git, &batch, &jobs)? else {
        return Ok(());
    };
    leftovers.remove_folders(false)?;
    if ending.has_a_lander {
        leftovers.remove_shared_folders()?;
    }
    Ok(())
}
