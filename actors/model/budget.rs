//! A batch's budget, and the estimate of what the rest of the batch will take.

use std::{num::NonZeroU64, time::Duration};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Span, text::some_of};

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
    /// The limit in US dollars of a batch that has no budget of any kind.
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
        if self.is_the_default() {
            Some(Self::DEFAULT_COST)
        } else {
            self.chosen_cost()
        }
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

/// What is left of a batch, if each job that has not ended takes the mean of those that have.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Estimate {
    /// The remaining cost, in US dollars.
    pub cost: f64,
    /// The remaining time, with as many jobs at once as the batch allows.
    pub seconds: u64,
}

impl std::fmt::Display for Estimate {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let rounded = if self.seconds < 120 {
            self.seconds
        } else {
            self.seconds.next_multiple_of(60)
        };
        let digits = if self.cost < 1.0 { 3 } else { 2 };
        write!(
            f,
            "about ${:.digits$} and {} more",
            self.cost,
            super::Span(Duration::from_secs(rounded))
        )
    }
}
