//! An attempt from end to end: the worker actor, its crash, and what is left to do after it.

use std::{rc::Rc, sync::Arc};

use actix::{AsyncContext, Context};
use futures_util::stream::poll_fn;
use tokio::sync::oneshot;

use super::{Outcome, SharedServices, StartAttempt, Update, Worker, context::AttemptContext, workspace};
use crate::{
    adapters::{
        git::{self, Supervision},
        process,
    },
    model::FailureKind,
};

/// Runs one attempt, and tells the batch how it ended. A panic in the worker fails this attempt and nothing else.
pub(crate) async fn attempt(start: StartAttempt, shared_services: SharedServices) {
    let StartAttempt { spec, host, folder, permit, mut orders, progress } = start;
    let launcher = host.launcher(&spec.cwd, &folder.0, &spec.limits, &shared_services.hurry);
    let (stop, orphaned, workplace) = Default::default();
    let git = Supervision::new(&host.own_env, &spec.limits, &folder.0, &shared_services.hurry).until(&stop);
    let (spec, host) = (Arc::new(spec), Arc::new(host));
    let context = Rc::new(AttemptContext {
        spec,
        folder,
        launcher,
        workplace,
        git,
        host: Arc::clone(&host),
        batch: progress,
        stop,
        orphaned,
    });
    let (done, outcome) = oneshot::channel();
    let mut ctx = Context::new();
    // It counts towards `maxWorkers` until the batch has heard the outcome.
    let seat = Rc::new(permit);
    let worker = Worker::new(Rc::clone(&context), shared_services, Rc::clone(&seat), done);
    ctx.add_stream(poll_fn(move |cx| orders.poll_recv(cx)));
    let crash = actix::spawn(ctx.into_future(worker)).await.err();
    let outcome = match outcome.await {
        Ok(outcome) => outcome,
        Err(_) => {
            let reason = format!(
                "the worker actor crashed: {}",
                crash.map_or_else(|| "it stopped".into(), |crash| crash.to_string())
            );
            tracing::error!(attempt = %context.spec.id(), reason);
            context.sweep().await;
            Outcome::failed(FailureKind::WorkerIncomplete, reason, true)
        }
    };
    context.tell(Update::Finished(Box::new(leave(&context, outcome).await)));
}

/// Once all of the attempt's commands have ended: records what they did to the checkout, and tidies up after them.
async fn leave(context: &AttemptContext, mut outcome: Outcome) -> Outcome {
    let host = Arc::clone(&context.host);
    let (spec, folder, supervision) = (Arc::clone(&context.spec), context.folder.clone(), context.git.clone());
    let workplace = context.workplace.get().map(|place| (place.confinement.clone(), place.checkout.clone()));
    if spec.queue.is_some() {
        process::sweep(vec![Supervision::mark(&folder.0)], &context.launcher.grace).await;
    }
    git::call(move || {
        outcome.is_saved = spec.queue.as_ref().is_some_and(workspace::is_saved);
        let Some((confinement, root)) = workplace else { return outcome };
        confinement.tidy();
        let looked = host.checkout.as_ref().zip(root).map_or(Ok(false), |(checkout, root)| {
            checkout.look(&root, &supervision)?;
            checkout.has_put_back(&outcome.changed, &supervision)
        });
        outcome.may_have_undone_work = looked == Ok(true);
        // The next look finds the same changes.
        looked.and(folder.mend()).unwrap_or_else(|error| tracing::debug!(attempt = %spec.id(), %error, "in leaving"));
        outcome
    })
    .await
}
