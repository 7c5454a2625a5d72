//! The entries of `serve.trackers`. Each listed issue gets one batch, and its tracker is told how that stands.
//!
//! An issue has a record from the moment that it is first listed until its batch is removed. After that its key alone
//! is kept, so it never runs again.

mod command;
mod followed;
mod github;
mod outcome;
mod record;

use std::collections::HashSet;

use jiff::Timestamp;

use self::{followed::FollowedTracker, outcome::Outcome, record::IssueRecord};
use super::{
    project::Project,
    sources::{Due, Source, Work, no_longer_due},
};
use crate::{
    adapters::store::Store,
    model::{BatchId, Result},
    plan::Issue,
};

/// A place where people keep issues. Its calls block.
trait Tracker: Send {
    /// Every issue that is to run. An error changes nothing.
    fn list(&mut self) -> Result<Vec<Issue>>;

    /// A listed issue with the text that it had when it was asked for. There is none if the asker had no right to ask.
    fn as_it_was_asked_for(&mut self, listed: &Issue) -> Result<Option<Issue>> {
        Ok(Some(listed.clone()))
    }

    /// Whether an issue that a listing lacks has really left the list.
    fn has_left(&mut self, _issue: &Issue) -> Result<bool> {
        Ok(true)
    }

    /// Shows the outcome on the issue, and notes in the record where it is shown.
    fn report(&mut self, record: &mut IssueRecord, outcome: &Outcome) -> Result<()>;

    /// What people have replied to the question that was reported last.
    fn reply(&mut self, _record: &IssueRecord) -> Result<Option<String>> {
        Ok(None)
    }
}

/// The source whose work is the issues of all the project's trackers.
#[derive(Default)]
pub(super) struct Trackers {
    trackers: Vec<FollowedTracker>,
    /// Whether the trackers have their records from the store.
    has_records: bool,
}

impl Trackers {
    /// Gives each record to the tracker that listed its issue, or if the settings have changed that one, to the first
    /// of the same kind.
    fn load_records(&mut self, store: &Store) -> Result<()> {
        for (key, record) in store.service_records::<IssueRecord>()? {
            let original = self.trackers.iter().position(|tracker| tracker.name == record.tracker);
            let of_the_same_kind = self
                .trackers
                .iter()
                .position(|tracker| key.starts_with(&tracker.key_prefix));
            if let Some(position) = original.or(of_the_same_kind) {
                self.trackers[position].records.insert(key, record);
            }
        }
        self.has_records = true;
        Ok(())
    }

    /// The tracker that has the issue with this key.
    fn with_issue(&mut self, key: &str) -> Option<&mut FollowedTracker> {
        self.trackers
            .iter_mut()
            .find(|tracker| tracker.records.contains_key(key))
    }
}

impl Source for Trackers {
    fn reload(&mut self, project: &Project) {
        let mut earlier = std::mem::take(&mut self.trackers);
        for config in &project.settings().config.serve.trackers {
            let mut tracker = FollowedTracker::new(project, config.clone());
            if let Some(position) = earlier.iter().position(|old| old.file.path == tracker.file.path) {
                tracker.take_over_from(earlier.remove(position));
            }
            self.trackers.push(tracker);
        }
        self.has_records = false;
    }

    fn due(&mut self, project: &Project, _: Timestamp) -> Result<Vec<Due>> {
        if !self.has_records {
            self.load_records(&project.store)?;
        }
        let mut all_due = Vec::new();
        for tracker in &mut self.trackers {
            tracker.look(project)?;
            all_due.extend(tracker.issues_to_start(project)?);
        }
        Ok(all_due)
    }

    fn work(&mut self, project: &Project, key: &str) -> Result<Work> {
        let tracker = self.with_issue(key).ok_or_else(no_longer_due)?;
        Ok(Work::Plan(Box::new(tracker.plan_for(project, key)?)))
    }

    fn settle(&mut self, project: &Project, key: &str, outcome: Result<BatchId>) -> Result<()> {
        match self.with_issue(key) {
            Some(tracker) => tracker.settle(project, key, outcome),
            // The issue's tracker has been taken out of the settings meanwhile.
            None => Ok(()),
        }
    }
}

/// The batches whose last outcome their trackers have not had yet.
pub(super) fn batches_to_report(store: &Store) -> Result<HashSet<BatchId>> {
    let mut batches = HashSet::new();
    for (key, record) in store.service_records::<IssueRecord>()? {
        if let Some((id, _)) = store.batch_with_key(&key)?
            && record.reported_seq != Some(store.batch(&id)?.status.last_seq)
        {
            batches.insert(id);
        }
    }
    Ok(batches)
}
