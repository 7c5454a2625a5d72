//! Reads the Test Anything Protocol, as `node --test`, bats, tape and Perl's tests print it.

use super::{Fault, section::Section};

/// Reads TAP output. Returns `None` if the text is not TAP.
pub(super) fn read(text: &str) -> Option<Section> {
    let mut section = Section {
        tool: "TAP",
        runs_tests: true,
        ..Section::default()
    };
    let mut planned = None;
    let mut top_level_tests = 0_usize;
    let mut tests_run = 0;
    // The indentation of the block of YAML that the line is in, if it is in one.
    let mut diagnostics: Option<usize> = None;
    let mut follows_a_test = false;
    for line in text.lines() {
        let words = line.trim();
        let indentation = line.len() - line.trim_start().len();
        if let Some(opened_at) = diagnostics {
            if words == "..." && opened_at == indentation {
                diagnostics = None;
            }
            continue;
        }
        if std::mem::take(&mut follows_a_test) && words == "---" {
            diagnostics = Some(indentation);
        } else if let Some(count) = plan(line) {
            planned = Some(planned.unwrap_or(0_usize).saturating_add(count));
        } else if words.starts_with("Bail out!") {
            section.stopped_early = true;
        } else if let Some((has_passed, description)) = test_point(words) {
            follows_a_test = true;
            top_level_tests += usize::from(indentation == 0);
            let (name, directive) = description.split_once("# ").unwrap_or((description, ""));
            let directive = directive.to_ascii_uppercase();
            if !directive.starts_with("SKIP") && !directive.starts_with("TODO") {
                tests_run += 1;
                if !has_passed {
                    section.faults.push(Fault::test(name));
                }
            }
        }
    }
    let has_a_header = text.lines().any(|line| line.starts_with("TAP version "));
    if !has_a_header && (planned.is_none() || top_level_tests == 0) {
        return None;
    }
    section.broke_off = planned.is_none_or(|planned| top_level_tests < planned);
    section.is_whole = planned == Some(top_level_tests);
    section.tests_run = Some(tests_run);
    Some(section)
}

/// The number of tests in a line such as `1..12`.
fn plan(line: &str) -> Option<usize> {
    line.strip_prefix("1..")?.split(" #").next()?.trim_end().parse().ok()
}

/// Whether a line such as `not ok 2 - sums` is a pass, and what follows its number.
fn test_point(words: &str) -> Option<(bool, &str)> {
    let (has_passed, rest) = match words.strip_prefix("not ") {
        Some(rest) => (false, rest.strip_prefix("ok")?),
        None => (true, words.strip_prefix("ok")?),
    };
    if !rest.is_empty() && !rest.starts_with(' ') {
        return None;
    }
    let description = rest.trim_start().trim_start_matches(|c: char| c.is_ascii_digit());
    let description = description.trim_start().trim_start_matches("- ");
    // A test with no description is known by its number.
    Some((
        has_passed,
        if description.is_empty() {
            rest.trim()
        } else {
            description
        },
    ))
}
