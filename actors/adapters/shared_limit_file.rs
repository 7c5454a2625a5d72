//! A small JSON file that one user's supervisors take turns at, and the locks that show which of them are alive.

use std::{
    fs::{self, File},
    io,
    os::unix::fs::FileExt,
    path::PathBuf,
    time::Duration,
};

use serde::{Serialize, de::DeserializeOwned};

use super::{files, lock::Lock};

/// A turn takes microseconds. One that lasts longer than all these waits is that of a suspended process.
const WAITS: (u32, Duration) = (100, Duration::from_micros(200));

pub struct SharedLimitFile {
    folder: PathBuf,
    file: File,
    pub name: String,
    _alive: Lock,
}

impl SharedLimitFile {
    pub fn join(subject: u64) -> io::Result<Self> {
        // Not in `TMPDIR`, which may differ from one supervisor to the next.
        let private = files::private_temp_folder("/tmp".as_ref());
        files::create_for_us_alone(&private)?;
        let ours = private.join("limits");
        fs::create_dir_all(&ours)?;
        let name = format!("{subject:016x}-{:016x}", fastrand::u64(..));
        let alive = Lock::wait_for(&ours.join(&name)).map_err(io::Error::other)?;
        let file = File::options()
            .read(true)
            .write(true)
            .create(true)
            .truncate(false)
            .open(ours.join(format!("{subject:016x}.json")))?;
        Ok(Self {
            folder: ours,
            file,
            name,
            _alive: alive,
        })
    }

    /// Begins a turn, which `write` ends. What a crash has torn reads as empty, and is soon said again.
    pub fn read<T: DeserializeOwned + Default>(&self) -> Option<T> {
        (0..WAITS.0).find(|_| {
            self.file
                .try_lock()
                .inspect_err(|_| std::thread::sleep(WAITS.1))
                .is_ok()
        })?;
        let mut text = vec![0; self.file.metadata().map_or(0, |file| file.len() as usize)];
        Some(
            self.file
                .read_exact_at(&mut text, 0)
                .ok()
                .and_then(|()| serde_json::from_slice(&text).ok())
                .unwrap_or_default(),
        )
    }

    pub fn write(&self, notices: &impl Serialize) {
        let text = serde_json::to_vec(notices).unwrap_or_default();
        let written = self
            .file
            .write_all_at(&text, 0)
            .and_then(|()| self.file.set_len(text.len() as u64));
        written
            .and(self.file.unlock())
            .unwrap_or_else(|error| tracing::debug!(%error, "other supervisors are not told"));
    }

    /// The kernel frees a lock at its owner's death, however that comes.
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
