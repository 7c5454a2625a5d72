//! Runs a queue's `setup` and `checks` on a commit, in a worktree kept for that.

use std::{path::PathBuf, time::Duration};

use tokio_util::sync::CancellationToken;

use crate::{
    acceptance::run_checks,
    adapters::{
        blocking,
        git::{Repository, Worktree},
        process::{Launcher, Mark, sweep},
    },
    model::{Check, Config, QueueConfig, QueueSetup, Result, text::digest},
    worker::Host,
};

#[derive(Clone)]
pub(crate) struct Suite {
    pub(super) setup: QueueSetup,
    pub(super) config: QueueConfig,
    pub(super) worktree: Worktree,
    launcher: Launcher,
    limit: Duration,
    sweep: bool,
}

/// It depends on the branch and not the batch, so that the next owner of the branch finds what a killed one left.
pub(crate) fn checks_worktree(setup: &QueueSetup) -> PathBuf {
    setup.worktree_dir.join(format!("checks-{:08x}/tree", digest(&setup.branch) >> 32))
}

impl Suite {
    pub(crate) fn new(
        repository: Repository,
        setup: &QueueSetup,
        config: &Config,
        host: &Host,
        hurry: &CancellationToken,
    ) -> Self {
        let path = checks_worktree(setup);
        let launcher = host.launcher(&path.join(&setup.project), &path, &config.limits, hurry);
        let worktree = Worktree { repository, path, copied: setup.copied.clone() };
        Self {
            setup: setup.clone(),
            config: config.queue.clone(),
            worktree,
            launcher,
            limit: config.limits.command.0,
            sweep: host.sweep,
        }
    }

    pub(crate) fn repository(&self) -> &Repository {
        &self.worktree.repository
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
            let (worktree, commit) = (self.worktree.clone(), commit.to_owned());
            blocking(move || worktree.reset(&commit)).await?;
            let ran = async {
                let mut checks =
                    run_checks("queue.setup", &self.config.setup, &self.launcher, (self.limit, stop), &doing).await?;
                if checks.iter().all(|check| check.passed) {
                    checks =
                        run_checks("queue.checks", &self.config.checks, &self.launcher, (self.limit, stop), &doing)
                            .await?;
                }
                Some(checks)
            };
            let checks = ran.await;
            self.sweep().await;
            let Some(checks) = checks else { return Ok(None) };
            failed = checks.into_iter().filter(|check| !check.passed).collect();
            if failed.is_empty() {
                break;
            }
        }
        Ok(Some(failed))
    }

    pub(super) async fn sweep(&self) {
        sweep(self.sweep.then(|| Mark::of(&self.worktree.path)).into_iter().collect(), &self.launcher.grace).await;
    }
}
