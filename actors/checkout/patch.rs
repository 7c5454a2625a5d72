//! What a plain batch, or one job of it, changed, as a patch.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
};

use super::{SavedCheckout, version::Version};
use crate::{
    adapters::git::{FileDiff, Git, GitContext},
    model::{JobId, Result, text::some_of},
};

/// For each file's path, a number of its changes in the journal.
pub(super) type ChangeCounts = BTreeMap<String, usize>;

/// What [`Client::diff`](crate::Client::diff) gives.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Patch {
    /// The patch, as `git apply` takes it at the repository's root. It is in whatever encoding the files are.
    pub bytes: Vec<u8>,
    /// Warnings about what the patch leaves out, or may have too much of.
    pub warnings: Vec<String>,
}

impl SavedCheckout {
    /// What the batch, or one job of it, has changed in the checkout `top`, less what `undo` has put back. For a batch
    /// that works in place it leaves out what git ignores, such as build output. With `stat` it is a line for each
    /// file.
    pub(crate) fn patch(&self, top: &Path, job: Option<&JobId>, stat: bool, git: &GitContext) -> Result<Patch> {
        self.patch_after(&ChangeCounts::new(), top, job, stat, git)
    }

    /// Like `patch`, but leaves out as many of each file's first changes as `skipped` says.
    pub(super) fn patch_after(
        &self,
        skipped: &ChangeCounts,
        top: &Path,
        job: Option<&JobId>,
        stat: bool,
        git: &GitContext,
    ) -> Result<Patch> {
        let journal = self.read_journal()?;
        let mut diff = FileDiff::new()?;
        let mut left_out = Vec::new();
        let mut shared = Vec::new();
        for (root, saved) in &journal.roots {
            let ignored = match Git::around(root, git) {
                Some(git) if git.root == *root && saved.start.is_some() => git.listing(None)?.ignored,
                _ => BTreeSet::new(),
            };
            for (file, followed) in &saved.files {
                if file.ancestors().any(|above| ignored.contains(above)) {
                    continue;
                }
                let path = root.join(file);
                let by: Vec<_> = followed.changes.iter().map(|change| change.by.certain()).collect();
                let is_meant = |change: &usize| job.map_or(!by[*change].is_empty(), |job| by[*change].contains(job));
                let skipped_changes = skipped.get(&*path.to_string_lossy()).copied().unwrap_or(0);
                let mut meant = (skipped_changes..by.len()).filter(is_meant);
                let Some(first) = meant.next() else { continue };
                let last = meant.next_back().unwrap_or(first);

                let read = |version: &Version| match mode(version) {
                    Some(mode) => journal
                        .content(root, file, version, git)
                        .map(|content| Some((mode, content))),
                    None => Ok(None),
                };
                match (
                    path.strip_prefix(top),
                    read(&followed.changes[first].before),
                    read(&followed.changes[last].after),
                ) {
                    (Ok(name), Ok(before), Ok(after)) => diff.add(name, [before, after]),
                    _ => left_out.push(path.clone()),
                }
                let is_only_meant = |change| is_meant(&change) && (job.is_none() || by[change].len() == 1);
                if !(first..=last).all(is_only_meant) {
                    shared.push(path);
                }
            }
        }
        let mut warnings = Vec::new();
        if !left_out.is_empty() {
            let names = some_names(&left_out, top);
            warnings.push(format!(
                "the patch lacks files that are too large, or outside the project: {names}"
            ));
        }
        if !shared.is_empty() {
            let names = some_names(&shared, top);
            warnings.push(format!("the patch may have changes by others, in {names}"));
        }
        Ok(Patch {
            bytes: diff.patch(stat, git)?,
            warnings,
        })
    }
}

/// Lists some of the paths for a warning, each from `top` if it lies there.
fn some_names(paths: &[PathBuf], top: &Path) -> String {
    some_of(
        paths
            .iter()
            .map(|path| path.strip_prefix(top).unwrap_or(path).display()),
    )
}

/// The version's file mode as git writes it, or `None` if there is no file.
fn mode(version: &Version) -> Option<u32> {
    match version {
        Version::Absent => None,
        Version::Committed(blob) => Some(blob.mode),
        Version::Link(_) => Some(0o120_000),
        Version::Copied { mode, .. } if mode & 0o100 != 0 => Some(0o100_755),
        Version::Copied { .. } | Version::NotCopied { .. } => Some(0o100_644),
    }
}
