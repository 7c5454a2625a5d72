//! Decides which model call goes next, and when.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    time::Duration,
};

use super::{
    buckets::Buckets,
    messages::{Answer, CallEnd, Caller, Lane, Reading, Ticket},
    outage::OutageGuard,
    peers::{Others, Own},
    window::Window,
};
use crate::model::{Moment, RateLimitBucket, RateLimitKind, ThrottleStatus, Weight};

/// The least time for which a provider gets no call once it has asked for a wait.
const SHORTEST_HOLD: Duration = Duration::from_millis(100);
/// How long a provider's refusal of another request counts as recent.
const RECENT_REFUSAL: Duration = Duration::from_secs(20);
/// The hold after a refusal that names no wait. It doubles with each wave of refusals, up to `LONGEST_BACKOFF`.
const FIRST_BACKOFF: Duration = Duration::from_millis(500);
const LONGEST_BACKOFF: Duration = Duration::from_secs(8);
/// Jobs with fewer turns go first, so that all end at about the same time and the window stays full to the last. Each
/// turn counts as arriving this much later, up to a bound, so that no job starves behind a stream of new ones.
const TURN_HANDICAP: Duration = Duration::from_secs(2);
/// The most turns that count against a job's place in line.
const MOST_HANDICAPS: u32 = 30;

/// What the meter has decided: the answer to a call, or a change that the batches are to hear of.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Decision {
    Answer(Ticket, Answer),
    Window {
        model: String,
        decision: ThrottleStatus,
    },
    /// One more call has failed while this model looks as if it were down.
    KeepsFailing(String),
}

/// The state of all model calls: a queue for each model, and what is known of each provider.
pub(super) struct Meter {
    queues: BTreeMap<String, Queue>,
    /// The moment until which each provider gets no call.
    holds: HashMap<String, Moment>,
    /// When the latest call that each provider took was granted.
    last_accepted: HashMap<String, Moment>,
    /// When each provider last refused a request at its first call.
    last_refused: HashMap<String, Moment>,
    /// Every call that waits or is in flight.
    tickets: HashMap<Ticket, Call>,
    /// The decisions that the next `decide` hands over.
    decisions: Vec<Decision>,
    random: fastrand::Rng,
}

/// A call that waits or is in flight.
struct Call {
    model: String,
    /// The call's place in line. An earlier one goes first.
    place: Moment,
    /// When this same request first failed, if it has failed before.
    failing_since: Option<Moment>,
    granted_at: Moment,
    /// The call's input tokens, estimated from its size.
    tokens: f64,
}

/// The calls to one model, and the limits that they wait for.
struct Queue {
    window: Window,
    buckets: Buckets,
    outage: OutageGuard,
    /// The next call of each other supervisor that waits, with its place in line.
    peers: Vec<(Moment, Weight)>,
    /// The weights of the calls that have been granted since the other supervisors were last told.
    newly_granted: Vec<Weight>,
    /// The calls in line, ordered by their places.
    waiting: BTreeSet<(Moment, Ticket)>,
    /// Since when calls have been held back with none succeeding.
    failing_since: Option<Moment>,
    /// How many waves of rejections there have been since the last success.
    waves: u32,
}

impl Queue {
    /// The earliest that pacing and the buckets let the first call in line go. The peers' calls that are ahead of it
    /// count too.
    fn next_call(&self, calls: &HashMap<Ticket, Call>) -> Moment {
        let mut weights: Vec<Weight> = self.peers_ahead().collect();
        if let Some((_, ticket)) = self.waiting.first()
            && let Some(call) = calls.get(ticket)
        {
            weights.push(self.buckets.weigh(call.tokens));
        }
        let paced = self.window.next_call().max(self.outage.next_call());
        paced.max(self.buckets.room_at(&weights))
    }

    /// The weights of the peers' waiting calls that are ahead of our first.
    fn peers_ahead(&self) -> impl Iterator<Item = Weight> {
        let own = self.waiting.first().map(|(place, _)| *place);
        self.peers
            .iter()
            .filter(move |(place, _)| Some(*place) < own)
            .map(|(_, weight)| *weight)
    }

    /// When the calls in line are given up, if none succeeds before.
    fn give_up_at(&self) -> Option<Moment> {
        if self.waiting.is_empty() {
            return None;
        }
        Some(self.failing_since? + self.window.config.give_up_after.0)
    }

    /// The news of the window's present size, with the reason for it.
    fn decided(&self, model: &str, reason: String) -> Decision {
        Decision::Window {
            model: model.to_owned(),
            decision: ThrottleStatus::new(self.window.limit(), reason),
        }
    }
}

/// A limit of a provider's, in words for people.
fn describe_limit(gauge: RateLimitBucket) -> String {
    let unit = if gauge.kind == RateLimitKind::Requests {
        "requests"
    } else {
        "tokens"
    };
    format!("{:.0} {unit} a minute", gauge.per_second * 60.0)
}

/// The provider in a model's name, which is `provider/id`.
fn provider(model: &str) -> &str {
    model.split('/').next().unwrap_or(model)
}

impl Meter {
    pub(super) fn new(random: fastrand::Rng) -> Self {
        Self {
            queues: BTreeMap::new(),
            holds: HashMap::new(),
            last_accepted: HashMap::new(),
            last_refused: HashMap::new(),
            tickets: HashMap::new(),
            decisions: Vec::new(),
            random,
        }
    }

    /// Makes the lane's queue, or updates its settings. Where batches share a model, the settings are those of the last
    /// one to start a job.
    pub(super) fn open(&mut self, lane: &Lane) {
        self.queue(lane).window.config = lane.config;
    }

    fn queue(&mut self, lane: &Lane) -> &mut Queue {
        let new = || Queue {
            window: Window::new(lane.config),
            buckets: Buckets::new(),
            outage: OutageGuard::default(),
            peers: Vec::new(),
            newly_granted: Vec::new(),
            waiting: BTreeSet::new(),
            failing_since: None,
            waves: 0,
        };
        self.queues.entry(lane.model.clone()).or_insert_with(new)
    }

    /// Puts a call in line.
    pub(super) fn ask(&mut self, ticket: Ticket, lane: Lane, caller: Caller, now: Moment) {
        let Caller {
            turns,
            failing_since,
            tokens,
            ..
        } = caller;
        let place = now + TURN_HANDICAP * turns.min(MOST_HANDICAPS);
        let queue = self.queue(&lane);
        queue.waiting.insert((place, ticket));
        queue.buckets.configure(
            queue.window.config.tokens_per_minute.map(|limit| limit.get() as f64),
            now,
        );
        self.tickets.insert(
            ticket,
            Call {
                model: lane.model,
                place,
                failing_since,
                granted_at: now,
                tokens,
            },
        );
    }

    /// Notes that the provider has taken a call.
    pub(super) fn admitted(&mut self, ticket: Ticket) {
        let Some(call) = self.tickets.get(&ticket) else { return };
        if let Some(queue) = self.queues.get_mut(&call.model) {
            queue.window.admitted(ticket);
        }
        // A request that has failed before may fail again inside its stream, so it only counts as passed once it has
        // succeeded.
        if call.failing_since.is_none() {
            self.note_accepted(ticket);
        }
    }

    /// Takes in what a call has shown of the provider's limits.
    pub(super) fn read(&mut self, ticket: Ticket, reading: &Reading) {
        let Some(Call { model, .. }) = self.tickets.get(&ticket) else {
            return;
        };
        let Some(queue) = self.queues.get_mut(model) else {
            return;
        };
        match reading {
            Reading::Used(weight) => queue.buckets.used(ticket, *weight),
            Reading::Gauges(gauges) => {
                let new_limits = queue.buckets.read(ticket, gauges);
                if !new_limits.is_empty() {
                    let limits: Vec<_> = new_limits.into_iter().map(describe_limit).collect();
                    let reason = format!("the provider allows {}", limits.join(", "));
                    self.decisions.push(queue.decided(model, reason));
                }
            }
        }
    }

    /// Takes in how the other supervisors stand with the model.
    pub(super) fn hear(&mut self, model: &str, others: Others, now: Moment) {
        let Some(queue) = self.queues.get_mut(model) else {
            return;
        };
        queue.window.peers_in_flight = others.flying;
        queue.peers = others.waiting;
        if let Some(limit) = others.limit {
            queue.window.adopt(limit, now);
        }
        for (at, weight) in others.taken {
            queue.window.note_call(at);
            queue.buckets.taken_by_a_peer(weight, at);
        }
        let until = self.holds.entry(provider(model).to_owned()).or_default();
        *until = others.held_until.max(*until);
    }

    /// What the other supervisors are to know of this one's calls to the model.
    pub(super) fn own(&mut self, model: &str) -> Own {
        let Some(queue) = self.queues.get_mut(model) else {
            return Own::default();
        };
        let first = queue
            .waiting
            .first()
            .and_then(|(place, ticket)| Some((*place, self.tickets.get(ticket)?.tokens)));
        Own {
            flying: queue.window.in_flight(),
            waiting: first.map(|(place, tokens)| (place, queue.buckets.weigh(tokens))),
            limit: queue.window.limit(),
            held_until: self.holds.get(provider(model)).copied().unwrap_or_default(),
            taken: std::mem::take(&mut queue.newly_granted),
        }
    }

    fn note_accepted(&mut self, ticket: Ticket) {
        if let Some(call) = self.tickets.get(&ticket) {
            let passed = self.last_accepted.entry(provider(&call.model).to_owned()).or_default();
            *passed = call.granted_at.max(*passed);
        }
    }

    /// Whether a call's failure is the request's own, and says nothing about the provider. It is if the request has
    /// failed before, and others have been accepted since. A rate limit is not its own if others have met one of late.
    fn fails_by_itself(&self, call: &Call, end: CallEnd, now: Moment) -> bool {
        let Some(failing_since) = call.failing_since else {
            return false;
        };
        let last_accepted = self.last_accepted.get(provider(&call.model));
        let last_refused = self.last_refused.get(provider(&call.model));
        let others_were_accepted = last_accepted.is_some_and(|at| *at > failing_since);
        let others_were_refused = last_refused.is_some_and(|at| *at > failing_since && now - *at <= RECENT_REFUSAL);
        let is_a_shared_limit = others_were_refused && matches!(end, CallEnd::RateLimited(_));
        others_were_accepted && !is_a_shared_limit
    }

    /// Notes that a call has ended, or that its asker went away. A refusal may cut the window and hold the provider's
    /// calls back.
    pub(super) fn ended(&mut self, ticket: Ticket, end: CallEnd, now: Moment) {
        if end == CallEnd::Succeeded {
            self.note_accepted(ticket);
        }
        let Some(call) = self.tickets.remove(&ticket) else {
            return;
        };
        let fails_by_itself = self.fails_by_itself(&call, end, now);
        let Call {
            model,
            place,
            failing_since,
            granted_at,
            ..
        } = call;
        let Some(queue) = self.queues.get_mut(&model) else {
            return;
        };
        queue.waiting.remove(&(place, ticket));
        queue.buckets.ended(ticket, matches!(end, CallEnd::RateLimited(_)), now);

        if failing_since.is_none() && matches!(end, CallEnd::RateLimited(_)) {
            self.last_refused.insert(provider(&model).to_owned(), granted_at);
        }
        let end = if fails_by_itself && end != CallEnd::Succeeded {
            CallEnd::Neutral
        } else {
            end
        };
        if let CallEnd::RateLimited(wait) = end
            && let Some(reason) = queue.window.probe_failed(ticket, wait.unwrap_or_default(), now)
        {
            self.decisions.push(queue.decided(&model, reason));
            return;
        }
        let in_wave = queue.window.has_wave();
        if let Some(reason) = queue.window.ended(ticket, end, now) {
            self.decisions.push(queue.decided(&model, reason));
        }
        if matches!(end, CallEnd::Transient(_)) && queue.outage.note_failure(self.random.f64(), now) {
            self.decisions.push(Decision::KeepsFailing(model.clone()));
        }
        if end == CallEnd::Succeeded
            && queue.outage.note_success(granted_at)
            && let Some(reason) = queue.window.restore_after_outage(now)
        {
            self.decisions.push(queue.decided(&model, reason));
        }
        // What is left is to decide for how long the provider gets no call.
        let hold = match end {
            CallEnd::Succeeded => {
                queue.failing_since = None;
                queue.waves = 0;
                return;
            }
            CallEnd::RateLimited(Some(asked)) | CallEnd::Transient(Some(asked)) => asked.max(SHORTEST_HOLD),
            CallEnd::RateLimited(None) if !in_wave => {
                queue.waves += 1;
                let backoff = (FIRST_BACKOFF * 2u32.pow(queue.waves.min(10) - 1)).min(LONGEST_BACKOFF);
                let jitter = 0.5 + self.random.f64() / 2.0;
                backoff.mul_f64(jitter)
            }
            CallEnd::RateLimited(None) | CallEnd::Transient(None) | CallEnd::Neutral => return,
        };
        let until = self.holds.entry(provider(&model).to_owned()).or_default();
        if *until <= now {
            let reason = format!(
                "holding every call to {} back for {:.1}s",
                provider(&model),
                hold.as_secs_f64()
            );
            self.decisions.push(queue.decided(&model, reason));
        }
        *until = (now + hold).max(*until);
    }

    /// Grants each call that may go now, and gives up on those that have been held back for too long.
    #[must_use]
    pub(super) fn decide(&mut self, now: Moment) -> Vec<Decision> {
        let mut decisions = std::mem::take(&mut self.decisions);
        for (model, queue) in &mut self.queues {
            let held = self.holds.get(provider(model)).is_some_and(|until| now < *until);
            if held {
                if !queue.waiting.is_empty() {
                    queue.failing_since.get_or_insert(now);
                }
                // Calls are only given up during a hold: one that can go now deserves its try.
                if queue.give_up_at().is_some_and(|at| at <= now) {
                    for (_, ticket) in std::mem::take(&mut queue.waiting) {
                        decisions.push(Decision::Answer(ticket, Answer::GaveUp));
                    }
                    queue.failing_since = None;
                }
                continue;
            }
            if let Some(reason) = queue.window.close_wave(now) {
                decisions.push(queue.decided(model, reason));
            }
            // Only the first call in line is looked at, so small calls do not overtake a large one.
            while !queue.waiting.is_empty() && queue.next_call(&self.tickets) <= now {
                if queue.window.is_full() && queue.window.next_probe().is_some_and(|at| at <= now) {
                    let reason = queue.window.grow();
                    decisions.push(queue.decided(model, reason));
                }
                if queue.window.room() <= queue.peers_ahead().count() {
                    break;
                }
                let Some((_, ticket)) = queue.waiting.pop_first() else {
                    break;
                };
                queue.window.grant(ticket, now);
                if let Some(call) = self.tickets.get_mut(&ticket) {
                    call.granted_at = now;
                    let weight = queue.buckets.take(ticket, call.tokens, now);
                    if queue.window.config.shared {
                        queue.newly_granted.push(weight);
                    }
                }
                decisions.push(Decision::Answer(ticket, Answer::Granted));
            }
        }
        decisions
    }

    /// The next moment at which `decide` may have something new to say.
    pub(super) fn deadline(&self, now: Moment) -> Option<Moment> {
        let busy = self
            .queues
            .iter()
            .filter(|(_, queue)| !queue.waiting.is_empty() || queue.window.has_wave());
        let moments = busy.flat_map(|(model, queue)| {
            [
                self.holds.get(provider(model)).copied(),
                queue.give_up_at(),
                Some(queue.next_call(&self.tickets)),
                queue.window.next_probe(),
            ]
        });
        moments.flatten().filter(|at| *at > now).min()
    }

    /// Whether one more child would soon get to make a call. It would not if the calls in line and the children that
    /// are starting already fill the window twice over.
    pub(super) fn can_keep_busy(&self, model: &str, starting: usize) -> bool {
        self.queues
            .get(model)
            .is_none_or(|queue| queue.waiting.len() + starting < 2 * queue.window.limit())
    }
}
