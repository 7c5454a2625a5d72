//! The manual's three guides, with their files and commands as they are written there.

use std::{fs, os::unix::fs::PermissionsExt};

use serde_json::json;

use crate::{
    manual::{blocks, type_in},
    support::*,
};

/// Stands in for `gh`, in a repository that has no open pull request.
const GH: &str = r#"#!/bin/sh
echo "$*" >> "$HOME/gh.log"
case $2 in
  create) echo https://example.invalid/pull/1 ;;
  list) echo '[]' ;;
esac
"#;
const SOURCES: [&str; 3] = ["src/cli.py", "src/parser.py", "src/store.py"];

/// A small Python project with the guide's plan, whose `origin` is a bare repository beside it.
fn project_of(guide: &str) -> Project {
    let mut project = Project::new();
    for source in SOURCES {
        project.commit(source, "def run(): print(1)\n");
    }
    project.commit("src/quiet.py", "def run(): pass\n");
    project.commit(
        "test.sh",
        "for file in src/*.py; do grep -q '^def run' \"$file\" || exit 1; done\n",
    );
    project.commit("plan.toml", &blocks(guide, "toml")[0]);
    project.git(&["clone", "-q", "--bare", ".", "../remote.git"]);
    project.git(&["remote", "add", "origin", "../remote.git"]);
    fs::set_permissions(project.file("bin/gh", GH), fs::Permissions::from_mode(0o755)).unwrap();
    project.put_bin_on_path();
    project
}

/// A guide that gains a block fails here, until its test runs that too.
#[track_caller]
fn steps<const COUNT: usize>(guide: &str) -> [String; COUNT] {
    blocks(guide, "sh").try_into().unwrap()
}

#[test]
fn the_migration_ends_in_a_pull_request_with_the_revision_and_without_the_rejected_job() {
    let guide = "docs/guides/migrate-files.md";
    let [pilot, rest, review, publish] = steps(guide);
    let project = project_of(guide);
    project.provider.script("", |call| {
        let source = SOURCES
            .into_iter()
            .find(|source| call.transcript().contains(&format!("module in {source}")));
        match (source, call.turn()) {
            (Some(source), 0) => write(source, "def run(): log.info(1)\n"),
            (Some(source), 2) => write(source, "def run(): log.warning(1)\n"),
            _ => done(),
        }
    });
    type_in(&project, &pilot, 3);
    assert_eq!(project.status()["reason"], "pilot");
    type_in(&project, &rest, 0);
    type_in(&project, &review, 1);
    type_in(&project, &publish, 0);

    let status = project.status();
    outcomes(
        &status,
        &[
            ("src-cli.py", "aborted", 1),
            ("src-parser.py", "success", 2),
            ("src-store.py", "success", 1),
        ],
    );
    assert_eq!(job(&status, "src-quiet.py")["proof"], "already");
    assert_eq!(
        project.git(&["diff", "--name-only", "main", "origin/use-logging"]),
        "src/parser.py\nsrc/store.py"
    );
    has(
        project.git(&["show", "origin/use-logging:src/parser.py"]),
        "log.warning",
    );
    has(project.read("../gh.log"), "--base main --draft");
    assert_eq!(project.git(&["status", "--porcelain"]), "");
}

#[test]
fn the_audit_ends_in_a_row_for_each_package_and_one_for_each_use() {
    let guide = "docs/guides/audit-a-list.md";
    let [pilot, rest, save] = steps(guide);
    let project = Project::new();
    project.write("packages.csv", &blocks(guide, "csv")[0]);
    project.write("answer.json", &blocks(guide, "json")[0]);
    project.provider.script("", |call| {
        let breaks = call.transcript().contains("requests 3.0");
        let uses = if breaks {
            json!([{"file": "a.py", "line": 3}, {"file": "b.py", "line": 7}])
        } else {
            json!([])
        };
        report_of(json!({"breaks": breaks, "uses": uses}))
    });
    type_in(&project, &pilot, 3);
    assert_eq!(project.status()["reason"], "pilot");
    type_in(&project, &rest, 0);
    type_in(&project, &save, 0);

    let answers = project.read("answers.csv");
    let uses = project.read("uses.csv");
    assert_eq!((answers.lines().count(), uses.lines().count()), (4, 3));
    has(&answers, "summary,data.breaks,data.uses");
    has(&answers, "yaml,PyYAML,7.0,success,checked");
    has(&uses, "true,b.py,7");
}

#[test]
fn the_night_stops_at_its_budget_and_is_finished_in_another_clone() {
    let guide = "docs/guides/run-in-ci.md";
    let [run, save, go_on, publish] = steps(guide);
    let mut project = project_of(guide);
    // A call costs 7.20, so the third of the four spends the night's 20.
    let mut models = project.provider.models();
    models["providers"]["scripted"]["models"][0]["cost"]["input"] = json!(80_000);
    project.file("agent/models.json", models.to_string());
    project.provider.script("", |call| match call.turn() {
        0 if call.transcript().contains("Describe the client") => write("CHANGELOG.md", "It retries.\n"),
        0 => write("src/store.py", "def run(): retry()\n"),
        _ => done(),
    });

    project.git(&["clone", "-q", "../remote.git", "../runner"]);
    project.dir = project.home.join("runner");
    type_in(&project, &run, 3);
    type_in(&project, &save, 0);
    has(project.read("junit.xml"), r#"type="budget""#);
    has(project.read("report.html"), "notes");

    project.dir = project.home.join("project");
    fs::copy(project.home.join("runner/batch.tar"), project.dir.join("batch.tar")).unwrap();
    fs::remove_dir_all(project.home.join("runner")).unwrap();
    type_in(&project, &go_on, 0);
    type_in(&project, &publish, 0);
    assert_eq!(
        project.git(&["diff", "--name-only", "main", "origin/agents/night"]),
        "CHANGELOG.md\nsrc/store.py"
    );
    assert_eq!(project.provider.calls().len(), 4);
    has(project.read("../gh.log"), "pr create --head agents/night");
}
