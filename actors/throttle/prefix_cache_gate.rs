//! Lets one call go first with a prefix that jobs share, since a provider can only serve it from cache once that call's
//! response has begun.

use std::{collections::HashMap, time::Duration};

use super::messages::Ticket;
use crate::model::Moment;

/// How long calls wait for the first one with their prefix.
const LONGEST_WAIT: Duration = Duration::from_secs(30);
/// How long a prefix is taken to stay cached. Providers keep one for five minutes from its last use.
const KEPT: Duration = Duration::from_secs(280);

/// Whether the provider has one prefix in its cache.
enum Prefix {
    /// The `first` call is putting the prefix in the cache. The `others` wait for it, but no longer than `until`.
    Filling {
        first: Ticket,
        until: Moment,
        others: Vec<Ticket>,
    },
    Cached {
        until: Moment,
    },
}

/// A call that may go on, and whether its prefix is cached.
pub(super) type Released = (Ticket, bool);

/// Holds calls back while another call fills the cache with their prefix.
#[derive(Default)]
pub(super) struct PrefixCacheGate {
    prefixes: HashMap<u64, Prefix>,
    prefix_of_each_call: HashMap<Ticket, u64>,
    /// The calls that the next `release` hands over.
    released: Vec<Released>,
}

impl PrefixCacheGate {
    /// Adds a call. It is released at once, unless another call is filling the cache with its prefix.
    pub(super) fn ask(&mut self, ticket: Ticket, prefix: Option<u64>, now: Moment) {
        let Some(prefix) = prefix else {
            self.released.push((ticket, false));
            return;
        };
        self.prefix_of_each_call.insert(ticket, prefix);
        match self.prefixes.get_mut(&prefix) {
            Some(Prefix::Filling { others, .. }) => others.push(ticket),
            Some(Prefix::Cached { until }) if now < *until => self.released.push((ticket, true)),
            _ => {
                self.prefixes.insert(
                    prefix,
                    Prefix::Filling {
                        first: ticket,
                        until: now + LONGEST_WAIT,
                        others: Vec::new(),
                    },
                );
                self.released.push((ticket, false));
            }
        }
    }

    /// Notes that a call's response has begun, so its prefix is cached and the calls that waited may go.
    pub(super) fn admitted(&mut self, ticket: Ticket, now: Moment) {
        let Some(prefix) = self.prefix_of_each_call.get(&ticket) else {
            return;
        };
        if let Some(Prefix::Filling { others, .. }) =
            self.prefixes.insert(*prefix, Prefix::Cached { until: now + KEPT })
        {
            self.released.extend(others.into_iter().map(|other| (other, true)));
        }
    }

    /// Forgets a call. If it was the first with its prefix and its response never began, the next one takes its place.
    pub(super) fn ended(&mut self, ticket: Ticket) {
        let Some(prefix) = self.prefix_of_each_call.remove(&ticket) else {
            return;
        };
        let Some(Prefix::Filling { first, others, .. }) = self.prefixes.get_mut(&prefix) else {
            return;
        };
        others.retain(|other| *other != ticket);
        if *first != ticket {
            return;
        }
        if others.is_empty() {
            self.prefixes.remove(&prefix);
        } else {
            *first = others.remove(0);
            self.released.push((*first, false));
        }
    }

    /// Takes the calls that may go now, including those that have waited too long.
    #[must_use]
    pub(super) fn release(&mut self, now: Moment) -> Vec<Released> {
        self.prefixes.retain(|_, prefix| match prefix {
            Prefix::Filling { until, others, .. } if *until <= now => {
                self.released.extend(others.iter().map(|other| (*other, false)));
                false
            }
            Prefix::Filling { until, .. } | Prefix::Cached { until } => now < *until,
        });
        std::mem::take(&mut self.released)
    }

    /// The earliest moment at which calls stop waiting for a prefix to be cached.
    pub(super) fn deadline(&self) -> Option<Moment> {
        let end = |prefix: &Prefix| {
            if let Prefix::Filling { until, .. } = prefix {
                Some(*until)
            } else {
                None
            }
        };
        self.prefixes.values().filter_map(end).min()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(seconds: u64) -> Moment {
        Moment::default() + Duration::from_secs(seconds)
    }

    fn three_siblings() -> PrefixCacheGate {
        let mut calls = PrefixCacheGate::default();
        for ticket in 0..3 {
            calls.ask(ticket, Some(7), at(0));
        }
        assert_eq!(calls.release(at(0)), [(0, false)]);
        calls
    }

    #[test]
    fn siblings_go_once_the_first_response_has_begun_and_until_the_cache_expires() {
        let mut calls = three_siblings();
        calls.admitted(0, at(2));
        calls.ask(3, Some(7), at(200));
        assert_eq!(calls.release(at(200)), [(1, true), (2, true), (3, true)]);
        for ticket in 4..6 {
            calls.ask(ticket, Some(7), at(300));
        }
        assert_eq!(calls.release(at(300)), [(4, false)]);
    }

    #[test]
    fn a_first_call_that_fails_hands_over_and_no_wait_is_longer_than_the_cap() {
        let mut calls = three_siblings();
        calls.ended(0);
        assert_eq!(
            (calls.release(at(20)), calls.deadline()),
            (vec![(1, false)], Some(at(30)))
        );
        assert_eq!(calls.release(at(30)), [(2, false)]);
    }
}
