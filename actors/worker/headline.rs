//! Publishes a worker's summary line: a change of state at once, a change of text at a bounded rate.

use std::time::Duration;

use super::Headline;
use crate::model::Moment;

/// The least time between two lines that differ only in their text.
const INTERVAL: Duration = Duration::from_secs(1);

/// Decides when a worker's summary line is sent to the batch.
#[derive(Debug)]
pub(super) struct Publisher {
    published: Headline,
    /// When that line was published.
    at: Moment,
    /// Whether a newer line waits to be published.
    behind: bool,
}

impl Publisher {
    pub(super) fn new(now: Moment) -> Self {
        Self {
            published: Headline::default(),
            at: now,
            behind: false,
        }
    }

    /// Takes the present line, and returns whether it is to be published now.
    #[must_use]
    pub(super) fn offer(&mut self, headline: &Headline, now: Moment) -> bool {
        let state_changed = (headline.slow, &headline.waiting) != (self.published.slow, &self.published.waiting);
        self.behind = *headline != self.published;
        let due = state_changed || (self.behind && now - self.at >= INTERVAL);
        if due {
            *self = Self {
                published: headline.clone(),
                at: now,
                behind: false,
            };
        }
        due
    }

    /// Forgets the question that was published. The batch has marked a dialog as answered, so even the same question
    /// has to be published again.
    pub(super) fn forget_question(&mut self) {
        self.published.waiting = None;
    }

    pub(super) fn deadline(&self) -> Option<Moment> {
        self.behind.then(|| self.at + INTERVAL)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_waits_for_the_interval_and_state_does_not() {
        let start = Moment::default();
        let doing = |text: &str| Headline {
            activity: text.into(),
            ..Headline::default()
        };
        let mut publisher = Publisher::new(start);
        assert!(!publisher.offer(&doing("a"), start));
        assert_eq!(publisher.deadline(), Some(start + INTERVAL));
        assert!(publisher.offer(&doing("b"), start + INTERVAL));
        assert!(publisher.offer(
            &Headline {
                slow: true,
                ..doing("b")
            },
            start + INTERVAL
        ));
        assert_eq!(publisher.deadline(), None);
    }
}
