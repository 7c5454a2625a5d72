//! The time that a process gets to end by itself.

use std::time::Duration;

use tokio_util::sync::CancellationToken;

/// The time that a process has between SIGTERM and SIGKILL.
#[derive(Clone, Debug)]
pub struct Grace {
    pub period: Duration,
    /// The token that ends every grace period at once.
    pub force_stop: CancellationToken,
}

impl Grace {
    /// Returns when the grace period is over, counted from now.
    pub async fn over(&self) {
        let _ = tokio::time::timeout(self.period, self.force_stop.cancelled()).await;
    }

    /// Waits out the grace period, and then for `more`. A forced stop ends both waits.
    pub(super) async fn expire_and_then(&self, more: impl Future<Output = ()>) {
        self.over().await;
        self.force_stop.run_until_cancelled(more).await;
    }
}
