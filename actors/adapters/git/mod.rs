//! git, through its command. Everything here blocks, so actors call it off their thread.

mod tree;

use std::{
    ffi::OsStr,
    os::unix::{ffi::OsStrExt, process::CommandExt},
    path::{Path, PathBuf},
    process::{Command, Output, Stdio},
    sync::Arc,
};

pub(crate) use tree::{Change, Snapshot};

use super::process::Environment;
use crate::model::{ErrorCode, IoContext, Result};

/// Variables that would point git at another repository, as they do inside a hook.
const REDIRECTIONS: [&str; 5] = ["GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_PREFIX"];

/// One work tree.
#[derive(Clone)]
pub(crate) struct Git {
    pub root: PathBuf,
    env: Arc<Environment>,
}

impl Git {
    /// The work tree that holds the folder, if one does.
    pub(crate) fn around(folder: &Path, env: &Arc<Environment>) -> Option<Self> {
        Some(Self { root: root_of(folder)?.to_owned(), env: Arc::clone(env) })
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
        git.args(["--no-optional-locks", "-c", "core.fsmonitor=false", "-c", "core.hooksPath=/dev/null"])
            .args(arguments);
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
