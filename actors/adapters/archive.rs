//! Writes and reads a tar file of plain files. An archive that is read is input: nothing in it can lead out of the
//! folder that it goes into.

use std::{
    fs::{self, File},
    io::{self, Read},
    os::unix::fs::OpenOptionsExt,
    path::{Component, Path, PathBuf},
};

use super::files;
use crate::model::{ErrorCode, IoContext, Result};

/// Writes an archive of files, each given as its name in the archive and its path. What is no plain file, such as a
/// link that a worker made, is left out.
pub fn write(archive: &Path, files: impl Iterator<Item = (PathBuf, PathBuf)>) -> Result<()> {
    files::replace(archive, |out| {
        let mut tar = tar::Builder::new(out);
        for (name, path) in files {
            if !path.symlink_metadata().is_ok_and(|file| file.is_file()) {
                continue;
            }
            let file = File::options()
                .read(true)
                .custom_flags(nix::libc::O_NOFOLLOW | nix::libc::O_NONBLOCK)
                .open(path)?;
            let length = file.metadata()?.len();
            let mut header = tar::Header::new_gnu();
            header.set_size(length);
            header.set_mode(0o600);
            tar.append_data(&mut header, name, file.take(length))?;
        }
        tar.finish()
    })
}

/// Whether the file is an archive that has all of these names.
pub fn holds(archive: &Path, names: &[&Path]) -> bool {
    let Ok(file) = File::open(archive) else { return false };
    let mut tar = tar::Archive::new(file);
    let Ok(entries) = tar.entries_with_seek() else {
        return false;
    };
    let found: Vec<_> = entries
        .map_while(|entry| Some(entry.ok()?.path().ok()?.into_owned()))
        .collect();
    names
        .iter()
        .all(|name| found.iter().any(|path| path.as_path() == *name))
}

/// Unpacks an archive into a folder. The folder must be new, so that it holds no link.
pub fn unpack(archive: &Path, folder: &Path) -> Result<()> {
    let mut tar = tar::Archive::new(File::open(archive).cannot("read", archive)?);
    let mut unpack = || {
        for entry in tar.entries()? {
            let mut entry = entry?;
            let name = entry.path()?.into_owned();
            let kind = entry.header().entry_type();
            let stays_inside = name
                .components()
                .all(|part| matches!(part, Component::Normal(_) | Component::CurDir));
            if !stays_inside || !kind.is_file() && !kind.is_dir() {
                return Err(io::Error::other(format!(
                    "{} is not a plain file inside it",
                    name.display()
                )));
            }
            let path = folder.join(name);
            if kind.is_file() {
                fs::create_dir_all(path.parent().unwrap_or(folder))?;
                if io::copy(&mut entry, &mut File::create_new(path)?)? != entry.size() {
                    return Err(io::Error::other("it is cut short"));
                }
            }
        }
        Ok(())
    };
    unpack().map_err(|cause: io::Error| {
        let cause = crate::model::text::one_line(&cause.to_string(), 200);
        ErrorCode::Usage.because(format!("{} is not as `export` wrote it: {cause}", archive.display()))
    })
}
