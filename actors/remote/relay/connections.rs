//! What all of a batch's relays share: the server, the git remote, and how far the supervisor is with stopping.

use std::time::Duration;

use tokio::{sync::Mutex, time::Instant};
use tokio_util::sync::CancellationToken;

use crate::{
    adapters::git::Remote,
    remote::{protocol::WorkKind, temporal::Server},
};

/// How long what is known of the workers is good for.
const POLLED_FOR: Duration = Duration::from_secs(3);
/// The time limit for removing refs. Tidying is no reason to keep a batch's end waiting on the network.
pub(super) const TIDYING: Duration = Duration::from_secs(20);

pub(super) struct Connections {
    pub server: Server,
    pub remote: Remote,
    /// When the server was last asked whether any worker polls, and what it said.
    polled: Mutex<Option<(Instant, bool)>>,
    /// Cancelled when the supervisor is stopping, so that a relay which meets trouble gives up.
    pub stopping: CancellationToken,
    /// Cancelled when the supervisor no longer waits for any host.
    pub leaving: CancellationToken,
    pub dropped: CancellationToken,
}

impl Connections {
    pub(super) fn new(server: Server, remote: Remote) -> Self {
        let (polled, stopping, leaving, dropped) = Default::default();
        Self {
            server,
            remote,
            polled,
            stopping,
            leaving,
            dropped,
        }
    }

    /// Whether any worker polls the task queue. The answer is kept for a while, so that one call serves all the
    /// attempts that wait.
    pub(super) async fn is_polled(&self) -> bool {
        let mut polled = self.polled.lock().await;
        match *polled {
            Some((at, is_polled)) if at.elapsed() < POLLED_FOR => is_polled,
            _ => {
                let is_polled = self.server.is_polled(WorkKind::Attempt).await.unwrap_or(true);
                polled.insert((Instant::now(), is_polled)).1
            }
        }
    }
}
