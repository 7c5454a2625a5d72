//! The exact model that a batch runs on, with its thinking level.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::written::display_as_json;

/// A model as the preflight resolved it. The batch keeps to it, even if pi's default changes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PinnedModel {
    pub provider: String,
    pub id: String,
    pub thinking: Option<Thinking>,
    /// Whether pi's price list has a price for the model.
    pub priced: bool,
}

impl std::fmt::Display for PinnedModel {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}/{}", self.provider, self.id)
    }
}

/// How much the model thinks before it answers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Thinking {
    Off,
    Minimal,
    Low,
    Medium,
    High,
    Xhigh,
    Max,
}

display_as_json!(Thinking);
