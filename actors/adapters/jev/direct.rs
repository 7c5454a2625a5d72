//! Jev over HTTP, with a key of its own.

use std::{sync::Arc, time::Duration};

use serde_json::{Map, Value, json};
use ureq::{Agent, tls::TlsConfig};

use super::wire::{Answers, probabilities, typed};

const MODEL: &str = "jev-1.13.0";
const BASE: &str = "https://api.typesafe.ai";

pub(crate) struct Direct {
    pub key: String,
    pub base: Option<String>,
    pub patience: Duration,
}

impl Direct {
    pub(super) fn ask(&self, state: &Value, questions: Map<String, Value>) -> Result<Answers, String> {
        #[expect(
            deprecated,
            reason = "ring has no post-quantum key exchange, but builds with nothing more than a C compiler"
        )]
        let tls =
            TlsConfig::builder().unversioned_rustls_crypto_provider(Arc::new(rustls::crypto::ring::default_provider()));
        // No redirect and no proxy of this process: the evidence goes where the asker said, or nowhere.
        let config = Agent::config_builder().tls_config(tls.build()).timeout_global(Some(self.patience));
        let agent = config.max_redirects(0).proxy(None).build().new_agent();
        let base = self.base.as_deref().unwrap_or(BASE).trim_end_matches('/').trim_end_matches("/v1");
        let body = json!({"model": MODEL, "state": state, "questions": typed(questions, "noul")});
        let reply = agent
            .post(format!("{base}/v1/systemone"))
            .header("authorization", format!("Bearer {}", self.key))
            .content_type("application/json")
            .send(body.to_string())
            .and_then(|mut reply| reply.body_mut().read_to_vec())
            .map_err(|cause| format!("the request to Jev failed: {cause}"))?;
        let reply: Value =
            serde_json::from_slice(&reply).map_err(|cause| format!("Jev's reply is not JSON: {cause}"))?;
        Ok((reply["model"].as_str().unwrap_or(MODEL).to_owned(), probabilities(&reply["answers"], "noul")))
    }
}
