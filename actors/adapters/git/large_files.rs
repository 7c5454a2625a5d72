//! The LFS objects that go with a pack of commits. git itself has only their pointers.

use std::{
    fs,
    io::Read,
    path::{Path, PathBuf},
};

use sha2::{Digest, Sha256};

use super::{Repository, line};
use crate::{
    files,
    model::{ErrorCode, IoContext, Result},
};

/// The size in bytes that the specification of LFS keeps every pointer under.
const POINTER_LIMIT: u64 = 1024;

impl Repository {
    /// The files in our LFS store that the objects of a range point to. `range` has a revision on each line.
    pub fn large_files_in(&self, range: &str) -> Result<Vec<PathBuf>> {
        let store = self.large_file_store()?;
        if !store.is_dir() {
            return Ok(Vec::new());
        }
        let small_blobs = format!("--filter=combine:object:type=blob+blob:limit={POINTER_LIMIT}");
        let list = self.git.command([
            "rev-list",
            "--objects",
            "--no-object-names",
            "--missing=allow-promisor",
            "--filter-provided-objects",
            &small_blobs,
            "--stdin",
        ]);
        let blobs = line(&self.git.run_with_stdin(list, range.as_bytes())?);
        let mut found = Vec::new();
        for text in self.texts(&blobs.lines().collect::<Vec<_>>(), POINTER_LIMIT)? {
            let id = text.lines().find_map(|entry| entry.strip_prefix("oid sha256:"));
            if let Some(file) = id.and_then(|id| object_path(&store, id))
                && file.is_file()
            {
                found.push(file);
            }
        }
        found.sort();
        found.dedup();
        Ok(found)
    }

    /// Copies the files of a folder into our LFS store. Each must be named by the digest of its content.
    pub fn add_large_files(&self, folder: &Path) -> Result<()> {
        let store = self.large_file_store()?;
        for file in files::below(folder).filter(|file| file.is_file()) {
            let id = sha256_of(&file).cannot("read", &file)?;
            let place = match object_path(&store, &id) {
                Some(place) if file.ends_with(&id) => place,
                _ => return Err(ErrorCode::Usage.because("one of its LFS objects is damaged")),
            };
            if !place.exists() {
                files::replace(&place, |out| std::io::copy(&mut fs::File::open(&file)?, out).map(drop))?;
            }
        }
        Ok(())
    }

    /// The folder of the repository's LFS objects. A relative `lfs.storage` starts from git's folder.
    fn large_file_store(&self) -> Result<PathBuf> {
        let storage = self.git.line(["config", "--default=lfs", "lfs.storage"])?;
        Ok(self.common.join(storage).join("objects"))
    }
}

/// The path of an LFS object in the store, if `id` is a valid digest.
fn object_path(store: &Path, id: &str) -> Option<PathBuf> {
    let is_a_digest = id.len() == 64 && id.bytes().all(|byte| byte.is_ascii_hexdigit());
    is_a_digest.then(|| store.join(&id[..2]).join(&id[2..4]).join(id))
}

fn sha256_of(file: &Path) -> std::io::Result<String> {
    let mut file = fs::File::open(file)?;
    let mut digest = Sha256::new();
    let mut buffer = vec![0; 64 << 10];
    loop {
        match file.read(&mut buffer)? {
            0 => return Ok(digest.finalize().iter().map(|byte| format!("{byte:02x}")).collect()),
            length => digest.update(&buffer[..length]),
        }
    }
}
