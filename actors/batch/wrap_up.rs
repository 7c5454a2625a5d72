//! What a batch's owner does last, off the actors' thread.

use super::dispatch::Dispatcher;
use crate::{
    adapters::{files, git::GitContext, process},
    landing::BatchFolders,
    report,
};

/// How a batch stands as its owner lets go.
#[derive(Clone, Copy)]
pub(super) struct Ending {
    pub has_ended: bool,
    /// Whether this owner could land work. In a queue, it has then claimed the branch.
    pub has_a_lander: bool,
    pub files_are_behind: bool,
}

/// Writes the batch's files, and if it has ended, removes what only its jobs needed.
pub(super) fn tidy(dispatcher: &Dispatcher, git: &GitContext, ending: Ending) {
    let Ending {
        has_ended,
        has_a_lander,
        files_are_behind,
    } = ending;
    let Dispatcher {
        batch: id,
        store,
        settings,
        setup,
        checkout,
        ..
    } = dispatcher;
    process::release_freed_memory();
    checkout
        .note_side_effects(store, id)
        .unwrap_or_else(|error| tracing::warn!("what jobs removed of your work cannot be told: {error}"));
    let events = if files_are_behind {
        report::rewrite_events(store, id)
    } else {
        Ok(())
    };
    // The store has it all, so how the batch stands does not depend on these.
    report::write_all(store, id)
        .and(events)
        .unwrap_or_else(|error| tracing::warn!("the batch's files are behind: {error}"));
    let remove = || {
        files::remove(&store.dir().caches().join(id.as_str()))?;
        let (batch, jobs) = store.batch_and_jobs(id)?;
        let Some(leftovers) = BatchFolders::of(settings, setup, git, (&batch, &jobs))? else {
            return Ok(());
        };
        leftovers.remove_folders(false)?;
        if has_a_lander {
            leftovers.remove_shared_folders()
        } else {
            Ok(())
        }
    };
    if has_ended {
        remove().unwrap_or_else(|error| tracing::warn!("a folder is left for `pi-actors clean`: {error}"));
    }
}
