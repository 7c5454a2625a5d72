//! The watcher's vocabulary. Controls are not here: they are changes to the store, which the watcher then reads.

use std::sync::Arc;

use actix::Message;

use crate::{model::WatchRecord, settings::Settings};

/// Which watches a watcher observes, unless another process already does.
#[derive(Clone, Debug)]
pub(crate) enum WatchSelection {
    /// The watches of the registry's scope.
    Scope,
    /// The watch with this key.
    One(String),
    /// The watches of the project and of pi sessions, each with the settings that its asker lent. With
    /// `of_the_settings`, also those that the settings list.
    Standalone { of_the_settings: bool },
}

/// Tells the watcher to read what has changed in the store.
#[derive(Message)]
#[rtype(result = "()")]
pub(crate) struct Reread;

/// The environment and settings to work on a watch with. They are held in memory only. `None` takes them back.
#[derive(Message)]
#[rtype(result = "()")]
pub(crate) struct SetWatchSettings(pub String, pub Option<Arc<Settings>>);

/// Asks to be told once the watch has been looked at as it is stored now. The answer comes at once if another process
/// observes it.
#[derive(Message)]
#[rtype(result = "()")]
pub(crate) struct Looked(pub String, pub tokio::sync::oneshot::Sender<()>);

/// New settings of the watcher's own.
#[derive(Message)]
#[rtype(result = "()")]
pub(crate) struct Reload(pub Arc<Settings>);

/// Asks whether any watch still needs this process to stay alive.
#[derive(Message)]
#[rtype(result = "bool")]
pub(crate) struct IsBusy;

/// Tells the watcher to stop looking. It is answered when what was seen is stored, and each new wake has had one try.
#[derive(Message)]
#[rtype(result = "()")]
pub(crate) struct Finish;

/// Tells a listener that a watch in the watcher's charge has been stored, by this process or another.
#[derive(Message)]
#[rtype(result = "()")]
pub(crate) struct Changed(pub WatchRecord);
