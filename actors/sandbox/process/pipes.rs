//! Pipes to and from a child process.

use std::{io, os::fd::OwnedFd, pin::pin, time::Duration};

use tokio::{net::unix::pipe, time::timeout};

/// The longest wait for the end of a child's output after the child has exited. The two are different events, since a
/// grandchild can keep a pipe open.
pub const LAST_DRAIN: Duration = Duration::from_millis(250);

/// Makes a pipe that a child reads. Returns our end, and then the child's.
pub fn pipe_to_child() -> io::Result<(pipe::Sender, OwnedFd)> {
    let (childs_end, our_end) = io::pipe()?;
    Ok((pipe::Sender::from_owned_fd(our_end.into())?, childs_end.into()))
}

/// Makes a pipe that a child writes to. Returns our end, and then the child's.
pub fn pipe_from_child() -> io::Result<(pipe::Receiver, OwnedFd)> {
    let (our_end, childs_end) = io::pipe()?;
    Ok((pipe::Receiver::from_owned_fd(our_end.into())?, childs_end.into()))
}

/// Runs `exchange`, which reads and writes a child's pipes, until `end` has given the child's outcome. Output that is
/// still on its way then has [`LAST_DRAIN`] to arrive.
pub async fn exchange_until<T>(exchange: impl Future, end: impl Future<Output = T>) -> T {
    let mut exchange = pin!(exchange);
    let mut end = pin!(end);
    tokio::select! {
        _ = &mut exchange => end.await,
        outcome = &mut end => {
            let _ = timeout(LAST_DRAIN, exchange).await;
            outcome
        }
    }
}
