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

/// Lends the watcher the environment and settings for the watch with this key. They are held in memory only. `None`
/// takes them back.
#[derive(Message)]
#[rtype(result = "()")]
pub(crate) struct SetWatchSettings(pub String, pub Option<Arc<Settings>>);

/// Asks to be told once the watch with this key has been looked at as it is stored now. The watcher answers by dropping
/// the sender, and does so at once if another process observes the watch.
#[derive(Message)]
#[rtype(result = "()")]
pub(crate) struct Looked(pub String, pub tokio::sync::oneshot::Sender<()>);

/// Replaces the watcher's own settings. Those that clients have lent stay.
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
