//! Reads a failed model call from pi's error fields. The model's prose and tool output never come here.

use std::{sync::LazyLock, time::Duration};

use jiff::{Timestamp, fmt::rfc2822};
use regex::{Regex, RegexBuilder};
use serde::{Deserialize, Serialize};

use crate::model::{Span, text::head};

/// What the worker extension knows of a failed call. `retryable` and `overflow` are pi's own judgement.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(crate) struct FailureFacts {
    message: String,
    retryable: bool,
    overflow: bool,
    status: Option<u16>,
    retry_after: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Failure {
    pub class: FailureClass,
    pub message: String,
    pub status: Option<u16>,
    /// When the provider says that it is worth trying again.
    pub wait: Option<Duration>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum FailureClass {
    /// Too many calls or tokens just now.
    RateLimit,
    /// The account's allowance is used up.
    Quota,
    Transient,
    Permanent,
}

fn pattern(source: &str) -> Regex {
    RegexBuilder::new(source).case_insensitive(true).unicode(false).build().expect("a valid regex")
}

static STATUS: LazyLock<Regex> = LazyLock::new(|| pattern(r"^(?:[\w -]*error \()?([45]\d\d)\b"));
static QUOTA: LazyLock<Regex> = LazyLock::new(|| {
    pattern(concat!(
        r"insufficient[_ ](quota|credits?|balance|funds)|usage[_ ]?limit|quota exceeded|exceeded your current quota",
        r"|out of (budget|credits)|credit balance|available balance|billing[_ ](hard|error|not)|allowance",
        r#"|reached (your monthly|today's)|"code"\s*:\s*"?1308\b"#,
    ))
});
/// Some providers word a limit per minute as a quota.
static SHORT_TERM: LazyLock<Regex> = LazyLock::new(|| pattern(r"per ?(min|sec)|retry in [\d.]+m?s\b"));
static RATE_LIMIT: LazyLock<Regex> = LazyLock::new(|| pattern(r"rate[ _-]?limit|too many requests|^throttling error"));
static CONNECTION: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"terminated|timed out|connection error|ECONN|stream ended|overloaded|fetch failed"));
static RESETS_IN: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"(?:try again in|resets? (?:in|after)|retry (?:in|after)|requested) ~?((?:[\d.]+ ?(?:ms|[dhms][a-z]*),? ?)+)",
    )
});
static RESETS_AT: LazyLock<Regex> = LazyLock::new(|| pattern(r#""resets_(at|in_seconds)"\s*:\s*(\d+)"#));

impl Failure {
    pub(crate) fn read(facts: &FailureFacts, now: Timestamp) -> Self {
        let message = head(&facts.message, 2000);
        let status = facts.status.or_else(|| STATUS.captures(&message)?[1].parse().ok());
        let class = match status {
            Some(402) => FailureClass::Quota,
            None | Some(400 | 403 | 429) if QUOTA.is_match(&message) && !SHORT_TERM.is_match(&message) => {
                FailureClass::Quota
            }
            // A request that is larger than the whole limit per minute will never fit.
            _ if facts.overflow || message.contains("Request too large") => FailureClass::Permanent,
            Some(429) => FailureClass::RateLimit,
            Some(408 | 409 | 425 | 500..) => FailureClass::Transient,
            Some(_) => FailureClass::Permanent,
            None if RATE_LIMIT.is_match(&message) => FailureClass::RateLimit,
            None if facts.retryable || CONNECTION.is_match(&message) => FailureClass::Transient,
            None => FailureClass::Permanent,
        };
        let from_header = facts.retry_after.as_deref().and_then(|header| retry_after(header.trim(), now));
        let from_text = reset_in_text(&message, now);
        // A short header on a quota error is a default, and the text has the real time.
        let wait = if class == FailureClass::Quota { from_text.or(from_header) } else { from_header.or(from_text) };
        Self { class, message, status, wait: wait.map(|wait| wait.min(Span::LONGEST)) }
    }

    /// For a call that the extension said nothing about.
    pub(crate) fn from_text(message: &str, now: Timestamp) -> Self {
        Self::read(&FailureFacts { message: message.to_owned(), ..FailureFacts::default() }, now)
    }
}

fn until(then: Timestamp, now: Timestamp) -> Duration {
    then.duration_since(now).try_into().unwrap_or_default()
}

fn retry_after(header: &str, now: Timestamp) -> Option<Duration> {
    let date = || Some(until(rfc2822::parse(header).ok()?.timestamp(), now));
    header.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok()).or_else(date)
}

fn reset_in_text(message: &str, now: Timestamp) -> Option<Duration> {
    if let Some(found) = RESETS_AT.captures(message) {
        let seconds: u32 = found[2].parse().ok()?;
        let at = Timestamp::from_second(seconds.into()).ok()?;
        return Some(if &found[1] == "at" { until(at, now) } else { Duration::from_secs(seconds.into()) });
    }
    humantime::parse_duration(&RESETS_IN.captures(message)?[1].to_lowercase().replace([' ', ','], "")).ok()
}

#[cfg(test)]
mod tests {
    use super::{FailureClass::*, *};

    #[test]
    fn errors_fall_into_their_classes() {
        let cases = [
            (r#"429: {"message":"Rate limit reached; add a card at /account/billing"}"#, RateLimit, None),
            ("429: Rate limit reached. Please try again in 1.5s.", RateLimit, Some(1500)),
            ("429 Quota exceeded for metric: requests per minute", RateLimit, None),
            (r#"429: {"code":"insufficient_quota"}"#, Quota, None),
            ("402: {}", Quota, None),
            ("429: Request too large for m on tokens per min (TPM): Limit 30000, Requested 45000", Permanent, None),
            ("400 Your credit balance is too low", Quota, None),
            ("You have hit your ChatGPT usage limit (plus plan). Try again in ~12 min.", Quota, Some(720_000)),
            ("429 You've reached your monthly allowance. Resets in 1d 2h. Learn more", Quota, Some(93_600_000)),
            (r#"429: {"type":"usage_limit_reached","resets_at":90}"#, Quota, Some(90_000)),
            ("502 <html>", Transient, None),
            ("529 status code (no body)", Transient, None),
            ("terminated: other side closed (UND_ERR_SOCKET)", Transient, None),
            ("Stream ended without finish_reason", Transient, None),
            ("401: Incorrect API key; request timed out 500 times", Permanent, None),
            ("404: no such model", Permanent, None),
        ];
        for (message, class, wait) in cases {
            let failure = Failure::from_text(message, Timestamp::UNIX_EPOCH);
            assert_eq!((failure.class, failure.wait), (class, wait.map(Duration::from_millis)), "{message}");
        }
    }

    #[test]
    fn retry_after_is_seconds_or_a_date() {
        let wait = |header| retry_after(header, Timestamp::UNIX_EPOCH).map(|wait| wait.as_secs());
        assert_eq!(
            [wait("7"), wait("Thu, 01 Jan 1970 00:01:00 GMT"), wait("-1"), wait("soon")],
            [Some(7), Some(60), None, None]
        );
    }
}
