//! Says what each job's acceptance commands have left in the checkout.

use std::collections::BTreeMap;

use super::{SavedCheckout, authors::Authors, journal::Journal};
use crate::{
    adapters::store::Store,
    model::{Act, BatchId, Result, WarningKind, text::some_of},
};

pub(super) fn note(checkout: &SavedCheckout, journal: &Journal, store: &Store, id: &BatchId) -> Result<()> {
    let files = journal.roots.iter().flat_map(|(root, saved)| saved.files.iter().map(move |file| (root, file)));
    // What git ignores is in nobody's way.
    let left = files.filter_map(|(root, (file, followed))| {
        let last = followed.changes.last().filter(|last| !last.is_clean && !last.restores(&followed.first))?;
        Some((root.join(file), last))
    });
    let left: Vec<_> = left.collect();
    if left.is_empty() || !store.has_commands(id)? {
        return Ok(());
    }
    let traces = store.traces_since(store.batch(id)?.status.started_at.as_millisecond())?;
    let (checks, work): (Vec<_>, Vec<_>) = traces.into_iter().partition(|trace| trace.act == Act::Checks);
    let (checks, work, mut by_job) = (Authors::new(id, &checks), Authors::new(id, &work), BTreeMap::<_, Vec<_>>::new());
    for (path, change) in left.iter().filter(|(_, change)| change.is_exact) {
        if let Some(job) = checks.of(path, change).first().filter(|_| work.of(path, change).is_empty()) {
            by_job.entry(*job).or_default().push(path.strip_prefix(&checkout.project).unwrap_or(path).display());
        }
    }
    store.amend(id, |_, jobs| {
        for job in jobs {
            let left = by_job.get(&job.id).map(|files| format!("its acceptance commands left {}", some_of(files)));
            job.warnings.retain(|warning| warning.kind != WarningKind::LeftByChecks);
            job.warnings.extend(left.map(|left| WarningKind::LeftByChecks.saying(left + " in the checkout")));
        }
    })
}
