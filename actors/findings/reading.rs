//! What one run of one command has shown.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
    sync::LazyLock,
};

use regex::Regex;
use serde::{Deserialize, Serialize};

use super::{Fault, Faults, formats, section::Section, shell, tap, tools::TOOLS};

/// The largest output or report that is read.
pub const LARGEST_OUTPUT: usize = 16 << 20;

/// All that one run of a command has left to read.
#[derive(Clone, Copy)]
pub struct CommandOutput<'a> {
    pub command: &'a str,
    pub has_succeeded: bool,
    /// The command's output. It is `None` if it is too large, or if the command was cut short.
    pub output: Option<&'a str>,
    /// The report files that the command names and has written.
    pub reports: &'a [String],
    /// The folders that paths are made relative to.
    pub roots: &'a [PathBuf],
}

/// What one run of one command has shown.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Reading {
    /// What the command reports as wrong. It is empty if, and only if, the command has passed.
    pub faults: Faults,
    /// How many tests have passed or failed, if a runner says so.
    pub tests_run: Option<usize>,
    /// The tools whose output was recognised.
    pub tools: BTreeSet<String>,
    /// Whether the command has failed before it came to its end, so that its faults may hide others.
    pub stopped_early: bool,
    /// Why the command has failed although it exited with 0, if that is so.
    pub objection: Option<String>,
    /// The program that its shell could not find.
    pub missing_program: Option<String>,
    /// The crates' targets that cargo could not compile. What depends on one of them has not been checked.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub failed_targets: BTreeSet<String>,
}

impl Reading {
    /// The reading of a failure that cannot be read.
    pub fn unread() -> Self {
        Self {
            faults: Faults::of(vec![Fault::Unread]),
            stopped_early: true,
            ..Self::default()
        }
    }

    /// Reads a run's output and reports. A failure that is not understood in full gives one `Fault::Unread`.
    pub fn of(printed: CommandOutput<'_>) -> Self {
        let mut text = printed.output.map(|output| plain_text(output, printed.roots));
        if printed.command.contains("--keep-going") {
            // cargo prints this at the first failure, even if it then goes on.
            text = text.map(|text| text.replace("warning: build failed, waiting for other jobs to finish...\n", ""));
        }
        let mut sections = Vec::new();
        for report in printed.reports {
            sections.extend(formats::read_file(&without_roots(report, printed.roots)));
        }
        if let Some(text) = &text {
            sections = without_repeats(sections, sections_in(text, printed.command));
        }

        let text = text.unwrap_or_default();
        let mut reading = Self {
            tests_run: sections
                .iter()
                .filter_map(|section| section.tests_run)
                .reduce(usize::saturating_add),
            tools: sections.iter().map(|section| section.tool.to_owned()).collect(),
            failed_targets: failed_targets(&text),
            missing_program: missing_program(&text, printed.command, &sections),
            ..Self::default()
        };
        // An exit code of 0 stands, unless the output shows that the command did not do its work.
        let broken_off = sections.iter().find(|section| section.broke_off);
        if printed.has_succeeded {
            reading.objection = match (&reading.missing_program, broken_off) {
                (Some(program), _) => Some(format!("its shell could not find `{program}`")),
                (_, Some(section)) => Some(format!("{} ended before it had run its tests", section.tool)),
                _ => return reading,
            };
        }
        let is_understood = printed.output.is_some()
            && !printed.has_succeeded
            && reading.missing_program.is_none()
            && sections.iter().all(|section| section.is_whole && !section.broke_off)
            && sections.iter().any(|section| !section.faults.is_empty());
        reading.stopped_early = !is_understood || stopped_early(&sections, printed.command, &text);
        reading.faults = if is_understood {
            Faults::of(sections.into_iter().flat_map(|section| section.faults).collect())
        } else {
            Faults::of(vec![Fault::Unread])
        };
        reading
    }

    /// Whether this run had fewer tests than `earlier`, although it did not stop early.
    pub fn has_fewer_tests_than(&self, earlier: &Self) -> bool {
        !self.stopped_early && self.tests_run.unwrap_or(0) < earlier.tests_run.unwrap_or(0)
    }
}

/// Joins the sections of the report files with those of the output, so that no fault is counted twice. A report file
/// says again what its tool has printed, and may have other names for it.
fn without_repeats(mut reports: Vec<Section>, mut printed: Vec<Section>) -> Vec<Section> {
    reports.retain(|report| {
        let says_the_same = |section: &Section| {
            section.is_whole && section.runs_tests == report.runs_tests && section.faults.len() == report.faults.len()
        };
        !printed.iter().any(says_the_same)
    });
    if reports.iter().any(|report| report.runs_tests) {
        printed.retain(|section| !section.runs_tests);
    }
    reports.extend(printed);
    reports
}

/// The targets that cargo says it could not compile.
fn failed_targets(text: &str) -> BTreeSet<String> {
    let rests = text
        .lines()
        .filter_map(|line| line.strip_prefix("error: could not compile "));
    rests
        .map(|rest| rest.split(" due to ").next().unwrap_or(rest).to_owned())
        .collect()
}

/// What each tool that is recognised has said in the output. A JUnit or SARIF report there is taken alone.
fn sections_in(text: &str, command: &str) -> Vec<Section> {
    if let Some(report) = formats::read(text) {
        return vec![report];
    }

    let mut sections = Vec::from_iter(tap::read(text));
    for tool in &TOOLS {
        // nextest quotes what each failed test's own binary has printed.
        let is_quoted = tool.name == "cargo test" && sections.iter().any(|section| section.tool == "nextest");
        if !is_quoted {
            sections.extend(tool.read(text, command));
        }
    }
    sections
}

/// The output without colours, and with paths that start from the roots.
pub fn plain_text(output: &str, roots: &[PathBuf]) -> String {
    let text = anstream::adapter::strip_str(output).to_string();
    without_roots(&text.replace("\r\n", "\n"), roots)
}

/// The text with each root taken off the paths and `file:` addresses that start with it.
fn without_roots(text: &str, roots: &[PathBuf]) -> String {
    let mut text = text.to_owned();
    for root in roots
        .iter()
        .filter(|root| *root != Path::new("/") && root.is_absolute())
    {
        if let Ok(address) = url::Url::from_directory_path(root) {
            text = text.replace(address.as_str(), "");
        }
        text = text.replace(&format!("{}/", root.display()), "");
    }
    text
}

/// The program that the shell says it could not find, if any. A test may well print such a line, so in the output of
/// tests it counts only for a program that the command itself starts.
fn missing_program(text: &str, command: &str, sections: &[Section]) -> Option<String> {
    static NOT_FOUND: LazyLock<Regex> = LazyLock::new(|| {
        let source = r"(?m)^(?:[^ \n:]*sh(?:: line [0-9]+|: [0-9]+)?|[^ \n:]+: (?:line )?[0-9]+): (?:eval: |exec: )?([^ \n:]+): (?:command )?not found$";
        Regex::new(source).expect("a valid regex")
    });
    if !text.contains("not found") {
        return None;
    }
    let has_tests = sections.iter().any(|section| section.runs_tests && !section.broke_off);
    let steps = shell::steps(command);
    let mut programs = NOT_FOUND.captures_iter(text).map(|found| found[1].to_owned());
    programs.find(|program| !has_tests || steps.iter().any(|step| step.program() == Some(program)))
}

/// Whether the command ended at a failure before its last step had run to the end. `a && b` ends at a failing `a`, and
/// so does a script of npm's, whose text npm prints.
fn stopped_early(sections: &[Section], command: &str, text: &str) -> bool {
    let failing: Vec<_> = sections.iter().filter(|section| !section.faults.is_empty()).collect();
    let steps = shell::steps(command);
    let Some(mut last) = steps.last().cloned() else {
        return true;
    };
    let mut has_one_step = steps.iter().filter(|step| step.program() != Some("cd")).count() == 1;
    if last.is_a_package_script() && has_one_step {
        let script = text.lines().filter_map(|line| line.strip_prefix("> ")).nth(1);
        let steps = shell::steps(script.unwrap_or_default());
        has_one_step = steps.len() <= 1;
        last = steps.last().cloned().unwrap_or(last);
    }
    // What a script or a Makefile does after a failure cannot be seen. Tests are taken to be its last step.
    let is_the_last = |section: &&Section| {
        last.names_one_of(section.started_by) || has_one_step && (section.runs_tests || section.started_by.is_empty())
    };
    failing.iter().any(|section| section.stopped_early) || !failing.iter().any(is_the_last)
}
