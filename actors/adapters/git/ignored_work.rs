//! Decides which of the ignored files that a job has made count as its work.

use std::{
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use super::{
    Note, Workspace,
    edits::Edit,
    given::{GivenFiles, NewIgnored},
    line,
    staging::Staged,
};
use crate::model::{IoContext, Result};

/// What a contract and a report say about a job's files. Paths start from the root.
pub struct IgnoredFileRules<'a> {
    /// The files that each path which the contract requires stands for.
    pub required: Vec<Vec<PathBuf>>,
    /// The files that are named as results, even if they lie among dependencies or build output.
    pub named: Vec<PathBuf>,
    /// The required folders that are empty. `None` stands for those of the last save.
    pub empty_folders: Option<Vec<PathBuf>>,
    /// Whether the contract lets the job change a file. An ignored file that it may not change is dropped.
    pub may_change: &'a dyn Fn(&Path) -> bool,
}

impl Default for IgnoredFileRules<'_> {
    fn default() -> Self {
        Self {
            required: Vec::new(),
            named: Vec::new(),
            empty_folders: None,
            may_change: &|_| true,
        }
    }
}

impl Workspace {
    /// Notes that pi's `write` or `edit` is about to change a file that git may ignore. In a plain batch the file joins
    /// the job's base as the job sees it now, so that only this change is delivered, merged like any other.
    pub fn before_write(&self, file: &Path) -> Result<()> {
        let mut note = self.existing_note()?;
        if !note.written.insert(file.to_string_lossy().into_owned()) {
            return Ok(());
        }
        let repository = self.repository();
        if repository.is_private
            && GivenFiles::of(&self.folder, &note.provided)?.is_the_users(file)
            && !repository.tracks(&note.base, file)?
        {
            self.add_to_base(&mut note, file)?;
        }
        note.write(&self.folder.path)
    }

    /// Puts a file into the note's base, with the content that the job sees now.
    fn add_to_base(&self, note: &mut Note, file: &Path) -> Result<()> {
        let in_folder = self.folder.path.join(file);
        let seen = match &note.provided.layer {
            Some(layer) if in_folder.symlink_metadata().is_err() => layer.join(file),
            _ => in_folder,
        };
        // A file that the job has removed and now writes anew replaces the user's.
        let original = if seen.is_file() {
            seen
        } else {
            self.folder.checkout.join(file)
        };
        if !original.is_file() {
            return Ok(());
        }

        let git = self.folder.git();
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

        let repository = self.repository();
        note.given = repository.edited(&note.given, &edit)?;
        note.base = repository.commit(&note.given, &[], "The checkout as the job saw it\n")?;
        Ok(())
    }

    /// The new files that git ignores, and that count as the job's work.
    pub(super) fn ignored_work(
        &self,
        note: &Note,
        given: &mut GivenFiles<'_>,
        rules: &IgnoredFileRules<'_>,
        staged: &Staged,
    ) -> Result<NewIgnored> {
        let mut found = given.find_new_ignored()?;
        let written = note.written.iter().map(PathBuf::from);
        let named: Vec<_> = written
            .chain(rules.named.iter().cloned())
            .filter(|file| staged.taken.binary_search(file).is_err() && given.is_new(file))
            .collect();
        // What our index has by now is either not ignored, or has been taken already.
        found.files.extend(self.unsaved_among(named)?);
        let forbidden: Vec<_> = found.files.extract_if(.., |file| !(rules.may_change)(file)).collect();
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
