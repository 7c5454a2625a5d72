//! A worktree of ours. Every command names it outright, so that if a worker removes its `.git`, git cannot climb up
//! and find the user's checkout instead.

use std::{
    collections::HashSet,
    fs,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    process::Command,
};

use super::{Git, Repository, entries, line, path, tree::changed_at};
use crate::{
    adapters::{files::if_present, lock::Lock},
    model::{ErrorCode, IoContext, Result},
};

#[derive(Clone)]
pub(crate) struct Worktree {
    pub repository: Repository,
    pub path: PathBuf,
    /// Untracked files of the user's, from the root. They are copied in, and never reach git.
    pub copied: Vec<PathBuf>,
}

/// The files and folders that git ignored at one moment, in wall-clock milliseconds.
#[derive(Default, serde::Serialize, serde::Deserialize)]
pub(super) struct Ignored {
    paths: HashSet<String>,
    at: i64,
}

impl Worktree {
    /// As its worker sees it.
    pub(super) fn git(&self) -> Git {
        let pointers = vec![("GIT_DIR", self.path.join(".git")), ("GIT_WORK_TREE", self.path.clone())];
        Git { root: self.path.clone(), pointers, ..self.repository.git.clone() }
    }

    /// Through an index of our own, which nothing that the worker does with git can reach.
    pub(super) fn private(&self) -> Git {
        let pointers = vec![
            ("GIT_DIR", self.repository.common.clone()),
            ("GIT_WORK_TREE", self.path.clone()),
            ("GIT_INDEX_FILE", self.beside("index")),
        ];
        Git { pointers, ..self.git() }
    }

    pub(super) fn beside(&self, extension: &str) -> PathBuf {
        self.path.with_extension(extension)
    }

    /// Makes it hold the commit and the copied files. What git ignores stays, so that build caches are warm.
    pub(crate) fn reset(&self, commit: &str) -> Result<()> {
        let reuse = || {
            self.git()
                .run(["checkout", "--quiet", "--force", "--detach", commit])
                .and_then(|_| self.git().run(["clean", "-ffdq"]))
        };
        if !self.path.join(".git").is_file() || reuse().is_err() {
            self.remove()?;
            let folder = self.path.parent().unwrap_or(&self.path);
            fs::create_dir_all(folder)
                .and_then(|()| fs::write(folder.join(".gitignore"), "*\n"))
                .cannot("create", folder)?;
            let add =
                ["worktree", "add", "--quiet", "--force", "--force", "--no-checkout", "--detach"].map(AsRef::as_ref);
            self.one_at_a_time(add.into_iter().chain([self.path.as_os_str(), commit.as_ref()]))?;
            reuse()?;
        }
        self.copied.iter().try_for_each(|file| self.copy_in(file))
    }

    /// Two `git worktree` commands at once race on the repository's locks.
    fn one_at_a_time<'a>(&self, arguments: impl IntoIterator<Item = &'a std::ffi::OsStr>) -> Result<()> {
        let _lock = Lock::wait_for(&self.repository.lock_path("worktrees.lock")?)?;
        self.repository.git.run(arguments).map(drop)
    }

    fn copy_in(&self, file: &Path) -> Result<()> {
        let (from, to) = (self.repository.git.root.join(file), self.path.join(file));
        let folder = to.parent().unwrap_or(&self.path);
        let copy = fs::create_dir_all(folder)
            .and_then(|()| Command::new("cp").arg("-RPpf").arg(&from).arg(folder).output())
            .cannot("copy", &from)?;
        if copy.status.success() {
            Ok(())
        } else {
            Err(ErrorCode::Io.because(format!("queue.copy failed: {}", line(&copy.stderr))))
        }
    }

    pub(super) fn is_copied(&self, file: &Path) -> bool {
        self.copied.iter().any(|copied| file.starts_with(copied))
    }

    pub(super) fn ignored(&self) -> Result<Ignored> {
        let listed =
            self.private().run(["ls-files", "-z", "--others", "--ignored", "--directory", "--exclude-standard"])?;
        let paths =
            entries(&listed).map(|entry| String::from_utf8_lossy(entry).trim_end_matches('/').to_owned()).collect();
        Ok(Ignored { paths, at: jiff::Timestamp::now().as_millisecond() })
    }

    /// What it holds now, as a tree, without what was ignored and has not changed since.
    pub(super) fn tree(&self, ignored: &Ignored) -> Result<String> {
        self.tree_through(&self.private(), ignored)
    }

    /// The same through a copy of our index, so that it is safe while the worktree is in use.
    #[cfg(feature = "temporal")]
    pub(super) fn tree_in_passing(&self, ignored: &Ignored) -> Result<String> {
        let scratch = tempfile::tempdir().cannot("write to", &std::env::temp_dir())?;
        let (index, copy, mut git) = (self.beside("index"), scratch.path().join("index"), self.private());
        // git tells a file that changed in the index's own instant by the index's time, so the copy keeps it.
        let copied = index.metadata().and_then(|index| index.modified()).and_then(|time| {
            fs::copy(&index, &copy)?;
            fs::File::open(&copy)?.set_modified(time)
        });
        copied.cannot("copy", &index)?;
        git.pointers.push(("GIT_INDEX_FILE", copy));
        self.tree_through(&git, ignored)
    }

    fn tree_through(&self, git: &Git, ignored: &Ignored) -> Result<String> {
        let is_old =
            |file: &Path| self.path.join(file).symlink_metadata().is_ok_and(|file| changed_at(&file) <= ignored.at);
        let stays_out = |file: &Path| {
            self.is_copied(file)
                || file.ancestors().any(|path| ignored.paths.contains(path.to_string_lossy().trim_end_matches('/')))
                    && is_old(file)
        };
        let listed = git.run(["ls-files", "-z", "--modified", "--deleted", "--others", "--exclude-standard"])?;
        let mut changed: Vec<_> = entries(&listed).filter(|entry| !stays_out(&path(entry))).collect();
        if let Some(nested) = changed.iter().find(|entry| entry.ends_with(b"/")) {
            let nested = self.path.join(path(nested));
            return Err(ErrorCode::Io.because(format!(
                "{} is a git repository of its own, which cannot be committed; remove its .git, or ignore it",
                nested.display()
            )));
        }
        // What is gone goes first, to make way for a folder that took a file's name.
        changed.sort_by_cached_key(|entry| {
            self.path.join(std::ffi::OsStr::from_bytes(entry)).symlink_metadata().is_ok_and(|file| !file.is_dir())
        });
        git.feed(
            git.command(["update-index", "--add", "--remove", "--replace", "-z", "--stdin"]),
            &changed.iter().flat_map(|entry| [entry, &b"\0"[..]].concat()).collect::<Vec<_>>(),
        )?;
        git.line(["write-tree"])
    }

    /// Whatever it holds is lost, so the caller saves that first.
    pub(crate) fn remove(&self) -> Result<()> {
        for file in ["json", "index", "index.lock"].map(|extension| self.beside(extension)) {
            if_present(fs::remove_file(&file)).cannot("remove", &file)?;
        }
        if if_present(fs::remove_dir_all(&self.path)).cannot("remove", &self.path)?.is_some() {
            // Never `prune`, which would also forget a worktree of the user's on a disk that is not mounted.
            let _ = self.one_at_a_time(
                ["worktree", "remove", "--force", "--force"]
                    .map(AsRef::as_ref)
                    .into_iter()
                    .chain([self.path.as_os_str()]),
            );
        }
        Ok(())
    }

    /// Removes the folder around it too, if it was the last one there.
    pub(crate) fn remove_with_folder(&self) -> Result<()> {
        self.remove()?;
        if let Some(folder) =
            self.path.parent().filter(|folder| folder.read_dir().is_ok_and(|entries| entries.count() == 1))
        {
            let _ = fs::remove_file(folder.join(".gitignore")).and_then(|()| fs::remove_dir(folder));
        }
        Ok(())
    }
}
