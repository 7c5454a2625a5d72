//! What follows a failure. The job's own goes down one list: a fix round or a retry, the manager, the end. One that
//! is the provider's holds up the whole batch.

use std::time::Duration;

use super::{retry, state::Core};
use crate::{
    model::{
        BatchState, Cause, Fact, Failure, FailureKind, JobPhase, Now, PauseReason, Reviews, Span, TryPhase,
        text::one_line,
    },
    worker::Outcome,
};

/// So many jobs in a row that fail for one provider or launch cause pause the batch.
const STREAK: u32 = 5;
/// Providers round the reset time that they give.
const QUOTA_MARGIN: Duration = Duration::from_secs(1);
const LONGEST_QUOTA_POLL: Duration = Duration::from_secs(15 * 60);

impl Core {
    pub(super) fn failed(&mut self, job: usize, failure: Failure, outcome: &Outcome, now: Now) {
        if failure.kind == FailureKind::AcceptanceFailed {
            let latest = self.ledger.try_mut(job);
            let is_on_files = |key: &str| ["requiredPaths", "commands", "queue.checks"].contains(&key);
            latest.has_failed_a_check |= outcome.checks.iter().any(|check| !check.passed && is_on_files(&check.key));
            latest.tests_before_fixes.get_or_insert_with(|| latest.tests.clone());
        }
        let (jitter, config) = (self.random.f64(), &self.setup.settings.retry);
        let again = retry::after_failure(self.job(job).latest(), &failure, &outcome.checks, config, jitter);
        let Some((next, backoff)) = again else {
            self.ledger.try_mut(job).evidence = retry::fix_note(&failure.reason, &outcome.checks);
            self.fail(job, failure.clone(), now);
            return self.count_streak(&failure, outcome.http_status, now);
        };
        let wait = backoff.max(outcome.retry_after.unwrap_or_default().min(config.quota_wait.0));
        let (Failure { kind, reason, .. }, latest, cause) = (failure, self.ledger.try_mut(job), next.cause);
        *(if cause == Cause::Fix { &mut latest.fixes } else { &mut latest.retries }) += 1;
        // An answer, or what its checks said, must not be lost with the host that was to pass it on.
        if !outcome.left_no_trace || latest.next.cause == Cause::First {
            latest.next = next;
        }
        let message = match cause {
            Cause::Fix => format!("fix round: {reason}"),
            _ => format!("retry in {:.1}s after {kind}: {reason}", wait.as_secs_f64()),
        };
        latest.setback = Some(reason);
        self.transition(job, TryPhase::BackingOff { until: now.moment + wait });
        let fact = Fact::AttemptRetryScheduled { cause, failure_kind: kind, delay_ms: wait.as_millis() as u64 };
        self.ledger.event(fact, Some(job), &message, now.at);
    }

    /// For good, unless the manager has a say.
    pub(super) fn fail(&mut self, job: usize, failure: Failure, now: Now) {
        let record = self.job(job);
        let incident = Some(format!("{} after attempt {}", failure.kind, record.attempts));
        let is_spent = self.facts[job].allowance.reached(record.usage, record.turns).is_some();
        if self.setup.managed
            && !is_spent
            && self.left_after(job, failure.kind).any()
            && record.last_incident != incident
        {
            self.ledger.job_mut(job).last_incident = incident;
            self.end(job, JobPhase::UnderReview(failure, Reviews::default()), now);
        } else {
            self.end(job, JobPhase::Failed(failure), now);
        }
    }

    fn count_streak(&mut self, Failure { kind, reason, .. }: &Failure, http_status: Option<u16>, now: Now) {
        use FailureKind::{LaunchError, ProviderPermanent, ProviderStalled, ProviderTransient};
        let cause = matches!(kind, LaunchError | ProviderPermanent | ProviderStalled | ProviderTransient)
            .then(|| format!("{kind} {http_status:?}"));
        let streak = &mut self.ledger.batch_mut().streak;
        let before = streak.take().filter(|(last, _)| Some(last) == cause.as_ref()).map_or(0, |(_, count)| count);
        *streak = cause.map(|cause| (cause, before + 1));
        if before + 1 >= STREAK {
            let message = format!("{STREAK} jobs in a row failed with {kind}: {}", one_line(reason, 400));
            self.pause(PauseReason::RepeatedFailure, message, now);
        }
    }

    pub(super) fn out_of_quota(&mut self, said: &str, resets_in: Option<Duration>, now: Now) {
        let batch = self.ledger.batch();
        if batch.status.status == BatchState::Waiting || self.hold.is_some() {
            return;
        }
        let (said, limit) = (one_line(said, 400), self.setup.settings.retry.quota_wait);
        // A provider that keeps naming a near time gets asked less and less often.
        let resets_in = resets_in.map(|wait| wait.max(batch.waited_for_quota.min(LONGEST_QUOTA_POLL)));
        match resets_in.filter(|wait| batch.waited_for_quota + *wait <= limit.0).map(|wait| wait + QUOTA_MARGIN) {
            Some(wait) => {
                self.set_status(BatchState::Waiting, Some(PauseReason::Quota), None);
                let batch = self.ledger.batch_mut();
                batch.waited_for_quota += wait;
                batch.status.resume_at = now.at.checked_add(wait).ok();
                self.announce_wait(
                    format!(
                        "the provider's quota is exhausted; waiting {}: {said}",
                        Span(Duration::from_secs(wait.as_secs()))
                    ),
                    now,
                );
            }
            None if resets_in.is_some() => self.pause(
                PauseReason::Quota,
                format!("the provider's quota is exhausted for longer than retry.quotaWait ({limit}): {said}"),
                now,
            ),
            None => self.pause(PauseReason::Quota, format!("the provider's quota is exhausted: {said}"), now),
        }
    }
}
