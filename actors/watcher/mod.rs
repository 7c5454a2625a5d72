//! The watcher actor, which turns evidence into findings, episodes and wakes. It never runs, retries or kills what it
//! watches.
//!
//! The store is the truth about a watch, and any process may change it there through a [`Registry`]. A watcher
//! observes the watches whose locks it holds, and hears of such changes from a file that is touched after each.

mod agenda;
mod client_settings;
mod command;
mod file;
mod messages;
mod registry;
mod review;
mod scan;
mod schedule;
mod stored;
mod tasks;
#[cfg(test)]
mod tests;

use std::{collections::HashMap, time::Duration};

use actix::{
    Actor, ActorFuture, ActorFutureExt, AsyncContext, AtomicResponse, Context, Handler, Message, Recipient,
    ResponseFuture, SpawnHandle, WrapFuture,
};
use jiff::Timestamp;
pub(crate) use messages::{Changed, Finish, IsBusy, Looked, Reload, Reread, SetWatchSettings, WatchSelection};
pub(crate) use registry::Registry;
pub(crate) use scan::strip_terminal_codes;
use tokio::sync::oneshot;
use tokio_util::task::{TaskTracker, task_tracker::TaskTrackerToken};

use self::{
    agenda::Task,
    client_settings::ClientSettings,
    schedule::{Effect, Schedule},
    tasks::{LookResult, TaskRunner},
};
pub(crate) use crate::model::watch_semantic::shadow_judgements;
use crate::{
    adapters::{blocking, changes::Changes, lock::Lock},
    model::{Result, WatchControl, WatchRecord},
};

/// How often the store and the files are polled, in case the system's notice of a change was missed.
const POLL: Duration = Duration::from_secs(2);
/// How long to wait before trying a task again after the store has failed.
const AFTER_A_FAULT: Duration = Duration::from_secs(5);

/// The actor that observes watches. `Schedule` decides what is due, and `TaskRunner` does it.
pub(crate) struct Watcher {
    schedule: Schedule,
    runner: TaskRunner,
    /// Who is told of each watch that has been stored.
    listener: Option<Recipient<Changed>>,
    /// For a watcher of one watch, that watch's lock if it was taken in advance.
    reserved: Option<Lock>,
    /// The lock of each watch that is observed, by the watch's key.
    locks: HashMap<String, HeldLock>,
    /// Counts the locks, for whoever waits until all are given up.
    held: TaskTracker,
    /// How far the store's changes have been read.
    last_change_read: Option<i64>,
    /// The system's notices of changed files. It is `None` until the actor has started.
    changes: Option<Changes>,
    alarm: Option<Alarm>,
}

/// A watch's lock, which counts in `Watcher::held` until it is dropped.
struct HeldLock {
    _lock: Lock,
    _counted: TaskTrackerToken,
}

/// The timer that wakes the watcher for the next task that is due.
#[derive(Clone, Copy)]
struct Alarm {
    at: Timestamp,
    timer: SpawnHandle,
}

/// Tells the watcher that a file which it follows has changed.
#[derive(Message)]
#[rtype(result = "()")]
struct FilesChanged;

impl Actor for Watcher {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        let registry = self.runner.registry.clone();
        let address = ctx.address().downgrade();
        let on_change = move || {
            if let Some(watcher) = address.upgrade() {
                watcher.do_send(FilesChanged);
            }
        };
        let follow_wakeup_file = move || {
            if let Err(error) = registry.make_folder() {
                tracing::error!("{error}");
            }
            let changes = Changes::new(on_change);
            changes.follow(registry.store.dir().watch_wakeup_file());
            changes
        };
        ctx.wait(
            blocking(follow_wakeup_file)
                .into_actor(self)
                .then(|changes, watcher, _| {
                    watcher.changes = Some(changes);
                    watcher.reread(false)
                }),
        );
        ctx.run_interval(POLL, Self::poll);
    }
}

impl Watcher {
    pub(crate) fn new(registry: Registry, selection: WatchSelection, listener: Option<Recipient<Changed>>) -> Self {
        let lent = ClientSettings::new(matches!(selection, WatchSelection::Standalone { .. }));
        Self {
            schedule: Schedule::new(selection, registry.scope.clone()),
            runner: TaskRunner::new(registry, lent),
            listener,
            reserved: None,
            locks: HashMap::new(),
            held: TaskTracker::new(),
            last_change_read: None,
            changes: None,
            alarm: None,
        }
    }

    /// A watcher of the one watch with this key, whose lock may have been taken already.
    pub(crate) fn of_one(registry: Registry, key: String, reserved: Option<Lock>) -> Self {
        Self {
            reserved,
            ..Self::new(registry, WatchSelection::One(key), None)
        }
    }

    /// Tells the schedule of something, and carries out what it makes of that.
    fn update(&mut self, ctx: &mut Context<Self>, tell: impl FnOnce(&mut Schedule, Timestamp)) {
        let now = Timestamp::now();
        tell(&mut self.schedule, now);
        for effect in self.schedule.effects() {
            match effect {
                Effect::Announce(watch) => {
                    if watch.status.control == WatchControl::Closed {
                        self.runner.lent.remove(&watch.status.key);
                    }
                    if let Some(listener) = &self.listener {
                        listener.do_send(Changed(*watch));
                    }
                }
                Effect::Start { key, task, askers } => self.start_task(key, task, askers, ctx),
                Effect::Alarm(at) => self.set_alarm(at, now, ctx),
                Effect::Release { key, file } => {
                    self.locks.remove(&key);
                    if let Some(changes) = &self.changes
                        && let Some(file) = file
                    {
                        changes.forget(file);
                    }
                }
            }
        }
    }

    /// Reads what has changed in the store, and takes up the watches that need an observer. Pass it to `ctx.wait`, so
    /// that the next message finds them taken up. With `elsewhere_too`, it also tries the locks that other processes
    /// held.
    fn reread(&self, elsewhere_too: bool) -> impl ActorFuture<Self, Output = ()> + use<> {
        let store = self.runner.registry.store.clone();
        let last_change_read = self.last_change_read;
        blocking(move || store.watches_since(last_change_read))
            .into_actor(self)
            .then(move |read, watcher, ctx| {
                match read {
                    Ok((changed, last_change)) => {
                        watcher.last_change_read = Some(last_change);
                        for watch in changed {
                            watcher.update(ctx, |schedule, now| schedule.stored(watch, now));
                        }
                    }
                    Err(error) => tracing::error!("{error}"),
                }
                let watches = watcher.schedule.take_unlocked(elsewhere_too);
                watcher.take_up(watches)
            })
    }

    /// Tries to lock each watch, and begins to observe those whose locks it gets.
    fn take_up(&mut self, watches: Vec<WatchRecord>) -> impl ActorFuture<Self, Output = ()> + use<> {
        let store = self.runner.registry.store.clone();
        let mut reserved = if watches.is_empty() { None } else { self.reserved.take() };
        let lock_all = move || {
            watches
                .into_iter()
                .map(|watch| tasks::lock(&store, watch, reserved.take()))
                .collect()
        };
        blocking::<Vec<_>>(lock_all)
            .into_actor(self)
            .map(|tried, watcher, ctx| {
                for (mut watch, lock) in tried {
                    let Some(lock) = lock else {
                        watcher.schedule.locked_elsewhere(watch);
                        continue;
                    };
                    watch.notifies = watcher.runner.can_notify(&watch.status.key);
                    let lock = HeldLock {
                        _lock: lock,
                        _counted: watcher.held.token(),
                    };
                    watcher.locks.insert(watch.status.key.clone(), lock);
                    watcher.update(ctx, |schedule, now| schedule.locked(watch, now));
                }
            })
    }

    /// Checks the store and each watched file for changes.
    fn poll(&mut self, ctx: &mut Context<Self>) {
        ctx.wait(self.reread(true));
        let stamps = self.schedule.stamps().into_iter();
        let changed = move || {
            stamps
                .filter(|last| file::stamp(&last.path) != last.stamp)
                .map(|last| last.key)
                .collect()
        };
        ctx.spawn(blocking(changed).into_actor(self).map(|changed, watcher, ctx| {
            watcher.update(ctx, |schedule, now| schedule.stamps_changed(&changed, now));
        }));
    }

    /// Makes sure that the schedule is attended to no later than `at`.
    fn set_alarm(&mut self, at: Timestamp, now: Timestamp, ctx: &mut Context<Self>) {
        if self.alarm.is_none_or(|alarm| at < alarm.at) {
            // Timers stand still while the machine sleeps, and deadlines do not, so every wait is kept short.
            let wait = at.duration_since(now).unsigned_abs().min(POLL * 5);
            let timer = ctx.run_later(wait, |watcher, ctx| {
                watcher.alarm = None;
                watcher.update(ctx, Schedule::attend_all);
            });
            if let Some(later) = self.alarm.replace(Alarm { at: now + wait, timer }) {
                ctx.cancel_future(later.timer);
            }
        }
    }

    fn start_task(&mut self, key: String, task: Task, askers: Vec<oneshot::Sender<()>>, ctx: &mut Context<Self>) {
        let Some(observed) = self.schedule.get_mut(&key) else {
            return;
        };
        match task {
            Task::Look => {
                let looking = self.runner.look(observed.watch.clone()).into_actor(self);
                ctx.spawn(looking.map(move |result, watcher, ctx| watcher.end_look(&key, result, ctx)));
            }
            Task::Save => {
                let saving = self.runner.save(&key, observed.unsaved.take());
                let save_and_answer = async move {
                    let saved = saving.await;
                    // An asker is answered by being dropped.
                    drop(askers);
                    saved
                };
                self.end_task_after(save_and_answer, key, task, ctx);
            }
            Task::Notify => match observed.wake().and_then(|wake| self.runner.notify(&key, wake)) {
                Some(notifying) => {
                    ctx.spawn(notifying.into_actor(self).map(move |result, watcher, ctx| {
                        if let Some(observed) = watcher.schedule.get_mut(&key) {
                            observed.notified(matches!(result, Ok((_, true))), Timestamp::now());
                        }
                        watcher.end_task(result.map(|(watch, _)| watch), key, task, ctx);
                    }));
                }
                None => {
                    observed.watch.notifies = false;
                    self.end_task_after(self.runner.keep_wakes(&key), key, task, ctx);
                }
            },
            Task::Review => {
                let reviewing = self.runner.review(observed.watch.clone(), observed.window.clone());
                self.end_task_after(reviewing, key, task, ctx);
            }
        }
    }

    fn end_look(&mut self, key: &str, LookResult { observation, file }: LookResult, ctx: &mut Context<Self>) {
        let Some(observed) = self.schedule.get_mut(key) else {
            return;
        };
        if let Some(changes) = &self.changes
            && let Some(file) = &file
        {
            changes.follow(file.real_path.clone());
        }
        observed.file = file;
        self.update(ctx, |schedule, now| schedule.looked(key, observation, now));
    }

    /// Runs a task's future, and ends the task with the watch that it has stored.
    fn end_task_after(
        &self,
        storing: impl Future<Output = Result<WatchRecord>> + 'static,
        key: String,
        task: Task,
        ctx: &mut Context<Self>,
    ) {
        ctx.spawn(
            storing
                .into_actor(self)
                .map(move |stored, watcher, ctx| watcher.end_task(stored, key, task, ctx)),
        );
    }

    /// Gives the schedule the watch as a task has stored it. If the store failed, the task is tried again later.
    fn end_task(&mut self, stored: Result<WatchRecord>, key: String, task: Task, ctx: &mut Context<Self>) {
        match stored {
            Ok(watch) => self.update(ctx, |schedule, now| {
                schedule.stored(watch, now);
                schedule.done(&key, task, now);
            }),
            Err(error) => {
                tracing::error!(watch = key, "{error}");
                ctx.run_later(AFTER_A_FAULT, move |watcher, ctx| {
                    watcher.update(ctx, |schedule, now| schedule.failed(&key, task, now));
                });
            }
        }
    }
}

impl Handler<FilesChanged> for Watcher {
    type Result = ();

    fn handle(&mut self, _: FilesChanged, ctx: &mut Context<Self>) {
        let changed = self.changes.as_ref().map(Changes::take).unwrap_or_default();
        if changed.contains(&self.runner.registry.store.dir().watch_wakeup_file()) {
            ctx.wait(self.reread(false));
        }
        self.update(ctx, |schedule, now| schedule.files_changed(&changed, now));
    }
}

impl Handler<Reread> for Watcher {
    type Result = ();

    fn handle(&mut self, _: Reread, ctx: &mut Context<Self>) {
        ctx.wait(self.reread(false));
    }
}

impl Handler<SetWatchSettings> for Watcher {
    type Result = ();

    fn handle(&mut self, SetWatchSettings(key, settings): SetWatchSettings, _: &mut Context<Self>) {
        match settings {
            Some(settings) => self.runner.lent.insert(key, settings),
            None => self.runner.lent.remove(&key),
        }
    }
}

impl Handler<Looked> for Watcher {
    type Result = ();

    fn handle(&mut self, Looked(key, asker): Looked, ctx: &mut Context<Self>) {
        ctx.wait(self.reread(false).map(move |(), watcher, ctx| {
            watcher.update(ctx, |schedule, now| schedule.await_look(&key, asker, now));
        }));
    }
}

impl Handler<Reload> for Watcher {
    type Result = ();

    fn handle(&mut self, Reload(settings): Reload, _: &mut Context<Self>) {
        self.runner.registry.settings = settings;
    }
}

impl Handler<IsBusy> for Watcher {
    type Result = AtomicResponse<Self, bool>;

    fn handle(&mut self, _: IsBusy, _: &mut Context<Self>) -> Self::Result {
        AtomicResponse::new(Box::pin(
            self.reread(false).map(|(), watcher, _| watcher.schedule.is_busy()),
        ))
    }
}

impl Handler<Finish> for Watcher {
    type Result = ResponseFuture<()>;

    fn handle(&mut self, _: Finish, ctx: &mut Context<Self>) -> Self::Result {
        self.runner.stop.cancel();
        self.update(ctx, Schedule::finish);
        let held = self.held.clone();
        held.close();
        Box::pin(async move { held.wait().await })
    }
}
