//! Judges a token budget by what the provider served, and never by what the supervisor counted.

use std::{
    collections::HashSet,
    time::{Duration, Instant},
};

use crate::{
    batch::CONCURRENCY,
    model::{Model, TOKENS_PER_CALL},
    tally::{Fault, Tally},
};

/// A reply that was sent this shortly before a kill may still have been on its way through pi to the store.
const IN_TRANSIT: Duration = Duration::from_millis(250);
/// Far more than any batch needs.
const AMPLE: usize = 10_000;

pub(crate) struct Budget {
    calls: usize,
    /// The calls that were in flight at a kill, which the supervisor could not have counted.
    excused: usize,
}

impl Budget {
    pub(crate) fn of_calls(calls: usize) -> Self {
        Self { calls, excused: 0 }
    }

    /// For `--set`.
    pub(crate) fn setting(&self) -> String {
        format!("budget.tokens={}", self.calls * TOKENS_PER_CALL)
    }

    /// A supervisor that began after the first `earlier` calls was ended `at` this instant. Each pi session had at
    /// most one call in flight.
    pub(crate) fn excuse(&mut self, model: &Model, earlier: usize, at: Instant) {
        let served = model.served();
        let in_flight = served[earlier..]
            .iter()
            .filter(|call| call.paid && call.answered_at + IN_TRANSIT > at);
        self.excused += in_flight.map(|call| call.session).collect::<HashSet<_>>().len();
    }

    pub(crate) fn check(&self, model: &Model, tally: &mut Tally) {
        // When one worker's call reaches the limit, each of the others may have one in flight.
        let allowed = self.calls + (CONCURRENCY - 1) + self.excused;
        let paid = model.served().iter().filter(|call| call.paid).count();
        if paid > allowed {
            tally.fault(
                Fault::OverspentBudget,
                "budget",
                format!("{paid} calls were paid for, and {allowed} allowed"),
            );
        }
    }

    /// False if that was done before.
    pub(crate) fn raise(&mut self) -> bool {
        std::mem::replace(&mut self.calls, AMPLE) < AMPLE
    }
}
