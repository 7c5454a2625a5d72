//! Runs one command to its end, with a time limit and a bounded record of its output.

use std::{ffi::OsString, fmt, io, process::ExitStatus, time::Duration};

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    time::sleep,
};
use tokio_util::sync::CancellationToken;

use super::{HeadTailBuffer, Launcher, exchange_until, pipe_from_child, pipe_to_child};
use crate::model::Span;

/// The bytes kept from the start of a command's output, where its first error is.
const HEAD: usize = 2 << 10;
/// The bytes kept from the end of a command's output, where its summary is.
const TAIL: usize = 6 << 10;

/// The outcome of a command.
#[derive(Debug)]
pub struct CommandOutcome {
    pub ended: Ended,
    /// The start and the end of stdout and stderr together, with secrets masked.
    pub output: String,
}

/// How a command came to its end.
#[derive(Debug)]
pub enum Ended {
    Exited(ExitStatus),
    TimedOut(Span),
    /// We ended the command early, for a reason other than its time limit.
    Stopped,
    NotStarted(io::Error),
}

impl CommandOutcome {
    pub fn succeeded(&self) -> bool {
        matches!(self.ended, Ended::Exited(status) if status.success())
    }
}

impl fmt::Display for Ended {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Exited(status) => match status.code() {
                Some(code) => write!(f, "exited with {code}"),
                None => write!(f, "was ended by {status}"),
            },
            Self::TimedOut(limit) => write!(f, "timed out after {limit}"),
            Self::Stopped => f.write_str("was stopped"),
            Self::NotStarted(cause) => write!(f, "could not start ({cause})"),
        }
    }
}

/// Runs a command with `input` as its stdin, until it exits, `limit` passes or `stop` is cancelled.
pub async fn run(
    launcher: &Launcher,
    words: &[String],
    input: &[u8],
    limit: Duration,
    stop: &CancellationToken,
) -> CommandOutcome {
    run_with_whole_output(launcher, words, input, limit, stop, 0).await.0
}

/// Runs a command as [`run`] does, and also returns its whole output if that has at most `largest` bytes.
pub async fn run_with_whole_output(
    launcher: &Launcher,
    words: &[String],
    input: &[u8],
    limit: Duration,
    stop: &CancellationToken,
    largest: usize,
) -> (CommandOutcome, Option<String>) {
    let mut kept = HeadTailBuffer::<HEAD, TAIL>::default();
    // The end of a chunk may be the start of a secret, so the mask holds it back until the next.
    let mut held = Vec::new();
    let mut whole = Some(Vec::new());
    let mut keep = |masked: &[u8]| {
        kept.add(masked);
        // An output that has grown too large is given up for good.
        whole.take_if(|whole| whole.len() + masked.len() > largest);
        if let Some(whole) = &mut whole {
            whole.extend_from_slice(masked);
        }
    };
    let take = |chunk: &[u8]| keep(&launcher.mask.apply_next(&mut held, chunk));
    let ended = stream(launcher, words, input, limit, stop, take).await;
    keep(&held);
    let output = String::from_utf8_lossy(&kept.bytes()).trim_end().to_owned();
    let whole = whole.map(|whole| String::from_utf8_lossy(&whole).into_owned());
    (CommandOutcome { ended, output }, whole)
}

/// Runs a command as [`run`] does, and hands its output to `take` as it comes, unmasked.
pub async fn stream(
    launcher: &Launcher,
    words: &[String],
    input: &[u8],
    limit: Duration,
    stop: &CancellationToken,
    mut take: impl FnMut(&[u8]),
) -> Ended {
    let running = async {
        let (mut stdin, reader) = pipe_to_child()?;
        let (mut output, writer) = pipe_from_child()?;
        let words: Vec<_> = words.iter().map(OsString::from).collect();
        let mut child = launcher.spawn(&words, [reader, writer.try_clone()?, writer]).await?;
        let feed = async move { stdin.write_all(input).await.ok() };
        let read = async {
            let mut chunk = vec![0; 32 << 10];
            while let Ok(length @ 1..) = output.read(&mut chunk).await {
                take(&chunk[..length]);
            }
        };
        let end = async {
            let cut_short = tokio::select! {
                biased;
                status = child.wait() => return status.map(Ended::Exited),
                () = stop.cancelled() => Ended::Stopped,
                () = sleep(limit) => Ended::TimedOut(Span(limit)),
            };
            child.stop().await.map(|_| cut_short)
        };
        exchange_until(futures_util::future::join(feed, read), end).await
    };
    running.await.unwrap_or_else(Ended::NotStarted)
}
