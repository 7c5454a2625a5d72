//! What users tell a batch: the part of the core that hears from people.

use serde_json::json;

use super::state::{Effect, State};
use crate::{
    adapters::socket::Live,
    model::{
        Cause, Control, ErrorCode, EventType, JobId, JobState, Next, Now, Question, Result, WaitingFor, text::some_of,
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
                self.apply(&control, now);
            }
        }
    }

    fn apply(&mut self, control: &Control, now: Now) {
        let (Control::Answer { job, .. } | Control::Cancel { job }) = control;
        let Some(job) = self.ledger.position(job) else { return };
        let status = self.ledger.jobs()[job].status.clone();
        let mut say = |message: &str| {
            self.ledger.event(EventType::ControlApplied, Some(job), message, json!({"control": control}), now.at)
        };
        match control {
            Control::Answer { attempt, text, .. }
                if status.waiting_for == Some(WaitingFor::Question) && status.attempts == *attempt =>
            {
                let text = Question::choice(&status.choices, text).unwrap_or(text);
                say(&format!("answered: {text}"));
                self.requeue(job, Next::new(Cause::Answer, text), "it has its answer", now);
            }
            Control::Answer { .. } => say("an answer was dropped, since the job no longer asks that question"),
            Control::Cancel { .. } if status.status.has_ended() => {
                say("the job had ended before it could be cancelled")
            }
            Control::Cancel { .. } => {
                say("cancelled");
                if self.live.contains_key(&job) {
                    self.ledger.job_mut(job).cancelled = true;
                    self.effects.push(Effect::Order(job, Order::Cancel));
                } else {
                    self.abort(job, now);
                }
            }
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
