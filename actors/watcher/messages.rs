//! The watcher's vocabulary. Controls are not here: they are changes to the store, which the watcher then reads.

use std::sync::Arc;

use actix::Message;

use crate::{model::WatchRecord, plan::Settings};

/// Which watches a watcher observes, as far as no other process does.
#[derive(Clone, Debug)]
pub(crate) enum WatchSelection {
    /// Those of its registry's scope.
    Scope,
    /// The one with this key.
    One(String),
    /// Those of the project and of pi sessions, each with what its asker lent, and those of the settings if so.
    Standalone { of_the_settings: bool },
}

/// Read what has changed in the store.
#[derive(Message)]
#[rtype(result = "()")]
pub(crate) struct Reread;

/// The environment and settings to work on a watch with. They are held in memory only. `None` takes them back.
#[derive(Message)]
#[rtype(result = "()")]
pub(crate) struct SetWatchSettings(pub String, pub Option<Arc<Settings>>);

/// Answered once the watch has been looked at as it is stored now, or at once if another process observes it.
#[derive(Message)]
#[rtype(result = "()")]
pub(crate) struct Looked(pub String, pub tokio::sync::oneshot::Sender<()>);

/// New settings of the watcher's own.
#[derive(Message)]
#[rtype(result = "()")]
pub(crate) struct Reload(pub Arc<Settings>);

#[derive(Message)]
#[rtype(result = "bool")]
pub(crate) struct IsBusy;

/// Stop looking. Answered when what was seen is stored, and each new wake has had one try.
#[derive(Message)]
#[rtype(result = "()")]
pub(crate) struct Finish;

/// A watch in the watcher's charge, as it was just stored by whomever.
#[derive(Message)]
#[rtype(result = "()")]
pub(crate) struct Changed(pub WatchRecord);
