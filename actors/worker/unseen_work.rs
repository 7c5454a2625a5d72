//! Looks for work that git does not see, before a job is said to have done nothing.

use std::{collections::BTreeSet, path::PathBuf};

use super::AttemptSpec;
use crate::{
    acceptance::{SLACK_MS, paths_named, required_files},
    adapters::{
        files,
        git::{Git, changed_at},
    },
    model::Result,
};

/// Whether a file that git ignores, or that lies outside it, has changed since the job began: one that the job's tools
/// wrote, or that its contract names. Any other may be a cache that reading or testing has filled. Blocks.
pub(super) fn has_unseen_work(spec: &AttemptSpec, git: Option<&Git>, written: BTreeSet<PathBuf>) -> Result<bool> {
    let named = spec.contract.commands.iter().flat_map(|command| paths_named(command));
    let named = named.map(|path| files::normal(&spec.cwd.join(path)));
    let required = required_files(&spec.contract, None, &spec.cwd).into_iter().flatten();
    let folders = spec.contract.required_paths.iter().map(|entry| files::normal(&spec.cwd.join(entry.path.trim())));
    let is_new = |path: &PathBuf, is_required: bool| {
        let file = path.symlink_metadata().ok().filter(|file| is_required || file.is_file());
        file.is_some_and(|file| changed_at(&file) >= spec.judging.began - SLACK_MS)
    };
    let required = required.chain(folders.filter(|folder| *folder != spec.cwd)).filter(|path| is_new(path, true));
    for path in written.into_iter().chain(named).filter(|path| is_new(path, false)).chain(required) {
        if path.is_dir() || git.filter(|git| git.holds(&path)).map_or(Ok(true), |git| git.ignores(&path))? {
            return Ok(true);
        }
    }
    Ok(false)
}
