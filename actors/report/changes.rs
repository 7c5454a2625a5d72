//! Finds the commits or trees to compare in order to show what a queue, or one job of it, changed.

use std::collections::HashSet;

use crate::{
    adapters::git::Repository,
    model::{BatchRecord, ErrorCode, JobRecord, QueueSetup, Result},
};

/// A change, as the commit or tree before it and the one after it.
pub(crate) type Range = (String, String);

/// The change of one job: its work that has not landed, or else all that has landed or was rejected. Several ranges
/// apply one after another.
pub(crate) fn of_job(repository: &Repository, queue: &QueueSetup, job: &JobRecord) -> Result<Vec<Range>> {
    let landed: Vec<_> = job.commits().chain(&job.rejected).collect();
    let head = job
        .latest()
        .branch
        .as_ref()
        .map(|branch| repository.branch(branch))
        .transpose()?
        .flatten();
    let is_unlanded = head.is_some_and(|head| job.proof().is_none() && !landed.contains(&&head));
    if let Some(branch) = job.latest().branch.as_ref().filter(|_| is_unlanded) {
        // The user may have merged the branch, and deleted it.
        let tip = repository.branch(&queue.branch)?.unwrap_or("HEAD".into());
        if let Some(work) = repository.work_beyond(branch, &tip)? {
            return Ok(vec![(work.base, work.head)]);
        }
    }
    let each: Vec<_> = with_parents(repository, &landed)?
        .into_iter()
        .map(|it| (it[1].clone(), it[0].clone()))
        .collect();
    let Some(((from, mut to), later)) = each.split_first().map(|(first, later)| (first.clone(), later)) else {
        return Ok(each);
    };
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
    let [own, parents] = [0, 1].map(|place| commits.iter().map(|it| it[place].as_str()).collect::<HashSet<_>>());
    // Commits that were made by hand break the chain into pieces, so the earliest start and the latest end are taken.
    let outermost = |ends: Vec<&str>, is_latest: bool| {
        ends.into_iter().try_fold(None::<String>, |best, end| match best {
            Some(best) if repository.is_ancestor(end, &best)? == is_latest => Ok(Some(best)),
            _ => Result::Ok(Some(end.to_owned())),
        })
    };
    let from = outermost(parents.difference(&own).copied().collect(), false)?;
    let Some((from, to)) = from.zip(outermost(own.difference(&parents).copied().collect(), true)?) else {
        return Ok(Vec::new());
    };
    let synced = commits
        .iter()
        .rev()
        .find_map(|it| it.get(2))
        .map(|base| repository.join(&from, base))
        .transpose()?;
    Ok(vec![(
        synced
            .filter(|(_, conflicts)| conflicts.is_empty())
            .map_or(from, |(tree, _)| tree),
        to,
    )])
}

/// Each commit followed by its parents. It is an error if the clone lacks those.
fn with_parents(repository: &Repository, commits: &[&String]) -> Result<Vec<Vec<String>>> {
    let found = if commits.is_empty() {
        Ok(Vec::new())
    } else {
        repository.with_parents(commits)
    };
    match found {
        Ok(found) if found.iter().all(|it| it.len() > 1) => Ok(found),
        Ok(_) => {
            Err(ErrorCode::Io.because("this clone is too shallow to have the commits before the batch's; fetch more"))
        }
        Err(error) => Err(error
            .code
            .because(format!("the batch's commits cannot be read here: {error}"))),
    }
}
