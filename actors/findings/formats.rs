//! Reads the standard reports: JUnit for tests, and SARIF for findings.

use junit_parser::TestSuite;
use serde::Deserialize;
use serde_sarif::sarif::{Result as SarifResult, ResultLevel, Sarif};

use super::{Fault, section::Section};

/// Reads a report file, which may be TAP too.
pub(super) fn read_file(text: &str) -> Option<Section> {
    read(text).or_else(|| super::tap::read(text))
}

/// Reads the report that the text is, or holds among other lines.
pub(super) fn read(text: &str) -> Option<Section> {
    junit(text).or_else(|| sarif(text))
}

/// Reads a JUnit report. Returns `None` if the text has none, or one that is cut short or nested too deeply.
fn junit(text: &str) -> Option<Section> {
    let report = &text[text.find("<testsuite")?..];
    let before = text[..text.len() - report.len()].rsplit('\n').next()?;
    if !before.is_empty() && !before.trim_start_matches('\u{feff}').starts_with("<?xml") {
        return None;
    }
    // The parser takes a report that is cut short, and recurses into suites, so both are ruled out first.
    let closing = if report.starts_with("<testsuites") {
        "</testsuites>"
    } else {
        "</testsuite>"
    };
    let report = &report[..report.rfind(closing)? + closing.len()];
    if nesting(report) > 64 {
        return None;
    }
    let mut unread: Vec<TestSuite> = junit_parser::from_reader(report.as_bytes()).ok()?.suites;
    let mut faults = Vec::new();
    let mut tests_run = 0;
    while let Some(suite) = unread.pop() {
        for case in suite.cases.iter().filter(|case| !case.status.is_skipped()) {
            tests_run += 1;
            if !case.status.is_success() {
                faults.push(Fault::test(&case.name));
            }
        }
        unread.extend(suite.suites);
    }
    Some(Section {
        tool: "JUnit",
        faults,
        is_whole: true,
        tests_run: Some(tests_run),
        runs_tests: true,
        ..Section::default()
    })
}

/// How deep the report's suites lie in one another.
fn nesting(report: &str) -> usize {
    let mut depth = 0_usize;
    let mut deepest = 0;
    for tag in report.split('<') {
        let is_closed = tag.split_once('>').is_some_and(|(inside, _)| inside.ends_with('/'));
        if tag.starts_with("testsuite") && !is_closed {
            depth += 1;
            deepest = deepest.max(depth);
        } else if tag.starts_with("/testsuite") {
            depth = depth.saturating_sub(1);
        }
    }
    deepest
}

/// Reads a SARIF report. Suppressed results, and those of the level `none`, are left out.
fn sarif(text: &str) -> Option<Section> {
    if !text.contains("\"runs\"") {
        return None;
    }
    let start = if text.starts_with('{') { 0 } else { text.find("\n{")? };
    let report = Sarif::deserialize(&mut serde_json::Deserializer::from_str(&text[start..])).ok()?;
    let mut section = Section {
        tool: "SARIF",
        is_whole: true,
        ..Section::default()
    };
    for run in report.runs {
        // A run with no list of results has failed to start.
        section.is_whole &= run.results.is_some() && run.invocations.iter().flatten().all(|it| it.execution_successful);
        for result in run.results.iter().flatten() {
            let is_suppressed = result.suppressions.as_ref().is_some_and(|list| !list.is_empty());
            if result.level != Some(ResultLevel::None) && !is_suppressed {
                section.faults.push(finding(result));
            }
        }
    }
    Some(section)
}

/// The address of the file at a result's first location.
fn file_address(result: &SarifResult) -> Option<&str> {
    let location = result.locations.as_ref()?.first()?;
    let file = location.physical_location.as_ref()?.artifact_location.as_ref()?;
    file.uri.as_deref()
}

fn finding(result: &SarifResult) -> Fault {
    let address = file_address(result);
    Fault::finding(
        &percent_encoding::percent_decode_str(address.unwrap_or_default()).decode_utf8_lossy(),
        result.rule_id.as_deref().unwrap_or_default(),
        result.message.text.as_deref().unwrap_or_default(),
    )
}
