//! What it takes to become a batch's owner, whether the batch is new (`submit.rs`) or stored (`resume.rs`).

use std::{fs, num::NonZeroUsize, sync::Arc};

use tokio_util::sync::CancellationToken;

use crate::{
    adapters::{lock::Lock, store::Store},
    confinement::MachineSurvey,
    landing::{self, Suite},
    manager::Proposer,
    model::{BatchId, BatchRecord, BatchSetup, Error, ErrorCode, IoContext, OnCrash, Result},
    plan::WorkerVariables,
    settings::Settings,
    worker::{CheckInputsCache, Executor},
};

/// The right to run a batch, and what its owner holds in memory alone. It outlives the batch's actor.
pub(crate) struct Ownership {
    pub id: BatchId,
    pub(super) worker_variables: Arc<WorkerVariables>,
    pub(super) survey: Arc<MachineSurvey>,
    /// The lock on a queue's branch. A batch that has ended, and is only being looked at, does not need it.
    pub(super) branch: Option<Lock>,
    /// The owner lock, which is released when this is dropped.
    pub(super) _lock: Lock,
}

/// A queue's branch that no other batch may land on.
pub(super) struct ClaimedBranch {
    /// The checks that the branch must pass.
    pub suite: Suite,
    pub lock: Lock,
}

/// What has come of submitting or resuming a batch.
pub(crate) enum Admitted {
    Owned(Ownership),
    /// The plan's idempotency key belongs to this batch already, so nothing new was stored.
    Known(BatchId),
}

/// What is needed to take a batch on, whether it is new or resumed.
#[derive(Clone)]
pub(crate) struct Admission {
    pub settings: Settings,
    pub store: Store,
    /// What the embedding program offers in place of the manager's model.
    pub proposer: Option<Arc<dyn Proposer>>,
    /// Cancelled when the supervisor begins to stop.
    pub stop: CancellationToken,
    /// Cancelled when processes are to be killed with no grace.
    pub force_stop: CancellationToken,
}

impl Admission {
    /// Takes the batch's owner lock, or fails if another supervisor has it.
    pub(super) fn own(&self, id: &BatchId) -> Result<Lock> {
        let folder = self.store.dir().batch(id);
        fs::create_dir_all(&folder.0).cannot("create", &folder.0)?;
        let owned = || {
            ErrorCode::Owned.because(format!(
                "batch {id} is already running under another supervisor; `pi-actors wait --batch {id}` follows it"
            ))
        };
        Lock::take(&folder.owner_lock())?.ok_or_else(owned)
    }

    /// Fails inside a worker, in the home folder, or once the supervisor is stopping.
    pub(super) fn may_admit(&self) -> Result<()> {
        self.settings.refuse_inside_a_worker()?;
        self.settings.refuse_the_home_folder(&self.settings.project)?;
        if self.stop.is_cancelled() {
            Err(Error::stopped())
        } else {
            Ok(())
        }
    }

    /// Claims a queue's branch. Any other batch gives `None`.
    pub(super) fn claim(
        &self,
        id: &BatchId,
        setup: &BatchSetup,
        worker_variables: &WorkerVariables,
        survey: &Arc<MachineSurvey>,
    ) -> Result<Option<ClaimedBranch>> {
        let suite = suite(
            &self.settings,
            survey,
            setup,
            worker_variables,
            CheckInputsCache::default(),
            &self.force_stop,
        )?;
        let (Some(queue), Some(suite)) = (&setup.queue, suite) else {
            return Ok(None);
        };
        let lock = landing::claim(suite.repository(), queue, self.store.dir(), id)?;
        Ok(Some(ClaimedBranch { suite, lock }))
    }

    /// Brings the record into line with the settings, and with this supervisor. `most_at_once` is how many attempts the
    /// batch's jobs could run at once with no ceiling.
    pub(super) fn apply_settings(
        &self,
        batch: &mut BatchRecord,
        setup: &mut BatchSetup,
        ceiling: Option<NonZeroUsize>,
        most_at_once: usize,
    ) {
        setup.settings.max_workers = self.settings.config.max_workers;
        let ceiling = ceiling.map(usize::from).or(batch.ceiling);
        batch.set_ceiling(ceiling, most_at_once, setup.settings.max_workers);
        // Attempts on other hosts outlive their supervisor.
        batch.quarantines =
            setup.queue.is_some() && !setup.runs_on_hosts() && setup.settings.recovery.on_crash == OnCrash::Quarantine;
    }
}

/// Makes the suite of a queue's checks. A batch that is no queue has none.
pub(super) fn suite(
    settings: &Settings,
    survey: &Arc<MachineSurvey>,
    setup: &BatchSetup,
    worker_variables: &WorkerVariables,
    check_inputs_cache: CheckInputsCache,
    force_stop: &CancellationToken,
) -> Result<Option<Suite>> {
    let Some(queue) = &setup.queue else {
        return Ok(None);
    };
    let config = &setup.settings;
    let variables = worker_variables.values(None, &config.worker.env, settings)?;
    let mut executor = Executor::new(settings, survey, config, variables)?;
    executor.check_inputs_cache = check_inputs_cache;
    Suite::new(settings, setup, queue, executor, force_stop).map(Some)
}
