//! Converts the linked worktrees in which store formats 1 and 2 first ran a queue's jobs into folders with
//! repositories of their own, with their work whole. Each step is safe to make again after a crash.

use std::{
    fs,
    path::{Path, PathBuf},
};

use super::{Git, GitContext, Note, Repository, WorkFolder, by_hand::WORKER_EMAIL, git_folders, path};
use crate::{
    files,
    model::{IoContext, Result},
};

/// A linked worktree, as `git worktree add` makes one.
struct LinkedWorktree {
    /// The folder under `.git/worktrees` in which git keeps its `HEAD` and index.
    record: PathBuf,
    folder: PathBuf,
}

/// Converts the linked worktrees of the checkout at `root` that lie in one of `folders`, which the caller owns.
/// `branch` is their integration branch, if the caller owns that too. Where there are none, no git is run.
pub fn convert_linked_worktrees(
    root: &Path,
    folders: &[PathBuf],
    branch: Option<&str>,
    git_context: &GitContext,
) -> Result<()> {
    let mut worktrees = linked_worktrees(root);
    worktrees.retain(|worktree| folders.iter().any(|folder| worktree.folder.starts_with(folder)));
    if worktrees.is_empty() {
        return Ok(());
    }
    let repository = Repository::open(root, git_context)?;
    for worktree in &worktrees {
        WorkFolder::of_project(repository.clone(), worktree.folder.clone(), Vec::new()).convert(&worktree.record)?;
    }
    if let Some(branch) = branch {
        repository.undo_workers_commits(branch)?;
    }
    // The records go last, since they are what says that there is something left to do.
    for worktree in &worktrees {
        files::remove(&worktree.record)?;
    }
    Ok(())
}

fn linked_worktrees(root: &Path) -> Vec<LinkedWorktree> {
    let Some(common) = git_folders(root).pop() else {
        return Vec::new();
    };
    let mut worktrees = Vec::new();
    for entry in files::entries(&common.join("worktrees")) {
        let record = entry.path();
        if let Ok(dot_git) = fs::read(record.join("gitdir"))
            && let Some(folder) = files::normal(&record.join(path(dot_git.trim_ascii_end()))).parent()
        {
            worktrees.push(LinkedWorktree {
                record,
                folder: folder.to_owned(),
            });
        }
    }
    worktrees
}

impl Repository {
    /// Moves the integration branch back to before a worker committed to it, as one could from a linked worktree. The
    /// files of such commits are still in the worker's folder, as its work.
    fn undo_workers_commits(&self, branch: &str) -> Result<()> {
        let Some(tip) = self.branch(branch)? else { return Ok(()) };
        let log = [
            "log",
            "--walk-reflogs",
            "--no-show-signature",
            "--max-count=200",
            "--format=%H %ge",
        ];
        let moves = self
            .git
            .line(log.into_iter().chain([&*format!("refs/heads/{branch}"), "--"]))?;
        // The newest move comes first.
        if let Some(newer_moves) = moves.lines().position(|entry| !entry.ends_with(WORKER_EMAIL))
            && newer_moves > 0
            && let Some(last_good) = moves.lines().nth(newer_moves).and_then(|entry| entry.split(' ').next())
        {
            self.move_branch(branch, last_good, Some(&tip))?;
        }
        Ok(())
    }
}

impl WorkFolder {
    /// Gives the folder a repository of its own, with the `HEAD`, the index and the submodules that `record` has.
    fn convert(&self, record: &Path) -> Result<()> {
        let git_folder = self.path.join(".git");
        let note = match Note::read(&self.path)? {
            Some(note) if self.path.is_dir() => note,
            // The folder holds no job's work, and its next job gives it a repository.
            _ if git_folder.is_file() => return files::remove(&git_folder),
            _ => return Ok(()),
        };
        let project = self.repository.git.with("GIT_DIR", record);
        let checked_out = project.commit_named("HEAD")?;
        let on_branch = self.repository.branch(&note.branch)?;
        files::remove(&git_folder)?;
        self.init_job_repository(on_branch.as_ref().unwrap_or(&note.head), Some(&note.branch), None)?;
        if let Some(checked_out) = checked_out.filter(|checked_out| Some(checked_out) != on_branch.as_ref()) {
            self.set_head(&checked_out, None)?;
        }
        files::remove(&git_folder.join("index"))?;
        if record.join("index").is_file() {
            self.copy(&record.join("index"), &git_folder.join("index"))?;
        }
        if record.join("modules").is_dir() {
            files::remove(&git_folder.join("modules"))?;
            self.copy(&record.join("modules"), &git_folder.join("modules"))?;
            self.repoint_submodules(record, &git_folder)?;
        }
        Ok(())
    }

    /// Makes each checked-out submodule use its git folder in `git_folder`, in place of the one in `record`.
    fn repoint_submodules(&self, record: &Path, git_folder: &Path) -> Result<()> {
        for link in files::below(&self.path).filter(|file| file.ends_with(".git")) {
            let tree = link.parent().unwrap_or(&link);
            let Some(old) = git_folders(tree).into_iter().nth(1) else {
                continue;
            };
            let Ok(inside_record) = old.strip_prefix(record) else {
                continue;
            };
            let moved = git_folder.join(inside_record);
            let git = Git {
                variables: Vec::new(),
                ..self.repository.git.clone()
            };
            let config = moved.join("config");
            git.run([
                "config".as_ref(),
                "--file".as_ref(),
                &*config,
                "core.worktree".as_ref(),
                tree,
            ])?;
            let text = [b"gitdir: ", moved.as_os_str().as_encoded_bytes(), b"\n"].concat();
            fs::write(&link, text).cannot("write", &link)?;
        }
        Ok(())
    }
}
