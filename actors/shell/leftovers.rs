//! Where a pi session's shell jobs keep their files, and how what they left is found again.

use std::{
    fs,
    ops::RangeInclusive,
    path::{Path, PathBuf},
    time::Duration,
};

use tokio_util::sync::CancellationToken;

use crate::{
    adapters::{
        artifacts::StateDir,
        blocking, files,
        process::{Grace, ProcessTag, sweep},
    },
    model::Result,
};

const LOGS_KEPT: Duration = Duration::from_secs(7 * 24 * 3600);

/// The folder with one session's logs, and with the record of which jobs may be alive.
pub(super) struct SessionFolder(pub PathBuf);

impl SessionFolder {
    pub(super) fn log(&self, id: u32) -> PathBuf {
        self.0.join(format!("{id}.log"))
    }

    pub(super) fn tag(&self, id: u32) -> ProcessTag {
        ProcessTag::of(&self.log(id))
    }

    /// The file that lists the ids of the jobs which may still have processes.
    fn live_ids(&self) -> PathBuf {
        self.0.join("live.json")
    }

    /// Records which jobs may have processes, so that they are found again after a crash.
    pub(super) async fn record_live(&self, ids: RangeInclusive<u32>) -> Result<()> {
        let file = self.live_ids();
        blocking(move || files::replace_json(&file, &ids)).await
    }

    /// Ends every process of the session's jobs, and returns how many there were.
    pub(super) async fn sweep(&self, grace: &Grace) -> usize {
        let file = self.live_ids();
        let read = move || serde_json::from_slice::<RangeInclusive<u32>>(&fs::read(file).ok()?).ok();
        let tags = match blocking(read).await {
            Some(ids) => ids.map(|id| self.tag(id)).collect(),
            None => Vec::new(),
        };
        let ended = sweep(tags, grace).await;
        let file = self.live_ids();
        let _ = blocking(move || fs::remove_file(file)).await;
        ended
    }
}

/// Ends what the shell jobs of a killed `serve` left running, and removes old logs. Returns how many processes it
/// ended. The caller must hold the lock of `serve`.
pub(crate) async fn sweep_leftovers(state: &StateDir, force_stop: CancellationToken) -> usize {
    let grace = Grace {
        period: Duration::from_secs(1),
        force_stop,
    };
    let mut ended = 0;
    let shells = state.shells();
    let list = move || {
        shells
            .read_dir()
            .into_iter()
            .flatten()
            .flatten()
            .map(|entry| SessionFolder(entry.path()))
            .collect()
    };
    for folder in blocking::<Vec<_>>(list).await {
        ended += folder.sweep(&grace).await;
        blocking(move || remove_if_old(&folder.0)).await;
    }
    ended
}

fn remove_if_old(folder: &Path) {
    let age = || folder.metadata().ok()?.modified().ok()?.elapsed().ok();
    if age().is_some_and(|age| age > LOGS_KEPT) {
        let _ = fs::remove_dir_all(folder);
    }
}
