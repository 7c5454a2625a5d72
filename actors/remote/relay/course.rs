//! Decides what the batch is told of an attempt on another host, from its beats and from how its workflow ends.

use std::collections::VecDeque;

use crate::{
    model::{FailureKind, Span, Usage},
    remote::messages::{Beat, Ending, Entry, Word},
    worker::{Outcome, Update},
};

#[derive(Debug, Default)]
pub(super) struct Course {
    /// The newest that was heard. There is none until a host takes the attempt.
    pub beat: Option<Beat>,
    pub is_offered: bool,
    /// We asked for it to stop.
    pub is_recalled: bool,
    /// The job's totals as the batch has them. After a restart they hold some of this attempt's.
    spent: Usage,
    turns: u32,
    /// The last call that was put to the batch or let go ahead, and those that wait for the batch's reply.
    asked: u32,
    unanswered: VecDeque<u32>,
}

impl Course {
    pub(super) fn new(spent: Usage, turns: u32) -> Self {
        Self { spent, turns, ..Self::default() }
    }

    /// Of a long history only the newest beat matters.
    #[must_use]
    pub(super) fn on_history(&mut self, entries: Vec<Entry>) -> (Vec<Update>, Option<Ending>) {
        let (mut beats, mut ended) = (Vec::new(), None);
        for entry in entries {
            match entry {
                Entry::Offered => self.is_offered = true,
                Entry::CancelRequested => self.is_recalled = true,
                Entry::Word(Word::Beat(beat)) => beats.push(beat),
                Entry::Word(Word::GoAhead(call)) => self.asked = self.asked.max(call),
                Entry::Word(Word::WindDown | Word::Order(_)) => {}
                Entry::Ended(ending) => {
                    if let Ending::TimedOut(Some(last)) = &ending {
                        beats.push(last.clone());
                    }
                    ended = Some(ending);
                    break;
                }
            }
        }
        let newest = beats.into_iter().max_by_key(|beat| beat.seq);
        (newest.map(|beat| self.on_beat(beat)).unwrap_or_default(), ended)
    }

    #[must_use]
    pub(super) fn on_beat(&mut self, beat: Beat) -> Vec<Update> {
        if self.beat.as_ref().is_some_and(|known| known.seq >= beat.seq) {
            return Vec::new();
        }
        let (before, mut updates) = (self.beat.take().unwrap_or_default(), Vec::new());
        if (&before.host, &before.cwd) != (&beat.host, &beat.cwd) {
            updates.push(Update::Placed { host: beat.host.clone(), cwd: beat.cwd.clone() });
        }
        let mut usage = Usage {
            tokens: beat.spent.tokens.saturating_sub(self.spent.tokens),
            cost: (beat.spent.cost - self.spent.cost).max(0.0),
        };
        self.spent += usage;
        while self.turns < beat.turns || usage != Usage::default() {
            let turn = self.turns < beat.turns;
            self.turns += u32::from(turn);
            updates.push(Update::Spent { usage: std::mem::take(&mut usage), turn });
        }
        updates.extend((beat.headlines > before.headlines).then(|| Update::Doing(beat.headline.clone())));
        updates.extend((beat.run_ended && !before.run_ended).then_some(Update::RunEnded));
        // After the spending, so that the batch answers on the newest figures.
        if beat.asks > self.asked && !beat.run_ended {
            self.asked = beat.asks;
            self.unanswered.push_back(beat.asks);
            updates.push(Update::MayCall);
        }
        self.beat = Some(beat);
        updates
    }

    pub(super) fn go_ahead(&mut self) -> Option<Word> {
        self.unanswered.pop_front().map(Word::GoAhead)
    }

    /// For an attempt whose result did not come back. `has_checkpoint` says whether anything did.
    pub(super) fn without_result(&self, ending: &Ending, has_checkpoint: bool, host_timeout: Span) -> Outcome {
        let lost = |why| Outcome::failed(FailureKind::WorkerIncomplete, why, true);
        let outcome = match (ending, self.beat.as_ref().map(|beat| &beat.host)) {
            (Ending::Failed(why), _) => Outcome::failed(FailureKind::LaunchError, why.clone(), true),
            (Ending::TimedOut(_), Some(host)) if !self.is_recalled => {
                lost(format!("its host {host} was lost: no heartbeat came for temporal.hostTimeout ({host_timeout})"))
            }
            (Ending::Vanished, Some(host)) if !self.is_recalled => {
                lost(format!("its workflow was terminated, or Temporal no longer has it, while it ran on {host}"))
            }
            // It was to stop anyway, or no host began it: each is heard from before it starts anything.
            (Ending::Returned | Ending::TimedOut(_) | Ending::Vanished, _) => Outcome::default(),
        };
        Outcome { left_no_trace: !has_checkpoint, ..outcome }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use proptest::prelude::*;

    use super::*;
    use crate::{model::Verdict, worker::Conclusion};

    /// After this many calls of 100 tokens, with the next one asked for.
    fn after(calls: u32) -> Beat {
        let mut spent = Usage::default();
        (0..calls).for_each(|_| spent += Usage { tokens: 100, cost: 0.001 });
        Beat { seq: u64::from(calls) + 1, host: "one".into(), spent, turns: calls, asks: calls + 1, ..Beat::default() }
    }

    proptest! {
        #[test]
        fn beats_in_any_order_and_across_restarts_are_charged_once(heard in prop::collection::vec((0..30u32, any::<bool>()), 1..40)) {
            let (mut course, mut spent, mut turns) = (Course::default(), Usage::default(), 0);
            for (calls, restart) in &heard {
                if *restart {
                    course = Course::new(spent, turns);
                }
                for update in course.on_beat(after(*calls)) {
                    if let Update::Spent { usage, turn } = update {
                        spent += usage;
                        turns += u32::from(turn);
                    }
                }
            }
            let most = after(heard.iter().map(|(calls, _)| *calls).max().unwrap());
            prop_assert_eq!((spent, turns), (most.spent, most.turns));
        }
    }

    #[test]
    fn a_new_owner_answers_only_the_call_that_still_waits() {
        let history = |last: Option<Word>| {
            let words = [Word::Beat(after(0)), Word::GoAhead(1), Word::Beat(after(1))];
            words.into_iter().chain(last).map(Entry::Word).collect()
        };
        let mut course = Course::default();
        let (updates, _) = course.on_history(history(None));
        assert!(matches!(updates[..], [Update::Placed { .. }, Update::Spent { .. }, Update::MayCall]), "{updates:?}");
        assert_eq!([course.go_ahead(), course.go_ahead()], [Some(Word::GoAhead(2)), None]);
        assert!(!Course::default().on_history(history(Some(Word::GoAhead(2)))).0.contains(&Update::MayCall));
    }

    #[test]
    fn only_a_host_that_began_and_was_not_recalled_spends_a_retry() {
        let spends_a_retry = |beat: Option<Beat>, is_recalled| {
            let mut course = Course { is_recalled, ..Course::default() };
            let (_, ending) = course.on_history(vec![Entry::Ended(Ending::TimedOut(beat))]);
            let outcome = course.without_result(&ending.unwrap(), false, Span(Duration::from_secs(60)));
            matches!(outcome.conclusion, Conclusion::Judged(Verdict::Failed { retryable: true, .. }))
        };
        assert!(spends_a_retry(Some(after(1)), false));
        assert!(!spends_a_retry(Some(after(1)), true));
        assert!(!spends_a_retry(None, false));
    }
}
