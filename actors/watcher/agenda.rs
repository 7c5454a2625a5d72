//! Decides what is to be done next for one watch.

use std::{path::PathBuf, time::Duration};

use jiff::Timestamp;
use tokio::sync::oneshot;

use crate::model::{Route, Stamp, Wake, WatchKind, WatchRecord, watch_episodes::Observation};

/// The least time between two reads of a log that keeps changing.
const BETWEEN_READS: Duration = Duration::from_millis(20);
/// How often progress that decides nothing is stored. After a crash it is simply read again.
const BETWEEN_SAVES: Duration = Duration::from_secs(1);
/// After this many failures of `notify.command`, a wake no longer keeps a process alive. It is still kept.
const EAGER_TRIES: u32 = 8;

/// A watch that this process observes.
pub(super) struct ObservedWatch {
    /// The watch as it was stored, with `unsaved` applied to it.
    pub watch: WatchRecord,
    pub unsaved: Option<Observation>,
    /// The latest evidence, at the length that the classifier reads.
    pub window: String,
    /// The file with links resolved, and what it was like at the last look.
    pub file: Option<(PathBuf, Option<Stamp>)>,
    /// The callers that wait for the next look to end.
    pub askers: Vec<oneshot::Sender<()>>,
    pub under_way: Vec<Task>,
    look_at: Option<Timestamp>,
    looked_at: Option<Timestamp>,
    saved_at: Timestamp,
    notify_at: Timestamp,
    failed_tries: u32,
}

/// A kind of work for one watch: look at its target, store what was seen, deliver a wake, or ask the classifier.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Task {
    Look,
    Save,
    Notify,
    Review,
}

impl ObservedWatch {
    pub(super) fn new(watch: WatchRecord, now: Timestamp) -> Self {
        Self {
            watch,
            unsaved: None,
            window: String::new(),
            file: None,
            askers: Vec::new(),
            under_way: Vec::new(),
            look_at: Some(now),
            looked_at: None,
            saved_at: Timestamp::MIN,
            notify_at: now,
            failed_tries: 0,
        }
    }

    /// When each task that is not under way is due.
    pub(super) fn agenda(&self, is_finishing: bool) -> impl Iterator<Item = (Timestamp, Task)> {
        let tick = self.watch.next_tick();
        let is_live = self.watch.is_live();
        // A deadline is judged only after a fresh look. The exception is a command that has run before, which is too
        // slow to run first.
        let ticks_alone = !is_live || self.watch.status.kind == WatchKind::Command && self.looked_at.is_some();
        let look = self
            .look_at
            .into_iter()
            .chain(tick.filter(|_| !ticks_alone))
            .min()
            .filter(|_| is_live);
        let rest = if is_finishing { Duration::ZERO } else { BETWEEN_SAVES };
        let save = self
            .unsaved
            .iter()
            .map(|_| self.saved_at + rest)
            .chain(tick.filter(|_| ticks_alone))
            .min();
        let is_saving = self.under_way.contains(&Task::Save);
        let all = [
            (look.filter(|_| !is_finishing && !is_saving), Task::Look),
            (save, Task::Save),
            (
                self.wake()
                    .map(|_| self.notify_at)
                    .filter(|_| !is_finishing || self.failed_tries == 0),
                Task::Notify,
            ),
            (
                self.watch.review_due(&self.window).filter(|_| !is_finishing),
                Task::Review,
            ),
        ];
        all.into_iter()
            .filter_map(|(at, task)| Some((at?, task)))
            .filter(|(_, task)| !self.under_way.contains(task))
    }

    pub(super) fn begin(&mut self, task: Task, now: Timestamp) {
        self.under_way.push(task);
        match task {
            Task::Look => self.look_at = None,
            Task::Save => self.saved_at = now,
            Task::Notify | Task::Review => {}
        }
    }

    pub(super) fn look_soon(&mut self, now: Timestamp) {
        self.look_by(self.looked_at.map_or(now, |last| last + BETWEEN_READS));
    }

    /// Has the asker wait for a look. One that is under way will do, so that registering a command runs it only once.
    pub(super) fn await_look(&mut self, asker: oneshot::Sender<()>, now: Timestamp) {
        self.askers.push(asker);
        if !self.under_way.contains(&Task::Look) {
            self.look_by(now);
        }
    }

    /// Makes the next look due no later than `at`.
    fn look_by(&mut self, at: Timestamp) {
        self.look_at = Some(self.look_at.map_or(at, |earlier| earlier.min(at)));
    }

    /// Takes an observation in. Returns whether it must be stored at once, since nothing may act on an episode before
    /// it is stored.
    pub(super) fn saw(&mut self, observation: Observation, now: Timestamp) -> bool {
        let mut after = self.watch.clone();
        after.see(&observation, now);
        after.tick(now);
        let gist = |watch: &WatchRecord| {
            (
                watch.serial,
                watch.status.state,
                watch.status.health,
                watch.spells.len(),
                watch.settling.is_some(),
            )
        };
        let is_news = gist(&after) != gist(&self.watch);
        self.looked_at = Some(now);
        let settles_at = after.settling.as_ref().map(|(at, _)| *at).filter(|at| *at > now);
        for at in observation.again_at.into_iter().chain(settles_at) {
            self.look_by(at);
        }
        if self.watch.spec.semantic_mode != crate::model::SemanticMode::Off {
            self.window.clone_from(&observation.evidence);
        }
        if after != self.watch {
            self.unsaved = Some(observation);
        }
        if !is_news {
            self.watch = after;
        }
        is_news
    }

    /// Takes in the watch as it was stored.
    pub(super) fn stored(&mut self, watch: WatchRecord, now: Timestamp) {
        let asked = |watch: &WatchRecord| (watch.refreshes, watch.status.control_revision);
        if watch.version > self.watch.version {
            if asked(&watch) != asked(&self.watch) {
                self.look_by(now);
                self.notify_at = now;
                self.failed_tries = 0;
            }
            self.watch = watch;
            if self.unsaved.is_some() {
                // The stored copy lacks the unsaved progress, so a look must come before its deadlines are judged.
                self.look_by(now);
            }
        }
    }

    /// The next wake that is to go to the user's notification channels.
    pub(super) fn wake(&self) -> Option<Wake> {
        self.watch
            .notifies
            .then(|| self.watch.wakes(Route::Notify).into_iter().next())
            .flatten()
    }

    /// Notes how a try to deliver a wake went. Each failure doubles the wait before the next, up to a limit.
    pub(super) fn notified(&mut self, delivered: bool, now: Timestamp) {
        let wait = Duration::from_secs(1 << self.failed_tries.min(EAGER_TRIES));
        (self.notify_at, self.failed_tries) = if delivered {
            (now, 0)
        } else {
            (now + wait, self.failed_tries + 1)
        };
    }

    /// Whether a process should stay alive for the sake of this watch.
    pub(super) fn is_busy(&self) -> bool {
        let is_eager = self.wake().is_some() && self.failed_tries < EAGER_TRIES;
        self.watch.is_live() || self.watch.next_tick().is_some() || is_eager || !self.under_way.is_empty()
    }
}
