//! A shell job's process, behind pipes or a terminal.

use std::{
    cell::RefCell,
    io,
    os::{fd::AsFd, unix::process::ExitStatusExt},
    rc::Rc,
    time::Duration,
};

use pty_process::{OwnedWritePty, Size};
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWriteExt},
    net::unix::pipe,
    sync::mpsc,
    time::{Instant, sleep_until, timeout},
};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use super::{arguments::Input, messages::State, output::Output};
use crate::adapters::process::{self, Child, LAST_DRAIN, Launcher};

/// The exit code that shells give to a process which SIGTERM has ended.
const ENDED_BY_SIGTERM: i32 = 143;
const INITIAL_ROWS: u16 = 40;
const INITIAL_COLUMNS: u16 = 120;

/// How a shell job ended.
#[derive(Clone, Copy)]
pub(super) struct JobEnd {
    pub state: State,
    pub exit_code: i32,
}

/// Where a job's input goes.
enum Keyboard {
    /// The job's stdin, or `None` once that has been closed.
    Pipe(Option<pipe::Sender>),
    Terminal(OwnedWritePty),
}

/// A job's process, with our ends of its output and its input.
pub(super) struct Started {
    child: Child,
    /// The job's stdout and stderr, as one stream.
    screen: Box<dyn AsyncRead + Unpin>,
    keyboard: Keyboard,
}

/// Runs a script in bash: in a terminal if `tty`, and otherwise behind pipes.
pub(super) async fn start(launcher: &Launcher, script: &str, tty: bool) -> io::Result<Started> {
    let words = ["bash".into(), "-c".into(), script.into()];
    if tty {
        let (terminal, child_side) = pty_process::open().map_err(io::Error::other)?;
        terminal
            .resize(Size::new(INITIAL_ROWS, INITIAL_COLUMNS))
            .map_err(io::Error::other)?;
        let child = launcher.spawn_in_terminal(&words, child_side.as_fd()).await?;
        let (screen, keyboard) = terminal.into_split();
        return Ok(Started {
            child,
            screen: Box::new(screen),
            keyboard: Keyboard::Terminal(keyboard),
        });
    }
    let (keyboard, reader) = process::pipe_to_child()?;
    let (screen, writer) = process::pipe_from_child()?;
    let child = launcher.spawn(&words, [reader, writer.try_clone()?, writer]).await?;
    Ok(Started {
        child,
        screen: Box::new(screen),
        keyboard: Keyboard::Pipe(Some(keyboard)),
    })
}

/// Sees the job to its end, and returns how it ended and its exit code.
pub(super) async fn attend(
    Started {
        mut child,
        screen,
        keyboard,
    }: Started,
    launcher: Launcher,
    typed: mpsc::Receiver<Input>,
    output: Rc<RefCell<Output>>,
    limit: Duration,
    kill: CancellationToken,
) -> JobEnd {
    let reading = actix::spawn(read(screen, output));
    let _typing = AbortOnDropHandle::new(actix::spawn(type_in(keyboard, typed)));
    let deadline = Instant::now() + limit;
    let state = tokio::select! {
        biased;
        _ = child.wait() => State::Exited,
        () = kill.cancelled() => State::Killed,
        () = sleep_until(deadline) => State::TimedOut,
    };
    if state != State::Exited {
        let _ = tokio::join!(
            child.stop(),
            process::sweep(vec![launcher.tag.clone()], &launcher.grace)
        );
    } else {
        // Whatever the job left in the background is ended at the job's deadline.
        actix::spawn(async move {
            sleep_until(deadline).await;
            process::sweep(vec![launcher.tag], &launcher.grace).await;
        });
    }
    let status = child.wait().await.ok();
    // The reading goes on for as long as a descendant holds the pipe, so that writing there does not kill it.
    let _ = timeout(LAST_DRAIN, reading).await;
    let code = status
        .and_then(|status| status.code().or(status.signal().map(|signal| 128 + signal)))
        .unwrap_or(-1);
    // A job that we ended has not succeeded, however politely it left.
    let exit_code = if code == 0 && state != State::Exited {
        ENDED_BY_SIGTERM
    } else {
        code
    };
    JobEnd { state, exit_code }
}

/// Adds all that the job writes to `output`, until its stream is closed.
async fn read(mut screen: impl AsyncRead + Unpin, output: Rc<RefCell<Output>>) {
    let mut chunk = vec![0; 64 << 10];
    while let Ok(length @ 1..) = screen.read(&mut chunk).await {
        output.borrow_mut().add(&chunk[..length]);
    }
}

/// Passes input on to the job. A program may close its input and live on, so a failed write ends nothing.
async fn type_in(mut keyboard: Keyboard, mut typed: mpsc::Receiver<Input>) {
    while let Some(Input { bytes, end, size }) = typed.recv().await {
        match &mut keyboard {
            Keyboard::Pipe(stdin) => {
                if let Some(stdin) = stdin {
                    let _ = stdin.write_all(&bytes).await;
                }
                if end {
                    *stdin = None;
                }
            }
            Keyboard::Terminal(terminal) => {
                if let Some(size) = size {
                    let _ = terminal.resize(Size::new(size.rows, size.columns));
                }
                let _ = terminal.write_all(&bytes).await;
            }
        }
    }
}
