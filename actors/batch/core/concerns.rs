//! The concern that only the whole batch can show: a change that is far larger than its siblings'.

use super::{phase_kind::PhaseKind, state::Core};

/// The words that the concern begins with.
const LARGE_CHANGE: &str = "it changes far more lines than its siblings";
/// The fewest changes of which a usual size can be told.
const FEWEST_SIBLINGS: usize = 4;
/// How many times the median size a change must have to count as large.
const TIMES_THE_USUAL: u64 = 5;
/// The fewest lines that count as a large change. A smaller one is quick to read, however small the others are.
const FEWEST_LINES: u64 = 50;

impl Core {
    /// Adds a concern to each success whose change is far larger than the batch's median.
    pub(super) fn note_large_changes(&mut self) {
        let successes = self
            .schedule
            .jobs(PhaseKind::Succeeded)
            .filter(|job| self.owner(*job) == *job);
        let mut sizes: Vec<_> = successes
            .map(|job| (self.job(job).latest().rank.changed_lines, job))
            .collect();
        sizes.retain(|(lines, _)| *lines > 0);
        if sizes.len() < FEWEST_SIBLINGS {
            return;
        }
        sizes.sort_unstable();
        let usual = sizes[(sizes.len() - 1) / 2].0;
        for (lines, job) in sizes {
            let is_large = lines >= FEWEST_LINES.max(usual.saturating_mul(TIMES_THE_USUAL));
            if is_large
                && !self
                    .job(job)
                    .concerns
                    .iter()
                    .any(|concern| concern.starts_with(LARGE_CHANGE))
            {
                let concern = format!("{LARGE_CHANGE}: {lines}, where {usual} is usual");
                self.ledger.job_mut(job).concerns.push(concern);
            }
        }
    }
}
