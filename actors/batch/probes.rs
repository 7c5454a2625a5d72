//! Runs the tiny attempt that asks a provider whether it is there.

use actix::{ActorFutureExt, AsyncContext, Context, WrapFuture};
use tokio::sync::mpsc;

use super::{actor::Batch, core::Input};
use crate::{
    adapters::{blocking, files},
    model::FailureKind,
    throttle::Permit,
    worker::{Outcome, StartAttempt, Update},
};

impl Batch {
    /// Starts a probe of the model, with the settings of this job. It runs on this machine, wherever the jobs do.
    pub(super) fn probe(&mut self, job: usize, model: String, ctx: &mut Context<Self>) {
        let dispatcher = self.dispatcher.clone();
        let id = self.core.job(job).id.of_job();
        let folder = dispatcher.store.dir().batch(&dispatcher.batch).probe();
        let (worker, orders) = mpsc::unbounded_channel();
        self.attempts.probe = Some(worker);
        let last_probes_folder = folder.0.clone();
        let prepared = blocking(move || {
            files::remove(&last_probes_folder)?;
            dispatcher.probe(&id, &model)
        });
        ctx.spawn(prepared.into_actor(self).map(|prepared, batch, ctx| match prepared {
            Ok((spec, executor)) => {
                let permit = Permit::unasked(&batch.shared_services.throttle);
                let progress = ctx.address().recipient();
                batch.attempts.starter.do_send(StartAttempt {
                    spec,
                    executor,
                    folder,
                    permit,
                    orders,
                    progress,
                });
            }
            Err(error) => {
                let outcome = Outcome::failed(FailureKind::LaunchError, error.message, false);
                batch.tell(Input::Probed(Box::new(outcome)), ctx);
            }
        }));
    }

    /// Passes on to the core what the probe has spent, and how it has ended.
    pub(super) fn hear_the_probe(&mut self, update: Update, ctx: &mut Context<Self>) {
        match update {
            Update::Spent { usage, .. } => self.tell(Input::SpentOnTheBatch(usage), ctx),
            Update::Finished(outcome) => {
                self.attempts.probe = None;
                self.tell(Input::Probed(outcome), ctx);
            }
            _ => {}
        }
    }
}
