//! The table that gives an error its class. The first rule whose signs are all there decides.

use std::{ops::RangeInclusive, sync::LazyLock};

use regex::Regex;

use super::{
    FailureClass::{self, Permanent, Quota, RateLimit, Transient, Unknown},
    login::REFRESH_FAILED,
    pattern,
    reply::{ErrorReply, Period},
};

/// Something that a rule looks for in an error.
enum Sign {
    Status(RangeInclusive<u16>),
    NoStatus,
    /// The error has one of these codes, which commas separate.
    Code(&'static str),
    /// The header or field of this name has this value.
    Field(&'static str, &'static str),
    /// The error names a quota of a day or more.
    LongQuotaId,
    /// The error is about a limit that is counted over this period.
    Per(Period),
    /// The request alone is larger than the limit.
    LargerThanTheLimit,
    Words(Regex),
    /// pi takes the error for an overflow of the model's context.
    PiSeesOverflow,
    PiWouldRetry,
    /// The provider had begun its reply.
    Accepted,
    /// The error was an event of a stream.
    InAStream,
}

const QUOTA_CODES: &str = "insufficient_quota, insufficient_balance, insufficient_credits, insufficient_user_quota, \
    billing_error, billing_hard_limit_reached, billing_not_active, budget_exceeded, credit_limit, arrearage, \
    usage_limit_reached, usage_not_included, gousagelimiterror, freeusagelimiterror, creditserror, \
    subscription_sharing_usage_limit_exceeded, subscription_sharing_workplace_individual_usage_limit_exceeded, \
    exceeded_current_quota_error, servicequotaexceededexception";
/// The codes that Z.ai sends as a 429 for no balance, a plan's window, or a plan that has lapsed.
const ZAI_QUOTA_CODES: &str = "1113, 1304, 1308, 1309, 1310, 1311, 1316, 1317, 1318, 1319, 1320, 1321";
const PERMANENT_CODES: &str = "invalid_api_key, api_key_invalid, invalid_authentication_error, \
    unrecognizedclientexception, model_not_found, model_not_supported, model_decommissioned, invalid_model, \
    deploymentnotfound, context_length_exceeded, exceed_context_size_error, request_too_large, \
    string_above_max_length, content_filter, content_policy_violation, invalid_prompt, invalid_value, invalid_type, \
    invalid_image, invalid_json_schema, invalid_function_parameters, unknown_parameter, unsupported_parameter, \
    unsupported_value, missing_required_parameter";
/// The codes of errors that go away by themselves. `tool_use_failed` is Groq's 400 for a tool call that the model got
/// wrong, and may get right next time.
const TRANSIENT_CODES: &str = "overloaded_error, engine_overloaded_error, server_is_overloaded, server_busy, 1305, \
    modelnotreadyexception, modeltimeoutexception, websocket_connection_limit_reached, tool_use_failed";

// Providers use a broad code for several kinds of error, so one counts only where the sentence says nothing more.
const BROAD_RATE_CODES: &str = "rate_limit_error, rate_limit_exceeded, rate_limit_reached_error, rate_limited, \
    too_many_requests, resource_exhausted, slow_down, throttlingexception, throttling error, 1302, 1303";
const BROAD_PERMANENT_CODES: &str = "authentication_error, unauthenticated, not_found_error, invalid_argument, \
    validationexception, validation error, accessdeniedexception, resourcenotfoundexception";
const BROAD_TRANSIENT_CODES: &str = "api_error, server_error, internal, internal_error, unavailable, timeout_error, \
    deadline_exceeded, internal server error, model stream error, modelerrorexception, service unavailable";

const QUOTA_WORDS: &str = concat!(
    "(insufficient|not enough|no( more| remaining)?) (account )?(quota|credit|balance|funds)",
    "|out of (budget|credit|funds|quota|(extra )?usage)",
    "|(usage|spend|spending|credit|billing|budget|key)[ _]?(hard )?(limit|cap)",
    "|(quota|credits?|balance|budget|funds) (is |are |has |have )?(been )?(exceeded|exhausted|depleted|used up|too low)",
    "|(exceeded|exhausted|used( up)?|depleted) (all )?(of )?(your|its|the|available) ([a-z]+ )*(quota|credits|budget)",
    "|(credit|available|negative) balance|(purchase|buy) (more )?credits|payment required|recharge|top up",
    "|allowance|limit exhausted|is not available on the [a-z ]+ plan|insufficient_quota",
);
const OVERLOAD_WORDS: &str = "overloaded|at capacity|high demand|servers? (is |are )?(currently )?busy";
const RATE_WORDS: &str = "rate[ _-]?limit|too many requests|throttl|rate increased too quickly";
const PERMANENT_WORDS: &str = concat!(
    "(incorrect|invalid|no|missing) (x-)?api[ -]?key|api key (is )?(not valid|invalid|expired)",
    "|(no such|unknown|invalid|unsupported) model|not a valid model|no endpoints found",
    r"|model\b.{0,120}(not found|not exist|is not supported|decommissioned)",
    "|(prompt|input) (is )?too long|context (length|window|size)|maximum prompt length",
    "|content (management |usage )?(policy|filter)|content_filter|content exists risk|prompt blocked|was flagged",
    "|refused to complete|stopped with: (safety|sensitive|prohibited|blocklist|spii|recitation|guardrail|content)",
);
/// The words for a reply that began and broke off.
pub(super) const CUT_STREAM: &str =
    "(^|: )terminated|ended without|stream (ended|closed|disconnected|was interrupted)|websocket closed";
/// The words for a broken connection. pi knows more of them, but gives no judgement of a compaction's call.
const CONNECTION_WORDS: &str = concat!(
    "timed? ?out|connection (error|refused|reset|closed|lost)|ECONN|EPIPE|ENOTFOUND|EAI_AGAIN|fetch failed",
    "|socket hang up|network.?error|websocket error|(server|internal).?error|unavailable|upstream",
    "|(finish_reason|stopped with): (error|malformed)|provider returned (an )?error|retry your request",
);

/// The rules in order. Each is a class, and the signs that an error must all have to get it.
static RULES: LazyLock<Vec<(FailureClass, Vec<Sign>)>> = LazyLock::new(|| {
    use Sign::*;
    let status = |status| Status(status..=status);
    let words = |source| Words(pattern(source));
    vec![
        // `login.rs` has picked out the dead logins, so this is trouble at the server that refreshes them.
        (Transient, vec![words(REFRESH_FAILED)]),
        // Structure that has one meaning.
        (Quota, vec![status(402)]),
        (Quota, vec![Code(QUOTA_CODES)]),
        (Quota, vec![Code(ZAI_QUOTA_CODES)]),
        (Quota, vec![LongQuotaId]),
        (Quota, vec![Field("quotavalue", "0")]),
        (
            Quota,
            vec![status(429), Field("anthropic-ratelimit-unified-status", "rejected")],
        ),
        (Quota, vec![status(429), Field("x-codex-primary-used-percent", "100")]),
        (Quota, vec![status(429), Field("x-codex-secondary-used-percent", "100")]),
        (Permanent, vec![Code(PERMANENT_CODES)]),
        (Transient, vec![Code(TRANSIENT_CODES)]),
        (Permanent, vec![Status(500..=599), PiSeesOverflow]),
        (Transient, vec![Status(500..=599)]),
        // A 429 or a 400 can mean any of these, and only the sentence tells them apart.
        (Permanent, vec![LargerThanTheLimit]),
        (Permanent, vec![words("request too large")]),
        (Quota, vec![Per(Period::DayOrMore)]),
        (RateLimit, vec![Per(Period::MinuteOrLess)]),
        (RateLimit, vec![status(429), words("retry in [0-9.]+m?s")]),
        // pi words every 429 from Codex so. A spent plan comes with its name or its reset.
        (
            RateLimit,
            vec![status(429), words(r"^You have hit your ChatGPT usage limit\.$")],
        ),
        (Quota, vec![words(QUOTA_WORDS)]),
        (Transient, vec![words(OVERLOAD_WORDS)]),
        // What a status or a broad code means when nothing more is said.
        (RateLimit, vec![status(429)]),
        (RateLimit, vec![Code(BROAD_RATE_CODES)]),
        (Permanent, vec![status(401)]),
        (Permanent, vec![status(413)]),
        (Permanent, vec![PiSeesOverflow]),
        (Permanent, vec![Code(BROAD_PERMANENT_CODES)]),
        (Transient, vec![Status(408..=409)]),
        (Transient, vec![Status(424..=425)]),
        (Transient, vec![Status(498..=499)]),
        (Transient, vec![NoStatus, Code(BROAD_TRANSIENT_CODES)]),
        // Wording alone.
        (RateLimit, vec![words(RATE_WORDS)]),
        (Transient, vec![NoStatus, PiWouldRetry]),
        (Permanent, vec![words(PERMANENT_WORDS)]),
        (Transient, vec![NoStatus, words(CUT_STREAM)]),
        (Transient, vec![NoStatus, words(CONNECTION_WORDS)]),
        // Whatever the words are, a request that the provider took was not refused for good.
        (Transient, vec![Accepted]),
        (Transient, vec![NoStatus, InAStream]),
    ]
});

impl Sign {
    fn is_in(&self, reply: &ErrorReply<'_>) -> bool {
        match self {
            Self::Status(range) => reply.status.is_some_and(|status| range.contains(&status)),
            Self::NoStatus => reply.status.is_none(),
            Self::Code(codes) => codes
                .split(", ")
                .any(|code| reply.codes.iter().any(|found| found == code)),
            Self::Field(name, value) => reply.field(name) == Some(value),
            Self::LongQuotaId => reply.is_about_a_long_quota(),
            Self::Per(period) => reply.period == Some(*period),
            Self::LargerThanTheLimit => reply.asks_for_more_than_the_limit(),
            Self::Words(words) => words.is_match(&reply.text),
            Self::PiSeesOverflow => reply.facts.overflow,
            Self::PiWouldRetry => reply.facts.retryable,
            Self::Accepted => reply.facts.accepted,
            Self::InAStream => !reply.facts.event.is_empty(),
        }
    }
}

pub(super) fn class_of(reply: &ErrorReply<'_>) -> FailureClass {
    let rule = RULES
        .iter()
        .find(|(_, signs)| signs.iter().all(|sign| sign.is_in(reply)));
    rule.map_or(Unknown, |(class, _)| *class)
}
