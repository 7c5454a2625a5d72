//! What the worker extension asks of the supervisor.

use std::path::PathBuf;

use serde::Deserialize;
use serde_json::Value;

use super::failure::FailureFacts;

/// A request from `extension/worker.ts`, which waits for the reply.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(tag = "ask", rename_all = "snake_case")]
pub enum Ask {
    /// Asks for leave to call the model.
    Permit(RequestSize),
    /// Asks what to do after a call has failed.
    Failed(FailureFacts),
    /// Asks what to do after the context has overflowed and its compaction has failed.
    CompactionFailed,
    /// Asks whether there is anything to tell the model, now that a turn's tools have run.
    TurnEnded,
    /// Asks for leave to run a tool. A write or an edit names its file, and any other tool may write anywhere.
    Tool {
        /// pi's id of the tool call.
        call: String,
        path: Option<PathBuf>,
        command: Option<String>,
        /// Whether what the tool would write or run has the text that stands in for a secret.
        #[serde(default, rename = "hasMask")]
        has_mask: bool,
    },
    /// Asks whether one of pi's reading tools may read this path. With `search`, the tool reads all below it.
    Read { path: PathBuf, search: bool },
    /// Asks for these texts with their secrets masked, before they go to the model.
    Mask { texts: Vec<String> },
    /// Hands in what the model passed to `job_report`, and asks whether it is accepted.
    Report {
        /// The job's report as text, so that one which is nested too deep to parse is still heard, and refused by name.
        report: String,
    },
    /// A message from `extension/classify.ts`. `word` is first the list of usable classifiers, and then the chosen
    /// one's result. The worker extension never sends one.
    Classifier { word: Value },
    /// Asks for leave to end the run.
    Settle,
}

/// What is about to be sent to the model, and what that model costs.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct RequestSize {
    /// The size of the request's text.
    pub bytes: u64,
    pub images: u64,
    pub prices: Prices,
    pub provider: String,
    /// The base URL of the model's API, without credentials or a query.
    pub endpoint: String,
    /// The size of the request's start that other jobs send too.
    pub shared_bytes: u64,
    /// Whether the request says where to cache, as for Anthropic and Bedrock.
    pub is_marked: bool,
    /// Whether the request names a cache, as for OpenAI.
    pub has_key: bool,
}

impl RequestSize {
    /// Whether the provider's limit on tokens leaves out those that it reads from its cache. That is so on Groq,
    /// and for a request with cache marks.
    pub fn limit_skips_cached_tokens(&self) -> bool {
        self.is_marked || self.provider == "groq" || self.endpoint.starts_with("https://api.groq.com/")
    }
}

/// A model's prices for a million tokens.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Prices {
    #[serde(deserialize_with = "price")]
    pub input: f64,
    #[serde(deserialize_with = "price")]
    pub output: f64,
    #[serde(deserialize_with = "price")]
    pub cache_read: f64,
}

/// Reads a price. JavaScript writes one that is not finite as `null`, which counts as no price.
fn price<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<f64, D::Error> {
    Ok(Option::deserialize(deserializer)?.unwrap_or(0.0))
}
