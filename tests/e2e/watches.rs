//! Watches from the command line and in plans.

use std::fs;

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::support::*;

fn register(project: &Project, watch: Value) -> Value {
    project.json(
        &["watch", "register", &project.file("watch.json", watch.to_string())],
        0,
    )
}

#[test]
fn only_the_patterns_decide_and_wait_exits_by_the_first_episode() {
    let project = Project::new();
    let logs: [(&[u8], _, _); 5] = [
        (b"caf\xe9\r\n\x1b[32mEXIT:0\x1b[0m\r\n", 0, "succeeded"),
        (b"\xef\xbb\xbfEXIT:0\n", 0, "succeeded"),
        (b"EXIT:0\nEXIT:2\n", 1, "failed"),
        (b"10%\r50%\rEXIT:3\n", 1, "failed"),
        (b"done\nsuccess\nnot EXIT:0\n", 3, "deadline"),
    ];
    for (log, code, kind) in logs {
        project.write("w.log", log);
        let deadline = if code == 3 { "1s" } else { "1h" };
        assert_eq!(
            kinds(&project.watch_log("w", &["--wait", "--deadline", deadline], code)),
            [kind]
        );
        assert_eq!(kinds(&project.inspect("w")), [kind]);
    }
    project.assert_no_process_is_left();
}

#[test]
fn a_late_log_is_followed_through_truncation_rotation_and_half_lines() {
    let project = Project::new();
    assert_eq!(project.watch_log("w", &[], 0)["state"], "unknown");
    let shows = |text: &str| {
        until(text, || {
            project.inspect("w")["evidence"].as_str().unwrap().contains(text)
        })
    };
    project.write("w.log", "a long first line\n");
    shows("first");
    project.write("w.log", "second\n");
    shows("second");
    fs::rename(project.dir.join("w.log"), project.dir.join("w.log.1")).unwrap();
    project.write("w.log", "the third, in a new file\nEXI");
    shows("third");
    project.append("w.log", "T:0\n");
    assert_eq!(kinds(&project.until_watch("w", "/state", "succeeded")), ["succeeded"]);
    project.until_nothing_runs();
}

#[test]
fn a_command_that_fails_is_still_running_and_one_that_hangs_degrades_only_the_monitor() {
    let project = Project::new();
    let check = |cmd, code| {
        project.json(
            &[
                "watch",
                "check",
                cmd,
                "--interval",
                "100ms",
                "--timeout",
                "1s",
                "--wait",
            ],
            code,
        )
    };
    assert_eq!(check("echo >> runs; test $(wc -l < runs) = 3", 0)["state"], "succeeded");
    for broken in ["sleep 600", "no-such-command", "/"] {
        let watch = check(broken, 3);
        assert_eq!(
            (kinds(&watch), &watch["state"]),
            (vec!["degraded"], &json!("unknown")),
            "{broken}"
        );
    }
    project.assert_no_process_is_left();
}

#[test]
fn a_wake_is_kept_until_notify_takes_it_and_resolving_closes_the_watch() {
    let project = Project::new();
    project.configure("notify.command = 'cat >> tries; test -e up'");
    project.write("w.log", "EXIT:1\n");
    project.watch_log("w", &[], 0);
    until("notify was tried", || project.dir.join("tries").exists());
    assert_ne!(project.inspect("w")["episodes"][0]["delivery"], "delivered");
    project.write("up", "");
    let episode = project.until_watch("w", "/episodes/0/delivery", "delivered")["episodes"][0].clone();
    let tries = project.read("tries");
    assert!(
        tries
            .lines()
            .all(|line| serde_json::from_str::<Value>(line).unwrap()["wakeId"] == episode["wakeId"])
    );

    for _ in 0..2 {
        let watch = project.json(&["watch", "ack", episode["episodeId"].as_str().unwrap(), "resolved"], 0);
        assert_eq!(
            (&watch["control"], &watch["result"]["state"]),
            (&json!("closed"), &json!("failed"))
        );
    }
    assert_eq!(project.json(&["watch", "list"], 0)["watches"], json!([]));
    assert_eq!(
        column(&project.json(&["watch", "list", "--all"], 0)["watches"], "watchId"),
        ["w"]
    );
    project.until_nothing_runs();
}

#[test]
fn a_paused_watch_sees_nothing_and_a_stale_revision_is_refused() {
    let project = Project::new();
    project.watch_log("w", &[], 0);
    assert_eq!(
        project.json(&["watch", "pause", "w", "--revision", "1"], 0)["controlRevision"],
        2
    );
    project.until_nothing_runs();
    project.write("w.log", "EXIT:0\n");
    has(
        project.refusal(&["watch", "close", "w", "--revision", "1"]),
        "controlRevision 2",
    );
    assert_eq!(project.inspect("w")["state"], "unknown");
    project.run(&["watch", "resume", "w"], 0);
    project.until_watch("w", "/state", "succeeded");
}

#[test]
fn a_group_an_obligation_and_a_run_follow_their_members() {
    let project = Project::new();
    project.batch([json!({"id": "j", "prompt": "x"})], on_stand_in(), 0);
    register(&project, json!({"id": "run", "job": "j"}));
    project.watch_log("log", &[], 0);
    register(&project, json!({"id": "all", "members": ["run", "log"]}));
    register(
        &project,
        json!({"id": "release", "members": ["run", "log"], "owed": "tag it"}),
    );
    project.until_watch("run", "/state", "succeeded");
    assert_eq!(project.inspect("all")["episodes"], json!([]));
    project.write("log.log", "EXIT:1\n");
    project.until_watch("all", "/episodes/0/kind", "ready");
    project.until_watch("release", "/episodes/0/kind", "failed");
}

#[test]
fn after_a_crash_a_fact_is_one_episode_and_a_command_waits_for_an_environment() {
    let mut project = Project::new();
    let server = project.serve(&[]);
    project.write("w.log", "going\n");
    project.watch_log("w", &["--deadline", "1s"], 0);
    project.json(
        &[
            "watch",
            "check",
            "test -n \"$READY\"",
            "--id",
            "c",
            "--interval",
            "200ms",
        ],
        0,
    );
    project.until_watch("w", "/episodes/0/kind", "deadline");
    server.signal(Signal::SIGKILL);
    drop(server);

    project.append("w.log", "EXIT:1\n");
    project.env.insert("READY".into(), "1".into());
    let _server = project.serve(&[]);
    assert_eq!(
        kinds(&project.until_watch("w", "/state", "failed")),
        ["deadline", "failed"]
    );
    assert_ne!(project.until_watch("c", "/health", "degraded")["state"], "succeeded");
    assert_eq!(project.json(&["watch", "refresh", "c"], 0)["state"], "succeeded");
}

#[test]
fn a_plans_watches_hold_jobs_back_across_a_resume_and_a_failure_fails_them() {
    let project = Project::new();
    let watch = |id: &str| json!({"id": id, "path": format!("{id}.log"), "okPattern": "^ok$", "failPattern": "^no$"});
    let after = |id: &str| json!({"id": id, "prompt": "x", "after": [format!("watch:{id}")]});
    let mut plan = on_stand_in();
    plan["watches"] = json!([watch("good"), watch("bad")]);
    let run = project.start_batch([after("good"), after("bad")], plan);
    project.write("bad.log", "no\n");
    project.until_job("bad", "status", "error");
    run.signal(Signal::SIGTERM);
    assert_eq!(job(&run.status(143), "good")["attempts"], 0);

    let resumed = project.start(&["resume", "--json"]);
    project.write("good.log", "ok\n");
    outcomes(
        &resumed.status(1),
        &[("good", "success", 1), ("bad", "dependency_failed", 0)],
    );
    project.assert_no_process_is_left();
}

#[test]
fn a_bad_watch_is_refused_with_its_cause_and_starts_nothing() {
    let project = Project::new();
    has(project.refusal(&["watch", "file", "log", "--ok", "("]), "okPattern");
    has(
        project.refusal(&["watch", "check", "true", "--timeout", "31s"]),
        "timeoutMs",
    );
    has(
        project.refusal(&["watch", "file", "log", "--ok", "x", "--deadline", "soon"]),
        "soon",
    );
    has(
        project.refusal(&[
            "watch",
            "register",
            &project.file("w.toml", "path = 'x'\nokPatern = 'y'"),
        ]),
        "okPattern",
    );
    has(project.refusal(&["watch", "inspect", "nobody"]), "nobody");
    project.assert_no_process_is_left();
}

#[test]
fn waiting_again_raises_the_deadline_again() {
    let project = Project::new();
    for deadline in ["100ms", "100ms", "200ms"] {
        assert_eq!(
            kinds(&project.watch_log("w", &["--wait", "--deadline", deadline], 3)),
            ["deadline"]
        );
    }
}

#[test]
fn a_writer_is_followed_into_a_rotated_file() {
    let project = Project::new();
    project.write("w.log", "first\n");
    project.watch_log("w", &[], 0);
    project.until_watch("w", "/evidence", "first");
    fs::rename(project.dir.join("w.log"), project.dir.join("w.log.1")).unwrap();
    project.write("w.log", "");
    project.run(&["watch", "refresh", "w"], 0);
    project.append("w.log.1", "EXIT:1\n");
    project.until_watch("w", "/state", "failed");
}

#[test]
fn a_running_serve_does_not_take_a_watch_from_the_foreground() {
    let project = Project::new();
    let _server = project.serve(&[]);
    for _ in 0..10 {
        assert_eq!(
            kinds(&project.json(&["watch", "check", "true", "--wait"], 0)),
            ["succeeded"]
        );
    }
}
