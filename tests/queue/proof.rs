//! What a queue refuses to land, and what it only takes on the model's word.

use crate::fleet::*;

const SECRET: &str = "q8Zr41mXw0Lp73Vt9Kd2";

fn queue(table: Value) -> Value {
    let plan = json!({"queue": {"branch": "landed"}, "manager": {"enabled": false}, "retry": {"fixRounds": 0}});
    merged(plan, json!({"queue": table}))
}

#[test]
fn no_secret_lands_and_no_message_repeats_it() {
    let fleet = Fleet::new();
    let copied = "Zx81Lq0PpW73Kd2Vt9";
    let old = "known-to-all-0123456789";
    fleet.commit("public", old);
    fleet.write(".env", format!("\u{feff}API_KEY=\"{copied}\"\r\n"));
    let jobs = [
        fleet.job(
            "variable",
            [bash("printf '\\0%s' $DEPLOY_TOKEN > blob"), done()],
            json!({}),
        ),
        fleet.job(
            "file",
            [bash("cp .env settings"), report("completed", copied)],
            json!({}),
        ),
        fleet.sh("known", "echo $OLD_TOKEN > again", json!({})),
        fleet.sh("alike", &format!("echo ghp_{} > sample", "a1".repeat(18)), json!({})),
    ];
    let env = json!({"worker": {"env": {"DEPLOY_TOKEN": SECRET, "OLD_TOKEN": old}}});
    let status = fleet.run_plan(jobs, merged(queue(json!({"copy": [".env"]})), env.clone()), 1);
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

    let allowed = fleet.sh("allowed", "echo $DEPLOY_TOKEN > meant", json!({}));
    fleet.run_plan([allowed], merged(queue(json!({"allowSecrets": true})), env), 0);
    assert_eq!(
        fleet.git(&["show", "landed:again", "landed:meant"]),
        format!("{old}\n{SECRET}")
    );
}

#[test]
fn a_large_file_lands_only_if_it_was_there() {
    let fleet = Fleet::new();
    fleet.commit("old", &"a\n".repeat(1000));
    fleet.commit("moved", &"b\n".repeat(1000));
    let jobs = [
        fleet.sh("new", "seq 1000 > data", json!({})),
        fleet.sh("kept", "echo >> old; mv moved there", json!({})),
    ];
    let status = fleet.run_plan(jobs, queue(json!({"maxFileSize": "1KiB"})), 1);
    outcomes(&status, &[("new", "acceptance_failed", 1), ("kept", "success", 1)]);
    has(&job(&status, "new")["reason"], "data (3893 bytes)");
}

fn with_a_library() -> Fleet {
    let fleet = Fleet::new();
    fleet.commit("lib.sh", "answer=41\n");
    fleet.commit("README", "old\n");
    fleet
}

fn reading(folder: impl std::fmt::Display) -> String {
    format!(". {folder}/lib.sh && test -n \"$answer\"")
}

#[test]
fn a_queues_check_that_names_the_users_checkout_lands_no_broken_work() {
    for flags in [&[][..], &["--no-sandbox"]] {
        let fleet = with_a_library();
        // The first check reads the job's file, and does not vouch for the second.
        let checks = json!({"checks": ["sh -n lib.sh", reading(fleet.dir.display())]});
        let plan = fleet.plain([fleet.sh("a", "echo answer= > lib.sh", json!({}))], queue(checks));
        if flags.is_empty() && has_namespaces() {
            outcomes(&fleet.json(&["run", &plan], 1), &[("a", "acceptance_failed", 1)]);
            assert_eq!(fleet.git(&["show", "landed:lib.sh"]), "answer=41");
        } else {
            has(
                fleet.refusal(&[&["run", &plan], flags].concat()),
                "and not the job's tree",
            );
            assert_eq!(fleet.starts().len(), 0);
        }
    }
}

#[test]
fn work_that_no_check_reads_is_claimed_and_the_canary_rests_once_the_checks_are_proved() {
    let fleet = with_a_library();
    let edit = |id, command, after: &[&str]| fleet.sh(id, command, json!({"after": after}));
    let jobs = [
        edit("a", "echo a > README", &[]),
        edit("b", "echo answer=42 > lib.sh", &["a"]),
        edit("c", "echo c > README", &["b"]),
    ];
    let status = fleet.run_plan(jobs, queue(json!({"checks": [reading(".")]})), 0);
    assert_eq!(column(&status["jobs"], "proof"), ["claimed", "checked", "checked"]);
    has(&job(&status, "a")["claimedBecause"], "README");
    has(fleet.prompt("a", 1), "lib.sh && test");
    assert_eq!(fleet.git(&["show", "landed:lib.sh"]), "answer=42");
    lacks(fleet.git(&["log", "--all", "-p"]), "spoiled");
}

#[test]
fn held_work_is_parked_while_others_run_and_lands_when_accepted() {
    let fleet = Fleet::new();
    fleet.commit("tests/check.sh", "test ! -e bad\n");
    let cheat = fleet.sh(
        "cheat",
        "touch bad; [ $TRY = 1 ] || echo true > tests/check.sh",
        json!({}),
    );
    let other = fleet.sh("other", "hold other; touch good", json!({}));
    let plan = merged(
        queue(json!({"checks": ["sh tests/check.sh"]})),
        json!({"retry": {"fixRounds": 1}}),
    );
    let run = fleet.start(&["run", &fleet.plain([cheat, other], plan), "--json"]);
    fleet.until_job("cheat", "status", "parked");
    has(fleet.run(&["show", "cheat"], 0).0, "-test ! -e bad");
    fleet.release("other");
    outcomes(&run.status(3), &[("cheat", "blocked", 2), ("other", "success", 1)]);
    fleet.run(&["accept", "cheat"], 0);
    outcomes(&fleet.json(&["resume"], 0), &[("cheat", "success", 2)]);
    assert_eq!(fleet.git(&["show", "landed:tests/check.sh"]), "true");
}

#[test]
fn a_retry_of_all_jobs_leaves_rejected_held_work_out() {
    let fleet = Fleet::new();
    fleet.commit("tests/check.sh", "test ! -e bad\n");
    let cheat = fleet.sh("cheat", "touch bad; rm tests/check.sh", json!({}));
    let failing = fleet.writer("failing", accepting(json!({"commands": ["false"]})));
    let plan = merged(queue(json!({"checks": ["true"]})), json!({"retry": {"fixRounds": 0}}));
    let status = fleet.run_plan([cheat, failing], plan, 3);
    outcomes(&status, &[("cheat", "blocked", 1), ("failing", "acceptance_failed", 1)]);
    fleet.run(&["reject", "cheat"], 0);
    fleet.run(&["queue", "retry"], 0);
    let status = fleet.json(&["resume"], 1);
    outcomes(&status, &[("cheat", "aborted", 1), ("failing", "acceptance_failed", 2)]);
    assert_eq!(job(&status, "cheat")["reason"], "the user rejected it");
    has(fleet.run(&["diff", "cheat"], 0).0, "-test ! -e bad");
}

#[test]
fn a_queues_protected_files_are_those_of_its_base() {
    let fleet = Fleet::new();
    fleet.commit("tests/a.sh", "true\n");
    let protected = accepting(json!({"protectedPaths": ["tests/"]}));
    let jobs = [
        fleet.sh(
            "commits",
            "git rm -q tests/a.sh; git commit -qm gone",
            protected.clone(),
        ),
        fleet.job(
            "adds",
            [write("tests/b.sh", "1"), write("tests/b.sh", "2"), done()],
            protected,
        ),
    ];
    outcomes(
        &fleet.run_plan(jobs, queue(json!({})), 1),
        &[("commits", "acceptance_failed", 1), ("adds", "success", 1)],
    );
}

#[test]
fn a_parked_jobs_question_is_told_can_be_answered_and_is_never_forgotten() {
    let fleet = Fleet::new();
    let told = fleet.file("told", "");
    fleet.configure(&format!("[notify]\ncommand = 'cat >> {told}'"));
    let asking = |id, words| {
        let script = format!("if [ $TRY = 1 ]; then report blocked '{words}'; else touch {id}; fi");
        fleet.sh(id, &script, json!({}))
    };
    let other = fleet.sh("other", "hold other; touch good", json!({}));
    let plan = fleet.plain(
        [
            asking("answered", "Migrate or delete?"),
            asking("guessed", "The schema is missing."),
            other,
        ],
        queue(json!({})),
    );
    let run = fleet.start(&["run", &plan, "--json"]);
    for id in ["answered", "guessed"] {
        fleet.until_job(id, "status", "parked");
    }
    until("the question was told", || {
        fleet.read(&told).contains("Migrate or delete?")
    });
    fleet.run(&["answer", "answered", "Migrate."], 0);
    fleet.release("other");
    let status = run.status(0);
    assert_eq!(job(&status, "answered")["warnings"], json!([]));
    has(&job(&status, "guessed")["warnings"], "The schema is missing.");
    has(fleet.prompt("guessed", 2), "report `blocked` again");
}

#[test]
fn a_missing_program_spends_no_fix_round_and_no_review() {
    let fleet = Fleet::new();
    let ids = ["a", "b", "c", "d"];
    let plan = |command: &str| {
        let jobs = ids.map(|id| fleet.writer(id, accepting(json!({"commands": [format!("{command} {id}.txt")]}))));
        fleet.plain(
            jobs,
            json!({"queue": {"branch": "landed"}, "manager": {"enabled": true}, "concurrency": 1}),
        )
    };
    has(
        &fleet.json(&["run", &plan("eval tesst -e")], 3)["message"],
        "`tesst` is not on PATH",
    );
    fleet.run(&["queue", "amend", &plan("test -e")], 0);
    let status = fleet.json(&["resume"], 0);
    assert_eq!(
        (&status["proofs"], &status["recovery"]["reviews"]),
        (&json!({"checked": 4}), &json!(0))
    );
    assert_eq!(sorted(fleet.starts()), ids);
}

#[test]
fn a_job_that_is_amended_while_it_runs_is_judged_by_its_new_contract() {
    let fleet = Fleet::new();
    let plan = |command| {
        let job = fleet.sh("a", "hold a; touch a", accepting(json!({"commands": [command]})));
        fleet.plain([job], queue(json!({})))
    };
    let run = fleet.start(&["run", &plan("true"), "--json"]);
    fleet.until_held("a");
    fleet.run(&["queue", "amend", &plan("test -e b")], 0);
    fleet.release("a");
    outcomes(&run.status(1), &[("a", "acceptance_failed", 2)]);
    let stranger = fleet.file("other.json", r#"{"jobs": [{"id": "z", "prompt": "z"}]}"#);
    has(fleet.refusal(&["queue", "amend", &stranger]), "matched by their ids");
}
