//! Tracks what a plain batch does to the user's checkout: work is delivered to it, and `undo` takes that out again. A
//! batch that works in place changes it directly, and is followed by looking at it.
//!
//! The journal of every change, the copies that it names and the batch's own repository all lie in the state folder, so
//! nothing of the user's, such as `.env`, enters their repository.

mod delivery;
mod in_place;
mod journal;
mod left_by_checks;
mod look;
mod patch;
mod put_back;
mod removed;
mod travel;
mod undo;
mod upgrade;
mod version;
mod writing;

use std::{
    path::{Path, PathBuf},
    sync::{Arc, Mutex, TryLockError},
};

pub(crate) use delivery::{Delivered, WorkToDeliver};
pub(crate) use in_place::Stage;
use journal::Journal;
pub use patch::Patch;
pub(crate) use put_back::PutBack;
pub use undo::Undone;
pub(crate) use undo::undo;

use crate::{
    adapters::{
        artifacts::StateDir,
        files,
        git::{GitContext, Repository},
        lock::Lock,
        store::Store,
    },
    model::{BatchId, BatchSetup, IoContext, Result},
    settings::Settings,
};

/// What one plain batch has done to the checkout. It is cheap to clone, and its methods block.
#[derive(Clone)]
pub(crate) struct SavedCheckout {
    /// The batch's folder in the state folder, which holds its journal, its copies and its repository.
    folder: PathBuf,
    project: PathBuf,
    /// The state folder.
    state: PathBuf,
    /// The journal, which is read at its first use.
    journal: Arc<Mutex<Option<Journal>>>,
}

impl SavedCheckout {
    pub(crate) fn of(settings: &Settings, batch: &BatchId) -> Self {
        let state = settings.state_dir();
        Self {
            folder: state.saved_checkouts().join(batch.as_str()),
            project: settings.project.clone(),
            state: state.0,
            journal: Arc::default(),
        }
    }

    /// The batch's own repository, which has its jobs' branches.
    pub(crate) fn repository(&self, git: &GitContext) -> Repository {
        Repository::private(&self.folder.join("work.git"), git)
    }

    /// Makes the batch's own repository, or points it to a checkout that has moved. The caller must own the batch.
    pub(crate) fn create_repository(&self, root: &Path, git: &GitContext) -> Result<Repository> {
        Repository::create_private(&self.folder.join("work.git"), root, git)
    }

    /// Takes a shared lock that keeps every batch of the project from delivering, so that a copy of the checkout never
    /// has half of a job's work.
    pub(crate) fn lock_against_deliveries(&self, git: &GitContext) -> Result<Lock> {
        git.wait_for(|| Lock::share(&StateDir(self.state.clone()).checkout_lock()))
    }

    /// Takes the checkout's lock exclusively, as a delivery must, and waits for it if need be.
    fn lock_for_delivery(&self, git: &GitContext) -> Result<Lock> {
        git.wait_for(|| Lock::take_if_unused(&StateDir(self.state.clone()).checkout_lock()))
    }

    /// Recovers the checkout for a new owner of the batch. It takes back a delivery that a kill cut short, and records
    /// the changes of the jobs that were at work in place.
    pub(crate) fn take_over(&self, store: &Store, batch: &BatchId, setup: &BatchSetup, git: &GitContext) -> Result<()> {
        if let Some(plain) = &setup.plain {
            self.create_repository(&plain.root, git)?;
        }
        self.upgrade(store, batch, git)?;
        self.with_journal(git, |journal| {
            if journal.unfinished.is_some() {
                let _alone = self.lock_for_delivery(git)?;
                journal.abandon_delivery()?;
            }
            journal.close_after_crash(git)
        })
    }

    /// Says in the batch's status what its jobs removed of the user's work, and what their checks left. The caller owns
    /// the batch, and has committed all that it knows.
    pub(crate) fn note_side_effects(&self, store: &Store, batch: &BatchId) -> Result<()> {
        let journal = self.read_journal()?;
        removed::update_status(self, &journal, store, batch, &[])?;
        left_by_checks::note(self, &journal, store, batch)
    }

    /// Whether the batch has run in this project. One that was only imported has not.
    pub(crate) fn exists(&self) -> bool {
        self.folder.exists()
    }

    /// Rewrites the paths in the journal after the project has moved. The caller must own the batch.
    pub(crate) fn rewrite_paths(&self, rewrite: impl Fn(&str) -> String) -> Result<()> {
        let file = self.folder.join(journal::FILE);
        let Some(text) = files::if_present(std::fs::read(&file)).cannot("read", &file)? else {
            return Ok(());
        };
        files::write_if_changed(&file, &rewrite(&String::from_utf8_lossy(&text)))
    }

    /// Removes the journal, the copies and the repository, after which the batch cannot be undone.
    pub(crate) fn remove(&self) -> Result<()> {
        files::remove(&self.folder)
    }

    fn read_journal(&self) -> Result<Journal> {
        Journal::read(&self.folder.join(journal::FILE), &self.state)
    }

    /// Runs `work` on the journal, which it locks, and reads first if need be.
    fn with_journal<T>(&self, git: &GitContext, work: impl FnOnce(&mut Journal) -> Result<T>) -> Result<T> {
        // The wait can be interrupted: another job's git may hang while it holds the lock, and this job may be stopped
        // meanwhile.
        let mut held = git.wait_for(|| match self.journal.try_lock() {
            Ok(journal) => Ok(Some(journal)),
            Err(TryLockError::Poisoned(journal)) => Ok(Some(journal.into_inner())),
            Err(TryLockError::WouldBlock) => Ok(None),
        })?;
        // The journal is put back only if `work` succeeds, so after a failure it is read again from its file.
        let mut journal = match held.take() {
            Some(journal) => journal,
            None => self.read_journal()?,
        };
        let done = work(&mut journal)?;
        *held = Some(journal);
        Ok(done)
    }

    /// A path as the user is shown it.
    fn shown(&self, path: &Path) -> String {
        path.strip_prefix(&self.project)
            .unwrap_or(path)
            .to_string_lossy()
            .into_owned()
    }
}
