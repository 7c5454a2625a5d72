//! Runs a queue's `setup` and `checks` on a commit, in a folder kept for that.

use std::{path::PathBuf, time::Duration};

use tokio_util::sync::CancellationToken;

use crate::{
    acceptance::run_checks,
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
            let (folder, host, commit) = (self.folder.clone(), self.host.clone(), commit.to_owned());
            let (confinement, ports) = git::call(move || {
                folder.reset(&commit, None, true)?;
                let scratch = host.scratch(&folder.path, Some(WorkFolder::caches(&folder.path)));
                let place = Place { writable: vec![folder.path], checkouts: Vec::new(), scratch };
                Ok((host.confine(place, None)?, Ports::take()?))
            })
            .await?;
            let mut launcher = Launcher { sandbox: confinement.for_commands.clone(), ..self.launcher.clone() };
            launcher.env.insert(Ports::VARIABLE.into(), ports.first.to_string().into());
            let ran = async {
                let mut checks =
                    run_checks("queue.setup", &self.config.setup, &launcher, (self.limit, stop), &doing).await?;
                if checks.iter().all(|check| check.passed) {
                    checks =
                        run_checks("queue.checks", &self.config.checks, &launcher, (self.limit, stop), &doing).await?;
                }
                confinement.explain_failures(&mut checks, &launcher.cwd);
                Some(checks)
            };
            let checks = ran.await;
            self.sweep().await;
            blocking(move || confinement.tidy()).await;
            let Some(checks) = checks else { return Ok(None) };
            failed = checks.into_iter().filter(|check| !check.passed).collect();
            if failed.is_empty() {
                break;
            }
        }
        Ok(Some(failed))
    }

    pub(super) async fn sweep(&self) {
        let commands = self.host.sweep.then(|| Mark::of(&self.folder.path));
        sweep(commands.into_iter().chain([Supervision::mark(&self.folder.path)]).collect(), &self.launcher.grace).await;
    }
}
