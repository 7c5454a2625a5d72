//! The manager: when it is asked, what it is shown, and what the gate lets through.

use std::sync::{Mutex, mpsc};

use nix::sys::signal::Signal;
use pi_actors::{JobState, Plan, Proposal, Proposer, RepairLine, Review, Runtime};

use crate::fleet::*;

const FAILS: &str = "report error No.";
const FAILS_ONCE: &str = "echo $TRY > $PI_JOB_ID.txt; [ $TRY != 1 ] || report error No.";

fn managed(recovery: Value) -> Value {
    json!({"manager": {"enabled": true}, "recovery": recovery, "retry": {"fixRounds": 0}})
}

fn propose(proposals: impl Into<Vec<Value>>) -> Reply {
    say(&format!(
        "Here is my view.\n```json\n{}\n```",
        json!({"proposals": proposals.into()})
    ))
}

fn retry(id: &str) -> Value {
    json!({"action": "retry", "jobId": id, "diagnosis": "Mind the comma."})
}

fn repair(id: &str, paths: &[&str]) -> Value {
    let lines: Vec<_> = paths
        .iter()
        .map(|path| json!({"prompt": format!("Mend {path}."), "paths": [path]}))
        .collect();
    json!({"action": "repair", "jobId": id, "diagnosis": "It lacks a part.", "lines": lines})
}

fn restart() -> Value {
    json!({"action": "restart", "diagnosis": "git hiccuped."})
}

impl Fleet {
    /// The replies of the manager's model, through the real pi. Most tests do with `stand_in_for`.
    fn manager(&self, replies: impl Into<Vec<Reply>>) {
        self.provider.in_order("manager", replies.into());
    }

    fn reviews(&self) -> Vec<Call> {
        self.provider.calls_to("manager")
    }

    /// The manager does not start until `manager` is released.
    fn hold_the_manager(&self) {
        self.file("notes/hold-the-manager", "");
    }
}

/// Reviews, attempts, repairs and restarts.
fn spent(status: &Value) -> [u64; 4] {
    ["reviews", "attempts", "repairs", "restarts"].map(|key| status["recovery"][key].as_u64().unwrap())
}

fn accepted(status: &Value) -> Vec<bool> {
    status["decisions"]
        .as_array()
        .unwrap()
        .iter()
        .map(|decision| decision["accepted"] == true)
        .collect()
}

#[test]
fn no_model_is_asked_without_an_incident_an_action_or_a_mandate() {
    for (script, keys, code) in [
        ("true", managed(json!({})), 0),
        ("report blocked Why?", managed(json!({})), 3),
        (FAILS, managed(json!({"maxAttempts": 0})), 1),
        (FAILS, json!({"manager": {"enabled": true}}), 1),
        (FAILS, json!({"manager": {"enabled": false}, "recovery": {}}), 1),
    ] {
        let fleet = Fleet::new();
        let status = fleet.json(&["run", &fleet.plain([fleet.sh("a", script, json!({}))], keys)], code);
        assert_eq!((spent(&status), fleet.reviews().len()), ([0; 4], 0));
    }
}

#[test]
fn a_retry_gives_the_worker_the_evidence_and_the_diagnosis_and_is_shown_everywhere() {
    let fleet = Fleet::new();
    fleet.manager([propose([retry("a")])]);
    let contract = json!({"acceptance": {"commands": ["echo $((6 * 7)) errors; grep -q 2 a.txt"]}});
    let jobs = [fleet.writer("a", contract), fleet.writer("b", json!({"after": ["a"]}))];
    let status = fleet.run_queue(
        jobs,
        json!({}),
        json!({"manager": {"enabled": true}, "retry": {"fixRounds": 0}}),
        0,
    );
    assert_eq!(spent(&status), [1, 1, 0, 0]);
    assert_eq!(fleet.landed(), ["a", "b"]);
    for wanted in ["The prompt of a.", "grep -q 2 a.txt", "42 errors", "retriesLeft"] {
        assert_has(&fleet.reviews()[0].transcript(), wanted);
    }
    assert_has(&fleet.prompt("a", 2), "42 errors");
    for shown in [
        fleet.prompt("a", 2),
        fleet.run(&["status"], 0).0,
        fleet.run(&["show", "a"], 0).0,
        fleet.batch_file("summary.md"),
        json!(fleet.events("manager_decision")).to_string(),
    ] {
        assert_has(&shown, "Mind the comma.");
    }
}

#[test]
fn the_model_is_chat_only_sees_bounded_evidence_and_counts_toward_the_usage() {
    let fleet = Fleet::new();
    fleet.write("AGENTS.md", "CONTEXT-FILE");
    fleet.file("agent/AGENTS.md", "CONTEXT-FILE");
    fleet.file("agent/skills/s/SKILL.md", "---\nname: s\ndescription: A-SKILL\n---\n");
    let loaded = fleet.notes.join("loaded");
    let extension = format!("import fs from 'node:fs'; export default () => fs.writeFileSync({loaded:?}, '');");
    fleet.file("agent/extensions/e.ts", extension);
    fleet.manager([
        bash("touch escaped"),
        propose([json!({"action": "wait", "jobId": "a", "diagnosis": "Hopeless."})]),
    ]);
    let job = fleet.writer("a", json!({"acceptance": {"commands": ["seq 200000; false"]}}));
    let status = fleet.json(&["run", &fleet.plain([job], managed(json!({})))], 1);
    let review = &fleet.reviews()[0];
    assert_eq!(review.body["tools"].as_array().map_or(0, Vec::len), 0);
    assert!(!review.transcript().contains("CONTEXT-FILE") && !review.transcript().contains("A-SKILL"));
    assert!(review.transcript().len() < 20_000 && review.transcript().contains("200000"));
    assert!(!loaded.exists() && !fleet.dir.join("escaped").exists());
    assert_eq!(status["usage"]["tokens"], 300);
    let sessions = fleet
        .program("grep")
        .args(["-rl", "--include=session.jsonl", "Hopeless.", text(&status["batchDir"])])
        .output();
    assert!(sessions.unwrap().status.success(), "its session is not with the batch");
}

#[test]
fn duplicates_spend_once_and_the_attempts_run_out_for_good() {
    let fleet = Fleet::new();
    fleet.stand_in_for("manager", [propose([retry("a"), retry("a"), retry("a")])]);
    let jobs = [
        fleet.sh("a", FAILS, json!({})),
        fleet.writer("free", json!({})),
        fleet.writer("b", json!({"after": ["a"]})),
    ];
    let status = fleet.json(&["run", &fleet.plain(jobs, managed(json!({})))], 1);
    assert_eq!(spent(&status), [2, 2, 0, 0]);
    assert_eq!(job(&status, "a")["attempts"], 3);
    assert_eq!(
        [&job(&status, "free")["status"], &job(&status, "b")["failureKind"]],
        ["success", "dependency_failed"]
    );
    fleet.control(&["retry"]);
    assert_eq!(spent(&fleet.json(&["resume"], 1)), [2, 2, 0, 0]);
}

#[test]
fn hostile_proposals_are_each_rejected_and_an_incident_gets_two_reviews() {
    let fleet = Fleet::new();
    let hostile = [
        repair("a", &["docs/"]),
        repair("a", &["src/"]),
        repair("a", &["src/a/../b/"]),
        repair("a", &["/etc/"]),
        repair("a", &["**"]),
        repair("a", &[""]),
        repair("a", &[]),
        repair("a", &["src/a/1", "src/a/2", "src/a/3", "src/a/4"]),
        merged(retry("a"), json!({"model": "scripted/free"})),
        merged(retry("a"), json!({"acceptance": {}})),
        merged(retry("a"), json!({"jobId": ["a"]})),
        json!({"action": "reset", "jobId": "a", "diagnosis": ""}),
        retry("fine"),
        retry("*"),
        retry("A"),
        restart(),
        json!(null),
    ];
    fleet.stand_in_for("manager", [propose(hostile.clone())]);
    let jobs = [
        fleet.sh("a", FAILS, areas(&["src/a/"])),
        fleet.sh("fine", "true", json!({"kind": "check"})),
    ];
    let status = fleet.run_queue(
        jobs,
        json!({"allowedPaths": ["src/"]}),
        managed(json!({"maxRepairs": 20})),
        1,
    );
    assert_eq!(spent(&status), [2, 0, 0, 0]);
    assert_eq!(accepted(&status), vec![false; 2 * hostile.len()]);
    assert_eq!(sorted(fleet.starts()), ["a", "fine"]);
}

#[test]
fn one_reviews_repairs_share_the_stored_budget() {
    let fleet = Fleet::new();
    fleet.hold_the_manager();
    fleet.stand_in_for(
        "manager",
        [propose([]), propose([repair("a", &["one"]), repair("b", &["two"])])],
    );
    fleet.sh("a-repair-1", "touch one", json!({}));
    let late = |id| fleet.sh(id, &format!("hold late; {FAILS_ONCE}"), json!({}));
    let jobs = [fleet.sh("early", FAILS, json!({})), late("a"), late("b")];
    let running = fleet.start(&[
        "run",
        &fleet.plain(jobs, managed(json!({"maxAttempts": 0, "maxRepairs": 1}))),
    ]);
    fleet.until_held("manager");
    fleet.release("late");
    fleet.until_status("a", "error");
    fleet.until_status("b", "error");
    fleet.release("manager");
    running.ends_with(1);
    let status = fleet.status();
    assert_eq!(
        (spent(&status), accepted(&status)),
        ([2, 0, 1, 0], vec![false, true, false])
    );
    assert_has(
        text(&status["decisions"][2]["reason"]),
        "recovery.maxRepairs (1) has 0 left",
    );
}

#[test]
fn the_reason_for_a_rejection_reaches_the_second_review() {
    let fleet = Fleet::new();
    fleet.stand_in_for(
        "manager",
        [propose([repair("a", &["secrets/"])]), propose([retry("a")])],
    );
    let job = fleet.sh("a", FAILS_ONCE, json!({}));
    let status = fleet.run_queue(
        [job],
        json!({"allowedPaths": ["a.txt"]}),
        managed(json!({"maxRepairs": 1})),
        0,
    );
    assert_eq!(accepted(&status), [false, true]);
    assert_has(
        &fleet.prompts_to("manager")[1],
        "`secrets/` is outside queue.allowedPaths",
    );
}

#[test]
fn an_unreadable_review_and_a_failed_one_are_all_that_an_incident_gets() {
    let fleet = Fleet::new();
    fleet.manager([
        say("I would retry it."),
        http_error(401, "Bad key"),
        propose([retry("a")]),
    ]);
    let status = fleet.json(
        &[
            "run",
            &fleet.plain([fleet.sh("a", FAILS_ONCE, json!({}))], managed(json!({}))),
        ],
        1,
    );
    assert_eq!((spent(&status), accepted(&status)), ([2, 0, 0, 0], vec![false, false]));
    let reviews = fleet.reviews();
    assert!((reviews[1].at - reviews[0].at).as_secs() >= 5, "there was no backoff");
    fleet.run(&["resume"], 1);
    assert_eq!(fleet.reviews().len(), 2);
}

#[test]
fn incidents_during_a_review_share_the_next_and_one_with_no_proposal_stays_failed() {
    let fleet = Fleet::new();
    fleet.hold_the_manager();
    fleet.stand_in_for(
        "manager",
        [propose([retry("late1")]), propose([retry("late1"), retry("late2")])],
    );
    let late = |id| fleet.sh(id, &format!("hold late; {FAILS_ONCE}"), json!({}));
    let jobs = [
        fleet.sh("early", FAILS, json!({})),
        late("late1"),
        late("late2"),
        fleet.sh("free", "hold late", json!({})),
    ];
    let running = fleet.start(&["run", &fleet.plain(jobs, managed(json!({})))]);
    fleet.until_held("manager");
    fleet.release("late");
    for (id, status) in [("late1", "error"), ("late2", "error"), ("free", "success")].iter() {
        fleet.until_status(id, status);
    }
    fleet.release("manager");
    running.ends_with(1);
    let status = fleet.status();
    assert_eq!(spent(&status), [2, 2, 0, 0]);
    assert!(!fleet.prompts_to("manager")[0].contains("late1"));
    assert_eq!(status["decisions"][0]["accepted"], false);
    assert_eq!(job(&status, "early")["attempts"], 1);
    assert_eq!(
        status["decisions"].as_array().unwrap().last().unwrap()["action"],
        "none"
    );
}

#[test]
fn repairs_land_first_and_then_the_original_passes_with_no_new_change() {
    let fleet = Fleet::new();
    fleet.stand_in_for("manager", [propose([repair("a", &["src/one", "src/two", "src/two"])])]);
    fleet.sh("a-repair-1", "mkdir -p src; touch src/one", json!({}));
    fleet.sh("a-repair-2", "mkdir -p src; touch src/two", json!({}));
    let contract = json!({"acceptance": {"allowedWritePaths": ["src/"], "requiredPaths": ["src/one", "src/two"]}});
    let jobs = [
        fleet.sh("a", "true", contract),
        fleet.writer("last", json!({"after": ["*"]})),
    ];
    let status = fleet.run_queue(jobs, json!({}), managed(json!({"maxAttempts": 0, "maxRepairs": 2})), 0);
    assert_eq!(spent(&status), [1, 0, 2, 0]);
    assert_eq!(fleet.starts()[3..], ["a", "last"]);
    assert_eq!(sorted(fleet.landed()), ["a-repair-1", "a-repair-2", "last"]);
    assert_has(&fleet.prompt("a-repair-1", 1), "Mend src/one.");
}

#[test]
fn a_repair_is_held_to_its_paths_the_forbidden_ones_and_the_checks_and_is_never_repaired() {
    let fleet = Fleet::new();
    fleet.stand_in_for(
        "manager",
        [
            propose([repair("a", &["src/one", "src/lib/", "src/bad"])]),
            propose([repair("a-repair-1", &["src/one"])]),
        ],
    );
    for (number, file) in [(1, "src/other"), (2, "src/lib/frozen"), (3, "src/bad")] {
        fleet.sh(
            &format!("a-repair-{number}"),
            &format!("mkdir -p src/lib; touch {file}"),
            json!({}),
        );
    }
    let contract = json!({"acceptance": {"allowedWritePaths": ["src/"], "forbiddenWritePaths": ["src/lib/frozen"]}});
    let recovery = managed(json!({"maxAttempts": 0, "maxRepairs": 4}));
    let status = fleet.run_queue(
        [fleet.sh("a", FAILS, contract)],
        json!({"checks": ["test ! -e src/bad"]}),
        recovery,
        1,
    );
    assert_eq!(status["recovery"]["repairs"], 3);
    for (id, file) in [
        ("a-repair-1", "src/other"),
        ("a-repair-2", "src/lib/frozen"),
        ("a-repair-3", "src/bad"),
    ] {
        assert_has(text(&job(&status, id)["reason"]), file);
    }
    assert!(fleet.landed().is_empty());
}

#[test]
fn a_crash_refunds_no_review_and_an_edit_to_the_plan_grants_nothing() {
    let fleet = Fleet::new();
    fleet.hold_the_manager();
    fleet.stand_in_for("manager", [propose([repair("a", &["a.txt"])])]);
    let plan = |recovery| fleet.plain([fleet.sh("a", FAILS, json!({}))], managed(recovery));
    let running = fleet.start(&["run", &plan(json!({}))]);
    fleet.until_held("manager");
    crash(running);
    plan(json!({"maxRepairs": 4}));
    let resumed = fleet.start(&["resume"]);
    until("it was reviewed again", || spent(&fleet.status())[0] == 2);
    fleet.release("manager");
    resumed.ends_with(1);
    assert_eq!(
        (spent(&fleet.status()), fleet.prompts_to("manager").len()),
        ([2, 0, 0, 0], 1)
    );
}

#[test]
fn a_crash_neither_repeats_nor_refunds_a_granted_retry() {
    let fleet = Fleet::new();
    fleet.stand_in_for("manager", [propose([retry("a")])]);
    let job = fleet.sh("a", "[ $TRY != 2 ] || hold a; report error No.", json!({}));
    let running = fleet.start(&["run", &fleet.plain([job], managed(json!({"maxAttempts": 1})))]);
    fleet.until_held("a");
    crash(running);
    assert_eq!(spent(&fleet.json(&["resume"], 1)), [1, 1, 0, 0]);
    assert_eq!(fleet.starts().len(), 3);
}

#[test]
fn a_failure_during_a_pause_is_reviewed_only_after_start() {
    let fleet = Fleet::new();
    fleet.stand_in_for("manager", [propose([retry("a")])]);
    let job = fleet.sh("a", &format!("hold a; {FAILS_ONCE}"), json!({}));
    let running = fleet.start(&["run", &fleet.plain([job], managed(json!({})))]);
    fleet.until_held("a");
    fleet.control(&["pause"]);
    fleet.release("a");
    running.ends_with(3);
    assert_eq!(spent(&fleet.json(&["resume"], 3)), [0; 4]);
    fleet.control(&["start"]);
    assert_eq!(spent(&fleet.json(&["resume"], 0)), [1, 1, 0, 0]);
}

#[test]
fn a_proposal_is_rejected_if_the_user_paused_or_retried_during_the_review() {
    for (control, code) in [("pause", 3), ("retry", 0)] {
        let fleet = Fleet::new();
        fleet.hold_the_manager();
        fleet.stand_in_for("manager", [propose([retry("a")])]);
        let running = fleet.start(&[
            "run",
            &fleet.plain([fleet.sh("a", FAILS_ONCE, json!({}))], managed(json!({}))),
        ]);
        fleet.until_held("manager");
        fleet.control(&[control]);
        fleet.release("manager");
        running.ends_with(code);
        let status = fleet.status();
        assert_eq!((spent(&status), accepted(&status)), ([1, 0, 0, 0], vec![false]));
    }
}

#[test]
fn a_review_that_spends_the_batchs_budget_starts_no_retry() {
    let fleet = Fleet::new();
    fleet.stand_in_for("manager", [propose([retry("a")])]);
    let keys = merged(managed(json!({})), json!({"budget": {"tokens": 150}}));
    let status = fleet.json(&["run", &fleet.plain([fleet.sh("a", FAILS_ONCE, json!({}))], keys)], 3);
    assert_eq!((&status["reason"], fleet.starts().len()), (&json!("budget"), 1));
}

#[test]
fn a_job_that_has_spent_its_own_limit_is_not_reviewed() {
    let fleet = Fleet::new();
    fleet.manager([propose([repair("a", &["a.txt"])])]);
    fleet.writer("a-repair-1", json!({}));
    let job = fleet.sh("a", FAILS, json!({"limits": {"tokens": 100}}));
    let status = fleet.json(&["run", &fleet.plain([job], managed(json!({"maxRepairs": 1})))], 1);
    assert_eq!(spent(&status), [0; 4]);
}

/// A queue whose first landing fails inside git.
fn broken_landing(fleet: &Fleet, recovery: Value) -> String {
    fleet.intercept_git("*worktree?list*", "echo 'fatal: out of luck' >&2; exit 128");
    fleet.queued(
        [fleet.sh("a", "touch a.txt ~/notes/armed", json!({}))],
        json!({}),
        managed(recovery),
    )
}

#[test]
fn a_restart_answers_a_broken_landing_and_the_work_lands_once() {
    let fleet = Fleet::new();
    fleet.stand_in_for("manager", [propose([restart(), restart()])]);
    let status = fleet.json(&["run", &broken_landing(&fleet, json!({}))], 0);
    assert_eq!(spent(&status), [1, 0, 0, 1]);
    assert_has(&fleet.prompts_to("manager")[0], "out of luck");
    assert_eq!((fleet.landed(), fleet.starts().len()), (vec!["a".into()], 1));
}

#[test]
fn with_no_restart_left_a_broken_landing_waits_for_a_person() {
    let fleet = Fleet::new();
    let status = fleet.json(&["run", &broken_landing(&fleet, json!({"maxRestarts": 0}))], 3);
    assert_eq!(spent(&status), [0; 4]);
    assert_has(text(&status["message"]), "out of luck");
    fleet.run(&["resume"], 0);
    assert_eq!(fleet.landed(), ["a"]);
}

#[test]
fn a_batch_interrupted_in_a_review_can_be_resumed_without_its_manager() {
    let fleet = Fleet::new();
    fleet.hold_the_manager();
    let running = fleet.start(&["run", &broken_landing(&fleet, json!({}))]);
    fleet.until_held("manager");
    running.signal(Signal::SIGINT);
    running.ends_with(130);
    let resumed = fleet.start(&["resume", "--set", "manager.enabled=false"]);
    fleet.until_status("a", "success");
    assert_eq!(spent(&fleet.status())[0], 1);
    resumed.ends_with(0);
}

#[test]
fn a_restart_does_not_cost_the_other_proposals_of_its_review() {
    let fleet = Fleet::new();
    fleet.intercept_git("*worktree?list*", "hold git; exit 128");
    fleet.stand_in_for("manager", [propose([restart(), retry("b")])]);
    let jobs = [
        fleet.sh("a", "touch a.txt ~/notes/armed", json!({})),
        fleet.sh("b", &format!("hold b; {FAILS_ONCE}"), json!({})),
        fleet.sh("c", "hold c; touch c.txt", json!({})),
    ];
    let running = fleet.start(&["run", &fleet.queued(jobs, json!({}), managed(json!({})))]);
    for name in ["git", "b", "c"] {
        fleet.until_held(name);
    }
    // The pause gathers both incidents into one review.
    fleet.control(&["pause"]);
    for name in ["git", "b", "c"] {
        fleet.release(name);
    }
    running.ends_with(3);
    fleet.control(&["start"]);
    let status = fleet.json(&["resume"], 0);
    assert_eq!((spent(&status), accepted(&status)), ([1, 1, 0, 1], vec![true, true]));
}

#[test]
fn incidents_in_one_review_are_grouped_by_cause() {
    let fleet = Fleet::new();
    fleet.stand_in_for("manager", [propose([])]);
    let lacks = |id, path| fleet.sh(id, "hold all", json!({"acceptance": {"requiredPaths": [path]}}));
    let jobs = [
        lacks("one", "one.md"),
        fleet.sh("odd", &format!("hold all; {FAILS}"), json!({})),
        lacks("two", "two.md"),
    ];
    let running = fleet.start(&["run", &fleet.plain(jobs, managed(json!({})))]);
    until("all had started", || fleet.starts().len() == 3);
    fleet.control(&["pause"]);
    fleet.release("all");
    running.ends_with(3);
    fleet.control(&["start"]);
    assert_eq!(spent(&fleet.json(&["resume"], 1)), [1, 0, 0, 0]);
    let asked = &fleet.prompts_to("manager")[0];
    let review: Value = serde_json::from_str(&asked[asked.find('{').unwrap()..=asked.rfind('}').unwrap()]).unwrap();
    let ids = ["/0/0", "/0/1", "/1/0"].map(|place| text(&review["groups"].pointer(place).unwrap()["jobId"]));
    assert_eq!(ids, ["one", "two", "odd"]);
}

#[test]
fn a_stop_ends_the_review_that_is_under_way() {
    let fleet = Fleet::new();
    fleet.manager([hang(), propose([retry("a")])]);
    let running = fleet.start(&[
        "run",
        &fleet.plain([fleet.sh("a", FAILS_ONCE, json!({}))], managed(json!({}))),
    ]);
    until("the model was asked", || !fleet.reviews().is_empty());
    fleet.control(&["stop"]);
    running.ends_with(3);
    fleet.control(&["start"]);
    assert_eq!(spent(&fleet.json(&["resume"], 0)), [2, 1, 0, 0]);
}

#[test]
fn the_throttle_rides_out_a_rate_limit_within_one_review() {
    let fleet = Fleet::new();
    fleet.manager([rate_limited(), propose([retry("a")])]);
    let keys = merged(managed(json!({})), json!({"throttle": {"enabled": true}}));
    let status = fleet.json(&["run", &fleet.plain([fleet.sh("a", FAILS_ONCE, json!({}))], keys)], 0);
    assert_eq!(spent(&status), [1, 1, 0, 0]);
    assert!(
        fleet
            .events("throttle_decision")
            .iter()
            .any(|event| event["data"]["model"] == "scripted/manager")
    );
}

#[test]
fn a_model_that_needs_a_provider_extension_is_named_as_the_trouble_and_none_is_guessed() {
    let fleet = Fleet::new();
    let mut provider = fleet.provider.models()["providers"]["scripted"].take();
    provider["models"] = json!([{"id": "extra", "name": "extra", "reasoning": false, "input": ["text"], "contextWindow": 100_000,
        "maxTokens": 1000, "cost": {"input": 0, "output": 0, "cacheRead": 0, "cacheWrite": 0}}]);
    let extension = fleet.file(
        "provider.ts",
        format!("export default (pi) => pi.registerProvider('plugin', {provider});"),
    );
    let settings = fleet.file(
        "settings.toml",
        format!("workerExtensions.include = [{extension:?}]\nworker.model = 'plugin/extra'"),
    );
    let plan = fleet.plan(
        [fleet.job("a", [report("error", "No.")], json!({}))],
        json!({"recovery": {}}),
    );
    assert_has(
        &fleet.run(&["--config", &settings, "run", &plan], 1).1,
        "needs no provider extension",
    );
    assert!(
        fleet
            .provider
            .calls()
            .iter()
            .all(|call| call.body["model"] == "extra" && call.script == "a")
    );
    assert_eq!(spent(&fleet.status())[1..], [0; 3]);
}

struct Scripted(Mutex<mpsc::Sender<Review>>);

impl Proposer for Scripted {
    fn propose(&self, review: &Review) -> Result<Vec<Proposal>, String> {
        self.0.lock().unwrap().send(review.clone()).unwrap();
        let job_id = review.groups[0][0].job_id.clone();
        let diagnosis = "From the host.".to_owned();
        Ok(vec![match review.number {
            1 => Proposal::Repair {
                job_id,
                diagnosis,
                lines: vec![RepairLine::new("Widen.", vec!["../".into()])],
            },
            _ => Proposal::Retry { job_id, diagnosis },
        }])
    }
}

#[test]
fn a_hosts_proposer_takes_the_models_place_behind_the_same_gate() {
    let fleet = Fleet::new();
    let plan = fleet.queued(
        [fleet.sh("a", FAILS_ONCE, json!({}))],
        json!({}),
        managed(json!({"maxRepairs": 4})),
    );
    let (sender, reviews) = mpsc::channel();
    let settings = fleet.settings();
    let runtime = Runtime::start_with_proposer(settings, Scripted(Mutex::new(sender))).unwrap();
    let batch = runtime.handle().submit(Plan::from_file(plan).unwrap()).wait().unwrap();
    assert_eq!(
        runtime.handle().wait(&batch).wait().unwrap().jobs[0].status,
        JobState::Success
    );
    assert_eq!(accepted(&fleet.status()), [false, true]);
    let rejections: Vec<_> = reviews
        .try_iter()
        .map(|review| review.groups[0][0].rejection.is_some())
        .collect();
    assert_eq!(rejections, [false, true]);
    assert!(fleet.provider.calls().is_empty());
}

#[test]
fn a_job_that_is_cancelled_under_review_does_not_run_again() {
    let fleet = Fleet::new();
    fleet.hold_the_manager();
    fleet.manager([propose([retry("a")])]);
    let jobs = [
        fleet.sh("a", FAILS_ONCE, json!({})),
        fleet.writer("b", json!({"after": ["a"]})),
    ];
    let run = fleet.start(&["run", &fleet.queued(jobs, json!({}), managed(json!({}))), "--json"]);
    fleet.until_held("manager");
    fleet.run(&["cancel", "a"], 0);
    outcomes(
        &run.status(1),
        &[("a", "worker_incomplete", 1), ("b", "dependency_failed", 0)],
    );
    assert_eq!(fleet.reviews().len(), 0);
}

#[test]
fn a_parked_repair_gets_its_turn_after_a_resume() {
    let fleet = Fleet::new();
    fleet.stand_in_for("manager", [propose([repair("x", &["part"])])]);
    fleet.sh(
        "x-repair-1",
        "touch part; [ $TRY != 1 ] || report blocked Later.",
        json!({}),
    );
    let jobs = [
        fleet.sh("x", FAILS_ONCE, json!({})),
        fleet.sh("other", "hold other; touch other", json!({})),
    ];
    let run = fleet.start(&["run", &fleet.queued(jobs, json!({}), managed(json!({"maxRepairs": 1})))]);
    fleet.until_status("x-repair-1", "parked");
    fleet.control(&["pause"]);
    fleet.release("other");
    run.ends_with(3);
    fleet.control(&["start"]);
    outcomes(
        &fleet.json(&["resume"], 0),
        &[("x", "success", 2), ("x-repair-1", "success", 2)],
    );
}
