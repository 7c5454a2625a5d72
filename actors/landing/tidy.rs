//! Takes a batch's trees and job branches away, once their work is safe.

use std::{
    collections::{BTreeSet, HashMap},
    path::PathBuf,
};

use super::suite::checks_worktrees;
use crate::{
    adapters::{
        artifacts::StateDir,
        git::{GitContext, IgnoredFileRules, Repository, SaveState, WorkFolder, Workspace},
    },
    checkout::SavedCheckout,
    model::{BatchRecord, BatchSetup, ErrorCode, JobRecord, QueueSetup, Result, Try, text::some_of},
    settings::Settings,
    tree::{TreePlace, remove_shared},
};

/// What a batch has besides its records: its trees and its jobs' branches. All of its methods block.
pub(crate) struct BatchFolders<'a> {
    /// The repository that has the jobs' branches.
    repository: Repository,
    saved: SavedCheckout,
    state: StateDir,
    /// The place of the batch's tree 0, from which the other trees' folders are derived.
    place: TreePlace,
    setup: &'a BatchSetup,
    batch: &'a BatchRecord,
    jobs: &'a [JobRecord],
}

impl<'a> BatchFolders<'a> {
    /// Finds the folders of a batch. A batch that works in place has none.
    pub(crate) fn of(
        settings: &Settings,
        setup: &'a BatchSetup,
        git: &GitContext,
        batch: &'a BatchRecord,
        jobs: &'a [JobRecord],
    ) -> Result<Option<Self>> {
        let id = &batch.status.batch_id;
        let Some(place) = TreePlace::of(setup, id, 0, &settings.project) else {
            return Ok(None);
        };
        let saved = SavedCheckout::of(settings, id);
        let repository = match &setup.queue {
            Some(queue) => Repository::open(&queue.root, git)?,
            None => saved.repository(git),
        };
        Ok(Some(Self {
            repository,
            saved,
            state: settings.state_dir(),
            place,
            setup,
            batch,
            jobs,
        }))
    }

    pub(crate) fn repository(&self) -> &Repository {
        &self.repository
    }

    fn folder_at(&self, path: PathBuf) -> WorkFolder {
        let TreePlace { checkout, copied, .. } = self.place.clone();
        WorkFolder {
            repository: self.repository.clone(),
            checkout,
            path,
            copied,
        }
    }

    fn folder(&self, number: u32) -> WorkFolder {
        self.folder_at(self.place.folder.with_file_name(number.to_string()))
    }

    /// The try's folder and its branch, if it has a folder.
    pub(crate) fn workspace(&self, job_try: &Try) -> Option<Workspace> {
        Some(Workspace {
            folder: self.folder(job_try.worktree?),
            branch: job_try.branch.clone()?,
        })
    }

    fn workspaces(&self) -> impl Iterator<Item = Workspace> {
        self.jobs
            .iter()
            .flat_map(JobRecord::tries)
            .filter_map(|job_try| self.workspace(job_try))
    }

    /// Removes the jobs' folders once their work is saved. A folder whose work cannot be saved stays. With `force`, all
    /// go unsaved.
    pub(crate) fn remove_folders(&self, force: bool) -> Result<()> {
        let mut kept = BTreeSet::new();
        for workspace in self.workspaces() {
            if !force && let Err(error) = save(&workspace) {
                tracing::warn!("{} is kept: {error}", workspace.folder.path.display());
                kept.insert(workspace.folder.path);
            }
        }
        // A plain batch's lander has the folder 0.
        for number in 0..=self.batch.worktrees {
            let folder = self.folder(number);
            if !kept.contains(&folder.path) {
                folder.remove()?;
            }
        }
        Ok(())
    }

    /// Puts all that the folders hold on the jobs' branches.
    pub(crate) fn save_folders(&self) -> Result<()> {
        for workspace in self.workspaces() {
            save(&workspace)?;
        }
        Ok(())
    }

    /// Removes the folders that the trees have shared, and a queue's trees for checks. A queue may call this only while
    /// it owns its branch, since the next batch on that branch uses the same folders.
    pub(crate) fn remove_shared_folders(&self) -> Result<()> {
        if let Some(queue) = &self.setup.queue {
            for tree in checks_worktrees(queue) {
                self.folder_at(tree).remove()?;
            }
        }
        remove_shared(&self.place, &self.repository, &self.state)
    }

    /// The jobs whose branch or folder has work that never reached the queue's branch, or the user's checkout.
    pub(crate) fn unlanded(&self) -> Result<Vec<&'a JobRecord>> {
        let (heads, tips) = match &self.setup.queue {
            Some(queue) => (
                self.repository.refs_under("refs/heads")?.into_iter().collect(),
                self.tips(queue)?,
            ),
            None => (HashMap::new(), Vec::new()),
        };
        let mut unlanded = Vec::new();
        for job in self.jobs {
            let has_a_folder = job
                .tries()
                .iter()
                .filter_map(|job_try| job_try.worktree)
                .any(|number| self.folder(number).path.exists());
            // A job shows the branch of the try that counts. Those of the others were never meant to land.
            let is_lacking = match job.latest().branch.as_ref() {
                None => false,
                Some(_) if job.id.is_a_try() => false,
                Some(branch) if self.setup.queue.is_some() => self.is_beyond(branch, &heads, &tips)?,
                Some(_) => self
                    .saved
                    .undelivered_work(job, self.repository.git_context())?
                    .is_some(),
            };
            if has_a_folder || is_lacking {
                unlanded.push(job);
            }
        }
        Ok(unlanded)
    }

    /// The commits that hold the queue's landed work. The user may have deleted its branch, having merged it or not
    /// wanting it.
    fn tips(&self, queue: &QueueSetup) -> Result<Vec<String>> {
        if let Some(tip) = self.repository.branch(&queue.branch)? {
            return Ok(vec![tip]);
        }
        let landed = self.jobs.iter().filter_map(|job| job.commit.as_deref()).rev();
        landed
            .chain(["HEAD"])
            .filter_map(|name| self.repository.commit_named(name).transpose())
            .collect()
    }

    /// Whether the job's branch has work that none of the `tips` has, or a branch was set aside for work of the job
    /// that did not land. `heads` maps each branch's full ref name to its commit.
    fn is_beyond(&self, branch: &str, heads: &HashMap<String, String>, tips: &[String]) -> Result<bool> {
        if heads.contains_key(&format!("refs/heads/{}", Workspace::aside(branch))) {
            return Ok(true);
        }
        let Some(head) = heads
            .get(&format!("refs/heads/{branch}"))
            .filter(|head| !tips.contains(head))
        else {
            return Ok(false);
        };
        for tip in tips {
            if self.repository.is_ancestor(head, tip)? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Removes a queue's job branches, but never one that someone has checked out. A plain batch's go with its own
    /// repository.
    pub(crate) fn remove_branches(&self) -> Result<()> {
        if self.setup.queue.is_none() {
            return Ok(());
        }
        let checkouts = self.repository.checkouts()?;
        let branches = self
            .jobs
            .iter()
            .flat_map(JobRecord::tries)
            .filter_map(|job_try| job_try.branch.clone());
        let mut branches: BTreeSet<_> = branches
            .flat_map(|branch| [Workspace::aside(&branch), branch])
            .collect();
        branches.retain(|branch| !checkouts.iter().any(|(used, _)| used == branch));
        self.repository.delete_job_branches(branches.iter())?;
        self.repository
            .delete_refs_under(&Repository::published_refs(&self.batch.status.batch_id))
    }
}

/// Puts the folder's work on its branch. A save that has failed is not made again, since it may have hung.
pub(crate) fn save(workspace: &Workspace) -> Result<()> {
    let left_out = match workspace.note()?.map(|note| note.saving) {
        None => Vec::new(),
        Some(SaveState::Failed) => vec![format!("it holds work that the branch {} lacks", workspace.branch)],
        Some(SaveState::Due | SaveState::Done) => workspace.save(&IgnoredFileRules::default())?.left_out,
    };
    if left_out.is_empty() {
        Ok(())
    } else {
        Err(ErrorCode::Io.because(some_of(left_out)))
    }
}
