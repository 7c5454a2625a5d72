//! Says in a batch's status which of the user's uncommitted work its jobs have removed.

use std::{collections::BTreeMap, path::PathBuf};

use super::{
    SavedCheckout,
    authors::Authors,
    journal::{Journal, Kind},
    version::Version,
};
use crate::{
    adapters::store::Store,
    model::{BatchId, JobId, Result, WarningKind, text::some_of},
};

const REMOVED: &str = "it removed uncommitted work of yours";
const UNDONE: &str = "`undo` has put back what it changed";

pub(super) fn update_status(
    checkout: &SavedCheckout,
    journal: &Journal,
    store: &Store,
    id: &BatchId,
    undone: &[&JobId],
) -> Result<()> {
    let files = journal.roots.iter().flat_map(|(root, saved)| saved.files.iter().map(move |file| (root, file)));
    let removed = files.filter_map(|(root, (file, followed))| {
        let last = followed.changes.last().filter(|_| followed.first != Version::Absent)?;
        let is_removed = match followed.kind? {
            Kind::Edited => last.after == Version::Absent || last.is_clean && last.after != followed.first,
            Kind::Untracked => last.after == Version::Absent,
            Kind::Other => false,
        };
        is_removed.then(|| (root.join(file), last))
    });
    let (removed, batch): (Vec<_>, _) = (removed.collect(), store.batch(id)?);
    if removed.is_empty() && undone.is_empty() && batch.status.removed_work.is_empty() {
        return Ok(());
    }
    let traces = store.traces_since(batch.status.started_at.as_millisecond())?;
    let (authors, mut all, mut by_job) = (Authors::new(id, &traces), Vec::new(), BTreeMap::<_, Vec<_>>::new());
    for (path, change) in removed {
        let (jobs, shown) = (authors.of(&path, change), path.strip_prefix(&checkout.project).unwrap_or(&path));
        let shown = shown.to_string_lossy().into_owned();
        jobs.iter().filter(|_| jobs.len() == 1).for_each(|job| by_job.entry(*job).or_default().push(shown.clone()));
        all.extend((!jobs.is_empty()).then(|| PathBuf::from(shown)));
    }
    store.amend(id, |batch, jobs| {
        batch.status.removed_work = all;
        for job in jobs {
            let removed = by_job.get(&job.id).map(|files| format!("{REMOVED}: {}", some_of(files)));
            job.warnings.retain(|warning| warning.kind != WarningKind::RemovedWork);
            job.warnings.extend(removed.map(|text| WarningKind::RemovedWork.saying(text)));
            if undone.contains(&&job.id) && !job.warnings.iter().any(|warning| warning.kind == WarningKind::Undone) {
                job.warnings.insert(0, WarningKind::Undone.saying(UNDONE));
            }
        }
    })
}
