//! The ways in which a run of a goal's command fails the goal, although it has no new fault.

use std::collections::HashSet;

use super::suite_run::Failed;
use crate::{
    acceptance::CommandRun,
    findings::{Fault, Faults, KnownFailures},
    model::text::one_line,
};

/// The failure of a run of the goal's command in which some job has removed none of its findings. `jobs` has the
/// digests of each job's findings.
pub(super) fn failure_to_mend(run: &CommandRun, known: &KnownFailures, jobs: &[Vec<u64>]) -> Option<Failed> {
    let before = known.steady_faults(&run.command).unwrap_or_default();
    let gone: HashSet<_> = before.beyond(&run.reading.faults).iter().map(Fault::digest).collect();
    let idle = jobs
        .iter()
        .find(|own| !own.iter().any(|digest| gone.contains(digest)))?;
    let still_there = before.iter().find(|fault| idle.contains(&fault.digest()));
    let detail = format!(
        "`{}` still reports all of this job's findings",
        one_line(&run.command, 200)
    );
    Some(failure_of_the_goal(run, still_there.map_or("", Fault::file), detail))
}

/// A run that has no new fault, and yet fails the goal. Its one fault stands for that verdict. If the job's own failing
/// tests stood there, one that passed by chance would have them all taken for flaky.
pub(super) fn failure_of_the_goal(run: &CommandRun, file: &str, detail: String) -> Failed {
    let mut run = run.clone();
    run.reading.faults = Faults::of(vec![Fault::Finding {
        file: file.to_owned(),
        rule: String::new(),
        message: detail.clone(),
    }]);
    run.check.passed = false;
    run.check.detail = detail;
    Failed::wholly(run, None)
}
