//! A host's side: takes attempts from Temporal, and has the worker actor run each in a folder that borrows from this
//! clone.

mod attempt;
mod context;
mod slot;

use std::{rc::Rc, time::Duration};

use context::HostContext;
pub(super) use slot::sweep;
use tokio::{sync::mpsc, time::sleep};
use tokio_util::task::TaskTracker;

use super::{temporal::Poller, worker::Worker};
use crate::model::Result;

/// How long a host that has nothing left to do waits for the server to hear so.
const EXIT_WAIT: Duration = Duration::from_secs(10);

/// Takes and runs attempts until the worker is drained or stopped.
pub(super) async fn serve(worker: &Worker) -> Result<()> {
    let context = Rc::new(HostContext::open(worker).await?);
    sweep(&worker.settings).await?;
    let endpoint = &context.server.endpoint;
    let (offer, mut offers) = mpsc::unbounded_channel();
    let connecting = async {
        context.check().await?;
        Poller::connect(endpoint, worker.slots, offer).await
    };
    let Some(poller) = worker.draining.run_until_cancelled(connecting).await.transpose()? else {
        return Ok(());
    };
    let name = &context.name;
    let slots = worker.slots;
    let queue = &endpoint.config.task_queue;
    let address = &endpoint.address;
    context.note(&format!(
        "{name} takes attempts from `{queue}` at {address}, up to {slots} at once"
    ));
    let mut polling = std::pin::pin!(poller.run(&worker.draining));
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
            ended = &mut polling => break ended,
            Some(offer) = offers.recv() => drop(attempts.spawn_local(attempt::take(Rc::clone(&context), offer))),
            () = drained => break Ok(()),
            () = worker.force_stop.cancelled() => break Ok(()),
            () = &mut watching => {}
        }
    };
    // Without the poller there are no heartbeats.
    worker.interrupt();
    attempts.wait().await;
    ended
}
