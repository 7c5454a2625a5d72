//! The notifications that have not arrived yet.

use std::time::Duration;

use jiff::Timestamp;
use rusqlite::{Connection, OptionalExtension, params};

use super::{Doc, Store};
use crate::model::{BatchId, Channel, Result};

/// A delivery that began longer ago than this belongs to a process that has died.
const LONGEST_DELIVERY: Duration = Duration::from_secs(15);

/// A notification for one channel.
#[derive(Clone, Debug)]
pub struct Notification {
    pub channel: Channel,
    pub batch: Option<BatchId>,
    /// The JSON that the channel gets.
    pub body: String,
}

/// A notification in the outbox, without its body.
#[derive(Clone, Debug)]
pub struct Undelivered {
    pub id: i64,
    pub batch: Option<BatchId>,
    pub created_at: Timestamp,
    /// The number of deliveries of it that have failed.
    pub failures: u32,
}

impl Notification {
    pub(super) fn insert(&self, db: &Connection) -> rusqlite::Result<()> {
        let batch = self.batch.as_ref().map(BatchId::as_str);
        let now = Timestamp::now().as_millisecond();
        db.prepare_cached("INSERT INTO outbox (channel, batch, created_ms, doc) VALUES (?, ?, ?, ?)")?
            .execute(params![Doc(self.channel), batch, now, self.body])
            .map(drop)
    }
}

impl Store {
    /// Stores notifications that belong to no commit of a batch.
    pub fn add_notifications(&self, notifications: Vec<Notification>) -> Result<()> {
        self.write_now(move |db| notifications.iter().try_for_each(|one| one.insert(db)))
    }

    /// What waits for this channel, oldest first.
    pub fn undelivered(&self, channel: Channel) -> Result<Vec<Undelivered>> {
        let read_row = |row: &rusqlite::Row<'_>| {
            Ok(Undelivered {
                id: row.get(0)?,
                batch: row.get::<_, Option<String>>(1)?.map(|id| id.as_str().into()),
                created_at: Timestamp::from_millisecond(row.get(2)?).unwrap_or_default(),
                failures: row.get(3)?,
            })
        };
        self.read(|db| {
            db.prepare_cached("SELECT id, batch, created_ms, failures FROM outbox WHERE channel = ? ORDER BY id")?
                .query_map([Doc(channel)], read_row)?
                .collect()
        })
    }

    /// Takes a notification to deliver it, and returns its body. There is none if someone else is delivering it.
    pub fn claim_notification(&self, id: i64) -> Result<Option<String>> {
        let claim =
            "UPDATE outbox SET claimed_ms = ?1 WHERE id = ?2 AND (claimed_ms IS NULL OR abs(?1 - claimed_ms) > ?3)
                     RETURNING doc";
        self.write_now(move |db| {
            let values = params![
                Timestamp::now().as_millisecond(),
                id,
                LONGEST_DELIVERY.as_millis() as i64
            ];
            db.query_one(claim, values, |row| row.get(0)).optional()
        })
    }

    /// Ends a claim. A notification that has arrived is removed.
    pub fn settle_notification(&self, id: i64, has_arrived: bool) -> Result<()> {
        let sql = if has_arrived {
            "DELETE FROM outbox WHERE id = ?"
        } else {
            "UPDATE outbox SET claimed_ms = NULL, failures = failures + 1 WHERE id = ?"
        };
        self.write_now(move |db| db.execute(sql, [id]).map(drop))
    }
}
