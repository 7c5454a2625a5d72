//! git, through its command, as a supervised child. All but `remote` blocks, so actors call it through [`call`].
//!
//! An error is never an answer. A question is asked in a form that exits 0 whatever the answer is, so a git that
//! fails or dies is never read as "no".

mod by_hand;
mod contents;
mod file_diff;
mod folder;
mod history;
mod ignored_work;
mod job_branch;
mod job_repository;
mod large_files;
mod lending;
mod linked;
mod listing;
mod note;
mod pack;
mod parcel;
mod private;
mod publishing;
mod pull_requests;
mod refs;
mod remote;
mod repository;
mod staging;
mod submodules;
mod variants;
mod workspace;

use std::{
    ffi::{OsStr, OsString},
    os::unix::{ffi::OsStrExt, fs::FileExt},
    path::{Path, PathBuf},
    process::{Command, Output},
    sync::Arc,
};

use tokio_util::sync::CancellationToken;

pub use contents::ChangedFile;
pub use file_diff::FileDiff;
pub use folder::WorkFolder;
pub use ignored_work::IgnoredWishes;
pub use job_branch::BranchWork;
pub use job_repository::git_folders;
pub use lending::{NO_PUSH, Setting, settings_of};
pub use listing::{Blob, Listing};
pub use note::{Note, ProvidedFiles, Saving};
pub use private::ExtractedFile;
pub use publishing::Upstream;
pub(crate) use pull_requests::wait_in_headers;
pub use pull_requests::{PullRequest, PullRequests};
pub use remote::Remote;
pub use repository::Repository;
pub use workspace::{FreshFolder, RebasedWork, Saved, Workspace};

use super::process::{Bounds, Ended, Environment, ProcessTag, Tool};
use crate::model::{Error, ErrorCode, IoContext, Limits, Result, text};

/// Variables that would point git at another repository, as they do inside a hook.
pub const REDIRECTIONS: [&str; 7] = [
    "GIT_DIR",
    "GIT_WORK_TREE",
    "GIT_INDEX_FILE",
    "GIT_COMMON_DIR",
    "GIT_PREFIX",
    "GIT_OBJECT_DIRECTORY",
    "GIT_ALTERNATE_OBJECT_DIRECTORIES",
];

/// `merge-tree --write-tree`, which joins one job's work with another's, came with this version.
pub const OLDEST: [u32; 2] = [2, 38];

/// Over the user's configuration, for each call of ours.
const SETTINGS: [&str; 11] = [
    "core.fsmonitor=false",
    "core.hooksPath=/dev/null",
    "core.sparseCheckout=false",
    "core.splitIndex=false",
    "core.ignoreStat=false",
    "core.fsync=objects,reference",
    "index.sparse=false",
    "gc.auto=0",
    "maintenance.auto=false",
    "submodule.recurse=false",
    "status.showUntrackedFiles=normal",
];

/// Runs work that calls git on a thread of its own, so that a git that hangs holds up no sweep and no other job.
pub async fn call<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    let (done, result) = tokio::sync::oneshot::channel();
    std::thread::spawn(move || drop(done.send(std::panic::catch_unwind(std::panic::AssertUnwindSafe(work)))));
    result
        .await
        .expect("the thread always answers")
        .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

/// What git runs with, and what ends it.
#[derive(Clone)]
pub struct GitContext {
    env: Arc<Environment>,
    bounds: Bounds,
}

impl GitContext {
    /// `owner` is the folder of whoever makes the calls. Its next owner sweeps [`GitContext::mark`].
    pub fn new(env: &Arc<Environment>, limits: &Limits, owner: &Path, force_stop: &CancellationToken) -> Self {
        Self {
            env: Arc::clone(env),
            bounds: Bounds::new(limits, Self::mark(owner), force_stop),
        }
    }

    pub fn mark(owner: &Path) -> ProcessTag {
        ProcessTag::of(&owner.join("git"))
    }

    /// Once `stop` is cancelled, a call that takes longer than the grace period fails as [`ErrorCode::Stopped`].
    pub fn until(mut self, stop: &CancellationToken) -> Self {
        self.bounds.stop = stop.clone();
        self
    }

    /// See [`Bounds::is_over`].
    pub fn is_over(&self, stopped: &mut Option<std::time::Instant>) -> bool {
        self.bounds.is_over(stopped)
    }

    /// Asks until `attempt` gives something, as when it waits for a lock. A stop ends the wait.
    pub fn wait_for<T>(&self, mut attempt: impl FnMut() -> Result<Option<T>>) -> Result<T> {
        let mut stopped_at = None;
        loop {
            if let Some(found) = attempt()? {
                return Ok(found);
            }
            if self.is_over(&mut stopped_at) {
                return Err(Error::stopped());
            }
            std::thread::sleep(std::time::Duration::from_millis(2));
        }
    }
}

pub fn version(folder: &Path, git_context: &GitContext) -> Result<Vec<u32>> {
    Ok(text::version(
        Git::at(folder, git_context)
            .line(["version"])?
            .trim_start_matches("git version "),
    ))
}

/// One work tree.
#[derive(Clone)]
pub struct Git {
    pub root: PathBuf,
    git_context: GitContext,
    /// Our own variables, which say exactly which repository, tree and index are meant. A later one wins.
    pointers: Vec<(&'static str, OsString)>,
}

impl Git {
    fn at(root: &Path, git_context: &GitContext) -> Self {
        Self {
            root: root.to_owned(),
            git_context: git_context.clone(),
            pointers: Vec::new(),
        }
    }

    /// The work tree that holds the folder, if one does.
    pub fn around(folder: &Path, git_context: &GitContext) -> Option<Self> {
        Some(Self::at(root_of(folder)?, git_context))
    }

    fn with(&self, pointer: &'static str, value: impl Into<OsString>) -> Self {
        let mut git = self.clone();
        git.pointers.push((pointer, value.into()));
        git
    }

    /// For reading only: git does not write an object that it finds there, so that one would never reach the project.
    fn also_reading(&self, objects: &Path) -> Self {
        self.with(
            "GIT_ALTERNATE_OBJECT_DIRECTORIES",
            OsStr::from_bytes(&quoted(objects.as_os_str().as_bytes())),
        )
    }

    /// It runs at the root, is led to no other repository, and asks nobody for a password.
    fn program(&self, name: &str) -> Command {
        let mut program = Command::new(name);
        let inherited = self
            .git_context
            .env
            .iter()
            .filter(|(name, _)| !REDIRECTIONS.iter().any(|bad| name == bad));
        program.current_dir(&self.root).env_clear().envs(inherited);
        program.envs([("GIT_TERMINAL_PROMPT", "0"), ("GCM_INTERACTIVE", "never")]);
        program
    }

    fn command<S: AsRef<OsStr>>(&self, arguments: impl IntoIterator<Item = S>) -> Command {
        let mut git = self.program("git");
        // Looking must not take the index's lock from the user.
        git.arg("--no-optional-locks")
            .args(SETTINGS.iter().flat_map(|setting| ["-c", setting]));
        git.args(arguments).envs(self.pointers.iter().cloned());
        git
    }

    /// What the command printed, if it lived to give an exit code.
    fn output(&self, tool: impl Into<Tool>) -> Result<Output> {
        let tool = tool.into();
        let name = name_of(&tool.command);
        let failure = |code: ErrorCode, how| code.because(format!("`{name}` {how} in {}", self.root.display()));
        match self.git_context.bounds.output(tool) {
            Ok(output) if output.status.code().is_some() => Ok(output),
            Ok(output) => Err(failure(ErrorCode::Io, Ended::Exited(output.status).to_string())),
            Err(ended @ Ended::Stopped) => Err(failure(ErrorCode::Stopped, ended.to_string())),
            Err(ended @ Ended::TimedOut(_)) => Err(failure(ErrorCode::Io, format!("{ended} (limits.command)"))),
            Err(ended) => Err(failure(ErrorCode::Io, ended.to_string())),
        }
    }

    /// The command's stdout, if it succeeds.
    fn run<S: AsRef<OsStr>>(&self, arguments: impl IntoIterator<Item = S>) -> Result<Vec<u8>> {
        self.succeed(self.command(arguments))
    }

    /// The one line that the command prints.
    fn line<S: AsRef<OsStr>>(&self, arguments: impl IntoIterator<Item = S>) -> Result<String> {
        self.run(arguments).map(|output| line(&output))
    }

    /// The paths that the command prints, with `-z`.
    fn paths<C: FromIterator<PathBuf>>(&self, arguments: &[&str]) -> Result<C> {
        Ok(entries(&self.run(arguments)?).map(path).collect())
    }

    /// For what a worker may have broken: nothing, if git itself says that it cannot be read.
    fn run_on_input(&self, arguments: &[&str]) -> Result<Option<Vec<u8>>> {
        let output = self.output(self.command(arguments))?;
        match output.status.code() {
            Some(0) => Ok(Some(output.stdout)),
            Some(128) if !output.stderr.is_empty() => Ok(None),
            _ => Err(self.failure(&format!("git {}", arguments[0]), &output)),
        }
    }

    fn feed(&self, command: Command, input: &[u8]) -> Result<Vec<u8>> {
        self.succeed(with_input(command, input)?)
    }

    fn succeed(&self, tool: impl Into<Tool>) -> Result<Vec<u8>> {
        let tool = tool.into();
        let name = name_of(&tool.command);
        let output = self.output(tool)?;
        if output.status.success() {
            Ok(output.stdout)
        } else {
            Err(self.failure(&name, &output))
        }
    }

    fn failure(&self, name: &str, output: &Output) -> Error {
        let said = Some(line(&output.stderr)).filter(|said| !said.is_empty());
        let said = said.unwrap_or_else(|| format!("it {}", Ended::Exited(output.status)));
        ErrorCode::Io.because(format!("`{name}` failed in {}: {said}", self.root.display()))
    }
}

/// Through a file, so that neither side can block on a full pipe.
fn with_input(command: Command, input: &[u8]) -> Result<Tool> {
    let file = tempfile::tempfile().and_then(|file| file.write_all_at(input, 0).map(|()| file));
    Ok(Tool {
        command,
        input: Some(file.cannot("write to", &std::env::temp_dir())?),
    })
}

/// Such as `git write-tree`.
fn name_of(command: &Command) -> String {
    let mut words = command.get_args().map(OsStr::to_string_lossy);
    let verb = words.find(|word| !word.starts_with('-') && !word.contains('='));
    format!("{} {}", command.get_program().display(), verb.unwrap_or_default())
}

/// Gives every git that runs with these variables one more setting.
pub fn add_setting(variables: &mut Environment, key: &str, value: impl Into<OsString>) {
    let count = variables
        .get(OsStr::new("GIT_CONFIG_COUNT"))
        .and_then(|count| count.to_str()?.parse().ok())
        .unwrap_or(0_u32);
    variables.extend([
        (format!("GIT_CONFIG_KEY_{count}").into(), key.into()),
        (format!("GIT_CONFIG_VALUE_{count}").into(), value.into()),
        ("GIT_CONFIG_COUNT".into(), (count + 1).to_string().into()),
    ]);
}

pub fn root_of(path: &Path) -> Option<&Path> {
    path.ancestors().find(|folder| folder.join(".git").exists())
}

/// The entries of `-z` output.
fn entries(output: &[u8]) -> impl Iterator<Item = &[u8]> {
    output.split(|byte| *byte == 0).filter(|entry| !entry.is_empty())
}

/// Paths as `-z --stdin` takes them.
fn nul_separated<'a>(paths: impl IntoIterator<Item = &'a PathBuf>) -> Vec<u8> {
    paths
        .into_iter()
        .flat_map(|path| [path.as_os_str().as_bytes(), b"\0"])
        .flatten()
        .copied()
        .collect()
}

/// As git reads a value in a config file, and a path in a list of alternates.
fn quoted(text: &[u8]) -> Vec<u8> {
    let escaped = text.iter().flat_map(|byte| match byte {
        b'"' => b"\\\"",
        b'\\' => b"\\\\",
        b'\n' => b"\\n",
        other => std::slice::from_ref(other),
    });
    b"\"".iter().chain(escaped).chain(b"\"").copied().collect()
}

fn path(bytes: &[u8]) -> PathBuf {
    OsStr::from_bytes(bytes).into()
}

fn line(output: &[u8]) -> String {
    String::from_utf8_lossy(output).trim_end().to_owned()
}
