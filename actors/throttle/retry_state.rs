//! Decides when to repeat a request that the provider has refused, and when to give it up. This applies whether the
//! throttle is on or off.

use std::time::Duration;

use super::messages::CallEnd;
use crate::model::Moment;

/// The wait after a refusal that names none. It doubles with each refusal, up to `LONGEST_BACKOFF`.
const FIRST_BACKOFF: Duration = Duration::from_secs(1);
const LONGEST_BACKOFF: Duration = Duration::from_secs(16);
/// An extra delay before a retry. It lets the calls that were held back on this request's account go first, which shows
/// whether others pass.
const LAG: Duration = Duration::from_millis(100);

/// The refusals that one request has had since its last success.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct RetryState {
    /// When the request first met a rate limit or a transient error.
    pub failing_since: Option<Moment>,
    /// When the request first met a rate limit. `throttle.giveUpAfter` counts from then.
    limited_since: Option<Moment>,
    /// How many rate limits it has met.
    count: u32,
    /// The earliest that it may be made again.
    again_at: Moment,
}

/// When a refused request may be made again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum NextTry {
    Now,
    /// Wait until this moment, and then ask again.
    WaitUntil(Moment),
    GiveUp,
}

impl RetryState {
    /// Records how a call ended. `jitter` is from 0 to 1, and keeps requests that were refused together from coming
    /// back together.
    pub(crate) fn note(&mut self, end: CallEnd, jitter: f64, now: Moment) {
        match end {
            CallEnd::Succeeded => *self = Self::default(),
            CallEnd::Neutral => {}
            CallEnd::Transient(_) => {
                self.failing_since.get_or_insert(now);
            }
            CallEnd::RateLimited(retry_after) => {
                self.failing_since.get_or_insert(now);
                self.limited_since.get_or_insert(now);
                self.count += 1;
                let backoff = (FIRST_BACKOFF * 2u32.pow(self.count.min(10) - 1)).min(LONGEST_BACKOFF);
                let spread = |wait: Duration| {
                    wait.min(LONGEST_BACKOFF)
                        .mul_f64(jitter * f64::from(self.count.min(10)) / 10.0)
                };
                let wait = match retry_after {
                    // A wait of milliseconds that has proved wrong is not believed again.
                    Some(retry_after) if self.count > 1 => retry_after.max(FIRST_BACKOFF) + spread(retry_after),
                    Some(retry_after) => retry_after + spread(retry_after),
                    None => backoff.mul_f64(0.5 + jitter / 2.0),
                };
                self.again_at = now + wait + LAG;
            }
        }
    }

    pub(crate) fn next_try(&self, give_up_after: Duration, now: Moment) -> NextTry {
        match self.limited_since.map(|since| since + give_up_after) {
            Some(end) if now < self.again_at && end <= now => NextTry::GiveUp,
            Some(end) if now < self.again_at => NextTry::WaitUntil(self.again_at.min(end)),
            _ => NextTry::Now,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PATIENCE: Duration = Duration::from_secs(60);

    /// The seconds at which a request that is always refused is made, and the one at which it is given up.
    fn tries(retry_after: Option<f64>) -> (Vec<f64>, f64) {
        let mut refusals = RetryState::default();
        let mut now = Moment::default();
        let mut tries = Vec::new();
        loop {
            let seconds = (now - Moment::default()).as_millis() as f64 / 1000.0;
            match refusals.next_try(PATIENCE, now) {
                NextTry::Now => {
                    tries.push(seconds);
                    refusals.note(CallEnd::RateLimited(retry_after.map(Duration::from_secs_f64)), 0.0, now);
                }
                NextTry::WaitUntil(then) => now = then,
                NextTry::GiveUp => return (tries, seconds),
            }
        }
    }

    #[test]
    fn a_named_wait_is_obeyed_until_the_request_is_given_up() {
        assert_eq!(tries(Some(25.0)), (vec![0.0, 25.1, 50.2], 60.0));
        assert_eq!(tries(Some(0.0)).0[..4], [0.0, 0.1, 1.2, 2.3]);
    }

    #[test]
    fn with_no_wait_named_the_backoff_doubles_up_to_a_bound() {
        assert_eq!(tries(None).0[..7], [0.0, 0.6, 1.7, 3.8, 7.9, 16.0, 24.1]);
    }

    #[test]
    fn only_a_success_starts_the_count_anew() {
        let mut refusals = RetryState::default();
        let start = Moment::default();
        let limited = CallEnd::RateLimited(None);
        for (between, is_given_up) in [(CallEnd::Transient(None), true), (CallEnd::Succeeded, false)] {
            refusals.note(limited, 0.5, start);
            refusals.note(between, 0.5, start);
            refusals.note(limited, 0.5, start + PATIENCE);
            assert_eq!(
                refusals.next_try(PATIENCE, start + PATIENCE) == NextTry::GiveUp,
                is_given_up
            );
        }
    }
}
