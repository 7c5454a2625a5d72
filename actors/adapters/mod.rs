//! The outside world, a module for each part of it.

pub(crate) mod archive;
pub(crate) mod artifacts;
pub(crate) mod changes;
pub(crate) mod clock;
pub(crate) mod companion;
pub(crate) mod files;
pub(crate) mod generated;
pub(crate) mod git;
mod http;
pub(crate) mod jev;
pub(crate) mod listeners;
pub(crate) mod lock;
pub(crate) mod mirror;
pub(crate) mod mounts;
pub(crate) mod noticeboard;
pub(crate) mod otlp;
pub(crate) mod pi;
pub(crate) mod ports;
pub(crate) mod process;
pub(crate) mod prompts;
pub(crate) mod sandbox;
pub(crate) mod serve;
pub(crate) mod socket;
pub(crate) mod store;

/// Runs blocking work off the actors' thread. A panic in it goes on in the caller, whose supervisor deals with it.
pub(crate) async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    match tokio::task::spawn_blocking(work)
        .await
        .map_err(tokio::task::JoinError::try_into_panic)
    {
        Ok(result) => result,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        // The runtime is going away, and the caller with it.
        Err(Err(_)) => std::future::pending().await,
    }
}
