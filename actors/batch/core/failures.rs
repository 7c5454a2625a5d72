//! Decides what follows a failure. A failure that is the job's own leads to the first of these that is left: a fix
//! round or a retry, a stronger model, the manager, the end.

use super::{retry, state::Core};
use crate::{
    model::{
        Cause, Check, Fact, Failure, FailureKind, JobPhase, Next, Now, PauseReason, Reviews, TryPhase, text::one_line,
    },
    worker::Outcome,
};

/// How many jobs in a row must fail for one provider or launch cause to pause the batch.
const STREAK_TO_PAUSE: u32 = 5;

impl Core {
    /// Deals with a failed attempt or landing: it schedules a fix round or a retry, unless the provider may be at fault
    /// or none is left.
    pub(super) fn failed(&mut self, job: usize, failure: Failure, outcome: &Outcome, now: Now) {
        if failure.kind == FailureKind::AcceptanceFailed {
            let latest = self.ledger.try_mut(job);
            let is_on_files = |key: &str| ["requiredPaths", "commands", "queue.checks"].contains(&key);
            latest.has_failed_a_check |= outcome
                .checks
                .iter()
                .any(|check| !check.passed && is_on_files(&check.key));
            latest.tests_before_fixes.get_or_insert_with(|| latest.tests.clone());
        }
        let jitter = self.random.f64();
        let config = &self.setup.settings.retry;
        let again = retry::after_failure(self.job(job).latest(), &failure, &outcome.checks, config, jitter);
        let longest_wait = config.quota_wait.0;
        if self.handle_possible_provider_fault(job, &failure, outcome, again.is_some(), now) {
            return;
        }
        let Some((next, backoff)) = again else {
            return self.out_of_retries(job, failure, &outcome.checks, outcome.http_status, now);
        };
        let wait = backoff.max(outcome.retry_after.unwrap_or_default().min(longest_wait));
        let Failure { kind, reason, .. } = failure;
        let latest = self.ledger.try_mut(job);
        let cause = next.cause;
        if cause == Cause::Fix {
            latest.fixes += 1;
        } else {
            latest.retries += 1;
        }
        latest.provider_retries += u32::from(kind.is_transient_provider_failure());
        // An answer, or what its checks said, must not be lost with the host that was to pass it on.
        if !outcome.left_no_trace || latest.next.cause == Cause::First {
            latest.next = next;
        }
        let message = match cause {
            Cause::Fix => format!("fix round: {reason}"),
            _ => format!("retry in {:.1}s after {kind}: {reason}", wait.as_secs_f64()),
        };
        latest.setback = Some(reason);
        self.transition(
            job,
            TryPhase::BackingOff {
                until: now.moment + wait,
            },
        );
        let fact = Fact::AttemptRetryScheduled {
            cause,
            failure_kind: kind,
            delay_ms: wait.as_millis() as u64,
        };
        self.ledger.event(fact, Some(job), &message, now.at);
    }

    /// Escalates or fails a job that has no retry left. `http_status` is that of the call that failed, if one did.
    pub(super) fn out_of_retries(
        &mut self,
        job: usize,
        failure: Failure,
        checks: &[Check],
        http_status: Option<u16>,
        now: Now,
    ) {
        self.ledger.try_mut(job).evidence = retry::fix_note(&failure.reason, checks);
        self.escalate_or_fail(job, failure.clone(), now);
        self.count_streak(&failure, http_status, now);
    }

    pub(super) fn escalate_or_fail(&mut self, job: usize, failure: Failure, now: Now) {
        if !self.escalate(job, failure.kind, &failure.reason, now) {
            self.fail(job, failure, now);
        }
    }

    /// Has the job start afresh on the next model, if there is one and the fault was the work's. Returns whether it
    /// does.
    fn escalate(&mut self, job: usize, kind: FailureKind, reason: &str, now: Now) -> bool {
        let record = self.job(job);
        let facts = &self.facts[job];
        let is_due = kind.is_caused_by_the_work() && record.latest().passed.is_none() && self.owner(job) == job;
        if !is_due || self.is_spent(job) {
            return false;
        }
        let next_level = record.latest().escalation_level + 1;
        let Some(model) = facts.models.escalation_order.get(next_level).cloned() else {
            return false;
        };
        let next = Next::new(Cause::Escalation, &record.latest().evidence);
        self.release_saved_worktree(job);
        let message = format!("it starts afresh on {model} after {kind}: {}", one_line(reason, 400));
        self.ledger
            .job_mut(job)
            .begin_try(model.clone(), next, self.setup.is_in_place());
        self.ledger.try_mut(job).setback = Some(message.clone());
        self.transition(job, TryPhase::Queued);
        self.ledger
            .event(Fact::JobEscalated { model }, Some(job), &message, now.at);
        true
    }

    /// Fails the job. It goes to the manager if the manager can still do something for it, and otherwise ends for good.
    pub(super) fn fail(&mut self, job: usize, failure: Failure, now: Now) {
        let record = self.job(job);
        let incident = Some(format!(
            "{} after attempt {}",
            failure.kind,
            record.attempts + record.attempts_of_tries
        ));
        if self.setup.managed
            && self.owner(job) == job
            && !self.is_spent(job)
            && self.recovery_left_after(job, failure.kind).any()
            && record.last_incident != incident
        {
            self.ledger.job_mut(job).last_incident = incident;
            self.end(job, JobPhase::UnderReview(failure, Reviews::default()), now);
        } else {
            self.end(job, JobPhase::Failed(failure), now);
        }
    }

    /// Counts the jobs in a row that have failed for one provider or launch cause, and pauses the batch after too many.
    fn count_streak(&mut self, Failure { kind, reason, .. }: &Failure, http_status: Option<u16>, now: Now) {
        use FailureKind::{LaunchError, ProviderPermanent, ProviderStalled, ProviderTransient};
        let streak = &mut self.ledger.batch_mut().streak;
        if !matches!(
            kind,
            LaunchError | ProviderPermanent | ProviderStalled | ProviderTransient
        ) {
            *streak = None;
            return;
        }

        let cause = format!("{kind} {http_status:?}");
        let in_a_row = match streak.take() {
            Some((last_cause, count)) if last_cause == cause => count + 1,
            _ => 1,
        };
        *streak = Some((cause, in_a_row));
        if in_a_row >= STREAK_TO_PAUSE {
            let message = format!(
                "{STREAK_TO_PAUSE} jobs in a row failed with {kind}: {}",
                one_line(reason, 400)
            );
            self.pause(PauseReason::RepeatedFailure, message, now);
        }
    }
}
