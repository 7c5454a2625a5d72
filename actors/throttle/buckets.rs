//! Follows a provider's limits on requests and tokens, so that a call waits until there is room for it.
//!
//! A response tells each bucket's level as of its own call. The calls since then are taken off by their estimates.

use std::{
    collections::{BTreeMap, VecDeque},
    time::Duration,
};

use super::messages::Ticket;
use crate::model::{Moment, RateLimitBucket, RateLimitKind, Weight};

/// Calls that leave within this time of each other may arrive in either order.
const OVERTAKING: Duration = Duration::from_millis(150);
/// The share of a configured limit that is available at first. A provider that does not report a level may not allow a
/// whole minute's worth.
const FIRST_BURST: f64 = 1.0 / 6.0;
/// How far one call moves the estimates towards what it really used.
const LEARNING: f64 = 0.3;
/// The longest wait, in seconds, for a limit that the provider reports. A longer one is a quota, which the batch
/// handles once the provider refuses a call.
const LONGEST_WAIT: f64 = 300.0;
/// The most tokens that one call is believed to have used. Believing a larger figure could hold every other call back
/// for years.
const LARGEST_CALL: f64 = 2e7;

/// One limit of a provider's, as a token bucket.
struct Bucket {
    /// The limit's size and refill rate, with its level at the moment `at`.
    gauge: RateLimitBucket,
    /// The number of the last call that the level includes.
    counted: u64,
    /// The moment for which the level holds.
    at: Moment,
}

/// What one call has taken from the buckets.
struct Taken {
    /// The call's number, in the order in which calls were granted.
    number: u64,
    /// The call's ticket, or `None` if it has ended or is another supervisor's.
    ticket: Option<Ticket>,
    at: Moment,
    /// The call's input tokens, as estimated from its size.
    by_size: f64,
    /// The tokens that the call is expected to use, or has used.
    weight: Weight,
    /// Whether the provider is known to have received the call.
    has_arrived: bool,
}

/// All the limits on one model, and the recent calls that count against them.
pub(super) struct Buckets {
    buckets: BTreeMap<RateLimitKind, Bucket>,
    /// The recent calls in order, beginning with the oldest that is still under way.
    taken: VecDeque<Taken>,
    /// How many calls there have been.
    count: u64,
    /// How many tokens the provider counts for each that we estimate from a request's size.
    scale: f64,
    /// A call's usual number of output tokens.
    output: f64,
}

impl Bucket {
    /// Takes a call off the level, unless the level already includes it.
    fn take(&mut self, call: &Taken) {
        if call.number > self.counted {
            self.gauge.level = self.level_at(call.at) - self.gauge.kind.takes(call.weight);
            self.counted = call.number;
            self.at = self.at.max(call.at);
        }
    }

    fn level_at(&self, now: Moment) -> f64 {
        (self.gauge.level + self.gauge.per_second * (now - self.at).as_secs_f64()).min(self.gauge.size)
    }
}

impl Buckets {
    pub(super) fn new() -> Self {
        Self {
            buckets: BTreeMap::new(),
            taken: VecDeque::new(),
            count: 0,
            scale: 1.0,
            output: 0.0,
        }
    }

    /// Sets, changes or removes the limit on tokens that the settings give.
    pub(super) fn configure(&mut self, tokens_per_minute: Option<f64>, now: Moment) {
        let kind = RateLimitKind::Configured;
        let Some(size) = tokens_per_minute else {
            self.buckets.remove(&kind);
            return;
        };
        let is_unchanged = self.buckets.get(&kind).is_some_and(|bucket| bucket.gauge.size == size);
        if !is_unchanged {
            let gauge = RateLimitBucket {
                kind,
                size,
                level: size * FIRST_BURST,
                per_second: size / 60.0,
            };
            self.buckets.insert(
                kind,
                Bucket {
                    gauge,
                    counted: self.count,
                    at: now,
                },
            );
        }
    }

    /// The tokens that a call is expected to use, given the estimate that was made from its size.
    pub(super) fn weigh(&self, by_size: f64) -> Weight {
        Weight {
            input: by_size * self.scale,
            output: self.output,
        }
    }

    /// The moment at which every bucket has room for all of these calls. If they need more than a bucket holds, they
    /// wait for it to be full.
    pub(super) fn room_at(&self, calls: &[Weight]) -> Moment {
        let room_at = |bucket: &Bucket| {
            let mut bucket = Bucket { ..*bucket };
            for call in self.taken.iter() {
                bucket.take(call);
            }
            let RateLimitBucket {
                kind,
                size,
                level,
                per_second,
            } = bucket.gauge;
            let needed: f64 = calls.iter().map(|call| kind.takes(*call)).sum();
            let wait = (needed.min(size) - level) / per_second;
            (wait > 0.0 && (wait < LONGEST_WAIT || kind == RateLimitKind::Configured))
                .then(|| bucket.at + Duration::try_from_secs_f64(wait).unwrap_or(Duration::MAX))
        };
        self.buckets.values().filter_map(room_at).max().unwrap_or_default()
    }

    /// Records a call that has been granted, and returns its expected weight.
    pub(super) fn take(&mut self, ticket: Ticket, by_size: f64, now: Moment) -> Weight {
        let weight = self.weigh(by_size);
        self.count += 1;
        self.taken.push_back(Taken {
            number: self.count,
            ticket: Some(ticket),
            at: now,
            by_size,
            weight,
            has_arrived: false,
        });
        weight
    }

    /// Counts a call that another supervisor has made against the buckets.
    pub(super) fn taken_by_a_peer(&mut self, weight: Weight, at: Moment) {
        self.count += 1;
        self.taken.push_back(Taken {
            number: self.count,
            ticket: None,
            at,
            by_size: 0.0,
            weight,
            has_arrived: true,
        });
        self.fold();
    }

    /// Takes in the levels that a call's response reported. Returns the limits that are new or have changed.
    pub(super) fn read(&mut self, ticket: Ticket, gauges: &[RateLimitBucket]) -> Vec<RateLimitBucket> {
        let Some(call) = self.call(ticket) else {
            return Vec::new();
        };
        call.has_arrived = true;
        let counted = call.number;
        let at = call.at;
        let is_overtaken = |other: &&Taken| other.number < counted && !other.has_arrived && at - other.at < OVERTAKING;
        let is_new = |gauge: &&RateLimitBucket| {
            self.buckets
                .get(&gauge.kind)
                .is_none_or(|known| known.gauge.size != gauge.size)
        };
        let new = gauges.iter().filter(is_new).copied().collect();
        for gauge in gauges {
            if self
                .buckets
                .get(&gauge.kind)
                .is_none_or(|known| known.counted < counted)
            {
                let unseen: f64 = self
                    .taken
                    .iter()
                    .filter(is_overtaken)
                    .map(|other| gauge.kind.takes(other.weight))
                    .sum();
                self.buckets.insert(
                    gauge.kind,
                    Bucket {
                        gauge: RateLimitBucket {
                            level: gauge.level - unseen,
                            ..*gauge
                        },
                        counted,
                        at,
                    },
                );
            }
        }
        new
    }

    /// Replaces a call's estimate with the tokens that it really used, and learns from the difference.
    pub(super) fn used(&mut self, ticket: Ticket, weight: Weight) {
        if weight.input + weight.output > LARGEST_CALL {
            return;
        }
        let Some(call) = self.call(ticket) else { return };
        let by_size = call.by_size;
        let number = call.number;
        let expected = std::mem::replace(&mut call.weight, weight);
        // A level that was read as the call's response began does not include its output.
        for bucket in self.buckets.values_mut().filter(|bucket| bucket.counted == number) {
            bucket.gauge.level -=
                bucket.gauge.kind.takes(Weight { input: 0.0, ..weight }) - bucket.gauge.kind.takes(Weight::default());
        }
        // The size of a small call says little about the scale.
        if expected.input > 1000.0 {
            self.scale += LEARNING * ((weight.input / by_size).clamp(0.25, 4.0) - self.scale);
        }
        self.output += LEARNING * (weight.output - self.output);
    }

    /// Notes the end of a call. A refused call took nothing, but shows that the configured bucket is empty.
    pub(super) fn ended(&mut self, ticket: Ticket, was_refused: bool, now: Moment) {
        if was_refused {
            self.taken.retain(|call| call.ticket != Some(ticket));
        }
        if let Some(call) = self.call(ticket) {
            call.ticket = None;
            call.has_arrived = true;
        }
        if was_refused && let Some(bucket) = self.buckets.get_mut(&RateLimitKind::Configured) {
            bucket.gauge.level = bucket.level_at(now).min(0.0);
            bucket.at = now;
        }
        self.fold();
    }

    fn call(&mut self, ticket: Ticket) -> Option<&mut Taken> {
        self.taken.iter_mut().find(|call| call.ticket == Some(ticket))
    }

    /// Folds the calls before the oldest one under way into the buckets' levels, since nothing more will be heard of
    /// them.
    fn fold(&mut self) {
        while let Some(call) = self.taken.pop_front_if(|call| call.ticket.is_none()) {
            for bucket in self.buckets.values_mut() {
                bucket.take(&call);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(seconds: f64) -> Moment {
        Moment::default() + Duration::from_secs_f64(seconds)
    }

    fn input(tokens: f64) -> Weight {
        Weight {
            input: tokens,
            output: 0.0,
        }
    }

    fn level(level: f64) -> [RateLimitBucket; 1] {
        [RateLimitBucket {
            kind: RateLimitKind::InputTokens,
            size: 60_000.0,
            level,
            per_second: 1000.0,
        }]
    }

    #[test]
    fn calls_since_a_reading_are_taken_off_it_and_an_older_reading_is_ignored() {
        let mut buckets = Buckets::new();
        for ticket in 0..3 {
            buckets.take(ticket, 4000.0, at(ticket as f64));
        }
        assert_eq!(buckets.room_at(&[input(1e9)]), at(0.0));
        assert_eq!(buckets.read(1, &level(5000.0)).len(), 1);
        assert_eq!(buckets.read(0, &level(60_000.0)), []);
        assert_eq!(
            [5000.0, 1e9].map(|tokens| buckets.room_at(&[input(tokens)])),
            [at(5.0), at(60.0)]
        );
        buckets.ended(2, true, at(2.5));
        assert_eq!(buckets.room_at(&[input(5000.0)]), at(0.0));
    }

    #[test]
    fn a_call_that_reports_more_than_any_model_takes_counts_by_its_estimate() {
        let mut buckets = Buckets::new();
        buckets.configure(Some(60_000.0), at(0.0));
        buckets.take(0, 12_000.0, at(0.0));
        buckets.used(
            0,
            Weight {
                input: 1e12,
                output: 1e12,
            },
        );
        buckets.ended(0, false, at(1.0));
        assert_eq!(
            (buckets.room_at(&[input(1000.0)]), buckets.weigh(1000.0)),
            (at(3.0), input(1000.0))
        );
    }

    #[test]
    fn a_configured_limit_counts_what_was_really_used_and_the_estimate_learns() {
        let mut buckets = Buckets::new();
        buckets.configure(Some(60_000.0), at(0.0));
        buckets.take(0, 6000.0, at(0.0));
        buckets.used(0, input(12_000.0));
        buckets.ended(0, false, at(1.0));
        assert_eq!(
            (buckets.room_at(&[input(1000.0)]), buckets.weigh(1000.0)),
            (at(3.0), input(1300.0))
        );
    }
}
