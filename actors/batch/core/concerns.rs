//! The concern that only the whole batch can show: a change that is far larger than its siblings'.

use super::{phase_kind::PhaseKind, state::Core};

const START: &str = "it changes far more lines than its siblings";
/// Fewer changes have no usual size.
const FEWEST_SIBLINGS: usize = 4;
const TIMES_THE_USUAL: u64 = 5;
/// A smaller change is quick to read, however small the others are.
const FEWEST_LINES: u64 = 50;

impl Core {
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
            if is_large && !self.job(job).concerns.iter().any(|concern| concern.starts_with(START)) {
                let concern = format!("{START}: {lines}, where {usual} is usual");
                self.ledger.job_mut(job).concerns.push(concern);
            }
        }
    }
}
