//! Decides how many calls to one model may be in flight. That number is the window.
//!
//! A rejection says more than a lost packet does. The provider took the calls that it did not reject, so the window
//! is cut to exactly that many, and not by half. From there it probes upward: seldom while probes fail, and faster
//! and faster while they succeed.

use std::{
    collections::{HashMap, VecDeque},
    time::Duration,
};

use super::messages::{CallEnd, Ticket};
use crate::model::{Moment, ThrottleConfig};

const FIRST_LIMIT: usize = 4;
/// The least and the most time between probes, as multiples of the hold that a failed probe costs.
const PROBE_GAP_IN_HOLDS: (u32, u32) = (2, 8);
const MOST_PROBE_ROUNDS: usize = 4;
const SHORTEST_HOLD_FOR_PROBES: Duration = Duration::from_secs(1);

/// The limit on one model's calls in flight, and what has been learned about it.
pub(super) struct Window {
    pub config: ThrottleConfig,
    limit: usize,
    /// The limit before it last grew, until the provider has shown what it makes of that.
    probing_from: Option<usize>,
    /// The number of calls at once that the provider has taken for a whole window. One call beyond that proves less,
    /// since it may have come just as another ended.
    sustained: usize,
    /// How many calls have filled the window and succeeded since it last changed.
    fillings: usize,
    /// The calls that other supervisors have in flight.
    pub others: usize,
    flying: HashMap<Ticket, Call>,
    /// How many times the window has been cut. The failure of a call from before the last cut is ignored.
    generation: u64,
    wave: Option<Wave>,
    /// Whether the provider has taken a call that filled the window.
    proven: bool,
    /// The limit as the last cut left it, when that was, and the calls that have succeeded since.
    cut: Cut,
    probe_gap: Duration,
    /// How many windows of calls must succeed before the next probe. When calls are slow, this delays it more than
    /// `probe_gap` does.
    probe_rounds: usize,
    /// The least time between calls, for a provider that rejects them even one at a time.
    pace: Duration,
    last_call: Option<Moment>,
    /// Whether each of the latest calls failed with a transient error.
    recent: VecDeque<bool>,
    /// The limit before transient errors began to halve it, unless it has grown or met a rate limit since.
    limit_before_errors: Option<usize>,
}

struct Call {
    generation: u64,
    filled_the_window: bool,
    /// If the call is a probe, the number of calls at once that the provider is known to take. A probe tests whether it
    /// takes more.
    probes: Option<usize>,
    /// The most calls that were in flight during its life.
    peak: usize,
}

/// Rejections that came together. They are counted until the hold ends, and then cut the window once.
struct Wave {
    peak: usize,
    rejected: usize,
    began: Moment,
}

#[derive(Default)]
struct Cut {
    limit: usize,
    at: Moment,
    successes: usize,
}

impl Window {
    pub(super) fn new(config: ThrottleConfig) -> Self {
        let mut window = Self {
            config,
            limit: 0,
            probing_from: None,
            sustained: 0,
            fillings: 0,
            others: 0,
            flying: HashMap::new(),
            generation: 0,
            wave: None,
            proven: false,
            cut: Cut::default(),
            probe_gap: Duration::ZERO,
            probe_rounds: 1,
            pace: Duration::ZERO,
            last_call: None,
            recent: VecDeque::new(),
            limit_before_errors: None,
        };
        window.resize(FIRST_LIMIT);
        window
    }

    pub(super) fn limit(&self) -> usize {
        self.limit.clamp(
            self.config.min_concurrency.get(),
            self.config.max_concurrency.map_or(usize::MAX, usize::from),
        )
    }

    pub(super) fn is_full(&self) -> bool {
        self.room() == 0
    }

    pub(super) fn room(&self) -> usize {
        self.limit().saturating_sub(self.flying.len() + self.others)
    }

    pub(super) fn flying(&self) -> usize {
        self.flying.len()
    }

    pub(super) fn note_call(&mut self, at: Moment) {
        self.last_call = self.last_call.max(Some(at));
    }

    /// Takes over the limit that another supervisor has found.
    pub(super) fn adopt(&mut self, limit: usize, now: Moment) {
        if limit < self.limit() {
            self.probe_gap = self.probe_gap.max(SHORTEST_HOLD_FOR_PROBES * PROBE_GAP_IN_HOLDS.0);
            self.cut_to(limit, now);
        } else if limit > self.limit() {
            self.resize(limit);
        }
    }

    /// Handles a refused call if it was a probe: the window goes back, and the other calls need not wait. Returns the
    /// reason to report, or `None` if the call is not handled as a probe.
    pub(super) fn probe_failed(&mut self, ticket: Ticket, wait: Duration, now: Moment) -> Option<String> {
        let known = self.flying.get(&ticket)?.probes.filter(|_| self.wave.is_none())?;
        if self.flying.remove(&ticket)?.generation == self.generation {
            let hold = wait.max(SHORTEST_HOLD_FOR_PROBES);
            self.probe_rounds = (self.probe_rounds * 2).min(MOST_PROBE_ROUNDS);
            self.probe_gap = (self.probe_gap * 2).clamp(hold * PROBE_GAP_IN_HOLDS.0, hold * PROBE_GAP_IN_HOLDS.1);
            // If `known` was luck too, that costs one more call and no hold.
            let sustained = self.sustained.clamp(known.saturating_sub(1), known);
            self.cut_to(known, now);
            self.sustained = sustained;
        }
        Some(format!(
            "rate limited: the provider takes no more than {known} calls at once"
        ))
    }

    pub(super) fn has_wave(&self) -> bool {
        self.wave.is_some()
    }

    /// The earliest that pacing lets the next call go.
    pub(super) fn next_call(&self) -> Moment {
        let asked = self
            .config
            .requests_per_minute
            .map_or(Duration::ZERO, |rate| Duration::from_secs_f64(60.0 / rate));
        self.last_call
            .map_or(Moment::default(), |last| last + asked.max(self.pace))
    }

    /// When a full window may try to grow.
    pub(super) fn next_probe(&self) -> Option<Moment> {
        let has_room = self.config.max_concurrency.is_none_or(|max| self.limit() < max.get());
        (self.proven && has_room && self.cut.successes >= self.cut.limit * self.probe_rounds)
            .then(|| self.cut.at + self.probe_gap)
    }

    /// Widens the window, and returns the reason to report.
    pub(super) fn grow(&mut self) -> String {
        let before = self.limit();
        let grown = self.limit().saturating_sub(self.cut.limit);
        self.resize(before + (grown / 2).max(1));
        self.probing_from = Some(before);
        self.limit_before_errors = None;
        format!("the provider took {before} calls at once, and more are waiting")
    }

    /// Records a call as in flight, and works out whether it is a probe.
    pub(super) fn grant(&mut self, ticket: Ticket, now: Moment) {
        let count = self.flying.len() + self.others + 1;
        let known = self
            .probing_from
            .filter(|before| count > *before && !self.proven)
            .unwrap_or(count - 1);
        let probes = (self.generation > 0 && self.pace.is_zero() && count > self.sustained).then_some(known);
        self.flying.insert(
            ticket,
            Call {
                generation: self.generation,
                filled_the_window: count >= self.limit(),
                probes,
                peak: 0,
            },
        );
        for call in self.flying.values_mut() {
            call.peak = call.peak.max(count);
        }
        self.last_call = Some(now);
    }

    /// Notes that the provider has taken a call.
    pub(super) fn admitted(&mut self, ticket: Ticket) {
        self.proven |= self.flying.get(&ticket).is_some_and(|call| call.filled_the_window);
    }

    /// Records how a call ended. Returns the reason if that cut the window.
    pub(super) fn ended(&mut self, ticket: Ticket, end: CallEnd, now: Moment) -> Option<String> {
        if end == CallEnd::Succeeded {
            self.admitted(ticket);
            self.cut.successes += 1;
            self.fillings += usize::from(self.flying.get(&ticket).is_some_and(|call| call.filled_the_window));
            if self.fillings >= self.limit() {
                self.sustained = self.limit();
            }
            // Each success shortens the gap between calls: slowly at first, so that a good pace lasts, and then
            // quickly, in case the limit is gone.
            self.pace = self
                .pace
                .mul_f64((1.0 - 0.001 * (self.cut.successes as f64).powi(2)).max(0.5));
        }
        let call = self
            .flying
            .remove(&ticket)
            .filter(|call| call.generation == self.generation)?;
        match end {
            CallEnd::RateLimited(_) => {
                let wave = self.wave.get_or_insert(Wave {
                    peak: 0,
                    rejected: 0,
                    began: now,
                });
                wave.peak = wave.peak.max(call.peak);
                wave.rejected += 1;
                None
            }
            CallEnd::Succeeded | CallEnd::Transient(_) => self.sample(end != CallEnd::Succeeded, now),
            CallEnd::Neutral => None,
        }
    }

    /// Records whether a call failed with a transient error, and halves the window if too many have. Returns the reason
    /// for a cut.
    fn sample(&mut self, failed: bool, now: Moment) -> Option<String> {
        let size = self.config.window_size.get();
        self.recent.push_back(failed);
        self.recent.drain(..self.recent.len().saturating_sub(size));
        let failures = self.recent.iter().filter(|failed| **failed).count();
        if !failed || (failures as f64 / size as f64) < self.config.transient_failure_threshold {
            return None;
        }
        self.probe_gap = SHORTEST_HOLD_FOR_PROBES * PROBE_GAP_IN_HOLDS.0;
        self.probe_rounds = 1;
        let before_errors = self
            .limit_before_errors
            .unwrap_or(self.probing_from.unwrap_or(self.limit()));
        self.cut_to(self.limit() / 2, now);
        self.limit_before_errors = Some(before_errors);
        Some(format!(
            "{failures} of the last {size} calls failed with transient errors"
        ))
    }

    /// Gives the window back the size that it had before an outage, which said nothing of the provider's capacity.
    /// Returns the reason, if the outage had cut it.
    pub(super) fn restore_after_outage(&mut self, now: Moment) -> Option<String> {
        let limit = self.limit_before_errors?;
        self.cut_to(limit, now);
        Some("the provider answers again".to_owned())
    }

    /// Cuts the window to what the provider took during a wave, and returns the reason. Call it when the hold that the
    /// wave caused is over.
    pub(super) fn close_wave(&mut self, now: Moment) -> Option<String> {
        let Wave { peak, rejected, began } = self.wave.take()?;
        let taken = peak.saturating_sub(rejected);
        let hold = (now - began).max(SHORTEST_HOLD_FOR_PROBES);
        let was_a_probe = self.limit() > self.cut.limit && taken >= self.cut.limit;
        self.probe_rounds = if was_a_probe {
            (self.probe_rounds * 2).min(MOST_PROBE_ROUNDS)
        } else {
            1
        };
        let gap = if was_a_probe {
            self.probe_gap * 2
        } else {
            Duration::ZERO
        };
        self.probe_gap = gap.clamp(hold * PROBE_GAP_IN_HOLDS.0, hold * PROBE_GAP_IN_HOLDS.1);
        let mut reason = format!("rate limited: the provider rejected {rejected} of {peak} calls in flight");
        if taken == 0 && self.generation > 0 && self.cut.successes > 0 {
            // The provider rejects even a lone call, so its limit is on the rate. The pace is set to what got through
            // since the last cut.
            self.pace = (now - self.cut.at)
                .div_f64(self.cut.successes as f64)
                .min(hold * 2)
                .mul_f64(1.1);
            reason += &format!("; calls now go {} ms apart", self.pace.as_millis());
        }
        self.cut_to(taken.min(self.limit()), now);
        Some(reason)
    }

    fn cut_to(&mut self, limit: usize, now: Moment) {
        self.resize(limit);
        self.generation += 1;
        self.recent.clear();
        self.limit_before_errors = None;
        self.cut = Cut {
            limit: self.limit(),
            at: now,
            successes: 0,
        };
        self.sustained = self.limit();
    }

    fn resize(&mut self, limit: usize) {
        self.limit = limit;
        self.proven = false;
        self.probing_from = None;
        self.fillings = 0;
        for call in self.flying.values_mut() {
            call.filled_the_window = false;
        }
    }
}
