//! From a list to a table: rows, a pilot, work that is done already, and results.

use serde_json::{Value, json};

use crate::{
    shortcuts::{in_turn, shell_job},
    support::*,
};

fn table(project: &Project, more: &[&str]) -> Vec<Vec<String>> {
    let text = project.run(&[&["results"], more].concat(), 0).0;
    let mut reader = csv::ReaderBuilder::new();
    let rows = reader
        .has_headers(false)
        .from_reader(text.strip_prefix('\u{feff}').unwrap().as_bytes())
        .into_records();
    rows.map(|row| row.unwrap().iter().map(str::to_owned).collect())
        .collect()
}

#[test]
fn a_spreadsheet_goes_in_and_comes_out_with_its_columns_in_order() {
    let project = Project::new();
    project
        .provider
        .in_order("any", vec![report_of(json!({"risk": -2, "why": "=1+1"}))]);
    project.write(
        "rows.csv",
        "\u{feff}id;zip;Firm name;status\r\none;007;\"Müller; Söhne\";new\r\n;;;\r\n",
    );
    project.write("schema.json", r#"{"type": "object", "required": ["risk"]}"#);
    project.run(
        &[
            "run",
            "--rows",
            "rows.csv",
            "--schema",
            "schema.json",
            "--prompt",
            "<<any>> {{zip}}|{{Firm name}}",
        ],
        0,
    );
    has(project.last_told("any"), "007|Müller; Söhne");
    let rows = table(&project, &[]);
    assert_eq!(
        rows[0],
        [
            "id",
            "zip",
            "Firm name",
            "vars.status",
            "status",
            "proof",
            "cost",
            "summary",
            "data.risk",
            "data.why"
        ]
    );
    assert_eq!(
        rows[1],
        [
            "one",
            "007",
            "Müller; Söhne",
            "new",
            "success",
            "checked",
            "0.001",
            "Found out.",
            "-2",
            "'=1+1"
        ]
    );
    assert_eq!(project.json(&["results"], 0)["rows"][0]["data.risk"], -2);
    let status = project.status();
    has(
        project.read(artifact(&status, "summary.md")),
        "| Job | Status | risk | why |",
    );
    has(project.read(artifact(&status, "report.html")), "<th>risk</th>");
}

#[test]
fn a_list_is_exploded_and_a_rerun_takes_its_parents_place() {
    let project = Project::new();
    let found = |lines: &[u32]| {
        report_of(json!({"n": 1, "finds": lines.iter().map(|line| json!({"line": line})).collect::<Vec<_>>()}))
    };
    let jobs = [
        project.job("a", [report("error", "No luck."), found(&[7])], json!({})),
        project.job("b", [found(&[1, 2])], json!({})),
        project.job("c", [found(&[])], json!({})),
    ];
    project.batch(jobs, in_turn(), 1);
    let lines = || {
        table(&project, &["--explode", "finds"])
            .iter()
            .map(|row| format!("{}:{}", row[0], row[6]))
            .collect::<Vec<_>>()
    };
    assert_eq!(lines(), ["id:data.finds.line", "a:", "b:1", "b:2"]);
    project.run(&["rerun", "failed"], 0);
    assert_eq!(lines()[1..], ["a:7", "b:1", "b:2"]);
    has(
        project.refusal(&["results", "--explode", "find"]),
        "did you mean `finds`",
    );
}

#[test]
fn a_bad_row_is_refused_with_its_line() {
    let project = Project::new();
    let refusal =
        |name: &str, text: &str| project.refusal(&["run", "--rows", &project.file(name, text), "--prompt", "{{a}}"]);
    has(
        refusal("a.csv", "id,a\nx,1\nx,2\n"),
        "a.csv:3: id: `x` is the id of two jobs",
    );
    has(refusal("a.tsv", "a\tb\n1\n"), "a.tsv:2");
    has(refusal("a.jsonl", "{\"a\": 1}\nnonsense\n"), "a.jsonl:2");
    has(refusal("a.xlsx", "PK"), "save its sheet as CSV");
}

#[test]
fn a_dry_run_takes_lines_and_exclusions_and_names_slips() {
    let project = Project::new();
    let prompts = |more: &[&str]| {
        column(
            &project.json(&[&["run", "--dry-run"], more].concat(), 0)["jobs"],
            "prompt",
        )
        .join(",")
    };
    assert_eq!(
        prompts(&[
            "--lines",
            &project.file("list", "one\r\n\r\n two \r\n"),
            "--prompt",
            "{{line}}"
        ]),
        "one,two"
    );
    for file in ["src/a.py", "src/__init__.py", "src/old/b.py"] {
        project.write(file, "");
    }
    let each = [
        "--each",
        "src/**/*.py",
        "--each",
        "!**/__init__.py",
        "--each",
        "!src/old/",
        "--prompt",
        "{{path}}",
    ];
    assert_eq!(prompts(&each), "src/a.py");
    let schema = project.file("schema.json", r#"{"requierd": ["a"]}"#);
    let warned = project
        .run(
            &[
                "run",
                "--dry-run",
                "--each",
                "src/*.py",
                "--prompt",
                "Fix {{path}}",
                "--schema",
                &schema,
            ],
            0,
        )
        .1;
    has(&warned, "did you mean `required`");
    has(
        project.refusal(&["run", "--each", "src/*.py", "--prompt", "Fix {path}"]),
        "write `{{path}}`",
    );
    let typo = project.plan([json!({"prompt": "x"})], json!({"queue": {"base": "mian"}}));
    has(project.refusal(&["run", &typo, "--dry-run"]), "`mian` names no commit");
}

#[test]
fn a_queue_has_no_job_for_a_file_that_is_not_committed() {
    let project = Project::new();
    project.commit("old.py", "");
    project.write("new.py", "");
    let words = [
        "run",
        "--dry-run",
        "--branch",
        "work",
        "--each",
        "*.py",
        "--prompt",
        "{{path}}",
    ];
    let plan = project.json(&words, 0);
    assert_eq!(column(&plan["jobs"], "prompt"), ["old.py"]);
    has(&plan["warnings"], "no job for: new.py");
}

#[test]
fn a_pilot_is_spread_over_the_plan_and_prices_the_rest() {
    let project = Project::new();
    let jobs: Vec<Value> = (0..6)
        .map(|number| project.job(&format!("j{number}"), [say(""), done()], json!({})))
        .collect();
    let status = project.json(&["run", &project.plan(jobs, in_turn()), "--pilot", "2"], 3);
    assert_eq!(
        column(&status["jobs"], "status"),
        ["queued", "success", "queued", "queued", "success", "queued"]
    );
    assert_eq!(
        (&status["reason"], &status["estimate"]["cost"]),
        (&json!("pilot"), &json!(0.008))
    );
    assert_eq!(
        project.json(&["resume"], 0)["estimate"],
        json!({"cost": 0.0, "seconds": 0})
    );
}

#[test]
fn work_that_is_done_already_calls_no_model() {
    for keys in [json!({}), json!({"queue": {}})] {
        let project = Project::new();
        project.commit("a", "");
        let needs = |id: &str| accepting(json!({"commands": [format!("touch left-by-a-check; test -e {id}")]}));
        let jobs = ["a", "b"].map(|id| project.job(id, [write(id, ""), done()], needs(id)));
        let status = project.json(&["run", &project.plan(jobs, keys), "--skip-if-met"], 0);
        assert_eq!(
            (column(&status["jobs"], "proof"), project.provider.calls_to("a").len()),
            (vec!["already", "checked"], 0)
        );
        outcomes(&status, &[("a", "success", 1), ("b", "success", 1)]);
        has(
            project.refusal(&["run", "--prompt", "x", "--skip-if-met"]),
            "skipIfMet needs a contract",
        );
    }
}

#[test]
fn a_plain_batchs_diff_has_its_jobs_changes_and_not_the_users() {
    let project = Project::new();
    project.commit("kept", "one\n");
    project.write("kept", "one\nthe user's\n");
    let jobs = [
        shell_job("a", "echo a >> kept; printf '\\0\\1' > 'bin ary'", json!({})),
        shell_job("b", "echo b > b; report error 'No luck.'", json!({"after": ["a"]})),
    ];
    project.batch(jobs, json!({}), 1);
    has(project.run(&["diff", "b", "--stat"], 0).0, "b | 1 +\n 1 file changed");
    has(project.run(&["diff", "--stat"], 0).0, "2 files changed");
    let patch = project.file("all.patch", project.run(&["diff"], 0).0);
    project.git(&["apply", "--reverse", &patch]);
    assert_eq!(
        (project.read("kept"), project.git(&["status", "--short"])),
        ("one\nthe user's\n".into(), "M kept".into())
    );
}

#[test]
fn a_plain_batchs_job_is_revised_in_its_own_session() {
    let project = Project::new();
    let replies = [
        bash("echo first-$((6*7)) | tee a"),
        done(),
        write("a", "second"),
        done(),
    ];
    project.run_one(replies, accepting(json!({"requiredPaths": ["a"]})), json!({}), 0);
    project.run(&["revise", "a", "say-second"], 0);
    assert_eq!(project.status()["storedControls"], json!(["revise a"]));
    outcomes(&project.json(&["resume", "--batch", "test"], 0), &[("a", "success", 2)]);
    for part in ["first-42", "say-second"] {
        has(project.last_told("a"), part);
    }
    has(project.refusal(&["reject", "a"]), "`undo a`");
}

#[test]
fn a_subfolder_keeps_the_projects_budget_and_the_hint_goes_on() {
    let project = Project::new();
    project.configure("budget.tokens = 150");
    project.write("sub/keep", "");
    project
        .provider
        .in_order("a", vec![bash("echo 1"), bash("echo 2"), done()]);
    let said = project
        .run(&["-C", "sub", "run", "--prompt", "<<a>>", "--junit", "junit.xml"], 3)
        .0;
    has(project.read("sub/junit.xml"), "the batch is paused (budget)");
    project.write("sub/deeper/keep", "");
    assert_eq!(project.json(&["-C", "sub/deeper", "status"], 0)["reason"], "budget");
    let hint = said
        .lines()
        .find_map(|line| line.strip_prefix("Go on: pi-actors "))
        .unwrap();
    project.run(&hint.split(' ').collect::<Vec<_>>(), 0);
}

#[test]
fn a_success_that_does_not_last_is_none() {
    let project = Project::new();
    let watch = |log: &str, settle: &str| {
        project.start(&[
            "watch", "file", log, "--id", log, "--ok", "^ok", "--fail", "^bad", "--settle", settle, "--wait",
        ])
    };
    for log in ["early", "steady"] {
        project.write(log, "ok\n");
    }
    let early = watch("early", "1h");
    until("the success was seen", || {
        project.json(&["watch", "list"], 0)["watches"][0]["evidence"]
            .to_string()
            .contains("ok")
    });
    project.write("early", "ok\nbad\n");
    early.ends_with(1);
    has(watch("steady", "300ms").ends_with(0).0, "held for 300ms");
}
