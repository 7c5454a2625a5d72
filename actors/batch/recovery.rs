//! The part of the core that raises incidents, and applies what the gate grants.

use std::time::Duration;

use serde_json::json;

use super::state::{Effect, Hold, State};
use crate::{
    manager::{Case, Entry, Grant, Left, gate},
    model::{
        BatchState, Cause, Decision, EventType, Incident, JobId, JobSpec, JobState, Moment, Next, Now, Proposal, Usage,
        text::{head, one_line, some_of},
    },
};

const BACKOFF: Duration = Duration::from_secs(5);
/// Keeps a review's prompt bounded. The rest wait for the next.
const MOST_JOBS_REVIEWED: usize = 20;
const MOST_DECISIONS_SHOWN: usize = 100;
/// With work ready and nothing to wait for, a job starts within milliseconds.
const NO_PROGRESS: Duration = Duration::from_secs(60);

/// The review that is under way, and those of its incidents that have had no accepted proposal yet.
pub(super) struct Reviewing {
    jobs: Vec<(usize, String)>,
    about_the_batch: bool,
}

impl State {
    pub(super) fn left(&self, job: usize) -> Left {
        Left::of(
            &self.ledger.jobs()[job],
            self.facts[job].is_repairable,
            self.setup.settings.recovery,
            self.ledger.batch().status.recovery,
        )
    }

    /// Whether the job's failure is the manager's to look at. Until it has, the job's dependents wait.
    pub(super) fn raise_incident(&mut self, job: usize) -> bool {
        let record = &self.ledger.jobs()[job];
        let fingerprint = format!("{} after attempt {}", record.status.failure_kind, record.status.attempts);
        let is_spent = self.facts[job].allowance.reached(record.status.usage, record.turns).is_some();
        let is_due = self.setup.managed
            && !is_spent
            && self.left(job).any()
            && record.incident.as_ref().is_none_or(|known| known.fingerprint != fingerprint);
        if is_due {
            self.ledger.job_mut(job).incident = Some(Incident::new(fingerprint));
            self.incidents.insert(job);
        }
        is_due
    }

    pub(super) fn raise_batch_incident(&mut self, fingerprint: String) {
        let batch = self.ledger.batch();
        let can_restart = batch.status.recovery.restarts < self.setup.settings.recovery.max_restarts;
        if self.setup.managed
            && can_restart
            && batch.incident.as_ref().is_none_or(|known| !known.open && known.fingerprint != fingerprint)
        {
            self.ledger.batch_mut().incident = Some(Incident::new(fingerprint));
        }
    }

    pub(super) fn has_batch_incident(&self) -> bool {
        self.ledger.batch().incident.as_ref().is_some_and(|incident| incident.open)
    }

    fn incident(&mut self, job: Option<usize>) -> Option<&mut Incident> {
        match job {
            Some(job) => self.ledger.job_mut(job).incident.as_mut(),
            None => self.ledger.batch_mut().incident.as_mut(),
        }
    }

    /// It is no longer due, because the job runs again or because nothing will be done.
    pub(super) fn close_incident(&mut self, job: Option<usize>) {
        self.incident(job).into_iter().for_each(|incident| incident.open = false);
        job.iter().for_each(|job| _ = self.incidents.remove(job));
    }

    /// The failure stands, and now reaches the job's dependents.
    fn give_up(&mut self, job: Option<usize>, now: Now) {
        self.close_incident(job);
        let doomed = job.map(|job| self.schedule.ended(job, false)).unwrap_or_default();
        self.doom(doomed, now);
    }

    pub(super) fn review_if_due(&mut self, now: Now) {
        self.watch_for_no_progress(now.moment);
        if self.reviewing.is_some() || self.incidents.is_empty() && !self.has_batch_incident() {
            return;
        }
        let is_spent = |incident: &Option<Incident>| {
            incident.as_ref().is_some_and(|incident| {
                incident.open && (incident.reviews >= Incident::MOST_REVIEWS || !self.setup.managed)
            })
        };
        let hopeless = self
            .incidents
            .iter()
            .filter(|job| !self.left(**job).any() || is_spent(&self.ledger.jobs()[**job].incident));
        let hopeless: Vec<_> =
            hopeless.map(|job| Some(*job)).chain(is_spent(&self.ledger.batch().incident).then_some(None)).collect();
        hopeless.into_iter().for_each(|job| self.give_up(job, now));
        let (jobs, about_the_batch): (Vec<_>, _) =
            (self.incidents.iter().copied().take(MOST_JOBS_REVIEWED).collect(), self.has_batch_incident());
        if self.hold.is_some()
            || self.status() != BatchState::Running
            || now.moment < self.review_after
            || jobs.is_empty() && !about_the_batch
        {
            return;
        }
        let mut reviewing = Reviewing { jobs: Vec::new(), about_the_batch };
        for job in jobs.iter().map(|job| Some(*job)).chain(about_the_batch.then_some(None)) {
            let Some(incident) = self.incident(job) else { continue };
            incident.reviews += 1;
            reviewing.jobs.extend(job.map(|job| (job, incident.fingerprint.clone())));
        }
        self.ledger.batch_mut().status.recovery.reviews += 1;
        let ids: Vec<_> = jobs.iter().map(|job| self.ledger.jobs()[*job].status.id.clone()).collect();
        let subjects = some_of(ids.iter().map(JobId::as_str).chain(about_the_batch.then_some("the batch")));
        let number = self.ledger.batch().status.recovery.reviews;
        self.ledger.event(
            EventType::ManagerReview,
            None,
            &format!("review {number}, of {subjects}"),
            json!({"review": number, "jobs": ids}),
            now.at,
        );
        self.reviewing = Some(reviewing);
        self.effects.push(Effect::Review(jobs));
    }

    fn watch_for_no_progress(&mut self, now: Moment) {
        let config = &self.setup.settings;
        let has_an_excuse =
            config.throttle.enabled || config.max_workers.is_some() || self.ledger.batch().status.message.is_some();
        let is_stuck = self.setup.managed && !has_an_excuse && self.live.is_empty() && !self.lanes().is_empty();
        self.stuck_since = self.stuck_since.or(Some(now)).filter(|_| is_stuck);
        if self.stuck_since.is_some_and(|since| now - since >= NO_PROGRESS) {
            self.raise_batch_incident(format!(
                "{} jobs are queued and some are ready, but none has started for a minute",
                self.ledger.count(JobState::Queued)
            ));
        }
    }

    pub(super) fn on_manager_spent(&mut self, usage: Usage, now: Now) {
        self.ledger.batch_mut().status.usage += usage;
        self.enforce_budget(now);
    }

    /// `specs` are those of the review's jobs.
    pub(super) fn on_proposals(&mut self, proposals: Result<Vec<Entry>, String>, specs: &[JobSpec], now: Now) {
        let Some(mut reviewing) = self.reviewing.take() else { return };
        // One that the user has retried meanwhile is no longer the job that was reviewed.
        let unchanged = |state: &Self, (job, seen): &(usize, String)| {
            state.ledger.jobs()[*job]
                .incident
                .as_ref()
                .is_some_and(|incident| incident.open && incident.fingerprint == *seen)
        };
        reviewing.jobs.retain(|job| unchanged(self, job));
        let mut entries = match proposals {
            Ok(entries) => entries,
            Err(why) => {
                self.failed_reviews += 1;
                self.review_after = now.moment + BACKOFF * 2u32.pow(self.failed_reviews.min(4) - 1);
                let subjects =
                    reviewing.jobs.iter().map(|(job, _)| Some(*job)).chain(reviewing.about_the_batch.then_some(None));
                return subjects
                    .for_each(|job| self.record(("none", job, ""), Err(format!("the review failed: {why}")), now));
            }
        };
        self.failed_reviews = 0;
        // A restart halts the batch, after which the gate would refuse the rest.
        entries.sort_by_key(|entry| matches!(entry, Ok(Proposal::Restart { .. })));
        let mut rejected = Vec::new();
        for entry in entries {
            let (action, id, diagnosis) =
                entry.as_ref().map_or_else(|(id, _)| ("none", id.as_ref(), ""), |proposal| proposal.parts());
            let position = id.and_then(|id| self.ledger.position(id));
            let job = position.filter(|job| reviewing.jobs.iter().any(|(reviewed, _)| reviewed == job));
            let spec = specs.iter().find(|spec| Some(&spec.id) == id);
            let case = Case {
                setup: &self.setup,
                spent: self.ledger.batch().status.recovery,
                held: self.hold.is_some(),
                about_the_batch: reviewing.about_the_batch,
                job: job.map(|job| &self.ledger.jobs()[job]).zip(spec),
            };
            let granted = entry.as_ref().map_err(|(_, why)| why.clone()).and_then(|proposal| gate(proposal, &case));
            let outcome = granted.map(|grant| {
                reviewing.jobs.retain(|(reviewed, _)| Some(*reviewed) != job);
                reviewing.about_the_batch &= job.is_some();
                self.apply_grant(grant, job, diagnosis, now)
            });
            rejected.extend(outcome.clone().err().map(|why| (job, why)));
            let outcome = outcome.map_err(|why| {
                id.filter(|_| position.is_none())
                    .map_or(why.clone(), |id| format!("`{}`: {why}", one_line(id.as_str(), 80)))
            });
            self.record((action, position, diagnosis), outcome, now);
        }
        for job in reviewing.jobs.into_iter().map(|(job, _)| Some(job)).chain(reviewing.about_the_batch.then_some(None))
        {
            // A rejected proposal that named no job of the review may have been meant for this one.
            match rejected
                .iter()
                .find(|(named, _)| *named == job)
                .or(rejected.iter().find(|(named, _)| named.is_none()))
            {
                Some((_, why)) => {
                    self.incident(job).into_iter().for_each(|incident| incident.rejection = Some(why.clone()))
                }
                None => {
                    self.record(("none", job, ""), Err("the review proposed nothing for it".into()), now);
                    self.give_up(job, now);
                }
            }
        }
    }

    /// The spend and its effect are changes to one ledger, and so one transaction. Returns what was done.
    fn apply_grant(&mut self, grant: Grant, job: Option<usize>, diagnosis: &str, now: Now) -> String {
        let (done, job) = match (grant, job) {
            (Grant::Restart, _) => {
                self.ledger.batch_mut().status.recovery.restarts += 1;
                self.close_incident(None);
                self.halt(Hold::Restart);
                return "the batch's actors are rebuilt".into();
            }
            (Grant::Wait, _) | (_, None) => {
                self.give_up(job, now);
                return "it is left for a person".into();
            }
            (Grant::Retry, Some(job)) => {
                self.ledger.job_mut(job).recoveries += 1;
                self.ledger.batch_mut().status.recovery.attempts += 1;
                ("it runs again".to_owned(), job)
            }
            (Grant::Repair(repairs), Some(job)) => {
                let ids: Vec<_> = repairs.into_iter().map(|repair| self.add_repair(repair, now)).collect();
                let done = format!("it runs again after {}", some_of(&ids));
                let record = self.ledger.job_mut(job);
                (record.awaits, record.queue.may_pass_unchanged) = (ids, true);
                (done, job)
            }
        };
        let note = format!("{}\n\nDiagnosis: {}", self.ledger.jobs()[job].evidence, head(diagnosis, 4000));
        self.revive(job, Next::new(Cause::Recovery, note), "the manager has it run again", now);
        self.reschedule(now);
        done
    }

    fn add_repair(&mut self, repair: JobSpec, now: Now) -> JobId {
        self.ledger.batch_mut().status.recovery.repairs += 1;
        let stem = repair.id.as_str()[..repair.id.as_str().len().min(JobId::MAX_LEN - 16)].to_owned();
        let is_free =
            |id: &String| !self.ledger.jobs().iter().any(|job| job.status.id.as_str().eq_ignore_ascii_case(id));
        let id = JobId::from(
            (1..).map(|number| format!("{stem}-repair-{number}")).find(is_free).unwrap_or_default().as_str(),
        );
        self.add_job(JobSpec { id: id.clone(), ..repair }, now);
        id
    }

    fn record(
        &mut self,
        (action, job, diagnosis): (&str, Option<usize>, &str),
        outcome: Result<String, String>,
        now: Now,
    ) {
        let decision = Decision {
            review: self.ledger.batch().status.recovery.reviews,
            action: action.to_owned(),
            job_id: job.map(|job| self.ledger.jobs()[job].status.id.clone()),
            diagnosis: one_line(diagnosis, 600),
            accepted: outcome.is_ok(),
            reason: one_line(&outcome.unwrap_or_else(|why| why), 600),
        };
        self.ledger.event(EventType::ManagerDecision, job, &decision.to_string(), json!(decision), now.at);
        let decisions = &mut self.ledger.batch_mut().status.decisions;
        decisions.push(decision);
        decisions.drain(..decisions.len().saturating_sub(MOST_DECISIONS_SHOWN));
    }
}
