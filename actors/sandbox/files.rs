//! Reading and writing whole files.

use crate::model::secret::Mask;
use std::{
    fs::{self, File},
    io::{self, Read, Write},
    os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt},
    path::{Path, PathBuf},
};

use serde::Serialize;

use crate::model::{IoContext, Result, Size};

/// The file's bytes. Opening a named pipe does not wait for a writer, so a worker cannot hang us with one.
pub fn read_plain(path: &Path, limit: Size) -> io::Result<Vec<u8>> {
    let file = File::options()
        .read(true)
        .custom_flags(nix::libc::O_NONBLOCK)
        .open(path)?;
    if !file.metadata()?.is_file() {
        return Err(io::Error::other("it is not a plain file"));
    }
    read_at_most(file, limit)
}

pub fn read_at_most(source: impl Read, limit: Size) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    source.take(limit.0 + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > limit.0 {
        return Err(io::Error::new(
            io::ErrorKind::FileTooLarge,
            format!("it is larger than the limit of {limit}"),
        ));
    }
    Ok(bytes)
}

/// Text as people save it: with or without a byte order mark, and with either kind of line ending.
pub fn decode(bytes: &[u8]) -> io::Result<String> {
    let (text, _, malformed) = encoding_rs::UTF_8.decode(bytes);
    if malformed {
        let line = 1 + text
            .chars()
            .take_while(|c| *c != '\u{fffd}')
            .filter(|c| *c == '\n')
            .count();
        return Err(io::Error::other(format!(
            "line {line} is not valid UTF-8; save the file as UTF-8"
        )));
    }
    Ok(text.replace("\r\n", "\n"))
}

/// `None` for a file that is not there.
pub fn if_present<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

/// Writes the file so that a reader, or a crash, finds the old content or the new.
pub fn replace(path: &Path, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
    let attempt = || {
        let folder = path.parent().unwrap_or(path);
        fs::create_dir_all(folder)?;
        let mut draft = io::BufWriter::new(tempfile::NamedTempFile::new_in(folder)?);
        write(&mut draft)?;
        draft.into_inner()?.persist(path)?;
        Ok(())
    };
    attempt().cannot("write", path)
}

/// Copies with each secret masked, in little memory. Returns whether there was any.
pub fn copy_masked(mut from: impl Read, to: &mut dyn Write, mask: &Mask) -> io::Result<bool> {
    let (mut piece, mut held, mut has_masked) = (vec![0; 64 << 10], Vec::new(), false);
    loop {
        let length = from.read(&mut piece)?;
        if length == 0 {
            return to.write_all(&held).map(|()| has_masked);
        }
        let before = [&held, &piece[..length]].concat();
        let masked = mask.apply_next(&mut held, &piece[..length]);
        has_masked |= before != [&masked[..], &held].concat();
        to.write_all(&masked)?;
    }
}

/// Masks the secrets in a plain file, if it holds any and can be read.
pub fn mask(path: &Path, mask: &Mask) -> Result<()> {
    let copy = |to: &mut dyn Write| copy_masked(File::open(path)?, to, mask);
    if copy(&mut io::sink()).unwrap_or(false) {
        replace(path, |file| copy(file).map(drop))
    } else {
        Ok(())
    }
}

/// Writes the file unless it already says this.
pub fn keep(path: &Path, text: &str) -> Result<()> {
    if fs::read(path).is_ok_and(|there| there == text.as_bytes()) {
        return Ok(());
    }
    replace(path, |file| file.write_all(text.as_bytes()))
}

pub fn replace_json(path: &Path, value: &impl Serialize) -> Result<()> {
    replace(path, |file| {
        serde_json::to_writer_pretty(&mut *file, value)?;
        file.write_all(b"\n")
    })
}

/// Writes a file for this user alone, unless someone else has just made it.
pub fn create_private(path: &Path, text: &str) -> Result<()> {
    match File::options().write(true).create_new(true).mode(0o600).open(path) {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
        file => file
            .and_then(|mut file| file.write_all(text.as_bytes()))
            .cannot("write", path),
    }
}

/// This user's own folder in one that all share.
pub fn private_temp_folder(shared: &Path) -> PathBuf {
    real(shared).join(format!("pi-actors-{}", nix::unistd::geteuid()))
}

/// Anyone could have made it first.
pub fn create_for_us_alone(folder: &Path) -> io::Result<()> {
    fs::DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    let found = folder.symlink_metadata()?;
    if !found.is_dir() || found.uid() != nix::unistd::geteuid().as_raw() || found.mode() & 0o077 != 0 {
        return Err(io::Error::other(format!(
            "{} is not yours alone; remove it, or set TMPDIR",
            folder.display()
        )));
    }
    Ok(())
}

/// Removes a file, a link or a whole folder, if it is there. Go, for one, makes the folders of its modules read-only.
pub fn remove(path: &Path) -> Result<()> {
    fn open_up(folder: &Path) {
        let _ = fs::set_permissions(folder, fs::Permissions::from_mode(0o700));
        let entries = folder.read_dir().into_iter().flatten().flatten();
        entries
            .filter(|entry| entry.file_type().is_ok_and(|it| it.is_dir()))
            .for_each(|entry| open_up(&entry.path()));
    }
    let removed = match path.symlink_metadata() {
        Ok(file) if file.is_dir() => fs::remove_dir_all(path).or_else(|_| {
            open_up(path);
            fs::remove_dir_all(path)
        }),
        _ => fs::remove_file(path),
    };
    if_present(removed).map(drop).cannot("remove", path)
}

/// When the file or its attributes last changed, in wall-clock milliseconds.
pub fn changed_at(file: &fs::Metadata) -> i64 {
    file.ctime() * 1000 + file.ctime_nsec() / 1_000_000
}

/// How the system, git and most tools word a write to a full disk.
pub const NO_SPACE: &str = "No space left on device";

/// How many bytes we can still write to the disk that holds the path, or that would hold it.
pub fn free_space(path: &Path) -> Option<u64> {
    let disk = path
        .ancestors()
        .find_map(|folder| nix::sys::statvfs::statvfs(folder).ok())?;
    let is_out_of_inodes = disk.files() > 0 && disk.files_available() == 0;
    let bytes = u128::from(disk.blocks_available()) * u128::from(disk.fragment_size());
    // A file system that reports no size, as some FUSE ones do, is never known to be full.
    (disk.blocks() > 0).then(|| {
        if is_out_of_inodes {
            0
        } else {
            bytes.try_into().unwrap_or(u64::MAX)
        }
    })
}

/// Whether a plain file or a link is there. An overlay leaves a device in place of a file that was removed.
pub fn is_file_or_link(path: &Path) -> bool {
    path.symlink_metadata()
        .is_ok_and(|file| file.is_file() || file.is_symlink())
}

/// Whether the path is one of the set, or lies in one.
pub fn is_within(path: &Path, set: &std::collections::BTreeSet<PathBuf>) -> bool {
    !set.is_empty() && path.ancestors().any(|folder| set.contains(folder))
}

/// All but folders, at any depth, with no link followed. For a file, that file.
pub fn below(path: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let entries = walkdir::WalkDir::new(path)
        .follow_root_links(false)
        .into_iter()
        .flatten();
    entries
        .filter(|entry| !entry.file_type().is_dir())
        .map(walkdir::DirEntry::into_path)
}

/// The path without `.` and `..`, worked out from its text alone. Where nothing is left it is empty, and not `.`, so
/// that joining it to another path adds nothing.
pub fn normal(path: &Path) -> PathBuf {
    Some(path_clean::clean(path))
        .filter(|clean| clean != Path::new("."))
        .unwrap_or_default()
}

/// The path with links followed, as far as it exists.
pub fn real(path: &Path) -> PathBuf {
    let resolved = |known: &Path| Some(known.canonicalize().ok()?.join(path.strip_prefix(known).ok()?));
    normal(&path.ancestors().find_map(resolved).unwrap_or_else(|| path.to_owned()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_normal_path_has_no_dots_but_those_that_lead_out() {
        for (written, wanted) in [
            ("a/./b/../c/", "a/c"),
            ("/../a", "/a"),
            ("a/../../b", "../b"),
            ("./a/..", ""),
        ] {
            assert_eq!(normal(Path::new(written)).as_os_str(), wanted);
        }
    }
}
