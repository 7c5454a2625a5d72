//! Decides which model call goes next, and when.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    time::Duration,
};

use super::{
    messages::{Answer, CallEnd, Caller, Lane, Ticket},
    window::Window,
};
use crate::model::{Moment, ThrottleStatus};

const SHORTEST_HOLD: Duration = Duration::from_millis(100);
const LATELY: Duration = Duration::from_secs(20);
const FIRST_BACKOFF: Duration = Duration::from_millis(500);
const LONGEST_BACKOFF: Duration = Duration::from_secs(8);
/// Jobs with fewer turns go first, so that all end at about the same time and the window stays full to the last. Each
/// turn counts as arriving this much later, up to a bound, so that no job starves behind a stream of new ones.
const TURN_HANDICAP: Duration = Duration::from_secs(2);
const MOST_HANDICAPS: u32 = 30;

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Decision {
    Answer(Ticket, Answer),
    Window { model: String, decision: ThrottleStatus },
}

pub(super) struct Meter {
    queues: BTreeMap<String, Queue>,
    /// Until when each provider gets no call.
    holds: HashMap<String, Moment>,
    /// When the latest call that each provider took was granted.
    passed: HashMap<String, Moment>,
    /// When each provider last refused a request at its first call.
    refused: HashMap<String, Moment>,
    tickets: HashMap<Ticket, Call>,
    decisions: Vec<Decision>,
    random: fastrand::Rng,
}

struct Call {
    model: String,
    place: Moment,
    failing_since: Option<Moment>,
    granted_at: Moment,
}

struct Queue {
    window: Window,
    waiting: BTreeSet<(Moment, Ticket)>,
    /// Since when calls have been held back with none succeeding.
    failing_since: Option<Moment>,
    /// Waves of rejections since the last success.
    waves: u32,
}

impl Queue {
    fn give_up_at(&self) -> Option<Moment> {
        Some(self.failing_since? + self.window.config.give_up_after.0).filter(|_| !self.waiting.is_empty())
    }

    fn decided(&self, model: &str, reason: String) -> Decision {
        Decision::Window { model: model.to_owned(), decision: ThrottleStatus { window: self.window.limit(), reason } }
    }
}

fn provider(model: &str) -> &str {
    model.split('/').next().unwrap_or(model)
}

impl Meter {
    pub(super) fn new(random: fastrand::Rng) -> Self {
        let (queues, holds, passed, refused, tickets, decisions) = Default::default();
        Self { queues, holds, passed, refused, tickets, decisions, random }
    }

    /// Where batches share a model, the bounds are those of the last one to start a job.
    pub(super) fn open(&mut self, lane: &Lane) {
        self.queue(lane).window.config = lane.config;
    }

    fn queue(&mut self, lane: &Lane) -> &mut Queue {
        let new =
            || Queue { window: Window::new(lane.config), waiting: BTreeSet::new(), failing_since: None, waves: 0 };
        self.queues.entry(lane.model.clone()).or_insert_with(new)
    }

    pub(super) fn ask(&mut self, ticket: Ticket, lane: Lane, Caller { turns, failing_since }: Caller, now: Moment) {
        let place = now + TURN_HANDICAP * turns.min(MOST_HANDICAPS);
        self.queue(&lane).waiting.insert((place, ticket));
        self.tickets.insert(ticket, Call { model: lane.model, place, failing_since, granted_at: now });
    }

    pub(super) fn admitted(&mut self, ticket: Ticket) {
        let Some(call) = self.tickets.get(&ticket) else { return };
        self.queues.get_mut(&call.model).into_iter().for_each(|queue| queue.window.admitted(ticket));
        // A request that fails inside its stream must not pass for one of the others.
        if call.failing_since.is_none() {
            self.note_passed(ticket);
        }
    }

    fn note_passed(&mut self, ticket: Ticket) {
        if let Some(call) = self.tickets.get(&ticket) {
            let passed = self.passed.entry(provider(&call.model).to_owned()).or_default();
            *passed = call.granted_at.max(*passed);
        }
    }

    /// The call ended, or its asker went away.
    pub(super) fn ended(&mut self, ticket: Ticket, end: CallEnd, now: Moment) {
        if end == CallEnd::Succeeded {
            self.note_passed(ticket);
        }
        let Some(Call { model, place, failing_since, granted_at }) = self.tickets.remove(&ticket) else { return };
        let Some(queue) = self.queues.get_mut(&model) else { return };
        queue.waiting.remove(&(place, ticket));
        // A request that fails again, though others have passed since and none has been refused of late, says nothing
        // about the provider.
        let [passed, refused] = [&self.passed, &self.refused].map(|times| times.get(provider(&model)).copied());
        let is_alone = |since| refused.is_none_or(|at| at <= since || now - at > LATELY);
        let is_its_own = failing_since.is_some_and(|since| passed > Some(since) && is_alone(since));
        if failing_since.is_none() && matches!(end, CallEnd::RateLimited(_)) {
            self.refused.insert(provider(&model).to_owned(), granted_at);
        }
        let end = if is_its_own && end != CallEnd::Succeeded { CallEnd::Neutral } else { end };
        let in_wave = queue.window.has_wave();
        if let Some(reason) = queue.window.ended(ticket, end, now) {
            self.decisions.push(queue.decided(&model, reason));
        }
        let hold = match end {
            CallEnd::Succeeded => {
                (queue.failing_since, queue.waves) = (None, 0);
                return;
            }
            CallEnd::RateLimited(Some(asked)) | CallEnd::Transient(Some(asked)) => asked.max(SHORTEST_HOLD),
            CallEnd::RateLimited(None) if !in_wave => {
                queue.waves += 1;
                (FIRST_BACKOFF * 2u32.pow(queue.waves.min(10) - 1))
                    .min(LONGEST_BACKOFF)
                    .mul_f64(0.5 + self.random.f64() / 2.0)
            }
            CallEnd::RateLimited(None) | CallEnd::Transient(None) | CallEnd::Neutral => return,
        };
        let until = self.holds.entry(provider(&model).to_owned()).or_default();
        if *until <= now {
            let reason = format!("holding every call to {} back for {:.1}s", provider(&model), hold.as_secs_f64());
            self.decisions.push(queue.decided(&model, reason));
        }
        *until = (now + hold).max(*until);
    }

    #[must_use]
    pub(super) fn decide(&mut self, now: Moment) -> Vec<Decision> {
        let mut decisions = std::mem::take(&mut self.decisions);
        for (model, queue) in &mut self.queues {
            let held = self.holds.get(provider(model)).is_some_and(|until| now < *until);
            if held && !queue.waiting.is_empty() {
                queue.failing_since.get_or_insert(now);
            }
            // Only a hold gives up: a call that can go now deserves its try.
            if held && queue.give_up_at().is_some_and(|at| at <= now) {
                decisions.extend(
                    std::mem::take(&mut queue.waiting)
                        .into_iter()
                        .map(|(_, ticket)| Decision::Answer(ticket, Answer::GaveUp)),
                );
                queue.failing_since = None;
            }
            if held {
                continue;
            }
            if let Some(reason) = queue.window.close_wave(now) {
                decisions.push(queue.decided(model, reason));
            }
            while !queue.waiting.is_empty() && queue.window.next_call() <= now {
                if queue.window.is_full() && queue.window.next_probe().is_some_and(|at| at <= now) {
                    let reason = queue.window.grow();
                    decisions.push(queue.decided(model, reason));
                }
                let Some((_, ticket)) = queue.waiting.first().copied().filter(|_| !queue.window.is_full()) else {
                    break;
                };
                queue.waiting.pop_first();
                queue.window.grant(ticket, now);
                self.tickets.entry(ticket).and_modify(|call| call.granted_at = now);
                decisions.push(Decision::Answer(ticket, Answer::Granted));
            }
        }
        decisions
    }

    /// The next moment at which `decide` may have something new to say.
    pub(super) fn deadline(&self, now: Moment) -> Option<Moment> {
        let busy = self.queues.iter().filter(|(_, queue)| !queue.waiting.is_empty() || queue.window.has_wave());
        let moments = busy.flat_map(|(model, queue)| {
            [
                self.holds.get(provider(model)).copied(),
                queue.give_up_at(),
                Some(queue.window.next_call()),
                queue.window.next_probe(),
            ]
        });
        moments.flatten().filter(|at| *at > now).min()
    }

    /// Whether one more child would soon have a call to make. Enough wait in line to fill the window twice over.
    pub(super) fn can_keep_busy(&self, model: &str, starting: usize) -> bool {
        self.queues.get(model).is_none_or(|queue| queue.waiting.len() + starting < 2 * queue.window.limit())
    }
}
