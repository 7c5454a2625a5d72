//! Remembers which files of a folder we put there, so that one which has been touched since is told without reading it.

use std::{
    collections::HashMap,
    fs::{self, Metadata},
    hash::{DefaultHasher, Hash, Hasher},
    os::unix::{ffi::OsStrExt, fs::MetadataExt},
    path::Path,
};

use crate::{
    files,
    model::{IoContext, Result, text::digest},
};

/// A digest of all that the kernel changes when a file is written, replaced or given another mode.
pub(crate) type Stamp = u64;

/// The stamp of the source of a file that is no copy.
const NO_SOURCE: Stamp = 0;
/// The stamp of a source that may change again unseen. It matches no file, so the next mirror copies that one again.
pub(crate) const NEVER_MATCHES: Stamp = 1;

pub(crate) fn stamp_of(file: &Metadata) -> Stamp {
    let mut hasher = DefaultHasher::new();
    (
        file.ino(),
        file.len(),
        file.mode(),
        file.mtime(),
        file.mtime_nsec(),
        file.ctime(),
        file.ctime_nsec(),
    )
        .hash(&mut hasher);
    hasher.finish()
}

/// The stamps of a copy and of its source, as they were when it was made.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct StampPair {
    pub copy: Stamp,
    pub source: Stamp,
}

/// The stamps of a folder's files, each under a digest of its path from the folder.
#[derive(Clone, Default)]
pub struct Stamps(HashMap<u64, StampPair>);

fn key(file: &Path) -> u64 {
    digest(file.as_os_str().as_bytes())
}

impl Stamps {
    /// Reads the stamps, or gives `None` if they were never written.
    pub fn read(path: &Path) -> Result<Option<Self>> {
        let Some(bytes) = files::if_present(fs::read(path)).cannot("read", path)? else {
            return Ok(None);
        };
        let mut stamps = HashMap::new();
        for [key, copy, source] in bytes.as_chunks::<8>().0.as_chunks::<3>().0 {
            let pair = StampPair {
                copy: u64::from_le_bytes(*copy),
                source: u64::from_le_bytes(*source),
            };
            stamps.insert(u64::from_le_bytes(*key), pair);
        }
        Ok(Some(Self(stamps)))
    }

    pub fn write(&self, path: &Path) -> Result<()> {
        files::replace(path, |out| {
            for (key, StampPair { copy, source }) in &self.0 {
                out.write_all([key, copy, source].map(|number| number.to_le_bytes()).as_flattened())?;
            }
            Ok(())
        })
    }

    pub(crate) fn get(&self, file: &Path) -> Option<StampPair> {
        self.0.get(&key(file)).copied()
    }

    pub(crate) fn insert(&mut self, file: &Path, pair: StampPair) {
        self.0.insert(key(file), pair);
    }

    /// Whether the file is as it was when it was copied or adopted. That holds for one that was missing, and still is.
    pub fn is_untouched(&self, folder: &Path, file: &Path) -> bool {
        self.get(file)
            .is_some_and(|pair| pair.copy == present_stamp(folder, file))
    }

    /// Whether the file began as a copy, whatever has happened to it since.
    pub fn was_copied(&self, file: &Path) -> bool {
        self.get(file).is_some_and(|pair| pair.source != NO_SOURCE)
    }

    /// Accepts the file as it is now. It is no longer a true copy of anything, so the next mirror replaces it.
    pub fn adopt(&mut self, folder: &Path, file: &Path) {
        if !self.is_untouched(folder, file) {
            let source = if self.was_copied(file) {
                NEVER_MATCHES
            } else {
                NO_SOURCE
            };
            self.insert(
                file,
                StampPair {
                    copy: present_stamp(folder, file),
                    source,
                },
            );
        }
    }
}

fn present_stamp(folder: &Path, file: &Path) -> Stamp {
    folder.join(file).symlink_metadata().map_or(0, |file| stamp_of(&file))
}
