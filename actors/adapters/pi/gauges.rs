//! Reads a provider's limits from the headers of a response.

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::failure::wait::wait_named_by;
use crate::model::{RateLimitBucket, RateLimitKind};

/// The largest number in a header that can be a real limit.
const LARGEST_LIMIT: f64 = 1e12;

/// Each kind of limit, with the word for it in the names of headers.
const KINDS: [(&str, RateLimitKind); 4] = [
    ("requests", RateLimitKind::Requests),
    ("input-tokens", RateLimitKind::InputTokens),
    ("output-tokens", RateLimitKind::OutputTokens),
    ("tokens", RateLimitKind::Tokens),
];

/// Reads the limits that a response's headers tell of. The headers' names must be in lower case.
pub fn gauges(headers: &BTreeMap<String, String>, now: Timestamp) -> Vec<RateLimitBucket> {
    let mut gauges = Vec::new();
    for (name, kind) in KINDS {
        if let Some(gauge) = anthropic_gauge(headers, name, kind).or_else(|| generic_gauge(headers, name, kind, now))
            && gauge.size >= 1.0
        {
            gauges.push(gauge);
        }
    }
    gauges
}

/// Reads one limit from the `anthropic-ratelimit-…` headers. Such a limit is always a minute's.
fn anthropic_gauge(headers: &BTreeMap<String, String>, name: &str, kind: RateLimitKind) -> Option<RateLimitBucket> {
    let size = number_in(headers, &format!("anthropic-ratelimit-{name}-limit"))?;
    let remaining = number_in(headers, &format!("anthropic-ratelimit-{name}-remaining"))?;
    // Anthropic rounds what is left of tokens to the nearest thousand.
    let rounding = if kind == RateLimitKind::Requests { 0.0 } else { 500.0 };
    Some(RateLimitBucket {
        kind,
        size,
        level: remaining - rounding,
        per_second: size / 60.0,
    })
}

/// Reads one limit from the `x-ratelimit-…` headers that most other providers send.
fn generic_gauge(
    headers: &BTreeMap<String, String>,
    name: &str,
    kind: RateLimitKind,
    now: Timestamp,
) -> Option<RateLimitBucket> {
    let size = number_in(headers, &format!("x-ratelimit-limit-{name}"))?;
    let level = number_in(headers, &format!("x-ratelimit-remaining-{name}"))?;

    // The limit is usually a minute's. Groq's on requests is a day's, which only the reset tells.
    let mut per_second = size / 60.0;
    if let Some(reset) = headers.get(&format!("x-ratelimit-reset-{name}"))
        && let Some(full_in) = wait_named_by(reset, now)
        && !full_in.is_zero()
        && level < size
    {
        let refill_rate = (size - level) / full_in.as_secs_f64();
        let fits_a_minute = (size / 120.0..size / 30.0).contains(&refill_rate);
        if !fits_a_minute {
            per_second = refill_rate;
        }
    }
    Some(RateLimitBucket {
        kind,
        size,
        level,
        per_second,
    })
}

/// The number in a header, if it can be a real limit.
fn number_in(headers: &BTreeMap<String, String>, name: &str) -> Option<f64> {
    let number = headers.get(name)?.trim().parse::<f64>().ok()?;
    (0.0..=LARGEST_LIMIT).contains(&number).then_some(number)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_limit_that_cannot_be_real_is_ignored() {
        for limit in ["1.7e308", "inf", "NaN", "1e-300", "0"] {
            let headers = [
                ("x-ratelimit-limit-tokens", limit),
                ("x-ratelimit-remaining-tokens", "0"),
                ("x-ratelimit-reset-tokens", "1ms"),
            ];
            let headers = headers.map(|(name, value)| (name.into(), value.into())).into();
            assert_eq!(gauges(&headers, Timestamp::UNIX_EPOCH), [], "{limit}");
        }
    }

    #[test]
    fn each_providers_headers_give_a_size_a_level_and_a_rate() {
        let headers = [
            ("anthropic-ratelimit-input-tokens-limit", "120000"),
            ("anthropic-ratelimit-input-tokens-remaining", "9000"),
            ("x-ratelimit-limit-requests", "14400"),
            ("x-ratelimit-remaining-requests", "14370"),
            ("x-ratelimit-reset-requests", "3m0s"),
            ("x-ratelimit-limit-tokens", "6000"),
            ("x-ratelimit-remaining-tokens", "5000"),
            ("x-ratelimit-reset-tokens", "9.7s"),
            ("x-ratelimit-limit-output-tokens", "-1"),
        ];
        let found = gauges(
            &headers.map(|(name, value)| (name.into(), value.into())).into(),
            Timestamp::UNIX_EPOCH,
        );
        let found: Vec<_> = found.iter().map(|it| (it.size, it.level, it.per_second)).collect();
        assert_eq!(
            found,
            [
                (14400.0, 14370.0, 30.0 / 180.0),
                (120000.0, 8500.0, 2000.0),
                (6000.0, 5000.0, 100.0)
            ]
        );
    }
}
