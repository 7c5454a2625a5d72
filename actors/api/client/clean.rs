//! Tidies a state folder: ends what killed supervisors left running, and removes finished batches.

use std::{collections::HashSet, fs};

use serde::Serialize;
use tokio_util::sync::CancellationToken;

use super::{Client, Reply, feedback::FeedbackRecord, transfer::Scratch};
use crate::{
    adapters::{files, lock::Lock},
    batch::{moving::follow_the_project, sweep_leftovers},
    checkout::SavedCheckout,
    confinement::MachineSurvey,
    landing::BatchFolders,
    model::{BatchId, IoContext, Result, text::some_of},
    remote::remove_refs,
};

/// How far [`Client::clean`] goes. Start from the default and set what you need.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct CleanOptions {
    /// Change nothing, and say what would be removed.
    pub dry_run: bool,
    /// Remove work that never landed too. With `batch`, even if that batch is unfinished.
    pub force: bool,
    /// Clean only this batch.
    pub batch: Option<BatchId>,
    /// Clean only the batches that ended longer ago than this.
    pub older_than: Option<std::time::Duration>,
}

/// What [`Client::clean`] did, or would do.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Cleaned {
    /// The batches whose records, files, worktrees and job branches were removed.
    pub removed: Vec<BatchId>,
    /// The batches that were kept, each with the reason.
    pub kept: std::collections::BTreeMap<BatchId, String>,
    /// How many leftover processes were ended.
    pub processes: usize,
}

impl Client {
    /// Ends the processes that killed supervisors left, and removes the batches that have ended. A queue's
    /// integration branch always stays.
    #[doc(hidden)]
    pub fn clean(&self, options: CleanOptions) -> Reply<Cleaned> {
        let client = self.clone();
        Reply::from_thread(move |_| {
            client.settings.refuse_inside_a_worker()?;
            let mut cleaned = Cleaned::default();
            let mut needed = HashSet::new();
            // A request that is never closed must not keep its batch past the age that was asked for.
            let needed_by_serve = crate::serve::batches_still_needed(&client.store, options.older_than.is_none())?;
            // Batches come newest first, so a rerun is met before the parent whose results it reads.
            for batch in client.store.batches()?.into_iter().map(|batch| batch.status) {
                let id = batch.batch_id;
                let age = batch.finished_at.map(|at| jiff::Timestamp::now().duration_since(at));
                let age = age.and_then(|age| std::time::Duration::try_from(age).ok());
                let is_old_enough = options.older_than.is_none() || age >= options.older_than;
                let is_named = options.batch.as_ref().is_none_or(|only| *only == id);
                let is_spared = batch.status.has_ended() && !options.force && needed_by_serve.contains(&id);
                if is_named && is_old_enough && is_spared {
                    let why = "`serve` has yet to publish or report it, or follows its request; --force removes it";
                    cleaned.kept.insert(id.clone(), why.into());
                } else if is_named && is_old_enough {
                    match client.clean_one(&id, &options, needed.contains(&id), &mut cleaned.processes)? {
                        Some(why) => {
                            cleaned.kept.insert(id.clone(), why);
                        }
                        None => cleaned.removed.push(id.clone()),
                    }
                }
                if !cleaned.removed.contains(&id) && (!batch.status.has_ended() || needed.contains(&id)) {
                    needed.extend(batch.parent_batch_id);
                }
            }

            if !options.dry_run {
                Scratch::remove_if_unused(&client.store)?;
            }
            let state = client.store.dir();
            if !options.dry_run
                && state.shells().exists()
                && let Some(_no_serve_starts) = Lock::take(&state.serve_lock())?
            {
                cleaned.processes +=
                    actix::System::new().block_on(crate::shell::sweep_leftovers(state, CancellationToken::new()));
            }
            Ok(cleaned)
        })
    }

    /// Sweeps up after one batch, and removes it if it may. Returns the reason if it is kept. `is_needed` says that an
    /// unfinished rerun reads its results, and `processes` is raised by the number of processes that were ended.
    fn clean_one(
        &self,
        id: &BatchId,
        options: &CleanOptions,
        is_needed: bool,
        processes: &mut usize,
    ) -> Result<Option<String>> {
        let folder = self.store.dir().batch(id);
        let lock = if options.dry_run {
            None
        } else {
            fs::create_dir_all(&folder.0).cannot("create", &folder.0)?;
            Lock::take(&folder.owner_lock())?
        };
        if lock.is_none() && (!options.dry_run || self.store.is_owned(id)) {
            return Ok(Some("it is running".into()));
        }
        if lock.is_some() {
            follow_the_project(&self.store, &self.settings, id)?;
        }

        let (batch, jobs) = self.store.batch_and_jobs(id)?;
        let setup = self.store.setup(id)?;
        let has_ended = batch.status.status.has_ended();
        if lock.is_some() {
            *processes += actix::System::new().block_on(sweep_leftovers(
                self.store.clone(),
                id.clone(),
                self.settings.clone(),
                CancellationToken::new(),
            ))?;
            self.store.take_over(id, None)?;
            if setup.queue.is_none() && !has_ended {
                SavedCheckout::of(&self.settings, id).take_over(&self.store, id, &setup, &self.settings.git())?;
            }
        }

        let is_given_up = options.force && options.batch.is_some();
        if !is_given_up && (!has_ended || !self.store.controls(id)?.is_empty()) {
            return Ok(Some("it is unfinished".into()));
        }
        if !is_given_up && is_needed {
            return Ok(Some("an unfinished rerun reads its results".into()));
        }
        if !options.force && !batch.status.removed_work.is_empty() {
            let files = some_of(batch.status.removed_work.iter().map(|file| file.display()));
            return Ok(Some(format!(
                "it has the only copy of {files}, which `undo` puts back; --force removes that too"
            )));
        }

        let confined = MachineSurvey::of_batch(&self.settings, &setup)?.confining_git(&self.settings);
        let git = confined.git_for(&setup.settings, &folder.0, &CancellationToken::new());
        let leftovers = BatchFolders::of(&self.settings, &setup, &git, &batch, &jobs)?;
        let unlanded = match &leftovers {
            Some(leftovers) if !options.force => leftovers.unlanded()?,
            _ => Vec::new(),
        };
        if !unlanded.is_empty() {
            return Ok(Some(format!(
                "it has work that never landed, of {}; --force removes that too",
                some_of(unlanded.iter().map(|job| &job.id))
            )));
        }
        if options.dry_run {
            return Ok(None);
        }

        if setup.runs_on_hosts()
            && let Err(error) = actix::System::new().block_on(remove_refs(&setup, id, &git))
        {
            if !options.force {
                return Ok(Some(format!("{error}; --force leaves its refs there")));
            }
            tracing::warn!("the refs of {id} are left: {error}");
        }
        if let Some(leftovers) = leftovers {
            leftovers.remove_folders(true)?;
            leftovers.remove_branches()?;
            // While a queue is unfinished no other batch can have its branch, so the folders that its trees share
            // are its own.
            if !has_ended || setup.queue.is_none() {
                leftovers.remove_shared_folders()?;
            }
        }
        SavedCheckout::of(&self.settings, id).remove()?;
        files::remove(&self.store.dir().caches().join(id.as_str()))?;
        files::remove(&folder.0)?;
        self.store.remove_service_record::<FeedbackRecord>(id.as_str())?;
        self.store.remove_batch(id)?;
        Ok(None)
    }
}
