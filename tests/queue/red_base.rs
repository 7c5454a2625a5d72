//! A branch whose checks are a little red, or flaky, and who is blamed for a failure.

use crate::{
    fleet::*,
    judging::{BREAK, UNITTEST, ends, python_project},
};

fn test_that(name: &str, holds: &str) -> String {
    format!(
        "import os, unittest, calc\nclass A(unittest.TestCase):\n  def test_{name}(self): self.assertTrue({holds})\n"
    )
}

fn one_at_a_time() -> Value {
    merged(no_fix_rounds(), json!({"concurrency": 1}))
}

#[test]
fn work_may_not_add_a_failure_nor_bring_a_mended_one_back_even_after_a_kill() {
    let fleet = python_project();
    fleet.commit("test_old.py", &test_that("old", "False"));
    fleet.commit("test_mendable.py", &test_that("mendable", "calc.MENDED"));
    let jobs = [
        fleet.sh("breaks", BREAK, json!({})),
        fleet.sh("mends", "echo MENDED = 1 >> calc.py", json!({})),
        fleet.sh("undoes", "hold undoes; echo MENDED = 0 >> calc.py", json!({})),
        fleet.sh("passes", "echo MORE = 1 >> calc.py", json!({})),
    ];
    let more = merged(one_at_a_time(), json!({"recovery": {"onCrash": "continue"}}));
    let running = fleet.start(&["run", &fleet.queued(jobs, json!({"checks": [UNITTEST]}), more)]);
    fleet.until_held("undoes");
    fleet.until_status("mends", "success");
    crash(running);
    fleet.release("undoes");
    let status = fleet.json(&["resume"], 1);
    assert_eq!(ends(&status), ["error", "checked", "error", "checked"]);
    assert_has(text(&job(&status, "breaks")["reason"]), "these are new: test_add");
    assert_eq!(status["knownFailures"].as_array().unwrap().len(), 1);
    for said in [
        fleet.run(&["status"], 0).0,
        fleet.batch_file("summary.md"),
        fleet.batch_file("report.html"),
    ] {
        assert_has(&said, "already fails: test");
    }
}

#[test]
fn a_check_that_stops_at_a_known_failure_has_not_checked_the_rest() {
    let fleet = python_project();
    fleet.commit("test_old.py", &test_that("old", "False"));
    let job = || [fleet.sh("a", "echo $TRY >> notes.txt; echo >> calc.py", json!({}))];
    let status = fleet.run_queue(job(), json!({"checks": ["python3 -m unittest && true"]}), json!({}), 0);
    assert_has(text(&status["jobs"][0]["claimedBecause"]), "stops at a known failure");
    let apart = json!({"checks": [UNITTEST, "! grep -q 2 notes.txt"]});
    assert_eq!(ends(&fleet.run_queue(job(), apart, no_fix_rounds(), 1)), ["error"]);
}

#[test]
fn a_flaky_test_is_named_and_costs_no_fix_round_whoever_runs_it() {
    // The runs that fail: the baseline's or the job's first, and then two of the lander's.
    for (own, checks, failing) in [
        (json!([]), json!([UNITTEST]), "(1, 3, 4)"),
        (json!([UNITTEST]), json!([]), "(1, 2)"),
    ] {
        let fleet = python_project();
        let runs = format!("len(open('{}/runs').readlines())", fleet.notes.display());
        fleet.commit(
            "test_moody.py",
            &test_that("moody", &format!("{runs} not in {failing}")),
        );
        let job = fleet.sh("a", "echo >> calc.py", accepting(json!({"commands": own})));
        let status = fleet.run_queue([job], json!({"checks": checks}), json!({}), 0);
        outcomes(&status, &[("a", "success", 1)]);
        assert_eq!((ends(&status), &status["knownFailures"]), (vec!["checked"], &json!([])));
        assert_has(&status["flaky"].to_string(), "test_moody");
    }
}

#[test]
fn a_failure_that_the_tip_has_too_pauses_the_batch_and_blames_no_job() {
    let fleet = python_project();
    let down = fleet.notes.join("down");
    fleet.commit(
        "test_service.py",
        &test_that("service", &format!("not os.path.exists('{}')", down.display())),
    );
    let jobs = ["a", "b"].map(|id| fleet.sh(id, &format!("touch ~/notes/down {id}"), json!({})));
    let status = fleet.run_queue(jobs, json!({"checks": [UNITTEST]}), json!({}), 3);
    assert_eq!(
        (text(&status["reason"]), ends(&status)),
        ("red-base", vec!["queued"; 2])
    );
    assert_eq!(fleet.json(&["resume"], 3)["reason"], "red-base");
    std::fs::remove_file(down).unwrap();
    outcomes(&fleet.json(&["resume"], 0), &[("a", "success", 1), ("b", "success", 1)]);
}
