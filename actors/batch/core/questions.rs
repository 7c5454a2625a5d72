//! Jobs that need a person: a question from the model, or work that is held because it changed its judge.

use super::{phase_kind::PhaseKind, state::Core, vocabulary::Effect};
use crate::{
    acceptance::asks_something,
    model::{
        Cause, Fact, Failure, FailureKind, InstructionKind, JobId, Next, Now, OnQuestion, Question, TryPhase,
        WaitingFor, text::one_line,
    },
    worker::Order,
};

impl Core {
    /// Deals with an attempt that has ended as blocked. In a queue with other work the job may be parked, and otherwise
    /// the question goes to the user. `has_reported` says that the model made a report.
    pub(super) fn asked(&mut self, job: usize, question: Question, has_reported: bool, now: Now) {
        let is_held = question.held.is_some();
        let has_others = self.setup.queue.is_some() && self.has_work_besides(job);
        let (next, why) = match self.facts[job].on_question {
            _ if !has_others => return self.put_to_the_user(job, question, now),
            OnQuestion::Wait if is_held => (Next::new(Cause::Rejudge, ""), "it waits for `accept` or `answer`"),
            OnQuestion::Wait if asks_something(&question.text) && has_reported => {
                (Next::new(Cause::Rerun, ""), "it waits for an answer")
            }
            _ if asks_something(&question.text) => return self.put_to_the_user(job, question, now),
            // The job asks nothing, and what it lacks may be another job's work.
            _ if has_reported && !is_held && !self.job(job).was_parked => {
                self.ledger.job_mut(job).was_parked = true;
                self.ledger.job_mut(job).unanswered = Some(one_line(&question.text, 400));
                let next = Next {
                    about: question.text.clone(),
                    ..Next::new(Cause::Rerun, "")
                };
                (
                    next,
                    "it reported blocked, and is tried again when the other work is done",
                )
            }
            _ => return self.put_to_the_user(job, question, now),
        };
        self.park(
            job,
            Some(question.clone()),
            next,
            format!("{why}: {}", one_line(&question.text, 400)),
            now,
        );
        self.announce_question(job, WaitingFor::Question, question, now);
    }

    /// Does what `worker.onQuestion` says: waits for an answer, tells the model once to proceed, or fails the job.
    fn put_to_the_user(&mut self, job: usize, question: Question, now: Now) {
        match self.facts[job].on_question {
            OnQuestion::Wait => {
                self.transition(job, TryPhase::Asking(question.clone()));
                self.announce_question(job, WaitingFor::Question, question, now);
            }
            OnQuestion::Proceed if !self.job(job).told_to_proceed => {
                self.ledger.job_mut(job).told_to_proceed = true;
                self.requeue(job, answered(&question, ""), "it is told to use its own judgement", now);
            }
            OnQuestion::Proceed | OnQuestion::Fail => {
                let (kind, what) = match question.held {
                    Some(_) => (FailureKind::AcceptanceFailed, "its work needs to be accepted"),
                    None => (FailureKind::WorkerIncomplete, "it asked a question"),
                };
                let gist = one_line(&question.text, 1000);
                let reason = format!("{what}, and worker.onQuestion says that no one answers: {gist}");
                self.ledger.try_mut(job).evidence = gist;
                let failure = Failure {
                    kind,
                    reason,
                    retryable: false,
                    at: now.at,
                };
                self.fail(job, failure, now);
            }
        }
    }

    pub(super) fn announce_question(&mut self, job: usize, waiting_for: WaitingFor, question: Question, now: Now) {
        let Question { text, choices, .. } = &question;
        let changed_tests = question.changed_tests();
        let fact = Fact::JobBlocked {
            waiting_for,
            question: text.clone(),
            choices: choices.clone(),
            changed_tests,
        };
        self.ledger.event(fact, Some(job), text, now.at);
    }

    /// Whether any other job is under way or waits to start. The job itself is left out, since it still counts as
    /// working while its attempt ends.
    pub(super) fn has_work_besides(&self, job: usize) -> bool {
        PhaseKind::UNDER_WAY
            .into_iter()
            .flat_map(|kind| self.schedule.jobs(kind))
            .any(|other| other != job)
            || self.schedule.has_work()
            || self.schedule.has_set_aside()
    }

    /// The job's position, with the question that this attempt ended with if it still stands.
    fn open_question(&self, id: &JobId, attempt: u32) -> Option<(usize, Option<Question>)> {
        let job = self.ledger.position(id)?;
        match self.job(job).try_phase() {
            TryPhase::Asking(question) | TryPhase::Parked(Some(question)) if self.job(job).attempts == attempt => {
                Some((job, Some(question.clone())))
            }
            _ => Some((job, None)),
        }
    }

    /// Gives a job the user's answer to the question that this attempt ended with, or refuses an answer that is late.
    pub(super) fn answer(&mut self, id: &JobId, attempt: u32, text: &str, now: Now) {
        let Some((job, question)) = self.open_question(id, attempt) else {
            return;
        };
        let is_retried = matches!(
            PhaseKind::of(self.job(job)),
            PhaseKind::Working | PhaseKind::Queued | PhaseKind::BackingOff
        );
        let (asked, next) = match (question, self.job(job).unanswered.clone()) {
            (Some(question), _) => {
                let text = Question::choice(&question.choices, text).map_or(text, String::as_str);
                (question.text.clone(), answered(&question, text))
            }
            (None, Some(asked)) if is_retried => (asked, Next::new(Cause::Answer, text)),
            (None, _) => {
                let why = format!("an answer was dropped, since the job {id} no longer asks that question");
                return self.refuse("answer", Some(job), why, now);
            }
        };
        self.applied(Some("answer"), Some(job), &format!("answered: {}", next.note), now);
        let question = one_line(&asked, 1000);
        self.add_instruction(job, InstructionKind::Answer { question }, &next.note);
        self.ledger.job_mut(job).unanswered = None;
        if self.job(job).work().is_some() {
            // The end of the attempt queues the job with its answer.
            return self.act(Effect::Order(job, Order::Interrupt));
        }
        let latest = self.ledger.try_mut(job);
        latest.setback = None;
        latest.passed = None;
        self.requeue(job, next, "it has its answer", now);
    }

    /// Lets held work pass, since the user has accepted its changes to its judge.
    pub(super) fn accept(&mut self, id: &JobId, attempt: u32, now: Now) {
        let Some((job, question)) = self.open_question(id, attempt) else {
            return;
        };
        let Some(held) = question.and_then(|question| question.held) else {
            let why = format!("nothing was accepted, since that work of {id} is no longer held");
            return self.refuse("accept", Some(job), why, now);
        };
        self.applied(
            Some("accept"),
            Some(job),
            "accepted, with its changes to its judge",
            now,
        );
        let latest = self.ledger.try_mut(job);
        latest.accepted_tests.extend(held.tests);
        latest.setback = None;
        self.passed(job, held.commit, held.claim, now);
    }
}

/// Makes the next attempt of a job that has its answer. The model did not ask about held work, so it is also told what
/// the answer is to.
fn answered(question: &Question, text: &str) -> Next {
    let about = if question.held.is_some() {
        question.text.clone()
    } else {
        String::new()
    };
    Next {
        about,
        ..Next::new(Cause::Answer, text)
    }
}
