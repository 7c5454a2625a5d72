//! `job`, `jobs` and `jobs_plan`.

use serde_json::json;

use crate::{pi::Pi, support::*};

/// A project in which the jobs with these ids are these shell scripts, and start no pi.
fn with_shell_jobs(scripts: &[(&str, &str)]) -> Project {
    let mut project = Project::new();
    let command = json!(["sh", SCRIPT_WORKER]);
    project
        .env
        .insert("PI_ACTORS__WORKER__COMMAND".into(), command.to_string().into());
    for (id, script) in scripts {
        project.sh(id, script, json!({}));
    }
    project
}

#[test]
fn a_job_runs_on_the_roots_model_streams_its_activity_and_returns_its_artifacts() {
    let project = Project::new();
    project.write("pi-actors.toml", "");
    project.provider.in_order(
        "a",
        vec![
            bash(&gate("a")),
            write("a.txt", "x"),
            report("completed", "Wrote \u{1b}[2J it."),
        ],
    );
    let mut pi = Pi::start(&project);
    pi.begin(
        "job",
        json!({"name": "one", "prompt": cue("a"), "acceptance": {"requiredPaths": ["a.txt"]}}),
    );
    pi.next(&["tool_execution_update", "running: bash"]);
    project.open("a");
    let (text, details) = pi.result();
    has(&text, "(one) success (checked): Wrote");
    lacks(&text, "\u{1b}");
    has(&text, artifact(&details, "summary.md").to_str().unwrap());
    assert_eq!(project.row("t001")["model"], "scripted/worker");
    lacks(&project.provider.calls_to("a")[0].body["tools"], "jobs_plan");
    pi.quit();
    project.until_nothing_runs();
}

#[test]
fn a_matrix_reports_failures_first_with_its_synthesis_and_can_be_run_again() {
    let project = with_shell_jobs(&[("a", "echo x > a.txt"), ("b", "true")]);
    let mut pi = Pi::start(&project);
    let plan = json!({
        "matrix": [{"id": "a"}, {"id": "b"}], "promptTemplate": "Write {{id}}.txt.", "synthesis": {"instructions": "Compare."},
        "acceptanceTemplate": {"requiredPaths": [{"path": "{{id}}.txt", "minBytes": 1}]},
    });
    let (text, first) = pi.call("jobs_plan", plan);
    has(text.lines().nth(1).unwrap(), "b error acceptance_failed");
    has(&text, "Synthesis (parent): Compare.");

    project.file("notes/jobs/b.sh", "echo x > b.txt");
    pi.type_in(&format!("/jobs-ui rerun failed {}", first["batchId"].as_str().unwrap()));
    let draft = pi.next(&["set_editor_text"]);
    let arguments = serde_json::from_str(draft["text"].as_str().unwrap().lines().last().unwrap()).unwrap();
    assert_eq!(pi.call("jobs", arguments).1["counts"], json!({"success": 1}));
    assert_eq!(project.status()["parentBatchId"], first["batchId"]);
}

#[test]
fn a_refusal_reaches_the_model_and_starts_nothing() {
    let project = Project::new();
    let mut pi = Pi::start(&project);
    has(
        pi.call(
            "jobs",
            json!({"jobs": [{"prompt": "x"}], "worker": {"command": ["sh"]}}),
        )
        .0,
        "not `worker`",
    );
    has(
        pi.call(
            "jobs_plan",
            json!({"promptTemplate": "{{typo}}", "matrix": [{"id": "a"}]}),
        )
        .0,
        "typo",
    );
    has(
        pi.call("job", json!({"prompt": "Spawn 6 workers to read it all."})).0,
        "jobs_plan",
    );
    project.run(&["status"], 2);
}

#[test]
fn esc_cancels_running_and_waiting_jobs() {
    let project = Project::new();
    project.provider.in_order("a", vec![bash(&gate("a"))]);
    let mut pi = Pi::start(&project);
    pi.begin(
        "jobs",
        json!({"concurrency": 1, "jobs": [{"prompt": cue("a")}, {"prompt": cue("a")}]}),
    );
    project.until_at("a");
    pi.send(json!({"type": "abort"}));
    pi.next(&["was cancelled"]);
    outcomes(
        &project.json(&["wait"], 1),
        &[("t001", "aborted", 1), ("t002", "aborted", 0)],
    );
    assert_eq!(pi.wakes(), 0);
    pi.quit();
    project.until_nothing_runs();
}

#[test]
fn a_batch_outlives_pi_and_its_result_is_delivered_once_when_the_session_returns() {
    let script = format!("{}; report completed 'All alone.'", gate("a"));
    let project = with_shell_jobs(&[("t001", &script)]);
    let mut pi = Pi::start(&project);
    pi.begin("job", json!({"prompt": "Take your time."}));
    project.until_at("a");
    pi.quit();
    project.open("a");
    project.run(&["wait"], 0);

    let mut pi = Pi::start(&project);
    has(pi.wake(), "success (claimed: nothing checked its work): All alone.");
    pi.quit();
    let mut pi = Pi::start(&project);
    pi.call(
        "exec_command",
        json!({"cmd": gate("b"), "yield_time_ms": 0, "on_exit": "wake"}),
    );
    project.open("b");
    lacks(pi.wake(), "All alone.");
    assert_eq!(pi.wakes(), 2);
}

#[test]
fn the_chat_can_undo_a_plain_job_and_run_one_on_a_branch() {
    let project = with_shell_jobs(&[("t001", "rm -f draft; touch a")]);
    project.write("draft", "mine");
    let mut pi = Pi::start(&project);
    has(
        pi.call("job", json!({"prompt": "Tidy up."})).0,
        "which `undo` puts back: draft",
    );
    has(pi.notice("/queue undo", "Restored draft"), "Removed a");
    has(
        pi.call("job", json!({"prompt": "Tidy up.", "branch": "work"})).0,
        "lands on the branch work",
    );
    assert_eq!(project.git(&["diff", "--name-only", "main", "work"]), "a");
    assert_eq!(project.git(&["status", "--porcelain"]), "?? draft");
}
