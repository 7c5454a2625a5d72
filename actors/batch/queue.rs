//! The part of the core that only a queue uses: worktrees, landing and parking.

use serde_json::json;

use super::state::{Effect, Hold, State};
use crate::{
    landing::Fate,
    model::{
        BatchState, Cause, EventType, FailureKind, JobId, JobState, Landing, Next, Now, PauseReason, QueueSetup,
        text::some_of,
    },
    worker::Outcome,
};

impl State {
    /// A job keeps its worktree until it lands, and the next job gets it with its build caches warm. One that failed
    /// keeps it until no other is free.
    pub(super) fn assign_worktree(&mut self, job: usize) {
        let Some(queue) = self.setup.queue.clone() else { return };
        let id = self.ledger.jobs()[job].status.id.clone();
        self.ledger.batch_mut().spare_worktrees.retain(|holder| *holder != id);
        let own = self.ledger.jobs()[job].queue.worktree;
        let number =
            own.or_else(|| self.ledger.batch_mut().free_worktrees.pop()).or_else(|| self.take_spare_worktree());
        let number = number.unwrap_or_else(|| {
            let batch = self.ledger.batch_mut();
            batch.worktrees += 1;
            batch.worktrees
        });
        let batch = self.ledger.batch().status.batch_id.clone();
        let record = self.ledger.job_mut(job);
        (record.queue.worktree, record.queue.is_saved) = (Some(number), false);
        record.status.cwd = queue.worktree(&batch, number).join(&self.facts[job].folder).components().collect();
        record.status.branch = Some(QueueSetup::job_branch(&batch, &record.status.id));
    }

    fn take_spare_worktree(&mut self) -> Option<u32> {
        let holder = self.ledger.batch_mut().spare_worktrees.pop()?;
        self.ledger.position(&holder).and_then(|holder| self.ledger.job_mut(holder).queue.worktree.take())
    }

    /// For a job that has ended without landing.
    pub(super) fn offer_worktree(&mut self, job: usize) {
        let record = &self.ledger.jobs()[job];
        let id = (record.queue.is_saved && record.queue.worktree.is_some()).then(|| record.status.id.clone());
        let spare = &mut self.ledger.batch_mut().spare_worktrees;
        spare.extend(id.filter(|id| !spare.contains(id)));
    }

    /// A job holds its areas until it has landed, so that the next one in them starts from its work.
    pub(super) fn areas_are_free(&self, job: usize) -> bool {
        let areas = &self.facts[job].areas;
        let mut busy =
            self.live.keys().chain(&self.landing).chain(&self.to_land).flat_map(|other| &self.facts[*other].areas);
        areas.is_empty() || !busy.any(|taken| areas.iter().any(|area| area.overlaps(taken)))
    }

    pub(super) fn passed(&mut self, job: usize, commit: Option<String>, now: Now) {
        self.ledger.batch_mut().streak = None;
        let Some(commit) = commit else { return self.succeed(job, now) };
        let record = self.ledger.job_mut(job);
        (record.queue.landing, record.status.activity) =
            (Some(Landing { commit, intents: Vec::new() }), Some("waiting to land".into()));
        self.ledger.event(EventType::JobLanding, Some(job), "waiting to land", json!({}), now.at);
        self.to_land.insert(job);
    }

    fn succeed(&mut self, job: usize, now: Now) {
        let freed = self.ledger.job_mut(job).queue.worktree.take();
        self.ledger.batch_mut().free_worktrees.extend(freed);
        self.end(job, JobState::Success, FailureKind::None, None, now);
    }

    /// Landing costs no model call, so it goes on through a pause.
    pub(super) fn hand_over(&mut self, now: Now) {
        let halted = matches!(self.hold, Some(Hold::Interrupt | Hold::Restart | Hold::User(BatchState::Stopped)));
        if let Some(fault) = self.landing_fault.clone() {
            if !self.has_batch_incident() {
                self.pause(PauseReason::Landing, format!("work cannot land: {fault}"), now);
            }
            return;
        }
        for job in std::mem::take(&mut self.to_land) {
            if halted {
                self.to_land.insert(job);
                continue;
            }
            self.ledger.set_state(job, JobState::Running);
            self.landing.insert(job);
            self.effects.push(Effect::Land(job));
        }
        if self.hold.is_none() && self.ledger.count(JobState::Parked) > 0 && !self.has_other_work() {
            // One at a time, so that they cannot conflict with one another again.
            let job = self.ledger.jobs().iter().position(|job| job.status.status == JobState::Parked);
            job.into_iter().for_each(|job| self.unpark(job, "the other work is done", now));
        }
    }

    pub(super) fn has_other_work(&self) -> bool {
        !self.live.is_empty()
            || !self.landing.is_empty()
            || !self.to_land.is_empty()
            || self.schedule.has_work()
            || !self.incidents.is_empty()
    }

    pub(super) fn park(&mut self, job: usize, next: Next, why: String, now: Now) {
        self.ledger.set_state(job, JobState::Parked);
        self.ledger.event(EventType::JobParked, Some(job), &why, json!({}), now.at);
        let record = self.ledger.job_mut(job);
        (record.next, record.status.reason) = (next, Some(why));
    }

    pub(super) fn unpark(&mut self, job: usize, why: &str, now: Now) {
        self.requeue(job, self.ledger.jobs()[job].next.clone(), why, now);
    }

    pub(super) fn on_intent(&mut self, commits: Vec<(JobId, String)>) {
        for (job, commit) in commits {
            if let Some(landing) =
                self.ledger.position(&job).and_then(|job| self.ledger.job_mut(job).queue.landing.as_mut())
            {
                landing.intents.push(commit);
            }
        }
    }

    pub(super) fn on_checking(&mut self, jobs: &[JobId], command: &str, now: Now) {
        let activity = format!("landing: {command}");
        for job in jobs.iter().filter_map(|job| self.ledger.position(job)).collect::<Vec<_>>() {
            let record = self.ledger.job_mut(job);
            record.status.activity = Some(activity.clone());
            // The lander checks only what it has not found on the branch.
            record.queue.landing.iter_mut().for_each(|landing| landing.intents.clear());
            self.ledger.event(EventType::JobActivity, Some(job), &activity, json!({}), now.at);
        }
    }

    pub(super) fn on_landing_fault(&mut self, fault: String) {
        self.raise_batch_incident(format!("landing is broken: {fault}"));
        self.landing_fault = Some(fault);
    }

    pub(super) fn on_fate(&mut self, job: &JobId, fate: Fate, now: Now) {
        let Some(job) = self.ledger.position(job).filter(|job| self.landing.remove(job)) else { return };
        self.schedule.look_again();
        let record = self.ledger.job_mut(job);
        let (cancelled, landing) = (std::mem::take(&mut record.cancelled), record.queue.landing.take());
        record.status.activity = None;
        match fate {
            Fate::Landed(commit) => {
                (record.status.commit, record.queue.may_pass_unchanged) = (Some(commit), true);
                self.succeed(job, now);
            }
            // With an intent, it may be on the branch already. Only the lander can tell.
            Fate::Withdrawn if cancelled && landing.as_ref().is_none_or(|landing| landing.intents.is_empty()) => {
                self.abort(job, now)
            }
            Fate::ChecksFailed(_) | Fate::Conflict(_) if cancelled => self.abort(job, now),
            Fate::Withdrawn => {
                record.queue.landing = landing;
                self.ledger.set_state(job, JobState::Queued);
                self.to_land.insert(job);
            }
            Fate::ChecksFailed(checks) => {
                let reason = format!(
                    "joined with the branch, its work fails: {}",
                    some_of(checks.iter().map(|check| &check.detail))
                );
                self.ledger.job_mut(job).queue.failed_checks.clone_from(&checks);
                self.failed(
                    job,
                    (FailureKind::AcceptanceFailed, &reason, false),
                    &Outcome { checks, ..Outcome::default() },
                    now,
                );
            }
            Fate::Conflict(paths) => {
                record.queue.conflicts += 1;
                let (next, reason) = (
                    Next::new(Cause::Conflict, ""),
                    format!(
                        "its work conflicts with the branch in {}",
                        some_of(paths.iter().map(|path| path.display()))
                    ),
                );
                match record.queue.conflicts {
                    1 => self.requeue(job, next, &format!("{reason}; it is redone on the new tip"), now),
                    2 => self.park(job, next, reason, now),
                    _ => self.failed(job, (FailureKind::Conflict, &reason, true), &Outcome::default(), now),
                }
            }
        }
    }
}
