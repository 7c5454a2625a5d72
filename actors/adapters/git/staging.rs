//! Works out what a job made of its folder: the files as they are, and what it told git to track or forget.

use std::{
    collections::{BTreeSet, HashSet},
    ffi::OsStr,
    path::{Path, PathBuf},
};

use super::{
    Git, Note, WorkFolder,
    edits::{Edit, SUBMODULE_MODE},
    entries,
    folder::is_folder,
    given::GivenFiles,
    job_repository::{Entry, Index, JobRepository},
    path,
};
use crate::{files, generated::is_tool_cache, model::Result};

/// The name of an index entry that has git look into a nested repository as into any folder. No file has it.
const PLACEHOLDER: &str = ".pi-actors-placeholder";

/// A folder's files, as our index has taken them.
pub(super) struct Staged {
    pub tree: String,
    /// New folders that are repositories of their own. Only a plain batch's tree has their files.
    pub nested: Vec<PathBuf>,
    /// The new and changed files that were just put into the index, sorted by path.
    pub taken: Vec<PathBuf>,
}

/// What a job has told its own git about files, which only its index shows.
#[derive(Default)]
struct IndexIntent {
    /// The ignored files that the job tracks, as by `git add -f`.
    forced: Vec<PathBuf>,
    /// The files that the job no longer tracks, as by `git rm --cached`.
    untracked: HashSet<PathBuf>,
    /// The files that a sparse checkout has left out, and that are not deleted.
    skipped: HashSet<PathBuf>,
    /// The changes to submodules that are not checked out.
    pointers: Vec<Edit>,
    /// The job's `.git/info/exclude`.
    excludes: Option<PathBuf>,
}

impl WorkFolder {
    /// Stages what the folder holds before a job begins.
    pub(super) fn stage_given(&self, given: &GivenFiles<'_>) -> Result<Staged> {
        self.stage_as(&self.git(), given, IndexIntent::default())
    }

    /// Brings the index of `git` up to date with what the job has done.
    pub(super) fn stage(&self, git: &Git, note: &Note, given: &GivenFiles<'_>) -> Result<Staged> {
        let mut intent = if self.repository.is_private {
            IndexIntent::default()
        } else {
            self.intent(git, note)?
        };
        // A file of the layer that was only about to be written is not in the folder, and has not been deleted.
        for file in note.written.iter().map(PathBuf::from) {
            if note.provided.layer_has(&file) && self.path.join(&file).symlink_metadata().is_err() {
                intent.skipped.insert(file);
            }
        }
        self.stage_as(git, given, intent)
    }

    /// Adds to the note what must be saved although git ignores it, and returns whether there was any. Each entry lists the
    /// files, from the root, that one required path stands for. A folder with tracked files does not bring its ignored ones
    /// along.
    pub(super) fn stage_required(
        &self,
        note: &mut Note,
        required: &[Vec<PathBuf>],
        given: &GivenFiles<'_>,
    ) -> Result<bool> {
        if required.is_empty() {
            return Ok(false);
        }
        let git = self.git();
        let mut wanted = Vec::new();
        let our_index = git.index()?;
        let is_another_repository = |folder: &Path| {
            !folder.as_os_str().is_empty()
                && (our_index.contains_key(folder) || self.path.join(folder).join(".git").exists())
        };
        for files in required
            .iter()
            .filter(|files| !files.iter().any(|file| our_index.contains_key(file)))
        {
            for file in files {
                let is_the_jobs = !given.is_untouched(file) && !is_tool_cache(file);
                if is_the_jobs && self.can_be_tracked(file) && !file.ancestors().any(is_another_repository) {
                    wanted.push(file.clone());
                }
            }
        }
        if !wanted.is_empty() {
            let untracked = self.intent(&git, note)?.untracked;
            wanted.retain(|file| !untracked.contains(file) || note.required.contains(&*file.to_string_lossy()));
        }
        note.required
            .extend(wanted.iter().map(|file| file.to_string_lossy().into_owned()));
        git.stage_files(&wanted)?;
        Ok(!wanted.is_empty())
    }

    /// Brings the index of `git` up to date with the folder, as the job's intent says.
    fn stage_as(&self, git: &Git, given: &GivenFiles<'_>, intent: IndexIntent) -> Result<Staged> {
        let mut changed = BTreeSet::new();
        let mut nested = Vec::new();
        // In a plain batch, each round looks into the repositories that the one before has found.
        loop {
            let found = self.list_changes(git, given, &intent, &mut changed)?;
            let found: Vec<_> = found.into_iter().filter(|folder| !nested.contains(folder)).collect();
            nested.extend(found.iter().cloned());
            if found.is_empty() || !self.repository.is_private {
                break;
            }
            let id = self.repository.empty_object("blob")?;
            let placeholder = |folder: &PathBuf| Edit {
                path: folder.join(PLACEHOLDER),
                mode: "100644".into(),
                id: id.clone(),
            };
            git.edit_index(&found.iter().map(placeholder).collect::<Vec<_>>())?;
        }
        for file in intent.forced {
            if !is_folder(&self.path.join(&file)) {
                changed.insert(file);
            } else if self.path.join(&file).join(".git").exists() {
                nested.push(file);
            }
        }
        let mut present = Vec::new();
        let mut gone = Vec::from_iter(intent.untracked);
        for file in changed {
            let whole = self.path.join(&file);
            let is_a_submodule = is_folder(&whole) && !self.repository.is_private;
            // What lies behind a link is gone too, and git refuses to look at it.
            if (files::is_file_or_link(&whole) || is_a_submodule) && self.encloses(&file) {
                present.push(file);
            } else {
                gone.push(file);
            }
        }
        git.unstage(&gone)?;
        git.stage_files(&present)?;
        git.edit_index(&intent.pointers)?;
        Ok(Staged {
            tree: git.line(["write-tree"])?,
            nested,
            taken: present,
        })
    }

    /// Adds the files that differ from the index to `changed`, and returns the repositories that git did not look into.
    fn list_changes(
        &self,
        git: &Git,
        given: &GivenFiles<'_>,
        intent: &IndexIntent,
        changed: &mut BTreeSet<PathBuf>,
    ) -> Result<Vec<PathBuf>> {
        let list = [
            "ls-files",
            "-z",
            "-t",
            "--modified",
            "--deleted",
            "--others",
            "--exclude-standard",
        ]
        .map(OsStr::new);
        let excludes = intent
            .excludes
            .iter()
            .flat_map(|file| ["--exclude-from".as_ref(), file.as_os_str()]);
        let mut nested = Vec::new();
        for entry in entries(&git.run(list.into_iter().chain(excludes))?) {
            // Each entry is a letter for its kind, a space and its path.
            let is_untracked = entry[0] == b'?';
            let file = path(&entry[2..]).components().collect::<PathBuf>();
            let is_never_work = self.is_copied(&file) || is_tool_cache(&file);
            let is_not_the_jobs =
                is_untracked && (given.is_left_out(&file) || given.is_the_users(&file) || given.is_untouched(&file));
            if is_never_work || is_not_the_jobs || intent.untracked.contains(&file) || intent.skipped.contains(&file) {
                continue;
            }
            if !entry.ends_with(b"/") {
                changed.insert(file);
            } else if !given.provided.covers(&file) {
                nested.push(file);
            }
        }
        Ok(nested)
    }

    /// Reads the job's intent from how its index differs from ours.
    fn intent(&self, git: &Git, note: &Note) -> Result<IndexIntent> {
        let Some(job) = JobRepository::of(git) else {
            return Ok(IndexIntent::default());
        };
        let Some(jobs_index) = job.index()? else {
            return Ok(IndexIntent::default());
        };
        let our_index = git.index()?;
        let mut intent = IndexIntent {
            untracked: self.forgotten(git, &job, &our_index, &jobs_index, note)?,
            excludes: job.excludes(),
            ..IndexIntent::default()
        };
        let is_not_checked_out = |file: &Path| {
            self.can_be_tracked(file) && !self.path.join(file).join(".git").exists() && is_folder(&self.path.join(file))
        };
        for (file, entry) in &jobs_index {
            match entry {
                Entry::Skipped if self.path.join(file).symlink_metadata().is_err() => {
                    intent.skipped.insert(file.clone());
                }
                Entry::Submodule(id) if our_index.get(file) != Some(entry) && is_not_checked_out(file) => {
                    intent.pointers.push(Edit {
                        path: file.clone(),
                        mode: SUBMODULE_MODE.into(),
                        id: id.clone(),
                    });
                }
                _ => {}
            }
        }
        let is_new = |file: &PathBuf| jobs_index.contains_key(file) && !our_index.contains_key(file);
        if jobs_index.keys().any(is_new) {
            intent.forced = tracked_though_ignored(&job.git)?;
            intent.forced.retain(|file| is_new(file) && self.can_be_tracked(file));
        }
        Ok(intent)
    }

    /// The files that are still in the folder, and that the job has told git to forget.
    fn forgotten(
        &self,
        git: &Git,
        job: &JobRepository,
        our_index: &Index,
        jobs_index: &Index,
        note: &Note,
    ) -> Result<HashSet<PathBuf>> {
        let files_of = |commit: &str| {
            job.git
                .paths::<HashSet<_>>(&["ls-tree", "-r", "-z", "--name-only", commit])
        };
        let tracked_at_start = files_of(note.start())?;
        let is_forgotten = |file: &&PathBuf| !jobs_index.contains_key(*file) && self.can_be_tracked(file);
        let mut untracked: HashSet<_> = tracked_at_start.iter().filter(is_forgotten).cloned().collect();
        // An index that was emptied, or made anew, says nothing about any one file.
        if untracked.len() > 1 && !tracked_at_start.iter().any(|file| jobs_index.contains_key(file)) {
            untracked.clear();
        }
        if !untracked.is_empty() {
            // An index that went back to before the file was added says nothing about it either.
            let mut known = HashSet::new();
            if let Some(head) = job.head()?
                && let Some(shared) = job.git.merge_base(&head, note.start())?
            {
                known = files_of(&shared)?;
            }
            untracked.retain(|file| known.contains(file));
        }
        // An earlier save took these. They go if git ignores them now, and the job does not track them.
        let is_only_in_our_index = |file: &PathBuf| {
            !jobs_index.contains_key(file)
                && !tracked_at_start.contains(file)
                && !note.required.contains(&*file.to_string_lossy())
        };
        if our_index.keys().any(is_only_in_our_index) {
            untracked.extend(tracked_though_ignored(git)?.into_iter().filter(is_only_in_our_index));
        }
        Ok(untracked)
    }
}

/// The files in the index that the ignore rules match.
fn tracked_though_ignored(git: &Git) -> Result<Vec<PathBuf>> {
    git.paths(&["ls-files", "-z", "--cached", "--ignored", "--exclude-standard"])
}
