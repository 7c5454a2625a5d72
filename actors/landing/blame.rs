//! Decides whose fault a failed check is: a flaky test's, the branch's own, or the work's.

use std::collections::BTreeSet;

use super::{
    chain::Stretch,
    own_checks::Failed,
    round::Round,
    suite::{SuiteRequest, SuiteRun},
};
use crate::{
    findings::Retrial,
    model::{Claim, Error, Result},
};

/// However the failures differ from run to run, no tree is checked more often.
const MOST_RUNS: usize = 12;

pub(super) enum Blame {
    /// The checks have passed after all.
    NoOne(Box<SuiteRun>),
    /// The job's own command fails in the lander's tree even on its work alone, so the join is not the cause.
    OwnTreeOnly(Box<SuiteRun>, Claim),
    TheTip(Failed),
    TheWork(Failed),
}

/// Runs some checks again for as long as their failure may be a flaky one. `run` gives a run's result and its failure.
/// Returns the last of those, and adds what came and went to `flaky`.
pub(super) async fn retry<Run>(
    first: (Run, Option<Failed>),
    flaky: &mut BTreeSet<String>,
    runs_if_unread: u32,
    run: impl AsyncFn() -> Result<(Run, Option<Failed>)>,
) -> Result<(Run, Option<Failed>)> {
    let (mut last, mut retrial) = (first, None::<(String, Retrial)>);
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
                retrial = failure.map(|it| (it.run.command.clone(), Retrial::after(&it.run.command, &it.new_faults)));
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
    /// The stretch has one link. `failed` is what its commit has shown so far, if that was a command of its own or the queue's.
    pub(super) async fn blame(&self, stretch: &Stretch, failed: Option<SuiteRun>) -> Result<Blame> {
        let request = self.request_for(stretch);
        let mut run = self.run_until_sure(&stretch.to, &request, failed, stretch).await?;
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
                match self.run_until_sure(&work.commit, &alone, None, stretch).await?.failure {
                    Some(_) => Blame::OwnTreeOnly(Box::new(run), Claim::OwnTreeOnly(failure.run.check.detail)),
                    None => Blame::TheWork(failure),
                },
            );
        }
        let flaky_before = self.known.borrow().flaky.len();
        let on_the_tip = self
            .run_until_sure(&stretch.from, &self.plain_request(), None, stretch)
            .await?;
        if let Some(its_own) = on_the_tip.failure
            && its_own.run.command == failure.run.command
            && failure.new_faults.beyond(&its_own.new_faults) != failure.new_faults
        {
            return Ok(Blame::TheTip(its_own));
        }
        // The tip has shown something to be flaky, which is then worth more runs.
        if self.known.borrow().flaky.len() > flaky_before {
            run = self.run_until_sure(&stretch.to, &request, Some(run), stretch).await?;
        }
        Ok(run
            .failure
            .clone()
            .map_or_else(|| Blame::NoOne(Box::new(run)), Blame::TheWork))
    }

    /// `first` is a run that has already been made.
    pub(super) async fn run_until_sure(
        &self,
        commit: &str,
        request: &SuiteRequest,
        first: Option<SuiteRun>,
        stretch: &Stretch,
    ) -> Result<SuiteRun> {
        let run = async || {
            let run = self
                .suite
                .run(commit, request, &self.stop, &self.telling(stretch))
                .await?;
            run.map(SuiteRun::with_its_failure).ok_or_else(Error::stopped)
        };
        let first = match first {
            Some(first) => first.with_its_failure(),
            None => run().await?,
        };
        let mut flaky = self.known.borrow().flaky.clone();
        let (last, _) = retry(first, &mut flaky, self.suite.runs_if_unread(), run).await?;
        if flaky != self.known.borrow().flaky {
            self.known.borrow_mut().flaky = flaky;
            self.tell_what_is_known();
        }
        Ok(last)
    }
}
