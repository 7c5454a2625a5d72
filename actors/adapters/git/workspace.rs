//! A job's folder and its branch. The branch holds all the job's saved work at every instant, so a crash
//! at any step loses nothing.

use std::path::{Path, PathBuf};

use super::{
    BranchWork, IgnoredWishes, Note, ProvidedFiles, Repository, Saving, WorkFolder,
    ignored_work::Given,
    job_branch,
    job_repository::JobRepository,
    repository::{Edit, POINTER},
    staging::Staged,
};
use crate::{
    files,
    model::{ErrorCode, IoContext, Result},
};

/// git keeps no empty folder, so a plain batch's commit holds a required one as a file of this name.
const EMPTY_FOLDER: &str = ".pi-actors-empty-folder";
/// A queue keeps a job's ignored files in the user's repository, so it keeps only so many, and none that is larger.
const MOST_KEPT_ASIDE: usize = 1000;
const LARGEST_KEPT_ASIDE: u64 = 5 << 20;

/// The subject of the commits that hold what the job left behind: a stash, a branch, or new files that git ignores.
const LEFT_BEHIND: &str = "Keep what the job left in a stash or on another branch";
const NO_LONGER_HELD: &str = "Keep what the job's folder no longer holds";
const CARRIED_OVER: &str = "Carry the job's work over to the new tip";
const SAVED: &str = "Save the job's work";

/// What there is to know about a folder that has just been filled for a job.
pub struct FreshFolder {
    pub provided: ProvidedFiles,
    /// The commit that the folder's own repository stands at, if it has one.
    pub start: Option<String>,
    pub has_run_setup: bool,
    /// The note that the same job had here, if the folder has kept its ignored files.
    pub before: Option<Note>,
}

#[derive(Clone)]
pub struct Workspace {
    pub folder: WorkFolder,
    pub branch: String,
}

/// A job's work, as a commit on its branch.
#[derive(Clone, Debug, PartialEq)]
pub struct Saved {
    pub commit: String,
    /// The commit that it builds on.
    pub base: String,
    /// From the root.
    pub files: Vec<PathBuf>,
    pub lines: u64,
    /// What the job did that no commit can hold, in words. It is only in the folder.
    pub left_out: Vec<String>,
    /// Whether it left work in a stash or on another branch.
    pub has_work_aside: bool,
    /// The new files that git ignores and that do not land: those in the branch's history, and those too large for that.
    pub ignored_kept: Vec<PathBuf>,
    pub ignored_dropped: Vec<PathBuf>,
    /// The folders of build output that the job has made. Nothing in them is its work, unless it is named.
    pub build_folders: Vec<PathBuf>,
    /// In a plain batch, whether the job has made commits or repositories. Only their files are its work.
    pub has_own_history: bool,
    /// The folder's whole tree.
    pub(super) whole: String,
}

/// A job's earlier work, which has been put on a new base.
#[derive(Clone, Debug, PartialEq)]
pub struct RebasedWork {
    pub earlier: BranchWork,
    /// The files in which it conflicts. They keep the new base's version.
    pub conflicts: Vec<PathBuf>,
}

impl Workspace {
    pub fn repository(&self) -> &Repository {
        &self.folder.repository
    }

    pub fn note(&self) -> Result<Option<Note>> {
        Note::of(&self.folder.path, &self.branch)
    }

    /// The folder that a file of a plain batch's commit stands for, if it stands for an empty one.
    pub fn empty_folder(file: &Path) -> Option<&Path> {
        if file.ends_with(EMPTY_FOLDER) {
            file.parent()
        } else {
            None
        }
    }

    /// The job has passed, so the next one in its folder may keep the build caches.
    pub fn pass_on(&self) -> Result<()> {
        if self.note()?.is_some() {
            files::keep(&self.folder.beside("warm"), "")
        } else {
            Ok(())
        }
    }

    /// The job's work has landed, so its folder holds nothing that needs saving.
    pub fn release(&self) -> Result<()> {
        if self.note()?.is_some() {
            self.pass_on()?;
            Note::remove(&self.folder.path)?;
        }
        Ok(())
    }

    /// The branch that keeps a landed job's history, if that has work which did not land.
    pub fn aside(branch: &str) -> String {
        format!("{branch}+aside")
    }

    /// The job's branch then shows as merged, and its folder is free for the next job. `work` is what was landed.
    pub fn landed_as(&self, work: &str, commit: &str) -> Result<()> {
        let repository = self.repository();
        self.release()?;
        if let Some(head) = repository.branch(&self.branch)? {
            let (grep, range) = (format!("--grep=^{LEFT_BEHIND}$"), format!("{commit}..{head}"));
            let is_mended = head != work && head != commit && self.head_by_hand(work)?.is_some();
            if is_mended || !repository.git.line(["rev-list", "-1", &grep, &range, "--"])?.is_empty() {
                let aside = Self::aside(&self.branch);
                let earlier = repository.branch(&aside)?.filter(|earlier| *earlier != head);
                let both = |earlier: String| {
                    repository.commit(
                        &format!("{head}^{{tree}}"),
                        &[&head, &earlier],
                        "Keep earlier work too\n",
                    )
                };
                repository.move_branch(&aside, &earlier.map_or(Ok(head.clone()), both)?, None)?;
            }
        }
        repository.move_job_branch(&self.branch, commit, commit)
    }

    /// Begins the job in a folder that has been filled with `tip`, and puts its `earlier` work on top.
    pub fn reapply_saved_work(
        &self,
        tip: &str,
        earlier: Option<BranchWork>,
        arrival: FreshFolder,
    ) -> Result<Option<RebasedWork>> {
        let (Self { folder, branch }, repository) = (self, self.repository());
        let (written, ignored_work) = arrival
            .before
            .map(|note| (note.written, note.ignored_work))
            .unwrap_or_default();
        let mut note = Note {
            branch: branch.clone(),
            base: tip.to_owned(),
            given: tip.to_owned(),
            start: arrival.start,
            head: tip.to_owned(),
            provided: arrival.provided,
            before_checks: None,
            written,
            ignored_work,
            required: [].into(),
            empty_folders: Vec::new(),
            kept: [].into(),
            saving: Saving::Due,
        };
        if arrival.has_run_setup {
            let mut given = Given::of(folder, &note.provided)?;
            let staged = folder.stage_given(&given)?;
            let ignored = folder.ignored()?;
            for file in ignored.iter().flat_map(|entry| folder.files_below(entry)) {
                if !note.ignored_work.contains(&text(&file)) {
                    given.adopt(&file);
                }
            }
            self.adopt_output(&note, &mut given, &staged)?;
            note.given = staged.tree;
            note.provided.paths.extend(ignored.iter().map(|entry| text(entry)));
        }
        let mut carried = None;
        if let Some(earlier) = earlier {
            let (joined, conflicts) = repository.join_on(&earlier.base, tip, &earlier.head)?;
            let mut edits = repository.edits(tip, &joined)?;
            edits.retain(|edit| !conflicts.iter().any(|conflict| edit.path.starts_with(conflict)));
            folder
                .git()
                .run(["read-tree", "--reset", "-u", &repository.edited(&note.given, &edits)?])?;
            for marker in edits.iter().filter(|edit| Self::empty_folder(&edit.path).is_some()) {
                files::remove(&folder.path.join(&marker.path))?;
            }
            let tree = repository.edited(tip, &edits)?;
            note.head = repository.commit_for_a_job(&tree, &[tip, &earlier.head], &format!("{CARRIED_OVER}\n"))?;
            if !repository.is_private {
                folder.move_head(&note.head, branch)?;
                note.start = Some(note.head.clone());
            }
            carried = Some(RebasedWork { earlier, conflicts });
        }
        // No one looks at a plain batch's branch, so it need not exist until it has work.
        if repository.is_private && carried.is_none() {
            note.write(&folder.path)?;
        } else {
            self.advance(&note, &note.given, &note.head)?;
        }
        Ok(carried)
    }

    /// Counts as given what `setup` or the job's checks have left where no commit can take it back.
    fn adopt_output(&self, note: &Note, given: &mut Given<'_>, staged: &Staged) -> Result<()> {
        for file in given.find_new_ignored()?.files {
            if !note.ignored_work.contains(&text(&file)) {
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

    /// Before a worker goes on with the files as they are. A crash may have come while the checks ran, or while its
    /// own git held a lock, and it may have removed its repository.
    pub fn reopen(&self) -> Result<()> {
        if self.note()?.is_some_and(|note| note.before_checks.is_some()) {
            self.save(&IgnoredWishes::default())?;
        }
        let (folder, note) = (&self.folder, self.present_note()?);
        let own = folder.path.join(".git");
        if own.symlink_metadata().is_ok_and(|own| own.is_dir()) && own.join("HEAD").is_file() {
            let locks = JobRepository::of(&folder.git())
                .map(|job| job.locks())
                .unwrap_or_default();
            let is_inside = |lock: &&PathBuf| lock.strip_prefix(&folder.path).is_ok_and(|lock| folder.encloses(lock));
            locks
                .iter()
                .filter(is_inside)
                .try_for_each(|lock| files::remove(lock))?;
        } else if !self.repository().is_private {
            files::remove(&own)?;
            folder.init_job_repository(&note.head, Some(&self.branch), note.provided.aside.as_deref())?;
            folder.move_head(&note.head, &self.branch)?;
        }
        Note {
            saving: Saving::Due,
            ..note
        }
        .write(&folder.path)
    }

    /// Commits what the job has made of the folder.
    pub fn save(&self, wishes: &IgnoredWishes<'_>) -> Result<Saved> {
        let note = self.present_note()?;
        self.save_under(note.clone(), wishes).inspect_err(|_| {
            drop(
                Note {
                    saving: Saving::Failed,
                    ..note
                }
                .write(&self.folder.path),
            )
        })
    }

    fn save_under(&self, mut note: Note, wishes: &IgnoredWishes<'_>) -> Result<Saved> {
        let (folder, repository, git) = (&self.folder, self.repository(), self.folder.git());
        folder.unlock()?;
        let (head_before, mut given) = (note.head.clone(), Given::of(folder, &note.provided)?);
        // What does not count as the job's work, but may be someone's, goes into the branch's history all the same.
        let mut aside: Vec<_> = self
            .commits_left_behind(&mut note)?
            .into_iter()
            .map(|it| (it, LEFT_BEHIND))
            .collect();
        if let Some(before) = note.before_checks.take() {
            let whole = self.take_back_checks(&note, &mut given, &before)?;
            aside.push((self.work(&note, &whole)?.0, NO_LONGER_HELD));
        }
        let staged = folder.stage(&git, &note, &given)?;
        let mut has_staged_more =
            !repository.is_private && folder.stage_required(&mut note, &wishes.required, &given)?;
        let new_ignored = self.ignored_work(&note, &mut given, wishes)?;
        let mut ignored = Vec::from_iter(new_ignored.files);
        note.ignored_work = ignored.iter().map(|file| text(file)).collect();
        if repository.is_private {
            has_staged_more = !ignored.is_empty();
            git.stage_files(&std::mem::take(&mut ignored))?;
        }
        let whole = if has_staged_more {
            git.line(["write-tree"])?
        } else {
            staged.tree.clone()
        };
        let (mut tree, pointers) = self.work(&note, &whole)?;
        if let Some(folders) = &wishes.empty_folders {
            note.empty_folders.clone_from(folders);
        }
        if repository.is_private && !note.empty_folders.is_empty() {
            tree = self.with_empty_folders(&tree, &note.empty_folders)?;
        }

        // A stash that was applied, or a branch that was merged, may add nothing to the work.
        let done = if aside.is_empty() {
            Vec::new()
        } else {
            repository.edits(&note.base, &tree)?
        };
        let mut has_work_aside = false;
        for (aside, subject) in aside {
            if repository
                .edits(&note.base, &aside)?
                .iter()
                .any(|edit| !done.contains(edit))
            {
                note.head = repository.commit_for_a_job(&aside, &[&note.head], &format!("{subject}\n"))?;
                has_work_aside |= subject == LEFT_BEHIND;
            }
        }
        let (ignored_kept, ignored_dropped) = self.keep_aside(&mut note, &tree, ignored)?;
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

        let left_out = self.left_out(&given, &staged, &pointers)?;
        note.saving = if left_out.is_empty() {
            Saving::Done
        } else {
            Saving::Failed
        };
        if !repository.is_private {
            self.advance(&note, &whole, &self.with_changes_by_hand(&head_before, &note.head)?)?;
        } else if note.head != head_before || note.head != note.base {
            self.advance(&note, &whole, &note.head)?;
        } else {
            note.write(&folder.path)?;
        }
        let has_committed = || JobRepository::of(&git).is_some_and(|job| !job.branch_heads().is_empty());
        Ok(Saved {
            commit: note.head,
            base: note.base,
            files,
            lines,
            left_out,
            has_work_aside,
            ignored_kept,
            ignored_dropped,
            build_folders: new_ignored.build_folders,
            has_own_history: repository.is_private && (!staged.nested.is_empty() || has_committed()),
            whole,
        })
    }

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

    /// Puts ignored files into the branch's history, on top of the work's `tree`. Returns those that it has kept, and the rest.
    fn keep_aside(&self, note: &mut Note, tree: &str, ignored: Vec<PathBuf>) -> Result<(Vec<PathBuf>, Vec<PathBuf>)> {
        let (mut kept, mut dropped) = (Vec::new(), Vec::new());
        for file in ignored {
            let is_small = self
                .folder
                .path
                .join(&file)
                .symlink_metadata()
                .is_ok_and(|it| it.len() <= LARGEST_KEPT_ASIDE);
            if is_small && kept.len() < MOST_KEPT_ASIDE {
                kept.push(file)
            } else {
                dropped.push(file)
            }
        }
        if !kept.is_empty() {
            let scratch = tempfile::tempdir().cannot("write to", &std::env::temp_dir())?;
            let git = self.folder.git().with("GIT_INDEX_FILE", scratch.path().join("index"));
            git.run(["read-tree", tree])?;
            git.stage_files(&kept)?;
            let with_ignored = git.line(["write-tree"])?;
            if note.kept.insert(with_ignored.clone()) {
                note.head =
                    self.repository()
                        .commit_for_a_job(&with_ignored, &[&note.head], &format!("{LEFT_BEHIND}\n"))?;
            }
        }
        Ok((kept, dropped))
    }

    /// What the job has done that no commit of the project can hold, in words.
    fn left_out(&self, given: &Given<'_>, staged: &Staged, pointers: &[Edit]) -> Result<Vec<String>> {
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

    /// The base with the job's doing, and nothing else of the whole tree. Pointers to commits that the user does not
    /// have are returned apart.
    fn work(&self, note: &Note, whole: &str) -> Result<(String, Vec<Edit>)> {
        // A plain batch runs no `setup`, and has no submodule.
        if self.repository().is_private {
            return Ok((whole.to_owned(), Vec::new()));
        }
        let (mut edits, mut dangling) = (Vec::new(), Vec::new());
        for edit in self.repository().edits(&note.given, whole)? {
            let dangles = edit.mode == POINTER && !self.folder.user_has(&edit.path, &edit.id)?;
            if dangles { dangling.push(edit) } else { edits.push(edit) }
        }
        Ok((self.repository().edited(&note.base, &edits)?, dangling))
    }

    /// Which of these files, from the root, the last save did not take.
    pub fn unsaved_among(&self, mut files: Vec<PathBuf>) -> Result<Vec<PathBuf>> {
        if !files.is_empty() {
            let saved = self.folder.git().index()?;
            files.retain(|file| !saved.contains_key(file) && files::is_file_or_link(&self.folder.path.join(file)));
        }
        Ok(files)
    }

    /// The work so far as a commit, if the job has begun. Its worker may be running: nothing that it sees changes.
    pub fn snapshot(&self) -> Result<Option<BranchWork>> {
        let Some(note) = self.note()? else { return Ok(None) };
        let scratch = tempfile::tempdir().cannot("write to", &std::env::temp_dir())?;
        let index = scratch.path().join("index");
        self.folder.copy_index(&index)?;
        let given = Given::of(&self.folder, &note.provided)?;
        let whole = self
            .folder
            .stage(&self.folder.git().with("GIT_INDEX_FILE", index), &note, &given)?
            .tree;
        // Read again, since its checks may have begun to write meanwhile.
        let whole = note
            .before_checks
            .clone()
            .or(self.note()?.and_then(|note| note.before_checks))
            .unwrap_or(whole);
        let tree = self.work(&note, &whole)?.0;
        let head = self
            .repository()
            .commit_for_a_job(&tree, &[&note.head], &format!("{SAVED} so far\n"))?;
        Ok(Some(BranchWork { base: note.base, head }))
    }

    /// The tree of each branch or stash that the worker made and then left, with its files copied into the project.
    fn commits_left_behind(&self, note: &mut Note) -> Result<Vec<String>> {
        let Some(job) = JobRepository::of(&self.folder.git()) else {
            return Ok(Vec::new());
        };
        let (mut commits, stashes) = (job.branch_heads(), job.stashes());
        commits.extend(stashes.iter().cloned());
        commits.retain(|commit| commit != note.start() && !note.kept.contains(commit));
        let (here, mut trees) = (if commits.is_empty() { None } else { job.head()? }, Vec::new());
        for commit in commits.into_iter().filter(|commit| Some(commit) != here.as_ref()) {
            let known = [note.start()]
                .into_iter()
                .chain(here.as_deref())
                .map(|known| format!("^{known}"));
            let known: Vec<_> = known.collect();
            // Listing its objects also proves that they can be read.
            let list = ["rev-list", "--objects", "--missing=allow-promisor", &commit].into_iter();
            let list: Vec<_> = list.chain(known.iter().map(String::as_str)).chain(["--"]).collect();
            if job.git.run_on_input(&list)?.is_none_or(|own| own.is_empty()) {
                continue;
            }
            let mut edits = job.git.edits(&note.base, &commit)?;
            // `git stash -u` puts the new files in a third parent.
            if stashes.contains(&commit)
                && let Some(untracked) = job.git.commit_named(&format!("{commit}^3"))?
            {
                edits.extend(
                    job.git
                        .edits(&note.base, &untracked)?
                        .into_iter()
                        .filter(|edit| edit.mode != "000000"),
                );
            }
            edits.retain(|edit| !self.folder.is_copied(&edit.path) && edit.mode != POINTER);
            let blobs: String = edits
                .iter()
                .filter(|edit| edit.mode != "000000")
                .map(|edit| format!("{}\n", edit.id))
                .collect();
            let pack = job.git.feed(
                job.git.command(["pack-objects", "--quiet", "--stdout"]),
                blobs.as_bytes(),
            )?;
            let project = &self.repository().git;
            project.feed(project.command(["unpack-objects", "-q"]), &pack)?;
            trees.push(self.repository().edited(&note.base, &edits)?);
            note.kept.insert(commit);
        }
        Ok(trees)
    }

    /// What changes from here to the next save is the output of the job's checks, and that save undoes it.
    pub fn begin_checks(&self, saved: &Saved) -> Result<()> {
        Note {
            before_checks: Some(saved.whole.clone()),
            ..self.present_note()?
        }
        .write(&self.folder.path)
    }

    /// The same undoing, when no one else can have touched the folder meanwhile.
    pub fn end_checks(&self) -> Result<()> {
        let mut note = self.present_note()?;
        let Some(before) = note.before_checks.take() else {
            return Ok(());
        };
        self.take_back_checks(&note, &mut Given::of(&self.folder, &note.provided)?, &before)?;
        note.write(&self.folder.path)
    }

    /// Makes the folder hold the tree `before` again. Returns the tree that it held.
    fn take_back_checks(&self, note: &Note, given: &mut Given<'_>, before: &str) -> Result<String> {
        self.folder.lift_held_out_files()?;
        let staged = self.folder.stage(&self.folder.git(), note, given)?;
        if staged.tree != before {
            self.folder.hold(before)?;
        }
        self.adopt_output(note, given, &staged)?;
        Ok(staged.tree)
    }

    pub(super) fn present_note(&self) -> Result<Note> {
        let gone = || ErrorCode::Io.because(format!("the job's folder {} is gone", self.folder.path.display()));
        self.note()?.ok_or_else(gone)
    }

    fn advance(&self, note: &Note, whole: &str, head: &str) -> Result<()> {
        let mut changes = self
            .folder
            .holds(&[("base", &note.base), ("given", &note.given), ("whole", whole)]);
        changes.extend(job_branch::moves(&self.branch, &note.base, head));
        self.repository().change_refs(&changes)?;
        note.write(&self.folder.path)
    }
}

/// A path as a note keeps it.
fn text(path: &Path) -> String {
    path.to_string_lossy().into_owned()
}
