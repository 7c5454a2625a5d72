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

    /// Changes what a job knows of its tries. It does nothing unless the job is running them.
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
        let Some((_, job)) = next else { return false };
        self.start_tries(job, now);
        true
    }

    /// Moves the job to `RunningTries`, and queues its tries.
    fn start_tries(&mut self, job: usize, now: Now) {
        self.join_pilot(job);
        let only_judges = self.job(job).latest().next.cause == Cause::Rejudge;
        self.ledger.try_mut(job).next = Next::new(Cause::First, "");
        self.transition(job, TryPhase::RunningTries(Box::default()));
        for a_try in self.tries(job) {
            if self.job(job).first {
                self.put_first(a_try);
            }
            match PhaseKind::of(self.job(a_try)) {
                PhaseKind::Dormant => self.transition(a_try, TryPhase::Queued),
                _ if only_judges && self.has_failed_work(a_try) => self.rejudge_afresh(a_try, now),
                _ if only_judges => {}
                _ => self.move_job(Move::Retry, a_try, now),
            }
        }
        self.best_of_jobs_to_advance.insert(job);
    }

    /// Sums up the states of a job's tries as the job's own state. It is called after one of them has moved.
    pub(super) fn follow_tries(&mut self, job: usize) {
        self.best_of_jobs_to_advance.insert(job);
        let tries: Vec<_> = self.tries(job).map(|a_try| self.job(a_try)).collect();
        let states = [
            JobState::Running,
            JobState::Queued,
            JobState::Blocked,
            JobState::Quarantined,
            JobState::Parked,
        ];
        // One that has passed is queued only until the others let it land.
        let is_in = |a_try: &JobRecord, state| a_try.state() == state && PhaseKind::of(a_try) != PhaseKind::Passed;
        let state = states
            .into_iter()
            .find(|state| tries.iter().any(|a_try| is_in(a_try, *state)));
        let count = |state| tries.iter().filter(|a_try| a_try.state() == state).count();
        let activity = format!(
            "{} tries: {} running, {} failed",
            tries.len(),
            count(JobState::Running),
            count(JobState::Error)
        );
        let waiting = tries
            .iter()
            .find_map(|a_try| a_try.waiting())
            .map(|(what, question)| (what, question.clone()));
        let otherwise = if count(JobState::Queued) > 0 {
            JobState::Queued
        } else {
            JobState::Running
        };
        self.change_progress(job, |progress| {
            progress.state = state.unwrap_or(otherwise);
            progress.activity = activity;
            progress.waiting = waiting;
        });
    }

    /// Whether the lander has stored an intent for this try, so that its work may be on the branch already.
    fn may_have_landed(&self, a_try: usize) -> bool {
        self.job(a_try)
            .landing()
            .is_some_and(|landing| !landing.intents.is_empty())
    }

    /// Whether a try that has passed is the one to land now.
    pub(super) fn is_the_pick(&self, a_try: usize) -> bool {
        let job = self.owner(a_try);
        let Some(progress) = self.job(job).best_of_progress() else {
            return job == a_try;
        };
        let has_a_try_in = |wanted: &[PhaseKind]| {
            self.tries(job)
                .any(|other| wanted.contains(&PhaseKind::of(self.job(other))))
        };

        let best = self
            .passed_tries(job)
            .min_by(|a_try, other| self.compare_tries(*a_try, *other));
        let busy = [
            PhaseKind::Queued,
            PhaseKind::BackingOff,
            PhaseKind::Working,
            PhaseKind::LeftOnHost,
            PhaseKind::AwaitingProbe,
        ];
        let has_waited = self.facts[job].pick == Pick::First || progress.has_picked || !has_a_try_in(&busy);
        if best != Some(a_try) || has_a_try_in(&[PhaseKind::Landing]) {
            return false;
        }
        self.may_have_landed(a_try) || (has_waited && !has_a_try_in(&[PhaseKind::Succeeded]))
    }

    fn passed_tries(&self, job: usize) -> impl Iterator<Item = usize> {
        self.tries(job)
            .filter(|a_try| PhaseKind::of(self.job(*a_try)) == PhaseKind::Passed)
    }

    /// Orders two tries of one job, the one to go to the lander first.
    fn compare_tries(&self, a_try: usize, other: usize) -> Ordering {
        let rank = self.job(a_try).latest().rank;
        let other_rank = self.job(other).latest().rank;
        let by_the_pick = match self.facts[self.owner(a_try)].pick {
            Pick::First => Ordering::Equal,
            Pick::Smallest => rank.changed_lines.cmp(&other_rank.changed_lines),
            Pick::Review => rank.cmp(&other_rank),
            Pick::Score => self.gain_of(other).total_cmp(&self.gain_of(a_try)),
        };
        self.may_have_landed(other)
            .cmp(&self.may_have_landed(a_try))
            .then(by_the_pick)
    }

    /// By how much the try has improved the score. A try that has yet to be measured could have any gain.
    fn gain_of(&self, a_try: usize) -> f64 {
        match (&self.job(a_try).score, &self.facts[a_try].score) {
            (Some(score), Some(clause)) if clause.better == Better::Higher => score.after - score.before,
            (Some(score), _) => score.before - score.after,
            (None, _) => f64::INFINITY,
        }
    }

    /// Whether the lander is to measure this try and give it back, so that it can be compared with the others.
    pub(in crate::batch) fn is_to_be_measured_first(&self, a_try: usize) -> bool {
        let job = self.owner(a_try);
        let is_unmeasured = self.facts[a_try].score.is_some() && self.job(a_try).score.is_none();
        let has_a_rival = job != a_try && self.passed_tries(job).any(|other| other != a_try);
        self.facts[job].pick == Pick::Score && is_unmeasured && has_a_rival && !self.may_have_landed(a_try)
    }

    /// Notes that a try has gone to the lander, so that the next in rank need not wait for those still at work.
    pub(super) fn note_the_pick(&mut self, a_try: usize) {
        self.change_progress(self.owner(a_try), |progress| progress.has_picked = true);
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
            let has_succeeded = |a_try: &usize| PhaseKind::of(self.job(*a_try)) == PhaseKind::Succeeded;
            let winner = self
                .tries(job)
                .filter(has_succeeded)
                .min_by_key(|a_try| self.job(*a_try).commit.is_none());
            if winner.is_some() || is_cancelled {
                for a_try in self.tries(job) {
                    // A try with an intent is not stopped, since only the lander can find out whether it has landed.
                    if !self.may_have_landed(a_try) {
                        self.stop(a_try, now);
                    }
                }
            }
            if self.tries(job).all(|a_try| PhaseKind::of(self.job(a_try)).is_settled()) {
                self.conclude_tries(job, winner, is_cancelled, now);
            }
        }
    }

    /// Ends a job whose tries have all ended. It takes the winner's result, or else the most telling failure.
    fn conclude_tries(&mut self, job: usize, winner: Option<usize>, is_cancelled: bool, now: Now) {
        let failed = self
            .tries(job)
            .filter(|a_try| self.job(*a_try).failure().is_some() && !is_cancelled);
        // A failure of the work tells the user more than a failure of the provider.
        let failed = failed.min_by_key(|a_try| {
            let kind = self.job(*a_try).failure_kind();
            (kind != FailureKind::AcceptanceFailed, !kind.is_caused_by_the_work())
        });
        let Some(a_try) = winner.or(failed) else {
            return self.abort(job, now);
        };
        let shown_try = self.job(a_try).clone();
        self.ledger.job_mut(job).take_over_from(&shown_try);
        self.ledger.copy_result(a_try, job);
        match shown_try.failure().cloned() {
            None => self.succeed(job, now),
            Some(mut failure) => {
                failure.reason = format!(
                    "none of its {} tries passed; {}: {}",
                    self.tries(job).len(),
                    shown_try.id,
                    failure.reason
                );
                self.escalate_or_fail(job, failure, now);
            }
        }
    }
}
