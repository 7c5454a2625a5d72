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
    /// The latest observation, if it has not been stored yet.
    pub unsaved: Option<Observation>,
    /// The latest evidence, at the length that the classifier reads.
    pub window: String,
    /// The file as it was at the last look, if the watch is of a file.
    pub file: Option<WatchedFile>,
    /// The callers that wait for the next look to end.
    pub askers: Vec<oneshot::Sender<()>>,
    /// The tasks that have begun and not ended.
    pub under_way: Vec<Task>,
    /// When the next look is due, if one has been asked for.
    look_at: Option<Timestamp>,
    /// When the last look ended.
    looked_at: Option<Timestamp>,
    /// When the last save began.
    saved_at: Timestamp,
    /// The earliest time for the next try to deliver a wake.
    notify_at: Timestamp,
    /// How many tries to deliver a wake have failed in a row.
    failed_tries: u32,
}

/// The file that a watch reads, as it was at a look.
pub(super) struct WatchedFile {
    /// The file's path, with links resolved.
    pub real_path: PathBuf,
    /// The file's stamp before it was read, or `None` if there was no file.
    pub stamp: Option<Stamp>,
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
        let mut agenda = Vec::new();
        for task in [Task::Look, Task::Save, Task::Notify, Task::Review] {
            if !self.under_way.contains(&task)
                && let Some(at) = self.due_at(task, is_finishing)
            {
                agenda.push((at, task));
            }
        }
        agenda.into_iter()
    }

    /// When a task is due, or `None` if there is no need for it.
    fn due_at(&self, task: Task, is_finishing: bool) -> Option<Timestamp> {
        match task {
            Task::Look | Task::Review if is_finishing => None,
            Task::Look => self.look_due_at(),
            Task::Save => self.save_due_at(is_finishing),
            Task::Notify => self.notify_due_at(is_finishing),
            Task::Review => self.watch.review_due(&self.window),
        }
    }

    fn look_due_at(&self) -> Option<Timestamp> {
        if !self.watch.is_live() || self.under_way.contains(&Task::Save) {
            None
        } else if self.looks_before_deadlines() {
            earliest(self.look_at, self.watch.next_tick())
        } else {
            self.look_at
        }
    }

    /// When the next save is due. A save also judges the watch's deadlines.
    fn save_due_at(&self, is_finishing: bool) -> Option<Timestamp> {
        let pause = if is_finishing { Duration::ZERO } else { BETWEEN_SAVES };
        let for_progress = self.unsaved.is_some().then(|| self.saved_at + pause);
        if self.looks_before_deadlines() {
            for_progress
        } else {
            earliest(for_progress, self.watch.next_tick())
        }
    }

    fn notify_due_at(&self, is_finishing: bool) -> Option<Timestamp> {
        let has_had_its_last_try = is_finishing && self.failed_tries > 0;
        (self.wake().is_some() && !has_had_its_last_try).then_some(self.notify_at)
    }

    /// Whether a deadline is judged only after a fresh look. That holds for every live watch, except for a command that
    /// has run before, which is too slow to run first.
    fn looks_before_deadlines(&self) -> bool {
        let has_run_its_command = self.watch.status.kind == WatchKind::Command && self.looked_at.is_some();
        self.watch.is_live() && !has_run_its_command
    }

    pub(super) fn begin(&mut self, task: Task, now: Timestamp) {
        self.under_way.push(task);
        match task {
            Task::Look => self.look_at = None,
            Task::Save => self.saved_at = now,
            Task::Notify | Task::Review => {}
        }
    }

    /// Makes a look due as soon as the pause after the last one allows.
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
        let before = &self.watch;
        let is_news = after.serial != before.serial
            || after.status.state != before.status.state
            || after.status.health != before.status.health
            || after.spells.len() != before.spells.len()
            || after.settling.is_some() != before.settling.is_some();
        self.looked_at = Some(now);
        if let Some(at) = observation.again_at {
            self.look_by(at);
        }
        if let Some((settles_at, _)) = &after.settling
            && *settles_at > now
        {
            self.look_by(*settles_at);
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
        if watch.version > self.watch.version {
            let was_refreshed = watch.refreshes != self.watch.refreshes;
            let was_controlled = watch.status.control_revision != self.watch.status.control_revision;
            if was_refreshed || was_controlled {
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
        if !self.watch.notifies {
            return None;
        }
        self.watch.wakes(Route::Notify).into_iter().next()
    }

    /// Notes how a try to deliver a wake went. Each failure doubles the wait before the next, up to a limit.
    pub(super) fn notified(&mut self, delivered: bool, now: Timestamp) {
        if delivered {
            self.notify_at = now;
            self.failed_tries = 0;
        } else {
            self.notify_at = now + Duration::from_secs(1 << self.failed_tries.min(EAGER_TRIES));
            self.failed_tries += 1;
        }
    }

    /// Whether a process should stay alive for the sake of this watch.
    pub(super) fn is_busy(&self) -> bool {
        let is_eager = self.wake().is_some() && self.failed_tries < EAGER_TRIES;
        self.watch.is_live() || self.watch.next_tick().is_some() || is_eager || !self.under_way.is_empty()
    }
}

/// The earlier of two times, either of which may be missing.
fn earliest(one: Option<Timestamp>, other: Option<Timestamp>) -> Option<Timestamp> {
    one.into_iter().chain(other).min()
}
