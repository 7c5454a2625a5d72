//! `report.html`, `summary.md` and `--junit`.

use regex::Regex;
use serde_json::{Value, json};

use crate::{
    shortcuts::{in_turn, shell_job},
    support::*,
};

/// Each case's name, with its element and that element's type.
fn cases(xml: &str) -> Vec<String> {
    let document = roxmltree::Document::parse(xml).unwrap();
    let describe = |case: roxmltree::Node<'_, '_>| {
        let result = case
            .children()
            .find(|child| ["failure", "error", "skipped"].contains(&child.tag_name().name()));
        let words = [
            case.attribute("name"),
            result.map(|it| it.tag_name().name()),
            result.and_then(|it| it.attribute("type")),
        ];
        words.into_iter().flatten().collect::<Vec<_>>().join(" ")
    };
    document
        .descendants()
        .filter(|node| node.has_tag_name("testcase"))
        .map(describe)
        .collect()
}

#[track_caller]
fn section<'a>(page: &'a str, title: &str) -> &'a str {
    let rest = page
        .split_once(&format!("<h2>{title}</h2>"))
        .unwrap_or_else(|| panic!("no {title} in {page}"))
        .1;
    rest.split("<h2>").next().unwrap()
}

fn page(project: &Project, status: &Value) -> String {
    project.read(artifact(status, "report.html"))
}

#[test]
fn a_batch_leaves_a_page_with_its_phases_its_failures_by_cause_and_its_spending() {
    let project = Project::new();
    let fails = |id: &str| {
        project.job(
            id,
            [done()],
            accepting(json!({"commands": ["echo no such $((6 * 7)); exit 1"]})),
        )
    };
    let jobs = [
        project.job(
            "good",
            [rate_limited(), bash("sleep 0.2; echo x > made.md"), done().after(0.2)],
            accepting(json!({"requiredPaths": ["made.md"], "commands": ["sleep 0.2"]})),
        ),
        fails("bad-1"),
        fails("bad-2"),
        project.job("later", [done()], json!({"after": ["bad-1"]})),
    ];
    let plan = project.plan(
        jobs,
        merged(
            in_turn(),
            json!({"throttle": {"enabled": true}, "budget": {"cost": 0.01}}),
        ),
    );
    let status = project.json(&["run", &plan, "--junit", "out/results.xml"], 1);
    let page = page(&project, &status);
    for phase in ["waiting", "model", "tool", "checks"] {
        has(section(&page, "Timeline"), &format!(r#"<path class="is-{phase}""#));
    }
    for part in [
        "acceptance_failed</span> 2 jobs",
        "no such 42",
        "dependency_failed</span> 1 job",
        "show bad-1",
    ] {
        has(section(&page, "Failures"), part);
    }
    has(section(&page, "Throttle"), "calls allowed at once to scripted/worker");
    has(section(&page, "Cost"), "the budget, $0.010");
    has(section(&page, "What changed"), ">made.md");
    let xml = project.read("out/results.xml");
    let expected = [
        "good",
        "bad-1 failure acceptance_failed",
        "bad-2 failure acceptance_failed",
        "later skipped",
    ];
    assert_eq!(cases(&xml), expected);
    let document = roxmltree::Document::parse(&xml).unwrap();
    for totals in [
        document.root_element(),
        document.root_element().first_element_child().unwrap(),
    ] {
        let counts = ["tests", "failures", "errors", "skipped"].map(|name| totals.attribute(name).unwrap());
        assert_eq!(counts, ["4", "2", "0", "1"]);
    }
    has(&xml, "no such 42");
}

#[test]
fn the_page_of_a_queue_says_what_landed() {
    let project = Project::new();
    let jobs = [shell_job("a", "echo x > new.md", json!({}))];
    let status = project.batch(jobs, json!({"queue": {"checks": ["sleep 0.1"]}}), 0);
    let page = page(&project, &status);
    for part in [
        "pi-actors/test",
        &project.git(&["rev-parse", "--short=10", "pi-actors/test"]),
        ">new.md",
    ] {
        has(section(&page, "What landed"), part);
    }
    has(section(&page, "Timeline"), r#"<path class="is-landing""#);
}

#[test]
fn text_from_a_model_or_a_plan_stays_text_in_every_file() {
    let project = Project::new();
    let markup = "seen</pre></title>\"><script>1</script><img src=x.png>]]>&lt;\x1b[2J\u{ffff} ![x](x.png)";
    let jobs = [
        project.job("fails", [report("error", markup)], json!({"name": markup})),
        project.job("passes", [report("completed", markup)], json!({})),
        project.job(
            "asks",
            [say(&format!("{markup} Which one should I use?\n1. this\n2. that"))],
            json!({}),
        ),
    ];
    let status = project.json(
        &[
            "run",
            &project.plan(jobs, merged(in_turn(), json!({"batchName": markup}))),
            "--junit",
            "j.xml",
        ],
        3,
    );
    let page = page(&project, &status);
    let summary = project.read(artifact(&status, "summary.md"));
    let xml = project.read("j.xml");
    for text in [&page, &summary, &xml] {
        has(text, "seen&lt;/pre");
        for part in ["<script", "<img", "\x1b"] {
            lacks(text, part);
        }
    }
    lacks(&summary, "![x]");
    let loads = Regex::new(r#"\s(src="|href="[^#])|url\(|@import"#).unwrap();
    assert_eq!(loads.find(&page).map(|found| found.as_str()), None);
    assert_eq!(
        cases(&xml),
        [
            "fails failure worker_incomplete",
            "passes",
            "asks error blocked",
            "(the batch) error blocked"
        ]
    );
    let document = roxmltree::Document::parse(&xml).unwrap();
    let said = document
        .descendants()
        .find(|node| node.has_tag_name("system-out"))
        .unwrap();
    has(said.text().unwrap(), "\"><script>1</script><img src=x.png>]]>&lt;");
}

#[test]
fn the_status_file_has_each_jobs_data_in_plan_order() {
    let project = Project::new();
    let with_data = tool(
        "job_report",
        json!({"status": "completed", "summary": "s", "data": {"rows": [1, 2]}}),
    );
    let jobs = [project.job("z", [with_data], json!({})), shell_job("a", "", json!({}))];
    let status = project.batch(jobs, json!({}), 0);
    assert_eq!(status["jobs"][0]["data"], json!({"rows": [1, 2]}));
    let written: Value = serde_json::from_str(&project.read(artifact(&status, "batch.json"))).unwrap();
    assert_eq!(written, status);
}

#[test]
fn report_writes_a_running_batch_where_it_is_told() {
    let project = Project::new();
    let run = project.start_batch([waiting("a")], on_stand_in());
    project.until_job("a", "status", "running");
    let written = project.json(&["report", "--output", "new/now.html", "--junit", "now.xml"], 0);
    assert_eq!(written["html"], json!(project.dir.join("new/now.html")));
    has(project.read("new/now.html"), "<title>test: running</title>");
    assert_eq!(cases(&project.read("now.xml")), ["a skipped"]);
    project.run(&["cancel", "a"], 0);
    let path = artifact(&run.status(1), "report.html");
    std::fs::remove_file(&path).unwrap();
    assert_eq!(project.run(&["report"], 0).0.trim_end(), path.to_str().unwrap());
    has(section(&project.read(path), "Jobs"), "aborted");
}

#[test]
fn a_path_that_cannot_be_written_is_refused_before_any_job_starts() {
    let project = Project::new();
    let plan = project.plan([json!({"prompt": "x"})], on_stand_in());
    has(
        project.refusal(&["run", &plan, "--junit", "pi-actors.toml/j.xml"]),
        "pi-actors.toml/j.xml",
    );
    has(project.refusal(&["run", &plan, "--junit", "-"]), "a name");
    has(project.refusal(&["report"]), "no batch");
}
