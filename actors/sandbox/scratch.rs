//! The temporary folders of the commands of one attempt, or of one run of a queue's checks.

use std::{
    ffi::OsStr,
    fs, io,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};

use crate::{files, model::text::digest, process::Environment};

/// The caches of compiled code that pi keeps in `TMPDIR`. Without them pi takes twice as long to start.
const COMPILE_CACHES: [&str; 2] = ["node-compile-cache", "jiti"];
/// The name of the folder, among the caches, that holds the overlays' working folders.
pub(super) const OVERLAY_WORK_FOLDER: &str = "workings";

/// The folders in which one owner's commands keep what is not their work. An owner is an attempt, or a run of a queue's
/// checks.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Scratch {
    /// The folder for temporary files. It lies in the machine's temporary folder, since a socket's path must be short.
    pub temp: PathBuf,
    /// The folder that holds the job's changes to the home folder, such as what it adds to package caches. It outlives
    /// `temp`.
    pub caches: Option<PathBuf>,
}

impl Scratch {
    /// The scratch folders of an owner. Their path follows from the owner's folder, so whoever sweeps up after a kill
    /// finds them.
    pub fn of(owner: &Path, env: &Environment, caches: Option<PathBuf>) -> Self {
        // 48 bits of the digest keep the path short.
        let name = format!("{:012x}", digest(owner.as_os_str().as_encoded_bytes()) >> 16);
        Self {
            temp: Self::folder_of_all(env).join(name),
            caches,
        }
    }

    /// This user's private folder in the machine's temporary one, which holds every owner's scratch folder.
    pub fn folder_of_all(env: &Environment) -> PathBuf {
        let machines = env
            .get(OsStr::new("TMPDIR"))
            .map(Path::new)
            .filter(|folder| folder.is_absolute());
        files::private_temp_folder(machines.unwrap_or(Path::new("/tmp")))
    }

    /// The folder of compiled code that every confined pi shares. It is kept apart from what an unconfined pi loads.
    pub fn compiled(&self) -> PathBuf {
        self.temp.with_file_name("compiled")
    }

    /// The folder that a command has in place of `/tmp`, where the mechanism can show it one.
    #[cfg(target_os = "linux")]
    pub(super) fn slash_tmp(&self) -> PathBuf {
        self.temp.join("tmp")
    }

    /// Makes the folders, and returns the one for `TMPDIR`.
    pub fn create(&self) -> io::Result<PathBuf> {
        let folder_of_all = self.temp.parent().unwrap_or(&self.temp);
        let tmpdir = self.temp.join("t");
        files::create_private_folder(folder_of_all)?;
        if let Some(caches) = &self.caches {
            fs::create_dir_all(caches)?;
        }
        for name in COMPILE_CACHES {
            fs::create_dir_all(self.compiled().join(name))?;
        }
        if tmpdir.symlink_metadata().is_err() {
            fs::create_dir_all(&tmpdir)?;
            for name in COMPILE_CACHES {
                symlink(self.compiled().join(name), tmpdir.join(name))?;
            }
        }
        Ok(tmpdir)
    }

    /// Removes the temporary files and the overlays' working folders. Call it once the commands have ended. Blocks.
    pub fn remove(&self) {
        let mut folders = Vec::new();
        if let Some(caches) = &self.caches {
            folders.push(caches.join(OVERLAY_WORK_FOLDER));
        }
        folders.push(self.temp.clone());

        for folder in folders {
            if let Err(error) = files::remove(&folder) {
                tracing::warn!("{error}");
            }
        }
    }
}
