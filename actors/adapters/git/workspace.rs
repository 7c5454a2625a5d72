//! A job's worktree and branch. The branch holds all the job's saved work at every instant, so a crash at any step
//! loses nothing.

use std::{fs, path::PathBuf};

use serde::{Deserialize, Serialize};

use super::Worktree;
use crate::{
    adapters::files,
    model::{ErrorCode, IoContext, Result},
};

#[derive(Clone)]
pub(crate) struct Workspace {
    pub worktree: Worktree,
    pub branch: String,
}

/// Kept beside a worktree from the moment that it is ready for its job.
#[derive(Serialize, Deserialize)]
struct Note {
    branch: String,
    /// The commit of the integration branch that the job builds on.
    base: String,
    /// The tree with all that is not the job's doing: the base, and the output of `setup`.
    given: String,
    /// Our last commit on the branch.
    head: String,
}

/// A job's work, as a commit on its branch.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Saved {
    pub commit: String,
    /// From the root.
    pub files: Vec<PathBuf>,
    pub lines: u64,
    /// The worktree's whole tree.
    whole: String,
}

impl Workspace {
    fn note(&self) -> Option<Note> {
        let note: Note = serde_json::from_slice(&fs::read(self.worktree.beside("json")).ok()?).ok()?;
        (note.branch == self.branch && self.worktree.path.is_dir()).then_some(note)
    }

    fn keep(&self, note: &Note) -> Result<()> {
        files::replace_json(&self.worktree.beside("json"), note)
    }

    /// The commit that the job's work here builds on, if it has worked here.
    pub(crate) fn base(&self) -> Option<String> {
        self.note().map(|note| note.base)
    }

    /// Saves the job's work, if it has any here, and makes the worktree hold `tip` alone.
    pub(crate) fn clear(&self, tip: &str) -> Result<()> {
        if self.note().is_some() {
            self.save()?;
        }
        self.abandon()?;
        self.worktree.reset(tip)
    }

    /// From here on the worktree holds nothing that needs saving.
    pub(crate) fn abandon(&self) -> Result<()> {
        let note = self.worktree.beside("json");
        files::if_present(fs::remove_file(&note)).map(drop).cannot("remove", &note)
    }

    /// After `clear` and the set-up: puts the job's earlier work on top. If there was some, returns its commit and the
    /// files in which it conflicts; those keep the tip's version.
    pub(crate) fn furnish(&self, tip: &str) -> Result<Option<(String, Vec<PathBuf>)>> {
        let (repository, private) = (&self.worktree.repository, self.worktree.private());
        private.run(["read-tree", "--reset", tip])?;
        let given = self.worktree.tree()?;
        let (mut head, mut carried) = (tip.to_owned(), None);
        if let Some(earlier) = repository.branch(&self.branch).filter(|earlier| !repository.is_ancestor(earlier, tip)) {
            let (joined, conflicts) = repository.join(tip, &earlier)?;
            let mut edits = repository.edits(tip, &joined)?;
            edits.retain(|edit| !conflicts.iter().any(|conflict| edit.path.starts_with(conflict)));
            private.run(["read-tree", "--reset", "-u", &repository.edited(&given, &edits)?])?;
            head = repository.commit(
                &repository.edited(tip, &edits)?,
                &[tip, &earlier],
                "Carry the job's work over to the new tip\n",
            )?;
            carried = Some((earlier, conflicts));
        }
        self.advance(Note { branch: self.branch.clone(), base: tip.to_owned(), given, head })?;
        Ok(carried)
    }

    /// Commits what the job has made of the worktree, whatever it did with git meanwhile.
    pub(crate) fn save(&self) -> Result<Saved> {
        let repository = &self.worktree.repository;
        let mut note = self
            .note()
            .ok_or_else(|| ErrorCode::Io.because(format!("the worktree {} is gone", self.worktree.path.display())))?;
        let whole = self.worktree.tree()?;
        let tree = repository.edited(&note.base, &repository.edits(&note.given, &whole)?)?;
        if !repository.edits(&note.head, &tree)?.is_empty() {
            note.head = repository.commit(&tree, &[&note.head], "Save the job's work\n")?;
        }
        let ((files, lines), commit) = (repository.difference(&note.base, &tree)?, note.head.clone());
        self.advance(note)?;
        Ok(Saved { commit, files, lines, whole })
    }

    /// What has changed since the save is the output of the job's checks, and not its work.
    pub(crate) fn undo_changes_since(&self, saved: &Saved) -> Result<()> {
        self.worktree.tree()?;
        self.worktree.private().run(["read-tree", "--reset", "-u", &saved.whole]).map(drop)
    }

    fn advance(&self, note: Note) -> Result<()> {
        self.worktree.repository.move_branch(&self.branch, &note.head, None)?;
        self.keep(&note)?;
        // For the worker's own use of git. We rely on neither, so a worktree that it broke is no error.
        let git = self.worktree.git();
        let _ = git
            .run(["symbolic-ref", "HEAD", &format!("refs/heads/{}", self.branch)])
            .and_then(|_| git.run(["reset", "--quiet"]));
        Ok(())
    }
}
