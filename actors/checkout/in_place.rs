//! Follows a batch whose jobs work in the checkout itself. It looks at the checkout whenever a job begins or ends a
//! stage, and what has changed since the last look belongs to those that were at work.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
};

use super::{
    SavedCheckout,
    journal::{Authors, Entry, Followed, Journal},
    version::Version,
};
use crate::{
    adapters::git::{Git, GitContext},
    model::{JobId, Result},
};

/// What a job is doing in the checkout.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Stage {
    /// The job's model is at work.
    Working,
    /// The job's acceptance commands are running.
    Checking,
    /// The job's attempt has ended.
    Gone,
}

/// A file that is not as it was before a job began.
#[derive(Clone, Debug)]
pub(crate) struct ChangeInPlace {
    pub path: PathBuf,
    /// Whether the file existed before the job changed it.
    pub was_there: bool,
    /// Whether another job was at work too, and may have made the change.
    pub is_shared: bool,
    /// Whether git ignores the file.
    pub is_ignored: bool,
}

impl SavedCheckout {
    /// Saves a folder before any job works in it. Returns warnings about what was too large to save.
    pub(crate) fn save(&self, root: &Path, git: &GitContext) -> Result<Vec<String>> {
        self.with_journal(git, |journal| journal.look(root, &|_| Authors::default(), git))
    }

    /// Records the changes so far as the work of the jobs that were active, and then notes the job's new stage.
    pub(crate) fn enter_stage(&self, root: &Path, job: &JobId, stage: Stage, git: &GitContext) -> Result<()> {
        self.with_journal(git, |journal| {
            let mut authors = journal.at_work.clone();
            journal.look_everywhere(Some(root), &|_| authors.clone(), git)?;
            authors.jobs.remove(job);
            authors.checks.remove(job);
            match stage {
                Stage::Working => {
                    authors.jobs.insert(job.clone());
                }
                Stage::Checking => {
                    authors.checks.insert(job.clone());
                }
                Stage::Gone => {}
            }
            journal.record(Entry::AtWork(authors))
        })
    }

    /// The user's repositories in a saved folder, and the one around it.
    pub(crate) fn repositories(&self, root: &Path, git: &GitContext) -> Result<Vec<PathBuf>> {
        let mut found = self.with_journal(git, |journal| Ok(journal.repositories_in(root)))?;
        found.extend(Git::around(root, git).map(|git| git.root));
        Ok(found.into_iter().collect())
    }

    /// What the job's attempts have changed, as of the last look.
    pub(crate) fn changes_of(&self, job: &JobId, git: &GitContext) -> Result<Vec<ChangeInPlace>> {
        self.with_journal(git, |journal| {
            let mut changes = Vec::new();
            for (root, saved) in &journal.roots {
                let changed = saved
                    .files
                    .iter()
                    .filter_map(|(file, followed)| Some((file, followed, version_before(followed, job)?)));
                let changed: Vec<_> = changed.collect();
                let names: Vec<_> = changed.iter().map(|(file, ..)| (*file).clone()).collect();
                let ignored = match Git::around(root, git).filter(|git| git.root == *root) {
                    Some(git) if saved.start.as_ref().is_some_and(|start| start.is_in_git) => {
                        git.ignored_among(&names)?
                    }
                    _ => BTreeSet::new(),
                };
                for (file, followed, before) in changed {
                    let mut own = followed.changes.iter().filter(|change| change.by.jobs.contains(job));
                    changes.push(ChangeInPlace {
                        path: root.join(file),
                        was_there: *before != Version::Absent,
                        is_shared: own.all(|change| change.by.jobs.len() + change.by.checks.len() > 1),
                        is_ignored: ignored.contains(file),
                    });
                }
            }
            Ok(changes)
        })
    }

    /// What a file held before the job changed it, or `None` if there was no such file. One that was too large to save
    /// is empty.
    pub(crate) fn content_before(&self, job: &JobId, path: &Path, git: &GitContext) -> Result<Option<Vec<u8>>> {
        self.with_journal(git, |journal| {
            for (root, saved) in &journal.roots {
                let Ok(file) = path.strip_prefix(root) else { continue };
                match saved.files.get(file).and_then(|followed| version_before(followed, job)) {
                    None | Some(Version::Absent) => {}
                    Some(Version::NotCopied { .. }) => return Ok(Some(Vec::new())),
                    Some(version) => return journal.content(root, file, version, git).map(Some),
                }
            }
            Ok(None)
        })
    }
}

/// The version of the file before the job first changed it. Returns `None` if the job has not changed it, or if the
/// file is back to that version.
fn version_before<'a>(file: &'a Followed, job: &JobId) -> Option<&'a Version> {
    let first = file.changes.iter().find(|change| change.by.jobs.contains(job))?;
    let is_restored = file.changes.last().is_some_and(|last| last.is_back_to(&first.before));
    (!is_restored).then_some(&first.before)
}

impl Journal {
    /// Looks at each folder that jobs have worked in, and at `also`.
    pub(super) fn look_everywhere(
        &mut self,
        also: Option<&Path>,
        by: &dyn Fn(&Path) -> Authors,
        git: &GitContext,
    ) -> Result<()> {
        let mut roots: BTreeSet<_> = self.roots.keys().cloned().chain(also.map(Path::to_owned)).collect();
        for root in roots.clone() {
            // A look at a folder takes in the repositories inside it.
            for nested in self.repositories_in(&root) {
                roots.remove(&nested);
            }
        }
        for root in roots {
            self.look(&root, by, git)?;
        }
        Ok(())
    }

    /// Records what changed while jobs were at work and their supervisor was dead. Those changes are marked as
    /// doubtful, since nothing can tell whether a job or a person made them.
    pub(super) fn close_after_crash(&mut self, git: &GitContext) -> Result<()> {
        if self.at_work == Authors::default() {
            return Ok(());
        }
        // Bringing back a file that is gone destroys no one's work, so its removal counts as the jobs'.
        let at_work = self.at_work.clone();
        let authors = |path: &Path| Authors {
            is_doubtful: path.symlink_metadata().is_ok(),
            ..at_work.clone()
        };
        self.look_everywhere(None, &authors, git)?;
        self.record(Entry::AtWork(Authors::default()))
    }
}
