//! A provider's error in one shape, however pi's back end has wrapped it.

use std::sync::LazyLock;

use regex::Regex;

use super::{FailureFacts, pattern};
use crate::model::text::head;

const LONGEST_TEXT: usize = 16_000;
/// The fields in which providers put the name of an error.
const CODE_FIELDS: [&str; 6] = ["code", "type", "status", "reason", "error_type", "x-amzn-errortype"];

/// The pattern of a JSON field. Fields are found by their look and not by parsing, because Google's SDK and gateways
/// put one JSON body into a string of another, and pi cuts long ones short.
static FIELD: LazyLock<Regex> = LazyLock::new(|| pattern(r#"["']([a-z0-9_-]+)["']\s*:\s*["']?([^"',{}\[\]]*)"#));
static ESCAPE: LazyLock<Regex> = LazyLock::new(|| pattern(r#"\\+(?:n|("))"#));
/// The pattern of a status at the start of a message: `429 {…}`, `Mistral API error (429): …`, or either behind a
/// compaction's `… failed: `.
static STATUS: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r"^(?:[a-z -]+: )*(?:[a-z0-9 ._-]*error \(|error code |http )?([45][0-9][0-9])(?:[ :)]|$)")
});
static LIMIT: LazyLock<Regex> = LazyLock::new(|| pattern("limit|quota|too many|exceed|exhaust"));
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
        let text = ESCAPE.replace_all(text.trim(), |found: &regex::Captures<'_>| {
            found.get(1).map_or(" ", |_| "\"")
        });
        let in_body = FIELD
            .captures_iter(&text)
            .map(|found| found.extract().1)
            .map(|[name, value]| (name, value));
        let fields: Vec<_> = (facts
            .headers
            .iter()
            .map(|(name, value)| (name.as_str(), value.as_str())))
        .chain(in_body)
        .map(|(name, value)| (name.to_lowercase(), value.trim().to_owned()))
        .collect();
        let named = fields.iter().filter(|(name, _)| CODE_FIELDS.contains(&name.as_str()));
        // The Responses API and Bedrock reach us as `code: sentence`.
        let prefixes = text
            .split(": ")
            .take(4)
            .map(|prefix| prefix.trim_start_matches("Error Code "));
        let codes = named
            .filter_map(|(_, value)| value.split(':').next())
            .chain(prefixes)
            .map(str::to_lowercase);
        let in_field = || {
            let numbers = fields
                .iter()
                .filter(|(name, _)| ["status_code", "status", "code"].contains(&name.as_str()));
            numbers
                .filter_map(|(_, value)| value.parse().ok())
                .find(|status| (400..600).contains(status))
        };
        let status = facts
            .status
            .or_else(|| STATUS.captures(&text)?[1].parse().ok())
            .or_else(in_field);
        let is_about_a_limit = status == Some(429) || LIMIT.is_match(&text);
        let period = match PERIOD.captures(&text) {
            Some(found) if is_about_a_limit && found.get(1).is_some() => Some(Period::MinuteOrLess),
            Some(_) if is_about_a_limit => Some(Period::DayOrMore),
            _ => None,
        };
        Self {
            facts,
            status,
            codes: codes.collect(),
            period,
            fields,
            text: text.into_owned(),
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
        let sizes = SIZES
            .captures(&self.text)
            .map(|found| found.extract().1.map(|size| size.parse::<u64>().ok()));
        sizes.is_some_and(|[limit, requested]| requested > limit)
    }
}
