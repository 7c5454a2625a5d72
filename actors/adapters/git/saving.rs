//! Commits what a job has made of its folder to the job's branch.

use std::path::PathBuf;

use super::{
    BranchWork, IgnoredFileRules, Note, SaveState, Workspace,
    edits::{Edit, SUBMODULE_MODE},
    given::GivenFiles,
    job_repository::JobRepository,
    left_behind::LEFT_BEHIND,
    staging::Staged,
    workspace::{EMPTY_FOLDER, Saved, note_path},
};
use crate::model::{IoContext, Result};

/// The subject of the commit for a [`SideTree::NoLongerHeld`].
const NO_LONGER_HELD: &str = "Keep what the job's folder no longer holds";

/// The subject of a commit that holds the job's work.
const SAVED: &str = "Save the job's work";

/// A tree that goes into the branch's history without counting as the job's work.
enum SideTree {
    /// A stash, or a branch that the job made and then left.
    LeftBehind(String),
    /// The folder as it stood when the output of interrupted checks was taken back.
    NoLongerHeld(String),
}

/// The job's own changes, picked out of the folder's whole tree.
struct JobsTree {
    /// The base with those changes.
    tree: String,
    /// The changes left out of `tree`, which point a submodule to a commit that the user does not have.
    dangling_pointers: Vec<Edit>,
}

impl Workspace {
    /// Commits what the job has made of the folder.
    pub fn save(&self, rules: &IgnoredFileRules<'_>) -> Result<Saved> {
        let note = self.existing_note()?;
        let saved = self.save_from_note(note.clone(), rules);
        if saved.is_err() {
            let failed = Note {
                saving: SaveState::Failed,
                ..note
            };
            let _ = failed.write(&self.folder.path);
        }
        saved
    }

    /// Makes the save, starting from this note.
    fn save_from_note(&self, mut note: Note, rules: &IgnoredFileRules<'_>) -> Result<Saved> {
        let folder = &self.folder;
        let repository = self.repository();
        let git = self.folder.git();
        folder.unlock()?;
        let head_before = note.head.clone();
        let mut given = GivenFiles::of(folder, &note.provided)?;
        // What does not count as the job's work, but may be someone's, goes into the branch's history all the same.
        let side_trees = self.collect_side_trees(&mut note, &mut given)?;
        let staged = folder.stage(&git, &note, &given)?;
        let mut has_staged_more =
            !repository.is_private && folder.stage_required(&mut note, &rules.required, &given)?;
        let new_ignored = self.ignored_work(&note, &mut given, rules, &staged)?;
        let mut ignored = Vec::from_iter(new_ignored.files);
        note.ignored_work = ignored.iter().map(|file| note_path(file)).collect();
        if repository.is_private {
            has_staged_more = !ignored.is_empty();
            git.stage_files(&std::mem::take(&mut ignored))?;
        }
        let whole = if has_staged_more {
            git.line(["write-tree"])?
        } else {
            staged.tree.clone()
        };
        let JobsTree {
            mut tree,
            dangling_pointers,
        } = self.jobs_tree(&note, &whole)?;
        if let Some(folders) = &rules.empty_folders {
            note.empty_folders.clone_from(folders);
        }
        if repository.is_private && !note.empty_folders.is_empty() {
            tree = self.with_empty_folders(&tree, &note.empty_folders)?;
        }

        let has_work_aside = self.commit_side_trees(&mut note, &tree, &side_trees)?;
        let ignored = self.commit_ignored_files(&mut note, &tree, ignored)?;
        let (mut files, lines) = repository.difference(&note.base, &tree)?;
        let differs_from_head = if note.head == note.base {
            !files.is_empty()
        } else {
            !repository.edits(&note.head, &tree)?.is_empty()
        };
        if differs_from_head {
            note.head = repository.commit_for_a_job(&tree, &[&note.head], &format!("{SAVED}\n"))?;
        }
        for file in &mut files {
            *file = Self::empty_folder(file).unwrap_or(file).to_owned();
        }

        let left_out = self.left_out(&given, &staged, &dangling_pointers)?;
        note.saving = if left_out.is_empty() {
            SaveState::Done
        } else {
            SaveState::Failed
        };
        self.record_save(&note, &whole, &head_before)?;
        let has_committed = || JobRepository::of(&git).is_some_and(|job| !job.branch_heads().is_empty());
        Ok(Saved {
            commit: note.head,
            base: note.base,
            files,
            lines,
            left_out,
            has_work_aside,
            ignored_kept: ignored.kept,
            ignored_dropped: ignored.dropped,
            build_folders: new_ignored.build_folders,
            has_own_history: repository.is_private && (!staged.nested.is_empty() || has_committed()),
            whole,
        })
    }

    /// Finds the side trees of a save, and takes back the output of any checks that were interrupted.
    fn collect_side_trees(&self, note: &mut Note, given: &mut GivenFiles<'_>) -> Result<Vec<SideTree>> {
        let mut side_trees = Vec::new();
        for tree in self.commits_left_behind(note)? {
            side_trees.push(SideTree::LeftBehind(tree));
        }
        if let Some(before) = note.before_checks.take() {
            let whole = self.undo_checks(note, given, &before)?;
            side_trees.push(SideTree::NoLongerHeld(self.jobs_tree(note, &whole)?.tree));
        }
        Ok(side_trees)
    }

    /// Ends a save: moves the job's branch and writes the note. A plain batch's job gets no branch until it has work.
    fn record_save(&self, note: &Note, whole: &str, head_before: &str) -> Result<()> {
        if !self.repository().is_private {
            self.advance(note, whole, &self.with_changes_by_hand(head_before, &note.head)?)
        } else if note.head != head_before || note.head != note.base {
            self.advance(note, whole, &note.head)
        } else {
            note.write(&self.folder.path)
        }
    }

    /// Commits each side tree that has a change which `work` lacks. Returns whether the job left any of those behind.
    fn commit_side_trees(&self, note: &mut Note, work: &str, side_trees: &[SideTree]) -> Result<bool> {
        if side_trees.is_empty() {
            return Ok(false);
        }
        let repository = self.repository();
        let in_the_work = repository.edits(&note.base, work)?;
        let mut has_left_work_behind = false;
        for side_tree in side_trees {
            let (tree, subject) = match side_tree {
                SideTree::LeftBehind(tree) => (tree, LEFT_BEHIND),
                SideTree::NoLongerHeld(tree) => (tree, NO_LONGER_HELD),
            };
            // A stash that was applied, or a branch that was merged, may add nothing to the work.
            if repository
                .edits(&note.base, tree)?
                .iter()
                .any(|edit| !in_the_work.contains(edit))
            {
                note.head = repository.commit_for_a_job(tree, &[&note.head], &format!("{subject}\n"))?;
                has_left_work_behind |= matches!(side_tree, SideTree::LeftBehind(_));
            }
        }
        Ok(has_left_work_behind)
    }

    /// The tree with a placeholder file in each of the folders.
    fn with_empty_folders(&self, tree: &str, folders: &[PathBuf]) -> Result<String> {
        let id = self.repository().empty_object("blob")?;
        let marker = |folder: &PathBuf| Edit {
            path: folder.join(EMPTY_FOLDER),
            mode: "100644".into(),
            id: id.clone(),
        };
        self.repository()
            .edited(tree, &folders.iter().map(marker).collect::<Vec<_>>())
    }

    /// Describes for the user what the job has done that no commit of the project can hold.
    fn left_out(&self, given: &GivenFiles<'_>, staged: &Staged, pointers: &[Edit]) -> Result<Vec<String>> {
        let is_the_jobs = |file: &PathBuf| file.iter().all(|part| part != ".git") && !given.is_untouched(file);
        let mut left_out = Vec::new();
        for folder in &staged.nested {
            if !self.repository().is_private && self.folder.files_below(folder).iter().any(is_the_jobs) {
                left_out.push(format!("{} is a git repository of its own", folder.display()));
            }
        }
        for Edit { path, id, .. } in pointers {
            let path = path.display();
            left_out.push(format!(
                "the submodule {path} points to {id}, which your checkout of it does not have"
            ));
        }
        for (folder, changed) in self.folder.changes_in_submodules()? {
            if changed.iter().any(is_the_jobs) {
                left_out.push(format!("it changed files in the submodule {}", folder.display()));
            }
        }
        Ok(left_out)
    }

    /// Picks the job's own changes out of the folder's whole tree, and puts them on the base.
    fn jobs_tree(&self, note: &Note, whole: &str) -> Result<JobsTree> {
        // A plain batch runs no `setup`, and has no submodule.
        if self.repository().is_private {
            return Ok(JobsTree {
                tree: whole.to_owned(),
                dangling_pointers: Vec::new(),
            });
        }
        let mut edits = Vec::new();
        let mut dangling = Vec::new();
        for edit in self.repository().edits(&note.given, whole)? {
            let dangles = edit.mode == SUBMODULE_MODE && !self.folder.user_has(&edit.path, &edit.id)?;
            if dangles { dangling.push(edit) } else { edits.push(edit) }
        }
        Ok(JobsTree {
            tree: self.repository().edited(&note.base, &edits)?,
            dangling_pointers: dangling,
        })
    }

    /// Commits the work so far, if the job has begun. The job's worker may be running, since nothing that it sees
    /// changes.
    pub fn snapshot(&self) -> Result<Option<BranchWork>> {
        let Some(note) = self.note()? else { return Ok(None) };
        let scratch = tempfile::tempdir().cannot("write to", &std::env::temp_dir())?;
        let index = scratch.path().join("index");
        self.folder.copy_index(&index)?;
        let given = GivenFiles::of(&self.folder, &note.provided)?;
        let whole = self
            .folder
            .stage(&self.folder.git().with("GIT_INDEX_FILE", index), &note, &given)?
            .tree;
        // The note is read again, since the job's checks may have begun to write meanwhile.
        let before_checks_now = self.note()?.and_then(|note| note.before_checks);
        let whole = note.before_checks.clone().or(before_checks_now).unwrap_or(whole);
        let tree = self.jobs_tree(&note, &whole)?.tree;
        let head = self
            .repository()
            .commit_for_a_job(&tree, &[&note.head], &format!("{SAVED} so far\n"))?;
        Ok(Some(BranchWork { base: note.base, head }))
    }
}
