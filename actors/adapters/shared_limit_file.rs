//! A small JSON file through which one user's supervisors share a provider's rate limit, taking turns at it, and the
//! locks that show which of them are alive.

use std::{
    fs::{self, File},
    io,
    os::unix::fs::FileExt,
    path::PathBuf,
    time::Duration,
};

use serde::{Serialize, de::DeserializeOwned};

use super::{files, lock::Lock};

/// The number of tries to lock the file. A turn takes microseconds, so one that outlasts them all is that of a
/// suspended process.
const LOCK_TRIES: u32 = 100;
const LOCK_PAUSE: Duration = Duration::from_micros(200);

/// One supervisor's handle on the file.
pub struct SharedLimitFile {
    folder: PathBuf,
    file: File,
    /// The name by which the other supervisors know this one.
    pub name: String,
    _alive: Lock,
}

impl SharedLimitFile {
    /// Opens the file of one rate limit, and takes the lock that shows this supervisor to be alive. `subject` is a
    /// digest of the endpoint and the model that the limit applies to.
    pub fn join(subject: u64) -> io::Result<Self> {
        // Not in `TMPDIR`, which may differ from one supervisor to the next.
        let private = files::private_temp_folder("/tmp".as_ref());
        files::create_private_folder(&private)?;
        let folder = private.join("limits");
        fs::create_dir_all(&folder)?;
        let name = format!("{subject:016x}-{:016x}", fastrand::u64(..));
        let alive = Lock::wait_for(&folder.join(&name)).map_err(io::Error::other)?;
        let file = File::options()
            .read(true)
            .write(true)
            .create(true)
            .truncate(false)
            .open(folder.join(format!("{subject:016x}.json")))?;
        Ok(Self {
            folder,
            file,
            name,
            _alive: alive,
        })
    }

    /// Locks the file and reads it, which begins a turn that `write` ends. Gives `None` if the lock cannot be had. A
    /// file that a crash has torn reads as empty, and is soon filled again.
    pub fn read<T: DeserializeOwned + Default>(&self) -> Option<T> {
        if !self.lock() {
            return None;
        }
        let mut text = vec![0; self.file.metadata().map_or(0, |file| file.len() as usize)];
        if self.file.read_exact_at(&mut text, 0).is_err() {
            return Some(T::default());
        }
        Some(serde_json::from_slice(&text).unwrap_or_default())
    }

    /// Locks the file, and returns whether that worked in time.
    fn lock(&self) -> bool {
        for _ in 0..LOCK_TRIES {
            if self.file.try_lock().is_ok() {
                return true;
            }
            std::thread::sleep(LOCK_PAUSE);
        }
        false
    }

    /// Writes the file and unlocks it, which ends the turn.
    pub fn write(&self, content: &impl Serialize) {
        let text = serde_json::to_vec(content).unwrap_or_default();
        let written = self
            .file
            .write_all_at(&text, 0)
            .and_then(|()| self.file.set_len(text.len() as u64));
        let unlocked = self.file.unlock();
        if let Err(error) = written.and(unlocked) {
            tracing::debug!(%error, "other supervisors are not told");
        }
    }

    /// Whether the supervisor of this name still runs. The kernel frees a lock at its owner's death, however that
    /// comes.
    pub fn is_alive(&self, name: &str) -> bool {
        let path = self.folder.join(name);
        let is_alive = Lock::is_held(&path);
        if !is_alive {
            let _ = fs::remove_file(path);
        }
        is_alive
    }
}

impl Drop for SharedLimitFile {
    fn drop(&mut self) {
        let _ = fs::remove_file(self.folder.join(&self.name));
    }
}
