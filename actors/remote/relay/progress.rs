//! Decides what the batch is told of an attempt on another host, from its beats and from how its workflow ends.

use std::{collections::VecDeque, time::Duration};

use tokio::time::Instant;

use super::obstacle::Obstacle;
use crate::{
    model::{FailureKind, Span, Usage},
    remote::messages::{Beat, Ending, Entry, MeteredCall, Signal},
    worker::{Conclusion, Order, Outcome, Update},
};

/// How long a host that has ended its attempt's processes may take to send the work back.
const HANDING_BACK: Duration = Duration::from_secs(15);

/// What the relay knows of its attempt.
#[derive(Debug, Default)]
pub(super) struct RemoteProgress {
    /// The newest beat that was heard. There is none until a host takes the attempt.
    beat: Option<Beat>,
    /// Whether some host has run the workflow's first step, so that any host can take the attempt.
    is_offered: bool,
    pub obstacle: Obstacle,
    /// Whether we have asked for the attempt to stop.
    pub is_recalled: bool,
    /// The attempt's spending as the batch has it. That is more than nothing only after a restart.
    spent: Usage,
    /// The attempt's turns as the batch has them.
    turns: u32,
    /// The number of the last call that was put to the batch or let go ahead.
    asked: u32,
    /// The number of the last call whose answer is in the workflow's history.
    answered: u32,
    /// The numbers of the calls that wait for the batch's reply.
    unanswered: VecDeque<u32>,
    /// The call that needs the throttle's permit before it is put to the batch.
    call_to_meter: Option<MeteredCall>,
    /// How many of the host's checkpoints we have set out to fetch.
    fetched: u32,
}

impl RemoteProgress {
    pub(super) fn new(spent: Usage, turns: u32) -> Self {
        Self {
            spent,
            turns,
            ..Self::default()
        }
    }

    pub(super) fn has_begun(&self) -> bool {
        self.beat.is_some()
    }

    /// Whether the order ends the attempt's workflow. Any other order is passed on to the host.
    pub(super) fn cancels_workflow(&self, order: &Order) -> bool {
        // The batch knows which kind of stop it asked for.
        matches!(order, Order::Cancel | Order::Interrupt) || *order == Order::WindDown && !self.has_begun()
    }

    #[must_use]
    pub(super) fn clear_obstacle(&mut self) -> Vec<Update> {
        self.obstacle.clear(self.beat.as_ref())
    }

    /// Whether the attempt's wait may be put down to a lack of workers, for which `unpolled` is the message. Trouble
    /// with the server is the better reason, so it stands.
    pub(super) fn may_blame_the_workers(&self, unpolled: &str) -> bool {
        !self.has_begun() && !self.obstacle.is_other_than(unpolled)
    }

    /// Takes in whether any worker polls the task queue. `unpolled` is the message for when none does.
    #[must_use]
    pub(super) fn on_polled(&mut self, is_polled: bool, unpolled: &str) -> Vec<Update> {
        if !self.may_blame_the_workers(unpolled) {
            Vec::new()
        } else if is_polled && self.is_offered {
            self.clear_obstacle()
        } else {
            self.obstacle.set(unpolled.to_owned()).into_iter().collect()
        }
    }

    /// Whether the host has sent a checkpoint since the last call. A fetch that fails is made up for by the next, or by
    /// the result.
    pub(super) fn take_new_checkpoint(&mut self) -> bool {
        let checkpoints = self.beat.as_ref().map_or(0, |beat| beat.checkpoints);
        let is_new = checkpoints > self.fetched;
        self.fetched = checkpoints;
        is_new
    }

    /// Takes in new entries of the workflow's history. Returns the updates for the batch, and the ending if there is
    /// one. Of several beats only the newest matters.
    #[must_use]
    pub(super) fn on_history(&mut self, entries: Vec<Entry>) -> (Vec<Update>, Option<Ending>) {
        let mut beats = Vec::new();
        let mut ended = None;
        for entry in entries {
            match entry {
                Entry::Offered => self.is_offered = true,
                Entry::CancelRequested => self.is_recalled = true,
                Entry::Signal(Signal::Beat(beat)) => beats.push(beat),
                Entry::Signal(Signal::GoAhead(call) | Signal::GiveUp(call)) => {
                    self.asked = self.asked.max(call);
                    self.answered = self.answered.max(call);
                }
                Entry::Signal(Signal::WindDown | Signal::Order(_)) => {}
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

    /// Takes in a beat, and returns what is new in it as updates for the batch.
    #[must_use]
    pub(super) fn on_beat(&mut self, beat: Beat) -> Vec<Update> {
        if self.beat.as_ref().is_some_and(|known| known.seq >= beat.seq) {
            return Vec::new();
        }
        let before = self.beat.take().unwrap_or_default();
        let mut updates = Vec::new();
        if (&before.host, &before.cwd) != (&beat.host, &beat.cwd) {
            updates.extend(self.obstacle.clear(Some(&beat)));
            updates.push(Update::Placed {
                host: beat.host.clone(),
                cwd: beat.cwd.clone(),
            });
        }
        let mut usage = beat.spent.since(self.spent);
        self.spent += usage;
        while self.turns < beat.turns || usage != Usage::default() {
            let turn = self.turns < beat.turns;
            self.turns += u32::from(turn);
            updates.push(Update::Spent {
                usage: std::mem::take(&mut usage),
                turn,
            });
        }
        if beat.headlines > before.headlines {
            updates.push(Update::Doing(beat.headline.clone()));
        }
        if beat.run_ended && !before.run_ended {
            updates.push(Update::RunEnded);
        }
        // The request for a go-ahead comes after the spending, so that the batch answers on the newest figures.
        if beat.asks > self.asked && !beat.run_ended {
            self.asked = beat.asks;
            self.call_to_meter = beat.calls.iter().find(|call| call.number == beat.asks).cloned();
            if self.call_to_meter.is_none() {
                updates.push(self.ask_the_batch(beat.asks));
            }
        }
        self.beat = Some(beat);
        updates
    }

    /// Notes that the call with this number waits for the batch's go-ahead, and gives the update that asks for it.
    pub(super) fn ask_the_batch(&mut self, call: u32) -> Update {
        self.unanswered.push_back(call);
        Update::MayCall
    }

    /// What the newest beat says of the attempt's latest model calls.
    pub(super) fn metered_calls(&self) -> &[MeteredCall] {
        self.beat.as_ref().map_or(&[], |beat| &beat.calls)
    }

    pub(super) fn take_call_to_meter(&mut self) -> Option<MeteredCall> {
        // A replayed history may have shown since that an earlier owner let the call go ahead.
        self.call_to_meter.take().filter(|call| call.number > self.answered)
    }

    /// The signal that lets the oldest waiting model call go ahead.
    pub(super) fn go_ahead(&mut self) -> Option<Signal> {
        self.unanswered.pop_front().map(Signal::GoAhead)
    }

    /// The moment until which to look for a result on the remote, or `None` if there can be none to take.
    pub(super) fn result_deadline(
        &self,
        ending: &Ending,
        is_unwanted: bool,
        host_timeout: Span,
        grace: Span,
        now: Instant,
    ) -> Option<Instant> {
        let is_handing_back = match ending {
            Ending::OtherProtocol(_) => return None,
            // No host will have it, so a remote that is down must not keep the batch from stopping.
            Ending::Returned if is_unwanted && !self.has_begun() => return None,
            Ending::Returned | Ending::Failed(_) => false,
            // The attempt's host is most likely alive, and finding out at this moment that it has to stop.
            Ending::Vanished => self.has_begun(),
            Ending::TimedOut(_) => self.has_begun() && self.obstacle.failed_within(host_timeout.0 + HANDING_BACK, now),
        };
        Some(if is_handing_back {
            now + grace.0 + HANDING_BACK
        } else {
            now
        })
    }

    /// The outcome of an attempt whose result did not come back. `has_checkpoint` says whether anything did.
    pub(super) fn without_result(&self, ending: &Ending, has_checkpoint: bool, host_timeout: Span) -> Outcome {
        let lost = |why| Outcome {
            conclusion: Conclusion::HostLost(why),
            ..Outcome::default()
        };
        let outcome = match (ending, self.beat.as_ref().map(|beat| &beat.host)) {
            (Ending::Failed(why), _) => Outcome::failed(FailureKind::LaunchError, why.clone(), true),
            (Ending::OtherProtocol(why), _) => lost(why.clone()),
            (Ending::TimedOut(_), Some(host)) if !self.is_recalled => lost(format!(
                "its host {host} was lost: no heartbeat came for temporal.hostTimeout ({host_timeout})"
            )),
            (Ending::Vanished, Some(host)) if !self.is_recalled => lost(format!(
                "its workflow was terminated, or Temporal no longer has it, while it ran on {host}"
            )),
            // The attempt was to stop anyway, or no host began it: each host is heard from before it starts anything.
            (Ending::Returned | Ending::TimedOut(_) | Ending::Vanished, _) => Outcome::default(),
        };
        Outcome {
            left_no_trace: !has_checkpoint,
            ..outcome
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::{model::Error, worker::Conclusion};

    /// After this many calls of 100 tokens, with the next one asked for.
    fn after(calls: u32) -> Beat {
        let mut spent = Usage::default();
        for _ in 0..calls {
            spent += Usage::total(100, 0.001);
        }
        Beat {
            seq: u64::from(calls) + 1,
            host: "one".into(),
            spent,
            turns: calls,
            asks: calls + 1,
            ..Beat::default()
        }
    }

    proptest! {
        #[test]
        fn beats_in_any_order_and_across_restarts_are_charged_once(heard in prop::collection::vec((0..30u32, any::<bool>()), 1..40)) {
            let mut progress = RemoteProgress::default();
            let mut spent = Usage::default();
            let mut turns = 0;
            for (calls, restart) in &heard {
                if *restart {
                    progress = RemoteProgress::new(spent, turns);
                }
                for update in progress.on_beat(after(*calls)) {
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
        let history = |last: Option<Signal>| {
            let signals = [Signal::Beat(after(0)), Signal::GoAhead(1), Signal::Beat(after(1))];
            signals.into_iter().chain(last).map(Entry::Signal).collect()
        };
        let mut progress = RemoteProgress::default();
        let (updates, _) = progress.on_history(history(None));
        assert!(
            matches!(
                updates[..],
                [Update::Placed { .. }, Update::Spent { .. }, Update::MayCall]
            ),
            "{updates:?}"
        );
        assert_eq!(
            [progress.go_ahead(), progress.go_ahead()],
            [Some(Signal::GoAhead(2)), None]
        );
        assert!(
            !RemoteProgress::default()
                .on_history(history(Some(Signal::GoAhead(2))))
                .0
                .contains(&Update::MayCall)
        );
    }

    fn begun() -> RemoteProgress {
        RemoteProgress {
            beat: Some(after(0)),
            ..RemoteProgress::default()
        }
    }

    #[test]
    fn winding_down_recalls_only_an_attempt_that_no_host_has_begun() {
        assert!(RemoteProgress::default().cancels_workflow(&Order::WindDown));
        assert!(!begun().cancels_workflow(&Order::WindDown));
        assert!(begun().cancels_workflow(&Order::Cancel));
    }

    #[test]
    fn the_lack_of_a_worker_is_told_until_a_host_begins_and_never_over_other_trouble() {
        let mut progress = RemoteProgress::default();
        assert_eq!(
            progress.on_polled(false, "no worker"),
            [Update::Held(Some("no worker".into()))]
        );
        assert!(progress.obstacle.set("no server".into()).is_some());
        assert_eq!(progress.on_polled(false, "no worker"), []);
        assert_eq!(progress.on_beat(after(0))[0], Update::Held(None));
        assert_eq!(progress.on_polled(false, "no worker"), []);
    }

    #[test]
    fn a_result_is_waited_for_only_from_a_host_that_is_likely_alive() {
        let minute = Span(Duration::from_secs(60));
        let now = Instant::now();
        let wait = |progress: &RemoteProgress, ending| {
            progress
                .result_deadline(&ending, true, minute, minute, now)
                .map(|until| (until - now).as_secs())
        };
        let mut progress = begun();
        assert_eq!(wait(&progress, Ending::Vanished), Some(75));
        assert_eq!(wait(&progress, Ending::TimedOut(None)), Some(0));
        let _ = progress.obstacle.on_failure(&Error::stopped(), 1, false, now);
        assert_eq!(wait(&progress, Ending::TimedOut(None)), Some(75));
        assert_eq!(wait(&progress, Ending::OtherProtocol(String::new())), None);
        assert_eq!(wait(&RemoteProgress::default(), Ending::Returned), None);
    }

    #[test]
    fn only_a_host_that_began_and_was_not_recalled_counts_as_lost() {
        let counts_as_lost = |beat: Option<Beat>, is_recalled| {
            let mut progress = RemoteProgress {
                is_recalled,
                ..RemoteProgress::default()
            };
            let (_, ending) = progress.on_history(vec![Entry::Ended(Ending::TimedOut(beat))]);
            let outcome = progress.without_result(&ending.unwrap(), false, Span(Duration::from_secs(60)));
            matches!(outcome.conclusion, Conclusion::HostLost(_))
        };
        assert!(counts_as_lost(Some(after(1)), false));
        assert!(!counts_as_lost(Some(after(1)), true));
        assert!(!counts_as_lost(None, false));
    }
}
