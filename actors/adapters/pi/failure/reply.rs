//! A provider's error in one shape, however pi's back end has wrapped it.

use std::sync::LazyLock;

use regex::Regex;

use super::{FailureFacts, pattern};
use crate::model::text::head;

/// How much of a message, or of an event, is searched.
const LONGEST_TEXT: usize = 16_000;
/// The fields in which providers put the name of an error.
const CODE_FIELDS: [&str; 6] = ["code", "type", "status", "reason", "error_type", "x-amzn-errortype"];

/// The pattern of a JSON field. Fields are found by their look and not by parsing, because Google's SDK and gateways
/// put one JSON body into a string of another, and pi cuts long ones short.
static FIELD: LazyLock<Regex> = LazyLock::new(|| pattern(r#"["']([a-z0-9_-]+)["']\s*:\s*["']?([^"',{}\[\]]*)"#));
/// The pattern of an escaped line break or quote, at any depth of nesting. The quote is captured.
static ESCAPE: LazyLock<Regex> = LazyLock::new(|| pattern(r#"\\+(?:n|("))"#));
/// The pattern of a status at the start of a message: `429 {…}`, `Mistral API error (429): …`, or either behind a
/// compaction's `… failed: `.
static STATUS: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r"^(?:[a-z -]+: )*(?:[a-z0-9 ._-]*error \(|error code |http )?([45][0-9][0-9])(?:[ :)]|$)")
});
/// The words that show an error to be about a limit.
static LIMIT: LazyLock<Regex> = LazyLock::new(|| pattern("limit|quota|too many|exceed|exhaust"));
/// The words for what a limit is counted over. Those for a minute or less are captured.
static PERIOD: LazyLock<Regex> = LazyLock::new(|| {
    pattern(concat!(
        r"(per[ _-]?(?:min|sec|60 ?s)|/min|\b[io]?[rt]p[ms]\b|\bqp[ms]\b|concurren)",
        r"|per[ _-]?(?:day|week|month|86400)|/day|\b[rt]pd\b|daily|weekly|monthly|today's",
    ))
});

/// What a limit is counted over.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Period {
    MinuteOrLess,
    DayOrMore,
}

/// A provider's error, taken apart for the rules to look at.
pub(super) struct ErrorReply<'a> {
    pub facts: &'a FailureFacts,
    pub status: Option<u16>,
    /// The start of pi's message and of the stream's last event, without JSON's escapes for quotes and line breaks.
    pub text: String,
    /// The headers, and then the fields of the body at any depth. Names are in lower case.
    pub fields: Vec<(String, String)>,
    /// Every name that the error goes by, in lower case.
    pub codes: Vec<String>,
    /// The first period that the text names. A later one may belong to an offer to raise another limit.
    pub period: Option<Period>,
}

impl<'a> ErrorReply<'a> {
    pub(super) fn new(facts: &'a FailureFacts) -> Self {
        let text = format!(
            "{} {}",
            head(&facts.message, LONGEST_TEXT),
            head(&facts.event, LONGEST_TEXT)
        );
        let text = unescaped(text.trim());
        let fields = fields_of(facts, &text);
        let status = facts.status.or_else(|| status_in(&text, &fields));
        Self {
            facts,
            status,
            codes: codes_in(&text, &fields),
            period: period_in(&text, status),
            fields,
            text,
        }
    }

    pub(super) fn field(&self, name: &str) -> Option<&str> {
        self.fields
            .iter()
            .find(|(found, _)| found == name)
            .map(|(_, value)| value.as_str())
    }

    /// Whether the reply names a quota of a day or more. Google names every quota that was passed, and a day's outlasts
    /// a minute's.
    pub(super) fn is_about_a_long_quota(&self) -> bool {
        static LONG: LazyLock<Regex> = LazyLock::new(|| pattern("day|daily|week|month"));
        let mut ids = self
            .fields
            .iter()
            .filter(|(name, _)| name == "quotaid" || name == "quota_limit");
        ids.any(|(_, id)| LONG.is_match(id))
    }

    /// Whether the request alone is larger than the limit, as in `Limit 6000, Requested 9000`.
    pub(super) fn asks_for_more_than_the_limit(&self) -> bool {
        static SIZES: LazyLock<Regex> =
            LazyLock::new(|| pattern(r"limit:? ([1-9][0-9]*),(?: used:? [0-9]+,)? requested:? ~?([0-9]+)"));
        let Some(found) = SIZES.captures(&self.text) else {
            return false;
        };
        let limit = found[1].parse::<u64>().ok();
        let requested = found[2].parse::<u64>().ok();
        requested > limit
    }
}

/// The text with plain quotes for escaped ones, and spaces for escaped line breaks.
fn unescaped(text: &str) -> String {
    let replacement = |found: &regex::Captures<'_>| if found.get(1).is_some() { "\"" } else { " " };
    ESCAPE.replace_all(text, replacement).into_owned()
}

/// Lists the headers and then the fields in the text, as [`ErrorReply::fields`] has them.
fn fields_of(facts: &FailureFacts, text: &str) -> Vec<(String, String)> {
    let mut fields = Vec::new();
    for (name, value) in &facts.headers {
        fields.push((name.to_lowercase(), value.trim().to_owned()));
    }
    for found in FIELD.captures_iter(text) {
        let (_, [name, value]) = found.extract();
        fields.push((name.to_lowercase(), value.trim().to_owned()));
    }
    fields
}

/// Lists every name that the error goes by, in lower case.
fn codes_in(text: &str, fields: &[(String, String)]) -> Vec<String> {
    let mut codes = Vec::new();
    for (name, value) in fields {
        if CODE_FIELDS.contains(&name.as_str())
            && let Some(code) = value.split(':').next()
        {
            codes.push(code.to_lowercase());
        }
    }
    // The Responses API and Bedrock reach us as `code: sentence`.
    for prefix in text.split(": ").take(4) {
        codes.push(prefix.trim_start_matches("Error Code ").to_lowercase());
    }
    codes
}

/// The HTTP status at the start of the text, or else in one of its fields.
fn status_in(text: &str, fields: &[(String, String)]) -> Option<u16> {
    if let Some(found) = STATUS.captures(text)
        && let Ok(status) = found[1].parse::<u16>()
    {
        return Some(status);
    }
    fields
        .iter()
        .filter(|(name, _)| ["status_code", "status", "code"].contains(&name.as_str()))
        .filter_map(|(_, value)| value.parse::<u16>().ok())
        .find(|status| (400..600).contains(status))
}

/// The first period that the text names, if the error is about a limit.
fn period_in(text: &str, status: Option<u16>) -> Option<Period> {
    let is_about_a_limit = status == Some(429) || LIMIT.is_match(text);
    if !is_about_a_limit {
        return None;
    }
    let is_short = PERIOD.captures(text)?.get(1).is_some();
    Some(if is_short {
        Period::MinuteOrLess
    } else {
        Period::DayOrMore
    })
}
