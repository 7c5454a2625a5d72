//! Child processes: starting them apart from the terminal, stopping them, and finding what they left behind.

mod bounded;
mod child;
mod command;
mod grace;
mod head_tail_buffer;
mod start;
mod sweep;
#[cfg_attr(target_os = "linux", path = "linux.rs")]
#[cfg_attr(not(target_os = "linux"), path = "macos.rs")]
mod system;
#[cfg(test)]
mod tests;
#[cfg(target_os = "linux")]
mod vfork;

use std::{
    collections::BTreeMap,
    ffi::OsString,
    io,
    os::fd::{BorrowedFd, OwnedFd},
    path::PathBuf,
    time::Duration,
};

use tokio::net::unix::pipe;

pub use bounded::{Bounds, Tool};
pub use child::Child;
pub use command::{Ended, run, run_keeping, stream};
pub use grace::Grace;
pub use head_tail_buffer::HeadTailBuffer;
pub use sweep::{ProcessTag, cpu_time, pids_with_tags, sweep};
#[cfg(target_os = "linux")]
pub use system::other_pids_with_our_tag;
pub use system::{free_memory, is_confined, mark_as_confined};

use crate::model::secret::Mask;
use start::Start;

pub type Environment = BTreeMap<OsString, OsString>;

/// Exit and end of output are different events, since a grandchild can keep a pipe open. This bounds the wait for
/// the second after the first.
pub const LAST_DRAIN: Duration = Duration::from_millis(250);

/// All that it takes to start a process, apart from its words.
#[derive(Clone)]
pub struct Launcher {
    /// Words that go before every command.
    pub wrapper: Vec<String>,
    /// Words that go between those and the command.
    pub sandbox: Vec<String>,
    pub cwd: PathBuf,
    pub env: Environment,
    pub mark: ProcessTag,
    pub grace: Grace,
    /// For what the process prints.
    pub mask: Mask,
}

impl Launcher {
    /// For a command of the user's own, which is neither wrapped nor confined.
    pub fn plain(cwd: PathBuf, env: Environment, mark: ProcessTag, grace: Grace) -> Self {
        Self {
            wrapper: Vec::new(),
            sandbox: Vec::new(),
            cwd,
            env,
            mark,
            grace,
            mask: Mask::default(),
        }
    }

    /// `streams` are its stdin, stdout and stderr.
    pub async fn spawn(&self, words: &[OsString], streams: [OwnedFd; 3]) -> io::Result<Child> {
        self.start(words, streams, false).await
    }

    /// The same, with `terminal` as its three streams and its controlling terminal.
    pub async fn spawn_in(&self, words: &[OsString], terminal: BorrowedFd<'_>) -> io::Result<Child> {
        let stream = || terminal.try_clone_to_owned();
        self.start(words, [stream()?, stream()?, stream()?], true).await
    }

    /// All that a process of its gets.
    pub fn environment(&self) -> Environment {
        let mut environment = self.env.clone();
        environment.insert("PWD".into(), self.cwd.clone().into());
        environment.insert(ProcessTag::VARIABLE.into(), self.mark.folder().into());
        environment
    }

    async fn start(&self, words: &[OsString], streams: [OwnedFd; 3], in_a_terminal: bool) -> io::Result<Child> {
        let mut words = self
            .wrapper
            .iter()
            .chain(&self.sandbox)
            .map(OsString::from)
            .chain(words.iter().cloned());
        let program = words.next().ok_or_else(|| io::Error::other("the command is empty"))?;
        let (cwd, env, mark) = (self.cwd.clone(), self.environment(), self.mark.clone());
        let start = Start {
            program,
            arguments: words.collect(),
            cwd,
            env,
            mark,
            streams,
            in_a_terminal,
        };
        Child::start(start, self.grace.clone()).await
    }
}

/// Our end of a pipe that a child reads, and the child's.
pub fn pipe_to_child() -> io::Result<(pipe::Sender, OwnedFd)> {
    let (theirs, ours) = io::pipe()?;
    Ok((pipe::Sender::from_owned_fd(ours.into())?, theirs.into()))
}

/// Our end of a pipe that a child writes to, and the child's.
pub fn pipe_from_child() -> io::Result<(pipe::Receiver, OwnedFd)> {
    let (ours, theirs) = io::pipe()?;
    Ok((pipe::Receiver::from_owned_fd(ours.into())?, theirs.into()))
}

/// Gives freed memory back to the system.
pub fn shrink() {
    // SAFETY: it takes no pointer, and locks what it touches.
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    unsafe {
        nix::libc::malloc_trim(0);
    }
}
