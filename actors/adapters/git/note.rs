//! What is kept beside a job's folder, from the moment that the folder is ready for the job.

use std::{
    collections::{BTreeSet, HashSet},
    fs,
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};

use super::changed_at;
use crate::{
    adapters::files,
    model::{ErrorCode, IoContext, Result},
};

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Note {
    pub branch: String,
    /// The commit of the integration branch that the job builds on.
    pub base: String,
    /// The tree with all that is not the job's doing: the base, and the output of `setup`.
    pub(super) given: String,
    /// The commit that the job's own repository began at, if that is not the base.
    pub(super) start: Option<String>,
    /// Our last commit on the branch.
    pub(super) head: String,
    /// What git ignored when the job began. It stays out even if the job changes `.gitignore`.
    pub(super) ignored: Ignored,
    /// While the job's acceptance commands run: the whole tree to go back to.
    pub(super) before_checks: Option<String>,
    /// When those commands last ended. What they left in submodules and nested repositories cannot be taken back.
    #[serde(default)]
    pub(super) checked_at: i64,
    /// Files that git ignores, and that are saved because the contract requires them.
    #[serde(default)]
    pub(super) required: HashSet<String>,
    /// The commits of the job's own repository that are in the branch's history already.
    #[serde(default)]
    pub(super) kept: BTreeSet<String>,
    #[serde(default)]
    pub saving: Saving,
}

/// Whether the branch has all of the folder's work.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Saving {
    #[default]
    Due,
    Done,
    /// It was tried, and some or all of the work is only in the folder.
    Failed,
}

/// The files and folders that git ignored at one moment, in wall-clock milliseconds.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Ignored {
    pub paths: HashSet<String>,
    pub at: i64,
}

impl Ignored {
    /// Whether the file was there at that moment, and has not changed.
    pub(super) fn predates(&self, file: &Path) -> bool {
        file.symlink_metadata().is_ok_and(|file| changed_at(&file) <= self.at)
    }

    pub(super) fn covers(&self, root: &Path, file: &Path) -> bool {
        file.ancestors().any(|path| self.paths.contains(path.to_string_lossy().trim_end_matches('/')))
            && self.predates(&root.join(file))
    }
}

impl Note {
    fn path(folder: &Path) -> PathBuf {
        folder.with_extension("json")
    }

    /// The folder's note, if the folder is there and holds this branch's work.
    pub(crate) fn of(folder: &Path, branch: &str) -> Result<Option<Self>> {
        Ok(Self::read(folder)?.filter(|note| note.branch == branch && folder.is_dir()))
    }

    pub(super) fn read(folder: &Path) -> Result<Option<Self>> {
        let path = Self::path(folder);
        let text = files::if_present(fs::read(&path)).cannot("read", &path)?;
        let damaged = |cause| {
            ErrorCode::Io.because(format!(
                "{} is damaged ({cause}); copy what you need out of {}, and remove the file",
                path.display(),
                folder.display()
            ))
        };
        text.map(|text| serde_json::from_slice(&text).map_err(damaged)).transpose()
    }

    pub(super) fn write(&self, folder: &Path) -> Result<()> {
        files::replace_json(&Self::path(folder), self)
    }

    /// From here on the folder holds nothing that needs saving.
    pub(crate) fn remove(folder: &Path) -> Result<()> {
        files::remove(&Self::path(folder))
    }

    pub(super) fn start(&self) -> &str {
        self.start.as_ref().unwrap_or(&self.base)
    }
}
