//! The record that is kept beside a job's folder, from the moment that the folder is ready for the job.

use std::{
    collections::BTreeSet,
    fs,
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};

use crate::{
    files,
    model::{ErrorCode, IoContext, Result},
};

/// The record of whose work a folder holds, what that builds on, and how much of it is saved.
#[derive(Clone, Serialize, Deserialize)]
pub struct Note {
    pub branch: String,
    /// The commit that the job builds on: one of the integration branch, or one of how the user's checkout stood.
    pub base: String,
    /// The id of git's tree object with all that is not the job's doing: the base, and the output of `setup`.
    pub(super) given: String,
    /// The commit that the job's own repository began at, if that is not the base.
    pub(super) start: Option<String>,
    /// Our last commit on the branch.
    pub(super) head: String,
    /// What the folder was given beside the base.
    #[serde(rename = "ignored")]
    pub provided: ProvidedFiles,
    /// The whole tree to go back to, for as long as the job's acceptance commands run.
    pub(super) before_checks: Option<String>,
    /// The files in ignored places that pi's `write` or `edit` was used on.
    #[serde(default)]
    pub(super) written: BTreeSet<String>,
    /// The new files that git ignores, and that the last save took for the job's work.
    #[serde(default)]
    pub(super) ignored_work: BTreeSet<String>,
    /// The files that git ignores, and that are saved because the contract requires them.
    #[serde(default)]
    pub(super) required: BTreeSet<String>,
    /// The required folders that were empty at the last save.
    #[serde(default)]
    pub(super) empty_folders: Vec<PathBuf>,
    /// The ids of what the job left behind and the branch's history has already: commits of the job's own repository,
    /// and trees with ignored files.
    #[serde(default)]
    pub(super) kept: BTreeSet<String>,
    #[serde(default)]
    pub saving: SaveState,
}

/// Whether the branch has all of the folder's work.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SaveState {
    /// The folder may have changed since the last save.
    #[default]
    Due,
    Done,
    /// A save was tried, and some or all of the work is only in the folder.
    Failed,
}

/// What a folder has been given beside the files of its base, and how a job sees it. Paths start from its root.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ProvidedFiles {
    /// The ignored files and folders that the folder got. They stay out of the job's work even if it changes
    /// `.gitignore`.
    pub paths: BTreeSet<String>,
    /// The paths that the folder never has a copy of, such as the state folder. What a job puts there is dropped.
    pub left_out: BTreeSet<PathBuf>,
    /// The folder that has the large ones among `paths`. A job sees it under its own folder, through an overlay.
    pub layer: Option<PathBuf>,
    /// The path at which a job finds the user's checkout, if its folder is mounted in that one's place.
    pub aside: Option<PathBuf>,
    /// The folder that the ignored files came from, if `queue.prepare` made them.
    pub prepared: Option<PathBuf>,
    /// The user's repositories whose objects a plain batch's folder borrows. The checkout's own is the empty path.
    pub repositories: Vec<PathBuf>,
}

impl ProvidedFiles {
    /// Whether the file is one of `paths`, or lies in one.
    pub fn covers(&self, file: &Path) -> bool {
        file.ancestors()
            .any(|path| self.paths.contains(&*path.to_string_lossy()))
    }

    pub(super) fn layer_has(&self, file: &Path) -> bool {
        self.layer
            .as_ref()
            .is_some_and(|layer| files::is_file_or_link(&layer.join(file)))
    }
}

impl Note {
    fn path(folder: &Path) -> PathBuf {
        folder.with_extension("json")
    }

    /// The folder's note, if the folder is there and holds this branch's work.
    pub fn of(folder: &Path, branch: &str) -> Result<Option<Self>> {
        Ok(Self::read(folder)?.filter(|note| note.branch == branch && folder.is_dir()))
    }

    pub(super) fn read(folder: &Path) -> Result<Option<Self>> {
        let path = Self::path(folder);
        let Some(text) = files::if_present(fs::read(&path)).cannot("read", &path)? else {
            return Ok(None);
        };
        let damaged = |cause| {
            ErrorCode::Io.because(format!(
                "{} is damaged ({cause}); copy what you need out of {}, and remove the file",
                path.display(),
                folder.display()
            ))
        };
        serde_json::from_slice(&text).map(Some).map_err(damaged)
    }

    pub(super) fn write(&self, folder: &Path) -> Result<()> {
        files::replace_json(&Self::path(folder), self)
    }

    /// Removes a folder's note, which declares that the folder holds nothing that needs saving.
    pub fn remove(folder: &Path) -> Result<()> {
        files::remove(&Self::path(folder))
    }

    /// The commit of the job's own repository that its work began from, if it has a repository.
    pub fn base_for_commands(&self, repository: &super::Repository) -> Option<String> {
        if repository.is_private {
            self.start.clone()
        } else {
            Some(self.base.clone())
        }
    }

    /// The commit that the job's own repository began at.
    pub(super) fn start(&self) -> &str {
        self.start.as_ref().unwrap_or(&self.base)
    }
}
