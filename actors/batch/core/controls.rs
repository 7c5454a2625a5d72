//! What users tell a batch: the part of the core that hears from people.

use super::{
    phase_kind::PhaseKind,
    state::{Core, Hold},
    vocabulary::Effect,
};
use crate::{
    adapters::socket::LiveRequest,
    model::{
        BatchState, Cause, Control, ErrorCode, Fact, FailureKind, InstructionKind, JobId, JobState, Move, Next, Now,
        PauseReason, Question, Result, TryPhase, WaitingFor,
        text::{count_of, some_of},
    },
    worker::Order,
};

impl Core {
    /// Applies the stored controls that are new. The client checked each one when it stored it, but the job may have
    /// moved on since.
    pub(super) fn apply_controls(&mut self, controls: Vec<(i64, Control)>, now: Now) {
        for (id, control) in controls {
            if id > self.last_control {
                self.last_control = id;
                self.ledger.control_applied(id);
                self.apply(control, now);
                self.advance_best_of_jobs(now);
                self.fail_jobs_behind_failures(now);
            }
        }
    }

    /// Adds the event that says that a control was applied.
    pub(super) fn applied(&mut self, control: Option<&'static str>, job: Option<usize>, message: &str, now: Now) {
        let fact = Fact::ControlApplied {
            control,
            refused: false,
        };
        self.ledger.event(fact, job, message, now.at);
    }

    /// Carries out one control. The arms that do not return give its name and the message for its event.
    fn apply(&mut self, control: Control, now: Now) {
        let (name, message) = match control {
            Control::Answer { job, attempt, text } => return self.answer(&job, attempt, &text, now),
            Control::Accept { job, attempt } => return self.accept(&job, attempt, now),
            Control::Amend(amendment) => ("amend", self.amend(*amendment, now)),
            Control::Revise { jobs, text } => match self.revise(&jobs, &text, now) {
                Some(message) => ("revise", message),
                None => return,
            },
            Control::Operate(kind) => {
                self.add_operation(kind, None, now);
                return self.reopen_if_needed(now);
            }
            Control::Reject { jobs, why } => {
                for job in jobs {
                    self.reject(job, why.clone(), now);
                }
                return self.reopen_if_needed(now);
            }
            Control::SteerAll(text) => {
                self.steer_all(&text);
                ("steer", format!("steered every job: {text}"))
            }
            Control::Cancel { job } => {
                if let Some(job) = self.ledger.position(&job) {
                    self.cancel(job, now);
                }
                return;
            }
            Control::CancelAll => return self.cancel_all(now),
            Control::Pause | Control::Stop | Control::Start if self.status().has_ended() => (
                "none",
                "the batch has ended, so there is nothing to pause, stop or start".into(),
            ),
            Control::Pause => {
                self.hold_for_user(self.batch().held_by_user.unwrap_or(BatchState::Paused));
                ("pause", "paused: running jobs finish, and no more start".into())
            }
            Control::Stop => {
                self.hold_for_user(BatchState::Stopped);
                self.halt(Hold::User(BatchState::Stopped));
                ("stop", "stopped: running jobs end, and their work is kept".into())
            }
            Control::Start => {
                self.lift_holds();
                ("start", "started".into())
            }
            Control::Parallel(ceiling) => {
                self.set_ceiling(Some(ceiling.get()));
                ("parallel", format!("up to {ceiling} jobs run at once"))
            }
            Control::Add(jobs) => {
                let offered = jobs.len();
                let ids = self.add_new_jobs(jobs, now);
                if ids.len() < offered {
                    let why = format!(
                        "queue add left out {} jobs, whose ids were taken meanwhile",
                        offered - ids.len()
                    );
                    self.refuse("add", None, why, now);
                }
                (
                    "add",
                    format!("added {}: {}", count_of(ids.len(), "job"), some_of(&ids)),
                )
            }
            Control::Move(how, named) => match self.move_jobs(how, &named, now) {
                Some(message) => (how.name(), message),
                None if named.is_empty() => (how.name(), format!("{how}: it applies to no job")),
                None => {
                    let why = format!("queue {how} applies to none of {} any more", some_of(&named));
                    return self.refuse(how.name(), None, why, now);
                }
            },
        };
        self.applied(Some(name), None, &message, now);
        self.reopen_if_needed(now);
    }

    fn cancel_all(&mut self, now: Now) {
        self.end_the_rounds();
        let mut open: Vec<_> = (0..self.facts.len()).collect();
        open.retain(|job| self.owner(*job) == *job && !PhaseKind::of(self.job(*job)).is_settled());
        for job in open {
            self.cancel(job, now);
        }
    }

    /// Lifts the user's hold or the batch's own pause for `queue start`, and forgets the counts that led to a pause.
    fn lift_holds(&mut self) {
        let batch = self.ledger.batch_mut();
        batch.held_by_user = None;
        batch.streak = None;
        batch.commands.clear_broken();
        if matches!(self.hold, Some(Hold::Pause(PauseReason::Pilot, _))) {
            batch.pilot = None;
        }

        if matches!(self.hold, Some(Hold::User(_) | Hold::Pause(..))) {
            self.hold = None;
        }
        self.budget.look_afresh();
        self.lander.clear_fault();
        self.set_status(BatchState::Running, None, None);
    }

    /// Has a batch that had ended go on, if a control has given it something to do.
    fn reopen_if_needed(&mut self, now: Now) {
        if self.status().has_ended()
            && (self.schedule.count(PhaseKind::Queued) > 0 || !self.batch().operations.is_empty())
        {
            // A pause that came as its last job was ending is long over.
            self.ledger.batch_mut().held_by_user = None;
            self.budget.start(now.moment);
            if matches!(self.hold, Some(Hold::User(_))) {
                self.hold = None;
            }
            self.resume_running("reopened", now);
        }
    }

    /// Applies a move such as `queue retry` to the named jobs, or to all if none is named. Returns what was done,
    /// unless the move applies to no job.
    fn move_jobs(&mut self, how: Move, named: &[JobId], now: Now) -> Option<String> {
        let mut jobs: Vec<_> = match named {
            [] => (0..self.facts.len()).collect(),
            _ => named.iter().filter_map(|id| self.ledger.position(id)).collect(),
        };
        jobs.retain(|job| self.owner(*job) == *job && !self.is_being_rejected(*job));
        // What the user has rejected comes back only by name.
        jobs.retain(|job| !named.is_empty() || !self.job(*job).is_rejected());
        // While a job's tries are under way, it is they that can be stuck.
        let is_running_tries = |job: &usize| self.job(*job).best_of_progress().is_some();
        let is_stuck = |a_try: &usize| !self.job(*a_try).has_ended();
        let (best_of_jobs, mut jobs): (Vec<_>, Vec<_>) = jobs.into_iter().partition(is_running_tries);
        jobs.extend(
            best_of_jobs
                .into_iter()
                .flat_map(|job| self.tries(job))
                .filter(is_stuck),
        );
        jobs.retain(|job| how.applies_to(self.job(*job).state(), self.facts[*job].kind));
        for job in jobs.iter() {
            self.move_job(how, *job, now);
        }
        if how != Move::Next {
            self.revive_dependents(now);
        }
        let ids = some_of(jobs.iter().map(|job| &self.job(*job).id));
        (!jobs.is_empty()).then(|| format!("{how}: {ids}"))
    }

    /// Applies a move to one job: it chooses the cause of the job's next attempt, and queues it.
    pub(super) fn move_job(&mut self, how: Move, job: usize, now: Now) {
        if how == Move::Next {
            self.put_first(job);
        }
        let record = self.job(job);
        let next = match (how, record.state()) {
            (Move::Next, JobState::Queued) => return,
            (Move::Recheck | Move::Rerun, _) => Next::new(Cause::Rerun, ""),
            _ if record.is_rejected() => Next::new(Cause::Rerun, ""),
            (_, JobState::Error | JobState::Aborted) if record.attempts > 0 => {
                let cause = if record.failure_kind() == FailureKind::AcceptanceFailed {
                    Cause::Fix
                } else {
                    Cause::Retry
                };
                Next {
                    afresh: true,
                    ..Next::new(cause, &record.latest().evidence)
                }
            }
            _ => record.latest().next.clone(),
        };
        self.start_anew(job, next, &format!("`queue {how}`"), now);
    }

    /// Queues the named jobs again with the user's words. Returns what was done, unless every job was refused.
    fn revise(&mut self, named: &[JobId], text: &str, now: Now) -> Option<String> {
        let mut revised = Vec::new();
        for id in named {
            let job = match self.revisable(id) {
                Ok(job) => job,
                Err(why) => {
                    self.refuse(
                        "revise",
                        self.ledger.position(id),
                        format!("revise {id} was not done: {why}"),
                        now,
                    );
                    continue;
                }
            };
            self.add_instruction(job, InstructionKind::Revision, text);
            let record = self.ledger.job_mut(job);
            record.latest_mut().passed = None;
            if record.proof().is_some() {
                // What the job has done stands, and the user's words may be about its tests.
                record.may_pass_unchanged = true;
                record.latest_mut().tests_before_fixes = None;
            }
            let next = Next {
                afresh: true,
                ..Next::new(Cause::Revision, text)
            };
            self.start_anew(job, next, "`revise`", now);
            revised.push(id);
        }
        self.revive_dependents(now);
        (!revised.is_empty()).then(|| format!("revise {}: {text}", some_of(revised)))
    }

    /// The job's position, or why it cannot be revised now. A job that already waits to run again takes more words.
    fn revisable(&self, id: &JobId) -> Result<usize, String> {
        let job = self.ledger.position(id).filter(|job| self.owner(*job) == *job);
        let job = job.ok_or("there is no such job")?;
        let record = self.job(job);
        let waits_to_run_again = PhaseKind::of(record) == PhaseKind::Queued && record.started_at.is_some();
        if self.is_being_rejected(job) {
            Err("the job is being rejected".into())
        } else if record.has_ended() || waits_to_run_again {
            Ok(job)
        } else {
            Err(format!("the job is {}", record.state()))
        }
    }

    /// Queues a job again at a person's request. A job that had ended gets all its retries and fix rounds back, but the
    /// manager's budgets are never given back.
    fn start_anew(&mut self, job: usize, next: Next, why: &str, now: Now) {
        if self.job(job).has_ended() {
            let latest = self.ledger.try_mut(job);
            latest.retries = 0;
            latest.provider_retries = 0;
            latest.outages = 0;
            latest.lost_hosts = 0;
            latest.fixes = 0;
            latest.conflicts = 0;
            if let Some(work) = &mut latest.passed {
                work.was_unreadable = false;
            }
        }
        self.revive(job, next, why, now);
    }

    /// Cancels the job at the user's request, or refuses if it is too late.
    fn cancel(&mut self, job: usize, now: Now) {
        if self.is_past_stopping(job) && PhaseKind::of(self.job(job)) != PhaseKind::Cancelled {
            let why = format!("it was too late to cancel the job {}", self.job(job).id);
            return self.refuse("cancel", Some(job), why, now);
        }
        self.applied(Some("cancel"), Some(job), "cancelled", now);
        self.stop(job, now);
    }

    /// Whether it is too late to stop the job: it has ended, its work may have landed, or it is a retired try.
    fn is_past_stopping(&self, job: usize) -> bool {
        let may_have_landed =
            matches!(self.job(job).try_phase(), TryPhase::Passed(landing) if !landing.intents.is_empty());
        PhaseKind::of(self.job(job)).is_settled() || may_have_landed || self.is_retired(job)
    }

    /// Cancels the job: at once, or when its attempt or its landing has been given up.
    pub(super) fn stop(&mut self, job: usize, now: Now) {
        let phase_kind = PhaseKind::of(self.job(job));
        match self.job(job).try_phase().clone() {
            _ if self.is_past_stopping(job) => {}
            TryPhase::Working(work) | TryPhase::LeftOnHost(work) if work.cancelled => {}
            TryPhase::Landing { cancelled: true, .. } => {}
            TryPhase::RunningTries(_) => self.cancel_best_of_job(job),
            TryPhase::Working(_) | TryPhase::LeftOnHost(_) => {
                self.change_work(job, |work| work.cancelled = true);
                self.act(Effect::Order(job, Order::Cancel));
            }
            TryPhase::Landing { landing, activity, .. } => {
                self.transition(
                    job,
                    TryPhase::Landing {
                        landing,
                        activity,
                        cancelled: true,
                    },
                );
                self.act(Effect::Withdraw(Some(job)));
            }
            _ if phase_kind == PhaseKind::UnderReview => self.withdraw_from_review(job),
            _ => self.abort(job, now),
        }
    }

    /// Carries out a request that only makes sense while the batch runs, and so is not stored as a control.
    pub(super) fn on_live_request(&mut self, live: LiveRequest, now: Now) -> Result<()> {
        let (job, order, message) = match live {
            LiveRequest::Nudge => return Ok(()),
            LiveRequest::ChangeBudget(table) => return self.change_budget(&table, now),
            LiveRequest::Steer { job, text } => {
                let job = self.running(&job)?;
                self.add_instruction(job, InstructionKind::Steering, &text);
                (job, Order::Steer(text.clone()), format!("steered: {text}"))
            }
            LiveRequest::AnswerDialog { job: id, text } => {
                let job = self.running(&id)?;
                let Some((WaitingFor::Dialog, Question { choices, .. })) = self.job(job).waiting() else {
                    return Err(ErrorCode::Usage.because(format!("job {id} has no dialog open")));
                };
                if !choices.is_empty() && Question::choice(choices, &text).is_none() {
                    let refusal = format!("job {id} takes one of these, or its number: {}", some_of(choices));
                    return Err(ErrorCode::Usage.because(refusal));
                }
                self.change_work(job, |work| work.waiting = None);
                // The text is left out: a dialog may ask for a password.
                (job, Order::AnswerDialog(text), "its dialog was answered".to_owned())
            }
        };
        self.applied(None, Some(job), &message, now);
        self.act(Effect::Order(job, order));
        Ok(())
    }

    /// The position of the job, or an error if it has no running pi.
    fn running(&self, id: &JobId) -> Result<usize> {
        let pi_runs = |job: &usize| matches!(self.job(*job).try_phase(), TryPhase::Working(work) if work.pi_runs);
        let job = self.ledger.position(id).filter(pi_runs);
        job.ok_or_else(|| ErrorCode::Usage.because(format!("job {id} has no running pi to talk to")))
    }
}
