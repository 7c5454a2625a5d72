//! Finds out whether a plain batch's jobs get trees of their own, and which checkouts those are copies of.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
};

use super::queue::folder_for_jobs;
use crate::{
    adapters::{
        files,
        git::{Git, git_folders, root_of},
    },
    model::{Config, JobSpec, PlainSetup, Result},
    settings::Settings,
};

/// Whether `sandbox.write` opens the project's own git folder. Only a job that works in the checkout can use that.
pub(super) fn opens_the_git_folder(settings: &Settings, config: &Config) -> bool {
    let mut folders = git_folders(root_of(&settings.project).unwrap_or(&settings.project));
    folders.push(settings.project.join(".git"));
    let opened = config
        .sandbox
        .write
        .iter()
        .filter_map(|written| settings.path_with_variable(written.trim()));
    opened
        .map(|path| files::real(&path))
        .any(|path| folders.iter().any(|folder| path.starts_with(folder)))
}

/// Works out which checkouts a plain batch's trees are copied from. A job's folder that git ignores counts as a
/// checkout of its own, since what a job does to ignored files would stay in its tree.
pub(super) fn locate(settings: &Settings, config: &Config, jobs: &[JobSpec]) -> Result<PlainSetup> {
    let mut root = settings.checkout_for(&settings.project);
    if !ignored_among(&root, [settings.project.as_path()], settings)?.is_empty() {
        root.clone_from(&settings.project);
    }
    let folders: BTreeSet<&Path> = jobs.iter().map(|job| job.cwd.as_path()).collect();
    let (inside, outside): (Vec<&Path>, Vec<&Path>) = folders.into_iter().partition(|cwd| cwd.starts_with(&root));
    let mut other_roots: BTreeSet<PathBuf> = outside.into_iter().map(|cwd| settings.checkout_for(cwd)).collect();
    for cwd in ignored_among(&root, inside, settings)? {
        let nested = root_of(&cwd).filter(|nested| *nested != root);
        other_roots.insert(nested.unwrap_or(&cwd).to_owned());
    }
    let other_roots = other_roots.into_iter().collect();
    Ok(PlainSetup {
        root,
        other_roots,
        worktree_dir: folder_for_jobs(settings, config),
    })
}

/// The folders among these that the repository at `root` ignores. There are none if `root` is no repository's root.
fn ignored_among<'a>(
    root: &Path,
    folders: impl IntoIterator<Item = &'a Path>,
    settings: &Settings,
) -> Result<Vec<PathBuf>> {
    let below: Vec<&Path> = folders.into_iter().filter(|folder| *folder != root).collect();
    let Some(git) = Git::around(root, &settings.git()).filter(|git| git.root == root && !below.is_empty()) else {
        return Ok(Vec::new());
    };
    let ignored = git.listing(None)?.ignored;
    let is_ignored = |folder: &&Path| {
        folder
            .strip_prefix(root)
            .is_ok_and(|relative| files::is_within(relative, &ignored))
    };
    Ok(below.into_iter().filter(is_ignored).map(Path::to_owned).collect())
}
