//! What users tell a batch: the part of the core that hears from people.

use std::collections::HashSet;

use serde_json::json;

use super::state::{Effect, Hold, State};
use crate::{
    adapters::socket::Live,
    model::{
        BatchState, Cause, Control, ErrorCode, EventType, FailureKind, JobId, JobState, Move, Next, Now, PauseReason,
        Question, Result, WaitingFor, text::some_of,
    },
    worker::Order,
};

impl State {
    /// The client checked each control when it stored it, but the job may have moved on since.
    pub(super) fn apply_controls(&mut self, controls: Vec<(i64, Control)>, now: Now) {
        for (id, control) in controls {
            if id > self.last_control {
                self.last_control = id;
                self.ledger.control_applied(id);
                self.apply(control, now);
            }
        }
    }

    fn apply(&mut self, control: Control, now: Now) {
        let (name, message) = match control {
            Control::Answer { job, attempt, text } => return self.answer(&job, attempt, &text, now),
            Control::Cancel { job } => return self.cancel(&job, now),
            Control::CancelAll => {
                // Dependents come late in a plan, and should end as cancelled rather than as let down.
                let open = self.ledger.jobs().iter().rev().filter(|job| !job.status.status.has_ended());
                let ids: Vec<_> = open.map(|job| job.status.id.clone()).collect();
                return ids.iter().for_each(|job| self.cancel(job, now));
            }
            Control::Pause | Control::Stop | Control::Start if self.status().has_ended() => {
                ("none".into(), "the batch has ended, so there is nothing to pause, stop or start".into())
            }
            Control::Pause => {
                self.hold_for_user(self.ledger.batch().held_by_user.unwrap_or(BatchState::Paused));
                ("pause".into(), "paused: running jobs finish, and no more start".into())
            }
            Control::Stop => {
                self.hold_for_user(BatchState::Stopped);
                self.halt(Hold::User(BatchState::Stopped));
                ("stop".into(), "stopped: running jobs end, and their work is kept".into())
            }
            Control::Start => {
                let batch = self.ledger.batch_mut();
                (batch.held_by_user, batch.streak) = (None, None);
                self.hold.take_if(|hold| matches!(hold, Hold::User(_) | Hold::Pause(..)));
                (self.over_budget, self.landing_fault) = (false, None);
                self.set_status(BatchState::Running, None, None);
                ("start".into(), "started".into())
            }
            Control::Parallel(ceiling) => {
                self.set_ceiling(Some(ceiling.get()));
                ("parallel".into(), format!("up to {ceiling} jobs run at once"))
            }
            Control::Add(mut jobs) => {
                // Two clients may each have checked the same id, and found it free.
                let taken: HashSet<_> =
                    self.ledger.jobs().iter().map(|job| job.status.id.as_str().to_ascii_lowercase()).collect();
                jobs.retain(|job| !taken.contains(&job.id.as_str().to_ascii_lowercase()));
                let message = format!("added {} jobs: {}", jobs.len(), some_of(jobs.iter().map(|job| &job.id)));
                jobs.into_iter().for_each(|job| self.add_job(job, now));
                self.reschedule(now);
                ("add".into(), message)
            }
            Control::Move(how, named) => (how.to_string(), self.move_jobs(how, &named, now)),
        };
        self.ledger.event(EventType::ControlApplied, None, &message, json!({"control": name}), now.at);
        if self.status().has_ended() && self.ledger.jobs().iter().any(|job| !job.status.status.has_ended()) {
            // A pause that came as its last job was ending is long over.
            (self.ledger.batch_mut().held_by_user, self.counted) = (None, now.moment);
            self.hold.take_if(|hold| matches!(hold, Hold::User(_)));
            self.run_on("reopened", now);
        }
    }

    pub(super) fn hold_for_user(&mut self, state: BatchState) {
        self.ledger.batch_mut().held_by_user = Some(state);
        self.set_status(state, Some(PauseReason::User), Some("only `queue start` lets it go on".into()));
        if !matches!(self.hold, Some(Hold::Interrupt | Hold::Restart)) {
            self.hold = Some(Hold::User(state));
        }
    }

    fn move_jobs(&mut self, how: Move, named: &[JobId], now: Now) -> String {
        let jobs: Vec<_> = if named.is_empty() {
            (0..self.facts.len()).collect()
        } else {
            named.iter().filter_map(|id| self.ledger.position(id)).collect()
        };
        let jobs: Vec<_> = jobs
            .into_iter()
            .filter(|job| how.applies_to(self.ledger.jobs()[*job].status.status, self.facts[*job].kind))
            .collect();
        let why = format!("`queue {how}`");
        for job in jobs.iter().copied() {
            let record = self.ledger.job_mut(job);
            let next = match (how, record.status.status) {
                (Move::Next, _) => {
                    record.first = true;
                    if record.status.status == JobState::Queued { continue } else { record.next.clone() }
                }
                (Move::Recheck | Move::Rerun, _) => Next::new(Cause::Rerun, ""),
                (_, JobState::Error | JobState::Aborted) if record.status.attempts > 0 => {
                    let cause = if record.status.failure_kind == FailureKind::AcceptanceFailed {
                        Cause::Fix
                    } else {
                        Cause::Retry
                    };
                    Next { afresh: true, ..Next::new(cause, &record.evidence) }
                }
                _ => record.next.clone(),
            };
            // A person's say is a new start, with a new allowance. The manager's budgets are never given back.
            if record.status.status.has_ended() {
                (record.retries, record.fixes, record.queue.conflicts) = (0, 0, 0);
            }
            self.revive(job, next, &why, now);
        }
        for job in self.schedule.revivable(self.ledger.jobs()) {
            self.revive(job, self.ledger.jobs()[job].next.clone(), "its prerequisites run again", now);
        }
        self.reschedule(now);
        match jobs[..] {
            [] => format!("{how}: it applies to no job"),
            _ => format!("{how}: {}", some_of(jobs.iter().map(|job| &self.ledger.jobs()[*job].status.id))),
        }
    }

    fn answer(&mut self, id: &JobId, attempt: u32, text: &str, now: Now) {
        let Some(job) = self.ledger.position(id) else { return };
        let status = &self.ledger.jobs()[job].status;
        let text = Question::choice(&status.choices, text).map_or(text, String::as_str).to_owned();
        let still_asks = status.waiting_for == Some(WaitingFor::Question) && status.attempts == attempt;
        let message = if still_asks {
            format!("answered: {text}")
        } else {
            "an answer was dropped, since the job no longer asks that question".into()
        };
        self.ledger.event(EventType::ControlApplied, Some(job), &message, json!({"control": "answer"}), now.at);
        if still_asks {
            self.requeue(job, Next::new(Cause::Answer, text), "it has its answer", now);
        }
    }

    fn cancel(&mut self, id: &JobId, now: Now) {
        let Some(job) = self.ledger.position(id) else { return };
        let record = &self.ledger.jobs()[job];
        let may_have_landed = self.to_land.contains(&job)
            && record.queue.landing.as_ref().is_some_and(|landing| !landing.intents.is_empty());
        let too_late = record.status.status.has_ended() || may_have_landed;
        let message = if too_late { "it was too late to cancel the job" } else { "cancelled" };
        self.ledger.event(EventType::ControlApplied, Some(job), message, json!({"control": "cancel"}), now.at);
        if self.live.contains_key(&job) || self.landing.contains(&job) {
            self.ledger.job_mut(job).cancelled = true;
            self.effects.extend([Effect::Order(job, Order::Cancel), Effect::Withdraw(Some(job))]);
        } else if !too_late {
            self.to_land.remove(&job);
            self.ledger.job_mut(job).queue.landing = None;
            self.abort(job, now);
        }
    }

    /// What only makes sense to a pi that is running now, and so is not stored to be applied later.
    pub(super) fn pass_on(&mut self, live: Live, now: Now) -> Result<()> {
        let (job, order, message) = match live {
            Live::Nudge => return Ok(()),
            Live::Steer { job, text } => (self.running(&job)?, Order::Steer(text.clone()), format!("steered: {text}")),
            Live::AnswerDialog { job: id, text } => {
                let job = self.running(&id)?;
                let status = &self.ledger.jobs()[job].status;
                if status.waiting_for != Some(WaitingFor::Dialog) {
                    return Err(ErrorCode::Usage.because(format!("job {id} has no dialog open")));
                }
                if !status.choices.is_empty() && Question::choice(&status.choices, &text).is_none() {
                    return Err(ErrorCode::Usage
                        .because(format!("job {id} takes one of these, or its number: {}", some_of(&status.choices))));
                }
                self.set_waiting(job, None, JobState::Running);
                // The text is left out: a dialog may ask for a password.
                (job, Order::AnswerDialog(text), "its dialog was answered".to_owned())
            }
        };
        self.ledger.event(EventType::ControlApplied, Some(job), &message, json!({}), now.at);
        self.effects.push(Effect::Order(job, order));
        Ok(())
    }

    fn running(&self, id: &JobId) -> Result<usize> {
        let job = self.ledger.position(id).filter(|job| self.live.get(job).is_some_and(|live| live.running));
        job.ok_or_else(|| ErrorCode::Usage.because(format!("job {id} has no running pi to talk to")))
    }
}
