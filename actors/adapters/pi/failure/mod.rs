//! Reads a failed model call: whose trouble it is, and for how long. The model's prose and tool output never come here.

mod login;
mod reply;
mod rules;
#[cfg(test)]
mod tests;
pub(super) mod wait;

use std::{collections::BTreeMap, sync::LazyLock, time::Duration};

use jiff::Timestamp;
use regex::{Regex, RegexBuilder};
use serde::{Deserialize, Serialize};

use crate::model::{Span, text::head};
use reply::ErrorReply;

/// No pi process is kept for a wait this long. The batch waits instead, as it does for any quota.
const QUOTA_WAIT: Duration = Duration::from_secs(300);

/// What the worker extension knows of a failed call. `retryable` and `overflow` are pi's own judgement.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct FailureFacts {
    message: String,
    retryable: bool,
    overflow: bool,
    /// Whether the provider had begun its reply, so that the error came in mid-stream.
    accepted: bool,
    /// The provider's name, if pi is logged in to it through OAuth.
    oauth_provider: Option<String>,
    status: Option<u16>,
    headers: BTreeMap<String, String>,
    /// The event that ended a stream, as JSON. pi's message keeps only its sentence.
    event: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Failure {
    pub class: FailureClass,
    pub message: String,
    pub status: Option<u16>,
    /// When the provider says that it is worth trying again.
    pub wait: Option<Duration>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum FailureClass {
    /// Too many calls or tokens just now.
    RateLimit,
    /// The account's allowance is used up.
    Quota,
    /// The login has expired or was revoked, and only the user can renew it.
    DeadLogin,
    /// The provider or the way to it is down, overloaded or broken.
    Transient,
    /// This request is known never to work.
    Permanent,
    /// No rule knows it, so it may be the request's fault or the provider's.
    Unknown,
}

fn pattern(source: &str) -> Regex {
    RegexBuilder::new(source)
        .case_insensitive(true)
        .build()
        .expect("a valid regex")
}

impl FailureFacts {
    /// Whether pi, left alone, would make the same call again.
    pub fn would_be_retried(&self) -> bool {
        self.retryable && !self.overflow
    }
}

impl Failure {
    pub fn read(facts: &FailureFacts, now: Timestamp) -> Self {
        let reply = ErrorReply::new(facts);
        if let Some(command) = login::command_to_log_in(&reply) {
            let message = format!("log in again with `{command}`: {}", head(&facts.message, 2000));
            return Self {
                class: FailureClass::DeadLogin,
                message,
                status: reply.status,
                wait: None,
            };
        }
        let class = rules::class_of(&reply);
        let wait = wait::named(&reply, class, now).map(|wait| wait.min(Span::LONGEST));
        let class = if wait >= Some(QUOTA_WAIT) {
            FailureClass::Quota
        } else {
            class
        };
        Self {
            class,
            message: head(&facts.message, 2000),
            status: reply.status,
            wait,
        }
    }

    /// For a call that the extension said nothing about.
    pub fn from_text(message: &str, now: Timestamp) -> Self {
        Self::read(
            &FailureFacts {
                message: message.to_owned(),
                ..FailureFacts::default()
            },
            now,
        )
    }

    /// Whether a reply had begun and broke off, so that the provider had taken the call.
    pub fn is_a_cut_stream(&self) -> bool {
        static CUT: LazyLock<Regex> = LazyLock::new(|| pattern(rules::CUT_STREAM));
        self.status.is_none() && CUT.is_match(&self.message)
    }
}
