//! Finds what a job did inside submodules, which a commit of the project cannot hold.

use std::path::{Path, PathBuf};

use super::{
    Git, WorkFolder, entries, git_folders,
    job_repository::{Entry, Index, JobRepository},
    path,
};
use crate::{files, generated::is_tool_cache, model::Result};

impl WorkFolder {
    /// Lists each submodule, with those of its files that differ from the commit that our index points to. All paths
    /// start from the root.
    pub(super) fn changes_in_submodules(&self) -> Result<Vec<(PathBuf, Vec<PathBuf>)>> {
        if self.repository.is_private {
            return Ok(Vec::new());
        }
        let git = self.git();
        let mut changes = Vec::new();
        for (folder, files) in changes_below(&git, &git.index()?)? {
            let from_root = files.iter().filter_map(|file| file.strip_prefix(&self.path).ok());
            let changed = from_root
                .filter(|file| !is_tool_cache(file))
                .map(Path::to_owned)
                .collect();
            changes.push((folder, changed));
        }
        Ok(changes)
    }

    /// Whether the user's own checkout of the submodule has the commit.
    pub(super) fn user_has(&self, submodule: &Path, commit: &str) -> Result<bool> {
        let project = &self.repository.git;
        let root = project.root.join(submodule);
        Ok(!git_folders(&root).is_empty() && Git::at(&root, &project.git_context).commit_named(commit)?.is_some())
    }
}

/// The submodules of one index, each with the whole paths of its changed files.
fn changes_below(git: &Git, index: &Index) -> Result<Vec<(PathBuf, Vec<PathBuf>)>> {
    let mut changes = Vec::new();
    for (folder, entry) in index {
        let root = git.root.join(folder);
        if let Entry::Submodule(commit) = entry
            && root.symlink_metadata().is_ok_and(|folder| folder.is_dir())
        {
            let inner = Git {
                root: root.clone(),
                ..git.with("GIT_WORK_TREE", root)
            };
            changes.push((folder.clone(), changed_files(&inner, commit)?));
        }
    }
    changes.sort();
    Ok(changes)
}

/// The changed files of one submodule. If its repository cannot be read, every file counts as changed.
fn changed_files(git: &Git, commit: &str) -> Result<Vec<PathBuf>> {
    let every_file = || files::below(&git.root).filter(|file| !file.ends_with(".git")).collect();
    let Some(repository) = JobRepository::of(git) else {
        return Ok(every_file());
    };
    let Some(index) = repository.index()? else {
        return Ok(every_file());
    };
    let staged = ["diff-index", "--cached", "--name-only", "-z", commit];
    let unstaged = [
        "ls-files",
        "-z",
        "--modified",
        "--deleted",
        "--others",
        "--exclude-standard",
    ];
    let mut changed = Vec::new();
    for listing in [&staged[..], &unstaged] {
        let Some(listed) = repository.git.run_on_untrusted(listing)? else {
            return Ok(every_file());
        };
        changed.extend(entries(&listed).map(|file| git.root.join(path(file))));
    }
    for (_, files) in changes_below(&repository.git, &index)? {
        changed.extend(files);
    }
    Ok(changed)
}
