//! The folders that the commands of one attempt, or of one run of a queue's checks, have for passing things.

use std::{
    ffi::OsStr,
    fs, io,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};

use crate::{files, model::text::digest, process::Environment};

/// What pi keeps in `TMPDIR`. Without them it takes twice as long to start.
const COMPILED: [&str; 2] = ["node-compile-cache", "jiti"];
/// The overlays' own working folders, in the folder of the caches.
pub(super) const WORKINGS: &str = "workings";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Scratch {
    /// In the machine's temporary folder, since a socket's path must be short.
    pub temp: PathBuf,
    /// Has the job's side of the home folder, with what the commands add to package caches. It outlives `temp`.
    pub caches: Option<PathBuf>,
}

impl Scratch {
    /// The owner's folder decides where it is, so whoever sweeps up after a kill finds it.
    pub fn of(owner: &Path, env: &Environment, caches: Option<PathBuf>) -> Self {
        let machines = env
            .get(OsStr::new("TMPDIR"))
            .map(Path::new)
            .filter(|folder| folder.is_absolute());
        let ours = files::private_temp_folder(machines.unwrap_or(Path::new("/tmp")));
        Self {
            temp: ours.join(format!("{:012x}", digest(owner.as_os_str().as_encoded_bytes()) >> 16)),
            caches,
        }
    }

    /// Shared by every confined pi, and apart from what an unconfined one loads.
    pub fn compiled(&self) -> PathBuf {
        self.temp.with_file_name("compiled")
    }

    /// What a command has in place of `/tmp`, where the mechanism can show it one.
    #[cfg(target_os = "linux")]
    pub(super) fn slash_tmp(&self) -> PathBuf {
        self.temp.join("tmp")
    }

    /// Returns the folder for `TMPDIR`.
    pub fn create(&self) -> io::Result<PathBuf> {
        let (ours, own) = (self.temp.parent().unwrap_or(&self.temp), self.temp.join("t"));
        files::create_for_us_alone(ours)?;
        self.caches.iter().try_for_each(fs::create_dir_all)?;
        COMPILED
            .iter()
            .try_for_each(|name| fs::create_dir_all(self.compiled().join(name)))?;
        if own.symlink_metadata().is_err() {
            fs::create_dir_all(&own)?;
            COMPILED
                .iter()
                .try_for_each(|name| symlink(self.compiled().join(name), own.join(name)))?;
        }
        Ok(own)
    }

    /// Once its commands have ended. Blocks.
    pub fn remove(&self) {
        let workings = self.caches.iter().map(|caches| caches.join(WORKINGS));
        for folder in workings.chain([self.temp.clone()]) {
            files::remove(&folder).unwrap_or_else(|error| tracing::warn!("{error}"));
        }
    }
}
