//! Child processes: starting them apart from the terminal, stopping them, and finding what they left behind.

mod bounded;
mod command;
mod grace;
mod kept;
mod sweep;
#[cfg_attr(target_os = "linux", path = "linux.rs")]
#[cfg_attr(not(target_os = "linux"), path = "macos.rs")]
mod system;

use std::{
    collections::BTreeMap,
    ffi::OsString,
    io,
    path::PathBuf,
    process::{ExitStatus, Stdio},
    time::Duration,
};

use nix::{
    sys::signal::{Signal, killpg},
    unistd::{Pid, setsid},
};

pub(crate) use bounded::Bounds;
pub(crate) use command::{Ended, run, stream};
pub(crate) use grace::Grace;
pub(crate) use kept::Kept;
pub(crate) use sweep::{Mark, cpu_time, marked_pids, sweep};
#[cfg(target_os = "linux")]
pub(crate) use system::kin;
pub(crate) use system::{free_memory, is_confined, mark_as_confined};

use crate::model::secret::Mask;

pub(crate) type Environment = BTreeMap<OsString, OsString>;

/// Exit and end of output are different events, since a grandchild can keep a pipe open. This bounds the wait for
/// the second after the first.
pub(crate) const LAST_DRAIN: Duration = Duration::from_millis(250);

/// All that it takes to start a process, apart from its words.
#[derive(Clone)]
pub(crate) struct Launcher {
    /// Words that go before every command.
    pub wrapper: Vec<String>,
    /// Words that go between those and the command.
    pub sandbox: Vec<String>,
    pub cwd: PathBuf,
    pub env: Environment,
    pub mark: Mark,
    pub grace: Grace,
    /// For what the process prints.
    pub mask: Mask,
}

impl Launcher {
    /// For a command of the user's own, which is neither wrapped nor confined.
    pub(crate) fn plain(cwd: PathBuf, env: Environment, mark: Mark, grace: Grace) -> Self {
        Self { wrapper: Vec::new(), sandbox: Vec::new(), cwd, env, mark, grace, mask: Mask::default() }
    }

    /// Must be called on the actors' thread: on Linux a child is told to end when the *thread* that started it does.
    pub(crate) fn spawn(&self, words: &[OsString], streams: [Stdio; 3]) -> io::Result<Child> {
        self.start(words, streams, false)
    }

    /// The same, with `terminal` as its three streams and its controlling terminal.
    pub(crate) fn spawn_in(&self, words: &[OsString], terminal: std::os::fd::BorrowedFd<'_>) -> io::Result<Child> {
        let stream = || terminal.try_clone_to_owned().map(Stdio::from);
        self.start(words, [stream()?, stream()?, stream()?], true)
    }

    fn start(&self, words: &[OsString], [stdin, stdout, stderr]: [Stdio; 3], in_a_terminal: bool) -> io::Result<Child> {
        let mut words = self.wrapper.iter().chain(&self.sandbox).map(OsString::from).chain(words.iter().cloned());
        let program = words.next().ok_or_else(|| io::Error::other("the command is empty"))?;
        let mut command = tokio::process::Command::new(&program);
        command.args(words).current_dir(&self.cwd).stdin(stdin).stdout(stdout).stderr(stderr);
        command.env_clear().envs(&self.env).env("PWD", &self.cwd).env(Mark::VARIABLE, self.mark.folder());
        let stamp = self.mark.stamp();
        // SAFETY: between fork and exec the closure makes system calls only; it neither allocates nor locks.
        unsafe {
            command.pre_exec(move || {
                // A session of its own keeps Ctrl-C away: SIGINT makes pi die and leave its tool running.
                setsid()?;
                if in_a_terminal {
                    nix::errno::Errno::result(nix::libc::ioctl(0, nix::libc::TIOCSCTTY as _, 0))?;
                }
                system::adopt(stamp)
            });
        }
        let process = command.spawn().map_err(|cause| {
            let what = if self.cwd.is_dir() { program.display().to_string() } else { self.cwd.display().to_string() };
            io::Error::new(cause.kind(), format!("{what}: {cause}"))
        })?;
        tracing::debug!(pid = process.id(), ?program, "started a process");
        Ok(Child { process, grace: self.grace.clone() })
    }
}

/// The leader of a process group. Dropping it kills the group.
pub(crate) struct Child {
    pub process: tokio::process::Child,
    grace: Grace,
}

impl Child {
    pub(crate) async fn stop(&mut self) -> io::Result<ExitStatus> {
        self.signal(Signal::SIGTERM);
        tokio::select! {
            status = self.process.wait() => return status,
            () = self.grace.over() => self.signal(Signal::SIGKILL),
        }
        self.process.wait().await
    }

    /// There is an id only until the child is reaped, and until then no one else can have it.
    fn signal(&self, signal: Signal) {
        if let Some(id) = self.process.id() {
            let _ = killpg(Pid::from_raw(id.cast_signed()), signal);
        }
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        self.signal(Signal::SIGKILL);
    }
}

/// Gives freed memory back to the system. Starting a child copies our page tables, so it costs what we hold.
pub(crate) fn shrink() {
    // SAFETY: it takes no pointer, and locks what it touches.
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    unsafe {
        nix::libc::malloc_trim(0);
    }
}
