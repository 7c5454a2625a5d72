//! Answers and streams that suit an asynchronous host and a synchronous one alike.

use std::{
    pin::Pin,
    task::{Context, Poll},
};

use tokio::sync::{mpsc, oneshot};

use crate::model::{Error, Result};

/// The answer to a request. Await it, on any executor, or [`wait`](Self::wait) for it.
///
/// The request is made whether or not anyone looks at the answer.
#[derive(Debug)]
#[must_use = "the request may have been refused"]
pub struct Reply<T>(oneshot::Receiver<Result<T>>);

impl<T: Send + 'static> Reply<T> {
    pub(crate) fn channel() -> (oneshot::Sender<Result<T>>, Self) {
        let (answer, reply) = oneshot::channel();
        (answer, Self(reply))
    }

    /// Runs blocking work on a thread of its own. The work can ask whether anyone still wants its answer.
    pub(crate) fn from_thread(work: impl FnOnce(&dyn Fn() -> bool) -> Result<T> + Send + 'static) -> Self {
        let (answer, reply) = Self::channel();
        std::thread::spawn(move || {
            let result = work(&|| !answer.is_closed());
            let _ = answer.send(result);
        });
        reply
    }

    /// Blocks the thread until the answer is there.
    ///
    /// # Panics
    ///
    /// Inside a tokio runtime, where the reply should be awaited.
    pub fn wait(self) -> Result<T, Error> {
        self.0.blocking_recv().unwrap_or_else(|_| Err(Error::stopped()))
    }
}

impl<T> Future for Reply<T> {
    type Output = Result<T, Error>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        Pin::new(&mut self.0).poll(cx).map(|answer| answer.unwrap_or_else(|_| Err(Error::stopped())))
    }
}

/// Items in order, read from the disk as they are wanted. A slow reader misses nothing and holds nothing up.
///
/// Use [`recv`](Self::recv) in async code. Elsewhere it is a blocking [`Iterator`].
#[derive(Debug)]
pub struct Feed<T>(mpsc::Receiver<Result<T>>);

/// The writing end of a feed.
pub(super) struct Tap<T>(mpsc::Sender<Result<T>>);

impl<T> Tap<T> {
    /// False once the reader has gone.
    pub(super) fn send(&self, item: T) -> bool {
        self.0.blocking_send(Ok(item)).is_ok()
    }

    pub(super) fn is_wanted(&self) -> bool {
        !self.0.is_closed()
    }
}

impl<T: Send + 'static> Feed<T> {
    pub(super) fn from_thread(work: impl FnOnce(&Tap<T>) -> Result<()> + Send + 'static) -> Self {
        let (items, feed) = mpsc::channel(64);
        std::thread::spawn(move || {
            let tap = Tap(items);
            if let Err(error) = work(&tap) {
                let _ = tap.0.blocking_send(Err(error));
            }
        });
        Self(feed)
    }

    /// The next item, or `None` at the end. Nothing follows an error.
    pub async fn recv(&mut self) -> Option<Result<T, Error>> {
        self.0.recv().await
    }
}

impl<T> Iterator for Feed<T> {
    type Item = Result<T, Error>;

    /// # Panics
    ///
    /// Inside a tokio runtime, where [`Feed::recv`] should be awaited.
    fn next(&mut self) -> Option<Self::Item> {
        self.0.blocking_recv()
    }
}
