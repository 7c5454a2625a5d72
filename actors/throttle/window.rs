//! Decides how many calls to one model may be in flight. That number is the window.
//!
//! A rejection says more than a lost packet does. The provider took the calls that it did not reject, so the window
//! is cut to exactly that many, and not by half. From there it probes upward: seldom while probes fail, and faster
//! and faster while they succeed.
//!
//! A provider may also refuse everything for a few seconds, and then take as much as before. So the first wave after a
//! calm time only casts doubt: the window keeps its size, and the calls beyond what the provider took are probes.
//!
//! - A *probe* is a call beyond the number that the provider is known to take at once.
//! - A *wave* is a group of rejections that came together.
//! - A *hold* is the time after a rejection in which the provider gets no call. The meter keeps it.

use std::{
    collections::{HashMap, VecDeque},
    time::Duration,
};

use super::messages::{CallEnd, Ticket};
use crate::model::{Moment, ThrottleConfig};

/// The size of the window before anything is known of the provider.
const FIRST_LIMIT: usize = 4;
/// The least time between probes, as a multiple of the hold that a failed probe costs.
const SHORTEST_PROBE_GAP_IN_HOLDS: u32 = 2;
/// The most time between probes, as a multiple of that hold.
const LONGEST_PROBE_GAP_IN_HOLDS: u32 = 8;
/// The most windows of successful calls that a probe has to wait for. Failed probes are then about 2% of the calls to a
/// provider that takes eight at once, however slowly those calls come.
const MOST_PROBE_ROUNDS: usize = 6;
/// How many windows of calls must succeed after a wave before the provider counts as calm again.
const CALM_ROUNDS: usize = 3;
/// The least that a failed probe is taken to cost, however short its hold was.
const SHORTEST_HOLD_FOR_PROBES: Duration = Duration::from_secs(1);

/// A pace that has become shorter than this is dropped.
const SHORTEST_PACE: Duration = Duration::from_millis(1);

/// The limit on one model's calls in flight, and what has been learned about it.
pub(super) struct Window {
    pub config: ThrottleConfig,
    /// The size of the window, before the bounds in `config` are applied.
    limit: usize,
    /// The limit before it last grew, until the provider has shown what it makes of that.
    probing_from: Option<usize>,
    /// The number of calls at once that the provider is known to take, from the last cut or from a whole window of
    /// them. One call beyond that proves less, since it may have come just as another ended.
    sustained: usize,
    /// The number of calls at once beyond which the provider has last refused one.
    ceiling: Option<usize>,
    /// How many calls have filled the window and succeeded since it last changed.
    full_successes: usize,
    /// The calls that other supervisors have in flight.
    pub peers_in_flight: usize,
    /// The calls that this supervisor has in flight.
    in_flight: HashMap<Ticket, Call>,
    /// How many times the window has been cut. The failure of a call from before the last cut begins no wave.
    generation: u64,
    /// The rejections that have yet to cut the window.
    wave: Option<Wave>,
    successes_since_the_last_wave: usize,
    /// Whether the provider has taken a call that filled the window.
    proven: bool,
    last_cut: Cut,
    /// The least time from the last cut to the next probe.
    probe_gap: Duration,
    /// How many windows of calls must succeed before the next probe. When calls are slow, this delays it more than
    /// `probe_gap` does.
    probe_rounds: usize,
    /// The least time between calls, for a provider that rejects them even one at a time.
    pace: Duration,
    /// When any supervisor last made a call. Pacing counts from then.
    last_call: Option<Moment>,
    /// Whether each of the latest calls failed with a transient error.
    recent_failures: VecDeque<bool>,
    /// The limit before transient errors began to halve it, unless it has grown or met a rate limit since.
    limit_before_errors: Option<usize>,
}

/// A call in flight.
struct Call {
    /// The window's `generation` when the call was granted.
    generation: u64,
    /// Whether the call took the last place in the window, at the window's present size.
    filled_the_window: bool,
    /// The number of calls at once that the provider was known to take when the call was granted. It is `None` if the
    /// window did not probe then.
    sustained: Option<usize>,
    /// The most calls that were in flight during its life, less the probes that have failed.
    peak: usize,
}

/// Rejections that came together. They are counted until the hold ends, and then cut the window once.
struct Wave {
    /// The most calls that were in flight during the life of any rejected call.
    peak: usize,
    rejected: usize,
    /// When the first of the rejections came.
    began: Moment,
}

/// A cut of the window.
#[derive(Default)]
struct Cut {
    /// The size that the cut left.
    limit: usize,
    at: Moment,
    /// How many calls have succeeded since.
    successes: usize,
}

impl Window {
    pub(super) fn new(config: ThrottleConfig) -> Self {
        let mut window = Self {
            config,
            limit: 0,
            probing_from: None,
            sustained: 0,
            ceiling: None,
            full_successes: 0,
            peers_in_flight: 0,
            in_flight: HashMap::new(),
            generation: 0,
            wave: None,
            successes_since_the_last_wave: 0,
            proven: false,
            last_cut: Cut::default(),
            probe_gap: Duration::ZERO,
            probe_rounds: 1,
            pace: Duration::ZERO,
            last_call: None,
            recent_failures: VecDeque::new(),
            limit_before_errors: None,
        };
        window.resize(FIRST_LIMIT);
        window
    }

    /// The size of the window, within the bounds that the settings give.
    pub(super) fn limit(&self) -> usize {
        let least = self.config.min_concurrency.get();
        let most = self.config.max_concurrency.map_or(usize::MAX, usize::from);
        self.limit.clamp(least, most)
    }

    pub(super) fn is_full(&self) -> bool {
        self.room() == 0
    }

    /// How many more calls may be in flight.
    pub(super) fn room(&self) -> usize {
        self.limit().saturating_sub(self.in_flight.len() + self.peers_in_flight)
    }

    pub(super) fn in_flight(&self) -> usize {
        self.in_flight.len()
    }

    /// Notes when another supervisor made a call, so that pacing counts it.
    pub(super) fn note_call(&mut self, at: Moment) {
        self.last_call = self.last_call.max(Some(at));
    }

    /// Takes over the limit that another supervisor has found.
    pub(super) fn adopt(&mut self, limit: usize, now: Moment) {
        if limit < self.limit() {
            self.probe_gap = self
                .probe_gap
                .max(SHORTEST_HOLD_FOR_PROBES * SHORTEST_PROBE_GAP_IN_HOLDS);
            self.cut_to(limit, now);
        } else if limit > self.limit() {
            self.resize(limit);
        }
    }

    /// Handles a refused call if a probe was in flight during its life: the window goes back, and the other calls need
    /// not wait. Calls overtake each other on their way, so the refused call may not be the one that was granted last.
    /// Returns the reason to report, or `None` if no probe explains the refusal.
    pub(super) fn probe_failed(&mut self, ticket: Ticket, wait: Duration, now: Moment) -> Option<String> {
        let call = self.in_flight.get(&ticket)?;
        let sustained = call.sustained?.max(self.config.min_concurrency.get());
        if self.wave.is_some() || call.peak <= sustained {
            return None;
        }
        let call = self.in_flight.remove(&ticket)?;
        for other in self.in_flight.values_mut() {
            other.peak = other.peak.saturating_sub(1);
        }
        let taken = call.peak - 1;
        if call.generation == self.generation {
            self.probe_less_often(wait.max(SHORTEST_HOLD_FOR_PROBES));
        }
        if taken < self.limit() {
            self.cut_to(taken, now);
            // The provider may have taken that many by luck. Unless it has sustained them, the last of them stays a
            // probe, whose failure costs one more call and no hold.
            self.sustained = sustained.max(taken.saturating_sub(1));
            self.ceiling = Some(self.limit());
        }
        Some(format!(
            "rate limited: the provider takes no more than {taken} calls at once"
        ))
    }

    /// Doubles the wait for the next probe, within its bounds. `hold` is what the failed probe has cost.
    fn probe_less_often(&mut self, hold: Duration) {
        let shortest_gap = hold * SHORTEST_PROBE_GAP_IN_HOLDS;
        let longest_gap = hold * LONGEST_PROBE_GAP_IN_HOLDS;
        self.probe_gap = (self.probe_gap * 2).clamp(shortest_gap, longest_gap);
        self.probe_rounds = (self.probe_rounds * 2).min(MOST_PROBE_ROUNDS);
    }

    /// Sets the wait for the next probe to its shortest, after a cut that no probe has caused.
    fn reset_probing(&mut self, hold: Duration) {
        self.probe_gap = hold * SHORTEST_PROBE_GAP_IN_HOLDS;
        self.probe_rounds = 1;
    }

    pub(super) fn has_wave(&self) -> bool {
        self.wave.is_some()
    }

    /// The earliest that pacing lets the next call go.
    pub(super) fn next_call(&self) -> Moment {
        let configured_pace = match self.config.requests_per_minute {
            Some(rate) => Duration::from_secs_f64(60.0 / rate),
            None => Duration::ZERO,
        };
        match self.last_call {
            Some(last_call) => last_call + configured_pace.max(self.pace),
            None => Moment::default(),
        }
    }

    /// When a full window may try to grow.
    pub(super) fn next_probe(&self) -> Option<Moment> {
        let is_below_the_maximum = self.config.max_concurrency.is_none_or(|max| self.limit() < max.get());
        let has_enough_successes = self.last_cut.successes >= self.last_cut.limit * self.probe_rounds;
        // One call beyond the ceiling often gets in by luck, so the next step waits for a whole window of them.
        let is_just_beyond_the_ceiling = self.ceiling.is_some_and(|ceiling| self.limit() == ceiling + 1);
        let is_proven = if is_just_beyond_the_ceiling {
            self.sustained == self.limit()
        } else {
            self.proven
        };
        if is_proven && is_below_the_maximum && has_enough_successes {
            Some(self.last_cut.at + self.probe_gap)
        } else {
            None
        }
    }

    /// Widens the window, and returns the reason to report.
    pub(super) fn grow(&mut self) -> String {
        let before = self.limit();
        // The step is half of the growth since the last cut, so it gets larger while probes succeed.
        let growth_since_the_cut = before.saturating_sub(self.last_cut.limit);
        let step = (growth_since_the_cut / 2).max(1);
        match self.ceiling {
            Some(ceiling) if before <= ceiling => self.resize((before + step).min(ceiling + 1)),
            _ => self.resize(before + step),
        }
        self.probing_from = Some(before);
        self.limit_before_errors = None;
        format!("the provider took {before} calls at once, and more are waiting")
    }

    /// Records a call as in flight.
    pub(super) fn grant(&mut self, ticket: Ticket, now: Moment) {
        let count = self.in_flight.len() + self.peers_in_flight + 1;
        let has_been_cut = self.generation > 0;
        let is_probing = has_been_cut && self.pace.is_zero();
        self.in_flight.insert(
            ticket,
            Call {
                generation: self.generation,
                filled_the_window: count >= self.limit(),
                sustained: is_probing.then_some(self.sustained),
                peak: 0,
            },
        );
        for call in self.in_flight.values_mut() {
            call.peak = call.peak.max(count);
        }
        self.last_call = Some(now);
    }

    /// Notes that the provider has taken a call.
    pub(super) fn admitted(&mut self, ticket: Ticket) {
        if self.has_filled_the_window(ticket) {
            self.proven = true;
        }
    }

    fn has_filled_the_window(&self, ticket: Ticket) -> bool {
        self.in_flight.get(&ticket).is_some_and(|call| call.filled_the_window)
    }

    /// Records how a call ended. Returns the reason if that cut the window.
    pub(super) fn ended(&mut self, ticket: Ticket, end: CallEnd, now: Moment) -> Option<String> {
        if end == CallEnd::Succeeded {
            self.note_success(ticket);
        }
        let call = self.in_flight.remove(&ticket)?;
        if call.generation != self.generation {
            return None;
        }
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
            CallEnd::Succeeded | CallEnd::Transient(_) => self.count_transient_failures(end != CallEnd::Succeeded, now),
            CallEnd::Neutral => None,
        }
    }

    /// Counts a call that has succeeded towards the next probe, and quickens the pace.
    fn note_success(&mut self, ticket: Ticket) {
        self.admitted(ticket);
        self.last_cut.successes += 1;
        self.successes_since_the_last_wave += 1;
        if self.has_filled_the_window(ticket) {
            self.full_successes += 1;
        }
        if self.full_successes >= self.limit() {
            self.sustained = self.limit();
        }

        // Each success shortens the gap between calls: slowly at first, so that a good pace lasts, and then quickly, in
        // case the limit is gone.
        let successes = self.last_cut.successes as f64;
        let factor = (1.0 - 0.001 * successes.powi(2)).max(0.5);
        self.pace = self.pace.mul_f64(factor);
        if self.pace < SHORTEST_PACE {
            self.pace = Duration::ZERO;
        }
    }

    /// Records whether a call failed with a transient error, and halves the window if too many have. Returns the reason
    /// for a cut.
    fn count_transient_failures(&mut self, failed: bool, now: Moment) -> Option<String> {
        let size = self.config.window_size.get();
        self.recent_failures.push_back(failed);
        self.recent_failures
            .drain(..self.recent_failures.len().saturating_sub(size));
        let failures = self.recent_failures.iter().filter(|failed| **failed).count();
        if !failed || (failures as f64 / size as f64) < self.config.transient_failure_threshold {
            return None;
        }
        self.reset_probing(SHORTEST_HOLD_FOR_PROBES);
        let last_proven_limit = self.probing_from.unwrap_or(self.limit());
        let before_errors = self.limit_before_errors.unwrap_or(last_proven_limit);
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

    /// Cuts the window to what the provider took during a wave, unless the wave came out of a calm time. Returns the
    /// reason to report. Call it when the hold that the wave caused is over.
    pub(super) fn close_wave(&mut self, now: Moment) -> Option<String> {
        let Wave { peak, rejected, began } = self.wave.take()?;
        let taken = peak.saturating_sub(rejected);
        let hold = (now - began).max(SHORTEST_HOLD_FOR_PROBES);
        let mut reason = format!("rate limited: the provider rejected {rejected} of {peak} calls in flight");

        let was_calm = self.pace.is_zero() && self.successes_since_the_last_wave >= self.limit() * CALM_ROUNDS;
        self.successes_since_the_last_wave = 0;
        if was_calm && taken < self.limit() && self.limit() > 1 {
            self.reset_probing(hold);
            self.cut_to(self.limit(), now);
            self.sustained = taken.max(1);
            return Some(reason);
        }

        let was_a_probe = self.limit() > self.last_cut.limit && taken >= self.last_cut.limit;
        if was_a_probe {
            self.probe_less_often(hold);
        } else {
            self.reset_probing(hold);
        }

        if taken == 0 && self.generation > 0 && self.last_cut.successes > 0 {
            // The provider rejects even a lone call, so its limit is on the rate. The pace is set to what got through
            // since the last cut.
            let time_per_success = (now - self.last_cut.at).div_f64(self.last_cut.successes as f64);
            self.pace = time_per_success.min(hold * 2).mul_f64(1.1);
            reason += &format!("; calls now go {} ms apart", self.pace.as_millis());
        }
        self.cut_to(taken.min(self.limit()), now);
        self.ceiling = Some(self.limit());
        Some(reason)
    }

    /// Sets the window's size, takes the provider to sustain that, and starts a new generation of calls.
    fn cut_to(&mut self, limit: usize, now: Moment) {
        self.resize(limit);
        self.generation += 1;
        self.recent_failures.clear();
        self.limit_before_errors = None;
        self.last_cut = Cut {
            limit: self.limit(),
            at: now,
            successes: 0,
        };
        self.sustained = self.limit();
    }

    /// Sets the window's size, and forgets what the provider had shown of the old one.
    fn resize(&mut self, limit: usize) {
        self.limit = limit;
        self.proven = false;
        self.probing_from = None;
        self.full_successes = 0;
        for call in self.in_flight.values_mut() {
            call.filled_the_window = false;
        }
    }
}
