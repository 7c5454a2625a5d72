//! What every call of git runs with: its environment, its time limit and its thread.

use std::{path::Path, sync::Arc};

use tokio_util::sync::CancellationToken;

use crate::{
    model::{Error, Limits, Result},
    process::{Environment, ProcessTag, ToolLimits},
};

/// Runs work that calls git on a thread of its own, so that a git that hangs holds up no sweep and no other job.
pub async fn call<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    let (done, result) = tokio::sync::oneshot::channel();
    std::thread::spawn(move || {
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(work));
        let _ = done.send(outcome);
    });
    result
        .await
        .expect("the thread always answers")
        .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

/// The variables that git runs with, and the limits that end it.
#[derive(Clone)]
pub struct GitContext {
    pub(super) env: Arc<Environment>,
    pub(super) tool_limits: ToolLimits,
}

impl GitContext {
    /// The context for the calls of one owner. `owner` is that one's folder, and its next owner sweeps
    /// [`GitContext::tag`].
    pub fn new(env: &Arc<Environment>, limits: &Limits, owner: &Path, force_stop: &CancellationToken) -> Self {
        Self {
            env: Arc::clone(env),
            tool_limits: ToolLimits::new(limits, Self::tag(owner), force_stop),
        }
    }

    /// The tag of the git processes that this owner starts.
    pub fn tag(owner: &Path) -> ProcessTag {
        ProcessTag::of(&owner.join("git"))
    }

    /// Makes the calls heed a stop. Once `stop` is cancelled, a call that takes longer than the grace period fails as
    /// [`Error::stopped`] does.
    pub fn until(mut self, stop: &CancellationToken) -> Self {
        self.tool_limits.stop = stop.clone();
        self
    }

    /// Whether the time that a stop allows has run out. See [`ToolLimits::is_over`].
    pub fn is_over(&self, stopped: &mut Option<std::time::Instant>) -> bool {
        self.tool_limits.is_over(stopped)
    }

    /// Asks until `attempt` gives something, as when it waits for a lock. A stop ends the wait.
    pub fn wait_for<T>(&self, mut attempt: impl FnMut() -> Result<Option<T>>) -> Result<T> {
        let mut stopped_at = None;
        loop {
            if let Some(found) = attempt()? {
                return Ok(found);
            }
            if self.is_over(&mut stopped_at) {
                return Err(Error::stopped());
            }
            std::thread::sleep(std::time::Duration::from_millis(2));
        }
    }
}
