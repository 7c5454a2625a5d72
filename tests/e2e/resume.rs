//! Going on after the supervisor has died.

use std::{fs, io::Write, os::unix::process::ExitStatusExt};

use nix::sys::signal::Signal;
use serde_json::json;

use crate::support::*;

#[test]
fn resume_repeats_no_finished_job_continues_the_session_and_spends_no_retry() {
    let project = Project::new();
    let cut = [
        bash("setsid sleep 301 >/dev/null 2>&1 & echo earlier-$((6*7))"),
        bash("sleep 300"),
        http_error(529, ""),
        done(),
    ];
    let jobs = [
        project.job("first", [done()], json!({})),
        project.job("cut", cut, json!({})),
        project.job("last", [done()], json!({})),
    ];
    let run = project.start_batch(jobs, json!({"concurrency": 1}));
    project.until_running("sleep 300");
    until("its calls were counted", || {
        project.row("cut")["usage"]["tokens"] == 200
    });
    assert_eq!(project.json(&["resume"], 2)["error"]["code"], "owned");
    drop(run);
    let status = project.json(&["wait"], 3);
    assert_eq!(status["status"], "interrupted");
    until("pi had gone", || project.processes().len() == 1);
    let session = artifact(&status, "attempts/cut/attempt-1/session.jsonl");
    fs::OpenOptions::new()
        .append(true)
        .open(session)
        .unwrap()
        .write_all(br#"{"type":"mess"#)
        .unwrap();
    fs::remove_file(project.home.join("plan.json")).unwrap();

    let status = project.json(&["resume"], 0);
    outcomes(
        &status,
        &[("first", "success", 1), ("cut", "success", 3), ("last", "success", 1)],
    );
    assert_eq!(status["usage"]["tokens"], 500);
    assert_eq!(project.provider.calls_to("first").len(), 1);
    has(project.last_told("cut"), "earlier-42");
    assert!(events(&status).iter().zip(1..).all(|(event, seq)| event["seq"] == seq));
    project.assert_no_process_is_left();
}

#[test]
fn a_kill_does_not_give_back_spent_retries_or_turns() {
    let project = Project::new();
    let jobs = [
        project.job("retries", [say(""), bash("sleep 300"), say("")], json!({})),
        project.job(
            "turns",
            [bash("true"), bash("sleep 301"), bash("date +%N")],
            json!({"limits": {"turns": 3}}),
        ),
    ];
    let run = project.start_batch(jobs, json!({}));
    project.until_running("sleep 300");
    until("two turns were counted", || {
        project.row("turns")["usage"]["tokens"] == 200
    });
    drop(run);
    outcomes(
        &project.json(&["resume"], 1),
        &[("retries", "worker_incomplete", 3), ("turns", "limit_exceeded", 2)],
    );
    assert_eq!(project.provider.calls_to("turns").len(), 3);
}

#[test]
fn a_kill_during_an_acceptance_command_costs_no_further_model_call() {
    let project = Project::new();
    let contract = accepting(json!({"commands": ["test -e ~/notes/again || { touch ~/notes/again; sleep 300; }"]}));
    let run = project.start_batch(
        [project.job("a", [report("completed", "Did it.")], contract)],
        json!({}),
    );
    project.until_running("sleep 300");
    drop(run);
    assert_eq!(job(&project.json(&["resume"], 0), "a")["summary"], "Did it.");
    assert_eq!(project.provider.calls().len(), 1);
    project.assert_no_process_is_left();
}

#[test]
fn a_stray_write_before_a_kill_is_still_blamed_after_it() {
    let project = Project::new();
    let jobs = [project.job(
        "a",
        [bash("touch stray; sleep 300"), done()],
        accepting(json!({"readOnly": true})),
    )];
    let run = project.start_batch(jobs, json!({}));
    project.until_running("sleep 300");
    drop(run);
    has(&job(&project.json(&["resume"], 1), "a")["reason"], "stray");
}

#[test]
fn kills_at_many_instants_lose_and_repeat_no_job() {
    let project = Project::new();
    let plan = project.plan(
        [vec![json!({"prompt": "x"}); 39], vec![waiting("t040")]].concat(),
        on_stand_in(),
    );
    let mut run = project.start(&["run", &plan, "-j", "3"]);
    for _ in 0..8 {
        until("a job began or ended", || {
            run.output().1.contains("success  t") || run.output().1.contains("started  t040")
        });
        run.signal(Signal::SIGKILL);
        assert_eq!(
            run.child.wait().unwrap().signal(),
            Some(Signal::SIGKILL as i32),
            "the kill missed"
        );
        run = project.start(&["resume"]);
    }
    until("the last job was steered", || {
        project
            .command(&["steer", "t040", "go on"])
            .output()
            .unwrap()
            .status
            .success()
    });
    run.ends_with(0);
    let events = events(&project.status());
    assert!(
        events.iter().any(|event| event["data"]["cause"] == "resume"),
        "no kill cut an attempt short"
    );
    for id in (1..=40).map(|number| format!("t{number:03}")) {
        let own: Vec<_> = events.iter().filter(|event| event["jobId"] == id).collect();
        assert_eq!(
            own.iter().position(|event| event["type"] == "job_finished"),
            Some(own.len() - 1),
            "{id}"
        );
    }
    project.assert_no_process_is_left();
}

#[test]
fn resume_on_an_ended_batch_starts_nothing_and_exits_as_it_ended() {
    let project = Project::new();
    let ended = project.batch(
        [json!({"prompt": "x", "acceptance": {"commands": ["false"]}})],
        on_stand_in(),
        1,
    );
    assert_eq!(project.json(&["resume"], 1), ended);
}

#[test]
fn a_cancel_while_no_supervisor_runs_holds_on_resume() {
    let project = Project::new();
    let run = project.start_batch([waiting("a")], on_stand_in());
    project.until_job("a", "status", "running");
    drop(run);
    has(project.refusal(&["steer", "a", "hello"]), "not running");
    project.run(&["cancel", "a"], 0);
    let status = project.json(&["resume"], 1);
    assert_eq!(status["status"], "aborted");
    outcomes(&status, &[("a", "aborted", 1)]);
}

#[test]
fn a_job_that_had_passed_when_the_kill_came_is_judged_against_its_start_again() {
    let project = Project::new();
    let check = format!("echo $TMPDIR >~/notes/scratch; {}", gate("check"));
    let contract = accepting(json!({"requiredPaths": ["made"], "commands": [check]}));
    let run = project.start_batch(
        [project.job("a", [bash("echo made >made"), done()], contract)],
        json!({}),
    );
    project.until_at("check");
    let database = rusqlite::Connection::open(project.dir.join(".pi/jobs/state.db")).unwrap();
    database.execute_batch("BEGIN IMMEDIATE").unwrap();
    project.open("check");
    let scratch = std::fs::read_to_string(project.notes.join("scratch")).unwrap();
    until("the attempt had tidied up", || {
        !std::path::Path::new(scratch.trim()).exists()
    });
    drop(run);
    drop(database);

    let status = project.json(&["resume"], 0);
    outcomes(&status, &[("a", "success", 2)]);
    assert!(!artifact(&status, "attempts/a/.supervisor/attempt-1/baseline.json").exists());
    assert!(artifact(&status, "attempts/a/.supervisor/attempt-1/stdout.jsonl").exists());
}
