//! The blocking calls of a [`Worker`], each on a runtime of its own.

#[cfg(not(feature = "temporal"))]
use super::absent::serve;
#[cfg(not(feature = "temporal"))]
use super::absent::sweep;
#[cfg(feature = "temporal")]
use super::host::serve;
#[cfg(feature = "temporal")]
use super::host::sweep;
use super::worker::Worker;
use crate::{
    model::{Error, ErrorCode},
    settings::Settings,
};

impl Worker {
    /// Checks pi, the Temporal server and the git remote, and then takes attempts. It blocks until the worker has been
    /// stopped and no process of its own is left.
    pub fn run(&self) -> Result<(), Error> {
        self.settings.refuse_inside_a_worker()?;
        self.settings.refuse_untrusted()?;
        on_a_thread(async || serve(self).await)
    }

    /// Ends the processes that a killed worker left in this clone, and says how many there were. Those of a live
    /// worker are spared.
    pub fn sweep(settings: &Settings) -> Result<usize, Error> {
        on_a_thread(async || sweep(settings).await)
    }
}

/// Runs async work to its end on a new thread. The caller's thread may be one of an async runtime's, where no other
/// runtime can be started.
fn on_a_thread<T: Send>(work: impl AsyncFnOnce() -> Result<T, Error> + Send) -> Result<T, Error> {
    let ended = std::thread::scope(|scope| scope.spawn(|| actix::System::new().block_on(work())).join());
    ended.unwrap_or_else(|_| Err(ErrorCode::Stopped.because("the worker crashed")))
}
