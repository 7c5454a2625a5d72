//! Refuses to go on with a queue whose repository lacks what its records say is there.

use std::collections::HashSet;

use crate::{
    adapters::git::{GitContext, Repository},
    model::{BatchRecord, BatchSetup, ErrorCode, JobRecord, Result, text::some_of},
};

/// The advice with which each refusal ends.
const REMEDY: &str = "fetch it, or `import` what `export` makes where the batch ran";

/// Fails if the queue's branch is gone or lacks a landed commit, or if a batch that has moved lacks a job's saved work.
pub(crate) fn refuse_lost_work(
    setup: &BatchSetup,
    batch: &BatchRecord,
    jobs: &[JobRecord],
    git: &GitContext,
) -> Result<()> {
    let Some(queue) = &setup.queue else { return Ok(()) };
    let repository = Repository::open(&queue.root, git)?;
    let branch = &queue.branch;
    let refusal = |why: String| Err(ErrorCode::Preflight.because(why));
    let landed = jobs.iter().filter(|job| !job.id.is_a_try());
    let landed: Vec<_> = landed
        .filter_map(|job| Some((&job.id, job.commit.as_deref()?)))
        .collect();
    let named = |jobs: &[(&crate::model::JobId, &str)]| {
        some_of(jobs.iter().map(|(job, commit)| format!("{job} ({commit:.10})")))
    };
    let Some(tip) = repository.branch(branch)? else {
        let with = if landed.is_empty() {
            String::new()
        } else {
            format!(", with the commits of {}", named(&landed))
        };
        return refusal(format!(
            "the branch {branch} is gone from {}{with}; {REMEDY}",
            queue.root.display()
        ));
    };
    let absent = repository.commits_missing_from(landed.iter().map(|(_, commit)| *commit), &tip)?;
    // A branch that was rebased has the same work in other commits.
    let rebased = if absent.is_empty() {
        HashSet::new()
    } else {
        repository.jobs_on(&tip, &batch.status.batch_id)?
    };
    let lost: Vec<_> = landed
        .into_iter()
        .filter(|(job, commit)| absent.contains(*commit) && !rebased.contains(job.as_str()))
        .collect();
    if !lost.is_empty() {
        return refusal(format!(
            "the branch {branch} lacks the work of {}; {REMEDY}",
            named(&lost)
        ));
    }
    let heads: HashSet<_> = repository
        .refs_under("refs/heads")?
        .into_iter()
        .map(|(name, _)| name)
        .collect();
    let open = jobs
        .iter()
        .filter(|job| batch.has_moved && !job.has_ended() && job.latest().is_saved);
    let gone = open
        .filter_map(|job| job.latest().branch.as_ref())
        .filter(|name| !heads.contains(&format!("refs/heads/{name}")));
    let gone = some_of(gone);
    if gone.is_empty() {
        return Ok(());
    }
    refusal(format!(
        "saved work of unfinished jobs is missing, on {gone}; {REMEDY}. To do without it, `git branch NAME {branch}`"
    ))
}
