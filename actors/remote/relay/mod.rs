//! The supervisor's side: to the batch, an attempt on another host looks like any worker.

mod checks;
mod connections;
mod metering;
mod obstacle;
mod parcels;
mod progress;
mod shell;

use std::{sync::Arc, time::Duration};

use checks::HostsForChecks;
use connections::{Connections, TIDYING};
use tokio_util::sync::CancellationToken;

use super::{
    messages::Refs,
    protocol::WorkKind,
    temporal::{Endpoint, Server, machine_name},
};
use crate::{
    adapters::git::{self, GitContext, Remote, Repository},
    landing::CheckHosts,
    model::{BatchId, BatchSetup, Config, ErrorCode, Result, text::some_of},
    settings::Settings,
    worker::{SharedServices, StartAttempt},
};

/// Keys that a host takes from its own settings, whatever the plan says.
const HOSTS_OWN: [&str; 9] = [
    "worker.command",
    "worker.wrapper",
    "worker.env",
    "worker.inheritEnv",
    "worker.secrets",
    "worker.trustProject",
    "worker.sweep",
    "sandbox.enabled",
    "sandbox.write",
];
/// How long a forced stop waits, which is enough to ask the hosts to stop if the server answers.
const RECALL_WAIT: Duration = Duration::from_secs(2);

/// A batch's way to its hosts. Dropping it ends the relays and leaves the attempts running, to be found again.
pub(crate) struct Hosts(Arc<Connections>);

impl Hosts {
    /// The batch's way to its hosts, or `None` if it runs on this machine.
    pub(crate) fn of(settings: &Settings, setup: &BatchSetup, git: &GitContext) -> Result<Option<Self>> {
        let queue = match &setup.queue {
            Some(queue) if setup.runs_on_hosts() => queue,
            _ => return Ok(None),
        };
        let endpoint = Endpoint::new(settings, &setup.settings.temporal, &machine_name())?;
        let remote = Remote::new(Repository::open(&queue.root, git)?, &endpoint.git_remote);
        Ok(Some(Self(Arc::new(Connections::new(Server::new(endpoint), remote)))))
    }

    /// Sends the attempt out, or finds it if that was done before, and follows it to its end.
    pub(crate) fn attempt(
        &self,
        start: StartAttempt,
        shared_services: SharedServices,
    ) -> impl Future<Output = ()> + use<> {
        let connections = Arc::clone(&self.0);
        async move {
            connections
                .dropped
                .run_until_cancelled(shell::relay(&connections, start, shared_services))
                .await;
        }
    }

    /// The way by which the batch's lander has its checks run on the hosts.
    pub(crate) fn for_checks(&self, batch: &BatchId, settings: &Config) -> Arc<dyn CheckHosts> {
        Arc::new(HostsForChecks {
            connections: Arc::clone(&self.0),
            batch: batch.clone(),
            settings: settings.clone(),
        })
    }

    /// Tells the relays that the supervisor is stopping. From now on an attempt that cannot be reached is left behind,
    /// and after `force_stop` so is any that has not ended.
    pub(crate) fn stopping(&self, force_stop: &CancellationToken) {
        let force_stop = force_stop.clone();
        let leaving = self.0.leaving.clone();
        let dropped = self.0.dropped.clone();
        self.0.stopping.cancel();
        actix::spawn(dropped.run_until_cancelled_owned(async move {
            force_stop.cancelled().await;
            tokio::time::sleep(RECALL_WAIT).await;
            leaving.cancel();
        }));
    }
}

impl Drop for Hosts {
    fn drop(&mut self) {
        self.0.dropped.cancel();
    }
}

/// Refuses a batch whose server or git remote cannot be used. Returns warnings.
pub(crate) async fn check(settings: &Settings, setup: &BatchSetup) -> Result<Vec<String>> {
    let settings = settings.clone();
    let setup_for_git = setup.clone();
    let Some(hosts) = git::call(move || Hosts::of(&settings, &setup_for_git, &settings.git())).await? else {
        if setup.settings.temporal.address.is_none() {
            return Ok(Vec::new());
        }
        let warning = "temporal.address is set, but only a queue's jobs go to other hosts; these run on this machine";
        return Ok(vec![warning.to_owned()]);
    };
    hosts.0.server.check().await?;
    hosts
        .0
        .remote
        .list("HEAD")
        .await
        .map_err(|error| ErrorCode::Preflight.because(error.message))?;
    let is_set = |key: &&str| {
        [&setup.plan_tables, &setup.flags]
            .iter()
            .any(|layer| layer.pointer(&format!("/{}", key.replace('.', "/"))).is_some())
    };
    let set: Vec<_> = HOSTS_OWN.into_iter().filter(is_set).collect();
    if set.is_empty() {
        return Ok(Vec::new());
    }
    let warning = format!(
        "each host runs its jobs with its own {}, and not with this batch's",
        some_of(&set)
    );
    Ok(vec![warning])
}

/// Fails if the server or the git remote cannot be used. Says whether any host takes work.
pub(crate) async fn examine(settings: &Settings) -> Result<bool> {
    let endpoint = Endpoint::new(settings, &settings.config.temporal, &machine_name())?;
    let project = settings.project.clone();
    let git_context = settings.git();
    let remote = Remote::new(
        git::call(move || Repository::open(&project, &git_context)).await?,
        &endpoint.git_remote,
    );
    let server = Server::new(endpoint);
    server.check().await?;
    remote.list("HEAD").await?;
    server.is_polled(WorkKind::Attempt).await
}

/// Removes what is left of a batch's refs, here and on the remote. A host that still runs one of its attempts stops.
pub(crate) async fn remove_refs(setup: &BatchSetup, batch: &BatchId, git: &GitContext) -> Result<()> {
    if !setup.runs_on_hosts() {
        return Ok(());
    }
    let (Some(queue), Some(name)) = (&setup.queue, &setup.settings.temporal.git_remote) else {
        return Ok(());
    };
    let root = queue.root.clone();
    let git_context = git.clone();
    let folder = Refs::of_batch(batch);
    let repository = git::call(move || Repository::open(&root, &git_context)).await?;
    let remote = Remote::new(repository.clone(), name);
    let pattern = format!("{folder}*");
    let removing = async {
        let mut deletions = Vec::new();
        for (name, _) in remote.list(&pattern).await? {
            if name.starts_with(&folder) {
                deletions.push((name, String::new()));
            }
        }
        for chunk in deletions.chunks(500) {
            remote.set(chunk).await?;
        }
        Ok(())
    };
    let slow = |_| Err(ErrorCode::Io.because(format!("temporal.gitRemote ({name}) does not answer")));
    tokio::time::timeout(TIDYING, removing).await.unwrap_or_else(slow)?;
    git::call(move || repository.delete_refs_under(&folder)).await
}
