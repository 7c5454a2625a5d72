//! Decides how often a failed command is run again before anyone is blamed for it.

use std::collections::BTreeSet;

use super::{Fault, Faults};

/// How many runs a failing test gets. A test that fails one time in three fails three times running in one case of 27,
/// and six times in one of 729.
const RUNS_OF_A_TEST: u32 = 3;
/// How many runs a test gets that is known to come and go.
const RUNS_OF_A_FLAKY_TEST: u32 = 6;

/// The failed runs of one command on one tree. Only a run with no fault clears them.
#[derive(Clone, Debug)]
pub struct FailedRuns {
    command: String,
    runs: u32,
    /// The faults that some run had.
    ever: BTreeSet<Fault>,
    /// The faults that every run had.
    always: BTreeSet<Fault>,
}

impl FailedRuns {
    /// Begins the record after the command's first failed run.
    pub fn after(command: &str, faults: &Faults) -> Self {
        let ever: BTreeSet<_> = faults.iter().cloned().collect();
        Self {
            command: command.to_owned(),
            runs: 1,
            always: ever.clone(),
            ever,
        }
    }

    /// Adds a further failed run, which had these faults.
    pub fn failed_again(&mut self, faults: &Faults) {
        let now: BTreeSet<_> = faults.iter().cloned().collect();
        self.runs += 1;
        self.always.retain(|fault| now.contains(fault));
        self.ever.extend(now);
    }

    /// Whether to run the command again. `flaky` has the names of what is known to come and go. A failure that cannot
    /// be read gets `runs_if_unread` runs.
    pub fn is_worth_another_run(&self, flaky: &BTreeSet<String>, runs_if_unread: u32) -> bool {
        let runs_for = |fault: &Fault| match fault {
            _ if flaky.contains(&fault.describe(&self.command)) => RUNS_OF_A_FLAKY_TEST.max(runs_if_unread),
            Fault::Test(_) => RUNS_OF_A_TEST.max(runs_if_unread),
            Fault::Unread => runs_if_unread,
            Fault::Finding { .. } => 1,
        };
        // One fault that has failed in all of its runs settles it. With no fault common to every run, all look flaky.
        let most_runs = self.always.iter().map(runs_for).min().unwrap_or(RUNS_OF_A_FLAKY_TEST);
        self.runs < most_runs
    }

    /// The names of all that has failed. They are flaky if the next run passes.
    pub fn names(&self) -> BTreeSet<String> {
        self.ever.iter().map(|fault| fault.describe(&self.command)).collect()
    }

    /// The names of the tests that have failed in some runs and not in others.
    pub fn names_that_came_and_went(&self) -> BTreeSet<String> {
        let tests = self
            .ever
            .difference(&self.always)
            .filter(|it| matches!(it, Fault::Test(_)));
        tests.map(Fault::to_string).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn runs(failures: &[&[Fault]], flaky: &[&str]) -> usize {
        let flaky = flaky.iter().map(|name| name.to_string()).collect();
        let mut failures = failures.iter().cycle().map(|faults| Faults::of(faults.to_vec()));
        let mut retrial = FailedRuns::after("make", &failures.next().unwrap());
        while retrial.is_worth_another_run(&flaky, 2) {
            retrial.failed_again(&failures.next().unwrap());
        }
        retrial.runs as usize
    }

    #[test]
    fn what_may_come_and_go_is_run_more_often() {
        let a = Fault::test("a");
        let b = Fault::test("b");
        let finding = Fault::finding("f", "r", "m");
        let both = [a.clone(), b.clone()];
        assert_eq!([runs(&[&[finding]], &[]), runs(&[&[Fault::Unread]], &[])], [1, 2]);
        assert_eq!(
            [runs(&[&both], &[]), runs(&[&both], &["a"]), runs(&[&both], &["a", "b"])],
            [3, 3, 6]
        );
        assert_eq!(
            [runs(&[&[a], &[b]], &[]), runs(&[&[Fault::Unread]], &["`make`"])],
            [6, 6]
        );
    }
}
