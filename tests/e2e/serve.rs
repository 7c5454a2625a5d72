//! `serve` as a deployment.

use std::{
    fs,
    io::{BufRead, BufReader, Write},
    os::unix::net::UnixStream,
};

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::support::*;

fn batches(project: &Project) -> Vec<Value> {
    project.json(&["list"], 0)["batches"].as_array().unwrap().clone()
}

fn until_succeeded(project: &Project, count: usize) {
    until("the batches succeeded", || {
        batches(project).iter().filter(|one| one["status"] == "success").count() == count
    });
}

#[test]
fn the_shipped_deployment_runs_its_plan_once_its_inbox_and_its_watch() {
    let mut project = Project::new();
    project.env.insert(
        "PI_ACTORS__WORKER__COMMAND".into(),
        json!([STAND_IN]).to_string().into(),
    );
    // The stand-in has no price, so the budget needs a limit on tokens.
    project.env.insert("PI_ACTORS__BUDGET__TOKENS".into(), "9000".into());
    let plan = |name: &str| format!("batchName = '{name}'\n[[jobs]]\nprompt = 'x'\n");
    project.write("deployment.toml", include_str!("../../config/deployment.toml"));
    project.write("plans/nightly.toml", plan("nightly"));
    let unit = include_str!("../../config/pi-actors.service");
    let words: Vec<_> = unit
        .lines()
        .find(|line| line.starts_with("ExecStart="))
        .unwrap()
        .split(' ')
        .skip(1)
        .collect();

    let server = project.start(&words);
    until_succeeded(&project, 1);
    project.write("inbox/good.toml", plan("dropped"));
    project.write("inbox/bad.toml", "[[jobs]]\npromt = 'x'\n");
    project.write("logs/release.log", "BUILD FAILED: linker\n");
    until_succeeded(&project, 2);
    until("the bad plan was set aside", || {
        project.dir.join("inbox/rejected/bad.toml").exists()
    });
    has(project.read("inbox/rejected/bad.toml.error"), "prompt");
    project.until_watch("release-build", "/episodes/0/delivery", "delivered");
    has(project.read("notifications.jsonl"), "release-build");
    server.signal(Signal::SIGTERM);
    let logs = server.ends_with(0).1;
    assert!(
        logs.lines()
            .all(|line| serde_json::from_str::<Value>(line).unwrap()["level"].is_string()),
        "{logs}"
    );

    let server = project.start(&words);
    project.write("inbox/last.toml", plan("last"));
    until_succeeded(&project, 3);
    project.write("plans/nightly.toml", plan("changed"));
    until_succeeded(&project, 4);
    assert_eq!(
        column(&batches(&project).into(), "batchName"),
        ["changed", "last", "dropped", "nightly"]
    );
    assert_eq!(kinds(&project.inspect("release-build")), ["failed"]);
    project.run(&["shutdown"], 0);
    server.ends_with(0);
    project.assert_no_process_is_left();
}

#[test]
fn a_reload_takes_good_settings_and_keeps_the_old_ones_over_bad() {
    let project = Project::new();
    let keeps = |id: &str| format!("[[serve.watches]]\nid = '{id}'\npath = '{id}.log'\nokPattern = 'ok'\n");
    project.write("pi-actors.toml", keeps("first"));
    let server = project.serve(&[]);
    project.until_watch("first", "/observed", true);
    project.write("pi-actors.toml", "[serve\n");
    until("the reload was refused", || {
        server.output().1.contains("the old settings stay")
    });
    project.until_watch("first", "/control", "active");
    project.write("pi-actors.toml", keeps("second"));
    server.signal(Signal::SIGHUP);
    project.until_watch("second", "/observed", true);
    project.until_watch("first", "/control", "closed");
}

#[test]
fn there_is_one_for_a_state_folder_and_ending_none_is_no_error() {
    let project = Project::new();
    assert_eq!(project.json(&["shutdown"], 0)["wasRunning"], false);
    let pid = project.json(&["serve", "--detach"], 0)["pid"].to_string();
    has(project.refusal(&["serve"]), &pid);
    assert_eq!(project.json(&["shutdown"], 0)["wasRunning"], true);
    project.until_nothing_runs();
}

#[test]
fn a_restart_resumes_its_batch_and_a_drain_lets_it_finish() {
    let project = Project::new();
    project.configure("serve.inbox = 'inbox'");
    project
        .provider
        .script("a", |call| if call.ordinal < 2 { bash(&gate("a")) } else { done() });
    project.write(
        "inbox/plan.json",
        json!({"jobs": [{"id": "a", "prompt": cue("a")}]}).to_string(),
    );
    let server = project.serve(&[]);
    project.until_at("a");
    project.run(&["shutdown"], 0);
    server.ends_with(0);
    project.assert_no_process_is_left();
    assert_eq!(project.status()["status"], "interrupted");

    fs::remove_file(project.notes.join("at-a")).unwrap();
    let server = project.serve(&[]);
    project.until_at("a");
    let drain = project.start(&["shutdown", "--drain"]);
    until("it drained", || server.output().1.contains("draining"));
    project.write("inbox/late.json", "{}");
    project.open("a");
    drain.ends_with(0);
    server.ends_with(0);
    outcomes(&project.status(), &[("a", "success", 2)]);
    assert!(project.dir.join("inbox/late.json").exists());
}

#[test]
fn a_clients_command_runs_with_its_own_environment() {
    let mut project = Project::new();
    project.env.insert("WHO".into(), "server".into());
    let _server = project.serve(&[]);
    project.env.remove(std::ffi::OsStr::new("WHO"));
    project.json(&["watch", "check", "echo \"I am ${WHO:-the client}\"", "--id", "c"], 0);
    has(
        &project.until_watch("c", "/state", "succeeded")["evidence"],
        "I am the client",
    );
}

#[test]
fn a_deployment_takes_over_from_one_on_demand_and_stops_when_its_state_is_removed() {
    let project = Project::new();
    project.watch_log("w", &[], 0);
    let server = project.serve(&[]);
    project.write("w.log", "EXIT:0\n");
    project.until_watch("w", "/state", "succeeded");
    fs::rename(project.dir.join(".pi"), project.home.join("gone")).unwrap();
    has(server.ends_with(0).1, "the state folder was removed");
    project.until_nothing_runs();
}

#[test]
fn it_resumes_its_own_batch_for_an_answer() {
    let project = Project::new();
    project.configure("serve.plans = ['plan.json']");
    let asks = project.job("a", [report("blocked", "Which?"), done()], json!({}));
    project.write("plan.json", json!({"jobs": [asks]}).to_string());
    let _server = project.serve(&[]);
    project.until_job("a", "status", "blocked");
    project.run(&["wait"], 3);
    assert_eq!(project.json(&["answer", "a", "That one."], 0)["delivery"], "applied");
    project.run(&["wait"], 0);
}

#[test]
fn a_long_baseline_holds_up_no_other_plan() {
    let project = Project::new();
    project.commit("README.md", "A project.\n");
    project.write(
        "pi-actors.toml",
        format!("serve.inbox = 'inbox'\nworker.command = [{STAND_IN:?}]"),
    );
    let plan = |id: &str, more: Value| {
        let jobs = json!({"batchName": id, "jobs": [{"prompt": "x", "kind": "check"}]});
        project.write(&format!("inbox/{id}.json"), merged(jobs, more).to_string());
    };
    plan(
        "slow",
        json!({"queue": {"branch": "landed", "checks": [gate("baseline")]}, "manager": {"enabled": false}}),
    );
    let _server = project.serve(&[]);
    project.until_at("baseline");
    plan("plain", json!({}));
    until_succeeded(&project, 1);
    project.open("baseline");
    until_succeeded(&project, 2);
    until("each plan had its receipt", || {
        let accepted = project.dir.join("inbox/accepted").read_dir().unwrap();
        accepted
            .filter(|own| own.as_ref().unwrap().path().join("batch").exists())
            .count()
            == 2
    });
    assert_eq!(batches(&project).len(), 2);
}

#[test]
fn a_request_that_cannot_be_read_is_answered_and_an_endless_one_is_hung_up_on() {
    let project = Project::new();
    let server = project.serve(&[]);
    let info: Value = serde_json::from_str(&server.output().0).unwrap();
    let mut client = UnixStream::connect(info["socket"].as_str().unwrap()).unwrap();
    let mut answers = BufReader::new(client.try_clone().unwrap()).lines();
    let mut next = || serde_json::from_str::<Value>(&answers.next().unwrap().unwrap()).unwrap();
    client.write_all(b"\xff\n").unwrap();
    assert_eq!(next()["error"]["code"], "usage");
    let deep = "[".repeat(500) + &"]".repeat(500);
    writeln!(
        client,
        r#"{{"id": 7, "call": {{"type": "tool", "name": "watcher", "arguments": {deep}}}}}"#
    )
    .unwrap();
    assert_eq!(next()["id"], 7);
    assert!(client.write_all(&vec![b' '; 32 << 20]).is_err());
    has(&next()["error"]["message"], "at most 8.0 MiB");
}
