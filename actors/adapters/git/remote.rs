//! Refs on another repository. The network can take any time, so nothing here blocks, and dropping a call ends it.

use std::{
    fs::File,
    io::{Read, Seek},
    sync::Arc,
    time::Duration,
};

use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

use super::{Repository, call, line};
use crate::{
    model::{ErrorCode, IoContext, Result, Span, text::one_line},
    process::{Child, Grace, Launcher},
};

const LONGEST_TRANSFER: Span = Span(Duration::from_secs(600));
const GRACE: Duration = Duration::from_secs(2);
/// Below the ten connections at which sshd begins to refuse new ones.
const AT_ONCE: usize = 8;

#[derive(Clone)]
pub struct Remote {
    pub repository: Repository,
    /// A remote's name, or a URL.
    name: String,
    turns: Arc<Semaphore>,
}

/// A git that is given time to remove its lock files if no one waits for it any more.
struct Transfer(Option<Child>);

impl Drop for Transfer {
    fn drop(&mut self) {
        if let Some(mut child) = self.0.take().filter(Child::is_running) {
            tokio::spawn(async move { child.stop().await });
        }
    }
}

impl Remote {
    pub fn new(repository: Repository, name: &str) -> Self {
        Self {
            repository,
            name: name.to_owned(),
            turns: Arc::new(Semaphore::new(AT_ONCE)),
        }
    }

    /// Each ref that matches, with its commit.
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

    /// Sets each ref to its commit. An empty one deletes it.
    pub async fn set(&self, refs: &[(String, String)]) -> Result<()> {
        self.push("--force", refs).await
    }

    /// Only if the ref still stands at `from`.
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

    /// Gets the LFS objects in the trees of these commits.
    pub async fn fetch_large_files(&self, commits: String) -> Result<()> {
        self.move_large_files("fetch LFS files from", "fetch", commits).await
    }

    async fn move_large_files(&self, verb: &str, command: &str, commits: String) -> Result<()> {
        let repository = self.repository.clone();
        let commits = call(move || with_large_files(&repository, &commits)).await?;
        if commits.is_empty() {
            Ok(())
        } else {
            self.run(verb, &["lfs", command], &commits).await.map(drop)
        }
    }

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

    async fn run(&self, verb: &str, command: &[&str], refs: &[String]) -> Result<String> {
        let (_turn, git) = (self.turns.acquire().await, &self.repository.git);
        let git_command = git.command(
            command
                .iter()
                .copied()
                .chain(["--", &self.name])
                .chain(refs.iter().map(String::as_str)),
        );
        let words: Vec<_> = [git_command.get_program()]
            .into_iter()
            .chain(git_command.get_args())
            .map(Into::into)
            .collect();
        let env = git_command
            .get_envs()
            .filter_map(|(name, value)| Some((name.into(), value?.into())));
        let grace = Grace {
            period: GRACE,
            force_stop: CancellationToken::new(),
        };
        let launcher = Launcher::plain(
            git.root.clone(),
            env.collect(),
            git.git_context.bounds.mark.clone(),
            grace,
        );
        let ran = async {
            let (stdout, stderr) = (tempfile::tempfile()?, tempfile::tempfile()?);
            let streams = [File::open("/dev/null")?, stdout.try_clone()?, stderr.try_clone()?];
            let child = launcher.spawn(&words, streams.map(Into::into)).await?;
            let mut transfer = Transfer(None);
            let status = tokio::time::timeout(LONGEST_TRANSFER.0, transfer.0.insert(child).wait()).await;
            Ok(match status {
                Ok(status) => {
                    if status?.success() {
                        Ok(text_of(stdout)?)
                    } else {
                        Err(text_of(stderr)?)
                    }
                }
                Err(_) => Err(format!("it took longer than {LONGEST_TRANSFER}")),
            })
        };
        ran.await.cannot("run git in", &git.root)?.map_err(|said| {
            ErrorCode::Io.because(format!(
                "cannot {verb} temporal.gitRemote ({}): {}",
                self.name,
                one_line(&said, 600)
            ))
        })
    }
}

/// Those of the commits that keep files in LFS. None where LFS is not set up, since git then treats pointers as files.
fn with_large_files(Repository { git, .. }: &Repository, commits: &str) -> Result<Vec<String>> {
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

fn text_of(mut file: File) -> std::io::Result<String> {
    let mut bytes = Vec::new();
    file.rewind()
        .and_then(|()| file.read_to_end(&mut bytes))
        .map(|_| line(&bytes))
}
