//! The one thread that writes. Whatever arrives while it waits for the disk goes into its next transaction.

use std::sync::Arc;

use crossbeam_channel::{Receiver, Sender};
use rusqlite::{Connection, TransactionBehavior};

use super::{commit_count::CommitCount, fault::fault, open};
use crate::{
    artifacts::StateDir,
    model::{ErrorCode, Result},
};

/// A change, and what to do once it is durable or has failed.
pub(super) trait Change: Send {
    fn apply(&mut self, connection: &Connection) -> rusqlite::Result<()>;
    fn done(self: Box<Self>, result: Result<()>);
}

type Write = Box<dyn Change>;

/// The thread ends when this is dropped.
pub(super) struct Writer(Sender<Write>);

impl Writer {
    pub(super) fn start(dir: StateDir, commits: Arc<CommitCount>) -> Self {
        let (writer, writes) = crossbeam_channel::unbounded();
        // If the thread cannot start, each write fails and says so.
        let _ = std::thread::Builder::new()
            .name("pi-actors-store".into())
            .spawn(move || serve(&dir, &writes, &commits));
        Self(writer)
    }

    pub(super) fn write(&self, change: impl Change + 'static) {
        if let Err(unsent) = self.0.send(Box::new(change)) {
            unsent.0.done(Err(
                ErrorCode::Store.because("the thread that writes the database has ended")
            ));
        }
    }

    /// Blocks until the change is durable.
    pub(super) fn write_now<T: Default + Send + 'static>(
        &self,
        apply: impl Fn(&Connection) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T> {
        struct Awaited<F, T>(F, T, Sender<Result<T>>);

        impl<F: Fn(&Connection) -> rusqlite::Result<T> + Send, T: Send> Change for Awaited<F, T> {
            fn apply(&mut self, connection: &Connection) -> rusqlite::Result<()> {
                self.0(connection).map(|value| self.1 = value)
            }

            fn done(self: Box<Self>, result: Result<()>) {
                let Self(_, value, done) = *self;
                let _ = done.send(result.map(|()| value));
            }
        }

        let (done, result) = crossbeam_channel::bounded(1);
        self.write(Awaited(apply, T::default(), done));
        result
            .recv()
            .unwrap_or_else(|_| Err(ErrorCode::Store.because("a write to the database was lost")))
    }
}

fn serve(dir: &StateDir, writes: &Receiver<Write>, commits: &CommitCount) {
    let mut connection = None;
    for first in writes {
        let mut group: Vec<_> = std::iter::once(first).chain(writes.try_iter().take(255)).collect();
        match commit(dir, &mut connection, &mut group) {
            Ok(()) => group.into_iter().for_each(|write| write.done(Ok(()))),
            // One at a time, so that only the change at fault fails.
            Err(_) if group.len() > 1 => group.into_iter().for_each(|mut write| {
                let result = commit(dir, &mut connection, std::slice::from_mut(&mut write));
                write.done(result);
            }),
            Err(error) => group.into_iter().for_each(|write| write.done(Err(error.clone()))),
        }
        commits.announce();
    }
}

fn commit(dir: &StateDir, connection: &mut Option<Connection>, group: &mut [Write]) -> Result<()> {
    let fault = |cause| fault(dir, &cause);
    let connection = match connection {
        Some(connection) => connection,
        None => connection.insert(dir.create().and_then(|()| open::open(dir))?),
    };
    let transaction = connection
        .transaction_with_behavior(TransactionBehavior::Immediate)
        .map_err(fault)?;
    // A newer pi-actors may have migrated the database while this one was running.
    open::refuse_newer(&transaction, dir)?;
    group
        .iter_mut()
        .try_for_each(|write| write.apply(&transaction))
        .map_err(fault)?;
    transaction.commit().map_err(fault)
}
