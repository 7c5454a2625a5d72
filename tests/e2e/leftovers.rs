//! However work ends, none of its processes is left, and no other is touched.

use nix::sys::signal::Signal;
use serde_json::json;

use crate::support::*;

/// Leaves a process in the background, one in its own session, one that ignores SIGTERM, and one that has also lost
/// its environment (but for what lets the test find it) and its parent.
const LITTER: &str = "exec >/dev/null 2>&1; sleep 301 & setsid sleep 302 & (trap '' TERM; exec setsid sleep 303) & \
    (env -i TEST_HOME=\"$TEST_HOME\" setsid sleep 304 &)";

fn until_littered(project: &Project) {
    (301..=304).for_each(|seconds| project.until_running(&format!("sleep {seconds}")));
}

fn short_grace() -> serde_json::Value {
    json!({"limits": {"grace": "300ms"}})
}

#[test]
fn a_successful_job_is_swept_and_a_bystander_is_not() {
    let project = Project::new();
    let run = project.start_batch(
        [project.job("a", [bash(&format!("{LITTER}; {}", gate("a"))), done()], json!({}))],
        short_grace(),
    );
    until_littered(&project);
    let mut bystander = project
        .program("sleep")
        .arg("305")
        .env("PI_JOB_ID", "a")
        .spawn()
        .unwrap();
    project.open("a");
    run.ends_with(0);
    assert_eq!(project.processes().into_values().collect::<Vec<_>>(), ["sleep 305"]);
    bystander.kill().and_then(|()| bystander.wait()).unwrap();
}

#[test]
fn with_sweep_off_a_daemon_is_spared() {
    let project = Project::new();
    project.run_one(
        [bash("setsid sleep 300 >/dev/null 2>&1 &"), done()],
        json!({}),
        json!({"worker": {"sweep": false}}),
        0,
    );
    assert_eq!(project.processes().into_values().collect::<Vec<_>>(), ["sleep 300"]);
}

#[test]
fn an_acceptance_command_is_swept_whether_it_passes_or_hangs() {
    let project = Project::new();
    let jobs = [
        json!({"id": "passes", "prompt": "stand-in: report", "acceptance": {"commands": [format!("sleep 300 & {LITTER}")]}}),
        json!({"id": "hangs", "prompt": "x", "limits": {"command": "1s"}, "acceptance": {"commands": [format!("{LITTER}; sleep 300")]}}),
    ];
    let status = project.batch(
        jobs,
        json!({"worker": {"command": [STAND_IN]}, "limits": {"grace": "300ms"}}),
        1,
    );
    outcomes(&status, &[("passes", "success", 1), ("hangs", "acceptance_failed", 1)]);
    project.assert_no_process_is_left();
}

#[test]
fn the_first_signal_stops_cleanly_and_leaves_the_batch_resumable() {
    let project = Project::new();
    project.provider.in_order(
        "a",
        [vec![bash(&format!("{LITTER}; sleep 300")); 3], vec![done()]].concat(),
    );
    let plan = project.plan([json!({"id": "a", "prompt": cue("a")})], short_grace());
    for (arguments, signal) in [
        (&["run", &plan][..], Signal::SIGINT),
        (&["resume"], Signal::SIGTERM),
        (&["resume"], Signal::SIGHUP),
    ] {
        let run = project.start(arguments);
        until_littered(&project);
        run.signal(signal);
        has(run.ends_with(128 + signal as i32).0, "pi-actors resume");
        project.assert_no_process_is_left();
        assert_eq!(project.status()["status"], "interrupted");
    }
    outcomes(&project.json(&["resume"], 0), &[("a", "success", 4)]);
}

#[test]
fn under_nohup_a_hang_up_does_not_stop_the_batch() {
    let project = Project::new();
    let checks = accepting(json!({"commands": [gate("check")]}));
    let plan = project.plan([merged(json!({"prompt": "stand-in: report"}), checks)], on_stand_in());
    let mut nohup = project.program("nohup");
    nohup.args([env!("CARGO_BIN_EXE_pi-actors"), "run", &plan]);
    let run = project.start_program(nohup);
    project.until_at("check");
    run.signal(Signal::SIGHUP);
    project.open("check");
    run.ends_with(0);
}

#[test]
fn a_second_sigint_kills_without_waiting_for_the_grace() {
    let project = Project::new();
    let jobs = [project.job("a", [bash(&format!("{LITTER}; sleep 300"))], json!({}))];
    let run = project.start_batch(jobs, json!({"limits": {"grace": "1h"}}));
    until_littered(&project);
    run.signal(Signal::SIGINT);
    until("it began to stop", || run.output().1.contains("Ctrl-C again"));
    project.until_running("sleep 303");
    run.signal(Signal::SIGINT);
    run.ends_with(130);
    project.assert_no_process_is_left();
}

#[test]
fn pi_and_its_tool_follow_a_killed_supervisor_and_clean_sweeps_the_rest() {
    let project = Project::new();
    let run = project.start_batch(
        [project.job("a", [bash(&format!("{LITTER}; sleep 300"))], json!({}))],
        short_grace(),
    );
    until_littered(&project);
    project.until_running("sleep 300");
    drop(run);
    let detached = ["sleep 302", "sleep 303", "sleep 304"];
    until("only detached processes were left", || {
        project.processes().values().all(|left| detached.contains(&&**left))
    });
    assert_eq!(project.json(&["clean"], 0)["removed"], json!([]));
    project.assert_no_process_is_left();
}

#[test]
fn a_cancelled_job_is_swept_and_its_dependents_fail() {
    let project = Project::new();
    let claim = r#"echo '{"status": "completed", "summary": "Done."}' >"$PI_JOB_REPORT_PATH""#;
    let jobs = [
        project.job("a", [bash(&format!("{claim}; {LITTER}; sleep 300"))], json!({})),
        project.job("b", [done()], json!({"after": ["a"]})),
    ];
    let run = project.start_batch(jobs, short_grace());
    until_littered(&project);
    project.run(&["cancel", "a"], 0);
    outcomes(&run.status(1), &[("a", "aborted", 1), ("b", "dependency_failed", 0)]);
    project.assert_no_process_is_left();
    has(project.refusal(&["cancel", "a"]), "already ended");
}

#[test]
fn a_leftover_gets_sigterm_and_its_grace_before_sigkill() {
    let project = Project::new();
    let tidy = format!("trap 'sleep 0.2; touch tidied; exit' TERM; {}", gate("daemon"));
    let shell = format!(
        "setsid sh {} >/dev/null 2>&1 & {}",
        project.file("notes/daemon.sh", tidy),
        gate("a")
    );
    let run = project.start_batch(
        [project.job("a", [bash(&shell), done()], json!({}))],
        json!({"limits": {"grace": "1m"}}),
    );
    project.until_at("daemon");
    project.open("a");
    run.ends_with(0);
    assert!(project.dir.join("tidied").exists());
}
