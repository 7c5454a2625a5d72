//! Offers one run of a queue's checks to the hosts, and fetches its result.
//!
//! Nothing of such a run is stored, and nothing is tried again: after any trouble, the lander runs the checks itself.

use std::{sync::Arc, time::Duration};

use futures_util::future::LocalBoxFuture;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::connections::{Connections, TIDYING};
use crate::{
    adapters::git,
    landing::{CheckHosts, CheckOrder, PassedChecks},
    model::{BatchId, Config, ErrorCode, Result},
    remote::{
        messages::{CheckManifest, Ending, Entry, Refs, WorkflowInput},
        protocol::WorkKind,
        temporal::{History, request_id},
    },
};

/// How long the checks wait for a host. One that has a free slot takes them at once.
const OFFERED_FOR: Duration = Duration::from_secs(3);

/// A batch's hosts, as its lander sees them.
pub(super) struct HostsForChecks {
    pub connections: Arc<Connections>,
    pub batch: BatchId,
    /// The batch's settings, of which a host gets the limits, the sandbox and the names of the variables.
    pub settings: Config,
}

impl CheckHosts for HostsForChecks {
    fn run<'a>(&'a self, order: CheckOrder, stop: &'a CancellationToken) -> LocalBoxFuture<'a, Option<PassedChecks>> {
        Box::pin(async move {
            let is_polled = stop
                .run_until_cancelled(self.connections.server.is_polled(WorkKind::Checks))
                .await;
            if is_polled != Some(Ok(true)) {
                return None;
            }
            let name = format!("checks:{}", request_id());
            let id = format!("{}:{name}", self.batch);
            let refs = Refs(format!("{}{}/", Refs::of_batch(&self.batch), name.replace(':', "+")));
            let result = stop.run_until_cancelled(self.send_and_wait(order, &id, &refs)).await;
            let _ = timeout(TIDYING, self.withdraw(&id, &refs)).await;
            result?.unwrap_or_else(|error| {
                tracing::info!("the checks run here, since no host has run them: {error}");
                None
            })
        })
    }
}

impl HostsForChecks {
    /// Sends the order, waits for its workflow to end, and reads what has come back.
    async fn send_and_wait(&self, order: CheckOrder, id: &str, refs: &Refs) -> Result<Option<PassedChecks>> {
        let Connections { server, remote, .. } = &*self.connections;
        let manifest = CheckManifest {
            order,
            limits: self.settings.limits,
            sandbox: self.settings.sandbox.clone(),
            variables: self.settings.worker.env.keys().cloned().collect(),
        };
        let repository = remote.repository.clone();
        let parcel = git::call(move || repository.pack(&manifest, &[], &[&manifest.order.commit])).await?;
        remote.send_large_files(&parcel).await?;
        remote.set(&[(refs.attempt(), parcel.clone())]).await?;
        let input = WorkflowInput::new(refs.clone(), parcel, &server.endpoint.config);
        server.start(id, WorkKind::Checks, &input).await?;

        tokio::select! {
            ended = self.wait_for_the_end(id) => ended?,
            refused = self.fail_unless_taken(id) => refused?,
        }
        remote.fetch(&refs.0, &refs.0).await?;
        let repository = remote.repository.clone();
        let result_ref = refs.attempt();
        git::call(move || repository.manifest(&result_ref)).await
    }

    /// Returns once a host has sent its result back. Any other end of the workflow is an error.
    async fn wait_for_the_end(&self, id: &str) -> Result<()> {
        let mut history = History::default();
        loop {
            for entry in history.read(&self.connections.server, id).await? {
                match entry {
                    Entry::Ended(Ending::Returned) => return Ok(()),
                    Entry::Ended(Ending::Failed(why)) => return Err(ErrorCode::Io.because(why)),
                    Entry::Ended(_) => return Err(ErrorCode::Io.because("their host was lost")),
                    _ => {}
                }
            }
        }
    }

    /// Fails if no host takes the checks in time, and otherwise never returns.
    async fn fail_unless_taken(&self, id: &str) -> Result<()> {
        sleep(OFFERED_FOR).await;
        match self.connections.server.activity_status(id).await? {
            Some(status) if status.is_taken => std::future::pending().await,
            _ => Err(ErrorCode::Io.because("every host is busy")),
        }
    }

    /// Ends the workflow if it still runs, and removes its refs. What this misses goes at the batch's end.
    async fn withdraw(&self, id: &str, refs: &Refs) {
        let Connections { server, remote, .. } = &*self.connections;
        let repository = remote.repository.clone();
        let folder = refs.0.clone();
        let deletion = [(refs.attempt(), String::new())];
        let _ = tokio::join!(
            server.terminate(id, "its result is no longer wanted"),
            remote.set(&deletion),
            git::call(move || repository.delete_refs_under(&folder)),
        );
    }
}
