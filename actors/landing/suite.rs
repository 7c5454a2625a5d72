//! Runs a queue's `setup` and `checks` on a commit, in a folder kept for that.

use std::{path::PathBuf, sync::Arc, time::Duration};

use tokio_util::sync::CancellationToken;

use super::messages::JobWork;
use crate::{
    acceptance::{OnFailure, run_checks},
    adapters::{
        blocking,
        git::{self, Repository, Supervision, WorkFolder},
        ports::Ports,
        process::{Launcher, Mark, sweep},
    },
    model::{Check, Config, QueueConfig, QueueSetup, Result, text::digest},
    plan::Settings,
    worker::{Host, Place},
};

#[derive(Clone)]
pub(crate) struct Suite {
    pub(super) setup: QueueSetup,
    pub(super) config: QueueConfig,
    pub(super) folder: WorkFolder,
    host: Host,
    launcher: Launcher,
    limit: Duration,
    /// To confine the commands further than `host` does.
    settings: Arc<(Settings, Config)>,
}

/// How one run differs from an ordinary one. Paths start from the root.
#[derive(Default)]
pub(super) struct Trial {
    pub spoiled: Vec<PathBuf>,
    /// In the user's checkout. With a list, even an empty one, the sandbox is on.
    pub hidden: Option<Vec<PathBuf>>,
    /// Its own commands run too, and no command's failure ends the run.
    pub job: Option<JobWork>,
}

/// It depends on the branch and not the batch, so that the next owner of the branch finds what a killed one left.
pub(crate) fn checks_worktree(setup: &QueueSetup) -> PathBuf {
    setup.worktree_dir.join(format!("checks-{:08x}/tree", digest(&setup.branch) >> 32))
}

impl Suite {
    /// Blocks.
    pub(crate) fn new(
        settings: &Settings,
        setup: &QueueSetup,
        config: &Config,
        host: Host,
        hurry: &CancellationToken,
    ) -> Result<Self> {
        let path = checks_worktree(setup);
        let repository = Repository::open(&setup.root, &settings.git_for(config, &path, hurry))?;
        Ok(Self {
            setup: setup.clone(),
            config: config.queue.clone(),
            launcher: host.launcher(&path.join(&setup.project), &path, &config.limits, hurry),
            folder: WorkFolder { repository, path, copied: setup.copied.clone() },
            host,
            limit: config.limits.command.0,
            settings: Arc::new((settings.clone(), config.clone())),
        })
    }

    pub(crate) fn repository(&self) -> &Repository {
        &self.folder.repository
    }

    /// The same, whose calls to git `stop` cuts short.
    pub(super) fn until(&self, stop: &CancellationToken) -> Self {
        let folder = WorkFolder { repository: self.repository().clone().until(stop), ..self.folder.clone() };
        Self { folder, ..self.clone() }
    }

    /// The checks that failed, at the last of the tries. Nothing, if they were stopped.
    pub(super) async fn failures(
        &self,
        commit: &str,
        stop: &CancellationToken,
        doing: impl Fn(&str),
    ) -> Result<Option<Vec<Check>>> {
        let mut failed = Vec::new();
        for _ in 0..=self.config.check_retries {
            let Some(checks) = self.run(commit, Trial::default(), stop, &doing).await? else { return Ok(None) };
            failed = checks.into_iter().filter(|check| !check.passed).collect();
            if failed.is_empty() {
                break;
            }
        }
        Ok(Some(failed))
    }

    /// Every command that ran. Nothing, if they were stopped.
    pub(super) async fn run(
        &self,
        commit: &str,
        Trial { spoiled, hidden, job }: Trial,
        stop: &CancellationToken,
        doing: impl Fn(&str),
    ) -> Result<Option<Vec<Check>>> {
        let (suite, commit) = (self.clone(), commit.to_owned());
        let (confinement, ports) = git::call(move || {
            let (folder, host) =
                (&suite.folder, hidden.map_or_else(|| Ok(suite.host.clone()), |it| suite.hiding(&it))?);
            folder.reset(&commit, None, true)?;
            spoiled.iter().try_for_each(|file| folder.spoil(file))?;
            let scratch = host.scratch(&folder.path, Some(WorkFolder::caches(&folder.path)));
            let place = Place { writable: vec![folder.path.clone()], checkouts: Vec::new(), scratch };
            Ok((host.confine(place, None)?, Ports::take()?))
        })
        .await?;
        let mut launcher = Launcher { sandbox: confinement.for_commands.clone(), ..self.launcher.clone() };
        launcher.env.insert(Ports::VARIABLE.into(), ports.first.to_string().into());
        let run = async |key, on_failure, commands, launcher| {
            run_checks(key, on_failure, commands, launcher, (self.limit, stop), &doing).await
        };
        let own = job.map(|job| {
            let mut launcher = Launcher { cwd: self.folder.path.join(&job.folder), ..launcher.clone() };
            launcher.env.extend(job.variables.into_iter().map(|(name, value)| (name.into(), value)));
            (job.commands, launcher)
        });
        let ran = async {
            let mut checks = run("queue.setup", OnFailure::Stop, &self.config.setup, &launcher).await?;
            match &own {
                _ if checks.iter().any(|check| !check.passed) => {}
                None => checks.extend(run("queue.checks", OnFailure::Stop, &self.config.checks, &launcher).await?),
                Some((commands, its_launcher)) => {
                    checks.extend(run("canary", OnFailure::GoOn, &self.config.checks, &launcher).await?);
                    checks.extend(run("canary", OnFailure::GoOn, commands, its_launcher).await?);
                }
            }
            confinement.explain_failures(&mut checks, &launcher.cwd);
            Some(checks)
        };
        let checks = ran.await;
        self.sweep().await;
        blocking(move || confinement.tidy()).await;
        Ok(checks)
    }

    /// Whether this machine has a sandbox, even if the batch does without.
    pub(super) async fn can_hide(&self) -> bool {
        let suite = self.clone();
        blocking(move || suite.hiding(&[]).is_ok()).await
    }

    fn hiding(&self, files: &[PathBuf]) -> Result<Host> {
        let (settings, mut config) = (&self.settings.0, self.settings.1.clone());
        config.sandbox.enabled = true;
        config.sandbox.hide.extend(files.iter().map(|file| self.setup.root.join(file).to_string_lossy().into_owned()));
        Ok(Host { sandbox: Host::new(settings, &config, [].into())?.sandbox, ..self.host.clone() })
    }

    pub(super) async fn sweep(&self) {
        let commands = self.host.sweep.then(|| Mark::of(&self.folder.path));
        sweep(commands.into_iter().chain([Supervision::mark(&self.folder.path)]).collect(), &self.launcher.grace).await;
    }
}
