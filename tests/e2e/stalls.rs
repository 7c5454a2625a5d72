//! Telling a stuck worker from a quiet one.

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::{
    shortcuts::{in_turn, shell_job},
    support::*,
};

fn once() -> Value {
    json!({"retry": {"maxAttempts": 1}})
}

fn limit(key: &str, value: &str) -> Value {
    json!({"limits": {key: value}})
}

#[test]
fn a_provider_that_sends_only_keep_alives_is_shown_as_slow_and_then_stalled() {
    let project = Project::new();
    let status = project.batch([project.job("a", [hang()], limit("providerSilence", "2s"))], once(), 1);
    outcomes(&status, &[("a", "provider_stalled", 1)]);
    assert!(
        events_of(&status, "job_slow")[0]["seq"].as_u64() < events_of(&status, "attempt_finished")[0]["seq"].as_u64()
    );
}

#[test]
fn a_tool_is_stalled_only_with_no_output_and_no_cpu_use() {
    let project = Project::new();
    let running = |id, command| project.job(id, [bash(command), done()], limit("toolSilence", "3s"));
    let jobs = [
        running("asleep", "sleep 300"),
        shell_job(
            "busy",
            "timeout 5 sh -c 'while :; do :; done'",
            limit("toolSilence", "3s"),
        ),
        running("chatty", "for i in $(seq 25); do echo $i; sleep 0.2; done"),
    ];
    let status = project.batch(jobs, once(), 1);
    outcomes(
        &status,
        &[
            ("asleep", "worker_stalled", 1),
            ("busy", "success", 1),
            ("chatty", "success", 1),
        ],
    );
    has(&job(&status, "asleep")["reason"], "sleep 300");
    project.assert_no_process_is_left();
}

#[test]
fn the_timeout_ends_even_a_lively_attempt() {
    let lively = r#"while sleep 0.1; do echo '{"type":"turn_start"}'; done"#;
    let command = format!("[ -z \"$PI_JOB_ID\" ] || {lively}; exec {STAND_IN:?}");
    let keys = json!({"worker": {"command": ["sh", "-c", command]}, "retry": {"maxAttempts": 1}});
    let row = Project::new().run_one([], limit("timeout", "2s"), keys, 1);
    assert_eq!(row["failureKind"], "worker_stalled");
    has(&row["reason"], "limits.timeout");
}

#[test]
fn the_same_call_is_a_loop_only_with_the_same_result() {
    let project = Project::new();
    let mut polling = vec![bash("echo . >>count; wc -l count"); 4];
    polling.push(done());
    let jobs = [
        project.job("polls", polling, json!({})),
        project.job("loops", [bash("echo same")], json!({})),
    ];
    let status = project.batch(
        jobs,
        merged(
            in_turn(),
            json!({"limits": {"repeats": 3}, "retry": {"maxAttempts": 1}}),
        ),
        1,
    );
    outcomes(&status, &[("loops", "worker_stalled", 1), ("polls", "success", 1)]);
    assert_eq!(project.provider.calls_to("loops").len(), 3);
}

#[test]
fn a_cycle_is_ended_after_one_warning_and_polling_is_left_alone() {
    let project = Project::new();
    let jobs = ["heeds", "sleeps", "cycles"].map(|id| json!({"id": id, "prompt": cue(id)}));
    let is_warned = |call: &Call| call.transcript().contains("You have repeated");
    project
        .provider
        .script("cycles", |call| bash(&format!("echo {}", call.turn() % 3)));
    project.provider.script(
        "heeds",
        move |call| if is_warned(call) { done() } else { bash("echo same") },
    );
    project.provider.by_turn(
        "sleeps",
        [vec![bash("sleep 2; echo pending"); 4], vec![done()]].concat(),
    );
    let status = project.batch(
        jobs,
        merged(
            in_turn(),
            json!({"limits": {"repeats": 3}, "retry": {"maxAttempts": 1}}),
        ),
        1,
    );
    outcomes(
        &status,
        &[
            ("cycles", "worker_stalled", 1),
            ("heeds", "success", 1),
            ("sleeps", "success", 1),
        ],
    );
    has(
        &job(&status, "cycles")["reason"],
        "bash echo 0, then bash echo 1, then bash echo 2",
    );
    assert_eq!(
        ["cycles", "heeds"].map(|id| project.provider.calls_to(id).len()),
        [9, 3]
    );
    assert_eq!(project.last_told("cycles").matches("You have repeated").count(), 1);
}

#[test]
fn waiting_out_a_rate_limit_counts_against_no_limit() {
    let limits = json!({"limits": {"providerSilence": "6s", "timeout": "9s"}});
    let row = Project::new().run_one([rate_limited().retry_after(10), done()], limits, once(), 0);
    assert_eq!(row["attempts"], 1);
}

#[test]
fn a_pi_that_never_comes_up_is_a_launch_error() {
    let project = Project::new();
    let command = format!("[ -z \"$PI_JOB_ID\" ] || sleep 300; exec {STAND_IN:?}");
    let keys = json!({"worker": {"command": ["sh", "-c", command]}, "retry": {"maxAttempts": 1}});
    let row = project.run_one([], limit("startup", "3s"), keys, 1);
    assert_eq!(row["failureKind"], "launch_error");
    has(&row["reason"], "limits.startup");
    project.assert_no_process_is_left();
}

#[test]
fn a_retry_wait_of_pi_is_not_a_stall() {
    let project = Project::new();
    project.file("agent/settings.json", r#"{"retry": {"baseDelayMs": 5000}}"#);
    project.run_one(
        [http_error(503, "Overloaded"), done()],
        limit("providerSilence", "4s"),
        once(),
        0,
    );
    assert_eq!(project.provider.calls().len(), 2);
}

#[test]
fn a_pi_that_has_settled_but_will_not_exit_is_ended_and_keeps_its_verdict() {
    let project = Project::new();
    project.extend_workers("pi.on('session_shutdown', () => new Promise((go) => setTimeout(go, 300_000)));");
    assert_eq!(
        project.run_one([done()], limit("grace", "200ms"), json!({}), 0)["attempts"],
        1
    );
    project.assert_no_process_is_left();
}

#[test]
fn time_spent_suspended_is_not_a_stall() {
    let project = Project::new();
    let quiet = json!({"id": "a", "prompt": "stand-in: wait", "limits": {"providerSilence": "5s", "timeout": "6s"}});
    let run = project.start_batch(
        [quiet],
        json!({"worker": {"command": [STAND_IN]}, "retry": {"maxAttempts": 1}}),
    );
    project.until_job("a", "activity", "waiting for the model");
    run.signal(Signal::SIGSTOP);
    // The suspension is the input here, so it has a length.
    std::thread::sleep(std::time::Duration::from_secs(8));
    run.signal(Signal::SIGCONT);
    project.run(&["steer", "a", "go on"], 0);
    outcomes(&run.status(0), &[("a", "success", 1)]);
}
