//! Says what is wrong with the database, and what to do about it.

use crate::{
    artifacts::StateDir,
    model::{Error, ErrorCode},
};

/// What the user is told of a damaged database. It follows the database's path in a sentence.
pub(super) const DAMAGED: &str =
    "is damaged, and was left as it is. Restore it from a backup, or move the state folder away to start afresh";

/// Turns an error of SQLite's into one that tells the user what to do.
pub(super) fn fault(dir: &StateDir, cause: &rusqlite::Error) -> Error {
    use rusqlite::ErrorCode::{DatabaseCorrupt, DiskFull, NotADatabase, SystemIoFailure};
    let unreadable_row = matches!(cause, rusqlite::Error::FromSqlConversionFailure(..));
    let what = match cause.sqlite_error_code() {
        Some(DiskFull | SystemIoFailure) => {
            "cannot be written; the disk may be full. Free some space, then run `pi-actors resume`"
        }
        Some(DatabaseCorrupt | NotADatabase) => DAMAGED,
        _ if unreadable_row => DAMAGED,
        _ => "cannot be used",
    };
    ErrorCode::Store.because(format!("the database {} {what} ({cause})", dir.database().display()))
}
