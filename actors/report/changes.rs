//! Finds the commits or trees to compare in order to show what a queue, or one job of it, changed.

use std::collections::HashSet;

use crate::{
    adapters::git::Repository,
    model::{BatchRecord, ErrorCode, JobRecord, QueueSetup, Result},
};

/// A change, as the commit or tree before it and the one after it.
pub(crate) type Range = (String, String);

/// A commit of a queue's branch, with its parents.
struct Commit {
    id: String,
    parent: String,
    /// The second parent, if it is a merge: the base that `queue sync` has brought in.
    merged: Option<String>,
}

/// The change of one job: its work that has not landed, or else all that has landed or was rejected. Several ranges
/// apply one after another.
pub(crate) fn of_job(repository: &Repository, queue: &QueueSetup, job: &JobRecord) -> Result<Vec<Range>> {
    let landed: Vec<_> = job.commits().chain(&job.rejected).collect();
    if let Some(branch) = &job.latest().branch
        && let Some(head) = repository.branch(branch)?
        && job.proof().is_none()
        && !landed.contains(&&head)
    {
        // The user may have merged the branch, and deleted it.
        let tip = repository.branch(&queue.branch)?.unwrap_or("HEAD".into());
        if let Some(work) = repository.work_beyond(branch, &tip)? {
            return Ok(vec![(work.base, work.head)]);
        }
    }
    let each: Vec<_> = with_parents(repository, &landed)?
        .into_iter()
        .map(|commit| (commit.parent, commit.id))
        .collect();
    let [first, later @ ..] = &each[..] else {
        return Ok(each);
    };
    let (from, mut to) = first.clone();
    for (before, after) in later {
        let Ok(tree) = repository.replay(before, after, &to)? else {
            return Ok(each);
        };
        to = tree;
    }
    Ok(vec![(from, to)])
}

/// The change of a whole batch: from before its first commit to its last, without what `queue sync` has brought in.
pub(crate) fn of_batch(repository: &Repository, batch: &BatchRecord, jobs: &[JobRecord]) -> Result<Vec<Range>> {
    let of_jobs = jobs.iter().flat_map(|job| job.commits().chain(&job.rejected));
    let commits = with_parents(repository, &of_jobs.chain(&batch.operation_commits).collect::<Vec<_>>())?;
    let own: HashSet<_> = commits.iter().map(|commit| commit.id.as_str()).collect();
    let parents: HashSet<_> = commits.iter().map(|commit| commit.parent.as_str()).collect();

    // Commits that were made by hand break the chain into pieces, so the earliest start and the latest end are taken.
    let mut earliest: Option<&str> = None;
    for start in parents.difference(&own).copied() {
        match earliest {
            Some(best) if !repository.is_ancestor(start, best)? => {}
            _ => earliest = Some(start),
        }
    }
    let mut latest: Option<&str> = None;
    for end in own.difference(&parents).copied() {
        match latest {
            Some(best) if repository.is_ancestor(end, best)? => {}
            _ => latest = Some(end),
        }
    }
    let (Some(from), Some(to)) = (earliest, latest) else {
        return Ok(Vec::new());
    };

    if let Some(base) = commits.iter().rev().find_map(|commit| commit.merged.as_ref()) {
        let (synced, conflicts) = repository.join(from, base)?;
        if conflicts.is_empty() {
            return Ok(vec![(synced, to.to_owned())]);
        }
    }
    Ok(vec![(from.to_owned(), to.to_owned())])
}

/// Looks up each commit's parents. It is an error if the clone lacks those.
fn with_parents(repository: &Repository, commits: &[&String]) -> Result<Vec<Commit>> {
    if commits.is_empty() {
        return Ok(Vec::new());
    }
    let listed = repository.with_parents(commits).map_err(|error| {
        error
            .code
            .because(format!("the batch's commits cannot be read here: {error}"))
    })?;

    let mut found = Vec::new();
    for ids in listed {
        let mut ids = ids.into_iter();
        let (Some(id), Some(parent)) = (ids.next(), ids.next()) else {
            let why = "this clone is too shallow to have the commits before the batch's; fetch more";
            return Err(ErrorCode::Io.because(why));
        };
        found.push(Commit {
            id,
            parent,
            merged: ids.next(),
        });
    }
    Ok(found)
}
