//! One round of landing: chain some candidates on the tip, check the chain, and move the branch as far as it is good.

use std::{cell::RefCell, rc::Rc};

use actix::Recipient;
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

use super::{
    canary::{files_to_spoil, try_spoiled},
    chain::{Chain, Stretch},
    merge::merge,
    messages::{Candidate, Change, LanderUpdate, LandingResult},
    start::refuse_if_checked_out,
    suite::{Suite, Trial},
};
use crate::{
    adapters::git::{self, WorkFolder, Workspace},
    model::{CanaryRecord, CanaryResult, Check, Error, JobId, Result},
    worker::Sight,
};

pub(super) struct Round {
    pub suite: Suite,
    pub batch: Recipient<LanderUpdate>,
    pub canary: Rc<RefCell<CanaryRecord>>,
    /// The last commit that has passed the checks in a tree with no build output.
    pub passed_unbuilt: Rc<RefCell<Option<String>>>,
    pub stop: CancellationToken,
    /// Those that have no fate yet. When the round is over, they go back to the front of the line.
    pub candidates: Vec<Candidate>,
}

impl Round {
    pub(super) async fn run(&mut self) -> Result<()> {
        if let Some(last_check) = self
            .candidates
            .iter()
            .find(|candidate| candidate.change == Change::LastCheck)
        {
            let job = last_check.job.clone();
            return match self.last_check().await? {
                Some(result) => self.settle(job, result).await,
                None => Ok(()),
            };
        }
        let (suite, candidates) = (self.suite.clone(), self.candidates.clone());
        let (mut chain, settled) = git::call(move || build_chain(&suite, &candidates)).await?;
        for (job, result) in settled {
            self.settle(job, result).await?;
        }
        while let Some(stretch) = chain.to_check() {
            let Some(failures) = self.check(&stretch).await? else {
                return Ok(());
            };
            if failures.is_empty() && !(self.send_canaries(&stretch).await? && self.land(&stretch).await?) {
                return Ok(());
            }
            chain.checked(&stretch, failures);
        }
        if let Some((job, result)) = chain.culprit() {
            self.settle(job, result).await?;
        }
        Ok(())
    }

    /// Finds work that passes only on stale build output. It is the work's fault only if the commit that the batch began with
    /// passes in the same way. Gives `None` if the round was stopped.
    async fn last_check(&self) -> Result<Option<LandingResult>> {
        let suite = self.suite.clone();
        let tip = git::call(move || suite.repository().tip(&suite.setup.branch)).await?;
        if self.passed_unbuilt.borrow().as_ref() == Some(&tip) {
            return Ok(Some(LandingResult::Landed(tip)));
        }
        let unbuilt = Trial {
            is_unbuilt: true,
            ..Trial::default()
        };
        let Some(on_the_tip) = self.suite.run_with_retries(&tip, &unbuilt, &self.stop, &|_| ()).await? else {
            return Ok(None);
        };
        let failures = on_the_tip.failures();
        let Some(first_tip) = self.suite.setup.first_tip.as_ref().filter(|_| !failures.is_empty()) else {
            return Ok(Some(LandingResult::Landed(tip)));
        };
        let Some(at_first) = self.suite.run(first_tip, &unbuilt, &self.stop, &|_| ()).await? else {
            return Ok(None);
        };
        Ok(Some(if at_first.failures().is_empty() {
            LandingResult::ChecksFailed(failures)
        } else {
            LandingResult::Landed(tip)
        }))
    }

    /// Returns false if the round was stopped.
    async fn send_canaries(&self, stretch: &Stretch) -> Result<bool> {
        if !self.suite.config.canary {
            return Ok(true);
        }
        for (job, commit) in &stretch.links {
            let Some(work) = self
                .candidates
                .iter()
                .find(|it| it.job == *job)
                .and_then(Candidate::work)
            else {
                continue;
            };
            let has_checks = !work.commands.is_empty() || !self.suite.config.checks.is_empty();
            if !has_checks || !self.canary.borrow().is_due(&work.commands) {
                continue;
            }
            let files = files_to_spoil(&self.suite, commit).await?;
            if files.is_empty() {
                continue;
            }
            let doing = |command: &str| {
                self.batch
                    .do_send(LanderUpdate::Checking(vec![job.clone()], format!("canary: {command}")))
            };
            let result = try_spoiled(&self.suite, &stretch.to, work, files, &self.stop, &doing).await?;
            let Some(result) = result.filter(|_| !self.stop.is_cancelled()) else {
                return Ok(false);
            };
            self.canary.borrow_mut().take(&work.commands, &result);
            self.batch.do_send(LanderUpdate::Canary(job.clone(), result));
        }
        Ok(true)
    }

    /// The checks that fail, or `None` if the round was stopped.
    async fn check(&self, stretch: &Stretch) -> Result<Option<Vec<Check>>> {
        if self.suite.config.checks.is_empty() {
            return Ok((!self.stop.is_cancelled()).then(Vec::new));
        }
        let jobs = || stretch.links.iter().map(|(job, _)| job.clone());
        let doing = |command: &str| {
            self.batch
                .do_send(LanderUpdate::Checking(jobs().collect(), command.to_owned()))
        };
        let run = self
            .suite
            .run_with_retries(&stretch.to, &Trial::default(), &self.stop, &doing)
            .await?;
        let Some(run) = run.filter(|_| !self.stop.is_cancelled()) else {
            return Ok(None);
        };
        let failures = run.failures();
        if failures.is_empty() && !run.had_build_output {
            self.passed_unbuilt.replace(Some(stretch.to.clone()));
        }
        if failures.is_empty() && run.sight == Sight::Unknown {
            for job in jobs() {
                self.batch.do_send(LanderUpdate::Canary(job, CanaryResult::Unconfined));
            }
        }
        Ok(Some(failures))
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
        store_intents(links.to_vec(), &self.batch).await
    }

    async fn settle(&mut self, job: JobId, result: LandingResult) -> Result<()> {
        if let LandingResult::Landed(commit) = result.clone()
            && let Some(candidate) = self
                .candidates
                .iter()
                .find(|candidate| candidate.job == job)
                .and_then(Candidate::work)
        {
            let folder = WorkFolder {
                path: candidate.worktree.clone(),
                ..self.suite.tree.work.clone()
            };
            let workspace = Workspace {
                folder,
                branch: candidate.branch.clone(),
            };
            let work = candidate.commit.clone();
            git::call(move || workspace.landed_as(&work, &commit)).await?;
        }
        self.candidates.retain(|candidate| candidate.job != job);
        self.batch.do_send(LanderUpdate::Ended(job, result));
        Ok(())
    }
}

/// Returns once the batch has stored that these commits are about to land.
pub(super) async fn store_intents(commits: Vec<(JobId, String)>, batch: &Recipient<LanderUpdate>) -> Result<()> {
    let (stored, is_stored) = oneshot::channel();
    batch.do_send(LanderUpdate::Intent(commits, stored));
    is_stored.await.unwrap_or_else(|_| Err(Error::stopped()))
}

/// With the fates that need no checks.
fn build_chain(suite: &Suite, candidates: &[Candidate]) -> Result<(Chain, Vec<(JobId, LandingResult)>)> {
    let tip = suite.repository().tip(&suite.setup.branch)?;
    let (mut chain, mut settled) = (Chain::on(tip.clone()), Vec::new());
    for candidate in candidates {
        let merge = merge(suite, candidate, &tip, chain.end())?;
        settled.extend(
            chain
                .add(&candidate.job, merge)
                .map(|result| (candidate.job.clone(), result)),
        );
    }
    Ok((chain, settled))
}
