//! The `watcher` tool, which is also how the command line reaches the watcher of `serve`.

use std::{sync::Arc, time::Duration};

use actix::Addr;
use serde::Deserialize;
use serde_json::{Map, Value, json};
use tokio::sync::oneshot;

use super::arguments::arguments_of;
use crate::{
    adapters::blocking,
    input::Watch,
    model::{ErrorCode, Response, Result, WatchControl, WatchKind, WatchRecord, WatchStatus},
    watcher::{Looked, Registry, SetWatchSettings, Watcher},
};

/// How long the answer about a new watch waits for its first look.
const FIRST_LOOK: Duration = Duration::from_secs(1);
/// How long `check` waits for the look that it has asked for.
const ASKED_LOOK: Duration = Duration::from_secs(40);

/// What a call of the tool asks for.
#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Action {
    WatchFile,
    WatchCheck,
    Register,
    List,
    Inspect,
    Check,
    Pause,
    Resume,
    Close,
    Ack,
}

/// The arguments of an action on one existing watch.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct WatchArguments {
    #[serde(alias = "watchId")]
    id: String,
    /// The watch's `controlRevision` as the caller last saw it. A pause, resume or close is refused if it has changed.
    expected_control_revision: Option<u64>,
    reason: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct ListArguments {
    #[serde(default)]
    include_closed: bool,
}

/// The arguments of `ack`, which responds to an episode.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Ack {
    /// An episode's id names its watch already.
    #[serde(default, rename = "id", alias = "watchId")]
    _watch: serde::de::IgnoredAny,
    episode_id: String,
    response: Response,
    until: Option<String>,
}

/// The kind of watch that an action insists on.
struct RequiredKind {
    kind: WatchKind,
    /// The argument that makes a watch of that kind.
    key: &'static str,
}

impl RequiredKind {
    const FILE: Self = Self {
        kind: WatchKind::File,
        key: "path",
    };
    const COMMAND: Self = Self {
        kind: WatchKind::Command,
        key: "cmd",
    };
}

/// The `watcher` tool of one client.
#[derive(Clone)]
pub(super) struct WatchTool {
    pub registry: Registry,
    pub watcher: Addr<Watcher>,
}

impl WatchTool {
    /// Carries out one call of the tool. An argument that is null counts as left out.
    pub(super) async fn call(&self, mut arguments: Map<String, Value>) -> Result<Value> {
        arguments.retain(|_, value| !value.is_null());
        let action = arguments_of(arguments.remove("action").unwrap_or_default())?;
        let arguments = Value::Object(arguments);
        let subject = || arguments_of::<WatchArguments>(arguments.clone());
        let status = match action {
            Action::WatchFile => self.register(&arguments, Some(RequiredKind::FILE)).await?,
            Action::WatchCheck => self.register(&arguments, Some(RequiredKind::COMMAND)).await?,
            Action::Register => self.register(&arguments, None).await?,
            Action::List => {
                let all = arguments_of::<ListArguments>(arguments)?.include_closed;
                let watches = self.with(move |registry| registry.list(all)).await?;
                let watches: Vec<_> = watches.iter().map(brief).collect();
                return Ok(json!({"watches": watches}));
            }
            Action::Inspect => self.view(self.find(subject()?.id).await?),
            Action::Check => {
                let key = self.lend(&self.find(subject()?.id).await?);
                let watch = self.with(move |registry| registry.refresh(&key)).await?;
                self.after_next_look(watch, ASKED_LOOK).await?
            }
            Action::Pause => self.control(subject()?, WatchControl::Paused).await?,
            Action::Resume => self.control(subject()?, WatchControl::Active).await?,
            Action::Close => self.control(subject()?, WatchControl::Closed).await?,
            Action::Ack => {
                let Ack {
                    episode_id,
                    response,
                    until,
                    ..
                } = arguments_of(arguments)?;
                self.view(
                    self.with(move |registry| registry.respond(&episode_id, response, until.as_deref()))
                        .await?,
                )
            }
        };
        Ok(json!(status))
    }

    /// Stores a new watch, and returns it after its first look.
    async fn register(&self, arguments: &Value, required: Option<RequiredKind>) -> Result<WatchStatus> {
        let Watch(spec) = Watch::from_json(arguments.to_string().as_bytes())?;
        if let Some(RequiredKind { kind, key }) = required
            && kind != spec.kind()
        {
            return Err(ErrorCode::Usage.because(format!("this action needs `{key}`")));
        }
        let draft = self.with(move |registry| registry.draft(spec)).await?;
        // The settings are lent before the watch is stored, so that the watcher never meets it without its environment.
        let key = self.lend(&draft);
        let added = self.with(move |registry| registry.add(draft)).await;
        if !added.as_ref().is_ok_and(|added| added.status.key == key) {
            self.watcher.do_send(SetWatchSettings(key, None));
        }
        let watch = added?;
        self.lend(&watch);
        self.after_next_look(watch, FIRST_LOOK).await
    }

    /// Pauses, resumes or closes a watch.
    async fn control(&self, arguments: WatchArguments, wanted: WatchControl) -> Result<WatchStatus> {
        let WatchArguments {
            id,
            expected_control_revision,
            reason,
        } = arguments;
        let watch = self.find(id).await?;
        let key = if wanted == WatchControl::Active {
            self.lend(&watch)
        } else {
            watch.status.key
        };
        let change = move |registry: &Registry| registry.control(&key, wanted, expected_control_revision, reason);
        let watch = self.with(change).await?;
        self.after_next_look(watch, FIRST_LOOK).await
    }

    /// Lends the client's settings to each of its live watches. That is how a session that returns brings their
    /// environment back.
    pub(super) async fn lend_to_all(&self) -> Result<()> {
        for watch in self.with(Registry::open).await?.iter().filter(|watch| watch.is_live()) {
            let key = self.lend(watch);
            self.with(move |registry| registry.refresh(&key)).await?;
        }
        Ok(())
    }

    /// Has the watcher run this watch's commands with the client's settings and environment. Returns the watch's key.
    fn lend(&self, watch: &WatchRecord) -> String {
        if watch.status.control != WatchControl::Closed {
            self.watcher.do_send(SetWatchSettings(
                watch.status.key.clone(),
                Some(Arc::clone(&self.registry.settings)),
            ));
        }
        watch.status.key.clone()
    }

    /// The watch after its next look, or as it is once `patience` is over.
    async fn after_next_look(&self, watch: WatchRecord, patience: Duration) -> Result<WatchStatus> {
        let (asker, looked) = oneshot::channel();
        self.watcher.do_send(Looked(watch.status.key.clone(), asker));
        let _ = tokio::time::timeout(patience, looked).await;
        Ok(self.view(self.find(watch.status.key).await?))
    }

    async fn find(&self, name: String) -> Result<WatchRecord> {
        self.with(move |registry| registry.find(&name)).await
    }

    fn view(&self, watch: WatchRecord) -> WatchStatus {
        self.registry.view(watch)
    }

    /// Uses the registry off the actors' thread.
    pub(super) async fn with<T: Send + 'static>(&self, work: impl FnOnce(&Registry) -> T + Send + 'static) -> T {
        let registry = self.registry.clone();
        blocking(move || work(&registry)).await
    }
}

/// A watch in a list: its last line, and the episodes that are not settled.
pub(super) fn brief(watch: &WatchStatus) -> Value {
    let unsettled = watch.episodes.iter().filter(|episode| !episode.state.is_settled());
    let episodes: Vec<_> = unsettled
        .map(|episode| json!({"episodeId": episode.episode_id, "kind": episode.kind, "state": episode.state, "summary": episode.summary}))
        .collect();
    let line = |text: &str| crate::model::text::one_line(text, 200);
    json!({
        "watchId": watch.watch_id, "key": watch.key, "target": line(&watch.target), "state": watch.state, "health": watch.health,
        "control": watch.control, "controlRevision": watch.control_revision, "episodes": episodes,
        "lastLine": watch.evidence.lines().last().map(line),
    })
}

/// A watch as the user sees it. The model's list lacks the judgements, so that shadow mode steers nothing.
pub(super) fn for_the_widget(watch: &WatchStatus) -> Value {
    let mut shown = brief(watch);
    shown["judgements"] = json!(crate::watcher::shadow_judgements(watch));
    shown
}
