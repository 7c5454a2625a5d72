//! The record of what a plain batch has done to the checkout: a file of JSON lines that only grows, and what it adds
//! up to.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::{self, File},
    io::{Read, Write},
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};

use super::version::{Copies, RawPath, Version};
use crate::{
    adapters::files,
    model::{ErrorCode, IoContext, JobId, Result},
};

/// How many of a file's latest changes a new change is compared with. There is a limit because every job of a large
/// batch may change the same file.
const MOST_COMPARED: usize = 64;
pub(super) const FILE: &str = "journal.jsonl";
/// The store format that first wrote journals of this shape.
pub(super) const FORMAT: u32 = 4;

/// One line of the journal. Paths in an entry are relative to its `root`.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Entry {
    /// The journal's format, which is its first line.
    Format(u32),
    /// A job's work is about to be written to the checkout.
    Delivering(Delivery),
    /// The delivery that was last begun is complete.
    Delivered,
    /// The delivery that was last begun has been taken back.
    Abandoned,
    /// The first look at a folder that jobs work in.
    Saved {
        root: RawPath,
        start: Start,
        files: Vec<(RawPath, Version, Kind)>,
    },
    /// A later look at a folder, with the changes that it found.
    Looked {
        root: RawPath,
        changes: Vec<(RawPath, Change)>,
    },
    /// The jobs that are at work in the checkout from here on.
    AtWork(Authors),
    /// The last so many changes of the file were taken back.
    Undone {
        root: RawPath,
        file: RawPath,
        changes: usize,
    },
}

/// Everything that one delivery writes to the checkout.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Delivery {
    pub root: RawPath,
    /// The commits that stand for the work: the one that was judged, and the head of the job's branch. They differ
    /// after an `import`.
    pub commits: BTreeSet<String>,
    /// Each file with its change, and with its kind if the user had uncommitted content in it.
    pub files: Vec<(RawPath, Change, Option<Kind>)>,
    /// The folders that the delivery makes, outermost first.
    pub new_folders: Vec<RawPath>,
}

/// How a folder stood at the first look.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Start {
    pub is_in_git: bool,
    /// The commit that was checked out, if there was one.
    pub head: Option<String>,
    /// Folders that are too large to follow.
    pub passed_over: Vec<RawPath>,
    /// The repositories inside the folder, each of which is a root of its own.
    pub nested: Vec<RawPath>,
}

/// Why a file was saved.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Kind {
    /// The file has edits that are in no commit.
    Edited,
    /// The file is in no commit.
    Untracked,
    /// The file may or may not be the user's work: it is in an ignored folder, or git was told not to look at it.
    Other,
}

/// Who made a change. A delivery has one author. In place, it is whoever was at work. A person's change has none.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Authors {
    /// The jobs whose models were at work.
    pub jobs: BTreeSet<JobId>,
    /// The jobs whose acceptance commands were running.
    pub checks: BTreeSet<JobId>,
    /// Whether a person may have made the change, because the jobs' supervisor was dead for some of the time.
    pub is_doubtful: bool,
}

impl Authors {
    /// The jobs that the change can be taken back for.
    pub(super) fn certain(&self) -> BTreeSet<&JobId> {
        if self.is_doubtful {
            BTreeSet::new()
        } else {
            self.jobs.iter().chain(&self.checks).collect()
        }
    }
}

/// One change to one file.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Change {
    pub before: Version,
    pub after: Version,
    /// Whether the change leaves the file as its commit has it, so that git no longer lists it.
    pub is_clean: bool,
    pub by: Authors,
}

impl Change {
    /// Whether the change leaves the file with this version's content and mode.
    pub(super) fn is_back_to(&self, version: &Version) -> bool {
        if matches!(version, Version::Committed(_)) {
            self.is_clean
        } else {
            *version == self.after
        }
    }

    /// Whether the change leaves the file with this version's content, whatever its mode.
    pub(super) fn restores(&self, version: &Version) -> bool {
        match (version, &self.after) {
            (Version::Committed(_), _) => self.is_clean,
            (Version::Copied { digest: one, .. }, Version::Copied { digest: other, .. }) => one == other,
            _ => *version == self.after,
        }
    }
}

/// The history of one file: the first version that was seen, and each change since.
pub(super) struct Followed {
    pub first: Version,
    /// Why the file was saved, if it may have held work of the user's.
    pub kind: Option<Kind>,
    pub changes: Vec<Change>,
    /// The file's stamp when this process last read it. While that stays the same, the file need not be read again.
    pub stamp: Option<Stamp>,
}

/// The metadata of a file that differ after any change to it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Stamp {
    pub inode: u64,
    pub size: u64,
    pub ctime: i64,
    pub ctime_nsec: i64,
}

impl Followed {
    /// The last version that was seen of the file.
    pub(super) fn latest(&self) -> &Version {
        self.changes.last().map_or(&self.first, |change| &change.after)
    }
}

/// What the journal knows of one checkout or folder.
#[derive(Default)]
pub(super) struct Root {
    /// How the whole folder stood, if jobs work in it. Otherwise only the files that were delivered are followed.
    pub start: Option<Start>,
    pub files: BTreeMap<PathBuf, Followed>,
    /// The repositories that the last look found in the folder, and the first did not.
    pub new_repositories: BTreeSet<PathBuf>,
}

/// The journal's file, and the state that its entries add up to.
pub(super) struct Journal {
    file: PathBuf,
    /// The length of the file's whole lines. A crash may have left a torn one after them.
    length: u64,
    /// The saved contents that the entries name by their digests.
    pub copies: Copies,
    /// The state folder, which is never looked at, even if it lies in the checkout.
    pub state: PathBuf,
    pub roots: BTreeMap<PathBuf, Root>,
    /// The delivery that is under way, or that a kill cut short.
    pub unfinished: Option<Delivery>,
    /// The commits whose work has been delivered.
    pub delivered: BTreeSet<String>,
    /// The jobs that are at work in the checkout now.
    pub at_work: Authors,
    /// The files that have gone back to an earlier content.
    pub put_back: BTreeSet<PathBuf>,
    /// Whether a file has been put back since `SavedCheckout::has_put_back` last asked.
    pub has_new_put_back: bool,
}

/// Whether the journal's file was written by store format 3, and so needs an upgrade.
pub(super) fn is_of_format_3(file: &Path) -> bool {
    let mut start = [0; 8];
    File::open(file)
        .and_then(|mut file| file.read_exact(&mut start))
        .is_ok()
        && &start == b"{\"saved\""
}

impl Journal {
    /// Reads the journal and replays its entries. A missing file is an empty journal.
    pub(super) fn read(file: &Path, state: &Path) -> Result<Self> {
        let text = files::if_present(fs::read(file))
            .cannot("read", file)?
            .unwrap_or_default();
        let whole = memchr::memrchr(b'\n', &text).map_or(0, |end| end + 1);
        let mut journal = Self {
            file: file.to_owned(),
            length: whole as u64,
            copies: Copies(file.with_file_name("copies")),
            state: state.to_owned(),
            roots: BTreeMap::new(),
            unfinished: None,
            delivered: BTreeSet::new(),
            at_work: Authors::default(),
            put_back: BTreeSet::new(),
            has_new_put_back: false,
        };
        for entry in serde_json::Deserializer::from_slice(&text[..whole]).into_iter() {
            let damaged = |cause| ErrorCode::Io.because(format!("{} is damaged: {cause}", file.display()));
            journal.apply(entry.map_err(damaged)?);
        }
        Ok(journal)
    }

    /// Appends an entry to the file, and applies it.
    pub(super) fn record(&mut self, entry: Entry) -> Result<()> {
        let append = || {
            let mut lines = Vec::new();
            if self.length == 0 {
                serde_json::to_writer(&mut lines, &Entry::Format(FORMAT))?;
                lines.push(b'\n');
            }
            serde_json::to_writer(&mut lines, &entry)?;
            lines.push(b'\n');
            let mut file = File::options().create(true).append(true).open(&self.file)?;
            file.set_len(self.length)?;
            file.write_all(&lines)?;
            // The user's files are about to be replaced, and only this entry leads to the copies of them.
            if matches!(entry, Entry::Delivering(_)) {
                file.sync_data()?;
            }
            Ok(lines.len() as u64)
        };
        self.length += append().cannot("write", &self.file)?;
        self.apply(entry);
        Ok(())
    }

    /// Updates the state in memory with one entry.
    fn apply(&mut self, entry: Entry) {
        match entry {
            Entry::Format(_) => {}
            Entry::Delivering(delivery) => self.unfinished = Some(delivery),
            Entry::Abandoned => self.unfinished = None,
            Entry::Delivered => {
                let Some(Delivery {
                    root, commits, files, ..
                }) = self.unfinished.take()
                else {
                    return;
                };
                self.delivered.extend(commits);
                for (file, change, kind) in files {
                    self.add_change(&root.path(), file.path(), change, kind);
                }
            }
            Entry::Saved { root, start, files } => {
                let root = self.roots.entry(root.path()).or_default();
                root.start = Some(start);
                for (file, first, kind) in files {
                    root.files.insert(
                        file.path(),
                        Followed {
                            first,
                            kind: Some(kind),
                            changes: Vec::new(),
                            stamp: None,
                        },
                    );
                }
            }
            Entry::Looked { root, changes } => {
                for (file, change) in changes {
                    self.add_change(&root.path(), file.path(), change, None);
                }
            }
            Entry::AtWork(authors) => self.at_work = authors,
            Entry::Undone { root, file, changes } => {
                if let Some(file) = self
                    .roots
                    .get_mut(&root.path())
                    .and_then(|root| root.files.get_mut(&file.path()))
                {
                    file.changes.truncate(file.changes.len().saturating_sub(changes));
                    file.stamp = None;
                }
            }
        }
    }

    /// Adds a change to a file's history, and notes it if the file has gone back to an earlier content.
    fn add_change(&mut self, root: &Path, file: PathBuf, change: Change, kind: Option<Kind>) {
        let path = root.join(&file);
        let files = &mut self.roots.entry(root.to_owned()).or_default().files;
        let first_seen = || Followed {
            first: change.before.clone(),
            kind,
            changes: Vec::new(),
            stamp: None,
        };
        let followed = files.entry(file).or_insert_with(first_seen);
        if *followed.latest() != change.before {
            // A person has changed the file between two deliveries.
            let before = followed.latest().clone();
            let after = change.before.clone();
            followed.changes.push(Change {
                before,
                after,
                is_clean: false,
                by: Authors::default(),
            });
        }
        let mut recent = followed
            .changes
            .iter()
            .rev()
            .take(MOST_COMPARED)
            .chain(followed.changes.first());
        if recent.any(|earlier| !earlier.is_clean && change.restores(&earlier.before)) {
            self.put_back.insert(path);
            self.has_new_put_back = true;
        }
        followed.changes.push(change);
    }

    /// Every followed file, with its root and its path from there.
    pub(super) fn files(&self) -> impl Iterator<Item = (&Path, &Path, &Followed)> {
        self.roots.iter().flat_map(|(root, saved)| {
            saved
                .files
                .iter()
                .map(move |(file, followed)| (root.as_path(), file.as_path(), followed))
        })
    }

    /// The repositories that the first look found inside a root, at any depth.
    pub(super) fn repositories_in(&self, root: &Path) -> BTreeSet<PathBuf> {
        let mut found = BTreeSet::new();
        let Some(start) = self.roots.get(root).and_then(|saved| saved.start.as_ref()) else {
            return found;
        };
        for nested in &start.nested {
            let nested = root.join(nested.path());
            found.extend(self.repositories_in(&nested));
            found.insert(nested);
        }
        found
    }
}
