//! Tells the files that a folder was given from those that its job made. The given ones are copies of the user's, and
//! what `setup` and the job's checks left.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
};

use super::{ProvidedFiles, WorkFolder};
use crate::{
    files,
    generated::{self, Generated},
    model::Result,
    stamps::Stamps,
};

/// The files of a folder that are not its job's doing.
pub(super) struct GivenFiles<'a> {
    folder: &'a WorkFolder,
    pub provided: ProvidedFiles,
    stamps: Stamps,
}

/// The ignored files that a job has made.
#[derive(Default)]
pub(super) struct NewIgnored {
    pub files: BTreeSet<PathBuf>,
    /// The folders of build output that the job was not given.
    pub build_folders: Vec<PathBuf>,
}

impl<'a> GivenFiles<'a> {
    /// Reads what is recorded about a folder's given files.
    pub(super) fn of(folder: &'a WorkFolder, provided: &ProvidedFiles) -> Result<Self> {
        let stored = Stamps::read(&folder.sidecar_path("stamps"))?;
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

    /// Whether the file was given, and has not changed since.
    pub(super) fn is_untouched(&self, file: &Path) -> bool {
        self.stamps.is_untouched(&self.folder.path, file)
    }

    /// Whether the file began as a copy of an ignored file of the user's.
    pub(super) fn is_the_users(&self, file: &Path) -> bool {
        self.provided.covers(file) && (self.stamps.was_copied(file) || self.provided.layer_has(file))
    }

    /// Whether the file lies in a path that the folder never has a copy of.
    pub(super) fn is_left_out(&self, file: &Path) -> bool {
        files::is_within(file, &self.provided.left_out)
    }

    /// Counts the file as given, for as long as it stays as it is now.
    pub(super) fn adopt(&mut self, file: &Path) {
        self.stamps.adopt(&self.folder.path, file);
    }

    /// Counts every file under a path as given, for as long as it stays as it is now.
    pub(super) fn adopt_below(&mut self, path: &Path) {
        for file in self.folder.files_below(path) {
            self.adopt(&file);
        }
    }

    pub(super) fn write(&self) -> Result<()> {
        self.stamps.write(&self.folder.sidecar_path("stamps"))
    }

    /// Finds the ignored files that the job has made. It does not look into folders that tools have filled.
    pub(super) fn find_new_ignored(&self) -> Result<NewIgnored> {
        let root = &self.folder.path;
        let mut found = NewIgnored::default();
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
