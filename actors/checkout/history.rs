//! What a saved checkout's files held at an earlier time, and how they have changed since.

use std::{
    fs,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use super::{SavedCheckout, journal::Journal, version::Version};
use crate::{
    acceptance::SLACK_MS,
    adapters::git::{Change, Git, Supervision},
    model::{ErrorCode, IoContext, Result},
};

impl SavedCheckout {
    /// For a folder that git does not follow.
    pub(crate) fn changes_since(&self, root: &Path, since: i64, git: &Supervision) -> Result<Vec<Change>> {
        self.look(root, git)?;
        self.with_journal(git, |journal| {
            let files = journal.roots.get(root).into_iter().flat_map(|saved| &saved.files);
            let change = |(file, followed): (&PathBuf, &super::journal::Followed)| {
                let first = followed.changes.iter().find(|change| change.at >= since - SLACK_MS)?;
                let last = followed.changes.last().filter(|last| !last.restores(&first.before))?;
                let deleted = last.after == Version::Absent;
                Some(Change { path: root.join(file), deleted, at: last.at, is_exact: last.is_exact })
            };
            Ok(files.filter_map(change).collect())
        })
    }

    /// Nothing, if there was no such file, or it has not changed since. One that was too large to save is empty.
    pub(crate) fn content_at(&self, path: &Path, at: i64, git: &Supervision) -> Result<Option<Vec<u8>>> {
        self.with_journal(git, |journal| {
            let found = journal.roots.iter().find_map(|(root, saved)| {
                let file = path.strip_prefix(root).ok()?;
                Some((root, file, saved.files.get(file)?.changes.iter().find(|change| change.at >= at - SLACK_MS)?))
            });
            match found.map(|(root, file, change)| (root, file, &change.before)) {
                None | Some((.., Version::Absent)) => Ok(None),
                Some((.., Version::NotCopied { .. })) => Ok(Some(Vec::new())),
                Some((root, file, version)) => journal.content(root, file, version, git).map(Some),
            }
        })
    }
}

impl Journal {
    /// The file's bytes, or a link's target.
    pub(super) fn content(&self, root: &Path, file: &Path, version: &Version, git: &Supervision) -> Result<Vec<u8>> {
        let gone = || ErrorCode::Io.because("its repository is gone");
        match version {
            Version::Committed(blob) => Git::around(root, git).ok_or_else(gone)?.content(blob, file),
            Version::Copied { digest, .. } => fs::read(self.copies.path(digest)).cannot("read the copy of", file),
            Version::Link(target) => Ok(target.path().as_os_str().as_bytes().into()),
            Version::NotCopied { .. } | Version::Absent => Err(ErrorCode::Io.because("it was too large to save")),
        }
    }
}
