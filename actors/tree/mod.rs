//! A job's tree: the files that it works on, what it has changed in them, and how that is kept.
//!
//! A job normally has a tree of its own. It starts at a branch's tip or as the user's checkout stands, and it has the
//! user's ignored files, so the project's environment works in it. Nothing that the job does there reaches anyone until
//! its work lands. A batch that works in place gives every job the checkout itself instead.
//!
//! [`JobTree`] hides that difference from the worker. The functions of this module block, unless they say otherwise.

mod changes;
mod environment;
mod filling;
mod folder;
mod from_checkout;
mod from_commit;
mod in_place;
mod named;
mod neighbours;
mod opening;
mod own;
mod prepared;
mod preparing;
mod spec;
mod view;

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
};

pub(crate) use changes::{Changes, Results};
pub(crate) use filling::{Filling, Keep};
pub(crate) use folder::TreeFolder;
use in_place::InPlaceTree;
pub(crate) use named::NamedFiles;
pub(crate) use opening::{EmptyTree, Opening};
use own::OwnTree;
pub(crate) use prepared::Prepared;
pub(crate) use preparing::{Preparation, remove_shared};
pub(crate) use spec::{Machine, OwnTreeSpec, Start, TreePlace, TreeSpec};
pub(crate) use view::{JobPath, View};

use crate::{
    acceptance::{PathPattern, relative},
    adapters::{files, git::Workspace},
    judge::Edit,
    model::{Result, Size},
};

/// A disk with less room than this fails most work.
const LEAST_FREE_SPACE: Size = Size(1 << 20);
/// With less room than this, a tool's complaint of a full disk is believed. Such a tool often removes what it has
/// written, which leaves some room again.
const LITTLE_FREE_SPACE: Size = Size(1 << 30);

/// The files that a job works on: a tree of its own, or the user's checkout.
#[derive(Clone)]
pub(crate) enum JobTree {
    Own(Box<OwnTree>),
    InPlace(Box<InPlaceTree>),
}

impl JobTree {
    pub(crate) fn view(&self) -> &View {
        match self {
            Self::Own(tree) => &tree.view,
            Self::InPlace(tree) => &tree.view,
        }
    }

    /// The files that match, and were there when the job began.
    pub(crate) fn files_at_start(&self, patterns: &[PathPattern]) -> Result<BTreeSet<PathBuf>> {
        match self {
            _ if patterns.is_empty() => Ok(BTreeSet::new()),
            Self::Own(tree) => tree.files_at_start(patterns),
            Self::InPlace(tree) => tree.files_at_start(patterns),
        }
    }

    /// Whether [`JobTree::before_write`] has anything to do for this file. It does not block.
    pub(crate) fn needs_before_write(&self, path: &Path) -> bool {
        matches!(self, Self::Own(tree) if tree.may_be_ignored(path))
    }

    /// Called before pi's `write` or `edit` changes a file, since such a change counts even if git ignores the file.
    pub(crate) fn before_write(&self, path: &Path) -> Result<()> {
        match self {
            Self::Own(tree) => tree.before_write(path),
            Self::InPlace(_) => Ok(()),
        }
    }

    /// Finds what the job has changed, and keeps that where a crash cannot lose it.
    pub(crate) fn save(&self, results: &Results<'_>) -> Result<Changes> {
        match self {
            Self::Own(tree) => tree.save(results),
            Self::InPlace(tree) => tree.changes(results),
        }
    }

    /// The changed files, with what they held before and hold now. `cwd` is the job's folder.
    pub(crate) fn edits(&self, changes: &Changes, cwd: &Path) -> Result<Vec<Edit>> {
        let mut edits = match self {
            Self::Own(tree) => tree.edits(changes)?,
            Self::InPlace(tree) => tree.edits(changes)?,
        };
        for edit in &mut edits {
            let root = &self.view().folder;
            let stored = self.view().folder.join(&edit.path);
            edit.name = relative(&stored, if stored.starts_with(cwd) { cwd } else { root });
        }
        Ok(edits)
    }

    /// The job's saved work, for a reviewer to read. In place, its paths start from `cwd`.
    pub(crate) fn patch(&self, cwd: &Path) -> Result<String> {
        match self {
            Self::Own(tree) => tree.patch(),
            Self::InPlace(tree) => tree.patch(cwd),
        }
    }

    /// The branch that has the job's work, unless it works in place.
    pub(crate) fn workspace(&self) -> Option<&Workspace> {
        match self {
            Self::Own(tree) => Some(&tree.workspace),
            Self::InPlace(_) => None,
        }
    }

    /// Marks the start of the job's checks. What changes from here to [`JobTree::end_checks`] is their output, and not
    /// the job's work.
    pub(crate) fn begin_checks(&self, changes: &Changes) -> Result<()> {
        match self {
            Self::Own(tree) => tree.begin_checks(changes),
            Self::InPlace(tree) => tree.begin_checks(),
        }
    }

    pub(crate) fn end_checks(&self) -> Result<()> {
        match self {
            Self::Own(tree) => tree.workspace.end_checks(),
            Self::InPlace(_) => Ok(()),
        }
    }

    /// Where a person finds a changed file once the work has landed. Records are JSON, so the path becomes valid UTF-8.
    pub(crate) fn recorded_path(&self, path: PathBuf) -> PathBuf {
        let path = match self {
            Self::Own(tree) if tree.is_delivered => tree.view.in_checkout(&path),
            _ => path,
        };
        path.to_string_lossy().into_owned().into()
    }

    /// Called once all of an attempt's commands have ended. Returns whether some job's work has been undone, which only
    /// happens in place. `changed` has the files that this job changed.
    pub(crate) fn close(&self, changed: &[PathBuf]) -> Result<bool> {
        match self {
            Self::Own(_) => Ok(false),
            Self::InPlace(tree) => tree.close(changed),
        }
    }
}

/// The message for a full disk, if one under this folder is the likely cause of a failure with this text.
pub(crate) fn full_disk(folder: &Path, failure_text: &str) -> Option<String> {
    let free = files::free_space(folder)?;
    let was_refused = (failure_text.contains(files::NO_SPACE) && free < LITTLE_FREE_SPACE.0)
        || failure_text.contains("Disk quota exceeded");
    let folder = folder
        .ancestors()
        .find(|folder| folder.exists())
        .unwrap_or(folder)
        .display();
    (free < LEAST_FREE_SPACE.0 || was_refused).then(|| {
        format!("the disk that holds {folder} is full; make room, and `resume`. A new batch can use another with queue.worktreeDir, or no trees with --in-place")
    })
}
