//! Reads a provider's limits from the headers of a response.

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::failure::wait::time;
use crate::model::{RateLimitBucket, RateLimitKind};

/// The largest number in a header that can be a real limit.
const LARGEST_LIMIT: f64 = 1e12;

const KINDS: [(&str, RateLimitKind); 4] = [
    ("requests", RateLimitKind::Requests),
    ("input-tokens", RateLimitKind::InputTokens),
    ("output-tokens", RateLimitKind::OutputTokens),
    ("tokens", RateLimitKind::Tokens),
];

/// Reads the limits that a response's headers tell of. The headers' names must be in lower case.
pub fn gauges(headers: &BTreeMap<String, String>, now: Timestamp) -> Vec<RateLimitBucket> {
    let number = |name: String| {
        headers
            .get(&name)?
            .trim()
            .parse::<f64>()
            .ok()
            .filter(|it| (0.0..=LARGEST_LIMIT).contains(it))
    };
    let anthropic_gauge = |name: &str, kind: RateLimitKind| {
        let part = |part| number(format!("anthropic-ratelimit-{name}-{part}"));
        // Anthropic rounds what is left of tokens to the nearest thousand.
        let size = part("limit")?;
        let rounding = if kind == RateLimitKind::Requests { 0.0 } else { 500.0 };
        Some(RateLimitBucket {
            kind,
            size,
            level: part("remaining")? - rounding,
            per_second: size / 60.0,
        })
    };
    let generic_gauge = |name: &str, kind: RateLimitKind| {
        let size = number(format!("x-ratelimit-limit-{name}"))?;
        let level = number(format!("x-ratelimit-remaining-{name}"))?;
        let full_in = headers
            .get(&format!("x-ratelimit-reset-{name}"))
            .and_then(|value| time(value, now));
        // The limit is usually a minute's. Groq's on requests is a day's, which only the reset tells.
        let shown = full_in
            .filter(|it| !it.is_zero() && level < size)
            .map(|it| (size - level) / it.as_secs_f64());
        let is_another_span = |rate: &f64| !(size / 120.0..size / 30.0).contains(rate);
        Some(RateLimitBucket {
            kind,
            size,
            level,
            per_second: shown.filter(is_another_span).unwrap_or(size / 60.0),
        })
    };
    let mut gauges = Vec::new();
    for (name, kind) in KINDS {
        if let Some(gauge) = anthropic_gauge(name, kind).or_else(|| generic_gauge(name, kind))
            && gauge.size >= 1.0
        {
            gauges.push(gauge);
        }
    }
    gauges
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
