//! An attempt from end to end: the worker actor, its crash, and what is left to do after it.

use std::{cell::OnceCell, rc::Rc, sync::Arc};

use actix::{AsyncContext, Context};
use futures_util::stream::poll_fn;
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

use super::{Conclusion, Outcome, SharedServices, StartAttempt, Update, Worker, context::AttemptContext};
use crate::{
    adapters::{
        artifacts::AttemptDir,
        git::{self, GitContext},
        process,
    },
    model::{FailureKind, Verdict},
    tree::{TreeSpec, full_disk},
};

/// Runs one attempt, and tells the batch how it ended. A panic in the worker fails this attempt and nothing else.
pub(crate) async fn attempt(start: StartAttempt, shared_services: SharedServices) {
    let StartAttempt {
        spec,
        executor,
        folder,
        permit,
        mut orders,
        progress,
    } = start;
    let launcher = executor.launcher(&spec.cwd, &folder.0, &spec.settings.limits, &shared_services.force_stop);
    let stop = CancellationToken::new();
    let git = GitContext::new(
        &executor.own_env,
        &spec.settings.limits,
        &folder.0,
        &shared_services.force_stop,
    )
    .until(&stop);
    let spec = Arc::new(spec);
    let executor = Arc::new(executor);
    let context = Rc::new(AttemptContext {
        spec,
        folder,
        launcher,
        workplace: OnceCell::new(),
        git,
        executor: Arc::clone(&executor),
        batch: progress,
        stop,
        tree: OnceCell::new(),
    });
    let (done, outcome) = oneshot::channel();
    let mut ctx = Context::new();
    // The permit counts towards `maxWorkers` until the batch has heard the outcome.
    let start_permit = Rc::new(permit);
    let worker = Worker::new(Rc::clone(&context), shared_services, Rc::clone(&start_permit), done);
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
    context.tell(Update::Finished(Box::new(close_tree_and_tidy(&context, outcome).await)));
}

/// Closes the attempt's tree once all of its commands have ended, and tidies up after them.
async fn close_tree_and_tidy(context: &AttemptContext, mut outcome: Outcome) -> Outcome {
    let spec = Arc::clone(&context.spec);
    let folder = context.folder.clone();
    let tree = context.tree.get().cloned();
    let scratch = context.workplace.get().map(|place| place.scratch.clone());
    if spec.tree.is_some() {
        process::sweep(vec![GitContext::tag(&folder.0)], &context.launcher.grace).await;
    }
    git::call(move || {
        outcome.is_saved = spec.tree.as_ref().is_some_and(TreeSpec::is_saved);
        if let Some(own) = spec.tree.as_ref().and_then(TreeSpec::own) {
            blame_a_full_disk(&mut outcome, &own.place.folder, &folder);
        }
        if let Some(scratch) = scratch {
            scratch.remove();
        }
        let closed = tree.map_or(Ok(false), |tree| tree.close(&outcome.changed));
        outcome.may_have_undone_work = closed == Ok(true);
        // The next look finds the same changes.
        if let Err(error) = closed.and(folder.mend()) {
            tracing::debug!(attempt = %spec.id(), %error, "in leaving");
        }
        outcome
    })
    .await
}

/// Turns a failure on a full disk into `DiskFull`, since it is not the job's. Its model may have given up for that
/// reason, so it gets another turn.
fn blame_a_full_disk(outcome: &mut Outcome, tree: &std::path::Path, folder: &AttemptDir) {
    let Conclusion::Judged(Verdict::Failed { reason, .. }) = &outcome.conclusion else {
        return;
    };
    let outputs = outcome.checks.iter().map(|check| check.output.as_str());
    if let Some(message) = full_disk(tree, &outputs.chain([reason.as_str()]).collect::<String>()) {
        let _ = std::fs::remove_file(folder.settled());
        let _ = std::fs::remove_file(folder.report());
        outcome.conclusion = Conclusion::DiskFull(message);
    }
}
