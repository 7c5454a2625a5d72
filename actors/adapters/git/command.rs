//! Runs one git command in a work tree, and turns its failure into an error.

use std::{
    ffi::{OsStr, OsString},
    os::unix::{ffi::OsStrExt, fs::FileExt},
    path::{Path, PathBuf},
    process::{Command, Output},
};

use super::{GitContext, entries, line, path, quoted};
use crate::{
    model::{Error, ErrorCode, IoContext, Result, text},
    process::{Ended, Environment, Tool},
};

/// The variables that would point git at another repository, as they do inside a hook.
pub const REDIRECTIONS: [&str; 7] = [
    "GIT_DIR",
    "GIT_WORK_TREE",
    "GIT_INDEX_FILE",
    "GIT_COMMON_DIR",
    "GIT_PREFIX",
    "GIT_OBJECT_DIRECTORY",
    "GIT_ALTERNATE_OBJECT_DIRECTORIES",
];

/// The oldest version of git that works. It brought `merge-tree --write-tree`, which joins one job's work with
/// another's.
pub const OLDEST: [u32; 2] = [2, 38];

/// The settings that override the user's in each call of ours.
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

/// Runs git in one work tree.
#[derive(Clone)]
pub struct Git {
    pub root: PathBuf,
    pub(super) git_context: GitContext,
    /// Our own variables, which say exactly which repository, tree and index are meant. A later one wins.
    pub(super) variables: Vec<(&'static str, OsString)>,
}

impl Git {
    pub(super) fn at(root: &Path, git_context: &GitContext) -> Self {
        Self {
            root: root.to_owned(),
            git_context: git_context.clone(),
            variables: Vec::new(),
        }
    }

    /// The work tree that holds the folder, if one does.
    pub fn around(folder: &Path, git_context: &GitContext) -> Option<Self> {
        Some(Self::at(root_of(folder)?, git_context))
    }

    /// A copy that also sets this variable.
    pub(super) fn with(&self, name: &'static str, value: impl Into<OsString>) -> Self {
        let mut git = self.clone();
        git.variables.push((name, value.into()));
        git
    }

    /// A copy that also finds objects in this folder. Use it only to read: git does not write an object that it finds
    /// there, so that object would never reach the project.
    pub(super) fn with_alternate_objects(&self, objects: &Path) -> Self {
        self.with(
            "GIT_ALTERNATE_OBJECT_DIRECTORIES",
            OsStr::from_bytes(&quoted(objects.as_os_str().as_bytes())),
        )
    }

    /// A command for any program, such as `gh`. It runs at the root, is led to no other repository, and asks nobody for
    /// a password.
    pub(super) fn program(&self, name: &str) -> Command {
        let mut program = Command::new(name);
        let inherited = self
            .git_context
            .env
            .iter()
            .filter(|(name, _)| !REDIRECTIONS.iter().any(|redirection| name == redirection));
        program.current_dir(&self.root).env_clear().envs(inherited);
        program.envs([("GIT_TERMINAL_PROMPT", "0"), ("GCM_INTERACTIVE", "never")]);
        program
    }

    /// A git command with our settings and variables.
    pub(super) fn command<S: AsRef<OsStr>>(&self, arguments: impl IntoIterator<Item = S>) -> Command {
        let mut git = self.program("git");
        // Looking must not take the index's lock from the user.
        git.arg("--no-optional-locks")
            .args(SETTINGS.iter().flat_map(|setting| ["-c", setting]));
        git.args(arguments).envs(self.variables.iter().cloned());
        git
    }

    /// Runs a command, and returns its output whatever its exit code. A command that ends without one is an error.
    pub(super) fn output(&self, tool: impl Into<Tool>) -> Result<Output> {
        let tool = tool.into();
        let name = name_of(&tool.command);
        let failure = |code: ErrorCode, how| code.because(format!("`{name}` {how} in {}", self.root.display()));
        match self.git_context.tool_limits.output(tool) {
            Ok(output) if output.status.code().is_some() => Ok(output),
            Ok(output) => Err(failure(ErrorCode::Io, Ended::Exited(output.status).to_string())),
            Err(ended @ Ended::Stopped) => Err(failure(ErrorCode::Stopped, ended.to_string())),
            Err(ended @ Ended::TimedOut(_)) => Err(failure(ErrorCode::Io, format!("{ended} (limits.command)"))),
            Err(ended) => Err(failure(ErrorCode::Io, ended.to_string())),
        }
    }

    /// Runs git, and returns its stdout if it succeeds.
    pub(super) fn run<S: AsRef<OsStr>>(&self, arguments: impl IntoIterator<Item = S>) -> Result<Vec<u8>> {
        self.run_to_success(self.command(arguments))
    }

    /// Runs git, and returns its stdout as text without the last line break.
    pub(super) fn line<S: AsRef<OsStr>>(&self, arguments: impl IntoIterator<Item = S>) -> Result<String> {
        self.run(arguments).map(|output| line(&output))
    }

    /// Runs git, and returns the paths that it prints. The arguments must include `-z`.
    pub(super) fn paths<C: FromIterator<PathBuf>>(&self, arguments: &[&str]) -> Result<C> {
        Ok(entries(&self.run(arguments)?).map(path).collect())
    }

    /// Runs git on something that a worker may have broken. Gives `None` if git itself says that it cannot be read.
    pub(super) fn run_on_untrusted(&self, arguments: &[&str]) -> Result<Option<Vec<u8>>> {
        let output = self.output(self.command(arguments))?;
        match output.status.code() {
            Some(0) => Ok(Some(output.stdout)),
            Some(128) if !output.stderr.is_empty() => Ok(None),
            _ => Err(self.failure(&format!("git {}", arguments[0]), &output)),
        }
    }

    /// Runs a command with `input` as its stdin, and returns its stdout if it succeeds.
    pub(super) fn run_with_stdin(&self, command: Command, input: &[u8]) -> Result<Vec<u8>> {
        self.run_to_success(with_stdin(command, input)?)
    }

    /// Runs a command, and returns its stdout if it succeeds.
    pub(super) fn run_to_success(&self, tool: impl Into<Tool>) -> Result<Vec<u8>> {
        let tool = tool.into();
        let name = name_of(&tool.command);
        let output = self.output(tool)?;
        if output.status.success() {
            Ok(output.stdout)
        } else {
            Err(self.failure(&name, &output))
        }
    }

    /// The error for a command that exited with a code that means failure.
    pub(super) fn failure(&self, name: &str, output: &Output) -> Error {
        let mut why = line(&output.stderr);
        if why.is_empty() {
            why = format!("it {}", Ended::Exited(output.status));
        }
        ErrorCode::Io.because(format!("`{name}` failed in {}: {why}", self.root.display()))
    }
}

/// The installed git's version, as its numbers.
pub fn version(folder: &Path, git_context: &GitContext) -> Result<Vec<u32>> {
    Ok(text::version(
        Git::at(folder, git_context)
            .line(["version"])?
            .trim_start_matches("git version "),
    ))
}

/// Gives a command its stdin through a file, so that neither side can block on a full pipe.
pub(super) fn with_stdin(command: Command, input: &[u8]) -> Result<Tool> {
    let temp_folder = std::env::temp_dir();
    let file = tempfile::tempfile().cannot("write to", &temp_folder)?;
    file.write_all_at(input, 0).cannot("write to", &temp_folder)?;
    Ok(Tool {
        command,
        input: Some(file),
    })
}

/// The name of a command in errors, such as `git write-tree`.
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

/// The nearest folder at or above the path that has a `.git`.
pub fn root_of(path: &Path) -> Option<&Path> {
    path.ancestors().find(|folder| folder.join(".git").exists())
}
