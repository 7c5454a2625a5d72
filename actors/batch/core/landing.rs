//! A job's work on its way to the queue's branch or the user's checkout: areas, landing and parking.

use super::{
    phase_kind::PhaseKind,
    ready_queues::Obstacle,
    state::{Core, Hold},
    vocabulary::Effect,
};
use crate::{
    acceptance::{PathPattern, asks_something},
    landing::{CandidateId, LandingResult},
    model::{
        BatchState, Cause, Claim, Fact, Failure, FailureKind, JobId, Landing, Next, Now, PauseReason, Question,
        TryPhase, text::some_of,
    },
    worker::Outcome,
};

/// The activity of a job whose work the lander has yet to check.
const WAITING_TO_LAND: &str = "waiting to land";

impl Core {
    /// Sets aside each job at the front of a ready queue that waits for a repair or an area, so that the next can
    /// start.
    pub(super) fn set_blocked_heads_aside(&mut self) {
        while let Some((job, obstacle)) = self.first_blocked_head() {
            self.schedule.set_aside(job, obstacle);
        }
    }

    fn first_blocked_head(&self) -> Option<(usize, Obstacle)> {
        self.schedule
            .heads()
            .find_map(|(_, job)| Some((job, self.obstacle(job)?)))
    }

    /// What keeps a ready job from starting: its repairs, or an area that another job holds.
    fn obstacle(&self, job: usize) -> Option<Obstacle> {
        let mut repairs = self
            .job(job)
            .awaits
            .iter()
            .filter_map(|repair| self.ledger.position(repair));
        if !repairs.all(|repair| PhaseKind::of(self.job(repair)).is_settled()) {
            return Some(Obstacle::Repairs(job));
        }
        let taken_area = self.facts[job].areas.iter().find(|area| self.is_area_taken(area))?;
        Some(Obstacle::Area(taken_area.clone()))
    }

    /// Whether some job holds an area that overlaps this one.
    fn is_area_taken(&self, area: &PathPattern) -> bool {
        PhaseKind::HOLDING_AREAS
            .into_iter()
            .flat_map(|kind| self.schedule.jobs(kind))
            .flat_map(|holder| &self.facts[holder].areas)
            .any(|taken| area.overlaps(taken))
    }

    /// Deals with a job that has met its contract: its work goes to the lander, or it succeeds if there is none.
    pub(super) fn passed(&mut self, job: usize, commit: Option<String>, claim: Option<Claim>, now: Now) {
        self.ledger.batch_mut().streak = None;
        if self.requeue_for_instructions(job, self.job(job).instructions_heard, now) {
            return;
        }
        // Work that has landed before, and is not changed now, has the proof that it had.
        if commit.is_some() || self.job(job).commit.is_none() {
            self.ledger.job_mut(job).claim = claim;
        } else if self.job(job).latest().next.cause == Cause::Revision {
            self.ledger
                .job_mut(job)
                .warnings
                .push(String::from("its revision changed nothing").into());
        }
        let Some(commit) = commit else {
            return self.succeed(job, now);
        };
        if self.owner(job) != job {
            self.ledger.job_mut(job).score = None;
        }
        let landing = Landing {
            commit,
            intents: Vec::new(),
        };
        if self.lander_takes_work() && self.owner(job) == job {
            self.land(job, landing)
        } else {
            self.transition(job, TryPhase::Passed(landing))
        }
        self.ledger
            .event(Fact::JobLanding {}, Some(job), WAITING_TO_LAND, now.at);
    }

    /// Whether work may be given to the lander. Landing costs no model call, so it goes on through a pause, but not
    /// through a stop or a fault.
    pub(super) fn lander_takes_work(&self) -> bool {
        let is_halted = matches!(
            self.hold,
            Some(Hold::Interrupt | Hold::Restart | Hold::User(BatchState::Stopped))
        );
        !is_halted && self.lander.fault().is_none()
    }

    fn land(&mut self, job: usize, landing: Landing) {
        self.transition(
            job,
            TryPhase::Landing {
                landing,
                activity: WAITING_TO_LAND.into(),
                cancelled: false,
            },
        );
        self.act(Effect::Land(job));
    }

    /// Gives the lander the next operation and the work that has passed, or pauses the batch if the lander cannot go
    /// on.
    pub(super) fn hand_over(&mut self, now: Now) {
        if let Some(fault) = self.lander.fault().cloned()
            && !self.has_batch_incident()
        {
            self.pause(fault.reason, fault.message, now);
        }
        for job in self.schedule.jobs(PhaseKind::Passed).collect::<Vec<_>>() {
            // With an intent, it may be on the branch already.
            if self.job(job).latest().is_verdict_outdated
                && self
                    .job(job)
                    .landing()
                    .is_some_and(|landing| landing.intents.is_empty())
            {
                self.rejudge(job, "the checks that it passed no longer count", now);
            }
        }
        if self.lander_takes_work() {
            self.hand_operation_over();
            let passed = self.schedule.jobs(PhaseKind::Passed);
            let passed: Vec<_> = passed
                .filter_map(|job| Some((job, self.job(job).landing()?.clone())))
                .collect();
            for (job, landing) in passed {
                if self.is_the_pick(job) {
                    self.note_the_pick(job);
                    self.land(job, landing);
                }
            }
        }
    }

    /// Sets a job aside until the other work is done. `next` says how it goes on then.
    pub(super) fn park(&mut self, job: usize, question: Option<Question>, next: Next, why: String, now: Now) {
        self.transition(job, TryPhase::Parked(question));
        self.ledger.event(Fact::JobParked {}, Some(job), &why, now.at);
        let latest = self.ledger.try_mut(job);
        latest.next = next;
        latest.setback = Some(why);
    }

    /// Brings back one parked job, once there is no other work. They go one at a time, so that they cannot conflict
    /// with one another again. Returns whether one was brought back.
    pub(super) fn unpark_next(&mut self, now: Now) -> bool {
        let may_go = self.hold.is_none() && self.lander.fault().is_none();
        if !may_go || self.has_other_work() {
            return false;
        }
        let Some(job) = self.schedule.jobs(PhaseKind::Parked).next() else {
            return false;
        };
        match self.job(job).try_phase().clone() {
            TryPhase::Parked(Some(question)) if question.held.is_some() || asks_something(&question.text) => {
                self.ledger.try_mut(job).setback = None;
                self.transition(job, TryPhase::Asking(question));
            }
            _ => self.requeue(job, self.job(job).latest().next.clone(), "the other work is done", now),
        }
        true
    }

    /// Changes a job's landing and its activity, and returns its position. It does nothing unless the lander has the
    /// job.
    fn change_landing(&mut self, id: &JobId, change: impl FnOnce(&mut Landing, &mut String)) -> Option<usize> {
        let job = self.ledger.position(id)?;
        let mut phase = self.job(job).try_phase().clone();
        let TryPhase::Landing { landing, activity, .. } = &mut phase else {
            return None;
        };
        change(landing, activity);
        self.transition(job, phase);
        Some(job)
    }

    /// Records the commits that the lander is about to land, so that they can be found after a crash.
    pub(super) fn on_intent(&mut self, commits: Vec<(CandidateId, String)>) {
        for (candidate, commit) in commits {
            if let CandidateId::Job(job) = candidate {
                self.change_landing(&job, |landing, _| landing.intents.push(commit));
            } else if let Some(operation) = self.ledger.batch_mut().operations.first_mut() {
                operation.intents.push(commit);
            }
        }
    }

    /// Shows which command the lander is running on these jobs' work.
    pub(super) fn on_checking(&mut self, jobs: &[JobId], command: &str, now: Now) {
        let doing = format!("landing: {command}");
        for job in jobs {
            // The lander checks only what it has not found on the branch.
            let check = |landing: &mut Landing, activity: &mut String| {
                landing.intents = Vec::new();
                *activity = doing.clone();
            };
            if let Some(job) = self.change_landing(job, check) {
                self.ledger
                    .event(Fact::JobActivity { slow: None }, Some(job), &doing, now.at);
            }
        }
    }

    /// Stops landing because the lander cannot go on, and raises an incident, so that the manager may restart the
    /// batch.
    pub(super) fn on_landing_fault(&mut self, fault: String) {
        self.raise_batch_incident(format!("landing is broken: {fault}"));
        self.lander
            .note_fault(PauseReason::Landing, format!("work cannot land: {fault}"));
    }

    /// Takes back a job that the lander has returned unlanded, or that it had when its owner died.
    pub(super) fn withdrawn(&mut self, job: usize, now: Now) {
        let TryPhase::Landing { landing, cancelled, .. } = self.job(job).try_phase().clone() else {
            return;
        };
        // With an intent, it may be on the branch already. Only the lander can tell.
        if cancelled && landing.intents.is_empty() {
            self.abort(job, now);
        } else {
            self.transition(job, TryPhase::Passed(landing));
        }
    }

    /// Decides what becomes of a job that the lander is done with.
    pub(super) fn on_landing_ended(&mut self, id: &JobId, result: LandingResult, now: Now) {
        let Some(job) = self.ledger.position(id) else { return };
        let TryPhase::Landing { cancelled, .. } = *self.job(job).try_phase() else {
            return;
        };
        let failure = |kind, reason, retryable| Failure {
            kind,
            reason,
            retryable,
            at: now.at,
        };
        let target = if self.job(job).is_delivered {
            "your checkout"
        } else {
            "the branch"
        };
        match result {
            LandingResult::Landed(commit) => {
                let record = self.ledger.job_mut(job);
                if let Some(earlier) = record.commit.replace(commit) {
                    record.earlier_commits.push(earlier);
                }
                record.may_pass_unchanged = true;

                self.outdate_the_last_check();
                self.note_progress_towards_the_goal();
                self.take_the_score_of(job, now);
                self.succeed(job, now);
            }
            LandingResult::Withdrawn | LandingResult::Measured | LandingResult::Listed(_) => self.withdrawn(job, now),
            LandingResult::NotNeeded => self.drop_as_not_needed(job, now),
            LandingResult::Refused(why) => self.fail(job, failure(FailureKind::Conflict, why, false), now),
            LandingResult::ChecksFailed(_) | LandingResult::Conflict(_) if cancelled => self.abort(job, now),
            LandingResult::ChecksFailed(checks) => {
                let details = some_of(checks.iter().map(|check| &check.detail));
                let reason = format!("joined with {target}, its work fails: {details}");
                self.ledger.try_mut(job).failed_checks.clone_from(&checks);
                let outcome = Outcome {
                    checks,
                    ..Outcome::default()
                };
                self.failed(
                    job,
                    failure(FailureKind::AcceptanceFailed, reason, false),
                    &outcome,
                    now,
                );
            }
            LandingResult::Conflict(paths) => {
                let paths = some_of(paths.iter().map(|path| path.display()));

                let next = Next::new(Cause::Conflict, "");
                let reason = format!("its work conflicts with {target} in {paths}");
                let conflicts = &mut self.ledger.try_mut(job).conflicts;
                *conflicts += 1;
                match *conflicts {
                    1 => self.requeue(job, next, &format!("{reason}; it is redone on top of that"), now),
                    2 => self.park(job, None, next, reason, now),
                    _ => self.failed(
                        job,
                        failure(FailureKind::Conflict, reason, true),
                        &Outcome::default(),
                        now,
                    ),
                }
            }
        }
    }
}
