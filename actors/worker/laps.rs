//! Times an attempt's phases, in bounded room however long it runs.

use std::time::Duration;

use super::{run::Run, stall};
use crate::model::{Lap, Moment, Phase};

/// The most laps that are kept. Beyond that they are merged.
const MOST_LAPS: usize = 256;
/// How many slices of time the laps are merged into. With a lap for each phase in each, they take well under
/// `MOST_LAPS`.
const SLICES: u64 = 32;

/// The time that an attempt has spent in each phase, in order.
#[derive(Debug)]
pub(super) struct Laps {
    done: Vec<Lap>,
    phase: Phase,
    since: Moment,
}

impl Laps {
    pub(super) fn new(now: Moment) -> Self {
        Self {
            done: Vec::new(),
            phase: Phase::Starting,
            since: now,
        }
    }

    /// Enters the phase that the run is in now. Call it after each input to a run whose pi has been started.
    pub(super) fn follow(&mut self, run: &Run, now: Moment) {
        let phase = match run.phase() {
            _ if run.end.is_some() => Phase::Checks,
            stall::Phase::Starting => Phase::Starting,
            stall::Phase::Held => Phase::Waiting,
            stall::Phase::AwaitingModel => Phase::Model,
            stall::Phase::RunningTool => Phase::Tool,
        };
        self.enter(phase, now);
    }

    pub(super) fn is_waiting(&self) -> bool {
        self.phase == Phase::Waiting
    }

    pub(super) fn enter(&mut self, phase: Phase, now: Moment) {
        if phase != self.phase {
            self.close(now);
            self.phase = phase;
        }
    }

    pub(super) fn finish(&mut self, now: Moment) -> Vec<Lap> {
        self.close(now);
        std::mem::take(&mut self.done)
    }

    /// Adds the time since the last change to the laps of the present phase.
    fn close(&mut self, now: Moment) {
        let ms = (now - self.since).as_millis() as u64;
        // What is left of a millisecond goes to the next lap, so that the sum stays true.
        self.since = self.since + Duration::from_millis(ms);
        match self.done.last_mut() {
            Some(last) if last.phase == self.phase => last.ms += ms,
            _ if ms == 0 => {}
            _ => self.done.push(Lap::new(self.phase, ms)),
        }
        if self.done.len() > MOST_LAPS {
            self.done = coarser(&self.done);
        }
    }
}

/// Adds up the laps of each phase within each slice of the time. Totals stay exact, and the order nearly so.
fn coarser(laps: &[Lap]) -> Vec<Lap> {
    let length = laps.iter().map(|lap| lap.ms).sum::<u64>().div_ceil(SLICES);
    let mut merged = Vec::<(u64, Lap)>::new();
    let mut at = 0;
    for lap in laps {
        let slice = at / length;
        match merged
            .iter_mut()
            .find(|(other, kept)| *other == slice && kept.phase == lap.phase)
        {
            Some((_, kept)) => kept.ms += lap.ms,
            None => merged.push((slice, *lap)),
        }
        at += lap.ms;
    }
    merged.into_iter().map(|(_, lap)| lap).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn timed(phases: impl IntoIterator<Item = (Phase, u64)>) -> Vec<(Phase, u64)> {
        let mut now = Moment::default();
        let mut laps = Laps::new(now);
        for (phase, micros) in phases {
            laps.enter(phase, now);
            now = now + Duration::from_micros(micros);
        }
        laps.finish(now).into_iter().map(|lap| (lap.phase, lap.ms)).collect()
    }

    #[test]
    fn a_phase_of_no_length_does_not_split_a_lap() {
        let phases = [
            (Phase::Model, 5000),
            (Phase::Waiting, 10),
            (Phase::Model, 2000),
            (Phase::Tool, 3000),
        ];
        assert_eq!(timed(phases), [(Phase::Model, 7), (Phase::Tool, 3)]);
    }

    #[test]
    fn a_long_attempt_keeps_few_laps_and_exact_totals() {
        let turns = [(Phase::Model, 7000), (Phase::Tool, 3000)]
            .into_iter()
            .cycle()
            .take(20_000);
        let laps = timed(turns.chain([(Phase::Checks, 9000)]));
        let total = |wanted| {
            laps.iter()
                .filter(|(phase, _)| *phase == wanted)
                .map(|(_, ms)| ms)
                .sum::<u64>()
        };
        assert!(laps.len() <= MOST_LAPS);
        assert_eq!((total(Phase::Model), total(Phase::Tool)), (70_000, 30_000));
        assert_eq!(laps.last(), Some(&(Phase::Checks, 9)));
    }
}
