//! What the store keeps of a batch that `serve` is to publish.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{
    adapters::store::{ServiceRecord, Store},
    model::{BatchStatus, Result, Span},
};

/// How often a pull request is looked at, unless its tracker says otherwise.
const FOLLOW_EVERY: Duration = Duration::from_secs(60);

/// The order to publish a batch, and how far that has got. It has the batch's key, and is stored before the batch is.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Publication {
    pub ordered_at: Timestamp,
    /// The title of a new pull request. Left out, it is the batch's goal.
    pub title: Option<String>,
    /// The shortest time between two looks at the pull request.
    pub follow_every: Span,
    /// The batch's last event when it was last published, or found to have nothing to publish.
    pub published_seq: Option<u64>,
    /// The address of the pull request, once there is one.
    pub url: Option<String>,
    /// Whether the request is followed no more: it was merged or closed, or a newer batch has taken it over.
    pub is_closed: bool,
    /// Why the last try at publishing failed.
    pub error: Option<String>,
}

impl ServiceRecord for Publication {
    const KIND: &str = "publication";
}

impl Publication {
    /// Stores the order to publish the batch that is to have this key.
    pub(super) fn order(store: &Store, key: &str, title: Option<String>, follow_every: Option<Span>) -> Result<()> {
        let order = Self {
            ordered_at: Timestamp::now(),
            title,
            follow_every: follow_every.unwrap_or(Span(FOLLOW_EVERY)),
            published_seq: None,
            url: None,
            is_closed: false,
            error: None,
        };
        store.put_service_record(key, &order)
    }

    /// Whether the batch has changed since it was last published.
    pub(super) fn is_behind(&self, batch: &BatchStatus) -> bool {
        self.published_seq != Some(batch.last_seq) && !self.is_closed
    }
}
