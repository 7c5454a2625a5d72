//! The batch's pure core. An input and the time go in; changes to the ledger and effects come out.
//!
//! [`Core::handle`] is the only way in, for the actor and for the simulator. Inside, only `transition` changes where
//! a job is.

mod attempts;
mod best_of;
mod budget;
mod budget_meter;
mod concerns;
mod controls;
mod facts;
mod failures;
mod goal;
mod holds;
mod hosts;
mod instructions;
mod lander_state;
mod landing;
mod last_check;
mod ledger;
mod manager_reviews;
mod operations;
mod phase_kind;
mod pilot;
mod provider_health;
mod providers;
mod questions;
mod ready_queues;
mod recovery;
mod refusals;
mod rejudging;
mod retry;
mod reviews;
mod schedule;
#[cfg(test)]
mod simulation;
mod state;
mod transition;
mod trees;
mod try_links;
mod undone;
mod vocabulary;

use std::time::Duration;

pub(super) use facts::JobFacts;
pub(super) use ledger::Ledger;
use phase_kind::PhaseKind;
pub(super) use pilot::choose_pilot;
pub(super) use schedule::{LaneKey, Prerequisites};
pub(super) use state::Core;
use state::{Hold, Ownership};
pub(super) use vocabulary::{Effect, Effects, Input};

use crate::{
    landing::CandidateId,
    model::{BatchState, Fact, Now, PauseReason, TryPhase},
    throttle::Notice,
};

impl Core {
    /// Takes one input, does all that has become due, and returns the effects to carry out after the next commit.
    pub(super) fn handle(&mut self, input: Input, now: Now) -> Effects {
        self.budget.skip_time_spent_waiting(now.moment);
        let has_read_controls = matches!(input, Input::Opened { .. } | Input::Controls(_));
        match input {
            _ if self.has_let_go() => {}
            Input::Opened {
                controls,
                follows_another_process,
            } => {
                self.open(follows_another_process, now);
                self.apply_controls(controls, now);
            }
            Input::Tick => {}
            Input::MayStart(lane) => self.start(&lane, now),
            Input::Throttle(notice) => self.on_notice(notice, now),
            Input::Worker(job, update) => self.on_update(&job, update, now),
            Input::Controls(controls) => self.apply_controls(controls, now),
            Input::LiveRequest(live) => self.effects.refusal = self.on_live_request(live, now).err(),
            Input::LandingIntent(commits) => self.on_intent(commits),
            Input::LandingCheck(jobs, command) => self.on_checking(&jobs, &command, now),
            Input::Canary(job, result) => self.on_canary(&job, result),
            Input::UndoneWork(found) => self.on_undone_work(found, now),
            Input::LandingEnded(CandidateId::Job(job), result) => self.on_landing_ended(&job, result, now),
            Input::LandingEnded(CandidateId::Operation, result) => self.on_operation_ended(result, now),
            Input::LanderBroke(fault) => self.on_landing_fault(fault),
            Input::DiskFull(message) => self.lander.note_fault(PauseReason::DiskFull, message),
            Input::RedBase(message) => self.lander.note_fault(PauseReason::RedBase, message),
            Input::Doubt(job, claim) => self.on_doubt(&job, claim),
            Input::KnownFailures(names) => self.ledger.batch_mut().status.set_known_failures(names),
            Input::Findings(tally) => self.on_findings(&tally, now),
            Input::ScoreOfTheTip(score) => self.on_score_of_the_tip(score, now),
            Input::Score(job, score) => self.on_score(&job, score),
            Input::Flaky(names) => self.ledger.batch_mut().status.add_flaky(names),
            Input::WorkMayBeUndone => self.look_for_undone_work(),
            Input::SpentOnTheBatch(usage) => self.ledger.batch_mut().status.usage += usage,
            Input::DailyBudgetSpent(message) => self.pause_for_the_daily_budget(message, now),
            Input::Probed(outcome) => self.on_probe(*outcome, now),
            Input::Rulings(rulings) => self.on_rulings(rulings, now),
            Input::WatchWoke(wake) => {
                let message = format!("watch {}: {}", wake.watch_id, wake.message);
                self.ledger.event(Fact::WatchEpisode(wake), None, &message, now.at);
            }
            Input::WatchEnded(watch, state) => self.schedule.watch_ended(watch, state),
            Input::Interrupt => self.halt(Hold::Interrupt),
        }
        self.advance(now);
        self.let_go_if_idle(has_read_controls, now);
        self.budget
            .set_waiting_for_a_slot(self.is_quiet() && !self.lanes().is_empty());
        std::mem::take(&mut self.effects)
    }

    /// A core that has let go as this one has, and holds no job. Writing the batch's files reads them all again, and a
    /// large batch should not be in memory twice.
    pub(super) fn without_its_jobs(&self) -> Self {
        let mut core = Self::new(
            self.batch().clone(),
            Vec::new(),
            Vec::new(),
            self.setup(),
            fastrand::Rng::new(),
        );
        core.ownership = Ownership::LetGo;
        core
    }

    /// Takes up what the last owner left.
    fn open(&mut self, follows_another_process: bool, now: Now) {
        self.budget.start(now.moment);
        self.forget_reported_refusals();
        let has_run = self.ledger.jobs().iter().any(|job| job.attempts > 0);
        if !self.status().has_ended() && self.hold.is_none() && (has_run || self.status() != BatchState::Running) {
            let batch = self.ledger.batch_mut();
            // The counts that paused the batch start afresh when it is resumed. A crash does not reset them.
            if batch.status.status == BatchState::Paused {
                batch.streak = None;
                batch.waited_for_quota = Duration::ZERO;
                batch.commands.clear_broken();
                if batch.status.reason == Some(PauseReason::Pilot) {
                    batch.pilot = None;
                }
            }
            self.resume_running("resumed", now);
        }
        self.forget_trouble_that_holds_jobs_up();
        if self.batch().may_have_undone_work {
            self.look_for_undone_work();
        }
        let quarantine = follows_another_process && self.ledger.batch().quarantines;
        for job in 0..self.facts.len() {
            match self.job(job).try_phase() {
                TryPhase::Working(_) | TryPhase::LeftOnHost(_) if self.setup.runs_on_hosts() => self.reattach(job),
                TryPhase::Working(_) | TryPhase::LeftOnHost(_) => self.recover(job, quarantine, now),
                TryPhase::Landing { .. } => self.withdrawn(job, now),
                TryPhase::RunningTries(_) => {
                    self.best_of_jobs_to_advance.insert(job);
                }
                _ => {}
            }
        }
    }

    /// Does all that has become due, through the last input or through time.
    fn advance(&mut self, now: Now) {
        if self.has_let_go() || self.status().has_ended() {
            return;
        }
        self.budget
            .count_time(&mut self.ledger, &self.setup.settings.budget, now.moment);
        while let Some(job) = self.schedule.first_due(now.moment) {
            self.transition(job, TryPhase::Queued);
        }
        self.enforce_budget(now);
        // Each of these can give the others more to do. A parked job whose turn has come may be held up itself, and
        // then it is the next one's.
        loop {
            self.advance_best_of_jobs(now);
            self.close_incidents_with_no_budget();
            self.fail_jobs_behind_failures(now);
            self.hand_over(now);
            self.set_blocked_heads_aside();
            self.advance_providers(now);
            let has_moved =
                !self.best_of_jobs_to_advance.is_empty() || self.start_next_best_of_job(now) || self.unpark_next(now);
            if !has_moved {
                break;
            }
        }
        self.pause_after_pilot(now);
        self.review_if_due(now);
        self.list_findings_if_due();
        self.add_the_last_check_if_due();
        if self.lander_takes_work() {
            self.hand_operation_over();
        }
    }

    /// Whether no attempt, landing, review or probe is under way.
    fn is_quiet(&self) -> bool {
        self.schedule.count(PhaseKind::Working) + self.schedule.count(PhaseKind::Landing) == 0
            && self.reviews.under_way().is_none()
            && !self.providers.is_probing()
            && !self.lander.is_the_base_in_doubt()
    }

    /// Lets go of a batch that has nothing more to do. It reads the controls one last time first, so that one which was
    /// stored meanwhile need not wait for the next owner.
    fn let_go_if_idle(&mut self, has_read_controls: bool, now: Now) {
        let is_idle = self.is_quiet() && (self.hold.is_some() || !self.has_other_work() && !self.has_batch_incident());
        self.ownership = match (self.ownership, is_idle) {
            (Ownership::LetGo, _) => Ownership::LetGo,
            (_, false) => Ownership::Busy,
            (_, true) if has_read_controls => {
                self.let_go(now);
                Ownership::LetGo
            }
            (Ownership::Busy, true) => {
                self.act(Effect::ReadControls);
                Ownership::Idle
            }
            (Ownership::Idle, true) => Ownership::Idle,
        };
    }

    fn on_notice(&mut self, notice: Notice, now: Now) {
        match notice {
            Notice::Decided { model, decision } => {
                let message = format!("{model}: up to {} calls at once; {}", decision.window, decision.reason);
                let window = decision.window;
                let reason = decision.reason.clone();
                self.ledger.batch_mut().status.throttle.insert(model.clone(), decision);
                self.ledger
                    .event(Fact::ThrottleDecision { model, window, reason }, None, &message, now.at);
            }
            Notice::StartsHeld(why) => self.announce_wait(why, now),
            Notice::KeepsFailing(model) => self.probe_a_failing_model(&model),
        }
    }
}
