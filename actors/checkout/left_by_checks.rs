//! Says what each job's acceptance commands have left in the checkout, in a batch that works in place.

use std::collections::BTreeMap;

use super::{SavedCheckout, journal::Journal};
use crate::{
    adapters::store::Store,
    model::{BatchId, Result, WarningKind, text::some_of},
};

/// Gives each job a warning that lists the files which its acceptance commands changed last.
pub(super) fn note(checkout: &SavedCheckout, journal: &Journal, store: &Store, id: &BatchId) -> Result<()> {
    let mut by_job = BTreeMap::<_, Vec<_>>::new();
    for (root, file, followed) in journal.files() {
        // What git ignores is in nobody's way.
        if let Some(last) = followed.changes.last()
            && !last.is_clean
            && !last.restores(&followed.first)
            && last.by.jobs.is_empty()
            && let Some(job) = last.by.checks.first()
        {
            by_job.entry(job).or_default().push(checkout.shown(&root.join(file)));
        }
    }
    if by_job.is_empty() {
        return Ok(());
    }
    store.amend(id, |_, jobs| {
        for job in jobs {
            job.warnings.retain(|warning| warning.kind != WarningKind::LeftByChecks);
            if let Some(files) = by_job.get(&job.id) {
                let text = format!("its acceptance commands left {} in the checkout", some_of(files));
                job.warnings.push(WarningKind::LeftByChecks.saying(text));
            }
        }
    })
}
