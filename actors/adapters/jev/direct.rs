//! Jev over HTTP, with a key of its own.

use std::time::Duration;

use serde_json::{Map, Value, json};

use super::wire::{Answers, probabilities, with_type};
use crate::http;

const MODEL: &str = "jev-1.13.0";
const BASE: &str = "https://api.typesafe.ai";

/// A client of Jev's own API.
pub struct Direct {
    /// The API key, from `JEV_API_KEY`.
    pub key: String,
    /// The address of the API, if it is not the usual one.
    pub base: Option<String>,
    pub time_limit: Duration,
}

impl Direct {
    pub(super) fn ask(&self, state: &Value, questions: Map<String, Value>) -> Result<Answers, String> {
        // The asker may be another process, with other proxies than ours.
        let agent = http::client(self.time_limit).proxy(None).build().new_agent();
        let base = self
            .base
            .as_deref()
            .unwrap_or(BASE)
            .trim_end_matches('/')
            .trim_end_matches("/v1");
        let body = json!({"model": MODEL, "state": state, "questions": with_type(questions, "noul")});
        let reply = agent
            .post(format!("{base}/v1/systemone"))
            .header("authorization", format!("Bearer {}", self.key))
            .content_type("application/json")
            .send(body.to_string())
            .and_then(|mut reply| reply.body_mut().read_to_vec())
            .map_err(|cause| format!("the request to Jev failed: {cause}"))?;
        let reply: Value =
            serde_json::from_slice(&reply).map_err(|cause| format!("Jev's reply is not JSON: {cause}"))?;
        Ok((
            reply["model"].as_str().unwrap_or(MODEL).to_owned(),
            probabilities(&reply["answers"], "noul"),
        ))
    }
}
