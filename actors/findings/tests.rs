use std::path::PathBuf;

use proptest::{prelude::*, sample::select};

use super::*;

/// The sample's name, the command that printed it, its faults, the tests that ran, and whether it stopped early.
type Case = (&'static str, &'static str, &'static [&'static str], Option<usize>, bool);

const UNUSED: [&str; 2] = [
    "a.py: F401: `os` imported but unused",
    "a.py: F401: `sys` imported but unused",
];
const CASES: [Case; 26] = [
    ("ruff", "ruff check", &UNUSED, None, false),
    ("ruff-concise", "ruff check", &UNUSED, None, false),
    ("sarif", "ruff check --output-format sarif", &UNUSED, None, false),
    (
        "ruff-syntax",
        "ruff check",
        &[
            UNUSED[0],
            UNUSED[1],
            "broken.py: invalid-syntax: Expected a",
            "broken.py: invalid-syntax: unexpected EOF",
        ],
        None,
        true,
    ),
    (
        "mypy",
        "python -m mypy .",
        &["a.py: assignment: Incompatible types"],
        None,
        false,
    ),
    (
        "mypy-syntax",
        "mypy .",
        &["broken.py: syntax: Expected a", "broken.py: syntax: Unexpected EOF"],
        None,
        true,
    ),
    (
        "pyright",
        "pyright",
        &["a.py: Type \"Literal['a']\" is not assignable"],
        None,
        false,
    ),
    (
        "eslint",
        "npx eslint .",
        &["a.js: no-undef: 'b' is not defined"],
        None,
        false,
    ),
    ("tsc", "tsc --noEmit", &["a.ts: TS2322: Type 'string'"], None, false),
    (
        "clippy",
        "cargo clippy -- -D warnings",
        &["src/lib.rs: needless_return: unneeded `return`"],
        None,
        false,
    ),
    (
        "rustc",
        "cargo check",
        &["src/lib.rs: E0308: mismatched types"],
        None,
        true,
    ),
    ("go-vet", "go vet ./...", &["a.go: fmt.Printf format"], None, false),
    (
        "golangci-lint",
        "golangci-lint run",
        &["a.go: govet: printf: fmt.Printf"],
        None,
        false,
    ),
    (
        "semgrep",
        "semgrep scan --error",
        &["a.py: y = eval(\"1\")"],
        None,
        false,
    ),
    (
        "pytest",
        "ruff check && pytest t",
        &["t/test_a.py::TestA::test_bad", "t/test_a.py::test_many[a - b]"],
        Some(3),
        false,
    ),
    (
        "pytest",
        "pytest t && mypy .",
        &["t/test_a.py::TestA::test_bad", "t/test_a.py::test_many[a - b]"],
        Some(3),
        true,
    ),
    (
        "pytest-first",
        "pytest -qx t",
        &["t/test_a.py::TestA::test_bad"],
        Some(2),
        true,
    ),
    (
        "junit",
        "./run-tests",
        &["t.test_a.TestA::test_bad", "t.test_a::test_many[a - b]"],
        Some(3),
        false,
    ),
    (
        "unittest",
        "python -m unittest",
        &["test_bad (unit.A.test_bad)", "test_raises (unit.A.test_raises)"],
        Some(3),
        false,
    ),
    (
        "jest",
        "npm test",
        &["a.test.js sums › bad", "b.test.js Test suite failed to run"],
        Some(2),
        false,
    ),
    (
        "vitest",
        "vitest run",
        &["a.test.mjs > sums > bad", "b.test.mjs [ b.test.mjs ]"],
        Some(2),
        false,
    ),
    ("node", "node --test", &["a.test.mjs bad"], Some(2), false),
    (
        "tap",
        "node --test --test-reporter tap",
        &["bad", "sums"],
        Some(3),
        false,
    ),
    ("go-test", "make test", &["TestBad", "TestBad/one", "m"], None, false),
    ("cargo-test", "cargo test", &["tests::bad"], Some(2), true),
    (
        "cargo-test-all",
        "cargo test --no-fail-fast",
        &["tests::bad"],
        Some(2),
        false,
    ),
];

fn sample(name: &str) -> String {
    std::fs::read_to_string(format!("{}/samples/{name}.txt", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

fn read(command: &str, has_succeeded: bool, output: &str) -> Reading {
    Reading::of(CommandOutput {
        command,
        has_succeeded,
        output: Some(output),
        reports: &[],
        roots: &[PathBuf::from("/app")],
    })
}

#[test]
fn each_tools_real_output_is_read() {
    let nextest: Case = ("nextest", "cargo nextest run", &["r tests::bad"], Some(2), false);
    for (name, command, starts, tests_run, stopped_early) in CASES.into_iter().chain([nextest]) {
        for output in [sample(name), sample(name).replace('\n', "\r\n")] {
            let reading = read(command, false, &output);
            let faults: Vec<_> = reading.faults.iter().map(Fault::to_string).collect();
            let fits =
                faults.len() == starts.len() && faults.iter().zip(starts).all(|(it, start)| it.starts_with(start));
            assert!(fits, "{name}: {faults:?}");
            assert_eq!(
                (reading.tests_run, reading.stopped_early),
                (tests_run, stopped_early),
                "{name}"
            );
        }
    }
}

#[test]
fn several_tools_in_one_output_are_all_read() {
    let output = ["ruff", "mypy", "pytest"].map(sample).concat();
    assert_eq!(
        read("ruff check; mypy .; pytest", false, &output).faults.iter().count(),
        5
    );
}

#[test]
fn output_that_is_cut_huge_or_not_understood_is_a_failure_that_cannot_be_read() {
    let without = |name, line: &str| sample(name).replace(line, "");
    for output in [
        String::new(),
        "Segmentation fault".into(),
        without("pytest", "FAILED t/test_a.py::TestA::test_bad"),
        without("ruff", "Found 2 errors."),
        without("junit", "</testsuites>"),
        without("tap", "1..1"),
        sample("sarif")[..900].into(),
        "3 passed in 0.1s\n".into(),
    ] {
        assert!(read("make", false, &output).faults.are_unread(), "{output}");
    }
    let huge = CommandOutput {
        command: "pytest",
        has_succeeded: false,
        output: None,
        reports: &[sample("junit")],
        roots: &[],
    };
    assert!(Reading::of(huge).faults.are_unread());
    assert!(
        Reading::of(CommandOutput {
            has_succeeded: true,
            ..huge
        })
        .faults
        .is_empty()
    );
}

#[test]
fn a_report_file_is_read_once_whether_or_not_its_tool_prints_too() {
    for output in ["", &sample("pytest")] {
        let reading = Reading::of(CommandOutput {
            command: "pytest --junitxml=r.xml >log",
            has_succeeded: false,
            output: Some(output),
            reports: &[sample("junit")],
            roots: &[],
        });
        assert_eq!((reading.faults.iter().count(), reading.tests_run), (2, Some(3)));
    }
}

#[test]
fn an_exit_code_of_zero_does_not_hide_a_missing_program_or_a_suite_that_broke_off() {
    let objection = |command, output| read(command, true, output).objection.unwrap_or_default();
    assert!(objection("! lint | grep a", "sh: 1: lint: not found\n").contains("`lint`"));
    assert!(objection("sh all.sh", "all.sh: line 2: lint: command not found\n").contains("`lint`"));
    assert!(objection("python -m pytest -q", "..").contains("pytest ended"));
    assert!(objection("make", "=== test session starts ===\ncollected 2 items\n").contains("pytest ended"));
    assert!(objection("cargo test", "     Running tests/a.rs (a)\n\nrunning 2 tests\n").contains("cargo test ended"));
    for (command, output) in [
        ("pytest -s", "sh: 1: nothing: not found\n1 passed in 0.1s\n"),
        ("pytest -q >/dev/null", ""),
        ("pytest -qq", ".. [100%]\n"),
        ("cat log", "a.py: not found\n"),
    ] {
        assert_eq!(objection(command, output), "", "{command}");
    }
}

fn known(command: &str, output: &str) -> KnownFailures {
    let mut known = KnownFailures::default();
    known.learn(command, &read(command, false, output));
    known
}

#[test]
fn a_finding_that_has_moved_is_known_and_a_second_of_its_kind_is_new() {
    let finding = |line| format!("a.py:{line}: error: Bad  [misc]\n");
    let summary = |count| format!("Found {count} errors in 1 file (checked 1 source file)\n");
    let known = known("mypy", &(finding(1) + &summary(1)));
    let new = |output: String| {
        known
            .compare("mypy", &read("mypy", false, &output))
            .new_faults
            .iter()
            .count()
    };
    assert_eq!(
        [
            new(finding(9) + &summary(1)),
            new(finding(1) + &finding(2) + &summary(2))
        ],
        [0, 1]
    );
    assert_eq!(new("crash".into()), 1);
}

#[test]
fn breaking_a_file_is_new_and_mending_one_uncovers_what_the_base_had() {
    let compare = |before, after| known("mypy", &sample(before)).compare("mypy", &read("mypy", false, &sample(after)));
    assert!(!compare("mypy", "mypy-syntax").new_faults.is_empty());
    let mended = compare("mypy-syntax", "mypy");
    assert!(mended.new_faults.is_empty() && mended.doubt.is_some());
}

#[test]
fn a_suite_that_stops_at_a_known_failure_proves_nothing_and_an_earlier_stop_is_new() {
    let first = sample("pytest-first");
    let compare = |output: &str| known("pytest -x", &first).compare("pytest -x", &read("pytest -x", false, output));
    let same = compare(&first);
    assert!(same.new_faults.is_empty() && same.doubt.is_some());
    let other = first.replace("test_bad", "test_other");
    assert!(
        !compare(&other.replace("1 failed, 1 passed", "1 failed"))
            .new_faults
            .is_empty()
    );
    assert!(compare(&other.replace("1 passed", "5 passed")).new_faults.is_empty());
}

proptest! {
    #![proptest_config(pi_actors_model::testing::seeded(400))]

    /// Real output is cut, spliced and given stray characters.
    #[test]
    fn whatever_a_failed_command_prints_it_has_a_fault(
        (one, other) in (select(&CASES[..]), select(&CASES[..])),
        cuts in any::<[prop::sample::Index; 3]>(),
        noise in "[ -~\n✖┆é]{0,12}",
    ) {
        let [one_text, other_text] = [one.0, other.0].map(|name| sample(name).chars().collect::<Vec<_>>());
        let end = cuts[0].index(one_text.len());
        let start = cuts[1].index(other_text.len());
        let output = String::from_iter(&one_text[..end]) + &noise + &String::from_iter(&other_text[start..]);
        let command = format!("{}{noise}", &one.1[..cuts[2].index(one.1.len())]);
        let reading = read(&command, false, &output);
        prop_assert!(!reading.faults.is_empty());
        prop_assert!(reading.faults.beyond(&reading.faults).is_empty());
    }
}

#[test]
fn the_lints_of_a_crate_that_was_not_reached_are_no_new_faults() {
    let clippy = |file: &str, target: &str| {
        let output = format!(
            "error: unneeded `return` statement\n --> {file}:1:20\n\nerror: could not compile {target} due to 1 previous error\n"
        );
        Reading::of(CommandOutput {
            command: "cargo clippy",
            has_succeeded: false,
            output: Some(&output),
            reports: &[],
            roots: &[],
        })
    };
    let mut known = KnownFailures::default();
    known.learn("c", &clippy("src/lib.rs", "`r` (lib)"));
    let new_faults = |reading: Reading| known.compare("c", &reading).new_faults.iter().len();
    assert_eq!(new_faults(clippy("src/main.rs", "`r` (bin \"r\")")), 0);
    assert_eq!(new_faults(clippy("src/other.rs", "`r` (lib)")), 1);
}

#[test]
fn a_line_that_a_message_names_is_no_part_of_a_finding() {
    let redefined = |line: u32| Fault::finding("a.py", "F811", &format!("Redefinition of unused `x` from line {line}"));
    assert_eq!(redefined(12), redefined(11));
}
