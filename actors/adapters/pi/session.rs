//! One session of a running pi: what is said to it, its logs and its end.

use std::{io, time::Duration};

use futures_util::StreamExt;
use serde::{Deserialize, Serialize};
use tokio::{
    io::{AsyncRead, AsyncReadExt},
    sync::{mpsc, oneshot},
    time::{Instant, sleep},
};
use tokio_util::{codec::AnyDelimiterCodecError, sync::CancellationToken};

use super::{
    Ask, Command, Invocation, Record,
    instance::{LONGEST_LINE, Lines, PiProcess, READ_BUFFER, Running, Stdin},
    login::LoginLocks,
};
use crate::{
    artifacts::CappedLog,
    model::{secret::Mask, text::tail},
    process::{Launcher, exchange_until},
};

/// The number of bytes that are kept from the end of pi's stderr.
const STDERR_TAIL: usize = 4 << 10;
/// The time that a pi with nothing left to do gets to leave by itself.
const TIME_TO_LEAVE: Duration = Duration::from_secs(2);

/// What a session tells its owner.
pub enum Output {
    Record(Record),
    /// pi's stdout cannot be read any further, for this reason.
    Unreadable(String),
    /// pi has ended. Either this or `Released` is always the last output.
    Exited(Exit),
    /// The session is over, and pi is idle.
    Released(Exit, Box<PiProcess>),
}

/// How a session ended.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Exit {
    /// The way in which pi ended, in words for the user.
    pub status: String,
    /// The exit code, if pi ended with one.
    #[serde(default)]
    pub code: Option<i32>,
    pub stderr_tail: String,
    /// The number of lines on pi's stdout that could not be parsed.
    pub malformed_lines: u64,
    pub logs_capped: bool,
}

/// The logs to which a session copies pi's output, with secrets masked.
#[derive(Default)]
pub struct Logs {
    pub stdout: CappedLog,
    pub stderr: CappedLog,
}

/// One session of a running pi. Dropping it stops pi.
pub struct Session {
    stdin: Option<Stdin>,
    /// The channel that hands pi's stdin back, when pi is kept for another job.
    release: Option<oneshot::Sender<Stdin>>,
    /// The token that starts pi's time to leave by itself.
    closed: CancellationToken,
    /// The token that has pi stopped at once.
    stopped: CancellationToken,
    /// The time at which pi was started, which may be before this session.
    pub started: Instant,
}

impl Session {
    /// Starts a new pi, and a session on it.
    pub async fn start(
        launcher: &Launcher,
        invocation: &Invocation,
        logs: Logs,
    ) -> io::Result<(Self, mpsc::Receiver<Output>)> {
        Ok(Self::of(PiProcess::start(launcher, invocation).await?, launcher, logs))
    }

    /// Begins a session on a running pi. The channel of outputs is short, so that a flood waits in the pipe, and in the
    /// end in pi, and not in our memory.
    pub fn of(process: PiProcess, launcher: &Launcher, logs: Logs) -> (Self, mpsc::Receiver<Output>) {
        let PiProcess { stdin, running } = process;
        let (outputs, receiver) = mpsc::channel(16);
        let (release, released) = oneshot::channel();
        let closed = CancellationToken::new();
        let stopped = CancellationToken::new();
        let session = Self {
            stdin: Some(stdin),
            release: Some(release),
            closed: closed.clone(),
            stopped: stopped.clone(),
            started: running.started,
        };
        let time_to_leave = TIME_TO_LEAVE.min(launcher.grace.period);

        let time_to_stop = async move {
            let overstayed = async {
                closed.cancelled().await;
                sleep(time_to_leave).await;
            };
            stopped.run_until_cancelled(overstayed).await;
        };
        let mask = launcher.mask.clone();
        let login_locks = LoginLocks::of(launcher);
        tokio::task::spawn_local(relay_output(
            running,
            outputs,
            logs,
            mask,
            login_locks,
            time_to_stop,
            released,
        ));
        (session, receiver)
    }

    pub fn send(&self, command: &Command) {
        if let Some(stdin) = &self.stdin {
            let _ = stdin.send(command.line());
        }
    }

    /// Lets pi leave, and stops it if it does not.
    pub fn close(&mut self) {
        self.stdin = None;
        self.closed.cancel();
    }

    /// Ends the session of a pi that has settled, and leaves pi running.
    pub fn release(&mut self) {
        let release = self.release.take();
        if let Some(stdin) = self.stdin.take()
            && let Some(release) = release
        {
            let _ = release.send(stdin);
        }
    }

    /// Stops pi, which gets its grace period.
    pub fn stop(&mut self) {
        self.stdin = None;
        self.stopped.cancel();
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.stop();
    }
}

/// How a session came to its end.
enum Ending {
    Exited(io::Result<std::process::ExitStatus>),
    /// pi goes on running, and its stdin has been handed back.
    Released(Stdin),
}

/// Passes pi's output on until pi ends or is released, and then sends the session's last output.
async fn relay_output(
    mut running: Running,
    outputs: mpsc::Sender<Output>,
    mut logs: Logs,
    mask: Mask,
    login_locks: LoginLocks,
    time_to_stop: impl Future<Output = ()>,
    released: oneshot::Receiver<Stdin>,
) {
    let mut exit = Exit::default();
    let Running {
        child, stdout, stderr, ..
    } = &mut running;
    let read = async {
        tokio::join!(
            read_records(stdout, &mask, &outputs, &mut logs.stdout, &mut exit.malformed_lines),
            read_stderr(stderr, &mask, &mut logs.stderr, &mut exit.stderr_tail),
        );
    };
    let end = async {
        tokio::select! {
            status = child.wait() => status,
            () = time_to_stop => child.stop_delaying_kill_until(login_locks.released()).await,
        }
    };
    let ending = tokio::select! {
        status = exchange_until(read, end) => Ending::Exited(status),
        Ok(stdin) = released => Ending::Released(stdin),
    };
    exit.logs_capped = logs.stdout.is_capped() || logs.stderr.is_capped();
    let last = match ending {
        Ending::Exited(Ok(status)) => {
            exit.status = status.to_string();
            exit.code = status.code();
            Output::Exited(exit)
        }
        Ending::Exited(Err(error)) => {
            exit.status = error.to_string();
            Output::Exited(exit)
        }
        Ending::Released(stdin) => {
            exit.status = "kept for another job".into();
            Output::Released(exit, Box::new(PiProcess { stdin, running }))
        }
    };
    let _ = outputs.send(last).await;
}

/// Masks, logs and parses each line of pi's stdout, and sends its record on. Lines that cannot be parsed are counted.
async fn read_records(
    lines: &mut Lines<impl AsyncRead + Unpin>,
    mask: &Mask,
    outputs: &mpsc::Sender<Output>,
    log: &mut CappedLog,
    malformed: &mut u64,
) {
    while let Some(line) = lines.next().await {
        let line = match line {
            Ok(line) => line,
            Err(AnyDelimiterCodecError::Io(_)) => return,
            Err(AnyDelimiterCodecError::MaxChunkLengthExceeded) => {
                let why = format!("pi wrote a line past the limit of {LONGEST_LINE}");
                let _ = outputs.send(Output::Unreadable(why)).await;
                return;
            }
        };
        let masked = mask.apply(&line);
        let mut record = Record::parse(&masked);
        let ask = if let Ok(Record::Ask { ask, .. }) = &record {
            Some(ask)
        } else {
            None
        };
        // The tool's result that is being masked has a line of its own.
        if !matches!(ask, Some(Ask::Mask { .. })) {
            // In one write, so that the log's cap falls between lines.
            log.write(&[&masked[..], b"\n"].concat());
        }
        // These requests are never shown, and need their exact text, so they are parsed again without the mask.
        if matches!(ask, Some(Ask::Tool { .. } | Ask::Read { .. } | Ask::Mask { .. })) && masked[..] != line[..] {
            record = Record::parse(&line);
        }
        match record {
            Ok(record) => {
                let _ = outputs.send(Output::Record(record)).await;
            }
            Err(_) if line.trim_ascii().is_empty() => {}
            Err(error) => {
                tracing::debug!(%error, "a line from pi is malformed");
                *malformed += 1;
            }
        }
        // The buffer is made anew, or every worker would keep one the size of its longest line.
        if line.len() > READ_BUFFER {
            *lines.read_buffer_mut() = lines.read_buffer()[..].into();
        }
    }
}

/// Masks and logs pi's stderr, and leaves its end in `kept`.
async fn read_stderr(mut stderr: impl AsyncRead + Unpin, mask: &Mask, log: &mut CappedLog, kept: &mut String) {
    let mut chunk = vec![0; STDERR_TAIL];
    let mut held = Vec::new();
    let mut decoder = encoding_rs::UTF_8.new_decoder_without_bom_handling();
    let mut take = |masked: &[u8], is_last: bool| {
        log.write(masked);
        // The decoder writes only into spare capacity.
        kept.reserve(decoder.max_utf8_buffer_length(masked.len()).unwrap_or_default());
        let _ = decoder.decode_to_string(masked, kept, is_last);
        *kept = tail(kept, STDERR_TAIL);
    };
    while let Ok(length @ 1..) = stderr.read(&mut chunk).await {
        take(&mask.apply_next(&mut held, &chunk[..length]), false);
    }
    take(&held, true);
}

#[cfg(test)]
mod tests {
    use super::{super::instance::lines, *};

    async fn stderr_in_two_reads(first: &[u8], second: &[u8]) -> String {
        let mut kept = String::new();
        read_stderr(
            first.chain(second),
            &Mask::default(),
            &mut CappedLog::default(),
            &mut kept,
        )
        .await;
        kept
    }

    #[tokio::test]
    async fn a_character_that_is_split_between_two_reads_stays_whole() {
        let text = "é 漢 🦀";
        for cut in 0..text.len() {
            let (first, second) = text.as_bytes().split_at(cut);
            assert_eq!(stderr_in_two_reads(first, second).await, text);
        }
    }

    #[tokio::test]
    async fn bytes_that_are_no_character_are_marked() {
        assert_eq!(stderr_in_two_reads(b"a\xff", b"b\xe6\xbc").await, "a\u{fffd}b\u{fffd}");
    }

    #[tokio::test]
    async fn records_go_on_after_a_long_line_and_after_one_that_is_not_text() {
        let long = format!(r#"{{"type":"turn_start","padding":"{}"}}"#, "x".repeat(3 * READ_BUFFER));
        let stdout = [long.as_bytes(), b"\n\xff\n\r\n", br#"{"type":"turn_start"}"#].concat();
        let (outputs, mut received) = mpsc::channel(4);
        let mut malformed = 0;
        read_records(
            &mut lines(&stdout[..]),
            &Mask::default(),
            &outputs,
            &mut CappedLog::default(),
            &mut malformed,
        )
        .await;
        let records: Vec<_> = std::iter::from_fn(|| received.try_recv().ok()).collect();
        assert!(matches!(
            records[..],
            [Output::Record(Record::TurnStarted), Output::Record(Record::TurnStarted)]
        ));
        assert_eq!(malformed, 1);
    }
}
