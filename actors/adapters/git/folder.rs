//! A folder of ours that holds a checkout, for a job or for a queue's checks, as git sees it.
//!
//! The folder's `.git` is the worker's to write, so no git of ours ever runs under it. We use an index of our own, and
//! the git folder that keeps the work. In a queue that is the project's, which gives us the user's filters and ignore
//! rules, and otherwise it is the batch's own.

use std::{
    collections::{BTreeSet, HashSet},
    fs,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    process::Command,
};

use super::{Git, Note, Repository, entries, nul_separated, path, refs::RefChange};
use crate::{
    files,
    model::{IoContext, Result, text::digest},
};

/// A folder of ours that holds a checkout.
#[derive(Clone)]
pub struct WorkFolder {
    /// The repository that keeps the folder's work.
    pub repository: Repository,
    /// The user's checkout that the folder stands for.
    pub checkout: PathBuf,
    pub path: PathBuf,
    /// Untracked files of the user's, from the root. They are copied in, and never reach git.
    pub copied: Vec<PathBuf>,
}

/// A file or a submodule of a commit.
pub struct TrackedFile {
    /// Its path from the root.
    pub path: PathBuf,
    /// The mode that git has for it.
    pub mode: u32,
}

impl WorkFolder {
    /// A folder whose work the project's own repository keeps.
    pub fn of_project(repository: Repository, path: PathBuf, copied: Vec<PathBuf>) -> Self {
        Self {
            checkout: repository.git.root.clone(),
            repository,
            path,
            copied,
        }
    }

    /// The place where the sandbox keeps what the folder's commands add to package caches.
    pub fn caches(folder: &Path) -> PathBuf {
        folder.with_extension("caches")
    }

    /// A git that works on the folder's files with our own index.
    pub(super) fn git(&self) -> Git {
        let git = Git {
            root: self.path.clone(),
            ..self.repository.git.clone()
        };
        git.with("GIT_DIR", &self.repository.common)
            .with("GIT_WORK_TREE", &self.path)
            .with("GIT_INDEX_FILE", self.sidecar_path("index"))
    }

    /// The path of a file of ours about the folder. It lies beside the folder, where the folder's commands cannot
    /// write.
    ///
    /// | Extension | The file |
    /// |---|---|
    /// | `json` | The folder's [`Note`] |
    /// | `index` | Our index |
    /// | `filled` | Our index as it was after the last filling, in a plain batch |
    /// | `stamps` | The stamps of the files that the folder was given |
    /// | `warm` | Exists if the last job passed, so that its build caches may be kept |
    /// | `known` | The known failures of a queue's checks |
    /// | `laid` | Lists the held-out files that are in the folder now |
    /// | `held-out` | Exists if the folder has had held-out files, whose text its caches may hold |
    pub fn sidecar_path(&self, extension: &str) -> PathBuf {
        self.path.with_extension(extension)
    }

    /// Removes the lock of our index. The folder has one user at a time, so any such lock is one that a killed git
    /// left.
    pub(super) fn unlock(&self) -> Result<()> {
        files::remove(&self.sidecar_path("index.lock"))
    }

    /// The changes that give each of these commits or trees a ref under its name, which keeps it from the user's `git
    /// gc`.
    pub(super) fn protecting_refs<'a>(&self, objects: &[(&str, &'a str)]) -> Vec<RefChange<'a>> {
        if self.repository.is_private {
            return Vec::new();
        }
        objects
            .iter()
            .map(|(name, object)| RefChange::set(self.protecting_refs_prefix() + name, object))
            .collect()
    }

    /// The start of the names of the refs that protect this folder's objects.
    fn protecting_refs_prefix(&self) -> String {
        format!(
            "refs/pi-actors-folders/{:016x}/",
            digest(self.path.as_os_str().as_bytes())
        )
    }

    /// Readies the folder for a new checkout: makes it if it is missing, and removes its `.git`. Its other files stay.
    pub fn begin_again(&self) -> Result<()> {
        self.unlock()?;
        if !is_folder(&self.path) {
            files::remove(&self.sidecar_path("index"))?;
            files::remove(&self.path)?;
            fs::create_dir_all(&self.path).cannot("create", &self.path)?;
            files::write_if_changed(&self.path.with_file_name(".gitignore"), "*\n")?;
        }
        // The job before may have left the folder read-only.
        let _ = fs::set_permissions(&self.path, std::os::unix::fs::PermissionsExt::from_mode(0o755));
        files::remove(&self.path.join(".git"))
    }

    /// Writes the commit's files, and leaves all others. Returns them in the order of their paths.
    pub fn check_out(&self, commit: &str) -> Result<Vec<TrackedFile>> {
        self.repository
            .change_refs(&self.protecting_refs(&[("base", commit)]))?;
        let git = self.git();
        let read_tree = ["read-tree", "--reset", "-u", commit];
        if !git.output(git.command(read_tree))?.status.success() {
            // A job has left what git cannot replace, such as a read-only folder.
            files::remove(&self.path)?;
            self.begin_again()?;
            git.run(read_tree)?;
        }
        let mut tracked = Vec::new();
        // Each entry starts with six octal digits for the mode, and has its path after a tab.
        for entry in entries(&git.run(["ls-files", "-z", "--stage"])?) {
            let mode = str::from_utf8(&entry[..6])
                .ok()
                .and_then(|mode| u32::from_str_radix(mode, 8).ok());
            if let Some(mode) = mode
                && let Some(tab) = memchr::memchr(b'\t', entry)
            {
                tracked.push(TrackedFile {
                    path: path(&entry[tab + 1..]),
                    mode,
                });
            }
        }
        Ok(tracked)
    }

    /// Tells our index of files whose times or modes we have changed, so that git need not read them at every look.
    pub fn refresh_index(&self) -> Result<()> {
        self.git()
            .run(["update-index", "-q", "--ignore-submodules", "--refresh"])
            .map(drop)
    }

    /// Makes our index hold exactly the `wanted` files of the folder, and returns their tree. `changed` must list each
    /// of them that has been written since the last call, since git is not asked to look at the others again.
    pub fn stage_exactly(&self, wanted: &[PathBuf], changed: &[PathBuf]) -> Result<String> {
        let git = self.git();
        let index = self.sidecar_path("index");
        let last_filling = self.sidecar_path("filled");
        let is_restored = files::if_present(fs::rename(&last_filling, &index))
            .cannot("write", &index)?
            .is_some();
        // A rename leaves both names if they are links to one file.
        files::remove(&last_filling)?;

        let listed = if index.exists() {
            git.run(["ls-files", "-z"])?
        } else {
            Vec::new()
        };
        let mut unwanted: HashSet<_> = entries(&listed).collect();
        let changed: HashSet<_> = changed.iter().map(|file| file.as_os_str()).collect();
        let mut to_stage = Vec::new();
        for file in wanted {
            let is_listed = unwanted.remove(file.as_os_str().as_bytes());
            if !is_restored || !is_listed || changed.contains(file.as_os_str()) {
                to_stage.push(file.clone());
            }
        }
        git.unstage(&unwanted.into_iter().map(path).collect::<Vec<_>>())?;
        git.stage_files(&to_stage)?;
        let tree = git.line(["write-tree"])?;
        // git replaces an index and never writes into it, so a link keeps this version. Without one, the next call
        // only takes longer.
        let _ = fs::hard_link(&index, &last_filling);
        Ok(tree)
    }

    /// Takes into our index what has become of the files that it has, and no new file. Returns their tree.
    pub fn stage_changes_to_tracked_files(&self) -> Result<String> {
        let git = self.git();
        git.run(["add", "--update"])?;
        git.line(["write-tree"])
    }

    /// The files and whole folders that git ignores in the folder, from its root.
    pub fn ignored(&self) -> Result<BTreeSet<PathBuf>> {
        let mut options = vec!["--ignored", "--exclude-standard"];
        let exclude_from;
        // A queue's job may have added rules to its own repository.
        if !self.repository.is_private
            && let Some(job) = super::job_repository::JobRepository::of(&self.git())
            && let Some(file) = job.excludes()
        {
            exclude_from = format!("--exclude-from={}", file.display());
            options.push(&exclude_from);
        }
        self.untracked(&options)
    }

    /// The files and whole folders that are not in our index, whether or not git ignores them.
    pub fn all_untracked(&self) -> Result<BTreeSet<PathBuf>> {
        self.untracked(&["--no-empty-directory"])
    }

    /// The files and whole folders that are not in our index. `which` has further options for `git ls-files`.
    fn untracked(&self, which: &[&str]) -> Result<BTreeSet<PathBuf>> {
        let listed = self
            .git()
            .run(["ls-files", "-z", "--others", "--directory"].iter().chain(which))?;
        let mut found: BTreeSet<PathBuf> = entries(&listed)
            .map(|entry| path(entry).components().collect())
            .collect();
        // git also lists a folder that holds nothing but such entries.
        for entry in found.clone() {
            for above in entry.ancestors().skip(1) {
                found.remove(above);
            }
        }
        Ok(found)
    }

    /// Whether the path, from the root, is inside the folder with no link on the way.
    pub fn encloses(&self, file: &Path) -> bool {
        let parent = self.path.join(file.parent().unwrap_or(file));
        file.components()
            .all(|part| matches!(part, std::path::Component::Normal(_)))
            && files::real(&parent) == parent
    }

    /// Copies a file or a whole folder, with its links, modes and times, to a path where nothing is.
    pub fn copy(&self, from: &Path, to: &Path) -> Result<()> {
        let mut copy = Command::new("cp");
        let parent = to.parent().unwrap_or(to);
        fs::create_dir_all(parent).cannot("create", parent)?;
        copy.arg("-RPp").args([from, to]);
        self.repository.git.run_to_success(copy).map(drop)
    }

    /// The files under one of this folder's subfolders. All paths start from the root.
    pub(super) fn files_below(&self, folder: &Path) -> Vec<PathBuf> {
        let below = files::below(&self.path.join(folder));
        below
            .filter_map(|file| Some(file.strip_prefix(&self.path).ok()?.to_owned()))
            .collect()
    }

    /// Whether the path, from the root, is there and may go into a commit.
    pub(super) fn can_be_tracked(&self, file: &Path) -> bool {
        self.encloses(file)
            && !self.is_copied(file)
            && file.iter().all(|part| part != ".git")
            && (files::is_file_or_link(&self.path.join(file)) || is_folder(&self.path.join(file)))
    }

    /// Makes the tracked files those of the tree.
    pub fn reset_files_to(&self, tree: &str) -> Result<()> {
        self.git().run(["read-tree", "--reset", "-u", tree]).map(drop)
    }

    /// Whether the file is one of `copied`, or lies in one.
    pub(super) fn is_copied(&self, file: &Path) -> bool {
        self.copied.iter().any(|copied| file.starts_with(copied))
    }

    pub(super) fn copy_index(&self, to: &Path) -> Result<()> {
        copy_index(&self.sidecar_path("index"), to)
    }

    /// Makes this folder a copy of a job's folder that belongs to another copy of the project, which stays as it is.
    pub fn copy_from(&self, other: &Path) -> Result<()> {
        self.remove()?;
        self.copy(other, &self.path)?;
        // The note comes last, since it says that the folder is whole.
        for extension in ["index", "stamps", "json"] {
            if other.with_extension(extension).exists() {
                self.copy(&other.with_extension(extension), &self.sidecar_path(extension))?;
            }
        }
        Ok(())
    }

    /// Removes the folder and all that we keep about it. Its work is lost, so the caller saves that first. The parent
    /// folder goes too, with the last folder in it.
    pub fn remove(&self) -> Result<()> {
        Note::remove(&self.path)?;
        for extension in [
            "index",
            "index.lock",
            "filled",
            "warm",
            "stamps",
            "caches",
            "known",
            "laid",
            "held-out",
        ] {
            files::remove(&self.sidecar_path(extension))?;
        }
        files::remove(&self.path)?;
        if let Some(around) = self.path.parent() {
            // Its links lead to the project's neighbours, and serve only the folders in it.
            let mut entries = files::entries(around);
            if entries.all(|entry| entry.file_name() == ".gitignore" || entry.path().is_symlink()) {
                files::remove(around)?;
            }
        }
        if self.repository.is_private {
            Ok(())
        } else {
            self.repository.delete_refs_under(&self.protecting_refs_prefix())
        }
    }
}

/// Copies an index with its time, by which git tells a file that changed in the same instant as the index.
pub(super) fn copy_index(index: &Path, to: &Path) -> Result<()> {
    let copy = || -> std::io::Result<()> {
        let time = index.metadata()?.modified()?;
        fs::copy(index, to)?;
        fs::File::open(to)?.set_modified(time)
    };
    copy().cannot("copy", index)
}

impl Git {
    /// Puts the files into the index as they are on disk.
    pub(super) fn stage_files(&self, files: &[PathBuf]) -> Result<()> {
        self.update_index(&["--add", "--remove", "--replace"], files)
    }

    /// Takes the files out of the index, and leaves them on disk.
    pub(super) fn unstage(&self, files: &[PathBuf]) -> Result<()> {
        self.update_index(&["--force-remove"], files)
    }

    fn update_index(&self, how: &[&str], files: &[PathBuf]) -> Result<()> {
        if files.is_empty() {
            return Ok(());
        }
        let command = self.command(["update-index"].iter().chain(how).chain(&["-z", "--stdin"]));
        self.run_with_stdin(command, &nul_separated(files)).map(drop)
    }
}

/// Whether a folder is at the path. A link to one does not count.
pub(super) fn is_folder(path: &Path) -> bool {
    path.symlink_metadata().is_ok_and(|file| file.is_dir())
}
