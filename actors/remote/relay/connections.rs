//! What all of a batch's relays share: the server, the git remote, and how far the supervisor is with stopping.

use std::time::Duration;

use tokio::{sync::Mutex, time::Instant};
use tokio_util::sync::CancellationToken;

use crate::{
    adapters::git::Remote,
    remote::{protocol::WorkKind, temporal::Server},
};

/// How long the server's answer to whether any host polls is reused.
const POLLED_FOR: Duration = Duration::from_secs(3);
/// The time limit for removing refs. Tidying is no reason to keep a batch's end waiting on the network.
pub(super) const TIDYING: Duration = Duration::from_secs(20);

/// The server's latest answer to whether any host polls.
#[derive(Clone, Copy)]
struct PollingAnswer {
    at: Instant,
    is_polled: bool,
}

/// A batch's links to Temporal and to the git remote.
pub(super) struct Connections {
    pub server: Server,
    pub remote: Remote,
    polled: Mutex<Option<PollingAnswer>>,
    /// Cancelled when the supervisor is stopping, so that a relay which meets trouble gives up.
    pub stopping: CancellationToken,
    /// Cancelled when the supervisor no longer waits for any host.
    pub leaving: CancellationToken,
    /// Cancelled when the batch drops its `Hosts`, which ends every relay.
    pub dropped: CancellationToken,
}

impl Connections {
    pub(super) fn new(server: Server, remote: Remote) -> Self {
        Self {
            server,
            remote,
            polled: Mutex::new(None),
            stopping: CancellationToken::new(),
            leaving: CancellationToken::new(),
            dropped: CancellationToken::new(),
        }
    }

    /// Whether any host polls the task queue. The answer is kept for a while, so that one call serves all the
    /// attempts that wait.
    pub(super) async fn is_polled(&self) -> bool {
        let mut polled = self.polled.lock().await;
        if let Some(answer) = *polled
            && answer.at.elapsed() < POLLED_FOR
        {
            return answer.is_polled;
        }
        let is_polled = self.server.is_polled(WorkKind::Attempt).await.unwrap_or(true);
        *polled = Some(PollingAnswer {
            at: Instant::now(),
            is_polled,
        });
        is_polled
    }
}
