//! Links each try of a best-of job to its job, by their positions in the plan.

use std::collections::HashMap;

/// The links between tries and their jobs. Most batches have no tries, so an ordinary job has no entry.
#[derive(Default)]
pub(super) struct TryLinks {
    job_by_try: HashMap<usize, usize>,
    tries_by_job: HashMap<usize, Vec<usize>>,
}

impl TryLinks {
    pub(super) fn link(&mut self, a_try: usize, job: usize) {
        self.job_by_try.insert(a_try, job);
        self.tries_by_job.entry(job).or_default().push(a_try);
    }

    /// The job that a try belongs to. A job belongs to itself.
    pub(super) fn owner(&self, record: usize) -> usize {
        self.job_by_try.get(&record).copied().unwrap_or(record)
    }

    /// The job's tries, in order. An ordinary job has none.
    pub(super) fn tries(&self, job: usize) -> &[usize] {
        self.tries_by_job.get(&job).map_or(&[], Vec::as_slice)
    }
}
