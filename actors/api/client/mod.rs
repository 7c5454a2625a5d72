//! Looks at and controls the batches of a project, whichever process runs them.

mod apply;
mod clean;
mod controls;
mod detail;
mod doctor;
mod export;
mod feedback;
mod goal;
mod import;
mod ownership;
mod publish;
mod queue;
mod reply;
mod reports;
mod request_text;
mod results;
mod service;
mod toolchain;
mod transcript;
mod transfer;
mod undo;
mod watches;

use std::{path::Path, sync::Arc};

pub use apply::Applied;
pub use clean::{CleanOptions, Cleaned};
pub use controls::Delivery;
pub use detail::JobDetail;
pub use feedback::Feedback;
pub use import::Imported;
pub use publish::{PublishOptions, Published, PublishedBranch};
pub use queue::{Amended, QueueControl};
pub use reply::{Feed, Reply};
pub use request_text::RequestPreview;
pub(crate) use service::ClientControls;
pub use transcript::TranscriptReader;

use crate::{
    adapters::{files, store::Store},
    model::{
        BatchId, BatchStatus, ErrorCode, Event, JobId, JobStatus, Result,
        text::{some_of, unique},
    },
    plan::{Plan, Rerun},
    report,
    settings::{Settings, UntrustedSetting},
    supervisor::Faults,
};

/// Looks at and controls the batches of a project, whichever process runs them. It runs none itself.
///
/// It is cheap to clone, and dropping it does nothing. A job is named by its id, by its row's `path`, or by a prefix of
/// its id that fits one job alone.
#[derive(Clone)]
pub struct Client {
    pub(crate) settings: Arc<Settings>,
    pub(crate) store: Store,
    /// Why this process's supervisor let go of a batch, for those who wait for it.
    pub(crate) faults: Faults,
}

impl std::fmt::Debug for Client {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Client")
            .field("settings", &self.settings)
            .finish_non_exhaustive()
    }
}

impl Client {
    /// Makes a client for a project. It touches nothing until it is asked something.
    pub fn new(settings: Settings) -> Self {
        Self {
            store: Store::at(settings.state_dir()),
            settings: Arc::new(settings),
            faults: Faults::default(),
        }
    }

    /// Records the user's trust in what the project's settings files set, and returns what had none yet. It takes
    /// effect in the [`Settings`] that are discovered afterwards.
    pub fn trust(&self) -> Reply<Vec<UntrustedSetting>> {
        let settings = Arc::clone(&self.settings);
        Reply::from_thread(move |_| {
            settings.refuse_inside_a_worker()?;
            settings.trust()?;
            Ok(settings.untrusted().to_vec())
        })
    }

    /// Every batch, newest first, without its jobs.
    pub fn list(&self) -> Reply<Vec<BatchStatus>> {
        let store = self.store.clone();
        Reply::from_thread(move |_| report::list(&store))
    }

    /// The [`overview`](Self::overview) of each batch that has not ended or has a control waiting, newest first.
    pub fn unfinished(&self) -> Reply<Vec<BatchStatus>> {
        let store = self.store.clone();
        Reply::from_thread(move |_| {
            let mut unfinished = Vec::new();
            for batch in store.batches()? {
                let id = &batch.status.batch_id;
                if !batch.status.status.has_ended() || !store.controls(id)?.is_empty() {
                    unfinished.push(report::overview(&store, id)?);
                }
            }
            Ok(unfinished)
        })
    }

    /// The batch that has this id, an id that starts so, or this folder; or the newest with this name.
    pub fn find(&self, name: &str) -> Reply<BatchId> {
        let store = self.store.clone();
        let name = name.to_owned();
        Reply::from_thread(move |_| {
            let batches: Vec<_> = store.batches()?.into_iter().map(|batch| batch.status).collect();
            let is_an_id = batches.iter().any(|batch| batch.batch_id.as_str() == name);
            if !is_an_id && let Some(named) = batches.iter().find(|batch| batch.batch_name == name) {
                return Ok(named.batch_id.clone());
            }
            let ids: Vec<_> = batches.into_iter().map(|batch| batch.batch_id).collect();
            let wanted = Path::new(&name)
                .file_name()
                .map_or(name.clone(), |last| last.to_string_lossy().into_owned());
            unique("batch", &wanted, ids.iter().map(BatchId::as_str)).map(BatchId::from)
        })
    }

    /// The batch and its jobs, now.
    pub fn status(&self, batch: &BatchId) -> Reply<BatchStatus> {
        self.on(batch, |client, batch| report::status(&client.store, batch))
    }

    /// The batch once no supervisor is running it: it has ended, needs a person, or was interrupted.
    pub fn wait(&self, batch: &BatchId) -> Reply<BatchStatus> {
        self.wait_and(batch, report::status)
    }

    /// [`status`](Self::status) with no job's `data`, and only the start of each summary. Its size does not depend
    /// on that of the reports.
    pub fn overview(&self, batch: &BatchId) -> Reply<BatchStatus> {
        self.on(batch, |client, batch| report::overview(&client.store, batch))
    }

    /// [`wait`](Self::wait), with an [`overview`](Self::overview) at the end.
    #[doc(hidden)]
    pub fn wait_for_overview(&self, batch: &BatchId) -> Reply<BatchStatus> {
        self.wait_and(batch, report::overview)
    }

    /// An overview as the JSON of the whole status. Serialising it blocks, and reads one job's result at a time.
    #[doc(hidden)]
    pub fn whole_status<'a>(&'a self, overview: &'a BatchStatus) -> impl serde::Serialize + 'a {
        report::WholeStatus(&self.store, overview)
    }

    /// Waits until no supervisor runs the batch, and then reads it. If this process's supervisor let go of it after a
    /// fault, that is the error.
    fn wait_and(&self, batch: &BatchId, read: fn(&Store, &BatchId) -> Result<BatchStatus>) -> Reply<BatchStatus> {
        let client = self.clone();
        let batch = batch.clone();
        Reply::from_thread(move |is_wanted| {
            let mut seen = 0;
            while client.store.is_owned(&batch) && is_wanted() {
                client.store.wait_for_change(&mut seen);
            }
            let fault = client.faults.lock().ok().and_then(|faults| faults.get(&batch).cloned());
            match fault {
                Some(fault) => Err(fault),
                None => read(&client.store, &batch),
            }
        })
    }

    /// The batch's events, starting with `seq` (the first is 1), until no supervisor is running it.
    pub fn events(&self, batch: &BatchId, mut seq: u64) -> Feed<Event> {
        let store = self.store.clone();
        let batch = batch.clone();
        Feed::from_thread(move |writer| {
            store.batch(&batch)?;
            let mut seen = 0;
            while writer.is_wanted() {
                let owned = store.is_owned(&batch);
                let page = store.events(&batch, seq)?;
                match page.last() {
                    Some(last) => seq = last.seq + 1,
                    None if owned => store.wait_for_change(&mut seen),
                    None => break,
                }
                for event in page {
                    if !writer.send(event) {
                        break;
                    }
                }
            }
            Ok(())
        })
    }

    /// A plan that runs some of the batch's jobs again, with its successes as their inputs. Nothing starts until it
    /// is submitted.
    pub fn rerun(&self, batch: &BatchId, which: Rerun) -> Reply<Plan> {
        self.on(batch, |client, batch| {
            let which = match which {
                Rerun::Selected(names) => Rerun::Selected(
                    names
                        .iter()
                        .map(|name| Ok(client.job_named(batch, name.as_str())?.id))
                        .collect::<Result<_>>()?,
                ),
                other => other,
            };
            which.plan(&client.store, batch)
        })
    }

    /// Runs blocking work about a batch on a thread of its own.
    fn on<T: Send + 'static>(
        &self,
        batch: &BatchId,
        work: impl FnOnce(&Self, &BatchId) -> Result<T> + Send + 'static,
    ) -> Reply<T> {
        let client = self.clone();
        let batch = batch.clone();
        Reply::from_thread(move |_| work(&client, &batch))
    }

    /// The job that has this id, whose row has this `path`, or whose id alone starts so.
    pub(crate) fn job_named(&self, batch: &BatchId, name: &str) -> Result<JobStatus> {
        if let Some(job) = self.store.job(batch, &name.into())? {
            let tries = (1..=job.best_of.tries())
                .filter_map(|number| self.store.job(batch, &job.id.of_try(number)).transpose());
            return Ok(report::job_view(
                &job,
                &tries.collect::<Result<Vec<_>>>()?,
                &self.store.batch(batch)?,
                self.store.is_owned(batch),
            ));
        }
        match &self.jobs_with_path(batch, name)?[..] {
            [] => {}
            [id] => return self.job_named(batch, id.as_str()),
            several => {
                return Err(
                    ErrorCode::Usage.because(format!("`{name}` is the path of several jobs: {}", some_of(several)))
                );
            }
        }

        let (_, mut jobs) = self.store.batch_and_jobs(batch)?;
        jobs.retain(|job| !job.id.is_a_try());
        let id = JobId::from(unique("job", name, jobs.iter().map(|job| job.id.as_str()))?);
        self.job_named(batch, id.as_str())
    }

    /// The jobs whose row has this `path`, however either is spelled.
    fn jobs_with_path(&self, batch: &BatchId, path: &str) -> Result<Vec<JobId>> {
        let in_full = |path: &str| files::normal(&self.settings.project.join(path));
        let wanted = in_full(path);
        let found = self.store.map_specs(batch, |job| {
            let row_path = job.vars.get("path")?.as_str()?;
            (in_full(row_path) == wanted && !job.id.is_a_try()).then_some(job.id)
        })?;
        Ok(found.into_iter().flatten().collect())
    }
}
