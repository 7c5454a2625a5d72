//! Rebuilds a batch from the store, after ending whatever its last owner left running.

use std::{path::PathBuf, sync::Arc};

use tokio_util::sync::CancellationToken;

use super::{Ownership, admit::suite, dispatch::Dispatcher, facts::JobFacts, state::Stored};
use crate::{
    adapters::{
        blocking,
        process::{self, Grace, Mark, sweep},
        socket,
        store::Store,
    },
    landing::{Suite, checks_worktree},
    model::{BatchId, Result},
    plan::{Settings, for_job},
    remote::Hosts,
    report,
};

pub(crate) struct Loaded {
    pub(super) stored: Stored,
    pub(super) dispatcher: Dispatcher,
    pub(super) suite: Option<Suite>,
    pub(super) hosts: Option<Hosts>,
}

impl Ownership {
    /// `after_a_crash` is false where the batch's last actor was one of this supervisor's.
    pub(crate) fn load(
        &self,
        store: Store,
        settings: Arc<Settings>,
        socket: PathBuf,
        after_a_crash: bool,
        hurry: CancellationToken,
    ) -> impl Future<Output = Result<Loaded>> + use<> {
        let (id, secrets, has_branch) = (self.id.clone(), Arc::clone(&self.secrets), self.branch.is_some());
        async move {
            sweep_leftovers(store.clone(), id.clone(), hurry.clone()).await?;
            blocking(move || {
                store.take_over(&id, Some(&socket))?;
                let (setup, (batch, jobs)) = (store.setup(&id)?, store.batch_and_jobs(&id)?);
                let facts = store.map_specs(&id, |job| JobFacts::of(&job, &setup))?;
                let mut cut_short = Vec::new();
                for (position, job) in jobs.iter().enumerate().filter(|(_, job)| job.attempting) {
                    cut_short.extend(store.attempts(&id, &job.status.id)?.pop().map(|attempt| (position, attempt)));
                }
                report::rewrite_events(&store, &id)?;
                report::write_status(&batch, &jobs)?;
                // Reading a large plan has taken several times what the batch needs from here on.
                process::shrink();
                let suite = if has_branch { suite(&settings, &setup, &secrets, &hurry)? } else { None };
                let hosts = if has_branch { Hosts::of(&settings, &setup)? } else { None };
                let dispatcher = Dispatcher { batch: id, store, settings, setup: Arc::new(setup), secrets };
                Ok(Loaded { stored: Stored { batch, jobs, facts, cut_short, after_a_crash }, dispatcher, suite, hosts })
            })
            .await
        }
    }
}

/// Ends the processes of the attempts that the batch's last owner never saw the end of, and says how many there
/// were. The caller owns the batch.
pub(crate) async fn sweep_leftovers(store: Store, id: BatchId, hurry: CancellationToken) -> Result<usize> {
    let (marks, period) = blocking(move || {
        store.socket(&id)?.iter().for_each(|path| socket::remove_if_dead(path));
        Ok((leftover_marks(&store, &id)?, store.setup(&id)?.settings.limits.grace.0))
    })
    .await?;
    Ok(sweep(marks, &Grace { period, hurry }).await)
}

/// The marks of whatever the batch's last owner may have left running.
pub(crate) fn leftover_marks(store: &Store, id: &BatchId) -> Result<Vec<Mark>> {
    let (setup, mut marks) = (store.setup(id)?, Vec::new());
    for job in store.attempting(id)? {
        if for_job(&setup.settings, &store.spec(id, &job)?, &setup.flags)?.worker.sweep {
            marks.extend(
                store
                    .attempts(id, &job)?
                    .pop()
                    .map(|attempt| store.dir().batch(id).attempt(&job, attempt.number))
                    .map(|folder| Mark::of(&folder.0)),
            );
        }
    }
    let batch = store.batch(id)?.status;
    if !batch.status.has_ended() {
        let checks = setup.queue.as_ref().filter(|_| setup.settings.worker.sweep).map(checks_worktree);
        let review = (batch.recovery.reviews > 0).then(|| store.dir().batch(id).review(batch.recovery.reviews).0);
        marks.extend([checks, review].iter().flatten().map(|folder| Mark::of(folder)));
    }
    Ok(marks)
}
