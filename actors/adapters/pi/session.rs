//! One running `pi --mode rpc`: its pipes, its logs and its end.

use std::{io, pin::pin, process::Stdio, time::Duration};

use serde::{Deserialize, Serialize};
use tokio::{
    io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWriteExt, BufReader},
    sync::mpsc,
    time::{sleep, timeout},
};
use tokio_util::sync::CancellationToken;

use super::{Ask, Command, Invocation, Record};
use crate::{
    adapters::{
        artifacts::CappedLog,
        process::{Child, LAST_DRAIN, Launcher},
    },
    model::{Size, secret::Mask, text::tail},
};

const LONGEST_LINE: Size = Size(64 << 20);
const STDERR_TAIL: usize = 4 << 10;
/// How long a pi that has nothing left to do gets to leave by itself.
const PARTING: Duration = Duration::from_secs(2);

#[derive(Debug)]
pub(crate) enum Output {
    Record(Record),
    /// The stream cannot be read any further.
    Unreadable(String),
    /// Always the last.
    Exited(Exit),
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Exit {
    pub status: String,
    pub stderr_tail: String,
    pub malformed_lines: u64,
    pub logs_capped: bool,
}

#[derive(Default)]
pub(crate) struct Logs {
    pub stdout: CappedLog,
    pub stderr: CappedLog,
}

/// Dropping it stops pi.
pub(crate) struct Session {
    stdin: Option<mpsc::UnboundedSender<Vec<u8>>>,
    closed: CancellationToken,
    stopped: CancellationToken,
}

impl Session {
    /// The channel is short: a flood of output waits in the pipe, and in the end in pi, rather than in our memory.
    pub(crate) fn start(
        launcher: &Launcher,
        invocation: &Invocation,
        logs: Logs,
    ) -> io::Result<(Self, mpsc::Receiver<Output>)> {
        let child = launcher.spawn(&invocation.words(), [Stdio::piped(), Stdio::piped(), Stdio::piped()])?;
        let (stdin, lines) = mpsc::unbounded_channel();
        let (outputs, receiver) = mpsc::channel(16);
        let session = Self { stdin: Some(stdin), closed: CancellationToken::new(), stopped: CancellationToken::new() };
        let parting = PARTING.min(launcher.grace.period);
        let (closed, stopped) = (session.closed.clone(), session.stopped.clone());
        let time_to_stop = async move {
            let overstayed = async {
                closed.cancelled().await;
                sleep(parting).await;
            };
            stopped.run_until_cancelled(overstayed).await;
        };
        tokio::task::spawn_local(attend(child, lines, outputs, (logs, launcher.mask.clone()), time_to_stop));
        Ok((session, receiver))
    }

    pub(crate) fn send(&self, command: &Command) {
        if let Some(stdin) = &self.stdin {
            let _ = stdin.send(command.line());
        }
    }

    /// Lets pi leave, and stops it if it does not.
    pub(crate) fn close(&mut self) {
        self.stdin = None;
        self.closed.cancel();
    }

    pub(crate) fn stop(&mut self) {
        self.stdin = None;
        self.stopped.cancel();
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.stop();
    }
}

async fn attend(
    mut child: Child,
    mut lines: mpsc::UnboundedReceiver<Vec<u8>>,
    outputs: mpsc::Sender<Output>,
    (mut logs, mask): (Logs, Mask),
    time_to_stop: impl Future<Output = ()>,
) {
    let pipes = (child.process.stdin.take(), child.process.stdout.take(), child.process.stderr.take());
    let (Some(mut stdin), Some(stdout), Some(stderr)) = pipes else { unreachable!("all three were piped") };
    let writer = tokio::task::spawn_local(async move {
        while let Some(line) = lines.recv().await
            && stdin.write_all(&line).await.is_ok()
        {}
    });
    let mut exit = Exit::default();
    let status = {
        let mut read = pin!(async {
            tokio::join!(
                read_records(stdout, &mask, &outputs, &mut logs.stdout, &mut exit.malformed_lines),
                read_stderr(stderr, &mask, &mut logs.stderr, &mut exit.stderr_tail),
            );
        });
        let mut end = pin!(async {
            tokio::select! {
                status = child.process.wait() => status,
                () = time_to_stop => child.stop().await,
            }
        });
        tokio::select! {
            () = &mut read => end.await,
            status = &mut end => {
                let _ = timeout(LAST_DRAIN, read).await;
                status
            }
        }
    };
    writer.abort();
    exit.status = status.map_or_else(|error| error.to_string(), |status| status.to_string());
    exit.logs_capped = logs.stdout.is_capped() || logs.stderr.is_capped();
    let _ = outputs.send(Output::Exited(exit)).await;
}

/// Splits on LF alone: U+2028 appears raw inside pi's strings.
async fn read_records(
    stdout: impl AsyncRead + Unpin,
    mask: &Mask,
    outputs: &mpsc::Sender<Output>,
    log: &mut CappedLog,
    malformed: &mut u64,
) {
    let mut stdout = BufReader::with_capacity(16 << 10, stdout);
    let mut line = Vec::new();
    while let Ok(length @ 1..) = (&mut stdout).take(LONGEST_LINE.0 + 1).read_until(b'\n', &mut line).await {
        if length as u64 > LONGEST_LINE.0 {
            let _ = outputs.send(Output::Unreadable(format!("pi wrote a line past the limit of {LONGEST_LINE}"))).await;
            return;
        }
        let masked = mask.apply(&line);
        log.write(&masked);
        let record = match Record::parse(&masked) {
            // These are never shown, and must name the very file.
            Ok(Record::Ask { ask: Ask::Tool { .. } | Ask::Read { .. }, .. }) if *masked != line => Record::parse(&line),
            record => record,
        };
        match record {
            Ok(record) => drop(outputs.send(Output::Record(record)).await),
            Err(_) if line.trim_ascii().is_empty() => {}
            Err(error) => {
                tracing::debug!(%error, "a line from pi is malformed");
                *malformed += 1;
            }
        }
        line.clear();
        line.shrink_to(16 << 10);
    }
}

async fn read_stderr(mut stderr: impl AsyncRead + Unpin, mask: &Mask, log: &mut CappedLog, kept: &mut String) {
    let (mut chunk, mut held) = (vec![0; STDERR_TAIL], Vec::new());
    let mut take = |masked: &[u8]| {
        log.write(masked);
        kept.push_str(&String::from_utf8_lossy(masked));
        *kept = tail(kept, STDERR_TAIL);
    };
    while let Ok(length @ 1..) = stderr.read(&mut chunk).await {
        take(&mask.apply_next(&mut held, &chunk[..length]));
    }
    take(&held);
}
