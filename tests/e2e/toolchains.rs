//! Real projects build and test in the sandbox with no settings. They fetch packages, so only `.ci/run` runs these.

use serde_json::json;

use crate::{
    sandbox::{mechanisms, queue},
    support::*,
};

/// Gives the project this machine's certificates, proxies and mirrors.
pub(crate) fn inherit_network_settings(project: &mut Project) {
    for (name, value) in std::env::vars_os() {
        let upper = name.to_string_lossy().to_uppercase();
        if ["CERT", "_CA_", "PROXY", "PIP_", "NPM_CONFIG_", "PYENV_ROOT"]
            .iter()
            .any(|part| upper.contains(part))
        {
            project.env.insert(name, value);
        }
    }
}

/// The command must pass in the model's shell, and as the job's own check.
fn works(files: &[(&str, &str)], lock: &str, command: &str) {
    for (name, project) in mechanisms() {
        let mut project = project.with_default_sandbox();
        // The real home folder and network settings, but none of the user's keys or pi's settings.
        inherit_network_settings(&mut project);
        for name in ["HOME", "CARGO_HOME", "RUSTUP_HOME"] {
            project
                .env
                .extend(std::env::var_os(name).map(|value| (name.into(), value)));
        }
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
        // Each run fetches for a while, so the two mechanisms share the two kinds of batch between them.
        let keys = if name == "namespaces" {
            queue(json!({}))
        } else {
            json!({})
        };
        assert_eq!(
            project.batch([job], keys, 0)["jobs"][0]["warnings"],
            json!([]),
            "{name}"
        );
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
            "package-lock.json",
            r#"{"lockfileVersion": 3, "packages": {"node_modules/is-number": {"version": "7.0.0"}}}"#,
        ),
        (
            "a.test.js",
            "require('node:test')('five', () => require('node:assert')(require('is-number')(5)));\n",
        ),
    ];
    works(&files, "true", "npm ci --no-audit && npm test");
}

#[test]
#[ignore = "fetches from PyPI"]
fn pytest_in_a_venv_works() {
    let test = "import multiprocessing\n\ndef test_files_and_locks(tmp_path):\n    with multiprocessing.Lock():\n        assert (tmp_path / 'a').write_text('a') == 1\n";
    let install = "python3 -m venv .venv && .venv/bin/pip install -q --no-compile pytest";
    let command = format!("test -d .venv || {{ {install}; }} && .venv/bin/pytest");
    works(
        &[(".gitignore", ".venv\n__pycache__\n"), ("test_a.py", test)],
        "true",
        &command,
    );
}
