//! A folder that holds a tree: where it lies, how a job sees it, and what it leaves out of the checkout.

use std::{
    collections::BTreeSet,
    fs,
    path::{Path, PathBuf},
};

use super::{Machine, TreePlace, View};
use crate::{
    adapters::{
        git::{ProvidedFiles, Repository, WorkFolder},
        sandbox::MountedTree,
    },
    model::{IoContext, Result},
};

/// A text that no parser accepts. The canary puts it in a job's files, to see whether the checks read them at all.
const SPOILED: &str = ")]} spoiled by the canary of pi-actors {[(\n\t@: \"'\n";
/// A folder that holds a tree, with what is needed to fill it.
#[derive(Clone)]
pub(crate) struct TreeFolder {
    pub work: WorkFolder,
    pub place: TreePlace,
    pub machine: Machine,
}

impl TreeFolder {
    pub(crate) fn new(repository: Repository, place: TreePlace, machine: Machine) -> Self {
        let checkout = place.checkout.clone();
        let path = place.folder.clone();
        let copied = place.copied.clone();
        Self {
            work: WorkFolder {
                repository,
                checkout,
                path,
                copied,
            },
            place,
            machine,
        }
    }

    /// Whether jobs see this tree mounted over the checkout.
    pub(super) fn is_mounted(&self) -> bool {
        self.machine.sandbox.as_ref().is_some_and(|sandbox| sandbox.mounts())
    }

    /// The paths in the checkout that a mounted tree shows as they really are.
    fn real_paths(&self) -> Vec<PathBuf> {
        let is_inside = |path: &&PathBuf| path.starts_with(&self.place.checkout) && **path != self.place.checkout;
        self.machine.real.iter().filter(is_inside).cloned().collect()
    }

    /// How a job sees the machine's files while it works in this folder.
    pub(crate) fn view(&self, provided: &ProvidedFiles) -> View {
        let TreePlace {
            checkout,
            folder,
            former_checkouts,
            ..
        } = self.place.clone();
        let mount = provided.aside.clone().map(|aside| MountedTree {
            folder: folder.clone(),
            checkout: checkout.clone(),
            aside,
            layer: provided.layer.clone(),
            shared: self.real_paths(),
        });
        let mut other_copies = former_checkouts;
        other_copies.retain(|former| !checkout.starts_with(former) && !former.starts_with(&checkout));
        other_copies.extend(provided.prepared.clone());
        if mount.is_none() {
            other_copies.push(checkout.clone());
        }
        let repositories = provided
            .repositories
            .iter()
            .map(|folder| checkout.join(folder))
            .collect();
        View {
            checkout,
            folder,
            mount,
            base: None,
            other_copies,
            repositories,
        }
    }

    /// The paths of the checkout that no tree has a copy of, from its root.
    pub(super) fn left_out(&self) -> BTreeSet<PathBuf> {
        let our_folders = [
            self.machine.state.0.clone(),
            self.place.worktree_dir.clone(),
            self.machine.temp.clone(),
        ];
        let real = if self.is_mounted() {
            self.real_paths()
        } else {
            Vec::new()
        };
        let mut left_out = BTreeSet::new();
        for path in our_folders.iter().chain(&self.machine.hidden).chain(&real) {
            if let Ok(inside) = path.strip_prefix(&self.place.checkout)
                && !inside.as_os_str().is_empty()
                && !self.place.copied.iter().any(|copied| copied == inside)
            {
                left_out.insert(inside.to_owned());
            }
        }
        left_out
    }

    /// Overwrites a file, named from the root, with text that no parser accepts. The next filling restores it.
    pub(crate) fn spoil(&self, file: &Path) -> Result<()> {
        let path = self.work.path.join(file);
        if !self.work.encloses(file) || path.symlink_metadata().is_ok_and(|there| !there.is_file()) {
            return Ok(());
        }
        fs::create_dir_all(path.parent().unwrap_or(&path)).cannot("write", &path)?;
        fs::write(&path, SPOILED).cannot("write", &path)
    }
}
