//! The SQLite database in the state folder: the truth about every batch.
//!
//! Reads go straight to it. Writes go through one thread, which groups them into transactions.

mod commit;
mod commit_count;
mod fault;
mod marks;
mod open;
mod outbox;
mod read;
mod served;
mod transfer;
mod watches;
mod writer;

use std::{
    sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError},
    time::Duration,
};

pub use commit::{Commit, NewBatch};
use commit_count::CommitCount;
use fault::fault;
pub use outbox::{Notification, Undelivered};
use rusqlite::{Connection, ToSql, types::FromSql};
use serde::{Serialize, de::DeserializeOwned};
pub use served::ServiceRecord;
use writer::{Change, Writer};

use super::artifacts::StateDir;
use crate::model::Result;

/// A handle on the database, which is cheap to clone. Nothing is created until something is written.
#[derive(Clone)]
pub struct Store(Arc<Shared>);

/// What all clones of a [`Store`] share.
struct Shared {
    dir: StateDir,
    /// The connection for reads, which is opened at the first read of an existing database.
    reader: Mutex<Option<Connection>>,
    writer: OnceLock<Writer>,
    commits: Arc<CommitCount>,
}

impl Store {
    pub fn at(dir: StateDir) -> Self {
        Self(Arc::new(Shared {
            dir,
            reader: Mutex::default(),
            writer: OnceLock::new(),
            commits: Arc::default(),
        }))
    }

    pub fn dir(&self) -> &StateDir {
        &self.0.dir
    }

    /// Wakes the callers of [`Store::wait_for_change`], for a change that is not a commit.
    pub fn announce(&self) {
        self.0.commits.announce();
    }

    /// Waits until this process has committed since `seen`, or until another process may have.
    pub fn wait_for_change(&self, seen: &mut u64) {
        *seen = self.0.commits.wait_past(*seen, Duration::from_millis(200));
    }

    /// A number that is different after every commit, by this process or any other. Reading it costs next to nothing.
    pub fn data_version(&self) -> Result<i64> {
        self.read(|db| db.query_one("PRAGMA data_version", [], |row| row.get(0)))
    }

    /// Queues a change. Changes are committed in the order in which they are given.
    fn write(&self, change: impl Change + 'static) {
        self.writer().write(change);
    }

    /// Makes a change, and blocks until it is durable.
    fn write_now<T: Default + Send + 'static>(
        &self,
        apply: impl Fn(&Connection) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T> {
        self.writer().write_now(apply)
    }

    fn writer(&self) -> &Writer {
        self.0
            .writer
            .get_or_init(|| Writer::start(self.dir().clone(), Arc::clone(&self.0.commits)))
    }

    /// Runs queries on one snapshot. A database that does not exist reads as an empty one.
    fn read<T: Default>(&self, query: impl FnOnce(&Connection) -> rusqlite::Result<T>) -> Result<T> {
        let mut reader = lock(&self.0.reader);
        let connection = match &mut *reader {
            Some(connection) => connection,
            None if self.dir().database().exists() => reader.insert(open::open(self.dir())?),
            None => return Ok(T::default()),
        };
        connection
            .transaction()
            .and_then(|snapshot| query(&snapshot))
            .map_err(|cause| fault(self.dir(), &cause))
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A value that is stored as JSON in a `doc` column.
struct Doc<T>(T);

impl<T: Serialize> ToSql for Doc<T> {
    fn to_sql(&self) -> rusqlite::Result<rusqlite::types::ToSqlOutput<'_>> {
        serde_json::to_string(&self.0)
            .map(Into::into)
            .map_err(|cause| rusqlite::Error::ToSqlConversionFailure(cause.into()))
    }
}

impl<T: DeserializeOwned> FromSql for Doc<T> {
    fn column_result(value: rusqlite::types::ValueRef<'_>) -> rusqlite::types::FromSqlResult<Self> {
        serde_json::from_slice(value.as_bytes()?)
            .map(Self)
            .map_err(|cause| rusqlite::types::FromSqlError::Other(cause.into()))
    }
}
