//! Decides which watches a watcher takes up and lets go of, and starts what is due for each.

use std::{
    collections::{HashMap, HashSet},
    mem::take,
    path::PathBuf,
};

use jiff::Timestamp;
use tokio::sync::oneshot;

use super::{
    agenda::{ObservedWatch, Task},
    messages::WatchSelection,
};
use crate::model::{Scope, Stamp, Target, WatchRecord, watch_episodes::Observation};

/// Something that the schedule wants the actor to do.
#[derive(Debug)]
pub(super) enum Effect {
    /// Tell the listener of the watch as it was stored.
    Announce(Box<WatchRecord>),
    /// Start a task. The askers are answered when it has stored its result.
    Start {
        key: String,
        task: Task,
        askers: Vec<oneshot::Sender<()>>,
    },
    /// Call [`Schedule::attend_all`] no later than this.
    Alarm(Timestamp),
    /// Give up the watch's lock, and stop following a file that no other watch reads.
    Release { key: String, file: Option<PathBuf> },
}

/// The stamp that a watch's file had at the last look.
pub(super) struct LastStamp {
    /// The watch's key.
    pub key: String,
    /// The file's path as the watch names it, so that a link which leads elsewhere now counts as a change.
    pub path: PathBuf,
    pub stamp: Option<Stamp>,
}

/// The watches in one watcher's charge. Each method leaves what is to be done in [`Schedule::effects`].
pub(super) struct Schedule {
    selection: WatchSelection,
    scope: Scope,
    observed: HashMap<String, ObservedWatch>,
    /// Watches whose locks have yet to be tried.
    new: Vec<WatchRecord>,
    /// Watches that another process observes for now.
    elsewhere: HashMap<String, WatchRecord>,
    /// Whether the watcher has been told to finish, so that it starts no more looks or reviews.
    is_finishing: bool,
    effects: Vec<Effect>,
}

impl Schedule {
    pub(super) fn new(selection: WatchSelection, scope: Scope) -> Self {
        Self {
            selection,
            scope,
            observed: HashMap::new(),
            new: Vec::new(),
            elsewhere: HashMap::new(),
            is_finishing: false,
            effects: Vec::new(),
        }
    }

    /// Takes the effects that have gathered since the last call.
    #[must_use]
    pub(super) fn effects(&mut self) -> Vec<Effect> {
        take(&mut self.effects)
    }

    pub(super) fn get_mut(&mut self, key: &str) -> Option<&mut ObservedWatch> {
        self.observed.get_mut(key)
    }

    pub(super) fn is_busy(&self) -> bool {
        self.observed.values().any(ObservedWatch::is_busy)
    }

    /// Each file watch that has been looked at, with what its file was like then.
    pub(super) fn stamps(&self) -> Vec<LastStamp> {
        let mut stamps = Vec::new();
        for (key, observed) in &self.observed {
            if let Target::File(path) = &observed.watch.target
                && let Some(file) = &observed.file
            {
                stamps.push(LastStamp {
                    key: key.clone(),
                    path: path.clone(),
                    stamp: file.stamp,
                });
            }
        }
        stamps
    }

    /// Takes in a watch as it was stored, here or by another process.
    pub(super) fn stored(&mut self, watch: WatchRecord, now: Timestamp) {
        let key = watch.status.key.clone();
        let is_known = self
            .observed
            .get(&key)
            .is_some_and(|known| known.watch.version >= watch.version);
        if is_known || !self.is_in_charge_of(&watch) {
            return;
        }
        self.effects.push(Effect::Announce(Box::new(watch.clone())));
        if watch.status.state.has_ended() {
            self.look_soon(
                |group| matches!(&group.watch.target, Target::Members(keys) if keys.contains(&key)),
                now,
            );
        }
        self.elsewhere.remove(&key);
        match self.observed.get_mut(&key) {
            Some(observed) => {
                log_episodes(&observed.watch, &watch);
                observed.stored(watch, now);
                self.start_what_is_due(&key, now);
            }
            None if watch.needs_an_observer() => self.new.push(watch),
            None => {}
        }
    }

    /// The watches whose locks are to be tried. Each comes back through `locked` or `locked_elsewhere`.
    pub(super) fn take_unlocked(&mut self, elsewhere_too: bool) -> Vec<WatchRecord> {
        let mut watches = take(&mut self.new);
        if elsewhere_too {
            watches.extend(take(&mut self.elsewhere).into_values());
        }
        if self.is_finishing { Vec::new() } else { watches }
    }

    /// Begins to observe a watch whose lock has been taken.
    pub(super) fn locked(&mut self, watch: WatchRecord, now: Timestamp) {
        let key = watch.status.key.clone();
        self.observed.insert(key.clone(), ObservedWatch::new(watch, now));
        self.start_what_is_due(&key, now);
    }

    pub(super) fn locked_elsewhere(&mut self, watch: WatchRecord) {
        self.elsewhere.insert(watch.status.key.clone(), watch);
    }

    pub(super) fn files_changed(&mut self, files: &HashSet<PathBuf>, now: Timestamp) {
        self.look_soon(
            |observed| {
                observed
                    .file
                    .as_ref()
                    .is_some_and(|file| files.contains(&file.real_path))
            },
            now,
        );
    }

    pub(super) fn stamps_changed(&mut self, keys: &HashSet<String>, now: Timestamp) {
        self.look_soon(|observed| keys.contains(&observed.watch.status.key), now);
    }

    /// Has the asker wait for the watch's next look. It is answered by being dropped, which happens at once if the
    /// watch is not ours to look at.
    pub(super) fn await_look(&mut self, key: &str, asker: oneshot::Sender<()>, now: Timestamp) {
        if let Some(observed) = self.observed.get_mut(key).filter(|observed| observed.watch.is_live()) {
            observed.await_look(asker, now);
            self.start_what_is_due(key, now);
        }
    }

    /// Ends a look. What it found is stored at once if it is news, or if someone waits for it.
    pub(super) fn looked(&mut self, key: &str, observation: Option<Observation>, now: Timestamp) {
        let Some(observed) = self.observed.get_mut(key) else {
            return;
        };
        let is_news = observation.is_some_and(|observation| observed.saw(observation, now));
        let askers = take(&mut observed.askers);
        if observed.unsaved.is_some() && (is_news || !askers.is_empty()) {
            observed.begin(Task::Save, now);
            self.effects.push(Effect::Start {
                key: key.to_owned(),
                task: Task::Save,
                askers,
            });
        }
        self.done(key, Task::Look, now);
    }

    /// Ends a task, and starts whatever is due next for its watch.
    pub(super) fn done(&mut self, key: &str, task: Task, now: Timestamp) {
        if let Some(observed) = self.observed.get_mut(key)
            && let Some(position) = observed.under_way.iter().position(|other| *other == task)
        {
            observed.under_way.remove(position);
        }
        self.start_what_is_due(key, now);
    }

    /// Ends a task that could not store its result. What was seen is still there to be seen again.
    pub(super) fn failed(&mut self, key: &str, task: Task, now: Timestamp) {
        if let Some(observed) = self.observed.get_mut(key) {
            observed.look_soon(now);
        }
        self.done(key, task, now);
    }

    /// Stops looking. Each watch is let go once its last tasks have ended.
    pub(super) fn finish(&mut self, now: Timestamp) {
        self.is_finishing = true;
        self.attend_all(now);
    }

    /// Starts what is due for every observed watch, and sets the alarm for the rest.
    pub(super) fn attend_all(&mut self, now: Timestamp) {
        let keys: Vec<_> = self.observed.keys().cloned().collect();
        for key in &keys {
            self.start_what_is_due(key, now);
        }
    }

    fn is_in_charge_of(&self, watch: &WatchRecord) -> bool {
        match (&self.selection, &watch.scope) {
            (WatchSelection::Scope, scope) => *scope == self.scope,
            (WatchSelection::One(key), _) => *key == watch.status.key,
            (WatchSelection::Standalone { of_the_settings }, Scope::Settings) => *of_the_settings,
            (WatchSelection::Standalone { .. }, scope) => !matches!(scope, Scope::Batch(_)),
        }
    }

    /// Asks for a look at each watch that `is_wanted` picks.
    fn look_soon(&mut self, is_wanted: impl Fn(&ObservedWatch) -> bool, now: Timestamp) {
        let mut keys = Vec::new();
        for (key, observed) in self.observed.iter_mut().filter(|(_, observed)| is_wanted(observed)) {
            observed.look_soon(now);
            keys.push(key.clone());
        }
        for key in keys.iter() {
            self.start_what_is_due(key, now);
        }
    }

    /// Starts what is due for a watch, sets the alarm for the rest, and lets go of it when there is nothing left.
    fn start_what_is_due(&mut self, key: &str, now: Timestamp) {
        while let Some(observed) = self.observed.get_mut(key) {
            match observed.agenda(self.is_finishing).min_by_key(|(at, _)| *at) {
                Some((at, task)) if at <= now => {
                    observed.begin(task, now);
                    self.effects.push(Effect::Start {
                        key: key.to_owned(),
                        task,
                        askers: Vec::new(),
                    });
                }
                Some((at, _)) if !self.is_finishing => {
                    self.effects.push(Effect::Alarm(at));
                    return;
                }
                _ if !observed.under_way.is_empty() || observed.watch.is_live() && !self.is_finishing => return,
                _ => self.release(key),
            }
        }
    }

    /// Stops observing a watch.
    fn release(&mut self, key: &str) {
        let file = self
            .observed
            .remove(key)
            .and_then(|observed| observed.file)
            .map(|file| file.real_path);
        let mut other_files = self.observed.values().filter_map(|other| other.file.as_ref());
        let file = file.filter(|path| !other_files.any(|other| other.real_path == *path));
        self.effects.push(Effect::Release {
            key: key.to_owned(),
            file,
        });
    }
}

/// Logs each episode that `after` has and `before` lacks.
fn log_episodes(before: &WatchRecord, after: &WatchRecord) {
    let is_new = |id: &String| !before.status.episodes.iter().any(|old| old.episode_id == *id);
    for episode in after
        .status
        .episodes
        .iter()
        .filter(|episode| is_new(&episode.episode_id))
    {
        let watch = &after.status.watch_id;
        let id = &episode.episode_id;
        tracing::info!(watch, episode = id, kind = %episode.kind, "{}", episode.summary);
    }
}

#[cfg(test)]
mod tests {
    use tokio::sync::oneshot::error::TryRecvError;

    use super::*;
    use crate::{
        adapters::store::Store,
        model::{WatchSpec, watch_episodes::Finding},
        settings::Settings,
        watcher::registry::Registry,
    };

    fn watch() -> WatchRecord {
        let folder = tempfile::tempdir().unwrap();
        let settings = Settings::new(&folder).unwrap();
        let registry = Registry::new(Store::at(settings.state_dir()), settings, Scope::Project);
        registry
            .draft(WatchSpec {
                path: Some("log".into()),
                ..WatchSpec::default()
            })
            .unwrap()
    }

    /// With the first look at the watch under way.
    fn observing(watch: &WatchRecord) -> (Schedule, Timestamp) {
        let mut schedule = Schedule::new(WatchSelection::Scope, Scope::Project);
        let now = watch.status.created_at;
        schedule.locked(watch.clone(), now);
        assert!(matches!(
            schedule.effects()[..],
            [Effect::Start { task: Task::Look, .. }, ..]
        ));
        (schedule, now)
    }

    #[test]
    fn only_a_watch_in_its_charge_is_announced_and_taken_up() {
        let watch = watch();
        for (scope, count) in [(Scope::Project, 1), (Scope::Settings, 0)] {
            let mut schedule = Schedule::new(WatchSelection::Scope, scope);
            schedule.stored(watch.clone(), watch.status.created_at);
            assert_eq!(
                (schedule.effects().len(), schedule.take_unlocked(false).len()),
                (count, count)
            );
        }
    }

    #[test]
    fn a_lock_that_is_held_elsewhere_is_tried_again_only_at_a_poll() {
        let mut schedule = Schedule::new(WatchSelection::Scope, Scope::Project);
        schedule.locked_elsewhere(watch());
        assert_eq!(
            [schedule.take_unlocked(false).len(), schedule.take_unlocked(true).len()],
            [0, 1]
        );
    }

    #[test]
    fn whoever_waits_for_a_look_waits_for_its_save_too() {
        let watch = watch();
        let (asker, mut answer) = oneshot::channel();
        let (mut schedule, now) = observing(&watch);
        let key = &watch.status.key;
        schedule.await_look(key, asker, now);
        schedule.looked(
            key,
            Some(Observation {
                finding: Finding::Running,
                ..Observation::default()
            }),
            now,
        );
        let effects = schedule.effects();
        assert!(
            effects
                .iter()
                .any(|effect| matches!(effect, Effect::Start { task: Task::Save, .. }))
        );
        assert_eq!(answer.try_recv(), Err(TryRecvError::Empty));
        drop(effects);
        assert_eq!(answer.try_recv(), Err(TryRecvError::Closed));
    }

    #[test]
    fn a_finishing_watcher_lets_go_only_when_its_tasks_have_ended() {
        let watch = watch();
        let (mut schedule, now) = observing(&watch);
        schedule.finish(now);
        assert!(schedule.effects().is_empty());
        schedule.looked(&watch.status.key, None, now);
        assert!(matches!(schedule.effects()[..], [Effect::Release { .. }]));
        assert!(!schedule.is_busy());
    }
}
