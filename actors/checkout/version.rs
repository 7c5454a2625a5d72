//! What a path held at one moment, and the copies that keep it.

use std::{
    ffi::OsString,
    fs::{self, File, Metadata},
    io::{self, Read, Write},
    os::unix::{
        ffi::OsStringExt,
        fs::{MetadataExt, OpenOptionsExt},
    },
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::{
    adapters::{files, git::Blob},
    model::{IoContext, Result},
};

/// What a path held at one moment.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Version {
    /// There was nothing at the path, or a folder.
    Absent,
    /// A file as a commit of the user's repository has it, which needs no copy.
    Committed(Blob),
    /// A file whose content is among the [`Copies`].
    Copied { digest: String, mode: u32 },
    /// A symbolic link, with its target.
    Link(RawPath),
    /// A file that was too large to copy, or unreadable.
    NotCopied {
        size: u64,
        /// The time of its last change, as seconds and nanoseconds.
        modified: (i64, i64),
    },
}

impl Version {
    /// Whether git would see no difference between the versions. It keeps a file's content and whether it is
    /// executable, and no other part of its mode.
    pub(super) fn is_the_same_to_git(&self, other: &Self) -> bool {
        match (self, other) {
            (
                Self::Copied { digest, mode },
                Self::Copied {
                    digest: other_digest,
                    mode: other_mode,
                },
            ) => digest == other_digest && (mode ^ other_mode) & 0o100 == 0,
            _ => self == other,
        }
    }
}

/// A path that need not be UTF-8.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged)]
pub(super) enum RawPath {
    Text(String),
    Bytes(Vec<u8>),
}

impl From<&Path> for RawPath {
    fn from(path: &Path) -> Self {
        path.to_str().map_or_else(
            || Self::Bytes(path.as_os_str().as_encoded_bytes().into()),
            |text| Self::Text(text.into()),
        )
    }
}

impl RawPath {
    pub(super) fn path(&self) -> PathBuf {
        match self {
            Self::Text(text) => text.into(),
            Self::Bytes(bytes) => OsString::from_vec(bytes.clone()).into(),
        }
    }
}

/// A folder of saved files, each named by the digest of its content.
pub(super) struct Copies(pub PathBuf);

impl Copies {
    pub(super) fn path(&self, digest: &str) -> PathBuf {
        self.0.join(digest)
    }

    /// What the path holds now, with a copy of it whatever its size.
    pub(super) fn take_whole(&self, path: &Path) -> Result<Version> {
        self.take(path, path.symlink_metadata().ok().as_ref(), true)
    }

    /// Waits until the version's copy is on the disk.
    pub(super) fn make_durable(&self, version: &Version) -> Result<()> {
        let Version::Copied { digest, .. } = version else {
            return Ok(());
        };
        File::open(self.path(digest))
            .and_then(|copy| copy.sync_data())
            .cannot("write", &self.path(digest))
    }

    /// What the path holds now. A file is copied if it `fits`.
    pub(super) fn take(&self, path: &Path, file: Option<&Metadata>, fits: bool) -> Result<Version> {
        let Some(file) = file.filter(|file| file.is_file() || file.is_symlink()) else {
            return Ok(Version::Absent);
        };
        let not_copied = Version::NotCopied {
            size: file.len(),
            modified: (file.mtime(), file.mtime_nsec()),
        };
        if file.is_symlink() {
            return Ok(fs::read_link(path).map_or(Version::Absent, |target| Version::Link(target.as_path().into())));
        }
        if !fits {
            return Ok(not_copied);
        }
        let flags = nix::libc::O_NOFOLLOW | nix::libc::O_NONBLOCK;
        match files::if_present(File::options().read(true).custom_flags(flags).open(path)) {
            Ok(Some(source)) => {
                let digest = self.copy(source.take(file.len())).cannot("save a copy of", path)?;
                Ok(Version::Copied {
                    digest,
                    mode: file.mode() & 0o7777,
                })
            }
            Ok(None) => Ok(Version::Absent),
            Err(_) => Ok(not_copied),
        }
    }

    /// Saves the content, and returns its digest.
    fn copy(&self, mut source: impl Read) -> io::Result<String> {
        let mut draft = tempfile::NamedTempFile::new_in(&self.0)?;
        let mut hash = Sha256::new();
        let mut chunk = vec![0; 64 << 10];
        while let length @ 1.. = source.read(&mut chunk)? {
            hash.update(&chunk[..length]);
            draft.write_all(&chunk[..length])?;
        }
        let digest = hex(&hash.finalize());
        if !self.path(&digest).exists() {
            draft.persist(self.path(&digest))?;
        }
        Ok(digest)
    }
}

/// The name that this content has among the [`Copies`].
pub(super) fn digest_of(content: &[u8]) -> String {
    hex(&Sha256::digest(content))
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}
