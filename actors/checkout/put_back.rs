//! Finds the jobs whose changes another job has put back.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::PathBuf,
};

use super::{
    SavedCheckout,
    journal::{Change, Followed},
    version::Version,
};
use crate::{
    adapters::git::GitContext,
    model::{JobId, Result},
};

/// A job, some of whose changes are gone.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct PutBack {
    /// How many files the job changed, or may have.
    pub changed: usize,
    /// The files that are back to what they were before the job, each with the jobs that may have put it back.
    pub files: Vec<(String, BTreeSet<JobId>)>,
}

impl SavedCheckout {
    /// Whether a file has been put back since this was last asked, or ever if it is one of these.
    pub(crate) fn has_put_back(&self, files: &[PathBuf], git: &GitContext) -> Result<bool> {
        self.with_journal(git, |journal| {
            Ok(std::mem::take(&mut journal.has_new_put_back)
                || files.iter().any(|file| journal.put_back.contains(file)))
        })
    }

    /// Each job that has had changes put back by another job.
    pub(crate) fn put_back(&self, git: &GitContext) -> Result<BTreeMap<JobId, PutBack>> {
        let mut jobs = BTreeMap::<JobId, PutBack>::new();
        self.with_journal(git, |journal| {
            // A file that git ignores is a cache, or a build's.
            for (root, file, followed) in journal
                .files()
                .filter(|(.., it)| it.changes.iter().any(|it| !it.is_clean))
            {
                for (job, by) in fates(followed) {
                    let entry = jobs.entry(job.clone()).or_default();
                    entry.changed += 1;
                    entry.files.extend(by.map(|by| (self.shown(&root.join(file)), by)));
                }
            }
            Ok(())
        })?;
        jobs.retain(|_, job| !job.files.is_empty());
        Ok(jobs)
    }
}

/// Each job that may have changed the file, with the jobs that put it back if that is certain to have undone its work.
fn fates<'a>(file: &'a Followed) -> Vec<(&'a JobId, Option<BTreeSet<JobId>>)> {
    let workers = |change: &'a Change| change.by.jobs.iter().filter(|job| change.by.certain().contains(job));
    let by: Vec<BTreeSet<_>> = file.changes.iter().map(|change| workers(change).collect()).collect();
    let mut spans = BTreeMap::new();
    for (position, job) in by
        .iter()
        .enumerate()
        .flat_map(|(position, jobs)| jobs.iter().map(move |job| (position, *job)))
    {
        spans.entry(job).or_insert((position, position)).1 = position;
    }
    let fate = |(job, (first, last)): (&'a JobId, (usize, usize))| {
        let before = &file.changes[first].before;
        let own = &file.changes[last];
        let is_there = |after: &Version| file.changes.last().is_some_and(|latest| latest.restores(after));
        let is_the_undoing = |(_, change): &(usize, &Change)| change.restores(before);
        let undoing = file.changes.iter().enumerate().skip(last + 1).find(is_the_undoing);
        let undoing = undoing.filter(|(at, _)| by[last].len() == 1 && !by[*at].is_empty() && !is_there(&own.after));
        // A job that made a file and removed it again has not changed it.
        (!own.restores(before)).then(|| (job, undoing.map(|(at, _)| by[at].iter().copied().cloned().collect())))
    };
    spans.into_iter().filter_map(fate).collect()
}
