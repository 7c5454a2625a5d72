//! Retries, fix rounds and reruns.

use serde_json::{Value, json};

use crate::{
    shortcuts::{in_turn, shell_job},
    support::*,
};

/// pi does not retry this one itself.
fn overloaded() -> Reply {
    http_error(529, "")
}

#[test]
fn a_retry_continues_the_pi_session_with_a_note_of_what_went_wrong() {
    let project = Project::new();
    let row = project.run_one(
        [bash("echo earlier-$((6*7))"), overloaded(), done()],
        json!({}),
        json!({}),
        0,
    );
    assert_eq!((&row["attempts"], &row["usage"]["tokens"]), (&json!(2), &json!(200)));
    has(project.last_told("a"), "earlier-42");
    has(project.last_told("a"), "broke off: 529");
}

#[test]
fn only_what_may_pass_is_retried_and_only_up_to_max_attempts() {
    let project = Project::new();
    project.file("agent/settings.json", r#"{"retry": {"enabled": false}}"#);
    let exits = format!("[ -z \"$PI_JOB_ID\" ] || exit 7; exec {STAND_IN:?}");
    let jobs = [
        project.job("down", [overloaded()], json!({})),
        project.job("cut", [Reply { cut: true, ..done() }, done()], json!({})),
        project.job("key", [http_error(401, "Bad key")], json!({})),
        json!({"id": "launch", "prompt": "x", "worker": {"command": ["sh", "-c", exits]}}),
        project.job("dies", [bash("kill -9 $PPID"), done()], json!({})),
    ];
    let status = project.batch(jobs, in_turn(), 1);
    outcomes(
        &status,
        &[
            ("down", "provider_transient", 2),
            ("cut", "success", 2),
            ("key", "provider_permanent", 1),
        ],
    );
    outcomes(&status, &[("launch", "launch_error", 2), ("dies", "success", 2)]);
    assert_eq!(
        ["down", "key"].map(|id| job(&status, id)["retryable"].clone()),
        [true, false]
    );
}

#[test]
fn retry_on_narrows_what_is_retried() {
    let keys = json!({"retry": {"retryOn": ["launch_error"]}});
    assert_eq!(
        Project::new().run_one([overloaded(), done()], json!({}), keys, 1)["attempts"],
        1
    );
}

#[test]
fn a_job_gives_up_its_slot_while_it_backs_off() {
    let project = Project::new();
    let jobs = [
        project.job("a", [overloaded()], json!({})),
        shell_job("b", "", json!({})),
    ];
    let backoff = json!({"initial": 3_600_000, "max": 3_600_000});
    let _run = project.start_batch(jobs, json!({"concurrency": 1, "retry": {"backoffMs": backoff}}));
    project.until_job("b", "status", "success");
    outcomes(&project.status(), &[("a", "queued", 1)]);
}

#[test]
fn a_fix_round_gives_the_same_session_the_bounded_output_of_the_failed_check() {
    let project = Project::new();
    let check =
        || accepting(json!({"commands": ["test -e $PI_JOB_ID || { seq 200000; echo cause-$((6*7)); false; }"]}));
    let jobs = [
        project.job("mends", [say("First try."), write("mends", "x"), done()], check()),
        shell_job("cannot", "", check()),
    ];
    let status = project.batch(
        jobs,
        merged(in_turn(), json!({"retry": {"fixRounds": 1, "maxAttempts": 1}})),
        1,
    );
    outcomes(&status, &[("mends", "success", 2), ("cannot", "acceptance_failed", 2)]);
    let told = project.last_told("mends");
    has(&told, "First try.");
    has(&told, "cause-42");
    assert!(told.len() < 50_000, "{} bytes", told.len());
}

#[test]
fn a_rerun_takes_the_failures_and_keeps_the_successes_as_inputs() {
    let project = Project::new();
    let jobs = [
        project.job("good", [report("completed", "Found the answer.")], json!({})),
        shell_job(
            "bad",
            "report completed 'It is mended.'",
            json!({"after": ["good"], "acceptance": {"commands": ["test -e mended"]}}),
        ),
        project.job("down", [overloaded(), done()], json!({})),
    ];
    let first = project.batch(jobs, merged(in_turn(), json!({"retry": {"maxAttempts": 1}})), 1);
    let printed = |filter: &[&str]| project.json(&[&["rerun", "--print"], filter].concat(), 0);
    assert_eq!(column(&printed(&["failed"])["jobs"], "id"), ["bad", "down"]);
    assert_eq!(column(&printed(&["provider-transient"])["jobs"], "id"), ["down"]);
    assert_eq!(column(&printed(&["selected", "good"])["jobs"], "id"), ["good"]);
    has(project.refusal(&["rerun", "selected", "ghost"]), "ghost");
    let saved = project.file("again.json", printed(&["acceptance-failed"]).to_string());
    assert_eq!(project.status()["batchId"], first["batchId"]);

    project.write("mended", "");
    let parent = first["batchId"].as_str().unwrap();
    for arguments in [&["run", &saved][..], &["rerun", "acceptance-failed", "--batch", parent]] {
        let again: Value = project.json(arguments, 0);
        assert_eq!(
            (column(&again["jobs"], "id"), &again["parentBatchId"]),
            (vec!["bad"], &first["batchId"])
        );
        has(
            project.read(artifact(&again, "attempts/bad/attempt-1/inputs.json")),
            "Found the answer.",
        );
    }
    assert_eq!(project.provider.calls_to("good").len(), 1);
}

#[test]
fn a_rerun_keeps_what_protect_gave() {
    let project = Project::new();
    project.commit("kept", "x");
    let plan = project.plan(
        [json!({"prompt": "x", "acceptance": {"commands": ["false"]}})],
        on_stand_in(),
    );
    project.run(&["run", &plan, "--protect", "kept"], 1);
    let again = project.json(&["rerun", "failed", "--dry-run"], 0);
    assert_eq!(
        again["settings"]["acceptanceDefaults"]["protectedPaths"],
        json!(["kept"])
    );
    assert_eq!(again["jobs"][0]["acceptance"]["protectedPaths"], json!(["kept"]));
}

#[test]
fn backoff_grows_by_its_multiplier() {
    let project = Project::new();
    let command = format!("[ -z \"$PI_JOB_ID\" ] && exec {STAND_IN:?}");
    let retry = json!({"maxAttempts": 3, "backoffMs": {"initial": 200, "multiplier": 4, "jitter": false}});
    let keys = json!({"worker": {"command": ["sh", "-c", command]}, "retry": retry});
    let status = project.batch([json!({"prompt": "x"})], keys, 1);
    let [ends, starts] = ["attempt_finished", "attempt_started"].map(|kind| events_of(&status, kind));
    let at = |event: &Value| {
        event["at"]
            .as_str()
            .unwrap()
            .parse::<jiff::Timestamp>()
            .unwrap()
            .as_millisecond()
    };
    let waits = [0, 1].map(|index| at(&starts[index + 1]) - at(&ends[index]));
    assert!(waits[0] >= 195 && waits[1] >= 795, "{waits:?}");
}

#[test]
fn a_context_overflow_is_permanent() {
    let overflow = http_error(
        400,
        "This model's maximum context length is 128000 tokens. Reduce the length.",
    );
    let row = Project::new().run_one([overflow], json!({}), json!({}), 1);
    assert_eq!(
        (&row["failureKind"], &row["attempts"]),
        (&json!("provider_permanent"), &json!(1))
    );
}
