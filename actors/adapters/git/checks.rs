//! Takes back what a job's checks write in its folder, so that none of it counts as the job's work.

use super::{
    Note, Workspace,
    given::GivenFiles,
    staging::Staged,
    workspace::{Saved, note_path},
};
use crate::model::Result;

impl Workspace {
    /// Notes that the job's checks are about to run. What changes from here on is their output, and the next save
    /// undoes it.
    pub fn begin_checks(&self, saved: &Saved) -> Result<()> {
        Note {
            before_checks: Some(saved.whole.clone()),
            ..self.existing_note()?
        }
        .write(&self.folder.path)
    }

    /// Undoes the output of the checks without a save. Use it only if no one else can have touched the folder
    /// meanwhile.
    pub fn end_checks(&self) -> Result<()> {
        let mut note = self.existing_note()?;
        let Some(before) = note.before_checks.take() else {
            return Ok(());
        };
        self.undo_checks(&note, &mut GivenFiles::of(&self.folder, &note.provided)?, &before)?;
        note.write(&self.folder.path)
    }

    /// Makes the folder hold the tree `before` again. Returns the tree that it held.
    pub(super) fn undo_checks(&self, note: &Note, given: &mut GivenFiles<'_>, before: &str) -> Result<String> {
        self.folder.remove_held_out_files()?;
        let staged = self.folder.stage(&self.folder.git(), note, given)?;
        if staged.tree != before {
            self.folder.reset_files_to(before)?;
        }
        self.adopt_output(note, given, &staged)?;
        Ok(staged.tree)
    }

    /// Adds to the given files, which are not the job's work, what `setup` or the job's checks have left where no
    /// commit can take it back: ignored files, nested repositories and changes in submodules.
    pub(super) fn adopt_output(&self, note: &Note, given: &mut GivenFiles<'_>, staged: &Staged) -> Result<()> {
        for file in given.find_new_ignored()?.files {
            if !note.ignored_work.contains(&note_path(&file)) {
                given.adopt(&file);
            }
        }
        for folder in &staged.nested {
            given.adopt_below(folder);
        }
        for (_, changed) in self.folder.changes_in_submodules()? {
            for file in changed {
                given.adopt(&file);
            }
        }
        given.write()
    }
}
