//! What a run of checks has shown.

use crate::{
    acceptance::CommandRun,
    findings::{Faults, KnownFailures},
    model::{Check, JobId, text::some_of},
    worker::CheckInputs,
};

/// What one run has shown.
#[derive(Clone)]
pub(super) struct SuiteRun {
    /// The queue's checks that have passed, or have failed only as was known.
    pub checks: Vec<CommandRun>,
    /// The failure that ended the run.
    pub failure: Option<Failed>,
    /// Whose files the checks have read.
    pub inputs: CheckInputs,
    /// Whether the tree had build output before the commands ran.
    pub had_build_output: bool,
}

impl SuiteRun {
    pub(super) fn empty() -> Self {
        Self {
            checks: Vec::new(),
            failure: None,
            inputs: CheckInputs::TheTree,
            had_build_output: false,
        }
    }

    /// Makes the run of a tree whose `prepare` or `setup` has failed.
    pub(super) fn unprepared(run: CommandRun) -> Self {
        Self {
            failure: Some(Failed::wholly(run, None)),
            ..Self::empty()
        }
    }

    /// Pairs the run with its failure, as `blame::retry` takes them.
    pub(super) fn with_its_failure(self) -> (Self, Option<Failed>) {
        let failure = self.failure.clone();
        (self, failure)
    }

    /// Records this run's readings in `known`, as those of the commit.
    pub(super) fn teach(&self, known: &mut KnownFailures, commit: &str) {
        for run in &self.checks {
            known.learn(&run.command, &run.reading);
        }
        known.commit = commit.to_owned();
    }
}

/// A command that has failed in a way that was not known.
#[derive(Clone, Debug)]
pub(super) struct Failed {
    pub run: CommandRun,
    /// The faults of the run that were not known.
    pub new_faults: Faults,
    /// The job whose own command it is. A command of the queue's has none.
    pub owner: Option<JobId>,
}

impl Failed {
    /// Makes a failure in which every fault of the run counts as new.
    pub(super) fn wholly(run: CommandRun, owner: Option<JobId>) -> Self {
        Self {
            new_faults: run.reading.faults.clone(),
            run,
            owner,
        }
    }

    /// Gives the failed check as the job is to read it. If some of its failures were known, it says which are new.
    pub(super) fn check(&self) -> Check {
        let mut check = self.run.check.clone();
        if self.new_faults != self.run.reading.faults {
            check.detail += &format!(
                "; the branch has the other failures too, and these are new: {}",
                some_of(self.new_faults.iter())
            );
        }
        check
    }
}

/// The failed run of a chain, kept with the chain's last candidate. If the rest of that chain lands, the candidate
/// alone makes the same files again, and this run counts as its first.
#[derive(Clone)]
pub(super) struct EarlierFailure {
    pub commit: String,
    pub run: SuiteRun,
}
