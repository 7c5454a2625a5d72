//! Keeps the commits that a person has put on a job's branch.

use super::{Repository, Workspace, note::Note};
use crate::model::Result;

/// The committer's address on every commit that holds a worker's doing.
pub(super) const WORKER_EMAIL: &str = "worker@pi-actors.invalid";

impl Repository {
    /// Makes a commit for a job's branch. Its committer is a worker, which is how it is told from a person's: amending or
    /// rebasing a commit keeps its subject and its author, and gives it a new committer.
    pub(super) fn commit_for_a_job(&self, tree: &str, parents: &[&str], message: &str) -> Result<String> {
        self.commit_with(tree, parents, message, Some(WORKER_EMAIL))
    }

    /// Whether a person has made a commit that leads to `head`, and to none of the `known` commits.
    pub fn has_commits_by_hand(&self, head: &str, known: &[&str]) -> Result<bool> {
        let mut words = vec!["rev-list", "--no-commit-header", "--format=%ce", head, "--not"];
        words.extend(known);
        words.push("--");
        Ok(self.git.line(words)?.lines().any(|committer| committer != WORKER_EMAIL))
    }
}

impl Workspace {
    /// The branch's head, if that is not `known` and is no commit of ours or of a worker's.
    pub(super) fn head_made_by_hand(&self, known: &str) -> Result<Option<String>> {
        let Some(head) = self.repository().branch(&self.branch)?.filter(|head| head != known) else {
            return Ok(None);
        };
        let is_by_a_worker = self.repository().commit_detail(&head, "%ce")? == WORKER_EMAIL;
        if is_by_a_worker || self.repository().is_ancestor(&head, known)? {
            return Ok(None);
        }
        Ok(Some(head))
    }

    /// Whether a person has put commits on the job's branch that the folder lacks.
    pub fn has_changes_by_hand(&self, note: &Note) -> Result<bool> {
        Ok(self.head_made_by_hand(&note.head)?.is_some())
    }

    /// The commit that the branch moves to at a save: `saved`, joined with any commits that a person has made. The
    /// person began from `last_saved`, which they may have amended away. Where both have changed the same lines, the
    /// person's file wins.
    pub(super) fn with_changes_by_hand(&self, last_saved: &str, saved: &str) -> Result<String> {
        let repository = self.repository();
        match self.head_made_by_hand(saved)? {
            None => Ok(saved.to_owned()),
            Some(theirs) if saved == last_saved || repository.is_ancestor(saved, &theirs)? => Ok(theirs),
            Some(theirs) => {
                let (joined, conflicts) = repository.merge_with_base(last_saved, saved, &theirs)?;
                let mut edits = repository.edits(&joined, &theirs)?;
                edits.retain(|edit| conflicts.contains(&edit.path));
                repository.commit(
                    &repository.edited(&joined, &edits)?,
                    &[saved, &theirs],
                    "Keep the changes made by hand\n",
                )
            }
        }
    }
}
