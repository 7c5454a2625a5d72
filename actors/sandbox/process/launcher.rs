//! Starts commands in one folder, with one environment, wrapper and sandbox.

use std::{
    ffi::OsString,
    io,
    os::fd::{BorrowedFd, OwnedFd},
    path::PathBuf,
};

use super::{Child, Environment, Grace, ProcessTag, start::Start};
use crate::model::secret::Mask;

/// All that it takes to start a process, apart from its command line.
#[derive(Clone)]
pub struct Launcher {
    /// The words of `worker.wrapper`, which go before every command.
    pub wrapper: Vec<String>,
    /// The sandbox's words, which go between the wrapper and the command.
    pub sandbox: Vec<String>,
    pub cwd: PathBuf,
    pub env: Environment,
    pub tag: ProcessTag,
    pub grace: Grace,
    /// The secrets to mask in what the process prints.
    pub mask: Mask,
}

impl Launcher {
    /// A launcher for a command of the user's own, which is neither wrapped nor confined.
    pub fn plain(cwd: PathBuf, env: Environment, tag: ProcessTag, grace: Grace) -> Self {
        Self {
            wrapper: Vec::new(),
            sandbox: Vec::new(),
            cwd,
            env,
            tag,
            grace,
            mask: Mask::default(),
        }
    }

    /// Starts a command with `streams` as its stdin, stdout and stderr.
    pub async fn spawn(&self, words: &[OsString], streams: [OwnedFd; 3]) -> io::Result<Child> {
        self.start(words, streams, false).await
    }

    /// Starts a command with `terminal` as its three streams and as its controlling terminal.
    pub async fn spawn_in_terminal(&self, words: &[OsString], terminal: BorrowedFd<'_>) -> io::Result<Child> {
        let stream = || terminal.try_clone_to_owned();
        self.start(words, [stream()?, stream()?, stream()?], true).await
    }

    /// All the variables that a process of this launcher gets.
    pub fn environment(&self) -> Environment {
        let mut environment = self.env.clone();
        environment.insert("PWD".into(), self.cwd.clone().into());
        environment.insert(ProcessTag::VARIABLE.into(), self.tag.folder().into());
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
        let cwd = self.cwd.clone();
        let env = self.environment();
        let tag = self.tag.clone();
        let start = Start {
            program,
            arguments: words.collect(),
            cwd,
            env,
            tag,
            streams,
            in_a_terminal,
        };
        Child::start(start, self.grace.clone()).await
    }
}
