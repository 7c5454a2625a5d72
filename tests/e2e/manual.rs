//! The examples of the README and the manual, as they are written there.

use std::{
    fs,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
};

use walkdir::WalkDir;

use crate::support::*;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

fn pages() -> Vec<PathBuf> {
    let root = Path::new(ROOT);
    let manual = WalkDir::new(root.join("docs"))
        .into_iter()
        .map(|entry| entry.unwrap().into_path())
        .filter(|path| path.is_file());
    let others = ["README.md", "CHANGELOG.md", "CONTRIBUTING.md"].map(|name| root.join(name));
    manual.chain(others).collect()
}

pub(crate) fn blocks(page: impl AsRef<Path>, language: &str) -> Vec<String> {
    let text = fs::read_to_string(Path::new(ROOT).join(page)).unwrap();
    let fence = format!("```{language}\n");
    text.split(&fence)
        .skip(1)
        .map(|rest| rest.split("```").next().unwrap().to_owned())
        .collect()
}

/// Runs the commands up to the first that fails, and checks the exit code of the last that ran.
#[track_caller]
pub(crate) fn type_in(project: &Project, commands: &str, code: i32) {
    let programs = tempfile::tempdir().unwrap();
    symlink(env!("CARGO_BIN_EXE_pi-actors"), programs.path().join("pi-actors")).unwrap();
    let script = format!("PATH=$0:$PATH\n{commands}");
    let ran = project
        .program("sh")
        .args(["-ec", &script])
        .arg(programs.path())
        .output()
        .unwrap();
    assert_eq!(ran.status.code(), Some(code), "{commands}\n{ran:?}");
}

#[test]
fn every_toml_example_is_a_plan_that_expands_or_settings_that_load() {
    let mut project = Project::new();
    // A dry run of a goal runs its command.
    project.put_bin_on_path();
    project.file("bin/placeholder", "");
    symlink("/bin/true", project.home.join("bin/ruff")).unwrap();
    project.write("src/a.rs", "");
    project.commit("src/a.py", "");
    let examples: Vec<_> = pages().iter().flat_map(|page| blocks(page, "toml")).collect();
    assert!(examples.len() >= 6);
    // A tracker's plan has no rows until an issue comes. The tests of GitHub run it.
    for example in examples.into_iter().filter(|example| !example.contains("{{body}}")) {
        let file = project.file("example.toml", &example);
        let words: &[&str] = if example.contains("prompt") {
            &[&file]
        } else {
            &["--config", &file, "--prompt", "x"]
        };
        let ran = project
            .command(&[&["run", "--dry-run"], words].concat())
            .output()
            .unwrap();
        let needs_the_feature = String::from_utf8_lossy(&ran.stderr).contains("--features temporal");
        assert!(
            ran.status.success() || needs_the_feature && example.contains("[temporal]"),
            "{example}\n{ran:?}"
        );
    }
}

#[test]
fn every_plan_in_the_examples_folder_expands() {
    let project = Project::new();
    project.commit("tests/test_a.py", "");
    for name in ["best-of", "escalation", "queue", "survey"] {
        has(
            project
                .run(&["run", &format!("{ROOT}/examples/{name}.toml"), "--dry-run"], 0)
                .0,
            "Nothing was started",
        );
    }
}

#[test]
fn the_readmes_own_jobs_succeed() {
    let project = Project::new();
    project.commit("src/a.rs", "");
    project.write("plan.toml", &blocks("README.md", "toml")[0]);
    project.provider.script("", |call| {
        let page = ["docs/parser.md", "docs/store.md", "src/a.rs"]
            .into_iter()
            .find(|page| call.transcript().contains(page));
        page.filter(|_| call.turn() == 0)
            .map_or_else(done, |page| write(page, &"Words. ".repeat(40)))
    });
    // The project is no crate, so its check is another.
    type_in(
        &project,
        &blocks("README.md", "sh")[2].replace("cargo check", "git status"),
        0,
    );
    outcomes(&project.status(), &[("parser", "success", 1), ("store", "success", 1)]);
    assert_eq!(
        (
            project.git(&["diff", "--name-only", "main", "documented"]),
            project.read("src/a.rs")
        ),
        ("src/a.rs".into(), String::new())
    );
}

#[test]
fn the_first_watches_succeed() {
    let project = Project::new();
    project.write("train.log", "epoch 9\nsaved final model\n");
    project.write("dist/app.tar", "");
    type_in(&project, &blocks("docs/guides/watches.md", "sh")[0], 0);
    project.until_watch("train", "/state", "succeeded");
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    for page in pages() {
        let text = fs::read_to_string(&page).unwrap();
        for link in text
            .split("](")
            .skip(1)
            .map(|rest| rest.split(')').next().unwrap())
            .filter(|link| !link.contains("://"))
        {
            let (file, heading) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() {
                page.clone()
            } else {
                page.with_file_name(file)
            };
            let is_it = |line: &str| {
                line.starts_with('#')
                    && line
                        .replace(['#', '`', '\'', ','], "")
                        .trim()
                        .to_lowercase()
                        .replace(' ', "-")
                        == heading
            };
            let is_there =
                target.exists() && (heading.is_empty() || fs::read_to_string(&target).unwrap().lines().any(is_it));
            assert!(is_there, "{link} in {}", page.display());
        }
    }
}
