//! The one function that moves a job, and the moves that many decisions share.

use std::collections::HashSet;

use super::{facts::JobFacts, phase_kind::PhaseKind, schedule::FailedPrerequisite, state::Core};
use crate::{
    model::{
        Fact, Failure, FailureKind, JobId, JobPhase, JobRecord, JobSpec, Next, Now, Transition, TryPhase, WatchState,
        Work,
    },
    plan::{model_of, with_prompt},
};

impl Core {
    /// Changes the job's phase, or the data in it. The ledger, the batch's counts and the schedule follow.
    pub(super) fn transition(&mut self, job: usize, to: impl Into<Transition>) {
        let from = PhaseKind::of(self.job(job));
        self.ledger.enter(job, to.into());
        let record = &self.ledger.jobs()[job];
        let to = PhaseKind::of(record);
        debug_assert!(
            from == to || from.successors().contains(&to),
            "{} went from {from:?} to {to:?}",
            record.id
        );
        self.schedule.moved(job, record);
        if self.owner(job) != job {
            self.follow_tries(self.owner(job));
        }
    }

    /// Changes the data of the job's attempt. It does nothing unless an attempt is under way.
    pub(super) fn change_work(&mut self, job: usize, change: impl FnOnce(&mut Work)) {
        let mut phase = self.job(job).try_phase().clone();
        if let TryPhase::Working(work) | TryPhase::LeftOnHost(work) = &mut phase {
            change(work);
            self.transition(job, phase);
        }
    }

    /// Queues the job for the attempt that `next` describes. `why` is the message of the event.
    pub(super) fn requeue(&mut self, job: usize, next: Next, why: &str, now: Now) {
        self.ledger.try_mut(job).next = next;
        self.transition(job, TryPhase::Queued);
        self.ledger.event(Fact::JobQueued {}, Some(job), why, now.at);
    }

    /// Queues a job that had ended or was set aside, and clears what was wrong with it.
    pub(super) fn revive(&mut self, job: usize, next: Next, why: &str, now: Now) {
        self.ledger.job_mut(job).is_not_needed = false;
        if self.job(job).is_rejected() {
            self.release_saved_worktree(job);
            self.ledger.job_mut(job).begin_try_after_rejection(next.clone());
        }
        let latest = self.ledger.try_mut(job);
        latest.setback = None;
        latest.evidence = String::new();
        self.requeue(job, next, why, now);
    }

    /// Queues the jobs that failed only for a prerequisite that now runs again.
    pub(super) fn revive_dependents(&mut self, now: Now) {
        for job in self.schedule.revivable(self.ledger.jobs()) {
            self.revive(
                job,
                self.job(job).latest().next.clone(),
                "its prerequisites run again",
                now,
            );
        }
    }

    /// Moves a job to one of its ends or to the manager's review, gives up its tree, and adds the event.
    pub(super) fn end(&mut self, job: usize, phase: JobPhase, now: Now) {
        self.transition(job, phase);
        // A job that failed for a prerequisite keeps its note. It still has to be told its answer, or what its checks
        // said, if it runs after all.
        if self.job(job).failure_kind() != FailureKind::DependencyFailed {
            self.ledger.try_mut(job).next.note.clear();
        }
        if self.job(job).proof().is_some() {
            let record = self.ledger.job_mut(job);
            if let Some(question) = record.unanswered.take() {
                let warning = format!("it had asked, and no one answered: {question}");
                record.warnings.push(warning.into());
            }
        }
        self.hand_worktree_on(job);
        let status = self.job(job).status();
        let message = status.reason.or(status.summary).unwrap_or_default();
        let fact = if self.owner(job) == job {
            Fact::JobFinished {
                failure_kind: status.failure_kind,
                proof: status.proof,
                estimate: self.batch().status.estimate,
            }
        } else {
            Fact::TryFinished {
                verdict: status.status,
                failure_kind: status.failure_kind,
            }
        };
        self.ledger.event(fact, Some(job), &message, now.at);
    }

    /// Ends a job as a success. The rows that it has found are added as jobs in the same commit.
    pub(super) fn succeed(&mut self, job: usize, now: Now) {
        if self.owner(job) == job {
            // Another of its tries may have been answered while this work was landing.
            if self.requeue_for_instructions(job, self.job(job).instructions_heard, now) {
                return;
            }
            self.add_found_rows(job, now);
        }
        self.end(job, JobPhase::Succeeded(now.at), now);
    }

    /// Adds a job for each row that the job at the position `finder` has reported.
    fn add_found_rows(&mut self, finder: usize, now: Now) {
        let setup = self.setup();
        let (Some(found), Some(templates)) = (self.ledger.job_mut(finder).found.take(), &setup.rows) else {
            return;
        };
        let offered = found.len();
        let rows = found.into_iter().filter_map(|row| with_prompt(templates, row).ok());
        let lost = offered - self.add_new_jobs(rows.collect(), now).len();
        let record = self.ledger.job_mut(finder);
        record.has_added_rows = true;
        if lost > 0 {
            let warning = format!(
                "{lost} of its rows were left out, since their ids were taken or the plan was amended meanwhile"
            );
            record.warnings.push(warning.into());
        }
    }

    /// Ends the job as cancelled, at once. `stop` is for a job that may have something under way.
    pub(super) fn abort(&mut self, job: usize, now: Now) {
        self.end(job, JobPhase::Cancelled(now.at), now);
    }

    /// Fails the jobs that have a prerequisite which did not succeed. It is a loop and not a recursion, since a chain
    /// can be as long as the plan.
    pub(super) fn fail_jobs_behind_failures(&mut self, now: Now) {
        while let Some((job, by)) = self.schedule.take_job_behind_a_failure() {
            let why = match by {
                FailedPrerequisite::Job(other) => format!("`{}` did not succeed", self.job(other).id),
                FailedPrerequisite::Watch(id, WatchState::Failed) => format!("the watch `{id}` failed"),
                FailedPrerequisite::Watch(id, _) => format!("the watch `{id}` was closed"),
            };
            let what = if self.job(job).started_at.is_none() {
                "never started"
            } else {
                "did not run again"
            };
            let reason = format!("it {what}, because {why}");
            let failure = Failure {
                kind: FailureKind::DependencyFailed,
                reason,
                retryable: false,
                at: now.at,
            };
            self.end(job, JobPhase::Failed(failure), now);
        }
    }

    /// Adds the jobs whose ids are free, and returns those ids. Two clients may each have found the same id free.
    pub(super) fn add_new_jobs(&mut self, mut jobs: Vec<JobSpec>, now: Now) -> Vec<JobId> {
        let taken: HashSet<_> = self
            .ledger
            .jobs()
            .iter()
            .map(|job| job.id.as_str().to_ascii_lowercase())
            .collect();
        jobs.retain(|job| !taken.contains(&job.id.as_str().to_ascii_lowercase()));
        let ids = jobs.iter().map(|job| job.id.clone()).collect();
        self.add_jobs(jobs, now);
        ids
    }

    /// Moves the job ahead of the others in its ready queue.
    pub(super) fn put_first(&mut self, job: usize) {
        self.ledger.job_mut(job).first = true;
        self.schedule.put_first(job);
    }

    pub(super) fn add_jobs(&mut self, jobs: Vec<JobSpec>, now: Now) {
        for job in jobs.into_iter().flat_map(JobSpec::with_tries) {
            self.facts.push(JobFacts::of(&job, &self.setup));
            let model = model_of(&job, &self.setup).unwrap_or_default();
            self.ledger.add_job(job, model, now.at);
        }
        self.set_ceiling(self.batch().ceiling);
        self.schedule.extend(&self.ledger, &self.facts, &self.setup);
    }

    /// Sets how many jobs may run at once.
    pub(super) fn set_ceiling(&mut self, ceiling: Option<usize>) {
        let jobs = JobRecord::most_at_once(self.ledger.jobs());
        self.ledger
            .batch_mut()
            .set_ceiling(ceiling, jobs, self.setup.settings.max_workers);
    }
}
