//! A job's way through its attempts: the part of the core that hears from workers.

use std::{collections::HashSet, time::Duration};

use serde_json::json;

use super::{
    retry,
    schedule::{Doomed, LaneKey},
    state::{Effect, Live, State},
};
use crate::{
    adapters::artifacts::BatchDir,
    model::{
        Attempt, AttemptId, BatchState, Cause, EventType, FailureKind, JobState, Next, Now, OnQuestion, PauseReason,
        Question, Span, Verdict, WaitingFor,
        text::{head, one_line},
    },
    worker::{Conclusion, Headline, Order, Outcome, Update},
};

/// So many jobs in a row that fail for one provider or launch cause pause the batch.
const STREAK: u32 = 5;
/// Providers round the reset time that they give.
const QUOTA_MARGIN: Duration = Duration::from_secs(1);

const LONGEST_QUOTA_POLL: Duration = Duration::from_secs(15 * 60);

impl State {
    /// Starts the next job of the lane, if one may start.
    pub(super) fn start(&mut self, lane: &LaneKey, now: Now) -> Option<usize> {
        let job = self.lanes().contains(lane).then(|| self.schedule.take(lane))??;
        let batch = &mut self.ledger.batch_mut().status;
        batch.message = None;
        let (batch, folder) = (batch.batch_id.clone(), BatchDir(batch.batch_dir.clone()));
        self.assign_worktree(job);
        self.ledger.set_state(job, JobState::Running);
        let taken: HashSet<_> = self.live.keys().map(|other| self.ledger.jobs()[*other].slot).collect();
        let record = self.ledger.job_mut(job);
        let status = &mut record.status;
        (record.attempting, record.slot) = (true, (0..).find(|slot| !taken.contains(slot)).unwrap_or_default());
        record.queue.failed_checks.clear();
        status.attempts += 1;
        status.started_at.get_or_insert(now.at);
        (status.activity, status.host) = (Some("starting".into()), None);
        let (number, cause) = (status.attempts, if record.next.resumed { Cause::Resume } else { record.next.cause });
        let attempt = Attempt::new(
            AttemptId::new(&batch, &status.id, number),
            number,
            cause,
            folder.attempt(&status.id, number).0,
            now.at,
        );
        self.ledger.put_attempt(job, attempt.clone());
        self.ledger.event(
            EventType::AttemptStarted,
            Some(job),
            &format!("attempt {number} ({cause})"),
            json!({"attempt": number, "cause": cause}),
            now.at,
        );
        self.live.insert(job, Live { attempt, running: true });
        self.effects.push(Effect::Start(job));
        Some(job)
    }

    pub(super) fn on_update(&mut self, job: usize, update: Update, now: Now) {
        let over_budget = self.over_budget;
        match (update, self.live.get_mut(&job)) {
            (Update::Traced(trace), _) => self.ledger.put_trace(trace),
            (_, None) => {}
            (Update::Doing(headline), _) => self.show(job, headline, now),
            (Update::Spent { usage, turn }, Some(live)) => {
                live.attempt.usage += usage;
                self.ledger.put_attempt(job, live.attempt.clone());
                let record = self.ledger.job_mut(job);
                record.status.usage += usage;
                record.turns += u32::from(turn);
                let batch = self.ledger.batch_mut();
                batch.status.usage += usage;
                if turn && batch.status.status == BatchState::Running {
                    batch.waited_for_quota = Duration::ZERO;
                }
                self.enforce_budget(now);
            }
            // Over budget, it has been told to wind down instead.
            (Update::MayCall, _) => self.effects.extend((!over_budget).then_some(Effect::Order(job, Order::GoAhead))),
            (Update::RunEnded, Some(live)) => {
                live.running = false;
                self.set_waiting(job, None, JobState::Running);
            }
            (Update::WantsTraces { root, since }, _) => self.effects.push(Effect::SendTraces { job, root, since }),
            (Update::Placed { host, cwd }, _) => self.placed(job, host, cwd),
            (Update::Held(why), _) => self.held(job, why, now),
            (Update::LeftBehind, _) => self.left_behind(job, now),
            (Update::Finished(outcome), _) => self
                .live
                .remove(&job)
                .into_iter()
                .for_each(|live| self.finished(job, live.attempt, (*outcome).clone(), now)),
        }
    }

    fn show(&mut self, job: usize, Headline { activity, slow, waiting }: Headline, now: Now) {
        let status = &mut self.ledger.job_mut(job).status;
        let (was_slow, asked) = (std::mem::replace(&mut status.slow, slow), status.question.clone());
        status.activity = Some(activity.clone());
        match waiting {
            Some((_, question)) if asked.as_ref() == Some(&question.text) => {}
            Some((what, question)) => self.block(job, what, question, now),
            None => {
                self.set_waiting(job, None, JobState::Running);
                let kind = if slow && !was_slow { EventType::JobSlow } else { EventType::JobActivity };
                self.ledger.event(kind, Some(job), &activity, json!({"slow": slow}), now.at);
            }
        }
    }

    pub(super) fn set_waiting(&mut self, job: usize, waiting: Option<(WaitingFor, Question)>, state: JobState) {
        self.ledger.set_state(job, state);
        let status = &mut self.ledger.job_mut(job).status;
        (status.waiting_for, status.question, status.choices) = match waiting {
            Some((what, question)) => (Some(what), Some(question.text), question.choices),
            None => (None, None, Vec::new()),
        };
    }

    fn block(&mut self, job: usize, what: WaitingFor, question: Question, now: Now) {
        let (text, data) = (
            question.text.clone(),
            json!({"waitingFor": what, "question": question.text, "choices": question.choices}),
        );
        self.set_waiting(job, Some((what, question)), JobState::Blocked);
        self.ledger.event(EventType::JobBlocked, Some(job), &text, data, now.at);
    }

    /// An earlier owner died during this attempt.
    pub(super) fn recover(&mut self, job: usize, attempt: Attempt, quarantine: bool, now: Now) {
        if !quarantine || self.ledger.jobs()[job].cancelled {
            return self.finished(job, attempt, Outcome::default(), now);
        }
        let why = "its supervisor died while it ran; look at its worktree, then `queue retry` goes on there";
        self.ledger.put_attempt(job, close(attempt, &Outcome::default(), now));
        self.set_waiting(job, None, JobState::Quarantined);
        let record = self.ledger.job_mut(job);
        (record.attempting, record.next.resumed, record.status.activity, record.status.reason) =
            (false, true, None, Some(why.into()));
        self.ledger.event(EventType::JobQuarantined, Some(job), why, json!({}), now.at);
    }

    fn finished(&mut self, job: usize, attempt: Attempt, mut outcome: Outcome, now: Now) {
        self.schedule.look_again();
        let record = self.ledger.job_mut(job);
        if std::mem::take(&mut record.cancelled) {
            outcome.conclusion = Conclusion::Judged(Verdict::Aborted);
        }
        (record.attempting, record.status.activity, record.status.slow) = (false, None, false);
        record.queue.is_saved = outcome.is_saved;
        if matches!(outcome.conclusion, Conclusion::Judged(_)) {
            let (status, report) = (&mut record.status, outcome.report.as_ref());
            let summary = report.map_or(&outcome.final_text, |report| &report.summary).trim();
            status.summary = (!summary.is_empty())
                .then(|| head(summary, if report.is_some() { 64 << 10 } else { 4000 }))
                .or(status.summary.take());
            status.data = report.and_then(|report| report.data.clone()).or(status.data.take());
            // A doubt about a write stands whatever a later attempt does.
            status
                .warnings
                .retain(|warning| warning.contains("outside its paths") && !outcome.warnings.contains(warning));
            status.warnings.extend(outcome.warnings.iter().cloned());
        }
        let attempt = close(attempt, &outcome, now);
        let message = format!(
            "attempt {}: {}",
            attempt.number,
            attempt.reason.clone().or(attempt.status.map(|status| status.to_string())).unwrap_or_default()
        );
        let data = json!({"attempt": attempt.number, "verdict": attempt.status, "failureKind": attempt.failure_kind});
        self.ledger.put_attempt(job, attempt);
        self.set_waiting(job, None, JobState::Running);
        self.ledger.event(EventType::AttemptFinished, Some(job), &message, data, now.at);
        match outcome.conclusion.clone() {
            Conclusion::Judged(Verdict::Success) => self.passed(job, outcome.commit, now),
            Conclusion::Judged(Verdict::Aborted) => self.abort(job, now),
            Conclusion::Judged(Verdict::Blocked(question)) => {
                // What it lacks may be another job's work.
                let may_pass = self.setup.queue.is_some() && outcome.report.is_some() && self.has_other_work();
                if may_pass && !std::mem::replace(&mut self.ledger.job_mut(job).queue.was_parked, true) {
                    let why = format!(
                        "it reported blocked, and is tried again when the other work is done: {}",
                        one_line(&question.text, 400)
                    );
                    self.set_waiting(job, Some((WaitingFor::Question, question)), JobState::Parked);
                    return self.park(job, Next::new(Cause::Rerun, ""), why, now);
                }
                self.asked(job, question, now);
            }
            Conclusion::Judged(Verdict::Failed { kind, reason, retryable }) => {
                self.failed(job, (kind, &reason, retryable), &outcome, now)
            }
            Conclusion::Interrupted if outcome.left_no_trace => {
                self.requeue(job, self.ledger.jobs()[job].next.clone(), "it had not begun", now)
            }
            Conclusion::Interrupted => self.cut_short(job, now),
            Conclusion::OutOfQuota(message) => {
                self.cut_short(job, now);
                self.out_of_quota(&message, outcome.retry_after, now);
            }
        }
    }

    /// It spends nothing: the same attempt is made again, on the same pi session.
    fn cut_short(&mut self, job: usize, now: Now) {
        let next = Next { resumed: true, ..self.ledger.jobs()[job].next.clone() };
        self.requeue(job, next, "it goes on where it was cut short", now);
    }

    pub(super) fn requeue(&mut self, job: usize, next: Next, why: &str, now: Now) {
        self.ledger.job_mut(job).next = next;
        self.set_waiting(job, None, JobState::Queued);
        self.ledger.event(EventType::JobQueued, Some(job), why, json!({}), now.at);
        self.schedule.make_ready(job);
    }

    fn asked(&mut self, job: usize, question: Question, now: Now) {
        match self.facts[job].on_question {
            OnQuestion::Wait => self.block(job, WaitingFor::Question, question, now),
            OnQuestion::Proceed if !std::mem::replace(&mut self.ledger.job_mut(job).told_to_proceed, true) => {
                self.requeue(job, Next::new(Cause::Answer, ""), "it is told to use its own judgement", now);
            }
            OnQuestion::Proceed | OnQuestion::Fail => {
                let reason = format!(
                    "it asked a question, and worker.onQuestion says that no one answers: {}",
                    one_line(&question.text, 1000)
                );
                self.end(job, JobState::Error, FailureKind::WorkerIncomplete, Some(reason), now);
            }
        }
    }

    pub(super) fn failed(&mut self, job: usize, failure: (FailureKind, &str, bool), outcome: &Outcome, now: Now) {
        let (kind, reason, retryable) = failure;
        let Some((next, backoff)) = retry::after_failure(
            &self.ledger.jobs()[job],
            failure,
            &outcome.checks,
            &self.setup.settings.retry,
            self.random.f64(),
        ) else {
            let record = self.ledger.job_mut(job);
            (record.status.retryable, record.evidence) = (retryable, retry::fix_note(reason, &outcome.checks));
            self.end(job, JobState::Error, kind, Some(reason.to_owned()), now);
            return self.count_streak(kind, outcome.http_status, reason, now);
        };
        let wait = backoff.max(outcome.retry_after.unwrap_or_default().min(self.setup.settings.retry.quota_wait.0));
        let (record, cause) = (self.ledger.job_mut(job), next.cause);
        *(if cause == Cause::Fix { &mut record.fixes } else { &mut record.retries }) += 1;
        // An answer, or what its checks said, must not be lost with the host that was to pass it on.
        if !outcome.left_no_trace || record.next.cause == Cause::First {
            record.next = next;
        }
        record.status.reason = Some(reason.to_owned());
        self.ledger.set_state(job, JobState::Queued);
        let message = if cause == Cause::Fix {
            format!("fix round: {reason}")
        } else {
            format!("retry in {:.1}s after {kind}: {reason}", wait.as_secs_f64())
        };
        let data = json!({"cause": cause, "failureKind": kind, "delayMs": wait.as_millis() as u64});
        self.ledger.event(EventType::AttemptRetryScheduled, Some(job), &message, data, now.at);
        self.schedule.back_off(job, now.moment + wait);
    }

    fn count_streak(&mut self, kind: FailureKind, http_status: Option<u16>, reason: &str, now: Now) {
        use FailureKind::{LaunchError, ProviderPermanent, ProviderStalled, ProviderTransient};
        let cause = matches!(kind, LaunchError | ProviderPermanent | ProviderStalled | ProviderTransient)
            .then(|| format!("{kind} {http_status:?}"));
        let streak = &mut self.ledger.batch_mut().streak;
        let before = streak.take().filter(|(last, _)| Some(last) == cause.as_ref()).map_or(0, |(_, count)| count);
        *streak = cause.map(|cause| (cause, before + 1));
        if before + 1 >= STREAK {
            self.pause(
                PauseReason::RepeatedFailure,
                format!("{STREAK} jobs in a row failed with {kind}: {}", one_line(reason, 400)),
                now,
            );
        }
    }

    fn out_of_quota(&mut self, said: &str, resets_in: Option<Duration>, now: Now) {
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

    /// Puts a job that had ended, or was set aside, back in the queue. The schedule has to be rebuilt afterwards.
    pub(super) fn revive(&mut self, job: usize, next: Next, why: &str, now: Now) {
        self.close_incident(Some(job));
        self.set_waiting(job, None, JobState::Queued);
        let record = self.ledger.job_mut(job);
        (record.next, record.evidence) = (next, String::new());
        let status = &mut record.status;
        (status.failure_kind, status.reason, status.retryable, status.finished_at) =
            (FailureKind::None, None, false, None);
        self.ledger.event(EventType::JobQueued, Some(job), why, json!({}), now.at);
    }

    pub(super) fn abort(&mut self, job: usize, now: Now) {
        self.end(job, JobState::Aborted, FailureKind::Aborted, Some("the user cancelled it".into()), now);
    }

    pub(super) fn end(&mut self, job: usize, state: JobState, kind: FailureKind, reason: Option<String>, now: Now) {
        let doomed = self.close_job(job, state, kind, reason, now);
        self.doom(doomed, now);
    }

    /// A loop and not a recursion, since a chain can be as long as the plan.
    pub(super) fn doom(&mut self, mut doomed: Vec<Doomed>, now: Now) {
        while let Some((job, prerequisite)) = doomed.pop() {
            let reason =
                format!("it never started, because `{}` did not succeed", self.ledger.jobs()[prerequisite].status.id);
            doomed.extend(self.close_job(job, JobState::Error, FailureKind::DependencyFailed, Some(reason), now));
        }
    }

    pub(super) fn close_job(
        &mut self,
        job: usize,
        state: JobState,
        kind: FailureKind,
        reason: Option<String>,
        now: Now,
    ) -> Vec<Doomed> {
        self.set_waiting(job, None, state);
        let record = self.ledger.job_mut(job);
        let message = reason.clone().or(record.status.summary.clone()).unwrap_or_default();
        (record.status.failure_kind, record.status.reason, record.status.finished_at) = (kind, reason, Some(now.at));
        record.next.note.clear();
        self.offer_worktree(job);
        self.ledger.event(EventType::JobFinished, Some(job), &message, json!({"failureKind": kind}), now.at);
        if self.raise_incident(job) { Vec::new() } else { self.schedule.ended(job, state == JobState::Success) }
    }
}

fn close(attempt: Attempt, outcome: &Outcome, now: Now) -> Attempt {
    let (status, failure_kind, reason) = match &outcome.conclusion {
        Conclusion::Judged(Verdict::Success) => (Some(JobState::Success), FailureKind::None, None),
        Conclusion::Judged(Verdict::Blocked(_)) => (Some(JobState::Blocked), FailureKind::None, None),
        Conclusion::Judged(Verdict::Aborted) => (Some(JobState::Aborted), FailureKind::Aborted, None),
        Conclusion::Judged(Verdict::Failed { kind, reason, .. }) => {
            (Some(JobState::Error), *kind, Some(reason.clone()))
        }
        Conclusion::Interrupted => (None, FailureKind::None, Some("interrupted".into())),
        Conclusion::OutOfQuota(message) => (None, FailureKind::None, Some(format!("out of quota: {message}"))),
    };
    let exit = outcome.exit.clone();
    Attempt {
        finished_at: Some(now.at),
        status,
        failure_kind,
        reason,
        stop_reason: outcome.stop_reason.clone(),
        malformed_lines: exit.as_ref().map_or(0, |exit| exit.malformed_lines),
        stderr_tail: exit.as_ref().map(|exit| exit.stderr_tail.clone()).unwrap_or_default(),
        exit: exit.map(|exit| exit.status),
        changed_paths: outcome.changed.clone(),
        checks: outcome.checks.clone(),
        laps: outcome.laps.clone(),
        warnings: outcome.warnings.clone(),
        report: outcome.report.clone(),
        ..attempt
    }
}
