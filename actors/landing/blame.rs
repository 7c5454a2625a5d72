//! Decides whose fault a failed check is: a flaky test's, the branch's own, or the work's.

use std::{collections::BTreeSet, path::Path};

use super::{
    CandidateId,
    chain::Chain,
    own_checks::Failed,
    round::Round,
    suite::{SuiteRequest, SuiteRun},
};
use crate::{
    adapters::git,
    findings::{FailedRuns, Fault},
    model::{Claim, Error, Result},
};

/// The most times that `retry` has one commit checked, however its failures differ from run to run.
const MOST_RUNS: usize = 12;

/// Whose fault it is that one candidate has failed its checks.
pub(super) enum Blame {
    /// The checks have passed after all.
    NoOne(Box<SuiteRun>),
    /// The job's own command fails in the lander's tree even on its work alone, so the join is not the cause.
    OwnTreeOnly(Box<SuiteRun>, Claim),
    /// The tip fails in the same way without the work.
    TheTip(Failed),
    /// The work itself causes the failure.
    TheWork(Failed),
}

/// The failed run of a chain, kept with the chain's last candidate. If the rest of that chain lands, the candidate
/// alone makes the same files again, and this run counts as its first.
#[derive(Clone)]
pub(super) struct EarlierFailure {
    pub commit: String,
    pub run: SuiteRun,
}

/// Whether a failed test or a finding points at this file: by its path, or as `test_parser` points at `parser.py`.
fn points_at(fault: &Fault, file: &Path) -> bool {
    if !fault.file().is_empty() && file.ends_with(fault.file()) {
        return true;
    }
    let (Fault::Test(name), Some(stem)) = (fault, file.file_stem().and_then(|stem| stem.to_str())) else {
        return false;
    };
    let is_a_border = |neighbour: Option<char>| neighbour.is_none_or(|it| !it.is_alphanumeric());
    name.match_indices(stem).any(|(at, _)| {
        is_a_border(name[..at].chars().next_back()) && is_a_border(name[at + stem.len()..].chars().next())
    })
}

/// Runs some checks again for as long as their failure may be a flaky one. `run` gives a run's result and its failure.
/// Returns the last of those, and adds what came and went to `flaky`.
pub(super) async fn retry<Run>(
    first: (Run, Option<Failed>),
    flaky: &mut BTreeSet<String>,
    runs_if_unread: u32,
    run: impl AsyncFn() -> Result<(Run, Option<Failed>)>,
) -> Result<(Run, Option<Failed>)> {
    let mut last = first;
    let mut retrial = None::<(String, FailedRuns)>;
    for _ in 1..MOST_RUNS {
        let failure = last.1.as_ref();
        // The commands run in order, so if another fails now, the one before has passed or has not been reached.
        match retrial.take() {
            Some((command, mut ongoing)) if failure.is_some_and(|it| it.run.command == command) => {
                ongoing.failed_again(&failure.map(|it| it.new_faults.clone()).unwrap_or_default());
                flaky.extend(ongoing.names_that_came_and_went());
                retrial = Some((command, ongoing));
            }
            ended => {
                flaky.extend(
                    ended
                        .filter(|_| failure.is_none())
                        .iter()
                        .flat_map(|(_, ended)| ended.names()),
                );
                retrial = failure.map(|it| {
                    (
                        it.run.command.clone(),
                        FailedRuns::after(&it.run.command, &it.new_faults),
                    )
                });
            }
        }
        if !retrial
            .as_ref()
            .is_some_and(|(_, it)| it.is_worth_another_run(flaky, runs_if_unread))
        {
            break;
        }
        last = run().await?;
    }
    Ok(last)
}

impl Round {
    /// The candidates that a failure points at: the job whose own command has failed, or those that change a file which
    /// a new fault names. This only decides where the search begins.
    pub(super) async fn candidates_named_by(&self, failed: &SuiteRun, chain: &Chain) -> Result<Vec<CandidateId>> {
        const MOST_FAULTS: usize = 100;
        let Some(failure) = failed.failure.as_ref().filter(|_| chain.links.len() > 1) else {
            return Ok(Vec::new());
        };
        let faults: Vec<_> = failure.new_faults.iter().take(MOST_FAULTS).cloned().collect();
        let repository = self.suite.repository().clone();
        let links = chain.links.clone();
        let by_their_files = git::call(move || {
            let mut named = Vec::new();
            for link in links.into_iter().filter(|_| faults != [Fault::Unread]) {
                let files = repository.paths_changed(&format!("{}^", link.commit), &link.commit)?;
                if files
                    .iter()
                    .any(|file| faults.iter().any(|fault| points_at(fault, file)))
                {
                    named.push(link.candidate);
                }
            }
            Ok::<_, Error>(named)
        })
        .await?;
        if !by_their_files.is_empty() {
            return Ok(by_their_files);
        }
        // A command that several jobs share has run for the first of them only.
        let mut by_their_commands = chain.candidates();
        by_their_commands.retain(|id| {
            failure.owner.is_some()
                && self
                    .work_of(id)
                    .is_some_and(|work| work.commands.contains(&failure.run.command))
        });
        Ok(by_their_commands)
    }

    /// The failed run that the chain's files have had already, if the chain is one candidate that is due to be blamed.
    pub(super) async fn take_earlier_failure(&mut self, chain: &Chain) -> Result<Option<SuiteRun>> {
        let ([link], false) = (&chain.links[..], self.is_on_the_train) else {
            return Ok(None);
        };
        let candidate = self.candidates.iter_mut().find(|it| it.id == link.candidate);
        let Some(earlier) = candidate.and_then(|candidate| candidate.earlier_failure.take()) else {
            return Ok(None);
        };
        let repository = self.suite.repository().clone();
        let before = earlier.commit;
        let now = link.commit.clone();
        let has_the_same_files = git::call(move || repository.paths_changed(&before, &now))
            .await?
            .is_empty();
        // The command of a job that has landed since is no longer run.
        let its_own = self.request_for(chain).own.first().map(|work| work.id.clone());
        let owner = earlier.run.failure.as_ref().and_then(|failure| failure.owner.clone());
        Ok((has_the_same_files && (owner.is_none() || owner == its_own)).then_some(earlier.run))
    }

    /// Decides whose fault it is that a chain of one link has had this failed run.
    pub(super) async fn blame(&self, chain: &Chain, failed: SuiteRun) -> Result<Blame> {
        let request = self.request_for(chain);
        let mut run = self.run_until_sure(chain.end(), &request, Some(failed), chain).await?;
        let Some(failure) = run.failure.clone() else {
            return Ok(Blame::NoOne(Box::new(run)));
        };
        if let Some(work) = request.own.first().filter(|_| failure.owner.is_some()) {
            let alone = SuiteRequest {
                skips_the_suite: true,
                base: None,
                ..request.clone()
            };
            return Ok(
                match self.run_until_sure(&work.commit, &alone, None, chain).await?.failure {
                    Some(_) => Blame::OwnTreeOnly(Box::new(run), Claim::OwnTreeOnly(failure.run.check.detail)),
                    None => Blame::TheWork(failure),
                },
            );
        }
        let flaky_before = self.knowledge.known_failures.borrow().flaky.len();
        let on_the_tip = self
            .run_until_sure(&chain.base, &self.plain_request(), None, chain)
            .await?;
        if let Some(its_own) = on_the_tip.failure
            && its_own.run.command == failure.run.command
            && failure.new_faults.beyond(&its_own.new_faults) != failure.new_faults
        {
            return Ok(Blame::TheTip(its_own));
        }
        // The tip has shown something to be flaky, which is then worth more runs.
        if self.knowledge.known_failures.borrow().flaky.len() > flaky_before {
            run = self.run_until_sure(chain.end(), &request, Some(run), chain).await?;
        }
        Ok(run
            .failure
            .clone()
            .map_or_else(|| Blame::NoOne(Box::new(run)), Blame::TheWork))
    }

    /// Runs the checks on the commit, and again for as long as a failure may be flaky. Returns the last run, and
    /// records the flaky tests. `first` is a run that has already been made.
    pub(super) async fn run_until_sure(
        &self,
        commit: &str,
        request: &SuiteRequest,
        first: Option<SuiteRun>,
        chain: &Chain,
    ) -> Result<SuiteRun> {
        let run = async || {
            let run = self
                .suite
                .run(commit, request, &self.stop, &self.telling(chain))
                .await?;
            run.map(SuiteRun::with_its_failure).ok_or_else(Error::stopped)
        };
        let first = match first {
            Some(first) => first.with_its_failure(),
            None => run().await?,
        };
        let mut flaky = self.knowledge.known_failures.borrow().flaky.clone();
        let (last, _) = retry(first, &mut flaky, self.suite.runs_if_unread(), run).await?;
        if !flaky.is_subset(&self.knowledge.known_failures.borrow().flaky) {
            self.knowledge.known_failures.borrow_mut().flaky.extend(flaky);
            self.tell_what_is_known();
        }
        Ok(last)
    }
}
