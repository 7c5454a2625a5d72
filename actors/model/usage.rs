//! What model calls have cost.

use std::{fmt, ops};

use serde::{Deserialize, Serialize};

/// What model calls have cost.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Usage {
    /// Input, output and cache tokens.
    pub tokens: u64,
    /// In the currency of pi's price list: US dollars.
    pub cost: f64,
}

impl ops::AddAssign for Usage {
    fn add_assign(&mut self, more: Self) {
        self.tokens = self.tokens.saturating_add(more.tokens);
        // Rounded, so that ten calls at 0.001 reach a limit of 0.01.
        self.cost = ((self.cost + more.cost) * 1e9).round() / 1e9;
    }
}

impl fmt::Display for Usage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} tokens, ${:.4}", self.tokens, self.cost)
    }
}
