//! What users tell a batch: the part of the core that hears from people.

use super::{
    standing::Standing,
    state::{Core, Hold},
    vocabulary::Effect,
};
use crate::{
    adapters::socket::Live,
    model::{
        BatchState, Cause, Control, ErrorCode, Fact, FailureKind, JobId, JobRecord, JobState, Move, Next, Now,
        OperationKind, PauseReason, Question, Result, TryPhase, WaitingFor, text::some_of,
    },
    worker::Order,
};

impl Core {
    /// The client checked each control when it stored it, but the job may have moved on since.
    pub(super) fn apply_controls(&mut self, controls: Vec<(i64, Control)>, now: Now) {
        for (id, control) in controls {
            if id > self.last_control {
                self.last_control = id;
                self.ledger.control_applied(id);
                self.apply(control, now);
                self.mind_races(now);
                self.fail_doomed(now);
            }
        }
    }

    pub(super) fn applied(&mut self, control: Option<&'static str>, job: Option<usize>, message: &str, now: Now) {
        self.ledger
            .event(Fact::ControlApplied { control }, job, message, now.at);
    }

    fn apply(&mut self, control: Control, now: Now) {
        let (name, message) = match control {
            Control::Answer { job, attempt, text } => return self.answer(&job, attempt, &text, now),
            Control::Accept { job, attempt } => return self.accept(&job, attempt, now),
            Control::Amend(amendment) => ("amend", self.amend(*amendment, now)),
            Control::Revise { jobs, text } => ("revise", self.revise(&jobs, &text, now)),
            Control::Operate(kind @ OperationKind::Sync) => ("sync", self.add_operation(kind)),
            Control::Operate(kind) => ("reject", self.add_operation(kind)),
            Control::Cancel { job } => {
                return self
                    .ledger
                    .position(&job)
                    .into_iter()
                    .for_each(|job| self.cancel(job, now));
            }
            Control::CancelAll => {
                let open = (0..self.facts.len())
                    .filter(|job| self.owner(*job) == *job && !Standing::of(self.job(*job)).is_settled());
                return open
                    .collect::<Vec<_>>()
                    .into_iter()
                    .for_each(|job| self.cancel(job, now));
            }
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
                let batch = self.ledger.batch_mut();
                (batch.held_by_user, batch.streak) = (None, None);
                batch.commands.clear_broken();
                batch
                    .pilot
                    .take_if(|_| matches!(self.hold, Some(Hold::Pause(PauseReason::Pilot, _))));
                self.hold
                    .take_if(|hold| matches!(hold, Hold::User(_) | Hold::Pause(..)));
                (self.meter.is_over_budget, self.recovery.landing_fault) = (false, None);
                self.set_status(BatchState::Running, None, None);
                ("start", "started".into())
            }
            Control::Parallel(ceiling) => {
                self.set_ceiling(Some(ceiling.get()));
                ("parallel", format!("up to {ceiling} jobs run at once"))
            }
            Control::Add(jobs) => {
                let ids = self.add_new_jobs(jobs, now);
                ("add", format!("added {} jobs: {}", ids.len(), some_of(&ids)))
            }
            Control::Move(how, named) => (how.name(), self.move_jobs(how, &named, now)),
        };
        self.applied(Some(name), None, &message, now);
        if self.status().has_ended()
            && (self.schedule.count(Standing::Queued) > 0 || !self.batch().operations.is_empty())
        {
            // A pause that came as its last job was ending is long over.
            (self.ledger.batch_mut().held_by_user, self.meter.counted) = (None, now.moment);
            self.hold.take_if(|hold| matches!(hold, Hold::User(_)));
            self.run_on("reopened", now);
        }
    }

    fn move_jobs(&mut self, how: Move, named: &[JobId], now: Now) -> String {
        let mut jobs: Vec<_> = match named {
            [] => (0..self.facts.len()).collect(),
            _ => named.iter().filter_map(|id| self.ledger.position(id)).collect(),
        };
        jobs.retain(|job| self.owner(*job) == *job && !self.is_being_rejected(*job));
        // What the user has rejected comes back only by name.
        jobs.retain(|job| !named.is_empty() || self.job(*job).rejected.is_empty());
        // While a job's tries are under way, it is they that can be stuck.
        let is_racing = |job: &usize| self.job(*job).race().is_some();
        let is_stuck = |one: &usize| !self.job(*one).has_ended();
        let (racing, mut jobs): (Vec<_>, Vec<_>) = jobs.into_iter().partition(is_racing);
        jobs.extend(racing.into_iter().flat_map(|job| self.tries(job)).filter(is_stuck));
        jobs.retain(|job| how.applies_to(self.job(*job).state(), self.facts[*job].kind));
        for job in jobs.iter() {
            self.move_job(how, *job, now);
        }
        if how != Move::Next {
            self.revive_dependents(now);
        }
        match jobs[..] {
            [] => format!("{how}: it applies to no job"),
            _ => format!("{how}: {}", some_of(jobs.iter().map(|job| &self.job(*job).id))),
        }
    }

    pub(super) fn move_job(&mut self, how: Move, job: usize, now: Now) {
        if how == Move::Next {
            self.put_first(job);
        }
        let record = self.job(job);
        let next = match (how, record.state()) {
            (Move::Next, JobState::Queued) => return,
            (Move::Recheck | Move::Rerun, _) => Next::new(Cause::Rerun, ""),
            _ if !record.rejected.is_empty() => Next::new(Cause::Rerun, ""),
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

    fn revise(&mut self, named: &[JobId], text: &str, now: Now) -> String {
        let mut jobs: Vec<_> = named.iter().filter_map(|id| self.ledger.position(id)).collect();
        jobs.retain(|job| self.owner(*job) == *job && !self.is_being_rejected(*job));
        // Words that come before an earlier revision has begun go with that.
        let waits =
            |job: &JobRecord| Standing::of(job) == Standing::Queued && job.latest().next.cause == Cause::Revision;
        jobs.retain(|job| self.job(*job).has_ended() || waits(self.job(*job)));
        for job in jobs.iter().copied() {
            let earlier = Some(self.job(job))
                .filter(|job| waits(job))
                .map(|job| job.latest().next.note.clone() + "\n\n");
            let next = Next {
                afresh: true,
                ..Next::new(Cause::Revision, earlier.unwrap_or_default() + text)
            };
            let record = self.ledger.job_mut(job);
            record.latest_mut().passed = None;
            if record.proof().is_some() {
                // What it has done stands, and the user's words may be about its tests.
                (record.may_pass_unchanged, record.latest_mut().tests_before_fixes) = (true, None);
            }
            self.start_anew(job, next, "`revise`", now);
        }
        self.revive_dependents(now);
        match jobs[..] {
            [] => "revise: it applies to no job".into(),
            _ => format!("revise {}: {text}", some_of(jobs.iter().map(|job| &self.job(*job).id))),
        }
    }

    /// A person's say is a new start, with a new allowance. The manager's budgets are never given back.
    fn start_anew(&mut self, job: usize, next: Next, why: &str, now: Now) {
        if self.job(job).has_ended() {
            let latest = self.ledger.try_mut(job);
            (
                latest.retries,
                latest.provider_retries,
                latest.outages,
                latest.fixes,
                latest.conflicts,
            ) = (0, 0, 0, 0, 0);
            latest.passed.iter_mut().for_each(|work| work.was_unreadable = false);
        }
        self.revive(job, next, why, now);
    }

    fn cancel(&mut self, job: usize, now: Now) {
        let message = if self.is_past_stopping(job) {
            "it was too late to cancel the job"
        } else {
            "cancelled"
        };
        self.applied(Some("cancel"), Some(job), message, now);
        self.stop(job, now);
    }

    fn is_past_stopping(&self, job: usize) -> bool {
        let may_have_landed =
            matches!(self.job(job).try_phase(), TryPhase::Passed(landing) if !landing.intents.is_empty());
        Standing::of(self.job(job)).is_settled() || may_have_landed || self.is_retired(job)
    }

    /// Ends it, now or when its attempt or its landing has been given up.
    pub(super) fn stop(&mut self, job: usize, now: Now) {
        let standing = Standing::of(self.job(job));
        match self.job(job).try_phase().clone() {
            _ if self.is_past_stopping(job) => {}
            TryPhase::Working(work) | TryPhase::LeftOnHost(work) if work.cancelled => {}
            TryPhase::Landing { cancelled: true, .. } => {}
            TryPhase::Racing(_) => self.cancel_race(job),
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
            _ if standing == Standing::UnderReview => self.withdraw_from_review(job),
            _ => self.abort(job, now),
        }
    }

    /// What only makes sense to a pi that is running now, and so is not stored to be applied later.
    pub(super) fn pass_on(&mut self, live: Live, now: Now) -> Result<()> {
        let (job, order, message) = match live {
            Live::Nudge => return Ok(()),
            Live::Steer { job, text } => (
                self.running(&job)?,
                Order::Steer(text.clone()),
                format!("steered: {text}"),
            ),
            Live::AnswerDialog { job: id, text } => {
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

    fn running(&self, id: &JobId) -> Result<usize> {
        let pi_runs = |job: &usize| matches!(self.job(*job).try_phase(), TryPhase::Working(work) if work.pi_runs);
        let job = self.ledger.position(id).filter(pi_runs);
        job.ok_or_else(|| ErrorCode::Usage.because(format!("job {id} has no running pi to talk to")))
    }
}
