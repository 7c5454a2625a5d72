//! Runs one of our own tools to its end on the calling thread, which must not be the actors'.

use std::{
    fs::File,
    io::{self, PipeReader, Read},
    os::fd::AsFd,
    process::{Command, Output},
    time::{Duration, Instant},
};

use nix::{
    poll::{PollFd, PollFlags, poll},
    sys::signal::{Signal, killpg},
    unistd::Pid,
};
use tokio_util::sync::CancellationToken;

use super::{
    Ended, Grace, LAST_DRAIN, ProcessTag,
    start::{Start, reap, try_reap},
};
use crate::model::{Limits, Span};

/// `limits.command` is chosen for a plan's checks, and may be shorter than a checkout can be.
const SHORTEST_LIMIT: Duration = Duration::from_secs(5);
/// A job that is stopped still has its work saved, so a stop leaves each call at least this long.
const SHORTEST_GRACE: Duration = Duration::from_secs(3);
/// From SIGTERM, at which git removes its lock files, to SIGKILL.
const PARTING: Duration = Duration::from_millis(500);
const TICK_MS: u8 = 50;

/// Of the command, only its words, its folder and the variables that it sets count: it inherits none.
pub struct Tool {
    pub command: Command,
    /// Its stdin.
    pub input: Option<File>,
}

impl From<Command> for Tool {
    fn from(command: Command) -> Self {
        Self { command, input: None }
    }
}

/// What ends a tool that does not end by itself.
#[derive(Clone)]
pub struct Bounds {
    pub limit: Duration,
    /// After this, a call has the grace period left.
    pub stop: CancellationToken,
    pub grace: Grace,
    /// By which the next owner finds it, if we are killed.
    pub mark: ProcessTag,
}

impl Bounds {
    pub fn new(limits: &Limits, mark: ProcessTag, force_stop: &CancellationToken) -> Self {
        Self {
            limit: limits.command.0.max(SHORTEST_LIMIT),
            stop: CancellationToken::new(),
            grace: Grace {
                period: limits.grace.0.max(SHORTEST_GRACE),
                force_stop: force_stop.clone(),
            },
            mark,
        }
    }

    /// All that the command printed, if it ended by itself.
    pub fn output(&self, tool: Tool) -> Result<Output, Ended> {
        self.output_up_to(tool, usize::MAX)
    }

    /// The same, but a command that prints more than `largest` bytes is ended, with [`io::ErrorKind::FileTooLarge`].
    pub fn output_up_to(&self, tool: Tool, largest: usize) -> Result<Output, Ended> {
        let (child, pipes) = self.start(tool).map_err(Ended::NotStarted)?;
        self.attend(child, pipes, largest).inspect_err(|_| end(child))
    }

    fn start(&self, Tool { command, input }: Tool) -> io::Result<(Pid, [PipeReader; 2])> {
        let stdin = input.map_or_else(|| File::open("/dev/null"), Ok)?;
        let ((stdout, its_stdout), (stderr, its_stderr)) = (io::pipe()?, io::pipe()?);
        let start = Start {
            program: command.get_program().into(),
            arguments: command.get_args().map(Into::into).collect(),
            cwd: command.get_current_dir().unwrap_or(".".as_ref()).into(),
            env: command
                .get_envs()
                .filter_map(|(name, value)| Some((name.into(), value?.into())))
                .collect(),
            mark: self.mark.clone(),
            streams: [stdin.into(), its_stdout.into(), its_stderr.into()],
            in_a_terminal: false,
        };
        Ok((start.spawn()?, [stdout, stderr]))
    }

    /// Whether a stop's time is up. `stopped` keeps when it was first noticed.
    pub fn is_over(&self, stopped: &mut Option<Instant>) -> bool {
        let is_hurried = self.grace.force_stop.is_cancelled();
        let left = if is_hurried { LAST_DRAIN } else { self.grace.period };
        (is_hurried || self.stop.is_cancelled()) && stopped.get_or_insert_with(Instant::now).elapsed() > left
    }

    fn attend(&self, child: Pid, pipes: [PipeReader; 2], largest: usize) -> Result<Output, Ended> {
        let mut pipes = pipes.map(|pipe| (Some(pipe), Vec::new()));
        let (began, mut stopped, mut pause) = (Instant::now(), None, Duration::from_micros(50));
        loop {
            let is_open = read_some(&mut pipes).map_err(Ended::NotStarted)?;
            if let Some(status) = try_reap(child).map_err(|cause| Ended::NotStarted(cause.into()))? {
                // A daemon that it started may hold the pipes. What it wrote itself fits in one read of each.
                let exited = Instant::now();
                while read_some(&mut pipes).map_err(Ended::NotStarted)? && exited.elapsed() <= LAST_DRAIN {}
                let [(_, stdout), (_, stderr)] = pipes;
                return Ok(Output { status, stdout, stderr });
            }
            if pipes.iter().any(|(_, bytes)| bytes.len() > largest) {
                return Err(Ended::NotStarted(io::ErrorKind::FileTooLarge.into()));
            }
            if began.elapsed() > self.limit {
                return Err(Ended::TimedOut(Span(self.limit)));
            }
            if self.is_over(&mut stopped) {
                return Err(Ended::Stopped);
            }
            if !is_open {
                std::thread::sleep(pause);
                pause = (2 * pause).min(Duration::from_millis(TICK_MS.into()));
            }
        }
    }
}

/// Waits a tick for output. Returns whether a pipe is still open.
fn read_some(pipes: &mut [(Option<PipeReader>, Vec<u8>); 2]) -> io::Result<bool> {
    let open = pipes.iter().filter_map(|(pipe, _)| pipe.as_ref());
    let mut waiting: Vec<_> = open.map(|pipe| PollFd::new(pipe.as_fd(), PollFlags::POLLIN)).collect();
    if waiting.is_empty() {
        return Ok(false);
    }
    match poll(&mut waiting, TICK_MS) {
        Err(nix::Error::EINTR) => return Ok(true),
        polled => polled?,
    };
    let ready: Vec<_> = waiting.iter().map(|pipe| pipe.any().unwrap_or(true)).collect();
    let mut chunk = [0; 64 << 10];
    for ((pipe, bytes), _) in pipes
        .iter_mut()
        .filter(|(pipe, _)| pipe.is_some())
        .zip(ready)
        .filter(|(_, ready)| *ready)
    {
        match pipe.as_mut().map_or(Ok(0), |pipe| pipe.read(&mut chunk))? {
            0 => *pipe = None,
            length => bytes.extend_from_slice(&chunk[..length]),
        }
    }
    Ok(pipes.iter().any(|(pipe, _)| pipe.is_some()))
}

/// The group's id is ours for as long as its leader is not reaped, so both signals come before the wait.
fn end(child: Pid) {
    if try_reap(child) == Ok(None) {
        let _ = killpg(child, Signal::SIGTERM);
        std::thread::sleep(PARTING);
        let _ = killpg(child, Signal::SIGKILL);
        let _ = reap(child);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn run(script: &str, limit: Duration, prepare: impl FnOnce(&Bounds)) -> Result<Output, Ended> {
        let grace = Grace {
            period: Duration::ZERO,
            force_stop: CancellationToken::new(),
        };
        let folder = tempfile::tempdir().unwrap();
        let bounds = Bounds {
            limit,
            stop: CancellationToken::new(),
            grace,
            mark: ProcessTag::of(folder.path()),
        };
        let mut command = Command::new("sh");
        command.args(["-c", script]);
        prepare(&bounds);
        let output = bounds.output(command.into());
        assert_eq!(crate::process::pids_with_tags(&[bounds.mark]), []);
        output
    }

    #[test]
    fn both_streams_come_whole_however_large() {
        let output = run(
            "head -c 900000 /dev/zero; head -c 700000 /dev/zero >&2; exit 3",
            Span::LONGEST,
            |_| {},
        );
        let Output { status, stdout, stderr } = output.unwrap();
        assert_eq!((status.code(), stdout.len(), stderr.len()), (Some(3), 900_000, 700_000));
    }

    #[test]
    fn a_tool_that_hangs_is_ended_with_its_children_by_the_limit_a_stop_or_a_hurry() {
        let hang = "sleep 300 | cat";
        assert!(matches!(run(hang, Duration::ZERO, |_| {}), Err(Ended::TimedOut(_))));
        assert!(matches!(
            run(hang, Span::LONGEST, |bounds| bounds.stop.cancel()),
            Err(Ended::Stopped)
        ));
        assert!(matches!(
            run(hang, Span::LONGEST, |bounds| bounds.grace.force_stop.cancel()),
            Err(Ended::Stopped)
        ));
    }
}
