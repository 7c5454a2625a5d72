//! Makes the paths that people write absolute, and finds the checkout that a folder belongs to.

use std::{
    ffi::OsString,
    path::{Path, PathBuf},
};

use super::Settings;
use crate::{
    adapters::files,
    model::{ErrorCode, Result},
};

impl Settings {
    /// Makes a path from a plan or a settings file absolute. It starts from the project folder, or from the home folder
    /// with `~`.
    pub(crate) fn path(&self, written: impl AsRef<Path>) -> PathBuf {
        self.path_from(&self.project, written)
    }

    /// Makes a written path absolute as `path` does, but a relative one starts from `folder`.
    pub(crate) fn path_from(&self, folder: &Path, written: impl AsRef<Path>) -> PathBuf {
        let written = written.as_ref();
        if let Ok(rest) = written.strip_prefix("~")
            && let Some(home) = self.home_folder()
        {
            return home.join(rest);
        }
        folder.join(written)
    }

    /// The home folder that the settings' environment names, or else this process's.
    fn home_folder(&self) -> Option<PathBuf> {
        let named = self.environment.get(&OsString::from("HOME"));
        named.map(PathBuf::from).or_else(std::env::home_dir)
    }

    /// Makes a written path absolute as `path` does, and lets it start with a `$VARIABLE`. Returns `None` if that
    /// variable is not set.
    pub(crate) fn path_with_variable(&self, written: &str) -> Option<PathBuf> {
        let Some(named) = written.strip_prefix('$') else {
            return Some(self.path(written));
        };
        let (name, rest) = named.split_once('/').unwrap_or((named, ""));
        let start = self
            .environment
            .get(&OsString::from(name))
            .filter(|value| !value.is_empty())?;
        Some(self.path(start).join(rest).components().collect())
    }

    /// The checkout that a job in this folder belongs to: the root of its repository, since builds reach across that. A
    /// repository that holds the home folder is one of dotfiles, and does not count.
    pub(crate) fn checkout_for(&self, cwd: &Path) -> PathBuf {
        let cwd = files::real(cwd);
        let home = files::real(&self.path("~"));
        let folder = if cwd.starts_with(&self.project) {
            &self.project
        } else {
            &cwd
        };
        crate::adapters::git::root_of(folder)
            .filter(|root| !home.starts_with(root))
            .unwrap_or(folder)
            .to_owned()
    }

    /// Refuses a folder that is or holds the home folder. A job works on all of its project's folder, which must
    /// therefore not hold all that the user has.
    pub(crate) fn refuse_the_home_folder(&self, folder: &Path) -> Result<()> {
        if files::real(&self.path("~")).starts_with(folder) {
            return Err(ErrorCode::Preflight.because(format!(
                "{} is or holds your home folder, so it cannot be a project; work in a project's own folder",
                folder.display()
            )));
        }
        Ok(())
    }
}
