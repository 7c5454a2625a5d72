//! One round of landing in the user's checkout, for a plain batch. Each job's work is merged with what is there, and
//! written.

use actix::Recipient;
use tokio_util::sync::CancellationToken;

use super::{
    Candidate, CandidateId, JobWork, LanderUpdate, LandingResult,
    joined_delivery::{JoinedChecks, JoinedVerdict},
    moving_the_branch::store_intents,
};
use crate::{
    adapters::git::{self, BranchWork, GitContext, WorkFolder, Workspace},
    checkout::{Delivered, SavedCheckout, WorkToDeliver},
    model::{ErrorCode, Result},
};

/// The user's checkout, as the place where a plain batch's work lands.
#[derive(Clone)]
pub(crate) struct CheckoutTarget {
    pub saved: SavedCheckout,
    pub git: GitContext,
}

impl CheckoutTarget {
    /// Delivers the candidates in order, and takes each off the list once it has its fate.
    pub(super) async fn run_round(
        &self,
        candidates: &mut Vec<Candidate>,
        batch: &Recipient<LanderUpdate>,
        stop: &CancellationToken,
    ) -> Result<()> {
        let mut works = Vec::new();
        for candidate in candidates.iter() {
            if let Some(job) = candidate.id.job()
                && let Some(work) = candidate.work()
            {
                works.push((job.clone(), work.clone()));
            }
        }
        let checks = JoinedChecks {
            target: self,
            batch,
            stop,
        };
        // Most work is good, so all of it is tried together first.
        let pass_together = works.len() > 1 && checks.pass_together(&works).await?;
        if pass_together {
            let intents = works
                .iter()
                .map(|(job, work)| (CandidateId::Job(job.clone()), work.commit.clone()))
                .collect();
            store_intents(intents, batch).await?;
        }
        while let Some(id) = candidates.first().map(|candidate| candidate.id.clone())
            && let Some(job) = id.job().cloned()
            && let Some(work) = candidates[0].work().cloned()
            && !stop.is_cancelled()
        {
            if !pass_together {
                match checks.judge(&job, &work).await? {
                    JoinedVerdict::Refuse(failure) => {
                        candidates.remove(0);
                        batch.do_send(LanderUpdate::Ended(
                            id,
                            LandingResult::ChecksFailed(vec![failure.check()]),
                        ));
                        continue;
                    }
                    JoinedVerdict::Deliver(Some(claim)) => batch.do_send(LanderUpdate::Doubt(job.clone(), claim)),
                    JoinedVerdict::Deliver(None) => {}
                }
                store_intents(vec![(id.clone(), work.commit.clone())], batch).await?;
            }
            let target = self.until(stop);
            let (result, has_undone_work) = git::call(move || target.deliver(&work)).await?;
            candidates.remove(0);
            if has_undone_work {
                batch.do_send(LanderUpdate::WorkUndone);
            }
            batch.do_send(LanderUpdate::Ended(id, result));
        }
        Ok(())
    }

    /// Returns a copy of this target whose calls to git are cut short by `stop`.
    pub(super) fn until(&self, stop: &CancellationToken) -> Self {
        Self {
            git: self.git.clone().until(stop),
            ..self.clone()
        }
    }

    /// Writes one job's work to the checkout. Returns the result, and whether the work has put a file back to how it
    /// was before some other job. Blocks.
    fn deliver(&self, work: &JobWork) -> Result<(LandingResult, bool)> {
        let Self { saved, git } = self;
        let repository = saved.repository(git);
        // A crash may have come between the delivery and saying so.
        if !saved.has_delivered(&work.commit, git)? {
            let gone = || {
                ErrorCode::Io.because(format!(
                    "the work of job {} is gone from {}",
                    work.id,
                    repository.common.display()
                ))
            };
            let on_the_branch: BranchWork = repository.recorded_work(&work.branch)?.ok_or_else(gone)?;
            let folder = work.worktree.is_dir().then_some(work.worktree.as_path());
            let delivery = WorkToDeliver {
                job: work.id.clone(),
                root: &work.checkout,
                work: on_the_branch,
                folder,
            };
            if let Delivered::Conflict(files) = saved.deliver(&delivery, &work.commit, git)? {
                return Ok((LandingResult::Conflict(files), false));
            }
        }
        let folder = WorkFolder {
            repository,
            checkout: work.checkout.clone(),
            path: work.worktree.clone(),
            copied: Vec::new(),
        };
        Workspace {
            folder,
            branch: work.branch.clone(),
        }
        .release()?;
        Ok((
            LandingResult::Landed(work.commit.clone()),
            saved.has_put_back(&[], git)?,
        ))
    }
}
