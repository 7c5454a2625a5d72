//! Keeps what a branch's checks already fail, and tells whether some work adds to that.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::{Fault, Faults, Reading};

/// What a queue's checks show on one commit of its branch.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct KnownFailures {
    pub commit: String,
    /// Whether the checks have been amended, so that what was stored of them no longer holds.
    #[serde(skip)]
    pub is_outdated: bool,
    /// The reading of each command. A command that has not been read on this commit has no entry.
    readings: BTreeMap<String, Reading>,
    /// The names of the faults that have both failed and passed on the same tree.
    pub flaky: BTreeSet<String>,
}

/// How one run compares with the known failures.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Comparison {
    /// The faults that the branch does not have. The work may not land with these.
    pub new_faults: Faults,
    /// Why the run has not shown that the work is sound, even if it has no new fault.
    pub doubt: Option<&'static str>,
    /// Whether fewer tests ran than on the branch.
    pub has_fewer_tests: bool,
}

impl KnownFailures {
    /// An empty record, to take the place of one whose checks have been amended.
    pub fn outdated() -> Self {
        Self {
            is_outdated: true,
            ..Self::default()
        }
    }

    pub fn has_read(&self, command: &str) -> bool {
        self.readings.contains_key(command)
    }

    /// The faults of the command, without its flaky tests. Returns `None` if the command has not been read.
    pub fn steady_faults(&self, command: &str) -> Option<Faults> {
        let faults = self.readings.get(command)?.faults.iter();
        let steady = faults.filter(|fault| self.flaky.is_empty() || !self.flaky.contains(&fault.to_string()));
        Some(Faults::of(steady.cloned().collect()))
    }

    pub fn has_stopped_early(&self, command: &str) -> bool {
        self.readings.get(command).is_some_and(|reading| reading.stopped_early)
    }

    /// Compares a run of the command with what it fails on the branch. A command that has not been read counts as
    /// passing.
    pub fn compare(&self, command: &str, now: &Reading) -> Comparison {
        let passing = Reading::default();
        let known = self.readings.get(command).unwrap_or(&passing);
        let mut comparison = Comparison {
            new_faults: now.faults.beyond(&known.faults),
            doubt: now
                .stopped_early
                .then_some("stops at a known failure, before it has run everything"),
            has_fewer_tests: now.has_fewer_tests_than(known),
        };
        let new_faults = &comparison.new_faults;
        if has_uncovered_faults(known, now, new_faults) || has_reached_another_crate(known, now, new_faults) {
            comparison.new_faults = Faults::default();
            comparison.doubt = Some("now shows failures that a known one had hidden");
        }
        comparison
    }

    /// Takes the reading of a commit that the branch now has. It must have no new fault, or be the first of its
    /// command.
    pub fn learn(&mut self, command: &str, reading: &Reading) {
        if reading.faults.are_unread() {
            return;
        }
        let mut reading = reading.clone();
        // A run that stopped early does not replace a whole one, since what it has not reached has not been mended.
        if let Some(known) = self.readings.get(command)
            && reading.stopped_early
            && !known.stopped_early
        {
            let mut faults: Vec<_> = known.faults.iter().cloned().collect();
            faults.extend(reading.faults.beyond(&known.faults).iter().cloned());
            reading = Reading {
                faults: Faults::of(faults),
                ..known.clone()
            };
        }
        self.readings.insert(command.to_owned(), reading);
    }

    pub fn forget_readings(&mut self) {
        self.readings.clear();
    }

    /// The names of the known failures, without the flaky ones.
    pub fn names(&self) -> Vec<String> {
        let faults = self.readings.values().flat_map(|reading| reading.faults.iter());
        let mut names: Vec<_> = faults.map(Fault::to_string).collect();
        names.retain(|name| !self.flaky.contains(name));
        names
    }
}

/// Whether the work has got a crate to compile, so that the lints of what depends on it show for the first time. An error
/// of the compiler's own has a code, and is never taken for such a lint.
fn has_reached_another_crate(known: &Reading, now: &Reading, new_faults: &Faults) -> bool {
    let is_a_lint = |fault: &Fault| matches!(fault, Fault::Finding { rule, .. } if rule.is_empty());
    !new_faults.is_empty()
        && new_faults.iter().all(is_a_lint)
        && !now.stopped_early
        && !known.failed_targets.is_subset(&now.failed_targets)
        && !now.failed_targets.is_subset(&known.failed_targets)
}

/// Whether the work has mended what stopped the command, so that the new faults are those that the base hid.
fn has_uncovered_faults(known: &Reading, now: &Reading, new_faults: &Faults) -> bool {
    let has_mended_one = !known.faults.beyond(&now.faults).is_empty();
    let has_gone_further = !now.stopped_early || now.tests_run > known.tests_run || now.tools.len() > known.tools.len();
    // A test that fails after no more tests than before is one that has run, and passed, on the base.
    let has_broken_a_test = new_faults.have_a_test() && now.tests_run <= known.tests_run;
    known.stopped_early
        && !new_faults.is_empty()
        && !new_faults.are_unread()
        && has_mended_one
        && has_gone_further
        && !has_broken_a_test
}
