//! A batch's budget, and how much of it is spent.

use std::{num::NonZeroU64, time::Duration};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{BatchRecord, Span, Usage, text::some_of};

/// The `budget` table.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Budget {
    /// US dollars, by pi's price list, or "none". A batch with no budget of any kind has 50.
    cost: Option<CostBudget>,
    /// Tokens, across all jobs.
    pub tokens: Option<NonZeroU64>,
    /// The longest that the batch may run. Only the time in which a supervisor runs it counts.
    pub time: Option<Span>,
}

/// A limit on cost: a number of US dollars, or "none" for no limit.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected a number of US dollars, or \"none\"")]
pub enum CostBudget {
    Dollars(f64),
    Lifted(NoLimit),
}

/// The word "none", which lifts a limit.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum NoLimit {
    None,
}

impl CostBudget {
    /// The limit in US dollars, unless it is lifted.
    pub fn dollars(self) -> Option<f64> {
        match self {
            Self::Dollars(dollars) => Some(dollars),
            Self::Lifted(_) => None,
        }
    }
}

impl Budget {
    const DEFAULT_COST: f64 = 50.0;

    /// Whether no layer of the settings has said anything about the budget.
    pub fn is_the_default(&self) -> bool {
        self.cost.is_none() && self.tokens.is_none() && self.time.is_none()
    }

    /// The limit on cost that the user has written.
    pub fn chosen_cost(&self) -> Option<f64> {
        self.cost?.dollars()
    }

    /// The limit on cost that applies: the user's, or the default if the settings give no budget of any kind.
    pub fn cost(&self) -> Option<f64> {
        self.chosen_cost()
            .or(self.is_the_default().then_some(Self::DEFAULT_COST))
    }

    /// Whether a batch could spend more money under this budget than under the other.
    pub fn costs_more_than(&self, other: &Self) -> bool {
        other
            .cost()
            .is_some_and(|most| self.cost().is_none_or(|cost| cost > most))
    }

    /// A budget with these limits.
    pub fn new(dollars: f64, tokens: Option<NonZeroU64>) -> Self {
        Self {
            cost: Some(CostBudget::Dollars(dollars)),
            tokens,
            time: None,
        }
    }

    /// This budget, with each limit lowered to the one that `most` sets.
    #[must_use]
    pub fn cut_to(self, most: &Self) -> Self {
        let costs = self.chosen_cost().into_iter().chain(most.chosen_cost());
        let times = self.time.into_iter().chain(most.time);
        Self {
            cost: costs.reduce(f64::min).map(CostBudget::Dollars).or(self.cost),
            tokens: self.tokens.into_iter().chain(most.tokens).min(),
            time: times.min_by_key(|time| time.0),
        }
    }

    /// Each limit in words, or "none".
    pub fn in_words(&self) -> String {
        let limits = [
            self.cost().map(|cost| format!("${cost}")),
            self.tokens.map(|tokens| format!("{tokens} tokens")),
            self.time.map(|time| time.to_string()),
        ];
        let words = some_of(limits.into_iter().flatten());
        if words.is_empty() { "none".into() } else { words }
    }
}

/// What a batch may spend, beside what it has spent. A limit that is not set is `None`.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct BudgetStatus {
    /// The limit on cost in US dollars: `budget.cost`.
    pub cost: Option<f64>,
    /// The limit on tokens: `budget.tokens`.
    pub tokens: Option<u64>,
    /// The limit on time: `budget.time`.
    pub time: Option<Duration>,
    /// The usage that counts against `cost` and `tokens`.
    pub spent: Usage,
    /// The time that counts against `time`: how long supervisors have run the batch, to within a few seconds.
    pub worked: Duration,
}

impl BudgetStatus {
    #[doc(hidden)]
    pub fn new(budget: Budget, batch: &BatchRecord) -> Self {
        Self {
            cost: budget.cost(),
            tokens: budget.tokens.map(u64::from),
            time: budget.time.map(|time| time.0),
            spent: batch.status.usage,
            worked: batch.worked,
        }
    }
}
