//! A before-and-after look at a work tree, which changes nothing in the repository.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::Metadata,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};

use super::{Git, entries, path};
use crate::{
    adapters::files,
    model::{Result, Size, text::digest},
};

/// Dirty files are compared by content up to this much in all, and beyond it by size and time alone.
const HASHED: u64 = 4 << 20;

/// The tree as it was: a commit, and the files that differed from it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Snapshot {
    /// Wall-clock milliseconds.
    pub at: i64,
    head: Option<String>,
    /// From the root. `None` is a file that was already deleted.
    dirty: BTreeMap<String, Option<Print>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Print {
    size: u64,
    mode: u32,
    modified: (i64, i64),
    content: Option<u64>,
}

impl Print {
    fn of(file: &Metadata) -> Self {
        Self { size: file.len(), mode: file.mode(), modified: (file.mtime(), file.mtime_nsec()), content: None }
    }

    fn still_fits(&self, path: &Path, file: &Metadata) -> bool {
        let now = Self::of(file);
        (self.size, self.mode) == (now.size, now.mode)
            && (self.modified == now.modified || self.content.is_some() && self.content == content(path))
    }
}

/// In wall-clock milliseconds.
pub(crate) fn changed_at(file: &Metadata) -> i64 {
    file.ctime() * 1000 + file.ctime_nsec() / 1_000_000
}

fn content(path: &Path) -> Option<u64> {
    files::read_plain(path, Size(HASHED)).ok().map(digest)
}

/// A file that is not as it was.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Change {
    pub path: PathBuf,
    pub deleted: bool,
    /// When it last changed, in wall-clock milliseconds.
    pub at: i64,
    /// If not, it changed at that time or before: it was deleted, or moved with its folder, or is a submodule.
    pub is_exact: bool,
}

impl Git {
    pub(crate) fn snapshot(&self) -> Result<Snapshot> {
        let at = jiff::Timestamp::now().as_millisecond();
        let (head, listed) = self.status()?;
        let mut room = HASHED;
        let mut print = |relative: &Path| {
            let path = self.root.join(relative);
            let mut print = Print::of(&path.symlink_metadata().ok()?);
            // Opening a file costs about as much as reading a few pages of it.
            if let Some(left) = room.checked_sub(print.size.max(8 << 10)) {
                (room, print.content) = (left, content(&path));
            }
            Some(print)
        };
        Ok(Snapshot {
            at,
            head,
            dirty: listed.iter().map(|path| (path.to_string_lossy().into_owned(), print(path))).collect(),
        })
    }

    /// What was written, deleted or committed since the snapshot. Files that git ignores are not seen.
    pub(crate) fn changes_since(&self, before: &Snapshot) -> Result<Vec<Change>> {
        let (head, mut suspects) = self.status()?;
        if let Some(head) = head.filter(|head| Some(head) != before.head.as_ref()) {
            let committed = match &before.head {
                Some(old) => self.run(["diff-tree", "-r", "-z", "--name-only", "--no-renames", old, &head])?,
                None => self.run(["ls-tree", "-r", "-z", "--name-only", &head])?,
            };
            suspects.extend(entries(&committed).map(path));
        }
        suspects.extend(before.dirty.keys().filter(|path| !path.contains('\u{fffd}')).map(PathBuf::from));
        let change = |relative: PathBuf| {
            let path = self.root.join(&relative);
            let now = path.symlink_metadata().ok();
            let same = match (before.dirty.get(&*relative.to_string_lossy()), &now) {
                (Some(Some(print)), Some(file)) => print.still_fits(&path, file),
                (Some(None), None) => true,
                _ => false,
            };
            let witness = path.ancestors().find_map(|path| path.symlink_metadata().ok()).filter(|_| !same)?;
            let is_exact = now.as_ref().is_some_and(|file| !file.is_dir() && changed_at(file) >= before.at);
            let at = match &now {
                Some(file) if file.is_dir() => jiff::Timestamp::now().as_millisecond(),
                Some(_) if !is_exact => {
                    let folders = path.ancestors().take_while(|folder| *folder != self.root);
                    folders
                        .filter_map(|folder| folder.symlink_metadata().ok())
                        .map(|folder| changed_at(&folder))
                        .max()?
                }
                _ => changed_at(&witness),
            };
            Some(Change { path: path.to_string_lossy().into_owned().into(), deleted: now.is_none(), at, is_exact })
        };
        Ok(suspects.into_iter().filter_map(change).collect())
    }

    /// The files that are gone: tracked ones, and those that were dirty in the snapshot.
    pub(crate) fn missing(&self, before: &Snapshot) -> Result<BTreeSet<PathBuf>> {
        Ok(self.changes_since(before)?.into_iter().filter(|change| change.deleted).map(|change| change.path).collect())
    }

    pub(crate) fn ignores(&self, path: &Path) -> Result<bool> {
        if path == self.root {
            return Ok(false);
        }
        let asked = self.command(["check-ignore".as_ref(), "-q".as_ref(), "--".as_ref(), path.as_os_str()]);
        let output = self.output(asked)?;
        match output.status.code() {
            Some(code @ (0 | 1)) => Ok(code == 0),
            _ => Err(self.failure("git check-ignore", &output)),
        }
    }

    /// HEAD, and the files that differ from it.
    pub(super) fn status(&self) -> Result<(Option<String>, BTreeSet<PathBuf>)> {
        let output = self.run([
            "status",
            "--porcelain=v2",
            "-z",
            "--branch",
            "--no-ahead-behind",
            "--no-renames",
            "--untracked-files=all",
        ])?;
        let head = entries(&output)
            .find_map(|entry| entry.strip_prefix(b"# branch.oid "))
            .filter(|head| *head != b"(initial)");
        let listed = entries(&output).filter_map(|entry| {
            let fields_before_path = match entry.first()? {
                b'1' => 8,
                b'u' => 10,
                b'?' => 1,
                _ => return None,
            };
            entry.splitn(fields_before_path + 1, |byte| *byte == b' ').last().map(path)
        });
        Ok((head.map(|head| String::from_utf8_lossy(head).into_owned()), listed.collect()))
    }
}
