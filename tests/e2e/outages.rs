//! A provider that is down or out of quota, and a job that only looks like that.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::support::*;

/// pi makes no retry of its own, so that each failed call ends an attempt.
fn project() -> Project {
    let project = Project::new();
    project.file("agent/settings.json", r#"{"retry": {"enabled": false}}"#);
    project
}

struct Trouble(Arc<AtomicBool>);

impl Trouble {
    /// Each job makes a tool call and then ends. From its second turn on, `scripted/worker` gives it this refusal, and a
    /// probe too.
    fn begin(project: &Project, ids: &[&str], refusal: &Reply) -> (Self, Vec<Value>) {
        let is_on = Arc::new(AtomicBool::new(true));
        for script in ids.iter().chain(&[""]) {
            let is_on = Arc::clone(&is_on);
            let refusal = refusal.clone();
            project
                .provider
                .script(script, move |call| match call.transcript().contains("seen-42") {
                    false if !call.script.is_empty() => bash("echo seen-$((6*7))"),
                    _ if is_on.load(Ordering::SeqCst) && call.model() == "worker" => refusal.clone(),
                    _ => done(),
                });
        }
        (
            Self(is_on),
            ids.iter().map(|id| json!({"id": id, "prompt": cue(id)})).collect(),
        )
    }

    fn end(&self) {
        self.0.store(false, Ordering::SeqCst);
    }
}

fn down() -> Reply {
    http_error(503, "Back soon")
}

#[track_caller]
fn until_waiting(project: &Project) -> Value {
    project.until_job("a", "failureKind", "none");
    until("the batch waited", || project.status()["status"] == "waiting");
    project.status()
}

#[test]
fn an_outage_is_waited_out_in_the_same_sessions_and_a_person_hears_of_it() {
    let project = project();
    project.configure("[notify]\ncommand = 'cat >> \"$TEST_HOME/told\"'");
    let (trouble, jobs) = Trouble::begin(&project, &["a", "b"], &down());
    let run = project.start_batch(jobs, json!({"retry": {"maxAttempts": 1}}));
    let status = until_waiting(&project);
    assert!(
        status["reason"] == "outage" && status["resumeAt"].is_string(),
        "{status}"
    );
    for part in ["Back soon", "down since", "It tries again at"] {
        has(project.run(&["status"], 0).0, part);
    }
    trouble.end();
    let status = run.status(0);
    // Two turns each, and the probe that passed.
    assert_eq!(status["usage"]["tokens"], 500);
    assert_eq!(status["providerTrouble"], json!([]));
    has(project.read(project.home.join("told")), "Back soon");
    project.assert_no_process_is_left();
}

#[test]
fn a_long_outage_pauses_the_batch_and_resume_goes_on() {
    let project = project();
    let (trouble, jobs) = Trouble::begin(&project, &["a"], &down());
    let status = project.batch(jobs, json!({"retry": {"outageWait": "1s"}}), 3);
    assert_eq!(
        [&status["status"], &status["reason"], &job(&status, "a")["status"]],
        ["paused", "outage", "queued"]
    );
    trouble.end();
    assert_eq!(job(&project.json(&["resume"], 0), "a")["usage"]["tokens"], 200);
}

#[test]
fn a_kill_during_an_outage_loses_nothing() {
    let project = project();
    let (trouble, jobs) = Trouble::begin(&project, &["a"], &down());
    let mut run = project.start_batch(jobs, json!({"retry": {"maxAttempts": 1}}));
    until_waiting(&project);
    run.signal(Signal::SIGKILL);
    run.child.wait().unwrap();
    trouble.end();
    assert_eq!(job(&project.json(&["resume"], 0), "a")["usage"]["tokens"], 200);
    project.assert_no_process_is_left();
}

#[test]
fn with_no_wait_for_an_outage_its_jobs_fail() {
    let project = project();
    let (_trouble, jobs) = Trouble::begin(&project, &["a"], &down());
    outcomes(
        &project.batch(jobs, json!({"retry": {"outageWait": "0s"}}), 1),
        &[("a", "provider_transient", 2)],
    );
    assert!(project.provider.calls_to("").is_empty());
}

#[test]
fn a_job_that_fails_while_a_probe_passes_fails_alone() {
    let project = project();
    project.provider.in_order("", vec![done()]);
    let jobs = [
        project.job("poisoned", [http_error(500, "No")], json!({})),
        project.job("fine", [done()], json!({})),
    ];
    let status = project.batch(jobs, json!({}), 1);
    outcomes(
        &status,
        &[("poisoned", "provider_transient", 2), ("fine", "success", 1)],
    );
    assert_eq!(
        (project.provider.calls_to("").len(), &status["usage"]["tokens"]),
        (1, &json!(200))
    );
}

#[test]
fn a_probe_that_meets_a_rate_limit_asks_again_and_finds_no_outage() {
    let project = project();
    project
        .provider
        .in_order("", vec![rate_limited().retry_after(0), done()]);
    let jobs = [project.job("poisoned", [http_error(500, "No")], json!({}))];
    let keys = json!({"throttle": {"enabled": true}, "retry": {"maxAttempts": 1}});
    let status = project.batch(jobs, keys, 1);
    outcomes(&status, &[("poisoned", "provider_transient", 1)]);
    assert_eq!(project.provider.calls_to("").len(), 2);
    lacks(project.read(artifact(&status, "events.jsonl")), "provider_trouble");
}

#[test]
fn a_refusal_in_unknown_words_that_a_probe_gets_too_is_the_providers() {
    let project = project();
    let (trouble, jobs) = Trouble::begin(&project, &["a"], &http_error(418, "The kettle is resting"));
    let run = project.start_batch(jobs, json!({}));
    has(&until_waiting(&project)["message"], "The kettle is resting");
    trouble.end();
    run.status(0);
}

#[test]
fn a_good_turn_gives_back_the_retries_that_the_provider_has_cost() {
    let replies = [down(), bash("echo 1"), down(), bash("echo 2"), down(), done()];
    let project = project();
    assert_eq!(project.run_one(replies, json!({}), json!({}), 0)["attempts"], 4);
    assert!(project.provider.calls_to("").is_empty());
}

#[test]
fn a_fallback_goes_on_in_the_same_session_at_its_own_price() {
    let spent = refusal(
        429,
        json!({"error": {"code": "insufficient_quota", "message": "No credit"}}),
    );
    for refusal in [down(), spent] {
        let project = project();
        let (_trouble, jobs) = Trouble::begin(&project, &["a"], &refusal);
        let status = project.json(
            &["run", &project.plan(jobs, json!({})), "--fallback", "scripted/strong"],
            0,
        );
        let row = job(&status, "a");
        assert_eq!(
            (&row["model"], &row["usage"]["tokens"]),
            (&json!("scripted/strong"), &json!(200))
        );
        assert!((row["usage"]["cost"].as_f64().unwrap() - 0.006).abs() < 1e-9, "{row}");
        has(project.read(artifact(&status, "report.html")), "scripted/strong");
    }
}

#[test]
fn under_the_throttle_a_probe_sends_jobs_to_their_fallback_before_their_retries_are_spent() {
    let project = Project::new();
    project.file(
        "agent/settings.json",
        r#"{"retry": {"maxRetries": 1000, "baseDelayMs": 1}}"#,
    );
    let (_trouble, jobs) = Trouble::begin(&project, &["a"], &down());
    let keys = json!({"throttle": {"enabled": true}, "worker": {"fallback": ["scripted/strong"]}});
    let status = project.batch(jobs, keys, 0);
    assert_eq!(job(&status, "a")["model"], "scripted/strong");
    assert!(events_of(&status, "attempt_retry_scheduled").is_empty());
}

#[test]
fn new_jobs_return_to_the_first_model_when_a_probe_passes() {
    let project = project();
    let (trouble, mut jobs) = Trouble::begin(&project, &["a"], &down());
    jobs[0]["acceptance"] = json!({"commands": [gate("a")], "auditOnly": true});
    jobs.push(project.job("b", [done()], json!({"after": ["a"]})));
    let run = project.start_batch(jobs, json!({"worker": {"fallback": ["scripted/strong"]}}));
    project.until_at("a");
    trouble.end();
    until("the model was used again", || {
        project.status()["providerTrouble"] == json!([])
    });
    project.open("a");
    assert_eq!(
        column(&run.status(0)["jobs"], "model"),
        ["scripted/strong", "scripted/worker"]
    );
}

#[test]
fn an_unknown_fallback_is_refused_before_any_call() {
    let project = project();
    has(
        project.refusal(&["run", "--prompt", "x", "--fallback", "scripted/nothing"]),
        "scripted/nothing",
    );
    assert!(project.provider.calls().is_empty());
}

#[test]
fn an_error_in_mid_stream_in_unknown_words_is_retried() {
    let broken = Reply {
        stream_error: Some(json!({"error": {"message": "The kettle fell over"}})),
        ..say("Half")
    };
    assert_eq!(
        project().run_one([broken, done()], json!({}), json!({}), 0)["attempts"],
        2
    );
}
