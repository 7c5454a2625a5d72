//! Runs of a queue's checks that are under way at once.

use crate::fleet::*;

/// Notes the tree of each run that passes, so that a test can tell whether the branch ever had any other.
const SUITE: &str = "echo $$ >> ~/notes/suites; ! ls | grep -q ^bad && { ! test -e left.txt -a -e right.txt; } &&
    git rev-parse 'HEAD^{tree}' >> ~/notes/passed";

fn writers(fleet: &Fleet, ids: &[&str]) -> Vec<Value> {
    ids.iter().map(|id| fleet.writer(id, json!({}))).collect()
}

#[track_caller]
fn assert_the_branch_only_had_checked_commits(fleet: &Fleet) {
    let passed = fleet.lines("passed");
    for tree in fleet.git(&["reflog", "--format=%T", BRANCH]).lines() {
        assert!(passed.iter().any(|it| it == tree), "{tree} was never checked");
    }
}

#[test]
fn as_many_runs_as_allowed_are_under_way_and_good_work_is_checked_once() {
    let fleet = Fleet::new();
    let check = format!("ls | grep -q txt && {{ touch ~/notes/run-$(ls *.txt | wc -l); hold suite; }}; {SUITE}");
    let queue = json!({"checks": [check], "checkBatch": 1, "checkParallel": 3, "canary": false});
    let running = fleet.start(&[
        "run",
        &fleet.queued(writers(&fleet, &["a", "b", "c", "d"]), queue, json!({})),
    ]);
    let is_under_way = |jobs: usize| fleet.notes.join(format!("run-{jobs}")).exists();
    until("three runs were under way, each on the work of the one before", || {
        (1..=3).all(is_under_way)
    });
    fleet.until_ready_to_land(4);
    assert!(!is_under_way(4));
    fleet.release("suite");
    running.ends_with(0);
    assert_eq!((fleet.landed().len(), fleet.lines("suites").len()), (4, 5));
    assert_the_branch_only_had_checked_commits(&fleet);
    let trees = fleet.home.join(".local/state/pi-actors/worktrees");
    let mut left = walkdir::WalkDir::new(trees).into_iter().flatten();
    assert!(!left.any(|entry| entry.file_name().to_string_lossy().starts_with("checks-")));
}

#[test]
fn only_the_bad_jobs_are_blamed_and_a_kill_lands_nothing_unchecked_or_twice() {
    let fleet = Fleet::new();
    // Nine jobs fill three runs of three.
    let good = ["a", "b", "c", "d", "e"];
    let mut jobs = writers(&fleet, &["bad1", "left", "right", "bad2"]);
    jobs.extend(writers(&fleet, &good));
    let check = format!("test $(cat ~/notes/suites | wc -l) -lt 4 || hold suite; {SUITE}");
    let queue = json!({"checks": [check], "checkBatch": 3, "checkParallel": 3, "canary": false});
    let running = fleet.start(&["run", &fleet.queued(jobs, queue, no_fix_rounds())]);
    fleet.until_held("suite");
    fleet.until_ready_to_land(9);
    crash(running);
    fleet.release("suite");
    fleet.run(&["resume"], 1);
    let landed = sorted(fleet.landed());
    assert_eq!(landed[..5], good);
    assert!(landed[5..] == ["left"] || landed[5..] == ["right"], "{landed:?}");
    assert_eq!(fleet.starts().len(), 9);
    assert_the_branch_only_had_checked_commits(&fleet);
}

#[test]
fn work_cannot_bring_back_a_failure_that_the_work_ahead_of_it_has_mended() {
    let fleet = Fleet::new();
    fleet.commit("broken", "");
    let finding = "test ! -e again.txt -a ! -e broken || { echo 'x.ts(1,1): error TS1: broken'; false; }";
    let check = format!("test -e broken || {{ touch ~/notes/run-$(ls | grep -c again); hold suite; }}; {finding}");
    let jobs = [
        fleet.sh("mends", "rm broken", json!({})),
        fleet.sh("again", "hold again; touch again.txt", json!({})),
    ];
    let queue = json!({"checks": [check], "checkParallel": 2, "canary": false});
    let running = fleet.start(&["run", &fleet.queued(jobs, queue, no_fix_rounds())]);
    fleet.until_held("suite");
    fleet.release("again");
    until("both runs were under way", || fleet.notes.join("run-1").exists());
    fleet.release("suite");
    running.ends_with(1);
    assert_eq!(fleet.landed(), ["mends"]);
}
