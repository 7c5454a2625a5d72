//! A provider's limits on requests and tokens, and what one call takes of them.

use serde::{Deserialize, Serialize};

/// What a limit counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum GaugeKind {
    Requests,
    InputTokens,
    OutputTokens,
    Tokens,
    /// `throttle.tokensPerMinute`, which holds beside whatever the provider says.
    Configured,
}

/// One of a provider's limits, as one response showed it. It is modelled as a bucket that refills evenly.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Gauge {
    pub kind: GaugeKind,
    /// How much the bucket holds when it is full.
    pub size: f64,
    /// How much is left in the bucket.
    pub level: f64,
    /// How fast the bucket refills.
    pub per_second: f64,
}

/// The tokens of one call that count against a limit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Weight {
    pub input: f64,
    pub output: f64,
}

impl GaugeKind {
    /// How much of a limit of this kind one call uses up.
    pub fn takes(self, Weight { input, output }: Weight) -> f64 {
        match self {
            Self::Requests => 1.0,
            Self::InputTokens => input,
            Self::OutputTokens => output,
            Self::Tokens | Self::Configured => input + output,
        }
    }
}
