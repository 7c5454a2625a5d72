//! `serve` as a standing service: its budget, schedules, trackers, notifications and projects.

use std::{
    fs,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::{support::*, web_server::WebServer};

/// A project whose jobs run on the stand-in, with these settings.
fn on_the_stand_in(settings: &str) -> Project {
    let project = Project::new();
    project.write("pi-actors.toml", with_the_stand_in(settings));
    project
}

fn with_the_stand_in(settings: &str) -> String {
    format!("worker.command = [{STAND_IN:?}]\nmanager.enabled = false\n{settings}")
}

/// The project's batches, oldest first.
pub(crate) fn batches(project: &Project) -> Vec<Value> {
    let mut batches = project.json(&["list"], 0)["batches"].as_array().unwrap().clone();
    batches.reverse();
    batches
}

#[track_caller]
pub(crate) fn until_statuses(project: &Project, statuses: &[&str]) {
    until(&format!("the batches were {statuses:?}"), || {
        column(&batches(project).into(), "status") == statuses
    });
}

/// The whole JSON lines of a file in the home folder.
fn lines_of(project: &Project, name: &str) -> Vec<Value> {
    let text = fs::read_to_string(project.home.join(name)).unwrap_or_default();
    text.lines()
        .filter_map(|line| serde_json::from_str(line).ok())
        .collect()
}

#[track_caller]
fn until_line(project: &Project, name: &str, wanted: Value) -> Value {
    let fits = |line: &Value| {
        wanted
            .as_object()
            .unwrap()
            .iter()
            .all(|(key, value)| line[key] == *value)
    };
    until(&format!("{name} had {wanted}"), || {
        lines_of(project, name).iter().any(fits)
    });
    lines_of(project, name).into_iter().find(fits).unwrap()
}

/// Replaces a file in one step, so that no listing reads half of it.
fn list_issues(project: &Project, issues: &[(&str, &str)]) {
    let lines = issues
        .iter()
        .map(|(id, body)| format!("{}\n", json!({"id": id, "title": id, "body": body})));
    fs::rename(
        project.file("next", String::from_iter(lines)),
        project.home.join("issues"),
    )
    .unwrap();
}

const TRACKER: &str = "[[serve.trackers]]\nplan = 'issue.toml'\ncommand = 'cat ~/issues && echo {} >> ~/listings'\n\
                       report = 'test ! -e ~/down && cat >> ~/reports'\nevery = '1s'";

fn until_listed_twice_more(project: &Project) {
    let so_far = lines_of(project, "listings").len();
    until("the tracker was asked", || {
        lines_of(project, "listings").len() >= so_far + 2
    });
}

#[test]
fn the_daily_budget_stops_a_plan_with_none_across_a_kill_until_it_is_raised() {
    let project = Project::new();
    let settings = project.read("pi-actors.toml");
    let with_budget = |dollars: f64| {
        let keys =
            format!("serve.plans = ['plan.json']\nserve.dailyBudget = {dollars}\nnotify.command = 'cat >> ~/told'");
        project.write("pi-actors.toml", format!("{keys}\n{settings}"));
    };
    with_budget(0.002);
    let replies = [write("a", ""), write("b", ""), write("c", ""), done()];
    let plan = json!({"jobs": [project.job("a", replies, json!({}))], "budget": {"cost": "none"}});
    project.write("plan.json", plan.to_string());
    let server = project.serve(&[]);
    let told = until_line(&project, "told", json!({"type": "batch_paused"}));
    assert_eq!(told["data"]["reason"], "daily-budget");
    drop(server);

    let _server = project.serve(&[]);
    assert_eq!(
        project.json(&["list"], 0)["daySpend"],
        json!({"spent": 0.002, "cap": 0.002})
    );
    has(project.run(&["doctor"], 0).0, "is paused (daily-budget)");
    assert_eq!(project.provider.calls().len(), 2);
    with_budget(1.0);
    until_statuses(&project, &["success"]);
    project.run(&["wait"], 0);
    project.run(&["clean", "--yes"], 0);
    has(project.run(&["list"], 0).0, "of $1.00 in the last 24 hours");
    assert_eq!(project.json(&["list"], 0)["daySpend"]["spent"], 0.004);
}

#[test]
fn the_inbox_runs_a_plan_once_holds_one_that_cannot_start_and_rejects_one_that_loosens() {
    let project = Project::new();
    let keys = format!("worker.command = [{:?}]", project.home.join("notes/worker"));
    project.write(
        "pi-actors.toml",
        keys + "\nserve.inbox = 'inbox'\nnotify.command = 'cat >> ~/told'",
    );
    let plan = "[[jobs]]\nprompt = 'x'\n";
    project.write("inbox/first.toml", plan);
    project.write("inbox/open.toml", format!("sandbox.network = true\n{plan}"));
    let _server = project.serve(&[]);
    has(
        &until_line(&project, "told", json!({"type": "plan_rejected"}))["text"],
        "sandbox.network",
    );
    until_line(&project, "told", json!({"type": "plan_waiting"}));
    let needs = project.run(&["status", "--all"], 0).0;
    has(&needs, "first.toml");
    has(&needs, "rejected, each beside its error: open.toml");

    fs::copy(STAND_IN, project.home.join("notes/worker")).unwrap();
    until_statuses(&project, &["success"]);
    project.write("inbox/again.toml", plan);
    until("both plans had a receipt", || {
        let accepted = project.dir.join("inbox/accepted").read_dir().unwrap().flatten();
        accepted.filter(|own| own.path().join("batch").exists()).count() == 2
    });
    assert_eq!(batches(&project).len(), 1);
    lacks(project.run(&["status", "--all"], 0).0, "first.toml");
}

#[test]
fn a_schedule_waits_for_its_run_but_not_for_a_question_and_keeps_its_last_good_plan() {
    let schedule = "notify.command = 'cat >> ~/told'\n[[serve.schedules]]\nplan = 'nightly.toml'\nevery = '1s'";
    let project = on_the_stand_in(&format!("{schedule}\n{TRACKER}"));
    project.write("issue.toml", "promptTemplate = '{{body}}'");
    list_issues(&project, &[]);
    project.write(
        "nightly.toml",
        "queue.branch = 'nightly'\n[[jobs]]\nid = 'a'\nprompt = 'stand-in: wait'",
    );
    let _server = project.serve(&[]);
    project.until_job("a", "activity", "waiting for the model");
    project.write("nightly.toml", "[[jobs]\n");
    has(
        &until_line(&project, "told", json!({"type": "plan_rejected"}))["message"],
        "the last good plan stays",
    );
    until_listed_twice_more(&project);
    assert_eq!(batches(&project).len(), 1);

    project.run(&["queue", "stop"], 0);
    until_statuses(&project, &["stopped", "running"]);
    let runs = batches(&project);
    assert_eq!(runs[0]["branch"], "nightly");
    has(&runs[1]["branch"], "nightly-2");
}

#[test]
fn a_notification_outlasts_a_chat_that_is_down_and_a_kill() {
    let is_up = Arc::new(AtomicBool::new(false));
    let answers = Arc::clone(&is_up);
    let chat = WebServer::start(move |_| (if answers.load(Ordering::SeqCst) { 200 } else { 503 }, json!({})));
    let project = on_the_stand_in(&format!(
        "serve.plans = ['plan.toml']\nnotify.webhook = '{}/hush'",
        chat.url
    ));
    project.write("plan.toml", "batchName = '<!channel>'\n[[jobs]]\nprompt = 'x'");
    let server = project.serve(&[]);
    until("the failure showed", || {
        project.run(&["status", "--all"], 0).0.contains("notify.webhook")
    });
    drop(server);

    is_up.store(true, Ordering::SeqCst);
    let _server = project.serve(&[]);
    until("nothing was left to tell", || {
        project.json(&["status", "--all"], 0)["troubles"] == json!([])
    });
    let told = chat.requests().last().unwrap().json();
    let id = batches(&project)[0]["batchId"].clone();
    let folder = project.dir.display();
    assert_eq!((&told["type"], &told["batchId"]), (&json!("batch_finished"), &id));
    assert_eq!(
        told["command"],
        format!("pi-actors status --batch {} -C {folder}", id.as_str().unwrap())
    );
    assert_eq!(told["project"], json!(project.dir));
    lacks(&told["text"], "<!channel>");
    let stored = project.program("grep").args(["-rl", "/hush", ".pi"]).output().unwrap();
    assert_eq!(String::from_utf8_lossy(&stored.stdout), "");
}

#[test]
fn an_issue_runs_once_is_cancelled_when_it_leaves_and_is_reported_when_that_works() {
    let project = on_the_stand_in(TRACKER);
    project.write("issue.toml", "promptTemplate = '{{title}}: {{body}}'");
    project.file("down", "");
    list_issues(&project, &[("T-1", "Mend it."), ("T-2", "stand-in: wait")]);
    let server = project.serve(&[]);
    until_statuses(&project, &["success", "running"]);

    // A listing that fails cancels nothing.
    fs::remove_file(project.home.join("issues")).unwrap();
    until("the tracker's trouble showed", || {
        project.run(&["status", "--all"], 0).0.contains("`command` exited")
    });
    drop(server);
    let _server = project.serve(&[]);
    fs::remove_file(project.home.join("down")).unwrap();
    until_line(
        &project,
        "reports",
        json!({"id": "T-1", "status": "success", "proof": "claimed"}),
    );
    until_statuses(&project, &["success", "running"]);

    list_issues(&project, &[]);
    until_line(&project, "reports", json!({"id": "T-2", "status": "aborted"}));
    until("both batches were removed", || {
        project.run(&["clean", "--yes"], 0);
        batches(&project).is_empty()
    });
    list_issues(&project, &[("T-1", "Again."), ("T-2", "Again."), ("T-3", "New.")]);
    until_line(&project, "reports", json!({"id": "T-3", "status": "success"}));
    assert_eq!(column(&batches(&project).into(), "batchName"), ["issue-T-3"]);
}

#[test]
fn several_projects_share_one_serve_one_list_and_one_shutdown() {
    let project =
        on_the_stand_in("serve.projects = ['../second']\nbudget.tokens = 5000\nnotify.command = 'cat >> ../told'");
    project.file(
        "second/pi-actors.toml",
        with_the_stand_in("serve.plans = ['plan.toml']"),
    );
    project.file(
        "second/plan.toml",
        "budget.tokens = 9000\n[[jobs]]\nid = 'a'\nprompt = 'stand-in: wait'",
    );
    let second = project.home.join("second");
    let in_second = |words: &[&str]| project.json(&[words, &["-C", second.to_str().unwrap()]].concat(), 0);
    let server = project.serve(&[]);
    let unfinished = || project.json(&["status", "--all"], 0)["batches"][0].clone();
    until("the second project's job ran", || {
        unfinished()["jobs"][0]["activity"] == "waiting for the model"
    });
    assert_eq!(unfinished()["project"], json!(second));
    has(&unfinished()["warnings"], "cut the plan's budget to 5000 tokens");
    assert_eq!(in_second(&["list"])["daySpend"]["cap"], 100.0);

    in_second(&["steer", "a", "go on"]);
    until_line(&project, "told", json!({"type": "batch_finished", "project": second}));
    in_second(&["shutdown"]);
    server.ends_with(0);
    project.assert_no_process_is_left();
}

#[test]
fn finished_batches_go_after_keep_or_older_than_and_unfinished_ones_stay() {
    let project = on_the_stand_in("serve.keep = '1s'");
    let ended = project.batch([json!({"prompt": "x"})], json!({}), 0);
    assert_eq!(project.json(&["clean", "--older-than", "1h"], 0)["removed"], json!([]));
    let old = project.json(&["clean", "--older-than", "1ms", "--dry-run"], 0);
    assert_eq!(old["removed"], json!([ended["batchId"]]));
    let run = project.start_batch([waiting("a")], json!({}));
    project.until_job("a", "activity", "waiting for the model");
    run.signal(Signal::SIGTERM);
    run.ends_with(128 + Signal::SIGTERM as i32);
    let _server = project.serve(&[]);
    until_statuses(&project, &["interrupted"]);
}

#[test]
fn a_batch_goes_on_after_a_quota_and_that_is_told_once() {
    let project = Project::new();
    project.configure("serve.plans = ['plan.json']\nnotify.command = 'cat >> ~/told'");
    let spent = || {
        http_error(
            429,
            "You exceeded your current quota, please check your plan and billing details",
        )
    };
    project.write(
        "plan.json",
        json!({"jobs": [project.job("a", [spent(), spent(), done()], json!({}))]}).to_string(),
    );
    let _server = project.serve(&[]);
    until_line(&project, "told", json!({"type": "batch_finished", "status": "success"}));
    let told = lines_of(&project, "told").into();
    assert_eq!(
        column(&told, "type"),
        ["provider_trouble", "batch_paused", "batch_finished"]
    );
}

#[test]
fn a_detached_run_that_dies_is_told_of_and_resumed() {
    let project = on_the_stand_in("notify.command = 'cat >> ~/told'");
    let plan = project.plan([waiting("a")], json!({}));
    project.run(&["run", &plan, "--detach"], 0);
    project.until_job("a", "activity", "waiting for the model");
    let processes = project.processes();
    let (supervisor, _) = processes
        .iter()
        .find(|(_, words)| words.contains("--detached"))
        .unwrap();
    nix::sys::signal::kill(nix::unistd::Pid::from_raw(*supervisor), Signal::SIGKILL).unwrap();
    let _server = project.serve(&[]);
    has(
        &until_line(&project, "told", json!({"type": "batch_interrupted"}))["message"],
        "resumes it",
    );
    until("the job ran again", || project.row("a")["attempts"] == 2);
}

#[test]
fn a_control_finds_the_one_batch_with_its_job() {
    let project = on_the_stand_in("");
    let first = project.start_batch([waiting("a")], json!({}));
    project.until_job("a", "activity", "waiting for the model");
    let second = project.start_batch([waiting("b")], json!({}));
    project.until_job("b", "activity", "waiting for the model");
    project.run(&["steer", "a", "go on"], 0);
    first.ends_with(0);
    project.run(&["cancel", "b"], 0);
    second.ends_with(1);
}

#[test]
fn the_doctor_finds_a_plan_that_is_missing() {
    let project = Project::new();
    project.configure("serve.plans = ['gone.toml']");
    has(project.run(&["doctor"], 1).0, "gone.toml");
}
