//! What a batch's owner does last, off the actors' thread.

use super::dispatch::Dispatcher;
use crate::{
    adapters::{files, git::Supervision},
    checkout::note_removed_work,
    landing::Leftovers,
    model::Result,
    report,
};

/// Writes the batch's files, and if it has ended, removes what only its jobs needed.
pub(super) fn tidy(dispatcher: &Dispatcher, git: &Supervision, has_ended: bool, has_branch: bool) -> Result<()> {
    let Dispatcher { batch: id, store, setup, checkout, .. } = dispatcher;
    note_removed_work(checkout, store, id)
        .unwrap_or_else(|error| tracing::warn!("what jobs removed of your work cannot be told: {error}"));
    report::write_all(store, id)?;
    let remove = || {
        files::remove(&store.dir().caches().join(id.as_str()))?;
        let Some(queue) = &setup.queue else { return Ok(()) };
        let (batch, jobs) = store.batch_and_jobs(id)?;
        let leftovers = Leftovers::of(queue, git, &batch, &jobs)?;
        leftovers.remove_folders(false)?;
        if has_branch { leftovers.remove_checks_folder() } else { Ok(()) }
    };
    if has_ended {
        remove().unwrap_or_else(|error| tracing::warn!("a folder is left for `pi-actors clean`: {error}"));
    }
    Ok(())
}
