//! Decides when a child may start.
//!
//! pi's start-up is all CPU. Forty at once finish no sooner than two at a time, and some then lose a lock and run
//! without their settings. So about one child per core is starting at any time, however many are running.

use std::{
    collections::{BTreeMap, HashSet},
    time::Duration,
};

use super::messages::Ticket;
use crate::model::Moment;

/// How long a child counts as starting. One that takes longer is waiting for something, and no longer needs its core.
const LONGEST_START: Duration = Duration::from_secs(5);

/// The children that wait to start, are starting, or are alive.
pub(super) struct Starts {
    cores: usize,
    pub max_workers: usize,
    /// The starts that wait, oldest first, each with its model if its calls are metered.
    waiting: BTreeMap<Ticket, Option<String>>,
    starting: BTreeMap<Ticket, Starting>,
    /// The children that have been granted a start and have not ended. They count towards `max_workers`.
    live: HashSet<Ticket>,
}

/// A child that has been granted its start, and is not up yet.
struct Starting {
    /// The child's model, if its calls are metered.
    model: Option<String>,
    since: Moment,
}

impl Starts {
    pub(super) fn new(cores: usize, max_workers: usize) -> Self {
        Self {
            cores,
            max_workers,
            waiting: BTreeMap::new(),
            starting: BTreeMap::new(),
            live: HashSet::new(),
        }
    }

    pub(super) fn ask(&mut self, ticket: Ticket, model: Option<String>) {
        self.waiting.insert(ticket, model);
    }

    /// The next child that may start now. `can_keep_busy` is given a model, and how many children are starting for it
    /// already.
    pub(super) fn next(&mut self, now: Moment, can_keep_busy: impl Fn(&str, usize) -> bool) -> Option<Ticket> {
        self.starting.retain(|_, child| now - child.since < LONGEST_START);
        if self.starting.len() >= self.cores || self.live.len() >= self.max_workers {
            return None;
        }
        let starting = |model: &str| {
            self.starting
                .values()
                .filter(|child| child.model.as_deref() == Some(model))
                .count()
        };
        self.waiting
            .iter()
            .find(|(_, model)| model.as_ref().is_none_or(|model| can_keep_busy(model, starting(model))))
            .map(|(ticket, _)| *ticket)
    }

    pub(super) fn grant(&mut self, ticket: Ticket, now: Moment) {
        let model = self.waiting.remove(&ticket).flatten();
        self.starting.insert(ticket, Starting { model, since: now });
        self.live.insert(ticket);
    }

    /// Notes that a child has finished starting.
    pub(super) fn is_up(&mut self, ticket: Ticket) {
        self.starting.remove(&ticket);
    }

    /// Forgets a child that has ended, or that no longer wants to start.
    pub(super) fn leave(&mut self, ticket: Ticket) {
        self.waiting.remove(&ticket);
        self.starting.remove(&ticket);
        self.live.remove(&ticket);
    }

    /// When a slow start stops counting, if another start waits for its core.
    pub(super) fn deadline(&self) -> Option<Moment> {
        if self.waiting.is_empty() {
            return None;
        }
        self.starting.values().map(|child| child.since + LONGEST_START).min()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn grant_all(starts: &mut Starts, now: Moment) -> Vec<Ticket> {
        std::iter::from_fn(|| {
            starts
                .next(now, |_, _| true)
                .inspect(|ticket| starts.grant(*ticket, now))
        })
        .collect()
    }

    #[test]
    fn one_child_per_core_starts_at_a_time_up_to_max_workers() {
        let mut starts = Starts::new(2, 4);
        let start = Moment::default();
        for ticket in 0..6 {
            starts.ask(ticket, None);
        }
        assert_eq!(grant_all(&mut starts, start), [0, 1]);
        starts.is_up(1);
        assert_eq!(grant_all(&mut starts, start), [2]);
        assert_eq!(starts.deadline(), Some(start + LONGEST_START));
        assert_eq!(grant_all(&mut starts, start + LONGEST_START), [3]);
        starts.leave(0);
        assert_eq!(grant_all(&mut starts, start + LONGEST_START), [4]);
    }
}
