//! One round of landing: chain some candidates on the tip, check the chain, and move the branch as far as it is good.

use std::{cell::RefCell, rc::Rc};

use actix::Recipient;
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

use super::{
    JobWork,
    canary::{files_to_spoil, try_spoiled},
    chain::{Chain, Stretch},
    merge::merge,
    messages::{Candidate, LanderUpdate, LandingResult},
    start::refuse_if_checked_out,
    suite::Suite,
};
use crate::{
    adapters::git::{self, WorkFolder, Workspace},
    model::{CanaryRecord, CanaryResult, Check, Error, JobId, Result},
};

pub(super) struct Round {
    pub suite: Suite,
    pub batch: Recipient<LanderUpdate>,
    pub canary: Rc<RefCell<CanaryRecord>>,
    pub stop: CancellationToken,
    /// Those that have no fate yet. When the round is over, they go back to the front of the line.
    pub candidates: Vec<Candidate>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum RoundEnd {
    Done,
    /// The checks do not read the work, so none may land.
    Blind,
}

impl Round {
    pub(super) async fn run(&mut self) -> Result<RoundEnd> {
        let (suite, candidates) = (self.suite.clone(), self.candidates.clone());
        let (mut chain, settled) = git::call(move || build_chain(&suite, &candidates)).await?;
        for (job, result) in settled {
            self.settle(job, result).await?;
        }
        while let Some(stretch) = chain.to_check() {
            let Some(failures) = self.check(&stretch).await? else { return Ok(RoundEnd::Done) };
            if failures.is_empty() {
                if let Some(end) = self.send_canaries(&stretch).await? {
                    return Ok(end);
                }
                if !self.land(&stretch).await? {
                    return Ok(RoundEnd::Done);
                }
            }
            chain.checked(&stretch, failures);
        }
        if let Some((job, result)) = chain.culprit() {
            self.settle(job, result).await?;
        }
        Ok(RoundEnd::Done)
    }

    /// How the round ends, if the stretch may not land.
    async fn send_canaries(&self, stretch: &Stretch) -> Result<Option<RoundEnd>> {
        for (job, commit) in stretch.links.iter().filter(|_| self.suite.config.canary) {
            let has_checks = |it: &&JobWork| !it.commands.is_empty() || !self.suite.config.checks.is_empty();
            let candidate = self
                .candidates
                .iter()
                .find(|candidate| candidate.job == *job)
                .and_then(Candidate::work)
                .filter(has_checks);
            let Some(candidate) = candidate.filter(|it| self.canary.borrow().is_due(&it.commands)) else { continue };
            let files = files_to_spoil(&self.suite, commit).await?;
            if files.is_empty() {
                continue;
            }
            let doing =
                |command: &str| self.batch.do_send(LanderUpdate::Checking(vec![job.clone()], command.to_owned()));
            let result = try_spoiled(&self.suite, (&stretch.to, candidate, &files), &self.stop, doing).await?;
            let Some(result) = result.filter(|_| !self.stop.is_cancelled()) else { return Ok(Some(RoundEnd::Done)) };
            self.canary.borrow_mut().take(&candidate.commands, &result);
            let is_blind = matches!(result, CanaryResult::Blind { .. });
            self.batch.do_send(LanderUpdate::Canary(job.clone(), result));
            if is_blind {
                return Ok(Some(RoundEnd::Blind));
            }
        }
        Ok(None)
    }

    /// The checks that fail. Nothing, if the round was stopped.
    async fn check(&self, stretch: &Stretch) -> Result<Option<Vec<Check>>> {
        let jobs = || stretch.links.iter().map(|(job, _)| job.clone()).collect();
        let doing = |command: &str| self.batch.do_send(LanderUpdate::Checking(jobs(), command.to_owned()));
        let failures = if self.suite.config.checks.is_empty() {
            Some(Vec::new())
        } else {
            self.suite.failures(&stretch.to, &self.stop, doing).await?
        };
        Ok(failures.filter(|_| !self.stop.is_cancelled()))
    }

    /// False if someone else has moved the branch, so that the chain has to be made again.
    async fn land(&mut self, stretch: &Stretch) -> Result<bool> {
        let suite = self.suite.clone();
        git::call(move || refuse_if_checked_out(suite.repository(), &suite.setup)).await?;
        self.store_intents(&stretch.links).await?;
        let (suite, from, to) = (self.suite.clone(), stretch.from.clone(), stretch.to.clone());
        let moved = git::call(move || {
            let (repository, branch) = (suite.repository(), &suite.setup.branch);
            match repository.move_branch(branch, &to, Some(&from)) {
                Err(_) if repository.tip(branch)? != from => Ok(false),
                moved => moved.map(|()| true),
            }
        })
        .await?;
        for (job, commit) in stretch.links.iter().filter(|_| moved) {
            self.settle(job.clone(), LandingResult::Landed(commit.clone())).await?;
        }
        Ok(moved)
    }

    async fn store_intents(&mut self, links: &[(JobId, String)]) -> Result<()> {
        for candidate in &mut self.candidates {
            let its_own = links.iter().filter(|(job, _)| *job == candidate.job);
            candidate.intents.extend(its_own.map(|(_, commit)| commit.clone()));
        }
        let (stored, is_stored) = oneshot::channel();
        self.batch.do_send(LanderUpdate::Intent(links.to_vec(), stored));
        is_stored.await.unwrap_or_else(|_| Err(Error::stopped()))
    }

    async fn settle(&mut self, job: JobId, result: LandingResult) -> Result<()> {
        if let LandingResult::Landed(commit) = result.clone()
            && let Some(candidate) =
                self.candidates.iter().find(|candidate| candidate.job == job).and_then(Candidate::work)
        {
            let folder = WorkFolder { path: candidate.worktree.clone(), ..self.suite.folder.clone() };
            let workspace = Workspace { folder, branch: candidate.branch.clone() };
            let work = candidate.commit.clone();
            git::call(move || workspace.landed_as(&work, &commit)).await?;
        }
        self.candidates.retain(|candidate| candidate.job != job);
        self.batch.do_send(LanderUpdate::Ended(job, result));
        Ok(())
    }
}

/// With the fates that need no checks.
fn build_chain(suite: &Suite, candidates: &[Candidate]) -> Result<(Chain, Vec<(JobId, LandingResult)>)> {
    let tip = suite.repository().tip(&suite.setup.branch)?;
    let (mut chain, mut settled) = (Chain::on(tip.clone()), Vec::new());
    for candidate in candidates {
        let merge = merge(suite, candidate, &tip, chain.end())?;
        settled.extend(chain.add(&candidate.job, merge).map(|result| (candidate.job.clone(), result)));
    }
    Ok((chain, settled))
}
