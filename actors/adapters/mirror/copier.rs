//! Brings one file of a mirror up to date. It changes nothing but that file, so many threads can use it at once.

use std::{
    collections::BTreeSet,
    fs::{self, Metadata},
    io,
    os::unix::fs::{MetadataExt, symlink},
    path::{Path, PathBuf},
};

use super::{MirrorAction, relink, relinked_text};
use crate::{
    files,
    generated::{self, Generated},
    model::{
        ErrorCode, IoContext, Result,
        secret::{is_env_file, text_with_stand_ins},
    },
    stamps::{NEVER_MATCHES, StampPair, Stamps, stamp_of},
};

/// The step of the kernel's clock for file times. A file that changed within the last step can change again unseen.
const TICK_MS: i64 = 20;
/// The size from which the disk is asked whether it has room before a file is copied.
const LARGE_FILE: u64 = 16 << 20;

/// What became of one file.
#[derive(Clone, Copy)]
pub(super) enum FileOutcome {
    /// Neither the copy nor its source has changed since the last run.
    Unchanged(StampPair),
    Copied(StampPair),
    /// The file is a hard link to its source, and needs no stamps.
    Linked,
    /// The source has just gone, or the user may not read it.
    LeftOut,
}

/// Copies or links single files from the folder `from` to the folder `to`.
pub(super) struct Copier<'a> {
    pub from: &'a Path,
    pub to: &'a Path,
    /// The stamps that the last run gave, by which a file that has not changed is known.
    pub before: Stamps,
    /// The start of the run, in milliseconds since 1970.
    pub began_ms: i64,
    /// The `.env` files that are copied as they are, and the folders that hold such files. All others get stand-ins.
    pub real_env_files: BTreeSet<PathBuf>,
}

impl Copier<'_> {
    /// Whether the file is a `.env` file whose secrets are replaced in the copy.
    pub(super) fn gets_stand_ins(&self, file: &Path) -> bool {
        let is_in_dependencies = || {
            file.ancestors()
                .skip(1)
                .any(|folder| generated::kind_by_name(folder) == Some(Generated::Dependencies))
        };
        is_env_file(file) && !files::is_within(file, &self.real_env_files) && !is_in_dependencies()
    }

    /// Copies or links one file, unless it is up to date already.
    pub(super) fn update(&self, file: &Path, action: MirrorAction) -> Result<FileOutcome> {
        let from = self.from.join(file);
        let to = self.to.join(file);
        // A link to a `.env` file that lies elsewhere would lead to the real values.
        let source = if self.gets_stand_ins(file) && from.is_file() {
            from.metadata()
        } else {
            from.symlink_metadata()
        };
        let Ok(source) = source else {
            files::remove(&to)?;
            return Ok(FileOutcome::LeftOut);
        };
        if let Ok(copy) = to.symlink_metadata() {
            let pair = StampPair {
                copy: stamp_of(&copy),
                source: stamp_of(&source),
            };
            if self.before.get(file) == Some(pair) {
                return Ok(FileOutcome::Unchanged(pair));
            }
            if action == MirrorAction::Link && (copy.dev(), copy.ino()) == (source.dev(), source.ino()) {
                return Ok(FileOutcome::Linked);
            }
            files::remove(&to)?;
        }
        if action == MirrorAction::Link && fs::hard_link(&from, &to).is_ok() {
            return Ok(FileOutcome::Linked);
        }
        if source.len() >= LARGE_FILE && files::free_space(self.to).is_some_and(|free| free < 2 * source.len()) {
            let from = from.display();
            let folder = self.to.display();
            return Err(ErrorCode::Io.because(format!("cannot copy {from} to {folder}: {}", files::NO_SPACE)));
        }
        match self.write_copy(file, &source, action) {
            Err(cause) if matches!(cause.kind(), io::ErrorKind::NotFound | io::ErrorKind::PermissionDenied) => {
                files::remove(&to)?;
                return Ok(FileOutcome::LeftOut);
            }
            copied => copied.cannot("copy", &from)?,
        }

        let copy = to.symlink_metadata().cannot("copy", &from)?;
        let is_settled = files::changed_at(&source) < self.began_ms - TICK_MS;
        Ok(FileOutcome::Copied(StampPair {
            copy: stamp_of(&copy),
            source: if is_settled { stamp_of(&source) } else { NEVER_MATCHES },
        }))
    }

    /// Writes the copy of one file or link, where nothing is yet.
    fn write_copy(&self, file: &Path, source: &Metadata, action: MirrorAction) -> io::Result<()> {
        let relinks = action == MirrorAction::CopyAndRelink;
        let from = self.from.join(file);
        let to = self.to.join(file);
        if source.is_symlink() {
            let mut target = fs::read_link(&from)?;
            if relinks {
                target = relink::relinked_path(target, self.from, self.to);
            }
            return symlink(target, &to);
        }
        if self.gets_stand_ins(file) && source.len() <= LARGE_FILE {
            let bytes = fs::read(&from)?;
            let real = encoding_rs::UTF_8.decode(&bytes).0;
            let text = text_with_stand_ins(&real);
            if text != real {
                fs::write(&to, text)?;
                fs::set_permissions(&to, source.permissions())?;
                return fs::File::open(&to)?.set_modified(source.modified()?);
            }
        }
        if relinks && source.len() <= relink::LARGEST_POINTER && relink::may_name_the_project(file) {
            let text = fs::read(&from)?;
            if let Some(text) = relinked_text(&text, self.from, self.to)
                && !text.contains(&0)
            {
                fs::write(&to, text)?;
                return fs::set_permissions(&to, source.permissions());
            }
        }
        // The standard library clones the file where the file system can, and then the copy takes no room.
        fs::copy(&from, &to)?;
        let time = if action == MirrorAction::CopyAsNew {
            std::time::SystemTime::now()
        } else {
            source.modified()?
        };
        fs::File::open(&to)?.set_modified(time)
    }
}
