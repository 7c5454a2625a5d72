//! The client's calls about watches, and about the `serve` that follows them.

use std::{sync::Arc, time::Duration};

use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::{Client, Reply};
use crate::{
    adapters::{
        jev::{self, Consent},
        lock::Lock,
        serve::{self, Call, Hello, ServeInfo},
    },
    input::Watch,
    model::{ErrorCode, Response, Result, Scope, Wake, WatchControl, WatchStatus},
    watcher::Registry,
};

impl Client {
    /// Hands a watch to the project's `serve`, with this client's environment.
    ///
    /// With no `serve` running, the error is [`ErrorCode::Stopped`]; [`Handle::serve`](crate::Handle::serve) is one.
    pub fn watch(&self, Watch(spec): Watch) -> Reply<WatchStatus> {
        self.on_watches(move |client, _| client.watcher("register", json!(spec)))
    }

    /// The open watches, or all of them, oldest first.
    pub fn watches(&self, closed_too: bool) -> Reply<Vec<WatchStatus>> {
        self.on_watches(move |_, registry| registry.list(closed_too))
    }

    /// One watch, by its id or its key.
    pub fn inspect_watch(&self, name: &str) -> Reply<WatchStatus> {
        let name = name.to_owned();
        self.on_watches(move |_, registry| Ok(registry.view(registry.find(&name)?)))
    }

    /// Has a watch looked at now, and lends it this client's environment. It needs a `serve`, as [`Client::watch`]
    /// does.
    pub fn refresh_watch(&self, name: &str) -> Reply<WatchStatus> {
        let name = name.to_owned();
        self.on_watches(move |client, _| client.watcher("check", json!({"id": name})))
    }

    /// Pauses, resumes or closes a watch. With `expected`, only if that is still its `control_revision`.
    pub fn control_watch(&self, name: &str, wanted: WatchControl, expected: Option<u64>) -> Reply<WatchStatus> {
        let name = name.to_owned();
        self.on_watches(move |client, registry| {
            client.settings.refuse_inside_a_worker()?;
            if wanted == WatchControl::Active && serve::find(client.store.dir()).is_some() {
                return client.watcher("resume", json!({"id": name, "expectedControlRevision": expected}));
            }
            Ok(registry.view(registry.control(&name, wanted, expected, None)?))
        })
    }

    /// Responds to an episode. `until` is a time or a duration, and goes with [`Response::Defer`].
    pub fn acknowledge(&self, episode: &str, response: Response, until: Option<&str>) -> Reply<WatchStatus> {
        let episode = episode.to_owned();
        let until = until.map(str::to_owned);
        self.on_watches(move |client, registry| {
            client.settings.refuse_inside_a_worker()?;
            Ok(registry.view(registry.respond(&episode, response, until.as_deref())?))
        })
    }

    /// Waits for wakes of the project's own watches. Each comes again until it is confirmed or responded to.
    pub fn wakes(&self) -> Reply<Vec<Wake>> {
        let registry = self.registry();
        let store = self.store.clone();
        Reply::from_thread(move |is_wanted| {
            let mut seen = 0;
            loop {
                let wakes = registry.take_wakes()?;
                if !wakes.is_empty() || !is_wanted() {
                    return Ok(wakes);
                }
                store.wait_for_change(&mut seen);
            }
        })
    }

    /// Records that a wake has arrived.
    pub fn confirm_wake(&self, wake: &Wake) -> Reply<()> {
        let id = wake.wake_id.clone();
        self.on_watches(move |_, registry| registry.confirm(&id))
    }

    /// Whether the user lets evidence go to a classifier. With `change`, it is first stored in the user's config
    /// folder.
    #[doc(hidden)]
    pub fn consent(&self, change: Option<bool>) -> Reply<Consent> {
        self.on_watches(move |client, _| {
            if let Some(given) = change {
                client.settings.refuse_inside_a_worker()?;
                jev::store_consent(&client.settings.environment, given)?;
            }
            Ok(jev::consent(&client.settings.environment))
        })
    }

    /// The project's `serve`, if one is running.
    #[doc(hidden)]
    pub fn serving(&self) -> Reply<Option<ServeInfo>> {
        self.on_watches(|client, _| Ok(serve::find(client.store.dir())))
    }

    /// Ends the project's `serve`, waits until it has gone, and tells whether there was one.
    ///
    /// With `drain` it first lets its batches and shell jobs end. Without, its batches are interrupted, and resumable.
    pub fn stop_serving(&self, drain: bool) -> Reply<bool> {
        let client = self.clone();
        Reply::from_thread(move |is_wanted| {
            client.settings.refuse_inside_a_worker()?;
            let lock = client.store.dir().serve_lock();
            let mut asked_to_stop = None;
            let was_there = Lock::is_held(&lock);
            while Lock::is_held(&lock) && is_wanted() {
                match (serve::find(client.store.dir()), &asked_to_stop) {
                    (Some(found), None) => match client.call::<()>(Call::Shutdown { drain }) {
                        Err(error) if error.code != ErrorCode::Stopped => return Err(error),
                        _ => asked_to_stop = Some(found),
                    },
                    // A client has already started the next one.
                    (Some(found), Some(asked_to_stop)) if found != *asked_to_stop => break,
                    _ => std::thread::sleep(Duration::from_millis(25)),
                }
            }
            Ok(was_there)
        })
    }

    /// The registry of the project's own watches.
    pub(crate) fn registry(&self) -> Registry {
        Registry::new(self.store.clone(), Arc::clone(&self.settings), Scope::Project)
    }

    /// Runs blocking work about watches on a thread of its own.
    fn on_watches<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Self, &Registry) -> Result<T> + Send + 'static,
    ) -> Reply<T> {
        let client = self.clone();
        Reply::from_thread(move |_| work(&client, &client.registry()))
    }

    /// Calls an action of the `watcher` tool in the project's `serve`.
    fn watcher(&self, action: &str, mut arguments: Value) -> Result<WatchStatus> {
        self.settings.refuse_inside_a_worker()?;
        arguments["action"] = action.into();
        self.call(Call::Tool {
            name: "watcher".into(),
            arguments,
        })
    }

    /// Makes one call to the project's `serve`, with this client's environment.
    fn call<T: DeserializeOwned>(&self, call: Call) -> Result<T> {
        let text = |word: &std::ffi::OsString| word.to_string_lossy().into_owned();
        let hello = Hello {
            project: self.settings.project.clone(),
            environment: self
                .settings
                .environment
                .iter()
                .map(|(name, value)| (text(name), text(value)))
                .collect(),
            notify: self.settings.config.notify.command.clone(),
            ..Hello::bare()
        };
        serve::call(self.store.dir(), hello, call)
    }
}
