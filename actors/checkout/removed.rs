//! Says in a batch's status which of the user's uncommitted work its jobs have removed.

use std::{collections::BTreeMap, path::PathBuf};

use super::{
    SavedCheckout,
    journal::{Change, Followed, Journal, Kind},
    version::Version,
};
use crate::{
    adapters::store::Store,
    model::{BatchId, JobId, Result, WarningKind, text::some_of},
};

const REMOVED: &str = "it removed uncommitted work of yours";
const UNDONE: &str = "`undo` has put back what it changed";

/// The file's last change, if the file held uncommitted work of the user's and that work is now gone.
fn removal_of_users_work(followed: &Followed) -> Option<&Change> {
    if followed.first == Version::Absent {
        return None;
    }
    let last = followed.changes.last()?;
    let is_removed = match followed.kind? {
        Kind::Edited => last.after == Version::Absent || last.is_clean && last.after != followed.first,
        Kind::Untracked => last.after == Version::Absent,
        Kind::Other => false,
    };
    is_removed.then_some(last)
}

/// Updates the batch's list of removed work and its jobs' warnings. `undone` has the jobs that `undo` has just taken
/// back.
pub(super) fn update_status(
    checkout: &SavedCheckout,
    journal: &Journal,
    store: &Store,
    id: &BatchId,
    undone: &[&JobId],
) -> Result<()> {
    let mut removed = Vec::new();
    for (root, file, followed) in journal.files() {
        if let Some(change) = removal_of_users_work(followed) {
            removed.push((root.join(file), change));
        }
    }
    let batch = store.batch(id)?;
    if removed.is_empty() && undone.is_empty() && batch.status.removed_work.is_empty() {
        return Ok(());
    }
    let mut all = Vec::new();
    let mut by_job = BTreeMap::<_, Vec<_>>::new();
    for (path, change) in removed {
        let jobs = Vec::from_iter(change.by.certain());
        if let [job] = jobs[..] {
            by_job.entry(job).or_default().push(checkout.shown(&path));
        }
        if !jobs.is_empty() {
            all.push(PathBuf::from(checkout.shown(&path)));
        }
    }
    store.amend(id, |batch, jobs| {
        batch.status.removed_work = all;
        for job in jobs {
            job.warnings.retain(|warning| warning.kind != WarningKind::RemovedWork);
            if let Some(files) = by_job.get(&job.id) {
                let text = format!("{REMOVED}: {}", some_of(files));
                job.warnings.push(WarningKind::RemovedWork.saying(text));
            }
            if undone.contains(&&job.id) && !job.warnings.iter().any(|warning| warning.kind == WarningKind::Undone) {
                job.warnings.retain(|warning| warning.kind != WarningKind::Applied);
                job.warnings.insert(0, WarningKind::Undone.saying(UNDONE));
            }
        }
    })
}
