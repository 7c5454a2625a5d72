//! Runs a job's own commands in one of the lander's trees, on work that differs from what the job was judged on.

use std::{
    collections::HashSet,
    path::{Path, PathBuf},
    sync::Arc,
};

use tokio_util::sync::CancellationToken;

use super::{
    messages::{JobWork, OwnSettings},
    suite_run::Failed,
};
use crate::{
    adapters::{blocking, git, process::sweep},
    model::Result,
    tree::{TreeFolder, View},
    worker::{Runner, Workplace, without_their_text},
};

/// A filled tree in which jobs' own commands run.
pub(super) struct OwnChecks<'a> {
    pub tree: &'a TreeFolder,
    pub view: View,
    pub stop: &'a CancellationToken,
    /// Called with each command as it starts.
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
    pub(super) async fn run(&self, works: &[JobWork], mut passed: HashSet<(String, PathBuf)>) -> Result<OwnResult> {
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

    /// Runs these commands of one job under that job's settings, and stops at the first failure.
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
        let has_held_out_files = held_out.is_some();
        let (executor, workplace) = git::call(move || {
            if let Some(held_out) = &held_out {
                folder.copy_in_held_out_files(Path::new(held_out))?;
            }
            let _ = std::fs::create_dir_all(folder.path.join(&job.folder));
            let workplace =
                Workplace::for_a_jobs_commands(&executor, view, &folder.path, &job.commands, &job.id, &job.attempt)?;
            Ok((executor, workplace))
        })
        .await?;

        let root = &self.tree.work.path;
        let runner = Runner {
            launcher: executor.launcher(&root.join(&work.folder), root, &limits, &work.force_stop),
            limit: limits.command.0,
            stop: self.stop,
            doing: Box::new(self.doing),
        };
        let mut result = OwnResult::Passed;
        for command in commands {
            match workplace.check("commands", command, &runner).await {
                Some(run) if run.check.passed => continue,
                Some(run) => {
                    let run = if has_held_out_files {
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
