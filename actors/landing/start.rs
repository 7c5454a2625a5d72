//! Makes a queue's branch ours, and finds out what its checks fail before any job builds on it.

use std::{fs, path::PathBuf};

use tokio_util::sync::CancellationToken;

use super::{
    blame::retry,
    suite::{Suite, SuiteRequest},
    suite_run::SuiteRun,
};
use crate::{
    adapters::{
        artifacts::StateDir,
        git::{self, OLDEST as OLDEST_GIT, Repository},
        lock::Lock,
        store::Store,
    },
    findings::KnownFailures,
    model::{
        BatchId, Check, Error, ErrorCode, IoContext, QueueConfig, QueueSetup, Result,
        text::{digest, some_of},
    },
    tree::remove_shared,
};

fn refusal(message: String) -> Error {
    ErrorCode::Preflight.because(message)
}

/// Claims the queue's branch for this batch. The lock keeps other running batches off the branch. The name in its file
/// does the same for an unfinished batch that is not running.
pub(crate) fn claim(repository: &Repository, setup: &QueueSetup, state: &StateDir, batch: &BatchId) -> Result<Lock> {
    let branch = &setup.branch;
    if repository.version()?[..] < OLDEST_GIT[..] {
        return Err(refusal(format!(
            "a queue needs git {}.{} or later",
            OLDEST_GIT[0], OLDEST_GIT[1]
        )));
    }
    if !repository.is_branch_name(branch)? {
        return Err(refusal(format!(
            "queue.branch: git does not take `{branch}` as a branch's name"
        )));
    }
    let path = repository.lock_path(&format!("branch-{:016x}", digest(branch)))?;
    let lock = Lock::take(&path)?;
    let owner = fs::read(&path)
        .ok()
        .and_then(|text| serde_json::from_slice::<(PathBuf, BatchId)>(&text).ok());
    let unfinished = |(dir, other): &(PathBuf, BatchId)| {
        other != batch
            && Store::at(StateDir(dir.clone()))
                .batch(other)
                .is_ok_and(|other| !other.status.status.has_ended())
    };
    match (lock, owner) {
        (Some(lock), owner) if !owner.as_ref().is_some_and(unfinished) => {
            fs::write(&path, serde_json::json!((&state.0, batch)).to_string()).cannot("write", &path)?;
            Ok(lock)
        }
        (_, owner) => {
            let other = owner.map_or_else(String::new, |(_, other)| other.to_string());
            let mend = format!(
                "finish that one, give it up with `pi-actors clean --force --batch {other}`, or set another queue.branch"
            );
            Err(ErrorCode::Owned.because(format!(
                "the branch {branch} belongs to the unfinished batch {other}; {mend}"
            )))
        }
    }
}

/// Fails if the queue's branch is checked out anywhere. Moving a branch under someone's checkout would make their files
/// look like the undoing of every job.
pub(super) fn refuse_if_checked_out(repository: &Repository, setup: &QueueSetup) -> Result<()> {
    match repository
        .checkouts()?
        .into_iter()
        .find(|(branch, _)| *branch == setup.branch)
    {
        Some((branch, folder)) => Err(refusal(format!(
            "the branch {branch} is checked out in {}; switch that checkout to another branch",
            folder.display()
        ))),
        None => Ok(()),
    }
}

/// How a queue's branch stands before its first job.
pub(crate) struct Baseline {
    pub commit: String,
    pub warnings: Vec<String>,
    /// What the queue's checks already fail on that commit.
    pub known: KnownFailures,
    /// Whether the branch was there before.
    pub is_an_old_branch: bool,
}

/// Checks the commit that the queue starts from, and makes the branch if it is new.
pub(crate) async fn baseline(suite: &Suite, stop: &CancellationToken) -> Result<Baseline> {
    let suite = suite.until(stop);
    suite.sweep().await;
    let suite_for_git = suite.clone();
    let StartingPoint {
        commit,
        has_the_branch,
        warnings,
    } = git::call(move || find_the_start(&suite_for_git)).await?;
    let known = read_the_base(&suite, &commit, stop).await;
    git::call(move || {
        let known = known.and_then(|known| {
            suite.store_knowledge(&known)?;
            if !has_the_branch {
                suite.repository().create_branch(&suite.setup.branch, &commit)?;
            }
            Ok(known)
        });
        if known.is_err() {
            suite.remove_trees();
        }
        known.map(|known| Baseline {
            commit,
            warnings,
            known,
            is_an_old_branch: has_the_branch,
        })
    })
    .await
}

/// The commit that the queue would start from, and what its checks fail there. It makes no branch.
pub(super) async fn read_the_start(suite: &Suite, stop: &CancellationToken) -> Result<(String, KnownFailures)> {
    suite.sweep().await;
    let suite_for_git = suite.until(stop);
    let commit = git::call(move || find_the_start(&suite_for_git)).await?.commit;
    let known = read_the_base(suite, &commit, stop).await?;
    Ok((commit, known))
}

impl Suite {
    /// Tidies up after checks that no batch follows. Blocks.
    pub(super) fn remove_trees(&self) {
        let _ = self.tree.work.remove();
        let _ = remove_shared(&self.tree.place, self.repository(), &self.executor.state);
    }
}

/// Runs the checks on the commit that the queue starts from, and returns what they fail. A failure that cannot be read
/// is an error, since no later failure could be told from it.
async fn read_the_base(suite: &Suite, commit: &str, stop: &CancellationToken) -> Result<KnownFailures> {
    let QueueConfig {
        prepare, setup, checks, ..
    } = &suite.config;
    let mut known = KnownFailures::default();
    if prepare.is_empty() && setup.is_empty() && checks.is_empty() {
        return Ok(known);
    }
    let learning = SuiteRequest {
        learns: true,
        ..SuiteRequest::default()
    };
    let doing = |command: &str| tracing::info!(command, "checking the baseline");
    let run = async || {
        let run = suite.run(commit, &learning, stop, &doing).await?;
        run.map(SuiteRun::with_its_failure).ok_or_else(Error::stopped)
    };
    let (mut first, failure) = retry(run().await?, &mut known.flaky, suite.runs_if_unread(), run).await?;
    if let Some(Check {
        key, detail, output, ..
    }) = failure.map(|failure| failure.run.check)
    {
        return Err(refusal(format!(
            "the baseline fails in a way that names no test and no finding, so no work could land: {key}: {detail}\n{output}"
        )));
    }
    // A test that only happened to fail would be known, and any job could then break it.
    if first.checks.iter().any(|run| run.reading.faults.have_a_test()) {
        let (second, _) = run().await?;
        for (earlier, later) in first.checks.iter_mut().zip(second.checks) {
            let gone = earlier.reading.faults.beyond(&later.reading.faults);
            let new = later.reading.faults.beyond(&earlier.reading.faults);
            known
                .flaky
                .extend(gone.iter().chain(new.iter()).map(ToString::to_string));
            if new.is_empty() {
                earlier.reading = later.reading;
            }
        }
    }
    first.teach(&mut known, commit);
    Ok(known)
}

/// The commit that a queue starts from.
struct StartingPoint {
    commit: String,
    /// Whether the repository has the queue's branch already.
    has_the_branch: bool,
    warnings: Vec<String>,
}

/// Finds the commit that the queue starts from. Blocks.
fn find_the_start(suite: &Suite) -> Result<StartingPoint> {
    let repository = suite.repository();
    let Suite { setup, config, .. } = suite;
    refuse_if_checked_out(repository, setup)?;
    let existing = repository.branch(&setup.branch)?;
    let no_base = || {
        refusal(format!(
            "queue.base: `{}` names no commit; commit something first, or mend the name",
            config.base
        ))
    };
    let start = match &existing {
        Some(tip) => tip.clone(),
        None => repository.commit_named(config.base.trim())?.ok_or_else(no_base)?,
    };
    for file in &setup.copied {
        if repository.tracks(&start, file)? {
            return Err(refusal(format!(
                "queue.copy: git tracks {}, and `copy` is for untracked files; remove it from the list",
                file.display()
            )));
        }
    }
    let mut uncommitted = repository.uncommitted()?;
    uncommitted.retain(|file| !setup.copied.iter().any(|copied| file.starts_with(copied)));
    let mut warnings = Vec::new();
    if !uncommitted.is_empty() {
        warnings.push(format!(
            "uncommitted changes are not included in the jobs' trees: {}",
            some_of(uncommitted.iter().map(|file| file.display()))
        ));
    }
    Ok(StartingPoint {
        commit: start,
        has_the_branch: existing.is_some(),
        warnings,
    })
}
