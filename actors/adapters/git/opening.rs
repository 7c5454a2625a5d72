//! Makes a job's folder ready for a worker: with the job's earlier work on a new base, or as a crash left it.

use std::{collections::BTreeSet, path::PathBuf};

use super::{
    BranchWork, IgnoredFileRules, Note, ProvidedFiles, SaveState, Workspace, folder::is_folder, given::GivenFiles,
    job_repository::JobRepository, workspace::note_path,
};
use crate::{files, model::Result};

/// The subject of the commit that puts a job's earlier work on a new base.
const CARRIED_OVER: &str = "Carry the job's work over to the new tip";

/// What there is to know about a folder that has just been filled for a job.
pub struct FreshFolder {
    pub provided: ProvidedFiles,
    /// The commit that the folder's own repository stands at, if it has one.
    pub start: Option<String>,
    /// Whether `setup` has run in the folder. Its output then counts as given, and not as the job's work.
    pub has_run_setup: bool,
    /// The note that the same job had here, if the folder has kept its ignored files.
    pub before: Option<Note>,
}

/// A job's earlier work, which has been put on a new base.
#[derive(Clone, Debug, PartialEq)]
pub struct RebasedWork {
    pub earlier: BranchWork,
    /// The files in which the earlier work conflicts. They keep the new base's version.
    pub conflicts: Vec<PathBuf>,
}

impl Workspace {
    /// Begins the job in a folder that has been filled with `tip`, and puts its `earlier` work on top.
    pub fn reapply_saved_work(
        &self,
        tip: &str,
        earlier: Option<BranchWork>,
        fresh: FreshFolder,
    ) -> Result<Option<RebasedWork>> {
        let Self { folder, branch } = self;
        let repository = self.repository();

        let mut note = Note {
            branch: branch.clone(),
            base: tip.to_owned(),
            given: tip.to_owned(),
            start: fresh.start,
            head: tip.to_owned(),
            provided: fresh.provided,
            before_checks: None,
            written: BTreeSet::new(),
            ignored_work: BTreeSet::new(),
            required: BTreeSet::new(),
            empty_folders: Vec::new(),
            kept: BTreeSet::new(),
            saving: SaveState::Due,
        };
        if let Some(before) = fresh.before {
            note.written = before.written;
            note.ignored_work = before.ignored_work;
        }
        if fresh.has_run_setup {
            self.adopt_output_of_setup(&mut note)?;
        }

        let rebased = match earlier {
            Some(earlier) => Some(self.rebase_earlier_work(&mut note, tip, earlier)?),
            None => None,
        };
        // No one looks at a plain batch's branch, so it need not exist until it has work.
        if repository.is_private && rebased.is_none() {
            note.write(&folder.path)?;
        } else {
            self.advance(&note, &note.given, &note.head)?;
        }
        Ok(rebased)
    }

    /// Counts all that `setup` has left in the folder as given, apart from the ignored files that are the job's work.
    fn adopt_output_of_setup(&self, note: &mut Note) -> Result<()> {
        let folder = &self.folder;
        let mut given = GivenFiles::of(folder, &note.provided)?;
        let staged = folder.stage_given(&given)?;
        let ignored = folder.ignored()?;
        for file in ignored.iter().flat_map(|entry| folder.files_below(entry)) {
            if !note.ignored_work.contains(&note_path(&file)) {
                given.adopt(&file);
            }
        }
        self.adopt_output(note, &mut given, &staged)?;

        note.given = staged.tree;
        note.provided.paths.extend(ignored.iter().map(|entry| note_path(entry)));
        Ok(())
    }

    /// Writes the job's earlier work into the folder, apart from the files that conflict with `tip`, and commits it.
    fn rebase_earlier_work(&self, note: &mut Note, tip: &str, earlier: BranchWork) -> Result<RebasedWork> {
        let Self { folder, branch } = self;
        let repository = self.repository();
        let (joined, conflicts) = repository.merge_with_base(&earlier.base, tip, &earlier.head)?;
        let mut edits = repository.edits(tip, &joined)?;
        edits.retain(|edit| !conflicts.iter().any(|conflict| edit.path.starts_with(conflict)));

        folder.reset_files_to(&repository.edited(&note.given, &edits)?)?;
        for marker in edits.iter().filter(|edit| Self::empty_folder(&edit.path).is_some()) {
            files::remove(&folder.path.join(&marker.path))?;
        }

        let tree = repository.edited(tip, &edits)?;
        note.head = repository.commit_for_a_job(&tree, &[tip, &earlier.head], &format!("{CARRIED_OVER}\n"))?;
        if !repository.is_private {
            folder.move_head(&note.head, branch)?;
            note.start = Some(note.head.clone());
        }
        Ok(RebasedWork { earlier, conflicts })
    }

    /// Makes the folder fit for a worker to go on with the files as they are. A crash may have come while the checks
    /// ran, or while the worker's own git held a lock, and the worker may have removed its repository.
    pub fn reopen(&self) -> Result<()> {
        if self.note()?.is_some_and(|note| note.before_checks.is_some()) {
            self.save(&IgnoredFileRules::default())?;
        }
        let folder = &self.folder;
        let note = self.existing_note()?;
        let git_folder = folder.path.join(".git");
        if is_folder(&git_folder) && git_folder.join("HEAD").is_file() {
            if let Some(job) = JobRepository::of(&folder.git()) {
                for lock in job.locks() {
                    if lock.strip_prefix(&folder.path).is_ok_and(|lock| folder.encloses(lock)) {
                        files::remove(&lock)?;
                    }
                }
            }
        } else if !self.repository().is_private {
            files::remove(&git_folder)?;
            folder.init_job_repository(&note.head, Some(&self.branch), note.provided.aside.as_deref())?;
            folder.move_head(&note.head, &self.branch)?;
        }
        Note {
            saving: SaveState::Due,
            ..note
        }
        .write(&folder.path)
    }
}
