//! Finds what a job did inside submodules, which a commit of the project cannot hold.

use std::path::{Path, PathBuf};

use super::{
    Git, WorkFolder, entries, git_folders,
    job_repository::{Entry, Index, JobRepository},
    note::Ignored,
    path,
};
use crate::{adapters::files, model::Result};

impl WorkFolder {
    /// The submodules, from the root, whose files differ from the commit that our index points to. What `setup` left
    /// in them is no change.
    pub(super) fn changed_submodules(&self, since: &Ignored) -> Result<Vec<PathBuf>> {
        let git = self.git();
        changed_in(&git, &git.index()?, since)
    }

    /// Whether the user's own checkout of the submodule has the commit.
    pub(super) fn user_has(&self, submodule: &Path, commit: &str) -> Result<bool> {
        let project = &self.repository.git;
        let root = project.root.join(submodule);
        Ok(!git_folders(&root).is_empty() && Git::at(&root, &project.supervision).commit_named(commit)?.is_some())
    }
}

fn changed_in(git: &Git, index: &Index, since: &Ignored) -> Result<Vec<PathBuf>> {
    let mut changed = Vec::new();
    for (folder, entry) in index {
        let root = git.root.join(folder);
        if let Entry::Pointer(commit) = entry
            && root.symlink_metadata().is_ok_and(|folder| folder.is_dir())
            && differs(&Git { root: root.clone(), ..git.with("GIT_WORK_TREE", root) }, commit, since)?
        {
            changed.push(folder.clone());
        }
    }
    changed.sort();
    Ok(changed)
}

fn differs(git: &Git, commit: &str, since: &Ignored) -> Result<bool> {
    let repository = JobRepository::of(git);
    let Some((index, JobRepository { git, .. })) =
        repository.as_ref().map(JobRepository::index).transpose()?.flatten().zip(repository)
    else {
        return Ok(files::below(&git.root).any(|file| !file.ends_with(".git") && !since.predates(&file)));
    };
    let staged = ["diff-index", "--cached", "--name-only", "-z", commit];
    let unstaged = ["ls-files", "-z", "--modified", "--deleted", "--others", "--exclude-standard"];
    for listing in [&staged[..], &unstaged] {
        let Some(listed) = git.run_on_input(listing)? else { return Ok(true) };
        if entries(&listed).map(|file| git.root.join(path(file))).any(|file| file.is_dir() || !since.predates(&file)) {
            return Ok(true);
        }
    }
    Ok(!changed_in(&git, &index, since)?.is_empty())
}
