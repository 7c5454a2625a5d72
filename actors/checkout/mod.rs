//! The user's checkout under a plain batch: saved before the batch begins, looked at after each attempt, and put back
//! by `undo`.
//!
//! Only what no commit holds is copied. The copies and a journal of every change lie in the state folder, so nothing
//! of the user's, such as `.env`, enters their repository.

mod authors;
mod history;
mod journal;
mod left_by_checks;
mod look;
mod patch;
mod put_back;
mod removed;
mod undo;
mod version;

use std::{
    path::{Path, PathBuf},
    sync::{Arc, Mutex, MutexGuard, TryLockError},
    time::Duration,
};

pub use patch::Patch;
pub(crate) use put_back::PutBack;
pub use undo::Undone;
pub(crate) use undo::undo;

use crate::{
    adapters::{
        files,
        git::{Git, Supervision, root_of},
        store::Store,
    },
    model::{BatchId, Error, IoContext, Result},
    plan::Settings,
};
use journal::Journal;

/// Cheap to clone. All of it blocks.
#[derive(Clone)]
pub(crate) struct SavedCheckout {
    folder: PathBuf,
    project: PathBuf,
    home: PathBuf,
    state: PathBuf,
    /// Read at its first use.
    journal: Arc<Mutex<Option<Journal>>>,
}

/// A folder that is saved.
pub(crate) struct Entered {
    pub root: PathBuf,
    /// The user's repositories in it, and the one around it.
    pub repositories: Vec<PathBuf>,
    /// What was too large to save, in words.
    pub warnings: Vec<String>,
}

impl SavedCheckout {
    pub(crate) fn of(settings: &Settings, batch: &BatchId) -> Self {
        let state = settings.state_dir();
        Self {
            folder: state.saved_checkouts().join(batch.as_str()),
            project: settings.project.clone(),
            home: files::real(&settings.path("~")),
            state: state.0,
            journal: Arc::default(),
        }
    }

    /// What a job in this folder shares with its neighbours: its whole checkout, since builds reach across it. A
    /// repository that holds the home folder is one of dotfiles, and not the project's.
    pub(crate) fn writable_for(&self, cwd: &Path) -> PathBuf {
        let cwd = files::real(cwd);
        let folder = if cwd.starts_with(&self.project) { &self.project } else { &cwd };
        root_of(folder).filter(|root| !self.home.starts_with(root)).unwrap_or(folder).to_owned()
    }

    /// Before a job works in the folder: saves it, or at this owner's first job there, what has changed since.
    pub(crate) fn enter(&self, cwd: &Path, git: &Supervision) -> Result<Entered> {
        let root = self.writable_for(cwd);
        self.with_journal(git, |journal| {
            let warnings = if journal.has_looked_at(&root) { Vec::new() } else { journal.look(&root, git)? };
            let around = Git::around(&root, git).map(|git| git.root);
            let repositories =
                journal.repositories_in(&root).into_iter().chain(around).collect::<std::collections::BTreeSet<_>>();
            Ok(Entered { root, repositories: repositories.into_iter().collect(), warnings })
        })
    }

    /// After an attempt. Of those that end together, one look serves all.
    pub(crate) fn look(&self, root: &Path, git: &Supervision) -> Result<()> {
        let asked = std::time::Instant::now();
        self.with_journal(git, |journal| match journal.looked_since(root, asked) {
            true => Ok(()),
            false => journal.look(root, git).map(drop),
        })
    }

    /// Says in the batch's status what its jobs removed of the user's work, and what their checks left. The caller owns
    /// the batch, and has committed all that it knows.
    pub(crate) fn note_side_effects(&self, store: &Store, batch: &BatchId) -> Result<()> {
        let journal = Journal::read(&self.folder, &self.state)?;
        removed::update_status(self, &journal, store, batch, &[])?;
        left_by_checks::note(self, &journal, store, batch)
    }

    /// Nothing is saved until a job of the batch has begun here.
    pub(crate) fn exists(&self) -> Result<bool> {
        Ok(!Journal::read(&self.folder, &self.state)?.roots.is_empty())
    }

    /// For a project that has moved. The caller owns the batch.
    pub(crate) fn rewrite_paths(&self, rewrite: impl Fn(&str) -> String) -> Result<()> {
        let file = self.folder.join(journal::FILE);
        let Some(text) = files::if_present(std::fs::read(&file)).cannot("read", &file)? else { return Ok(()) };
        files::keep(&file, &rewrite(&String::from_utf8_lossy(&text)))
    }

    pub(crate) fn remove(&self) -> Result<()> {
        files::remove(&self.folder)
    }

    fn with_journal<T>(&self, git: &Supervision, work: impl FnOnce(&mut Journal) -> Result<T>) -> Result<T> {
        let mut held = self.take_turn(git)?;
        // One that failed halfway is read again.
        let mut journal = held.take().map_or_else(|| Journal::read(&self.folder, &self.state), Ok)?;
        let done = work(&mut journal)?;
        *held = Some(journal);
        Ok(done)
    }

    /// Another job's git may hang, and this one may be stopped meanwhile.
    fn take_turn(&self, git: &Supervision) -> Result<MutexGuard<'_, Option<Journal>>> {
        let mut stopped = None;
        loop {
            match self.journal.try_lock() {
                Ok(journal) => return Ok(journal),
                Err(TryLockError::Poisoned(journal)) => return Ok(journal.into_inner()),
                Err(TryLockError::WouldBlock) if git.is_over(&mut stopped) => return Err(Error::stopped()),
                Err(TryLockError::WouldBlock) => std::thread::sleep(Duration::from_millis(2)),
            }
        }
    }
}
