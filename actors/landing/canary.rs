//! Finds out whether a queue's checks read a job's work, by running them with its files spoiled.

use std::path::{Path, PathBuf};

use tokio_util::sync::CancellationToken;

use super::suite::{Suite, SuiteRequest};
use crate::{
    acceptance::is_test,
    adapters::git,
    model::{CanaryResult, Error, Result, text::some_of},
};

/// The most files that one canary spoils.
const MOST_SPOILED: usize = 50;
/// The files that a canary never spoils. With one of these spoiled a tool fails at its start, whichever copy of the
/// code it would have gone on to read.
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

/// Lists the files for a canary to spoil: those that the job's commit changes or deletes, except tests and manifests.
pub(super) async fn files_to_spoil(suite: &Suite, commit: &str) -> Result<Vec<PathBuf>> {
    let repository = suite.repository().clone();
    let commit = commit.to_owned();
    let changed = git::call(move || repository.changed_files(&format!("{commit}^"), &commit)).await?;
    let is_a_manifest = |path: &Path| MANIFESTS.iter().any(|name| path.ends_with(name));
    let files = changed
        .into_iter()
        .filter(|file| file.before.is_some())
        .map(|file| file.path);
    Ok(files
        .filter(|path| !is_test(path) && !is_a_manifest(path))
        .take(MOST_SPOILED)
        .collect())
}

/// Runs checks that have passed on the commit once more, with the request's files spoiled. If they still pass, they do
/// not read those files.
pub(super) async fn try_spoiled(
    suite: &Suite,
    commit: &str,
    request: &SuiteRequest,
    stop: &CancellationToken,
    doing: &dyn Fn(&str),
) -> Result<CanaryResult> {
    let run = suite
        .run(commit, request, stop, doing)
        .await?
        .ok_or_else(Error::stopped)?;
    Ok(match run.failure {
        None => CanaryResult::Unread(some_of(request.spoiled.iter().map(|file| file.display()))),
        Some(_) => CanaryResult::Read,
    })
}
