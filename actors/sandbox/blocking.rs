//! Keeps slow calls off the thread that the actors share.

/// Runs blocking work off the actors' thread. A panic in the work is resumed in the caller, whose supervisor deals with
/// it.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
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
