//! Makes the folders in which `queue.prepare` runs, and removes those that are no longer used.

use std::{
    fs,
    path::{Path, PathBuf},
};

use super::{
    Filling, Keep, TreeFolder, TreePlace, View,
    environment::places_for_layers,
    prepared::{Prepared, Receipt, lock_of, receipt_of},
};
use crate::{
    adapters::{
        artifacts::StateDir,
        files, generated,
        git::{Repository, WorkFolder},
        lock::Lock,
    },
    model::{IoContext, Result, text::digest},
};

/// Whether `queue.prepare` has already run for a tree, or must run now.
pub(crate) enum Preparation {
    Ready(Prepared),
    /// The caller runs the commands in this folder, and everyone else waits.
    Due(Box<DuePreparation>),
}

/// A folder in which `queue.prepare` is to run. Other preparations wait while this value lives.
pub(crate) struct DuePreparation {
    pub view: View,
    tree: TreeFolder,
    commit: String,
    /// The lock that makes other preparations wait.
    _turn: Lock,
}

impl TreeFolder {
    /// Finds what these commands make of the commit, or else gets a folder ready for them.
    pub(crate) fn preparation(&self, commands: &[String], commit: &str) -> Result<Preparation> {
        let repository = &self.work.repository;
        let shared = self.place.worktree_dir.join(&self.place.shared);
        let mut manifests = repository.objects_in(commit)?;
        manifests.retain(|(file, _)| generated::is_manifest(file));
        let folder = shared.join(format!(
            "prepared-{:016x}/tree",
            digest(format!("{commands:?} {manifests:?}"))
        ));
        if let Some(prepared) = Prepared::take(&folder)? {
            return Ok(Preparation::Ready(prepared));
        }
        fs::create_dir_all(&shared).cannot("create", &shared)?;
        let turn = repository
            .git_context()
            .wait_for(|| Lock::take_if_unused(&shared.join("preparing.lock")))?;
        if let Some(prepared) = Prepared::take(&folder)? {
            return Ok(Preparation::Ready(prepared));
        }
        // Unused folders are removed, except the one that was used last, which is usually that of the branch's tip.
        let mut unused = prepared_folders(&self.place);
        unused.sort_by_key(|folder| {
            receipt_of(folder)
                .metadata()
                .and_then(|receipt| receipt.modified())
                .ok()
        });
        unused.pop_if(|folder| receipt_of(folder).exists());
        for folder in unused {
            if let Some(_unused) = Lock::take_if_unused(&lock_of(&folder))? {
                remove_prepared(&folder, repository, &self.place, &self.machine.state)?;
            }
        }
        let tree = TreeFolder::new(
            repository.clone(),
            TreePlace {
                folder,
                ..self.place.clone()
            },
            self.machine.clone(),
        );
        let filling = Filling {
            may_use_a_layer: false,
            ..Filling::keeping(Keep::Nothing)
        };
        let view = tree.view(&tree.fill_from_commit(commit, None, &filling)?.provided);
        Ok(Preparation::Due(Box::new(DuePreparation {
            view,
            tree,
            commit: commit.to_owned(),
            _turn: turn,
        })))
    }
}

impl DuePreparation {
    /// Writes the folder's receipt. Call it once the commands have passed, and all that they started has ended.
    pub(crate) fn finish(self) -> Result<Prepared> {
        let folder = &self.tree.work.path;
        let entries = self.tree.work.all_untracked()?;
        let entries = entries
            .iter()
            .map(|entry| entry.to_string_lossy().into_owned())
            .collect();
        let receipt = Receipt {
            commit: self.commit,
            entries,
        };
        files::replace_json(&receipt_of(folder), &receipt)?;
        let in_use = self
            .tree
            .work
            .repository
            .git_context()
            .wait_for(|| Lock::share(&lock_of(folder)))?;
        Ok(Prepared::new(folder.clone(), receipt, in_use))
    }
}

fn prepared_folders(place: &TreePlace) -> Vec<PathBuf> {
    let entries = place
        .worktree_dir
        .join(&place.shared)
        .read_dir()
        .into_iter()
        .flatten()
        .flatten();
    let is_one =
        |entry: &fs::DirEntry| entry.file_name().to_string_lossy().starts_with("prepared-") && entry.path().is_dir();
    entries.filter(is_one).map(|entry| entry.path().join("tree")).collect()
}

fn remove_prepared(folder: &Path, repository: &Repository, place: &TreePlace, state: &StateDir) -> Result<()> {
    files::remove(&receipt_of(folder))?;
    for layers in places_for_layers(folder, place, state) {
        files::remove(&layers)?;
    }
    WorkFolder::of_project(repository.clone(), folder.to_owned(), Vec::new()).remove()
}

/// Removes what the trees of this place have shared. None of them may be in use.
pub(crate) fn remove_shared(place: &TreePlace, repository: &Repository, state: &StateDir) -> Result<()> {
    for folder in prepared_folders(place) {
        remove_prepared(&folder, repository, place, state)?;
    }
    files::remove(&place.worktree_dir.join(&place.shared))?;
    files::remove(&state.layers().join(&place.shared))
}
