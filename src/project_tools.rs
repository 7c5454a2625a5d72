//! Tells from a project's files which commands test it and lint it.

use std::{fs, path::Path};

use serde_json::Value;

/// The command that runs a project's tests.
pub(crate) struct TestCommand {
    pub command: String,
    /// A command with one of these in it runs the same tests.
    signs: &'static [&'static str],
}

impl TestCommand {
    pub(crate) fn is_run_by(&self, command: &str) -> bool {
        self.signs.iter().any(|sign| command.contains(sign))
    }
}

/// The command that runs this project's tests, if its files show which it is.
pub(crate) fn test_command(project: &Path) -> Option<TestCommand> {
    let has = |file| project.join(file).exists();
    let package: Value = serde_json::from_str(&text_of(project, "package.json")).unwrap_or_default();
    let script = package["scripts"]["test"].as_str();
    let (command, signs): (String, &[&str]) = if has("Cargo.toml") {
        ("cargo test --no-fail-fast".into(), &["cargo test", "nextest"])
    } else if has("go.mod") {
        ("go test ./...".into(), &["go test"])
    } else if script.is_some_and(|script| !script.contains("no test specified")) {
        ("npm test".into(), &["npm test", "run test", "jest", "vitest", "--test"])
    } else if has("pytest.ini") || has("conftest.py") || has(".venv/bin/pytest") || configures(project, "pytest") {
        (python_tool(project, "pytest") + " -q", &["pytest"])
    } else {
        return None;
    };
    Some(TestCommand { command, signs })
}

/// The linters and type checkers that the project has settings for.
pub(crate) fn lint_commands(project: &Path) -> Vec<String> {
    let has = |file: &str| project.join(file).exists();
    let has_eslint = ["js", "mjs", "cjs", "ts"]
        .iter()
        .any(|ending| has(&format!("eslint.config.{ending}")));
    let tools = [
        (
            has("ruff.toml") || configures(project, "ruff"),
            python_tool(project, "ruff") + " check --no-fix .",
        ),
        (
            has("mypy.ini") || configures(project, "mypy"),
            python_tool(project, "mypy") + " .",
        ),
        (has("tsconfig.json"), "npx tsc --noEmit".into()),
        (has_eslint, "npx eslint .".into()),
        (has("Cargo.toml"), "cargo clippy".into()),
        (has("go.mod"), "go vet ./...".into()),
    ];
    tools
        .into_iter()
        .filter_map(|(is_used, command)| is_used.then_some(command))
        .collect()
}

/// Whether `pyproject.toml` has a table for the tool.
fn configures(project: &Path, python_tool: &str) -> bool {
    text_of(project, "pyproject.toml").contains(&format!("[tool.{python_tool}"))
}

/// The command for a Python tool: the copy in the project's `.venv` if there is one, or else its name.
fn python_tool(project: &Path, name: &str) -> String {
    let own = format!(".venv/bin/{name}");
    if project.join(&own).exists() { own } else { name.into() }
}

fn text_of(project: &Path, file: &str) -> String {
    let text = fs::read_to_string(project.join(file)).unwrap_or_default();
    text.trim_start_matches('\u{feff}').to_owned()
}
