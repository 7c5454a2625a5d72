//! The watcher's IO, as futures that need no actor: a lock, a look, a save, a wake for `notify.command`, a review.

use std::{path::Path, sync::Arc, time::Duration};

use jiff::Timestamp;
use serde_json::json;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

use super::{
    agenda::{Task, WatchedFile},
    client_settings::ClientSettings,
    command, file,
    registry::Registry,
    review,
    scan::Patterns,
    stored,
};
use crate::{
    adapters::{
        blocking, files,
        lock::Lock,
        process::{self, Grace, Launcher, ProcessTag},
        store::Store,
    },
    model::{
        Result, Route, SemanticMode, Target, Wake, WakeDelivery, WatchRecord,
        text::digest,
        watch_episodes::{EVIDENCE, Finding, Observation},
        watch_semantic,
    },
    outbox,
    settings::Settings,
};

const COMMANDS_AT_ONCE: usize = 32;
/// How many reviews may run at once. It is few, since each may start a pi.
const REVIEWS_AT_ONCE: usize = 2;
/// How long `notify.command` may run.
const NOTIFY_TIMEOUT: Duration = Duration::from_secs(10);
const NO_ENVIRONMENT: &str = "the environment that its command ran in is gone; refresh the watch";

/// Makes the future for each of a watch's tasks.
pub(super) struct TaskRunner {
    pub registry: Registry,
    /// The settings that clients have lent for their watches.
    pub lent: ClientSettings,
    /// A token that cuts commands and reviews short.
    pub stop: CancellationToken,
    /// Limits how many watch commands and notifications run at once.
    commands: Arc<Semaphore>,
    /// Limits how many reviews run at once.
    reviews: Arc<Semaphore>,
}

/// What one look at a watch's target has brought back.
pub(super) struct LookResult {
    /// What was seen, or `None` if the look was cut short.
    pub observation: Option<Observation>,
    /// The file that was read, if the watch is of a file.
    pub file: Option<WatchedFile>,
}

/// Tries to take a watch's lock. With the lock it returns the watch as it is stored now, since its last observer may
/// have stored more before it let go. Blocks.
pub(super) fn lock(store: &Store, watch: WatchRecord, reserved: Option<Lock>) -> (WatchRecord, Option<Lock>) {
    let key = watch.status.key.clone();
    let taken = match reserved {
        Some(lock) => Ok(Some(lock)),
        None => Lock::take(&store.dir().watch_lock(&key)),
    };
    match taken {
        Ok(Some(lock)) => (store.watch(&key).ok().flatten().unwrap_or(watch), Some(lock)),
        Ok(None) => (watch, None),
        Err(error) => {
            tracing::error!("{error}");
            (watch, None)
        }
    }
}

impl TaskRunner {
    pub(super) fn new(registry: Registry, lent: ClientSettings) -> Self {
        Self {
            registry,
            lent,
            stop: CancellationToken::new(),
            commands: Arc::new(Semaphore::new(COMMANDS_AT_ONCE)),
            reviews: Arc::new(Semaphore::new(REVIEWS_AT_ONCE)),
        }
    }

    /// Whether there is a channel for the wakes of the watch with this key.
    pub(super) fn can_notify(&self, key: &str) -> bool {
        let settings = self.lent.for_notifying(key, &self.registry.settings);
        !settings.config.notify.channels().is_empty()
    }

    /// Looks at the watch's target once. Compiled patterns take more memory than all else that a watch holds, so each
    /// look compiles its own.
    pub(super) fn look(&self, watch: WatchRecord) -> impl Future<Output = LookResult> + use<> {
        let window = if watch.spec.semantic_mode == SemanticMode::Off {
            EVIDENCE
        } else {
            watch_semantic::WINDOW
        };
        let launcher = match (&watch.target, self.lent.for_looking(&watch, &self.registry.settings)) {
            (Target::Command { cwd, .. }, Some(lent)) => Some(self.launcher(&watch.status.key, Task::Look, &lent, cwd)),
            _ => None,
        };
        let store = self.registry.store.clone();
        let stop = self.stop.clone();
        let turns = Arc::clone(&self.commands);
        async move {
            let observation = match (watch.target.clone(), launcher) {
                (Target::File(path), _) => {
                    let read = move || {
                        let file = Some(WatchedFile {
                            real_path: files::real(&path),
                            stamp: file::stamp(&path),
                        });
                        let observation =
                            file::look(&watch, &path, &Patterns::of(&watch.spec), window, Timestamp::now());
                        LookResult {
                            observation: Some(observation),
                            file,
                        }
                    };
                    return blocking(read).await;
                }
                (Target::Command { script, .. }, Some(launcher)) => {
                    match stop.run_until_cancelled(turns.acquire()).await {
                        Some(_turn) => {
                            let spec = watch.spec.clone();
                            let patterns = blocking(move || Patterns::of(&spec)).await;
                            command::look(&watch, &script, &launcher, &patterns, window, &stop).await
                        }
                        None => None,
                    }
                }
                (Target::Command { .. }, None) => Some(Observation {
                    finding: Finding::Unreadable(NO_ENVIRONMENT.into()),
                    evidence: watch.status.evidence,
                    ..Observation::default()
                }),
                (Target::Run(batch, job), _) => {
                    Some(blocking(move || stored::look_at_run(&watch, &store, &batch, job.as_ref())).await)
                }
                (Target::Members(keys), _) => {
                    Some(blocking(move || stored::look_at_members(&watch, &store, &keys)).await)
                }
            };
            LookResult {
                observation,
                file: None,
            }
        }
    }

    /// Stores an observation, if there is one, and judges the watch's deadlines.
    pub(super) fn save(
        &self,
        key: &str,
        observation: Option<Observation>,
    ) -> impl Future<Output = Result<WatchRecord>> + use<> {
        let notifies = self.can_notify(key);
        change(self.registry.store.clone(), key.to_owned(), move |watch| {
            let now = Timestamp::now();
            watch.notifies = notifies;
            if let Some(observation) = &observation {
                watch.see(observation, now);
            }
            watch.tick(now);
        })
    }

    /// Delivers a wake to `notify.webhook` and `notify.command`. The future's result says whether the wake needs no
    /// further try. Returns `None` if there is nowhere to deliver it.
    pub(super) fn notify(
        &self,
        key: &str,
        wake: Wake,
    ) -> Option<impl Future<Output = Result<(WatchRecord, bool)>> + use<>> {
        let settings = self.lent.for_notifying(key, &self.registry.settings);
        if !self.can_notify(key) {
            return None;
        }
        let launcher = self.launcher(key, Task::Notify, &settings, &settings.project);
        // Each of these futures stores how far the wake has got, and does nothing unless it is awaited.
        let store_delivery = |reached| {
            let id = wake.wake_id.clone();
            change(self.registry.store.clone(), key.to_owned(), move |watch| {
                watch.notifies = true;
                watch.record_delivery(&id, Route::Notify, reached);
            })
        };
        let store_as_sent = store_delivery(WakeDelivery::Sent);
        let store_as_delivered = store_delivery(WakeDelivery::Delivered);
        let store_as_pending = store_delivery(WakeDelivery::Pending);
        let turns = Arc::clone(&self.commands);
        Some(async move {
            let _turn = turns.acquire().await;
            let watch = store_as_sent.await?;
            if !watch.wakes(Route::Notify).contains(&wake) {
                return Ok((watch, true));
            }
            let text = format!("watch {}: {}", wake.watch_id, wake.message);
            let command = outbox::command_line(&settings, &format!("watch inspect {}", wake.watch_id), None);
            let event = outbox::with_text(json!(wake), &settings, &text, &command).to_string();
            if let Some(url) = &settings.config.notify.webhook
                && let Err(why) = outbox::post_to_webhook(url, &event).await
            {
                tracing::warn!(watch = wake.watch_id, "notify.webhook {why}; the wake is kept");
                return Ok((store_as_pending.await?, false));
            }
            let Some(line) = &settings.config.notify.command else {
                return Ok((store_as_delivered.await?, true));
            };
            let input = format!("{event}\n");
            let ran = process::run(
                &launcher,
                &line.words(),
                input.as_bytes(),
                NOTIFY_TIMEOUT,
                &Default::default(),
            )
            .await;
            if ran.succeeded() {
                return Ok((store_as_delivered.await?, true));
            }
            tracing::warn!(output = ?ran.output, watch = wake.watch_id, "notify.command {}; the wake is kept", ran.ended);
            process::sweep(vec![launcher.tag.clone()], &launcher.grace).await;
            Ok((store_as_pending.await?, false))
        })
    }

    /// Stores that this observer has no channel to notify on, so that the watch's wakes wait for one that has.
    pub(super) fn keep_wakes(&self, key: &str) -> impl Future<Output = Result<WatchRecord>> + use<> {
        change(self.registry.store.clone(), key.to_owned(), |watch| {
            watch.notifies = false
        })
    }

    /// Asks the classifier about the evidence, and stores its answer.
    pub(super) fn review(
        &self,
        watch: WatchRecord,
        evidence: String,
    ) -> impl Future<Output = Result<WatchRecord>> + use<> {
        let asker = self.lent.for_looking(&watch, &self.registry.settings).map(|settings| {
            let launcher = self.launcher(&watch.status.key, Task::Review, &settings, &settings.project);
            (
                Registry {
                    settings,
                    ..self.registry.clone()
                },
                launcher,
            )
        });
        let store = self.registry.store.clone();
        let stop = self.stop.clone();
        let turns = Arc::clone(&self.reviews);
        async move {
            let asked = async {
                let _turn = turns.acquire().await;
                review::review(&watch, &evidence, asker).await
            };
            let Some(review) = stop.run_until_cancelled(asked).await else {
                return Ok(watch);
            };
            let seen = digest(&evidence);
            change(store, watch.status.key, move |watch| watch.take_review(&review, seen)).await
        }
    }

    /// The launcher for one task's processes, which get a tag of their own.
    fn launcher(&self, key: &str, task: Task, settings: &Settings, cwd: &Path) -> Launcher {
        let grace = Grace {
            period: command::GRACE,
            force_stop: Default::default(),
        };
        let tag = ProcessTag::of(&self.registry.store.dir().watches().join(format!("{key}-{task:?}")));
        Launcher::plain(cwd.to_owned(), (*settings.environment).clone(), tag, grace)
    }
}

/// Changes a stored watch, off the actors' thread.
async fn change(store: Store, key: String, change: impl Fn(&mut WatchRecord) + Send + 'static) -> Result<WatchRecord> {
    let change = move |watch: &mut WatchRecord| {
        change(watch);
        Ok(())
    };
    blocking(move || store.change_watch(&key, change)).await
}
