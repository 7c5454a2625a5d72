//! The watcher's IO: a look, a save, a wake for `notify.command`, a review.

use std::{path::Path, sync::Arc, time::Duration};

use actix::{ActorFutureExt, AsyncContext, Context, WrapFuture};
use jiff::Timestamp;
use serde_json::json;

use super::{
    Registry, Watcher,
    agenda::Task,
    command,
    episodes::{EVIDENCE, Finding, Sighting},
    file, review,
    scan::Patterns,
    semantic, stored,
};
use crate::{
    adapters::{
        blocking, files,
        process::{self, Grace, Launcher, Mark},
    },
    model::{Result, Route, SemanticMode, Target, WakeDelivery, WatchRecord, text::digest},
    plan::Settings,
};

const NOTIFY_PATIENCE: Duration = Duration::from_secs(10);
/// After the store has failed, this passes before the task is tried again.
const AFTER_A_FAULT: Duration = Duration::from_secs(5);
const NO_ENVIRONMENT: &str = "the environment that its command ran in is gone; refresh the watch";

impl Watcher {
    pub(super) fn start(&mut self, key: &str, task: Task, ctx: &mut Context<Self>) {
        let Some(observed) = self.watches.get_mut(key) else { return };
        observed.begin(task, Timestamp::now());
        match task {
            Task::Look => self.look(key.to_owned(), ctx),
            Task::Save => self.save(key.to_owned(), Vec::new(), ctx),
            Task::Notify => self.notify(key.to_owned(), ctx),
            Task::Review => self.review(key.to_owned(), ctx),
        }
    }

    fn launcher(&self, key: &str, task: Task, settings: &Settings, cwd: &Path) -> Launcher {
        let grace = Grace { period: command::GRACE, hurry: Default::default() };
        Launcher::plain(cwd.to_owned(), (*settings.environment).clone(), self.mark(key, task), grace)
    }

    fn mark(&self, key: &str, task: Task) -> Mark {
        Mark::of(&self.registry.store.dir().watches().join(format!("{key}-{task:?}")))
    }

    fn look(&mut self, key: String, ctx: &mut Context<Self>) {
        let Some(observed) = self.watches.get(&key) else { return };
        // Compiled patterns outweigh all else that a watch holds, so each look compiles its own.
        let watch = observed.watch.clone();
        let window = if watch.spec.semantic_mode == SemanticMode::Off { EVIDENCE } else { semantic::WINDOW };
        let launcher = match (&watch.target, self.lent_for(&watch)) {
            (Target::Command { cwd, .. }, Some(lent)) => Some(self.launcher(&key, Task::Look, &lent, cwd)),
            _ => None,
        };
        let (store, stop, turns) = (self.registry.store.clone(), self.finishing.clone(), Arc::clone(&self.commands));
        let looking = async move {
            let sighting = match (watch.target.clone(), launcher) {
                (Target::File(path), _) => {
                    let read = move || {
                        let before = (files::real(&path), file::stamp(&path));
                        (
                            Some(file::look(&watch, &path, &Patterns::of(&watch.spec), window, Timestamp::now())),
                            Some(before),
                        )
                    };
                    return blocking(read).await;
                }
                (Target::Command { script, .. }, Some(launcher)) => {
                    match stop.run_until_cancelled(turns.acquire()).await {
                        Some(_turn) => {
                            command::look(&watch, &script, &launcher, &Patterns::of(&watch.spec), window, &stop).await
                        }
                        None => None,
                    }
                }
                (Target::Command { .. }, None) => Some(Sighting {
                    finding: Finding::Unreadable(NO_ENVIRONMENT.into()),
                    evidence: watch.status.evidence,
                    ..Sighting::default()
                }),
                (Target::Run(batch, job), _) => {
                    Some(blocking(move || stored::look_at_run(&watch, &store, &batch, job.as_ref())).await)
                }
                (Target::Members(keys), _) => {
                    Some(blocking(move || stored::look_at_members(&watch, &store, &keys)).await)
                }
            };
            (sighting, None)
        };
        ctx.spawn(looking.into_actor(self).map(move |(sighting, file), watcher, ctx| {
            let (now, Some(observed)) = (Timestamp::now(), watcher.watches.get_mut(&key)) else { return };
            let is_news = sighting.is_some_and(|sighting| observed.saw(sighting, now));
            if file
                .as_ref()
                .is_some_and(|(path, _)| watcher.changes.as_mut().is_some_and(|changes| changes.follow(path)))
            {
                observed.look_soon(now);
            }
            observed.file = file;
            let askers = std::mem::take(&mut observed.askers);
            if observed.unsaved.is_some() && (is_news || !askers.is_empty()) {
                observed.begin(Task::Save, now);
                watcher.save(key.clone(), askers, ctx);
            }
            watcher.done(&key, Task::Look, ctx);
        }));
    }

    fn save(&mut self, key: String, askers: Vec<tokio::sync::oneshot::Sender<()>>, ctx: &mut Context<Self>) {
        let sighting = self.watches.get_mut(&key).and_then(|observed| observed.unsaved.take());
        let notifies = self.settings_for(&key).config.notify.command.is_some();
        let saving = self.change(&key, move |watch| {
            let now = Timestamp::now();
            watch.notifies = notifies;
            sighting.iter().for_each(|sighting| watch.see(sighting, now));
            watch.tick(now);
        });
        self.then(key, Task::Save, async move { saving.await.inspect(|_| drop(askers)) }, ctx);
    }

    fn notify(&mut self, key: String, ctx: &mut Context<Self>) {
        let settings = self.settings_for(&key);
        let wake = self.watches.get(&key).and_then(|observed| observed.wake());
        let Some((wake, line)) = wake.zip(settings.config.notify.command.clone()) else {
            // This observer has no command. The wake is kept for one that has.
            self.watches.get_mut(&key).into_iter().for_each(|observed| observed.watch.notifies = false);
            let noted = self.change(&key, |watch| watch.notifies = false);
            return self.then(key, Task::Notify, noted, ctx);
        };
        let launcher = self.launcher(&key, Task::Notify, &settings, &settings.project);
        let carry = |reached| {
            let id = wake.wake_id.clone();
            self.change(&key, move |watch| {
                watch.notifies = true;
                watch.carry(&id, Route::Notify, reached);
            })
        };
        let [sent, delivered, kept] = [WakeDelivery::Sent, WakeDelivery::Delivered, WakeDelivery::Pending].map(carry);
        let turns = Arc::clone(&self.commands);
        let delivering = async move {
            let _turn = turns.acquire().await;
            let watch = sent.await?;
            if !watch.wakes(Route::Notify).contains(&wake) {
                return Ok((watch, true));
            }
            let input = format!("{}\n", json!(wake));
            let ran =
                process::run(&launcher, &line.words(), input.as_bytes(), NOTIFY_PATIENCE, &Default::default()).await;
            if ran.succeeded() {
                return Ok((delivered.await?, true));
            }
            tracing::warn!(output = ?ran.output, watch = wake.watch_id, "notify.command {}; the wake is kept", ran.ended);
            process::sweep(vec![launcher.mark.clone()], &launcher.grace).await;
            Ok((kept.await?, false))
        };
        ctx.spawn(delivering.into_actor(self).map(move |result: Result<_>, watcher, ctx| {
            let is_over = result.as_ref().is_ok_and(|(_, is_over)| *is_over);
            watcher.watches.get_mut(&key).into_iter().for_each(|observed| observed.notified(is_over, Timestamp::now()));
            watcher.then(key, Task::Notify, std::future::ready(result.map(|(watch, _)| watch)), ctx);
        }));
    }

    fn review(&mut self, key: String, ctx: &mut Context<Self>) {
        let Some(observed) = self.watches.get(&key) else { return };
        let (watch, evidence) = (observed.watch.clone(), observed.window.clone());
        let asker = self.lent_for(&watch).map(|settings| {
            let launcher = self.launcher(&key, Task::Review, &settings, &settings.project);
            (Registry { settings, ..self.registry.clone() }, launcher)
        });
        let (store, stop, turns) = (self.registry.store.clone(), self.finishing.clone(), Arc::clone(&self.reviews));
        let reviewing = async move {
            let asked = async {
                let _turn = turns.acquire().await;
                review::review(&watch, &evidence, asker).await
            };
            let Some(review) = stop.run_until_cancelled(asked).await else { return Ok(watch) };
            let seen = digest(&evidence);
            let take = move |watch: &mut WatchRecord| {
                watch.take_review(&review, seen);
                Ok(())
            };
            blocking(move || store.change_watch(&watch.status.key, take)).await
        };
        self.then(key, Task::Review, reviewing, ctx);
    }

    /// Changes the stored watch when the future is awaited.
    fn change<F: Fn(&mut WatchRecord) + Send + 'static>(
        &self,
        key: &str,
        change: F,
    ) -> impl Future<Output = Result<WatchRecord>> + use<F> {
        let (store, key) = (self.registry.store.clone(), key.to_owned());
        let change = move |watch: &mut WatchRecord| {
            change(watch);
            Ok(())
        };
        blocking(move || store.change_watch(&key, change))
    }

    /// Ends a task with the watch that it stored.
    fn then(
        &mut self,
        key: String,
        task: Task,
        storing: impl Future<Output = Result<WatchRecord>> + 'static,
        ctx: &mut Context<Self>,
    ) {
        ctx.spawn(storing.into_actor(self).map(move |stored, watcher, ctx| match stored {
            Ok(watch) => {
                watcher.take_in(watch, ctx);
                watcher.done(&key, task, ctx);
            }
            Err(error) => {
                tracing::error!(watch = key, "{error}");
                ctx.run_later(AFTER_A_FAULT, move |watcher, ctx| {
                    // What was seen is still there to be seen again.
                    watcher.watches.get_mut(&key).into_iter().for_each(|observed| observed.look_soon(Timestamp::now()));
                    watcher.done(&key, task, ctx);
                });
            }
        }));
    }
}
