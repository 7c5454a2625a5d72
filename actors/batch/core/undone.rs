//! Successes of a plain batch whose work another job has put back.

use std::collections::{BTreeMap, BTreeSet};

use super::{phase_kind::PhaseKind, state::Core, vocabulary::Effect};
use crate::{
    checkout::PutBack,
    model::{Failure, FailureKind, JobId, JobPhase, Now, TryPhase, WarningKind, text::some_of},
};

impl Core {
    /// Asks the actor to look for work that was put back. Nothing starts meanwhile, since it may follow a job whose
    /// work is gone.
    pub(super) fn look_for_undone_work(&mut self) {
        self.ledger.batch_mut().may_have_undone_work = true;
        self.lander.begin_look_for_undone_work();
        self.act(Effect::FindUndoneWork);
    }

    /// Fails each success whose work was all put back, and warns of one that has lost a part.
    pub(super) fn on_undone_work(&mut self, found: BTreeMap<JobId, PutBack>, now: Now) {
        self.ledger.batch_mut().may_have_undone_work = self.lander.end_look_for_undone_work();
        for (id, PutBack { changed, mut files }) in found {
            let has_succeeded = |job: &usize| PhaseKind::of(self.job(*job)) == PhaseKind::Succeeded;
            let Some(job) = self.ledger.position(&id).filter(has_succeeded) else {
                continue;
            };
            // A job that comes after this one was meant to build on its work, or to take it away.
            let followers = self.schedule.followers(job);
            let follows = |other: &JobId| {
                let position = self.ledger.position(other);
                position.is_some_and(|other| followers.contains(&other) || self.facts[other].is_repair)
            };
            files.retain(|(_, by)| !by.iter().any(follows));
            if files.is_empty() {
                continue;
            }
            let by: BTreeSet<_> = files.iter().flat_map(|(_, by)| by).map(JobId::as_str).collect();
            let by = Vec::from_iter(by).join(" or ");
            let names = some_of(files.iter().map(|(file, _)| file));
            let is_whole = files.len() == changed;
            let reason = format!(
                "job {by} put back {} of its work: {names}",
                if is_whole { "all" } else { "some" }
            );
            self.ledger
                .job_mut(job)
                .warnings
                .retain(|warning| warning.kind != WarningKind::PutBack);
            if is_whole && !self.facts[job].is_audit_only {
                self.ledger.try_mut(job).evidence.clone_from(&reason);
                self.transition(job, TryPhase::Queued);
                let failure = Failure {
                    kind: FailureKind::AuditFailed,
                    reason,
                    retryable: true,
                    at: now.at,
                };
                self.end(job, JobPhase::Failed(failure), now);
            } else {
                self.ledger
                    .job_mut(job)
                    .warnings
                    .push(WarningKind::PutBack.saying(reason));
            }
        }
    }
}
