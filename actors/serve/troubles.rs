//! What keeps `serve` from work and belongs to no batch. Each trouble is stored until it ends, and is told once.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use jiff::Timestamp;
use tokio::sync::watch;

use crate::{
    adapters::store::{ServiceRecord, Store},
    model::{BatchId, ErrorCode, Result, ServiceTrouble, redact::redact_with_environment, text::head},
    outbox,
    settings::Settings,
};

#[derive(Clone, serde::Serialize, serde::Deserialize)]
#[serde(transparent)]
struct StoredTrouble(ServiceTrouble);

impl ServiceRecord for StoredTrouble {
    const KIND: &str = "trouble";
}

/// The troubles that the project's `serve` has, or had when it last ran.
pub(crate) fn troubles_of(store: &Store) -> Result<Vec<ServiceTrouble>> {
    let stored = store.service_records::<StoredTrouble>()?;
    Ok(stored.into_values().map(|StoredTrouble(trouble)| trouble).collect())
}

/// One project's troubles. They are cheap to clone. Each call blocks, and logs a fault of the store.
#[derive(Clone)]
pub(super) struct Troubles {
    store: Store,
    settings: watch::Receiver<Arc<Settings>>,
    known: Arc<Mutex<KnownTroubles>>,
}

/// The current troubles, kept in memory so that the store is written only when one changes.
#[derive(Default)]
struct KnownTroubles {
    by_subject: BTreeMap<String, ServiceTrouble>,
    /// The subjects that have not been found again since the start or the last reload.
    doubted: BTreeSet<String>,
}

impl Troubles {
    pub(super) fn new(store: Store, settings: watch::Receiver<Arc<Settings>>) -> Self {
        let mut known = KnownTroubles::default();
        for trouble in troubles_of(&store).unwrap_or_default() {
            known.by_subject.insert(trouble.subject.clone(), trouble);
        }
        let known = Arc::new(Mutex::new(known));
        let troubles = Self { store, settings, known };
        troubles.doubt_all();
        troubles
    }

    /// Raises the subject's trouble after an error, and ends it after a success. `kind` is the notification's `type`.
    pub(super) fn follow<T>(&self, subject: &str, kind: &str, result: &Result<T>) {
        match result {
            Ok(_) => self.end(subject),
            Err(error) if error.code == ErrorCode::Stopped => {}
            Err(error) => self.raise(subject, kind, &error.message),
        }
    }

    /// Records a trouble, and tells a person if the subject had none.
    pub(super) fn raise(&self, subject: &str, kind: &str, message: &str) {
        // The telling comes first, so that a kill in between repeats it and does not lose it.
        if !self.has(subject) {
            self.tell(kind, None, subject, message);
        }
        self.record(subject, message);
    }

    pub(super) fn has(&self, subject: &str) -> bool {
        self.known().by_subject.contains_key(subject)
    }

    /// Records a trouble, and says whether the subject had none.
    pub(super) fn record(&self, subject: &str, message: &str) -> bool {
        let message = head(
            &redact_with_environment(message, &self.settings.borrow().environment),
            2000,
        );
        let mut known = self.known();
        known.doubted.remove(subject);
        let earlier = known.by_subject.get(subject);
        if earlier.is_some_and(|earlier| earlier.message == message) {
            return false;
        }
        tracing::error!("{subject}: {message}");
        let since = earlier.map_or_else(Timestamp::now, |earlier| earlier.since);
        let trouble = ServiceTrouble::new(subject.to_owned(), message, since);
        log_a_fault(self.store.put_service_record(subject, &StoredTrouble(trouble.clone())));
        known.by_subject.insert(subject.to_owned(), trouble).is_none()
    }

    /// Forgets the subject's trouble, if it has one. No one is notified.
    pub(super) fn end(&self, subject: &str) {
        if self.known().by_subject.remove(subject).is_some() {
            log_a_fault(self.store.remove_service_record::<StoredTrouble>(subject));
        }
    }

    /// Stores a notification for the user's channels, without recording a trouble. `kind` is its `type`.
    pub(super) fn tell(&self, kind: &str, batch: Option<&BatchId>, subject: &str, message: &str) {
        let settings = Arc::clone(&self.settings.borrow());
        let notifications = outbox::about_the_service(&settings, kind, batch, subject, message);
        log_a_fault(self.store.add_notifications(notifications));
    }

    /// Marks every trouble as one that new settings may have done away with.
    pub(super) fn doubt_all(&self) {
        let mut known = self.known();
        known.doubted = known.by_subject.keys().cloned().collect();
    }

    /// Keeps the subject's trouble, if it has one, although nothing has raised it again.
    pub(super) fn keep(&self, subject: &str) {
        self.known().doubted.remove(subject);
    }

    /// Ends the doubted troubles that nothing has raised again.
    pub(super) fn end_doubted(&self) {
        let doubted = std::mem::take(&mut self.known().doubted);
        for subject in doubted {
            self.end(&subject);
        }
    }

    fn known(&self) -> MutexGuard<'_, KnownTroubles> {
        self.known.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn log_a_fault(stored: Result<()>) {
    if let Err(error) = stored {
        tracing::error!("{error}");
    }
}
