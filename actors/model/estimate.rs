//! Estimates the cost and the time of the rest of a batch, from the jobs that have ended.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{BatchStatus, JobPhase, JobRecord};

/// What is left of a batch, if each job that has not ended takes the mean of those that have.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Estimate {
    /// The remaining cost, in US dollars.
    pub cost: f64,
    /// The remaining time, with as many jobs at once as the batch allows.
    pub seconds: u64,
}

impl std::fmt::Display for Estimate {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let rounded = if self.seconds < 120 {
            self.seconds
        } else {
            self.seconds.next_multiple_of(60)
        };
        let digits = if self.cost < 1.0 { 3 } else { 2 };
        write!(
            f,
            "about ${:.digits$} and {} more",
            self.cost,
            super::Span(Duration::from_secs(rounded))
        )
    }
}

/// The totals of the jobs that ran until they succeeded or failed, from which an estimate is made.
#[derive(Clone, Copy, Debug, Default)]
pub struct Sample {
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
        let has_run = job.started_at.is_some() && job.id.try_number().is_none();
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
