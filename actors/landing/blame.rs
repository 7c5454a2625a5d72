//! Decides whose fault a failed check is: a flaky test's, the branch's own, or the work's.

use std::{collections::BTreeSet, path::Path};

use super::{
    chain::Chain,
    messages::{CandidateId, LandingResult},
    planner::Finding,
    round::{Round, RoundEnd},
    suite::SuiteRequest,
    suite_run::{EarlierFailure, Failed, SuiteRun},
};
use crate::{
    adapters::git,
    findings::{FailedRuns, Fault},
    model::{Claim, Error, Result},
};

/// The most times that `retry` has one commit checked, however its failures differ from run to run.
const MOST_RUNS: usize = 12;

/// Whose fault it is that one candidate has failed its checks.
enum Blame {
    /// The checks have passed after all.
    NoOne(Box<SuiteRun>),
    /// The job's own command fails in the lander's tree even on its work alone, so the join is not the cause.
    OwnTreeOnly(Box<SuiteRun>, Claim),
    /// The tip fails in the same way without the work.
    TheTip(Failed),
    /// The work itself causes the failure.
    TheWork(Failed),
}

/// Whether a failed test or a finding points at this file: by its path, or as `test_parser` points at `parser.py`.
fn points_at(fault: &Fault, file: &Path) -> bool {
    if !fault.file().is_empty() && file.ends_with(fault.file()) {
        return true;
    }
    let (Fault::Test(name), Some(stem)) = (fault, file.file_stem().and_then(|stem| stem.to_str())) else {
        return false;
    };
    let is_a_border = |neighbour: Option<char>| neighbour.is_none_or(|character| !character.is_alphanumeric());
    name.match_indices(stem).any(|(at, _)| {
        is_a_border(name[..at].chars().next_back()) && is_a_border(name[at + stem.len()..].chars().next())
    })
}

/// The latest runs in a row that have all failed in one command.
struct FailureStreak {
    command: String,
    runs: FailedRuns,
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
    let mut streak: Option<FailureStreak> = None;
    for _ in 1..MOST_RUNS {
        let (_, Some(failure)) = &last else {
            // The checks pass now, so all that failed before is flaky.
            if let Some(ended) = &streak {
                flaky.extend(ended.runs.names());
            }
            break;
        };

        let command = failure.run.command.clone();
        let runs = match streak.take() {
            Some(mut ongoing) if ongoing.command == command => {
                ongoing.runs.failed_again(&failure.new_faults);
                flaky.extend(ongoing.runs.names_that_came_and_went());
                ongoing.runs
            }
            // The commands run in order, so if another fails now, the one before has passed or has not been reached.
            _ => FailedRuns::after(&command, &failure.new_faults),
        };
        if !runs.is_worth_another_run(flaky, runs_if_unread) {
            break;
        }

        streak = Some(FailureStreak { command, runs });
        last = run().await?;
    }
    Ok(last)
}

impl Round {
    /// Deals with a chain whose checks have failed. A chain of several candidates goes back to the planner to be
    /// halved. One candidate is blamed only beside the train, so that the further runs which that takes hold no other
    /// round up.
    pub(super) async fn on_failure(&mut self, chain: &Chain, failed: SuiteRun) -> Result<RoundEnd> {
        if chain.links.len() > 1 || self.is_on_the_train {
            let named = self.candidates_named_by(&failed, chain).await?;
            let last = chain.links.last().map(|link| &link.candidate);
            if let Some(last) = self.candidates.iter_mut().find(|candidate| Some(&candidate.id) == last) {
                let commit = chain.end().to_owned();
                last.earlier_failure = Some(Box::new(EarlierFailure { commit, run: failed }));
            }
            let candidates = chain.candidates();
            return Ok(RoundEnd::Found(Finding::Failed { candidates, named }));
        }
        let candidate = chain.links[0].candidate.clone();
        let result = match self.blame(chain, failed).await? {
            Blame::NoOne(run) => return self.land_if_it_may(chain, Some(*run), None).await,
            Blame::OwnTreeOnly(run, claim) => return self.land_if_it_may(chain, Some(*run), Some(claim)).await,
            // The commit that fails may no longer be the tip, and the work that has landed since may have mended it.
            Blame::TheTip(_) if self.tip().await? != chain.base => return Ok(RoundEnd::Found(Finding::Nothing)),
            Blame::TheTip(failure) => return Ok(RoundEnd::red_base(&failure.check())),
            Blame::TheWork(_) if self.work_of(&candidate).is_some_and(|work| self.is_not_needed(work)) => {
                LandingResult::NotNeeded
            }
            Blame::TheWork(failure) => LandingResult::ChecksFailed(vec![failure.check()]),
        };
        self.settle(candidate, result).await?;
        Ok(RoundEnd::Found(Finding::Blamed))
    }

    /// The candidates that a failure points at: the job whose own command has failed, or those that change a file which
    /// a new fault names. This only decides where the search begins.
    async fn candidates_named_by(&self, failed: &SuiteRun, chain: &Chain) -> Result<Vec<CandidateId>> {
        const MOST_FAULTS: usize = 100;
        let failure = match &failed.failure {
            Some(failure) if chain.links.len() > 1 => failure,
            _ => return Ok(Vec::new()),
        };
        let faults: Vec<_> = failure.new_faults.iter().take(MOST_FAULTS).cloned().collect();
        let repository = self.suite.repository().clone();
        let links = chain.links.clone();
        let by_their_files = git::call(move || {
            let mut named = Vec::new();
            if faults == [Fault::Unread] {
                return Ok(named);
            }
            for link in links {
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
        if self.is_on_the_train {
            return Ok(None);
        }
        let [link] = &chain.links[..] else {
            return Ok(None);
        };
        let candidate = self
            .candidates
            .iter_mut()
            .find(|candidate| candidate.id == link.candidate);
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
        let job_with_commands = self.request_for(chain).own.first().map(|work| work.id.clone());
        let owner = earlier.run.failure.as_ref().and_then(|failure| failure.owner.clone());
        let is_still_run = owner.is_none() || owner == job_with_commands;
        if has_the_same_files && is_still_run {
            Ok(Some(earlier.run))
        } else {
            Ok(None)
        }
    }

    /// Decides whose fault it is that a chain of one link has had this failed run.
    async fn blame(&self, chain: &Chain, failed: SuiteRun) -> Result<Blame> {
        let request = self.request_for(chain);
        let mut run = self.run_until_sure(chain.end(), &request, Some(failed), chain).await?;
        let Some(failure) = run.failure.clone() else {
            return Ok(Blame::NoOne(Box::new(run)));
        };
        if failure.owner.is_some()
            && let Some(work) = request.own.first()
        {
            let alone = SuiteRequest {
                skips_the_suite: true,
                base: None,
                ..request.clone()
            };
            let on_the_work_alone = self.run_until_sure(&work.commit, &alone, None, chain).await?;
            return Ok(match on_the_work_alone.failure {
                Some(_) => Blame::OwnTreeOnly(Box::new(run), Claim::OwnTreeOnly(failure.run.check.detail)),
                None => Blame::TheWork(failure),
            });
        }

        let flaky_before = self.knowledge.known_failures.borrow().flaky.len();
        let on_the_tip = self
            .run_until_sure(&chain.base, &self.plain_request(), None, chain)
            .await?;
        if let Some(tip_failure) = on_the_tip.failure
            && tip_failure.run.command == failure.run.command
            && failure.new_faults.beyond(&tip_failure.new_faults) != failure.new_faults
        {
            return Ok(Blame::TheTip(tip_failure));
        }

        // The tip has shown something to be flaky, which is then worth more runs.
        if self.knowledge.known_failures.borrow().flaky.len() > flaky_before {
            run = self.run_until_sure(chain.end(), &request, Some(run), chain).await?;
        }
        Ok(match run.failure.clone() {
            Some(failure) => Blame::TheWork(failure),
            None => Blame::NoOne(Box::new(run)),
        })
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
                .run(commit, request, &self.stop, &self.progress_reporter(chain))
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
