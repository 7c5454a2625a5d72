//! The public type through which a program acts as a host.

use std::{fmt, num::NonZeroUsize, sync::Arc};

use tokio_util::sync::CancellationToken;

use crate::settings::Settings;

/// Takes attempts from Temporal, and runs them in this clone of the project: what `pi-actors worker` does. Without
/// the `temporal` feature it only says how to get it.
///
/// Its clones are the same worker, so one thread can [`run`](Self::run) it and another stop it.
#[derive(Clone)]
#[cfg_attr(not(feature = "temporal"), expect(dead_code))]
pub struct Worker {
    pub(super) settings: Settings,
    pub(super) slots: NonZeroUsize,
    pub(super) name: Option<String>,
    /// The function that takes each line of the worker's own log.
    pub(super) notes: Arc<dyn Fn(&str) + Send + Sync>,
    /// The first stage of stopping: no more attempts are taken.
    pub(super) draining: CancellationToken,
    /// The second stage, which cancels the first too: running attempts are handed back.
    pub(super) interrupted: CancellationToken,
    /// The last stage, which cancels both others too: running attempts are killed.
    pub(super) force_stop: CancellationToken,
}

impl Worker {
    /// Makes a worker that runs up to `slots` attempts at once.
    pub fn new(settings: Settings, slots: NonZeroUsize) -> Self {
        let force_stop = CancellationToken::new();
        let interrupted = force_stop.child_token();
        let notes = Arc::new(|note: &str| tracing::info!("{note}"));
        Self {
            settings,
            slots,
            name: None,
            notes,
            draining: interrupted.child_token(),
            interrupted,
            force_stop,
        }
    }

    /// Sets the name that a job's status gives as its host, in place of the machine's.
    #[must_use]
    pub fn named(self, name: impl Into<String>) -> Self {
        Self {
            name: Some(name.into()),
            ..self
        }
    }

    /// Sends the worker's notes on what it does to this function, in place of `tracing`. The text is raw: see
    /// [`printable`](crate::printable).
    #[must_use]
    pub fn with_notes(self, notes: impl Fn(&str) + Send + Sync + 'static) -> Self {
        Self {
            notes: Arc::new(notes),
            ..self
        }
    }

    /// Takes no more attempts, and lets those that are running finish.
    pub fn drain(&self) {
        self.draining.cancel();
    }

    /// Takes no more attempts, and hands the running ones back with their work. Another host goes on, and no retry is
    /// spent.
    pub fn interrupt(&self) {
        self.interrupted.cancel();
    }

    /// Ends the running attempts' processes at once and sends nothing back, so the attempts count as lost.
    pub fn kill(&self) {
        self.force_stop.cancel();
    }
}

impl fmt::Debug for Worker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Worker")
            .field("slots", &self.slots)
            .field("name", &self.name)
            .finish_non_exhaustive()
    }
}
