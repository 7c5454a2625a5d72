//! Takes a queue's folders and branches away, once their work is safe.

use std::{collections::HashMap, path::PathBuf};

use super::suite::checks_worktree;
use crate::{
    adapters::git::{Repository, Saving, Supervision, WorkFolder, Workspace},
    model::{BatchId, BatchRecord, ErrorCode, JobRecord, QueueSetup, Result, text::some_of},
};

/// For the owner of a batch, before it touches the batch's folders. With `has_branch` it owns the branch too.
pub(crate) fn convert_linked_worktrees(
    repository: &Repository,
    setup: &QueueSetup,
    batch: &BatchId,
    has_branch: bool,
) -> Result<()> {
    let folders =
        [setup.worktree_dir.join(batch.as_str())].into_iter().chain(has_branch.then(|| checks_worktree(setup)));
    repository.convert_linked_worktrees(&folders.collect::<Vec<_>>(), has_branch.then_some(&setup.branch))
}

pub(crate) struct Leftovers<'a> {
    repository: Repository,
    setup: &'a QueueSetup,
    batch: &'a BatchRecord,
    jobs: &'a [JobRecord],
}

impl<'a> Leftovers<'a> {
    pub(crate) fn of(
        setup: &'a QueueSetup,
        git: &Supervision,
        batch: &'a BatchRecord,
        jobs: &'a [JobRecord],
    ) -> Result<Self> {
        Ok(Self { repository: Repository::open(&setup.root, git)?, setup, batch, jobs })
    }

    fn folder(&self, path: PathBuf) -> WorkFolder {
        WorkFolder { repository: self.repository.clone(), path, copied: self.setup.copied.clone() }
    }

    /// A folder whose work cannot be saved stays, unless `force` says otherwise.
    pub(crate) fn remove_folders(&self, force: bool) -> Result<()> {
        let status = &self.batch.status;
        convert_linked_worktrees(&self.repository, self.setup, &status.batch_id, !status.status.has_ended())?;
        for number in 1..=self.batch.worktrees {
            let folder = self.folder(self.setup.worktree(&status.batch_id, number));
            let holder = self.jobs.iter().flat_map(JobRecord::tries).find(|it| !force && it.worktree == Some(number));
            let branch = holder.and_then(|holder| holder.branch.clone());
            match branch.map_or(Ok(()), |branch| save(&Workspace { folder: folder.clone(), branch })) {
                Ok(()) => folder.remove()?,
                Err(error) => tracing::warn!("{} is kept: {error}", folder.path.display()),
            }
        }
        Ok(())
    }

    /// Puts all that the folders hold on the jobs' branches.
    pub(crate) fn save_folders(&self) -> Result<()> {
        let id = &self.batch.status.batch_id;
        convert_linked_worktrees(&self.repository, self.setup, id, !self.batch.status.status.has_ended())?;
        let mut held = self.jobs.iter().flat_map(JobRecord::tries).filter_map(|it| it.worktree.zip(it.branch.clone()));
        held.try_for_each(|(number, branch)| {
            save(&Workspace { folder: self.folder(self.setup.worktree(id, number)), branch })
        })
    }

    /// Only for the owner of the branch, since the next batch on it uses the same one.
    pub(crate) fn remove_checks_folder(&self) -> Result<()> {
        self.folder(checks_worktree(self.setup)).remove()
    }

    /// The jobs whose branch or folder has work that the integration branch lacks.
    pub(crate) fn unlanded(&self) -> Result<Vec<&'a JobRecord>> {
        let Self { repository, setup, jobs, .. } = self;
        // The user may have deleted the branch, having merged it or not wanting it.
        let tips = match repository.branch(&setup.branch)? {
            Some(tip) => vec![tip],
            None => {
                let landed = jobs.iter().filter_map(|job| job.commit.as_deref()).rev();
                let named = landed.chain(["HEAD"]).filter_map(|name| repository.commit_named(name).transpose());
                named.collect::<Result<_>>()?
            }
        };
        let heads: HashMap<_, _> = repository.refs_under("refs/heads")?.into_iter().collect();
        let head_of = |branch: &str| heads.get(&format!("refs/heads/{branch}"));
        let is_lacking = |job: &JobRecord| {
            let Some(branch) = &job.latest().branch else { return Ok(false) };
            if head_of(&Workspace::aside(branch)).is_some() {
                return Ok(true);
            }
            let Some(head) = head_of(branch).filter(|head| !tips.contains(head)) else { return Ok(false) };
            tips.iter().try_fold(true, |lacks, tip| Ok(lacks && !repository.is_ancestor(head, tip)?))
        };
        let has_folder = |job: &JobRecord| {
            let mut folders = job.tries().iter().filter_map(|it| it.worktree);
            folders.any(|number| setup.worktree(&self.batch.status.batch_id, number).exists())
        };
        // A job shows the branch of the try that counts. Those of the others were never meant to land.
        let lacks = |job: &JobRecord| Ok(has_folder(job) || job.id.try_number().is_none() && is_lacking(job)?);
        let unlanded = |job| lacks(job).map(|lacks: bool| lacks.then_some(job)).transpose();
        jobs.iter().filter_map(unlanded).collect()
    }

    /// Never the integration branch, nor one that someone has checked out.
    pub(crate) fn remove_branches(&self) -> Result<()> {
        let checkouts = self.repository.checkouts()?;
        let branches = self.jobs.iter().flat_map(JobRecord::tries).filter_map(|it| it.branch.clone());
        let branches: std::collections::BTreeSet<_> =
            branches.flat_map(|branch| [Workspace::aside(&branch), branch]).collect();
        self.repository
            .delete_branches(branches.iter().filter(|branch| !checkouts.iter().any(|(used, _)| used == *branch)))?;
        self.repository.delete_refs_under(&Repository::published_refs(&self.batch.status.batch_id))
    }
}

/// A save that has failed is not made again, since it may have hung.
fn save(workspace: &Workspace) -> Result<()> {
    let left_out = match workspace.note()?.map(|note| note.saving) {
        None => Vec::new(),
        Some(Saving::Failed) => vec![format!("it holds work that the branch {} lacks", workspace.branch)],
        Some(Saving::Due | Saving::Done) => workspace.save(&[])?.left_out,
    };
    if left_out.is_empty() { Ok(()) } else { Err(ErrorCode::Io.because(some_of(left_out))) }
}
