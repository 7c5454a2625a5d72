//! What is known about a failed call, the classes that it may fall in, and how its text is searched.

use std::collections::BTreeMap;

use regex::{Regex, RegexBuilder};
use serde::{Deserialize, Serialize};

/// What the worker extension knows of a failed call.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct FailureFacts {
    pub(super) message: String,
    /// Whether pi takes the error for a temporary one, which is worth a retry.
    pub(super) retryable: bool,
    /// Whether pi takes the error for an overflow of the context.
    pub(super) overflow: bool,
    /// Whether the provider had begun its reply, so that the error came in mid-stream.
    pub(super) accepted: bool,
    /// The provider's name, if pi is logged in to it through OAuth.
    pub(super) oauth_provider: Option<String>,
    pub(super) status: Option<u16>,
    pub(super) headers: BTreeMap<String, String>,
    /// The event that ended a stream, as JSON. pi's message keeps only its sentence.
    pub(super) event: String,
}

impl FailureFacts {
    /// Whether pi, left alone, would make the same call again.
    pub fn would_be_retried(&self) -> bool {
        self.retryable && !self.overflow
    }
}

/// The kind of trouble that made a call fail.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum FailureClass {
    /// The account has sent too many calls or tokens just now.
    RateLimit,
    /// The account's allowance is used up.
    Quota,
    /// The login has expired or was revoked, and only the user can renew it.
    DeadLogin,
    /// The provider or the way to it is down, overloaded or broken.
    Transient,
    /// The request is known never to work.
    Permanent,
    /// No rule knows the error, so it may be the request's fault or the provider's.
    Unknown,
}

/// Compiles a regular expression that ignores case.
pub(super) fn pattern(source: &str) -> Regex {
    RegexBuilder::new(source)
        .case_insensitive(true)
        .build()
        .expect("a valid regex")
}
