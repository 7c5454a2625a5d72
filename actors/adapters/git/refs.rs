//! Moves the project's refs, and clears the locks that a git of ours left when it was killed.

use std::{
    fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use super::{Repository, with_stdin};
use crate::{
    lock::Lock,
    model::{IoContext, Result},
};

/// The age at which a ref's lock counts as abandoned. git holds one for milliseconds, and gives up on one that is held
/// for a tenth of a second.
const STALE_AFTER: Duration = Duration::from_secs(2);
/// The locks of all refs at once. The user's own `git gc` can hold these for long.
const SHARED_LOCKS: [&str; 2] = ["packed-refs.lock", "reftable/tables.list.lock"];

/// One step of a `git update-ref` transaction.
pub(super) enum RefChange<'a> {
    /// Moves or makes a ref. With `from`, git refuses unless the ref still stands there.
    Set {
        name: String,
        to: &'a str,
        from: Option<&'a str>,
    },
    /// Makes a ref, which must not exist yet.
    Create {
        name: String,
        at: &'a str,
    },
    Delete(String),
}

impl RefChange<'_> {
    /// The change that puts a ref at an object, wherever it stands now.
    pub(super) fn set(name: String, to: &str) -> RefChange<'_> {
        RefChange::Set { name, to, from: None }
    }

    /// The change that puts a branch at a commit, wherever it stands now.
    pub(super) fn branch<'a>(name: &str, to: &'a str) -> RefChange<'a> {
        RefChange::set(format!("refs/heads/{name}"), to)
    }

    fn name(&self) -> &str {
        let (Self::Set { name, .. } | Self::Create { name, .. } | Self::Delete(name)) = self;
        name
    }

    /// The change as a line for `git update-ref --stdin`.
    fn to_line(&self) -> String {
        match self {
            Self::Set { name, to, from: None } => format!("update {name} {to}\n"),
            Self::Set {
                name,
                to,
                from: Some(from),
            } => format!("update {name} {to} {from}\n"),
            Self::Create { name, at } => format!("create {name} {at}\n"),
            Self::Delete(name) => format!("delete {name}\n"),
        }
    }
}

impl Repository {
    /// Moves a branch to `to`. If `from` is given, git refuses unless the branch still stands there.
    pub fn move_branch(&self, name: &str, to: &str, from: Option<&str>) -> Result<()> {
        let name = format!("refs/heads/{name}");
        self.change_refs(&[RefChange::Set { name, to, from }])
    }

    pub fn set_ref(&self, name: &str, commit: &str) -> Result<()> {
        self.change_refs(&[RefChange::set(name.to_owned(), commit)])
    }

    pub fn create_branch(&self, name: &str, at: &str) -> Result<()> {
        let name = format!("refs/heads/{name}");
        self.change_refs(&[RefChange::Create { name, at }])
    }

    /// Lists each ref whose name is this or lies under it, with its object.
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

    /// Makes all of the changes, or none. The caller owns these refs.
    pub(super) fn change_refs(&self, changes: &[RefChange<'_>]) -> Result<()> {
        if changes.is_empty() {
            return Ok(());
        }
        if self.update_refs(changes)?.is_ok() {
            return Ok(());
        }
        self.clear_stale_locks(changes)?;
        self.update_refs(changes)?
    }

    /// Runs `git update-ref` once. The inner error is git's refusal. A receipt file stays behind unless git lived to
    /// remove its locks.
    fn update_refs(&self, changes: &[RefChange<'_>]) -> Result<Result<()>> {
        let receipt = self.lock_path(&format!("updating-{:016x}", fastrand::u64(..)))?;
        let _in_use = Lock::wait_for(&receipt)?;
        let mut command = self.git.command(["update-ref", "-m", "pi-actors"]);
        let output = if let [RefChange::Set { name, to, from }] = changes {
            command.args([name, *to]).args(from);
            self.git.output(command)?
        } else {
            command.arg("--stdin");
            self.git.output(with_stdin(
                command,
                changes.iter().map(RefChange::to_line).collect::<String>().as_bytes(),
            )?)?
        };
        let _ = fs::remove_file(&receipt);
        Ok(if output.status.success() {
            Ok(())
        } else {
            Err(self.git.failure("git update-ref", &output))
        })
    }

    /// Removes the locks that a killed git of ours left. A lock of one of our own refs is stale if it stays. A shared
    /// lock must also have been made just after a receipt.
    fn clear_stale_locks(&self, changes: &[RefChange<'_>]) -> Result<()> {
        let _one_at_a_time = Lock::wait_for(&self.lock_path("stale-locks")?)?;
        let receipts = self.abandoned_receipts();
        let is_ours = |lock: &PathBuf| {
            let since = |receipt: &PathBuf| modified_at(lock)?.duration_since(modified_at(receipt)?).ok();
            receipts.iter().filter_map(since).any(|since| since < 5 * STALE_AFTER)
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
            .filter_map(|(_, lock)| Some(modified_at(lock)?.elapsed().unwrap_or_default()))
            .min();
        std::thread::sleep(youngest.map_or(Duration::ZERO, |age| STALE_AFTER.saturating_sub(age)));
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

    /// The receipts of the `git update-ref` calls that never ended.
    fn abandoned_receipts(&self) -> Vec<PathBuf> {
        let files = crate::files::entries(&self.common.join("pi-actors"));
        let receipts = files.filter(|file| file.file_name().to_string_lossy().starts_with("updating-"));
        receipts
            .map(|file| file.path())
            .filter(|receipt| !Lock::is_held(receipt))
            .collect()
    }
}

fn modified_at(file: &Path) -> Option<SystemTime> {
    file.metadata().ok()?.modified().ok()
}

/// The inode and the time of a file, which tell it from a later one of the same name.
fn identity(file: &Path) -> Option<(u64, SystemTime)> {
    Some((file.metadata().ok()?.ino(), modified_at(file)?))
}
