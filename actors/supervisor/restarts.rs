//! Decides when an actor has crashed too often to be restarted, by a sliding window as in OTP.

use std::{collections::VecDeque, time::Duration};

use tokio::task::JoinError;

use crate::model::Moment;

/// The most crashes that may happen within `WITHIN`.
pub(super) const MOST: usize = 5;
const WITHIN: Duration = Duration::from_secs(60);

/// The times of the recent crashes.
#[derive(Debug, Default)]
pub(super) struct Restarts(VecDeque<Moment>);

impl Restarts {
    /// Logs and counts a crash. The error says why no restart may follow.
    pub(super) fn count(&mut self, who: &str, crash: Option<JoinError>, now: Moment) -> Result<(), String> {
        let how = crash.map_or_else(|| "it stopped".to_owned(), |crash| crash.to_string());
        tracing::error!("{who} crashed: {how}");
        if self.allow(now) {
            return Ok(());
        }
        Err(format!(
            "more than {MOST} crashes in {}s; the last was of {who}: {how}",
            WITHIN.as_secs()
        ))
    }

    /// Records a crash at this moment, and says whether a restart may follow.
    fn allow(&mut self, now: Moment) -> bool {
        self.0.retain(|then| now - *then < WITHIN);
        self.0.push_back(now);
        self.0.len() <= MOST
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn allowed(seconds_apart: u32) -> usize {
        let mut restarts = Restarts::default();
        (0..100)
            .take_while(|crash| restarts.allow(Moment::default() + Duration::from_secs(1) * seconds_apart * *crash))
            .count()
    }

    #[test]
    fn a_crash_loop_is_given_up_and_rare_crashes_never_are() {
        assert_eq!([allowed(0), allowed(11), allowed(12)], [5, 5, 100]);
    }
}
