//! `pi-actors queue …`, on queues and on plain batches.

use crate::fleet::*;

const FAILS_ONCE: &str = "echo $TRY > $PI_JOB_ID.txt; [ $TRY != 1 ] || report error No.";

/// Runs the test on a plain batch, and on a queue. It gets the plan's keys for that.
fn on_both(test: impl Fn(&Fleet, Value)) {
    test(&Fleet::new(), json!({}));
    test(&Fleet::new(), json!({"queue": {}}));
}

fn held(fleet: &Fleet, id: &str) -> Value {
    fleet.sh(id, &format!("echo $TRY > {id}.txt; hold {id}"), json!({}))
}

fn applied(fleet: &Fleet) -> Vec<String> {
    fleet
        .events("control_applied")
        .iter()
        .map(|event| text(&event["data"]["control"]).to_owned())
        .collect()
}

fn add(fleet: &Fleet, plan: Value, code: i32) -> String {
    fleet
        .run(&["queue", "add", &fleet.file("more.json", plan.to_string())], code)
        .1
}

#[test]
fn retry_reopens_an_ended_batch_for_its_failures_and_their_dependents() {
    on_both(|fleet, keys| {
        let jobs = [
            fleet.sh("a", FAILS_ONCE, json!({})),
            fleet.writer("b", json!({"after": ["a"]})),
            fleet.writer("c", json!({"after": ["b"]})),
            fleet.writer("fine", json!({})),
        ];
        let status = fleet.json(&["run", &fleet.plain(jobs, keys)], 1);
        assert_eq!(job(&status, "c")["failureKind"], "dependency_failed");
        fleet.control(&["retry", "a"]);
        assert_eq!(fleet.json(&["resume"], 0)["batchId"], status["batchId"]);
        assert_eq!(fleet.starts()[2..], ["a", "b", "c"]);
        assert_eq!(applied(fleet), ["retry"]);
    });
}

#[test]
fn an_exact_id_wins_a_prefix_covers_many_and_none_means_all() {
    let fleet = Fleet::new();
    let jobs = ["V04", "V04a", "V05a", "V05b", "W"].map(|id| fleet.sh(id, FAILS_ONCE, json!({})));
    fleet.run(&["run", &fleet.plain(jobs, json!({}))], 1);
    assert_has(&fleet.run(&["queue", "retry", "V04", "X"], 2).1, "`X`");
    fleet.control(&["retry", "V04", "V05"]);
    fleet.run(&["resume"], 1);
    assert_eq!(sorted(fleet.starts().split_off(5)), ["V04", "V05a", "V05b"]);
    fleet.control(&["retry"]);
    fleet.run(&["resume"], 0);
    assert_eq!(sorted(fleet.starts().split_off(8)), ["V04a", "W"]);
}

#[test]
fn recheck_runs_check_jobs_again_on_the_newest_tip() {
    let fleet = Fleet::new();
    let jobs = [
        fleet.sh(
            "v",
            "test ! -e a.txt || report error 'It broke.'",
            json!({"kind": "check"}),
        ),
        fleet.writer("a", json!({"after": ["v"]})),
    ];
    fleet.run_queue(jobs, json!({}), json!({}), 0);
    fleet.run(&["queue", "recheck", "a"], 2);
    fleet.control(&["recheck"]);
    assert_eq!(job(&fleet.json(&["resume"], 1), "v")["summary"], "It broke.");
    assert_eq!(fleet.starts(), ["v", "a", "v"]);
}

#[test]
fn rerun_needs_names_and_builds_on_the_jobs_commits() {
    let fleet = Fleet::new();
    let jobs = [
        fleet.sh("a", "echo $TRY >> a.txt", json!({})),
        fleet.writer("b", json!({"after": ["a"]})),
    ];
    fleet.run_queue(jobs, json!({}), json!({}), 0);
    fleet.run(&["queue", "rerun"], 2);
    fleet.control(&["rerun", "a"]);
    fleet.run(&["resume"], 0);
    assert_eq!(fleet.landed(), ["a", "b", "a"]);
    assert_eq!(fleet.on_branch("a.txt"), "1\n2");
}

#[test]
fn unpark_and_retry_run_a_parked_job_while_other_work_goes_on() {
    let fleet = Fleet::new();
    let parks = |id| {
        fleet.sh(
            id,
            "touch $PI_JOB_ID.txt; [ $TRY != 1 ] || report blocked Later.",
            json!({}),
        )
    };
    let plan = fleet.queued(
        [held(&fleet, "slow"), parks("unpark"), parks("retry")],
        json!({}),
        json!({}),
    );
    let running = fleet.start(&["run", &plan]);
    for id in ["unpark", "retry"] {
        fleet.until_status(id, "parked");
        fleet.control(&[id, id]);
        fleet.until_status(id, "success");
    }
    fleet.release("slow");
    running.ends_with(0);
    assert_eq!(fleet.landed(), ["unpark", "retry", "slow"]);
}

#[test]
fn next_puts_a_job_first_but_not_before_its_prerequisite() {
    on_both(|fleet, keys| {
        let jobs = [
            held(fleet, "a"),
            fleet.writer("b", json!({})),
            fleet.writer("urgent", json!({})),
            fleet.writer("tail", json!({"after": ["a", "b"]})),
        ];
        let running = fleet.start(&["run", &fleet.plain(jobs, keys), "-j", "1"]);
        fleet.until_held("a");
        fleet.control(&["next", "urgent", "tail"]);
        fleet.release("a");
        running.ends_with(0);
        assert_eq!(fleet.starts(), ["a", "urgent", "b", "tail"]);
    });
}

#[test]
fn added_jobs_join_a_running_or_an_ended_batch_and_the_plan_file_stays() {
    on_both(|fleet, keys| {
        let plan = fleet.plain([held(fleet, "a")], keys);
        let written = fleet.read(&plan);
        let running = fleet.start(&["run", &plan]);
        fleet.until_held("a");
        add(fleet, json!({"jobs": [fleet.writer("b", json!({}))]}), 0);
        fleet.until_status("b", "success");
        fleet.release("a");
        running.ends_with(0);
        let contract = json!({"after": ["a", "b"], "acceptance": {"requiredPaths": ["c.txt"]}});
        add(fleet, json!({"jobs": [fleet.sh("c", "cp a.txt c.txt", contract)]}), 0);
        std::fs::remove_file(fleet.home.join("more.json")).unwrap();
        assert_eq!(job(&fleet.json(&["resume"], 0), "c")["status"], "success");
        assert_eq!(fleet.read(&plan), written);
    });
}

#[test]
fn added_jobs_are_validated_like_a_plans() {
    let fleet = Fleet::new();
    fleet.run_queue(
        [fleet.writer("a", json!({}))],
        json!({"allowedPaths": ["*.txt"]}),
        json!({}),
        0,
    );
    let one = |keys| json!({"jobs": [merged(json!({"id": "b", "prompt": "p"}), keys)]});
    for (plan, said) in [
        (one(json!({"id": "A"})), "A"),
        (one(json!({"after": ["nobody"]})), "nobody"),
        (one(json!({"after": ["b"]})), "b"),
        (one(json!({"aftr": []})), "after"),
        (one(areas(&["src/"])), "queue.allowedPaths"),
        (
            merged(one(json!({})), json!({"queue": {"allowedPaths": ["**"]}})),
            "queue",
        ),
    ] {
        assert_has(&add(&fleet, plan, 2), said);
    }
    assert_eq!(fleet.json(&["resume"], 0)["jobs"].as_array().unwrap().len(), 1);
}

#[test]
fn parallel_sets_the_ceiling_at_once_and_for_later_runs() {
    on_both(|fleet, keys| {
        let running = fleet.start(&[
            "run",
            &fleet.plain(["a", "b", "c"].map(|id| held(fleet, id)), keys),
            "-j",
            "1",
        ]);
        fleet.until_held("a");
        fleet.run(&["queue", "parallel", "0"], 2);
        fleet.control(&["parallel", "2"]);
        fleet.until_held("b");
        assert_eq!(fleet.row("c")["status"], "queued");
        fleet.control(&["stop"]);
        running.ends_with(3);
        for id in ["a", "b", "c"] {
            fleet.release(id);
        }
        fleet.control(&["start"]);
        assert_eq!(fleet.json(&["resume"], 0)["concurrency"]["requested"], 2);
        assert_eq!(applied(fleet), ["parallel", "stop", "start"]);
    });
}

#[test]
fn pause_lets_running_jobs_finish_and_only_start_clears_it() {
    on_both(|fleet, keys| {
        let plan = fleet.plain([held(fleet, "a"), fleet.writer("b", json!({}))], keys);
        let running = fleet.start(&["run", &plan, "-j", "1"]);
        fleet.until_held("a");
        fleet.control(&["pause"]);
        fleet.release("a");
        running.ends_with(3);
        fleet.control(&["next", "b"]);
        let status = fleet.json(&["resume"], 3);
        assert_eq!(
            [&status["status"], &status["reason"], &job(&status, "a")["status"]],
            ["paused", "user", "success"]
        );
        assert_eq!(fleet.starts(), ["a"]);
        fleet.control(&["start"]);
        fleet.run(&["resume"], 0);
    });
}

#[test]
fn stop_ends_running_jobs_and_only_start_clears_it() {
    on_both(|fleet, keys| {
        let running = fleet.start(&["run", &fleet.plain([held(fleet, "a")], keys)]);
        fleet.until_held("a");
        fleet.control(&["stop"]);
        running.ends_with(3);
        assert!(!fleet.processes().values().any(|command| command.ends_with("hold a")));
        fleet.control(&["pause"]);
        fleet.control(&["retry"]);
        assert_eq!(fleet.json(&["resume"], 3)["status"], "stopped");
        assert_eq!(fleet.read(fleet.worktree("a").join("a.txt")), "1\n");
        fleet.release("a");
        fleet.control(&["start"]);
        fleet.run(&["resume"], 0);
    });
}

#[test]
fn start_before_a_pause_has_drained_lets_the_same_run_go_on() {
    let fleet = Fleet::new();
    let plan = fleet.queued(
        [held(&fleet, "a"), fleet.writer("b", json!({"after": ["a"]}))],
        json!({}),
        json!({}),
    );
    let running = fleet.start(&["run", &plan]);
    fleet.until_held("a");
    fleet.control(&["pause"]);
    fleet.control(&["start"]);
    fleet.release("a");
    running.ends_with(0);
    assert_eq!(fleet.landed(), ["a", "b"]);
}

#[test]
fn a_pause_leaves_an_ended_batch_ended_and_its_event_says_so() {
    let fleet = Fleet::new();
    fleet.run(&["run", &fleet.plain([fleet.writer("a", json!({}))], json!({}))], 0);
    fleet.control(&["pause"]);
    assert_eq!(fleet.json(&["resume"], 0)["status"], "success");
    assert_has(
        text(&fleet.events("control_applied")[0]["message"]),
        "the batch has ended",
    );
}

#[test]
fn a_worker_cannot_control_its_batch() {
    let fleet = Fleet::new();
    let binary = env!("CARGO_BIN_EXE_pi-actors");
    let script =
        format!(r#"for c in 'queue stop' clean; do '{binary}' -C "$PI_JOB_PROJECT_DIR" $c; echo $? >> a.txt; done"#);
    fleet.run_queue([fleet.sh("a", &script, json!({}))], json!({}), json!({}), 0);
    assert_eq!(fleet.on_branch("a.txt"), "2\n2");
}
