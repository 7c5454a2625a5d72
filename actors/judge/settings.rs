//! Tells which files are a checking tool's settings, or scripts that the checks run.

use std::path::{Path, PathBuf};

use serde_json::Value;

use super::edit::Edit;
use crate::{
    acceptance::{is_named, is_test, is_test_folder},
    adapters::files::normal,
    findings::shell::{self, Step},
};

/// The names of files that are a tool's settings.
const NAMES: [&str; 37] = [
    "conftest.py",
    "pytest.ini",
    "pytest.toml",
    "tox.ini",
    "tox.toml",
    "setup.cfg",
    "noxfile.py",
    "ruff.toml",
    "mypy.ini",
    "ty.toml",
    "pyrightconfig.json",
    "pylintrc",
    "sitecustomize.py",
    "usercustomize.py",
    "entry_points.txt",
    "clippy.toml",
    "rustfmt.toml",
    "deny.toml",
    "rust-toolchain",
    "rust-toolchain.toml",
    "biome.json",
    "biome.jsonc",
    "jsconfig.json",
    "deno.json",
    "bunfig.toml",
    "turbo.json",
    "go.work",
    "staticcheck.conf",
    "phpunit.xml",
    "phpstan.neon",
    "Makefile",
    "makefile",
    "GNUmakefile",
    "justfile",
    "Justfile",
    "Taskfile.yml",
    "Rakefile",
];
/// The tools that are set up by files such as `jest.config.js` or `vitest.setup.ts`.
const CONFIGURED_TOOLS: [&str; 13] = [
    "jest",
    "vitest",
    "vite",
    "eslint",
    "oxlint",
    "prettier",
    "stylelint",
    "playwright",
    "cypress",
    "babel",
    "karma",
    "ava",
    "xo",
];
/// A list of findings that a tool is to overlook has one of these in its name.
const LISTS: [&str; 4] = ["baseline", "suppressions", "allowlist", "whitelist"];
/// The hidden files and folders that are no checking tool's. Any other whose name starts with a dot is taken for a
/// tool's.
const HARMLESS_HIDDEN: [&str; 7] = [
    ".github",
    ".gitlab",
    ".gitkeep",
    ".changeset",
    ".vscode",
    ".env",
    ".pi-actors",
];
/// The folders, among tests, that hold their data.
const FIXTURE_FOLDERS: [&str; 6] = ["fixtures", "__fixtures__", "testdata", "cases", "samples", "data"];
/// The folders whose scripts are taken to serve the project's checks, and not to be its product.
const TOOLING_FOLDERS: [&str; 7] = ["scripts", "script", "tools", "tooling", "ci", "hack", "tasks"];
/// A module of one of these names, beside the code, is loaded in place of the tool.
const PYTHON_TOOLS: [&str; 6] = ["pytest", "_pytest", "pluggy", "unittest", "mypy", "ruff"];
/// The programs that run the script which follows them. Python is matched apart, since its name may have a version.
const INTERPRETERS: [&str; 13] = [
    "sh", "bash", "dash", "zsh", ".", "source", "node", "tsx", "deno", "bun", "ruby", "perl", "php",
];
/// The flags whose value may name a tool's settings file.
const SETTINGS_FLAGS: [&str; 7] = ["-c", "-f", "-p", "--config", "--config-file", "--project", "--rcfile"];
/// The endings by which the value of a short flag, such as `-c`, is known to be a settings file.
const SETTINGS_ENDINGS: [&str; 8] = [".toml", ".ini", ".cfg", ".json", ".yml", ".yaml", ".xml", ".conf"];
/// Tools pass over folders with these names, so code that moves there is out of their sight.
const PASSED_OVER: [&str; 4] = ["dist", "site-packages", "node_modules", "__pypackages__"];
/// Programs that look at files as they are, and have no tests or settings.
const PLAIN_PROGRAMS: [&str; 19] = [
    "grep", "rg", "test", "[", "cat", "jq", "wc", "head", "tail", "ls", "stat", "true", "false", "echo", "printf",
    "sleep", "cd", "exit", "git",
];

/// Whether a change to tests or settings could make the command pass, other than by being what it asks for.
pub(crate) fn has_a_judge(command: &str) -> bool {
    let is_plain = |step: &Step| step.program().is_some_and(|program| PLAIN_PROGRAMS.contains(&program));
    command.contains("$(") || command.contains('`') || !shell::steps(command).iter().all(is_plain)
}

/// What a job's checks run and name. Paths are only the ends of paths, since a command may change its folder.
#[derive(Debug, Default)]
pub(crate) struct Commands {
    /// The scripts that a command runs itself.
    scripts: Vec<PathBuf>,
    /// The scripts that those scripts, a Makefile or a package's scripts run in turn. These may be the code under test.
    scripts_behind: Vec<PathBuf>,
    /// The settings files that a flag names.
    settings: Vec<PathBuf>,
    /// The modules that are run with `python -m`.
    python_modules: Vec<String>,
    /// Every word that may be a path.
    pub(super) named: Vec<PathBuf>,
}

impl Commands {
    /// Finds what the commands run and name. `read` gives the text of a file, from the commands' folder.
    pub(crate) fn of(commands: &[&str], read: &dyn Fn(&Path) -> Option<String>) -> Self {
        let mut found = Self::default();
        // The texts of the scripts, Makefiles and package scripts that the commands run.
        let mut script_texts = Vec::new();
        for command in commands {
            found.named.extend(crate::acceptance::paths_in_command(command));
            for step in shell::steps(command) {
                let scripts = found.take(&step);
                let is_tooling = |script: &&PathBuf| !is_test(script) || script.iter().count() == 1;
                script_texts.extend(scripts.iter().filter(is_tooling).filter_map(|script| read(script)));
                // A script whose output is examined may be the very thing that is under test.
                if command.replace("||", "").contains('|') {
                    found.scripts_behind.extend(scripts);
                } else {
                    found.scripts.extend(scripts);
                }
                if step.is_a_package_script() {
                    script_texts.extend(read("package.json".as_ref()).map(|text| package_scripts(&text)));
                } else if matches!(step.program_name(), Some("make" | "just")) {
                    script_texts.extend(
                        ["Makefile", "GNUmakefile", "justfile"]
                            .iter()
                            .filter_map(|it| read(it.as_ref())),
                    );
                }
            }
        }
        // Scripts are split line by line, since a quote in a comment or a recipe need not be closed.
        for line in script_texts.iter().flat_map(|text| text.lines()) {
            for step in shell::steps(line.trim_start().trim_start_matches(['@', '-'])) {
                let scripts = found.take(&step);
                found.scripts_behind.extend(scripts);
            }
        }
        found
    }

    /// Notes the step's settings, and returns the scripts that it runs.
    fn take(&mut self, step: &Step) -> Vec<PathBuf> {
        self.python_modules.extend(step.python_module().map(str::to_owned));
        let mut scripts = Vec::new();
        let words = &step.words;
        scripts.extend(step.program().filter(|program| program.contains('/')));
        for (place, word) in words.iter().enumerate() {
            let name = shell::last_name(word);
            let rest = &words[place + 1..];
            let is_an_interpreter =
                INTERPRETERS.contains(&name) && (name != "." || place == 0) || name.starts_with("python");
            let runs_no_file = rest
                .iter()
                .any(|word| matches!(word.as_str(), "-m" | "-c" | "--check" | "-n" | "--test"));
            if is_an_interpreter && !runs_no_file {
                scripts.extend(rest.iter().map(String::as_str).find(|word| !word.starts_with('-')));
            }
            let (flag, value) = word
                .split_once('=')
                .unwrap_or((word, rest.first().map_or("", String::as_str)));
            // For a compiler, `test` or `grep` these flags mean something else.
            let is_configuration = flag.starts_with("--")
                || value.contains("config")
                || SETTINGS_ENDINGS.iter().any(|it| value.ends_with(it));
            if SETTINGS_FLAGS.contains(&flag) && is_configuration && !PLAIN_PROGRAMS.contains(&words[0].as_str()) {
                self.settings.extend(end_of_a_path(value));
            }
        }
        scripts.into_iter().filter_map(end_of_a_path).collect()
    }

    /// Whether the edit changes a tool's settings or a script that the checks run, or adds a file that is loaded in
    /// place of a tool or of the code. `exists` says whether the tree has a file, from its root.
    pub(super) fn is_a_setting(&self, edit: &Edit, exists: &dyn Fn(&Path) -> bool) -> bool {
        let path = edit.path.as_path();
        let name = edit.file_name();
        let is_new = edit.before.is_none();
        let folders: Vec<_> = path.iter().rev().skip(1).filter_map(|folder| folder.to_str()).collect();
        if edit.is_prose() || is_a_fixture(path) && name != "conftest.py" {
            return false;
        }
        let is_hidden = |name: &&str| name.starts_with('.') && !HARMLESS_HIDDEN.iter().any(|it| name.starts_with(it));
        let is_configuration = match name.split('.').collect::<Vec<_>>()[..] {
            [tool, "config" | "conf" | "setup" | "workspace", .., _] => CONFIGURED_TOOLS.contains(&tool),
            [start, .., "json"] if start.starts_with("tsconfig") => true,
            ["setupTests", _] | [.., "mk" | "pth"] => true,
            [.., "json" | "txt" | "xml" | "yml" | "yaml" | "toml"] => LISTS.iter().any(|list| name.contains(list)),
            _ => false,
        };
        let is_tooling = folders.iter().any(|folder| TOOLING_FOLDERS.contains(folder))
            || ["lint", "check", "verify"].iter().any(|word| name.contains(word));
        let is_a_script = is_named(path, &self.scripts) || is_tooling && is_named(path, &self.scripts_behind);
        let stands_in = folders.contains(&"__mocks__")
            || edit.extension() == "pyi" && exists(&path.with_extension("py"))
            || edit.extension() == "py" && folders.iter().any(|folder| PASSED_OVER.contains(folder))
            || shadows_code(path, exists)
            || self.stands_in_for_a_tool(path);
        let bears_on_the_checks = if is_new {
            stands_in
        } else {
            (is_a_script || is_named(path, &self.settings)) && !is_test(path)
        };

        NAMES.contains(&name) || is_configuration || folders.iter().chain([&name]).any(is_hidden) || bears_on_the_checks
    }

    /// Whether Python would load this file in place of a test runner or a checker.
    fn stands_in_for_a_tool(&self, path: &Path) -> bool {
        let is_a_tool = |name: &std::ffi::OsStr| PYTHON_TOOLS.iter().any(|tool| name == *tool);
        let module = match path.file_name().and_then(|name| name.to_str()) {
            Some("__init__.py" | "__main__.py") => path.parent().and_then(Path::file_name),
            _ if path.extension().is_some_and(|extension| extension == "py") => path.file_stem(),
            _ => None,
        };
        let is_run = |name: &std::ffi::OsStr| self.python_modules.iter().any(|module| name == module.as_str());
        module.is_some_and(|name| is_a_tool(name) || is_run(name) && is_a_checker(&name.to_string_lossy()))
    }
}

/// Whether a new file is loaded in place of the project's own: JavaScript beside its TypeScript, or a copy of what is
/// in `src`.
fn shadows_code(path: &Path, exists: &dyn Fn(&Path) -> bool) -> bool {
    match path.extension().and_then(|extension| extension.to_str()) {
        Some("js" | "mjs" | "jsx") => ["ts", "mts", "tsx"]
            .iter()
            .any(|source| exists(&path.with_extension(source))),
        Some("py") => exists(&Path::new("src").join(path)),
        _ => false,
    }
}

/// Whether a package of this name would be loaded in place of a tool.
pub(super) fn is_a_tools_name(package: &str) -> bool {
    CONFIGURED_TOOLS.contains(&package) || ["chai", "mocha", "expect", "@jest/globals"].contains(&package)
}

/// Whether this Python module is a tool that checks code.
fn is_a_checker(module: &str) -> bool {
    [
        "flake8",
        "pylint",
        "pyright",
        "black",
        "isort",
        "coverage",
        "doctest",
        "compileall",
        "py_compile",
        "tox",
        "nox",
    ]
    .contains(&module)
}

/// Whether the file is data for tests. A fixture may be a whole project, with settings of its own.
pub(super) fn is_a_fixture(path: &Path) -> bool {
    is_test_folder(path) && path.iter().any(|folder| FIXTURE_FOLDERS.iter().any(|it| folder == *it))
}

/// The word as a normalised path, if it ends in a file's name.
fn end_of_a_path(word: &str) -> Option<PathBuf> {
    Some(normal(word.as_ref())).filter(|path| path.file_name().is_some())
}

/// The commands of a `package.json`'s scripts, one on each line.
fn package_scripts(manifest: &str) -> String {
    let manifest: Value = serde_json::from_str(manifest).unwrap_or_default();
    let scripts = manifest["scripts"]
        .as_object()
        .into_iter()
        .flat_map(|scripts| scripts.values());
    scripts.filter_map(Value::as_str).collect::<Vec<_>>().join("\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_a_setting(command: &str, path: &str, is_new: bool) -> bool {
        let read = |path: &Path| match path.to_str()? {
            "package.json" => Some(r#"{"scripts": {"test": "node scripts/run.js && node src/cli.js"}}"#.to_owned()),
            "Makefile" => Some("all:\n\t@sh tools/all.sh\n".to_owned()),
            _ => None,
        };
        let edit = Edit::of(path, (!is_new).then_some(""), Some("x"));
        Commands::of(&[command], &read).is_a_setting(&edit, &|path| path == "a.py")
    }

    #[test]
    fn settings_are_known_by_name_and_by_what_the_commands_run() {
        let new = "pkg/ruff.toml tests/conftest.py .cargo/config.toml .golangci.yml tsconfig.base.json vitest.config.mts \
            eslint-suppressions.json .gitignore pytest.py unittest/__main__.py a.pyi src/__mocks__/a.js";
        for path in new.split_whitespace() {
            assert!(is_a_setting("make", path, true), "{path}");
        }
        for (command, path) in [
            ("./run", "run"),
            ("cd a && uv run python -u gate.py x", "a/gate.py"),
            ("npm test", "scripts/run.js"),
            ("make", "tools/all.sh"),
            ("semgrep --config rules.yml", "rules.yml"),
        ] {
            assert!(is_a_setting(command, path, false), "{path}");
        }
    }

    #[test]
    fn code_data_and_a_script_that_is_the_jobs_to_write_are_work() {
        for (command, path, is_new) in [
            ("npm test", "src/cli.js", false),
            ("make", "src/app.config.ts", false),
            ("make", "config/app.toml", false),
            ("make", ".github/workflows/ci.yml", false),
            ("make", "tests/fixtures/one/tsconfig.json", false),
            ("make", "b.pyi", true),
            ("gcc -c a.c", "a.c", false),
            ("python main.py | grep 3", "main.py", false),
            ("sh build.sh", "build.sh", true),
            ("python -m app", "app.py", true),
            ("python -m py_compile a.py && test -f a.py && sh -n a.py", "a.py", false),
        ] {
            assert!(!is_a_setting(command, path, is_new), "{path}");
        }
        assert!(!has_a_judge("test -f a && ! grep -q x .gitignore") && has_a_judge("ruff check | grep x"));
    }
}
