//! A provider's limits on requests and tokens, and what one call takes of them.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum GaugeKind {
    Requests,
    InputTokens,
    OutputTokens,
    Tokens,
    /// `throttle.tokensPerMinute`, which holds beside whatever the provider says.
    Configured,
}

/// A bucket that refills evenly, as one response showed it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Gauge {
    pub kind: GaugeKind,
    pub size: f64,
    pub level: f64,
    pub per_second: f64,
}

/// The tokens of one call that count against a limit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Weight {
    pub input: f64,
    pub output: f64,
}

impl GaugeKind {
    pub fn takes(self, Weight { input, output }: Weight) -> f64 {
        match self {
            Self::Requests => 1.0,
            Self::InputTokens => input,
            Self::OutputTokens => output,
            Self::Tokens | Self::Configured => input + output,
        }
    }
}
