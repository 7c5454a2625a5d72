//! What a batch has found out, and what it has changed.

use super::{Client, Feed, Reply};
use crate::{
    adapters::git::Repository,
    checkout::{Patch, SavedCheckout},
    model::{BatchId, Error, ErrorCode, JobRecord},
    report::{ResultsFormat, cells, changes, results::Results},
};

impl Client {
    /// A table with a row for each job, or with `explode`, for each item of that list in its data. A rerun's jobs stand
    /// in place of its parent's. The pieces, one after another, are the file.
    pub fn results(&self, batch: &BatchId, format: ResultsFormat, explode: Option<&str>) -> Feed<String> {
        let store = self.store.clone();
        let batch = batch.clone();
        let explode = explode.map(str::to_owned);
        Feed::from_thread(move |writer| {
            cells::write(&Results::of(&store, &batch, explode.as_deref())?, format, |row| {
                writer.send(row)
            })
        })
    }

    /// What a job has changed, whether or not it passed; or all that a queue has landed, or a plain batch has changed.
    /// With `stat` it is a line for each file.
    pub fn diff(&self, batch: &BatchId, job: Option<&str>, stat: bool) -> Reply<Patch> {
        let job = job.map(str::to_owned);
        self.on(batch, move |client, id| {
            let Self { settings, store, .. } = client;
            let setup = client.setup_here(id)?;
            let job = match job {
                Some(name) => store.job(id, &client.job_named(id, &name)?.id)?,
                None => None,
            };
            let Some(queue) = setup.queue else {
                return client.diff_of_a_plain_batch(id, job.as_ref(), stat);
            };
            let repository = Repository::open(&queue.root, &settings.git())?;
            let ranges = match job {
                Some(job) => changes::of_job(&repository, &queue, &job),
                None => store
                    .batch_and_jobs(id)
                    .and_then(|(batch, jobs)| changes::of_batch(&repository, &batch, &jobs)),
            };
            let patches: Result<Vec<_>, _> = ranges?
                .iter()
                .map(|(from, to)| repository.whole_patch(from, to, stat))
                .collect();
            Ok(Patch {
                bytes: patches?.concat(),
                warnings: Vec::new(),
            })
        })
    }

    /// The diff of a plain batch, or of one of its jobs, against the checkout as the batch saved it.
    fn diff_of_a_plain_batch(&self, id: &BatchId, job: Option<&JobRecord>, stat: bool) -> Result<Patch, Error> {
        let saved = SavedCheckout::of(&self.settings, id);
        let git = self.settings.git();
        if !saved.exists() {
            return Err(ErrorCode::NotFound.because(format!("batch {id} did not save the checkout, so it has no diff")));
        }
        saved.upgrade(&self.store, id, &git)?;
        if let Some(job) = job
            && let Some(work) = saved.undelivered_work(job, &git)?
        {
            let bytes = saved.repository(&git).whole_patch(&work.base, &work.head, stat)?;
            return Ok(Patch {
                bytes,
                warnings: Vec::new(),
            });
        }
        let top = self.settings.checkout_for(&self.settings.project);
        saved.patch(&top, job.map(|job| job.id.of_job()).as_ref(), stat, &git)
    }
}
