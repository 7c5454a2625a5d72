//! Work that did not land is never lost.

use std::fs;

use nix::sys::signal::Signal;

use crate::fleet::*;

#[test]
fn work_lands_and_is_saved_whatever_the_hooks_signing_and_identity() {
    let fleet = Fleet::new();
    for hook in [
        "pre-commit",
        "commit-msg",
        "post-checkout",
        "reference-transaction",
        "post-index-change",
    ] {
        fleet.executable(
            &format!("project/.git/hooks/{hook}"),
            "echo $0 >> ~/notes/hooks; exit 1",
        );
    }
    fleet.file(
        ".gitconfig",
        "[user]\nuseConfigOnly = true\n[commit]\ngpgSign = true\n[gpg]\nprogram = false\n",
    );
    let jobs = [
        fleet.writer("good", json!({})),
        fleet.sh("bad", "echo half > bad.txt; report error No.", json!({})),
    ];
    fleet.run_queue(jobs, json!({"checks": ["true"]}), json!({}), 1);
    assert_eq!(fleet.lines("hooks"), [""; 0]);
    assert_eq!(fleet.changed(), ["good.txt"]);
    assert_eq!((fleet.saved("bad", "bad.txt"), fleet.worktrees()), ("half".into(), 0));
}

/// Starts a queue whose job `a` writes `half.txt` and is held. Its second run finishes from that file.
fn halfway(fleet: &Fleet, more: Value) -> Running {
    let job = fleet.sh(
        "a",
        "if [ $TRY = 1 ]; then echo half > half.txt; hold a; else cp half.txt whole.txt; fi",
        json!({}),
    );
    let running = fleet.start(&["run", &fleet.queued([job], json!({}), more)]);
    fleet.until_held("a");
    running
}

fn is_held(fleet: &Fleet) -> bool {
    fleet.processes().values().any(|command| command.ends_with("hold a"))
}

#[test]
fn cancelled_work_is_on_the_jobs_branch_and_a_retry_goes_on_from_it() {
    let fleet = Fleet::new();
    let running = halfway(&fleet, json!({}));
    fleet.run(&["cancel", "a"], 0);
    running.ends_with(1);
    assert_eq!((fleet.saved("a", "half.txt"), fleet.worktrees()), ("half".into(), 0));
    fleet.control(&["retry", "a"]);
    fleet.run(&["resume"], 0);
    assert_eq!(fleet.changed(), ["half.txt", "whole.txt"]);
}

#[test]
fn stopped_work_survives_the_loss_of_its_worktree() {
    let fleet = Fleet::new();
    let running = halfway(&fleet, json!({}));
    fleet.control(&["stop"]);
    running.ends_with(3);
    assert_eq!(fleet.saved("a", "half.txt"), "half");
    fs::remove_dir_all(fleet.worktree("a")).unwrap();
    fleet.control(&["start"]);
    fleet.run(&["resume"], 0);
    assert_eq!(fleet.on_branch("whole.txt"), "half");
}

#[test]
fn interrupted_work_is_saved_and_is_not_quarantined() {
    let fleet = Fleet::new();
    let running = halfway(&fleet, json!({}));
    running.signal(Signal::SIGINT);
    running.ends_with(130);
    assert_eq!(fleet.saved("a", "half.txt"), "half");
    fleet.run(&["resume"], 0);
    assert_eq!(fleet.on_branch("whole.txt"), "half");
}

#[test]
fn a_crash_quarantines_a_running_job_and_its_worktree_waits_for_a_retry() {
    let fleet = Fleet::new();
    crash(halfway(&fleet, json!({})));
    fleet.run(
        &[
            "queue",
            "add",
            &fleet.file("more.json", json!({"jobs": [fleet.writer("b", json!({}))]}).to_string()),
        ],
        0,
    );
    let status = fleet.json(&["resume"], 3);
    assert_eq!(
        (&status["reason"], &job(&status, "a")["status"]),
        (&json!("quarantined"), &json!("quarantined"))
    );
    assert_eq!(fleet.landed(), ["b"]);
    assert!(!is_held(&fleet));
    fleet.run(&["clean", "--force"], 0);
    let half = fleet.worktree("a").join("half.txt");
    assert_eq!(fleet.read(&half), "half\n");
    fs::write(half, "mended").unwrap();
    fleet.control(&["retry"]);
    fleet.run(&["resume"], 0);
    assert_eq!(fleet.on_branch("whole.txt"), "mended");
}

#[test]
fn a_quarantined_job_that_is_cancelled_has_its_work_saved() {
    let fleet = Fleet::new();
    crash(halfway(&fleet, json!({})));
    fleet.run(&["resume"], 3);
    fleet.run(&["cancel", "a"], 0);
    fleet.run(&["resume"], 1);
    assert_eq!((fleet.saved("a", "half.txt"), fleet.worktrees()), ("half".into(), 0));
}

#[test]
fn with_on_crash_continue_a_resume_ends_the_old_worker_and_goes_on() {
    let fleet = Fleet::new();
    crash(halfway(&fleet, json!({"recovery": {"onCrash": "continue"}})));
    assert!(is_held(&fleet));
    fleet.run(&["resume"], 0);
    assert!(!is_held(&fleet));
    assert_eq!(fleet.on_branch("whole.txt"), "half");
}

#[test]
fn a_worktree_that_cannot_be_committed_is_kept() {
    let fleet = Fleet::new();
    let job = fleet.sh("a", "git init -q nested; echo work > nested/file", json!({}));
    fleet.run_queue([job], json!({}), json!({}), 1);
    fleet.run(&["clean"], 0);
    assert_has(text(&fleet.row("a")["reason"]), "nested");
    assert_eq!(fleet.read(fleet.worktree("a").join("nested/file")), "work\n");
}

#[test]
fn work_that_a_worker_committed_and_then_left_stays_on_the_jobs_branch() {
    let fleet = Fleet::new();
    let script = "echo work > a.txt; git add -A; git commit -qm work; git checkout -q --detach main; report error No.";
    fleet.run_queue([fleet.sh("a", script, json!({}))], json!({}), json!({}), 1);
    assert_ne!(
        fleet.git(&["log", "--oneline", text(&fleet.row("a")["branch"]), "--", "a.txt"]),
        ""
    );
}

#[test]
fn what_an_acceptance_command_wrote_before_a_crash_is_not_the_jobs_work() {
    let fleet = Fleet::new();
    let job = fleet.writer("a", json!({"acceptance": {"commands": ["touch junit.xml; hold a"]}}));
    let running = fleet.start(&[
        "run",
        &fleet.queued([job], json!({}), json!({"recovery": {"onCrash": "continue"}})),
    ]);
    fleet.until_held("a");
    crash(running);
    fleet.release("a");
    fleet.run(&["resume"], 0);
    assert_eq!(fleet.changed(), ["a.txt"]);
}
