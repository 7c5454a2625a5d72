//! A batch's models: which ones a job uses, their providers' troubles, and their rate limits.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{PauseReason, Usage};

/// The models that one job may use, each as `provider/id`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct JobModels {
    /// The job's own model, and then the stronger ones that it escalates to.
    pub escalation_order: Vec<String>,
    /// The models to go on with during a quota or an outage.
    pub fallback: Vec<String>,
    pub reviewer: Option<String>,
}

/// What one model has done for a batch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ModelTally {
    /// How many jobs succeeded on this model.
    pub successes: usize,
    /// What it spent on jobs and their reviews, whatever came of them.
    pub usage: Usage,
}

impl ModelTally {
    /// The model's whole cost, divided by its successes.
    pub fn cost_of_a_success(&self) -> Option<f64> {
        (self.successes > 0).then(|| self.usage.cost / self.successes as f64)
    }
}

/// A model that cannot be used for now.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct ProviderTrouble {
    /// The model, as `provider/id`.
    pub model: String,
    /// What is wrong: `Quota`, `Outage` or `Login`.
    pub reason: PauseReason,
    /// What the provider last said.
    pub said: String,
    /// When it was first seen.
    pub since: Timestamp,
    /// When the model is next tried.
    pub next_try: Timestamp,
    /// Whether the provider itself named `next_try` as the end of the trouble. If it did not, a probe goes first.
    pub resets: bool,
}

impl std::fmt::Display for ProviderTrouble {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let what = match self.reason {
            PauseReason::Quota => "has had no quota left",
            PauseReason::Login => "has had no valid login",
            _ => "has been down",
        };
        write!(
            f,
            "{} {what} since {:.0}, and is tried again at {:.0}: {}",
            self.model, self.since, self.next_try, self.said
        )
    }
}

impl ProviderTrouble {
    /// Trouble for which the provider has named no end.
    #[doc(hidden)]
    pub fn new(model: &str, reason: PauseReason, said: &str, since: Timestamp) -> Self {
        Self {
            model: model.to_owned(),
            reason,
            said: crate::text::one_line(said, 400),
            since,
            next_try: since,
            resets: false,
        }
    }
}

/// What a limit counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum RateLimitKind {
    Requests,
    InputTokens,
    OutputTokens,
    Tokens,
    /// `throttle.tokensPerMinute`, which holds beside whatever the provider says.
    Configured,
}

/// One of a provider's limits, as one response showed it. It is modelled as a bucket that refills evenly.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct RateLimitBucket {
    pub kind: RateLimitKind,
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

impl RateLimitKind {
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
