//! Real projects build and test in the sandbox with no settings. They fetch packages, so only `.ci/run` runs these.

use serde_json::json;

use crate::{
    sandbox::{mechanisms, queue},
    support::*,
};

/// The command must pass in the model's shell, as the job's own check and as the queue's, and in a plain batch.
fn works(files: &[(&str, &str)], lock: &str, command: &str) {
    for (name, mut project) in mechanisms() {
        // The real home folder and network settings, but none of the user's keys or pi's settings.
        let is_needed = |name: &str| {
            ["HOME", "CARGO_HOME", "RUSTUP_HOME", "PYENV_ROOT"].contains(&name)
                || ["CERT", "_CA_", "PROXY", "PIP_", "NPM_CONFIG_"]
                    .iter()
                    .any(|part| name.to_uppercase().contains(part))
        };
        project
            .env
            .extend(std::env::vars_os().filter(|(name, _)| is_needed(&name.to_string_lossy())));
        let own = [
            ("XDG_STATE_HOME", "state"),
            ("XDG_CONFIG_HOME", "config"),
            ("GIT_CONFIG_GLOBAL", ".gitconfig"),
        ];
        project
            .env
            .extend(own.map(|(name, path)| (name.into(), project.home.join(path).into())));
        for (file, content) in files.iter() {
            project.write(file, content);
        }
        let locked = project
            .program("sh")
            .args(["-ec", &format!("{lock}; git add -A; git commit -qm Begin")])
            .output()
            .unwrap();
        assert!(locked.status.success(), "{locked:?}");
        project
            .provider
            .by_turn("a", vec![bash(&format!("{command} && touch passed")), done()]);
        let job =
            json!({"id": "a", "prompt": cue("a"), "acceptance": {"requiredPaths": ["passed"], "commands": [command]}});
        for keys in [queue(json!({"queue": {"checks": [command]}}))]
            .into_iter()
            .chain((name == "namespaces").then(|| json!({})))
        {
            assert_eq!(
                project.batch([job.clone()], keys, 0)["jobs"][0]["warnings"],
                json!([]),
                "{name}"
            );
        }
    }
}

#[test]
#[ignore = "fetches from crates.io"]
fn cargo_test_works() {
    let files = [
        (".gitignore", "target\n"),
        (
            "Cargo.toml",
            "[package]\nname = 'small'\nedition = '2021'\n[dependencies]\nitoa = '=1.0.1'\n",
        ),
        (
            "src/lib.rs",
            "/// ```\n/// assert_eq!(small::text(7), \"7\");\n/// ```\npub fn text(n: u8) -> String { itoa::Buffer::new().format(n).into() }\n",
        ),
    ];
    works(&files, "cargo generate-lockfile", "cargo test");
}

#[test]
#[ignore = "fetches from npm"]
fn npm_ci_and_npm_test_work() {
    let files = [
        (".gitignore", "node_modules\n"),
        (
            "package.json",
            r#"{"scripts": {"test": "node --test"}, "dependencies": {"is-number": "7.0.0"}}"#,
        ),
        (
            "a.test.js",
            "require('node:test')('five', () => require('node:assert')(require('is-number')(5)));\n",
        ),
    ];
    works(
        &files,
        "npm install --package-lock-only --no-audit",
        "npm ci --no-audit && npm test",
    );
}

#[test]
#[ignore = "fetches from PyPI"]
fn pytest_in_a_venv_works() {
    let test = "import multiprocessing\n\ndef test_files_and_locks(tmp_path):\n    with multiprocessing.Lock():\n        assert (tmp_path / 'a').write_text('a') == 1\n";
    let command = "{ test -d .venv || python3 -m venv .venv; } && .venv/bin/pip install -q pytest && .venv/bin/pytest";
    works(
        &[(".gitignore", ".venv\n__pycache__\n"), ("test_a.py", test)],
        "true",
        command,
    );
}
