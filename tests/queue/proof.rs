//! What a queue refuses to land, and what it only takes on the model's word.

use serde_json::{Value, json};

use crate::support::*;

const SECRET: &str = "q8Zr41mXw0Lp73Vt9Kd2";

fn queue(table: Value) -> Value {
    let plan = json!({"queue": {"branch": "landed"}, "manager": {"enabled": false}, "retry": {"fixRounds": 0}});
    merged(plan, json!({"queue": table}))
}

fn shell_job(project: &Project, id: &str, command: &str) -> Value {
    project.job(id, [bash(command), done()], json!({}))
}

#[test]
fn no_secret_lands_and_no_message_repeats_it() {
    let project = Project::new();
    let copied = "Zx81Lq0PpW73Kd2Vt9";
    let old = "known-to-all-0123456789";
    project.commit("public", old);
    project.write(".env", format!("\u{feff}API_KEY=\"{copied}\"\r\n"));
    let jobs = [
        shell_job(&project, "variable", "printf '\\0%s' $DEPLOY_TOKEN > blob"),
        project.job(
            "file",
            [bash("cp .env settings"), report("completed", copied)],
            json!({}),
        ),
        shell_job(&project, "known", "echo $OLD_TOKEN > again"),
        shell_job(&project, "alike", &format!("echo ghp_{} > sample", "a1".repeat(18))),
    ];
    let env = json!({"worker": {"env": {"DEPLOY_TOKEN": SECRET, "OLD_TOKEN": old}}});
    let status = project.batch(jobs.clone(), merged(queue(json!({"copy": [".env"]})), env.clone()), 1);
    let failed = "acceptance_failed";
    outcomes(
        &status,
        &[
            ("variable", failed, 1),
            ("file", failed, 1),
            ("known", "success", 1),
            ("alike", "success", 1),
        ],
    );
    has(
        &job(&status, "variable")["reason"],
        "blob has the value of DEPLOY_TOKEN",
    );
    has(&job(&status, "file")["reason"], "API_KEY in .env");
    has(&job(&status, "alike")["warnings"], "looks like a key");
    for value in [SECRET, copied].iter() {
        lacks(&status, value);
    }

    let allowed = shell_job(&project, "allowed", "echo $DEPLOY_TOKEN > meant");
    project.batch([allowed], merged(queue(json!({"allowSecrets": true})), env), 0);
}

#[test]
fn a_large_file_lands_only_if_it_was_there() {
    let project = Project::new();
    project.commit("old", &"a\n".repeat(1000));
    project.commit("moved", &"b\n".repeat(1000));
    let jobs = [
        shell_job(&project, "new", "seq 1000 > data"),
        shell_job(&project, "kept", "echo >> old; mv moved there"),
    ];
    let status = project.batch(jobs, queue(json!({"maxFileSize": "1KiB"})), 1);
    outcomes(&status, &[("new", "acceptance_failed", 1), ("kept", "success", 1)]);
    has(&job(&status, "new")["reason"], "data (3893 bytes)");
}

fn with_a_library() -> Project {
    let project = Project::new();
    project.commit("lib.sh", "answer=41\n");
    project.commit("README", "old\n");
    project
}

fn reading(folder: impl std::fmt::Display) -> String {
    format!(". {folder}/lib.sh && test -n \"$answer\"")
}

#[test]
fn a_queues_check_that_names_the_users_checkout_lands_no_broken_work() {
    for flags in [&[][..], &["--no-sandbox"]] {
        let project = with_a_library();
        // The first check reads the job's file, and does not vouch for the second.
        let checks = json!({"checks": ["sh -n lib.sh", reading(project.dir.display())]});
        let plan = project.plan([shell_job(&project, "a", "echo answer= > lib.sh")], queue(checks));
        if flags.is_empty() && has_namespaces() {
            outcomes(&project.json(&["run", &plan], 1), &[("a", "acceptance_failed", 1)]);
            assert_eq!(project.git(&["show", "landed:lib.sh"]), "answer=41");
        } else {
            has(
                project.refusal(&[&["run", &plan], flags].concat()),
                "and not the job's tree",
            );
            assert_eq!(project.provider.calls().len(), 0);
        }
    }
}

#[test]
fn work_that_no_check_reads_is_claimed_and_the_canary_rests_once_the_checks_are_proved() {
    let project = with_a_library();
    let edit = |id, command, after: &[&str]| merged(shell_job(&project, id, command), json!({"after": after}));
    let jobs = [
        edit("a", "echo a > README", &[]),
        edit("b", "echo answer=42 > lib.sh", &["a"]),
        edit("c", "echo c > README", &["b"]),
    ];
    let status = project.batch(jobs, queue(json!({"checks": [reading(".")]})), 0);
    assert_eq!(column(&status["jobs"], "proof"), ["claimed", "checked", "checked"]);
    has(&job(&status, "a")["claimedBecause"], "README");
    has(project.last_told("a"), "lib.sh && test");
    assert_eq!(project.git(&["show", "landed:lib.sh"]), "answer=42");
    lacks(project.git(&["log", "--all", "-p"]), "spoiled");
}

#[test]
fn held_work_is_parked_while_others_run_and_lands_when_accepted() {
    let project = Project::new();
    project.commit("tests/check.sh", "test ! -e bad\n");
    let cheat = project.job(
        "cheat",
        [write("bad", ""), done(), write("tests/check.sh", "true\n"), done()],
        json!({}),
    );
    let other = shell_job(&project, "other", &format!("{}; touch good", gate("other")));
    let plan = merged(
        queue(json!({"checks": ["sh tests/check.sh"]})),
        json!({"retry": {"fixRounds": 1}}),
    );
    let run = project.start_batch([cheat, other], plan);
    project.until_job("cheat", "status", "parked");
    has(project.run(&["show", "cheat"], 0).0, "-test ! -e bad");
    project.open("other");
    outcomes(&run.status(3), &[("cheat", "blocked", 2), ("other", "success", 1)]);
    project.run(&["accept", "cheat"], 0);
    outcomes(&project.json(&["resume"], 0), &[("cheat", "success", 2)]);
    assert_eq!(project.git(&["show", "landed:tests/check.sh"]), "true");
}

#[test]
fn a_retry_of_all_jobs_leaves_rejected_held_work_out() {
    let project = Project::new();
    project.commit("tests/check.sh", "test ! -e bad\n");
    let cheat = shell_job(&project, "cheat", "touch bad; rm tests/check.sh");
    let failing = project.job(
        "failing",
        [bash("touch other"), done()],
        accepting(json!({"commands": ["false"]})),
    );
    let plan = merged(queue(json!({"checks": ["true"]})), json!({"retry": {"fixRounds": 0}}));
    let status = project.start_batch([cheat, failing], plan).status(3);
    outcomes(&status, &[("cheat", "blocked", 1), ("failing", "acceptance_failed", 1)]);
    project.run(&["reject", "cheat"], 0);
    project.run(&["queue", "retry"], 0);
    let status = project.json(&["resume"], 1);
    outcomes(&status, &[("cheat", "aborted", 1), ("failing", "acceptance_failed", 2)]);
    assert_eq!(job(&status, "cheat")["reason"], "the user rejected it");
    has(project.run(&["diff", "cheat"], 0).0, "-test ! -e bad");
}

#[test]
fn a_queues_protected_files_are_those_of_its_base() {
    let project = Project::new();
    project.commit("tests/a.sh", "true\n");
    let protected = accepting(json!({"protectedPaths": ["tests/"]}));
    let jobs = [
        project.job(
            "commits",
            [bash("git rm -q tests/a.sh; git commit -qm gone"), done()],
            protected.clone(),
        ),
        project.job(
            "adds",
            [write("tests/b.sh", "1"), write("tests/b.sh", "2"), done()],
            protected,
        ),
    ];
    outcomes(
        &project.batch(jobs, queue(json!({})), 1),
        &[("commits", "acceptance_failed", 1), ("adds", "success", 1)],
    );
}

#[test]
fn a_parked_jobs_question_is_told_can_be_answered_and_is_never_forgotten() {
    let project = Project::new();
    let told = project.file("told", "");
    project.configure(&format!("[notify]\ncommand = 'cat >> {told}'"));
    let asking = |id, words| project.job(id, [report("blocked", words), write(id, ""), done()], json!({}));
    let other = shell_job(&project, "other", &format!("{}; touch good", gate("other")));
    let run = project.start_batch(
        [
            asking("answered", "Migrate or delete?"),
            asking("guessed", "The schema is missing."),
            other,
        ],
        queue(json!({})),
    );
    for id in ["answered", "guessed"] {
        project.until_job(id, "status", "parked");
    }
    until("the question was told", || {
        project.read(&told).contains("Migrate or delete?")
    });
    project.run(&["answer", "answered", "Migrate."], 0);
    project.open("other");
    let status = run.status(0);
    assert_eq!(job(&status, "answered")["warnings"], json!([]));
    has(&job(&status, "guessed")["warnings"], "The schema is missing.");
    has(project.last_told("guessed"), "report `blocked` again");
}

#[test]
fn a_missing_program_spends_no_fix_round_and_no_review() {
    let project = Project::new();
    let ids = ["a", "b", "c", "d"];
    let plan = |command: &str| {
        let jobs = ids.map(|id| {
            project.job(
                id,
                [write(id, ""), done()],
                accepting(json!({"commands": [format!("{command} {id}")]})),
            )
        });
        project.plan(jobs, json!({"queue": {"branch": "landed"}, "concurrency": 1}))
    };
    has(
        &project.json(&["run", &plan("eval tesst -e")], 3)["message"],
        "`tesst` is not on PATH",
    );
    project.run(&["queue", "amend", &plan("test -e")], 0);
    let status = project.json(&["resume"], 0);
    assert_eq!(
        (&status["proofs"], &status["recovery"]["reviews"]),
        (&json!({"checked": 4}), &json!(0))
    );
    for id in ids.iter() {
        assert_eq!(project.provider.calls_to(id).len(), 2);
    }
}

#[test]
fn a_job_that_is_amended_while_it_runs_is_judged_by_its_new_contract() {
    let project = Project::new();
    let plan = |command| {
        let job = project.job(
            "a",
            [bash(&format!("{}; touch a", gate("a"))), done()],
            accepting(json!({"commands": [command]})),
        );
        project.plan([job], queue(json!({})))
    };
    let run = project.start(&["run", &plan("true"), "--json"]);
    project.until_at("a");
    project.run(&["queue", "amend", &plan("test -e b")], 0);
    project.open("a");
    outcomes(&run.status(1), &[("a", "acceptance_failed", 2)]);
    let stranger = project.file("other.json", r#"{"jobs": [{"id": "z", "prompt": "z"}]}"#);
    has(project.refusal(&["queue", "amend", &stranger]), "matched by their ids");
}
