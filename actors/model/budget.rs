//! A batch's budget, and how much of it is spent.

use std::time::Duration;

use super::{BatchRecord, Budget, Usage};

/// What a batch may spend, beside what it has spent. A limit that is not set is `None`.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct BudgetStatus {
    /// `budget.cost`
    pub cost: Option<f64>,
    /// `budget.tokens`
    pub tokens: Option<u64>,
    /// `budget.time`
    pub time: Option<Duration>,
    /// What counts against the first two.
    pub spent: Usage,
    /// What counts against the last: how long supervisors have run the batch, to within a few seconds.
    pub worked: Duration,
}

impl BudgetStatus {
    pub(crate) fn new(budget: Budget, batch: &BatchRecord) -> Self {
        Self {
            cost: budget.cost,
            tokens: budget.tokens.map(u64::from),
            time: budget.time.map(|time| time.0),
            spent: batch.status.usage,
            worked: batch.worked,
        }
    }
}
