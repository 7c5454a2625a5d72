//! What a host opens and checks before it takes any attempt.

use std::{collections::BTreeMap, ffi::OsStr, time::Duration};

use actix::Actor;
use tokio::time::sleep;

use crate::{
    adapters::{
        blocking,
        clock::Clock,
        git::{Remote, Repository},
        pi::{Invocation, preflight, sweep_after_preflight},
        prompts::Prompts,
    },
    confinement::MachineSurvey,
    model::{Config, ErrorCode, QueueSetup, Result, SandboxConfig},
    plan::locate_clone,
    remote::{
        temporal::{Endpoint, Offer, Server, machine_name},
        worker::Worker,
    },
    throttle::Throttle,
    worker::{Executor, IdlePis, SharedServices},
};

/// How often a host checks that Temporal is there, so that it can report an outage even while it is idle.
const SERVER_CHECK: Duration = Duration::from_secs(5);

/// What all of a host's attempts share.
pub(super) struct HostContext {
    /// The `pi-actors worker` that this host is, with its settings and its stages of stopping.
    pub worker: Worker,
    /// The host's name, as a job's status shows it.
    pub name: String,
    /// The client of the Temporal server, from which the host takes its work.
    pub server: Server,
    /// The git remote that carries parcels, which are the commits that hold an attempt's files, to and from this host.
    pub remote: Remote,
    pub executor: Executor,
    /// Where this clone is, and where its worktrees go.
    pub setup: QueueSetup,
    pub shared_services: SharedServices,
    /// The pis that wait for this host's next attempts.
    pub idle_pis: IdlePis,
}

impl HostContext {
    /// Writes a line to the host's own log.
    pub(super) fn note(&self, text: &str) {
        (self.worker.notes)(text);
    }

    /// Notes how some offered work has ended, and tells Temporal.
    pub(super) fn finish(&self, offer: Offer, ended: Result<&str>) {
        match ended {
            Ok(how) => {
                self.note(&format!("{}: {how}", offer.id));
                offer.end(Ok(()));
            }
            Err(error) => {
                self.note(&format!("{}: {error}", offer.id));
                offer.end(Err(error.code.because(format!("on {}: {error}", self.name))));
            }
        }
    }

    /// Makes the executor for a batch's work, with the stricter of the two sandboxes and this host's values for the
    /// batch's variables. Also returns the variables that this host has no value for.
    pub(super) async fn executor_for(
        &self,
        sandbox: SandboxConfig,
        variable_names: Vec<String>,
    ) -> Result<(Executor, Vec<String>)> {
        let settings = self.worker.settings.clone();
        blocking(move || {
            let config = Config {
                sandbox: settings.config.sandbox.tightened(&sandbox),
                ..settings.config.clone()
            };
            let mut variables = BTreeMap::new();
            let mut unset = Vec::new();
            for name in config.worker.env.keys().chain(&variable_names) {
                let configured = config.worker.env.get(name).cloned().flatten();
                let inherited = settings.environment.get(OsStr::new(name));
                if let Some(value) = configured.or(inherited.map(|value| value.to_string_lossy().into_owned())) {
                    variables.insert(name.clone(), value);
                }
            }
            for name in variable_names.iter().filter(|name| !variables.contains_key(*name)) {
                unset.push(format!("worker.env.{name}"));
            }
            // A host runs for days, so it looks at its surroundings again each time.
            let survey = MachineSurvey::survey(&settings, &config, Vec::new())?;
            Ok((Executor::new(&settings, &survey, &config, variables)?, unset))
        })
        .await
    }

    /// Opens the clone, and starts what the attempts share. It makes no call to the server.
    pub(super) async fn open(worker: &Worker) -> Result<Self> {
        let settings = &worker.settings;
        let config = &worker.settings.config;
        let name = worker.name.clone().unwrap_or_else(machine_name);
        let server = Server::new(Endpoint::new(settings, &config.temporal, &name)?);
        let outside_git = || {
            let project = settings.project.display();
            ErrorCode::Usage.because(format!(
                "a worker runs in a clone of the project, and {project} is in none"
            ))
        };
        let setup = locate_clone(settings).ok_or_else(outside_git)?;
        settings.refuse_the_home_folder(&setup.root)?;
        let survey = MachineSurvey::survey(settings, config, Vec::new())?;
        let remote = Remote::new(
            Repository::open(&setup.root, &survey.confining_git(settings).git())?,
            &server.endpoint.git_remote,
        );
        settings.state_dir().create()?;
        let variables = config
            .worker
            .env
            .iter()
            .filter_map(|(name, value)| Some((name.clone(), value.clone()?)))
            .collect();
        let executor = Executor::new(settings, &survey, config, variables)?;
        let clock = Clock::start();
        let throttle = Throttle::new(config, clock.clone()).start().recipient();
        let shared_services = SharedServices {
            throttle,
            clock,
            force_stop: worker.force_stop.clone(),
        };
        // A host cannot know what will be offered next, so it reckons with an attempt for each slot.
        let idle_pis = IdlePis::default();
        idle_pis.set_possible_takers(worker.slots.get());
        Ok(Self {
            idle_pis,
            worker: worker.clone(),
            name,
            server,
            remote,
            executor,
            setup,
            shared_services,
        })
    }

    /// Checks the server, the git remote, the prompts, the sandbox and pi. A host that could run nothing would fail
    /// every attempt of the fleet, and faster than the others finish one.
    pub(super) async fn check(&self) -> Result<()> {
        let Worker {
            settings, force_stop, ..
        } = &self.worker;
        self.server.check().await?;
        self.remote.list("HEAD").await?;
        Prompts::read(self.executor.prompts_dir.as_deref())?;
        let config = &settings.config;
        let preflight_folder = settings.state_dir().0.join(format!("preflight-{}", std::process::id()));
        if let Some(rules) = &self.executor.sandbox {
            rules.check(None, self.executor.scratch(&preflight_folder, None))?;
        }
        let (launcher, confinement) =
            self.executor
                .preflight_launcher(&settings.project, &preflight_folder, &config.limits, force_stop)?;
        let invocation = Invocation {
            model: config.worker.model.clone(),
            ..self.executor.invocation()
        };
        let found = preflight(&launcher, &invocation, config.limits.startup).await;
        sweep_after_preflight(&launcher).await;
        confinement.tidy();
        found.map(drop)
    }

    /// Reports whenever the server goes away or comes back. It never returns.
    pub(super) async fn watch_server(&self) {
        let mut was_there = true;
        loop {
            sleep(SERVER_CHECK).await;
            match (self.server.check().await, was_there) {
                (Err(error), true) => self.note(&format!("{error}; trying again")),
                (Ok(()), false) => self.note("Temporal is back"),
                _ => continue,
            }
            was_there = !was_there;
        }
    }
}
