//! Puts a job's work in the user's checkout, merged with whatever has changed there since the job began.
//!
//! Nothing is written until every file is known to merge. The journal then gets the whole change, with a copy of each
//! file before and after, and only then are the files replaced. Whoever finds a delivery unfinished takes it back, so
//! after a kill it is whole or absent.

use std::{
    collections::BTreeSet,
    fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use super::{
    SavedCheckout,
    journal::{Authors, Change, Delivery, Entry, Journal, Kind},
    version::Version,
    writing::{draft_of, with_executable_bit},
};
use crate::{
    adapters::{
        files,
        git::{BranchWork, ExtractedFile, Git, GitContext, Listing, Repository, Workspace},
    },
    model::{
        IoContext, JobId, JobRecord, Result,
        secret::{is_env_file, put_back_real_values, text_with_stand_ins},
    },
};

/// A job's finished work, and the checkout that it is to go to.
pub(crate) struct WorkToDeliver<'a> {
    pub job: JobId,
    /// The checkout that the job's tree stands for.
    pub root: &'a Path,
    pub work: BranchWork,
    /// The job's folder, if it is still there. It knows the modes of new files, and which folders the job has kept.
    pub folder: Option<&'a Path>,
}

/// How a delivery ended.
#[derive(Debug, PartialEq)]
pub(crate) enum Delivered {
    /// All of the job's change is in the checkout.
    Whole,
    /// Nothing was written, since these files conflict. Their paths start from the root.
    Conflict(Vec<PathBuf>),
}

/// What the checkout's file is to become.
enum Outcome {
    /// The file stays as it is, since it has the job's change already.
    Keep,
    Write(Version),
    Conflict,
}

/// A file that a delivery is going to write or remove.
struct PlannedChange<'a> {
    file: &'a ExtractedFile,
    /// What the checkout has now.
    before: Version,
    after: Version,
}

/// How the user's repository sees a file that a delivery changes.
struct GitStatus {
    /// The kind of the file's uncommitted content, if it has any.
    kind: Option<Kind>,
    /// Whether the job's version is the committed one.
    is_clean: bool,
}

impl GitStatus {
    const UNTRACKED: Self = Self {
        kind: Some(Kind::Untracked),
        is_clean: false,
    };
}

impl SavedCheckout {
    /// Whether the work of this commit has ever been delivered.
    pub(crate) fn has_delivered(&self, commit: &str, git: &GitContext) -> Result<bool> {
        self.with_journal(git, |journal| Ok(journal.delivered.contains(commit)))
    }

    pub(crate) fn has_delivered_any(&self, git: &GitContext) -> Result<bool> {
        self.with_journal(git, |journal| Ok(!journal.delivered.is_empty()))
    }

    /// The work that the job did in a tree of its own, if it has not been delivered to the checkout.
    pub(crate) fn undelivered_work(&self, job: &JobRecord, git: &GitContext) -> Result<Option<BranchWork>> {
        let Some(branch) = &job.latest().branch else {
            return Ok(None);
        };
        if job.proof().is_some() || !self.exists() {
            return Ok(None);
        }
        match self.repository(git).recorded_work(branch)? {
            Some(work) if !self.has_delivered(&work.head, git)? => Ok(Some(work)),
            _ => Ok(None),
        }
    }

    /// Merges a job's work into the checkout, whole or not at all, and records it under `commit`. The caller must own
    /// the batch.
    pub(crate) fn deliver(&self, work: &WorkToDeliver<'_>, commit: &str, git: &GitContext) -> Result<Delivered> {
        self.with_journal(git, |journal| {
            let repository = self.repository(git);
            let scratch = self.folder.join("delivery");
            files::remove(&scratch)?;
            for folder in [&scratch, &journal.copies.0] {
                fs::create_dir_all(folder).cannot("create", folder)?;
            }
            let extracted = repository.extract(&work.work, &scratch)?;
            let _alone = self.lock_for_delivery(git)?;
            journal.abandon_delivery()?;
            let planner = Planner {
                journal,
                repository: &repository,
                work,
                scratch: &scratch,
            };
            let planned = planner.plan(&extracted, commit, git)?;
            files::remove(&scratch)?;
            match planned {
                Ok(delivery) => {
                    journal.carry_out(delivery, work.folder)?;
                    Ok(Delivered::Whole)
                }
                Err(conflicts) => Ok(Delivered::Conflict(conflicts)),
            }
        })
    }
}

/// Works out what a delivery would write, without touching the checkout.
struct Planner<'a> {
    journal: &'a Journal,
    repository: &'a Repository,
    work: &'a WorkToDeliver<'a>,
    scratch: &'a Path,
}

impl Planner<'_> {
    /// Plans the whole delivery. The inner error lists the files that conflict.
    fn plan(
        &self,
        extracted: &[ExtractedFile],
        commit: &str,
        git: &GitContext,
    ) -> Result<Result<Delivery, Vec<PathBuf>>> {
        let root = self.work.root;
        let removed = extracted.iter().filter(|file| !files::is_file_or_link(&file.after));
        let removed: BTreeSet<_> = removed.map(|file| root.join(&file.path)).collect();
        let mut changes = Vec::new();
        let mut new_folders = BTreeSet::new();
        let mut conflicts = Vec::new();
        for file in extracted {
            if let Some(folder) = Workspace::empty_folder(&file.path) {
                new_folders.extend(missing_folders(root, folder));
                continue;
            }
            let before = self.present_version(&file.path)?;
            match self.decide(file, &before)? {
                Outcome::Keep => {}
                Outcome::Write(after @ Version::Absent) => changes.push(PlannedChange { file, before, after }),
                Outcome::Write(after) if has_room_for(root, &file.path, &removed) => {
                    new_folders.extend(missing_folders(root, file.path.parent().unwrap_or(Path::new(""))));
                    changes.push(PlannedChange { file, before, after });
                }
                Outcome::Write(_) | Outcome::Conflict => conflicts.push(file.path.clone()),
            }
        }
        if !conflicts.is_empty() {
            return Ok(Err(conflicts));
        }
        // Removals go first, to make way for a file whose name a folder had.
        changes.sort_by_key(|change| change.after != Version::Absent);
        let replaces_a_file = changes.iter().any(|change| change.before != Version::Absent);
        let repository = Git::around(root, git).filter(|git| replaces_a_file && git.root == root);
        let listing = repository.as_ref().map(|git| git.listing(None)).transpose()?;
        let mut files = Vec::new();
        for PlannedChange { file, before, after } in changes {
            self.journal.copies.make_durable(&before)?;
            let GitStatus { kind, is_clean } = match (&repository, &listing) {
                (Some(git), Some(listing)) => status_in_git(git, listing, file)?,
                _ => GitStatus::UNTRACKED,
            };
            let by = Authors {
                jobs: [self.work.job.clone()].into(),
                ..Authors::default()
            };
            let change = Change {
                before,
                after,
                is_clean,
                by,
            };
            files.push((file.path.as_path().into(), change, kind));
        }
        let new_folders = new_folders.iter().map(|folder| folder.as_path().into()).collect();
        let commits = [commit.to_owned(), self.work.work.head.clone()].into();
        Ok(Ok(Delivery {
            root: root.into(),
            commits,
            files,
            new_folders,
        }))
    }

    /// The version of the file that the checkout has now. A file behind a linked folder is not in the checkout, so it
    /// counts as absent.
    fn present_version(&self, file: &Path) -> Result<Version> {
        let path = self.work.root.join(file);
        let folder = path.parent().unwrap_or(&path);
        if files::real(folder) == folder {
            self.journal.copies.take_whole(&path)
        } else {
            Ok(Version::Absent)
        }
    }

    /// Decides what one file of the checkout becomes. The job had stand-ins in a `.env` file, so the user's version of
    /// such a file gets them for the merge, and loses them afterwards.
    fn decide(&self, file: &ExtractedFile, present: &Version) -> Result<Outcome> {
        let copies = &self.journal.copies;
        let draft = self.scratch.join("stand-ins");
        let (digest, mode) = match present {
            Version::Copied { digest, mode } if is_env_file(&file.path) => (digest, mode),
            _ => return self.merge(file, present),
        };
        let read = |path: &Path| {
            files::if_present(fs::read(path))
                .cannot("read", path)
                .map(Option::unwrap_or_default)
        };
        let bytes = read(&copies.path(digest))?;
        let base = read(&file.before)?;
        let (real, encoding, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
        let shown = text_with_stand_ins(&real);
        let base = String::from_utf8_lossy(&base);
        if shown == real || text_with_stand_ins(&base) != base {
            return self.merge(file, present);
        }
        // The real values could not be put back in a file that is not UTF-8.
        if is_malformed || encoding != encoding_rs::UTF_8 {
            return Ok(Outcome::Conflict);
        }
        let version_of = |text: &str, mode: u32| {
            fs::write(&draft, text).cannot("write", &draft)?;
            Ok(match copies.take_whole(&draft)? {
                Version::Copied { digest, .. } => Version::Copied { digest, mode },
                other => other,
            })
        };
        match self.merge(file, &version_of(&shown, *mode)?)? {
            Outcome::Write(Version::Copied { digest, mode }) => {
                let merged = String::from_utf8_lossy(&read(&copies.path(&digest))?).into_owned();
                version_of(&put_back_real_values(&merged, &real), mode).map(Outcome::Write)
            }
            other => Ok(other),
        }
    }

    /// Merges the job's change to a file with the version that the checkout has now.
    fn merge(&self, file: &ExtractedFile, present: &Version) -> Result<Outcome> {
        let copies = &self.journal.copies;
        let before = copies.take_whole(&file.before)?;
        let after = copies.take_whole(&file.after)?;
        if present.is_the_same_to_git(&after) {
            return Ok(Outcome::Keep);
        }
        if present.is_the_same_to_git(&before) {
            return Ok(Outcome::Write(self.with_its_mode(&file.path, after, present)));
        }
        let (
            Version::Copied {
                digest: users,
                mode: users_mode,
            },
            Version::Copied {
                digest: base,
                mode: base_mode,
            },
            Version::Copied {
                digest: jobs,
                mode: jobs_mode,
            },
        ) = (present, &before, &after)
        else {
            return Ok(Outcome::Conflict);
        };
        let digest = if users == base || users == jobs {
            jobs.clone()
        } else if jobs == base {
            users.clone()
        } else {
            let merged = self.scratch.join("merged");
            fs::copy(copies.path(users), &merged).cannot("write", &merged)?;
            if !self.repository.merge_file(&merged, &file.before, &file.after)? {
                return Ok(Outcome::Conflict);
            }
            let Version::Copied { digest, .. } = copies.take_whole(&merged)? else {
                return Ok(Outcome::Conflict);
            };
            digest
        };
        let job_changed_the_mode = (base_mode ^ jobs_mode) & 0o100 != 0;
        let mode = if job_changed_the_mode {
            with_executable_bit(*users_mode, jobs_mode & 0o100 != 0)
        } else {
            *users_mode
        };
        let merged = Version::Copied { digest, mode };
        Ok(if merged == *present {
            Outcome::Keep
        } else {
            Outcome::Write(merged)
        })
    }

    /// Gives the job's version of a file its mode. An existing file keeps its permissions, apart from being executable
    /// or not, and a new one has the mode that the job gave it.
    fn with_its_mode(&self, file: &Path, after: Version, present: &Version) -> Version {
        let Version::Copied { digest, mode } = after else {
            return after;
        };
        let in_the_tree = self
            .work
            .folder
            .and_then(|folder| folder.join(file).symlink_metadata().ok());
        let known = match present {
            Version::Copied { mode, .. } => *mode,
            _ => in_the_tree
                .filter(fs::Metadata::is_file)
                .map_or(mode, |file| file.mode() & 0o777),
        };
        Version::Copied {
            digest,
            mode: with_executable_bit(known, mode & 0o100 != 0),
        }
    }
}

fn status_in_git(git: &Git, listing: &Listing, file: &ExtractedFile) -> Result<GitStatus> {
    Ok(match listing.changed.get(&file.path) {
        Some(Some(committed)) => {
            let is_a_file = file.after.symlink_metadata().is_ok_and(|after| after.is_file());
            let is_clean = committed.id == file.object
                || (is_a_file && committed.id == git.blob_id_at(&file.path, &file.after)?);
            GitStatus {
                kind: Some(Kind::Edited),
                is_clean,
            }
        }
        Some(None) => GitStatus::UNTRACKED,
        None if files::is_within(&file.path, &listing.ignored) => GitStatus::UNTRACKED,
        None => GitStatus {
            kind: None,
            is_clean: false,
        },
    })
}

/// Whether a file can be put at the path once the `removed` files are gone: only folders are on the way, and none is in
/// it.
fn has_room_for(root: &Path, file: &Path, removed: &BTreeSet<PathBuf>) -> bool {
    let path = root.join(file);
    for above in path.ancestors().skip(1).take_while(|above| *above != root) {
        if removed.contains(above) {
            return true;
        }
        if above.symlink_metadata().is_ok_and(|there| !there.is_dir()) {
            return false;
        }
    }
    match path.symlink_metadata() {
        Ok(there) if there.is_dir() => files::below(&path).all(|inside| removed.contains(&inside)),
        Ok(there) => there.is_file() || there.is_symlink(),
        Err(_) => true,
    }
}

/// The folders that would have to be made under `root` for `folder` to exist there.
fn missing_folders(root: &Path, folder: &Path) -> Vec<PathBuf> {
    let is_missing = |folder: &&Path| !root.join(folder).symlink_metadata().is_ok_and(|there| there.is_dir());
    folder.ancestors().filter(is_missing).map(Path::to_owned).collect()
}

impl Journal {
    /// Records the delivery in the journal, and then writes its files. A failed write takes the delivery back.
    fn carry_out(&mut self, delivery: Delivery, jobs_folder: Option<&Path>) -> Result<()> {
        self.record(Entry::Delivering(delivery.clone()))?;
        let mut result = self.write_files(&delivery, jobs_folder);
        if result.is_ok() {
            result = self.record(Entry::Delivered);
        }
        if result.is_err() {
            // If taking it back fails too, the next delivery or the batch's next owner does it.
            let _ = self.abandon_delivery();
        }
        result
    }

    /// Writes a delivery's files and folders, and removes the folders that it empties unless the job kept them.
    fn write_files(&self, delivery: &Delivery, jobs_folder: Option<&Path>) -> Result<()> {
        let root = delivery.root.path();
        for (file, change, _) in &delivery.files {
            let file = file.path();
            self.write_version(&root.join(&file), &change.after)?;
            if change.after == Version::Absent {
                let is_gone = |folder: &&Path| {
                    !folder.as_os_str().is_empty() && jobs_folder.is_none_or(|own| !own.join(folder).is_dir())
                };
                for folder in file.ancestors().skip(1).take_while(is_gone) {
                    // The removal stops at the first folder that is not empty.
                    if fs::remove_dir(root.join(folder)).is_err() {
                        break;
                    }
                }
            }
        }
        for folder in &delivery.new_folders {
            let folder = root.join(folder.path());
            fs::create_dir_all(&folder).cannot("create", &folder)?;
        }
        Ok(())
    }

    /// Takes back what an unfinished delivery has written. A file that a person has changed since stays as they left
    /// it.
    pub(super) fn abandon_delivery(&mut self) -> Result<()> {
        let Some(delivery) = self.unfinished.clone() else {
            return Ok(());
        };
        let root = delivery.root.path();
        let (removals, writes): (Vec<_>, Vec<_>) = delivery
            .files
            .iter()
            .partition(|(_, change, _)| change.after == Version::Absent);
        for (file, change, _) in writes {
            self.take_back(&root.join(file.path()), change)?;
        }
        for folder in delivery.new_folders.iter().rev() {
            let _ = fs::remove_dir(root.join(folder.path()));
        }
        for (file, change, _) in removals {
            self.take_back(&root.join(file.path()), change)?;
        }
        self.record(Entry::Abandoned)
    }

    /// Restores one file of an unfinished delivery, if the file is as the delivery wrote it.
    fn take_back(&self, path: &Path, change: &Change) -> Result<()> {
        self.write_version(&draft_of(path), &Version::Absent)?;
        let is_a_folder = path.symlink_metadata().is_ok_and(|there| there.is_dir());
        if !is_a_folder && self.copies.take_whole(path)? == change.after {
            self.write_version(path, &change.before)?;
        }
        Ok(())
    }
}
