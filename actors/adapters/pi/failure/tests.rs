//! Errors in the shapes that pi's back ends give them. The sentences are paraphrases.

use proptest::prelude::*;
use serde_json::{Value, json};

use super::{FailureClass::*, *};

/// 2030-01-01T00:00:00Z
const NOW: Timestamp = Timestamp::constant(1_893_456_000, 0);

fn read(facts: Value) -> (FailureClass, Option<f64>) {
    let failure = Failure::read(&serde_json::from_value(facts).unwrap(), NOW);
    (
        failure.class,
        failure.wait.map(|wait| (wait.as_secs_f64() * 1000.0).round() / 1000.0),
    )
}

#[track_caller]
fn assert_all(class: FailureClass, cases: &[(&str, Option<f64>)]) {
    let found = cases
        .iter()
        .map(|(message, wait)| (message, read(json!({"message": message})), wait));
    let wrong: Vec<_> = found.filter(|(_, found, wait)| *found != (class, **wait)).collect();
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[test]
fn a_limit_on_this_minute_is_a_rate_limit() {
    assert_all(
        RateLimit,
        &[
            ("429 status code (no body)", None),
            (
                r#"429: {"message":"Rate limit reached; add a card at /account/billing"}"#,
                None,
            ),
            (
                "429: tokens per min (TPM): Limit 900, Used 800, Requested 200. Try again in 20ms.",
                Some(0.02),
            ),
            ("429 Quota exceeded for metric: requests_per_minute", None),
            (
                "429: 20 requests per minute. Add credits for 1000 requests per day",
                None,
            ),
            ("429: You exceeded your current quota. Please retry in 1.5s.", Some(1.5)),
            (
                "429: reached organization max RPM: 3, please try again after 2 seconds",
                Some(2.0),
            ),
            (
                "Azure OpenAI API error (429): over the token rate limit. Retry after 6 seconds.",
                Some(6.0),
            ),
            (
                r#"Mistral API error (429): {"type":"rate_limited","code":"1300"}"#,
                None,
            ),
            (r#"429: {"code":"1302","message":"High concurrency"}"#, None),
            (
                "Throttling error: Too many tokens, please wait before trying again.",
                None,
            ),
            (
                "Error Code rate_limit_exceeded: Slow down. Try again in 1m2.5s",
                Some(62.5),
            ),
            (
                r#"{"type":"error","error":{"type":"rate_limit_error","message":"Later"}}"#,
                None,
            ),
            (
                r#"{"error":{"code":429,"message":"Check quota","status":"RESOURCE_EXHAUSTED"}}"#,
                None,
            ),
            (
                "Auto-compaction failed: Summarization failed: 429 status code (no body)",
                None,
            ),
        ],
    );
}

#[test]
fn a_spent_allowance_is_quota() {
    assert_all(
        Quota,
        &[
            ("402: {}", None),
            (r#"429: {"code":"insufficient_quota"}"#, None),
            (
                r#"400 {"error":{"type":"invalid_request_error","message":"The credit balance is too low"}}"#,
                None,
            ),
            ("400 You are out of extra usage", None),
            ("403: The team has used all available credits", None),
            ("403: Key limit exceeded", None),
            ("401 Insufficient balance", None),
            (
                r#"429: {"type":"exceeded_current_quota_error","message":"The account is suspended"}"#,
                None,
            ),
            (r#"429: {"code":"1113","message":"余额不足"}"#, None),
            ("429: you have reached your weekly usage limit", None),
            ("429: request reached organization TPD rate limit", None),
            ("Throttling error: Too many tokens per day", None),
            (
                "429: tokens per day (TPD): Limit 900, Used 800, Requested 200. Try again in 2m5s.",
                Some(125.0),
            ),
            (
                "You have hit your ChatGPT usage limit (plus plan). Try again in ~12 min.",
                Some(720.0),
            ),
            (
                "429 You've reached your monthly allowance. Resets in 1d 2h. Learn more",
                Some(93_600.0),
            ),
            (
                r#"429: {"type":"usage_limit_reached","resets_at":1893456090}"#,
                Some(90.0),
            ),
            (
                r#"429: {"type":"usage_limit_reached","resets_in_seconds":4}"#,
                Some(4.0),
            ),
            (
                "400 API usage limits reached. You will regain access on 2030-01-02 at 00:00 UTC.",
                Some(86_400.0),
            ),
            (
                r#"429: {"code":"1308","message":"It will reset at 2030-01-01 09:00:00"}"#,
                Some(3600.0),
            ),
            ("429: Rate limit exceeded. Please wait 5 minutes", Some(300.0)),
            (
                "Server requested 900s retry delay (max: 60s). 429 Slow down",
                Some(900.0),
            ),
            ("Context overflow recovery failed: Summarization failed: 402: {}", None),
        ],
    );
}

#[test]
fn a_provider_that_is_down_or_out_of_reach_is_transient() {
    assert_all(
        Transient,
        &[
            ("502 <html>Rate limit and usage limit documentation</html>", None),
            ("529 status code (no body)", None),
            ("408 status code (no body)", None),
            (r#"503: {"message":"Loading model","type":"unavailable_error"}"#, None),
            (r#"429: {"type":"engine_overloaded_error"}"#, None),
            (r#"{"type":"error","error":{"type":"overloaded_error"}}"#, None),
            (
                r#"{"type":"error","error":{"type":"api_error","message":"Not now"}}"#,
                None,
            ),
            ("server_error: Something broke", None),
            ("Model stream error: it stopped", None),
            ("Provider finish_reason: error", None),
            ("terminated: other side closed (UND_ERR_SOCKET)", None),
            ("Stream ended without finish_reason", None),
            ("Connection error.: connect ECONNREFUSED 127.0.0.1:443", None),
        ],
    );
}

#[test]
fn only_what_can_never_work_is_permanent() {
    assert_all(
        Permanent,
        &[
            ("401: Incorrect API key; request timed out 500 times", None),
            ("400: Incorrect API key provided", None),
            (
                r#"{"error":{"code":400,"status":"INVALID_ARGUMENT","details":[{"reason":"API_KEY_INVALID"}]}}"#,
                None,
            ),
            ("404: no such model", None),
            (
                r#"404: {"message":"model 'small:1b' not found, try pulling it first"}"#,
                None,
            ),
            ("400: Model Not Exist", None),
            ("429: Request too large on tokens per min (TPM). Try again in 1h", None),
            ("429: tokens per minute: Limit 6000, Used 0, Requested 9000", None),
            (r#"400: {"type":"exceed_context_size_error"}"#, None),
            ("400 prompt is too long", None),
            (r#"400: {"code":"unsupported_parameter"}"#, None),
            ("Provider finish_reason: content_filter", None),
            ("Provider stopped with: SAFETY", None),
            ("Validation error: a tool result has no call", None),
        ],
    );
}

#[test]
fn what_no_rule_knows_is_unknown() {
    assert_all(
        Unknown,
        &[
            (
                r#"400 {"error":{"type":"invalid_request_error","message":"Talk to your administrator"}}"#,
                None,
            ),
            ("403: This workspace is resting", None),
            ("404 page not found", None),
            ("Something new happened", None),
            ("", None),
        ],
    );
}

#[test]
fn headers_name_the_wait_and_a_long_one_is_quota() {
    let unified = |part: &str| format!("anthropic-ratelimit-unified-{part}");
    let cases = [
        (json!({"retry-after": "7"}), RateLimit, Some(7.0)),
        (
            json!({"retry-after": "1", "retry-after-ms": "250"}),
            RateLimit,
            Some(0.25),
        ),
        (
            json!({"retry-after": "Tue, 01 Jan 2030 00:01:00 GMT"}),
            RateLimit,
            Some(60.0),
        ),
        (
            json!({"retry-after": "Tue, 01 Jan 2030 01:00:09 GMT", "date": "Tue, 01 Jan 2030 01:00:00 GMT"}),
            RateLimit,
            Some(9.0),
        ),
        (json!({"retry-after": "-1"}), RateLimit, None),
        (json!({"retry-after": "soon"}), RateLimit, None),
        (json!({"retry-after": "299"}), RateLimit, Some(299.0)),
        (json!({"retry-after": "300"}), Quota, Some(300.0)),
        (json!({"x-ratelimit-reset": "1893456012000"}), RateLimit, Some(12.0)),
        (
            json!({"x-ratelimit-remaining-tokens": "0", "x-ratelimit-reset-tokens": "7.5s",
                "x-ratelimit-remaining-requests": "90", "x-ratelimit-reset-requests": "2h3m"}),
            RateLimit,
            Some(7.5),
        ),
        (
            json!({"anthropic-ratelimit-requests-remaining": "0",
                "anthropic-ratelimit-requests-reset": "2030-01-01T00:00:20Z"}),
            RateLimit,
            Some(20.0),
        ),
        (
            json!({unified("status"): "allowed", unified("reset"): "1893459600"}),
            RateLimit,
            None,
        ),
        (
            json!({unified("status"): "rejected", unified("reset"): "1893456030",
                unified("7d-status"): "allowed", unified("7d-reset"): "1893999999",
                unified("overage-status"): "rejected", unified("overage-reset"): "1895999999"}),
            Quota,
            Some(30.0),
        ),
    ];
    for (headers, class, wait) in cases {
        assert_eq!(
            read(json!({"message": "No", "status": 429, "headers": headers})),
            (class, wait),
            "{headers}"
        );
    }
}

#[test]
fn googles_quota_id_decides_even_inside_another_body() {
    let refusal = |ids: &[&str]| {
        let violations: Vec<_> = ids
            .iter()
            .map(|id| json!({"quotaId": id, "quotaValue": "10"}))
            .collect();
        let details = json!([{"violations": violations}, {"retryDelay": "41s"}]);
        let body = json!({"error": {"code": 429, "message": "You exceeded your current quota", "details": details}});
        read(json!({"message": json!({"error": {"message": format!("{body:#}"), "code": 429}}).to_string()}))
    };
    assert_eq!(refusal(&["InputTokensPerModelPerMinute"]), (RateLimit, Some(41.0)));
    assert_eq!(
        refusal(&["InputTokensPerModelPerMinute", "RequestsPerDayPerProject"]),
        (Quota, None)
    );
}

#[test]
fn a_few_seconds_are_not_the_reset_of_a_day_or_of_a_balance() {
    for message in ["429: requests per day. Try again in 8s", "402 Pay up"] {
        assert_eq!(
            read(json!({"message": message, "headers": {"retry-after": "8"}})),
            (Quota, None),
            "{message}"
        );
    }
}

#[test]
fn the_event_that_ended_a_stream_says_what_the_message_lacks() {
    let event = json!({"type": "error", "error": {"type": "usage_limit_reached", "resets_in_seconds": 7000}});
    assert_eq!(
        read(json!({"message": "Codex error: No more", "event": event.to_string()})),
        (Quota, Some(7000.0))
    );
    assert_eq!(
        read(json!({"message": "You have hit your ChatGPT usage limit.", "status": 429})),
        (RateLimit, None)
    );
}

#[test]
fn pis_own_judgement_counts_where_nothing_firmer_is_said() {
    assert_eq!(read(json!({"message": "Odd", "retryable": true})).0, Transient);
    assert_eq!(read(json!({"message": "400 Odd", "overflow": true})).0, Permanent);
    assert_eq!(
        read(json!({"message": "429 too many tokens", "overflow": true})).0,
        RateLimit
    );
}

#[test]
fn unknown_words_in_mid_stream_are_transient_and_known_ones_keep_their_class() {
    assert_eq!(
        read(json!({"message": "The backend went away", "accepted": true})).0,
        Transient
    );
    assert_eq!(
        read(json!({"message": "Odd", "accepted": true, "event": r#"{"code":400}"#})).0,
        Transient
    );
    assert_eq!(
        read(json!({"message": "Odd", "event": r#"{"code":"new"}"#})).0,
        Transient
    );
    assert_eq!(read(json!({"message": "Odd", "event": r#"{"status":400}"#})).0, Unknown);
    assert_eq!(
        read(json!({"message": "context_length_exceeded: Too much", "accepted": true})).0,
        Permanent
    );
}

#[test]
fn a_dead_login_names_the_command_that_renews_it() {
    let refresh = |cause: &str| json!({"message": format!("OAuth refresh failed for acme: {cause}")});
    let cases = [
        (
            refresh("request failed. status=400; body={}; stack=at file.js:503:1"),
            "pi auth login acme",
        ),
        (
            refresh("token refresh failed (401): The token was used before"),
            "pi auth login acme",
        ),
        (refresh("403 Forbidden: No"), "pi auth login acme"),
        (refresh("the refresh token was revoked"), "pi auth login acme"),
        (
            json!({"message": "401 No", "oauthProvider": "acme"}),
            "pi auth login acme",
        ),
        (
            json!({"message": "Your session has expired. Please reauthenticate."}),
            "aws login",
        ),
        (
            json!({"message": "It expired. To refresh this SSO session, log in"}),
            "aws sso login",
        ),
        (
            json!({"message": "invalid_grant"}),
            "gcloud auth application-default login",
        ),
    ];
    for (facts, command) in cases {
        let failure = Failure::read(&serde_json::from_value(facts).unwrap(), NOW);
        assert_eq!(failure.class, DeadLogin, "{}", failure.message);
        assert!(
            failure.message.starts_with(&format!("log in again with `{command}`")),
            "{}",
            failure.message
        );
    }
    assert_eq!(read(json!({"message": "401 No"})).0, Permanent);
}

#[test]
fn a_refresh_that_got_no_verdict_on_the_token_is_transient() {
    assert_all(
        Transient,
        &[
            (
                "OAuth refresh failed for acme: failed (503): <p style='font-weight: 400'>",
                None,
            ),
            ("OAuth refresh failed for acme: failed with status 429", None),
            (
                "OAuth refresh failed for acme: certificate has expired; stack=at file.js:401:7",
                None,
            ),
        ],
    );
}

proptest! {
    #[test]
    fn any_time_that_a_server_sends_is_bounded(time in "[0-9]{1,400}(\\.[0-9]{1,9})?(ms|s|d)?|inf|NaN|.{0,20}") {
        let facts = json!({"message": format!("429 Try again in {time}"), "headers": {"retry-after": time}});
        prop_assert!(read(facts).1.unwrap_or(0.0) <= Span::LONGEST.as_secs_f64());
    }
}
