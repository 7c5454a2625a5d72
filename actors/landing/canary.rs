//! Finds out whether a queue's checks read a job's work, by running them with its files spoiled.

use std::path::{Path, PathBuf};

use tokio_util::sync::CancellationToken;

use super::{
    messages::JobWork,
    suite::{Suite, Trial},
};
use crate::{
    acceptance::is_test,
    adapters::git,
    model::{CanaryResult, Check, Result, text::some_of},
};

/// Each becomes a rule of the sandbox.
const MOST_SPOILED: usize = 50;
/// With one of these spoiled a tool fails at its start, whichever copy of the code it would have gone on to read.
const MANIFESTS: [&str; 17] = [
    "pyproject.toml",
    "setup.py",
    "setup.cfg",
    "tox.ini",
    "pytest.ini",
    "requirements.txt",
    "uv.lock",
    "package.json",
    "package-lock.json",
    "tsconfig.json",
    "Cargo.toml",
    "Cargo.lock",
    "go.mod",
    "go.sum",
    "Makefile",
    ".gitignore",
    ".gitattributes",
];

/// The files that were there before the job's commit, and that it changes or deletes.
pub(super) async fn files_to_spoil(suite: &Suite, commit: &str) -> Result<Vec<PathBuf>> {
    let (repository, commit) = (suite.repository().clone(), commit.to_owned());
    let changed = git::call(move || repository.changed_files(&format!("{commit}^"), &commit)).await?;
    let is_a_manifest = |path: &Path| MANIFESTS.iter().any(|name| path.ends_with(name));
    let files = changed.into_iter().filter(|file| file.before.is_some()).map(|file| file.path);
    Ok(files.filter(|path| !is_test(path) && !is_a_manifest(path)).take(MOST_SPOILED).collect())
}

/// The checks have passed on the commit. Nothing, if it was stopped.
pub(super) async fn try_spoiled(
    suite: &Suite,
    (commit, candidate, files): (&str, &JobWork, &[PathBuf]),
    stop: &CancellationToken,
    doing: impl Fn(&str),
) -> Result<Option<CanaryResult>> {
    let run = async |hidden: Option<&[PathBuf]>| {
        let trial = Trial { spoiled: files.to_vec(), hidden: hidden.map(users_copies), job: Some(candidate.clone()) };
        suite.run(commit, trial, stop, |command| doing(&format!("canary: {command}"))).await
    };
    let named = some_of(files.iter().map(|file| file.display()));
    let Some(spoiled) = run(None).await? else { return Ok(None) };
    let passing = spoiled.iter().filter(|check| check.passed && check.key != "queue.setup").count();
    let otherwise =
        if spoiled.iter().all(|check| check.passed) { CanaryResult::Unread(named.clone()) } else { CanaryResult::Read };
    if passing == 0 || !suite.can_hide().await {
        return Ok(Some(otherwise));
    }
    // A command that still passes reads other copies of the files, or none. Only the first kind minds their absence.
    let Some(without) = run(Some(files)).await? else { return Ok(None) };
    if first_to_mind(&spoiled, &without).is_none() {
        return Ok(Some(otherwise));
    }
    // It may be the sandbox that it minds, or it may fail by chance.
    let Some(with) = run(Some(&[])).await? else { return Ok(None) };
    let blind =
        first_to_mind(&with, &without).and_then(|check| Some(check.detail.rsplit_once('`')?.0.to_owned() + "`"));
    Ok(Some(blind.map_or(otherwise, |command| CanaryResult::Blind { command, files: named })))
}

fn first_to_mind<'a>(with: &'a [Check], without: &[Check]) -> Option<&'a Check> {
    with.iter().zip(without).find(|(with, without)| with.passed && !without.passed).map(|(with, _)| with)
}

/// From the root. Python takes a compiled copy without opening the source.
fn users_copies(files: &[PathBuf]) -> Vec<PathBuf> {
    let compiled = |file: &PathBuf| {
        let stem = file.file_stem().filter(|_| file.extension().is_some_and(|extension| extension == "py"))?;
        Some(file.with_file_name("__pycache__").join(format!("{}.*", stem.to_string_lossy())))
    };
    files.iter().cloned().chain(files.iter().filter_map(compiled)).collect()
}
