//! The part of the core that sends incidents to the manager, and checks and applies the grants that come back.

use super::{
    manager_reviews::OpenReview,
    phase_kind::PhaseKind,
    state::{Core, Hold},
    vocabulary::Effect,
};
use crate::{
    manager::{Grant, GrantFacts, RecoveryLeft, Ruling},
    model::{
        BatchState, Cause, Decision, Fact, FailureKind, Incident, JobId, JobPhase, JobSpec, JobState, Moment, Next,
        Now, Reviews,
        text::{head, one_line, some_of},
    },
};

/// The most jobs in one review, which keeps its prompt bounded. The rest wait for the next.
const MOST_JOBS_REVIEWED: usize = 20;
/// How many of the manager's latest decisions the batch's status keeps. The events have them all.
const MOST_DECISIONS_SHOWN: usize = 100;

/// What an incident is about: a job, or with none, the batch.
type Subject = Option<usize>;

/// A proposal that was not granted. The next review of its subject is told why.
struct RejectedProposal {
    subject: Subject,
    why: String,
}

impl OpenReview {
    fn has_job(&self, job: usize) -> bool {
        self.jobs.iter().any(|(reviewed, _)| *reviewed == job)
    }

    fn subjects(&self) -> Vec<Subject> {
        let mut subjects: Vec<Subject> = self.jobs.iter().map(|(job, _)| Some(*job)).collect();
        if self.about_the_batch {
            subjects.push(None);
        }
        subjects
    }
}

impl Core {
    /// What the manager may still do for a job after a failure of this kind.
    pub(in crate::batch) fn recovery_left_after(&self, job: usize, failure: FailureKind) -> RecoveryLeft {
        let budgets = self.setup.settings.recovery;
        let spent = self.batch().status.recovery;
        RecoveryLeft::of(
            failure,
            self.job(job).recoveries,
            self.facts[job].is_repairable,
            budgets,
            spent,
        )
    }

    /// Opens an incident about the batch as a whole, if the manager may still restart it and has not seen this one.
    pub(super) fn raise_batch_incident(&mut self, fingerprint: String) {
        let batch = self.batch();
        let can_restart = batch.status.recovery.restarts < self.setup.settings.recovery.max_restarts;
        let is_new = batch
            .incident
            .as_ref()
            .is_none_or(|last| last.reviews.is_none() && last.fingerprint != fingerprint);
        if self.setup.managed && can_restart && is_new {
            self.ledger.batch_mut().incident = Some(Incident {
                fingerprint,
                reviews: Some(Reviews::default()),
            });
        }
    }

    pub(super) fn has_batch_incident(&self) -> bool {
        self.reviews(None).is_some()
    }

    /// The reviews of the subject's incident, if it has an open one.
    fn reviews(&self, subject: Subject) -> Option<&Reviews> {
        match subject.map(|job| self.job(job).phase()) {
            Some(JobPhase::UnderReview(_, reviews)) => Some(reviews),
            Some(_) => None,
            None => self.batch().incident.as_ref()?.reviews.as_ref(),
        }
    }

    /// Changes the reviews of an open incident. If `change` gives `None` the incident is closed: the failure stands,
    /// and now reaches the job's dependents.
    fn change_reviews(&mut self, subject: Subject, change: impl FnOnce(Reviews) -> Option<Reviews>) {
        let Some(reviews) = self.reviews(subject).cloned().map(change) else {
            return;
        };
        if let Some(job) = subject
            && let Some(failure) = self.job(job).failure().cloned()
        {
            let phase = match reviews {
                Some(reviews) => JobPhase::UnderReview(failure, reviews),
                None => JobPhase::Failed(failure),
            };
            self.transition(job, phase);
        } else if let Some(incident) = &mut self.ledger.batch_mut().incident {
            incident.reviews = reviews;
        }
    }

    /// Closes the subject's incident, so that its failure stands.
    fn give_up(&mut self, subject: Subject) {
        self.change_reviews(subject, |_| None);
    }

    /// Closes the job's incident because the user has stepped in. A review that is left with no subject is stopped, so
    /// that it is not paid for to its end.
    pub(super) fn withdraw_from_review(&mut self, job: usize) {
        self.give_up(Some(job));
        let is_moot = |review: &OpenReview| {
            review
                .subjects()
                .into_iter()
                .all(|subject| self.reviews(subject).is_none())
        };
        if self.reviews.under_way().is_some_and(is_moot) {
            self.act(Effect::StopReview);
        }
    }

    /// Of the incidents that are next, closes those for which the manager can do nothing more.
    pub(super) fn close_incidents_with_no_budget(&mut self) {
        loop {
            let subjects = self.next_review().subjects();
            let Some(subject) = subjects
                .into_iter()
                .find(|subject| self.is_beyond_the_manager(*subject))
            else {
                return;
            };
            self.give_up(subject);
        }
    }

    /// Whether the manager has no review or no remedy left for the subject.
    fn is_beyond_the_manager(&self, subject: Subject) -> bool {
        if let Some(reviews) = self.reviews(subject)
            && (reviews.are_spent() || !self.setup.managed)
        {
            return true;
        }
        subject.is_some_and(|job| !self.recovery_left_after(job, self.job(job).failure_kind()).any())
    }

    /// The incidents that the next review would be about. There are none while a review is under way.
    fn next_review(&self) -> OpenReview {
        let is_free = self.reviews.under_way().is_none();
        let jobs = self
            .schedule
            .jobs(PhaseKind::UnderReview)
            .take(if is_free { MOST_JOBS_REVIEWED } else { 0 });
        OpenReview {
            jobs: jobs.map(|job| (job, self.job(job).last_incident.clone())).collect(),
            about_the_batch: is_free && self.has_batch_incident(),
        }
    }

    /// Sends the open incidents to the manager, unless the batch is held, or a review or its backoff is under way.
    pub(super) fn review_if_due(&mut self, now: Now) {
        self.watch_for_no_progress(now.moment);
        let review = self.next_review();
        let is_held = self.hold.is_some() || self.status() != BatchState::Running;
        if is_held || self.reviews.backoff_ends(now.moment).is_some() || review.subjects().is_empty() {
            return;
        }
        for subject in review.subjects() {
            self.change_reviews(subject, |reviews| {
                Some(Reviews {
                    sent: reviews.sent + 1,
                    ..reviews
                })
            });
        }
        let spent = &mut self.ledger.batch_mut().status.recovery;
        spent.reviews += 1;
        let number = spent.reviews;

        let jobs: Vec<_> = review.jobs.iter().map(|(job, _)| *job).collect();
        let ids: Vec<_> = jobs.iter().map(|job| self.job(*job).id.clone()).collect();
        let mut names: Vec<_> = ids.iter().map(JobId::as_str).collect();
        if review.about_the_batch {
            names.push("the batch");
        }
        let message = format!("review {number}, of {}", some_of(names));
        self.ledger.event(
            Fact::ManagerReview {
                review: number,
                jobs: ids,
            },
            None,
            &message,
            now.at,
        );
        self.reviews.begin(review);
        self.act(Effect::Review(jobs));
    }

    /// Raises an incident if jobs are ready and, for no known reason, none has started for too long.
    fn watch_for_no_progress(&mut self, now: Moment) {
        let config = &self.setup.settings;
        let has_an_excuse =
            config.throttle.enabled || config.max_workers.is_some() || self.batch().status.message.is_some();
        let is_stuck = self.setup.managed
            && !has_an_excuse
            && self.schedule.count(PhaseKind::Working) == 0
            && !self.lanes().is_empty();
        if self.reviews.has_been_stuck_for_long(is_stuck, now) {
            let queued = self.ledger.count(JobState::Queued);
            self.raise_batch_incident(format!(
                "{queued} jobs are queued and some are ready, but none has started for a minute"
            ));
        }
    }

    /// Ends the review that is under way, with the gate's rulings or with why there are none.
    pub(super) fn on_rulings(&mut self, rulings: Result<Vec<Ruling>, String>, now: Now) {
        let Some(mut review) = self.reviews.end(rulings.is_err(), now.moment) else {
            return;
        };
        // A job that the user has retried or cancelled meanwhile is no longer the job that was reviewed.
        review
            .jobs
            .retain(|(job, seen)| self.job(*job).is_under_review() && self.job(*job).last_incident == *seen);
        let rulings = match rulings {
            Ok(rulings) => rulings,
            Err(why) => return self.review_failed(&review, &why, now),
        };

        let mut rejected = Vec::new();
        for ruling in rulings {
            if let Some(rejection) = self.carry_out_ruling(ruling, &mut review, now) {
                rejected.push(rejection);
            }
        }
        for subject in review.subjects() {
            // A rejected proposal that named no job of the review may have been meant for this one.
            let rejection_about = |wanted: Subject| rejected.iter().find(|rejection| rejection.subject == wanted);
            match rejection_about(subject).or(rejection_about(None)) {
                Some(RejectedProposal { why, .. }) => {
                    self.change_reviews(subject, |reviews| {
                        Some(Reviews {
                            rejection: Some(why.clone()),
                            ..reviews
                        })
                    });
                }
                None => {
                    self.record_decision(
                        "none",
                        subject,
                        "",
                        Err("the review proposed nothing for it".into()),
                        now,
                    );
                    self.give_up(subject);
                }
            }
        }
    }

    fn review_failed(&mut self, review: &OpenReview, why: &str, now: Now) {
        for subject in review.subjects() {
            // The provider's trouble has failed the review, so it does not count. No review is sent until that is over.
            if self.status() == BatchState::Waiting {
                self.change_reviews(subject, |reviews| {
                    Some(Reviews {
                        sent: reviews.sent.saturating_sub(1),
                        ..reviews
                    })
                });
            }
            self.record_decision("none", subject, "", Err(format!("the review failed: {why}")), now);
        }
    }

    /// Applies the ruling's grant if it still holds, and records the decision. Returns why the proposal was rejected,
    /// if it was.
    fn carry_out_ruling(&mut self, ruling: Ruling, review: &mut OpenReview, now: Now) -> Option<RejectedProposal> {
        let Ruling {
            action,
            job_id,
            diagnosis,
            grant,
        } = ruling;
        let position = job_id.as_ref().and_then(|id| self.ledger.position(id));
        let subject = position.filter(|job| review.has_job(*job));
        let still_granted = grant.and_then(|grant| {
            self.check_grant_again(&grant, subject, review)?;
            Ok(grant)
        });
        match still_granted {
            Ok(grant) => {
                match subject {
                    Some(job) => review.jobs.retain(|(reviewed, _)| *reviewed != job),
                    None => review.about_the_batch = false,
                }
                let done = self.apply_grant(grant, subject, &diagnosis, now);
                self.record_decision(action, position, &diagnosis, Ok(done), now);
                None
            }
            Err(why) => {
                let reason = match (job_id, position) {
                    (Some(unknown), None) => format!("`{}`: {why}", one_line(unknown.as_str(), 80)),
                    _ => why.clone(),
                };
                self.record_decision(action, position, &diagnosis, Err(reason), now);
                Some(RejectedProposal { subject, why })
            }
        }
    }

    /// Checks a grant against the state into which it would be committed. The gate saw only what was stored, and since
    /// then a user may have paused the batch, or retried or cancelled the job.
    fn check_grant_again(&self, grant: &Grant, subject: Subject, review: &OpenReview) -> Result<(), String> {
        if self.hold.is_some() {
            return Err("the batch is paused or stopping".into());
        }
        grant.check(&GrantFacts {
            budgets: self.setup.settings.recovery,
            spent: self.batch().status.recovery,
            about_the_batch: review.about_the_batch,
            left_for_job: subject.map(|job| self.recovery_left_after(job, self.job(job).failure_kind())),
        })
    }

    /// Carries out a grant, and returns what was done. The use of the manager's budget and its effect are changes to
    /// one ledger, and so one transaction.
    fn apply_grant(&mut self, grant: Grant, subject: Subject, diagnosis: &str, now: Now) -> String {
        let (done, job) = match (grant, subject) {
            (Grant::Restart, _) => {
                self.ledger.batch_mut().status.recovery.restarts += 1;
                self.give_up(None);
                self.halt(Hold::Restart);
                return "the batch's actors are rebuilt".into();
            }
            (Grant::Wait(_), _) | (_, None) => {
                self.give_up(subject);
                return "it is left for a person".into();
            }
            (Grant::Retry(_), Some(job)) => {
                self.ledger.job_mut(job).recoveries += 1;
                self.ledger.batch_mut().status.recovery.attempts += 1;
                ("it runs again".to_owned(), job)
            }
            (Grant::Repair { repairs, .. }, Some(job)) => {
                let ids: Vec<_> = repairs.into_iter().map(|repair| self.add_repair(repair, now)).collect();
                let done = format!("it runs again after {}", some_of(&ids));
                let record = self.ledger.job_mut(job);
                record.awaits = ids;
                record.may_pass_unchanged = true;
                (done, job)
            }
        };
        let note = format!(
            "{}\n\nDiagnosis: {}",
            self.job(job).latest().evidence,
            head(diagnosis, 4000)
        );
        self.revive(
            job,
            Next::new(Cause::Recovery, note),
            "the manager has it run again",
            now,
        );
        done
    }

    /// Adds a repair job under a free id, and returns that id.
    fn add_repair(&mut self, repair: JobSpec, now: Now) -> JobId {
        self.ledger.batch_mut().status.recovery.repairs += 1;
        let stem = &repair.id.as_str()[..repair.id.as_str().len().min(JobId::MAX_LEN - 16)];
        let is_free = |id: &String| {
            !self
                .ledger
                .jobs()
                .iter()
                .any(|job| job.id.as_str().eq_ignore_ascii_case(id))
        };
        let id = (1..)
            .map(|number| format!("{stem}-repair-{number}"))
            .find(is_free)
            .unwrap_or_default();
        let id = JobId::from(id.as_str());
        self.add_jobs(
            vec![JobSpec {
                id: id.clone(),
                ..repair
            }],
            now,
        );
        id
    }

    /// Records one of the manager's decisions, as an event and in the batch's status.
    fn record_decision(
        &mut self,
        action: &str,
        job: Subject,
        diagnosis: &str,
        outcome: Result<String, String>,
        now: Now,
    ) {
        let review = self.batch().status.recovery.reviews;
        let decision = Decision::new(
            review,
            action,
            job.map(|job| self.job(job).id.clone()),
            diagnosis,
            outcome,
        );
        self.ledger.event(
            Fact::ManagerDecision(decision.clone()),
            job,
            &decision.to_string(),
            now.at,
        );
        let decisions = &mut self.ledger.batch_mut().status.decisions;
        decisions.push(decision);
        decisions.drain(..decisions.len().saturating_sub(MOST_DECISIONS_SHOWN));
    }
}
