//! Takes a queue's worktrees and branches away, once their work is safe.

use std::sync::Arc;

use super::suite::checks_worktree;
use crate::{
    adapters::{
        git::{Repository, Workspace, Worktree},
        process::Environment,
    },
    model::{BatchRecord, JobRecord, QueueSetup, Result},
};

pub(crate) struct Leftovers<'a> {
    repository: Repository,
    setup: &'a QueueSetup,
    batch: &'a BatchRecord,
    jobs: &'a [JobRecord],
}

impl<'a> Leftovers<'a> {
    pub(crate) fn of(
        setup: &'a QueueSetup,
        env: &Arc<Environment>,
        batch: &'a BatchRecord,
        jobs: &'a [JobRecord],
    ) -> Result<Self> {
        Ok(Self { repository: Repository::open(&setup.root, env)?, setup, batch, jobs })
    }

    fn worktree(&self, path: std::path::PathBuf) -> Worktree {
        Worktree { repository: self.repository.clone(), path, copied: self.setup.copied.clone() }
    }

    /// A worktree whose work cannot be saved stays, unless `force` says otherwise.
    pub(crate) fn remove_worktrees(&self, force: bool) -> Result<()> {
        for number in 1..=self.batch.worktrees {
            let worktree = self.worktree(self.setup.worktree(&self.batch.status.batch_id, number));
            let branch = self
                .jobs
                .iter()
                .find(|job| job.queue.worktree == Some(number))
                .and_then(|job| job.status.branch.clone());
            let unsaved = branch
                .map(|branch| Workspace { worktree: worktree.clone(), branch })
                .filter(|workspace| !force && workspace.base().is_some());
            match unsaved.map(|workspace| workspace.save()) {
                Some(Err(error)) => {
                    tracing::warn!("{} is kept, since its work could not be saved: {error}", worktree.path.display())
                }
                _ => worktree.remove_with_folder()?,
            }
        }
        Ok(())
    }

    /// Only for the owner of the branch, since the next batch on it uses the same one.
    pub(crate) fn remove_checks_worktree(&self) -> Result<()> {
        self.worktree(checks_worktree(self.setup)).remove_with_folder()
    }

    /// The jobs whose branch or worktree has work that the integration branch lacks.
    pub(crate) fn unlanded(&self) -> impl Iterator<Item = &'a JobRecord> {
        let tip = self.repository.branch(&self.setup.branch);
        self.jobs.iter().filter(move |job| {
            let worktree = job.queue.worktree.map(|number| self.setup.worktree(&self.batch.status.batch_id, number));
            let head = job.status.branch.as_ref().and_then(|branch| self.repository.branch(branch));
            let landed =
                || job.status.commit.iter().chain(self.jobs.iter().filter_map(|job| job.status.commit.as_ref()));
            let is_lacking = |head: &String| match &tip {
                Some(tip) => !self.repository.is_ancestor(head, tip),
                // The user has deleted the branch, having merged it or not wanting it.
                None => {
                    !self.repository.is_ancestor(head, "HEAD")
                        && !landed().any(|commit| commit == head || self.repository.is_ancestor(head, commit))
                }
            };
            worktree.is_some_and(|worktree| worktree.exists()) || head.as_ref().is_some_and(is_lacking)
        })
    }

    /// Never the integration branch, nor one that someone has checked out.
    pub(crate) fn remove_branches(&self) -> Result<()> {
        let checkouts = self.repository.checkouts()?;
        let branches = self.jobs.iter().filter_map(|job| job.status.branch.as_ref());
        branches
            .filter(|branch| !checkouts.iter().any(|(used, _)| used == *branch))
            .try_for_each(|branch| self.repository.delete_branch(branch))
    }
}
