//! Puts back what a plain batch, or one job of it, changed.

use std::{
    collections::{BTreeMap, BTreeSet, HashSet},
    fs,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    time::UNIX_EPOCH,
};

use serde::Serialize;

use super::{
    SavedCheckout,
    journal::{Authors, Change, Entry, Journal},
    removed::update_status,
    version::{Version, digest_of},
};
use crate::{
    adapters::{git::GitContext, store::Store},
    model::{BatchId, ErrorCode, IoContext, JobId, Result, text::some_of},
};

/// What [`Client::undo`](crate::Client::undo) did. Paths in the project start from its folder.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Undone {
    /// The files that are as they were again.
    pub restored: Vec<String>,
    /// The files that jobs had made.
    pub removed: Vec<String>,
    /// The files that were left as they are, each with the reason.
    pub left: BTreeMap<String, String>,
}

/// The taking back of a file's last changes.
struct Step {
    /// The folder under which the journal follows the file.
    root: PathBuf,
    /// The file's path from `root`.
    file: PathBuf,
    /// How many of the file's last changes are taken back.
    changes: usize,
    /// The version that the file is to go back to.
    to: Version,
    /// The version that the file has now.
    from: Version,
    /// The jobs that made those changes.
    jobs: BTreeSet<JobId>,
}

/// Takes back the changes of a batch, or of one job of it. The caller must own the batch, and must have called
/// `take_over` on the checkout.
pub(crate) fn undo(
    checkout: &SavedCheckout,
    store: &Store,
    batch: &BatchId,
    job: Option<&JobId>,
    git: &GitContext,
) -> Result<Undone> {
    if !checkout.exists() {
        return Err(ErrorCode::NotFound.because(format!(
            "batch {batch} did not save the checkout, so it cannot be undone"
        )));
    }
    let mut journal = checkout.read_journal()?;
    let _alone = checkout.lock_for_delivery(git)?;
    journal.look_everywhere(None, &|_| Authors::default(), git)?;
    let started = store.batch(batch)?.status.started_at.as_millisecond();
    let mut undone = Undone::default();
    let (steps, left) = steps(&journal, job);
    undone
        .left
        .extend(left.into_iter().map(|(path, why)| (checkout.shown(&path), why)));

    let (removals, restorals): (Vec<_>, Vec<_>) = steps.into_iter().partition(|step| step.to == Version::Absent);
    // A file that a job moved here in place may have no other copy. It is removed only if the same content is restored
    // elsewhere.
    let is_moved = |step: &Step| created_at(&step.root.join(&step.file)).is_some_and(|created_at| created_at < started);
    let mut coming_back = HashSet::new();
    if removals.iter().any(is_moved) {
        for step in &restorals {
            if let Ok(content) = journal.content(&step.root, &step.file, &step.to, git) {
                coming_back.insert(digest_of(&content));
            }
        }
    }
    let mut jobs = BTreeSet::new();
    // Removals go first, to make way for a file whose name a folder took.
    for step in removals.into_iter().chain(restorals) {
        let shown = checkout.shown(&step.root.join(&step.file));
        let digest = match &step.from {
            Version::Copied { digest, .. } => digest.clone(),
            Version::Link(target) => digest_of(target.path().as_os_str().as_bytes()),
            _ => String::new(),
        };
        let done = if step.from == step.to {
            Ok(())
        } else if step.to != Version::Absent {
            journal.restore(&step.root, &step.file, &step.to, git)
        } else if is_moved(&step) && !coming_back.contains(&digest) {
            Err(ErrorCode::Io.because("it was moved here, and there is no copy of it in its old place"))
        } else {
            remove(&step, started)
        };
        if let Err(error) = done {
            undone.left.insert(shown, error.message);
            continue;
        }
        if step.from != step.to {
            if step.to == Version::Absent {
                undone.removed.push(shown);
            } else {
                undone.restored.push(shown);
            }
        }

        let root = step.root.as_path().into();
        let file = step.file.as_path().into();
        journal.record(Entry::Undone {
            root,
            file,
            changes: step.changes,
        })?;
        jobs.extend(step.jobs);
    }
    let undone_jobs: Vec<_> = jobs.iter().collect();
    update_status(checkout, &journal, store, batch, &undone_jobs)?;
    Ok(undone)
}

/// What can be taken back, and the files that cannot be, each with the reason.
fn steps(journal: &Journal, job: Option<&JobId>) -> (Vec<Step>, Vec<(PathBuf, String)>) {
    let mut steps = Vec::new();
    let mut left = Vec::new();
    if job.is_none() {
        for (root, saved) in &journal.roots {
            for folder in &saved.new_repositories {
                left.push((
                    root.join(folder),
                    "it is a git repository, made since the batch began".into(),
                ));
            }
        }
    }
    let is_meant = |jobs: &BTreeSet<&JobId>| job.map_or(!jobs.is_empty(), |job| jobs.contains(job));
    let is_only_meant =
        |change: &&Change| is_meant(&change.by.certain()) && (job.is_none() || change.by.certain().len() == 1);
    for (root, file, followed) in journal.files() {
        let changes = followed.changes.iter().rev().take_while(is_only_meant).count();
        let (kept, taken_back) = followed.changes.split_at(followed.changes.len() - changes);
        if let Some(first) = taken_back.first() {
            let jobs = taken_back
                .iter()
                .flat_map(|change| change.by.certain())
                .cloned()
                .collect();
            let to = first.before.clone();
            let from = followed.latest().clone();
            steps.push(Step {
                root: root.to_owned(),
                file: file.to_owned(),
                changes,
                to,
                from,
                jobs,
            });
        }
        let may_be_meant = |change: &Change| is_meant(&change.by.jobs.iter().chain(&change.by.checks).collect());
        let Some(last) = kept.last() else { continue };
        if !kept.iter().any(may_be_meant) || last.after == followed.first {
            continue;
        }
        let others = last.by.certain();
        let why = if is_meant(&others) {
            format!("more than one job may have changed it: {}", some_of(&others))
        } else if may_be_meant(last) {
            "it may have been changed again since, by you".into()
        } else if others.is_empty() {
            "it was changed again since".into()
        } else {
            format!("it was changed again since, by {}", some_of(&others))
        };
        left.push((root.join(file), why));
    }
    (steps, left)
}

/// When the file was created, in wall-clock milliseconds, or else when it was modified. Moving a file keeps this time.
fn created_at(path: &Path) -> Option<i64> {
    let time = path
        .symlink_metadata()
        .and_then(|file| file.created().or_else(|_| file.modified()))
        .ok()?;
    time.duration_since(UNIX_EPOCH).ok()?.as_millis().try_into().ok()
}

/// Removes a step's file, and the empty folders above it that were made since the batch `started`.
fn remove(Step { root, file, .. }: &Step, started: i64) -> Result<()> {
    let path = root.join(file);
    fs::remove_file(&path).cannot("remove", &path)?;
    let is_new = |folder: &&Path| folder != root && created_at(folder).is_some_and(|created_at| created_at >= started);
    for folder in path.ancestors().skip(1).take_while(is_new) {
        if fs::remove_dir(folder).is_err() {
            break;
        }
    }
    Ok(())
}
