//! Chooses which jobs get a row in a report.

use maud::{Markup, html};

use crate::model::{BatchStatus, FailureKind, JobState, JobStatus};

/// The most jobs that get a row. A browser lays out a page with this many rows in about a second.
const MOST_JOBS: usize = 2000;

/// The jobs that get a row, in plan order. If there are too many, the rows go to the jobs that need a look, and then to
/// those that took longest.
pub(super) fn shown(batch: &BatchStatus) -> Vec<&JobStatus> {
    let mut jobs: Vec<_> = batch.jobs.iter().enumerate().collect();
    jobs.sort_by_key(|(_, job)| {
        let is_quiet = matches!(job.status, JobState::Success | JobState::Queued)
            || job.failure_kind == FailureKind::DependencyFailed;
        let time = job
            .started_at
            .zip(job.finished_at)
            .map(|(start, end)| end.duration_since(start));
        (is_quiet, std::cmp::Reverse((job.attempts, time)))
    });
    jobs.truncate(MOST_JOBS);
    jobs.sort_by_key(|(position, _)| *position);
    jobs.into_iter().map(|(_, job)| job).collect()
}

/// A note that some jobs have no row, if that is so.
pub(super) fn left_out(batch: &BatchStatus) -> Markup {
    html! {
        @if batch.jobs.len() > MOST_JOBS {
            p.quiet {
                "Rows are for " (MOST_JOBS) " of the " (batch.jobs.len())
                " jobs: those that need a look, and the slowest. " code { "summary.md" } " has them all."
            }
        }
    }
}
