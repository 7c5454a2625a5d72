//! Work that has passed the rest of its contract, and is read by a reviewer before it counts.

use super::state::Core;
use crate::{
    model::{BatchState, Cause, Claim, Failure, FailureKind, Next, Now, PassedWork, TestChanges, Verdict},
    worker::Outcome,
};

impl Core {
    /// Keeps work that has passed, and has its reviewer read it. `held` are the changes to tests that the reviewer is
    /// to decide about.
    pub(super) fn send_to_review(&mut self, job: usize, outcome: Outcome, held: Option<TestChanges>, now: Now) {
        let Outcome {
            commit, base, claim, ..
        } = outcome;
        self.ledger.try_mut(job).passed = Some(Box::new(PassedWork {
            commit,
            base,
            claim,
            held,
            was_unreadable: false,
        }));
        self.ask_the_reviewer(job, "", now);
    }

    /// Starts the reviewer's attempt at once, so that the job keeps its slot and its areas. The job is queued instead
    /// if nothing may start, or if the throttle has a say in that.
    fn ask_the_reviewer(&mut self, job: usize, note: &str, now: Now) {
        let next = Next::new(Cause::Review, note);
        let is_metered = self.setup.settings.throttle.enabled || self.setup.settings.max_workers.is_some();
        if !is_metered
            && self.hold.is_none()
            && self.status() == BatchState::Running
            && self.usable_model(job).is_some()
        {
            self.ledger.try_mut(job).next = next;
            self.begin_attempt(job, now);
        } else {
            self.requeue(job, next, "its work waits for its review", now);
        }
    }

    /// Takes the reviewer's verdict. A reply that cannot be read is asked for once more.
    pub(super) fn reviewed(&mut self, job: usize, verdict: Verdict, outcome: &Outcome, now: Now) {
        let is_audit_only = self.facts[job].is_audit_only;
        let latest = self.ledger.try_mut(job);
        let Some(work) = latest.passed.as_mut() else { return };
        let claim = match verdict {
            Verdict::Failed {
                kind: FailureKind::AuditFailed,
                reason,
                ..
            } if !work.was_unreadable => {
                work.was_unreadable = true;
                return self.ask_the_reviewer(job, &reason, now);
            }
            Verdict::Failed {
                kind: FailureKind::AcceptanceFailed,
                ..
            } if is_audit_only => Some(Claim::FailedAudit),
            Verdict::Failed {
                kind,
                reason,
                retryable,
            } => {
                // Unless it was rejected, the work stands, and whatever runs next is its review.
                if kind == FailureKind::AcceptanceFailed {
                    latest.passed = None;
                }
                let failure = Failure {
                    kind,
                    reason,
                    retryable,
                    at: now.at,
                };
                return self.failed(job, failure, outcome, now);
            }
            Verdict::Success => work.claim.clone().filter(|claim| *claim != Claim::Unchecked),
            Verdict::Blocked(_) | Verdict::Aborted => return self.abort(job, now),
        };
        let Some(work) = latest.passed.take() else { return };
        latest.accepted_tests.extend(work.held.unwrap_or_default());
        latest.rank.reviewers_findings = outcome.checks.len().saturating_sub(1);
        let findings = outcome
            .checks
            .iter()
            .skip(1)
            .map(|finding| format!("the reviewer found: {}", finding.detail).into());
        self.ledger.job_mut(job).warnings.extend(findings);
        self.passed(job, work.commit, claim, now);
    }
}
