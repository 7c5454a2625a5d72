//! A pilot: a few jobs run, and the batch pauses with an estimate of the rest.

use super::{ledger::Ledger, phase_kind::PhaseKind, state::Core};
use crate::model::{JobSpec, Now, PauseReason, Pilot};

/// Chooses a pilot's jobs, evenly spaced among those that wait for nothing. `specs` has the tries too.
pub(in crate::batch) fn choose_pilot(size: usize, specs: &[JobSpec]) -> Pilot {
    let is_ready = |job: &usize| specs[*job].after.is_empty() && specs[*job].can_be_awaited();
    let ready: Vec<_> = (0..specs.len()).filter(is_ready).collect();
    let taken = size.min(ready.len());
    Pilot {
        size,
        jobs: (0..taken)
            .map(|number| ready[(2 * number + 1) * ready.len() / (2 * taken)])
            .collect(),
    }
}

impl Ledger {
    pub(in crate::batch) fn begin_pilot(&mut self, pilot: Pilot) {
        for job in pilot.jobs.iter() {
            self.job_mut(*job).first = true;
        }
        self.batch_mut().pilot = Some(pilot);
    }
}

impl Core {
    /// Whether the pilot, if there is one, lets this job start. The pilot's jobs are put first, so a ready queue whose
    /// first job is held back has none of them.
    pub(super) fn pilot_admits(&self, job: usize) -> bool {
        let admits = |pilot: &Pilot| pilot.jobs.len() < pilot.size || pilot.jobs.contains(&self.owner(job));
        self.batch().pilot.as_ref().is_none_or(admits) || self.facts[job].is_repair
    }

    /// Counts a job that is starting as one of the pilot's, if there is a pilot.
    pub(super) fn join_pilot(&mut self, job: usize) {
        if self.batch().pilot.is_some() && self.owner(job) == job && !self.facts[job].is_repair {
            if let Some(pilot) = &mut self.ledger.batch_mut().pilot {
                pilot.jobs.insert(job);
            }
            self.put_first(job);
        }
    }

    /// Pauses the batch once the pilot is full, none of its jobs can go further, and other jobs wait.
    pub(super) fn pause_after_pilot(&mut self, now: Now) {
        let Some(pilot) = &self.batch().pilot else { return };
        if pilot.jobs.len() < pilot.size {
            return;
        }
        let mut busy = PhaseKind::UNDER_WAY.into_iter().chain([PhaseKind::BackingOff]);
        let goes_on = busy.any(|kind| self.schedule.count(kind) > 0)
            || self.schedule.heads().any(|(_, job)| self.pilot_admits(job));
        if !goes_on && self.schedule.has_work() {
            let rest = match self.batch().status.estimate_note() {
                Some(note) => format!(", for {note}"),
                None => String::new(),
            };
            let message = format!("its pilot of {} jobs has run; `resume` runs the rest{rest}", pilot.size);
            self.pause(PauseReason::Pilot, message, now);
        }
    }
}
