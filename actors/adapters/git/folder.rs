//! A folder of ours that holds a checkout, for a job or for a queue's checks.
//!
//! Its `.git` is the worker's to write, so no git of ours ever runs under it. We use the project's git folder with an
//! index of our own, which gives us the user's filters and ignore rules, and puts each object straight into the project.

use std::{
    fs,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    process::Command,
};

use super::{Git, Note, Repository, refs::RefChange};
use crate::{
    adapters::files,
    model::{ErrorCode, IoContext, Result, text::digest},
};

const SPOILED: &str = ")]} spoiled by the canary of pi-actors {[(\n\t@: \"'\n";

#[derive(Clone)]
pub(crate) struct WorkFolder {
    pub repository: Repository,
    pub path: PathBuf,
    /// Untracked files of the user's, from the root. They are copied in, and never reach git.
    pub copied: Vec<PathBuf>,
}

impl WorkFolder {
    /// Where the sandbox keeps what the folder's commands add to package caches.
    pub(crate) fn caches(folder: &Path) -> PathBuf {
        folder.with_extension("caches")
    }

    pub(super) fn git(&self) -> Git {
        let git = Git { root: self.path.clone(), ..self.repository.git.clone() };
        git.with("GIT_DIR", &self.repository.common)
            .with("GIT_WORK_TREE", &self.path)
            .with("GIT_INDEX_FILE", self.beside("index"))
    }

    pub(super) fn beside(&self, extension: &str) -> PathBuf {
        self.path.with_extension(extension)
    }

    /// The folder has one user at a time, so a lock on our index is one that a killed git left.
    pub(super) fn unlock(&self) -> Result<()> {
        files::remove(&self.beside("index.lock"))
    }

    /// A ref that keeps one of the folder's commits or trees from the user's `git gc`.
    pub(super) fn hold<'a>(&self, what: &str, object: &'a str) -> RefChange<'a> {
        RefChange::Set(self.held() + what, object, None)
    }

    fn held(&self) -> String {
        format!("refs/pi-actors-folders/{:016x}/", digest(self.path.as_os_str().as_bytes()))
    }

    /// Makes it hold the commit, the copied files and a fresh repository, on `branch` if there is one. If it is to be
    /// `warm`, what git ignores stays.
    pub(crate) fn reset(&self, commit: &str, branch: Option<&str>, warm: bool) -> Result<()> {
        self.repository.change_refs(&[self.hold("base", commit)])?;
        self.unlock()?;
        if !warm {
            files::remove(&Self::caches(&self.path))?;
        }
        let is_reusable = self.path.is_dir() && self.beside("index").is_file();
        if !is_reusable || !self.reuse(commit, warm)? {
            [self.beside("index"), self.path.clone()].iter().try_for_each(|path| files::remove(path))?;
            let parent = self.path.parent().unwrap_or(&self.path);
            fs::create_dir_all(&self.path).cannot("create", &self.path)?;
            files::keep(&parent.join(".gitignore"), "*\n")?;
            self.git().run(["read-tree", "--reset", "-u", commit])?;
        }
        self.lend(commit, branch)?;
        self.copied.iter().try_for_each(|file| self.copy_in(file))
    }

    /// False if git cannot, as when a job has left a folder read-only.
    fn reuse(&self, commit: &str, warm: bool) -> Result<bool> {
        let git = self.git();
        // A submodule's files go with the repository that they were checked out from.
        let Ok(submodules) = git.pointers_in_index() else { return Ok(false) };
        files::remove(&self.path.join(".git"))?;
        for folder in submodules.iter().filter(|folder| self.encloses(folder)) {
            files::remove(&self.path.join(folder))?;
        }
        for step in [&["read-tree", "--reset", "-u", commit][..], &["clean", if warm { "-ffdq" } else { "-ffdxq" }]] {
            if !git.output(git.command(step))?.status.success() {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Whether the path, from the root, is inside the folder with no link on the way.
    pub(super) fn encloses(&self, file: &Path) -> bool {
        let parent = self.path.join(file.parent().unwrap_or(file));
        file.components().all(|part| matches!(part, std::path::Component::Normal(_))) && files::real(&parent) == parent
    }

    /// Puts text in the file, from the root, that no parser takes. The next `reset` mends it.
    pub(crate) fn spoil(&self, file: &Path) -> Result<()> {
        let path = self.path.join(file);
        if !self.encloses(file) || path.symlink_metadata().is_ok_and(|there| !there.is_file()) {
            return Ok(());
        }
        let write = || fs::create_dir_all(path.parent().unwrap_or(&path)).and_then(|()| fs::write(&path, SPOILED));
        write().cannot("write", &path)
    }

    fn copy_in(&self, file: &Path) -> Result<()> {
        let (from, to) = (self.repository.git.root.join(file), self.path.join(file));
        if !self.encloses(file) {
            return Err(ErrorCode::Io.because(format!("queue.copy: a link is on the way to {}", to.display())));
        }
        files::remove(&to)?;
        self.copy(&from, &to).map_err(|error| error.code.because(format!("queue.copy: {error}")))
    }

    /// A file or a whole folder, with its links, modes and times, to where nothing is.
    pub(super) fn copy(&self, from: &Path, to: &Path) -> Result<()> {
        let (mut copy, parent) = (Command::new("cp"), to.parent().unwrap_or(to));
        fs::create_dir_all(parent).cannot("create", parent)?;
        copy.arg("-RPp").args([from, to]);
        self.repository.git.succeed(copy).map(drop)
    }

    pub(super) fn is_copied(&self, file: &Path) -> bool {
        self.copied.iter().any(|copied| file.starts_with(copied))
    }

    /// A copy of our index. git tells a file that changed in the index's own instant by the index's time, so the copy
    /// keeps it.
    pub(super) fn copy_index(&self, to: &Path) -> Result<()> {
        let index = self.beside("index");
        let copied = index.metadata().and_then(|index| index.modified()).and_then(|time| {
            fs::copy(&index, to)?;
            fs::File::open(to)?.set_modified(time)
        });
        copied.cannot("copy", &index)
    }

    /// Whatever it holds is lost, so the caller saves that first. The folder around it goes too, with the last one.
    pub(crate) fn remove(&self) -> Result<()> {
        Note::remove(&self.path)?;
        let beside = ["index", "index.lock", "warm"].map(|extension| self.beside(extension));
        beside.iter().chain([&Self::caches(&self.path), &self.path]).try_for_each(|path| files::remove(path))?;
        if let Some(folder) =
            self.path.parent().filter(|folder| folder.read_dir().is_ok_and(|entries| entries.count() == 1))
        {
            let _ = fs::remove_file(folder.join(".gitignore")).and_then(|()| fs::remove_dir(folder));
        }
        self.repository.delete_refs_under(&self.held())
    }
}
