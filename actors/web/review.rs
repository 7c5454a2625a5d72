//! A batch's changes in the order in which to read them, with their marks and their groups.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use super::{
    change_version::ChangeVersion,
    site::{Batch, Site},
};
use crate::{
    model::{JobId, JobState, JobStatus, MarkedChange, Proof, Result, ReviewMark},
    report::in_reading_order,
};

/// One job's change in a [`ReviewList`].
pub(super) struct Change<'a> {
    pub job: &'a JobStatus,
    pub mark: Option<ReviewMark>,
    /// Changes with the same number here have the same shape and the same proof.
    pub group: usize,
}

/// The changes of a batch that a person can review.
pub(super) struct ReviewList<'a> {
    /// Held work comes first, and then the successes by their concerns. The changes of a group are side by side.
    pub changes: Vec<Change<'a>>,
    /// How many changes have yet to be compared with the others.
    pub uncompared: usize,
}

impl<'a> ReviewList<'a> {
    /// The list with its groups. It starts the comparison of any change whose shape is not known yet.
    pub(super) fn of(site: &Site, batch: &'a Batch) -> Result<Self> {
        let mut list = Self::ungrouped(batch)?;
        let shapes = site.shapes.get_or_make(batch.key(), || Ok(Arc::default()))?;
        let mut groups = BTreeMap::<(u64, Option<Proof>), usize>::new();
        let mut unknown = Vec::new();
        for change in &mut list.changes {
            if !may_be_grouped(change.job) {
                continue;
            }
            let version = ChangeVersion::of(change.job);
            match shapes.get(&version) {
                Some(Some(shape)) => change.group = *groups.entry((shape, change.job.proof)).or_insert(change.group),
                Some(None) => {}
                None => unknown.push(version),
            }
        }
        list.changes.sort_by_key(|change| change.group);
        list.uncompared = unknown.len();
        shapes.find_in_the_background(batch.client(), batch.id(), unknown, Arc::clone(&site.progress));
        Ok(list)
    }

    /// The list with each change in a group of its own. No diff is read for it.
    pub(super) fn ungrouped(batch: &'a Batch) -> Result<Self> {
        let marks = batch.client().store.marks(batch.id())?;
        let marks: HashMap<_, _> = marks.iter().map(|marked| (&marked.job, marked)).collect();
        let all = &batch.status.jobs;
        let mut jobs: Vec<_> = all.iter().filter(|job| job.is_held()).collect();
        let successes = in_reading_order(&batch.status).into_iter();
        jobs.extend(successes.filter(|job| job.has_changes));
        // A job whose revision has failed still has its earlier work on the branch.
        let has_failed = |job: &JobStatus| matches!(job.status, JobState::Error | JobState::Aborted);
        jobs.extend(
            all.iter()
                .filter(|job| has_failed(job) && job.commit.is_some() && !job.rejected),
        );
        jobs.extend(all.iter().filter(|job| job.rejected && job.status == JobState::Aborted));

        let mut changes = Vec::new();
        for (group, job) in jobs.into_iter().enumerate() {
            let mark = current_mark(batch, job, marks.get(&job.id).copied());
            changes.push(Change { job, mark, group });
        }
        Ok(Self { changes, uncompared: 0 })
    }

    pub(super) fn position(&self, job: &JobId) -> Option<usize> {
        self.changes.iter().position(|change| change.job.id == *job)
    }

    /// The first change with no mark after this job's, going round to the start.
    pub(super) fn next_unmarked(&self, job: &JobId) -> Option<&'a JobStatus> {
        let (before, after) = self.changes.split_at(self.position(job).unwrap_or(0));
        let unmarked = after.iter().chain(before).find(|change| change.mark.is_none());
        unmarked.map(|change| change.job)
    }

    /// Counts the changes that have this mark, or with `None` those that have none.
    pub(super) fn count(&self, mark: Option<ReviewMark>) -> usize {
        self.changes.iter().filter(|change| change.mark == mark).count()
    }
}

/// Whether the job's change may share a decision with others. One with a concern or a warning is read by itself.
fn may_be_grouped(job: &JobStatus) -> bool {
    job.status == JobState::Success && job.concerns.is_empty() && job.warnings.is_empty()
}

/// The mark that holds for the job's change as it is now.
fn current_mark(batch: &Batch, job: &JobStatus, stored: Option<&MarkedChange>) -> Option<ReviewMark> {
    if job.rejected && job.status == JobState::Aborted {
        return Some(ReviewMark::Rejected);
    }
    let mark = stored.filter(|stored| stored.attempts == job.attempts)?.mark;
    // A rejection that conflicts or fails the checks leaves the work on the branch, where it needs another decision.
    let is_settled = !batch.is_running() && batch.status.stored_controls.is_empty();
    let was_refused = mark == ReviewMark::Rejected && batch.is_a_queue() && is_settled;
    let has_failed_its_revision = mark == ReviewMark::Revised && job.status == JobState::Error && is_settled;
    if was_refused || has_failed_its_revision {
        None
    } else {
        Some(mark)
    }
}
