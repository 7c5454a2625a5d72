//! git, through its command. All but `remote` blocks, so actors call it off their thread.

#[cfg(feature = "temporal")]
mod parcel;
#[cfg(feature = "temporal")]
mod remote;
mod repository;
mod tree;
mod workspace;
mod worktree;

use std::{
    ffi::OsStr,
    os::unix::{ffi::OsStrExt, fs::FileExt, process::CommandExt},
    path::{Path, PathBuf},
    process::{Command, Output, Stdio},
    sync::Arc,
};

#[cfg(feature = "temporal")]
pub(crate) use remote::Remote;
pub(crate) use repository::Repository;
pub(crate) use tree::{Change, Snapshot};
pub(crate) use workspace::{Saved, Workspace};
pub(crate) use worktree::Worktree;

use super::process::Environment;
use crate::model::{ErrorCode, IoContext, Result, text};

/// Variables that would point git at another repository, as they do inside a hook.
pub(crate) const REDIRECTIONS: [&str; 5] =
    ["GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_PREFIX"];

/// `merge-tree --write-tree`, which a queue needs, came with this version.
pub(crate) const OLDEST: [u32; 2] = [2, 38];

pub(crate) fn version(folder: &Path, env: &Arc<Environment>) -> Result<Vec<u32>> {
    let git = Git { root: folder.to_owned(), env: Arc::clone(env), pointers: Vec::new() };
    Ok(text::version(git.line(["version"])?.trim_start_matches("git version ")))
}

/// One work tree.
#[derive(Clone)]
pub(crate) struct Git {
    pub root: PathBuf,
    env: Arc<Environment>,
    /// Our own variables, which say exactly which repository, tree and index are meant.
    pointers: Vec<(&'static str, PathBuf)>,
}

impl Git {
    /// The work tree that holds the folder, if one does.
    pub(crate) fn around(folder: &Path, env: &Arc<Environment>) -> Option<Self> {
        Some(Self { root: root_of(folder)?.to_owned(), env: Arc::clone(env), pointers: Vec::new() })
    }

    /// Whether the path is in this work tree, and not in another one inside it.
    pub(crate) fn holds(&self, path: &Path) -> bool {
        root_of(path) == Some(&self.root)
    }

    fn command<S: AsRef<OsStr>>(&self, arguments: impl IntoIterator<Item = S>) -> Command {
        let mut git = Command::new("git");
        git.current_dir(&self.root)
            .env_clear()
            .envs(self.env.iter().filter(|(name, _)| !REDIRECTIONS.iter().any(|bad| name == bad)));
        // Looking must not take the index's lock from a worker, nor run what a worker put in the configuration.
        git.args(["--no-optional-locks", "-c", "core.fsmonitor=false", "-c", "core.hooksPath=/dev/null"]);
        for setting in [
            "core.sparseCheckout=false",
            "core.splitIndex=false",
            "core.fsync=objects,reference",
            "gc.auto=0",
            "submodule.recurse=false",
        ] {
            git.args(["-c", setting]);
        }
        git.args(arguments).envs(self.pointers.iter().cloned());
        // Its own group, so that Ctrl-C stops us in order and not git halfway.
        git.stdin(Stdio::null()).process_group(0);
        git
    }

    fn output(&self, mut command: Command) -> Result<Output> {
        command.output().cannot("run git in", &self.root)
    }

    /// The command's stdout, if it succeeds.
    fn run<S: AsRef<OsStr>>(&self, arguments: impl IntoIterator<Item = S>) -> Result<Vec<u8>> {
        self.succeed(self.command(arguments))
    }

    /// The one line that the command prints.
    fn line<S: AsRef<OsStr>>(&self, arguments: impl IntoIterator<Item = S>) -> Result<String> {
        self.run(arguments).map(|output| line(&output))
    }

    /// Through a file, so that neither side can block on a full pipe.
    fn feed(&self, mut command: Command, input: &[u8]) -> Result<Vec<u8>> {
        let file = tempfile::tempfile().and_then(|file| file.write_all_at(input, 0).map(|()| file));
        command.stdin(file.cannot("write to", &std::env::temp_dir())?);
        self.succeed(command)
    }

    fn succeed(&self, command: Command) -> Result<Vec<u8>> {
        let output = self.output(command)?;
        if output.status.success() {
            return Ok(output.stdout);
        }
        let said = String::from_utf8_lossy(&output.stderr);
        Err(ErrorCode::Io.because(format!("git failed in {}: {}", self.root.display(), said.trim())))
    }
}

fn root_of(path: &Path) -> Option<&Path> {
    path.ancestors().find(|folder| folder.join(".git").exists())
}

/// The entries of `-z` output.
fn entries(output: &[u8]) -> impl Iterator<Item = &[u8]> {
    output.split(|byte| *byte == 0).filter(|entry| !entry.is_empty())
}

fn path(bytes: &[u8]) -> PathBuf {
    OsStr::from_bytes(bytes).into()
}

fn line(output: &[u8]) -> String {
    String::from_utf8_lossy(output).trim_end().to_owned()
}
