//! Reads each tool's default output. A tool is a row of patterns, and `samples/` has what it really printed.

use std::sync::OnceLock;

use regex::{Captures, Regex};

use super::{
    Fault, PlacedFault,
    section::Section,
    shell::{self, Step},
};

/// A regex whose `^` and `$` match at each line. It is compiled when a tool is first met. An empty one matches nothing.
struct Pattern {
    source: &'static str,
    compiled: OnceLock<Regex>,
}

const fn pattern(source: &'static str) -> Pattern {
    Pattern {
        source,
        compiled: OnceLock::new(),
    }
}

impl Pattern {
    fn all<'t>(&self, text: &'t str) -> Vec<Captures<'t>> {
        if self.source.is_empty() {
            return Vec::new();
        }
        let compile = || Regex::new(&format!("(?m){}", self.source)).expect("a valid regex");
        self.compiled.get_or_init(compile).captures_iter(text).collect()
    }

    fn is_in(&self, text: &str) -> bool {
        !self.all(text).is_empty()
    }

    /// Adds up the number that each match captures.
    fn sum(&self, text: &str) -> usize {
        let mut sum = 0_usize;
        for found in self.all(text) {
            let number = found.iter().skip(1).flatten().next();
            sum = sum.saturating_add(number.and_then(|it| it.as_str().parse().ok()).unwrap_or(0));
        }
        sum
    }
}

/// The patterns by which one tool's output is read.
pub(super) struct Tool {
    pub name: &'static str,
    /// The words of a command that start it.
    started_by: &'static [&'static str],
    /// Texts of which the tool's output has at least one. They spare most outputs most patterns.
    signs: &'static [&'static str],
    runs_tests: bool,
    /// Matches a failed `test`, or a finding's `file`, `rule` and `message`. A group may have a twin, such as `file2`.
    /// A match with nothing but a `file` is a heading for those that follow. One with `ignored` is no fault.
    fault: Pattern,
    /// Matches the tool's own summary of the run. `failed` and `passed` are looked for in that.
    summary: Pattern,
    /// Captures a number of failures.
    failed: Pattern,
    /// Captures a number of tests that passed.
    passed: Pattern,
    /// Matches where a run of tests begins, which a summary must then end.
    beginning: Pattern,
    /// Matches a sign that the tool has not looked at everything.
    stop: Pattern,
    /// Matches a failure that `fault` does not match, or a sign that the tool has left some out.
    unread: Pattern,
    /// How the number in the summary stands to the faults that are listed.
    counting: Counting,
}

/// How the count in a tool's summary must compare with the faults that it lists.
#[derive(PartialEq)]
enum Counting {
    Exactly,
    /// The tool lists at least as many as it counts. It may list a fault twice, or a group of tests beside its members.
    AtLeast,
    /// The tool prints no count.
    Not,
}

impl Tool {
    /// Reads what this tool has said in the text. Returns `None` if its output is not there.
    pub(super) fn read(&self, text: &str, command: &str) -> Option<Section> {
        let is_silent = self.is_silent(text, command);
        if !is_silent && !self.signs.iter().any(|sign| text.contains(sign)) {
            return None;
        }
        let summaries: Vec<_> = self
            .summary
            .all(text)
            .iter()
            .map(|found| found.get_match().as_str())
            .collect();
        let summary = summaries.join("\n");
        let mut faults = self.faults(text);
        let broke_off = is_silent || self.beginning.all(text).len() > summaries.len();
        if self.counting == Counting::AtLeast {
            faults.sort();
            faults.dedup();
        }
        let is_recognised = !summaries.is_empty() || self.counting == Counting::Not && !faults.is_empty();
        if !is_recognised && !broke_off {
            return None;
        }
        let failed = self.failed.sum(&summary);
        let agrees = match self.counting {
            Counting::Exactly => faults.len() == failed,
            Counting::AtLeast => faults.len() >= failed,
            Counting::Not => true,
        };
        let counts_tests = !self.passed.source.is_empty();
        Some(Section {
            tool: self.name,
            started_by: self.started_by,
            faults,
            is_whole: agrees && !self.unread.is_in(text),
            tests_run: counts_tests.then(|| self.tests_run(&summary, failed)),
            runs_tests: self.runs_tests,
            stopped_early: self.stop.is_in(text) || self.runs_tests && stops_at_a_failure(command),
            broke_off,
        })
    }

    /// How many tests have passed or failed, by the tool's summary.
    fn tests_run(&self, summary: &str, failed: usize) -> usize {
        static NOT_RUN: Pattern = pattern(r"(?:skipped|expected failures)=([0-9]+)");
        static ERRORS: Pattern = pattern(r"([0-9]+) errors?");
        let passed = self.passed.sum(summary);
        match self.name {
            // unittest counts all tests, and not those that have passed.
            "unittest" => passed.saturating_sub(NOT_RUN.sum(summary)),
            // An error may be that of a file, or come on top of a test's own outcome.
            "pytest" => passed.saturating_add(failed).saturating_sub(ERRORS.sum(summary)),
            _ => passed.saturating_add(failed),
        }
    }

    /// Whether the command ran this Python test runner, and that printed nothing but its dots. This happens when code
    /// exits as it is imported.
    fn is_silent(&self, text: &str, command: &str) -> bool {
        let starts_it = |step: &Step| step.python_module().or(step.program_name()) == Some(self.name);
        matches!(self.name, "pytest" | "unittest")
            && text.trim().chars().all(|character| ".sxFE".contains(character))
            && !command.contains(['>', '|', '$'])
            && !command.contains("no:terminal")
            && shell::steps(command).last().is_some_and(starts_it)
    }

    fn faults(&self, text: &str) -> Vec<Fault> {
        self.placed_faults(text)
            .into_iter()
            .map(|placed| placed.fault)
            .collect()
    }

    /// The faults that the tool lists in the text, each with its line or with what was said about it.
    pub(super) fn placed_faults(&self, text: &str) -> Vec<PlacedFault> {
        let mut faults = Vec::new();
        let mut heading = "";
        for found in self.fault.all(text) {
            let group = |name: &str| found.name(name).or_else(|| found.name(&format!("{name}2")));
            let [test, file, rule, message] =
                ["test", "file", "rule", "message"].map(|name| Some(group(name)?.as_str()));
            match (test, message) {
                _ if group("ignored").is_some() => {}
                (Some(test), _) => faults.push(PlacedFault {
                    fault: Fault::test(&format!("{} {test}", file.unwrap_or(heading))),
                    line: None,
                    printed_line: crate::model::text::one_line(&found[0], 600),
                }),
                (_, Some(message)) => {
                    // The line follows the file's name, or begins the finding where the file is a heading.
                    let after_the_file = group("file").map_or(found.get_match().start(), |file| file.end());
                    let rest = text[after_the_file..].trim_start_matches([':', '(', ' ']);
                    let digits = rest.split(|c: char| !c.is_ascii_digit()).next().unwrap_or_default();
                    faults.push(PlacedFault {
                        fault: Fault::finding(file.unwrap_or(heading), rule.unwrap_or(""), message),
                        line: digits.parse::<u32>().ok().map(|line| line as usize),
                        printed_line: String::new(),
                    });
                }
                _ => heading = file.unwrap_or_default(),
            }
        }
        faults
    }
}

/// Whether the command has a flag that stops its tests at the first failure. Some runners do not say that they have
/// stopped.
fn stops_at_a_failure(command: &str) -> bool {
    let is_such_a_flag = |word: &str| matches!(word, "-f" | "-failfast" | "--failfast") || word.starts_with("--bail");
    command.split_whitespace().any(is_such_a_flag)
}

/// A tool that reports findings, with no patterns yet. `row!` sets those.
const fn linter(name: &'static str, started_by: &'static [&'static str], signs: &'static [&'static str]) -> Tool {
    Tool {
        name,
        started_by,
        signs,
        runs_tests: false,
        fault: pattern(""),
        summary: pattern(""),
        failed: pattern(""),
        passed: pattern(""),
        beginning: pattern(""),
        stop: pattern(""),
        unread: pattern(""),
        counting: Counting::Exactly,
    }
}

/// A tool that runs tests, with no patterns yet.
const fn runner(name: &'static str, started_by: &'static [&'static str], signs: &'static [&'static str]) -> Tool {
    let mut tool = linter(name, started_by, signs);
    tool.runs_tests = true;
    tool
}

/// Sets some of a tool's patterns. A constant cannot use `..` on a value that has a destructor.
macro_rules! row {
    ($tool:expr, $counting:ident, { $($field:ident: $source:expr,)* }) => {{
        let mut tool = $tool;
        $(tool.$field.source = $source;)*
        tool.counting = Counting::$counting;
        tool
    }};
}

/// Every tool whose default output can be read.
pub(super) static TOOLS: [Tool; 16] = [
    row!(runner("pytest", &["pytest", "py.test"], &[" passed", " failed", " error", " skipped", " xfailed", " deselected", "no tests ran", "test session starts"]), Exactly, {
        fault: r"^(?:FAILED|ERROR|SUBFAILED[^\n]*?[)\]]) (?<test>[^ \n\[:]+\.[a-z]+(?:::[^ \n\[]+(?:\[[^\n]*?\])?)?)(?: - [^\n]*)?$",
        summary: r"^=* ?(?:(?:[0-9]+ [a-z][a-z ]*,? )+|no tests ran |[0-9/]+ tests? collected[^\n]*)in [0-9.]+s[^\n]*$",
        failed: r"([0-9]+) (?:failed|errors?)",
        passed: r"([0-9]+) passed",
        beginning: r"\A[^=]*=+ test session starts =+$",
        stop: r"^!+ (?:stopping after|Interrupted|xdist)",
        unread: r"^INTERNALERROR>|^FAIL Required test coverage|^ERROR: Coverage failure",
    }),
    row!(runner("unittest", &["unittest", "test"], &["\nRan "]), Exactly, {
        fault: r"^={70}\n(?:FAIL|ERROR|UNEXPECTED SUCCESS): (?<test>[^\n]+)$",
        summary: r"^Ran [0-9]+ tests? in [0-9.]+s\n\n(?:OK|FAILED|NO TESTS RAN)[^\n]*$",
        failed: r"(?:\(|, )(?:failures|errors|unexpected successes)=([0-9]+)",
        passed: r"Ran ([0-9]+)",
    }),
    row!(runner("jest", &["jest"], &["Test Suites:", "process.exit called"]), AtLeast, {
        fault: r"^ ?FAIL +(?:\./)?(?<file>[^\n]+?)(?: \([0-9.]+ m?s[^\n]*\))?$|^  ● (?:(?<ignored>Console$)|(?<test>[^ \n][^\n]*))",
        summary: r"^Tests: +[^\n]*total$",
        failed: r"([0-9]+) failed",
        passed: r"([0-9]+) passed",
        beginning: r"^ +● +process\.exit called with",
        stop: r"^Test Suites: [^\n]* of [0-9]+ total",
        unread: r"^Jest: [^\n]*threshold",
    }),
    row!(runner("vitest", &["vitest"], &["Test Files "]), AtLeast, {
        fault: r"^ FAIL +(?<test>[^\n]+)$",
        summary: r"^ +Tests  [^\n]+$",
        failed: r"([0-9]+) failed",
        passed: r"([0-9]+) passed",
        unread: r"^ +Errors  [0-9]+ error|^ERROR: Coverage for",
    }),
    row!(runner("node --test", &["--test"], &["ℹ duration_ms"]), Exactly, {
        fault: r"^test at (?<file>[^\n]+?):[0-9]+:[0-9]+\n[✖⚠] (?<test>[^\n]+?)(?: \([0-9.]+ms\))?(?<ignored> # [^\n]*)?$",
        summary: r"^ℹ pass [0-9]+\nℹ fail [0-9]+\nℹ cancelled [0-9]+$",
        failed: r"(?:fail|cancelled) ([0-9]+)",
        passed: r"pass ([0-9]+)",
    }),
    row!(runner("go test", &["test"], &["--- FAIL: ", "FAIL\t", "ok  \t"]), Not, {
        fault: r"^ *--- FAIL: (?<test>[^ \n]+) \(|^FAIL\t(?<test2>[^ \t\n]+)\t",
        summary: r"^(?:ok  |FAIL)\t[^\n]+$",
        stop: r"^panic: ",
        unread: r"^FAIL\t[^\n]+ \[(?:build|setup) failed\]",
    }),
    row!(runner("nextest", &["nextest"], &["     Summary ["]), AtLeast, {
        fault: r"^ +(?:FAIL|TIMEOUT|ABORT|SIG[A-Z]+|LEAK-FAIL|FAIL \+ LEAK) \[[^\]\n]*\] (?:\([^)\n]*\) )?(?<test>[^\n]+)$",
        summary: r"^ +Summary \[[^\n]+$",
        failed: r"([0-9]+) (?:failed|timed out|exec failed)",
        passed: r"([0-9]+) passed",
        stop: r"^ +Summary \[[^\]\n]*\] [0-9]+/[0-9]+ tests? run",
    }),
    row!(runner("cargo test", &["test", "t"], &["\nrunning ", "test result: "]), Exactly, {
        fault: r"^---- (?<test>[^\n]+?)(?: \(line [0-9]+\))? stdout ----$",
        summary: r"^test result: [^\n]+$",
        failed: r"([0-9]+) failed",
        passed: r"([0-9]+) passed",
        beginning: r"(?:\A|^ +(?:Running|Doc-tests) [^\n]+\n)\nrunning [0-9]+ tests?$",
        stop: r"^error: (?:doc)?test failed, to rerun pass [^\n]*\n?(?:\z|make|npm)",
        unread: r"process didn't exit successfully",
    }),
    row!(linter("rustc", &["clippy", "check", "build"], &["could not compile"]), Not, {
        fault: r"^error(?:\[(?<rule>E[0-9]+)\])?: (?<message>[^\n]+)\n +--> (?<file>[^\n]+?):[0-9]+:[0-9]+$(?:(?:\n[^e\n][^\n]*)*?\n += help: for further information visit [^\n#]+#(?<rule2>[a-z0-9_]+)$)?",
        stop: r"^error\[E|^error: (?:expected|unexpected|this file contains)|^warning: build failed",
    }),
    row!(linter("ruff", &["ruff"], &["Found ", "All checks passed!"]), Exactly, {
        fault: r"^(?<rule>[A-Z]+[0-9]+|[a-z]+(?:-[a-z]+)+):? (?:\[\*\] )?(?<message>[^\n]+)\n +--> (?<file>[^\n]+?):[0-9]+:[0-9]+$|^(?<file2>[^\n:]+\.(?:pyi?|ipynb|toml)):[0-9]+:[0-9]+: (?<rule2>[A-Z]+[0-9]+|[a-z]+(?:-[a-z]+)+):? (?:\[\*\] )?(?<message2>[^\n]+)$",
        summary: r"^Found [0-9]+ errors?(?: \([0-9]+ fixed, [0-9]+ remaining\))?\.$|^All checks passed!$",
        failed: r"Found ([0-9]+) errors?\.|([0-9]+) remaining",
        stop: r"(?:^|: )invalid-syntax: ",
    }),
    row!(linter("mypy", &["mypy", "dmypy"], &[" source file", "further checking"]), Exactly, {
        fault: r"^(?<file>[^\n:]+\.pyi?)(?::[0-9]+)*: error: (?<message>[^\n]+?)(?:  \[(?<rule>[a-z-]+)\])?$",
        summary: r"^Found [0-9]+ errors? in [0-9]+ files? \([^\n]+$|^Success: no issues found[^\n]+$",
        failed: r"Found ([0-9]+)",
        stop: r"errors prevented further checking",
    }),
    row!(linter("pyright", &["pyright", "basedpyright"], &[" information", " note"]), Exactly, {
        fault: r"^  (?<file>[^\n]+?):[0-9]+:[0-9]+ - error: (?<message>[^\n]+?)(?: \((?<rule>report[A-Za-z]+)\))?$",
        summary: r"^[0-9]+ errors?, [0-9]+ warnings?, [0-9]+ (?:information|note)s? ?$",
        failed: r"([0-9]+) error",
    }),
    row!(linter("eslint", &["eslint"], &["✖ "]), Exactly, {
        fault: r"^(?<file>[^ \n][^\n]*\.[a-z]+)$|^ +[0-9]+:[0-9]+ +(?:error|(?<ignored>warning)) +(?<message>[^\n]+?)(?:  +(?<rule>[^ \n]+))?$",
        summary: r"^✖ [0-9]+ problems? \([^\n]+$",
        failed: r"([0-9]+) error",
        stop: r" error +Parsing error",
        unread: r"^ESLint found too many warnings",
    }),
    row!(linter("tsc", &["tsc", "tsgo", "vue-tsc"], &["error TS"]), Not, {
        fault: r"^(?<file>[^ \n][^\n]*?)(?:\([0-9]+,[0-9]+\):|:[0-9]+:[0-9]+ -) error (?<rule>TS[0-9]+): (?<message>[^\n]+)$",
        stop: r"error TS1[0-9]{3}:",
        unread: r"^error TS",
    }),
    row!(linter("go vet or golangci-lint", &["vet", "golangci-lint", "staticcheck"], &[".go:"]), Not, {
        fault: r"^(?:vet: )?(?<file>[^ \t\n:]+\.go):[0-9]+(?::[0-9]+)?: (?<message>[^\n]+?)(?: \((?<rule>[a-zA-Z0-9]+)\))?$",
        stop: r"^vet: |\(typecheck\)$",
        // golangci-lint shows no more than 50 findings of one linter.
        unread: r"^\* [a-z0-9]+: 50$",
    }),
    row!(linter("semgrep", &["semgrep"], &["Scan Summary"]), Exactly, {
        fault: r"^    (?<file>[^ \n][^\n]*?) *$|^ +[0-9]+┆ (?<message>[^\n]*)\n(?: +[0-9]+┆[^\n]*\n)*",
        summary: r"^Ran [0-9]+ rules? on [0-9]+ files?: [^\n]+$",
        failed: r"([0-9]+) finding",
    }),
];
