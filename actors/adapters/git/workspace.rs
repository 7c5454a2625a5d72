//! A job's folder and its branch. The branch holds all the job's saved work at every instant, so a crash
//! at any step loses nothing.

use std::path::{Path, PathBuf};

use super::{Note, Repository, WorkFolder, job_branch};
use crate::{
    files,
    model::{ErrorCode, Result},
};

/// The name of the file that stands for a required empty folder in a plain batch's commit, since git keeps no empty
/// folder.
pub(super) const EMPTY_FOLDER: &str = ".pi-actors-empty-folder";

/// A job's folder, and the branch that its work is saved to.
#[derive(Clone)]
pub struct Workspace {
    pub folder: WorkFolder,
    pub branch: String,
}

/// A job's work, as a commit on its branch.
#[derive(Clone, Debug, PartialEq)]
pub struct Saved {
    pub commit: String,
    /// The commit that the work builds on.
    pub base: String,
    /// The files that the work changes, from the root.
    pub files: Vec<PathBuf>,
    /// The number of lines added and removed.
    pub lines: u64,
    /// Descriptions of what the job did that no commit can hold. That part of its work is only in the folder.
    pub left_out: Vec<String>,
    /// Whether the job left work in a stash or on another branch.
    pub has_work_aside: bool,
    /// The new ignored files that do not land, and are kept in the branch's history.
    pub ignored_kept: Vec<PathBuf>,
    /// The new ignored files that do not land, and were too large or too many to keep.
    pub ignored_dropped: Vec<PathBuf>,
    /// The folders of build output that the job has made. Nothing in them is its work, unless it is named.
    pub build_folders: Vec<PathBuf>,
    /// Whether a plain batch's job has made commits or repositories. Only their files are its work.
    pub has_own_history: bool,
    /// The id of git's tree object for the whole folder, of which the job's own changes are a part.
    pub(super) whole: String,
}

impl Workspace {
    pub fn repository(&self) -> &Repository {
        &self.folder.repository
    }

    /// The folder's note, if the folder is there and holds this job's work.
    pub fn note(&self) -> Result<Option<Note>> {
        Note::of(&self.folder.path, &self.branch)
    }

    /// The folder that a file of a plain batch's commit stands for, if it stands for an empty one.
    pub fn empty_folder(file: &Path) -> Option<&Path> {
        if file.ends_with(EMPTY_FOLDER) {
            file.parent()
        } else {
            None
        }
    }

    /// The files among these, from the root, that the last save did not take.
    pub fn unsaved_among(&self, mut files: Vec<PathBuf>) -> Result<Vec<PathBuf>> {
        if !files.is_empty() {
            let saved = self.folder.git().index()?;
            files.retain(|file| !saved.contains_key(file) && files::is_file_or_link(&self.folder.path.join(file)));
        }
        Ok(files)
    }

    /// The folder's note. It is an error if there is none.
    pub(super) fn existing_note(&self) -> Result<Note> {
        let gone = || ErrorCode::Io.because(format!("the job's folder {} is gone", self.folder.path.display()));
        self.note()?.ok_or_else(gone)
    }

    /// Moves the job's branch to `head`, protects the note's trees from `git gc`, and then writes the note.
    pub(super) fn advance(&self, note: &Note, whole: &str, head: &str) -> Result<()> {
        let mut changes =
            self.folder
                .protecting_refs(&[("base", &note.base), ("given", &note.given), ("whole", whole)]);
        changes.extend(job_branch::ref_changes_for(&self.branch, &note.base, head));
        self.repository().change_refs(&changes)?;
        note.write(&self.folder.path)
    }
}

/// A path as a note keeps it.
pub(super) fn note_path(path: &Path) -> String {
    path.to_string_lossy().into_owned()
}
