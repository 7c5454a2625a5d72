//! The folders in which `queue.prepare` has run. Each serves every tree whose manifests and lock files are the same, in
//! place of the user's checkout as the source of ignored files.

use std::{
    collections::BTreeSet,
    fs,
    path::{Path, PathBuf},
    sync::Arc,
    time::SystemTime,
};

use serde::{Deserialize, Serialize};

use crate::{
    adapters::{files, lock::Lock},
    model::{IoContext, Result},
};

/// What `prepare` has left in its folder. The file is written last, so a folder that has it is whole.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Receipt {
    /// The commit that the commands ran on.
    pub commit: String,
    /// The files and folders that the commit lacks.
    pub entries: BTreeSet<String>,
}

/// A folder whose commands have passed. It is not removed while this value lives.
#[derive(Clone)]
pub(crate) struct Prepared {
    pub(super) folder: PathBuf,
    pub(super) receipt: Receipt,
    _in_use: Arc<Lock>,
}

/// The file with the receipt of a prepared folder.
pub(super) fn receipt_of(folder: &Path) -> PathBuf {
    folder.with_extension("ready")
}

/// The lock that a prepared folder's users share, and that its removal takes alone.
pub(super) fn lock_of(folder: &Path) -> PathBuf {
    folder.parent().unwrap_or(folder).with_extension("lock")
}

impl Prepared {
    /// A folder that is whole. `in_use` is a share of its lock.
    pub(super) fn new(folder: PathBuf, receipt: Receipt, in_use: Lock) -> Self {
        Self {
            folder,
            receipt,
            _in_use: Arc::new(in_use),
        }
    }

    /// Takes the folder, if it is whole and is not being removed.
    pub(super) fn take(folder: &Path) -> Result<Option<Self>> {
        let receipt = receipt_of(folder);
        if !receipt.exists() {
            return Ok(None);
        }
        let Some(in_use) = Lock::share(&lock_of(folder))? else {
            return Ok(None);
        };
        let Some(text) = files::if_present(fs::read(&receipt)).cannot("read", &receipt)? else {
            return Ok(None);
        };
        // The receipt's time tells which folder was used last.
        let _ = fs::File::open(&receipt).and_then(|file| file.set_modified(SystemTime::now()));
        let receipt = serde_json::from_slice(&text).ok();
        Ok(receipt.map(|receipt| Self::new(folder.to_owned(), receipt, in_use)))
    }
}
