//! What the core holds, and what its shell may ask of it.

use std::{collections::BTreeSet, sync::Arc};

use super::{
    budget_meter::BudgetMeter,
    facts::JobFacts,
    lander_state::LanderState,
    ledger::Ledger,
    manager_reviews::ManagerReviews,
    phase_kind::PhaseKind,
    provider_health::{self, ProviderHealth},
    schedule::{LaneKey, Prerequisites, Schedule},
    vocabulary::{Effect, Effects},
};
use crate::{
    adapters::store::Commit,
    model::{BatchRecord, BatchSetup, BatchState, JobId, JobRecord, Moment, Now, PauseReason},
};

/// The state of one batch, and all decisions about it. It does no IO, and reads no clock.
pub(in crate::batch) struct Core {
    /// All that is stored. The rest can be worked out from it, or ends with this owner.
    pub(super) ledger: Ledger,
    pub(super) setup: Arc<BatchSetup>,
    /// What the core needs of each job's definition, by the job's position.
    pub(super) facts: Vec<JobFacts>,
    pub(super) schedule: Schedule,
    pub(super) hold: Option<Hold>,
    pub(super) ownership: Ownership,
    pub(super) budget: BudgetMeter,
    pub(super) providers: ProviderHealth,
    /// The manager's reviews of failures. A reviewer's reading of passed work is an attempt, and is not kept here.
    pub(super) reviews: ManagerReviews,
    pub(super) lander: LanderState,
    /// The jobs whose tries have moved since they were last looked at.
    pub(super) best_of_jobs_to_advance: BTreeSet<usize>,
    /// The last control that was applied, so that one whose commit is still on its way is not applied twice.
    pub(super) last_control: i64,

    /// The source of the backoffs' jitter. It is handed in, so that a simulation can be repeated.
    pub(super) random: fastrand::Rng,
    /// What has been asked of the actor since the current input came.
    pub(super) effects: Effects,
}

/// Why nothing more starts under this owner.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Hold {
    /// The batch has paused itself, with this message for the user.
    Pause(PauseReason, String),
    /// The user holds the batch, as `Paused` or `Stopped`.
    User(BatchState),
    /// The manager has asked for the batch to be rebuilt from the store.
    Restart,
    /// The supervisor is stopping.
    Interrupt,
}

/// How near this owner is to letting go of the batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Ownership {
    Busy,
    /// The core has nothing to do, and has asked for the controls one last time.
    Idle,
    /// The core has given the batch up, and ignores every further input.
    LetGo,
}

impl Core {
    /// Builds the core from a batch's records. For a large plan this takes a while, so call it off the actors' thread.
    pub(in crate::batch) fn new(
        batch: BatchRecord,
        jobs: Vec<JobRecord>,
        mut facts: Vec<JobFacts>,
        setup: Arc<BatchSetup>,
        random: fastrand::Rng,
    ) -> Self {
        // Neighbours mostly have the same models, so they share one copy.
        for job in 1..facts.len() {
            if facts[job].models == facts[job - 1].models {
                facts[job].models = Arc::clone(&facts[job - 1].models);
            }
        }
        let ledger = Ledger::new(batch, jobs);
        Self {
            schedule: Schedule::new(&ledger, &facts, &setup),
            hold: ledger.batch().held_by_user.map(Hold::User),
            ledger,
            setup,
            facts,
            ownership: Ownership::Busy,
            budget: BudgetMeter::default(),
            providers: ProviderHealth::default(),
            reviews: ManagerReviews::default(),
            lander: LanderState::default(),
            best_of_jobs_to_advance: BTreeSet::new(),
            last_control: 0,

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
        let may_start = self.has_a_free_slot()
            && self.hold.is_none()
            && self.status() == BatchState::Running
            && !self.has_let_go()
            && !self.lander.is_the_base_in_doubt();
        if !may_start {
            return Vec::new();
        }
        self.schedule
            .heads()
            .filter(|(_, job)| self.usable_model(*job).is_some() && self.pilot_admits(*job))
            .map(|(lane, _)| lane.clone())
            .collect()
    }

    /// Whether the batch's `concurrency` allows one more attempt.
    fn has_a_free_slot(&self) -> bool {
        let Some(ceiling) = self.batch().ceiling else {
            return true;
        };
        let working = self.schedule.count(PhaseKind::Working);
        if self.setup.queue.is_none() {
            // Delivery to the checkout is brief, and the next job should begin with its result.
            let delivering = self.schedule.count(PhaseKind::Landing);
            return working + delivering < ceiling;
        }

        // In a queue, a job that is being checked does not count towards `concurrency`. It does hold a folder, so no
        // job starts while twice that many are working or being checked.
        let runs_pi = |job: &usize| self.job(*job).work().is_some_and(|work| work.pi_runs);
        working / 2 < ceiling && self.schedule.jobs(PhaseKind::Working).filter(runs_pi).count() < ceiling
    }

    /// How many jobs may take the pi that a working job leaves, unless the batch halts first. The other working jobs
    /// count too, since one that is still filling its tree has no pi yet.
    pub(in crate::batch) fn possible_takers_of_a_pi(&self) -> usize {
        let goes_on = self.hold.is_none() && self.status() == BatchState::Running;
        if goes_on {
            self.schedule.count(PhaseKind::Queued) + self.schedule.count(PhaseKind::Working).saturating_sub(1)
        } else {
            0
        }
    }

    /// The model that the lane's next job would run on, if its calls are metered.
    pub(in crate::batch) fn model_in_lane(&self, lane: &LaneKey) -> Option<String> {
        match lane {
            Some(_) => self.usable_model(self.schedule.head_of(lane)?).cloned(),
            None => None,
        }
    }

    /// When the core next needs an `Input::Tick`. The budget's heartbeat also notices the end of a wait for quota,
    /// which is a time on the wall clock.
    pub(in crate::batch) fn deadline(&self, now: Now) -> Option<Moment> {
        if self.has_let_go() || self.status().has_ended() {
            return None;
        }
        let next_try = provider_health::next_try(&self.ledger, now);
        let deadlines = [
            Some(self.budget.deadline(self.batch(), &self.setup.settings.budget)),
            self.schedule.deadline(),
            next_try.map(|at| now.moment + at.duration_since(now.at).try_into().unwrap_or_default()),
            self.reviews.backoff_ends(now.moment),
        ];
        deadlines.into_iter().flatten().min()
    }

    /// Asks for an effect, which the actor carries out after the next commit.
    pub(super) fn act(&mut self, effect: Effect) {
        self.effects.actions.push(effect);
    }
}
