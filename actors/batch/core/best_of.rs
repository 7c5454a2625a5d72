//! Runs a best-of job, which makes several tries and lands one of them.
//!
//! Each try has a record of its own, just after its job's, and goes through a job's phases. The job follows them, lets
//! one at a time land, and takes its result from the one that did.

use std::cmp::Ordering;

use super::{phase_kind::PhaseKind, state::Core};
use crate::model::{BestOfProgress, Better, Cause, FailureKind, JobRecord, JobState, Move, Next, Now, Pick, TryPhase};

impl Core {
    /// The positions of the job's tries. An ordinary job has none.
    pub(super) fn tries(&self, job: usize) -> std::vec::IntoIter<usize> {
        // The list is a copy, so that the caller can change the tries as it goes through them.
        Vec::from(self.ledger.try_links().tries(job)).into_iter()
    }

    /// The job that a try belongs to. A job belongs to itself.
    pub(in crate::batch) fn owner(&self, job: usize) -> usize {
        self.ledger.try_links().owner(job)
    }

    /// Whether this is a try whose job has ended, or goes on without its tries.
    pub(super) fn is_retired(&self, job: usize) -> bool {
        self.owner(job) != job && self.job(self.owner(job)).best_of_progress().is_none()
    }

    fn change_progress(&mut self, job: usize, change: impl FnOnce(&mut BestOfProgress)) {
        let Some(mut progress) = self.job(job).best_of_progress().cloned() else {
            return;
        };
        change(&mut progress);
        if self.job(job).best_of_progress() != Some(&progress) {
            self.transition(job, TryPhase::RunningTries(Box::new(progress)));
        }
    }

    /// Whether the job is to leave its work to its tries. A best-of job does, unless it escalates, is retried by the
    /// manager or is run again on top of its work: then it makes one try itself.
    fn should_start_tries(&self, job: usize) -> bool {
        let record = self.job(job);
        let is_alone = record.attempts > 0 || record.tries().len() > 1 || record.has_won;
        record.best_of.tries() > 0
            && !is_alone
            && !matches!(record.latest().next.cause, Cause::Recovery | Cause::Revision)
    }

    /// Starts the tries of a best-of job that is next in its lane. Returns whether there was such a job.
    pub(super) fn start_next_best_of_job(&mut self, now: Now) -> bool {
        let next = self
            .schedule
            .heads()
            .find(|(lane, job)| self.should_start_tries(*job) && self.lanes().contains(lane));
        next.map(|(_, job)| job)
            .inspect(|job| self.start_tries(*job, now))
            .is_some()
    }

    /// Moves the job to `RunningTries`, and queues its tries.
    fn start_tries(&mut self, job: usize, now: Now) {
        self.join_pilot(job);
        let only_judges = self.job(job).latest().next.cause == Cause::Rejudge;
        self.ledger.try_mut(job).next = Next::new(Cause::First, "");
        self.transition(job, TryPhase::RunningTries(Box::default()));
        for one in self.tries(job) {
            if self.job(job).first {
                self.put_first(one);
            }
            match PhaseKind::of(self.job(one)) {
                PhaseKind::Dormant => self.transition(one, TryPhase::Queued),
                _ if only_judges && self.has_failed_work(one) => self.rejudge_afresh(one, now),
                _ if only_judges => {}
                _ => self.move_job(Move::Retry, one, now),
            }
        }
        self.best_of_jobs_to_advance.insert(job);
    }

    /// Sums up the states of a job's tries as the job's own state. It is called after one of them has moved.
    pub(super) fn follow_tries(&mut self, job: usize) {
        self.best_of_jobs_to_advance.insert(job);
        let tries: Vec<_> = self.tries(job).map(|one| self.job(one)).collect();
        let states = [
            JobState::Running,
            JobState::Queued,
            JobState::Blocked,
            JobState::Quarantined,
            JobState::Parked,
        ];
        // One that has passed is queued only until the others let it land.
        let is_in = |one: &JobRecord, state| one.state() == state && PhaseKind::of(one) != PhaseKind::Passed;
        let state = states
            .into_iter()
            .find(|state| tries.iter().any(|one| is_in(one, *state)));
        let count = |state| tries.iter().filter(|one| one.state() == state).count();
        let activity = format!(
            "{} tries: {} running, {} failed",
            tries.len(),
            count(JobState::Running),
            count(JobState::Error)
        );
        let waiting = tries
            .iter()
            .find_map(|one| one.waiting())
            .map(|(what, question)| (what, question.clone()));
        let otherwise = if count(JobState::Queued) > 0 {
            JobState::Queued
        } else {
            JobState::Running
        };
        self.change_progress(job, |progress| {
            (progress.state, progress.activity, progress.waiting) = (state.unwrap_or(otherwise), activity, waiting)
        });
    }

    /// Whether the lander has stored an intent for this try, so that its work may be on the branch already.
    fn may_have_landed(&self, one: usize) -> bool {
        self.job(one)
            .landing()
            .is_some_and(|landing| !landing.intents.is_empty())
    }

    /// Whether a try that has passed is the one to land now.
    pub(super) fn is_the_pick(&self, one: usize) -> bool {
        let job = self.owner(one);
        let Some(progress) = self.job(job).best_of_progress() else {
            return job == one;
        };
        let any = |wanted: &[PhaseKind]| {
            self.tries(job)
                .any(|other| wanted.contains(&PhaseKind::of(self.job(other))))
        };

        let best = self
            .passed_tries(job)
            .min_by(|one, other| self.compare_tries(*one, *other));
        let busy = [
            PhaseKind::Queued,
            PhaseKind::BackingOff,
            PhaseKind::Working,
            PhaseKind::LeftOnHost,
            PhaseKind::AwaitingProbe,
        ];
        let has_waited = self.facts[job].pick == Pick::First || progress.has_picked || !any(&busy);
        best == Some(one)
            && !any(&[PhaseKind::Landing])
            && (self.may_have_landed(one) || has_waited && !any(&[PhaseKind::Succeeded]))
    }

    fn passed_tries(&self, job: usize) -> impl Iterator<Item = usize> {
        self.tries(job)
            .filter(|one| PhaseKind::of(self.job(*one)) == PhaseKind::Passed)
    }

    /// Orders two tries of one job, the one to go to the lander first.
    fn compare_tries(&self, one: usize, other: usize) -> Ordering {
        let [rank, other_rank] = [one, other].map(|it| self.job(it).latest().rank);
        let by_the_pick = match self.facts[self.owner(one)].pick {
            Pick::First => Ordering::Equal,
            Pick::Smallest => rank.changed_lines.cmp(&other_rank.changed_lines),
            Pick::Review => rank.cmp(&other_rank),
            Pick::Score => self.gain_of(other).total_cmp(&self.gain_of(one)),
        };
        self.may_have_landed(other)
            .cmp(&self.may_have_landed(one))
            .then(by_the_pick)
    }

    /// By how much the try has improved the score. A try that has yet to be measured could have any gain.
    fn gain_of(&self, one: usize) -> f64 {
        match (&self.job(one).score, &self.facts[one].score) {
            (Some(score), Some(clause)) if clause.better == Better::Higher => score.after - score.before,
            (Some(score), _) => score.before - score.after,
            (None, _) => f64::INFINITY,
        }
    }

    /// Whether the lander is to measure this try and give it back, so that it can be compared with the others.
    pub(in crate::batch) fn is_to_be_measured_first(&self, one: usize) -> bool {
        let job = self.owner(one);
        let is_unmeasured = self.facts[one].score.is_some() && self.job(one).score.is_none();
        let has_a_rival = job != one && self.passed_tries(job).any(|other| other != one);
        self.facts[job].pick == Pick::Score && is_unmeasured && has_a_rival && !self.may_have_landed(one)
    }

    pub(super) fn note_the_pick(&mut self, one: usize) {
        self.change_progress(self.owner(one), |progress| progress.has_picked = true);
    }

    pub(super) fn cancel_best_of_job(&mut self, job: usize) {
        self.change_progress(job, |progress| progress.cancelled = true);
        self.best_of_jobs_to_advance.insert(job);
    }

    /// Looks at each job whose tries have moved. It stops the other tries once one has won, and ends the job once all
    /// have ended.
    pub(super) fn advance_best_of_jobs(&mut self, now: Now) {
        while let Some(job) = self.best_of_jobs_to_advance.pop_first() {
            let Some(is_cancelled) = self.job(job).best_of_progress().map(|progress| progress.cancelled) else {
                continue;
            };
            let has_succeeded = |one: &usize| PhaseKind::of(self.job(*one)) == PhaseKind::Succeeded;
            let winner = self
                .tries(job)
                .filter(has_succeeded)
                .min_by_key(|one| self.job(*one).commit.is_none());
            for one in self.tries(job).filter(|_| winner.is_some() || is_cancelled) {
                // A try with an intent is not stopped, since only the lander can find out whether it has landed.
                if !self.may_have_landed(one) {
                    self.stop(one, now);
                }
            }
            if self.tries(job).all(|one| PhaseKind::of(self.job(one)).is_settled()) {
                self.conclude_tries(job, winner, is_cancelled, now);
            }
        }
    }

    /// Ends a job whose tries have all ended. It takes the winner's result, or else the most telling failure.
    fn conclude_tries(&mut self, job: usize, winner: Option<usize>, is_cancelled: bool, now: Now) {
        let failed = self
            .tries(job)
            .filter(|one| self.job(*one).failure().is_some() && !is_cancelled);
        // A failure of the work tells the user more than a failure of the provider.
        let failed = failed.min_by_key(|one| {
            let kind = self.job(*one).failure_kind();
            (kind != FailureKind::AcceptanceFailed, !kind.is_caused_by_the_work())
        });
        let Some(one) = winner.or(failed) else {
            return self.abort(job, now);
        };
        let its = self.job(one).clone();
        self.ledger.job_mut(job).take_over_from(&its);
        self.ledger.copy_result(one, job);
        match its.failure().cloned() {
            None => self.succeed(job, now),
            Some(mut failure) => {
                failure.reason = format!(
                    "none of its {} tries passed; {}: {}",
                    self.tries(job).len(),
                    its.id,
                    failure.reason
                );
                self.escalate_or_fail(job, failure, now);
            }
        }
    }
}
