//! The contract's clauses, and the verdict table.

use serde_json::{Value, json};

use crate::{shortcuts::in_turn, support::*};

/// Runs a job for each contract, on a stand-in that says "Done.", and asserts which contracts hold.
#[track_caller]
fn assert_holds(project: &Project, cases: &[(Value, bool)]) {
    let jobs: Vec<_> = cases
        .iter()
        .map(|(contract, _)| json!({"prompt": "stand-in: report", "acceptance": contract}))
        .collect();
    let status = project.batch(jobs, on_stand_in(), 1);
    for ((contract, holds), kind) in cases.iter().zip(column(&status["jobs"], "failureKind")) {
        assert_eq!(kind, if *holds { "none" } else { "acceptance_failed" }, "{contract}");
    }
}

#[test]
fn paths_are_checked_for_type_size_and_content() {
    let project = Project::new();
    project.write("docs/a.md", "one\ntwo\n");
    project.write("docs/b.md", "");
    let required = |entry: Value, holds| (json!({"requiredPaths": [entry]}), holds);
    let cases = [
        required(json!("docs/a.md"), true),
        required(json!("absent"), false),
        required(json!("docs"), false),
        required(json!({"path": "docs", "type": "dir"}), true),
        required(json!({"path": "docs/a.md", "type": "dir"}), false),
        required(json!({"path": "docs/a.md", "minBytes": 8}), true),
        required(json!({"path": "docs/a.md", "minBytes": 9}), false),
        required(json!({"path": "docs/a.md", "requiredRegex": ["^two$"]}), true),
        required(json!({"path": "docs/a.md", "requiredRegex": ["one", "three"]}), false),
        required(json!({"path": "docs/a.md", "forbiddenRegex": ["^two$"]}), false),
        required(json!({"path": "**/*.md", "type": "glob", "minBytes": 1}), true),
        required(json!({"path": "*.md", "type": "glob"}), false),
        (json!({"forbiddenPaths": ["absent"]}), true),
        (json!({"forbiddenPaths": ["docs/b.md"]}), false),
    ];
    assert_holds(&project, &cases);
}

#[test]
fn output_commands_and_changes_are_checked() {
    let cases = [
        (json!({"requiredOutputRegex": ["^Done"]}), true),
        (json!({"requiredOutputRegex": ["Finished"]}), false),
        (json!({"forbiddenOutputRegex": ["Done"]}), false),
        (json!({"minWorkerLogBytes": 1}), false),
        (json!({"requiredReportRegex": ["Done"]}), false),
        (json!({"commands": ["true", "cat"]}), true),
        (json!({"commands": ["true", "exit 3"]}), false),
        (json!({"readOnly": true}), true),
        (json!({"requireChanges": true}), false),
    ];
    assert_holds(&Project::new(), &cases);
}

#[test]
fn a_contract_starts_from_the_folder_of_its_job_and_audit_only_just_warns() {
    let project = Project::new();
    project.write("sub/here", "");
    let jobs = [
        json!({"id": "a", "prompt": "stand-in: report", "cwd": "sub", "acceptance": {"requiredPaths": ["here"], "commands": ["ls here"]}}),
        json!({"id": "b", "prompt": "x", "acceptance": {"requiredPaths": ["absent"], "auditOnly": true}}),
    ];
    has(&job(&project.batch(jobs, on_stand_in(), 0), "b")["warnings"], "absent");
}

#[test]
fn a_report_is_checked_for_its_words_deliverables_and_data() {
    let project = Project::new();
    project.write("full", "text");
    project.write("empty", "");
    let reporting = |key: &str, value| {
        tool(
            "job_report",
            json!({"status": "completed", "summary": "Made it.", key: value}),
        )
    };
    let delivering = |path| {
        reporting(
            "deliverables",
            json!([{"path": path, "kind": "file", "description": "A file"}]),
        )
    };
    let schema = json!({"type": "object", "required": ["bugs"], "properties": {"bugs": {"type": "integer"}}});
    let notes = bash("echo noted >\"$(dirname \"$PI_JOB_REPORT_PATH\")/worker.md\"");
    let whole = json!({"requireDeliverablesEvidence": true, "requiredReportRegex": ["A file"],
        "minWorkerLogBytes": 6, "requiredOutputRegex": ["^noted$"]});
    let mended = [
        reporting("data", json!({"bugs": "many"})),
        reporting("data", json!({"bugs": 2})),
    ];
    let jobs = [
        project.job("whole", [notes, delivering("full")], accepting(whole)),
        project.job(
            "hollow",
            [delivering("empty")],
            accepting(json!({"requireDeliverablesEvidence": true})),
        ),
        project.job(
            "words",
            [report("completed", "A TODO is left.")],
            accepting(json!({"forbiddenReportRegex": ["TODO"]})),
        ),
        project.job("data", mended, accepting(json!({"reportSchema": schema}))),
    ];
    let status = project.batch(jobs, in_turn(), 1);
    outcomes(
        &status,
        &[
            ("whole", "success", 1),
            ("hollow", "acceptance_failed", 1),
            ("words", "acceptance_failed", 1),
        ],
    );
    assert_eq!(job(&status, "data")["data"], json!({"bugs": 2}));
    has(&project.provider.calls_to("data")[0].body["tools"], "bugs");
}

#[test]
fn a_claim_proves_nothing_and_neither_does_an_error_in_prose() {
    let project = Project::new();
    let page = |path| accepting(json!({"requiredPaths": [path]}));
    let jobs = [
        project.job("boasts", [report("completed", "JOB_STATUS: success")], page("absent")),
        project.job(
            "partial",
            [write("half", "x"), report("partial", "Half.")],
            page("half"),
        ),
        project.job(
            "prose",
            [
                bash("echo 429 insufficient_quota; exit 1"),
                say("Error: 503 overloaded."),
            ],
            json!({}),
        ),
        project.job("silent", [write("made", "x"), say("")], page("made")),
    ];
    let expected = [
        ("boasts", "acceptance_failed", 1),
        ("partial", "worker_incomplete", 1),
        ("prose", "success", 1),
        ("silent", "success", 1),
    ];
    outcomes(&project.batch(jobs, in_turn(), 1), &expected);
}

#[test]
fn a_report_file_counts_unless_it_is_malformed() {
    let project = Project::new();
    let filing = |text: &str| bash(&format!("echo '{text}' >\"$PI_JOB_REPORT_PATH\""));
    let valid = filing(r#"{"status": "completed", "summary": "From a file."}"#);
    let jobs = [
        project.job("valid", [valid, http_error(401, "Bad key")], json!({})),
        project.job("malformed", [filing("{oops"), done()], json!({})),
    ];
    let status = project.batch(jobs, in_turn(), 1);
    outcomes(&status, &[("valid", "success", 1), ("malformed", "protocol_error", 1)]);
    assert_eq!(job(&status, "valid")["summary"], "From a file.");
}

#[test]
fn a_last_turn_that_is_empty_thinking_only_or_cut_off_is_incomplete() {
    let project = Project::new();
    let jobs = [
        project.job("empty", [say("")], json!({})),
        project.job(
            "thinking",
            [Reply {
                thinking: "Hmm.".into(),
                ..say("")
            }],
            json!({}),
        ),
        project.job(
            "cut",
            [Reply {
                finish_reason: Some("length"),
                ..say("I was about to")
            }],
            json!({}),
        ),
    ];
    let status = project.batch(jobs, merged(in_turn(), json!({"retry": {"maxAttempts": 1}})), 1);
    assert_eq!(column(&status["jobs"], "failureKind"), ["worker_incomplete"; 3]);
}
