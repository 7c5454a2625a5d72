//! Tells which files are tests, and which files a command names.

use std::path::{Path, PathBuf};

use crate::adapters::files::normal;

/// The usual names of folders of tests.
const FOLDERS: [&str; 12] = [
    "test",
    "tests",
    "spec",
    "specs",
    "e2e",
    "testdata",
    "__tests__",
    "__snapshots__",
    "__mocks__",
    "cypress",
    "testsuite",
    "unittests",
];
/// The extensions of prose. Such a file is no test even in a folder of tests, as in a `spec/` of design notes.
const PROSE: [&str; 3] = ["md", "rst", "adoc"];

/// Whether the file is a test, going by the usual folders and names. The path starts from the repository's root.
pub(crate) fn is_test(path: &Path) -> bool {
    let is_prose = path
        .extension()
        .is_some_and(|extension| PROSE.iter().any(|it| extension == *it));
    (is_test_name(path) || path.parent().is_some_and(is_test_folder)) && !is_prose
}

/// Whether the file's own name says that it is a test, wherever it lies.
pub(crate) fn is_test_name(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let (stem, extension) = name.rsplit_once('.').unwrap_or((&name, ""));
    let words: Vec<_> = stem.split(['.', '_', '-']).collect();
    let is_named = match words[..] {
        ["test" | "tests" | "conftest" | "runtests", ..] | [_, .., "test" | "tests" | "spec" | "unittest" | "cy"] => {
            true
        }
        ["check" | "verify", ..] => matches!(extension, "sh" | "bash"),
        // Java, C# and Swift end a test's name with one of these words.
        [word] => {
            ["Test", "Tests", "Spec"]
                .iter()
                .any(|end| word.ends_with(end) && word != *end)
                && extension != "rs"
        }
        _ => false,
    };
    is_named || matches!(extension, "bats" | "t" | "snap" | "feature")
}

/// Whether any part of the path is named like a folder of tests.
pub(crate) fn is_test_folder(path: &Path) -> bool {
    path.iter()
        .map(|folder| folder.to_string_lossy().to_lowercase())
        .any(|folder| {
            FOLDERS.contains(&folder.as_str()) || ["_tests", "-tests", ".tests"].iter().any(|end| folder.ends_with(end))
        })
}

/// The words of a command that may be the ends of paths that it reads.
pub(crate) fn paths_in_command(command: &str) -> Vec<PathBuf> {
    let words = shlex::split(command).unwrap_or_else(|| vec![command.to_owned()]);
    let mut named = Vec::new();
    let mut before = "";
    for word in &words {
        if !before.ends_with('>') && !word.contains('>') {
            // A quoted word may be one path, or a command of its own.
            let parts = word.split(|c: char| c.is_whitespace() || ";&|()<=:\"'".contains(c));
            named.extend(parts.chain([word.as_str()]).map(PathBuf::from));
            // `cargo test --test NAME` names a file of tests.
            if before == "--test" {
                named.push(PathBuf::from(format!("tests/{word}.rs")));
            }
            // A word with dots may name a Python module.
            if word.contains('.') {
                named.push(PathBuf::from(format!("{}.py", word.replace('.', "/"))));
            }
        }
        before = word;
    }
    named
        .iter()
        .map(|path| normal(path))
        .filter(|path| path.file_name().is_some())
        .collect()
}

/// Whether the path is one of those that a command names. The command may have changed its folder first, so only the
/// end of the path is compared.
pub(crate) fn is_named(path: &Path, named: &[PathBuf]) -> bool {
    named
        .iter()
        .any(|named| path.ends_with(named.iter().skip_while(|part| *part == "..").collect::<PathBuf>()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tests_are_known_by_folder_or_name() {
        let tests = "tests/a.sh pkg/test/data.json test_a.py a_test.go a.test.ts a.spec.js conftest.py src/a/tests.rs \
            src/test/java/A.java ATest.java App.Tests/A.cs a_spec.rb __tests__/a.js check.sh run-tests.sh test.sh t/a.t";
        let others = "src/latest.rs contest.py src/check.rs attestation/a.py spec/design.md spec.py Makefile Test.java";
        for path in tests.split_whitespace() {
            assert!(is_test(path.as_ref()), "{path}");
        }
        for path in others.split_whitespace() {
            assert!(!is_test(path.as_ref()), "{path}");
        }
    }

    #[test]
    fn a_command_names_a_file_and_not_the_files_of_a_folder() {
        let names = |command, path: &str| is_named(&Path::new("/r").join(path), &paths_in_command(command));
        assert!(names("sh ./tests/a.sh;true", "tests/a.sh") && names("cd tests && sh a.sh", "tests/a.sh"));
        assert!(names("pytest 'tests/a b.py'", "tests/a b.py") && names("pytest tests/a.py::one", "tests/a.py"));
        assert!(names("cargo test --test a", "tests/a.rs") && names("python -m unittest tests.a", "tests/a.py"));
        assert!(!names("pytest tests/ .", "tests/a.py") && !names("make > tests/log", "tests/log"));
    }
}
