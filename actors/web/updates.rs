//! Tells a browser, through server-sent events, when its view is out of date.

use std::{
    convert::Infallible,
    sync::{Arc, atomic::Ordering},
    time::{Duration, Instant},
};

use axum::{
    extract::{Query, State},
    response::{
        IntoResponse,
        sse::{Event, Sse},
    },
};

use super::{address::Address, blocking::on_a_thread, site::Site};
use crate::model::Result;

/// Another process cannot wake this one, so the store is asked this often whether it has changed.
const POLL: Duration = Duration::from_millis(100);
/// A view is renewed this often in any case. Its clocks run on, and a supervisor that is killed commits nothing.
const LONGEST_SILENCE: Duration = Duration::from_secs(5);
const RECONNECT_AFTER: Duration = Duration::from_secs(1);

/// A few numbers that change when a view does.
#[derive(Default, PartialEq)]
struct Fingerprint {
    store_versions: Vec<i64>,
    background_progress: u64,
    is_batch_owned: bool,
    transcript_bytes: u64,
}

/// One browser's connection.
struct Listener {
    site: Arc<Site>,
    address: Address,
    /// The fingerprint at the last event. There is none before the first, which is therefore sent at once.
    last_sent: Option<Result<Fingerprint>>,
}

/// Sends an event whenever the view at this address may have changed.
pub(super) async fn stream(State(site): State<Arc<Site>>, Query(address): Query<Address>) -> impl IntoResponse {
    let listener = Listener {
        site,
        address,
        last_sent: None,
    };
    Sse::new(futures_util::stream::unfold(listener, |mut listener| async move {
        listener.wait_for_change().await;
        let event = Event::default().retry(RECONNECT_AFTER).data("changed");
        Some((Ok::<_, Infallible>(event), listener))
    }))
}

impl Listener {
    async fn wait_for_change(&mut self) {
        let start = Instant::now();
        loop {
            let site = Arc::clone(&self.site);
            let address = self.address.clone();
            let now = Some(on_a_thread(move || fingerprint(&site, &address)).await);
            if now != self.last_sent || start.elapsed() >= LONGEST_SILENCE {
                self.last_sent = now;
                return;
            }
            tokio::time::sleep(POLL).await;
        }
    }
}

fn fingerprint(site: &Site, address: &Address) -> Result<Fingerprint> {
    let mut fingerprint = Fingerprint::default();
    if address.batch.is_empty() {
        for project in site.listed_projects() {
            fingerprint.store_versions.push(project.client.store.data_version()?);
        }
        return Ok(fingerprint);
    }
    let client = site.project(address)?.client;
    let batch = address.batch_id();
    fingerprint.store_versions.push(client.store.data_version()?);
    fingerprint.background_progress = site.progress.load(Ordering::Relaxed);
    fingerprint.is_batch_owned = batch.is_valid() && client.store.is_owned(&batch);
    if fingerprint.is_batch_owned && !address.job.is_empty() {
        for (_, file) in client.sessions(&batch, &address.job.as_str().into())? {
            fingerprint.transcript_bytes += file.metadata().map_or(0, |file| file.len());
        }
    }
    Ok(fingerprint)
}
