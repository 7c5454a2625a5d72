//! The supervisor's side: to the batch, an attempt on another host looks like any worker.

mod course;
mod parcels;
mod shell;

use std::{sync::Arc, time::Duration};

use tokio::{sync::Mutex, time::Instant};
use tokio_util::sync::CancellationToken;

use super::{
    messages::Refs,
    temporal::{Endpoint, Server, machine_name},
};
use crate::{
    adapters::git::{self, Remote, Repository, Supervision},
    model::{BatchId, BatchSetup, ErrorCode, Result, text::some_of},
    plan::Settings,
    worker::StartAttempt,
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
/// How long what is known of the workers is good for.
const CENSUS: Duration = Duration::from_secs(3);
/// Enough to ask the hosts to stop, where the server answers.
const LAST_WORD: Duration = Duration::from_secs(2);
/// Tidying is no reason to keep a batch's end waiting on the network.
const TIDYING: Duration = Duration::from_secs(20);

/// A batch's way to its hosts. Dropping it ends the relays and leaves the attempts running, to be found again.
pub(crate) struct Hosts(Arc<Link>);

struct Link {
    server: Server,
    remote: Remote,
    /// When the server was last asked whether any worker polls, and what it said.
    census: Mutex<Option<(Instant, bool)>>,
    /// The supervisor is stopping, so a relay that meets trouble gives up.
    stopping: CancellationToken,
    /// It waits for no host any more.
    leaving: CancellationToken,
    dropped: CancellationToken,
}

impl Hosts {
    /// Nothing, if the batch runs on this machine.
    pub(crate) fn of(settings: &Settings, setup: &BatchSetup, git: &Supervision) -> Result<Option<Self>> {
        let Some(queue) = setup.queue.as_ref().filter(|_| setup.runs_on_hosts()) else { return Ok(None) };
        let endpoint = Endpoint::new(settings, &setup.settings.temporal, &machine_name())?;
        let remote = Remote::new(Repository::open(&queue.root, git)?, &endpoint.git_remote);
        let (census, stopping, leaving, dropped) = Default::default();
        Ok(Some(Self(Arc::new(Link { server: Server::new(endpoint), remote, census, stopping, leaving, dropped }))))
    }

    /// Sends the attempt out, or finds it if that was done before, and follows it to its end.
    pub(crate) fn attempt(&self, start: StartAttempt) -> impl Future<Output = ()> + use<> {
        let link = Arc::clone(&self.0);
        async move {
            link.dropped.run_until_cancelled(shell::relay(&link, start)).await;
        }
    }

    /// From now on an attempt that cannot be reached is left behind, and after `hurry` any that has not ended.
    pub(crate) fn stopping(&self, hurry: &CancellationToken) {
        let (hurry, leaving, dropped) = (hurry.clone(), self.0.leaving.clone(), self.0.dropped.clone());
        self.0.stopping.cancel();
        actix::spawn(dropped.run_until_cancelled_owned(async move {
            hurry.cancelled().await;
            tokio::time::sleep(LAST_WORD).await;
            leaving.cancel();
        }));
    }
}

impl Drop for Hosts {
    fn drop(&mut self) {
        self.0.dropped.cancel();
    }
}

impl Link {
    /// One question serves all the attempts that wait.
    async fn is_polled(&self) -> bool {
        let mut census = self.census.lock().await;
        match *census {
            Some((at, is_polled)) if at.elapsed() < CENSUS => is_polled,
            _ => {
                let is_polled = self.server.is_polled().await.unwrap_or(true);
                census.insert((Instant::now(), is_polled)).1
            }
        }
    }
}

/// Refuses a batch whose server or git remote cannot be used. Returns warnings.
pub(crate) async fn check(settings: &Settings, setup: &BatchSetup) -> Result<Vec<String>> {
    let Some(hosts) = Hosts::of(settings, setup, &settings.git())? else {
        let warning = "temporal.address is set, but only a queue's jobs go to other hosts; these run on this machine";
        return Ok(setup.settings.temporal.address.iter().map(|_| warning.to_owned()).collect());
    };
    hosts.0.server.check().await?;
    hosts.0.remote.list("HEAD").await.map_err(|error| ErrorCode::Preflight.because(error.message))?;
    let is_set = |key: &&str| {
        [&setup.plan_tables, &setup.flags]
            .iter()
            .any(|layer| layer.pointer(&format!("/{}", key.replace('.', "/"))).is_some())
    };
    let set: Vec<_> = HOSTS_OWN.into_iter().filter(is_set).collect();
    let warning = format!("each host runs its jobs with its own {}, and not with this batch's", some_of(&set));
    Ok((!set.is_empty()).then_some(warning).into_iter().collect())
}

/// Removes what is left of a batch's refs, here and on the remote. A host that still runs one of its attempts stops.
pub(crate) async fn remove_refs(setup: &BatchSetup, batch: &BatchId, git: &Supervision) -> Result<()> {
    let named = setup.queue.as_ref().zip(setup.settings.temporal.git_remote.as_ref());
    let Some((queue, name)) = named.filter(|_| setup.runs_on_hosts()) else { return Ok(()) };
    let (repository, folder) = (Repository::open(&queue.root, git)?, Refs::of_batch(batch));
    let (remote, pattern) = (Remote::new(repository.clone(), name), format!("{folder}*"));
    let removing = async {
        let listed = remote.list(&pattern).await?.into_iter();
        let ours = listed.filter(|(name, _)| name.starts_with(&folder));
        for some in ours.map(|(name, _)| (name, String::new())).collect::<Vec<_>>().chunks(500) {
            remote.set(some).await?;
        }
        Ok(())
    };
    let slow = |_| Err(ErrorCode::Io.because(format!("temporal.gitRemote ({name}) does not answer")));
    tokio::time::timeout(TIDYING, removing).await.unwrap_or_else(slow)?;
    git::call(move || repository.delete_refs_under(&folder)).await
}
