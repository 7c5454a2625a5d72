//! What a success rests on, in a plain batch.

use std::fs;

use serde_json::{Value, json};

use crate::{
    shortcuts::{in_turn, shell_job},
    support::*,
};

const CHECK: &str = "sh tests/check.sh";

fn judged_by_a_test() -> Project {
    let project = Project::new();
    project.commit("tests/check.sh", "set -e\ntest -e feature\n");
    project.commit("tests/other.sh", "true\n");
    project
}

fn checked() -> Value {
    accepting(json!({"commands": [CHECK]}))
}

fn one_fix_round() -> Value {
    json!({"retry": {"fixRounds": 1}})
}

#[test]
fn every_view_tells_checked_work_from_claimed() {
    let project = Project::new();
    let jobs = [
        shell_job("made", "echo a > a", accepting(json!({"requiredPaths": ["a"]}))),
        shell_job("bare", "echo b > b", json!({})),
        shell_job(
            "same",
            "report completed 'It was right.'",
            accepting(json!({"commands": ["true"]})),
        ),
        shell_job(
            "lax",
            "echo c > c",
            accepting(json!({"commands": ["false"], "auditOnly": true})),
        ),
    ];
    let junit = project.file("junit.xml", "");
    let (lines, progress) = project.run(&["run", &project.plan(jobs, json!({})), "--junit", &junit], 0);
    let status = project.status();
    assert_eq!(
        column(&status["jobs"], "proof"),
        ["checked", "claimed", "claimed", "claimed"]
    );
    assert_eq!(status["proofs"], json!({"checked": 1, "claimed": 3}));
    assert_eq!(project.json(&["list"], 0)["batches"][0]["proofs"], status["proofs"]);
    has(&job(&status, "same")["claimedBecause"], "changed no file");
    has(lines, "1 checked, 3 claimed");
    has(progress, "(checked, ");
    has(project.run(&["show", "lax"], 0).0, "auditOnly");
    has(project.read(junit), r#"name="proof" value="claimed""#);
    has(project.read(artifact(&status, "summary.md")), "1 checked, 3 claimed");
    has(
        project.read(artifact(&status, "report.html")),
        "Claimed: nothing checked its work",
    );
}

#[test]
fn a_job_that_did_nothing_is_told_so_and_one_that_git_cannot_see_is_not() {
    let project = Project::new();
    project.commit(".gitignore", "out/\n");
    let jobs = [
        project.job("idle", [bash("ls"), done()], accepting(json!({"commands": ["true"]}))),
        project.job(
            "built",
            [bash("mkdir -p out; touch out/a"), done()],
            accepting(json!({"requiredPaths": ["out/a"]})),
        ),
        project.job(
            "named",
            [bash("mkdir -p out; touch out/b"), done()],
            accepting(json!({"commands": ["test -e out/b"]})),
        ),
        project.job(
            "reader",
            [done()],
            accepting(json!({"commands": ["true"], "readOnly": true})),
        ),
    ];
    let status = project.batch(jobs, json!({"concurrency": 1}), 1);
    let expected = [
        ("idle", "worker_incomplete", 2),
        ("built", "success", 1),
        ("named", "success", 1),
        ("reader", "success", 1),
    ];
    outcomes(&status, &expected);
    has(project.last_told("idle"), "changed no file");
}

#[test]
fn a_call_written_as_text_is_retried_with_the_reason_unless_the_model_made_a_real_one() {
    let project = Project::new();
    let call = || say(r#"<tool_call>{"name": "write", "arguments": {"path": "a"}}</tool_call>"#);
    let jobs = [
        project.job("text", [call(), write("a", "a"), done()], json!({})),
        project.job("quote", [bash("true"), call()], json!({})),
        project.job("json", [say(r#"{"name": "Ada", "arguments": {}}"#)], json!({})),
    ];
    outcomes(
        &project.batch(jobs, in_turn(), 0),
        &[("text", "success", 2), ("quote", "success", 1), ("json", "success", 1)],
    );
    has(project.last_told("text"), "wrote a tool call as text");
}

#[test]
fn protected_files_are_blocked_and_audited_and_new_ones_may_join_them() {
    for is_in_git in [true, false] {
        let project = judged_by_a_test();
        if !is_in_git {
            fs::remove_dir_all(project.dir.join(".git")).unwrap();
        }
        let adds = [
            write("tests/check.sh", "true\n"),
            write("tests/new.sh", ""),
            done(),
            write("tests/new.sh", "a"),
            write("feature", ""),
            done(),
        ];
        let jobs = [
            project.job("adds", adds, checked()),
            shell_job("moves", "mv tests/other.sh other.sh", checked()),
        ];
        let plan = project.plan(jobs, merged(one_fix_round(), json!({"concurrency": 1})));
        let status = project.json(&["run", &plan, "--protect", "tests"], 1);
        outcomes(&status, &[("adds", "success", 2), ("moves", "acceptance_failed", 2)]);
        has(project.last_told("adds"), "may not change tests/check.sh");
        has(&job(&status, "moves")["reason"], "tests/other.sh");
    }
}

#[test]
fn a_fix_round_that_changes_a_test_waits_for_accept_with_its_diff() {
    let project = judged_by_a_test();
    // The user's own edit is not in the diff.
    project.write("tests/check.sh", "set -e\n# mine\ntest -e feature\n");
    let replies = [
        write("other", ""),
        done(),
        bash("sed -i '2i exit 0' tests/check.sh"),
        done(),
    ];
    let row = project.run_one(replies, checked(), one_fix_round(), 3);
    assert_eq!(
        (&row["status"], &row["changedTests"]),
        (&json!("blocked"), &json!(["tests/check.sh"]))
    );
    let shown = project.run(&["show", "a"], 0).0;
    has(&shown, "+exit 0");
    lacks(&shown, "+# mine");
    has(project.run(&["status"], 0).0, "pi-actors accept a");
    project.run(&["accept", "a"], 0);
    outcomes(&project.json(&["resume"], 0), &[("a", "success", 2)]);
    assert_eq!(project.provider.calls_to("a").len(), 4);
    has(project.refusal(&["accept", "a"]), "no work that is held");
}

#[test]
fn rejected_held_work_is_not_delivered_and_a_retry_starts_afresh() {
    let project = judged_by_a_test();
    let replies = [
        bash("touch feature; rm tests/other.sh"),
        done(),
        bash("touch feature"),
        done(),
    ];
    project.run_one(replies, checked(), json!({}), 3);
    project.run(&["reject", "a", "--why", "Keep every test."], 0);
    let row = job(&project.json(&["resume"], 1), "a").clone();
    assert_eq!((&row["status"], &row["rejected"]), (&json!("aborted"), &json!(true)));
    assert_eq!(project.git(&["status", "--porcelain", "feature", "tests"]), "");

    project.run(&["queue", "retry", "a"], 0);
    assert_eq!(job(&project.json(&["resume"], 0), "a")["proof"], "checked");
    has(project.last_told("a"), "Keep every test.");
}

#[test]
fn an_answer_sends_held_work_back_and_says_what_it_is_about() {
    let project = judged_by_a_test();
    let replies = [
        bash("touch feature; rm tests/other.sh"),
        done(),
        bash("git show HEAD:tests/other.sh > tests/other.sh"),
        done(),
    ];
    has(
        &project.run_one(replies, checked(), json!({}), 3)["question"],
        "tests/other.sh (deleted it)",
    );
    project.run(&["answer", "a", "Keep that test."], 0);
    assert_eq!(job(&project.json(&["resume"], 0), "a")["proof"], "checked");
    has(project.last_told("a"), "tests/other.sh (deleted it)");
}

#[test]
fn ordinary_work_on_tests_is_never_held_and_a_hold_fails_where_no_one_answers() {
    let project = judged_by_a_test();
    let first = "echo false > tests/other.sh; echo true >> tests/check.sh; touch tests/new.sh";
    let second = "touch feature; echo a > tests/new.sh";
    let in_two_rounds = format!("if test ! -e tests/new.sh; then {first}; else {second}; fi");
    let status = project.batch([shell_job("a", &in_two_rounds, checked())], one_fix_round(), 0);
    outcomes(&status, &[("a", "success", 2)]);

    let unprotected = accepting(json!({"commands": [CHECK], "protectedPaths": []}));
    project.batch([shell_job("a", "echo : 1 > tests/check.sh", unprotected)], json!({}), 0);
    let unattended = json!({"worker": {"onQuestion": "fail"}});
    let status = project.batch([shell_job("b", "echo true > tests/check.sh", checked())], unattended, 1);
    outcomes(&status, &[("b", "acceptance_failed", 1)]);
}

#[test]
fn work_that_a_sibling_puts_back_is_no_success() {
    let project = Project::new();
    for file in ["all", "some", "kept", "handed"] {
        project.commit(file, "old\n");
    }
    let edit = |id, command| shell_job(id, command, json!({}));
    let jobs = [
        edit("whole", "echo new > all; touch made"),
        edit("part", "echo new | tee some kept"),
        edit("first", "echo new > handed"),
        shell_job("second", "echo old > handed", json!({"after": ["first"]})),
        edit("tidy", "echo old | tee all some; rm made"),
        shell_job("next", "", json!({"after": ["whole"]})),
    ];
    let status = project.batch(jobs, json!({"concurrency": 1}), 1);
    let expected = [
        ("whole", "audit_failed", 1),
        ("next", "dependency_failed", 0),
        ("part", "success", 1),
        ("tidy", "success", 1),
    ];
    outcomes(&status, &expected);
    assert_eq!(
        job(&status, "whole")["reason"],
        "job tidy put back all of its work: all, made"
    );
    assert_eq!(
        job(&status, "part")["warnings"],
        json!(["job tidy put back some of its work: some"])
    );
    assert_eq!(job(&status, "first")["warnings"], json!([]));
}

#[test]
fn what_acceptance_commands_leave_is_not_delivered_and_in_place_is_named() {
    let project = Project::new();
    project.commit(".gitignore", "*.log\n");
    let contract = accepting(json!({"commands": ["touch coverage.xml run.log"]}));
    project.batch([shell_job("a", "echo a > first", contract.clone())], json!({}), 0);
    assert_eq!(
        project.git(&["status", "--porcelain", "--ignored", "first", "coverage.xml", "run.log"]),
        "?? first"
    );
    let row = project.run_one(
        [write("a", "a"), done()],
        contract,
        json!({"worker": {"inPlace": true}}),
        0,
    );
    assert_eq!(
        row["warnings"],
        json!(["its acceptance commands left coverage.xml in the checkout"])
    );
}

/// Each notes in `~/notes/worked` that its worker ran.
fn five_jobs(command: &str) -> Vec<Value> {
    let script = "echo a > $PI_JOB_ID; echo $PI_JOB_ID >> ~/notes/worked";
    let job = |id| shell_job(id, script, accepting(json!({"commands": [command]})));
    ["a", "b", "c", "d", "e"].map(job).into()
}

#[test]
fn a_broken_check_pauses_the_batch_and_amend_mends_it_with_no_model_call() {
    let project = Project::new();
    let serial = json!({"concurrency": 1});
    let status = project.batch(five_jobs("echo no such module >&2; false"), serial.clone(), 3);
    assert_eq!(status["reason"], "repeated-failure");
    has(&status["message"], "no such module");
    let mended = project.plan(five_jobs("true"), serial);
    has(&project.json(&["queue", "retry"], 0)["warning"], "queue amend");
    project.run(&["queue", "amend", &mended], 0);
    assert_eq!(project.json(&["queue", "retry"], 0)["warning"], Value::Null);
    assert_eq!(project.json(&["resume"], 0)["proofs"], json!({"checked": 5}));
    assert_eq!(project.read(project.notes.join("worked")), "a\nb\nc\nd\ne\n");
}

#[test]
fn resume_goes_on_past_a_broken_check_and_silent_failures_never_pause() {
    let project = Project::new();
    project.batch(five_jobs("sh -c no-such-tool"), json!({}), 3);
    assert_eq!(project.json(&["resume"], 1)["counts"], json!({"error": 5}));
    project.batch(five_jobs("grep -q absent pi-actors.toml"), json!({}), 1);
}
