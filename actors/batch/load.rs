//! Rebuilds a batch from the store, after ending whatever its last owner left running.

use std::{path::PathBuf, sync::Arc};

use tokio_util::sync::CancellationToken;

use super::state::{JobFacts, Stored};
use crate::{
    adapters::{
        blocking,
        process::{Grace, Mark, sweep},
        socket,
        store::Store,
    },
    model::{BatchId, BatchSetup, JobSpec, Result},
    plan::for_job,
    report,
};

pub(crate) struct Loaded {
    pub(super) stored: Stored,
    pub(super) setup: Arc<BatchSetup>,
}

/// The caller owns the batch.
pub(crate) async fn load(store: Store, id: BatchId, socket: PathBuf, hurry: CancellationToken) -> Result<Loaded> {
    sweep_leftovers(store.clone(), id.clone(), hurry).await?;
    blocking(move || {
        store.take_over(&id, Some(&socket))?;
        let (setup, (batch, jobs)) = (store.setup(&id)?, store.batch_and_jobs(&id)?);
        let facts = store.map_specs(&id, |job| facts(job, &setup))?.into_iter().collect::<Result<_>>()?;
        let mut cut_short = Vec::new();
        for (position, job) in jobs.iter().enumerate().filter(|(_, job)| job.attempting) {
            cut_short.extend(store.attempts(&id, &job.status.id)?.pop().map(|attempt| (position, attempt)));
        }
        report::rewrite_events(&store, &id)?;
        report::write_status(&batch, &jobs)?;
        Ok(Loaded { stored: Stored { batch, jobs, facts, cut_short }, setup: Arc::new(setup) })
    })
    .await
}

pub(super) fn facts(job: JobSpec, setup: &BatchSetup) -> Result<JobFacts> {
    let on_question = match job.worker {
        Some(_) => for_job(&setup.settings, &job, &setup.flags)?.worker.on_question,
        None => setup.settings.worker.on_question,
    };
    Ok(JobFacts { after: job.after, after_mode: job.after_mode, on_question })
}

/// Ends the processes of the attempts that the batch's last owner never saw the end of, and says how many there
/// were. The caller owns the batch.
pub(crate) async fn sweep_leftovers(store: Store, id: BatchId, hurry: CancellationToken) -> Result<usize> {
    let (marks, period) = blocking(move || {
        store.socket(&id)?.iter().for_each(|path| socket::remove_if_dead(path));
        let (setup, mut marks) = (store.setup(&id)?, Vec::new());
        for job in store.attempting(&id)? {
            if for_job(&setup.settings, &store.spec(&id, &job)?, &setup.flags)?.worker.sweep {
                marks.extend(
                    store
                        .attempts(&id, &job)?
                        .pop()
                        .map(|attempt| store.dir().batch(&id).attempt(&job, attempt.number))
                        .map(|folder| Mark::of(&folder.0)),
                );
            }
        }
        Ok((marks, setup.settings.limits.grace.0))
    })
    .await?;
    Ok(sweep(marks, &Grace { period, hurry }).await)
}
