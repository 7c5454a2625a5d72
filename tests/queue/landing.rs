//! How work gets onto the integration branch, and what happens when it cannot.

use crate::fleet::*;

const MOVES_THE_BRANCH: &str = "*update-ref*refs/heads/pi-actors/test*";
const ARMS: &str = "touch a.txt ~/notes/armed";

#[test]
fn each_job_is_one_commit_by_the_user_and_its_row_names_it() {
    let fleet = Fleet::new();
    let job_a = fleet.sh("a", "touch a.txt; report completed 'Wrote the file.'", json!({}));
    let status = fleet.run_queue([job_a], json!({}), json!({}), 0);
    assert_eq!(status["branch"], BRANCH);
    let log = fleet.git(&["log", "--format=%H %an %s", &format!("main..{BRANCH}")]);
    assert_eq!(
        log,
        format!("{} Test Wrote the file", text(&job(&status, "a")["commit"]))
    );
    assert!(!fleet.dir.join("a.txt").exists());
}

#[test]
fn work_that_passes_alone_and_fails_when_joined_with_the_tip_does_not_land() {
    let fleet = Fleet::new();
    let jobs = [
        fleet.sh("a", "hold a; touch a.txt", json!({})),
        fleet.sh("b", "hold b; touch b.txt", json!({})),
    ];
    let plan = fleet.queued(jobs, json!({"checks": ["! ls a.txt b.txt"]}), no_fix_rounds());
    let running = fleet.start(&["run", &plan]);
    fleet.until_held("b");
    fleet.release("a");
    fleet.until_status("a", "success");
    fleet.release("b");
    running.ends_with(1);
    assert_eq!(fleet.row("b")["failureKind"], "acceptance_failed");
    assert_eq!(fleet.changed(), ["a.txt"]);
}

#[test]
fn a_failing_check_goes_back_to_the_same_pi_session_with_its_output() {
    let fleet = Fleet::new();
    let job = fleet.job(
        "a",
        [write("a.txt", "bad"), done(), write("a.txt", "good"), done()],
        json!({}),
    );
    let checks = json!({"checks": ["if grep -s bad a.txt; then echo $((6 * 7)) tests fail; false; fi"]});
    fleet.run_queue([job], checks, json!({}), 0);
    let fix = &fleet.provider.calls_to("a")[2];
    assert_eq!(fix.turn(), 2);
    assert_has(&fix.transcript(), "42 tests fail");
    assert_eq!(
        (fleet.landed(), fleet.on_branch("a.txt")),
        (vec!["a".into()], "good".into())
    );
}

#[test]
fn an_oversized_change_gets_a_fix_round_and_one_at_the_limit_lands() {
    let fleet = Fleet::new();
    let jobs = [
        fleet.sh("lines", "seq $((7 - TRY)) > lines.txt", json!({})),
        fleet.sh("files", "touch f1 f2 f3; [ $TRY = 1 ] || rm f3", json!({})),
        fleet.sh("stubborn", "seq 3 > s$TRY; seq 3 > s0", json!({})),
    ];
    let status = fleet.run_queue(jobs, json!({"maxChangedLines": 5, "maxChangedFiles": 2}), json!({}), 1);
    assert_has(&fleet.prompt("lines", 2), "6 lines");
    assert_has(&fleet.prompt("files", 2), "3 files");
    assert_eq!(job(&status, "stubborn")["attempts"], 2);
    assert_has(text(&job(&status, "stubborn")["reason"]), "queue.maxChanged");
    assert_eq!(fleet.changed(), ["f1", "f2", "lines.txt"]);
}

#[test]
fn a_conflict_is_redone_on_the_new_tip_by_the_same_pi_session() {
    let fleet = Fleet::new();
    fleet.commit("list.txt", "first\n");
    let replies = [
        bash("hold b; echo b >> list.txt; touch b.txt"),
        done(),
        bash("echo b >> list.txt"),
        done(),
    ];
    let jobs = [
        fleet.sh("a", "hold a; echo a >> list.txt", json!({})),
        fleet.job("b", replies, json!({})),
    ];
    let running = fleet.start(&["run", &fleet.queued(jobs, json!({}), no_fix_rounds())]);
    fleet.until_held("b");
    fleet.release("a");
    fleet.until_status("a", "success");
    fleet.release("b");
    running.ends_with(0);
    assert_eq!(fleet.provider.calls_to("b")[2].turn(), 2);
    assert_has(&fleet.prompt("b", 2), "list.txt");
    assert_eq!(fleet.on_branch("list.txt"), "first\na\nb");
    assert_eq!(fleet.changed(), ["b.txt", "list.txt"]);
    assert_eq!(fleet.landed(), ["a", "b"]);
}

#[test]
fn a_second_conflict_parks_the_job_until_the_other_work_is_done() {
    let fleet = Fleet::new();
    let jobs = [
        fleet.sh("loser", "hold loser$TRY; echo loser >> list.txt", json!({})),
        fleet.sh("w1", "hold w1; echo w1 >> list.txt", json!({})),
        fleet.sh("w2", "hold w2; echo w2 >> list.txt", json!({"after": ["w1"]})),
        fleet.sh("slow", "hold slow; touch slow.txt", json!({})),
    ];
    let running = fleet.start(&["run", &fleet.queued(jobs, json!({}), json!({}))]);
    for (loser, winner) in [("loser1", "w1"), ("loser2", "w2")] {
        fleet.until_held(loser);
        fleet.release(winner);
        fleet.until_status(winner, "success");
        fleet.release(loser);
    }
    fleet.until_status("loser", "parked");
    fleet.release("loser3");
    fleet.release("slow");
    running.ends_with(0);
    assert_eq!(fleet.landed(), ["w1", "w2", "slow", "loser"]);
    assert_eq!(fleet.on_branch("list.txt"), "w1\nw2\nloser");
}

#[test]
fn a_blocked_job_is_parked_and_tried_once_more_at_the_end() {
    let fleet = Fleet::new();
    let jobs = [
        fleet.sh(
            "early",
            "touch half.txt; cp base.txt early.txt || report blocked 'No base.'",
            json!({}),
        ),
        fleet.sh("hopeless", "report blocked 'No password.'", json!({})),
        fleet.sh("base", "hold base; touch base.txt", json!({})),
    ];
    let running = fleet.start(&["run", &fleet.queued(jobs, json!({}), json!({}))]);
    fleet.until_status("early", "parked");
    fleet.until_status("hopeless", "parked");
    fleet.release("base");
    running.ends_with(3);
    assert_eq!(fleet.changed(), ["base.txt", "early.txt", "half.txt"]);
    let row = fleet.row("hopeless");
    assert_eq!((&row["status"], &row["attempts"]), (&json!("blocked"), &json!(2)));
}

/// Runs `first`, and has the others all ready to land while its checks are held. Each run of the suite is a line in
/// `suites`.
fn land_together(fleet: &Fleet, others: &[&str], check_batch: usize, code: i32) {
    let check = "mkdir ~/notes/port || touch ~/notes/clash; echo >> ~/notes/suites
        test ! -e first.txt || hold suite; rmdir ~/notes/port; test ! -e bad.txt";
    let held = |id: &&str| fleet.sh(id, &format!("hold others; touch {id}.txt"), json!({}));
    let jobs: Vec<_> = [fleet.writer("first", json!({}))]
        .into_iter()
        .chain(others.iter().map(held))
        .collect();
    let plan = fleet.queued(
        jobs,
        json!({"checks": [check], "checkBatch": check_batch, "checkParallel": 1}),
        no_fix_rounds(),
    );
    let running = fleet.start(&["run", &plan]);
    fleet.until_held("suite");
    fleet.release("others");
    fleet.until_ready_to_land(1 + others.len());
    // Its answer comes after the batch has handed them over.
    fleet.control(&["parallel", "20"]);
    fleet.release("suite");
    running.ends_with(code);
    assert!(!fleet.notes.join("clash").exists(), "two suites ran at once");
}

#[test]
fn ready_jobs_are_checked_together_up_to_the_check_batch() {
    let fleet = Fleet::new();
    land_together(&fleet, &["a", "b", "c", "d"], 2, 0);
    // The baseline, the first job, and two pairs.
    assert_eq!(fleet.lines("suites").len(), 4);
    assert_eq!(sorted(fleet.landed()), ["a", "b", "c", "d", "first"]);
}

#[test]
fn bisection_blames_the_bad_job_alone_and_the_branch_never_holds_it() {
    let fleet = Fleet::new();
    land_together(&fleet, &["a", "b", "c", "bad", "d", "e", "f", "g"], 8, 1);
    // The baseline, the first job, all eight, three halvings, the culprit again, the tip, and those behind the culprit.
    assert!(fleet.lines("suites").len() <= 9);
    assert_eq!(sorted(fleet.landed()), ["a", "b", "c", "d", "e", "f", "first", "g"]);
    assert_eq!(fleet.starts().len(), 9);
    for commit in fleet.git(&["reflog", "--format=%H", BRANCH]).lines() {
        assert_eq!(fleet.git(&["ls-tree", commit, "bad.txt"]), "");
    }
}

#[test]
fn check_retries_forgive_just_so_many_flaky_failures() {
    for (retries, code) in [(1, 1), (2, 0)] {
        let fleet = Fleet::new();
        let flaky = "test ! -e a.txt || { echo >> ~/notes/suites; test $(wc -l < ~/notes/suites) = 3; }";
        let queue = json!({"checks": [flaky], "checkRetries": retries});
        fleet.run_queue([fleet.writer("a", json!({}))], queue, no_fix_rounds(), code);
        assert_eq!(fleet.lines("suites").len(), retries + 1);
    }
}

/// Starts a queue of one job, `a`, and waits until its checks are under way.
fn checking(fleet: &Fleet) -> Running {
    let checks = json!({"checks": ["test ! -e a.txt || { echo >> ~/notes/suites; hold suite; }"]});
    let running = fleet.start(&["run", &fleet.queued([fleet.writer("a", json!({}))], checks, json!({}))]);
    fleet.until_held("suite");
    running
}

#[test]
fn a_commit_that_someone_adds_during_the_checks_is_kept_and_checked_with_the_job() {
    let fleet = Fleet::new();
    let running = checking(&fleet);
    fleet.commit("theirs.txt", "");
    fleet.git(&["branch", "-f", BRANCH, "main"]);
    fleet.release("suite");
    running.ends_with(0);
    assert_eq!(
        (fleet.changed(), fleet.lines("suites").len()),
        (vec!["a.txt".into()], 2)
    );
}

#[test]
fn the_branch_does_not_move_under_a_user_who_checks_it_out_meanwhile() {
    let fleet = Fleet::new();
    let running = checking(&fleet);
    fleet.git(&["checkout", "-q", BRANCH]);
    let before = fleet.checkout();
    fleet.release("suite");
    assert_has(&running.ends_with(3).0, "is checked out");
    assert_eq!(fleet.checkout(), before);
    fleet.git(&["checkout", "-q", "main"]);
    fleet.run(&["resume"], 0);
    assert_eq!((fleet.landed(), fleet.starts().len()), (vec!["a".into()], 1));
}

#[test]
fn a_job_cancelled_during_its_checks_does_not_land() {
    let fleet = Fleet::new();
    let running = checking(&fleet);
    fleet.run(&["cancel", "a"], 0);
    running.ends_with(1);
    assert_eq!(fleet.row("a")["status"], "aborted");
    assert_eq!((fleet.landed().len(), fleet.saved("a", "a.txt")), (0, "1".into()));
}

#[test]
fn a_stop_during_the_checks_lands_nothing_and_costs_no_second_attempt() {
    let fleet = Fleet::new();
    let running = checking(&fleet);
    fleet.control(&["stop"]);
    running.ends_with(3);
    assert!(fleet.landed().is_empty());
    fleet.release("suite");
    fleet.control(&["start"]);
    fleet.run(&["resume"], 0);
    assert_eq!((fleet.landed(), fleet.starts().len()), (vec!["a".into()], 1));
}

#[test]
fn after_a_kill_during_the_checks_the_old_suite_is_ended_and_the_job_is_checked_again() {
    let fleet = Fleet::new();
    crash(checking(&fleet));
    let holding = || {
        fleet
            .processes()
            .into_iter()
            .filter(|(_, command)| command.ends_with("hold suite"))
    };
    let old: Vec<_> = holding().collect();
    let resumed = fleet.start(&["resume"]);
    until("the checks ran again", || fleet.lines("suites").len() == 2);
    assert!(!old.is_empty() && holding().all(|process| !old.contains(&process)));
    assert!(fleet.landed().is_empty());
    fleet.release("suite");
    resumed.ends_with(0);
    assert_eq!((fleet.landed(), fleet.starts().len()), (vec!["a".into()], 1));
}

#[test]
fn a_kill_on_either_side_of_the_branchs_move_lands_the_job_exactly_once() {
    for (instead, landed) in [("hold move; exit 1", 0), (r#"git "$@"; hold move; exit"#, 1)] {
        let fleet = Fleet::new();
        fleet.intercept_git(MOVES_THE_BRANCH, instead);
        let running = fleet.start(&[
            "run",
            &fleet.queued([fleet.sh("a", ARMS, json!({}))], json!({}), json!({})),
        ]);
        fleet.until_held("move");
        crash(running);
        fleet.release("move");
        assert_eq!(fleet.landed().len(), landed);
        let status = fleet.json(&["resume"], 0);
        assert_eq!((fleet.landed(), fleet.starts().len()), (vec!["a".into()], 1));
        assert_eq!(job(&status, "a")["commit"], fleet.git(&["rev-parse", BRANCH]));
    }
}

#[test]
fn a_git_that_moves_the_branch_and_then_dies_lands_the_job_exactly_once() {
    let fleet = Fleet::new();
    fleet.intercept_git(MOVES_THE_BRANCH, r#"git "$@"; exit 137"#);
    fleet.run_queue([fleet.sh("a", ARMS, json!({}))], json!({}), json!({}), 0);
    assert_eq!(fleet.landed(), ["a"]);
}

#[test]
fn a_job_whose_first_landing_fell_through_can_still_be_cancelled() {
    let fleet = Fleet::new();
    let check = "test ! -e a.txt || if mkdir ~/notes/once; then hold first; else hold second; fi";
    let running = fleet.start(&[
        "run",
        &fleet.queued([fleet.writer("a", json!({}))], json!({"checks": [check]}), json!({})),
    ]);
    fleet.until_held("first");
    fleet.commit("theirs.txt", "");
    fleet.git(&["branch", "-f", BRANCH, "main"]);
    fleet.release("first");
    fleet.until_held("second");
    fleet.run(&["cancel", "a"], 0);
    fleet.release("second");
    running.ends_with(1);
    assert!(fleet.landed().is_empty());
}

#[test]
fn cancelling_one_job_of_a_round_lets_the_others_land() {
    let fleet = Fleet::new();
    let check = "test ! -e first.txt || hold first; test ! -e doomed.txt || hold doomed";
    let later = |id| fleet.sh(id, "hold later; touch $PI_JOB_ID.txt", json!({}));
    let jobs = [fleet.writer("first", json!({})), later("doomed"), later("other")];
    let running = fleet.start(&["run", &fleet.queued(jobs, json!({"checks": [check]}), json!({}))]);
    fleet.until_held("first");
    fleet.release("later");
    fleet.until_ready_to_land(3);
    fleet.release("first");
    fleet.until_held("doomed");
    fleet.run(&["cancel", "doomed"], 0);
    running.ends_with(1);
    assert_eq!(fleet.landed(), ["first", "other"]);
}

#[test]
fn a_check_that_never_ends_fails_the_job_at_the_limit_for_commands() {
    let fleet = Fleet::new();
    let more = merged(no_fix_rounds(), json!({"limits": {"command": "5s"}}));
    let status = fleet.run_queue(
        [fleet.writer("a", json!({}))],
        json!({"checks": ["test ! -e a.txt || hold suite"]}),
        more,
        1,
    );
    assert_eq!(job(&status, "a")["failureKind"], "acceptance_failed");
    assert!(
        !fleet
            .processes()
            .values()
            .any(|command| command.ends_with("hold suite"))
    );
}
