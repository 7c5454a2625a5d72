//! The user's words and decisions hold, whatever they are combined with.

use crate::fleet::*;

fn must_have(file: &str) -> Value {
    json!({"acceptance": {"requiredPaths": [file]}})
}

#[test]
fn a_revision_reaches_the_attempt_after_a_failed_launch_and_a_rerun() {
    let fleet = Fleet::new();
    let job = fleet.sh("a", "[ $TRY = 2 ] && kill -9 $$; echo $TRY > a.txt", json!({}));
    fleet.run_queue([job], json!({}), json!({}), 0);
    fleet.run(&["revise", "a", "Add a licence."], 0);
    fleet.run(&["resume"], 0);
    assert_has(&fleet.prompt("a", 3), "Add a licence.");
    assert_eq!(fleet.row("a")["instructions"], json!(["Add a licence."]));
    assert_has(
        &fleet.run(&["rerun", "selected", "a", "--print"], 0).0,
        "Add a licence.",
    );
}

#[test]
fn a_revision_of_failed_tries_goes_on_from_one_of_them() {
    let fleet = Fleet::new();
    let script = "if [ -e most ]; then touch rest; else touch most; fi";
    let job = fleet.sh("a", script, merged(must_have("rest"), json!({"bestOf": 2})));
    fleet.run_queue([job], json!({}), no_fix_rounds(), 1);
    fleet.run(&["revise", "a", "Add the rest."], 0);
    fleet.run(&["resume"], 0);
    assert_eq!(fleet.changed(), ["most", "rest"]);
}

#[test]
fn what_a_pilot_teaches_reaches_the_rest_and_the_flags_check_stays() {
    let fleet = Fleet::new();
    for name in ["x", "y"] {
        fleet.commit(&format!("src/{name}"), "old\n");
    }
    fleet.writer("src-x", json!({}));
    fleet.writer("src-y", json!({}));
    let settings = fleet.queued([], json!({}), no_fix_rounds());
    let mut plan: Value = serde_json::from_str(&fleet.read(&settings)).unwrap();
    let worker = format!("worker.command={}", plan["worker"]["command"]);
    let flags = [
        "--set",
        &worker,
        "--set",
        "manager.enabled=false",
        "--set",
        "limits.grace=1s",
        "--set",
        "retry.fixRounds=0",
        "--branch",
        BRANCH,
    ];
    let run = [
        "run",
        "--each",
        "src/*",
        "--prompt",
        "First {{path}}",
        "--check",
        "test {{stem}} = y",
        "--pilot",
        "1",
    ];
    fleet.run(&[&run[..], &flags].concat(), 3);

    // The glob grows meanwhile.
    fleet.commit("src/a", "new\n");
    plan = merged(plan, json!({"each": ["src/*"], "promptTemplate": "Second {{path}}"}));
    let amended = fleet.file("amended.json", plan.to_string());
    let said = fleet.run(&["queue", "amend", &amended], 0).0;
    assert_has(&said, "src-x: a new prompt");
    assert_has(&said, "from --check");
    fleet.run(&["steer", "--all", "Keep the API."], 0);
    fleet.run(&["resume"], 1);
    assert_has(&fleet.prompt("src-x", 1), "Second src/x");
    assert_has(&fleet.prompt("src-x", 1), "Keep the API.");
    assert_eq!(fleet.landed(), ["src-y"]);

    fleet.run(&["queue", "amend", &amended, "--check", "true"], 0);
    fleet.run(&["resume"], 0);
    assert_has(&fleet.run(&["diff", "src/x"], 0).0, "src-x.txt");
}

#[test]
fn a_rejection_takes_back_the_parent_batchs_commit_and_a_retry_starts_without_any_of_it() {
    let fleet = Fleet::new();
    fleet.run_queue(
        [fleet.sh("a", "touch run-$TRY", json!({})), fleet.writer("b", json!({}))],
        json!({}),
        json!({}),
        0,
    );
    let parent = fleet.status()["batchId"].clone();
    fleet.run(&["rerun", "selected", "a"], 0);
    assert_has(&fleet.run(&["reject", "a", "--batch", text(&parent)], 2).1, "ran again");

    fleet.run(&["reject", "a", "--why", "Too clever."], 0);
    assert_has(&fleet.run(&["publish"], 2).1, "reject a");
    fleet.run(&["resume"], 1);
    assert_eq!(fleet.changed(), ["b.txt"]);
    assert_has(&fleet.git(&["log", "-1", BRANCH]), "Too clever.");

    fleet.control(&["retry", "a"]);
    fleet.run(&["resume"], 0);
    assert_eq!(fleet.changed(), ["b.txt", "run-3"]);
    assert_has(&fleet.prompt("a", 2), "Too clever.");
}

#[test]
fn a_job_is_not_rerun_while_another_rerun_of_it_runs() {
    let fleet = Fleet::new();
    let job = fleet.sh("a", "[ $TRY = 1 ] || { hold again; touch made; }", must_have("made"));
    let parent = fleet.json(&["run", &fleet.plain([job], json!({}))], 1)["batchId"].clone();
    let rerun = ["rerun", "failed", "--batch", text(&parent)];
    let first = fleet.start(&rerun);
    fleet.until_held("again");
    assert_has(&fleet.run(&rerun, 2).1, "is running a already");
    fleet.release("again");
    first.ends_with(0);
}

#[test]
fn a_commit_that_a_person_amends_onto_a_jobs_branch_survives_an_import_and_lands() {
    let fleet = Fleet::new();
    let plan = fleet.queued(
        [fleet.sh("a", "touch work stray", must_have("fix"))],
        json!({}),
        no_fix_rounds(),
    );
    fleet.run(&["run", &plan], 1);
    fleet.run(&["export", "../batch.tar"], 0);

    fleet.git(&["switch", "-q", text(&fleet.row("a")["branch"])]);
    fleet.git(&["mv", "stray", "fix"]);
    fleet.git(&["commit", "-q", "--amend", "--no-edit"]);
    fleet.git(&["switch", "-q", "main"]);
    assert_has(&fleet.run(&["import", "../batch.tar"], 2).1, "at another commit");

    fleet.control(&["amend", &plan]);
    fleet.run(&["resume"], 0);
    assert_eq!(fleet.changed(), ["fix", "work"]);
}

#[test]
fn an_import_keeps_a_control_that_was_stored_after_the_export_and_doubles_none() {
    let fleet = Fleet::new();
    fleet.run_queue(
        [fleet.writer("a", json!({})), fleet.writer("b", json!({}))],
        json!({}),
        json!({}),
        0,
    );
    fleet.run(&["revise", "a", "Before."], 0);
    fleet.run(&["export", "../batch.tar"], 0);
    fleet.run(&["reject", "b"], 0);
    let left_by_a_kill = fleet.dir.join(".pi/jobs/transfer/half");
    std::fs::create_dir_all(&left_by_a_kill).unwrap();
    for _ in 0..2 {
        fleet.run(&["import", "../batch.tar"], 0);
        assert_eq!(fleet.status()["storedControls"], json!(["revise a", "reject b"]));
    }
    assert!(!left_by_a_kill.exists());
}

#[test]
fn a_plain_batch_comes_home_with_a_patch_of_only_what_it_did_elsewhere() {
    let fleet = Fleet::new();
    let jobs = ["a", "b", "c"].map(|id| fleet.sh(id, &format!("echo {id} >> log"), json!({})));
    let plan = fleet.plain(jobs, json!({"concurrency": 1, "budget": {"tokens": 100}}));
    fleet.run(&["run", &plan], 3);
    fleet.git(&["clone", "-q", ".", "../away"]);
    let travel = |from: &str, to: &str| {
        fleet.run(&["-C", from, "export", "../batch.tar"], 0);
        let patch = fleet.json(&["-C", to, "import", "../batch.tar"], 0)["patch"].clone();
        fleet.git(&["-C", to, "apply", text(&patch)]);
    };

    travel(".", "../away");
    fleet.run(&["-C", "../away", "resume", "--set", "budget.tokens=200"], 3);
    travel("../away", ".");
    fleet.run(&["resume", "--set", "budget.tokens=1000"], 0);
    assert_eq!(fleet.read("log"), "a\nb\nc\n");
    travel(".", "../away");
    assert_eq!(fleet.read("../away/log"), "a\nb\nc\n");
}

#[test]
fn an_archive_carries_the_lfs_objects_that_its_commits_point_to() {
    // The digest is that of the one byte "x".
    const ID: &str = "2d711642b726b04401627ca9fbac32f5c8530fb1903cc4db02258717921a4881";
    let fleet = Fleet::new();
    let pointer =
        format!("printf 'version https://git-lfs.github.com/spec/v1\\noid sha256:{ID}\\nsize 1\\n' > big.bin");
    fleet.run_queue([fleet.sh("a", &pointer, json!({}))], json!({}), json!({}), 0);
    let object = format!(".git/lfs/objects/2d/71/{ID}");
    fleet.write(&object, "x");
    fleet.git(&["clone", "-q", "--single-branch", ".", "../away"]);
    fleet.run(&["export", "../batch.tar"], 0);
    fleet.run(&["-C", "../away", "import", "../batch.tar"], 0);
    assert_eq!(fleet.read(format!("../away/{object}")), "x");
}

#[test]
fn a_value_from_a_flag_is_asked_for_again_and_never_taken_from_a_file() {
    let fleet = Fleet::new();
    let jobs = ["a", "b"].map(|id| fleet.sh(id, "echo $TARGET >> ~/notes/seen", json!({})));
    let keys = json!({"concurrency": 1, "budget": {"tokens": 100}, "worker": {"env": {"TARGET": "production"}}});
    let staging = ["--set", "worker.env.TARGET=staging"];
    fleet.run(&[&["run", &fleet.plain(jobs, keys)], &staging[..]].concat(), 3);
    let resume = ["resume", "--set", "budget.tokens=1000"];
    assert_has(&fleet.run(&resume, 2).1, "worker.env.TARGET");
    fleet.run(&[&resume[..], &staging].concat(), 0);
    assert_eq!(fleet.lines("seen"), ["staging", "staging"]);
}

#[test]
fn found_rows_close_no_cycle_and_get_none_of_their_siblings_and_a_revision_adds_more() {
    let fleet = Fleet::new();
    let survey = r#"rows='{"id": "prep-found", "part": "first"}'; [ $TRY = 1 ] || rows='{"part": "second"}, '$rows
echo '{"status": "completed", "summary": "Found.", "data": {"note": "for all", "rows": ['$rows']}}' > "$PI_JOB_REPORT_PATH""#;
    let jobs = [
        fleet.writer("prep-1", json!({})),
        fleet.sh("survey", survey, json!({"after": ["prep-*"]})),
    ];
    fleet.writer("prep-found", json!({}));
    fleet.writer("survey-002", json!({}));
    fleet.run(
        &[
            "run",
            &fleet.plain(
                jobs,
                json!({"matrix": {"from": "survey"}, "promptTemplate": "Do the {{part}}."}),
            ),
        ],
        0,
    );
    fleet.run(&["revise", "survey", "You missed one."], 0);
    fleet.run(&["resume"], 0);
    assert_has(&fleet.prompt("survey-002", 1), "Do the second.");
    let inputs = fleet.batch_file("attempts/survey-002/attempt-1/inputs.json");
    assert!(inputs.contains("for all") && !inputs.contains("first"), "{inputs}");
}

#[test]
fn the_status_of_many_failures_fits_a_screen_and_its_commands_work() {
    let fleet = Fleet::new();
    let mut jobs = vec![fleet.sh("asks", "report blocked 'Which database?'", json!({}))];
    for number in 1..=12 {
        jobs.push(fleet.sh(
            &format!("j{number}"),
            "[ $TRY = 1 ] || touch $PI_JOB_ID.txt",
            must_have(&format!("j{number}.txt")),
        ));
    }
    fleet.run(&["run", &fleet.plain(jobs, json!({}))], 3);
    let said = fleet.run(&["status"], 0).0;
    assert!(said.lines().count() <= 24, "{said}");
    assert!(
        said.find("Which database?") < said.find("12 acceptance_failed: j1, j2"),
        "{said}"
    );
    assert!(
        said.lines()
            .filter(|line| line.contains(": pi-actors "))
            .all(|line| line.contains("--batch")),
        "{said}"
    );
    assert_eq!(fleet.run(&["status", "--all"], 0).0, said);

    assert_has(
        &fleet.run(&["queue", "retry", "--kind", "conflict"], 2).1,
        "no job has failed as conflict",
    );
    fleet.control(&["retry", "--kind", "acceptance-failed"]);
    assert_eq!(
        fleet.json(&["resume"], 3)["counts"],
        json!({"blocked": 1, "success": 12})
    );
    assert_has(&fleet.run(&["status", "--verbose"], 0).0, "success  j12");
}

#[test]
fn a_guessed_command_or_option_is_answered_with_the_right_one() {
    let fleet = Fleet::new();
    for (typed, right) in [
        (&["retry", "a"][..], "pi-actors queue retry"),
        (&["stop"], "pi-actors queue stop"),
        (&["run", "Fix the bug"], "run --prompt 'Fix the bug'"),
        (&["run", "--prompt", "x", "--budget", "5"], "--set budget.cost="),
    ] {
        assert_has(&fleet.run(typed, 2).1, right);
    }
}

#[test]
fn a_summary_closes_no_issue_through_its_commit() {
    let fleet = Fleet::new();
    let job = fleet.sh(
        "a",
        "touch a; report completed 'Add a. This does not fix #12 or GH-3, cc @octocat.'",
        json!({}),
    );
    fleet.run_queue([job], json!({}), json!({}), 0);
    let message = fleet.git(&["log", "-1", "--format=%B", BRANCH]);
    assert!(
        ["#12", "GH-3", "@octocat"]
            .iter()
            .all(|reference| !message.contains(reference)),
        "{message}"
    );
    assert_has(&message.replace('\u{200b}', ""), "does not fix #12");
}
