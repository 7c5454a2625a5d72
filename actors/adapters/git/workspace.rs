//! A job's worktree and branch. The branch holds all the job's saved work at every instant, so a crash at any step
//! loses nothing.

use std::{fs, path::PathBuf};

use serde::{Deserialize, Serialize};

use super::{Worktree, worktree::Ignored};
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
    /// What git ignored when the job began, and when that was. It stays out even if the job changes `.gitignore`.
    ignored: Ignored,
    /// While the job's acceptance commands run: the whole tree to go back to.
    before_checks: Option<String>,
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
        let (given, ignored) = (self.worktree.tree(&Ignored::default())?, self.worktree.ignored()?);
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
        self.advance(Note {
            branch: self.branch.clone(),
            base: tip.to_owned(),
            given,
            head,
            ignored,
            before_checks: None,
        })?;
        Ok(carried)
    }

    /// Commits what the job has made of the worktree, whatever it did with git meanwhile.
    pub(crate) fn save(&self) -> Result<Saved> {
        let repository = &self.worktree.repository;
        let mut note = self
            .note()
            .ok_or_else(|| ErrorCode::Io.because(format!("the worktree {} is gone", self.worktree.path.display())))?;
        // What does not count as the job's work, but may be someone's, goes into the branch's history all the same.
        let mut aside = self.commits_left_behind(&note)?.into_iter().collect::<Vec<_>>();
        if let Some(before) = note.before_checks.take() {
            aside.push(self.work(&note, &self.worktree.tree(&note.ignored)?)?);
            self.worktree.private().run(["read-tree", "--reset", "-u", &before])?;
        }
        let whole = self.worktree.tree(&note.ignored)?;
        let tree = self.work(&note, &whole)?;
        for aside in aside.iter().filter(|aside| **aside != tree) {
            note.head = repository.commit(aside, &[&note.head], "Keep what the worktree no longer holds\n")?;
        }
        if !repository.edits(&note.head, &tree)?.is_empty() {
            note.head = repository.commit(&tree, &[&note.head], "Save the job's work\n")?;
        }
        let ((files, lines), commit) = (repository.difference(&note.base, &tree)?, note.head.clone());
        self.advance(note)?;
        Ok(Saved { commit, files, lines, whole })
    }

    /// The base with the job's doing, and nothing else of the whole tree.
    fn work(&self, note: &Note, whole: &str) -> Result<String> {
        let repository = &self.worktree.repository;
        repository.edited(&note.base, &repository.edits(&note.given, whole)?)
    }

    /// The work so far as a commit, if the job has begun. Its worker may be running: nothing that it sees changes.
    #[cfg(feature = "temporal")]
    pub(crate) fn snapshot(&self) -> Result<Option<String>> {
        let Some(note) = self.note() else { return Ok(None) };
        let whole = self.worktree.tree_in_passing(&note.ignored)?;
        // Read again, since its checks may have begun to write meanwhile.
        let whole = note.before_checks.clone().or_else(|| self.note()?.before_checks).unwrap_or(whole);
        self.worktree
            .repository
            .commit(&self.work(&note, &whole)?, &[&note.head], "Save the job's work so far\n")
            .map(Some)
    }

    /// The tree of what the worker committed on its branch, if it then went elsewhere.
    fn commits_left_behind(&self, note: &Note) -> Result<Option<String>> {
        let (repository, here) = (&self.worktree.repository, self.worktree.git().line(["rev-parse", "HEAD"]).ok());
        let Some(left) = repository.branch(&self.branch).filter(|tip| *tip != note.head && Some(tip) != here.as_ref())
        else {
            return Ok(None);
        };
        let edits = repository.edits(&note.base, &left)?;
        repository.edited(&note.base, edits.iter().filter(|edit| !self.worktree.is_copied(&edit.path))).map(Some)
    }

    /// What changes from here to the next save is the output of the job's checks, and that save undoes it.
    pub(crate) fn begin_checks(&self, saved: &Saved) -> Result<()> {
        self.note().map_or(Ok(()), |note| self.keep(&Note { before_checks: Some(saved.whole.clone()), ..note }))
    }

    /// Before a worker goes on here: a crash may have come while the checks ran.
    pub(crate) fn finish_checks_cut_short(&self) -> Result<()> {
        if self.note().is_some_and(|note| note.before_checks.is_some()) { self.save().map(drop) } else { Ok(()) }
    }

    /// The same undoing, when no one else can have touched the worktree meanwhile.
    pub(crate) fn end_checks(&self) -> Result<()> {
        let Some(mut note) = self.note() else { return Ok(()) };
        let Some(before) = note.before_checks.take() else { return Ok(()) };
        self.worktree.tree(&note.ignored)?;
        self.worktree.private().run(["read-tree", "--reset", "-u", &before])?;
        self.keep(&note)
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
