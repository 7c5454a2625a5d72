//! What a batch's owner does last for a job, and for the batch, off the actors' thread.

use super::dispatch::Dispatcher;
use crate::{
    adapters::{artifacts::BatchDir, files, git::Supervision, store::Commit},
    landing::Leftovers,
    model::JobState,
    report,
};

#[derive(Clone, Copy)]
pub(super) struct Ending {
    pub has_ended: bool,
    /// Whether this owner has claimed a queue's branch.
    pub has_branch: bool,
    pub files_are_behind: bool,
}

/// Removes the lists of how the files stood when these jobs began. Each has every dirty file, so those of a large fan-out
/// would add up to its square. Until a success is committed, a crash has the job judged against them again.
pub(super) fn tidy_after_successes(commit: &Commit) {
    let folder = BatchDir(commit.batch.status.batch_dir.clone());
    for (_, job) in commit.jobs.iter().filter(|(_, job)| job.state() == JobState::Success) {
        let attempts = (1..=job.attempts).map(|number| folder.attempt(&job.id, number));
        attempts.flat_map(|it| [it.baseline(), it.protected()]).for_each(|list| drop(std::fs::remove_file(list)));
    }
}

/// Writes the batch's files, and if it has ended, removes what only its jobs needed.
pub(super) fn tidy(dispatcher: &Dispatcher, git: &Supervision, ending: Ending) {
    let Ending { has_ended, has_branch, files_are_behind } = ending;
    let Dispatcher { batch: id, store, setup, checkout, .. } = dispatcher;
    checkout
        .note_side_effects(store, id)
        .unwrap_or_else(|error| tracing::warn!("what jobs removed of your work cannot be told: {error}"));
    let events = if files_are_behind { report::rewrite_events(store, id) } else { Ok(()) };
    // The store has it all, so how the batch stands does not depend on these.
    report::write_all(store, id)
        .and(events)
        .unwrap_or_else(|error| tracing::warn!("the batch's files are behind: {error}"));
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
}
