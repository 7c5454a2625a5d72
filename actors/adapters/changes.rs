//! Hears from the system when files change. It can miss a change, so whoever uses it also polls, slowly.

use std::{
    collections::{HashMap, HashSet},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use notify::{Config, EventKindMask, RecommendedWatcher, RecursiveMode, Watcher};

pub(crate) struct Changes {
    system: Option<RecommendedWatcher>,
    /// The inode of each watched folder, and the files in it that are followed.
    folders: HashMap<PathBuf, (u64, HashSet<PathBuf>)>,
    files: Arc<Mutex<Files>>,
}

#[derive(Default)]
struct Files {
    followed: HashSet<PathBuf>,
    changed: HashSet<PathBuf>,
}

fn lock(files: &Mutex<Files>) -> MutexGuard<'_, Files> {
    files.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Changes {
    /// `ring` is called, on another thread, once for all that changes until the next [`Changes::take`].
    pub(crate) fn new(ring: impl Fn() + Send + 'static) -> Self {
        let files = Arc::<Mutex<Files>>::default();
        let shared = Arc::clone(&files);
        let hear = move |event: notify::Result<notify::Event>| {
            let Files { followed, changed } = &mut *lock(&shared);
            let was_quiet = changed.is_empty();
            changed.extend(event.into_iter().flat_map(|event| event.paths).filter(|path| followed.contains(path)));
            if was_quiet && !changed.is_empty() {
                ring();
            }
        };
        // Without access events, or our own reading would wake us.
        let system = RecommendedWatcher::new(hear, Config::default().with_event_kinds(EventKindMask::CORE))
            .inspect_err(|error| tracing::warn!(%error, "files are only polled"));
        Self { system: system.ok(), folders: HashMap::new(), files }
    }

    /// Follows a path without links in it, by way of its folder, since a log may not exist yet or be replaced.
    /// Returns whether that is news, in which case an earlier change may have gone unheard.
    pub(crate) fn follow(&mut self, file: &Path) -> bool {
        let Some((folder, system)) = file.parent().zip(self.system.as_mut()) else { return false };
        let Ok(inode) = folder.metadata().map(|folder| folder.ino()) else { return false };
        let (known, files) = self.folders.entry(folder.to_owned()).or_default();
        let is_new = std::mem::replace(known, inode) != inode;
        if is_new && let Err(error) = system.watch(folder, RecursiveMode::NonRecursive) {
            tracing::warn!(%error, "{} is only polled", folder.display());
        }
        files.insert(file.to_owned());
        lock(&self.files).followed.insert(file.to_owned()) || is_new
    }

    pub(crate) fn forget(&mut self, file: &Path) {
        lock(&self.files).followed.remove(file);
        let Some(folder) = file.parent() else { return };
        if self.folders.get_mut(folder).is_some_and(|(_, files)| files.remove(file) && files.is_empty()) {
            self.folders.remove(folder);
            // It fails only for a folder that is gone, and its watch with it.
            self.system.iter_mut().for_each(|system| drop(system.unwatch(folder)));
        }
    }

    pub(crate) fn take(&self) -> HashSet<PathBuf> {
        std::mem::take(&mut lock(&self.files).changed)
    }
}
