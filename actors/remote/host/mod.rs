//! A host's side: takes attempts from Temporal, and has the worker actor run each in a folder that borrows from this clone.

mod slot;
mod stay;

use std::{rc::Rc, time::Duration};

use actix::Actor;
use tokio::{sync::mpsc, task::JoinSet, time::sleep};

pub(super) use slot::sweep;

use super::{
    Worker,
    temporal::{Endpoint, Poller, Server, machine_name},
};
use crate::{
    adapters::{
        clock::Clock,
        git::{Remote, Repository},
        pi::{Invocation, preflight},
        process,
        prompts::Prompts,
    },
    model::{ErrorCode, QueueSetup, Result},
    plan::locate_clone,
    throttle::Throttle,
    worker::{Host, Surroundings},
};

/// How often an idle host looks whether the server is there, so that it can say so.
const LOOKOUT: Duration = Duration::from_secs(5);
/// How long a host that has nothing left to do waits for the server to hear so.
const FAREWELL: Duration = Duration::from_secs(10);

/// What all of a host's attempts share.
struct Site {
    worker: Worker,
    name: String,
    server: Server,
    remote: Remote,
    host: Host,
    /// Where this clone is, and where its worktrees go.
    setup: QueueSetup,
    surroundings: Surroundings,
}

impl Site {
    fn note(&self, text: &str) {
        (self.worker.notes)(text);
    }

    async fn open(worker: &Worker) -> Result<Self> {
        let (settings, config) = (&worker.settings, &worker.settings.config);
        let name = worker.name.clone().unwrap_or_else(machine_name);
        let server = Server::new(Endpoint::new(settings, &config.temporal, &name)?);
        let outside_git = || {
            let project = settings.project.display();
            ErrorCode::Usage.because(format!("a worker runs in a clone of the project, and {project} is in none"))
        };
        let setup = locate_clone(settings).ok_or_else(outside_git)?;
        let remote = Remote::new(Repository::open(&setup.root, &settings.git())?, &server.endpoint.git_remote);
        settings.state_dir().create()?;
        let variables =
            config.worker.env.iter().filter_map(|(name, value)| Some((name.clone(), value.clone()?))).collect();
        let (host, clock) = (Host::new(settings, config, variables)?, Clock::start());
        let throttle = Throttle::new(config, clock.clone()).start();
        let surroundings = Surroundings { throttle, clock, hurry: worker.hurry.clone() };
        Ok(Self { worker: worker.clone(), name, server, remote, host, setup, surroundings })
    }

    /// A host that could run nothing would fail every attempt of the fleet, and faster than the others finish one.
    async fn check(&self) -> Result<()> {
        let Worker { settings, hurry, .. } = &self.worker;
        self.server.check().await?;
        self.remote.list("HEAD").await?;
        Prompts::read(self.host.prompts_dir.as_deref())?;
        let (config, mark) =
            (&settings.config, settings.state_dir().0.join(format!("preflight-{}", std::process::id())));
        self.host.sandbox.iter().try_for_each(|rules| rules.check(None, self.host.scratch(&mark, None)))?;
        let (launcher, confinement) = self.host.trial_launcher(&settings.project, &mark, &config.limits, hurry)?;
        let invocation = Invocation { model: config.worker.model.clone(), ..self.host.invocation() };
        let found = preflight(&launcher, &invocation, config.limits.startup).await;
        process::sweep(vec![launcher.mark], &launcher.grace).await;
        confinement.tidy();
        found.map(drop)
    }

    async fn look_out(&self) {
        let mut was_there = true;
        loop {
            sleep(LOOKOUT).await;
            match (self.server.check().await, was_there) {
                (Err(error), true) => self.note(&format!("{error}; trying again")),
                (Ok(()), false) => self.note("Temporal is back"),
                _ => continue,
            }
            was_there = !was_there;
        }
    }
}

pub(super) async fn serve(worker: &Worker) -> Result<()> {
    let site = Rc::new(Site::open(worker).await?);
    sweep(&worker.settings).await?;
    let (endpoint, (offer, mut offers)) = (&site.server.endpoint, mpsc::unbounded_channel());
    let connecting = async {
        site.check().await?;
        Poller::connect(endpoint, worker.slots, offer).await
    };
    let Some(poller) = worker.draining.run_until_cancelled(connecting).await.transpose()? else { return Ok(()) };
    let (name, slots, queue, address) = (&site.name, worker.slots, &endpoint.config.task_queue, &endpoint.address);
    site.note(&format!("{name} takes attempts from `{queue}` at {address}, up to {slots} at once"));
    let (mut polling, mut lookout) = (std::pin::pin!(poller.run(&worker.draining)), std::pin::pin!(site.look_out()));
    let mut stays = JoinSet::new();
    let ended = loop {
        let farewell = async {
            worker.draining.cancelled().await;
            sleep(FAREWELL).await;
        };
        tokio::select! {
            ended = &mut polling => break ended,
            Some(offer) = offers.recv() => drop(stays.spawn_local(stay::stay(Rc::clone(&site), offer))),
            Some(_) = stays.join_next() => {}
            () = farewell, if stays.is_empty() => break Ok(()),
            () = worker.hurry.cancelled() => break Ok(()),
            () = &mut lookout => {}
        }
    };
    // Without the poller there are no heartbeats.
    worker.interrupt();
    while stays.join_next().await.is_some() {}
    ended
}
