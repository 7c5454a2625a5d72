//! The folder that plans are dropped into.
//!
//! A plan is moved to a folder of its own under `accepted/` before it is run, and gets a file `batch` beside it
//! afterwards. Its key is made from its content. So it runs once, whenever `serve` dies and however often it is
//! dropped.

use std::{
    collections::HashMap,
    fs,
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use jiff::Timestamp;

use super::{Due, PLAN_REJECTED, Source, Work, no_longer_due};
use crate::{
    adapters::{files, serve::SERVED_KEY_PREFIX},
    model::{
        BatchId, IoContext, Result,
        text::{digest, some_of},
    },
    plan::Plan,
    serve::project::Project,
};

/// Endings that editors and downloads give to a file that is not ready.
const UNREADY_ENDINGS: [&str; 6] = ["~", ".tmp", ".part", ".partial", ".swp", ".crdownload"];
/// The file beside an accepted plan that holds the id of its batch.
const RECEIPT: &str = "batch";
/// The inbox's folder for the plans that have been taken.
const ACCEPTED: &str = "accepted";
/// The inbox's folder for the plans that cannot run.
const REJECTED: &str = "rejected";

/// The source whose work is the plans in `serve.inbox`.
#[derive(Default)]
pub(in crate::serve) struct Inbox {
    /// The inbox's folder, or `None` if `serve.inbox` is not set.
    folder: Option<PathBuf>,
    /// The length and the time of each file at the last look.
    seen: HashMap<PathBuf, FileStamp>,
    /// The plans that have been moved, and have no batch yet.
    taken: Vec<TakenPlan>,
}

/// What shows whether a file has been written to between two looks.
#[derive(PartialEq)]
struct FileStamp {
    length: u64,
    modified: SystemTime,
}

/// A plan that has been moved to `accepted/`.
struct TakenPlan {
    path: PathBuf,
    key: String,
}

impl Inbox {
    /// Moves each file that is as it was at the last look. Any other may be half written.
    fn take_settled_files(&mut self, project: &Project, folder: &Path) -> Result<()> {
        fs::create_dir_all(folder).cannot("create serve.inbox", folder)?;
        let before = std::mem::take(&mut self.seen);
        for path in entries(folder) {
            let name = file_name(&path);
            let may_be_a_plan = !name.starts_with('.') && !UNREADY_ENDINGS.iter().any(|ending| name.ends_with(ending));
            let Ok(file) = path.metadata() else { continue };
            if !may_be_a_plan || !file.is_file() {
                continue;
            }
            let stamp = FileStamp {
                length: file.len(),
                modified: file.modified().cannot("look at", &path)?,
            };
            if before.get(&path) != Some(&stamp) {
                self.seen.insert(path, stamp);
                continue;
            }

            let unique = BatchId::new(Timestamp::now(), fastrand::u32(..));
            let plan_folder = folder.join(ACCEPTED).join(unique.as_str());
            let moved = plan_folder.join(path.file_name().unwrap_or_default());
            fs::create_dir_all(&plan_folder).cannot("create", &plan_folder)?;
            fs::rename(&path, &moved).cannot("take", &path)?;
            self.read_taken(project, moved)?;
        }
        Ok(())
    }

    /// Reads a plan that has been moved, and either notes it as due or rejects it.
    fn read_taken(&mut self, project: &Project, path: PathBuf) -> Result<()> {
        match Plan::from_file(&path) {
            Ok(plan) => {
                let key = format!("{SERVED_KEY_PREFIX}inbox:{:016x}", digest(plan.text()));
                self.taken.push(TakenPlan { path, key });
                Ok(())
            }
            Err(error) => reject(project, &path, &error.message),
        }
    }

    /// Takes up the plans that an earlier `serve` moved and did not start.
    fn read_leftovers(&mut self, project: &Project, folder: &Path) -> Result<()> {
        for plan_folder in entries(&folder.join(ACCEPTED)) {
            if plan_folder.join(RECEIPT).exists() {
                continue;
            }
            for path in entries(&plan_folder) {
                if !self.taken.iter().any(|taken| taken.path == path) {
                    self.read_taken(project, path)?;
                }
            }
        }
        Ok(())
    }
}

impl Source for Inbox {
    fn reload(&mut self, project: &Project) {
        let settings = project.settings();
        self.folder = settings.config.serve.inbox.as_ref().map(|folder| settings.path(folder));
        if let Some(folder) = self.folder.clone()
            && let Err(error) = self.read_leftovers(project, &folder)
        {
            tracing::error!("{error}");
        }
    }

    fn due(&mut self, project: &Project, _: Timestamp) -> Result<Vec<Due>> {
        if let Some(folder) = self.folder.clone() {
            let taken = self.take_settled_files(project, &folder);
            project.troubles.follow("serve.inbox", "project_trouble", &taken);
            list_rejected_plans(project, &folder.join(REJECTED));
        }
        // A file that someone has removed is no longer asked for.
        self.taken.retain(|taken| taken.path.exists());
        let mut all_due: Vec<Due> = Vec::new();
        for taken in &self.taken {
            if !all_due.iter().any(|due| due.key == taken.key) {
                all_due.push(Due {
                    key: taken.key.clone(),
                    subject: taken.path.display().to_string(),
                });
            }
        }
        Ok(all_due)
    }

    fn work(&mut self, project: &Project, key: &str) -> Result<Work> {
        let taken = self.taken.iter().find(|taken| taken.key == key);
        let plan = Plan::from_file(&taken.ok_or_else(no_longer_due)?.path)?;
        if project.store.was_served(key)? && project.store.batch_with_key(key)?.is_none() {
            let why = "the same plan has run before; to run it again, change a comment in it";
            return Err(crate::model::ErrorCode::Plan.because(why));
        }
        plan.refuse_loosening(&project.settings())?;
        Ok(Work::Plan(Box::new(plan)))
    }

    fn settle(&mut self, project: &Project, key: &str, outcome: Result<BatchId>) -> Result<()> {
        if outcome.is_ok() {
            project.store.note_served(key.to_owned())?;
        }
        while let Some(position) = self.taken.iter().position(|taken| taken.key == key) {
            let path = &self.taken[position].path;
            match &outcome {
                Ok(batch) => {
                    let receipt = path.with_file_name(RECEIPT);
                    fs::write(&receipt, format!("{batch}\n")).cannot("write", &receipt)?;
                }
                Err(error) => reject(project, path, &error.message)?,
            }
            self.taken.remove(position);
        }
        Ok(())
    }
}

/// Moves a taken plan to `rejected/`, with its error beside it, and tells a person. An earlier one of the same name
/// stays.
fn reject(project: &Project, plan: &Path, why: &str) -> Result<()> {
    // The plan goes back to the inbox that it was taken from, which a reload may have replaced since.
    let rejected = plan.ancestors().nth(3).unwrap_or(plan).join(REJECTED);
    let name = file_name(plan);
    let mut place = rejected.join(&name);
    let mut copy = 1;
    while place.symlink_metadata().is_ok() {
        copy += 1;
        place = rejected.join(format!("{copy}-{name}"));
    }
    let why = why.replace(&*plan.to_string_lossy(), &place.to_string_lossy());
    tracing::warn!(plan = %place.display(), "a plan was set aside: {why}");
    let set_aside = || {
        fs::create_dir_all(&rejected)?;
        fs::write(place.with_added_extension("error"), format!("{why}\n"))?;
        project.troubles.tell(PLAN_REJECTED, None, &name, &why);
        fs::rename(plan, &place)?;
        fs::remove_dir(plan.parent().unwrap_or(plan))
    };
    set_aside().cannot("set aside", plan)
}

/// Keeps the rejected plans on the list of what needs a person, for as long as they are there.
fn list_rejected_plans(project: &Project, folder: &Path) {
    let mut names: Vec<_> = entries(folder).iter().map(|path| file_name(path)).collect();
    names.retain(|name| !name.ends_with(".error"));
    let subject = folder.display().to_string();
    if names.is_empty() {
        project.troubles.end(&subject);
    } else {
        let message = format!("these plans were rejected, each beside its error: {}", some_of(names));
        project.troubles.record(&subject, &message);
    }
}

/// Removes the plans that got their batch, or were rejected, longer ago than `keep`.
pub(in crate::serve) fn remove_old_inbox_entries(inbox: &Path, keep: Duration) -> Result<()> {
    let is_old = |path: &Path| {
        let written = path.metadata().and_then(|file| file.modified());
        written.is_ok_and(|at| at.elapsed().is_ok_and(|age| age > keep))
    };
    for plan_folder in entries(&inbox.join(ACCEPTED)) {
        if is_old(&plan_folder.join(RECEIPT)) {
            files::remove(&plan_folder)?;
        }
    }
    for plan in entries(&inbox.join(REJECTED)) {
        let error = plan.with_added_extension("error");
        if is_old(&error) {
            files::remove(&plan)?;
            files::remove(&error)?;
        }
    }
    Ok(())
}

fn file_name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

/// The paths in the folder, sorted by name. A folder that cannot be read holds nothing.
fn entries(folder: &Path) -> Vec<PathBuf> {
    let Ok(entries) = folder.read_dir() else {
        return Vec::new();
    };
    let mut paths: Vec<_> = entries.flatten().map(|entry| entry.path()).collect();
    paths.sort();
    paths
}
