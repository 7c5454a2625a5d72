//! Answers and streams that suit an asynchronous program and a synchronous one alike.

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    pin::Pin,
    task::{Context, Poll},
};

use tokio::sync::{mpsc, oneshot};

use crate::model::{Error, ErrorCode, Result};

/// The answer to a request. Await it, on any executor, or [`wait`](Self::wait) for it.
///
/// The request is made whether or not anyone looks at the answer.
#[derive(Debug)]
#[must_use = "the request may have been refused"]
pub struct Reply<T>(oneshot::Receiver<Result<T>>);

impl<T: Send + 'static> Reply<T> {
    /// A reply, and the sender through which it is answered.
    pub(crate) fn channel() -> (oneshot::Sender<Result<T>>, Self) {
        let (answer, reply) = oneshot::channel();
        (answer, Self(reply))
    }

    /// Runs blocking work on a thread of its own. The work can ask whether anyone still wants its answer.
    pub(crate) fn from_thread(work: impl FnOnce(&dyn Fn() -> bool) -> Result<T> + Send + 'static) -> Self {
        let (answer, reply) = Self::channel();
        std::thread::spawn(move || {
            let result = catch_panic(|| work(&|| !answer.is_closed()));
            let _ = answer.send(result);
        });
        reply
    }

    /// Blocks the thread until the answer is there.
    ///
    /// # Panics
    ///
    /// If it is called inside a tokio runtime, where the reply should be awaited.
    pub fn wait(self) -> Result<T, Error> {
        self.0.blocking_recv().unwrap_or_else(|_| Err(Error::stopped()))
    }
}

impl<T> Future for Reply<T> {
    type Output = Result<T, Error>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        Pin::new(&mut self.0)
            .poll(cx)
            .map(|answer| answer.unwrap_or_else(|_| Err(Error::stopped())))
    }
}

/// Items in order, read from the disk as they are wanted. A slow reader misses nothing and holds nothing up.
///
/// Use [`recv`](Self::recv) in async code. Elsewhere it is a blocking [`Iterator`].
#[derive(Debug)]
pub struct Feed<T>(mpsc::Receiver<Result<T>>);

/// The writing end of a feed.
pub(super) struct FeedWriter<T>(mpsc::Sender<Result<T>>);

impl<T> FeedWriter<T> {
    /// Sends an item, and blocks while the feed is full. Returns false once the reader has gone.
    pub(super) fn send(&self, item: T) -> bool {
        self.0.blocking_send(Ok(item)).is_ok()
    }

    /// Whether the feed still has its reader.
    pub(super) fn is_wanted(&self) -> bool {
        !self.0.is_closed()
    }
}

impl<T: Send + 'static> Feed<T> {
    pub(super) fn from_thread(work: impl FnOnce(&FeedWriter<T>) -> Result<()> + Send + 'static) -> Self {
        let (items, feed) = mpsc::channel(64);
        std::thread::spawn(move || {
            let writer = FeedWriter(items);
            if let Err(error) = catch_panic(|| work(&writer)) {
                let _ = writer.0.blocking_send(Err(error));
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
    /// If it is called inside a tokio runtime, where [`Feed::recv`] should be awaited.
    fn next(&mut self) -> Option<Self::Item> {
        self.0.blocking_recv()
    }
}

/// Turns a panic into an error. It would otherwise only close the channel, which a reader takes for the end of a feed
/// or for a supervisor that has stopped.
fn catch_panic<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|panic| {
        let cause = panic
            .downcast_ref::<String>()
            .map(String::as_str)
            .or_else(|| panic.downcast_ref::<&str>().copied());
        let cause = cause.unwrap_or("no cause was given");
        Err(ErrorCode::Io.because(format!(
            "pi-actors crashed while it answered: {cause}; please report this bug"
        )))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panic_behind_a_feed_is_its_last_item() {
        let feed = Feed::from_thread(|writer| {
            writer.send(1);
            panic!("out of range")
        });
        let items: Vec<_> = feed.collect();
        assert!(
            matches!(&items[..], [Ok(1), Err(error)] if error.message.contains("out of range")),
            "{items:?}"
        );
    }

    #[test]
    fn a_panic_behind_a_reply_is_not_taken_for_a_stop() {
        let error = Reply::<()>::from_thread(|_| std::panic::panic_any("out of range".to_owned()))
            .wait()
            .unwrap_err();
        assert!(
            error.code != ErrorCode::Stopped && error.message.contains("out of range"),
            "{error:?}"
        );
    }
}
