//! Decides what the batch is told is in an attempt's way, and what follows a failed call to the server or the remote.

use std::time::Duration;

use tokio::time::Instant;

use crate::{
    model::Error,
    remote::messages::{Beat, PULSE},
    worker::{Headline, Update},
};

/// The longest wait before a failed call is made again.
const LONGEST_PAUSE: Duration = Duration::from_secs(5);

/// What is keeping an attempt from going on, as far as the batch has been told.
#[derive(Debug, Default)]
pub(super) struct Obstacle {
    /// The obstacle that the batch was last told of.
    reason: Option<String>,
    last_failure: Option<Instant>,
}

/// What follows a failed call.
#[must_use]
#[derive(Debug, PartialEq)]
pub(super) struct Retry {
    /// What to tell the batch of the failure, if it is news.
    pub update: Option<Update>,
    /// Whether to stop trying, and leave the attempt for the batch's next owner to find.
    pub gives_up: bool,
    pub pause: Duration,
}

impl Obstacle {
    /// Records the obstacle. Returns the update for the batch, unless the batch knows of it already.
    #[must_use]
    pub(super) fn set(&mut self, why: String) -> Option<Update> {
        if self.reason.as_ref() == Some(&why) {
            return None;
        }
        self.reason = Some(why.clone());
        Some(Update::Held(Some(why)))
    }

    /// The updates that tell the batch that the obstacle is gone. It took the place of the job's activity, so that is
    /// told again.
    #[must_use]
    pub(super) fn clear(&mut self, beat: Option<&Beat>) -> Vec<Update> {
        if self.reason.take().is_none() {
            return Vec::new();
        }
        let activity = match beat {
            Some(beat) => Update::Doing(beat.headline.clone()),
            None => waiting_for_a_host(),
        };
        vec![Update::Held(None), activity]
    }

    /// Whether there is an obstacle, and its reason is not `why`.
    pub(super) fn is_other_than(&self, why: &str) -> bool {
        self.reason.as_ref().is_some_and(|reason| reason != why)
    }

    /// Decides what follows a failed call. `failures` is how many times in a row this call has now failed.
    pub(super) fn on_failure(&mut self, error: &Error, failures: u32, is_stopping: bool, now: Instant) -> Retry {
        self.last_failure = Some(now);
        // One failure may be a lock that another git held.
        let is_lasting = failures > 1;
        let is_news = is_lasting && !is_stopping && (failures == 2 || self.reason.is_none());
        let update = if is_news {
            self.set(format!("{error}; trying again"))
        } else {
            None
        };
        Retry {
            update,
            gives_up: is_lasting && is_stopping,
            pause: (PULSE / 4 * failures).min(LONGEST_PAUSE),
        }
    }

    pub(super) fn failed_within(&self, span: Duration, now: Instant) -> bool {
        self.last_failure.is_some_and(|at| now.duration_since(at) < span)
    }
}

/// The activity of an attempt that no host has taken yet.
pub(super) fn waiting_for_a_host() -> Update {
    Update::Doing(Headline {
        activity: "waiting for a host".into(),
        ..Headline::default()
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::ErrorCode;

    #[test]
    fn trouble_is_told_once_from_its_second_failure_and_taken_back_once() {
        let mut obstacle = Obstacle::default();
        let error = ErrorCode::Io.because("no route");
        let told = [1, 2, 3].map(|failures| obstacle.on_failure(&error, failures, false, Instant::now()).update);
        assert_eq!(
            told,
            [None, Some(Update::Held(Some("no route; trying again".into()))), None]
        );
        assert_eq!(obstacle.clear(None), [Update::Held(None), waiting_for_a_host()]);
        assert_eq!(obstacle.clear(None), []);
    }

    #[test]
    fn only_a_stopping_supervisor_gives_up_and_not_at_the_first_failure() {
        let gives_up = |failures, is_stopping| {
            Obstacle::default()
                .on_failure(&Error::stopped(), failures, is_stopping, Instant::now())
                .gives_up
        };
        assert_eq!(
            [gives_up(1, true), gives_up(2, true), gives_up(100, false)],
            [false, true, false]
        );
    }
}
