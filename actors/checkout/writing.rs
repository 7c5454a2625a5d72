//! Changes single files of the user's checkout, so that each is whole at every instant.

use std::{
    ffi::OsStr,
    fs::{self, Permissions},
    io,
    os::unix::{
        ffi::OsStrExt,
        fs::{PermissionsExt, symlink},
    },
    path::{Path, PathBuf},
};

use super::{journal::Journal, version::Version};
use crate::{
    adapters::{
        files,
        git::{Git, GitContext},
    },
    model::{ErrorCode, IoContext, Result},
};

/// Where a file is written before it takes its name. Only one writer has the checkout at a time, and the next knows
/// where to look for what a kill has left.
pub(super) fn draft_of(path: &Path) -> PathBuf {
    path.with_file_name(".pi-actors-draft")
}

impl Journal {
    /// The file's bytes, or a link's target.
    pub(super) fn content(&self, root: &Path, file: &Path, version: &Version, git: &GitContext) -> Result<Vec<u8>> {
        let gone = || ErrorCode::Io.because("its repository is gone");
        match version {
            Version::Committed(blob) => Git::around(root, git).ok_or_else(gone)?.content(blob, file),
            Version::Copied { digest, .. } => fs::read(self.copies.path(digest)).cannot("read the copy of", file),
            Version::Link(target) => Ok(target.path().as_os_str().as_bytes().into()),
            Version::NotCopied { .. } | Version::Absent => Err(ErrorCode::Io.because("it was too large to save")),
        }
    }

    /// Makes the path hold a version that needs no repository: a copy, a link or nothing.
    pub(super) fn write_version(&self, path: &Path, version: &Version) -> Result<()> {
        match version {
            Version::Absent if !files::is_file_or_link(path) => Ok(()),
            Version::Absent => fs::remove_file(path).cannot("remove", path),
            Version::Link(target) => replace(path, |draft| symlink(target.path(), draft)),
            Version::Copied { digest, mode } => replace(path, |draft| {
                fs::copy(self.copies.path(digest), draft)?;
                // Some systems give a copy the time of its source, and build tools would take the file as unchanged.
                fs::File::open(draft)?.set_modified(std::time::SystemTime::now())?;
                fs::set_permissions(draft, Permissions::from_mode(*mode))
            }),
            Version::Committed(_) | Version::NotCopied { .. } => Err(ErrorCode::Io.because("it was too large to save")),
        }
    }

    /// Makes the file hold any version. A committed one comes from the user's repository.
    pub(super) fn restore(&self, root: &Path, file: &Path, version: &Version, git: &GitContext) -> Result<()> {
        let path = root.join(file);
        let Version::Committed(blob) = version else {
            return self.write_version(&path, version);
        };
        let content = self.content(root, file, version, git)?;
        if blob.is_a_link() {
            return replace(&path, |draft| symlink(OsStr::from_bytes(&content), draft));
        }
        let present = path.symlink_metadata().ok().filter(fs::Metadata::is_file);
        let mode = with_executable_bit(
            present.map_or(0o644, |file| file.permissions().mode()),
            blob.mode & 0o100 != 0,
        );
        replace(&path, |draft| {
            fs::write(draft, &content)?;
            fs::set_permissions(draft, Permissions::from_mode(mode))
        })
    }
}

/// The mode, made executable or not, which is all that git keeps of a mode. Whoever may read a program may run it.
pub(super) fn with_executable_bit(mode: u32, is_a_program: bool) -> u32 {
    match (is_a_program, mode & 0o100 != 0) {
        (true, false) => mode & 0o7777 | (mode & 0o444) >> 2,
        (false, true) => mode & 0o7666,
        _ => mode & 0o7777,
    }
}

/// Has `write` make a draft, and renames that over the path. It refuses a path with a link on the way to it.
fn replace(path: &Path, write: impl FnOnce(&Path) -> io::Result<()>) -> Result<()> {
    let folder = path.parent().unwrap_or(path);
    let draft = draft_of(path);
    if files::real(folder) != folder {
        return Err(ErrorCode::Io.because("a link is on the way to it"));
    }
    if path.symlink_metadata().is_ok_and(|there| there.is_dir()) {
        fs::remove_dir(path).cannot("remove the folder", path)?;
    }
    fs::create_dir_all(folder).cannot("create", folder)?;
    files::remove(&draft)?;
    let written = write(&draft).and_then(|()| fs::rename(&draft, path));
    if written.is_err() {
        let _ = fs::remove_file(&draft);
    }
    written.cannot("write", path)
}
