//! `serve.dailyBudget`: one ledger of the last 24 hours, which every batch that `serve` starts spends from.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use jiff::Timestamp;

use crate::{
    adapters::store::Store,
    model::{DaySpend, PauseReason, Result},
};

const MINUTES_IN_A_DAY: i64 = 24 * 60;
/// Batches that wait go on once this share of the budget is free, so that they do not start again for each cent.
const SHARE_TO_GO_ON: f64 = 0.05;
/// The margin for comparing sums of prices, which are not exact.
const ROUNDING: f64 = 1e-9;

/// What a batch has from the `serve` that runs it.
#[derive(Clone)]
pub(crate) struct UnderService {
    pub daily_budget: DailyBudget,
    /// The pause that `serve` tries to get the batch out of, which a person has been told of already.
    pub retried_pause: Option<PauseReason>,
}

/// The daily budget's ledger, and the store that keeps it. It is cheap to clone.
#[derive(Clone)]
pub(crate) struct DailyBudget {
    store: Store,
    ledger: Arc<Mutex<DayLedger>>,
}

/// What was spent in the last 24 hours, and how much may be.
#[derive(Debug, Default)]
struct DayLedger {
    /// The most dollars that may be spent in 24 hours.
    cap: Option<f64>,
    /// The cost of each minute since 1970 that has one.
    costs: BTreeMap<i64, f64>,
    /// Whether a person has been told since the budget was last spent.
    has_told: bool,
}

impl DayLedger {
    /// The cost of the last 24 hours. A cost that seems to lie in the future counts too, since the clock may have been
    /// set back.
    fn spent(&self, now: Timestamp) -> f64 {
        let costs = self.costs.range(first_minute(now)..);
        costs.fold(0.0, |sum, (_, cost)| sum + cost)
    }

    /// Whether less than this share of the cap is left, or nothing.
    fn has_less_than(&self, share: f64, now: Timestamp) -> bool {
        self.cap
            .is_some_and(|cap| cap - self.spent(now) <= cap * share + ROUNDING)
    }
}

impl DailyBudget {
    /// Reads what has been spent. Blocks.
    pub(crate) fn open(store: Store, cap: Option<f64>) -> Result<Self> {
        let ledger = DayLedger {
            cap,
            costs: store.spending()?,
            has_told: false,
        };
        let ledger = Arc::new(Mutex::new(ledger));
        Ok(Self { store, ledger })
    }

    pub(crate) fn set_cap(&self, cap: Option<f64>) {
        self.ledger().cap = cap;
    }

    pub(crate) fn spend(&self, cost: f64, now: Timestamp) {
        *self.ledger().costs.entry(minute(now)).or_default() += cost;
        self.store.add_spending(minute(now), cost);
    }

    pub(crate) fn day_spend(&self, now: Timestamp) -> DaySpend {
        let ledger = self.ledger();
        DaySpend {
            spent: ledger.spent(now),
            cap: ledger.cap,
        }
    }

    /// Why no model may be called, if the budget is spent.
    pub(crate) fn why_spent(&self, now: Timestamp) -> Option<String> {
        let ledger = self.ledger();
        let cap = ledger.cap?;
        if !ledger.has_less_than(0.0, now) {
            return None;
        }
        Some(format!(
            "serve.dailyBudget (${cap}) is spent, after ${:.2} in 24 hours; `serve` goes on when there is room, or when \
             you raise it",
            ledger.spent(now)
        ))
    }

    /// Whether the batches that wait for the budget should go on.
    pub(crate) fn has_room(&self, now: Timestamp) -> bool {
        let mut ledger = self.ledger();
        let has_room = !ledger.has_less_than(SHARE_TO_GO_ON, now);
        if has_room {
            ledger.has_told = false;
        }
        has_room
    }

    /// True for the first batch that asks each time that the budget is spent, so that a person is told once.
    pub(crate) fn take_turn_to_tell(&self) -> bool {
        !std::mem::replace(&mut self.ledger().has_told, true)
    }

    /// Forgets the costs that count no more. Blocks.
    pub(crate) fn prune(&self, now: Timestamp) -> Result<()> {
        self.ledger().costs.retain(|minute, _| *minute >= first_minute(now));
        self.store.remove_spending_before(first_minute(now))
    }

    fn ledger(&self) -> MutexGuard<'_, DayLedger> {
        self.ledger.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// The number of whole minutes since 1970.
fn minute(at: Timestamp) -> i64 {
    at.as_second().div_euclid(60)
}

/// The earliest minute that lies in the last 24 hours, at least in part.
fn first_minute(now: Timestamp) -> i64 {
    minute(now) - MINUTES_IN_A_DAY
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::adapters::artifacts::StateDir;

    fn hour(hours: f64) -> Timestamp {
        Timestamp::UNIX_EPOCH + Duration::from_secs_f64((1000.0 + hours) * 3600.0)
    }

    #[test]
    fn a_cost_counts_for_24_hours_across_a_restart_and_a_clock_that_is_set_back() {
        let folder = tempfile::tempdir().unwrap();
        let store = Store::at(StateDir(folder.path().join("state")));
        let first = DailyBudget::open(store.clone(), Some(10.0)).unwrap();
        first.spend(0.2, hour(0.0));
        first.spend(5.0, hour(1.0));
        assert_eq!(first.why_spent(hour(2.0)), None);
        first.spend(4.8, hour(23.0));
        first.prune(hour(23.0)).unwrap();

        let budget = DailyBudget::open(store, Some(10.0)).unwrap();
        assert!(budget.why_spent(hour(24.0)).is_some() && budget.why_spent(hour(-5.0)).is_some());
        assert!(budget.take_turn_to_tell() && !budget.take_turn_to_tell());
        assert!(budget.why_spent(hour(24.5)).is_none() && !budget.has_room(hour(24.5)));
        assert!(budget.has_room(hour(25.5)) && budget.take_turn_to_tell());
        assert_eq!(budget.day_spend(hour(25.5)).spent, 4.8);
    }
}
