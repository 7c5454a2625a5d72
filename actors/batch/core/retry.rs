//! Decides what follows a failed attempt.

use std::{fmt::Write, time::Duration};

use crate::model::{Backoff, Cause, Check, Failure, FailureKind, Next, Retry, Try, text::head};

const LONGEST_FIX_NOTE: usize = 24 << 10;

/// The next attempt and the wait before it, if a budget has room for one. `jitter` is a number from 0 to 1.
pub(super) fn after_failure(
    so_far: &Try,
    failure: &Failure,
    checks: &[Check],
    retry: &Retry,
    jitter: f64,
) -> Option<(Next, Duration)> {
    let Failure {
        kind,
        reason,
        retryable,
        ..
    } = failure;
    if *kind == FailureKind::AcceptanceFailed && so_far.fixes < retry.fix_rounds {
        Some((Next::new(Cause::Fix, fix_note(reason, checks)), Duration::ZERO))
    } else if *retryable && retry.retry_on.contains(kind) && so_far.retries + 1 < retry.max_attempts.get() {
        Some((
            Next::new(Cause::Retry, reason),
            backoff(retry.backoff_ms, so_far.retries, jitter),
        ))
    } else {
        None
    }
}

/// The wait before a retry, after this many earlier ones. Jitter only shortens a wait, so `max` is never passed. The
/// crates for this keep an iterator and draw their own jitter, where we need the nth wait from a stored count and a
/// seeded number.
fn backoff(backoff: Backoff, retries: u32, jitter: f64) -> Duration {
    let grown = f64::from(backoff.initial) * backoff.multiplier.powf(retries.into()).min(f64::from(u32::MAX));
    let share = if backoff.jitter { 0.5 + jitter / 2.0 } else { 1.0 };
    Duration::from_secs_f64(grown.min(backoff.max.into()) * share / 1000.0)
}

/// Words the failed checks and their output for the model's fix round. With no failed check, it gives `reason`.
pub(super) fn fix_note(reason: &str, checks: &[Check]) -> String {
    let failed: Vec<_> = checks.iter().filter(|check| !check.passed).collect();
    let mut note = if failed.is_empty() {
        reason.to_owned()
    } else {
        String::new()
    };
    note.extend(
        failed
            .iter()
            .map(|check| format!("- {}: {}\n", check.key, check.detail)),
    );
    for check in failed.iter().filter(|check| !check.output.is_empty()) {
        let _ = write!(note, "\n{}:\n```\n{}\n```\n", check.detail, check.output);
    }
    head(note.trim_end(), LONGEST_FIX_NOTE)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn backoff_grows_and_never_passes_its_cap() {
        let config = Backoff {
            initial: 1500,
            max: 15000,
            multiplier: 2.0,
            jitter: true,
        };
        let millis = |retries, jitter| backoff(config, retries, jitter).as_millis();
        assert_eq!(
            [millis(0, 0.0), millis(0, 1.0), millis(2, 1.0), millis(5000, 1.0)],
            [750, 1500, 6000, 15000]
        );
    }
}
