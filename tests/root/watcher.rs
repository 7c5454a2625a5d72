//! The `watcher` tool and `/watcher`.

use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use serde_json::{Value, json};

use crate::{pi::Pi, support::*};

fn watch(pi: &mut Pi, id: &str) -> Value {
    pi.call(
        "watcher",
        json!({"action": "watch-file", "id": id, "path": format!("{id}.log"), "failPattern": "^no$"}),
    )
    .1
}

#[test]
fn progress_only_shows_and_an_episode_wakes_pi_once_it_is_idle() {
    let project = Project::new();
    let mut pi = Pi::start(&project);
    watch(&mut pi, "w");
    project.write("w.log", "step 7\n");
    pi.next(&["setWidget", "step 7"]);

    pi.begin("bash", json!({"command": gate("busy")}));
    project.until_at("busy");
    project.append("w.log", "no\n");
    assert_eq!(
        project.until_watch("w", "/state", "failed")["episodes"][0]["delivery"],
        "pending"
    );
    project.open("busy");
    pi.result();
    has(pi.wake(), "kind `failed`");
    let episode = project.until_watch("w", "/episodes/0/delivery", "delivered")["episodes"][0]["episodeId"].take();
    pi.notice(&format!("/watcher ack {}", episode.as_str().unwrap()), "resolved");
    assert_eq!(
        (project.inspect("w")["control"].take(), pi.wakes()),
        (json!("closed"), 1)
    );
    pi.quit();
    project.until_nothing_runs();
}

#[test]
fn a_session_sees_and_cancels_only_its_own_watches() {
    let project = Project::new();
    project.watch_log("theirs", &[], 0);
    let mut pi = Pi::start(&project);
    watch(&mut pi, "mine");
    assert_eq!(
        column(&pi.call("watcher", json!({"action": "list"})).1["watches"], "watchId"),
        ["mine"]
    );
    has(
        pi.call("watcher", json!({"action": "close", "id": "theirs"})).0,
        "no watch `theirs`",
    );
    pi.type_in("/watcher");
    pi.choose(Some("mine"));
    pi.choose(Some("Pause"));
    has(pi.choose(None), "paused");
    assert_eq!(pi.notice("/watcher cancel all", "Cancelled"), "Cancelled: mine.");
    watch(&mut pi, "one");
    watch(&mut pi, "two");
    assert_eq!(pi.notice("/watcher cancel one is done", "Cancelled"), "Cancelled: one.");
    assert_eq!(pi.notice("/watcher cancel not needed", "Cancelled"), "Cancelled: two.");
    has(&project.inspect("two")["result"], "not needed");
    assert_eq!(project.inspect("theirs")["control"], "active");
}

#[test]
fn a_wake_waits_for_its_session_and_a_killed_serve_is_started_again() {
    let project = Project::new();
    let mut pi = Pi::start(&project);
    watch(&mut pi, "away");
    watch(&mut pi, "crash");
    pi.quit();
    project.write("away.log", "no\n");
    project.until_watch("away", "/state", "failed");
    let mut pi = Pi::start(&project);
    has(pi.wake(), "`away`");

    pi.call(
        "exec_command",
        json!({"cmd": "sleep 606", "yield_time_ms": 0, "on_exit": "wake"}),
    );
    pi.has_said(&["setWidget", "sleep 606"]);
    let card: Value = serde_json::from_str(&project.read(".pi/jobs/serve.json")).unwrap();
    kill(
        Pid::from_raw(card["pid"].as_i64().unwrap().try_into().unwrap()),
        Signal::SIGKILL,
    )
    .unwrap();
    has(pi.wake(), "1: sleep 606");
    project.write("crash.log", "no\n");
    has(pi.wake(), "`crash`");
    assert!(!project.processes().values().any(|running| running == "sleep 606"));
    assert_eq!(
        pi.call("exec_command", json!({"cmd": "sleep 607", "yield_time_ms": 0}))
            .1["session_id"],
        2
    );
}

#[test]
fn consent_comes_from_the_user_and_never_from_the_tool() {
    let project = Project::new();
    let mut pi = Pi::start(&project);
    has(
        pi.call(
            "watcher",
            json!({"action": "watch-file", "path": "x", "okPattern": "y", "consent": true}),
        )
        .0,
        "consent",
    );
    has(pi.notice("/watcher jev", "Consent"), "is off");
    has(pi.notice("/watcher jev consent on", "Consent"), "is on");
    assert_eq!(project.json(&["watch", "consent"], 0)["consent"], true);
}
