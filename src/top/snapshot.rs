//! All that the screen shows of the store, at one moment.

use pi_actors::{BatchId, BatchStatus, BudgetStatus, JobState, JobStatus, WatchStatus};

use crate::render::rank;

pub(super) struct Snapshot {
    /// The batch, with its jobs in the order in which they are shown.
    pub batch: BatchStatus,
    pub budget: BudgetStatus,
}

impl Snapshot {
    pub(super) fn new(mut batch: BatchStatus, budget: BudgetStatus) -> Self {
        // A question comes before even a failure, since it can be answered from here.
        batch
            .jobs
            .sort_by_cached_key(|job| (job.status != JobState::Blocked, rank(job)));
        // Each try has a row below its job's.
        let with_tries = |mut job: JobStatus| {
            let tries = std::mem::take(&mut job.tries);
            [job].into_iter().chain(tries)
        };
        batch.jobs = batch.jobs.into_iter().flat_map(with_tries).collect();
        Self { batch, budget }
    }
}

/// What the view shows of the project, apart from the one batch.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct OtherWork {
    /// Every batch of the project, newest first.
    pub batches: Vec<BatchId>,
    /// The open watches, whoever owns them.
    pub watches: Vec<WatchStatus>,
}
