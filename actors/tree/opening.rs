//! Opens a job's tree for one attempt. It takes three steps, since the caller runs `queue.prepare` between the first
//! two and `queue.setup` between the last two.

use std::{collections::BTreeSet, fs, path::Path};

use super::{
    Filling, JobTree, Keep, Machine, NamedFiles, OwnTreeSpec, Prepared, Start, TreeFolder, TreeSpec, View,
    filling::Filled, in_place::InPlaceTree, neighbours, own::OwnTree,
};
use crate::{
    adapters::{
        files,
        git::{BranchWork, FreshFolder, GitContext, IgnoredFileRules, Note, RebasedWork, Repository, Workspace},
    },
    model::{ErrorCode, IoContext, JobId, Result},
};

/// The result of the first step: either a tree that is ready, or a folder to fill.
pub(crate) enum Opening {
    /// The job goes on with its files as they are.
    AsItIs(JobTree),
    /// The job's folder must be filled first.
    Fresh(Box<EmptyTree>),
}

/// A job's folder whose earlier content is saved, or is no one's.
pub(crate) struct EmptyTree {
    pub folder: TreeFolder,
    /// The commit that the tree starts at, or `None` if it starts as the checkout stands.
    pub commit: Option<String>,
    spec: OwnTreeSpec,
    keep: Keep,
    /// The note that the job had, if it keeps its ignored files.
    before: Option<Note>,
}

/// A job's folder that has its start, and not yet the job's earlier work.
pub(crate) struct FilledTree {
    pub view: View,
    empty: EmptyTree,
    filled: Filled,
    /// The job's saved work from earlier attempts, which `finish` applies.
    earlier: Option<BranchWork>,
    prepared: Option<Prepared>,
}

impl Opening {
    /// Decides whether the job can go on in its folder as it is. If it cannot, its work there is saved, so that the
    /// folder can be filled again. Fails with [`ErrorCode::NotFound`] if the folder is gone with work that was never
    /// saved.
    pub(crate) fn begin(spec: &TreeSpec, job: &JobId, machine: &Machine, git: &GitContext) -> Result<Self> {
        let saved = || {
            machine
                .saved
                .clone()
                .ok_or_else(|| ErrorCode::Io.because("this machine lacks the batch's checkout"))
        };
        let spec = match spec {
            TreeSpec::Own(spec) => &**spec,
            TreeSpec::InPlace { checkout } => {
                let tree = InPlaceTree::open(saved()?, checkout, job, git)?;
                return Ok(Self::AsItIs(JobTree::InPlace(Box::new(tree))));
            }
        };
        let note = Note::of(&spec.place.folder, &spec.branch)?;
        if note.is_none() {
            // The note of the folder's last job is removed before anything can fail, since that job may go on elsewhere
            // and then come back to the folder.
            Note::remove(&spec.place.folder)?;
            if spec.needs_its_folder {
                let folder = spec.place.folder.display();
                let why = format!("its folder {folder} is gone, with the changes that it had made since its last save");
                return Err(ErrorCode::NotFound.because(why));
            }
        }
        let repository = match spec.start {
            Start::Checkout => saved()?.repository(git),
            Start::Tip(_) | Start::Commit(_) => Repository::open(&spec.place.checkout, git)?,
        };
        let commit = match &spec.start {
            Start::Checkout => None,
            Start::Tip(branch) => Some(repository.tip(branch)?),
            Start::Commit(commit) => Some(commit.clone()),
        };
        let folder = TreeFolder::new(repository, spec.place.clone(), machine.clone());
        let workspace = workspace(&folder, spec);
        // The folder's last job leaves this file if it has passed, so that its build caches may be trusted.
        let warm = folder.work.sidecar_path("warm");
        let mut keep = if warm.exists() {
            Keep::BuildCaches
        } else {
            Keep::Nothing
        };
        let mut before = None;
        files::remove(&warm)?;
        // Build output and caches may have the text of held-out tests, so none of them is kept for a model.
        let had_held_out_files = folder.work.sidecar_path("held-out");
        let is_tainted = had_held_out_files.exists() && !(spec.is_for_a_reviewer && note.is_some());
        if is_tainted {
            keep = Keep::Nothing;
        }
        if let Some(note) = note {
            let prepared = note.provided.prepared.as_deref().map(Prepared::take).transpose()?;
            let has_lost_its_mount = note.provided.aside.is_some() && !folder.is_mounted();
            let has_lost_its_layer = note.provided.layer.as_deref().is_some_and(|layer| !layer.is_dir());
            let has_lost_its_prepared_folder = matches!(prepared, Some(None));
            let can_be_shown =
                !(has_lost_its_mount || has_lost_its_layer || has_lost_its_prepared_folder || is_tainted);
            let has_its_base = spec.stays_put || commit.as_ref() == Some(&note.base);
            let goes_on =
                can_be_shown && has_its_base && (commit.is_none() || !workspace.has_changes_by_hand(&note)?);
            // A folder with something that no commit can hold is not filled again, since that would lose it.
            if goes_on || !workspace.save(&IgnoredFileRules::default())?.left_out.is_empty() {
                if note.provided.aside.is_some() {
                    neighbours::link_to_checkout(&spec.place, machine)?;
                }
                workspace.reopen()?;
                let view = View {
                    base: note.base_for_commands(workspace.repository()),
                    ..folder.view(&note.provided)
                };
                let tree = OwnTree::new(workspace, view, note.provided, spec, prepared.flatten());
                return Ok(Self::AsItIs(JobTree::Own(Box::new(tree))));
            }
            if can_be_shown {
                keep = Keep::AllIgnored;
                before = workspace.note()?;
            } else {
                keep = Keep::Nothing;
            }
        }
        Ok(Self::Fresh(Box::new(EmptyTree {
            folder,
            commit,
            spec: spec.clone(),
            keep,
            before,
        })))
    }
}

fn workspace(folder: &TreeFolder, spec: &OwnTreeSpec) -> Workspace {
    Workspace {
        folder: folder.work.clone(),
        branch: spec.branch.clone(),
    }
}

impl EmptyTree {
    /// Fills the folder, and makes the job's own folder `cwd` in it.
    pub(crate) fn fill(self, cwd: &Path, named: NamedFiles, prepared: Option<Prepared>) -> Result<FilledTree> {
        let folder = &self.folder;
        let branch = &self.spec.branch;
        let repository = &self.folder.work.repository;
        let filling = Filling {
            prepared: prepared.clone(),
            named,
            ..Filling::keeping(self.keep)
        };
        Note::remove(&folder.work.path)?;
        let (filled, earlier) = match &self.commit {
            Some(commit) => (
                folder.fill_from_commit(commit, Some(branch), &filling)?,
                repository.work_beyond(branch, commit)?,
            ),
            None => {
                let earlier = self.undelivered_work()?;
                let followed = match &earlier {
                    Some(work) => repository.paths_changed(&work.base, &work.head)?,
                    None => BTreeSet::new(),
                };
                (folder.fill_from_checkout(&filling, followed)?, earlier)
            }
        };
        if self.keep == Keep::Nothing {
            files::remove(&folder.work.sidecar_path("held-out"))?;
        }
        fs::create_dir_all(cwd).cannot("create", cwd)?;
        Ok(FilledTree {
            view: View {
                base: filled.start.clone(),
                ..folder.view(&filled.provided)
            },
            empty: self,
            filled,
            earlier,
            prepared,
        })
    }

    /// The job's earlier work, if it has any that has not been delivered to the checkout.
    fn undelivered_work(&self) -> Result<Option<BranchWork>> {
        let repository = &self.folder.work.repository;
        let work = if self.spec.is_first {
            None
        } else {
            repository.recorded_work(&self.spec.branch)?
        };
        match (work, &self.folder.machine.saved) {
            (Some(work), Some(saved)) if !saved.has_delivered(&work.head, repository.git_context())? => Ok(Some(work)),
            _ => Ok(None),
        }
    }
}

impl FilledTree {
    /// Applies the job's earlier work on top of the start. Returns the tree, and what became of that work if there was
    /// any.
    pub(crate) fn finish(self) -> Result<(JobTree, Option<RebasedWork>)> {
        let Self {
            view,
            empty: EmptyTree {
                folder, spec, before, ..
            },
            filled,
            earlier,
            prepared,
        } = self;
        let workspace = workspace(&folder, &spec);
        let provided = filled.provided.clone();
        let has_run_setup = !spec.setup.is_empty();
        let arrival = FreshFolder {
            provided,
            start: filled.start,
            has_run_setup,
            before,
        };
        let carried = workspace.reapply_saved_work(&filled.base, earlier, arrival)?;
        let tree = OwnTree::new(workspace, view, filled.provided, &spec, prepared);
        Ok((JobTree::Own(Box::new(tree)), carried))
    }
}
