//! The watcher actor: from evidence to facts, to episodes, to wakes. It never runs, retries or kills what it watches.
//!
//! The store is the truth about a watch, and any process may change it there through a [`Registry`]. A watcher
//! observes the watches whose locks it holds, and hears of such changes from a file that is touched after each.

mod agenda;
mod command;
mod episodes;
mod file;
mod messages;

mod registry;
mod review;
mod scan;
mod semantic;
mod stored;
mod tasks;
#[cfg(test)]
mod tests;
mod wakes;

use std::{collections::HashMap, sync::Arc, time::Duration};

use actix::{
    Actor, ActorFutureExt, AsyncContext, Context, Handler, Message, Recipient, ResponseFuture, SpawnHandle, WrapFuture,
};
use jiff::Timestamp;
pub(crate) use messages::{Changed, Charge, Finish, IsBusy, Lend, Looked, Reload, Reread};
pub(crate) use registry::Registry;
pub(crate) use scan::plain;
use tokio::sync::{Semaphore, oneshot};
use tokio_util::sync::CancellationToken;

use self::agenda::{Observed, Task};
use crate::{
    adapters::{blocking, changes::Changes, lock::Lock},
    model::{Scope, Target, WatchControl, WatchRecord},
    plan::Settings,
};

/// The slow poll behind the system's notices.
const POLL: Duration = Duration::from_secs(2);
const COMMANDS_AT_ONCE: usize = 32;
/// A review may start a pi.
const REVIEWS_AT_ONCE: usize = 2;

pub(crate) struct Watcher {
    registry: Registry,
    charge: Charge,
    /// The lock of the one watch in its charge, if that was taken for it.
    reserved: Option<Lock>,
    listener: Option<Recipient<Changed>>,
    watches: HashMap<String, Observed>,
    /// Watches in its charge that another process observes for now.
    elsewhere: HashMap<String, WatchRecord>,
    lent: HashMap<String, Arc<Settings>>,
    /// How far the store's changes have been read.
    mark: Option<i64>,
    changes: Option<Changes>,
    commands: Arc<Semaphore>,
    reviews: Arc<Semaphore>,
    alarm: Option<(Timestamp, SpawnHandle)>,
    finishing: CancellationToken,
    awaiting_finish: Vec<oneshot::Sender<()>>,
}

#[derive(Message)]
#[rtype(result = "()")]
struct FilesChanged;

impl Actor for Watcher {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        self.registry.make_folder().unwrap_or_else(|error| tracing::error!("{error}"));
        let address = ctx.address().downgrade();
        let ring = move || address.upgrade().into_iter().for_each(|watcher| watcher.do_send(FilesChanged));
        self.changes.insert(Changes::new(ring)).follow(&self.registry.store.dir().watch_bell());
        self.reread(ctx);
        ctx.run_interval(POLL, Self::poll);
    }
}

impl Watcher {
    pub(crate) fn new(registry: Registry, charge: Charge, listener: Option<Recipient<Changed>>) -> Self {
        Self {
            registry,
            charge,
            reserved: None,
            listener,
            watches: HashMap::new(),
            elsewhere: HashMap::new(),
            lent: HashMap::new(),
            mark: None,
            changes: None,
            commands: Arc::new(Semaphore::new(COMMANDS_AT_ONCE)),
            reviews: Arc::new(Semaphore::new(REVIEWS_AT_ONCE)),
            alarm: None,
            finishing: CancellationToken::new(),
            awaiting_finish: Vec::new(),
        }
    }

    pub(crate) fn of_one(registry: Registry, key: String, reserved: Option<Lock>) -> Self {
        Self { reserved, ..Self::new(registry, Charge::One(key), None) }
    }

    fn is_in_charge_of(&self, watch: &WatchRecord) -> bool {
        match (&self.charge, &watch.scope) {
            (Charge::Scope, scope) => *scope == self.registry.scope,
            (Charge::One(key), _) => *key == watch.status.key,
            (Charge::Standalone { of_the_settings }, Scope::Settings) => *of_the_settings,
            (Charge::Standalone { .. }, scope) => !matches!(scope, Scope::Batch(_)),
        }
    }

    /// What a watch's command and classifier run with. One client's keys and consent never stand in for another's.
    fn lent_for(&self, watch: &WatchRecord) -> Option<Arc<Settings>> {
        match self.charge {
            Charge::Standalone { .. } if watch.scope != Scope::Settings => self.lent.get(&watch.status.key).cloned(),
            _ => Some(Arc::clone(&self.registry.settings)),
        }
    }

    /// Where a watch's `notify.command` comes from: its asker if that has one, and else this process.
    fn settings_for(&self, key: &str) -> Arc<Settings> {
        let lent = self.lent.get(key).filter(|lent| lent.config.notify.command.is_some());
        Arc::clone(lent.unwrap_or(&self.registry.settings))
    }

    fn reread(&mut self, ctx: &mut Context<Self>) {
        match self.registry.store.watches_since(self.mark) {
            Ok((changed, mark)) => {
                self.mark = Some(mark);
                changed.into_iter().for_each(|watch| self.take_in(watch, ctx));
            }
            Err(error) => tracing::error!("{error}"),
        }
    }

    /// Takes in a watch as it was stored, here or by another process.
    fn take_in(&mut self, watch: WatchRecord, ctx: &mut Context<Self>) {
        let (key, now) = (watch.status.key.clone(), Timestamp::now());
        let known = self.watches.get(&key).map(|observed| observed.watch.version);
        if !self.is_in_charge_of(&watch) || known.is_some_and(|known| known >= watch.version) {
            return;
        }
        self.listener.iter().for_each(|listener| listener.do_send(Changed(watch.clone())));
        if watch.status.state.has_ended() {
            self.wake_groups_of(&key, ctx);
        }
        if watch.status.control == WatchControl::Closed {
            self.lent.remove(&key);
        }
        self.elsewhere.remove(&key);
        match self.watches.get_mut(&key) {
            Some(observed) => {
                log_episodes(&observed.watch, &watch);
                observed.stored(watch, now);
            }
            None if watch.needs_an_observer() && !self.finishing.is_cancelled() => self.adopt(watch),
            None => {}
        }
        self.attend(&key, ctx);
    }

    fn adopt(&mut self, watch: WatchRecord) {
        let key = watch.status.key.clone();
        let path = self.registry.store.dir().watch_lock(&key);
        let taken = self.reserved.take().map_or_else(|| Lock::take(&path), |lock| Ok(Some(lock)));
        let Some(lock) = taken.inspect_err(|error| tracing::error!("{error}")).ok().flatten() else {
            return drop(self.elsewhere.insert(key, watch));
        };
        // Its last observer may have stored more before it let go.
        let mut watch = self.registry.store.watch(&key).ok().flatten().unwrap_or(watch);
        watch.notifies = self.settings_for(&key).config.notify.command.is_some();
        self.watches.insert(key, Observed::new(watch, Some(lock), Timestamp::now()));
    }

    fn wake_groups_of(&mut self, member: &String, ctx: &mut Context<Self>) {
        let holds_it =
            |observed: &Observed| matches!(&observed.watch.target, Target::Members(keys) if keys.contains(member));
        self.look_at_those(holds_it, ctx);
    }

    fn look_at_those(&mut self, wanted: impl Fn(&Observed) -> bool, ctx: &mut Context<Self>) {
        let (now, mut keys) = (Timestamp::now(), Vec::new());
        for (key, observed) in self.watches.iter_mut().filter(|(_, observed)| wanted(observed)) {
            observed.look_soon(now);
            keys.push(key.clone());
        }
        keys.iter().for_each(|key| self.attend(key, ctx));
    }

    /// Starts what is due for a watch, sets the alarm for the rest, and lets go of it when there is nothing left.
    fn attend(&mut self, key: &str, ctx: &mut Context<Self>) {
        let (now, is_finishing) = (Timestamp::now(), self.finishing.is_cancelled());
        while let Some(observed) = self.watches.get(key) {
            match observed.agenda(is_finishing).min_by_key(|(at, _)| *at) {
                Some((at, task)) if at <= now => self.start(key, task, ctx),
                Some((at, _)) if !is_finishing => return self.set_alarm(at, now, ctx),
                _ if !observed.under_way.is_empty() || observed.watch.is_live() && !is_finishing => return,
                _ => self.let_go(key),
            }
        }
        if self.watches.is_empty() {
            self.awaiting_finish.clear();
        }
    }

    fn let_go(&mut self, key: &str) {
        let Some((path, _)) = self.watches.remove(key).and_then(|observed| observed.file) else { return };
        if !self.watches.values().any(|other| other.file.as_ref().is_some_and(|(other, _)| *other == path)) {
            self.changes.iter_mut().for_each(|changes| changes.forget(&path));
        }
    }

    fn done(&mut self, key: &str, task: Task, ctx: &mut Context<Self>) {
        if let Some(Observed { under_way, .. }) = self.watches.get_mut(key) {
            under_way.iter().position(|other| *other == task).map(|place| under_way.remove(place));
        }
        self.attend(key, ctx);
    }

    fn set_alarm(&mut self, at: Timestamp, now: Timestamp, ctx: &mut Context<Self>) {
        if self.alarm.is_none_or(|(set, _)| at < set) {
            // Timers stand still while the machine sleeps, and deadlines do not. So no wait is long.
            let wait = at.duration_since(now).unsigned_abs().min(POLL * 5);
            let handle = ctx.run_later(wait, |watcher, ctx| {
                watcher.alarm = None;
                watcher.attend_all(ctx);
            });
            self.alarm.replace((now + wait, handle)).map(|(_, later)| ctx.cancel_future(later));
        }
    }

    fn attend_all(&mut self, ctx: &mut Context<Self>) {
        self.watches.keys().cloned().collect::<Vec<_>>().iter().for_each(|key| self.attend(key, ctx));
    }

    fn poll(&mut self, ctx: &mut Context<Self>) {
        self.reread(ctx);
        for (key, watch) in std::mem::take(&mut self.elsewhere)
            .into_iter()
            .filter(|_| !self.finishing.is_cancelled())
            .collect::<Vec<_>>()
        {
            self.adopt(watch);
            self.attend(&key, ctx);
        }
        let file = |(key, observed): (&String, &Observed)| match (&observed.watch.target, &observed.file) {
            (Target::File(path), Some((_, stamp))) => Some((key.clone(), path.clone(), *stamp)),
            _ => None,
        };
        let files: Vec<_> = self.watches.iter().filter_map(file).collect();
        let changed = move || -> std::collections::HashSet<_> {
            files.into_iter().filter(|(_, path, stamp)| file::stamp(path) != *stamp).map(|(key, ..)| key).collect()
        };
        ctx.spawn(blocking(changed).into_actor(self).map(|changed, watcher, ctx| {
            watcher.look_at_those(|observed| changed.contains(&observed.watch.status.key), ctx);
        }));
    }
}

fn log_episodes(before: &WatchRecord, after: &WatchRecord) {
    let is_new = |id: &String| !before.status.episodes.iter().any(|old| old.episode_id == *id);
    for episode in after.status.episodes.iter().filter(|episode| is_new(&episode.episode_id)) {
        let (watch, id) = (&after.status.watch_id, &episode.episode_id);
        tracing::info!(watch, episode = id, kind = %episode.kind, "{}", episode.summary);
    }
}

impl Handler<FilesChanged> for Watcher {
    type Result = ();

    fn handle(&mut self, _: FilesChanged, ctx: &mut Context<Self>) {
        let changed = self.changes.as_ref().map(Changes::take).unwrap_or_default();
        if changed.contains(&self.registry.store.dir().watch_bell()) {
            self.reread(ctx);
        }
        self.look_at_those(|observed| observed.file.as_ref().is_some_and(|(path, _)| changed.contains(path)), ctx);
    }
}

impl Handler<Reread> for Watcher {
    type Result = ();

    fn handle(&mut self, _: Reread, ctx: &mut Context<Self>) {
        self.reread(ctx);
    }
}

impl Handler<Lend> for Watcher {
    type Result = ();

    fn handle(&mut self, Lend(key, settings): Lend, _: &mut Context<Self>) {
        let Some(settings) = settings else { return drop(self.lent.remove(&key)) };
        let is_same =
            |other: &&Arc<Settings>| other.environment == settings.environment && other.config == settings.config;
        let settings = self.lent.values().find(is_same).map_or(Arc::clone(&settings), Arc::clone);
        self.lent.insert(key, settings);
    }
}

impl Handler<Looked> for Watcher {
    type Result = ();

    fn handle(&mut self, Looked(key, asker): Looked, ctx: &mut Context<Self>) {
        self.reread(ctx);
        if let Some(observed) = self.watches.get_mut(&key).filter(|observed| observed.watch.is_live()) {
            observed.await_look(asker, Timestamp::now());
            self.attend(&key, ctx);
        }
    }
}

impl Handler<Reload> for Watcher {
    type Result = ();

    fn handle(&mut self, Reload(settings): Reload, _: &mut Context<Self>) {
        self.registry.settings = settings;
    }
}

impl Handler<IsBusy> for Watcher {
    type Result = bool;

    fn handle(&mut self, _: IsBusy, ctx: &mut Context<Self>) -> bool {
        self.reread(ctx);
        self.watches.values().any(Observed::is_busy)
    }
}

impl Handler<Finish> for Watcher {
    type Result = ResponseFuture<()>;

    fn handle(&mut self, _: Finish, ctx: &mut Context<Self>) -> Self::Result {
        let (finished, has_finished) = oneshot::channel();
        self.finishing.cancel();
        if !self.watches.is_empty() {
            self.awaiting_finish.push(finished);
            self.attend_all(ctx);
        }
        Box::pin(async { drop(has_finished.await) })
    }
}
