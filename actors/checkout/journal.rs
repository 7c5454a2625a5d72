//! The record of a saved checkout: a file of JSON lines that only grows, and what it adds up to.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::{self, File},
    io::Write,
    path::{Path, PathBuf},
    time::Instant,
};

use serde::{Deserialize, Serialize};

use super::version::{Copies, RawPath, Version};
use crate::{
    adapters::files,
    model::{ErrorCode, IoContext, Result},
};

/// Every job of a large batch may change one file, and each change is not compared with all before it.
const MOST_COMPARED: usize = 64;
pub(super) const FILE: &str = "journal.jsonl";

/// Paths in an entry start from its `root`.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Entry {
    /// The first look at a folder.
    Saved {
        root: RawPath,
        start: Start,
        files: Vec<(RawPath, Version, Kind)>,
    },
    Looked {
        root: RawPath,
        at: i64,
        changes: Vec<(RawPath, Change)>,
    },
    /// The last so many changes of the file were taken back.
    Undone {
        root: RawPath,
        file: RawPath,
        changes: usize,
    },
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Start {
    /// Wall-clock milliseconds, as every time here.
    pub at: i64,
    pub is_in_git: bool,
    pub head: Option<String>,
    /// Folders that are too large to follow.
    pub passed_over: Vec<RawPath>,
    /// Repositories inside it, each of which is a root of its own.
    pub nested: Vec<RawPath>,
}

/// Why a file was saved.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Kind {
    /// Its edits are in no commit.
    Edited,
    /// It is in no commit.
    Untracked,
    /// It may be anything: build output in an ignored folder, or a file that git was told not to look at.
    Other,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Change {
    pub before: Version,
    pub after: Version,
    /// The look before the one that found it.
    pub since: i64,
    /// When it happened, or if that is not `is_exact`, the latest that it can have.
    pub at: i64,
    pub is_exact: bool,
    /// git would not list the file any more, so it is as its commit has it.
    pub is_clean: bool,
}

impl Change {
    /// Whether it leaves the file with this content.
    pub(super) fn restores(&self, version: &Version) -> bool {
        match (version, &self.after) {
            (Version::Committed(_), _) => self.is_clean,
            (Version::Copied { digest: one, .. }, Version::Copied { digest: other, .. }) => one == other,
            _ => *version == self.after,
        }
    }
}

pub(super) struct Followed {
    pub first: Version,
    pub kind: Option<Kind>,
    pub changes: Vec<Change>,
    /// Tells that it has not changed since this process last read it.
    pub stamp: Option<Stamp>,
}

/// The inode, the size and the time of the last change.
pub(super) type Stamp = (u64, u64, i64, i64);

impl Followed {
    pub(super) fn latest(&self) -> &Version {
        self.changes.last().map_or(&self.first, |change| &change.after)
    }
}

pub(super) struct Root {
    pub start: Start,
    pub files: BTreeMap<PathBuf, Followed>,
    pub looked_at: i64,
    /// When this process last began a look.
    pub looked_here: Option<Instant>,
    /// Those that that look found in it, and the first did not.
    pub new_repositories: BTreeSet<PathBuf>,
}

pub(super) struct Journal {
    file: PathBuf,
    pub copies: Copies,
    /// Never looked at, wherever it lies.
    pub state: PathBuf,
    pub roots: BTreeMap<PathBuf, Root>,
    /// The files that have gone back to an earlier content.
    pub put_back: BTreeSet<PathBuf>,
    pub has_new_put_back: bool,
}

impl Journal {
    pub(super) fn read(folder: &Path, state: &Path) -> Result<Self> {
        let (file, copies) = (folder.join(FILE), Copies(folder.join("copies")));
        let text = files::if_present(fs::read(&file)).cannot("read", &file)?.unwrap_or_default();
        let whole = memchr::memrchr(b'\n', &text).map_or(0, |end| end + 1);
        if whole < text.len() {
            // A crash tore the last line.
            File::options()
                .write(true)
                .open(&file)
                .and_then(|file| file.set_len(whole as u64))
                .cannot("write", &file)?;
        }
        let mut journal = Self {
            file,
            copies,
            state: state.to_owned(),
            roots: BTreeMap::new(),
            put_back: BTreeSet::new(),
            has_new_put_back: false,
        };
        for entry in serde_json::Deserializer::from_slice(&text[..whole]).into_iter() {
            let damaged = |cause| ErrorCode::Io.because(format!("{} is damaged: {cause}", journal.file.display()));
            journal.apply(entry.map_err(damaged)?);
        }
        Ok(journal)
    }

    pub(super) fn record(&mut self, entry: Entry) -> Result<()> {
        let append = || {
            let mut line = serde_json::to_vec(&entry)?;
            line.push(b'\n');
            File::options().create(true).append(true).open(&self.file)?.write_all(&line)
        };
        append().cannot("write", &self.file).map(|()| self.apply(entry))
    }

    fn apply(&mut self, entry: Entry) {
        match entry {
            Entry::Saved { root, start, files } => {
                let followed = |(file, first, kind): (RawPath, _, _)| {
                    (file.path(), Followed { first, kind: Some(kind), changes: Vec::new(), stamp: None })
                };
                let (files, looked_at) = (files.into_iter().map(followed).collect(), start.at);
                self.roots.insert(
                    root.path(),
                    Root { start, files, looked_at, looked_here: None, new_repositories: [].into() },
                );
            }
            Entry::Looked { root, at, changes } => {
                let folder = root.path();
                let Some(root) = self.roots.get_mut(&folder) else { return };
                root.looked_at = at;
                for (file, change) in changes {
                    let new =
                        || Followed { first: change.before.clone(), kind: None, changes: Vec::new(), stamp: None };
                    let earlier = &mut root.files.entry(file.path()).or_insert_with(new).changes;
                    let mut recent = earlier.iter().rev().take(MOST_COMPARED).chain(earlier.first());
                    if recent.any(|earlier| !earlier.is_clean && change.restores(&earlier.before)) {
                        self.put_back.insert(folder.join(file.path()));
                        self.has_new_put_back = true;
                    }
                    earlier.push(change);
                }
            }
            Entry::Undone { root, file, changes } => {
                let Some(file) = self.roots.get_mut(&root.path()).and_then(|root| root.files.get_mut(&file.path()))
                else {
                    return;
                };
                file.changes.truncate(file.changes.len().saturating_sub(changes));
                file.stamp = None;
            }
        }
    }

    pub(super) fn has_looked_at(&self, root: &Path) -> bool {
        self.roots.get(root).is_some_and(|root| root.looked_here.is_some())
    }

    pub(super) fn looked_since(&self, root: &Path, moment: Instant) -> bool {
        self.roots.get(root).is_some_and(|root| root.looked_here > Some(moment))
    }

    pub(super) fn repositories_in(&self, root: &Path) -> BTreeSet<PathBuf> {
        let nested = self
            .roots
            .get(root)
            .into_iter()
            .flat_map(|saved| &saved.start.nested)
            .map(|nested| root.join(nested.path()));
        nested.flat_map(|nested| self.repositories_in(&nested).into_iter().chain([nested])).collect()
    }
}
