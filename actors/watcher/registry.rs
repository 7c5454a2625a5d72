//! Reads and changes the stored watches on behalf of one asker. Every call blocks, and works from any process.

use std::{fs, sync::Arc};

use jiff::Timestamp;

use crate::{
    adapters::{lock::Lock, store::Store},
    model::{
        BatchId, Cursor, Error, ErrorCode, IoContext, Response, Result, ResultCard, Route, Scope, Target, Wake,
        WakeDelivery, WatchControl, WatchKind, WatchRecord, WatchSpec, WatchState, WatchStatus, When,
        text::{did_you_mean, one_line, some_of, unique},
    },
    settings::Settings,
};

/// One asker's access to the stored watches.
#[derive(Clone)]
pub(crate) struct Registry {
    pub(super) store: Store,
    /// The asker's settings: its folder, its environment and its `notify.command`.
    pub(crate) settings: Arc<Settings>,
    /// Where new watches go. The project sees every watch; any other scope, only its own.
    pub(crate) scope: Scope,
}

/// Decides what an older watch means for a new one of the same id. It is reused if it is the same and still under way,
/// and is an error if it differs. One that is over gives `None`.
fn reuse_if_same(old: WatchRecord, new: &WatchRecord) -> Result<Option<WatchRecord>> {
    if old.status.control == WatchControl::Closed || old.status.state.has_ended() {
        return Ok(None);
    }
    if old.spec == new.spec && old.target == new.target {
        return Ok(Some(old));
    }
    let id = &old.status.watch_id;
    Err(ErrorCode::Usage.because(format!(
        "there is already a watch `{id}`, and it differs from this one; close it, or choose another id"
    )))
}

impl Registry {
    pub(crate) fn new(store: Store, settings: impl Into<Arc<Settings>>, scope: Scope) -> Self {
        Self {
            store,
            settings: settings.into(),
            scope,
        }
    }

    /// Whether the watch is visible from this registry's scope.
    fn sees(&self, watch: &WatchRecord) -> bool {
        self.scope == Scope::Project || self.scope == watch.scope
    }

    /// Makes a new watch, and does not store it yet.
    pub(crate) fn draft(&self, spec: WatchSpec) -> Result<WatchRecord> {
        let now = Timestamp::now();
        let key = format!("w{:010x}", fastrand::u64(..1 << 40));
        let target = self.resolve(&spec)?;
        let shown = match &target {
            Target::File(path) => path.display().to_string(),
            Target::Command { script, .. } => script.clone(),
            Target::Run(batch, None) => batch.to_string(),
            Target::Run(batch, Some(job)) => format!("{job} of {batch}"),
            Target::Members(_) => spec
                .owed
                .iter()
                .chain(&spec.members)
                .cloned()
                .collect::<Vec<_>>()
                .join(", "),
        };
        let mut status = WatchStatus::new(key, &spec, shown, self.scope.to_string(), now);
        status.warnings = crate::input::watch_warnings(&spec);
        Ok(WatchRecord {
            status,
            scope: self.scope.clone(),
            spec,
            target,
            cursor: Cursor::default(),
            version: 0,
            refreshes: 0,
            serial: 0,
            spells: [].into(),
            quiet_since: now,
            notifies: !self.settings.config.notify.channels().is_empty(),
            reviewed: 0,
            retired: false,
            settling: None,
        })
    }

    /// Turns the names in a spec into what the watch looks at: a file, a command, a run or other watches.
    fn resolve(&self, spec: &WatchSpec) -> Result<Target> {
        Ok(match spec {
            WatchSpec { path: Some(path), .. } => Target::File(self.settings.path(path)),
            WatchSpec { cmd: Some(script), .. } => Target::Command {
                script: script.clone(),
                cwd: self.settings.project.clone(),
            },
            _ if spec.kind() == WatchKind::Run => {
                let batches: Vec<_> = self
                    .store
                    .batches()?
                    .into_iter()
                    .map(|batch| batch.status.batch_id)
                    .collect();
                let others = batches
                    .iter()
                    .filter(|id| self.scope != Scope::Batch((*id).clone()))
                    .map(BatchId::as_str);
                let name = spec.batch.as_deref().or(others.clone().next()).unwrap_or_default();
                let batch = BatchId::from(unique("batch", name, others)?);
                let job = spec
                    .job
                    .as_deref()
                    .map(|job| self.store.spec(&batch, &job.into()))
                    .transpose()?;
                Target::Run(batch, job.map(|job| job.id))
            }
            _ => Target::Members(
                spec.members
                    .iter()
                    .map(|name| Ok(self.find(name)?.status.key))
                    .collect::<Result<_>>()?,
            ),
        })
    }

    /// Stores a draft. If the same watch is still under way, that one is returned instead.
    pub(crate) fn add(&self, draft: WatchRecord) -> Result<WatchRecord> {
        self.store.prune_watches(draft.status.created_at)?;
        let added = self.store.add_watch(draft, reuse_if_same)?;
        self.wake_watchers();
        Ok(added)
    }

    /// Stores a draft for a watch that is followed in the foreground. An earlier watch of the same name that nobody
    /// observes is reused only if it is the same and has raised no episode, since a spent deadline would never be
    /// raised again. Otherwise that one is closed.
    ///
    /// A new watch comes with its lock, which is taken before it is stored, so that a running `serve` cannot get there
    /// first.
    pub(crate) fn add_for_foreground(&self, draft: WatchRecord) -> Result<(WatchRecord, Option<Lock>)> {
        for old in self
            .open()?
            .into_iter()
            .filter(|old| old.status.watch_id == draft.status.watch_id)
        {
            let is_spent = old.spec != draft.spec || !old.status.episodes.is_empty();
            if is_spent && old.is_live() && !Lock::is_held(&self.store.dir().watch_lock(&old.status.key)) {
                self.control(&old.status.key, WatchControl::Closed, None, None)?;
            }
        }
        self.make_folder()?;
        let key = draft.status.key.clone();
        let path = self.store.dir().watch_lock(&key);
        let lock = Lock::take(&path)?;
        let added = self.add(draft);
        match added {
            Ok(added) if added.status.key == key => Ok((added, lock)),
            reused => {
                let _ = fs::remove_file(path);
                Ok((reused?, None))
            }
        }
    }

    /// Makes this scope's watches the ones that a plan or the settings list. One that has ended stays ended.
    pub(crate) fn keep(&self, specs: &[WatchSpec]) -> Result<Vec<WatchRecord>> {
        let known = self.store.watches(Some(self.scope.to_string()), true)?;
        for dropped in known
            .iter()
            .filter(|watch| !watch.retired && !specs.contains(&watch.spec))
        {
            self.change(&dropped.status.key, |watch| {
                // A batch that is reopened need not wait again for what has succeeded.
                watch.retired = watch.scope == Scope::Settings || watch.status.state != WatchState::Succeeded;
                watch.steer(WatchControl::Closed, None, Timestamp::now())
            })?;
        }
        let mut kept = Vec::new();
        for spec in specs {
            let watch = match known.iter().rfind(|watch| !watch.retired && watch.spec == *spec) {
                Some(watch) => watch.clone(),
                None => self.add(self.draft(spec.clone())?)?,
            };
            kept.push(watch);
        }
        Ok(kept)
    }

    /// The watch with this key, or else the newest with this id, an open one first.
    pub(crate) fn find(&self, name: &str) -> Result<WatchRecord> {
        let mut named = self.store.watches_named(name)?;
        named.retain(|watch| self.sees(watch));
        named.sort_by_key(|watch| (watch.status.control == WatchControl::Closed, watch.scope != self.scope));
        let live: Vec<_> = named.iter().filter(|watch| watch.is_live()).collect();
        if live.len() > 1 && live[0].scope != self.scope {
            let keys = some_of(
                live.iter()
                    .map(|watch| format!("{} ({})", watch.status.key, watch.scope)),
            );
            return Err(ErrorCode::Usage.because(format!("several watches are called `{name}`; name one of {keys}")));
        }
        named.into_iter().next().ok_or_else(|| {
            let open = self.list(false).unwrap_or_default();
            let nearest = did_you_mean(name, open.iter().map(|watch| watch.watch_id.as_str()));
            ErrorCode::NotFound.because(format!("there is no watch `{name}`{nearest}"))
        })
    }

    pub(crate) fn list(&self, closed_too: bool) -> Result<Vec<WatchStatus>> {
        let scope = (self.scope != Scope::Project).then(|| self.scope.to_string());
        Ok(self
            .store
            .watches(scope, closed_too)?
            .into_iter()
            .map(|watch| self.view(watch))
            .collect())
    }

    /// This scope's own watches that are not closed.
    pub(crate) fn open(&self) -> Result<Vec<WatchRecord>> {
        self.store.watches(Some(self.scope.to_string()), false)
    }

    /// The watch's status, with whether any process observes it now.
    pub(crate) fn view(&self, WatchRecord { mut status, .. }: WatchRecord) -> WatchStatus {
        let lock = self.store.dir().watch_lock(&status.key);
        status.observed = status.control == WatchControl::Active && Lock::is_held(&lock);
        status
    }

    /// Pauses, resumes or closes a watch. `expected` is the revision that the caller last saw, and `reason` says why it
    /// is closed.
    pub(crate) fn control(
        &self,
        name: &str,
        wanted: WatchControl,
        expected: Option<u64>,
        reason: Option<String>,
    ) -> Result<WatchRecord> {
        self.change(&self.find(name)?.status.key, move |watch| {
            let now = Timestamp::now();
            if wanted == WatchControl::Closed
                && watch.status.result.is_none()
                && let Some(reason) = &reason
                && !reason.trim().is_empty()
            {
                let summary = format!("it was closed: {}", one_line(reason, 400));
                watch.status.result = Some(ResultCard::new(watch.status.state, summary, now));
            }
            watch.steer(wanted, expected, now)
        })
    }

    /// Asks whoever observes the watch to look at it now.
    pub(crate) fn refresh(&self, key: &str) -> Result<WatchRecord> {
        self.change(key, |watch| {
            if watch.needs_an_observer() {
                watch.refreshes = watch.refreshes.wrapping_add(1);
            }
            Ok(())
        })
    }

    /// Records a response to an episode.
    pub(crate) fn respond(&self, episode: &str, response: Response, until: Option<&str>) -> Result<WatchRecord> {
        let now = Timestamp::now();
        let episode = episode.trim().to_owned();
        let until = until.map(When::parse).transpose()?.map(|when| when.counted_from(now));
        let key = self.key_in(&episode).map_err(|_| {
            ErrorCode::NotFound.because(format!(
                "there is no episode `{episode}`; inspect the watch for their ids"
            ))
        })?;
        self.change(&key, move |watch| watch.respond(&episode, response, until, now))
    }

    /// The wakes that this scope's subscriber has not confirmed. They are noted as sent.
    pub(crate) fn take_wakes(&self) -> Result<Vec<Wake>> {
        let mut wakes = Vec::new();
        for watch in self.open()? {
            if !watch.wakes(Route::Subscriber).is_empty() {
                let sent = self.store.change_watch(&watch.status.key, |watch| {
                    let due = watch.wakes(Route::Subscriber);
                    for wake in due.iter() {
                        watch.record_delivery(&wake.wake_id, Route::Subscriber, WakeDelivery::Sent);
                    }
                    Ok(())
                });
                wakes.extend(sent?.wakes(Route::Subscriber));
            }
        }
        Ok(wakes)
    }

    /// Records a subscriber's word that it has a wake.
    pub(crate) fn confirm(&self, wake: &str) -> Result<()> {
        let id = wake.to_owned();
        let confirm = move |watch: &mut WatchRecord| {
            watch.record_delivery(&id, Route::Subscriber, WakeDelivery::Delivered);
            Ok(())
        };
        self.store.change_watch(&self.key_in(wake)?, confirm).map(drop)
    }

    /// The key of the watch that an episode or a wake belongs to.
    fn key_in(&self, id: &str) -> Result<String> {
        let key = id.split('-').next().unwrap_or_default();
        match self.store.watch(key)? {
            Some(watch) if self.sees(&watch) => Ok(watch.status.key),
            _ => Err(Error::new(ErrorCode::NotFound, format!("`{id}` is unknown"))),
        }
    }

    /// Changes a watch in the store, and tells the watchers.
    fn change(
        &self,
        key: &str,
        change: impl Fn(&mut WatchRecord) -> Result<()> + Send + 'static,
    ) -> Result<WatchRecord> {
        let watch = self.store.change_watch(key, change)?;
        if watch.status.control == WatchControl::Closed {
            // Nobody observes it again, so nobody needs the lock.
            let _ = fs::remove_file(self.store.dir().watch_lock(key));
        }
        self.wake_watchers();
        Ok(watch)
    }

    pub(super) fn make_folder(&self) -> Result<()> {
        let folder = self.store.dir().watches();
        self.store.dir().create()?;
        fs::create_dir_all(&folder).cannot("create", &folder)
    }

    /// Tells every watcher to read the store. Should this fail, they do so at their next poll.
    fn wake_watchers(&self) {
        let _ = fs::write(self.store.dir().watch_wakeup_file(), "\n");
    }
}
