//! Providers' errors as they come through each of pi's APIs, through a stream, and through a compaction.

use std::{
    io::{BufRead, BufReader},
    process::Stdio,
    time::Duration,
};

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};

use crate::{shortcuts::in_turn, support::*};

fn once() -> Value {
    json!({"retry": {"maxAttempts": 1}})
}

/// A project whose models are behind this API of pi's. pi makes no retry of its own.
fn speaking(api: &str) -> Project {
    let project = Project::new();
    let models = merged(
        project.provider.models(),
        json!({"providers": {"scripted": {"api": api}}}),
    );
    project.file("agent/models.json", models.to_string());
    project.file(
        "agent/settings.json",
        r#"{"retry": {"enabled": false}, "compaction": {"keepRecentTokens": 1}}"#,
    );
    project
}

/// The job outlives these refusals in one attempt, and pays only for its answer. The first names a wait of 2 s.
#[track_caller]
fn assert_waits_out(project: &Project, refusals: &[Reply]) -> Value {
    let row = project.run_one([refusals, &[done()]].concat(), json!({}), once(), 0);
    let calls = project.provider.calls();
    let usage = &row["usage"];
    assert_eq!(calls.len(), refusals.len() + 1);
    assert!(calls[1].at - calls[0].at >= Duration::from_secs(2));
    assert_eq!(calls.last().unwrap().transcript(), calls[0].transcript());
    assert_eq!(
        (&row["attempts"], &usage["tokens"], &usage["estimated"]),
        (&json!(1), &json!(100), &json!(false))
    );
    row
}

/// The batch waits for a reset that is two hours away.
#[track_caller]
fn assert_waits_for_the_reset(project: &Project, refusal: Reply) {
    let _run = project.start_batch([project.job("a", [refusal], json!({}))], once());
    project.until_job("a", "failureKind", "none");
    until("the batch waited", || project.status()["resumeAt"].is_string());
    let status = project.status();
    let reset: jiff::Timestamp = status["resumeAt"].as_str().unwrap().parse().unwrap();
    assert_eq!(status["reason"], "quota");
    assert!(
        (115..=121).contains(&reset.duration_since(jiff::Timestamp::now()).as_mins()),
        "{status}"
    );
}

fn anthropic_error(kind: &str) -> Value {
    json!({"type": "error", "error": {"type": kind, "message": "Not now."}})
}

#[test]
fn anthropics_rate_limits_are_waited_out_and_its_usage_keeps_its_parts() {
    let project = speaking("anthropic-messages");
    let limited = anthropic_error("rate_limit_error");
    let row = assert_waits_out(
        &project,
        &[refusal(429, limited.clone()).retry_after(2), in_stream(limited)],
    );
    assert_eq!(
        ["input", "output", "cacheRead", "cacheWrite"].map(|part| &row["usage"][part]),
        [40, 10, 30, 20]
    );
    let parts = "40 input, 10 output, 30 cache read, 20 cache write";
    has(project.run(&["show", "a"], 0).0, parts);
    has(project.read(artifact(&project.status(), "summary.md")), parts);
}

#[test]
fn a_spent_window_of_a_claude_plan_is_known_by_its_headers() {
    let spent = refusal(429, anthropic_error("rate_limit_error"))
        .header("anthropic-ratelimit-unified-status", "rejected")
        .header(
            "anthropic-ratelimit-unified-reset",
            jiff::Timestamp::now().as_second() + 7200,
        );
    assert_waits_for_the_reset(&speaking("anthropic-messages"), spent);
}

#[test]
fn an_error_in_mid_stream_is_retried_and_its_output_is_estimated() {
    let project = speaking("anthropic-messages");
    let broken = Reply {
        text: "word ".repeat(80),
        ..in_stream(anthropic_error("overloaded_error"))
    };
    let usage = project.run_one([broken, done()], json!({}), json!({}), 0)["usage"].clone();
    assert_eq!(project.provider.calls_to("a").len(), 2);
    assert_eq!(
        (&usage["estimated"], usage["output"].as_u64() >= Some(110)),
        (&json!(true), true),
        "{usage}"
    );
}

fn failed_response(error: Value) -> Reply {
    in_stream(json!({"type": "response.failed", "response": {"status": "failed", "error": error}}))
}

#[test]
fn rate_limits_of_the_responses_api_are_waited_out() {
    let error = json!({"code": "rate_limit_exceeded", "message": "Not now."});
    let refused = refusal(429, json!({"error": error})).header("retry-after-ms", 2000);
    assert_waits_out(&speaking("openai-responses"), &[refused, failed_response(error)]);
}

#[test]
fn a_reset_that_only_the_streams_event_names_is_waited_for() {
    let error = json!({"code": "usage_limit_reached", "message": "No more.", "resets_in_seconds": 7200});
    assert_waits_for_the_reset(&speaking("openai-responses"), failed_response(error));
}

#[test]
fn a_usage_limit_on_codexs_websocket_is_waited_for() {
    let project = Project::new();
    let error = json!({"type": "usage_limit_reached", "message": "No more.", "resets_in_seconds": 7200});
    let mut server = project.program("node");
    server.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/e2e/codex-socket.mjs"));
    server.arg(json!({"type": "error", "error": error, "status_code": 429}).to_string());
    let mut server = server.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let port = BufReader::new(server.stdout.take().unwrap())
        .lines()
        .next()
        .unwrap()
        .unwrap();
    // pi reads the account from the key, which it takes for a JWT.
    let claims = json!({"https://api.openai.com/auth": {"chatgpt_account_id": "nobody"}}).to_string();
    let url = format!("http://127.0.0.1:{port}");
    let key = format!("x.{}.x", BASE64_STANDARD.encode(claims));
    let codex = json!({"providers": {"scripted": {"api": "openai-codex-responses", "baseUrl": url, "apiKey": key}}});
    project.file(
        "agent/models.json",
        merged(project.provider.models(), codex).to_string(),
    );
    assert_waits_for_the_reset(&project, done());
    server.wait().unwrap();
}

fn gemini_quota(id: &str) -> Reply {
    let details = json!([{"violations": [{"quotaId": id, "quotaValue": "5"}]}, {"retryDelay": "2s"}]);
    let message = "You exceeded your current quota.";
    refusal(
        429,
        json!({"error": {"code": 429, "message": message, "status": "RESOURCE_EXHAUSTED", "details": details}}),
    )
}

#[test]
fn geminis_quota_for_a_minute_is_waited_out_and_that_for_a_day_pauses() {
    let project = speaking("google-generative-ai");
    assert_waits_out(
        &project,
        &[gemini_quota("RequestsPerMinute"), gemini_quota("TokensPerMinute")],
    );
    let status = project.batch(
        [project.job("b", [gemini_quota("RequestsPerDay")], json!({}))],
        once(),
        3,
    );
    assert_eq!(
        (&status["status"], &status["reason"]),
        (&json!("paused"), &json!("quota"))
    );
    assert_eq!(project.provider.calls_to("b").len(), 1);
}

#[test]
fn a_rate_limit_inside_a_completions_stream_is_waited_out() {
    let limited = in_stream(json!({"error": {"code": 429, "message": "Rate limit hit upstream. Try again in 2s."}}));
    assert_waits_out(&speaking("openai-completions"), &[limited]);
}

#[test]
fn a_wait_of_hours_is_quota_under_the_throttle_too() {
    let project = Project::new();
    project.configure("[throttle]\nenabled = true");
    assert_waits_for_the_reset(&project, rate_limited().retry_after(7200));
}

#[test]
fn a_request_that_can_never_fit_is_made_once() {
    let project = Project::new();
    let never = http_error(429, "Rate limit on tokens per minute: Limit 6000, Requested 9000");
    assert_eq!(
        project.run_one([never], json!({}), json!({}), 1)["failureKind"],
        "provider_permanent"
    );
    assert_eq!(project.provider.calls_to("a").len(), 1);
}

/// A job whose context overflows until it is compacted. Its first compaction meets this trouble.
fn overflowing(project: &Project, trouble: Reply) -> [Value; 1] {
    // A summary may be of a part that lacks the cue.
    let trouble = std::sync::Arc::new(std::sync::Mutex::new(Some(trouble)));
    let summarise = move || {
        trouble
            .lock()
            .unwrap()
            .take()
            .unwrap_or_else(|| say(&format!("A summary of {}.", cue("a"))))
    };
    let without_a_cue = summarise.clone();
    project.provider.script("", move |_| without_a_cue());
    project.provider.script("a", move |call| {
        match call.body["tools"].as_array().filter(|tools| !tools.is_empty()) {
            None => summarise(),
            Some(_) if call.transcript().contains("A summary of") => done(),
            Some(_) if call.turn() < 2 => bash(&format!("seq {}", 500 + call.turn())),
            Some(_) => http_error(400, "prompt is too long"),
        }
    });
    [json!({"id": "a", "prompt": cue("a")})]
}

#[test]
fn a_compaction_that_is_rate_limited_is_made_again_and_spends_no_retry() {
    let project = speaking("openai-completions");
    let jobs = overflowing(&project, http_error(429, "Rate limit reached. Try again in 2s."));
    outcomes(&project.batch(jobs, once(), 0), &[("a", "success", 1)]);
    let calls = project.provider.calls();
    let refused = calls.iter().position(|call| call.status == 429).unwrap();
    assert!(calls[refused + 1].at - calls[refused].at >= Duration::from_secs(2));
    has(project.last_told("a"), "A summary of");
}

#[test]
fn a_compaction_that_meets_a_spent_quota_pauses_the_batch() {
    let project = speaking("openai-completions");
    let status = project.batch(overflowing(&project, http_error(402, "Pay first")), once(), 3);
    assert_eq!(status["reason"], "quota");
    has(&status["message"], "Pay first");
    outcomes(&project.json(&["resume"], 0), &[("a", "success", 2)]);
}

#[test]
fn no_count_or_price_leaves_a_batch_unreadable() {
    let project = Project::new();
    let mut models = project.provider.models();
    models["providers"]["scripted"]["models"][0]["cost"]["input"] = json!(1e295);
    project.file("agent/models.json", models.to_string());
    let huge = |reply| Reply {
        input_tokens: Some(u64::MAX),
        ..reply
    };
    let jobs = ["a", "b"].map(|id| {
        // The last call reports nothing, so that its cost is estimated from the price.
        let replies = [
            huge(write(id, "")),
            Reply {
                no_usage: true,
                ..done()
            },
        ];
        project.job(id, replies, json!({}))
    });
    project.batch(
        jobs,
        merged(
            in_turn(),
            json!({"throttle": {"enabled": true}, "budget": {"cost": "none"}}),
        ),
        0,
    );
    let usage = &project.status()["usage"];
    assert_eq!(
        (&usage["tokens"], &usage["cost"]),
        (&json!(1_000_000_000_000_u64), &json!(1e9))
    );
    project.run(&["list"], 0);
}
