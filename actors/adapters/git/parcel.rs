//! A parcel is a commit that carries a manifest and some files to another machine. Its parents go along with it.

use std::{
    collections::BTreeMap,
    ffi::OsStr,
    path::{Path, PathBuf},
};

use serde::{Serialize, de::DeserializeOwned};

use super::{Repository, contents::next_blob, entries, line};
use crate::{
    files,
    model::{ErrorCode, IoContext, Result},
};

const MANIFEST: &str = "manifest.json";

impl Repository {
    /// Makes a parcel, and returns its commit. Each file goes in under its last name. A file that is absent, or is a
    /// link, is left out.
    pub fn pack(&self, manifest: &impl Serialize, paths: &[PathBuf], parents: &[&str]) -> Result<String> {
        let scratch = tempfile::tempdir().cannot("write to", &std::env::temp_dir())?;
        let written = scratch.path().join(MANIFEST);
        files::replace_json(&written, manifest)?;
        let is_plain = |path: &&PathBuf| path.symlink_metadata().is_ok_and(|file| file.is_file());
        let paths: Vec<_> = paths
            .iter()
            .filter(is_plain)
            .chain([&written])
            .map(|path| path.as_os_str())
            .collect();
        let store = ["hash-object", "-w", "--no-filters", "--"].map(OsStr::new);
        let blobs = self.git.line(store.into_iter().chain(paths.iter().copied()))?;
        let mut listing = String::new();
        for (blob, path) in blobs.lines().zip(&paths) {
            let name = Path::new(path).file_name().unwrap_or_default();
            listing += &format!("100644 blob {blob}\t{}\0", name.display());
        }
        let tree = self
            .git
            .run_with_stdin(self.git.command(["mktree", "-z"]), listing.as_bytes())?;
        self.commit(&line(&tree), parents, "pi-actors parcel\n")
    }

    /// Reads a parcel's manifest.
    pub fn manifest<T: DeserializeOwned>(&self, parcel: &str) -> Result<T> {
        let text = self.git.run(["cat-file", "blob", &format!("{parcel}:{MANIFEST}")])?;
        serde_json::from_slice(&text)
            .map_err(|cause| ErrorCode::Io.because(format!("cannot read the manifest of {parcel}: {cause}")))
    }

    /// Writes the files among `paths` that the parcel has. The caller names them, so a parcel can write nowhere else.
    pub fn unpack(&self, parcel: &str, paths: &[PathBuf]) -> Result<()> {
        let listed = self
            .git
            .run(["ls-tree", "-z", "--format=%(path)/%(objectname)", parcel])?;
        let listed: Vec<_> = entries(&listed).map(line).collect();
        let blobs: BTreeMap<_, _> = listed.iter().filter_map(|entry| entry.split_once('/')).collect();
        let wanted: Vec<_> = paths
            .iter()
            .filter_map(|path| Some((path, blobs.get(path.file_name()?.to_str()?)?)))
            .collect();
        let request: String = wanted.iter().map(|(_, blob)| format!("{blob}\n")).collect();
        let output = self.git.run_with_stdin(
            self.git.command(["cat-file", "--batch=%(objectsize)"]),
            request.as_bytes(),
        )?;
        let mut rest = &output[..];
        for (path, _) in wanted {
            let cut_short = || ErrorCode::Io.because(format!("git cut {} of {parcel} short", path.display()));
            let (content, after) = next_blob(rest).ok_or_else(cut_short)?;
            rest = after;
            files::replace(path, |file| file.write_all(content))?;
        }
        Ok(())
    }
}
