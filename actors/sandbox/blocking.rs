//! Keeps slow calls off the thread that the actors share.

/// Runs blocking work off the actors' thread. A panic in the work is resumed in the caller, whose supervisor deals with
/// it.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    let error = match tokio::task::spawn_blocking(work).await {
        Ok(result) => return result,
        Err(error) => error,
    };
    if error.is_panic() {
        std::panic::resume_unwind(error.into_panic());
    }
    // The runtime is going away, and the caller with it.
    std::future::pending().await
}
