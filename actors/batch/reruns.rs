//! What a batch has to know of the other batches that run the same jobs.

use std::collections::{HashMap, HashSet};

use crate::{
    adapters::{
        git::{GitContext, Repository},
        store::Store,
    },
    model::{BatchId, BatchSetup, ErrorCode, JobId, Result, text::some_of},
};

/// Refuses to run jobs that another batch is running now, if that batch has the same first ancestor as `relative`.
/// `own` is the batch that is to run them, if it is stored yet.
pub(super) fn refuse_running_twice(
    store: &Store,
    relative: &BatchId,
    own: Option<&BatchId>,
    jobs: &HashSet<&JobId>,
) -> Result<()> {
    let mut first_ancestors = HashMap::<BatchId, BatchId>::new();
    for batch in store.batches()?.into_iter().rev() {
        let first = match batch.status.parent_batch_id {
            Some(parent) => first_ancestors.get(&parent).cloned().unwrap_or(parent),
            None => batch.status.batch_id.clone(),
        };
        first_ancestors.insert(batch.status.batch_id, first);
    }
    let family = first_ancestors.get(relative).unwrap_or(relative);
    for (other, first) in &first_ancestors {
        if first != family || Some(other) == own || !store.is_owned(other) {
            continue;
        }
        let mut running = store.batch_and_jobs(other)?.1;
        running.retain(|job| !job.has_ended() && !job.id.is_a_try() && jobs.contains(&job.id));
        if !running.is_empty() {
            return Err(ErrorCode::Usage.because(format!(
                "the batch {other} is running {} already; `pi-actors wait --batch {other}` follows it",
                some_of(running.iter().map(|job| &job.id))
            )));
        }
    }
    Ok(())
}

/// The commits that each of these jobs has landed in the parent batch or before, and that the queue's branch has.
pub(super) fn landed_commits(
    store: &Store,
    parent: &BatchId,
    setup: &BatchSetup,
    jobs: &HashSet<&JobId>,
    git: &GitContext,
) -> Result<HashMap<JobId, Vec<String>>> {
    let mut landed = HashMap::new();
    // A parent that was cleaned away has nothing to hand on.
    let (Some(queue), Ok((_, earlier))) = (&setup.queue, store.batch_and_jobs(parent)) else {
        return Ok(landed);
    };
    for job in earlier
        .into_iter()
        .filter(|job| jobs.contains(&job.id) && !job.is_delivered)
    {
        landed.insert(job.id.clone(), job.commits_to_reject());
    }
    if landed.values().any(|commits| !commits.is_empty()) {
        let repository = Repository::open(&queue.root, git)?;
        let all = landed.values().flatten().map(String::as_str);
        let absent = repository.commits_missing_from(all, &repository.tip(&queue.branch)?)?;
        for commits in landed.values_mut() {
            commits.retain(|commit| !absent.contains(commit));
        }
    }
    Ok(landed)
}
