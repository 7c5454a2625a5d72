//! Keeps the commits that a person has put on a job's branch.

use super::{Workspace, linked::WORKER_EMAIL, note::Note, workspace::OUR_SUBJECTS};
use crate::model::Result;

impl Workspace {
    /// The branch's head, if that is not `known` and is no commit of ours or of a worker's.
    pub(super) fn head_by_hand(&self, known: &str) -> Result<Option<String>> {
        let Some(head) = self.repository().branch(&self.branch)?.filter(|head| head != known) else {
            return Ok(None);
        };
        let subject = self.repository().subject(&head)?;
        let is_ours = OUR_SUBJECTS.iter().any(|ours| subject.starts_with(ours))
            || self.repository().described(&head, "%ce")? == WORKER_EMAIL
            || self.repository().is_ancestor(&head, known)?;
        Ok((!is_ours).then_some(head))
    }

    /// Whether the branch has changes that the folder lacks.
    pub(crate) fn is_mended(&self, note: &Note) -> Result<bool> {
        Ok(self.head_by_hand(&note.head)?.is_some())
    }

    /// Where the branch goes for a save. Where the two have changed the same lines, the person's file counts.
    pub(super) fn with_changes_by_hand(&self, saved: &str) -> Result<String> {
        let repository = self.repository();
        match self.head_by_hand(saved)? {
            None => Ok(saved.to_owned()),
            Some(theirs) if repository.is_ancestor(saved, &theirs)? => Ok(theirs),
            Some(theirs) => {
                let (joined, conflicts) = repository.join(saved, &theirs)?;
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
