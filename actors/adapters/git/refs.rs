//! Moves the project's refs, and clears the locks that a git of ours left when it was killed.

use std::{
    fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use super::{Repository, with_input};
use crate::{
    lock::Lock,
    model::{IoContext, Result},
};

/// git holds a ref's lock for milliseconds, and gives up on one that is held for a tenth of a second.
const STALE: Duration = Duration::from_secs(2);
/// The locks of all refs at once. The user's own `git gc` can hold these for long.
const SHARED_LOCKS: [&str; 2] = ["packed-refs.lock", "reftable/tables.list.lock"];

pub(super) enum RefChange<'a> {
    /// With a third, only if the ref still stands there.
    Set(String, &'a str, Option<&'a str>),
    Create(String, &'a str),
    Delete(String),
}

impl RefChange<'_> {
    pub(super) fn branch<'a>(name: &str, to: &'a str) -> RefChange<'a> {
        RefChange::Set(format!("refs/heads/{name}"), to, None)
    }

    fn name(&self) -> &str {
        let (Self::Set(name, ..) | Self::Create(name, _) | Self::Delete(name)) = self;
        name
    }

    fn order(&self) -> String {
        match self {
            Self::Set(name, to, None) => format!("update {name} {to}\n"),
            Self::Set(name, to, Some(from)) => format!("update {name} {to} {from}\n"),
            Self::Create(name, at) => format!("create {name} {at}\n"),
            Self::Delete(name) => format!("delete {name}\n"),
        }
    }
}

impl Repository {
    /// With `from`, only if the branch is still there.
    pub fn move_branch(&self, name: &str, to: &str, from: Option<&str>) -> Result<()> {
        self.change_refs(&[RefChange::Set(format!("refs/heads/{name}"), to, from)])
    }

    pub fn set_ref(&self, name: &str, commit: &str) -> Result<()> {
        self.change_refs(&[RefChange::Set(name.to_owned(), commit, None)])
    }

    pub fn create_branch(&self, name: &str, at: &str) -> Result<()> {
        self.change_refs(&[RefChange::Create(format!("refs/heads/{name}"), at)])
    }

    /// Each ref whose name is this or lies under it, with its object.
    pub fn refs_under(&self, name: &str) -> Result<Vec<(String, String)>> {
        let listed = self
            .git
            .line(["for-each-ref", "--format=%(refname) %(objectname)", name])?;
        Ok(listed
            .lines()
            .filter_map(|entry| entry.split_once(' '))
            .map(|(name, id)| (name.into(), id.into()))
            .collect())
    }

    pub fn delete_refs_under(&self, folder: &str) -> Result<()> {
        let listed = self.refs_under(folder)?.into_iter();
        self.change_refs(&listed.map(|(name, _)| RefChange::Delete(name)).collect::<Vec<_>>())
    }

    /// All of them, or none. The caller owns these refs.
    pub(super) fn change_refs(&self, changes: &[RefChange<'_>]) -> Result<()> {
        if changes.is_empty() {
            return Ok(());
        }
        self.update_refs(changes)?.or_else(|_| {
            self.clear_stale_locks(changes)?;
            self.update_refs(changes)?
        })
    }

    /// The inner error is git's refusal. A receipt stays behind unless git lived to remove its locks.
    fn update_refs(&self, changes: &[RefChange<'_>]) -> Result<Result<()>> {
        let receipt = self.lock_path(&format!("updating-{:016x}", fastrand::u64(..)))?;
        let _in_use = Lock::wait_for(&receipt)?;
        let mut command = self.git.command(["update-ref", "-m", "pi-actors"]);
        let output = if let [RefChange::Set(name, to, from)] = changes {
            command.args([name, *to]).args(from);
            self.git.output(command)?
        } else {
            command.arg("--stdin");
            self.git.output(with_input(
                command,
                changes.iter().map(RefChange::order).collect::<String>().as_bytes(),
            )?)?
        };
        let _ = fs::remove_file(&receipt);
        Ok(if output.status.success() {
            Ok(())
        } else {
            Err(self.git.failure("git update-ref", &output))
        })
    }

    /// A lock of one of our own refs is stale if it stays. A shared one must also be as old as a receipt.
    fn clear_stale_locks(&self, changes: &[RefChange<'_>]) -> Result<()> {
        let _one_at_a_time = Lock::wait_for(&self.lock_path("stale-locks")?)?;
        let receipts = self.receipts_of_the_killed();
        let is_ours = |lock: &PathBuf| {
            let since = |receipt: &PathBuf| made(lock)?.duration_since(made(receipt)?).ok();
            receipts.iter().filter_map(since).any(|since| since < 5 * STALE)
        };
        let shared = SHARED_LOCKS.iter().map(|name| self.common.join(name)).filter(is_ours);
        let own = changes
            .iter()
            .map(|change| self.common.join(format!("{}.lock", change.name())));
        let found: Vec<_> = own
            .chain(shared)
            .filter_map(|lock| Some((identity(&lock)?, lock)))
            .collect();
        let youngest = found
            .iter()
            .filter_map(|(_, lock)| Some(made(lock)?.elapsed().unwrap_or_default()))
            .min();
        std::thread::sleep(youngest.map_or(Duration::ZERO, |age| STALE.saturating_sub(age)));
        for (_, lock) in found.iter().filter(|(seen, lock)| identity(lock) == Some(*seen)) {
            tracing::info!("removing {}, which a killed git left", lock.display());
            fs::remove_file(lock).cannot("remove", lock)?;
        }
        if !SHARED_LOCKS.iter().any(|name| self.common.join(name).exists()) {
            for receipt in receipts.iter() {
                drop(fs::remove_file(receipt));
            }
        }
        Ok(())
    }

    fn receipts_of_the_killed(&self) -> Vec<PathBuf> {
        let files = self.common.join("pi-actors").read_dir().into_iter().flatten().flatten();
        let receipts = files.filter(|file| file.file_name().to_string_lossy().starts_with("updating-"));
        receipts
            .map(|file| file.path())
            .filter(|receipt| !Lock::is_held(receipt))
            .collect()
    }
}

fn made(file: &Path) -> Option<SystemTime> {
    file.metadata().ok()?.modified().ok()
}

fn identity(file: &Path) -> Option<(u64, SystemTime)> {
    Some((file.metadata().ok()?.ino(), made(file)?))
}
