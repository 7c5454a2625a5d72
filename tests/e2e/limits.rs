//! Reports and plans that are very large or very deep.

use serde_json::{Value, json};

use crate::support::*;

fn nested(levels: usize) -> Value {
    (1..levels).fold(json!({}), |inside, _| json!({"not": inside}))
}

#[test]
fn the_model_is_told_the_depth_limit_and_the_deepest_report_reaches_every_reader() {
    let project = Project::new();
    let reporting = |data| {
        tool(
            "job_report",
            json!({"status": "completed", "summary": "Done.", "data": data}),
        )
    };
    let first = project.job(
        "a",
        [reporting(nested(64)), reporting(nested(63))],
        json!({"metadata": nested(64)}),
    );
    let second = project.job(
        "b",
        [bash("cp \"$PI_JOB_INPUTS\" inputs.json"), done()],
        json!({"after": ["a"]}),
    );
    project.batch([first, second], json!({}), 0);
    has(project.last_told("a"), "limit of 64");
    assert_eq!(job(&project.status(), "a")["data"], nested(63));
    assert_eq!(
        serde_json::from_str::<Value>(&project.read("inputs.json")).unwrap()["jobs"][0]["data"],
        nested(63)
    );
    has(project.run(&["show", "a"], 0).0, r#"data: {"not":{"not":"#);
}

#[test]
fn a_report_file_that_is_too_deep_fails_its_job_and_leaves_the_store_readable() {
    let project = Project::new();
    project.write(
        "deep.json",
        json!({"status": "completed", "summary": "Done.", "data": nested(126)}).to_string(),
    );
    project.run_one(
        [bash("cp deep.json \"$PI_JOB_REPORT_PATH\""), done()],
        json!({}),
        json!({}),
        1,
    );
    has(&project.status()["jobs"][0]["reason"], "limit of 64");
}

#[test]
fn a_plan_with_a_value_that_is_too_deep_is_refused() {
    let project = Project::new();
    let deep = nested(65);
    for plan in [
        json!({"jobs": [{"prompt": "x", "metadata": deep}]}),
        json!({"jobs": [{"prompt": "x", "acceptance": {"reportSchema": deep}}]}),
        json!({"jobs": [{"prompt": "x"}], "acceptanceDefaults": {"reportSchema": deep}}),
        json!({"promptTemplate": "x", "matrix": [{}], "metadataTemplate": deep}),
        json!({"promptTemplate": "x", "matrix": [{}], "acceptanceTemplate": {"reportSchema": deep}}),
    ] {
        has(
            project.refusal(&["run", &project.file("plan.json", plan.to_string()), "--dry-run"]),
            "limit of 64",
        );
    }
}

#[test]
fn too_many_rows_are_refused_before_the_rest_is_read() {
    let project = Project::new();
    // No list is closed, so a parser that came to the end would speak of that.
    let rows = "{},".repeat(400_000);
    project.write("rows.json", format!("[{rows}"));
    for (name, text) in [
        ("inline.json", format!(r#"{{"matrix": [{rows}"#)),
        ("file.json", r#"{"matrix": "rows.json"}"#.into()),
        (
            "jobs.json",
            format!(r#"{{"jobs": [{}"#, r#"{"prompt": "x"},"#.repeat(100_001)),
        ),
        ("inline.toml", format!("matrix = [{rows}")),
        ("tables.toml", "[[matrix]]\n".repeat(400_000) + "["),
        ("block.yaml", format!("matrix:\n{}- [", "- {}\n".repeat(101_000))),
    ] {
        has(
            project.refusal(&["run", &project.file(name, text), "--dry-run"]),
            "100,000 jobs",
        );
    }
}

#[test]
fn templates_that_multiply_past_a_limit_are_refused_before_they_are_filled() {
    let project = Project::new();
    let row = json!([{"vars": {"v": vec!["x"; 50_000]}}]);
    let many = vec!["{{v}}"; 50_000];
    let each_by_each = json!({"requiredPaths": [{"path": "{{v}}", "requiredRegex": ["{{v}}"]}]});
    for (more, limit) in [
        (json!({"matrix": row, "metadataTemplate": many}), "4.0 MiB"),
        (
            json!({"matrix": row, "acceptanceTemplate": {"forbiddenPaths": many}}),
            "4.0 MiB",
        ),
        (json!({"matrix": row, "acceptanceTemplate": each_by_each}), "4.0 MiB"),
        (
            json!({"matrix": vec![json!({}); 10_000], "metadataTemplate": vec![0; 50_000]}),
            "512.0 MiB",
        ),
    ] {
        let plan = merged(json!({"promptTemplate": "x"}), more).to_string();
        has(
            project.refusal(&["run", &project.file("plan.json", plan), "--dry-run"]),
            limit,
        );
    }
}
