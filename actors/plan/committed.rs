//! Tells which of the project's files a queue's jobs would not find in their trees.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
};

use crate::{
    acceptance::PathPattern,
    adapters::{files::normal, git::Repository},
    model::{QueueConfig, QueueSetup, Result},
    settings::Settings,
};

/// The files of a queue's branch and of its base, and those that `queue.copy` brings. The base counts too, so that an
/// amended plan still has the job whose work removed a file.
pub(super) struct CommittedFiles {
    root: PathBuf,
    project: PathBuf,
    /// Paths from the repository's root. One may be a submodule, a link or a copied folder, with more inside it.
    files: BTreeSet<PathBuf>,
}

impl CommittedFiles {
    /// Lists the files that a queue's jobs will have. Returns `None` if neither the branch nor its base names a commit,
    /// which is reported elsewhere.
    pub(super) fn of(queue: &QueueSetup, config: &QueueConfig, settings: &Settings) -> Result<Option<Self>> {
        let repository = Repository::open(&queue.root, &settings.git())?;
        let base = repository.first_known(queue.base(config))?.map(|(_, commit)| commit);
        let commits: BTreeSet<_> = base.into_iter().chain(repository.branch(&queue.branch)?).collect();
        if commits.is_empty() {
            return Ok(None);
        }
        let mut files = BTreeSet::new();
        for commit in &commits {
            files.extend(repository.files_in(commit)?);
        }
        let project = queue.root.join(&queue.project);
        for written in &config.copy {
            for path in PathPattern::new(written.trim().trim_end_matches('/'), &project).find() {
                files.extend(path.strip_prefix(&queue.root).map(Path::to_owned));
            }
        }
        Ok(Some(Self {
            root: queue.root.clone(),
            project,
            files,
        }))
    }

    /// Whether this path, relative to the project, lies under the repository's root and yet is missing from a job's
    /// tree.
    pub(super) fn lacks(&self, path: &str) -> bool {
        let whole = normal(&self.project.join(path));
        let Ok(path) = whole.strip_prefix(&self.root) else {
            return false;
        };
        let next = self.files.range(path.to_owned()..).next();
        let holds_a_file = next.is_some_and(|file| file.starts_with(path));
        !holds_a_file && !path.ancestors().any(|folder| self.files.contains(folder))
    }
}
