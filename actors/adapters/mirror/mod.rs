//! Makes one folder hold what another does, and copies only what differs. All of it blocks.
//!
//! Whatever else the folder holds is removed, be it a named pipe, a socket or a repository, and modes are put right.

mod copier;
mod relink;
#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeMap, BTreeSet},
    ffi::OsString,
    fs::{self, FileType, Permissions},
    io,
    os::unix::fs::{DirEntryExt, MetadataExt, PermissionsExt},
    path::{Path, PathBuf},
    time::Instant,
};

use copier::{Copier, FileOutcome};
pub use relink::relinked_text;

pub use crate::stamps::Stamps;
use crate::{
    files,
    git::GitContext,
    model::{Error, IoContext, Result},
    threads,
};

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

/// One run of making one folder hold what another does.
pub struct Mirror<'a> {
    copier: Copier<'a>,
    /// The files that the walk through the folders has found, and that are yet to be copied or linked.
    due: Vec<(PathBuf, MirrorAction)>,
    /// The stamps that this run has given so far.
    after: Stamps,
    /// The files that are not as the last run left them.
    changed: Vec<PathBuf>,
    /// The context that says when a stop must end the run.
    git_context: &'a GitContext,
    /// The time at which the run first noticed a stop.
    stopped_at: Option<Instant>,
}

impl<'a> Mirror<'a> {
    /// Prepares a run that makes `to` hold what `from` does. `before` has the stamps that the last mirror of `to` gave.
    pub fn new(from: &'a Path, to: &'a Path, before: Stamps, git_context: &'a GitContext) -> Self {
        Self {
            copier: Copier {
                from,
                to,
                before,
                began_ms: jiff::Timestamp::now().as_millisecond(),
                real_env_files: BTreeSet::new(),
            },
            due: Vec::new(),
            after: Stamps::default(),
            changed: Vec::new(),
            git_context,
            stopped_at: None,
        }
    }

    /// Has these `.env` files, and those in these folders, copied with their real values.
    pub fn keep_real_values_in(&mut self, paths: impl IntoIterator<Item = PathBuf>) {
        self.copier.real_env_files.extend(paths);
    }

    /// Keeps the stamps of the paths that this mirror leaves alone.
    pub fn keep_old_stamps(&mut self) {
        self.after = self.copier.before.clone();
    }

    /// The files that were copied or left out. Links, and copies that are as the last run left them, are not listed.
    pub fn changed_files(&self) -> &[PathBuf] {
        &self.changed
    }

    /// The stamps for the next mirror of the same folder.
    pub fn into_stamps(self) -> Stamps {
        self.after
    }

    /// Treats every path of the two folders as `choose` says.
    pub fn run(&mut self, choose: &mut Choice<'_>) -> Result<()> {
        self.mirror_folder(Path::new(""), true, choose)?;
        let due = std::mem::take(&mut self.due);
        let parts = threads::in_parts(&due, |part| self.update_files(part))?;
        for ((file, _), outcome) in due.into_iter().zip(parts.into_iter().flatten()) {
            self.record(file, outcome);
        }
        Ok(())
    }

    /// Copies one file, with the folders on the way to it. Returns false if the source has no such file, or if
    /// something other than a folder is on the way.
    pub fn add_file(&mut self, file: &Path) -> Result<bool> {
        let to = self.copier.to.join(file);
        let parent = to.parent().unwrap_or(self.copier.to);
        let is_a_file = files::is_file_or_link(&self.copier.from.join(file));
        if !is_a_file || files::real(parent) != parent || fs::create_dir_all(parent).is_err() {
            return Ok(false);
        }
        let outcome = self.copier.update(file, MirrorAction::Copy)?;
        self.record(file.to_owned(), outcome);
        Ok(to.symlink_metadata().is_ok())
    }

    /// Makes one folder, and treats each entry that either side has in it as `choose` says. A file that is to be copied
    /// or linked is only added to `due`.
    fn mirror_folder(&mut self, folder: &Path, is_in_source: bool, choose: &mut Choice<'_>) -> Result<()> {
        if self.git_context.is_over(&mut self.stopped_at) {
            return Err(Error::stopped());
        }
        let from = self.copier.from.join(folder);
        let to = self.copier.to.join(folder);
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
                MirrorAction::Remove => files::remove(&self.copier.to.join(&path))?,
                _ if in_source == InSource::Folder => self.mirror_folder(&path, true, choose)?,
                _ if in_source == InSource::Nothing => files::remove(&self.copier.to.join(&path))?,
                MirrorAction::Link if self.copier.gets_stand_ins(&path) => self.due.push((path, MirrorAction::Copy)),
                MirrorAction::Link
                    if source.map(|entry| entry.inode) == copy.map(|entry| entry.inode) && self.is_linked(&path) => {}
                action => self.due.push((path, action)),
            }
        }
        Ok(())
    }

    /// Whether the last mirror made the path a hard link, and no copy.
    fn is_linked(&self, file: &Path) -> bool {
        self.copier.before.get(file).is_none()
    }

    /// Copies or links each of the files, and returns their outcomes in the same order.
    fn update_files(&self, files: &[(PathBuf, MirrorAction)]) -> Result<Vec<FileOutcome>> {
        let mut stopped_at = self.stopped_at;
        let mut outcomes = Vec::new();
        for (file, action) in files {
            if self.git_context.is_over(&mut stopped_at) {
                return Err(Error::stopped());
            }
            outcomes.push(self.copier.update(file, *action)?);
        }
        Ok(outcomes)
    }

    fn record(&mut self, file: PathBuf, outcome: FileOutcome) {
        match outcome {
            FileOutcome::Unchanged(pair) => self.after.insert(&file, pair),
            FileOutcome::Copied(pair) => {
                self.after.insert(&file, pair);
                self.changed.push(file);
            }
            FileOutcome::LeftOut => self.changed.push(file),
            FileOutcome::Linked => {}
        }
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
