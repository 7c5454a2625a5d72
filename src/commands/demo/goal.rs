//! The demo's second part: `fix` on a small project that has two failing tests.

use std::{fs, io, path::Path, process::Command};

use pi_actors::{Error, ErrorCode, Plan, Settings};

use super::{MODEL, SETTINGS};
use crate::{
    args::{Global, RunOptions},
    commands::supervise::run_plan,
    exit::Outcome,
    output,
};

/// The command whose failing tests the demo mends. pi needs Node, so every machine with pi has this test runner.
const COMMAND: &str = "node --test";
const SUM_TEST: &str = r#"require("node:test")("sum adds two numbers", () => {
  require("node:assert").equal(require("./sum.js")(2, 3), 5);
});
"#;
const GREET_TEST: &str = r#"require("node:test")("greet says hello", () => {
  require("node:assert").equal(require("./greet.js")("you"), "Hello, you");
});
"#;
const FILES: [(&str, &str); 7] = [
    ("sum.js", "module.exports = (a, b) => a - b;\n"),
    ("greet.js", "module.exports = (name) => `Goodbye, ${name}`;\n"),
    ("sum.test.js", SUM_TEST),
    ("greet.test.js", GREET_TEST),
    ("scripted-model.ts", MODEL),
    ("pi-actors.toml", SETTINGS),
    (".gitignore", ".pi/\n"),
];

/// Makes the project in this folder, and has its tests mended. `settings_for` gives the demo's settings for a project.
pub(super) fn fix_failing_tests(project: &Path, settings_for: impl Fn(&Path) -> Result<Settings, Error>) -> Outcome {
    create(project).map_err(|cause| Error::new(ErrorCode::Io, format!("cannot make the demo's project: {cause}")))?;
    output::note(&format!(
        "\nA goal needs no plan. In a project with two failing tests:\n  pi-actors fix -- {COMMAND}\n"
    ));
    let in_project = Global {
        project: Some(project.to_owned()),
        config: None,
        json: false,
    };
    let plan = format!("batchName = 'fix'\nmatrix = {{ findings = '{COMMAND}' }}");
    run_plan(&in_project, &RunOptions::default(), settings_for(project)?, || {
        Plan::from_toml(&plan)
    })
}

fn create(project: &Path) -> io::Result<()> {
    fs::create_dir_all(project)?;
    for (name, text) in FILES {
        fs::write(project.join(name), text)?;
    }
    git(project, &["init", "--quiet"])?;
    git(project, &["add", "."])?;
    git(project, &["commit", "--quiet", "--message", "Begin"])
}

/// Runs git with none of the user's settings, which could ask for a signature or run a hook.
pub(super) fn git(project: &Path, arguments: &[&str]) -> io::Result<()> {
    let ran = Command::new("git")
        .args(["-c", "user.name=pi-actors", "-c", "user.email=pi-actors@localhost"])
        .args(arguments)
        .current_dir(project)
        .env_clear()
        .env("PATH", std::env::var_os("PATH").unwrap_or_default())
        .env("GIT_CONFIG_NOSYSTEM", "1")
        .output()?;
    if ran.status.success() {
        Ok(())
    } else {
        Err(io::Error::other(String::from_utf8_lossy(&ran.stderr).into_owned()))
    }
}
