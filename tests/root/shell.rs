//! Background shell jobs.

use serde_json::{Value, json};

use crate::{pi::Pi, support::*};

fn start(pi: &mut Pi, cmd: &str, on_exit: &str) -> Value {
    pi.call(
        "exec_command",
        json!({"cmd": cmd, "yield_time_ms": 0, "on_exit": on_exit}),
    )
    .1
}

fn is_running(project: &Project, command: &str) -> bool {
    project.processes().values().any(|running| running == command)
}

#[test]
fn pipes_and_terminals_are_driven_and_the_log_ends_with_the_exit() {
    let project = Project::new();
    let mut pi = Pi::start(&project);
    assert_eq!(start(&mut pi, "wc -c; exit 3", "none")["session_id"], 1);
    let (_, ended) = pi.call(
        "write_stdin",
        json!({"session_id": 1, "chars": "a\\x00\\n", "end_stdin": true, "yield_time_ms": 99_000}),
    );
    assert_eq!(
        (&ended["exit_code"], &ended["output"], &ended["wait_status"]),
        (&json!(3), &json!("3\n"), &json!("exited"))
    );
    assert_eq!(
        project.read(ended["log_path"].as_str().unwrap()),
        "3\n__EXEC_EXIT__:3\n"
    );

    pi.call(
        "exec_command",
        json!({"cmd": "read line; stty size", "tty": true, "yield_time_ms": 0}),
    );
    has(
        pi.call(
            "write_stdin",
            json!({"session_id": 2, "chars": "\\r", "cols": 91, "rows": 17, "yield_time_ms": 99_000}),
        )
        .0,
        "17 91",
    );
    let (_, late) = pi.call(
        "exec_command",
        json!({"cmd": "sleep 600", "timeout_seconds": 1, "yield_time_ms": 99_000}),
    );
    assert_eq!(late["supervision"]["state"], "timed_out");
    has(pi.call("write_stdin", json!({"session_id": 1})).0, "no shell job 1");
}

#[test]
fn only_an_armed_and_uncollected_exit_wakes_pi() {
    let project = Project::new();
    let mut pi = Pi::start(&project);
    pi.call(
        "exec_command",
        json!({"cmd": "exit 11", "yield_time_ms": 99_000, "on_exit": "wake"}),
    );
    start(&mut pi, "sleep 600", "wake");
    pi.call("kill_session", json!({"session_id": 2}));
    start(&mut pi, &format!("{}; exit 13", gate("go")), "wake");
    pi.call("set_on_exit", json!({"session_id": 3, "on_exit": "none"}));
    start(&mut pi, &format!("{}; echo last words; exit 14", gate("go")), "wake");
    project.open("go");
    let wake = pi.wake();
    has(&wake, "exit code 14");
    assert_eq!(wake.matches("has ended").count(), 1);
    pi.has_said(&["setWidget", "shell 3 exited 13"]);
    assert_eq!(
        pi.call("list_sessions", json!({})).1["sessions"]
            .as_array()
            .unwrap()
            .len(),
        2
    );
    assert_eq!(
        pi.call("write_stdin", json!({"session_id": 4})).1["output"],
        "last words\n"
    );
    assert_eq!(pi.wakes(), 1);
}

#[test]
fn esc_and_steering_end_a_wait_but_not_the_job() {
    let project = Project::new();
    let mut pi = Pi::start(&project);
    pi.begin("exec_command", json!({"cmd": "sleep 601", "yield_time_ms": 600_000}));
    project.until_running("sleep 601");
    pi.send(json!({"type": "steer", "message": "Never mind."}));
    assert_eq!(pi.result().1["wait_status"], "steered");
    pi.begin("write_stdin", json!({"session_id": 1, "yield_time_ms": 600_000}));
    pi.next(&["tool_execution_start"]);
    pi.send(json!({"type": "abort"}));
    pi.result();
    assert!(is_running(&project, "sleep 601"));

    pi.type_in("/shell-jobs-sessions");
    pi.choose(Some("sleep 601"));
    pi.choose(Some("Kill"));
    pi.next(&["no shell job"]);
    assert!(!is_running(&project, "sleep 601"));
}

#[test]
fn jobs_live_through_a_reload_and_end_with_the_session_or_with_pi() {
    let project = Project::new();
    let reloader = "export default (pi) => pi.registerCommand('again', { handler: (_, ctx) => ctx.reload() });";
    project.file("agent/extensions/again.ts", reloader);
    let mut pi = Pi::start(&project);
    start(&mut pi, &format!("echo before; {}; echo after", gate("go")), "wake");
    start(&mut pi, "setsid sleep 602 & sleep 603", "none");
    pi.send(json!({"type": "prompt", "message": "/again", "id": "reloaded"}));
    pi.next(&[r#""id":"reloaded""#]);
    project.open("go");
    has(pi.wake(), "after");
    project.until_running("sleep 602");

    pi.send(json!({"type": "new_session", "id": "renewed"}));
    pi.next(&[r#""id":"renewed""#]);
    until("the jobs ended", || {
        !is_running(&project, "sleep 602") && !is_running(&project, "sleep 603")
    });
    assert_eq!(start(&mut pi, "setsid sleep 604 & sleep 605", "none")["session_id"], 1);
    project.until_running("sleep 604");
    pi.child.kill().unwrap();
    project.until_nothing_runs();
}

#[test]
fn a_setting_watches_long_jobs() {
    let project = Project::new();
    let _server = project.serve(&[]);
    project.configure("shell.watchAfter = '100ms'");
    let mut pi = Pi::start(&project);
    start(
        &mut pi,
        &format!("echo __EXEC_EXIT__:0; {}; exit 4", gate("go")),
        "none",
    );
    pi.has_said(&["setWidget", "watch w"]);
    project.open("go");
    has(pi.wake(), "kind `failed`");
}

#[test]
fn the_deadline_is_no_success_and_holds_for_what_went_into_the_background() {
    let project = Project::new();
    let mut pi = Pi::start(&project);
    let mut run = |cmd| {
        pi.call(
            "exec_command",
            json!({"cmd": cmd, "timeout_seconds": 2, "yield_time_ms": 99_000}),
        )
        .1
    };
    assert_eq!(run("trap 'exit 0' TERM; sleep 608 & wait")["exit_code"], 143);
    assert_eq!(
        run("sleep 609 & until grep -q ^sleep /proc/$!/comm; do :; done")["exit_code"],
        0
    );
    until("the child was ended", || !is_running(&project, "sleep 609"));
}

#[test]
fn steering_that_came_while_the_model_spoke_ends_the_next_wait() {
    let project = Project::new();
    let mut pi = Pi::start(&project);
    let (go, may_go) = std::sync::mpsc::channel::<()>();
    project.provider.script("root", move |call| match call.ordinal {
        0 => may_go
            .recv()
            .map(|()| tool("exec_command", json!({"cmd": "sleep 610", "yield_time_ms": 600_000})))
            .unwrap(),
        _ => done(),
    });
    pi.type_in(&cue("root"));
    pi.next(&["message_end", "<<root>>"]);
    pi.send(json!({"type": "steer", "message": "Never mind.", "id": "steered"}));
    pi.next(&[r#""id":"steered""#]);
    go.send(()).unwrap();
    assert_eq!(pi.result().1["wait_status"], "steered");
}

#[test]
fn clean_ends_what_is_left_when_pi_and_serve_are_killed_together() {
    let project = Project::new();
    let server = project.serve(&[]);
    let mut pi = Pi::start(&project);
    start(&mut pi, "setsid sleep 611 & wait", "none");
    project.until_running("sleep 611");
    server.signal(nix::sys::signal::Signal::SIGSTOP);
    drop((pi, server));
    assert!(is_running(&project, "sleep 611"));
    project.run(&["clean"], 0);
    project.until_nothing_runs();
}
