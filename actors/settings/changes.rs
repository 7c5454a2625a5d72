//! Notices that a plan or a settings file has changed.

use std::{
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use super::Settings;
use crate::{
    adapters::files,
    model::{Error, Result},
    settings::OWN_FILE,
};

/// The metadata that tell one version of a file from the next. A missing file has none.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct FileStamp {
    inode: u64,
    length: u64,
    changed_at: i64,
}

/// Notices changes to some files. The caller has it look at them every second or so.
#[derive(Debug)]
pub(crate) struct FileChanges {
    paths: Vec<PathBuf>,
    /// The stamp of each file when the files were last looked at.
    at_the_last_look: Vec<Option<FileStamp>>,
    /// The stamp of each file when a change was last reported.
    reported: Vec<Option<FileStamp>>,
}

impl FileChanges {
    /// Begins with the files as they are now.
    pub(crate) fn follow(paths: Vec<PathBuf>) -> Self {
        let stamps: Vec<_> = paths.iter().map(|path| stamp_of(path)).collect();
        Self {
            paths,
            at_the_last_look: stamps.clone(),
            reported: stamps,
        }
    }

    /// Looks at the files, and says whether one has changed and has then stayed the same for one look. Until then it
    /// may be half written.
    pub(crate) fn has_stable_change(&mut self) -> bool {
        let stamps: Vec<_> = self.paths.iter().map(|path| stamp_of(path)).collect();
        let is_new = stamps == self.at_the_last_look && stamps != self.reported;
        if is_new {
            self.reported.clone_from(&stamps);
        }
        self.at_the_last_look = stamps;
        is_new
    }
}

fn stamp_of(path: &Path) -> Option<FileStamp> {
    let file = path.metadata().ok()?;
    Some(FileStamp {
        inode: file.ino(),
        length: file.len(),
        changed_at: files::changed_at(&file),
    })
}

/// Follows the files that some settings were discovered from.
#[derive(Debug)]
pub struct SettingsChanges {
    last_good: Settings,
    files: FileChanges,
    /// Whether `look` has been called. The first look reads the files again, since one may have changed before the
    /// following began.
    has_looked: bool,
}

impl SettingsChanges {
    /// Begins with these settings.
    pub fn follow(settings: Settings) -> Self {
        let mut paths = settings.files.clone();
        paths.push(settings.project.join(Settings::SHARED_WITH_PI));
        // A new record of trust changes what the same files mean.
        paths.push(settings.trust_folder());
        if settings.named_file.is_none() {
            paths.push(settings.project.join(OWN_FILE));
        }
        Self {
            files: FileChanges::follow(paths),
            last_good: settings,
            has_looked: false,
        }
    }

    /// Returns the new settings, or what is wrong with them, if their files have changed. Call it about once a second.
    pub fn look(&mut self) -> Option<Result<Settings, Error>> {
        let is_the_first_look = !std::mem::replace(&mut self.has_looked, true);
        if !self.files.has_stable_change() && !is_the_first_look {
            return None;
        }
        let old = &self.last_good;
        let discovered = Settings::discover(&old.project, old.named_file.as_deref());
        let checked = discovered.and_then(|new| {
            new.refuse_untrusted()?;
            Ok(new)
        });
        if let Ok(new) = &checked {
            if is_the_first_look && new.layers == old.layers {
                return None;
            }
            self.last_good = new.clone();
        }
        Some(checked)
    }
}
