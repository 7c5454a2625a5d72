//! What model calls have cost.

use std::{fmt, ops};

use serde::{Deserialize, Serialize};

/// What model calls have cost.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
#[non_exhaustive]
pub struct Usage {
    /// Input, output and cache tokens.
    pub tokens: u64,
    /// The cost in US dollars, by pi's price list.
    pub cost: f64,
    /// The tokens that were sent, apart from those of the cache.
    pub input: u64,
    /// The tokens that the model wrote, with its thinking.
    pub output: u64,
    /// The tokens that were read from the provider's prompt cache.
    pub cache_read: u64,
    /// The tokens that were written to the provider's prompt cache.
    pub cache_write: u64,
    /// Whether part of the usage was estimated from sizes, because the server reported none or a call was cut off.
    pub estimated: bool,
}

impl Usage {
    /// The cap on each count of tokens. JavaScript holds it exactly, and SQLite can add up a million of them.
    #[doc(hidden)]
    pub const MOST_TOKENS: u64 = 1_000_000_000_000;
    /// The cap on a cost. JSON cannot hold infinity, which a sum of uncapped costs could reach.
    #[doc(hidden)]
    pub const HIGHEST_COST: f64 = 1e9;

    /// Returns this usage with each figure between zero and its cap. A provider can report any number.
    #[doc(hidden)]
    pub fn capped(self) -> Self {
        Self {
            tokens: self.tokens.min(Self::MOST_TOKENS),
            cost: if self.cost > 0.0 {
                self.cost.min(Self::HIGHEST_COST)
            } else {
                0.0
            },
            input: self.input.min(Self::MOST_TOKENS),
            output: self.output.min(Self::MOST_TOKENS),
            cache_read: self.cache_read.min(Self::MOST_TOKENS),
            cache_write: self.cache_write.min(Self::MOST_TOKENS),
            estimated: self.estimated,
        }
    }

    /// A usage with only its totals, and no split into input, output and cache.
    #[cfg(any(test, feature = "testing"))]
    #[doc(hidden)]
    pub const fn total(tokens: u64, cost: f64) -> Self {
        Self {
            tokens,
            cost,
            input: 0,
            output: 0,
            cache_read: 0,
            cache_write: 0,
            estimated: false,
        }
    }

    /// How much a running total has grown since `earlier`. No figure goes below zero.
    #[doc(hidden)]
    pub fn since(self, earlier: Self) -> Self {
        Self {
            tokens: self.tokens.saturating_sub(earlier.tokens),
            cost: (self.cost - earlier.cost).max(0.0),
            input: self.input.saturating_sub(earlier.input),
            output: self.output.saturating_sub(earlier.output),
            cache_read: self.cache_read.saturating_sub(earlier.cache_read),
            cache_write: self.cache_write.saturating_sub(earlier.cache_write),
            estimated: self.estimated && self.tokens > earlier.tokens,
        }
    }

    /// The prefix to write before a figure: `~` if the usage is estimated, and otherwise nothing.
    pub fn estimate_prefix(&self) -> &'static str {
        if self.estimated { "~" } else { "" }
    }

    /// All the input tokens, including those read from the provider's cache and written to it.
    #[doc(hidden)]
    pub fn whole_input(&self) -> u64 {
        self.input
            .saturating_add(self.cache_read)
            .saturating_add(self.cache_write)
    }

    /// The share of the input that was read from the provider's cache, in words, if any was.
    pub fn cache_share(&self) -> Option<String> {
        let input = self.whole_input() as f64;
        (self.cache_read > 0).then(|| {
            format!(
                "{:.0}% of the input read from cache",
                100.0 * self.cache_read as f64 / input
            )
        })
    }

    /// The parts of `tokens` in words, if they are known.
    pub fn parts(&self) -> Option<String> {
        let parts = [
            (self.input, "input"),
            (self.output, "output"),
            (self.cache_read, "cache read"),
            (self.cache_write, "cache write"),
        ];
        let used = parts
            .iter()
            .filter(|(count, _)| *count > 0)
            .map(|(count, name)| format!("{count} {name}"));
        used.reduce(|text, part| format!("{text}, {part}"))
    }
}

impl ops::AddAssign for Usage {
    fn add_assign(&mut self, more: Self) {
        self.tokens = self.tokens.saturating_add(more.tokens);
        // Rounded, so that ten calls at 0.001 reach a limit of 0.01.
        self.cost = ((self.cost + more.cost) * 1e9).round() / 1e9;
        self.input = self.input.saturating_add(more.input);
        self.output = self.output.saturating_add(more.output);
        self.cache_read = self.cache_read.saturating_add(more.cache_read);
        self.cache_write = self.cache_write.saturating_add(more.cache_write);
        self.estimated |= more.estimated;
        *self = self.capped();
    }
}

impl fmt::Display for Usage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{} tokens, ${:.4}{}",
            self.tokens,
            self.cost,
            if self.estimated { " (estimated)" } else { "" }
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_record_without_parts_is_read_as_it_was() {
        let usage: Usage = serde_json::from_str(r#"{"tokens": 7, "cost": 0.5}"#).unwrap();
        assert_eq!((usage, usage.parts()), (Usage::total(7, 0.5), None));
    }

    #[test]
    fn a_total_of_any_figures_can_be_stored_and_read_again() {
        for cost in [f64::MAX, f64::INFINITY, f64::NAN, f64::MIN] {
            let mut total = Usage::total(1, 0.5);
            total += Usage::total(u64::MAX, cost);
            total += Usage::total(u64::MAX, cost);
            let stored = serde_json::to_string(&total).unwrap();
            assert_eq!(serde_json::from_str::<Usage>(&stored).unwrap(), total);
            assert_eq!(total.tokens, Usage::MOST_TOKENS);
        }
    }

    #[test]
    fn a_total_with_an_estimate_in_it_is_one_and_grows_by_what_was_added() {
        let before = Usage::total(10, 0.5);
        let cut = Usage {
            output: 4,
            estimated: true,
            ..Usage::total(4, 0.25)
        };
        let mut total = before;
        total += cut;
        assert_eq!(total.to_string(), "14 tokens, $0.7500 (estimated)");
        assert_eq!([total.since(before), total.since(total)], [cut, Usage::default()]);
    }
}
