//! Which job has which tree. Trees are numbered, and a job that ends hands its own on.

use super::{phase_kind::PhaseKind, state::Core};
use crate::model::{Cause, QueueSetup, WarningKind};

impl Core {
    /// Gives a starting job its tree and its branch. A job keeps its tree until it lands, and the next job gets it with
    /// its build caches warm. A job that failed keeps it until no other is free.
    pub(super) fn assign_worktree(&mut self, job: usize) {
        let setup = self.setup();
        let cwd = self.facts[job].cwd.clone();
        let Some(checkout) = setup.checkout_for(&cwd) else {
            return;
        };
        let goes_on_from_a_failed_try = self.take_over_failed_try(job);
        let id = self.job(job).id.clone();
        let own = self.job(job).latest().worktree;
        self.ledger.batch_mut().spare_worktrees.retain(|holder| *holder != id);
        let number = own
            .or_else(|| self.ledger.batch_mut().free_worktrees.pop())
            .or_else(|| self.take_spare_worktree());
        let number = number.unwrap_or_else(|| {
            let batch = self.ledger.batch_mut();
            batch.worktrees += 1;
            batch.worktrees
        });
        let batch = self.batch().status.batch_id.clone();
        let folder = setup.worktree(&batch, number).unwrap_or_default();
        let record = self.ledger.job_mut(job);
        record.is_delivered = setup.queue.is_none();
        let latest = record.latest_mut();
        // A person or the manager who has the job run again knows how its last attempt ended.
        let is_asked_for = !latest.next.resumed && (latest.next.afresh || latest.next.cause == Cause::Recovery);
        latest.needs_its_folder = own.is_some() && !latest.is_saved && !is_asked_for;
        latest.worktree = Some(number);
        latest.is_saved = false;
        latest.cwd = folder
            .join(cwd.strip_prefix(checkout).unwrap_or(&cwd))
            .components()
            .collect();
        if !goes_on_from_a_failed_try || latest.branch.is_none() {
            latest.branch = Some(QueueSetup::try_branch(&batch, &id, latest));
        }
    }

    /// Gives a best-of job that goes on alone the tree of the failed try that it shows. The job has that try's branch,
    /// and only one folder may write to a branch. Returns whether this is such a job.
    fn take_over_failed_try(&mut self, job: usize) -> bool {
        let record = self.job(job);
        if record.has_won {
            return false;
        }
        let Some(id) = record.try_to_go_on_from().cloned() else {
            return false;
        };
        if let Some(a_try) = self.ledger.position(&id)
            && let Some(worktree) = self.ledger.try_mut(a_try).worktree.take()
        {
            self.ledger.batch_mut().spare_worktrees.retain(|holder| *holder != id);
            let is_saved = self.job(a_try).latest().is_saved;
            let latest = self.ledger.try_mut(job);
            latest.worktree = Some(worktree);
            latest.is_saved = is_saved;
        }
        true
    }

    /// Frees the tree of a try that is being left behind, unless some of its work is only there.
    pub(super) fn release_saved_worktree(&mut self, job: usize) {
        let latest = self.ledger.try_mut(job);
        if latest.is_saved
            && let Some(worktree) = latest.worktree.take()
        {
            let id = self.job(job).id.clone();
            let batch = self.ledger.batch_mut();
            batch.spare_worktrees.retain(|holder| *holder != id);
            batch.free_worktrees.push(worktree);
        }
    }

    /// Takes the tree of a job that ended without success, and whose work is saved.
    fn take_spare_worktree(&mut self) -> Option<u32> {
        let holder = self.ledger.batch_mut().spare_worktrees.pop()?;
        self.ledger
            .position(&holder)
            .and_then(|holder| self.ledger.try_mut(holder).worktree.take())
    }

    /// Hands on the tree of a job that has ended. A success frees it, and any other job makes it a spare if its work is
    /// saved.
    pub(super) fn hand_worktree_on(&mut self, job: usize) {
        let record = self.job(job);
        let latest = self.job(job).latest();
        let is_kept = record
            .warnings
            .iter()
            .any(|warning| warning.kind == WarningKind::FolderKept);
        let belongs_in_the_checkout = record.is_delivered && !is_kept;
        if PhaseKind::of(record) == PhaseKind::Succeeded {
            if let Some(worktree) = self.ledger.try_mut(job).worktree.take() {
                self.ledger.batch_mut().free_worktrees.push(worktree);
            }
        } else if latest.is_saved && latest.worktree.is_some() && !self.batch().spare_worktrees.contains(&record.id) {
            let id = record.id.clone();
            self.ledger.batch_mut().spare_worktrees.push(id);
        }
        if belongs_in_the_checkout {
            self.ledger.try_mut(job).cwd = self.facts[job].cwd.clone();
        }
    }
}
