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

    /// Runs `git update-ref` once. The inner error is git's refusal. A *receipt* is a file of ours that exists while
    /// the call runs. It stays behind if git is killed, and so shows that git's locks may be stale.
    fn update_refs(&self, changes: &[RefChange<'_>]) -> Result<Result<()>> {
        let receipt = self.lock_path(&format!("updating-{:016x}", fastrand::u64(..)))?;
        let _in_use = Lock::wait_for(&receipt)?;
        let mut command = self.git.command(["update-ref", "-m", "pi-actors"]);
        let output = if let [RefChange::Set { name, to, from }] = changes {
            command.args([name, *to]).args(from);
            self.git.output(command)?
        } else {
            command.arg("--stdin");
            let lines: String = changes.iter().map(RefChange::to_line).collect();
            self.git.output(with_stdin(command, lines.as_bytes())?)?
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
        let mut suspects = Vec::new();
        for change in changes {
            suspects.push(self.common.join(format!("{}.lock", change.name())));
        }
        for name in SHARED_LOCKS {
            let lock = self.common.join(name);
            if receipts.iter().any(|receipt| was_made_just_after(&lock, receipt)) {
                suspects.push(lock);
            }
        }
        remove_locks_that_stay(suspects)?;

        if !SHARED_LOCKS.iter().any(|name| self.common.join(name).exists()) {
            for receipt in &receipts {
                let _ = fs::remove_file(receipt);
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

/// Whether a lock was made so soon after a receipt that the receipt's git may have made it.
fn was_made_just_after(lock: &Path, receipt: &Path) -> bool {
    if let Some(locked_at) = modified_at(lock)
        && let Some(begun_at) = modified_at(receipt)
        && let Ok(delay) = locked_at.duration_since(begun_at)
    {
        delay < 5 * STALE_AFTER
    } else {
        false
    }
}

/// Waits until the youngest of these locks counts as abandoned, and removes those that are still the same files.
fn remove_locks_that_stay(locks: Vec<PathBuf>) -> Result<()> {
    let mut found = Vec::new();
    let mut wait = Duration::ZERO;
    for lock in locks {
        if let Some(seen) = identity(&lock) {
            let age = seen.modified_at.elapsed().unwrap_or_default();
            wait = wait.max(STALE_AFTER.saturating_sub(age));
            found.push((lock, seen));
        }
    }
    std::thread::sleep(wait);

    for (lock, seen) in found {
        if identity(&lock) == Some(seen) {
            tracing::info!("removing {}, which a killed git left", lock.display());
            fs::remove_file(&lock).cannot("remove", &lock)?;
        }
    }
    Ok(())
}

fn modified_at(file: &Path) -> Option<SystemTime> {
    file.metadata().ok()?.modified().ok()
}

/// What tells a file from a later one of the same name.
#[derive(PartialEq)]
struct FileIdentity {
    inode: u64,
    modified_at: SystemTime,
}

fn identity(file: &Path) -> Option<FileIdentity> {
    Some(FileIdentity {
        inode: file.metadata().ok()?.ino(),
        modified_at: modified_at(file)?,
    })
}
