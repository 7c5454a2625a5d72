//! Works out the most attempts that one job of a plan can cost, which `--dry-run` shows.

use crate::{
    model::{BatchSetup, BestOf, JobSpec, Result},
    settings::layers,
};

/// The most attempts that any one job can cost, whether it is among `jobs` or is still to be found.
pub(super) fn most_attempts(jobs: &[JobSpec], setup: &BatchSetup) -> Result<u64> {
    let config = &setup.settings;
    let mut most: u64 = 0;
    for job in jobs {
        let escalations = if job.worker.is_some() {
            layers::for_job(config, job, &setup.flags)?.worker.escalate.len()
        } else {
            config.worker.escalate.len()
        };
        let is_reviewed = job.acceptance.review.is_some();
        most = most.max(attempts_of_one_job(setup, job.best_of, escalations, is_reviewed));
    }

    if let Some(rows) = &setup.rows {
        let has_its_own_review = rows
            .acceptance
            .as_ref()
            .is_some_and(|contract| contract.review.is_some());
        let is_reviewed = has_its_own_review || config.acceptance_defaults.review.is_some();
        let escalations = config.worker.escalate.len();
        most = most.max(attempts_of_one_job(setup, rows.best_of, escalations, is_reviewed));
    }
    Ok(most)
}

/// The attempts of a job that uses up every retry, fix round, stronger model and recovery.
fn attempts_of_one_job(setup: &BatchSetup, best_of: BestOf, escalations: usize, is_reviewed: bool) -> u64 {
    let retry = &setup.settings.retry;
    let recovery = &setup.settings.recovery;
    let conflicts = if setup.is_in_place() { 0 } else { 2 };
    let of_a_try = u64::from(retry.max_attempts.get()) + u64::from(retry.fix_rounds) + conflicts;
    let recoveries = if setup.managed {
        recovery.max_attempts + recovery.max_repairs
    } else {
        0
    };
    let work = of_a_try * (u64::from(best_of.0) + escalations as u64) + u64::from(recoveries);
    // Each attempt at the work gets a review, and one that cannot be read is asked for once more.
    if is_reviewed { work * 3 } else { work }
}
