//! An attempt from its start to its outcome: the part of the core that hears from workers.

use std::{collections::HashSet, time::Duration};

use super::{phase_kind::PhaseKind, schedule::LaneKey, state::Core, vocabulary::Effect};
use crate::{
    adapters::artifacts::BatchDir,
    model::{
        Attempt, BatchState, Cause, Claim, Fact, Failure, FailureKind, JobId, JobRecord, JobResult, JobState, Next,
        Now, PauseReason, Question, Role, TryPhase, Usage, Verdict, WarningKind, Work, text::head,
    },
    worker::{Conclusion, Headline, Order, Outcome, Update},
};

/// How much of a report's summary is stored as the job's result.
const LONGEST_REPORTED_SUMMARY: usize = 64 << 10;
/// How much of the model's last message is stored in place of a summary, if it made no report.
const LONGEST_FINAL_TEXT: usize = 4000;

impl Core {
    /// Starts the next job of the lane, if one may start.
    pub(super) fn start(&mut self, lane: &LaneKey, now: Now) {
        let Some(job) = self.schedule.head_of(lane) else { return };
        if !self.lanes().contains(lane) {
            return;
        }
        self.ledger.batch_mut().status.message = None;
        self.begin_attempt(job, now);
    }

    /// Moves the job to `Working` with a new attempt, and asks the actor to start it.
    pub(super) fn begin_attempt(&mut self, job: usize, now: Now) {
        let model = self.usable_model(job).cloned().unwrap_or_default();
        let owner = self.owner(job);
        self.join_pilot(job);
        self.assign_worktree(job);
        let slot = self.lowest_free_slot(job);

        let whole_job = self.ledger.job_mut(owner);
        whole_job.attempts_of_tries += u32::from(owner != job);
        whole_job.started_at.get_or_insert(now.at);
        let instructions = whole_job.instructions.len();

        let record = self.ledger.job_mut(job);
        record.attempts += 1;
        record.started_at.get_or_insert(now.at);
        let attempt = record.attempts;
        let latest = record.latest_mut();
        latest.host = None;
        latest.failed_checks = Vec::new();
        latest.is_verdict_outdated = false;
        // A review goes on from an earlier review of the same work, and work goes on from the last attempt that worked.
        let previous = attempt - 1;
        let continues = if latest.role() == Role::Review {
            let reviewed = *latest.reviewed_attempt.get_or_insert(previous);
            (previous > reviewed).then_some(previous)
        } else {
            latest.model.clone_from(&model);
            latest.reviewed_attempt.take().or(Some(previous))
        };
        let cause = if latest.next.resumed {
            Cause::Resume
        } else {
            latest.next.cause
        };
        let work = Work {
            cause,
            model,
            continues,
            started_at: now.at,
            usage: Usage::default(),
            turns: 0,
            slot,
            instructions,
            pi_runs: true,
            cancelled: false,
            activity: Some("starting".into()),
            slow: false,
            waiting: None,
        };
        self.transition(job, TryPhase::Working(Box::new(work)));
        self.record_attempt(job);
        let message = format!("attempt {attempt} ({cause})");
        self.ledger
            .event(Fact::AttemptStarted { attempt, cause }, Some(job), &message, now.at);
        self.act(Effect::Start(job));
    }

    /// The lowest slot number that no other job's attempt has.
    fn lowest_free_slot(&self, job: usize) -> u32 {
        let others = self.schedule.jobs(PhaseKind::Working).filter(|other| *other != job);
        let taken: HashSet<_> = others
            .filter_map(|other| self.job(other).work())
            .map(|work| work.slot)
            .collect();
        (0..).find(|slot| !taken.contains(slot)).unwrap_or_default()
    }

    /// Makes the record of the job's attempt that is under way, if it has one.
    fn open_attempt(&self, job: usize) -> Option<Attempt> {
        let batch = &self.batch().status;
        let record = self.job(job);
        let folder = BatchDir(batch.batch_dir.clone()).attempt(&record.id, record.attempts).0;
        record
            .work()
            .map(|work| Attempt::open(&batch.batch_id, record, work, folder))
    }

    /// Stores what is known of the attempt so far.
    pub(super) fn record_attempt(&mut self, job: usize) {
        if let Some(attempt) = self.open_attempt(job) {
            self.ledger.put_attempt(job, attempt);
        }
    }

    /// Takes a worker's update. One about a job that is no longer working is dropped.
    pub(super) fn on_update(&mut self, id: &JobId, update: Update, now: Now) {
        let is_working = |job: &usize| PhaseKind::of(self.job(*job)) == PhaseKind::Working;
        let Some(job) = self.ledger.position(id).filter(is_working) else {
            return;
        };
        match update {
            Update::Doing(headline) => self.show(job, headline, now),
            Update::Spent { usage, turn } => self.spend(job, usage, turn, now),
            // The worker gets no go-ahead, since it has been told to wind down.
            Update::MayCall if self.budget.is_over_budget() => {}
            // The job's tries have reached its limit together. This try winds down, and its next attempt finds the
            // limit.
            Update::MayCall if self.owner(job) != job && self.is_spent(self.owner(job)) => {
                self.act(Effect::Order(job, Order::WindDown))
            }
            Update::MayCall => self.act(Effect::Order(job, Order::GoAhead)),
            Update::RunEnded => self.change_work(job, |work| {
                work.pi_runs = false;
                work.waiting = None;
            }),
            Update::Placed { host, cwd } => self.placed(job, host, cwd),
            Update::Held(why) => self.held(job, why, now),
            Update::LeftBehind => self.left_behind(job, now),
            Update::Finished(outcome) => self.finished(job, *outcome, now),
        }
    }

    /// Whether the job has reached one of its own limits on cost, tokens or turns.
    pub(super) fn is_spent(&self, job: usize) -> bool {
        self.facts[job]
            .allowance
            .reached(self.job(job).usage, self.job(job).turns)
            .is_some()
    }

    /// Adds a call's usage to the attempt, the try, its job and the batch.
    fn spend(&mut self, job: usize, usage: Usage, is_a_turn: bool, now: Now) {
        self.change_work(job, |work| {
            work.usage += usage;
            work.turns += u32::from(is_a_turn);
        });
        self.record_attempt(job);
        let owner = self.owner(job);
        let model = self.job(job).work().map(|work| work.model.clone()).unwrap_or_default();
        let mut spenders = vec![job];
        if owner != job {
            spenders.push(owner);
        }
        for spender in spenders {
            let record = self.ledger.job_mut(spender);
            record.usage += usage;
            record.turns += u32::from(is_a_turn);
        }
        if is_a_turn {
            let latest = self.ledger.try_mut(job);
            latest.refill_retries();
            latest.outages = 0;
            if self.setup.settings.throttle.enabled {
                // Attempts outlive an outage in the throttle's line, and see its end before the next probe does.
                self.providers.note_an_answer(&mut self.ledger, &model, now);
            }
        }
        let batch = self.ledger.batch_mut();
        batch.status.usage += usage;
        batch.status.models.entry(model).or_default().usage += usage;
        if is_a_turn && batch.status.status == BatchState::Running {
            batch.waited_for_quota = Duration::ZERO;
        }
    }

    /// Stores a worker's new summary line, and makes an event of what has changed.
    fn show(&mut self, job: usize, headline: Headline, now: Now) {
        let Headline {
            activity,
            slow,
            waiting,
        } = headline;
        let record = self.job(job);
        let was_slow = record.work().is_some_and(|work| work.slow);
        let asked = record.waiting().map(|(_, question)| question.text.clone());
        self.change_work(job, |work| {
            work.activity = Some(activity.clone());
            work.slow = slow;
            work.waiting = waiting.clone();
        });
        match waiting {
            Some((_, question)) if asked.as_ref() == Some(&question.text) => {}
            Some((what, question)) => self.announce_question(job, what, question, now),
            None if slow && !was_slow => self.ledger.event(Fact::JobSlow { slow }, Some(job), &activity, now.at),
            None => self
                .ledger
                .event(Fact::JobActivity { slow: Some(slow) }, Some(job), &activity, now.at),
        }
    }

    /// Deals with an attempt that was under way when an earlier owner died. The job is quarantined if `quarantine` says
    /// so and it was at work. Otherwise the attempt counts as interrupted.
    pub(super) fn recover(&mut self, job: usize, quarantine: bool, now: Now) {
        let is_cancelled = self.job(job).work().is_some_and(|work| work.cancelled);
        let Some(attempt) = self
            .open_attempt(job)
            .filter(|attempt| quarantine && !is_cancelled && attempt.role == Role::Work)
        else {
            // Its work has been saved since, if the project has moved or the batch was exported.
            let is_saved = self.job(job).latest().is_saved;
            let interrupted = Outcome {
                is_saved,
                ..Outcome::default()
            };
            return self.finished(job, interrupted, now);
        };
        let why = "its supervisor died while it ran; look at its worktree, then `queue retry` goes on there";
        self.ledger
            .put_attempt(job, with_outcome(attempt, &Outcome::default(), now));
        let latest = self.ledger.try_mut(job);
        latest.next.resumed = true;
        latest.setback = Some(why.into());
        self.transition(job, TryPhase::Quarantined);
        self.ledger.event(Fact::JobQuarantined {}, Some(job), why, now.at);
    }

    /// Records an attempt's outcome, and decides what becomes of its job.
    fn finished(&mut self, job: usize, mut outcome: Outcome, now: Now) {
        let Some(attempt) = self.open_attempt(job) else { return };
        if self.job(job).work().is_some_and(|work| work.cancelled) {
            outcome.conclusion = Conclusion::Judged(Verdict::Aborted);
        }
        self.count_a_lost_host(job, &mut outcome);
        self.ledger.try_mut(job).is_saved = outcome.is_saved;
        let instructions_given = self.job(job).work().map_or(0, |work| work.instructions);
        if attempt.role == Role::Work && has_model_worked(&outcome) {
            self.ledger.job_mut(job).instructions_heard = instructions_given;
        }
        let is_a_review = attempt.role == Role::Review;
        let model = attempt.model.clone().unwrap_or_default();
        if matches!(outcome.conclusion, Conclusion::Judged(_)) && !is_a_review {
            self.keep_result(job, &outcome);
        }
        let attempt = with_outcome(attempt, &outcome, now);
        let verdict = attempt.status;
        let failure_kind = attempt.failure_kind;
        self.store_finished_attempt(job, attempt, &outcome, now);

        if let Conclusion::OutOfQuota(message) = &outcome.conclusion {
            self.providers
                .note_spent_quota(&mut self.ledger, &model, message, outcome.retry_after, now);
        }
        if let Conclusion::DiskFull(message) = &outcome.conclusion {
            self.pause(PauseReason::DiskFull, message.clone(), now);
        }
        if outcome.may_have_undone_work {
            self.look_for_undone_work();
        }
        self.ledger.batch_mut().status.add_flaky(outcome.flaky.clone());
        if verdict != Some(JobState::Aborted) && self.requeue_for_instructions(job, instructions_given, now) {
            return;
        }
        let fails = failure_kind == FailureKind::AcceptanceFailed;
        let is_held =
            matches!(&outcome.conclusion, Conclusion::Judged(Verdict::Blocked(question)) if question.held.is_some());
        let rests_on_the_contract = fails || is_held || verdict == Some(JobState::Success);
        if self.job(job).latest().is_verdict_outdated && rests_on_the_contract {
            return self.rejudge(job, "its contract was amended while it ran", now);
        }
        if self.put_off_if_a_check_looks_broken(job, &outcome.commands, fails, now) {
            return;
        }
        self.follow_conclusion(job, outcome, is_a_review, now);
    }

    /// Stores an attempt that has ended, adds its time to its job's, and makes its event.
    fn store_finished_attempt(&mut self, job: usize, attempt: Attempt, outcome: &Outcome, now: Now) {
        let took = now.at.duration_since(attempt.started_at);
        let took_ms = u64::try_from(took.as_millis()).unwrap_or(0);
        let whole_job = self.ledger.job_mut(self.owner(job));
        if !outcome.laps.is_empty() {
            whole_job.worked_ms += took_ms;
        }

        let gist = match (&attempt.reason, attempt.status) {
            (Some(reason), _) => reason.clone(),
            (None, Some(status)) => status.to_string(),
            (None, None) => String::new(),
        };
        let message = format!("attempt {}: {gist}", attempt.number);
        let fact = Fact::AttemptFinished {
            attempt: attempt.number,
            verdict: attempt.status,
            failure_kind: attempt.failure_kind,
        };
        self.ledger.put_attempt(job, attempt);
        self.change_work(job, |work| work.waiting = None);
        self.ledger.event(fact, Some(job), &message, now.at);
    }

    /// Moves the job on as its attempt's conclusion says.
    fn follow_conclusion(&mut self, job: usize, outcome: Outcome, is_a_review: bool, now: Now) {
        let next = self.job(job).latest().next.clone();
        let has_a_reviewer = self.facts[job].models.reviewer.is_some() && outcome.claim != Some(Claim::Already);
        match outcome.conclusion.clone() {
            Conclusion::Judged(verdict) if is_a_review => self.reviewed(job, verdict, &outcome, now),
            Conclusion::Judged(Verdict::Blocked(Question {
                held: Some(held), text, ..
            })) if held.may_be_mended && self.job(job).latest().fixes < self.setup.settings.retry.fix_rounds => {
                let failure = Failure {
                    kind: FailureKind::AcceptanceFailed,
                    reason: text,
                    retryable: false,
                    at: now.at,
                };
                self.failed(job, failure, &outcome, now);
            }
            Conclusion::Judged(Verdict::Success) if has_a_reviewer => self.send_to_review(job, outcome, None, now),
            Conclusion::Judged(Verdict::Blocked(Question { held: Some(held), .. })) if has_a_reviewer => {
                self.send_to_review(job, outcome, Some(held.tests), now);
            }
            Conclusion::Judged(Verdict::Success) => self.passed(job, outcome.commit, outcome.claim, now),
            Conclusion::Judged(Verdict::Aborted) => self.abort(job, now),
            Conclusion::Judged(Verdict::Blocked(question)) => self.asked(job, question, outcome.report.is_some(), now),
            Conclusion::Judged(Verdict::Failed {
                kind,
                reason,
                retryable,
            }) => {
                let failure = Failure {
                    kind,
                    reason,
                    retryable,
                    at: now.at,
                };
                self.failed(job, failure, &outcome, now);
            }
            Conclusion::HostLost(why) => {
                let resumed = next.resumed || !outcome.left_no_trace;
                self.requeue(job, Next { resumed, ..next }, &why, now);
            }
            Conclusion::Interrupted | Conclusion::DiskFull(_) if outcome.left_no_trace => {
                self.requeue(job, next, "it had not begun", now)
            }
            Conclusion::Interrupted | Conclusion::OutOfQuota(_) | Conclusion::DiskFull(_) => {
                // An interruption spends no retry: the same attempt is made again, on the same pi session.
                let next = Next { resumed: true, ..next };
                self.requeue(job, next, "it goes on where it was cut short", now);
            }
        }
    }

    /// Stores the summary, the data, the warnings and the concerns of a judged attempt as the job's own.
    fn keep_result(&mut self, job: usize, outcome: &Outcome) {
        let report = outcome.report.as_ref();
        let summary = report.map_or(&outcome.final_text, |report| &report.summary).trim();
        let longest = if report.is_some() {
            LONGEST_REPORTED_SUMMARY
        } else {
            LONGEST_FINAL_TEXT
        };
        let summary = (!summary.is_empty()).then(|| head(summary, longest));

        let record = self.ledger.job_mut(job);
        if let Some(summary) = &summary {
            record.summary = Some(head(summary, JobRecord::LONGEST_SUMMARY));
        }
        record
            .warnings
            .retain(|warning| warning.kind == WarningKind::DoubtfulWrite);
        record.latest_mut().has_changed_files = !outcome.changed.is_empty();
        record.warnings.extend(outcome.warnings.iter().cloned());
        record.concerns.clone_from(&outcome.concerns);
        record.latest_mut().has_changed_its_environment = outcome.has_changed_its_environment;
        record.found.clone_from(&outcome.rows);
        record.latest_mut().rank = crate::model::TryRank {
            reviewers_findings: 0,
            changed_lines: outcome.lines,
        };
        if let Some(tests) = &outcome.tests {
            record.latest_mut().tests.clone_from(tests);
        }
        self.ledger.put_result(
            job,
            JobResult {
                summary,
                data: report.and_then(|report| report.data.clone()),
            },
        );
    }
}

/// Whether the outcome shows that a model has worked on the attempt's prompt.
fn has_model_worked(outcome: &Outcome) -> bool {
    match &outcome.conclusion {
        Conclusion::Judged(Verdict::Success | Verdict::Blocked(_)) => true,
        Conclusion::Judged(Verdict::Failed { kind, .. }) => *kind == FailureKind::AcceptanceFailed,
        _ => false,
    }
}

/// Completes an attempt's record with its outcome.
fn with_outcome(mut attempt: Attempt, outcome: &Outcome, now: Now) -> Attempt {
    let (status, failure_kind, reason) = match &outcome.conclusion {
        Conclusion::Judged(Verdict::Success) => (Some(JobState::Success), FailureKind::None, None),
        Conclusion::Judged(Verdict::Blocked(_)) => (Some(JobState::Blocked), FailureKind::None, None),
        Conclusion::Judged(Verdict::Aborted) => (Some(JobState::Aborted), FailureKind::Aborted, None),
        Conclusion::Judged(Verdict::Failed { kind, reason, .. }) => {
            (Some(JobState::Error), *kind, Some(reason.clone()))
        }
        Conclusion::DiskFull(message) | Conclusion::HostLost(message) => {
            (None, FailureKind::None, Some(message.clone()))
        }
        Conclusion::Interrupted => (None, FailureKind::None, Some("interrupted".into())),
        Conclusion::OutOfQuota(message) => (None, FailureKind::None, Some(format!("out of quota: {message}"))),
    };
    attempt.finished_at = Some(now.at);
    attempt.status = status;
    attempt.failure_kind = failure_kind;
    attempt.reason = reason;
    attempt.stop_reason = outcome.stop_reason.clone();
    if let Some(exit) = outcome.exit.clone() {
        attempt.malformed_lines = exit.malformed_lines;
        attempt.stderr_tail = exit.stderr_tail;
        attempt.exit = Some(exit.status);
    }
    attempt.changed_paths = outcome.changed.clone();
    attempt.checks = outcome.checks.clone();
    attempt.laps = outcome.laps.clone();
    attempt.warnings = outcome.warnings.iter().map(|warning| warning.text.clone()).collect();
    attempt.report = outcome.report.clone();
    attempt
}
