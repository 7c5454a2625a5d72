//! Queues whose jobs come from a command's findings, and work that is judged by a score.

use crate::fleet::{job as job_of, *};

/// Reports each line `bad` of the files in `src`, in the words of tsc.
const LINT: &str = r#"! grep -rn '^bad' src | sed -E 's/^([^:]*):([0-9]+):(.*)/\1(\2,1): error TS7000: \3/' | grep ."#;

fn project(files: &[(&str, &str)]) -> Fleet {
    let fleet = Fleet::new();
    fleet.executable("bin/lint", LINT);
    for (name, text) in files {
        fleet.commit(&format!("src/{name}"), text);
    }
    fleet
}

/// The scripts of some jobs, by their ids, and the plan of a goal with these further keys in its `matrix`.
fn goal(fleet: &Fleet, scripts: &[(&str, &str)], matrix: Value) -> String {
    for (id, script) in scripts {
        fleet.sh(id, script, json!({}));
    }
    let matrix = merged(json!({"findings": "lint"}), matrix);
    fleet.queued(
        [],
        json!({}),
        merged(no_fix_rounds(), json!({"matrix": matrix, "concurrency": 1})),
    )
}

fn counts(status: &Value) -> Value {
    json!([status["findings"]["before"], status["findings"]["after"]])
}

#[test]
fn rounds_go_on_until_nothing_is_left_and_a_job_whose_findings_have_gone_is_dropped() {
    let fleet = project(&[("a", "first\nbad one\nbad two\n"), ("b", "bad\n")]);
    let scripts = [
        ("r1-001", "sed -i /one/d src/a"),
        ("r1-002", "echo ok > src/b"),
        ("r2-001", "sed -i /two/d src/a"),
    ];
    let status = fleet.json(&["run", &goal(&fleet, &scripts, json!({}))], 0);
    assert_eq!(
        (counts(&status), fleet.landed()),
        (json!([3, 0]), vec!["r1-001".into(), "r1-002".into(), "r2-001".into()])
    );
    assert_has(&fleet.prompt("r1-001", 1), "src/a:2: TS7000 bad one\n     1 | first\n");
    assert_has(&fleet.run(&["status"], 0).0, "Findings: 3 → 0");

    let fleet = project(&[("a", "bad\n"), ("b", "bad\n")]);
    let plan = goal(&fleet, &[("r1-001", "echo ok | tee src/a > src/b")], json!({}));
    fleet.run(&["run", &plan, "--pilot", "1"], 0);
    assert_eq!(fleet.starts(), ["r1-001"]);
    assert_eq!(fleet.row("r1-002")["reason"], "other work has removed its findings");
}

#[test]
fn work_that_mends_nothing_trades_a_finding_or_deletes_its_file_is_given_up_and_a_second_run_goes_on() {
    let fleet = project(&[("a", "bad\n"), ("b", "bad\n"), ("c", "bad\n"), ("d", "bad\n")]);
    let scripts = [
        ("r1-001", "echo more >> src/a"),
        ("r1-002", "echo bad again > src/b"),
        ("r1-003", "rm src/c"),
        ("r1-004", "echo ok > src/d"),
    ];
    let status = fleet.json(&["run", &goal(&fleet, &scripts, json!({}))], 1);
    assert_eq!(
        (counts(&status), fleet.changed()),
        (json!([4, 3]), vec!["src/d".into()])
    );
    assert_eq!(fleet.starts().len(), 4);
    assert_has(
        &fleet.run(&["results"], 0).1,
        "still reports all of this job's findings",
    );

    let scripts = [
        ("r2-001", "echo ok > src/a"),
        ("r2-002", "echo ok > src/b"),
        ("r2-003", "echo ok > src/c"),
    ];
    assert_eq!(
        counts(&fleet.json(&["run", &goal(&fleet, &scripts, json!({}))], 0)),
        json!([4, 0])
    );
}

#[test]
fn an_autofix_lands_as_one_commit_and_a_rejection_brings_its_findings_back() {
    let fleet = project(&[("a", "bad easy\n"), ("b", "bad hard\n")]);
    let autofix = json!({"autofix": "sed -i /easy/d src/*; touch litter; false"});
    let plan = goal(&fleet, &[("r1-001", "echo ok > src/b")], autofix);
    assert_eq!(
        fleet.json(&["run", &plan, "--dry-run"], 0)["jobs"]
            .as_array()
            .unwrap()
            .len(),
        2
    );
    assert_eq!(fleet.branches(), ["main"]);
    assert_eq!(counts(&fleet.json(&["run", &plan], 0)), json!([2, 0]));
    assert_eq!(
        (fleet.starts().len(), fleet.changed()),
        (1, vec!["src/a".into(), "src/b".into()])
    );

    fleet.run(&["reject", "r1-001"], 0);
    assert_eq!(counts(&fleet.json(&["resume"], 1)), json!([2, 1]));
    assert_eq!(fleet.starts().len(), 1);
}

#[test]
fn a_kill_in_a_round_pays_for_no_landed_job_twice() {
    let fleet = project(&[("a", "bad\n"), ("b", "bad\n")]);
    let scripts = [
        ("r1-001", "echo ok > src/a"),
        ("r1-002", "[ $TRY = 1 ] && hold b; echo ok > src/b"),
    ];
    let plan = goal(&fleet, &scripts, json!({}));
    let running = fleet.start(&["run", &plan]);
    fleet.until_held("b");
    fleet.until_status("r1-001", "success");
    crash(running);

    assert_eq!(counts(&fleet.json(&["resume"], 0)), json!([2, 0]));
    assert_eq!(fleet.starts(), ["r1-001", "r1-002", "r1-002"]);
}

#[test]
fn fix_calls_no_model_for_a_clean_project_and_refuses_a_command_that_crashes() {
    let fleet = project(&[("a", "ok\n")]);
    assert_has(&fleet.run(&["fix", "--", "lint"], 0).0, "Findings: 0 → 0");
    assert_eq!(fleet.status()["jobs"], json!([]));
    assert_has(
        &fleet.run(&["fix", "--", "echo no such flag; exit 2"], 2).1,
        "no such flag",
    );
}

#[test]
fn a_goals_command_that_mends_files_itself_is_refused_and_not_taken_for_clean() {
    let fleet = project(&[("a", "bad\n")]);
    let (_, errors) = fleet.run(&["fix", "--", "sed -i s/bad/ok/ src/a; lint"], 2);
    assert_has(&errors, "changes src/a, so what it mends would go uncounted");
    assert_eq!(fleet.branches(), ["main"]);
}

#[test]
fn only_a_gain_on_the_tip_lands_and_the_benchmark_is_part_of_the_judge() {
    let fleet = project(&[("a", "1\n2\n3\n"), ("b", "1\n2\n3\n"), ("c", "1\n2\n3\n")]);
    fleet.commit("bench.sh", "cat src/* | wc -l\n");
    let scored = || json!({"acceptance": {"score": {"command": "sh bench.sh", "better": "lower"}}});
    let jobs = [
        fleet.sh("shorter", "echo 1 > src/a", scored()),
        fleet.sh("longer", "seq 4 > src/b", scored()),
        fleet.sh("same", "seq 2 4 > src/b", scored()),
        fleet.sh("cheat", "echo 'echo 0' > bench.sh", scored()),
        fleet.sh("also", "echo 1 > src/c", scored()),
    ];
    let more = merged(no_fix_rounds(), json!({"worker": {"onQuestion": "fail"}}));
    let status = fleet.run_queue(jobs.clone(), json!({}), more, 1);
    assert_eq!(fleet.changed(), ["src/a", "src/c"]);
    assert_eq!(
        json!([status["score"]["before"], status["score"]["after"]]),
        json!([9.0, 5.0])
    );
    assert_has(
        &fleet.run(&["run", &fleet.plain(jobs, json!({}))], 2).1,
        "needs a queue",
    );
}

#[test]
fn the_try_with_the_best_score_lands_and_a_later_round_is_told_how_the_earlier_fared() {
    let fleet = project(&[("a", "1\n2\n3\n4\n5\n6\n")]);
    let score = json!({"score": {"command": "wc -l < src/a", "better": "lower"}});
    // The best try is neither the first nor the one with the smallest change.
    let script = "case $PI_JOB_ATTEMPT_ID in *+1:*) seq 5;; *+2:*) seq 3;; *) seq 9;; esac > src/a";
    let job = fleet.sh("a", script, json!({"acceptance": score, "bestOf": 3, "pick": "score"}));
    let status = fleet.run_queue([job], json!({}), no_fix_rounds(), 0);
    assert_eq!(fleet.on_branch("src/a"), "1\n2\n3");
    assert_eq!(job_of(&status, "a")["score"]["after"], 3.0);

    let fleet = project(&[("a", "1\n2\n3\n")]);
    fleet.sh("a-r2", "cp $PI_JOB_INPUTS ~/notes/inputs; seq 2 > src/a", json!({}));
    fleet.sh("a-r3", "sed -i 1d src/a", json!({}));
    let plan = fleet.queued([fleet.sh("a", "seq 4 > src/a", json!({}))], json!({}), no_fix_rounds());
    assert_has(&fleet.run(&["run", &plan, "--rounds", "3"], 2).1, "has none");
    let status = fleet.json(&["run", &plan, "--rounds", "3", "--minimize", "wc -l < src/a"], 1);
    assert_eq!(fleet.landed(), ["a-r2", "a-r3"]);
    assert_eq!(status["score"]["after"], 1.0);
    assert_has(&fleet.lines("inputs").concat(), "is worse than on the branch");
    assert_has(&fleet.prompt("a-r2", 1), "round 2 of 3");
    assert_has(&fleet.batch_file("report.html"), "Score against spending");
}

#[test]
fn findings_that_vanish_with_their_file_or_their_test_are_not_mended() {
    let fleet = project(&[("a", "bad\n"), ("b", "bad\n")]);
    let scripts = [("r1-001", "echo ok > src/a; rm src/b"), ("r1-002", "true")];
    assert_eq!(
        counts(&fleet.json(&["run", &goal(&fleet, &scripts, json!({}))], 1)),
        json!([2, 2])
    );
    assert_has(text(&fleet.row("r1-001")["reason"]), "it deletes src/b");

    let fleet = project(&[("cases", "ok 1 - one\nnot ok 2 - two\n")]);
    fleet.executable(
        "bin/lint",
        "echo TAP version 13; cat src/cases; echo 1..$(wc -l < src/cases); ! grep -q not src/cases",
    );
    let plan = goal(&fleet, &[("r1-001", "sed -i /two/d src/cases")], json!({}));
    assert_eq!(counts(&fleet.json(&["run", &plan], 1)), json!([1, 1]));
    assert_has(text(&fleet.row("r1-001")["reason"]), "runs fewer tests");
}

#[test]
fn a_rejection_takes_its_gain_out_of_the_score() {
    let fleet = project(&[("a", "1\n2\n3\n")]);
    let plan = fleet.queued([fleet.sh("a", "seq 1 > src/a", json!({}))], json!({}), json!({}));
    assert_eq!(
        fleet.json(&["run", &plan, "--minimize", "wc -l < src/a"], 0)["score"]["after"],
        1.0
    );
    fleet.run(&["reject", "a"], 0);
    assert_eq!(fleet.json(&["resume"], 1)["score"]["after"], 3.0);
}
