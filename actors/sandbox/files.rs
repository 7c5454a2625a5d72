//! Reads, writes and removes whole files, and answers questions about paths.

use std::{
    fs::{self, File},
    io::{self, Read, Write},
    os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt},
    path::{Path, PathBuf},
};

use serde::Serialize;

use crate::model::{IoContext, Result, Size, secret::Mask};

/// Reads a regular file of at most `limit` bytes. Opening a named pipe does not wait for a writer, so a worker cannot
/// hang us with one.
pub fn read_regular_file(path: &Path, limit: Size) -> io::Result<Vec<u8>> {
    let file = File::options()
        .read(true)
        .custom_flags(nix::libc::O_NONBLOCK)
        .open(path)?;
    if !file.metadata()?.is_file() {
        return Err(io::Error::other("it is not a plain file"));
    }
    read_at_most(file, limit)
}

/// Reads the source to its end, and fails as soon as it has given more than `limit` bytes.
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

/// Decodes text as people save it: with or without a BOM, and with either kind of line ending.
pub fn decode(bytes: &[u8]) -> io::Result<String> {
    let (text, _, malformed) = encoding_rs::UTF_8.decode(bytes);
    if malformed {
        let valid_start = text.chars().take_while(|c| *c != char::REPLACEMENT_CHARACTER);
        let line = 1 + valid_start.filter(|c| *c == '\n').count();
        return Err(io::Error::other(format!(
            "line {line} is not valid UTF-8; save the file as UTF-8"
        )));
    }
    Ok(text.replace("\r\n", "\n"))
}

/// Turns the error for a missing file into `None`.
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

/// Copies a stream with each secret masked, in little memory. Returns whether it held any secret.
pub fn copy_masked(mut from: impl Read, to: &mut dyn Write, mask: &Mask) -> io::Result<bool> {
    let mut piece = vec![0; 64 << 10];
    // The end of a piece may be the start of a secret, so the mask holds it back until the next.
    let mut held = Vec::new();
    let mut has_masked = false;
    loop {
        let length = from.read(&mut piece)?;
        if length == 0 {
            to.write_all(&held)?;
            return Ok(has_masked);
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

/// Makes the file hold this text. A file that holds it already is not written again.
pub fn write_if_changed(path: &Path, text: &str) -> Result<()> {
    if fs::read(path).is_ok_and(|there| there == text.as_bytes()) {
        return Ok(());
    }
    replace(path, |file| file.write_all(text.as_bytes()))
}

/// Writes a value as indented JSON, in the way of [`replace`].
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

/// The path of this user's own folder inside a temporary folder that all users share.
pub fn private_temp_folder(shared: &Path) -> PathBuf {
    real(shared).join(format!("pi-actors-{}", nix::unistd::geteuid()))
}

/// Makes a folder that only this user can enter. A folder that is there already is checked, since another user could
/// have made it first.
pub fn create_private_folder(folder: &Path) -> io::Result<()> {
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

/// Removes a file, a link or a whole folder, if it is there. Read-only folders go too, such as those that Go makes for
/// its modules.
pub fn remove(path: &Path) -> Result<()> {
    fn make_writable(folder: &Path) {
        let _ = fs::set_permissions(folder, fs::Permissions::from_mode(0o700));
        for entry in entries(folder) {
            if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                make_writable(&entry.path());
            }
        }
    }
    let removed = match path.symlink_metadata() {
        Ok(file) if file.is_dir() => fs::remove_dir_all(path).or_else(|_| {
            make_writable(path);
            fs::remove_dir_all(path)
        }),
        _ => fs::remove_file(path),
    };
    if_present(removed).map(drop).cannot("remove", path)
}

/// The time at which the file or its attributes last changed, in milliseconds since 1970.
pub fn changed_at(file: &fs::Metadata) -> i64 {
    file.ctime() * 1000 + file.ctime_nsec() / 1_000_000
}

/// The words in which the system, git and most tools report a write to a full disk.
pub const NO_SPACE: &str = "No space left on device";

/// How many bytes we can still write to the disk that holds the path, or that would hold it.
pub fn free_space(path: &Path) -> Option<u64> {
    let disk = path
        .ancestors()
        .find_map(|folder| nix::sys::statvfs::statvfs(folder).ok())?;
    let is_out_of_inodes = disk.files() > 0 && disk.files_available() == 0;
    let bytes = u128::from(disk.blocks_available()) * u128::from(disk.fragment_size());
    // A file system that reports no size, as some FUSE ones do, is never known to be full.
    if disk.blocks() == 0 {
        return None;
    }
    if is_out_of_inodes {
        return Some(0);
    }
    Some(bytes.try_into().unwrap_or(u64::MAX))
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

/// The entries of a folder. A folder that cannot be read has none.
pub fn entries(folder: &Path) -> impl Iterator<Item = fs::DirEntry> + use<> {
    folder.read_dir().into_iter().flatten().flatten()
}

/// Lists all that is not a folder under a path, at any depth, and follows no link. The path of a file gives that file.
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
    let clean = path_clean::clean(path);
    if clean == Path::new(".") { PathBuf::new() } else { clean }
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
