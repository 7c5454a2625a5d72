//! From a plan file to jobs, and the refusal of bad ones.

use std::fs;

use serde_json::{Value, json};

use crate::{shortcuts::in_turn, support::*};

const TOML: &str = "promptTemplate = \"Écris {{n}}\"\nmatrix = [{ id = \"a\", vars = { n = 7 } }]\n";
const JSON: &str = "{\"promptTemplate\": \"Écris {{n}}\",\n\"matrix\": [{\"id\": \"a\", \"vars\": {\"n\": 7}}]}\n";
const YAML: &str = "promptTemplate: \"Écris {{n}}\"\nmatrix:\n  - id: a\n    vars: {n: 7}\n";

#[track_caller]
fn expand(project: &Project, plan: Value) -> Value {
    project.json(&["run", &project.file("plan.json", plan.to_string()), "--dry-run"], 0)
}

#[test]
fn every_format_is_read_with_a_bom_crlf_or_utf16_and_a_dry_run_starts_nothing() {
    let project = Project::new();
    for (name, text) in [("plan.toml", TOML), ("plan.json", JSON), ("plan.yaml", YAML)] {
        let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
        let [little, big] =
            [u16::to_le_bytes, u16::to_be_bytes].map(|to| windows.encode_utf16().flat_map(to).collect());
        for bytes in [text.into(), windows.into_bytes(), little, big] {
            let plan = project.json(&["run", &project.file(name, bytes), "--dry-run"], 0);
            assert_eq!(column(&plan["jobs"], "prompt"), ["Écris 7"], "{name}");
        }
    }
    has(
        project.run(&["run", &project.file("plan.yml", YAML), "--dry-run"], 0).0,
        "Écris 7",
    );
    assert!(!project.dir.join(".pi").exists());
}

#[test]
fn a_dash_reads_json_from_stdin() {
    let project = Project::new();
    let stdin = fs::File::open(project.file("piped", JSON)).unwrap();
    let output = project
        .command(&["run", "-", "--dry-run"])
        .stdin(stdin)
        .output()
        .unwrap();
    has(String::from_utf8_lossy(&output.stdout), "Écris 7");
}

#[test]
fn an_error_names_the_file_and_the_line_in_every_format() {
    let project = Project::new();
    for (name, text, part) in [
        ("key.toml", "[[jobs]]\nprompt = 'x'\nacceptence = {}\n", "`acceptance`"),
        (
            "key.json",
            "{\"jobs\": [{\n\"prompt\": \"x\",\n\"acceptence\": {}\n}]}",
            "`acceptance`",
        ),
        ("key.yaml", "jobs:\n  - prompt: x\n    acceptence: {}\n", "`acceptance`"),
        (
            "after.toml",
            "[[jobs]]\r\nprompt = 'x'\r\nafter = ['ghost']\r\n",
            "ghost",
        ),
        (
            "after.json",
            "{\"jobs\": [{\n\"prompt\": \"x\",\n\"after\": [\"ghost\"]\n}]}",
            "ghost",
        ),
        ("after.yaml", "jobs:\n  - prompt: x\n    after: [ghost]\n", "ghost"),
        (
            "limit.toml",
            "jobs = [{ prompt = 'x' }]\n[limits]\ntimeout = 'soon'\n",
            "soon",
        ),
        (
            "limit.yaml",
            "jobs: [{prompt: x}]\nlimits:\n  timout: 5s\n",
            "`timeout`",
        ),
        ("syntax.toml", "[[jobs]]\nprompt = 'x'\nid = = 1\n", ""),
        ("syntax.json", "{\"jobs\": [{\n\"prompt\": \"x\"\n\"id\": 1}]}", ""),
        ("syntax.yaml", "jobs:\n  - prompt: x\n    id: a: b\n", ""),
    ] {
        let message = project.refusal(&["run", &project.file(name, text)]);
        has(&message, &format!("{name}:3"));
        has(&message, part);
    }
}

#[test]
fn a_bad_plan_is_refused_before_anything_starts() {
    let project = Project::new();
    let one = |key: &str, value: Value| json!({"jobs": [{"prompt": "x", key: value}]});
    let after = |id, other| json!({"id": id, "prompt": "x", "after": [other]});
    for (plan, part) in [
        (json!({}), "no jobs"),
        (json!({"jobs": [after("a", "b"), after("b", "a")]}), "cycle"),
        (
            json!({"jobs": [{"id": "twin", "prompt": "x"}, {"id": "TWIN", "prompt": "x"}]}),
            "TWIN",
        ),
        (
            json!({"promptTemplate": "{{fiel}}", "matrix": [{"id": "a", "vars": {"file": "f"}}]}),
            "`file`",
        ),
        (
            json!({"promptTemplate": "x", "matrix": [{"id": "a", "after": ["b"]}]}),
            "after",
        ),
        (json!({"promptTemplate": "x", "each": ["*.nothing"]}), "*.nothing"),
        (json!({"concurrency": 0, "jobs": [{"prompt": "x"}]}), "concurrency"),
        (one("id", json!("a..b")), "a..b"),
        (one("id", json!("-a")), "-a"),
        (one("id", json!("a".repeat(81))), "80"),
        (one("cwd", json!("nowhere")), "nowhere"),
        (one("prompt", json!(" ")), "prompt"),
        (one("acceptance", json!({"requiredOutputRegex": ["(open"]})), "(open"),
        (one("acceptance", json!({"allowedWritePaths": []})), "readOnly"),
        (
            one("acceptance", json!({"reportSchema": {"type": "thing"}})),
            "reportSchema",
        ),
    ] {
        has(
            project.refusal(&["run", &project.file("plan.json", plan.to_string())]),
            part,
        );
    }
    has(project.refusal(&["run", "absent.toml"]), "absent.toml");
    assert_eq!(project.json(&["status"], 2)["error"]["code"], "not_found");
}

#[test]
fn a_size_limit_is_refused_by_name() {
    let project = Project::new();
    let refusal = |plan: Value| project.refusal(&["run", &project.file("plan.json", plan.to_string())]);
    let rows = |count| (0..count).map(|id| json!({"id": format!("r{id}")})).collect::<Vec<_>>();
    has(
        refusal(json!({"jobs": [{"prompt": "x".repeat((4 << 20) + 1)}]})),
        "4.0 MiB",
    );
    has(
        refusal(json!({"promptTemplate": "x", "matrix": rows(100_001)})),
        "100,000",
    );
    has(
        refusal(json!({"promptTemplate": "x".repeat(1 << 20), "matrix": rows(513)})),
        "512.0 MiB",
    );
    let huge = project.file("huge.toml", vec![b'\n'; (64 << 20) + 1]);
    has(project.refusal(&["run", &huge]), "64.0 MiB");
}

#[test]
fn templates_follow_every_rule() {
    let project = Project::new();
    project.write("sub/file", "");
    project.write(
        "rows.json",
        r#"[{"id": "a", "vars": {"files": ["x", "y"], "raw": "{{id}}", "dir": "sub"}}]"#,
    );
    let plan = json!({
        "batchName": "docs", "matrix": "rows.json", "cwdTemplate": "{{dir}}", "metadataTemplate": {"of": "{{id}}"},
        "promptTemplate": "{{ id }} {{batchName}} {{files}} \\{{id}} {{raw}}",
        "acceptanceTemplate": {"allowedWritePaths": ["{{files}}", "{{id}}.md"]},
        "jobs": [{"prompt": "{{id}} stays"}],
    });
    let jobs = &expand(&project, plan)["jobs"];
    assert_eq!(column(jobs, "prompt"), ["a docs x\ny {{id}} {{id}}", "{{id}} stays"]);
    assert_eq!(jobs[0]["acceptance"]["allowedWritePaths"], json!(["x", "y", "a.md"]));
    assert_eq!(
        (&jobs[0]["name"], &jobs[0]["metadata"]),
        (&json!("docs a"), &json!({"of": "a"}))
    );
    assert_eq!(jobs[0]["cwd"], json!(project.dir.join("sub")));
}

#[test]
fn a_value_is_never_shell_syntax_or_a_regex() {
    let project = Project::new();
    let value = "it's \"a\" $(touch oops) `touch oops`; * \\ (";
    project.write("note", value);
    project.write("other", "abc");
    let contract = json!({
        "commands": ["printf %s {{v}} >~/notes/bare", "printf %s '{{v}}' >~/notes/single", "printf %s \"{{v}}\" >~/notes/double", "test ! -e oops"],
        "requiredPaths": [{"path": "note", "requiredRegex": ["^{{v}}$"]},
            {"path": "other", "requiredRegex": ["{{dots}}"], "forbiddenRegex": ["^{{dots}}"]}],
    });
    let plan = json!({"promptTemplate": "stand-in: report", "matrix": [{"id": "a", "vars": {"v": value, "dots": "a.c"}}],
        "acceptanceTemplate": contract, "worker": {"command": [STAND_IN]}});
    project.batch([], plan, 0);
    assert_eq!(
        ["bare", "single", "double"].map(|file| project.read(project.notes.join(file))),
        [value; 3]
    );
}

#[test]
fn each_obeys_gitignore_and_keeps_its_ids_when_files_are_added() {
    let project = Project::new();
    for file in ["src/b c.rs", "src/deep/b.rs", "src/made.rs"] {
        project.write(file, "");
    }
    project.write(".gitignore", "made.rs\n");
    let plan = json!({"each": ["src/**/*.rs"], "promptTemplate": "{{path}}|{{dir}}|{{stem}}"});
    let before = expand(&project, plan.clone());
    assert_eq!(
        column(&before["jobs"], "prompt"),
        ["src/b c.rs|src|b c", "src/deep/b.rs|src/deep|b"]
    );
    project.write("src/a.rs", "");
    assert_eq!(
        column(&expand(&project, plan)["jobs"], "id")[1..],
        column(&before["jobs"], "id")
    );
}

#[test]
fn a_prompt_with_each_and_check_needs_no_plan_file() {
    let project = Project::new();
    project.write("empty.txt", "");
    project.write("full.txt", "text");
    project
        .provider
        .in_order("any", vec![report("completed", "No change is needed.")]);
    let status = project.json(
        &[
            "run",
            "--prompt",
            "<<any>> {{path}}",
            "-j",
            "1",
            "--each",
            "*.txt",
            "--check",
            "test -s {{path}}",
        ],
        1,
    );
    assert_eq!(column(&status["jobs"], "failureKind"), ["acceptance_failed", "none"]);
}

#[test]
fn checks_that_only_fail_good_work_are_warned_about() {
    let contract = json!({"requiredOutputRegex": ["JOB_STATUS: ok"], "requiredPaths": ["worker.md"]});
    let plan = expand(
        &Project::new(),
        json!({"jobs": [{"prompt": "x", "acceptance": contract}]}),
    );
    has(&plan["warnings"], "JOB_STATUS");
    has(&plan["warnings"], "worker.md");
}

#[test]
fn a_dependent_is_handed_the_data_of_its_prerequisites() {
    let project = Project::new();
    let audit = |id, bugs| {
        let found = json!({"status": "completed", "summary": "Audited.", "data": {"bugs": bugs}});
        project.job(id, [tool("job_report", found)], json!({}))
    };
    let sum = project.job(
        "audit-sum",
        [bash("cp \"$PI_JOB_INPUTS\" inputs"), done()],
        json!({"after": ["audit-*"]}),
    );
    let status = project.batch([sum, audit("audit-a", 2), audit("audit-b", 3)], in_turn(), 0);
    assert_eq!(column(&status["jobs"], "id"), ["audit-sum", "audit-a", "audit-b"]);
    assert_eq!(job(&status, "audit-b")["data"], json!({"bugs": 3}));
    let inputs: Value = serde_json::from_str(&project.read("inputs")).unwrap();
    assert_eq!(column(&inputs["jobs"], "status"), ["success"; 2]);
    has(&inputs["jobs"][0], r#"{"bugs":2}"#);
    has(project.provider.calls_to("audit-sum")[0].transcript(), "inputs.json");
}

#[test]
fn a_failure_fails_its_dependents_unless_they_only_wait_for_it_to_finish() {
    let jobs = [
        json!({"id": "a", "prompt": "x", "acceptance": {"commands": ["false"]}}),
        json!({"id": "b", "prompt": "x", "after": ["a"]}),
        json!({"id": "c", "prompt": "x", "after": ["b"]}),
        json!({"id": "d", "prompt": "x", "after": ["a"], "afterMode": "finished"}),
    ];
    let status = Project::new().batch(jobs, on_stand_in(), 1);
    outcomes(
        &status,
        &[
            ("b", "dependency_failed", 0),
            ("c", "dependency_failed", 0),
            ("d", "success", 1),
        ],
    );
}

#[test]
fn with_no_concurrency_every_job_runs_at_once() {
    let project = Project::new();
    let _run = project.start_batch(
        (0..40).map(|id| waiting(&format!("j{id}"))).collect::<Vec<_>>(),
        on_stand_in(),
    );
    project.until_job("j39", "activity", "waiting for the model");
    assert_eq!(column(&project.status()["jobs"], "status"), ["running"; 40]);
}

#[test]
fn jobs_start_in_plan_order_within_the_concurrency_and_max_workers() {
    let project = Project::new();
    let plan = project.plan(
        ["d", "c", "b", "a"].map(|id| json!({"id": id, "prompt": "x"})),
        on_stand_in(),
    );
    let status = project.json(&["run", &plan, "-j", "2"], 0);
    assert_eq!(
        column(&events_of(&status, "attempt_started").into(), "jobId"),
        ["d", "c", "b", "a"]
    );
    assert_eq!(most_at_once(&status), 2);
    let status = project.json(&["run", &plan, "-j", "3", "--set", "maxWorkers=1"], 0);
    assert_eq!(status["concurrency"], json!({"requested": 3, "effective": 1}));
    assert_eq!(most_at_once(&status), 1);
}
