//! What the core holds, and what its shell may ask of it.

use std::{collections::BTreeSet, sync::Arc};

use super::{
    facts::JobFacts,
    ledger::Ledger,
    phase_kind::PhaseKind,
    providers::Probing,
    schedule::{LaneKey, Prerequisites, Schedule},
    vocabulary::{Effect, Effects},
};
use crate::{
    adapters::store::Commit,
    model::{BatchRecord, BatchSetup, BatchState, JobId, JobRecord, Moment, PauseReason},
};

pub(in crate::batch) struct Core {
    /// All that is stored. The rest can be worked out from it, or ends with this owner.
    pub(super) ledger: Ledger,
    pub(super) setup: Arc<BatchSetup>,
    pub(super) facts: Vec<JobFacts>,
    pub(super) schedule: Schedule,
    pub(super) hold: Option<Hold>,
    pub(super) ownership: Ownership,
    pub(super) meter: Meter,
    pub(super) recovery: Recovery,
    pub(super) probing: Probing,
    /// The jobs whose tries have moved since they were last looked at.
    pub(super) best_of_jobs_to_advance: BTreeSet<usize>,
    /// The last control that was applied, so that one whose commit is still on its way is not applied twice.
    pub(super) last_control: i64,
    /// How many looks for undone work are under way.
    pub(super) undone_looks: u32,
    /// The lander has the first of the batch's operations.
    pub(super) is_operating: bool,
    pub(super) random: fastrand::Rng,
    pub(super) effects: Effects,
}

/// Why nothing more starts under this owner.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Hold {
    Pause(PauseReason, String),
    /// `Paused` or `Stopped`.
    User(BatchState),
    Restart,
    Interrupt,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Ownership {
    Busy,
    /// It has asked for the controls one last time.
    Idle,
    LetGo,
}

#[derive(Default)]
pub(super) struct Meter {
    /// The time up to which `worked` has been committed.
    pub counted: Moment,
    pub is_over_budget: bool,
    /// Attempts have been interrupted for `budget.time`.
    pub is_out_of_time: bool,
    /// Whether the batch has done nothing since its last input but wait for leave to start a job.
    pub waits_for_a_slot: bool,
}

#[derive(Default)]
pub(super) struct Recovery {
    pub review: Option<OpenReview>,
    pub not_before: Moment,
    pub failed_reviews: u32,
    pub stuck_since: Option<Moment>,
    /// Why nothing may land under this owner.
    pub landing_fault: Option<(PauseReason, String)>,
}

/// The review that is under way, and those of its incidents that have had no accepted proposal yet.
pub(super) struct OpenReview {
    /// Each with the failure that the manager was shown.
    pub jobs: Vec<(usize, Option<String>)>,
    pub about_the_batch: bool,
}

impl Core {
    /// For a large plan this takes a while, so it is not done on the actors' thread.
    pub(in crate::batch) fn new(
        (batch, jobs): (BatchRecord, Vec<JobRecord>),
        mut facts: Vec<JobFacts>,
        setup: Arc<BatchSetup>,
        random: fastrand::Rng,
    ) -> Self {
        for job in 1..facts.len() {
            if facts[job].models == facts[job - 1].models {
                facts[job].models = Arc::clone(&facts[job - 1].models);
            }
        }
        Self {
            schedule: Schedule::new(&jobs, &facts, &setup),
            hold: batch.held_by_user.map(Hold::User),
            ledger: Ledger::new(batch, jobs),
            setup,
            facts,
            ownership: Ownership::Busy,
            meter: Meter::default(),
            recovery: Recovery::default(),
            probing: Probing::default(),
            best_of_jobs_to_advance: BTreeSet::new(),
            last_control: 0,
            undone_looks: 0,
            is_operating: false,
            random,
            effects: Effects::default(),
        }
    }

    /// What has changed since the last call.
    pub(in crate::batch) fn take_commit(&mut self) -> Option<Commit> {
        self.ledger.has_changes().then(|| self.ledger.take_commit())
    }

    pub(in crate::batch) fn batch(&self) -> &BatchRecord {
        self.ledger.batch()
    }

    pub(in crate::batch) fn job(&self, job: usize) -> &JobRecord {
        &self.ledger.jobs()[job]
    }

    pub(in crate::batch) fn facts(&self, job: usize) -> &JobFacts {
        &self.facts[job]
    }

    pub(in crate::batch) fn setup(&self) -> Arc<BatchSetup> {
        Arc::clone(&self.setup)
    }

    pub(in crate::batch) fn position(&self, id: &JobId) -> Option<usize> {
        self.ledger.position(id)
    }

    pub(in crate::batch) fn prerequisites(&self, job: usize) -> Prerequisites {
        self.schedule.prerequisites(job)
    }

    pub(in crate::batch) fn status(&self) -> BatchState {
        self.batch().status.status
    }

    pub(in crate::batch) fn has_let_go(&self) -> bool {
        self.ownership == Ownership::LetGo
    }

    /// Whether anything is under way or can start, apart from parked jobs.
    pub(in crate::batch) fn has_other_work(&self) -> bool {
        PhaseKind::UNDER_WAY
            .into_iter()
            .any(|kind| self.schedule.count(kind) > 0)
            || self.schedule.has_work()
    }

    /// The lanes in which a job could start now.
    pub(in crate::batch) fn lanes(&self) -> Vec<LaneKey> {
        // In a queue, checking does not hold a coding slot. It does hold a folder, so it cannot fall far behind.
        let holds_a_slot =
            |job: &usize| self.setup.queue.is_none() || self.job(*job).work().is_some_and(|it| it.pi_runs);
        // Delivery to the checkout is brief, and the next job should begin with its result.
        let delivering = if self.setup.queue.is_none() {
            self.schedule.count(PhaseKind::Landing)
        } else {
            0
        };
        let has_room = self.batch().ceiling.is_none_or(|ceiling| {
            self.schedule.count(PhaseKind::Working) / 2 < ceiling
                && self.schedule.jobs(PhaseKind::Working).filter(holds_a_slot).count() + delivering < ceiling
        });
        let may_start = has_room && self.hold.is_none() && self.status() == BatchState::Running && !self.has_let_go();
        // A job that starts while the branch is being changed would build on what is about to go.
        let heads = self
            .schedule
            .heads()
            .filter(|_| may_start && self.undone_looks == 0 && !self.is_operating);
        heads
            .filter(|(_, job)| self.usable_model(*job).is_some() && self.pilot_admits(*job))
            .map(|(lane, _)| lane.clone())
            .collect()
    }

    /// Those that will need a pi, unless the batch halts first.
    pub(in crate::batch) fn jobs_waiting(&self) -> usize {
        let goes_on = self.hold.is_none() && self.status() == BatchState::Running;
        if goes_on {
            self.schedule.count(PhaseKind::Queued)
        } else {
            0
        }
    }

    /// The model that the lane's next job would run on, if its calls are metered.
    pub(in crate::batch) fn model_in_lane(&self, lane: &LaneKey) -> Option<String> {
        let (_, job) = self.schedule.heads().find(|(its, _)| *its == lane && lane.is_some())?;
        self.usable_model(job).cloned()
    }

    pub(super) fn act(&mut self, effect: Effect) {
        self.effects.actions.push(effect);
    }
}
