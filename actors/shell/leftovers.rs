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
        files,
        process::{Grace, Mark, sweep},
    },
    model::Result,
};

const LOGS_KEPT: Duration = Duration::from_secs(7 * 24 * 3600);

pub(super) struct Folder(pub PathBuf);

impl Folder {
    pub(super) fn log(&self, id: u32) -> PathBuf {
        self.0.join(format!("{id}.log"))
    }

    pub(super) fn mark(&self, id: u32) -> Mark {
        Mark::of(&self.log(id))
    }

    /// While this file exists, the jobs that it numbers may have processes.
    fn roll(&self) -> PathBuf {
        self.0.join("live.json")
    }

    pub(super) fn enrol(&self, ids: RangeInclusive<u32>) -> Result<()> {
        files::replace_json(&self.roll(), &ids)
    }

    /// Returns how many processes it ended.
    pub(super) async fn sweep(&self, grace: &Grace) -> usize {
        let ids: Option<RangeInclusive<u32>> =
            fs::read(self.roll()).ok().and_then(|roll| serde_json::from_slice(&roll).ok());
        let ended = sweep(ids.into_iter().flatten().map(|id| self.mark(id)).collect(), grace).await;
        let _ = fs::remove_file(self.roll());
        ended
    }
}

/// Ends what the shell jobs of a killed `serve` left running, and removes old logs. The caller holds its lock.
pub(crate) async fn sweep_leftovers(state: &StateDir, hurry: CancellationToken) -> usize {
    let (grace, mut ended) = (Grace { period: Duration::from_secs(1), hurry }, 0);
    let age = |path: &Path| path.metadata().ok()?.modified().ok()?.elapsed().ok();
    for folder in state.shells().read_dir().into_iter().flatten().flatten().map(|entry| Folder(entry.path())) {
        ended += folder.sweep(&grace).await;
        if age(&folder.0).is_some_and(|age| age > LOGS_KEPT) {
            let _ = fs::remove_dir_all(&folder.0);
        }
    }
    ended
}
