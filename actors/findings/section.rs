//! One tool's share of a command's output. Every reader of a format or a tool gives its result in this form.

use super::Fault;

/// What one tool has said in a command's output.
#[derive(Debug, Default)]
pub(super) struct Section {
    pub tool: &'static str,
    /// The words of a command that start the tool.
    pub started_by: &'static [&'static str],
    pub faults: Vec<Fault>,
    /// Whether the faults agree with the tool's own count of them.
    pub is_whole: bool,
    /// How many tests have passed or failed, if the tool is a test runner that counts them.
    pub tests_run: Option<usize>,
    pub runs_tests: bool,
    /// Whether the tool gave up at a failure before it had looked at everything, so that its faults may hide others.
    pub stopped_early: bool,
    /// Whether the tool has begun to run tests, and has not said how they ended.
    pub broke_off: bool,
}
