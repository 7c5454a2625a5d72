//! Hears from the system when files change. It can miss a change, so whoever uses it also polls, slowly.

use std::{
    collections::{HashMap, HashSet},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use crossbeam_channel::Sender;
use notify::{Config, EventKindMask, RecommendedWatcher, RecursiveMode, Watcher};

/// None of it blocks: a thread of its own deals with the system.
pub struct Changes {
    requests: Sender<Request>,
    files: Arc<Files>,
}

enum Request {
    Follow(PathBuf),
    Forget(PathBuf),
}

struct Files {
    sets: Mutex<FileSets>,
    ring: Box<dyn Fn() + Send + Sync>,
}

#[derive(Default)]
struct FileSets {
    followed: HashSet<PathBuf>,
    changed: HashSet<PathBuf>,
}

impl Files {
    fn lock(&self) -> MutexGuard<'_, FileSets> {
        self.sets.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn note_changed(&self, paths: impl IntoIterator<Item = PathBuf>) {
        let FileSets { followed, changed } = &mut *self.lock();
        let was_quiet = changed.is_empty();
        changed.extend(paths.into_iter().filter(|path| followed.contains(path)));
        if was_quiet && !changed.is_empty() {
            (self.ring)();
        }
    }
}

impl Changes {
    /// `ring` is called, on another thread, once for all that changes until the next [`Changes::take`].
    pub fn new(ring: impl Fn() + Send + Sync + 'static) -> Self {
        let files = Arc::new(Files {
            sets: Mutex::default(),
            ring: Box::new(ring),
        });
        let ((requests, received), shared) = (crossbeam_channel::unbounded(), Arc::clone(&files));
        let serve = move || match Folders::new(shared) {
            Ok(mut folders) => received.into_iter().for_each(|request| match request {
                Request::Follow(file) => folders.follow(file),
                Request::Forget(file) => folders.forget(&file),
            }),
            Err(error) => tracing::warn!(%error, "files are only polled"),
        };
        if let Err(error) = std::thread::Builder::new().name("pi-actors-files".into()).spawn(serve) {
            tracing::warn!(%error, "files are only polled");
        }
        Self { requests, files }
    }

    /// Follows a path without links in it, by way of its folder, since a log may not exist yet or be replaced. If that
    /// is news, an earlier change may have gone unheard, so the file counts as changed.
    pub fn follow(&self, file: PathBuf) {
        let _ = self.requests.send(Request::Follow(file));
    }

    pub fn forget(&self, file: PathBuf) {
        let _ = self.requests.send(Request::Forget(file));
    }

    pub fn take(&self) -> HashSet<PathBuf> {
        std::mem::take(&mut self.files.lock().changed)
    }
}

struct Folders {
    system: RecommendedWatcher,
    /// The inode of each watched folder, and the files in it that are followed.
    watched: HashMap<PathBuf, (u64, HashSet<PathBuf>)>,
    files: Arc<Files>,
}

impl Folders {
    fn new(files: Arc<Files>) -> notify::Result<Self> {
        let shared = Arc::clone(&files);
        let hear = move |event: notify::Result<notify::Event>| {
            shared.note_changed(event.into_iter().flat_map(|event| event.paths));
        };
        // Without access events, or our own reading would wake us.
        let system = RecommendedWatcher::new(hear, Config::default().with_event_kinds(EventKindMask::CORE))?;
        Ok(Self {
            system,
            watched: HashMap::new(),
            files,
        })
    }

    fn follow(&mut self, file: PathBuf) {
        let Some(folder) = file.parent() else { return };
        let Ok(inode) = folder.metadata().map(|folder| folder.ino()) else {
            return;
        };
        let (known, files) = self.watched.entry(folder.to_owned()).or_default();
        let is_new = std::mem::replace(known, inode) != inode;
        if is_new && let Err(error) = self.system.watch(folder, RecursiveMode::NonRecursive) {
            tracing::warn!(%error, "{} is only polled", folder.display());
        }
        files.insert(file.clone());
        if self.files.lock().followed.insert(file.clone()) || is_new {
            self.files.note_changed([file]);
        }
    }

    fn forget(&mut self, file: &Path) {
        self.files.lock().followed.remove(file);
        let Some(folder) = file.parent() else { return };
        if self
            .watched
            .get_mut(folder)
            .is_some_and(|(_, files)| files.remove(file) && files.is_empty())
        {
            self.watched.remove(folder);
            // It fails only for a folder that is gone, and its watch with it.
            let _ = self.system.unwatch(folder);
        }
    }
}
