//! Runs a job's own commands in one of the lander's trees, on work that differs from what the job was judged on.

use std::{collections::HashSet, path::Path, sync::Arc, time::Duration};

use tokio_util::sync::CancellationToken;

use super::JobWork;
use crate::{
    acceptance::CommandRun,
    adapters::{blocking, git, process::sweep},
    findings::Faults,
    model::{Check, JobId, Limits, Result, text::some_of},
    tree::{TreeFolder, View},
    worker::{Executor, Runner, Workplace, without_their_text},
};

/// What a job's own commands need in order to run as they did in its attempt.
pub(crate) struct OwnSettings {
    pub executor: Executor,
    pub limits: Limits,
    pub held_out: Option<String>,
    /// Whether the job has settings that its siblings lack, so that a run for one of them does not stand for it.
    pub is_particular: bool,
}

/// A function that reads a job's `OwnSettings` from the store, since they are seldom needed. It blocks.
pub(crate) type ReadOwnSettings = Arc<dyn Fn() -> Result<OwnSettings> + Send + Sync>;

/// A command that has failed in a way that was not known.
#[derive(Clone, Debug)]
pub(super) struct Failed {
    pub run: CommandRun,
    pub new_faults: Faults,
    /// The job whose own command it is. A command of the queue's has none.
    pub owner: Option<JobId>,
}

impl Failed {
    /// Makes a failure in which every fault of the run counts as new.
    pub(super) fn wholly(run: CommandRun, owner: Option<JobId>) -> Self {
        Self {
            new_faults: run.reading.faults.clone(),
            run,
            owner,
        }
    }

    /// Gives the failed check as the job is to read it. If some of its failures were known, it says which are new.
    pub(super) fn check(&self) -> Check {
        let mut check = self.run.check.clone();
        if self.new_faults != self.run.reading.faults {
            check.detail += &format!(
                "; the branch has the other failures too, and these are new: {}",
                some_of(self.new_faults.iter())
            );
        }
        check
    }
}

/// A filled tree in which jobs' own commands run.
pub(super) struct OwnChecks<'a> {
    pub tree: &'a TreeFolder,
    pub view: View,
    pub stop: &'a CancellationToken,
    pub doing: &'a dyn Fn(&str),
}

/// How jobs' own commands have ended.
pub(super) enum OwnResult {
    Passed,
    Failed(Box<Failed>),
    Stopped,
}

impl OwnChecks<'_> {
    /// Runs the jobs' commands, and stops at the first failure. A command runs once for all the jobs that have it, and
    /// not at all if it is among those that have `passed` in that folder.
    pub(super) async fn run(
        &self,
        works: &[JobWork],
        mut passed: HashSet<(String, std::path::PathBuf)>,
    ) -> Result<OwnResult> {
        // Held-out files would be in the way of the others' commands, so the jobs that have some are never grouped.
        for work in works.iter().filter(|work| !work.commands.is_empty()) {
            let read = Arc::clone(&work.settings);
            let settings = git::call(move || read()).await?;
            let mut commands = work.commands.clone();
            commands.retain(|command| {
                settings.is_particular
                    || command.contains("PI_JOB_")
                    || passed.insert((command.clone(), work.folder.clone()))
            });
            if commands.is_empty() {
                continue;
            }
            match self.run_for(work, &commands, settings).await? {
                OwnResult::Passed => {}
                ended => return Ok(ended),
            }
        }
        Ok(OwnResult::Passed)
    }

    async fn run_for(&self, work: &JobWork, commands: &[String], settings: OwnSettings) -> Result<OwnResult> {
        let OwnSettings {
            executor,
            limits,
            held_out,
            ..
        } = settings;
        let folder = self.tree.work.clone();
        let view = self.view.clone();
        let job = work.clone();
        let laid = held_out.clone();
        let (executor, workplace) = git::call(move || {
            laid.iter()
                .try_for_each(|held_out| folder.copy_in_held_out_files(Path::new(held_out)))?;
            let its_folder = folder.path.join(&job.folder);
            let _ = std::fs::create_dir_all(its_folder);
            let workplace =
                Workplace::for_a_jobs_commands(&executor, view, &folder.path, &job.commands, (&job.id, &job.attempt))?;
            Ok((executor, workplace))
        })
        .await?;
        let (root, limit): (_, Duration) = (&self.tree.work.path, limits.command.0);
        let runner = Runner {
            launcher: executor.launcher(&root.join(&work.folder), root, &limits, &work.force_stop),
            limit,
            stop: self.stop,
            doing: Box::new(self.doing),
        };
        let mut result = OwnResult::Passed;
        for command in commands {
            match workplace.check("commands", command, &runner).await {
                Some(run) if run.check.passed => continue,
                Some(run) => {
                    let run = if held_out.is_some() {
                        without_their_text(run)
                    } else {
                        run
                    };
                    result = OwnResult::Failed(Box::new(Failed::wholly(run, Some(work.id.clone()))));
                }
                None => result = OwnResult::Stopped,
            }
            break;
        }
        if executor.sweep {
            sweep(vec![runner.launcher.tag.clone()], &runner.launcher.grace).await;
        }
        blocking(move || workplace.tidy()).await;
        Ok(result)
    }
}
