//! The ignored files that a tree gets from the user's checkout: `.venv`, `node_modules`, `target`, a local `AGENTS.md`.
//!
//! Small ones are copied into each tree. With namespaces, large folders are hard-linked once into a layer, which every
//! tree lies over. The live checkout could not be that layer, since its sources would show through too.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    os::unix::{ffi::OsStrExt, fs::MetadataExt},
    path::{Path, PathBuf},
    sync::{Mutex, PoisonError},
};

use super::{Machine, TreePlace};
use crate::{
    adapters::{
        artifacts::StateDir,
        files, generated,
        git::GitContext,
        lock::Lock,
        mirror::{Mirror, MirrorAction, Stamps},
    },
    model::{IoContext, Result, text::digest},
};

/// An ignored entry with more files or bytes than these goes into the layer.
const MOST_COPIED_FILES: usize = 200;
const MOST_COPIED_BYTES: u64 = 4 << 20;

/// The ignored files and folders that a tree is to get. Paths are relative to `source`.
pub(super) struct IgnoredFiles {
    /// The user's checkout, or the folder in which `queue.prepare` has run.
    pub source: PathBuf,
    /// The ignored files and folders. A folder stands for all in it.
    pub entries: BTreeSet<PathBuf>,
    /// The paths in `entries` that are in the layer.
    pub layered: BTreeSet<PathBuf>,
    /// The shared folder of hard links that the tree lies over, if any entry is in one.
    pub layer: Option<PathBuf>,
}

impl IgnoredFiles {
    /// Takes the listed entries, apart from tools' caches and the paths that no tree has.
    pub(super) fn of(source: &Path, mut entries: BTreeSet<PathBuf>, left_out: &BTreeSet<PathBuf>) -> Self {
        entries.retain(|entry| !generated::is_tool_cache(entry) && !files::is_within(entry, left_out));
        Self {
            source: source.to_owned(),
            entries,
            layered: BTreeSet::new(),
            layer: None,
        }
    }

    pub(super) fn has_build_output(&self) -> bool {
        self.entries
            .iter()
            .any(|entry| generated::may_be_build_output(&self.source.join(entry)))
    }

    pub(super) fn drop_build_output(&mut self) {
        self.entries
            .retain(|entry| !generated::may_be_build_output(&self.source.join(entry)));
    }

    /// Brings a layer up to date with the large entries, if there are any and this machine can lay a tree over one.
    /// Trees that give the same `purpose` share it.
    pub(super) fn put_large_ones_in_a_layer(
        &mut self,
        purpose: &str,
        place: &TreePlace,
        machine: &Machine,
        left_out: &BTreeSet<PathBuf>,
        git: &GitContext,
    ) -> Result<()> {
        let large: BTreeSet<_> = self
            .entries
            .iter()
            .filter(|entry| is_large(&self.source.join(entry)))
            .cloned()
            .collect();
        if large.is_empty() || !can_overlay(place, machine) {
            return Ok(());
        }
        let layer = layers_of(&self.source, place, machine)?.join(purpose);
        fs::create_dir_all(&layer).cannot("create", &layer)?;
        let _one_at_a_time = git.wait_for(|| Lock::take_if_unused(&layer.with_extension("lock")))?;
        let stamps = layer.with_extension("stamps");
        let above = folders_above(&large);
        let mut mirror = Mirror::new(&self.source, &layer, Stamps::read(&stamps)?.unwrap_or_default(), git);
        mirror.keep_real_values_in(place.files_with_real_values(machine));
        mirror.run(&mut |path, _| {
            if above.contains(path) {
                MirrorAction::Enter
            } else if files::is_within(path, &large) && !left_out.contains(path) {
                MirrorAction::Link
            } else {
                MirrorAction::Remove
            }
        })?;
        mirror.into_stamps().write(&stamps)?;
        self.layered = large;
        self.layer = Some(layer);
        Ok(())
    }
}

/// Every folder that holds one of the paths, apart from the root.
pub(super) fn folders_above<'a>(paths: impl IntoIterator<Item = &'a PathBuf>) -> BTreeSet<PathBuf> {
    let mut folders = BTreeSet::new();
    let mut last_parent = None;
    for path in paths {
        // Most paths follow a neighbour.
        if path.parent() == last_parent {
            continue;
        }
        last_parent = path.parent();
        for folder in path.ancestors().skip(1) {
            if folder.as_os_str().is_empty() || folders.contains(folder) {
                break;
            }
            folders.insert(folder.to_owned());
        }
    }
    folders
}

/// Whether an ignored entry has too many files or bytes to be copied into each tree.
fn is_large(entry: &Path) -> bool {
    let mut bytes = 0;
    for (count, file) in files::below(entry).enumerate() {
        bytes += file.symlink_metadata().map_or(0, |file| file.len());
        if count >= MOST_COPIED_FILES || bytes > MOST_COPIED_BYTES {
            return true;
        }
    }
    false
}

/// The two places where the layers of one source can lie: beside the trees, and in the state folder.
pub(super) fn places_for_layers(source: &Path, place: &TreePlace, state: &StateDir) -> [PathBuf; 2] {
    let name = format!(
        "{}/layers-{:08x}",
        place.shared,
        digest(source.as_os_str().as_bytes()) >> 32
    );
    [place.worktree_dir.join(&name), state.layers().join(&name)]
}

/// The folder for one source's layers. A hard link cannot cross from one disk to another, so it lies on the source's
/// disk if it can.
fn layers_of(source: &Path, place: &TreePlace, machine: &Machine) -> Result<PathBuf> {
    let disk = |folder: &Path| folder.metadata().map(|folder| folder.dev()).cannot("read", folder);
    let [beside_the_trees, in_the_state] = places_for_layers(source, place, &machine.state);
    let is_only_in_the_state = disk(&place.worktree_dir)? != disk(source)? && disk(&machine.state.0)? == disk(source)?;
    Ok(if is_only_in_the_state {
        in_the_state
    } else {
        beside_the_trees
    })
}

/// Whether the sandbox can mount an overlay in the folder of trees. This is tried once for each such folder in a
/// process's life.
fn can_overlay(place: &TreePlace, machine: &Machine) -> bool {
    static TRIED: Mutex<BTreeMap<PathBuf, bool>> = Mutex::new(BTreeMap::new());
    let Some(sandbox) = &machine.sandbox else { return false };
    let mut tried = TRIED.lock().unwrap_or_else(PoisonError::into_inner);
    *tried.entry(place.worktree_dir.clone()).or_insert_with(|| {
        let scratch = place
            .worktree_dir
            .join(format!("{}/trial-{:016x}", place.shared, fastrand::u64(..)));
        let works = fs::create_dir_all(&scratch).is_ok() && sandbox.can_overlay_in(&scratch);
        let _ = files::remove(&scratch);
        works
    })
}
