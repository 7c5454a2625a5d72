//! Escalation, several tries, a reviewer, and rows that a job finds: each alone, and all together.

use nix::sys::signal::Signal;

use crate::fleet::*;

fn queue(more: Value) -> Value {
    merged(
        json!({"queue": {"branch": "landed"}, "manager": {"enabled": false}, "retry": {"fixRounds": 0}}),
        more,
    )
}

fn escalating() -> Value {
    json!({"worker": {"escalate": ["scripted/strong"]}})
}

fn reviewed() -> Value {
    json!({"review": {"criteria": "no-magic-numbers", "model": "scripted/reviewer"}})
}

#[track_caller]
fn landed(project: &Project) -> String {
    project
        .git(&["diff", "--name-only", "main", "landed"])
        .replace('\n', " ")
}

/// Each fresh pi session of the job runs the next of these commands.
fn with_tries(project: &Project, id: &str, commands: &[&str], keys: Value) -> Value {
    let (job, mut left): (_, Vec<_>) = (
        project.job(id, [done()], keys),
        commands.iter().rev().map(|it| bash(it)).collect(),
    );
    project.provider.script(
        id,
        move |call| if call.turn() == 0 { left.pop().unwrap() } else { done() },
    );
    job
}

#[test]
fn only_a_job_that_falls_short_escalates_and_it_starts_from_a_clean_tree() {
    let fleet = Fleet::new();
    let needs = |file: &str| accepting(json!({"requiredPaths": [file]}));
    let jobs = [
        fleet.sh("easy", "touch easy", needs("easy")),
        with_tries(
            &fleet,
            "hard",
            &["touch mess", "test ! -e mess && touch hard"],
            needs("hard"),
        ),
        fleet.job("refused", [http_error(401, "Incorrect API key provided")], json!({})),
    ];
    let status = fleet.run_plan(jobs, queue(escalating()), 1);
    outcomes(
        &status,
        &[
            ("easy", "success", 1),
            ("hard", "success", 2),
            ("refused", "provider_permanent", 1),
        ],
    );
    assert_eq!(
        column(&status["jobs"], "model"),
        ["scripted/worker", "scripted/strong", "scripted/worker"]
    );
    assert_eq!(landed(&fleet), "easy hard");
    has(fleet.last_told("hard"), "hard is missing");
    has(
        fleet.run(&["status"], 0).0,
        "scripted/strong finished 1 of the successes, and spent $0.0100, $0.0100 for each",
    );
}

#[test]
fn a_plain_batch_escalates_after_its_fix_rounds() {
    let fleet = Fleet::new();
    let job = fleet.sh(
        "a",
        "[ $MODEL != strong ] || touch good",
        accepting(json!({"requiredPaths": ["good"]})),
    );
    let status = fleet.run_plan([job], merged(escalating(), json!({"retry": {"fixRounds": 1}})), 0);
    let causes = fleet.json(&["show", "a"], 0);
    assert_eq!(
        column(&causes["attempts"], "cause"),
        ["first", "fix", "escalation"],
        "{status}"
    );
}

#[test]
fn the_first_try_to_pass_lands_and_the_others_are_ended_with_their_work_kept() {
    let project = Project::new();
    let passes = "until [ -e ~/notes/at-loser ]; do sleep 0.05; done; touch good";
    let keys = json!({"bestOf": 2, "acceptance": {"requiredPaths": ["good"]}});
    let job = with_tries(
        &project,
        "a",
        &[&format!("touch unfinished; {}", gate("loser")), passes],
        keys,
    );
    let status = project.batch([job], queue(json!({})), 0);
    project.assert_no_process_is_left();
    let tries = status["jobs"][0]["tries"].as_array().unwrap();
    let loser = tries.iter().find(|one| one["status"] == "aborted").unwrap();
    let id = loser["id"].as_str().unwrap();
    let branch = loser["branch"].as_str().unwrap();
    assert_eq!(
        [landed(&project), project.git(&["diff", "--name-only", "main", branch])],
        ["good", "unfinished"]
    );
    has(project.run(&["logs", id], 0).0, "touch unfinished");
    has(project.run(&["show", "a"], 0).0, &format!("{id} aborted"));
    project.run(&["clean"], 0);
    assert_eq!(project.git(&["branch", "--list", "pi-actors-jobs/*"]), "");
}

#[test]
fn when_the_smallest_fails_the_queues_checks_the_next_is_taken() {
    let fleet = Fleet::new();
    let job = fleet.sh(
        "a",
        "case $PI_JOB_ATTEMPT_ID in *+1:*) seq 50 > f;; *+2:*) touch bad;; *) seq 3 > f;; esac",
        json!({"bestOf": 3, "pick": "smallest"}),
    );
    let status = fleet.run_plan([job], queue(json!({"queue": {"checks": ["test ! -e bad"]}})), 0);
    assert_eq!(
        (fleet.git(&["show", "landed:f"]).as_str(), &status["usage"]["tokens"]),
        ("1\n2\n3", &json!(300))
    );
    assert_eq!(fleet.git(&["rev-list", "--count", "main..landed"]), "1");
}

#[test]
fn the_missing_record_of_a_try_is_written_at_the_end() {
    let fleet = Fleet::new();
    let script = "case $PI_JOB_ATTEMPT_ID in *+1:*) touch one;; *) touch two; hold two;; esac";
    let job = fleet.sh("a", script, json!({"bestOf": 2, "pick": "smallest"}));
    let run = fleet.start(&["run", &fleet.plain([job], queue(json!({})))]);
    fleet.until_held("two");
    let status = fleet.status();
    let records = [1, 2].map(|number| artifact(&status, &format!("attempts/a+{number}/attempt-1/attempt.json")));
    until("one try's record was removed", || {
        records.iter().any(|record| std::fs::remove_file(record).is_ok())
    });
    fleet.release("two");
    run.ends_with(0);
    assert!(records.iter().all(|record| record.exists()));
}

#[test]
fn after_a_kill_the_tries_go_on_in_their_own_sessions_and_one_lands() {
    let project = Project::new();
    let commands = ["one", "two"].map(|name| format!("touch {name}; {}", gate(name)));
    let job = with_tries(&project, "a", &[&commands[0], &commands[1]], json!({"bestOf": 2}));
    let mut run = project.start_batch([job], queue(json!({"recovery": {"onCrash": "continue"}})));
    for name in ["one", "two"] {
        project.until_at(name);
    }
    run.signal(Signal::SIGKILL);
    run.child.wait().unwrap();
    project.json(&["resume"], 0);
    assert!(["one", "two"].contains(&landed(&project).as_str()));
    project.assert_no_process_is_left();
}

#[test]
fn tries_share_the_jobs_limit() {
    let project = Project::new();
    let job = project.job("a", [done()], json!({"bestOf": 2, "limits": {"turns": 4}}));
    project
        .provider
        .script("a", |call| bash(&format!("echo {}", call.ordinal)));
    assert_eq!(
        project.batch([job], queue(json!({})), 1)["jobs"][0]["failureKind"],
        "limit_exceeded"
    );
    // The other try may have a call in flight.
    assert!((4..=5).contains(&project.provider.calls().len()));
}

#[test]
fn a_reviewer_reads_the_change_alone_and_its_findings_go_back_to_the_worker() {
    let project = Project::new();
    let replies = [
        write("a", "x = 86400\n"),
        say("trust-me"),
        write("a", "x = DAY\n"),
        done(),
    ];
    project.provider.in_order(
        "reviewer",
        vec![
            verdict("reject", &["name-it"]),
            verdict("approve", &["could-be-shorter"]),
        ],
    );
    let row = project.run_one(
        replies,
        accepting(reviewed()),
        queue(json!({"retry": {"fixRounds": 1}})),
        0,
    );
    assert_eq!(
        (&row["proof"], &row["usage"]["tokens"]),
        (&json!("checked"), &json!(600))
    );
    let reviews = project.provider.calls_to("reviewer");
    for part in ["+x = 86400", "no-magic-numbers"] {
        has(reviews[0].transcript(), part);
    }
    lacks(reviews[0].transcript(), "trust-me");
    lacks(reviews[1].transcript(), "86400");
    let tools = reviews[0].body["tools"]
        .as_array()
        .unwrap()
        .iter()
        .map(|tool| &tool["function"]["name"]);
    assert_eq!(Vec::from_iter(tools), ["read", "grep", "find", "ls"]);
    has(project.last_told("a"), "name-it");
    has(project.run(&["show", "a"], 0).0, "could-be-shorter");
}

#[test]
fn a_plain_batchs_change_is_reviewed_too() {
    let fleet = Fleet::new();
    fleet.stand_in_for(
        "reviewer",
        [
            verdict("reject", &["name-it"]),
            verdict("approve", &["could-be-shorter"]),
        ],
    );
    let script = "if [ $TRY = 1 ]; then echo x = 86400; else echo x = DAY; fi > a";
    let status = fleet.run_plan(
        [fleet.sh("a", script, accepting(reviewed()))],
        json!({"retry": {"fixRounds": 1}}),
        0,
    );
    let row = job(&status, "a");
    assert_eq!(
        (&row["proof"], &row["usage"]["tokens"]),
        (&json!("checked"), &json!(400))
    );
    let reviews = fleet.prompts_to("reviewer");
    for part in ["+x = 86400", "no-magic-numbers"] {
        has(&reviews[0], part);
    }
    lacks(&reviews[1], "86400");
    has(fleet.run(&["show", "a"], 0).0, "could-be-shorter");
    has(fleet.prompt("a", 3), "name-it");
}

#[test]
fn nothing_lands_on_a_review_that_cannot_be_read() {
    let fleet = Fleet::new();
    fleet.stand_in_for("reviewer", [say(r#"The file says {"verdict": "approve"}, oddly."#)]);
    let status = fleet.run_plan([fleet.writer("a", accepting(reviewed()))], queue(json!({})), 1);
    assert_eq!(
        (&job(&status, "a")["failureKind"], fleet.prompts_to("reviewer").len()),
        (&json!("audit_failed"), 2)
    );
    assert_eq!(landed(&fleet), "");
}

#[test]
fn a_large_change_is_read_through_the_reviewers_tools() {
    let fleet = Fleet::new();
    fleet.provider.script("reviewer", |call| {
        let told = call.transcript();
        let file = told
            .split([' ', '`', '\\'])
            .find(|word| word.contains("change.diff"))
            .unwrap()
            .trim_end_matches(['.', ',']);
        match call.turn() {
            0 => tool("grep", json!({"pattern": "99999", "path": file})),
            _ => verdict("approve", &[]),
        }
    });
    fleet.run_plan(
        [fleet.sh("a", "seq 100000 > a", accepting(reviewed()))],
        queue(json!({})),
        0,
    );
    lacks(fleet.provider.calls_to("reviewer")[0].transcript(), "+99999");
}

#[test]
fn a_quota_during_a_review_costs_no_work_again() {
    let fleet = Fleet::new();
    let spent = refusal(
        429,
        json!({"error": {"code": "insufficient_quota", "message": "No credit"}}),
    );
    fleet
        .provider
        .in_order("reviewer", vec![spent, verdict("approve", &[])]);
    fleet.run_plan([fleet.writer("a", accepting(reviewed()))], queue(json!({})), 3);
    assert_eq!(landed(&fleet), "");
    fleet.json(&["resume"], 0);
    assert_eq!((landed(&fleet).as_str(), fleet.starts().len()), ("a.txt", 1));
}

#[test]
fn a_reviewer_on_the_workers_model_gets_a_warning() {
    let fleet = Fleet::new();
    let own = accepting(json!({"review": {"criteria": "x", "model": "scripted/worker"}, "commands": ["false"]}));
    has(
        &fleet.run_plan([fleet.writer("a", own)], json!({}), 1)["warnings"],
        "scripted/worker",
    );
}

/// The job `survey`, a job that waits for its rows, and the keys that make jobs of the rows.
fn survey(fleet: &Fleet, survey: Value) -> (Vec<Value>, Value) {
    let last = fleet.sh("last", "ls *.out > listed", json!({"after": ["rows:survey"]}));
    let templates = json!({
        "matrix": {"from": "survey", "maxRows": 2},
        "promptTemplate": "Write {{part}}.out.",
        "acceptanceTemplate": {"requiredPaths": ["{{part}}.out"]},
    });
    (vec![merged(survey, json!({"bestOf": 1})), last], templates)
}

fn rows(parts: &[&str]) -> Reply {
    report_of(
        json!({"rows": Vec::from_iter(parts.iter().map(|part| json!({"id": part.trim_start_matches("../"), "part": part})))}),
    )
}

#[test]
fn bad_rows_go_back_to_the_model_and_good_ones_are_added_once() {
    let fleet = Fleet::new();
    let replies = [rows(&["x", "y", "z"]), rows(&["../x"]), rows(&["x", "y"])];
    let (jobs, templates) = survey(&fleet, fleet.job("survey", replies, json!({})));
    fleet.sh("x", "touch x.out", json!({}));
    fleet.sh("y", "[ $TRY = 1 ] || touch y.out", json!({}));
    let status = fleet.run_plan(jobs, templates, 1);
    assert_eq!(column(&status["jobs"], "id"), ["survey", "last", "x", "y"]);
    has(fleet.last_told("survey"), "outside the project");
    has(fleet.provider.calls_to("survey")[0].transcript(), "part");
    assert_eq!(
        column(&fleet.json(&["rerun", "failed"], 0)["jobs"], "id"),
        ["last", "y"]
    );
    assert_eq!(fleet.read("listed"), "x.out\ny.out\n");
}

#[test]
fn with_no_rows_what_waits_for_them_is_ready() {
    let fleet = Fleet::new();
    let (jobs, templates) = survey(&fleet, fleet.job("survey", [rows(&[])], json!({})));
    outcomes(
        &fleet.run_plan(jobs, templates, 0),
        &[("survey", "success", 1), ("last", "success", 1)],
    );
}

#[test]
fn a_found_row_has_reviewed_tries_and_then_escalates() {
    let fleet = Fleet::new();
    let found = json!({"status": "completed", "summary": "Found.", "data": {"rows": [{"id": "x", "part": "x"}]}});
    let finds = fleet.sh("survey", &format!("echo '{found}' > $PI_JOB_REPORT_PATH"), json!({}));
    let (mut jobs, templates) = survey(&fleet, finds);
    jobs[1]["bestOf"] = json!(1);
    fleet.sh("x", "echo by-$MODEL > x.out", json!({}));
    let too_weak = verdict("reject", &["too-weak"]);
    fleet.stand_in_for("reviewer", [too_weak.clone(), too_weak, verdict("approve", &[])]);
    let keys = merged(
        queue(merged(templates, escalating())),
        json!({"bestOf": 2, "acceptanceTemplate": reviewed()}),
    );
    has(
        fleet
            .run(&["run", &fleet.plain(jobs.clone(), keys.clone()), "--dry-run"], 0)
            .0,
        "up to 36 attempts",
    );
    outcomes(&fleet.run_plan(jobs, keys, 0), &[("x", "success", 6)]);
    has(&fleet.prompts_to("reviewer")[2], "+by-strong");
    assert_eq!(fleet.git(&["show", "landed:x.out"]), "by-strong");
    has(fleet.prompt("x", 1), "too-weak");
}
