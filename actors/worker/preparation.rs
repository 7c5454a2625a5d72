//! Runs `queue.prepare` for a commit, unless it has run for the same manifests and lock files.

use super::{Executor, Runner, Workplace};
use crate::{
    acceptance::CommandRun,
    adapters::{blocking, git, process},
    model::{Error, Result},
    tree::{Preparation, Prepared, TreeFolder},
};

/// How `queue.prepare` has ended.
pub(crate) enum PrepareOutcome {
    /// The prepared folder, or `None` if there are no such commands.
    Ready(Option<Prepared>),
    Failed(Box<CommandRun>),
}

/// Runs the commands of `queue.prepare` for the commit, or finds their earlier result. `tree` is the folder that wants
/// the result. The commands run with the runner's process tag, in a folder of their own.
pub(crate) async fn prepare_once(
    executor: &Executor,
    tree: &TreeFolder,
    commands: &[String],
    commit: &str,
    mut runner: Runner<'_>,
) -> Result<PrepareOutcome> {
    if commands.is_empty() {
        return Ok(PrepareOutcome::Ready(None));
    }
    let folder = tree.clone();
    let wanted = commands.to_vec();
    let commit = commit.to_owned();
    let due = match git::call(move || folder.preparation(&wanted, &commit)).await? {
        Preparation::Ready(prepared) => return Ok(PrepareOutcome::Ready(Some(prepared))),
        Preparation::Due(due) => due,
    };
    let cloned_executor = executor.clone();
    let view = due.view.clone();
    let owner = runner.launcher.tag.folder().to_owned();
    let workplace = blocking(move || Workplace::for_commands(&cloned_executor, view, &owner)).await?;
    runner.launcher.cwd = due.view.folder.join(&tree.place.project);
    let ran = workplace.set_up("queue.prepare", commands, &runner).await;
    // The folder is about to be shared, so nothing may go on writing to it.
    process::sweep(vec![runner.launcher.tag.clone()], &runner.launcher.grace).await;
    git::call(move || {
        workplace.tidy();
        match ran.ok_or_else(Error::stopped)? {
            Err(failed) => Ok(PrepareOutcome::Failed(failed)),
            Ok(()) => due.finish().map(|prepared| PrepareOutcome::Ready(Some(prepared))),
        }
    })
    .await
}
