//! A host's side: takes attempts from Temporal, and has the worker actor run each in a folder that borrows from this
//! clone.

mod attempt;
mod calls;
mod checks;
mod context;
mod hosted;
mod inbox;
mod orders;
mod slot;
mod transfers;

use std::{rc::Rc, time::Duration};

use context::HostContext;
pub(super) use slot::sweep;
use tokio::{sync::mpsc, time::sleep};
use tokio_util::task::TaskTracker;

use super::{protocol::WorkKind, temporal::Poller, worker::Worker};
use crate::{landing::checks_at_once, model::Result};

/// How long a host that has nothing left to do waits for the server to hear so.
const EXIT_WAIT: Duration = Duration::from_secs(10);

/// Takes and runs attempts until the worker is drained or stopped.
pub(super) async fn serve(worker: &Worker) -> Result<()> {
    let context = Rc::new(HostContext::open(worker).await?);
    sweep(&worker.settings).await?;
    let endpoint = &context.server.endpoint;
    let (attempt_sender, mut offered_attempts) = mpsc::unbounded_channel();
    let (checks_sender, mut offered_checks) = mpsc::unbounded_channel();
    let connecting = async {
        context.check().await?;
        let slots_for_checks = checks_at_once(&worker.settings.config.queue, &context.executor);
        tokio::try_join!(
            Poller::connect(endpoint, WorkKind::Attempt, worker.slots.get(), attempt_sender),
            Poller::connect(endpoint, WorkKind::Checks, slots_for_checks, checks_sender),
        )
    };
    let Some((attempt_poller, checks_poller)) = worker.draining.run_until_cancelled(connecting).await.transpose()?
    else {
        return Ok(());
    };
    let name = &context.name;
    let slots = worker.slots;
    let queue = &endpoint.config.task_queue;
    let address = &endpoint.address;
    context.note(&format!(
        "{name} takes attempts from `{queue}` at {address}, up to {slots} at once"
    ));
    let mut polling = std::pin::pin!(async {
        tokio::try_join!(
            attempt_poller.run(&worker.draining),
            checks_poller.run(&worker.draining)
        )
    });
    let mut watching = std::pin::pin!(context.watch_server());
    let attempts = TaskTracker::new();
    // A closed tracker still takes tasks, and its `wait` ends whenever it has none.
    attempts.close();
    let ended = loop {
        let drained = async {
            worker.draining.cancelled().await;
            attempts.wait().await;
            sleep(EXIT_WAIT).await;
        };
        tokio::select! {
            ended = &mut polling => break ended.map(drop),
            Some(offer) = offered_attempts.recv() => {
                attempts.spawn_local(attempt::take(Rc::clone(&context), offer));
            }
            Some(offer) = offered_checks.recv() => {
                attempts.spawn_local(checks::take(Rc::clone(&context), offer));
            }
            () = drained => break Ok(()),
            () = worker.force_stop.cancelled() => break Ok(()),
            () = &mut watching => {}
        }
    };
    // Without the poller there are no heartbeats.
    worker.interrupt();
    attempts.wait().await;
    context.idle_pis.end().await;
    ended
}
