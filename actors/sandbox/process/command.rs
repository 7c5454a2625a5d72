//! Runs one command to its end, with a time limit and a bounded record of its output.

use std::{ffi::OsString, fmt, io, pin::pin, process::ExitStatus, time::Duration};

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    time::{sleep, timeout},
};
use tokio_util::sync::CancellationToken;

use super::{HeadTailBuffer, LAST_DRAIN, Launcher, pipe_from_child, pipe_to_child};
use crate::model::Span;

/// The first error is at the start of a command's output, and the summary at its end.
const HEAD: usize = 2 << 10;
const TAIL: usize = 6 << 10;

#[derive(Debug)]
pub struct Ran {
    pub ended: Ended,
    /// Stdout and stderr together.
    pub output: String,
}

#[derive(Debug)]
pub enum Ended {
    Exited(ExitStatus),
    TimedOut(Span),
    Stopped,
    NotStarted(io::Error),
}

impl Ran {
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

pub async fn run(
    launcher: &Launcher,
    words: &[String],
    input: &[u8],
    limit: Duration,
    stop: &CancellationToken,
) -> Ran {
    run_keeping(launcher, words, input, (limit, stop), 0).await.0
}

/// The same, with the whole output too if that is no longer than `largest`.
pub async fn run_keeping(
    launcher: &Launcher,
    words: &[String],
    input: &[u8],
    (limit, stop): (Duration, &CancellationToken),
    largest: usize,
) -> (Ran, Option<String>) {
    let (mut kept, mut held, mut whole) = (HeadTailBuffer::<HEAD, TAIL>::default(), Vec::new(), Some(Vec::new()));
    let mut keep = |masked: &[u8]| {
        kept.add(masked);
        whole.take_if(|whole| whole.len() + masked.len() > largest);
        if let Some(whole) = &mut whole {
            whole.extend_from_slice(masked);
        }
    };
    let take = |chunk: &[u8]| keep(&launcher.mask.apply_next(&mut held, chunk));
    let ended = stream(launcher, words, input, limit, stop, take).await;
    keep(&held);
    let output = String::from_utf8_lossy(&kept.bytes()).trim_end().to_owned();
    (
        Ran { ended, output },
        whole.map(|whole| String::from_utf8_lossy(&whole).into_owned()),
    )
}

/// The same, handing the output to `take` as it comes.
pub async fn stream(
    launcher: &Launcher,
    words: &[String],
    input: &[u8],
    limit: Duration,
    stop: &CancellationToken,
    mut take: impl FnMut(&[u8]),
) -> Ended {
    let running = async {
        let ((mut stdin, reader), (mut output, writer)) = (pipe_to_child()?, pipe_from_child()?);
        let words: Vec<_> = words.iter().map(OsString::from).collect();
        let mut child = launcher.spawn(&words, [reader, writer.try_clone()?, writer]).await?;
        let feed = async move { stdin.write_all(input).await.ok() };
        let read = async {
            let mut chunk = vec![0; 32 << 10];
            while let Ok(length @ 1..) = output.read(&mut chunk).await {
                take(&chunk[..length]);
            }
        };
        let mut talk = pin!(futures_util::future::join(feed, read));
        let mut end = pin!(async {
            let cut_short = tokio::select! {
                biased;
                status = child.wait() => return status.map(Ended::Exited),
                () = stop.cancelled() => Ended::Stopped,
                () = sleep(limit) => Ended::TimedOut(Span(limit)),
            };
            child.stop().await.map(|_| cut_short)
        });
        tokio::select! {
            _ = &mut talk => end.await,
            ended = &mut end => {
                let _ = timeout(LAST_DRAIN, talk).await;
                ended
            }
        }
    };
    running.await.unwrap_or_else(Ended::NotStarted)
}
