//! Makes one folder hold what another does, and copies only what differs. All of it blocks.
//!
//! Whatever else the folder holds is removed, be it a named pipe, a socket or a repository, and modes are put right.

mod relink;

use std::{
    collections::{BTreeMap, BTreeSet},
    ffi::OsString,
    fs::{self, FileType, Metadata, Permissions},
    io,
    os::unix::fs::{DirEntryExt, MetadataExt, PermissionsExt, symlink},
    path::{Path, PathBuf},
    time::Instant,
};

pub use relink::relinked_text;

pub use crate::stamps::Stamps;
use crate::{
    files,
    generated::{self, Generated},
    git::GitContext,
    model::{
        Error, ErrorCode, IoContext, Result,
        secret::{is_env_file, text_with_stand_ins},
    },
    stamps::{NEVER_MATCHES, StampPair, stamp_of},
};

/// The step of the kernel's clock for file times. A file that changed within the last step can change again unseen.
const TICK_MS: i64 = 20;
/// The size from which the disk is asked whether it has room before a file is copied.
const LARGE_FILE: u64 = 16 << 20;

/// What a mirror does with one path.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MirrorAction {
    /// The path becomes what it is in the source, and goes if the source lacks it.
    Copy,
    /// A copy that gets the present time, and not that of its source. Build tools then take it as changed.
    CopyAsNew,
    /// A copy in which each mention of the source folder names the destination.
    CopyAndRelink,
    /// A copy, as a hard link where the file system allows one.
    Link,
    /// The path is a folder whatever the source has. Each of its entries gets its own treatment.
    Enter,
    /// The path stays as it is.
    Leave,
    Remove,
}

/// What the source has at a path. A link counts as a file, and a named pipe or a socket as nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum InSource {
    Folder,
    File,
    Nothing,
}

/// A function that gives the treatment of a path from the root.
pub type Choice<'a> = dyn FnMut(&Path, InSource) -> MirrorAction + 'a;

/// What a folder's listing says about one of its entries.
#[derive(Clone, Copy)]
struct Entry {
    kind: FileType,
    inode: u64,
}

/// One run of making the folder `to` hold what `from` does.
pub struct Mirror<'a> {
    from: &'a Path,
    to: &'a Path,
    /// The stamps that the last run gave, by which a file that has not changed is known.
    before: Stamps,
    /// The stamps that this run has given so far.
    after: Stamps,
    /// The context that says when a stop must end the run.
    git_context: &'a GitContext,
    /// The time at which the run first noticed a stop.
    stopped_at: Option<Instant>,
    /// The start of the run, in milliseconds since 1970.
    began_ms: i64,
    /// The `.env` files that are copied as they are, and the folders that hold such files. All others get stand-ins.
    real_env_files: BTreeSet<PathBuf>,
}

impl<'a> Mirror<'a> {
    /// Prepares a run. `before` has the stamps that the last mirror of `to` gave.
    pub fn new(from: &'a Path, to: &'a Path, before: Stamps, git_context: &'a GitContext) -> Self {
        let began_ms = jiff::Timestamp::now().as_millisecond();
        Self {
            from,
            to,
            before,
            after: Stamps::default(),
            git_context,
            stopped_at: None,
            began_ms,
            real_env_files: BTreeSet::new(),
        }
    }

    /// Has these `.env` files, and those in these folders, copied with their real values.
    pub fn keep_real_values_in(&mut self, paths: impl IntoIterator<Item = PathBuf>) {
        self.real_env_files.extend(paths);
    }

    /// Whether the file is a `.env` file whose secrets are replaced in the copy.
    fn gets_stand_ins(&self, file: &Path) -> bool {
        let is_in_dependencies = || {
            file.ancestors()
                .skip(1)
                .any(|folder| generated::kind_by_name(folder) == Some(Generated::Dependencies))
        };
        is_env_file(file) && !files::is_within(file, &self.real_env_files) && !is_in_dependencies()
    }

    /// Keeps the stamps of the paths that this mirror leaves alone.
    pub fn keep_old_stamps(&mut self) {
        self.after = self.before.clone();
    }

    /// The stamps for the next mirror of the same folder.
    pub fn into_stamps(self) -> Stamps {
        self.after
    }

    /// Treats every path of the two folders as `choose` says.
    pub fn run(&mut self, choose: &mut Choice<'_>) -> Result<()> {
        self.mirror_folder(Path::new(""), true, choose)
    }

    /// Copies one file, with the folders on the way to it. Returns false if the source has no such file, or if
    /// something other than a folder is on the way.
    pub fn add_file(&mut self, file: &Path) -> Result<bool> {
        let to = self.to.join(file);
        let parent = to.parent().unwrap_or(self.to);
        let is_a_file = files::is_file_or_link(&self.from.join(file));
        if !is_a_file || files::real(parent) != parent || fs::create_dir_all(parent).is_err() {
            return Ok(false);
        }
        self.mirror_file(file, MirrorAction::Copy)?;
        Ok(to.symlink_metadata().is_ok())
    }

    /// Makes one folder, and treats each entry that either side has in it as `choose` says.
    fn mirror_folder(&mut self, folder: &Path, is_in_source: bool, choose: &mut Choice<'_>) -> Result<()> {
        if self.git_context.is_over(&mut self.stopped_at) {
            return Err(Error::stopped());
        }
        let from = self.from.join(folder);
        let to = self.to.join(folder);
        // A folder that we may not read, such as a database's volume, looks empty.
        let source_entries = if is_in_source {
            entries(&from).unwrap_or_default()
        } else {
            BTreeMap::new()
        };
        let source_mode = match from.metadata() {
            Ok(source) if is_in_source && source.is_dir() => Some(source.mode()),
            _ => None,
        };
        make_folder(&to, source_mode).cannot("create", &to)?;
        let copy_entries = entries(&to).cannot("read", &to)?;

        // What the source lacks goes first, since some file systems take two spellings for one name.
        let only_in_copy = copy_entries.keys().filter(|name| !source_entries.contains_key(*name));
        for name in only_in_copy.chain(source_entries.keys()) {
            let path = folder.join(name);
            let source = source_entries.get(name);
            let copy = copy_entries.get(name);
            let in_source = match source.map(|source| source.kind) {
                Some(kind) if kind.is_dir() => InSource::Folder,
                Some(kind) if kind.is_file() || kind.is_symlink() => InSource::File,
                _ => InSource::Nothing,
            };
            match choose(&path, in_source) {
                MirrorAction::Leave => {}
                MirrorAction::Enter => self.mirror_folder(&path, in_source == InSource::Folder, choose)?,
                MirrorAction::Remove if copy.is_none() => {}
                MirrorAction::Remove => files::remove(&self.to.join(&path))?,
                _ if in_source == InSource::Folder => self.mirror_folder(&path, true, choose)?,
                _ if in_source == InSource::Nothing => files::remove(&self.to.join(&path))?,
                MirrorAction::Link if self.gets_stand_ins(&path) => self.mirror_file(&path, MirrorAction::Copy)?,
                MirrorAction::Link
                    if source.map(|entry| entry.inode) == copy.map(|entry| entry.inode) && self.is_linked(&path) => {}
                action => self.mirror_file(&path, action)?,
            }
        }
        Ok(())
    }

    /// Whether the last mirror made the path a hard link, and no copy.
    fn is_linked(&self, file: &Path) -> bool {
        self.before.get(file).is_none()
    }

    /// Copies or links one file, unless it is up to date already.
    fn mirror_file(&mut self, file: &Path, action: MirrorAction) -> Result<()> {
        let from = self.from.join(file);
        let to = self.to.join(file);
        // A link to a `.env` file that lies elsewhere would lead to the real values.
        let source = if self.gets_stand_ins(file) && from.is_file() {
            from.metadata()
        } else {
            from.symlink_metadata()
        };
        let Ok(source) = source else {
            return files::remove(&to);
        };
        if let Ok(copy) = to.symlink_metadata() {
            let pair = StampPair {
                copy: stamp_of(&copy),
                source: stamp_of(&source),
            };
            if self.before.get(file) == Some(pair) {
                self.after.insert(file, pair);
                return Ok(());
            }
            if action == MirrorAction::Link && (copy.dev(), copy.ino()) == (source.dev(), source.ino()) {
                return Ok(());
            }
            files::remove(&to)?;
        }
        if action == MirrorAction::Link && fs::hard_link(&from, &to).is_ok() {
            return Ok(());
        }
        if source.len() >= LARGE_FILE && files::free_space(self.to).is_some_and(|free| free < 2 * source.len()) {
            let from = from.display();
            let folder = self.to.display();
            return Err(ErrorCode::Io.because(format!("cannot copy {from} to {folder}: {}", files::NO_SPACE)));
        }
        match self.write_copy(file, &source, action) {
            // A file that has just gone, or that the user may not read, is left out.
            Err(cause) if matches!(cause.kind(), io::ErrorKind::NotFound | io::ErrorKind::PermissionDenied) => {
                return files::remove(&to);
            }
            copied => copied.cannot("copy", &from)?,
        }

        let copy = to.symlink_metadata().cannot("copy", &from)?;
        let is_settled = files::changed_at(&source) < self.began_ms - TICK_MS;
        let pair = StampPair {
            copy: stamp_of(&copy),
            source: if is_settled { stamp_of(&source) } else { NEVER_MATCHES },
        };
        self.after.insert(file, pair);
        Ok(())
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

fn entries(folder: &Path) -> io::Result<BTreeMap<OsString, Entry>> {
    let mut found = BTreeMap::new();
    for entry in folder.read_dir()? {
        let entry = entry?;
        if let Ok(kind) = entry.file_type() {
            found.insert(
                entry.file_name(),
                Entry {
                    kind,
                    inode: entry.ino(),
                },
            );
        }
    }
    Ok(found)
}

/// Makes the path a folder that we can write to. It gets the mode of its source, or else that of the folder above.
fn make_folder(path: &Path, source_mode: Option<u32>) -> io::Result<()> {
    if !path.symlink_metadata().is_ok_and(|there| there.is_dir()) {
        files::if_present(fs::remove_file(path))?;
        fs::create_dir_all(path)?;
    }
    let mode = match source_mode {
        Some(mode) => mode,
        None => path.parent().unwrap_or(path).metadata()?.mode(),
    };
    let mode = (mode & 0o777) | 0o700;
    if path.metadata()?.mode() & 0o7777 != mode {
        fs::set_permissions(path, Permissions::from_mode(mode))?;
    }
    Ok(())
}
