//! Metering model calls.

use std::time::Duration;

use pi_actors::{BatchState, Plan, Runtime};
use serde_json::{Value, json};

use crate::support::*;

/// A plan's keys for the throttle with these further settings, and no retry.
fn throttled(mut settings: Value) -> Value {
    settings["enabled"] = true.into();
    json!({"throttle": settings, "retry": {"maxAttempts": 1}})
}

fn one_at_a_time() -> Value {
    throttled(json!({"maxConcurrency": 1}))
}

/// Starts `holds`, whose call hangs on to the only permit, and `waits`, which then asks for it.
fn start_with_a_waiter(project: &Project) -> Running {
    let jobs = [
        project.job("waits", [bash(&gate("waits")), done()], json!({})),
        project.job(
            "holds",
            [
                bash(&format!("echo $PPID >~/notes/pid; {}", gate("holds"))),
                hang(),
                done(),
            ],
            json!({}),
        ),
    ];
    let run = project.start_batch(jobs, one_at_a_time());
    project.until_at("waits");
    project.open("holds");
    until("the permit was held", || project.provider.calls_to("holds").len() == 2);
    project.open("waits");
    project.until_job("waits", "activity", "waiting for a permit");
    run
}

#[test]
fn the_throttle_is_off_unless_asked_for() {
    let project = Project::new();
    let status = project.batch([project.job("a", [rate_limited(), done()], json!({}))], json!({}), 0);
    assert_eq!(
        (events_of(&status, "throttle_decision").len(), &status["throttle"]),
        (0, &json!({}))
    );
}

#[test]
fn a_rate_limited_call_is_made_again_unchanged_and_spends_no_retry_or_turn() {
    let project = Project::new();
    let replies = [
        bash("true"),
        rate_limited(),
        http_error(429, ""),
        rate_limited(),
        rate_limited(),
        done(),
    ];
    let plan = project.plan(
        [project.job("a", replies, json!({"limits": {"turns": 2}}))],
        throttled(json!({})),
    );
    has(project.run(&["run", &plan], 0).1, "throttle ");
    let status = project.status();
    let calls = project.provider.calls();
    outcomes(&status, &[("a", "success", 1)]);
    assert_eq!(calls.len(), 6);
    calls[2..]
        .iter()
        .for_each(|call| assert_eq!(call.transcript(), calls[1].transcript()));
    assert!(calls[2].at - calls[1].at >= Duration::from_secs(1));
    has(
        &events_of(&status, "throttle_decision")[0]["message"],
        "scripted/worker",
    );
    has(
        project.run(&["status", "--verbose"], 0).0,
        status["throttle"]["scripted/worker"]["reason"].as_str().unwrap(),
    );
    assert!(events_of(&status, "job_blocked").is_empty());
}

#[test]
fn an_unknown_limit_is_found_with_no_job_lost_and_no_call_paid_twice() {
    let project = Project::new();
    project.provider.set_capacity(Some(2));
    let jobs = ["a", "b", "c", "d", "e"].map(|id| project.job(id, [], json!({})));
    for id in ["a", "b", "c", "d", "e"] {
        project.provider.by_turn(
            id,
            vec![bash("echo 1").after(1.0), bash("echo 2").after(1.0), done().after(1.0)],
        );
    }
    assert_eq!(project.batch(jobs, throttled(json!({})), 0)["usage"]["tokens"], 1500);
    let (paid, rejected): (Vec<_>, Vec<_>) = project
        .provider
        .calls()
        .into_iter()
        .partition(|call| call.status == 200);
    assert_eq!(paid.len(), 15);
    assert!(rejected.len() < 10, "{} calls were rejected", rejected.len());
}

#[test]
fn retry_after_holds_back_every_call_to_the_provider_and_is_no_stall() {
    let project = Project::new();
    let jobs = [
        project.job(
            "other",
            [bash(&gate("other")), done()],
            json!({"worker": {"model": "scripted/strong"}}),
        ),
        project.job(
            "limited",
            [bash(&gate("limited")), rate_limited().retry_after(5), done()],
            json!({"limits": {"providerSilence": "4s"}}),
        ),
    ];
    let run = project.start_batch(jobs, throttled(json!({})));
    project.until_at("other");
    project.open("limited");
    until("the refusal was taken in", || {
        run.output().1.contains("holding every call")
    });
    project.open("other");
    run.ends_with(0);
    let refused = project.provider.calls_to("limited")[1].at;
    assert!(project.provider.calls_to("other")[1].at - refused >= Duration::from_secs(5));
}

#[test]
fn a_call_that_never_gets_through_is_given_up_on() {
    for is_on in [true, false] {
        let keys = merged(
            throttled(json!({"giveUpAfter": "2s"})),
            json!({"throttle": {"enabled": is_on}}),
        );
        let row = Project::new().run_one([rate_limited()], json!({}), keys, 1);
        assert_eq!(row["failureKind"], "provider_transient");
        has(&row["reason"], "giveUpAfter (2s): 429");
    }
}

#[test]
fn with_the_throttle_off_rate_limits_outlast_pis_own_retries_and_spend_none_of_ours() {
    let project = Project::new();
    let replies = [vec![rate_limited(); 5], vec![done()]].concat();
    project.run_one(
        replies,
        json!({"limits": {"turns": 1}}),
        json!({"retry": {"maxAttempts": 1}}),
        0,
    );
    let calls = project.provider.calls();
    assert_eq!(calls.len(), 6);
    assert!(
        calls
            .windows(2)
            .all(|pair| pair[1].at - pair[0].at >= Duration::from_secs(1))
    );
}

#[test]
fn a_request_that_is_refused_while_others_pass_stops_holding_them_back() {
    let project = Project::new();
    project
        .provider
        .script("busy", |call| bash(&format!("echo {}", call.ordinal)).after(0.1));
    let refused = project.job("refused", [bash(&gate("refused")), rate_limited()], json!({}));
    let _run = project.start_batch(
        [json!({"id": "busy", "prompt": cue("busy")}), refused],
        throttled(json!({})),
    );
    until("the other job was at work", || {
        project.provider.calls_to("busy").len() > 1
    });
    project.open("refused");
    until("it was refused seven times", || {
        project.provider.calls_to("refused").len() > 7
    });
    let decisions = Value::from(events_of(&project.status(), "throttle_decision"));
    let holds = column(&decisions, "message")
        .into_iter()
        .filter(|message| message.contains("holding"))
        .count();
    assert!((1..=3).contains(&holds), "{decisions}");
}

#[test]
fn requests_per_minute_paces_calls() {
    let project = Project::new();
    let replies = [bash("echo 1"), bash("echo 2"), bash("echo 3"), done()];
    let before = std::time::Instant::now();
    project.run_one(replies, json!({}), throttled(json!({"requestsPerMinute": 40})), 0);
    assert!(project.provider.calls()[3].at - before >= Duration::from_millis(4500));
}

#[test]
fn the_batches_of_a_supervisor_share_one_window() {
    let project = Project::new();
    let settings = project.settings();
    let runtime = Runtime::start(settings.with_toml("worker.model = 'scripted/worker'").unwrap()).unwrap();
    let submit = |id| {
        let jobs = [project.job(id, [bash(&gate(id)), done().after(1.0)], json!({}))];
        runtime
            .handle()
            .submit(Plan::from_file(project.plan(jobs, one_at_a_time())).unwrap())
            .wait()
            .unwrap()
    };
    let batches = ["a", "b"].map(submit);
    for gate in ["a", "b"] {
        project.until_at(gate);
    }
    for gate in ["a", "b"] {
        project.open(gate);
    }
    assert_eq!(
        batches.map(|batch| runtime.handle().wait(&batch).wait().unwrap().status),
        [BatchState::Success; 2]
    );
    assert_eq!(project.provider.peak(), 1);
}

#[test]
fn no_more_children_start_than_can_be_kept_busy() {
    let project = Project::new();
    project.provider.in_order("all", vec![done().after(1.0)]);
    let _run = project.start_batch(vec![json!({"prompt": cue("all")}); 1000], one_at_a_time());
    until("four calls were made", || project.provider.calls().len() >= 4);
    let running = column(&project.status()["jobs"], "status")
        .into_iter()
        .filter(|state| *state == "running")
        .count();
    let cores = std::thread::available_parallelism().unwrap().get();
    assert!(running <= cores + 4, "{running} children for one permit");
    assert_eq!(project.provider.peak(), 1);
}

#[test]
fn a_wait_for_a_permit_is_no_dialog_and_a_dead_child_gives_its_permit_back() {
    let project = Project::new();
    let run = start_with_a_waiter(&project);
    assert_eq!(
        (&project.row("waits")["status"], &project.row("waits")["waitingFor"]),
        (&json!("running"), &Value::Null)
    );
    let holder = nix::unistd::Pid::from_raw(project.read(project.notes.join("pid")).trim().parse().unwrap());
    nix::sys::signal::kill(holder, nix::sys::signal::Signal::SIGKILL).unwrap();
    outcomes(
        &run.status(1),
        &[("holds", "worker_incomplete", 1), ("waits", "success", 1)],
    );
}

#[test]
fn a_kill_during_a_wait_for_a_permit_lets_no_call_slip_out() {
    let project = Project::new();
    drop(start_with_a_waiter(&project));
    until("every pi had gone", || project.processes().is_empty());
    assert_eq!(project.provider.calls_to("waits").len(), 1);
    outcomes(
        &project.json(&["resume"], 0),
        &[("holds", "success", 2), ("waits", "success", 2)],
    );
}

#[test]
fn compaction_takes_a_permit_gives_it_back_and_is_charged() {
    let project = Project::new();
    project.file("agent/settings.json", r#"{"compaction": {"keepRecentTokens": 1}}"#);
    let mut turns = [
        bash("seq 500"),
        Reply {
            input_tokens: Some(127_990),
            ..bash("seq 600")
        },
        done(),
    ]
    .into_iter();
    project
        .provider
        .script("a", move |call| match call.body["tools"].as_array() {
            Some(tools) if !tools.is_empty() => turns.next().unwrap_or_else(done),
            _ => say(&format!("A summary of {}.", cue("a"))).after(1.0),
        });
    let busy: Vec<_> = (0..8)
        .map(|turn| bash(&format!("echo {turn}")).after(0.3))
        .chain([done()])
        .collect();
    let jobs = [
        json!({"id": "a", "prompt": cue("a")}),
        project.job("b", busy, json!({})),
    ];
    let status = project.batch(jobs, one_at_a_time(), 0);
    has(project.last_told("a"), "A summary of");
    assert_eq!(
        job(&status, "a")["usage"]["tokens"],
        127_900 + 100 * project.provider.calls_to("a").len()
    );
    assert_eq!(project.provider.peak(), 1);
}

/// Starts four jobs that never stop calling, and returns once each is at the gate of its name.
fn start_callers(project: &Project, settings: Value) -> Running {
    let ids = ["a", "b", "c", "d"];
    for id in ids {
        project.provider.script(id, move |call| match call.turn() {
            0 => bash(&gate(id)),
            turn => tool("read", json!({"path": format!("file-{turn}")})).after(0.5),
        });
    }
    let run = project.start_batch(ids.map(|id| json!({"id": id, "prompt": cue(id)})), throttled(settings));
    for gate in ids.iter() {
        project.until_at(gate);
    }
    run
}

fn window(project: &Project) -> Option<u64> {
    project.status()["throttle"]["scripted/worker"]["window"].as_u64()
}

#[test]
fn the_window_shrinks_no_further_than_its_minimum_and_grows_back_when_capacity_returns() {
    let project = Project::new();
    let _run = start_callers(&project, json!({"minConcurrency": 2}));
    project.provider.set_capacity(Some(1));
    for gate in ["a", "b", "c", "d"] {
        project.open(gate);
    }
    until("the window was cut", || window(&project) == Some(2));
    project.provider.forget_calls();
    project.provider.set_capacity(None);
    until("the window grew", || window(&project) > Some(2));
    let calls = project.provider.calls().len();
    assert!(
        calls <= 24,
        "it took {calls} calls to grow, where a full window makes four a second"
    );
    let decisions = events_of(&project.status(), "throttle_decision");
    assert!(
        decisions
            .iter()
            .all(|event| event["data"]["window"].as_u64() >= Some(2)),
        "{decisions:?}"
    );
}

#[test]
fn transient_errors_past_the_threshold_cut_the_window() {
    let project = Project::new();
    project.file("agent/settings.json", r#"{"retry": {"baseDelayMs": 1}}"#);
    let replies = [
        bash("echo 1"),
        http_error(503, "Down"),
        http_error(503, "Down"),
        bash("echo 2"),
        done(),
    ];
    let cuts = |threshold: f64| {
        project.provider.forget_calls();
        let keys = throttled(json!({"transientFailureThreshold": threshold, "windowSize": 3}));
        let status = project.batch([project.job("a", replies.clone(), json!({}))], keys, 0);
        Value::from(events_of(&status, "throttle_decision")).to_string()
    };
    has(cuts(0.5), "failed");
    lacks(cuts(0.9), "failed");
}
