//! Converts the linked worktrees in which store formats 1 and 2 first ran a queue's jobs into folders with
//! repositories of their own, with their work whole. Each step is safe to make again after a crash.

use std::{
    fs,
    path::{Path, PathBuf},
};

use super::{Git, Note, Repository, WorkFolder, git_folders, path};
use crate::{
    files,
    model::{IoContext, Result},
};

/// What git recorded as the committer of whatever a worker did in a linked worktree.
pub(super) const WORKER_EMAIL: &str = "worker@pi-actors.invalid";

impl Repository {
    /// Converts those that lie in one of the folders, which are the caller's. `branch` is their integration branch.
    pub fn convert_linked_worktrees(&self, folders: &[PathBuf], branch: Option<&str>) -> Result<()> {
        let records = self.common.join("worktrees").read_dir().into_iter().flatten().flatten();
        let ours = records.filter_map(|record| {
            let tree = path(fs::read(record.path().join("gitdir")).ok()?.trim_ascii_end());
            let tree = files::normal(&record.path().join(tree)).parent()?.to_owned();
            folders
                .iter()
                .any(|folder| tree.starts_with(folder))
                .then(|| (record.path(), tree))
        });
        let ours: Vec<_> = ours.collect();
        for (record, path) in &ours {
            WorkFolder::of_project(self.clone(), path.clone(), Vec::new()).convert(record)?;
        }
        if let Some(branch) = branch.filter(|_| !ours.is_empty()) {
            self.take_back_workers_moves(branch)?;
        }
        ours.iter().try_for_each(|(record, _)| files::remove(record))?;
        Ok(())
    }

    /// A worker could commit to the integration branch from there. Its files are still in its folder, as its work.
    fn take_back_workers_moves(&self, branch: &str) -> Result<()> {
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
        let last_good = moves
            .lines()
            .enumerate()
            .find(|(_, entry)| !entry.ends_with(WORKER_EMAIL));
        match last_good.and_then(|(newer, entry)| entry.split(' ').next().filter(|_| newer > 0)) {
            Some(last_good) => self.move_branch(branch, last_good, Some(&tip)),
            None => Ok(()),
        }
    }
}

impl WorkFolder {
    fn convert(&self, record: &Path) -> Result<()> {
        let own = self.path.join(".git");
        let Some(note) = Note::read(&self.path)?.filter(|_| self.path.is_dir()) else {
            // It holds no job's work, and its next job gives it a repository.
            return if own.is_file() { files::remove(&own) } else { Ok(()) };
        };
        let project = self.repository.git.with("GIT_DIR", record);
        let (here, on_branch) = (project.commit_named("HEAD")?, self.repository.branch(&note.branch)?);
        files::remove(&own)?;
        self.init_job_repository(on_branch.as_ref().unwrap_or(&note.head), Some(&note.branch), None)?;
        if let Some(here) = here.filter(|here| Some(here) != on_branch.as_ref()) {
            self.set_head(&here, None)?;
        }
        files::remove(&own.join("index"))?;
        if record.join("index").is_file() {
            self.copy(&record.join("index"), &own.join("index"))?;
        }
        if record.join("modules").is_dir() {
            files::remove(&own.join("modules"))?;
            self.copy(&record.join("modules"), &own.join("modules"))?;
            self.repoint_submodules(record, &own)?;
        }
        Ok(())
    }

    fn repoint_submodules(&self, record: &Path, own: &Path) -> Result<()> {
        for link in files::below(&self.path).filter(|file| file.ends_with(".git")) {
            let tree = link.parent().unwrap_or(&link);
            let moved = git_folders(tree)
                .get(1)
                .and_then(|old| Some(own.join(old.strip_prefix(record).ok()?)));
            let Some(moved) = moved else { continue };
            let (git, config) = (
                Git {
                    pointers: Vec::new(),
                    ..self.repository.git.clone()
                },
                moved.join("config"),
            );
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
