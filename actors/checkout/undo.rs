//! Puts back what a plain batch, or one job of it, changed.

use std::{
    collections::{BTreeMap, BTreeSet, HashSet},
    fs::{self, Permissions},
    os::unix::{
        ffi::OsStrExt,
        fs::{PermissionsExt, symlink},
    },
    path::{Path, PathBuf},
    time::UNIX_EPOCH,
};

use serde::Serialize;

use super::{
    SavedCheckout,
    authors::Authors,
    journal::{Entry, Journal},
    removed::update_status,
    version::{Version, digest_of},
};
use crate::{
    adapters::{files, git::Supervision, store::Store},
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
struct Step<'a> {
    root: PathBuf,
    file: PathBuf,
    changes: usize,
    to: Version,
    from: Version,
    jobs: BTreeSet<&'a JobId>,
}

/// The caller owns the batch.
pub(crate) fn undo(
    checkout: &SavedCheckout,
    store: &Store,
    (batch, job): (&BatchId, Option<&JobId>),
    git: &Supervision,
) -> Result<Undone> {
    let mut journal = Journal::read(&checkout.folder, &checkout.state)?;
    if journal.roots.is_empty() {
        return Err(
            ErrorCode::NotFound.because(format!("batch {batch} did not save the checkout, so it cannot be undone"))
        );
    }
    for root in journal.roots.keys().cloned().collect::<Vec<_>>() {
        if !journal.has_looked_at(&root) {
            journal.look(&root, git)?;
        }
    }
    let started = store.batch(batch)?.status.started_at.as_millisecond();
    let (traces, mut undone) = (store.traces_since(started)?, Undone::default());
    let shown = |path: &Path| path.strip_prefix(&checkout.project).unwrap_or(path).to_string_lossy().into_owned();
    let (steps, left) = steps(&journal, &Authors::new(batch, &traces), job);
    undone.left.extend(left.into_iter().map(|(path, why)| (shown(&path), why)));
    let (removals, restorals): (Vec<_>, Vec<_>) = steps.into_iter().partition(|step| step.to == Version::Absent);
    // A file that a job moved here may be the only one of its kind. It goes only if the same comes back elsewhere.
    let is_moved = |step: &Step<'_>| born(&step.root.join(&step.file)).is_some_and(|born| born < started);
    let mut coming_back = HashSet::new();
    if removals.iter().any(is_moved) {
        coming_back
            .extend(restorals.iter().filter_map(|step| content(&journal, step, git).ok()).map(|it| digest_of(&it)));
    }
    let mut jobs = BTreeSet::new();
    // Removals go first, to make way for a file whose name a folder took.
    for step in removals.into_iter().chain(restorals) {
        let (path, removes) = (step.root.join(&step.file), step.to == Version::Absent);
        let digest = match &step.from {
            Version::Copied { digest, .. } => digest.clone(),
            Version::Link(target) => digest_of(target.path().as_os_str().as_bytes()),
            _ => String::new(),
        };
        let done = match (removes, step.from == step.to) {
            (_, true) => Ok(false),
            (true, _) if is_moved(&step) && !coming_back.contains(&digest) => {
                Err(ErrorCode::Io.because("it was moved here, and there is no copy of it in its old place"))
            }
            (true, _) => remove(&step, started).map(|()| true),
            (false, _) => content(&journal, &step, git).and_then(|content| restore(&step, &content)).map(|()| true),
        };
        match done {
            Ok(has_changed) => {
                if removes { &mut undone.removed } else { &mut undone.restored }
                    .extend(has_changed.then(|| shown(&path)));
                let (root, file) = (step.root.as_path().into(), step.file.as_path().into());
                journal.record(Entry::Undone { root, file, changes: step.changes })?;
                jobs.extend(step.jobs);
            }
            Err(error) => drop(undone.left.insert(shown(&path), error.message)),
        }
    }
    update_status(checkout, &journal, store, batch, &jobs.into_iter().collect::<Vec<_>>()).map(|()| undone)
}

/// What can be taken back, and the files that cannot be, each with the reason.
fn steps<'a>(journal: &Journal, authors: &Authors<'a>, job: Option<&JobId>) -> (Vec<Step<'a>>, Vec<(PathBuf, String)>) {
    let (mut steps, mut left) = (Vec::new(), Vec::new());
    for (root, saved) in &journal.roots {
        let made = saved.new_repositories.iter().filter(|_| job.is_none());
        left.extend(
            made.map(|folder| (root.join(folder), "it is a git repository, made since the batch began".into())),
        );
        for (file, followed) in saved.files.iter().filter(|(_, followed)| !followed.changes.is_empty()) {
            let path = root.join(file);
            let by: Vec<_> = followed.changes.iter().map(|change| authors.of(&path, change)).collect();
            let is_meant = |jobs: &&BTreeSet<&JobId>| job.map_or(!jobs.is_empty(), |job| jobs.contains(job));
            let changes =
                by.iter().rev().take_while(|jobs| is_meant(jobs) && (job.is_none() || jobs.len() == 1)).count();
            let was_written = |change| is_meant(&&authors.writers_before(&path, change));
            let (kept, last) = (by.len() - changes, &by[by.len() - 1]);
            if changes > 0 {
                let (to, from) = (followed.changes[kept].before.clone(), followed.latest().clone());
                let jobs = by[kept..].iter().flatten().copied().collect();
                steps.push(Step { root: root.clone(), file: file.clone(), changes, to, from, jobs });
            } else if is_meant(&last) {
                left.push((path, format!("more than one job may have changed it: {}", some_of(last))));
            } else if (by.iter().any(|jobs| is_meant(&jobs)) || followed.changes.iter().any(was_written))
                && *followed.latest() != followed.first
            {
                let by_whom = if last.is_empty() { String::new() } else { format!(", by {}", some_of(last)) };
                left.push((path, format!("it was changed again since{by_whom}")));
            }
        }
    }
    (steps, left)
}

/// In wall-clock milliseconds. A move keeps it.
fn born(path: &Path) -> Option<i64> {
    let time = path.symlink_metadata().and_then(|file| file.created().or_else(|_| file.modified())).ok()?;
    time.duration_since(UNIX_EPOCH).ok()?.as_millis().try_into().ok()
}

fn content(journal: &Journal, Step { root, file, to, .. }: &Step<'_>, git: &Supervision) -> Result<Vec<u8>> {
    journal.content(root, file, to, git)
}

/// With the folders that the batch made for it.
fn remove(Step { root, file, .. }: &Step<'_>, started: i64) -> Result<()> {
    let path = root.join(file);
    fs::remove_file(&path).cannot("remove", &path)?;
    let is_new = |folder: &&Path| folder != root && born(folder).is_some_and(|born| born >= started);
    let _ = path.ancestors().skip(1).take_while(is_new).try_for_each(fs::remove_dir);
    Ok(())
}

fn restore(Step { root, file, to, .. }: &Step<'_>, content: &[u8]) -> Result<()> {
    let path = root.join(file);
    let folder = path.parent().unwrap_or(root);
    if files::real(folder) != folder {
        return Err(ErrorCode::Io.because("a link is on the way to it"));
    }
    let now = path.symlink_metadata().ok();
    if now.as_ref().is_some_and(fs::Metadata::is_dir) {
        fs::remove_dir(&path).cannot("remove the folder", &path)?;
    }
    // git keeps only whether a file is a program.
    let others = now.filter(fs::Metadata::is_file).map_or(0o644, |file| file.permissions().mode() & 0o666);
    let mode = match to {
        Version::Copied { mode, .. } => *mode,
        Version::Committed(blob) if !blob.is_a_link() && blob.mode & 0o100 == 0 => others,
        Version::Committed(blob) if !blob.is_a_link() => others | (others & 0o444) >> 2,
        _ => {
            let link =
                || fs::create_dir_all(folder).and_then(|()| symlink(std::ffi::OsStr::from_bytes(content), &path));
            return files::remove(&path).and_then(|()| link().cannot("write", &path));
        }
    };
    files::replace(&path, |file| file.write_all(content))?;
    fs::set_permissions(&path, Permissions::from_mode(mode)).cannot("write", &path)
}
