//! Runs one of our own tools, such as git, to its end, and collects all that it prints.

use std::{
    fs::File,
    io,
    process::{Command, Output},
    sync::{Mutex, PoisonError, mpsc},
    time::{Duration, Instant},
};

use tokio::{
    io::{AsyncRead, AsyncReadExt},
    runtime::Handle,
    sync::oneshot,
    time::{sleep, sleep_until},
};
use tokio_util::sync::CancellationToken;

use super::{Child, Ended, Environment, Grace, LAST_DRAIN, ProcessTag, exchange_until, pipe_from_child, start::Start};
use crate::model::{Limits, Span};

/// The least time that a tool gets. `limits.command` is chosen for a plan's checks, and may be too short for a checkout.
const SHORTEST_LIMIT: Duration = Duration::from_secs(5);
/// The least time that a tool gets after a stop, since a job that is stopped still has its work saved.
const SHORTEST_GRACE: Duration = Duration::from_secs(3);
/// The usual value of [`ToolLimits::kill_after`].
const KILL_AFTER: Duration = Duration::from_millis(500);

/// One call of a tool.
pub struct Tool {
    /// The program, its arguments, its folder and its variables. Nothing else of the `Command` counts, and the tool
    /// inherits no variable from us.
    pub command: Command,
    /// The file that the tool reads as its stdin.
    pub input: Option<File>,
}

impl From<Command> for Tool {
    fn from(command: Command) -> Self {
        Self { command, input: None }
    }
}

/// The limits that end a tool which does not end by itself.
#[derive(Clone)]
pub struct ToolLimits {
    /// The longest that one call may take.
    pub limit: Duration,
    /// The token that asks for a stop. Once it is cancelled, each call has only the grace period left.
    pub stop: CancellationToken,
    pub grace: Grace,
    /// The time from SIGTERM, at which git removes its lock files, to SIGKILL.
    pub kill_after: Duration,
    /// The tag by which the next owner finds the tool, if we are killed.
    pub tag: ProcessTag,
}

impl ToolLimits {
    /// The limits for a tool that follow from the user's.
    pub fn new(limits: &Limits, tag: ProcessTag, force_stop: &CancellationToken) -> Self {
        Self {
            limit: limits.command.0.max(SHORTEST_LIMIT),
            stop: CancellationToken::new(),
            grace: Grace {
                period: limits.grace.0.max(SHORTEST_GRACE),
                force_stop: force_stop.clone(),
            },
            kill_after: KILL_AFTER,
            tag,
        }
    }

    /// Runs the tool, and returns all that it printed. The error says why it did not end by itself. Blocks, so call it
    /// off the actors' thread.
    pub fn output(&self, tool: Tool) -> Result<Output, Ended> {
        self.output_up_to(tool, u64::MAX)
    }

    /// Runs the tool as [`ToolLimits::output`] does, but ends it with [`io::ErrorKind::FileTooLarge`] once it has printed
    /// more than `largest` bytes on one stream.
    pub fn output_up_to(&self, tool: Tool, largest: u64) -> Result<Output, Ended> {
        let (sender, receiver) = mpsc::channel();
        let limits = self.clone();
        tools_runtime().map_err(Ended::NotStarted)?.spawn(async move {
            let _ = sender.send(limits.run(tool, largest, std::future::pending()).await);
        });
        receiver.recv().expect("a tool's task always answers")
    }

    /// Runs the tool as [`ToolLimits::output`] does, but without blocking. Dropping the future ends the tool, which still
    /// gets its time to remove lock files.
    pub async fn output_async(&self, tool: Tool) -> Result<Output, Ended> {
        let (mut sender, receiver) = oneshot::channel();
        let limits = self.clone();
        tools_runtime().map_err(Ended::NotStarted)?.spawn(async move {
            let result = limits.run(tool, u64::MAX, sender.closed()).await;
            let _ = sender.send(result);
        });
        receiver.await.expect("a tool's task always answers")
    }

    /// Whether the time that a stop allows has run out, for blocking work that is no process. The caller keeps
    /// `stopped_at`, which records when the stop was first noticed.
    pub fn is_over(&self, stopped_at: &mut Option<Instant>) -> bool {
        let is_forced = self.grace.force_stop.is_cancelled();
        if !is_forced && !self.stop.is_cancelled() {
            return false;
        }
        let allowed = if is_forced { LAST_DRAIN } else { self.grace.period };
        stopped_at.get_or_insert_with(Instant::now).elapsed() > allowed
    }

    /// Returns once a stop has come and the time that it allows has run out, by the rule of [`ToolLimits::is_over`].
    async fn over(&self) {
        self.grace.force_stop.run_until_cancelled(self.stop.cancelled()).await;
        let stopped_at = tokio::time::Instant::now();
        self.grace.over().await;
        sleep_until(stopped_at + LAST_DRAIN).await;
    }

    /// Runs the tool until it exits, a limit ends it, or `abandoned` says that no one waits for it any more.
    async fn run(&self, tool: Tool, largest: u64, abandoned: impl Future<Output = ()>) -> Result<Output, Ended> {
        let (stdout_pipe, childs_stdout) = pipe_from_child().map_err(Ended::NotStarted)?;
        let (stderr_pipe, childs_stderr) = pipe_from_child().map_err(Ended::NotStarted)?;
        let stdin = match tool.input {
            Some(file) => file,
            None => File::open("/dev/null").map_err(Ended::NotStarted)?,
        };
        let start = Start {
            program: tool.command.get_program().into(),
            arguments: tool.command.get_args().map(Into::into).collect(),
            cwd: tool.command.get_current_dir().unwrap_or(".".as_ref()).into(),
            env: self.environment_of(&tool.command),
            tag: self.tag.clone(),
            streams: [stdin.into(), childs_stdout, childs_stderr],
            in_a_terminal: false,
        };
        let mut child = Child::start(start, self.grace.clone())
            .await
            .map_err(Ended::NotStarted)?;

        let mut stdout = Vec::new();
        let mut stderr = Vec::new();
        let mut all_read = Ok(());
        let reading_failed = CancellationToken::new();
        let read = async {
            let both = tokio::try_join!(
                read_up_to(stdout_pipe, largest, &mut stdout),
                read_up_to(stderr_pipe, largest, &mut stderr)
            );
            if let Err(cause) = both {
                all_read = Err(cause);
                reading_failed.cancel();
            }
        };
        let end = async {
            let cut_short = tokio::select! {
                biased;
                status = child.wait() => return status.map_err(Ended::NotStarted),
                () = sleep(self.limit) => Ended::TimedOut(Span(self.limit)),
                () = self.over() => Ended::Stopped,
                () = abandoned => Ended::Stopped,
                () = reading_failed.cancelled() => Ended::Stopped,
            };
            child.stop_whole_group(self.kill_after).await;
            Err(cut_short)
        };
        let ended = exchange_until(read, end).await;
        all_read.map_err(Ended::NotStarted)?;
        let status = ended?;
        Ok(Output { status, stdout, stderr })
    }

    /// The variables that the command sets, and the one that holds our tag.
    fn environment_of(&self, command: &Command) -> Environment {
        let mut environment = Environment::new();
        for (name, value) in command.get_envs() {
            if let Some(value) = value {
                environment.insert(name.into(), value.into());
            }
        }
        environment.insert(ProcessTag::VARIABLE.into(), self.tag.folder().into());
        environment
    }
}

/// Reads a pipe to its end into `bytes`, and fails as soon as it has given more than `largest`.
async fn read_up_to(pipe: impl AsyncRead + Unpin, largest: u64, bytes: &mut Vec<u8>) -> io::Result<()> {
    pipe.take(largest.saturating_add(1)).read_to_end(bytes).await?;
    if bytes.len() as u64 > largest {
        return Err(io::ErrorKind::FileTooLarge.into());
    }
    Ok(())
}

/// The runtime that drives all tools, on a thread that starts at the first call. A blocking caller may have no runtime
/// of its own, or be on the very thread that would have to run it.
fn tools_runtime() -> io::Result<Handle> {
    static RUNTIME: Mutex<Option<Handle>> = Mutex::new(None);
    let mut started = RUNTIME.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some(handle) = &*started {
        return Ok(handle.clone());
    }
    // The thread builds the runtime, since one may not be dropped on an async caller's thread.
    let (sender, receiver) = mpsc::channel();
    let serve = move || match tokio::runtime::Builder::new_current_thread().enable_all().build() {
        Ok(runtime) => {
            let _ = sender.send(Ok(runtime.handle().clone()));
            runtime.block_on(std::future::pending())
        }
        Err(cause) => {
            let _ = sender.send(Err(cause));
        }
    };
    std::thread::Builder::new()
        .name("pi-actors-tools".into())
        .spawn(serve)?;
    let handle = receiver.recv().map_err(io::Error::other)??;
    Ok(started.insert(handle).clone())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn limits_in(folder: &std::path::Path, limit: Duration) -> ToolLimits {
        let grace = Grace {
            period: Duration::ZERO,
            force_stop: CancellationToken::new(),
        };
        ToolLimits {
            limit,
            stop: CancellationToken::new(),
            grace,
            kill_after: KILL_AFTER,
            tag: ProcessTag::of(folder),
        }
    }

    fn run(script: &str, limit: Duration, prepare: impl FnOnce(&ToolLimits)) -> Result<Output, Ended> {
        let folder = tempfile::tempdir().unwrap();
        let limits = limits_in(folder.path(), limit);
        let mut command = Command::new("sh");
        command.args(["-c", script]);
        prepare(&limits);
        let output = limits.output(command.into());
        assert_eq!(crate::process::pids_with_tags(&[limits.tag]), []);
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
    fn a_tool_that_hangs_is_ended_with_its_children_by_the_limit_a_stop_or_a_forced_stop() {
        let hang = "sleep 300 | cat";
        assert!(matches!(run(hang, Duration::ZERO, |_| {}), Err(Ended::TimedOut(_))));
        assert!(matches!(
            run(hang, Span::LONGEST, |limits| limits.stop.cancel()),
            Err(Ended::Stopped)
        ));
        assert!(matches!(
            run(hang, Span::LONGEST, |limits| limits.grace.force_stop.cancel()),
            Err(Ended::Stopped)
        ));
    }

    #[test]
    fn a_daemon_that_keeps_the_pipes_open_does_not_hold_the_call_up() {
        let folder = tempfile::tempdir().unwrap();
        let limits = limits_in(folder.path(), Span::LONGEST);
        let mut command = Command::new("sh");
        command
            .current_dir(&folder)
            .args(["-c", "(while [ -d \"$PI_JOB_MARK\" ]; do sleep 0.05; done) & echo done"]);
        assert_eq!(limits.output(command.into()).unwrap().stdout, b"done\n");
    }

    #[tokio::test]
    async fn a_tool_that_no_one_waits_for_gets_to_clean_up() {
        let folder = tempfile::tempdir().unwrap();
        let mut limits = limits_in(folder.path(), Span::LONGEST);
        limits.kill_after = Duration::from_secs(30);
        let mut command = Command::new("sh");
        command.current_dir(&folder).args([
            "-c",
            "trap 'rm lock; exit' TERM; : > lock; while :; do sleep 0.05; done",
        ]);
        let lock = folder.path().join("lock");
        let until_lock_exists_is = async |wanted| {
            while lock.exists() != wanted {
                sleep(Duration::from_millis(5)).await;
            }
        };
        tokio::select! {
            result = limits.output_async(command.into()) => panic!("it ended by itself: {result:?}"),
            () = until_lock_exists_is(true) => {}
        }
        tokio::time::timeout(limits.kill_after, until_lock_exists_is(false))
            .await
            .unwrap();
    }
}
