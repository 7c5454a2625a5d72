//! Tells which of a folder's ignored files are its job's work. The rest were given to it: copies of the user's, and what
//! `setup` and the job's checks left.

use std::{
    collections::BTreeSet,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use super::{Note, ProvidedFiles, WorkFolder, Workspace, line, repository::Edit};
use crate::{
    files,
    generated::{self, Generated},
    mirror::Stamps,
    model::{IoContext, Result},
};

/// What a contract and a report say about a job's files. Paths start from the root.
pub struct IgnoredWishes<'a> {
    /// For each path that the contract requires, the files that it stands for.
    pub required: Vec<Vec<PathBuf>>,
    /// The files that are named as results, even if they lie among dependencies or build output.
    pub named: Vec<PathBuf>,
    /// The required folders that are empty. With `None` they are those of the last save.
    pub empty_folders: Option<Vec<PathBuf>>,
    /// Whether the contract lets the job change a file. An ignored file that it may not change is dropped.
    pub may_change: &'a dyn Fn(&Path) -> bool,
}

impl Default for IgnoredWishes<'_> {
    fn default() -> Self {
        Self {
            required: Vec::new(),
            named: Vec::new(),
            empty_folders: None,
            may_change: &|_| true,
        }
    }
}

/// The files of a folder that are not its job's doing.
pub(super) struct Given<'a> {
    folder: &'a WorkFolder,
    pub provided: ProvidedFiles,
    stamps: Stamps,
}

/// The ignored files that a job has made.
#[derive(Default)]
pub(super) struct NewIgnored {
    pub files: BTreeSet<PathBuf>,
    /// The folders of build output that it was not given.
    pub build_folders: Vec<PathBuf>,
}

impl<'a> Given<'a> {
    pub(super) fn of(folder: &'a WorkFolder, provided: &ProvidedFiles) -> Result<Self> {
        let stored = Stamps::read(&folder.beside("stamps"))?;
        let is_stored = stored.is_some();
        let mut given = Self {
            folder,
            provided: provided.clone(),
            stamps: stored.unwrap_or_default(),
        };
        // A folder of store format 3 has no stamps, and all that its note lists was given to it.
        if !is_stored {
            for path in &provided.paths {
                given.adopt_below(Path::new(path));
            }
            given.write()?;
        }
        Ok(given)
    }

    pub(super) fn is_untouched(&self, file: &Path) -> bool {
        self.stamps.is_untouched(&self.folder.path, file)
    }

    /// Whether the file began as a copy of an ignored file of the user's.
    pub(super) fn is_the_users(&self, file: &Path) -> bool {
        self.provided.covers(file) && (self.stamps.was_copied(file) || self.provided.layer_has(file))
    }

    pub(super) fn is_left_out(&self, file: &Path) -> bool {
        files::is_within(file, &self.provided.left_out)
    }

    /// Counts the file as given, for as long as it stays as it is now.
    pub(super) fn adopt(&mut self, file: &Path) {
        self.stamps.adopt(&self.folder.path, file);
    }

    /// The same for every file in a folder.
    pub(super) fn adopt_below(&mut self, path: &Path) {
        for file in self.folder.files_below(path) {
            self.adopt(&file);
        }
    }

    pub(super) fn write(&self) -> Result<()> {
        self.stamps.write(&self.folder.beside("stamps"))
    }

    /// Looks through what git ignores, apart from the folders that tools have filled.
    pub(super) fn find_new_ignored(&self) -> Result<NewIgnored> {
        let (root, mut found) = (&self.folder.path, NewIgnored::default());
        for entry in self.folder.ignored()? {
            let mut walk = walkdir::WalkDir::new(root.join(entry))
                .follow_root_links(false)
                .into_iter();
            while let Some(next) = walk.next() {
                let Ok(next) = next else { continue };
                let file = next.path().strip_prefix(root).unwrap_or(next.path());
                let is_never_work = generated::is_tool_cache(file) || file.ends_with(".git") || self.is_left_out(file);
                if !next.file_type().is_dir() {
                    if !is_never_work && self.is_new(file) {
                        found.files.insert(file.to_owned());
                    }
                    continue;
                }
                // With an overlay, the marker that tells a folder's kind may be only in the layer.
                let in_layer = self
                    .provided
                    .layer
                    .as_ref()
                    .and_then(|layer| generated::kind_of(&layer.join(file)));
                let kind = generated::kind_of(next.path()).or(in_layer);
                if kind == Some(Generated::BuildOutput) && !self.provided.covers(file) {
                    found.build_folders.push(file.to_owned());
                }
                if is_never_work || kind.is_some() {
                    walk.skip_current_dir();
                }
            }
        }
        Ok(found)
    }

    /// Whether the job has made the file, which git can then take.
    pub(super) fn is_new(&self, file: &Path) -> bool {
        files::is_file_or_link(&self.folder.path.join(file))
            && !self.is_the_users(file)
            && !self.is_untouched(file)
            && !self.is_left_out(file)
            && !generated::is_tool_cache(file)
            && self.folder.can_be_tracked(file)
    }
}

impl WorkFolder {
    /// The files in a folder of this one, all from the root.
    pub(super) fn files_below(&self, folder: &Path) -> Vec<PathBuf> {
        let below = files::below(&self.path.join(folder));
        below
            .filter_map(|file| Some(file.strip_prefix(&self.path).ok()?.to_owned()))
            .collect()
    }
}

impl Workspace {
    /// Notes that pi's `write` or `edit` is about to change a file that git may ignore. In a plain batch the file joins
    /// the job's base as the job sees it now, so that only this change is delivered, merged like any other.
    pub fn before_write(&self, file: &Path) -> Result<()> {
        let mut note = self.present_note()?;
        if !note.written.insert(file.to_string_lossy().into_owned()) {
            return Ok(());
        }
        let (repository, git) = (self.repository(), self.folder.git());
        if repository.is_private
            && Given::of(&self.folder, &note.provided)?.is_the_users(file)
            && !repository.tracks(&note.base, file)?
        {
            let own = self.folder.path.join(file);
            let seen = match &note.provided.layer {
                Some(layer) if own.symlink_metadata().is_err() => layer.join(file),
                _ => own,
            };
            // A file that the job has removed and now writes anew replaces the user's.
            let original = if seen.is_file() {
                seen
            } else {
                self.folder.checkout.join(file)
            };
            if original.is_file() {
                let is_a_program = original.metadata().cannot("read", &original)?.permissions().mode() & 0o100 != 0;
                let id = git.run([
                    "hash-object".as_ref(),
                    "-w".as_ref(),
                    "--no-filters".as_ref(),
                    original.as_os_str(),
                ])?;
                let mode = if is_a_program { "100755" } else { "100644" };
                let edit = [Edit {
                    path: file.to_owned(),
                    mode: mode.into(),
                    id: line(&id),
                }];
                git.edit_index(&edit)?;
                note.given = repository.edited(&note.given, &edit)?;
                note.base = repository.commit(&note.given, &[], "The checkout as the job saw it\n")?;
            }
        }
        note.write(&self.folder.path)
    }

    /// The new files that git ignores, and that count as the job's work.
    pub(super) fn ignored_work(
        &self,
        note: &Note,
        given: &mut Given<'_>,
        wishes: &IgnoredWishes<'_>,
    ) -> Result<NewIgnored> {
        let mut found = given.find_new_ignored()?;
        let written = note.written.iter().map(PathBuf::from);
        let named: Vec<_> = written
            .chain(wishes.named.iter().cloned())
            .filter(|file| given.is_new(file))
            .collect();
        // What our index has by now is either not ignored, or has been taken already.
        found.files.extend(self.unsaved_among(named)?);
        let forbidden: Vec<_> = found.files.extract_if(.., |file| !(wishes.may_change)(file)).collect();
        if !forbidden.is_empty() {
            // A later save that knows no contract must leave them out too.
            for file in &forbidden {
                given.adopt(file);
            }
            given.write()?;
        }
        Ok(found)
    }
}
