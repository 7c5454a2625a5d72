//! Keeps the user's words with a job, and sees that no job succeeds before a model has worked with them.
//!
//! The list is the job's, so that all of its tries share it. Each try counts how much of the list it has heard.

use std::sync::Arc;

use super::{phase_kind::PhaseKind, state::Core, vocabulary::Effect};
use crate::{
    model::{Cause, Instruction, InstructionKind, Next, Now, Role},
    worker::Order,
};

impl Core {
    /// All that an attempt of this job or try is told beside its prompt: the words for every job, and then its own.
    pub(in crate::batch) fn instructions(&self, job: usize) -> Vec<Instruction> {
        let own = &self.job(self.owner(job)).instructions;
        self.setup.instructions.iter().chain(own).cloned().collect()
    }

    pub(super) fn add_instruction(&mut self, job: usize, kind: InstructionKind, text: &str) {
        let owner = self.owner(job);
        let instruction = Instruction {
            kind,
            text: text.to_owned(),
        };
        if instruction.needs_an_attempt() {
            // An attempt that resumes may find that its model had finished, and would then call none.
            for a_try in self.tries(owner).chain([owner]) {
                let record = self.job(a_try);
                if record.work().is_none() && record.latest().next.resumed && record.latest().role() == Role::Work {
                    self.ledger.try_mut(a_try).next = attempt_for(&instruction);
                }
            }
        } else if self.job(owner).instructions.last() == Some(&instruction) {
            // Each running try of a job is steered with the same words.
            return;
        }
        self.ledger.job_mut(owner).instructions.push(instruction);
    }

    /// Passes the words on to every model at work, and keeps them for every later attempt.
    pub(super) fn steer_all(&mut self, text: &str) {
        let mut setup = (*self.setup).clone();
        setup.instructions.push(Instruction {
            kind: InstructionKind::Steering,
            text: text.to_owned(),
        });
        self.ledger.put_setup(setup.clone());
        self.setup = Arc::new(setup);

        let working: Vec<_> = self.schedule.jobs(PhaseKind::Working).collect();
        for job in working {
            let record = self.job(job);
            if record.latest().role() == Role::Work && record.work().is_some_and(|work| work.pi_runs) {
                self.act(Effect::Order(job, Order::Steer(text.to_owned())));
            }
        }
    }

    /// Queues the job again if its list has an answer or a revision after the first `known` entries. Returns whether it
    /// did.
    pub(super) fn requeue_for_instructions(&mut self, job: usize, known: usize, now: Now) -> bool {
        let later = self.job(self.owner(job)).instructions.iter().skip(known);
        let due: Vec<_> = later.filter(|instruction| instruction.needs_an_attempt()).collect();
        let Some(last) = due.last() else {
            return false;
        };
        let next = attempt_for(last);
        self.ledger.try_mut(job).passed = None;
        self.requeue(job, next, "its model has yet to hear what the user said", now);
        true
    }
}

/// Describes the next attempt of a job whose model has yet to hear this instruction.
fn attempt_for(instruction: &Instruction) -> Next {
    let cause = match instruction.kind {
        InstructionKind::Answer { .. } => Cause::Answer,
        InstructionKind::Revision | InstructionKind::Steering => Cause::Revision,
    };
    Next::new(cause, &instruction.text)
}
