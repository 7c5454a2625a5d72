//! Refs on another repository. The network can take any time, so nothing here blocks, and dropping a call ends it.

use std::{sync::Arc, time::Duration};

use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

use super::{Repository, call, line};
use crate::{
    model::{ErrorCode, IoContext, Result, Span, text::one_line},
    process::{Ended, Grace, ToolLimits},
};

const LONGEST_TRANSFER: Span = Span(Duration::from_secs(600));
/// The time from SIGTERM to SIGKILL for a transfer that is ended.
const KILL_AFTER: Duration = Duration::from_secs(2);
/// The most transfers at a time. It is below the ten connections at which sshd begins to refuse new ones.
const MOST_TRANSFERS: usize = 8;

/// Another repository, through which work reaches other hosts.
#[derive(Clone)]
pub struct Remote {
    pub repository: Repository,
    /// A remote's name, or a URL.
    name: String,
    transfer_permits: Arc<Semaphore>,
}

impl Remote {
    pub fn new(repository: Repository, name: &str) -> Self {
        Self {
            repository,
            name: name.to_owned(),
            transfer_permits: Arc::new(Semaphore::new(MOST_TRANSFERS)),
        }
    }

    /// Lists each ref that matches, with its commit.
    pub async fn list(&self, pattern: &str) -> Result<Vec<(String, String)>> {
        let listed = self.run("list", &["ls-remote"], &[pattern.to_owned()]).await?;
        let entry = |entry: &str| {
            entry
                .split_once('\t')
                .map(|(commit, name)| (name.to_owned(), commit.to_owned()))
        };
        Ok(listed.lines().filter_map(entry).collect())
    }

    /// Copies the refs under one folder of theirs into one of ours. It is no error if there are none.
    pub async fn fetch(&self, theirs: &str, ours: &str) -> Result<()> {
        let fetch = [
            "fetch",
            "--quiet",
            "--no-tags",
            "--no-prune",
            "--no-write-fetch-head",
            "--no-recurse-submodules",
            "--no-auto-maintenance",
            "--refmap=",
        ];
        self.run("fetch from", &fetch, &[format!("+{theirs}*:{ours}*")])
            .await
            .map(drop)
    }

    /// Sets each ref to its commit, from pairs of a name and a commit. An empty string for the commit deletes the ref.
    pub async fn set(&self, refs: &[(String, String)]) -> Result<()> {
        self.push("--force", refs).await
    }

    /// Moves a ref to `to`, provided that it still stands at `from`.
    pub async fn advance(&self, name: &str, from: &str, to: &str) -> Result<()> {
        self.push(
            &format!("--force-with-lease={name}:{from}"),
            &[(name.to_owned(), to.to_owned())],
        )
        .await
    }

    /// Sends the LFS objects of the work that a parcel carries. Our pushes run no hook, so nothing else would.
    pub async fn send_large_files(&self, parcel: &str) -> Result<()> {
        self.move_large_files("send LFS files to", "push", format!("{parcel}^@"))
            .await
    }

    /// Gets the LFS objects in the trees of some commits. `commits` is one revision for `git rev-parse`, such as `X^@`.
    pub async fn fetch_large_files(&self, commits: String) -> Result<()> {
        self.move_large_files("fetch LFS files from", "fetch", commits).await
    }

    /// Runs `git lfs COMMAND` for the commits that keep files in LFS. `verb` names the action in an error.
    async fn move_large_files(&self, verb: &str, command: &str, commits: String) -> Result<()> {
        let repository = self.repository.clone();
        let commits = call(move || with_large_files(&repository, &commits)).await?;
        if commits.is_empty() {
            Ok(())
        } else {
            self.run(verb, &["lfs", command], &commits).await.map(drop)
        }
    }

    /// Pushes each commit to its ref. `how` is the option that says when a ref may be overwritten.
    async fn push(&self, how: &str, refs: &[(String, String)]) -> Result<()> {
        let push = [
            "push",
            "--quiet",
            "--no-verify",
            "--no-follow-tags",
            "--no-signed",
            "--recurse-submodules=no",
            how,
        ];
        let refs: Vec<_> = refs.iter().map(|(name, commit)| format!("{commit}:{name}")).collect();
        self.run("push to", &push, &refs).await.map(drop)
    }

    /// Runs a git command on the remote, and returns its stdout. `verb` names the action in an error.
    async fn run(&self, verb: &str, command: &[&str], refs: &[String]) -> Result<String> {
        let _permit = self.transfer_permits.acquire().await;
        let git = &self.repository.git;
        let mut transfer = git.command(command);
        transfer.args(["--", &self.name]).args(refs);
        // No stop ends a transfer. Its caller does that, by dropping it.
        let tool_limits = ToolLimits {
            limit: LONGEST_TRANSFER.0,
            stop: CancellationToken::new(),
            grace: Grace {
                period: Duration::ZERO,
                force_stop: CancellationToken::new(),
            },
            kill_after: KILL_AFTER,
            tag: git.git_context.tool_limits.tag.clone(),
        };
        let why = match tool_limits.output_async(transfer.into()).await {
            Ok(output) if output.status.success() => return Ok(line(&output.stdout)),
            Ok(output) => line(&output.stderr),
            Err(Ended::NotStarted(cause)) => return Err(cause).cannot("run git in", &git.root),
            Err(_) => format!("it took longer than {LONGEST_TRANSFER}"),
        };
        let why = one_line(&why, 600);
        Err(ErrorCode::Io.because(format!("cannot {verb} temporal.gitRemote ({}): {why}", self.name)))
    }
}

/// The commits among these that keep files in LFS. There are none where LFS is not set up, since git then treats
/// pointers as files.
fn with_large_files(repository: &Repository, commits: &str) -> Result<Vec<String>> {
    let git = &repository.git;
    let mut found = Vec::new();
    if git.line(["config", "--default=", "filter.lfs.clean"])?.is_empty() {
        return Ok(found);
    }
    for commit in git.line(["rev-parse", commits])?.lines() {
        let output = git.output(git.command([
            "grep",
            "-q",
            "-F",
            "filter=lfs",
            commit,
            "--",
            ":(top,glob)**/.gitattributes",
        ]))?;
        match output.status.code() {
            Some(0) => found.push(commit.to_owned()),
            Some(1) => {}
            _ => return Err(git.failure("grep", &output)),
        }
    }
    Ok(found)
}
