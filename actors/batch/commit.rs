//! Commit, then act: stores what the core has changed, and only then carries out its effects.

use actix::{ActorFutureExt, AsyncContext, Context, WrapFuture};
use tokio::sync::oneshot;

use super::{
    actor::{Batch, Uncommitted},
    core::{Effect, Input},
    messages::Closed,
};
use crate::{
    adapters::git,
    landing::Withdraw,
    model::{ErrorCode, Event, Result},
    report,
    worker::Order,
};

/// What the store's thread sends back once a commit is on disk.
struct Committed {
    events: Vec<Event>,
    /// Whether the batch's files could be brought up to date too.
    files_written: Result<()>,
}

impl Batch {
    /// Commits the core's changes, unless a commit is on its way, and then carries out what has waited for them.
    pub(super) fn commit(&mut self, ctx: &mut Context<Self>) {
        if self.is_committing || self.closed.is_none() {
            return;
        }
        let waiting = std::mem::take(&mut self.uncommitted);
        let Some(commit) = self.core.take_commit() else {
            return self.release(waiting, ctx);
        };

        if let Some(telemetry) = &mut self.telemetry {
            telemetry.follow(&commit);
        }
        let notifications = self
            .notifier
            .as_ref()
            .map(|notifier| notifier.notifications_of(&commit))
            .unwrap_or_default();
        let has_notifications = !notifications.is_empty();

        self.is_committing = true;
        let store = self.dispatcher.store.clone();
        let writes_files = !self.files_are_behind;
        let (reply, answer) = oneshot::channel();
        self.dispatcher.store.commit(commit, notifications, move |stored| {
            let committed = stored.map(|commit| {
                let files_written = if writes_files {
                    report::update_files(&store, &commit)
                } else {
                    Ok(())
                };
                Committed {
                    events: commit.events,
                    files_written,
                }
            });
            let _ = reply.send(committed);
        });

        ctx.spawn(answer.into_actor(self).map(move |answer, batch, ctx| {
            batch.is_committing = false;
            match answer.unwrap_or_else(|_| Err(ErrorCode::Store.because("a commit was lost"))) {
                Ok(committed) => {
                    if has_notifications && let Some(notifier) = &batch.notifier {
                        notifier.deliver_stored();
                    }
                    batch.log_commit(committed);
                    batch.release(waiting, ctx);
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
    fn log_commit(&mut self, committed: Committed) {
        if let Err(error) = committed.files_written {
            tracing::warn!("the batch's files fall behind until it halts: {error}");
            self.files_are_behind = true;
        }
        for event in committed.events {
            let job = event.job_id.as_ref().map(|id| id.as_str());
            tracing::debug!(batch = %event.batch_id, job = job, kind = %event.kind, "{}", event.message);
        }
    }

    /// Answers the receipts and carries out the effects that have waited for a commit.
    fn release(&mut self, waiting: Uncommitted, ctx: &mut Context<Self>) {
        for receipt in waiting.receipts {
            let _ = receipt.send(Ok(()));
        }
        for effect in waiting.effects {
            self.carry_out(effect, ctx);
        }
    }

    fn carry_out(&mut self, effect: Effect, ctx: &mut Context<Self>) {
        match effect {
            Effect::Start(job) => self.dispatch(job, ctx),
            Effect::Order(job, order) => {
                if let Some(worker) = self.attempts.workers.get(&job) {
                    let _ = worker.send(order);
                }
            }
            Effect::Land(job) => self.land(job),
            Effect::Operate => self.operate(),
            Effect::Withdraw(job) => {
                let id = job.map(|job| self.core.job(job).id.clone());
                if let Some(lander) = &self.companions.lander {
                    lander.address.do_send(Withdraw(id));
                }
            }
            Effect::Probe { job, model } => self.probe(job, model, ctx),
            Effect::StopProbe => {
                if let Some(probe) = &self.attempts.probe {
                    let _ = probe.send(Order::Interrupt);
                }
            }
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

    /// Looks in the checkout for work that another job has put back, and tells the core what it finds.
    fn find_undone_work(&self, ctx: &mut Context<Self>) {
        let checkout = self.dispatcher.checkout.clone();
        let git_context = self.git_context();
        let search = git::call(move || checkout.put_back(&git_context));
        ctx.spawn(search.into_actor(self).map(|found, batch, ctx| {
            if let Err(error) = &found {
                tracing::warn!("whether a job's work was put back cannot be told: {error}");
            }
            batch.tell(Input::UndoneWork(found.unwrap_or_default()), ctx);
        }));
    }
}
