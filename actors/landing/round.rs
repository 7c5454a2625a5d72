//! One round of landing: chain some candidates on the tip, check the chain, and move the branch as far as it is good.

use actix::Recipient;
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

use super::{
    chain::{Chain, Merge, Stretch},
    messages::{Candidate, LanderUpdate, LandingResult},
    start::refuse_if_checked_out,
    suite::Suite,
};
use crate::{
    adapters::git::{self, Repository, WorkFolder, Workspace},
    model::{Check, Error, JobId, Result},
};

pub(super) struct Round {
    pub suite: Suite,
    pub batch: Recipient<LanderUpdate>,
    pub stop: CancellationToken,
    /// Those that have no fate yet. When the round is over, they go back to the front of the line.
    pub candidates: Vec<Candidate>,
}

impl Round {
    pub(super) async fn run(&mut self) -> Result<()> {
        let (suite, candidates) = (self.suite.clone(), self.candidates.clone());
        let (mut chain, settled) = git::call(move || build_chain(&suite, &candidates)).await?;
        for (job, result) in settled {
            self.settle(job, result).await?;
        }
        while let Some(stretch) = chain.to_check() {
            let Some(failures) = self.check(&stretch).await? else { return Ok(()) };
            if failures.is_empty() && !self.land(&stretch).await? {
                return Ok(());
            }
            chain.checked(&stretch, failures);
        }
        match chain.culprit() {
            Some((job, result)) => self.settle(job, result).await,
            None => Ok(()),
        }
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
            candidate.landing.intents.extend(its_own.map(|(_, commit)| commit.clone()));
        }
        let (stored, is_stored) = oneshot::channel();
        self.batch.do_send(LanderUpdate::Intent(links.to_vec(), stored));
        is_stored.await.unwrap_or_else(|_| Err(Error::stopped()))
    }

    async fn settle(&mut self, job: JobId, result: LandingResult) -> Result<()> {
        if let LandingResult::Landed(commit) = result.clone()
            && let Some(candidate) = self.candidates.iter().find(|candidate| candidate.job == job)
        {
            let folder = WorkFolder { path: candidate.worktree.clone(), ..self.suite.folder.clone() };
            let workspace = Workspace { folder, branch: candidate.branch.clone() };
            git::call(move || workspace.landed_as(&commit)).await?;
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
        let merge = merge(suite.repository(), candidate, &tip, chain.end())?;
        settled.extend(chain.add(&candidate.job, merge).map(|result| (candidate.job.clone(), result)));
    }
    Ok((chain, settled))
}

fn merge(repository: &Repository, candidate: &Candidate, tip: &str, parent: &str) -> Result<Merge> {
    // A crash may have come between moving the branch and saying so.
    for commit in &candidate.landing.intents {
        if repository.leads_to(commit, tip)? {
            return Ok(Merge::AlreadyLanded(commit.clone()));
        }
    }
    let (tree, conflicts) = repository.join(parent, &candidate.landing.commit)?;
    if !conflicts.is_empty() {
        return Ok(Merge::Conflict(conflicts));
    }
    repository.commit(&tree, &[parent], &candidate.message).map(Merge::Clean)
}
