//! A job's folder and its branch in the project. The branch holds all the job's saved work at every instant, so a crash
//! at any step loses nothing.

use std::path::PathBuf;

use super::{
    Note, Repository, Saving, WorkFolder,
    job_repository::JobRepository,
    note::Ignored,
    refs::RefChange,
    repository::{Edit, POINTER},
};
use crate::{
    adapters::files,
    model::{ErrorCode, Result},
};

/// The subject of the commits that hold a stash or a branch that the job left behind.
const LEFT_BEHIND: &str = "Keep what the job left in a stash or on another branch";
const NO_LONGER_HELD: &str = "Keep what the job's folder no longer holds";
const CARRIED_OVER: &str = "Carry the job's work over to the new tip";
const SAVED: &str = "Save the job's work";
/// How the subjects of our own commits on a job's branch start. After a crash, the branch may have one that the
/// folder's note does not know of.
pub(super) const OUR_SUBJECTS: [&str; 4] = [LEFT_BEHIND, NO_LONGER_HELD, CARRIED_OVER, SAVED];

#[derive(Clone)]
pub(crate) struct Workspace {
    pub folder: WorkFolder,
    pub branch: String,
}

/// A job's work, as a commit on its branch.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Saved {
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
    /// The folder's whole tree.
    whole: String,
}

impl Workspace {
    pub(crate) fn repository(&self) -> &Repository {
        &self.folder.repository
    }

    pub(crate) fn note(&self) -> Result<Option<Note>> {
        Note::of(&self.folder.path, &self.branch)
    }

    /// Makes the folder hold `tip` alone. Whatever work it holds must be saved. Ignored files stay if they are this
    /// job's own, or those of a job that passed: a failed job's could pass or fail the next.
    pub(crate) fn clear(&self, tip: &str) -> Result<()> {
        let warm = self.note()?.is_some() || self.folder.beside("warm").exists();
        files::remove(&self.folder.beside("warm"))?;
        Note::remove(&self.folder.path)?;
        self.folder.reset(tip, Some(&self.branch), warm)
    }

    /// The job has passed, and the next one may have the folder with its build caches.
    pub(crate) fn pass_on(&self) -> Result<()> {
        if self.note()?.is_some() {
            files::keep(&self.folder.beside("warm"), "")?;
            Note::remove(&self.folder.path)?;
        }
        Ok(())
    }

    /// The branch that keeps a landed job's history, if that has work which did not land.
    pub(crate) fn aside(branch: &str) -> String {
        format!("{branch}+aside")
    }

    /// The job's branch then shows as merged, and its folder is free for the next job. `work` is what was landed.
    pub(crate) fn landed_as(&self, work: &str, commit: &str) -> Result<()> {
        let repository = self.repository();
        self.pass_on()?;
        if let Some(head) = repository.branch(&self.branch)? {
            let (grep, range) = (format!("--grep=^{LEFT_BEHIND}$"), format!("{commit}..{head}"));
            let is_mended = head != work && head != commit && self.head_by_hand(work)?.is_some();
            if is_mended || !repository.git.line(["rev-list", "-1", &grep, &range, "--"])?.is_empty() {
                let aside = Self::aside(&self.branch);
                let earlier = repository.branch(&aside)?.filter(|earlier| *earlier != head);
                let both = |earlier: String| {
                    repository.commit(&format!("{head}^{{tree}}"), &[&head, &earlier], "Keep earlier work too\n")
                };
                repository.move_branch(&aside, &earlier.map_or(Ok(head.clone()), both)?, None)?;
            }
        }
        repository.move_branch(&self.branch, commit, None)
    }

    /// After `clear` and the set-up: puts the job's earlier work on top. If there was some, returns its commit and the
    /// files in which it conflicts; those keep the tip's version.
    pub(crate) fn furnish(&self, tip: &str) -> Result<Option<(String, Vec<PathBuf>)>> {
        let (Self { folder, branch }, repository) = (self, self.repository());
        let (given, ignored) = (folder.stage_given()?.tree, folder.ignored()?);
        let (mut head, mut carried) = (tip.to_owned(), None);
        if let Some(earlier) = repository.work_beyond(branch, tip)? {
            let (joined, conflicts) = repository.join(tip, &earlier)?;
            let mut edits = repository.edits(tip, &joined)?;
            edits.retain(|edit| !conflicts.iter().any(|conflict| edit.path.starts_with(conflict)));
            folder.git().run(["read-tree", "--reset", "-u", &repository.edited(&given, &edits)?])?;
            let tree = repository.edited(tip, &edits)?;
            head = repository.commit(&tree, &[tip, &earlier], &format!("{CARRIED_OVER}\n"))?;
            folder.move_head(&head, branch)?;
            carried = Some((earlier, conflicts));
        }
        let note = Note {
            branch: branch.clone(),
            base: tip.to_owned(),
            given,
            start: Some(head.clone()),
            head,
            ignored,
            before_checks: None,
            checked_at: 0,
            required: [].into(),
            kept: [].into(),
            saving: Saving::Due,
        };
        self.advance(&note, &note.given, &note.head).map(|()| carried)
    }

    /// Before a worker goes on with the files as they are. A crash may have come while the checks ran, or while its
    /// own git held a lock, and it may have removed its repository.
    pub(crate) fn reopen(&self) -> Result<()> {
        if self.note()?.is_some_and(|note| note.before_checks.is_some()) {
            self.save(&[])?;
        }
        let (folder, note) = (&self.folder, self.present_note()?);
        let own = folder.path.join(".git");
        if own.symlink_metadata().is_ok_and(|own| own.is_dir()) && own.join("HEAD").is_file() {
            let locks = JobRepository::of(&folder.git()).map(|job| job.locks()).unwrap_or_default();
            let is_inside = |lock: &&PathBuf| lock.strip_prefix(&folder.path).is_ok_and(|lock| folder.encloses(lock));
            locks.iter().filter(is_inside).try_for_each(|lock| files::remove(lock))?;
        } else {
            files::remove(&own)?;
            folder.lend(&note.head, Some(&self.branch))?;
            folder.move_head(&note.head, &self.branch)?;
        }
        Note { saving: Saving::Due, ..note }.write(&folder.path)
    }

    /// Commits what the job has made of the folder. Each entry of `required` lists the files that one required path
    /// stands for, from the root.
    pub(crate) fn save(&self, required: &[Vec<PathBuf>]) -> Result<Saved> {
        let note = self.present_note()?;
        self.save_under(note.clone(), required)
            .inspect_err(|_| drop(Note { saving: Saving::Failed, ..note }.write(&self.folder.path)))
    }

    fn save_under(&self, mut note: Note, required: &[Vec<PathBuf>]) -> Result<Saved> {
        let (folder, repository, git) = (&self.folder, self.repository(), self.folder.git());
        folder.unlock()?;
        // What does not count as the job's work, but may be someone's, goes into the branch's history all the same.
        let mut aside: Vec<_> = self.commits_left_behind(&mut note)?.into_iter().map(|it| (it, LEFT_BEHIND)).collect();
        if let Some(before) = note.before_checks.take() {
            aside.push((self.work(&note, &folder.stage(&git, &note)?.tree)?.0, NO_LONGER_HELD));
            git.run(["read-tree", "--reset", "-u", &before])?;
        }
        let staged = folder.stage(&git, &note)?;
        let whole = folder.stage_required(&mut note, required)?.unwrap_or(staged.tree);
        let (tree, pointers) = self.work(&note, &whole)?;
        // A stash that was applied, or a branch that was merged, may add nothing to the work.
        let done = if aside.is_empty() { Vec::new() } else { repository.edits(&note.base, &tree)? };
        let mut has_work_aside = false;
        for (aside, subject) in aside {
            if repository.edits(&note.base, &aside)?.iter().any(|edit| !done.contains(edit)) {
                note.head = repository.commit(&aside, &[&note.head], &format!("{subject}\n"))?;
                has_work_aside |= subject == LEFT_BEHIND;
            }
        }
        if !repository.edits(&note.head, &tree)?.is_empty() {
            note.head = repository.commit(&tree, &[&note.head], &format!("{SAVED}\n"))?;
        }
        // What `setup` or the checks made is no change.
        let since = Ignored { at: note.ignored.at.max(note.checked_at), ..Ignored::default() };
        let is_new = |file: PathBuf| file.iter().all(|part| part != ".git") && !since.predates(&file);
        let nested = staged.nested.iter().filter(|nested| files::below(&folder.path.join(nested)).any(is_new));
        let nested = nested.map(|folder| format!("{} is a git repository of its own", folder.display()));
        let pointers = pointers.iter().map(|Edit { path, id, .. }| {
            format!("the submodule {} points to {id}, which your checkout of it does not have", path.display())
        });
        let changed = folder.changed_submodules(&since)?;
        let changed = changed.iter().map(|folder| format!("it changed files in the submodule {}", folder.display()));
        let left_out: Vec<_> = nested.chain(pointers).chain(changed).collect();
        note.saving = if left_out.is_empty() { Saving::Done } else { Saving::Failed };
        let (files, lines) = repository.difference(&note.base, &tree)?;
        self.advance(&note, &whole, &self.with_changes_by_hand(&note.head)?)?;
        Ok(Saved { commit: note.head, base: note.base, files, lines, left_out, has_work_aside, whole })
    }

    /// The base with the job's doing, and nothing else of the whole tree. Pointers to commits that the user does not
    /// have are returned apart.
    fn work(&self, note: &Note, whole: &str) -> Result<(String, Vec<Edit>)> {
        let (mut edits, mut dangling) = (Vec::new(), Vec::new());
        for edit in self.repository().edits(&note.given, whole)? {
            let dangles = edit.mode == POINTER && !self.folder.user_has(&edit.path, &edit.id)?;
            if dangles { dangling.push(edit) } else { edits.push(edit) }
        }
        Ok((self.repository().edited(&note.base, &edits)?, dangling))
    }

    /// Which of these files, from the root, the last save did not take.
    pub(crate) fn unsaved_among(&self, mut files: Vec<PathBuf>) -> Result<Vec<PathBuf>> {
        if !files.is_empty() {
            let saved = self.folder.git().index()?;
            files.retain(|file| !saved.contains_key(file) && self.folder.path.join(file).is_file());
        }
        Ok(files)
    }

    /// The work so far as a commit, if the job has begun. Its worker may be running: nothing that it sees changes.
    #[cfg(feature = "temporal")]
    pub(crate) fn snapshot(&self) -> Result<Option<String>> {
        use crate::model::IoContext;
        let Some(note) = self.note()? else { return Ok(None) };
        let scratch = tempfile::tempdir().cannot("write to", &std::env::temp_dir())?;
        let index = scratch.path().join("index");
        self.folder.copy_index(&index)?;
        let whole = self.folder.stage(&self.folder.git().with("GIT_INDEX_FILE", index), &note)?.tree;
        // Read again, since its checks may have begun to write meanwhile.
        let whole = note.before_checks.clone().or(self.note()?.and_then(|note| note.before_checks)).unwrap_or(whole);
        let tree = self.work(&note, &whole)?.0;
        self.repository().commit(&tree, &[&note.head], &format!("{SAVED} so far\n")).map(Some)
    }

    /// The tree of each branch or stash that the worker made and then left, with its files copied into the project.
    fn commits_left_behind(&self, note: &mut Note) -> Result<Vec<String>> {
        let Some(job) = JobRepository::of(&self.folder.git()) else { return Ok(Vec::new()) };
        let (mut commits, stashes) = (job.branch_heads(), job.stashes());
        commits.extend(stashes.iter().cloned());
        commits.retain(|commit| commit != note.start() && !note.kept.contains(commit));
        let (here, mut trees) = (if commits.is_empty() { None } else { job.head()? }, Vec::new());
        for commit in commits.into_iter().filter(|commit| Some(commit) != here.as_ref()) {
            let known = [note.start()].into_iter().chain(here.as_deref()).map(|known| format!("^{known}"));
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
                edits.extend(job.git.edits(&note.base, &untracked)?.into_iter().filter(|edit| edit.mode != "000000"));
            }
            edits.retain(|edit| !self.folder.is_copied(&edit.path) && edit.mode != POINTER);
            let blobs: String =
                edits.iter().filter(|edit| edit.mode != "000000").map(|edit| format!("{}\n", edit.id)).collect();
            let pack = job.git.feed(job.git.command(["pack-objects", "--quiet", "--stdout"]), blobs.as_bytes())?;
            let project = &self.repository().git;
            project.feed(project.command(["unpack-objects", "-q"]), &pack)?;
            trees.push(self.repository().edited(&note.base, &edits)?);
            note.kept.insert(commit);
        }
        Ok(trees)
    }

    /// What changes from here to the next save is the output of the job's checks, and that save undoes it.
    pub(crate) fn begin_checks(&self, saved: &Saved) -> Result<()> {
        Note { before_checks: Some(saved.whole.clone()), ..self.present_note()? }.write(&self.folder.path)
    }

    /// The same undoing, when no one else can have touched the folder meanwhile.
    pub(crate) fn end_checks(&self) -> Result<()> {
        let (mut note, git) = (self.present_note()?, self.folder.git());
        let Some(before) = note.before_checks.take() else { return Ok(()) };
        self.folder.stage(&git, &note)?;
        git.run(["read-tree", "--reset", "-u", &before])?;
        note.checked_at = jiff::Timestamp::now().as_millisecond();
        note.write(&self.folder.path)
    }

    fn present_note(&self) -> Result<Note> {
        let gone = || ErrorCode::Io.because(format!("the job's folder {} is gone", self.folder.path.display()));
        self.note()?.ok_or_else(gone)
    }

    fn advance(&self, note: &Note, whole: &str, head: &str) -> Result<()> {
        let held = [("base", &*note.base), ("given", &note.given), ("whole", whole)];
        let held = held.into_iter().map(|(what, object)| self.folder.hold(what, object));
        self.repository().change_refs(&held.chain([RefChange::branch(&self.branch, head)]).collect::<Vec<_>>())?;
        note.write(&self.folder.path)
    }
}
