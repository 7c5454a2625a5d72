//! Reads a failed model call: whose trouble it is, and for how long. The model's prose and tool output never come here.

mod facts;
mod login;
mod reply;
mod rules;
#[cfg(test)]
mod tests;
pub(super) mod wait;

use std::{sync::LazyLock, time::Duration};

use facts::pattern;
pub use facts::{FailureClass, FailureFacts};
use jiff::Timestamp;
use regex::Regex;
use reply::ErrorReply;
use serde::{Deserialize, Serialize};

use crate::model::{Span, text::head};

/// The shortest wait that counts as a spent quota. No pi process is kept that long: the batch waits instead.
const QUOTA_WAIT: Duration = Duration::from_secs(300);

/// A failed model call, with its class.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Failure {
    pub class: FailureClass,
    pub message: String,
    pub status: Option<u16>,
    /// The time after which the provider says that it is worth trying again.
    pub wait: Option<Duration>,
}

impl Failure {
    /// Classes a failed call by what the worker extension knows of it.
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
        let wait = wait::requested_wait(&reply, class, now).map(|wait| wait.min(Span::LONGEST));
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

    /// Classes a failed call by its message alone, for when the extension said nothing about it.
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
