//! Lands a chain whose checks have passed. This is the only place where a round moves the branch.

use std::rc::Rc;

use actix::Recipient;
use tokio::sync::oneshot;

use super::{
    canary::{files_to_spoil, try_spoiled},
    chain::Chain,
    messages::{CandidateId, LanderUpdate, LandingResult},
    planner::Finding,
    round::{Round, RoundEnd},
    score::ScoreFault,
    start::refuse_if_checked_out,
    suite::SuiteRequest,
    suite_run::SuiteRun,
};
use crate::{
    adapters::git,
    model::{CanaryResult, Claim, Error, Result, text::one_line},
    worker::CheckInputs,
};

impl Round {
    /// Lands the chain, unless the branch has moved or is about to. `run` is the run that has passed on the chain's
    /// end, if there was anything to run. `claim` says why the chain's one job lands although its own command has
    /// failed.
    pub(super) async fn land_if_it_may(
        &mut self,
        chain: &Chain,
        run: Option<SuiteRun>,
        claim: Option<Claim>,
    ) -> Result<RoundEnd> {
        // Work with a claim would fail any further run, and have to be cleared of blame again.
        let too_late = RoundEnd::Found(match claim {
            Some(_) => Finding::NeedsAStillTip(chain.links[0].candidate.clone()),
            None => Finding::Passed(chain.candidates()),
        });
        if self.would_overtake_the_train() {
            return Ok(too_late);
        }
        match self.judge_the_score(chain).await? {
            Some(ScoreFault::TheWork(check)) => {
                let result = LandingResult::ChecksFailed(vec![check]);
                self.settle(chain.links[0].candidate.clone(), result).await?;
                return Ok(RoundEnd::Found(Finding::Blamed));
            }
            Some(ScoreFault::TheTip(check)) => return Ok(RoundEnd::red_base(&check)),
            None => {}
        }
        let first = &chain.links[0].candidate;
        if self.work_of(first).is_some_and(|work| work.is_only_measured) {
            self.settle(first.clone(), LandingResult::Measured).await?;
            return Ok(RoundEnd::Found(Finding::Nothing));
        }
        self.send_canaries(chain, run.as_ref()).await?;

        let new_score = self.measure_after_an_operation(chain).await?;

        let shared = Rc::clone(&self.shared);
        let _turn = self.unless_stopped(shared.turn_at_the_branch.lock()).await?;
        if self.would_overtake_the_train() || self.tip().await? != chain.base {
            return Ok(too_late);
        }
        if let Some(run) = &run {
            if !self.holds_on_the_present_tip(chain, run) {
                let candidates = chain.candidates();
                let named = Vec::new();
                return Ok(RoundEnd::Found(Finding::Failed { candidates, named }));
            }
            self.tell_doubts(chain, run, claim);
        }
        if !self.move_the_branch(chain).await? {
            return Ok(too_late);
        }
        // The batch hears what is known before it hears of the landing, which may be the last thing that it waits for.
        if let Some(run) = run {
            if !run.had_build_output {
                self.knowledge.passed_unbuilt.replace(Some(chain.end().to_owned()));
            }
            self.learn(&run, chain.end()).await?;
        }
        if let Some(score) = new_score {
            self.batch.do_send(LanderUpdate::ScoreOfTheTip(score));
        }
        for link in &chain.links {
            self.settle(link.candidate.clone(), LandingResult::Landed(link.commit.clone()))
                .await?;
        }
        Ok(RoundEnd::Found(Finding::Landed))
    }

    /// Whether this round is beside the train while the train has rounds. Landing now would move their base away.
    fn would_overtake_the_train(&self) -> bool {
        !self.is_on_the_train && !self.shared.is_the_train_empty.get()
    }

    /// Whether a run that has passed still passes against what is known of the tip now. A run behind another round was
    /// judged before that round landed. That round may have mended a known failure which this chain brings back, or
    /// have removed the findings that a job of this chain was for.
    fn holds_on_the_present_tip(&self, chain: &Chain, run: &SuiteRun) -> bool {
        let known = self.knowledge.known_failures.borrow().clone();
        if known.commit == self.known_on_its_tip.commit {
            return true;
        }
        let request = SuiteRequest {
            known,
            ..self.request_for(chain)
        };
        run.checks
            .iter()
            .all(|check| self.suite.failure_in(check, &request).is_none())
    }

    /// Tells the batch of each reason to doubt a run that has passed, such as that it ran fewer tests than before.
    fn tell_doubts(&self, chain: &Chain, run: &SuiteRun, claim: Option<Claim>) {
        let mut works = chain.links.iter().map(|link| self.work_of(&link.candidate));
        let may_have_fewer_tests = works.any(|work| work.is_none_or(|work| work.may_remove_tests));
        let mut claims = Vec::from_iter(claim);
        for check in &run.checks {
            let comparison = self
                .knowledge
                .known_failures
                .borrow()
                .compare(&check.command, &check.reading);
            let mut doubt = comparison.doubt;
            if doubt.is_none() && comparison.has_fewer_tests && !may_have_fewer_tests {
                doubt = Some("runs fewer tests than before");
            }
            if let Some(doubt) = doubt {
                claims.push(Claim::Incomplete(format!(
                    "`{}` {doubt}",
                    one_line(&check.command, 100)
                )));
            }
        }
        for job in chain.jobs() {
            for claim in &claims {
                self.batch.do_send(LanderUpdate::Doubt(job.clone(), claim.clone()));
            }
            if run.inputs == CheckInputs::Unknown {
                self.batch.do_send(LanderUpdate::Canary(job, CanaryResult::Unconfined));
            }
        }
    }

    /// Runs a canary for each job of the chain that is due one, and tells the batch whether the checks read its work.
    async fn send_canaries(&self, chain: &Chain, passed: Option<&SuiteRun>) -> Result<()> {
        if !self.suite.config.canary {
            return Ok(());
        }
        for link in &chain.links {
            let (Some(job), Some(work)) = (link.candidate.job(), self.work_of(&link.candidate)) else {
                continue;
            };
            let has_checks = !work.commands.is_empty() || !self.suite.config.checks.is_empty();
            if !has_checks || !self.knowledge.canary.borrow().is_due(&work.commands) {
                continue;
            }
            let files = files_to_spoil(&self.suite, &link.commit).await?;
            if files.is_empty() {
                continue;
            }
            let doing = |command: &str| {
                self.batch
                    .do_send(LanderUpdate::Checking(vec![job.clone()], format!("canary: {command}")))
            };
            // The spoiled run is held against the run that has passed. A test that this work has mended fails again in it.
            let mut known = self.knowledge.known_failures.borrow().clone();
            if let Some(passed) = passed {
                passed.teach(&mut known, chain.end());
            }
            let request = SuiteRequest {
                known,
                must_mend: Vec::new(),
                spoiled: files,
                own: vec![work.clone()],
                ..self.request_for(chain)
            };
            let result = try_spoiled(&self.suite, chain.end(), &request, &self.stop, &doing).await?;
            self.knowledge.canary.borrow_mut().take(&work.commands, &result);
            self.batch.do_send(LanderUpdate::Canary(job.clone(), result));
        }
        Ok(())
    }

    /// Stores the intents, and moves the branch to the chain's end. Returns false if someone else has moved the branch,
    /// so that the chain has to be made again.
    async fn move_the_branch(&mut self, chain: &Chain) -> Result<bool> {
        let suite = self.suite.clone();
        git::call(move || refuse_if_checked_out(suite.repository(), &suite.setup)).await?;
        let mut intents = Vec::new();
        for link in &chain.links {
            if let Some(candidate) = self
                .candidates
                .iter_mut()
                .find(|candidate| candidate.id == link.candidate)
            {
                candidate.intents.push(link.commit.clone());
            }
            intents.push((link.candidate.clone(), link.commit.clone()));
        }
        store_intents(intents, &self.batch).await?;
        let suite = self.suite.clone();
        let from = chain.base.clone();
        let to = chain.end().to_owned();
        git::call(move || {
            let repository = suite.repository();
            let branch = &suite.setup.branch;
            match repository.move_branch(branch, &to, Some(&from)) {
                Ok(()) => Ok(true),
                Err(_) if repository.tip(branch)? != from => Ok(false),
                Err(error) => Err(error),
            }
        })
        .await
    }
}

/// Returns once the batch has stored that these commits are about to land.
pub(super) async fn store_intents(commits: Vec<(CandidateId, String)>, batch: &Recipient<LanderUpdate>) -> Result<()> {
    let (stored, is_stored) = oneshot::channel();
    batch.do_send(LanderUpdate::Intent(commits, stored));
    is_stored.await.unwrap_or_else(|_| Err(Error::stopped()))
}
