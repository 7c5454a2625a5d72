//! Keeps slow work from holding up the page's other requests.

use crate::model::{ErrorCode, Result};

/// Runs work that reads the store, git or files, away from the thread that serves the connections.
pub(super) async fn on_a_thread<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    match tokio::task::spawn_blocking(work).await {
        Ok(result) => result,
        Err(cause) => Err(ErrorCode::Io.because(format!("the page could not answer: {cause}"))),
    }
}
