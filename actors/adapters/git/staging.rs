//! Works out what a job made of its folder: the files as they are, and what it told git to track or forget.

use std::{
    collections::{BTreeSet, HashSet},
    ffi::OsStr,
    path::{Path, PathBuf},
};

use super::{
    Git, Note, WorkFolder, entries,
    job_repository::{Entry, Index, JobRepository},
    note::Ignored,
    nul_separated, path,
    repository::{Edit, POINTER},
};
use crate::model::Result;

pub(super) struct Staged {
    pub tree: String,
    /// Folders that are repositories of their own, which a tree cannot hold.
    pub nested: Vec<PathBuf>,
}

/// What only the job's index can say.
#[derive(Default)]
struct Intent {
    /// `git add -f`
    forced: Vec<PathBuf>,
    /// `git rm --cached`
    untracked: HashSet<PathBuf>,
    /// Not deleted, but left out by a sparse checkout.
    skipped: HashSet<PathBuf>,
    /// For submodules that are not checked out.
    pointers: Vec<Edit>,
    /// Its `.git/info/exclude`.
    excludes: Option<PathBuf>,
}

impl WorkFolder {
    pub(super) fn ignored(&self) -> Result<Ignored> {
        let listed =
            self.git().run(["ls-files", "-z", "--others", "--ignored", "--directory", "--exclude-standard"])?;
        let paths =
            entries(&listed).map(|entry| String::from_utf8_lossy(entry).trim_end_matches('/').to_owned()).collect();
        Ok(Ignored { paths, at: jiff::Timestamp::now().as_millisecond() })
    }

    /// What it holds before a job begins.
    pub(super) fn stage_given(&self) -> Result<Staged> {
        self.stage_as(&self.git(), &Ignored::default(), Intent::default())
    }

    /// Brings the index of `git` up to date with what the job has done.
    pub(super) fn stage(&self, git: &Git, note: &Note) -> Result<Staged> {
        self.stage_as(git, &note.ignored, self.intent(git, note)?)
    }

    /// Adds to the note what must be saved although git ignores it. Each entry lists the files, from the root, that
    /// one required path stands for. A folder with tracked files does not bring its ignored ones along.
    pub(super) fn stage_required(&self, note: &mut Note, required: &[Vec<PathBuf>]) -> Result<Option<String>> {
        if required.is_empty() {
            return Ok(None);
        }
        let (git, mut wanted) = (self.git(), Vec::new());
        let ours = git.index()?;
        for files in required.iter().filter(|files| !files.iter().any(|file| ours.contains_key(file))) {
            let is_the_jobs = |file: &&PathBuf| {
                let is_elsewhere = |folder: &Path| {
                    !folder.as_os_str().is_empty()
                        && (ours.contains_key(folder) || self.path.join(folder).join(".git").exists())
                };
                self.can_be_tracked(file)
                    && !note.ignored.covers(&self.path, file)
                    && !file.ancestors().any(is_elsewhere)
            };
            wanted.extend(files.iter().filter(is_the_jobs).cloned());
        }
        if !wanted.is_empty() {
            let untracked = self.intent(&git, note)?.untracked;
            wanted.retain(|file| !untracked.contains(file) || note.required.contains(&*file.to_string_lossy()));
        }
        if wanted.is_empty() {
            return Ok(None);
        }
        note.required.extend(wanted.iter().map(|file| file.to_string_lossy().into_owned()));
        git.feed(git.command(["update-index", "--add", "--replace", "-z", "--stdin"]), &nul_separated(&wanted))?;
        git.line(["write-tree"]).map(Some)
    }

    fn stage_as(&self, git: &Git, ignored: &Ignored, intent: Intent) -> Result<Staged> {
        let list = ["ls-files", "-z", "--modified", "--deleted", "--others", "--exclude-standard"].map(OsStr::new);
        let excludes = intent.excludes.iter().flat_map(|file| ["--exclude-from".as_ref(), file.as_os_str()]);
        let listed = git.run(list.into_iter().chain(excludes))?;
        let stays_out = |file: &PathBuf| {
            ignored.covers(&self.path, file) || intent.untracked.contains(file) || intent.skipped.contains(file)
        };
        let (nested, changed): (Vec<_>, Vec<_>) =
            entries(&listed).filter(|entry| !self.is_copied(&path(entry))).partition(|entry| entry.ends_with(b"/"));
        let (forced_nested, forced): (Vec<_>, Vec<_>) =
            intent.forced.into_iter().partition(|file| is_folder(&self.path.join(file)));
        let changed: BTreeSet<_> =
            changed.into_iter().map(path).filter(|file| !stays_out(file)).chain(forced).collect();
        // What lies behind a link is gone too, and git refuses to look at it.
        let (present, gone): (Vec<_>, Vec<_>) = changed
            .into_iter()
            .partition(|file| self.path.join(file).symlink_metadata().is_ok() && self.encloses(file));
        let gone = nul_separated(gone.iter().chain(&intent.untracked));
        if !gone.is_empty() {
            git.feed(git.command(["update-index", "--force-remove", "-z", "--stdin"]), &gone)?;
        }
        if !present.is_empty() {
            let update = ["update-index", "--add", "--remove", "--replace", "-z", "--stdin"];
            git.feed(git.command(update), &nul_separated(&present))?;
        }
        git.edit_index(&intent.pointers)?;
        let nested = nested.into_iter().map(|folder| path(folder).components().collect());
        let forced_nested = forced_nested.into_iter().filter(|folder| self.path.join(folder).join(".git").exists());
        Ok(Staged { tree: git.line(["write-tree"])?, nested: nested.chain(forced_nested).collect() })
    }

    fn can_be_tracked(&self, file: &Path) -> bool {
        self.encloses(file)
            && !self.is_copied(file)
            && file.iter().all(|part| part != ".git")
            && self.path.join(file).symlink_metadata().is_ok()
    }

    fn intent(&self, git: &Git, note: &Note) -> Result<Intent> {
        let Some(job) = JobRepository::of(git) else { return Ok(Intent::default()) };
        let Some(theirs) = job.index()? else { return Ok(Intent::default()) };
        let ours = git.index()?;
        let mut intent = Intent {
            untracked: self.untracked(git, &job, (&ours, &theirs), note)?,
            excludes: job.excludes(),
            ..Intent::default()
        };
        let is_not_checked_out = |file: &Path| {
            self.can_be_tracked(file) && !self.path.join(file).join(".git").exists() && is_folder(&self.path.join(file))
        };
        for (file, entry) in &theirs {
            match entry {
                Entry::Skipped if self.path.join(file).symlink_metadata().is_err() => {
                    intent.skipped.insert(file.clone());
                }
                Entry::Pointer(id) if ours.get(file) != Some(entry) && is_not_checked_out(file) => {
                    intent.pointers.push(Edit { path: file.clone(), mode: POINTER.into(), id: id.clone() });
                }
                _ => {}
            }
        }
        let is_new = |file: &PathBuf| theirs.contains_key(file) && !ours.contains_key(file);
        if theirs.keys().any(is_new) {
            intent.forced = tracked_though_ignored(&job.git)?;
            intent.forced.retain(|file| is_new(file) && self.can_be_tracked(file));
        }
        Ok(intent)
    }

    /// The files that are still in the folder, and that the job has told git to forget.
    fn untracked(
        &self,
        git: &Git,
        job: &JobRepository,
        (ours, theirs): (&Index, &Index),
        note: &Note,
    ) -> Result<HashSet<PathBuf>> {
        let files_of = |commit: &str| job.git.paths::<HashSet<_>>(&["ls-tree", "-r", "-z", "--name-only", commit]);
        let at_first = files_of(note.start())?;
        let is_forgotten = |file: &&PathBuf| !theirs.contains_key(*file) && self.can_be_tracked(file);
        let mut untracked: HashSet<_> = at_first.iter().filter(is_forgotten).cloned().collect();
        // An index that was emptied, or made anew, says nothing about any one file.
        if untracked.len() > 1 && !at_first.iter().any(|file| theirs.contains_key(file)) {
            untracked.clear();
        }
        if !untracked.is_empty() {
            // Nor does one that went back to before the file was added.
            let shared = job.head()?.map(|head| job.git.merge_base(&head, note.start())).transpose()?.flatten();
            let known = shared.map(|shared| files_of(&shared)).transpose()?.unwrap_or_default();
            untracked.retain(|file| known.contains(file));
        }
        // An earlier save took these. They go if git ignores them now, and the job does not track them.
        let is_only_ours = |file: &PathBuf| {
            !theirs.contains_key(file) && !at_first.contains(file) && !note.required.contains(&*file.to_string_lossy())
        };
        if ours.keys().any(is_only_ours) {
            untracked.extend(tracked_though_ignored(git)?.into_iter().filter(is_only_ours));
        }
        Ok(untracked)
    }
}

fn tracked_though_ignored(git: &Git) -> Result<Vec<PathBuf>> {
    git.paths(&["ls-files", "-z", "--cached", "--ignored", "--exclude-standard"])
}

fn is_folder(path: &Path) -> bool {
    path.symlink_metadata().is_ok_and(|file| file.is_dir())
}
