//! Opens the database, and brings its schema up to date.

use std::time::Duration;

use rusqlite::Connection;
use rusqlite_migration::{M, Migrations};

use super::fault::{DAMAGED, fault};
use crate::{
    artifacts::StateDir,
    lock::Lock,
    model::{ErrorCode, Result},
};

/// The steps from an empty database to today's format. The list is only ever appended to.
const MIGRATIONS: &[M<'_>] = &[
    M::up(include_str!("001-batches.sql")),
    M::up(include_str!("002-watches.sql")),
    M::up(include_str!("003-phases.sql")),
    M::up(include_str!("004-trees.sql")),
];

pub(super) fn open(dir: &StateDir) -> Result<Connection> {
    let fault = |cause| fault(dir, &cause);
    let refusal = |what: &str| ErrorCode::Store.because(format!("the database {} {what}", dir.database().display()));
    // Two processes that create the database at once would trip over the switch to WAL, which does not wait.
    let _one_at_a_time = Lock::wait_for(&dir.database_lock())?;
    // SQLite takes an emptied file for a new database.
    let emptied = dir.database().metadata().is_ok_and(|file| file.len() < 100);
    if emptied && crate::files::entries(&dir.0).any(|entry| entry.path().join("events.jsonl").exists()) {
        return Err(refusal(DAMAGED));
    }
    let mut connection = Connection::open(dir.database()).map_err(fault)?;
    connection.busy_timeout(Duration::from_secs(30)).map_err(fault)?;
    refuse_newer_format(&connection, dir)?;
    connection
        .execute_batch("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA foreign_keys = ON")
        .map_err(fault)?;
    connection.set_prepared_statement_cache_capacity(32);
    Migrations::from_slice(MIGRATIONS)
        .to_latest(&mut connection)
        .map_err(|cause| match cause {
            rusqlite_migration::Error::RusqliteError { err, .. } => fault(err),
            other => refusal(&format!("cannot be migrated ({other})")),
        })?;
    Ok(connection)
}

/// Fails if a newer pi-actors has migrated the database.
pub(super) fn refuse_newer_format(connection: &Connection, dir: &StateDir) -> Result<()> {
    let version = connection
        .prepare_cached("PRAGMA user_version")
        .and_then(|mut pragma| pragma.query_one([], |row| row.get::<_, u32>(0)));
    match version.map_err(|cause| fault(dir, &cause))? as usize {
        version if version > MIGRATIONS.len() => Err(ErrorCode::Store.because(format!(
            "the database {} has format {version}, from a newer pi-actors; this one reads up to {}. Upgrade pi-actors",
            dir.database().display(),
            MIGRATIONS.len()
        ))),
        _ => Ok(()),
    }
}
