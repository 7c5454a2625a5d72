//! The one thread that writes. Whatever arrives while it waits for the disk goes into its next transaction.

use std::sync::Arc;

use crossbeam_channel::{Receiver, Sender};
use rusqlite::{Connection, TransactionBehavior};

use super::{commit_count::CommitCount, fault::fault, open};
use crate::{
    artifacts::StateDir,
    model::{ErrorCode, Result},
};

/// How many changes may share one transaction.
const LARGEST_GROUP: usize = 256;

/// A change, and what to do once it is durable or has failed.
pub(super) trait Change: Send {
    /// Makes the change inside a transaction. It may be called again if that transaction fails.
    fn apply(&mut self, connection: &Connection) -> rusqlite::Result<()>;
    /// Takes the news that the change is durable, or has failed.
    fn done(self: Box<Self>, result: Result<()>);
}

type Write = Box<dyn Change>;

/// The handle of the thread that writes. The thread ends when this is dropped.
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

    /// Makes a change, and blocks until it is durable.
    pub(super) fn write_now<T: Default + Send + 'static>(
        &self,
        apply: impl Fn(&Connection) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T> {
        struct Awaited<F, T> {
            apply: F,
            value: T,
            done: Sender<Result<T>>,
        }

        impl<F: Fn(&Connection) -> rusqlite::Result<T> + Send, T: Send> Change for Awaited<F, T> {
            fn apply(&mut self, connection: &Connection) -> rusqlite::Result<()> {
                self.value = (self.apply)(connection)?;
                Ok(())
            }

            fn done(self: Box<Self>, result: Result<()>) {
                let Self { value, done, .. } = *self;
                let _ = done.send(result.map(|()| value));
            }
        }

        let (done, result) = crossbeam_channel::bounded(1);
        self.write(Awaited {
            apply,
            value: T::default(),
            done,
        });
        result
            .recv()
            .unwrap_or_else(|_| Err(ErrorCode::Store.because("a write to the database was lost")))
    }
}

/// Commits the changes as they come, until the `Writer` is dropped.
fn serve(dir: &StateDir, writes: &Receiver<Write>, commits: &CommitCount) {
    let mut connection = None;
    for first in writes {
        let mut group: Vec<_> = std::iter::once(first)
            .chain(writes.try_iter().take(LARGEST_GROUP - 1))
            .collect();
        let of_the_group = commit(dir, &mut connection, &mut group);
        // A group that fails is tried again one change at a time, so that only the change at fault fails.
        let tries_each_alone = of_the_group.is_err() && group.len() > 1;
        for mut write in group {
            let result = if tries_each_alone {
                commit(dir, &mut connection, std::slice::from_mut(&mut write))
            } else {
                of_the_group.clone()
            };
            write.done(result);
        }
        commits.announce();
    }
}

/// Applies the changes in one transaction. It opens the database first if `connection` is `None`.
fn commit(dir: &StateDir, connection: &mut Option<Connection>, group: &mut [Write]) -> Result<()> {
    let fault = |cause| fault(dir, &cause);
    let connection = match connection {
        Some(connection) => connection,
        None => {
            dir.create()?;
            connection.insert(open::open(dir)?)
        }
    };
    let transaction = connection
        .transaction_with_behavior(TransactionBehavior::Immediate)
        .map_err(fault)?;
    // A newer pi-actors may have migrated the database while this one was running.
    open::refuse_newer_format(&transaction, dir)?;
    for write in group {
        write.apply(&transaction).map_err(fault)?;
    }
    transaction.commit().map_err(fault)
}
