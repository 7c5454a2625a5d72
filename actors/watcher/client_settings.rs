//! Decides whose settings a watch is worked on with. One client's keys and consent never stand in for another's.

use std::{collections::HashMap, sync::Arc};

use crate::{
    model::{Scope, WatchRecord},
    settings::Settings,
};

/// The settings that clients of `serve` have lent it for their watches, by the key of the watch. In the methods, `own`
/// is this process's settings.
pub(super) struct ClientSettings {
    by_key: HashMap<String, Arc<Settings>>,
    /// Whether the watches belong to other processes, so that this one's settings will not do for them.
    are_required: bool,
}

impl ClientSettings {
    pub(super) fn new(are_required: bool) -> Self {
        Self {
            by_key: HashMap::new(),
            are_required,
        }
    }

    /// Records the settings for a watch. Watches with equal settings share one copy.
    pub(super) fn insert(&mut self, key: String, settings: Arc<Settings>) {
        let is_same =
            |other: &&Arc<Settings>| other.environment == settings.environment && other.config == settings.config;
        let shared = self.by_key.values().find(is_same).cloned();
        self.by_key.insert(key, shared.unwrap_or(settings));
    }

    pub(super) fn remove(&mut self, key: &str) {
        self.by_key.remove(key);
    }

    /// The settings that a watch's command and classifier run with, or `None` if its client has lent none.
    pub(super) fn for_looking(&self, watch: &WatchRecord, own: &Arc<Settings>) -> Option<Arc<Settings>> {
        let is_a_clients = self.are_required && watch.scope != Scope::Settings;
        if is_a_clients {
            self.by_key.get(&watch.status.key).cloned()
        } else {
            Some(Arc::clone(own))
        }
    }

    /// The settings that a watch's wakes are delivered with: its client's if they have a `notify.command`, and
    /// otherwise `own`.
    pub(super) fn for_notifying(&self, key: &str, own: &Arc<Settings>) -> Arc<Settings> {
        Arc::clone(
            self.by_key
                .get(key)
                .filter(|lent| lent.config.notify.command.is_some())
                .unwrap_or(own),
        )
    }
}
