//! Hears from the system when files change. A change can be missed, so whoever uses this also polls, slowly.

use std::{
    collections::{HashMap, HashSet},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use crossbeam_channel::Sender;
use notify::{Config, EventKindMask, RecommendedWatcher, RecursiveMode, Watcher};

/// A set of files that are followed for changes. No method blocks, since a thread of its own deals with the system.
pub struct Changes {
    requests: Sender<WatchRequest>,
    files: Arc<Files>,
}

enum WatchRequest {
    Follow(PathBuf),
    Forget(PathBuf),
}

/// The state that the caller shares with the system's callback.
struct Files {
    sets: Mutex<FileSets>,
    on_change: Box<dyn Fn() + Send + Sync>,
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
            (self.on_change)();
        }
    }
}

impl Changes {
    /// Starts following no file. `on_change` is called on another thread, once for all that changes until the next
    /// [`Changes::take`].
    pub fn new(on_change: impl Fn() + Send + Sync + 'static) -> Self {
        let files = Arc::new(Files {
            sets: Mutex::default(),
            on_change: Box::new(on_change),
        });
        let (requests, received) = crossbeam_channel::unbounded();
        let shared = Arc::clone(&files);
        let serve = move || match Folders::new(shared) {
            Ok(mut folders) => {
                for request in received {
                    match request {
                        WatchRequest::Follow(file) => folders.follow(file),
                        WatchRequest::Forget(file) => folders.forget(&file),
                    }
                }
            }
            Err(error) => tracing::warn!(%error, "files are only polled"),
        };
        if let Err(error) = std::thread::Builder::new().name("pi-actors-files".into()).spawn(serve) {
            tracing::warn!(%error, "files are only polled");
        }
        Self { requests, files }
    }

    /// Follows a file, whose path must have no link in it. The file's folder is watched, since a log may not exist yet
    /// or be replaced. A file that is newly followed counts as changed, because an earlier change may have gone
    /// unheard.
    pub fn follow(&self, file: PathBuf) {
        let _ = self.requests.send(WatchRequest::Follow(file));
    }

    pub fn forget(&self, file: PathBuf) {
        let _ = self.requests.send(WatchRequest::Forget(file));
    }

    /// Returns the files that have changed since the last call.
    pub fn take(&self) -> HashSet<PathBuf> {
        std::mem::take(&mut self.files.lock().changed)
    }
}

/// The system's watches, one for each folder that has a followed file.
struct Folders {
    system: RecommendedWatcher,
    watched: HashMap<PathBuf, WatchedFolder>,
    files: Arc<Files>,
}

#[derive(Default)]
struct WatchedFolder {
    /// The folder's inode, which tells when another folder has taken its path.
    inode: u64,
    /// The files in the folder that are followed.
    files: HashSet<PathBuf>,
}

impl Folders {
    fn new(files: Arc<Files>) -> notify::Result<Self> {
        let shared = Arc::clone(&files);
        let hear = move |event: notify::Result<notify::Event>| {
            if let Ok(event) = event {
                shared.note_changed(event.paths);
            }
        };
        // Access events are left out, since our own reading would wake us.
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
        let watched = self.watched.entry(folder.to_owned()).or_default();
        let is_new = watched.inode != inode;
        watched.inode = inode;
        if is_new && let Err(error) = self.system.watch(folder, RecursiveMode::NonRecursive) {
            tracing::warn!(%error, "{} is only polled", folder.display());
        }
        watched.files.insert(file.clone());
        if self.files.lock().followed.insert(file.clone()) || is_new {
            self.files.note_changed([file]);
        }
    }

    fn forget(&mut self, file: &Path) {
        self.files.lock().followed.remove(file);
        let Some(folder) = file.parent() else { return };
        if let Some(watched) = self.watched.get_mut(folder)
            && watched.files.remove(file)
            && watched.files.is_empty()
        {
            self.watched.remove(folder);
            // Unwatching fails only for a folder that is gone, and its watch with it.
            let _ = self.system.unwatch(folder);
        }
    }
}
