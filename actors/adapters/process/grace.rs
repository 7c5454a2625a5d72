//! The time that a process gets to end by itself.

use std::time::Duration;

use tokio_util::sync::CancellationToken;

/// How long a process has between SIGTERM and SIGKILL.
#[derive(Clone, Debug)]
pub(crate) struct Grace {
    pub period: Duration,
    /// Ends every grace period at once.
    pub hurry: CancellationToken,
}

impl Grace {
    pub(crate) async fn over(&self) {
        let _ = tokio::time::timeout(self.period, self.hurry.cancelled()).await;
    }
}
