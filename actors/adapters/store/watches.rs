//! Watches in the database. Any process may change one: each change reads and writes the row in one transaction.

use std::time::Duration;

use jiff::Timestamp;
use rusqlite::{Connection, params};

use super::{Doc, Store, read::docs};
use crate::model::{ErrorCode, Result, WatchControl, WatchRecord};

/// The time for which a closed watch keeps its evidence.
const EVIDENCE_KEPT: Duration = Duration::from_secs(7 * 24 * 3600);

/// Inserts or replaces a watch's row, and numbers it as the newest change.
fn put(db: &Connection, watch: &WatchRecord) -> rusqlite::Result<()> {
    let now = Timestamp::now();
    let open = watch.status.control != WatchControl::Closed;
    let prune_at = (!open).then(|| (now + EVIDENCE_KEPT).as_millisecond());
    // The clock keeps `changed` rising when the newest row has been deleted.
    let sql = "INSERT INTO watches (key, id, scope, open, changed, prune_ms, doc)
               VALUES (?, ?, ?, ?, (SELECT max(coalesce(max(changed), 0) + 1, ?) FROM watches), ?, ?)
               ON CONFLICT DO UPDATE SET (open, changed, prune_ms, doc) =
                   (excluded.open, excluded.changed, excluded.prune_ms, excluded.doc)";
    let key = &watch.status.key;
    let id = &watch.status.watch_id;
    let scope = watch.scope.to_string();
    db.prepare_cached(sql)?
        .execute(params![
            key,
            id,
            scope,
            open,
            now.as_millisecond(),
            prune_at,
            Doc(watch)
        ])
        .map(drop)
}

impl Store {
    /// Stores `new`, and returns it. If a watch of that name and scope exists, `instead` is first given the newest one
    /// and `new`. It may return a watch to use in place of `new`, or an error, and then nothing is stored.
    pub fn add_watch(
        &self,
        new: WatchRecord,
        instead: impl Fn(WatchRecord, &WatchRecord) -> Result<Option<WatchRecord>> + Send + 'static,
    ) -> Result<WatchRecord> {
        let added = self.write_now(move |db| {
            let sql = "SELECT doc FROM watches WHERE id = ? AND scope = ? ORDER BY ordinal DESC LIMIT 1";
            let namesake = docs(db, sql, [&new.status.watch_id, &new.scope.to_string()])?.pop();
            if let Some(namesake) = namesake
                && let Some(existing_or_refusal) = instead(namesake, &new).transpose()
            {
                return Ok(Some(existing_or_refusal));
            }
            put(db, &new)?;
            Ok(Some(Ok(new.clone())))
        });
        added?.unwrap_or_else(|| Err(ErrorCode::Store.because("a watch was lost")))
    }

    /// Changes a watch as it is stored now. A change that fails leaves it as it was.
    pub fn change_watch(
        &self,
        key: &str,
        change: impl Fn(&mut WatchRecord) -> Result<()> + Send + 'static,
    ) -> Result<WatchRecord> {
        let wanted = key.to_owned();
        let changed = self.write_now(move |db| {
            let found: Option<WatchRecord> = docs(db, "SELECT doc FROM watches WHERE key = ?", [&wanted])?.pop();
            let Some(before) = found else { return Ok(None) };
            let mut after = before.clone();
            let result = change(&mut after);
            if result.is_ok() && after != before {
                after.version += 1;
                put(db, &after)?;
            }
            Ok(Some(result.map(|()| after)))
        });
        changed?.unwrap_or_else(|| Err(ErrorCode::NotFound.because(format!("there is no watch `{key}`"))))
    }

    pub fn watch(&self, key: &str) -> Result<Option<WatchRecord>> {
        self.one("SELECT doc FROM watches WHERE key = ?", [key])
    }

    /// The watches that have this id or key, the newest first.
    pub fn watches_named(&self, name: &str) -> Result<Vec<WatchRecord>> {
        self.read(|db| {
            docs(
                db,
                "SELECT doc FROM watches WHERE id = ?1 OR key = ?1 ORDER BY ordinal DESC",
                [name],
            )
        })
    }

    /// The watches of one scope or of all, the oldest first.
    pub fn watches(&self, scope: Option<String>, closed_too: bool) -> Result<Vec<WatchRecord>> {
        let sql = "SELECT doc FROM watches WHERE (open OR ?) AND scope = coalesce(?, scope) ORDER BY ordinal";
        self.read(|db| docs(db, sql, params![closed_too, scope]))
    }

    /// The watches that changed after the change numbered `last_read`, and the number for the next call. A first call
    /// has no number, and gets the open watches.
    pub fn watches_since(&self, last_read: Option<i64>) -> Result<(Vec<WatchRecord>, i64)> {
        self.read(|db| {
            let changed = match last_read {
                Some(last_read) => docs(db, "SELECT doc FROM watches WHERE changed > ?", [last_read])?,
                None => docs(db, "SELECT doc FROM watches WHERE open ORDER BY ordinal", [])?,
            };
            let mut newest = db.prepare_cached("SELECT coalesce(max(changed), 0) FROM watches")?;
            Ok((changed, newest.query_one([], |row| row.get(0))?))
        })
    }

    /// Drops the evidence of watches that were closed long enough ago. Their result cards stay.
    pub fn prune_watches(&self, now: Timestamp) -> Result<()> {
        let due = move |db: &Connection| {
            docs::<WatchRecord>(
                db,
                "SELECT doc FROM watches WHERE prune_ms <= ?",
                [now.as_millisecond()],
            )
        };
        if self.read(due)?.is_empty() {
            return Ok(());
        }
        self.write_now(move |db| {
            for mut watch in due(db)? {
                watch.status.evidence.clear();
                for episode in &mut watch.status.episodes {
                    episode.evidence.clear();
                }
                let row = params![Doc(&watch), watch.status.key];
                db.execute("UPDATE watches SET doc = ?, prune_ms = NULL WHERE key = ?", row)?;
            }
            Ok(())
        })
    }

    /// Counts one request to the classifier for the watch with this key. `refusal` is given that day's counts of the
    /// watch and of the project. If it objects, nothing is counted, and its reason is returned.
    pub fn spend_review(
        &self,
        key: &str,
        now: Timestamp,
        refusal: fn(u32, u32) -> Option<String>,
    ) -> Result<Option<String>> {
        let key = key.to_owned();
        let day = now.strftime("%F").to_string();
        self.write_now(move |db| {
            db.execute("DELETE FROM reviews WHERE day < ?", [&day])?;
            let counts = "SELECT coalesce(sum(requests * (watch = ?)), 0), coalesce(sum(requests), 0) FROM reviews";
            let refused = db.query_one(counts, [&key], |row| Ok(refusal(row.get(0)?, row.get(1)?)))?;
            if refused.is_none() {
                let count = "INSERT INTO reviews VALUES (?, ?, 1) ON CONFLICT DO UPDATE SET requests = requests + 1";
                db.execute(count, [&day, &key])?;
            }
            Ok(refused)
        })
    }
}
