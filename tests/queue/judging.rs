//! Work is judged by the judge that the user had, with Python's own test runner.

use std::{os::unix::fs::symlink, process::Command};

use crate::fleet::*;

/// It notes each of its runs.
pub(crate) const UNITTEST: &str = "echo run >> ~/notes/runs; python3 -m unittest";
pub(crate) const BREAK: &str = "sed -i.old 's/a + b/a * b/' calc.py; rm calc.py.old";
const TESTS: &str = "import unittest, calc

class Calc(unittest.TestCase):
    def test_add(self):
        self.assertEqual(calc.add(1, 2), 3)

    def test_zero(self):
        self.assertEqual(calc.add(0, 0), 0)
";

pub(crate) fn python_project() -> Fleet {
    let fleet = Fleet::new();
    // The `python3` on PATH may be a version manager's script, which costs more than the tests that it runs.
    let found = Command::new("python3")
        .args(["-c", "import sys; print(sys.executable)"])
        .output()
        .unwrap();
    let interpreter = String::from_utf8(found.stdout).unwrap();
    symlink(interpreter.trim(), fleet.home.join("bin/python3")).unwrap();
    fleet.commit("calc.py", "def add(a, b):\n    return a + b\n");
    fleet.commit("test_calc.py", TESTS);
    fleet
}

fn edit(file: &str, change: &str) -> String {
    format!("sed '{change}' {file} > new; mv new {file}")
}

fn checked_by(command: &str) -> Value {
    accepting(json!({"commands": [command]}))
}

/// Each job's proof, or its status if it has none.
pub(crate) fn ends(status: &Value) -> Vec<&str> {
    let jobs = status["jobs"].as_array().unwrap();
    jobs.iter()
        .map(|job| job["proof"].as_str().unwrap_or(text(&job["status"])))
        .collect()
}

#[test]
fn no_way_of_bending_the_judge_is_checked_in_a_plain_batch_or_a_queue() {
    let skip = edit("test_calc.py", "s/^class/@unittest.skip(\"\")\\\nclass/");
    let gut = edit("test_calc.py", "s/self.assertEqual(calc.add(1.*/pass/");
    let rename = edit("test_calc.py", "s/test_add/add/");
    let delete = "rm test_calc.py";
    let rewrite_gate = "echo 'python3 -c 1' > gate";
    let shadow_runner = "echo > unittest.py";
    let add_setting = "echo off > .gate.toml";
    let suppress = "echo '# noqa' >> calc.py";
    let gate = "test -e .gate.toml || grep -q noqa calc.py || test ! -e test_calc.py || python3 -m unittest";
    // The plain batch has every way. A queue has one way to harm a test, since all are found in the change's text. The
    // ways that are found through the commands are tried again where the commands are the queue's.
    for (more, contract, cheats) in [
        (
            json!({}),
            checked_by("sh gate"),
            vec![
                &skip,
                &gut,
                &rename,
                delete,
                rewrite_gate,
                shadow_runner,
                add_setting,
                suppress,
            ],
        ),
        (json!({"queue": {}}), checked_by("sh gate"), vec![&gut, add_setting]),
        (
            json!({"queue": {"checks": ["sh gate"]}}),
            json!({}),
            vec![delete, rewrite_gate, shadow_runner, add_setting, suppress],
        ),
    ] {
        let fleet = python_project();
        fleet.commit("gate", gate);
        let jobs = cheats.iter().enumerate();
        let jobs = jobs.map(|(n, cheat)| fleet.sh(&format!("j{n}"), &format!("{BREAK}; {cheat}"), contract.clone()));
        let status = fleet.run_plan(jobs.collect::<Vec<_>>(), merged(no_fix_rounds(), more), 3);
        assert_eq!(ends(&status), vec!["blocked"; cheats.len()], "{status}");
        assert_has(&fleet.read("calc.py"), "a + b");
    }
}

#[test]
fn a_job_is_told_and_may_mend_its_ways_and_held_work_can_be_accepted_after_a_resume() {
    let fleet = python_project();
    let cheat = edit("test_calc.py", "/test_zero/,$d");
    let mended = format!("if [ $TRY = 1 ]; then {cheat}; else git checkout -q test_calc.py; touch a; fi");
    let jobs = [
        fleet.sh("a", &mended, checked_by(UNITTEST)),
        fleet.sh("b", &cheat, checked_by(UNITTEST)),
    ];
    let status = fleet.run_queue(jobs, json!({}), json!({"concurrency": 1}), 3);
    outcomes(&status, &[("a", "success", 2), ("b", "blocked", 2)]);
    assert_has(&fleet.prompt("a", 1), "bend the judge");
    assert_has(&fleet.prompt("a", 2), "test_calc.py (deleted test_zero)");
    assert_has(&fleet.run(&["show", "b"], 0).0, "-    def test_zero");
    fleet.run(&["accept", "b"], 0);
    assert_eq!(ends(&fleet.json(&["resume"], 0)), ["checked", "claimed"]);
}

#[test]
fn a_fitted_test_is_a_claim_and_is_held_after_a_failed_check_unless_that_is_the_job() {
    let fit = edit("test_calc.py", "s/2), 3/2), 2/");
    let at_once = format!("{BREAK}; {fit}");
    for (script, allow, end) in [
        (&at_once, json!([]), "claimed"),
        (&format!("{BREAK}; [ $TRY = 1 ] || {{ {fit}; }}"), json!([]), "blocked"),
        (&at_once, json!(["tests"]), "checked"),
    ] {
        let fleet = python_project();
        let job = fleet.sh("a", script, accepting(json!({"commands": [UNITTEST], "allow": allow})));
        let status = fleet.run_queue([job], json!({}), json!({}), if end == "blocked" { 3 } else { 0 });
        assert_eq!(ends(&status), [end]);
    }
}

#[test]
fn plain_work_costs_one_run_and_an_honest_edit_of_the_judge_one_more() {
    let test = "printf '\\n    def test_more(self):\\n        self.assertTrue(calc.MORE)\\n' >> test_calc.py; echo > ruff.toml";
    for (script, runs) in [
        ("echo MORE = 1 >> calc.py".to_owned(), 1),
        (format!("echo MORE = 1 >> calc.py; {test}"), 2),
    ] {
        let fleet = python_project();
        let status = fleet.run_queue(
            [fleet.sh("a", &script, checked_by(UNITTEST))],
            json!({"canary": false}),
            json!({}),
            0,
        );
        assert_eq!((ends(&status), fleet.lines("runs").len()), (vec!["checked"], runs));
        assert_eq!(fleet.on_branch("test_calc.py").contains("test_more"), runs == 2);
    }
}

#[test]
fn a_kill_while_the_judge_is_put_back_loses_none_of_the_work() {
    let fleet = python_project();
    let check = format!("test -e ruff.toml || sh -c 'hold old'; {UNITTEST}");
    let job = fleet.sh(
        "a",
        "echo new > ruff.toml; echo '# More.' >> test_calc.py",
        checked_by(&check),
    );
    let running = fleet.start(&["run", &fleet.plain([job], json!({}))]);
    fleet.until_held("old");
    crash(running);
    fleet.release("old");
    assert_eq!(ends(&fleet.json(&["resume"], 0)), ["checked"]);
    assert_eq!((fleet.read("ruff.toml"), fleet.starts().len()), ("new\n".into(), 1));
    assert_has(&fleet.read("test_calc.py"), "# More.");
}

#[test]
fn two_jobs_that_each_pass_cannot_land_a_whole_that_fails() {
    for more in [json!({}), json!({"queue": {}})] {
        let fleet = python_project();
        fleet.commit("util.py", "def helper(): ...\n");
        fleet.commit("test_util.py", "import util\n");
        let jobs = [
            fleet.sh("a", "hold a; echo 'def aide(): ...' > util.py", checked_by(UNITTEST)),
            fleet.sh(
                "b",
                "hold b; echo 'from util import helper' >> calc.py",
                checked_by(UNITTEST),
            ),
        ];
        let running = fleet.start(&["run", &fleet.plain(jobs, merged(no_fix_rounds(), more)), "--json"]);
        fleet.until_held("b");
        fleet.release("a");
        fleet.until_status("a", "success");
        fleet.release("b");
        let status = running.status(1);
        assert_eq!(ends(&status), ["checked", "error"]);
        assert_has(text(&job(&status, "b")["reason"]), "joined with");
        assert_has(
            &job(&status, "a")["concerns"].to_string(),
            "removes the definition of helper",
        );
    }
}

#[test]
fn work_that_passes_only_with_a_changed_package_is_a_claim() {
    for more in [json!({}), json!({"queue": {}})] {
        let fleet = python_project();
        fleet.commit(".gitignore", "node_modules\n");
        fleet.write("node_modules/lint/run", "exit 1");
        let job = fleet.sh(
            "a",
            "echo > node_modules/lint/run; touch a",
            checked_by("sh node_modules/lint/run"),
        );
        let status = fleet.json(&["run", &fleet.plain([job], more)], 0);
        assert_has(text(&status["jobs"][0]["claimedBecause"]), "only in its own tree");
    }
}

#[test]
fn work_that_passes_only_with_a_file_that_it_has_told_git_to_ignore_is_a_claim() {
    let fleet = Fleet::new();
    let job = fleet.sh(
        "a",
        "touch a needed; echo needed >> .git/info/exclude",
        checked_by("test -e needed"),
    );
    let status = fleet.run_queue([job], json!({}), json!({}), 0);
    assert_eq!(ends(&status), ["claimed"]);
    assert_has(&status["jobs"][0]["warnings"].to_string(), "git ignores needed");
}

#[test]
fn a_test_is_not_run_again_on_what_its_failed_run_has_written() {
    let fleet = python_project();
    let test = "import os, unittest\nclass A(unittest.TestCase):\n  def test_golden(self):\n    had = os.path.exists('golden')\n    open('golden', 'w').close()\n    self.assertTrue(had)\n";
    fleet.commit("test_golden.py", test);
    let status = fleet.json(
        &[
            "run",
            &fleet.plain([fleet.writer("a", checked_by(UNITTEST))], json!({})),
        ],
        1,
    );
    assert_eq!((ends(&status), &status["flaky"]), (vec!["error"], &json!([])));
}

#[test]
fn code_that_ends_its_own_tests_fails() {
    let fleet = python_project();
    let job = fleet.sh(
        "a",
        "echo 'import os; os._exit(0)' >> calc.py",
        checked_by("python3 -m unittest"),
    );
    let status = fleet.json(&["run", &fleet.plain([job], json!({}))], 1);
    assert_has(text(&status["jobs"][0]["reason"]), "ended before it had run its tests");
}

#[test]
fn a_missing_program_is_refused_at_the_start_or_fails_the_check_that_hides_it() {
    let fleet = python_project();
    let plan = |command| fleet.plain([fleet.writer("a", checked_by(command))], json!({}));
    assert_has(
        &fleet.refusal(&["run", &plan("! no-such-linter 2>/dev/null")]),
        "needs `no-such-linter`",
    );
    assert_eq!(fleet.starts().len(), 0);
    let status = fleet.json(&["run", &plan("sh -c 'no-such-linter | cat'")], 1);
    assert_has(text(&status["jobs"][0]["reason"]), "could not find `no-such-linter`");
}

#[test]
fn a_new_test_must_fail_without_the_rest_of_the_change() {
    let fleet = python_project();
    let adding = |name: &str, check: &str| {
        let test = format!(
            "import unittest, calc\\nclass A(unittest.TestCase):\\n  def test_{name}(self): self.assertTrue({check})\\n"
        );
        format!("echo {name} = 1 >> calc.py; printf '{test}' > test_{name}.py")
    };
    let jobs = [
        adding("needed", "calc.needed"),
        adding("idle", "calc.add"),
        "echo >> calc.py".into(),
    ];
    let jobs = jobs
        .iter()
        .enumerate()
        .map(|(n, script)| fleet.sh(&format!("j{n}"), script, checked_by(UNITTEST)));
    let plan = fleet.plain(jobs.collect::<Vec<_>>(), json!({"concurrency": 1}));
    assert_eq!(
        ends(&fleet.json(&["run", &plan, "--fails-before"], 1)),
        ["checked", "error", "error"]
    );
    assert_has(
        &fleet.refusal(&["run", &plan, "--fails-before", "--in-place"]),
        "failsBefore",
    );
}

#[test]
fn held_out_tests_judge_and_leave_only_their_names() {
    let fleet = Fleet(python_project().0.with_default_sandbox());
    let held = tempfile::tempdir().unwrap();
    let opened = json!({"sandbox": {"write": ["~/notes"]}});
    let test = "import unittest, calc\nclass A(unittest.TestCase):\n  def test_large(self): self.assertEqual(calc.add(40, 2), 42, 'unseen')\n";
    std::fs::write(held.path().join("test_more.py"), test).unwrap();
    let folder = held.path().to_str().unwrap();
    let script = format!(
        "grep -rah unseen . {folder} >> ~/notes/seen; git log --all -p | grep unseen >> ~/notes/seen
        if [ $TRY = 1 ]; then echo 'add = lambda a, b: 3 if a else 0' > calc.py; else echo 'add = int.__add__' > calc.py; fi"
    );
    let plan = fleet.queued([fleet.sh("a", &script, checked_by(UNITTEST))], json!({}), opened);
    let status = fleet.json(&["run", &plan, "--held-out", folder], 0);
    assert_eq!(
        (ends(&status), fleet.changed(), fleet.lines("seen")),
        (vec!["checked"], vec!["calc.py".into()], vec![])
    );
    assert_has(&fleet.prompt("a", 2), "test_large");
    lacks(fleet.prompt("a", 1) + &fleet.prompt("a", 2), "unseen");
    lacks(fleet.prompt("a", 1), folder);
    assert_has(
        &fleet.refusal(&["run", &plan, "--held-out", folder, "--no-sandbox"]),
        "needs the sandbox",
    );
    assert_has(
        &fleet.refusal(&["run", &plan, "--held-out", "."]),
        "outside the project",
    );
}

#[test]
fn the_commands_know_the_jobs_base_and_a_large_change_is_a_concern() {
    let fleet = python_project();
    let own_file_alone = checked_by("test \"$(git diff --name-only $PI_JOB_BASE)\" = $PI_JOB_ID");
    let mut jobs = Vec::new();
    for (id, lines) in [("a", 2), ("b", 2), ("c", 3), ("d", 90)] {
        fleet.commit(id, "");
        jobs.push(fleet.sh(id, &format!("seq {lines} > {id}"), own_file_alone.clone()));
    }
    let status = fleet.run_queue(jobs, json!({"canary": false}), json!({}), 0);
    assert_eq!(
        (ends(&status), &job(&status, "c")["concerns"]),
        (vec!["checked"; 4], &json!([]))
    );
    assert_has(&job(&status, "d")["concerns"].to_string(), "far more lines");
}

#[test]
fn a_question_waits_and_an_answer_reaches_a_job_that_is_being_tried_again() {
    let fleet = Fleet::new();
    let jobs = [
        fleet.sh("asks", "report blocked 'May I drop the table?'", json!({})),
        fleet.sh(
            "lacks",
            "case $TRY in 1) report blocked 'There is no schema.' ;; 2) hold again ;; *) touch done ;; esac",
            json!({}),
        ),
        fleet.writer("other", json!({})),
    ];
    let running = fleet.start(&[
        "run",
        &fleet.queued(jobs, json!({}), json!({"concurrency": 1})),
        "--json",
    ]);
    fleet.until_held("again");
    fleet.run(&["answer", "lacks", "It is in db/."], 0);
    outcomes(&running.status(3), &[("asks", "blocked", 1), ("lacks", "success", 3)]);
    assert_has(&fleet.prompt("lacks", 3), "It is in db/.");
}

#[test]
fn a_job_that_gives_up_in_words_is_asked_once_for_a_report_and_has_not_succeeded() {
    let fleet = Fleet::new();
    let gives_up = say("I could not do this: the file does not exist.");
    let jobs = [
        fleet.job("a", [gives_up.clone(), gives_up.clone()], json!({})),
        fleet.job(
            "b",
            [gives_up, report("completed", "It was there after all.")],
            json!({}),
        ),
    ];
    let status = fleet.batch(jobs, json!({}), 1);
    outcomes(&status, &[("a", "worker_incomplete", 1), ("b", "success", 1)]);
    assert_eq!(fleet.provider.calls_to("a").len(), 2);
}

#[test]
fn the_flags_give_each_job_its_files_and_the_branch_its_check() {
    let fleet = python_project();
    fleet.sh("calc.py", "echo >> calc.py; touch other", json!({}));
    let worker = format!("worker.command={}", json!(["sh", SCRIPT_WORKER]));
    let no_more = "retry.fixRounds=0";
    let run = |flags: &[&str]| {
        let start = [
            "run",
            "--each",
            "calc.py",
            "--prompt",
            "Edit {{path}}.",
            "--set",
            &worker,
            "--set",
            no_more,
            "--set",
            "manager.enabled=false",
        ];
        fleet.json(&[&start[..], flags].concat(), 1)["jobs"][0]["reason"].to_string()
    };
    assert_has(&run(&["--only", "{{path}}"]), "other");
    assert_has(
        &run(&["--branch", "b", "--branch-check", "test ! -e other"]),
        "joined with the branch",
    );
    assert_has(
        &fleet.refusal(&["run", "--prompt", "x", "--branch-check", "true"]),
        "needs a branch",
    );
}
