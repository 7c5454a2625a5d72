//! The batch's operations, which go through the lander one at a time: `reject`, `queue sync`, the last check, and a
//! goal's autofix and listings of its findings.

use super::{phase_kind::PhaseKind, state::Core, vocabulary::Effect};
use crate::{
    landing::LandingResult,
    model::{
        Fact, InstructionKind, JobId, Now, Operation, OperationKind, TryPhase,
        text::{one_line, some_of},
    },
};

impl Core {
    /// Rejects a job's work. Held work is dropped at once, and the lander takes landed work off the branch.
    pub(super) fn reject(&mut self, id: JobId, why: Option<String>, now: Now) {
        if let Some(job) = self.ledger.position(&id)
            && self.is_held(job)
        {
            if !self.has_work_on_the_branch(job) {
                return self.reject_held_work(job, why, now);
            }
            self.stop(job, now);
        }
        self.add_operation(OperationKind::Reject(id), why, now);
    }

    /// Whether the job's work waits for `accept` or `answer`.
    fn is_held(&self, job: usize) -> bool {
        match self.job(job).try_phase() {
            TryPhase::Asking(question) | TryPhase::Parked(Some(question)) => question.held.is_some(),
            _ => false,
        }
    }

    fn reject_held_work(&mut self, job: usize, why: Option<String>, now: Now) {
        self.applied(Some("reject"), Some(job), "its held work is rejected", now);
        self.ledger.job_mut(job).has_rejected_held_work = true;
        self.keep_the_reason_for_rejecting(job, why);
        self.stop(job, now);
    }

    fn has_work_on_the_branch(&self, job: usize) -> bool {
        !self.job(job).commits_to_reject().is_empty() && !self.job(job).is_delivered
    }

    /// Stores the user's reason for the job's status, and for its model in case the job runs again.
    fn keep_the_reason_for_rejecting(&mut self, job: usize, why: Option<String>) {
        self.ledger.job_mut(job).rejected_because = why.as_deref().map(|why| one_line(why, 400));
        if let Some(why) = why {
            self.add_instruction(job, InstructionKind::Steering, &why);
        }
    }

    /// Puts an operation in line for the lander, or refuses it. `why` is the user's reason for a rejection.
    pub(super) fn add_operation(&mut self, kind: OperationKind, why: Option<String>, now: Now) {
        let (control, obstacle) = match &kind {
            OperationKind::Reject(id) => ("reject", self.obstacle_to_rejecting(id)),
            _ if self.setup.queue.is_none() => ("sync", Some("the batch is no queue".to_owned())),
            _ => ("sync", None),
        };
        if let Some(obstacle) = obstacle {
            return self.refuse(
                control,
                None,
                format!("{kind} left the branch as it was: {obstacle}"),
                now,
            );
        }
        self.applied(Some(control), None, &format!("{kind}: it waits for the branch"), now);
        self.ledger.batch_mut().operations.push(Operation {
            kind,
            intents: Vec::new(),
            why,
        });
    }

    fn obstacle_to_rejecting(&self, id: &JobId) -> Option<String> {
        let Some(job) = self.ledger.position(id) else {
            return Some("there is no such job".into());
        };
        let record = self.job(job);
        if !PhaseKind::of(record).is_settled() {
            Some("the job is running again; reject it once it has ended".into())
        } else if !self.has_work_on_the_branch(job) {
            Some("the job has nothing on the branch".into())
        } else if self.is_being_rejected(job) {
            Some("the job is being rejected already".into())
        } else {
            None
        }
    }

    /// Whether a rejection of the job is in line. Such a job must not run again meanwhile.
    pub(super) fn is_being_rejected(&self, job: usize) -> bool {
        let rejects_the_job =
            |operation: &Operation| matches!(&operation.kind, OperationKind::Reject(id) if *id == self.job(job).id);
        self.batch().operations.iter().any(rejects_the_job)
    }

    /// Gives the lander the first operation, unless it has one already.
    pub(super) fn hand_operation_over(&mut self) {
        if !self.batch().operations.is_empty() && self.lander.begin_operation() {
            self.act(Effect::Operate);
        }
    }

    /// Takes the first operation out of the line and records its result, unless the lander has given it back undone.
    pub(super) fn on_operation_ended(&mut self, result: LandingResult, now: Now) {
        self.lander.end_operation();
        let ended = match result {
            LandingResult::Withdrawn | LandingResult::NotNeeded | LandingResult::Measured => return,
            LandingResult::Listed(listed) => {
                self.ledger.batch_mut().operations.remove(0);
                return self.on_findings_listed(*listed, now);
            }
            LandingResult::Landed(commit) => Ok(commit),
            LandingResult::Refused(why) => Err(why),
            LandingResult::Conflict(paths) => Err(format!(
                "it conflicts in {}",
                some_of(paths.iter().map(|path| path.display()))
            )),
            LandingResult::ChecksFailed(checks) => {
                let output = checks
                    .first()
                    .map(|check| one_line(&check.output, 400))
                    .unwrap_or_default();
                let details = some_of(checks.iter().map(|check| &check.detail));
                Err(format!("{details} {output}").trim_end().to_owned())
            }
        };
        let batch = self.ledger.batch_mut();
        let Operation { kind, intents, why } = batch.operations.remove(0);
        if kind == OperationKind::LastCheck {
            return self.on_last_check_ended(ended.err());
        }
        if kind == OperationKind::ListFindings {
            return self.on_listing_failed(&ended.err().unwrap_or_default());
        }
        let has_moved = ended.as_ref().is_ok_and(|commit| intents.contains(commit));
        let message = match &ended {
            Ok(commit) if has_moved => {
                batch.operation_commits.push(commit.clone());
                format!("{kind}: the branch is at {commit:.10}")
            }
            Ok(_) => format!("{kind}: the branch has all of its base already"),
            Err(why) => {
                let refusal = format!("{kind} left the branch as it was: {why}");
                if kind != OperationKind::Autofix {
                    batch.status.branch_refusals.push(refusal.clone());
                }
                refusal
            }
        };
        if has_moved {
            self.outdate_the_last_check();
            self.note_progress_towards_the_goal();
        }
        self.ledger.event(
            Fact::BranchChanged {
                commit: ended.clone().ok(),
            },
            None,
            &message,
            now.at,
        );
        if let OperationKind::Reject(id) = &kind
            && let Some(job) = self.ledger.position(id)
        {
            match ended {
                Ok(_) => self.finish_rejection(job, why, now),
                Err(obstacle) => self.note_failed_rejection(job, &obstacle),
            }
        }
    }

    /// Cancels a job whose commits have been reverted on the branch. `why` is the user's reason.
    fn finish_rejection(&mut self, job: usize, why: Option<String>, now: Now) {
        // One end cannot follow another directly, so the job passes through `Queued`.
        self.transition(job, TryPhase::Queued);
        let record = self.ledger.job_mut(job);
        record.rejected = record.commits_to_reject();
        record.inherited_commits.clear();
        record.commit = None;
        record.earlier_commits = Vec::new();
        record.may_pass_unchanged = false;
        self.keep_the_reason_for_rejecting(job, why);
        self.abort(job, now);
    }

    /// Adds a concern to a job whose commits could not be reverted. The refusal itself is forgotten at the next
    /// `resume`, and whoever reads the change must still know.
    fn note_failed_rejection(&mut self, job: usize, obstacle: &str) {
        let concern = format!(
            "it was rejected, and could not be taken off the branch: {}",
            one_line(obstacle, 200)
        );
        self.ledger.job_mut(job).concerns.push(concern);
    }
}
