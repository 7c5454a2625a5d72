//! Where a pi session's shell jobs keep their files, and how what they left is found again.

use std::{
    fs,
    ops::RangeInclusive,
    path::{Path, PathBuf},
    time::Duration,
};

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

    pub(super) async fn sweep(&self, grace: &Grace) {
        let ids: Option<RangeInclusive<u32>> =
            fs::read(self.roll()).ok().and_then(|roll| serde_json::from_slice(&roll).ok());
        sweep(ids.into_iter().flatten().map(|id| self.mark(id)).collect(), grace).await;
        let _ = fs::remove_file(self.roll());
    }
}

/// Ends what the shell jobs of a killed `serve` left running, and removes old logs. Only a starting `serve` may.
pub(crate) async fn sweep_leftovers(state: &StateDir, grace: &Grace) {
    let age = |path: &Path| path.metadata().ok()?.modified().ok()?.elapsed().ok();
    for folder in state.shells().read_dir().into_iter().flatten().flatten().map(|entry| Folder(entry.path())) {
        folder.sweep(grace).await;
        if age(&folder.0).is_some_and(|age| age > LOGS_KEPT) {
            let _ = fs::remove_dir_all(&folder.0);
        }
    }
}
