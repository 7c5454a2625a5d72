//! Posts a notification to `notify.webhook`.

use std::time::Duration;

/// Posts the JSON, and blocks until it is taken. The error leaves out the URL, which is a secret.
pub fn post(url: &str, json: &str, patience: Duration) -> Result<(), String> {
    let agent = super::http::client(patience)
        .http_status_as_error(false)
        .build()
        .new_agent();
    match agent.post(url).content_type("application/json").send(json) {
        Ok(reply) if reply.status().is_success() => Ok(()),
        Ok(reply) => Err(format!("answered {}", reply.status())),
        Err(cause) => Err(format!("failed: {cause}").replace(url, "the URL")),
    }
}
