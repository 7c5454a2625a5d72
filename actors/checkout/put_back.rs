//! Finds the jobs whose changes another job has put back.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::PathBuf,
};

use super::{
    SavedCheckout,
    journal::{Change, Followed},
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
            for (root, file, followed) in journal.files() {
                // A file that git ignores is a cache, or a build's.
                if followed.changes.iter().all(|change| change.is_clean) {
                    continue;
                }
                for Fate { job, put_back_by } in fates(followed) {
                    let entry = jobs.entry(job.clone()).or_default();
                    entry.changed += 1;
                    if let Some(by) = put_back_by {
                        entry.files.push((self.shown(&root.join(file)), by));
                    }
                }
            }
            Ok(())
        })?;
        jobs.retain(|_, job| !job.files.is_empty());
        Ok(jobs)
    }
}

/// What has become of one job's changes to one file.
struct Fate<'a> {
    job: &'a JobId,
    /// The jobs that may have put the file back, if it is certain that the job's work is undone.
    put_back_by: Option<BTreeSet<JobId>>,
}

/// The positions of a job's first and last changes in a file's history.
struct ChangeSpan {
    first: usize,
    last: usize,
}

/// The fate of the work of each job that may have changed the file.
fn fates(file: &Followed) -> Vec<Fate<'_>> {
    let mut spans = BTreeMap::<&JobId, ChangeSpan>::new();
    for (position, change) in file.changes.iter().enumerate() {
        for job in workers(change) {
            let span = spans.entry(job).or_insert(ChangeSpan {
                first: position,
                last: position,
            });
            span.last = position;
        }
    }

    let mut fates = Vec::new();
    for (job, span) in spans {
        // A job that made a file and removed it again has not changed it.
        if !file.changes[span.last].restores(&file.changes[span.first].before) {
            fates.push(Fate {
                job,
                put_back_by: put_back_by(file, &span),
            });
        }
    }
    fates
}

/// The jobs that may have put the file back to what it was before a job's changes. Returns `None` unless the last of
/// those changes was that job's alone, and is gone.
fn put_back_by(file: &Followed, span: &ChangeSpan) -> Option<BTreeSet<JobId>> {
    let jobs_last_change = &file.changes[span.last];
    let is_still_there = file.changes.last()?.restores(&jobs_last_change.after);
    if is_still_there || workers(jobs_last_change).len() != 1 {
        return None;
    }

    let before = &file.changes[span.first].before;
    let later_changes = &file.changes[span.last + 1..];
    let undoing = later_changes.iter().find(|change| change.restores(before))?;
    let jobs: BTreeSet<JobId> = workers(undoing).into_iter().cloned().collect();
    (!jobs.is_empty()).then_some(jobs)
}

/// The jobs whose models were at work during a change. There are none if a person may have made it.
fn workers(change: &Change) -> Vec<&JobId> {
    if change.by.is_doubtful {
        Vec::new()
    } else {
        change.by.jobs.iter().collect()
    }
}
