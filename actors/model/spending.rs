//! What a batch has spent of its budget, and the totals from which the rest of it is estimated.

use std::time::Duration;

use super::{BatchRecord, BatchStatus, Budget, Estimate, JobPhase, JobRecord, Usage};

/// What a batch may spend, beside what it has spent. A limit that is not set is `None`.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct BudgetStatus {
    /// The limit on cost in US dollars: `budget.cost`.
    pub cost: Option<f64>,
    /// The limit on tokens: `budget.tokens`.
    pub tokens: Option<u64>,
    /// The limit on time: `budget.time`.
    pub time: Option<Duration>,
    /// The usage that counts against `cost` and `tokens`.
    pub spent: Usage,
    /// The time that counts against `time`: how long supervisors have run the batch, to within a few seconds.
    pub worked: Duration,
}

impl BudgetStatus {
    #[doc(hidden)]
    pub fn new(budget: Budget, batch: &BatchRecord) -> Self {
        Self {
            cost: budget.cost(),
            tokens: budget.tokens.map(u64::from),
            time: budget.time.map(|time| time.0),
            spent: batch.status.usage,
            worked: batch.worked,
        }
    }
}

/// The totals of the jobs that ran until they succeeded or failed, from which an estimate is made.
#[derive(Clone, Copy, Debug, Default)]
pub struct Sample {
    /// How many jobs the totals are of.
    jobs: f64,
    cost: f64,
    seconds: f64,
}

impl Sample {
    pub fn of(jobs: &[JobRecord]) -> Self {
        let mut sample = Self::default();
        for job in jobs.iter() {
            sample.count(job, 1);
        }
        sample
    }

    /// Adds the job to the totals if `by` is 1, and takes it out if `by` is -1. Only a job that ran to an end counts.
    pub fn count(&mut self, job: &JobRecord, by: isize) {
        let has_run = job.started_at.is_some() && !job.id.is_a_try();
        if has_run && matches!(job.phase(), JobPhase::Succeeded(_) | JobPhase::Failed(_)) {
            self.jobs += by as f64;
            self.cost += by as f64 * job.usage.cost;
            self.seconds += by as f64 * Duration::from_millis(job.worked_ms).as_secs_f64();
        }
    }

    /// Estimates the rest of the batch. There is no estimate before a job has ended.
    pub fn estimate(&self, batch: &BatchStatus) -> Option<Estimate> {
        let left: usize = batch
            .counts
            .iter()
            .filter(|(state, _)| !state.has_ended())
            .map(|(_, count)| count)
            .sum();
        let waves = left.div_ceil(batch.concurrency.effective.max(1));
        (self.jobs > 0.0).then(|| Estimate {
            cost: (self.cost.max(0.0) / self.jobs * left as f64 * 1e6).round() / 1e6,
            seconds: (self.seconds / self.jobs * waves as f64).ceil() as u64,
        })
    }
}
