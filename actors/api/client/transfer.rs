//! What `export` and `import` share: the layout of a batch's archive, and the folder in which they work on it.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::{
    adapters::{files, lock::Lock, store::Store},
    model::{BatchId, ErrorCode, IoContext, Result},
};

/// The file that holds the [`Manifest`]. It is the archive's last, so an archive that is cut short lacks it.
pub(super) const MANIFEST: &str = "manifest.json";
/// The git pack with the commits of the archive's branches.
pub(super) const PACK: &str = "commits.pack";
/// All that a plain batch has changed, in every checkout in which it has run.
pub(super) const PATCH: &str = "changes.patch";
/// The file in which `import` puts the part of [`PATCH`] that this checkout lacks, if the checkout has the earlier
/// part.
pub(super) const NEWER_PATCH: &str = "newer-changes.patch";
/// The folder with the LFS objects of the commits.
pub(super) const LARGE_FILES: &str = "lfs";

/// The archive's list of contents.
#[derive(Serialize, Deserialize)]
pub(super) struct Manifest {
    /// The batches in the archive, oldest first: those whose results the batch builds on, and then the batch.
    pub batches: Vec<BatchId>,
    /// The branches in the archive, each with its commit.
    pub branches: Vec<(String, String)>,
    /// The jobs' branches, each with the commit that its work builds on.
    #[serde(default)]
    pub bases: Vec<(String, String)>,
}

/// The folder in which an archive is put together or unpacked. There is one for a project, so whoever has it next
/// removes what a killed transfer has left.
pub(super) struct Scratch {
    folder: PathBuf,
    _lock: Lock,
}

impl Scratch {
    /// Waits for the project's scratch folder, and empties it.
    pub(super) fn take(store: &Store) -> Result<Self> {
        store.dir().create()?;
        let lock = Lock::wait_for(&store.dir().transfer_lock())?;
        let folder = store.dir().transfer();
        files::remove(&folder)?;
        files::create_private_folder(&folder).cannot("create", &folder)?;
        Ok(Self { folder, _lock: lock })
    }

    /// Removes what a killed transfer has left, unless a transfer is under way.
    pub(super) fn remove_if_unused(store: &Store) -> Result<()> {
        if store.dir().transfer().exists()
            && let Some(_unused) = Lock::take(&store.dir().transfer_lock())?
        {
            files::remove(&store.dir().transfer())?;
        }
        Ok(())
    }

    pub(super) fn path(&self) -> &Path {
        &self.folder
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        // If the removal fails, the next transfer tries again.
        let _ = files::remove(&self.folder);
    }
}

/// The usage error with which `export` or `import` refuses a file.
pub(super) fn refusal(why: &str) -> crate::model::Error {
    ErrorCode::Usage.because(why)
}
