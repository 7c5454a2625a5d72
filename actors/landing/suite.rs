//! Runs a queue's `prepare`, `setup` and `checks` on a commit, in a tree kept for that.

use std::{path::PathBuf, time::Duration};

use tokio_util::sync::CancellationToken;

use super::JobWork;
use crate::{
    acceptance::OnFailure,
    adapters::{
        blocking,
        git::{self, Repository, Supervision},
        process::{Launcher, Mark, sweep},
    },
    model::{BatchSetup, Check, ErrorCode, QueueConfig, QueueSetup, Result, text::digest},
    plan::Settings,
    tree::{Filling, Keep, TreeFolder, TreePlace, full_disk},
    worker::{Host, PrepareOutcome, Runner, Sight, Workplace, prepare_once},
};

#[derive(Clone)]
pub(crate) struct Suite {
    pub(super) setup: QueueSetup,
    pub(super) config: QueueConfig,
    pub(super) tree: TreeFolder,
    pub(super) host: Host,
    launcher: Launcher,
    limit: Duration,
}

/// How one run differs from an ordinary one.
#[derive(Clone, Default)]
pub(super) struct Trial {
    /// The files to put nonsense in, from the root.
    pub spoiled: Vec<PathBuf>,
    /// Its own commands run too, and no command's failure ends the run.
    pub job: Option<JobWork>,
    /// Whether the tree is to have none of the user's build output, and none from earlier runs.
    pub is_unbuilt: bool,
}

/// What one run has shown.
pub(super) struct SuiteRun {
    /// Every command that ran.
    pub checks: Vec<Check>,
    pub sight: Sight,
    /// Whether the tree had build output before the commands ran.
    pub had_build_output: bool,
}

impl SuiteRun {
    pub(super) fn failures(&self) -> Vec<Check> {
        self.checks.iter().filter(|check| !check.passed).cloned().collect()
    }
}

/// It depends on the branch and not the batch, so that the next owner of the branch finds what a killed one left.
pub(crate) fn checks_worktree(setup: &QueueSetup) -> PathBuf {
    setup
        .worktree_dir
        .join(format!("checks-{:08x}/tree", digest(&setup.branch) >> 32))
}

impl Suite {
    /// Blocks.
    pub(crate) fn new(
        settings: &Settings,
        batch: &BatchSetup,
        setup: &QueueSetup,
        host: Host,
        hurry: &CancellationToken,
    ) -> Result<Self> {
        let (path, config) = (checks_worktree(setup), &batch.settings);
        let repository = Repository::open(&setup.root, &settings.git_for(config, &path, hurry))?;
        Ok(Self {
            setup: setup.clone(),
            config: config.queue.clone(),
            launcher: host.launcher(&path.join(&setup.project), &path, &config.limits, hurry),
            tree: TreeFolder::new(
                repository,
                TreePlace::in_queue(setup, path, &batch.former_checkouts),
                host.machine(),
            ),
            host,
            limit: config.limits.command.0,
        })
    }

    pub(crate) fn repository(&self) -> &Repository {
        &self.tree.work.repository
    }

    /// The same, whose calls to git `stop` cuts short.
    pub(super) fn until(&self, stop: &CancellationToken) -> Self {
        let mut suite = self.clone();
        suite.tree.work.repository = self.repository().clone().until(stop);
        suite
    }

    /// Runs the checks, again if they fail and `checkRetries` allows. Gives the last run, or `None` if it was stopped.
    pub(super) async fn run_with_retries(
        &self,
        commit: &str,
        trial: &Trial,
        stop: &CancellationToken,
        doing: &dyn Fn(&str),
    ) -> Result<Option<SuiteRun>> {
        let mut retries = self.config.check_retries;
        loop {
            let run = self.run(commit, trial, stop, doing).await?;
            if retries == 0 || run.as_ref().is_none_or(|run| run.failures().is_empty()) {
                return Ok(run);
            }
            retries -= 1;
        }
    }

    /// Gives `None` if it was stopped. A failure on a full disk is an error, since it says nothing about the commit.
    pub(super) async fn run(
        &self,
        commit: &str,
        trial: &Trial,
        stop: &CancellationToken,
        doing: &dyn Fn(&str),
    ) -> Result<Option<SuiteRun>> {
        let runner = || Runner {
            launcher: self.launcher.clone(),
            limit: self.limit,
            stop,
            doing: Box::new(doing),
        };
        let run = match prepare_once(&self.host, &self.tree, &self.config.prepare, commit, runner()).await? {
            PrepareOutcome::Failed(check) => Some(SuiteRun {
                checks: vec![check],
                sight: Sight::TheTree,
                had_build_output: false,
            }),
            PrepareOutcome::Ready(prepared) => {
                let keep = if trial.is_unbuilt {
                    Keep::Nothing
                } else {
                    Keep::BuildCaches
                };
                let filling = Filling {
                    prepared,
                    has_build_output: !trial.is_unbuilt,
                    ..Filling::keeping(keep)
                };
                let (suite, commit, its_trial) = (self.clone(), commit.to_owned(), trial.clone());
                let (mut workplace, had_build_output, _filling) = git::call(move || {
                    let (workplace, had_build_output) = suite.fill(&commit, &filling, &its_trial)?;
                    Ok((workplace, had_build_output, filling))
                })
                .await?;
                let ran = self.run_commands(&mut workplace, trial, runner()).await;
                self.sweep().await;
                blocking(move || workplace.tidy()).await;
                ran.map(|(checks, sight)| SuiteRun {
                    checks,
                    sight,
                    had_build_output,
                })
            }
        };
        let failures = run.as_ref().map(SuiteRun::failures).unwrap_or_default();
        let said: String = failures.iter().map(|check| check.output.as_str()).collect();
        match full_disk(&self.tree.work.path, &said) {
            Some(message) if !failures.is_empty() => Err(ErrorCode::Io.because(message)),
            _ => Ok(run),
        }
    }

    /// Returns where the commands run, and whether the tree has build output. Blocks.
    fn fill(&self, commit: &str, filling: &Filling, trial: &Trial) -> Result<(Workplace, bool)> {
        let filled = self.tree.fill_from_commit(commit, None, filling)?;
        for file in &trial.spoiled {
            self.tree.spoil(file)?;
        }
        let (view, commands) = (
            self.tree.view(&filled.furnishings),
            trial.job.as_ref().map(|job| &job.commands[..]),
        );
        let workplace = Workplace::for_commands(&self.host, view, &self.tree.work.path, commands.unwrap_or_default())?;
        Ok((workplace, filled.has_build_output))
    }

    async fn run_commands(
        &self,
        workplace: &mut Workplace,
        trial: &Trial,
        mut runner: Runner<'_>,
    ) -> Option<(Vec<Check>, Sight)> {
        let QueueConfig {
            setup,
            checks: commands,
            ..
        } = &self.config;
        let mut checks = workplace.run("queue.setup", OnFailure::Stop, setup, &runner).await?;
        if checks.iter().any(|check| !check.passed) {
            return Some((checks, Sight::TheTree));
        }
        let Some(job) = &trial.job else {
            let mut own = workplace
                .run("queue.checks", OnFailure::Stop, commands, &runner)
                .await?;
            let sight = workplace
                .fail_blind_checks(&self.host, commands, &mut own, &[], &runner)
                .await?;
            checks.extend(own);
            return Some((checks, sight));
        };
        checks.extend(workplace.run("canary", OnFailure::GoOn, commands, &runner).await?);
        workplace.name_attempt(job.id.as_str(), &job.attempt);
        runner.launcher.cwd = self.tree.work.path.join(&job.folder);
        checks.extend(workplace.run("canary", OnFailure::GoOn, &job.commands, &runner).await?);
        Some((checks, Sight::TheTree))
    }

    pub(super) async fn sweep(&self) {
        let path = &self.tree.work.path;
        let commands = self.host.sweep.then(|| Mark::of(path));
        sweep(
            commands.into_iter().chain([Supervision::mark(path)]).collect(),
            &self.launcher.grace,
        )
        .await;
    }
}
