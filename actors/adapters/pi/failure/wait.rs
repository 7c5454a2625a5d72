//! Finds how long a provider asks us to wait, wherever it says so.

use std::{sync::LazyLock, time::Duration};

use jiff::{Timestamp, civil::DateTime, fmt::rfc2822, tz::Offset};
use regex::Regex;

use super::{
    FailureClass, pattern,
    reply::{ErrorReply, Period},
};

/// The longest wait that is not taken for the reset of a spent allowance. Such a wait is a default, or the rest of the
/// minute.
const TOO_SHORT_FOR_A_RESET: Duration = Duration::from_secs(60);
/// The pattern of a number with a unit of time, as in `1.5s` or `2 hours`. It captures the number and the unit's start.
const AMOUNT: &str = r"([0-9]+(?:\.[0-9]+)?) ?(ms|milli|d|h|m|s)(?:ays?|ours?|rs?|in(?:ute)?s?|s?ec(?:ond)?s?)?";

/// The wait that the reply asks for. Which of its times counts depends on the error's class.
pub(super) fn requested_wait(reply: &ErrorReply<'_>, class: FailureClass, now: Timestamp) -> Option<Duration> {
    // The provider's times are on its own clock.
    let now = reply
        .facts
        .headers
        .get("date")
        .and_then(|date| instant(date))
        .unwrap_or(now);
    let field = |name| wait_named_by(reply.field(name)?, now);
    let milliseconds = || seconds(reply.field("retry-after-ms")?.parse::<f64>().ok()? / 1000.0);
    // Google's field is its sentence's time, rounded down.
    let in_body = in_sentence(&reply.text, now)
        .max(field("retrydelay"))
        .or_else(|| field("retry_after"));
    let in_header = milliseconds().or_else(|| field("retry-after"));
    let reset = field("resets_in_seconds")
        .or_else(|| field("resets_at"))
        .or_else(|| field("quotaresetdelay"));
    match class {
        FailureClass::Permanent | FailureClass::DeadLogin => None,
        FailureClass::Transient | FailureClass::Unknown => in_header.or(in_body),
        FailureClass::RateLimit => in_header
            .max(in_body)
            .or(reset)
            .or_else(|| latest_reset_of_spent_limits(reply, now)),
        FailureClass::Quota => {
            let is_long = |wait: &Duration| *wait > TOO_SHORT_FOR_A_RESET;
            let long_wait = in_body.max(in_header).filter(is_long);
            if let Some(wait) = reset.or(long_wait) {
                return Some(wait);
            }

            let wait = latest_reset_of_spent_limits(reply, now).or(in_body)?;
            let is_for_a_day_or_more = reply.period == Some(Period::DayOrMore) || reply.is_about_a_long_quota();
            if is_for_a_day_or_more && !is_long(&wait) {
                None
            } else {
                Some(wait)
            }
        }
    }
}

/// The latest reset among the limits that are used up. Providers also send the resets of those that are not.
fn latest_reset_of_spent_limits(reply: &ErrorReply<'_>, now: Timestamp) -> Option<Duration> {
    // Anthropic calls paid overage "rejected" for everyone who has not bought any.
    let is_a_reset = |name: &str| name.contains("-reset") && !name.contains("overage");
    let resets = reply
        .fields
        .iter()
        .filter(|(name, _)| is_a_reset(name) && is_limit_spent(reply, name));
    resets.filter_map(|(_, value)| wait_named_by(value, now)).max()
}

/// Whether the limit whose reset is in the field `reset_field` is used up. The fields that tell have the same name,
/// with another word in place of `reset`.
fn is_limit_spent(reply: &ErrorReply<'_>, reset_field: &str) -> bool {
    let name = reset_field
        .replace("reset-after-seconds", "reset")
        .replace("reset-at", "reset");
    let sibling = |word| reply.field(&name.replace("reset", word));
    let number = |word| sibling(word)?.parse::<f64>().ok();

    if let Some(remaining) = number("remaining") {
        remaining <= 0.0
    } else if let Some(used_percent) = number("used-percent") {
        used_percent >= 100.0
    } else if let Some(status) = sibling("status") {
        status == "rejected"
    } else {
        reply.status == Some(429)
    }
}

/// The wait that a sentence names, as in `try again in 20s`.
fn in_sentence(text: &str, now: Timestamp) -> Option<Duration> {
    static AFTER: LazyLock<Regex> = LazyLock::new(|| {
        pattern(&format!(
            r"(?:(?:again|retry|resets?) (?:in|after)|wait(?: for)?|requested) ~?((?:{AMOUNT},? ?)+)\b"
        ))
    });
    AFTER
        .captures(text)
        .and_then(|found| duration(&found[1]))
        .or_else(|| until_date_in_sentence(text, now))
}

/// The wait until a coming date that a sentence names, as in `resets at 2030-01-01 08:00 UTC`.
fn until_date_in_sentence(text: &str, now: Timestamp) -> Option<Duration> {
    static AT: LazyLock<Regex> = LazyLock::new(|| {
        pattern(concat!(
            r"(?:resets?|access|again|retry) (?:at|on|after) ([0-9]{4}-[0-9-]{5})(?:T| at | )([0-9:]{5,8})(?:\.[0-9]+)?",
            r" ?(Z|UTC|[+-][0-9:]{5})?",
        ))
    });
    let found = AT.captures(text)?;
    let local = format!("{}T{}", &found[1], &found[2]);
    let then: Timestamp = match found.get(3).map(|zone| zone.as_str()) {
        Some(zone) => format!("{local}{}", zone.replace("UTC", "Z")).parse().ok()?,
        // Z.ai is the one provider known to leave the zone out, and means China's.
        None => Offset::constant(8).to_timestamp(local.parse::<DateTime>().ok()?).ok()?,
    };
    (then > now).then(|| until(then, now))
}

/// Reads a time as the wait from now. The value may be seconds from now, seconds or milliseconds since 1970, a date, or
/// a duration such as `1m30s`.
pub(in crate::pi) fn wait_named_by(value: &str, now: Timestamp) -> Option<Duration> {
    let since_1970 = |seconds: f64| Some(until(Timestamp::from_millisecond((seconds * 1000.0) as i64).ok()?, now));
    match value.parse::<f64>() {
        Ok(number @ 1e12..) => since_1970(number / 1000.0),
        Ok(number @ 1e9..) => since_1970(number),
        Ok(number) => seconds(number),
        Err(_) => instant(value).map(|then| until(then, now)).or_else(|| duration(value)),
    }
}

/// Adds up the amounts of time in a text such as `1m30s`.
fn duration(text: &str) -> Option<Duration> {
    static PART: LazyLock<Regex> = LazyLock::new(|| pattern(AMOUNT));
    let part = |[amount, unit]: [&str; 2]| {
        let unit = match unit.to_lowercase().as_str() {
            "d" => 86_400.0,
            "h" => 3600.0,
            "m" => 60.0,
            "s" => 1.0,
            _ => 0.001,
        };
        seconds(amount.parse::<f64>().ok()? * unit)
    };
    PART.captures_iter(text)
        .filter_map(|found| part(found.extract().1))
        .reduce(Duration::saturating_add)
}

fn seconds(number: f64) -> Option<Duration> {
    Duration::try_from_secs_f64(number).ok()
}

/// Reads a date in the form of RFC 3339, or in that of an HTTP header.
fn instant(text: &str) -> Option<Timestamp> {
    text.parse()
        .ok()
        .or_else(|| Some(rfc2822::parse(text).ok()?.timestamp()))
}

/// The time from `now` to `then`, or zero if that is past.
fn until(then: Timestamp, now: Timestamp) -> Duration {
    then.duration_since(now).try_into().unwrap_or_default()
}
