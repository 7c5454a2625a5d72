//! Has saved work judged again, with no model call, when the fault is the check's and not the work's. That is so after
//! a broken check, and after `queue amend`.

use std::sync::Arc;

use super::{
    facts::JobFacts,
    phase_kind::PhaseKind,
    state::{Core, Hold},
    vocabulary::Effect,
};
use crate::model::{
    Amendment, CanaryResult, Cause, Claim, CommandResult, Diagnosis, FailureKind, JobId, JobSpec, Next, Now,
    PauseReason,
    text::{one_line, some_of},
};

impl Core {
    /// Takes note of how the job's commands ended. Returns true if one of them may be broken, and the job has been put
    /// off. `fails` says that the attempt has failed its contract: otherwise only the commands that passed count.
    pub(super) fn put_off_if_a_check_looks_broken(
        &mut self,
        job: usize,
        results: &[CommandResult],
        fails: bool,
        now: Now,
    ) -> bool {
        let id = self.job(job).id.of_job();
        let mut is_put_off = false;
        for result in results.iter().filter(|result| fails || result.check.passed) {
            match self.ledger.batch_mut().commands.take(&id, result) {
                Diagnosis::Doubtful if !is_put_off && self.has_work_besides(job) => {
                    let why = format!("it waits to see whether other jobs fail alike: {}", result.describe());
                    self.park(job, None, Next::new(Cause::Rejudge, ""), why, now);
                    is_put_off = true;
                }
                Diagnosis::Broken(others) => {
                    let why = format!("its check looks broken: {}", one_line(&result.check.detail, 400));
                    let failed: Vec<_> = others.iter().filter_map(|other| self.ledger.position(other)).collect();
                    let failed: Vec<_> = failed
                        .into_iter()
                        .filter(|other| *other != job && self.has_failed_work(*other))
                        .collect();
                    for job in failed.into_iter().chain([job]) {
                        self.rejudge(job, &why, now);
                        self.ledger.try_mut(job).setback = Some(why.clone());
                    }
                    self.revive_dependents(now);
                    let message = format!(
                        "a check looks broken, since three jobs have failed it and none has passed: {}. Mend the plan and \
                         give it to `queue amend`, or `resume` to go on as it is",
                        result.describe()
                    );
                    self.pause(PauseReason::RepeatedFailure, message, now);
                    return true;
                }
                Diagnosis::Doubtful | Diagnosis::Ordinary => {}
            }
        }
        is_put_off
    }

    /// Whether the job is at rest, and the last word on its work is a check's.
    pub(super) fn has_failed_work(&self, job: usize) -> bool {
        let record = self.job(job);
        match PhaseKind::of(record) {
            _ if self.is_retired(job) || self.is_being_rejected(job) => false,
            PhaseKind::Failed | PhaseKind::UnderReview => record.failure_kind() == FailureKind::AcceptanceFailed,
            PhaseKind::Queued | PhaseKind::BackingOff | PhaseKind::Parked => {
                matches!(
                    record.latest().next.cause,
                    Cause::Fix | Cause::Rejudge | Cause::Recovery
                )
            }
            _ => false,
        }
    }

    /// Queues the job for an attempt that only judges its saved work.
    pub(super) fn rejudge(&mut self, job: usize, why: &str, now: Now) {
        let latest = self.ledger.try_mut(job);
        latest.is_verdict_outdated = false;
        latest.passed = None;
        if PhaseKind::of(self.job(job)) == PhaseKind::UnderReview {
            self.withdraw_from_review(job);
        }
        self.revive(job, Next::new(Cause::Rejudge, ""), why, now);
    }

    /// Has the job's work judged again after an amendment, and gives it its fix rounds back, since what the old checks
    /// made of the work no longer counts.
    pub(super) fn rejudge_afresh(&mut self, job: usize, now: Now) {
        let latest = self.ledger.try_mut(job);
        latest.fixes = 0;
        latest.has_failed_a_check = false;
        self.rejudge(job, "`queue amend`", now);
    }

    /// Takes the lander's test of whether the job's checks read its work. If they may not, a success is only claimed.
    pub(super) fn on_canary(&mut self, id: &JobId, result: CanaryResult) {
        let Some(job) = self.ledger.position(id) else { return };
        self.ledger.batch_mut().canary.take(&self.facts[job].commands, &result);
        match result {
            CanaryResult::Read => {}
            CanaryResult::Unread(_) if self.facts[job].searches_files || self.facts[job].models.reviewer.is_some() => {}
            CanaryResult::Unread(files) => self.ledger.job_mut(job).claim = Some(Claim::Unread(files)),
            CanaryResult::Unconfined => self.ledger.job_mut(job).claim = Some(Claim::MayReadTheCheckout),
        }
    }

    /// Marks the job's success as only claimed, unless it has such a reason already.
    pub(super) fn on_doubt(&mut self, id: &JobId, claim: Claim) {
        if let Some(job) = self.ledger.position(id) {
            self.ledger.job_mut(job).claim.get_or_insert(claim);
        }
    }

    /// Applies `queue amend`, and has the work that it affects judged again. Returns what was done.
    pub(super) fn amend(&mut self, amendment: Amendment, now: Now) -> String {
        let mut setup = (*self.setup).clone();
        amendment.apply_to(&mut setup);
        let has_new_checks = setup.settings.queue != self.setup.settings.queue;
        self.ledger.put_setup(setup.clone());
        self.setup = Arc::new(setup);
        let mut changed = Vec::new();
        for spec in amendment.jobs.into_iter().flat_map(JobSpec::with_tries) {
            let is_open = |job: &usize| PhaseKind::of(self.job(self.owner(*job))) != PhaseKind::Succeeded;
            let Some(job) = self.ledger.position(&spec.id).filter(is_open) else {
                continue;
            };
            self.facts[job] = JobFacts::of(&spec, &self.setup);
            self.ledger.put_spec(job, spec);
            changed.push(job);
        }
        self.schedule.extend(&self.ledger, &self.facts, &self.setup);
        let batch = self.ledger.batch_mut();
        batch.commands = Default::default();
        batch.canary = Default::default();
        if has_new_checks {
            batch.status.known_failures.clear();
        }

        if has_new_checks && (batch.needs_last_check || batch.last_check_failure.is_some()) {
            self.outdate_the_last_check();
        }
        self.act(Effect::Amended);

        for job in 0..self.facts.len() {
            let is_changed = changed.binary_search(&job).is_ok();
            self.outdate_verdict(job, is_changed, now);
        }
        self.act(Effect::Withdraw(None));
        self.revive_dependents(now);
        self.lift_pause_for_checks(now);
        self.add_the_last_check_if_due();
        self.describe_amendment(has_new_checks, &changed)
    }

    /// Has a job's work judged again if an amendment bears on it: at once, or when its attempt or its landing ends.
    /// `is_changed` says whether the job's own definition was amended.
    fn outdate_verdict(&mut self, job: usize, is_changed: bool, now: Now) {
        let record = self.job(job);
        let is_held = record.best_of_progress().is_none()
            && record.waiting().is_some_and(|(_, question)| question.held.is_some());
        let awaits_review = record.latest().passed.is_some()
            && record.work().is_none()
            && !self.is_retired(job)
            && PhaseKind::of(record) != PhaseKind::Cancelled;
        let is_under_way = record.work().is_some() || record.landing().is_some();

        if self.has_failed_work(job) || (is_changed && (is_held || awaits_review)) {
            self.rejudge_afresh(job, now);
        } else if is_changed && is_under_way {
            self.ledger.try_mut(job).is_verdict_outdated = true;
        }
    }

    fn describe_amendment(&self, has_new_checks: bool, changed: &[usize]) -> String {
        let mut parts = Vec::new();
        if has_new_checks {
            parts.push("the queue's commands".to_owned());
        }
        let whole_jobs = changed.iter().filter(|job| self.owner(**job) == **job);
        let ids = some_of(whole_jobs.map(|job| &self.job(*job).id));
        if !ids.is_empty() {
            parts.push(format!("the jobs {ids}"));
        }

        if parts.is_empty() {
            "the plan's checks are the stored ones".into()
        } else {
            format!("amended {}", parts.join(", and "))
        }
    }

    /// Lifts a pause that the old checks caused, in a batch whose last jobs were still ending when the amendment came.
    fn lift_pause_for_checks(&mut self, now: Now) {
        if self
            .lander
            .fault()
            .is_some_and(|fault| fault.reason == PauseReason::RedBase)
        {
            self.lander.clear_fault();
        }
        if matches!(
            self.hold,
            Some(Hold::Pause(PauseReason::RepeatedFailure | PauseReason::RedBase, _))
        ) {
            self.hold = None;
            // A budget that was spent behind that pause has yet to make its own.
            self.budget.look_afresh();
            self.resume_running("its checks are amended", now);
        }
    }
}
