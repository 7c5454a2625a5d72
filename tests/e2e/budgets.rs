//! Limits on what jobs and batches spend, and pauses when going on would be a waste.

use std::time::Duration;

use serde_json::{Value, json};

use crate::{shortcuts::in_turn, support::*};

/// A job that takes this many turns, with no two alike.
fn spender(project: &Project, id: &str, turns: usize, keys: Value) -> Value {
    let replies: Vec<_> = (1..turns)
        .map(|turn| bash(&format!("echo {turn}")))
        .chain([done()])
        .collect();
    project.job(id, replies, keys)
}

#[test]
fn a_running_batch_takes_a_new_budget_and_keeps_it() {
    let project = Project::new();
    let replies = [bash(&gate("a")), bash("echo 2"), bash("echo 3"), bash("echo 4"), done()];
    let run = project.start_batch(
        [project.job("a", replies, json!({}))],
        json!({"budget": {"tokens": 200}}),
    );
    project.until_at("a");
    has(
        project.refusal(&["queue", "budget", "--tokens", "many"]),
        "budget.tokens",
    );
    project.run(&["queue", "budget", "--tokens", "400"], 0);
    project.open("a");
    assert_eq!(run.status(3)["usage"]["tokens"], 400);
    has(&project.json(&["resume"], 3)["message"], "budget.tokens (400)");
    has(
        project.refusal(&["queue", "budget", "--tokens", "900"]),
        "is not running",
    );
}

#[test]
fn a_new_limit_on_time_leaves_the_default_one_on_cost() {
    let project = Project::new();
    let run = project.start_batch([project.job("a", [bash(&gate("a")), done()], json!({}))], json!({}));
    project.until_at("a");
    project.run(&["queue", "budget", "--time", "2h"], 0);
    project.open("a");
    has(
        &events_of(&run.status(0), "control_applied")[0],
        "the budget is now $50, 2h",
    );
}

#[test]
fn a_limit_on_turns_tokens_or_cost_ends_a_job_across_its_attempts() {
    let project = Project::new();
    let tokens = [
        bash("echo 1"),
        http_error(529, ""),
        Reply {
            input_tokens: Some(5000),
            ..bash("echo 2")
        },
        done(),
    ];
    let jobs = [
        spender(&project, "exact", 2, json!({"limits": {"turns": 2}})),
        spender(&project, "turns", 9, json!({"limits": {"turns": 2}})),
        spender(&project, "cost", 9, json!({"limits": {"cost": 0.003}})),
        project.job("tokens", tokens, json!({"limits": {"tokens": 5100}})),
    ];
    let status = project.batch(jobs, in_turn(), 1);
    let limited = "limit_exceeded";
    outcomes(
        &status,
        &[
            ("turns", limited, 1),
            ("cost", limited, 1),
            ("tokens", limited, 2),
            ("exact", "success", 1),
        ],
    );
    assert_eq!(
        ["turns", "cost", "tokens"].map(|id| project.provider.calls_to(id).len()),
        [2, 3, 3]
    );
}

#[test]
fn a_spent_budget_stops_running_jobs_until_resume_raises_it() {
    let project = Project::new();
    let jobs = [
        spender(&project, "a", 5, json!({})),
        spender(&project, "b", 5, json!({})),
    ];
    let status = project.batch(jobs, json!({"budget": {"cost": 0.003}, "retry": {"maxAttempts": 1}}), 3);
    assert_eq!(
        (&status["status"], &status["reason"]),
        (&json!("paused"), &json!("budget"))
    );
    let calls = project.provider.calls().len();
    assert!(
        (3..=4).contains(&calls),
        "{calls} calls, with at most one other in flight"
    );
    project.run(&["resume"], 3);
    assert_eq!(project.provider.calls().len(), calls);
    assert_eq!(
        project.json(&["resume", "--set", "budget.cost=1"], 0)["usage"]["tokens"],
        1000
    );
}

#[test]
fn a_limit_holds_by_estimates_when_the_server_reports_no_usage() {
    let project = Project::new();
    let wordy = |turn| Reply {
        text: "word ".repeat(800),
        no_usage: true,
        ..bash(&format!("echo {turn}"))
    };
    let row = project.run_one(
        Vec::from_iter((0..9).map(wordy)),
        json!({"limits": {"cost": 0.08}}),
        json!({}),
        1,
    );
    assert_eq!(
        (&row["failureKind"], &row["usage"]["estimated"]),
        (&json!("limit_exceeded"), &json!(true))
    );
    let calls = project.provider.calls();
    let sent = calls.iter().map(|call| call.body.to_string().len()).sum::<usize>() as f64 / 4.0;
    assert!(
        (0.8..=1.0).contains(&(row["usage"]["input"].as_f64().unwrap() / sent)),
        "{sent} sent: {row}"
    );
    assert_eq!(row["usage"]["output"].as_u64().unwrap() / 1000, calls.len() as u64);
    has(project.run(&["status"], 0).0, "(estimated)");
    has(project.run(&["show", "a"], 0).0, "(estimated)");
    has(project.run(&["list"], 0).0, "~$");
    has(project.read(artifact(&project.status(), "summary.md")), "(estimated)");
}

#[test]
fn a_call_that_is_cut_or_given_up_in_flight_is_estimated_and_a_refused_one_is_not() {
    let project = Project::new();
    project.file("agent/settings.json", r#"{"retry": {"baseDelayMs": 1}}"#);
    let jobs = [
        project.job(
            "cut",
            [
                Reply {
                    cut: true,
                    ..say(&"word ".repeat(80))
                },
                done(),
            ],
            json!({}),
        ),
        project.job(
            "stopped",
            [hang(), done()],
            json!({"limits": {"providerSilence": "5s"}}),
        ),
        project.job("refused", [http_error(503, "Down"), rate_limited(), done()], json!({})),
    ];
    let status = project.batch(jobs, in_turn(), 0);
    let [cut, stopped, refused] = ["cut", "stopped", "refused"].map(|id| &job(&status, id)["usage"]);
    assert_eq!(
        [cut, stopped, refused, &status["usage"]].map(|usage| &usage["estimated"]),
        [true, true, false, true]
    );
    assert_eq!((&cut["output"], &refused["tokens"]), (&json!(110), &json!(100)));
    assert!(stopped["input"].as_u64() > Some(500), "{stopped}");
}

#[test]
fn a_token_budget_starts_no_further_job() {
    let keys = json!({"worker": {"command": [STAND_IN]}, "concurrency": 1, "budget": {"tokens": 200}});
    let status = Project::new().batch(vec![json!({"prompt": "x"}); 3], keys, 3);
    outcomes(&status, &[("t002", "success", 1), ("t003", "queued", 0)]);
}

#[test]
fn a_time_budget_stops_a_running_job_and_is_not_renewed_by_resume() {
    let project = Project::new();
    let keys = json!({"worker": {"command": [STAND_IN]}, "budget": {"time": "1s"}, "limits": {"grace": "200ms"}});
    let status = project.batch([waiting("a")], keys, 3);
    assert_eq!(status["reason"], "budget");
    project.assert_no_process_is_left();
    assert_eq!(
        project.json(&["resume"], 3)["jobs"][0]["attempts"],
        status["jobs"][0]["attempts"]
    );
}

#[test]
fn a_cost_limit_on_a_model_with_no_price_is_refused_unless_tokens_are_limited_too() {
    let project = Project::new();
    for table in ["budget", "limits"] {
        let plan = project.plan(
            [project.job("a", [done(), done()], json!({}))],
            json!({table: {"cost": 1}}),
        );
        let run = ["run", &plan, "--model", "scripted/free"];
        has(project.refusal(&run), &format!("set {table}.tokens too"));
        project.run(&[&run[..], &["--set", &format!("{table}.tokens=9000")]].concat(), 0);
    }
    assert_eq!(project.provider.calls().len(), 2);
}

#[test]
fn exhausted_quota_pauses_with_the_message_of_the_provider_and_spends_no_retry() {
    let project = Project::new();
    let jobs = [project.job("a", [http_error(429, "insufficient_quota: top up"), done()], json!({}))];
    let status = project.batch(jobs, json!({"retry": {"maxAttempts": 1}}), 3);
    assert_eq!(
        (&status["status"], &status["reason"]),
        (&json!("paused"), &json!("quota"))
    );
    has(&status["message"], "top up");
    assert_eq!(project.provider.calls().len(), 1);
    project.run(&["resume"], 0);
}

#[test]
fn a_usage_limit_with_a_reset_time_is_waited_out_unattended() {
    let project = Project::new();
    let replies = [
        http_error(429, "You have hit your usage limit. Try again in 2s."),
        done(),
    ];
    project.run_one(replies, json!({}), json!({"retry": {"maxAttempts": 1}}), 0);
    let calls = project.provider.calls();
    assert!(calls[1].at - calls[0].at >= Duration::from_secs(2));
}

#[test]
fn a_wait_for_quota_shows_when_it_ends_and_is_bounded_by_quota_wait() {
    let project = Project::new();
    let jobs = || {
        [project.job(
            "a",
            [http_error(429, "You have hit your usage limit. Try again in ~90 min.")],
            json!({}),
        )]
    };
    assert_eq!(
        project.batch(jobs(), json!({"retry": {"quotaWait": "1h"}}), 3)["status"],
        "paused"
    );
    let _run = project.start_batch(jobs(), json!({}));
    until("the batch waited", || project.status()["status"] == "waiting");
    let until: jiff::Timestamp = project.status()["resumeAt"].as_str().unwrap().parse().unwrap();
    assert!((85..=95).contains(&until.duration_since(jiff::Timestamp::now()).as_mins()));
}

#[test]
fn five_jobs_in_a_row_that_fail_for_one_cause_pause_the_batch() {
    let project = Project::new();
    project
        .provider
        .in_order("all", vec![http_error(401, "The key was revoked")]);
    let status = project.batch(vec![json!({"prompt": cue("all")}); 6], json!({"concurrency": 1}), 3);
    assert_eq!(status["reason"], "repeated-failure");
    has(&status["message"], "revoked");
    outcomes(&status, &[("t005", "provider_permanent", 1), ("t006", "queued", 0)]);
    project.provider.in_order("all", vec![done()]);
    outcomes(&project.json(&["resume"], 1), &[("t006", "success", 1)]);
}

#[test]
fn failed_contracts_do_not_pause_the_batch() {
    let failing = json!({"prompt": "x", "acceptance": {"commands": ["false"]}});
    let status = Project::new().batch(
        vec![failing; 7],
        json!({"worker": {"command": [STAND_IN]}, "concurrency": 1}),
        1,
    );
    assert_eq!(column(&status["jobs"], "failureKind"), ["acceptance_failed"; 7]);
}

#[test]
fn starts_wait_visibly_while_memory_is_short() {
    let project = Project::new();
    let plan = project.plan([json!({"id": "a", "prompt": "x"})], on_stand_in());
    let run = project.start(&["run", &plan, "--set", "minFreeMemory=900TiB"]);
    until("it said why it waits", || run.output().1.contains("minFreeMemory"));
    has(project.run(&["status"], 0).0, "minFreeMemory");
    outcomes(&project.status(), &[("a", "queued", 0)]);
    drop(run);
    project.run(&["resume", "--set", "minFreeMemory=0"], 0);
}

#[test]
fn five_launch_errors_in_a_row_pause_the_batch() {
    let command = format!("[ -z \"$PI_JOB_ID\" ] && exec {STAND_IN:?}");
    let keys = json!({"worker": {"command": ["sh", "-c", command]}, "concurrency": 1, "retry": {"maxAttempts": 1}});
    let status = Project::new().batch(vec![json!({"prompt": "x"}); 6], keys, 3);
    assert_eq!(status["reason"], "repeated-failure");
    outcomes(&status, &[("t005", "launch_error", 1), ("t006", "queued", 0)]);
}

#[test]
fn a_last_answer_is_not_followed_by_a_compaction() {
    let project = Project::new();
    project.file("agent/settings.json", r#"{"compaction": {"keepRecentTokens": 1}}"#);
    let replies = [
        bash("seq 500"),
        Reply {
            input_tokens: Some(127_990),
            ..done()
        },
    ];
    project.run_one(replies, json!({"limits": {"turns": 2}}), json!({}), 0);
    assert_eq!(project.provider.calls().len(), 2);
}

#[test]
fn an_overflow_that_compaction_cannot_mend_is_the_providers_failure() {
    let project = Project::new();
    project.file("agent/settings.json", r#"{"compaction": {"keepRecentTokens": 1}}"#);
    let row = project.run_one(
        [bash("seq 500"), bash("seq 600"), http_error(400, "prompt is too long")],
        json!({}),
        json!({}),
        1,
    );
    assert_eq!(
        (&row["failureKind"], &row["attempts"]),
        (&json!("provider_permanent"), &json!(1))
    );
    assert!(project.provider.calls().len() > 3, "pi never tried to compact");
}
