//! The folder that plans are dropped into.
//!
//! A plan is moved to a folder of its own under `accepted/` before it is run, and gets a file `batch` beside it
//! afterwards. So whenever `serve` dies, the plan is run exactly once.

use std::{
    collections::HashMap,
    fs,
    path::{Path, PathBuf},
    time::SystemTime,
};

use jiff::Timestamp;

use crate::model::{BatchId, IoContext, Result};

/// Endings that editors and downloads give to a file that is not ready.
const UNREADY: [&str; 6] = ["~", ".tmp", ".part", ".partial", ".swp", ".crdownload"];
const RECEIPT: &str = "batch";

pub(super) struct Inbox {
    folder: PathBuf,
    /// The size and time of each file at the last look.
    seen: HashMap<PathBuf, (u64, SystemTime)>,
    /// Plans that have been moved, and have no batch yet.
    pub taken: Vec<PathBuf>,
}

impl Inbox {
    pub(super) fn open(folder: PathBuf) -> Result<Self> {
        fs::create_dir_all(&folder).cannot("create serve.inbox", &folder)?;
        let unfinished = entries(&folder.join("accepted"))
            .into_iter()
            .filter(|own| !own.join(RECEIPT).exists());
        Ok(Self {
            taken: unfinished.flat_map(|own| entries(&own)).collect(),
            folder,
            seen: HashMap::new(),
        })
    }

    /// Takes the files that are as they were at the last look. Any other may be half written.
    pub(super) fn take_settled(&mut self) -> Result<()> {
        let is_meant = |name: &str| !name.starts_with('.') && !UNREADY.iter().any(|ending| name.ends_with(ending));
        let before = std::mem::take(&mut self.seen);
        for path in entries(&self.folder) {
            let name = path.file_name().unwrap_or_default();
            let file = path
                .metadata()
                .ok()
                .filter(|file| file.is_file() && is_meant(&name.to_string_lossy()));
            let Some(stamp) = file.and_then(|file| Some((file.len(), file.modified().ok()?))) else {
                continue;
            };
            if before.get(&path) != Some(&stamp) {
                self.seen.insert(path, stamp);
                continue;
            }
            let own = self.folder.join(format!(
                "accepted/{}",
                BatchId::new(Timestamp::now(), fastrand::u32(..))
            ));
            fs::create_dir_all(&own)
                .and_then(|()| fs::rename(&path, own.join(name)))
                .cannot("take", &path)?;
            self.taken.push(own.join(name));
        }
        Ok(())
    }

    pub(super) fn accept(plan: &Path, batch: &BatchId) -> Result<()> {
        let receipt = plan.with_file_name(RECEIPT);
        fs::write(&receipt, format!("{batch}\n")).cannot("write", &receipt)
    }

    /// Moves a plan to `rejected/`, with its error beside it. An earlier one of the same name stays.
    pub(super) fn reject(plan: &Path, why: &str) -> Result<()> {
        // The inbox that it was taken from, which a reload may have replaced since.
        let folder = plan.ancestors().nth(3).unwrap_or(plan);
        let (rejected, name) = (
            folder.join("rejected"),
            plan.file_name().unwrap_or_default().to_string_lossy(),
        );
        let names = std::iter::once(name.to_string()).chain((2..).map(|copy| format!("{copy}-{name}")));
        let place = names
            .map(|name| rejected.join(name))
            .find(|place| place.symlink_metadata().is_err())
            .unwrap_or_default();
        let set_aside = || {
            fs::create_dir_all(&rejected)?;
            let why = why.replace(&*plan.to_string_lossy(), &place.to_string_lossy());
            fs::write(place.with_added_extension("error"), why + "\n")?;
            fs::rename(plan, &place)?;
            fs::remove_dir(plan.parent().unwrap_or(plan))
        };
        set_aside().cannot("set aside", plan)
    }
}

fn entries(folder: &Path) -> Vec<PathBuf> {
    let mut paths: Vec<_> = folder
        .read_dir()
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| entry.path())
        .collect();
    paths.sort();
    paths
}
