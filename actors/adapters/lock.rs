//! Ownership, proved by a file lock. The system frees it when the owner dies, however that happens.

use std::{
    fs::{File, TryLockError},
    io,
    os::unix::fs::MetadataExt,
    path::Path,
    time::Duration,
};

use crate::model::{IoContext, Result};

/// A lock on a file, which is held until this value is dropped.
#[derive(Debug)]
pub struct Lock(File);

impl Lock {
    /// Takes the lock, unless it has an owner.
    pub fn take(path: &Path) -> Result<Option<Self>> {
        let take = || {
            let file = open(path)?;
            // Owners hold the lock exclusively and onlookers share it, so only an owner can make this fail.
            while !was_acquired(file.try_lock())? {
                if !was_acquired(file.try_lock_shared())? {
                    return Ok(None);
                }
                file.unlock()?;
                std::thread::sleep(Duration::from_micros(fastrand::u64(100..2000)));
            }
            Ok(Some(Self(file)))
        };
        take().cannot("lock", path)
    }

    /// Takes the lock, waiting for its owner to let go.
    pub fn wait_for(path: &Path) -> Result<Self> {
        let file = open(path).cannot("lock", path)?;
        file.lock().cannot("lock", path)?;
        Ok(Self(file))
    }

    /// Takes the lock alone, unless anyone holds it or shares it.
    pub fn take_if_unused(path: &Path) -> Result<Option<Self>> {
        let file = open(path).cannot("lock", path)?;
        Ok(was_acquired(file.try_lock())
            .cannot("lock", path)?
            .then_some(Self(file)))
    }

    /// Shares the lock with other readers, unless someone holds it alone.
    pub fn share(path: &Path) -> Result<Option<Self>> {
        let file = open(path).cannot("lock", path)?;
        Ok(was_acquired(file.try_lock_shared())
            .cannot("lock", path)?
            .then_some(Self(file)))
    }

    /// Whether the path still leads to the locked file.
    pub fn is_at(&self, path: &Path) -> bool {
        let identity = |file: io::Result<std::fs::Metadata>| file.ok().map(|file| (file.dev(), file.ino()));
        identity(self.0.metadata()) == identity(path.metadata())
    }

    /// Whether the lock has an owner.
    pub fn is_held(path: &Path) -> bool {
        File::open(path)
            .map(Self)
            .is_ok_and(|look| matches!(look.0.try_lock_shared(), Err(TryLockError::WouldBlock)))
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        // Closing is not enough: a child between fork and exec shares the open file.
        let _ = self.0.unlock();
    }
}

fn open(path: &Path) -> io::Result<File> {
    File::options().create(true).append(true).open(path)
}

/// Whether a try to lock succeeded. Finding the lock taken is no error.
fn was_acquired(result: Result<(), TryLockError>) -> io::Result<bool> {
    match result {
        Ok(()) => Ok(true),
        Err(TryLockError::WouldBlock) => Ok(false),
        Err(TryLockError::Error(error)) => Err(error),
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicBool, Ordering};

    use super::*;

    #[test]
    fn only_an_owner_makes_taking_fail() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let done = AtomicBool::new(false);
        let taken = std::thread::scope(|scope| {
            scope.spawn(|| {
                while !done.load(Ordering::Relaxed) {
                    Lock::is_held(file.path());
                }
            });
            let taken = (0..300).filter(|_| Lock::take(file.path()).unwrap().is_some()).count();
            done.store(true, Ordering::Relaxed);
            taken
        });
        assert_eq!(taken, 300);
        let _owner = Lock::take(file.path()).unwrap().unwrap();
        assert!(Lock::is_held(file.path()));
        assert!(Lock::take(file.path()).unwrap().is_none());
    }
}
