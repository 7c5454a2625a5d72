//! A goal's rounds: when its findings are listed, which jobs are dropped, and what is given up.

use std::collections::HashMap;

use super::{phase_kind::PhaseKind, state::Core};
use crate::{
    landing::{Listed, Tally},
    model::{
        BatchState, Fact, FailureKind, JobId, Now, Operation, OperationKind, Score,
        text::{count_of, one_line},
    },
};

/// The status is written at every commit, so it lists only so many of the findings that are left.
const MOST_LEFT_LISTED: usize = 100;

impl Core {
    /// Notes that a goal's findings need listing again. It is called whenever the branch has moved.
    pub(super) fn note_progress_towards_the_goal(&mut self) {
        if self.setup.findings.is_some() {
            let rounds = &mut self.ledger.batch_mut().rounds;
            rounds.needs_listing = true;
            rounds.has_landed_work = true;
        }
    }

    pub(super) fn list_findings_if_due(&mut self) {
        if self.batch().rounds.needs_listing && self.batch().operations.is_empty() && self.are_all_jobs_settled() {
            self.ledger
                .batch_mut()
                .operations
                .push(Operation::new(OperationKind::ListFindings));
        }
    }

    /// The number of the round that the next listing begins, unless the rounds are over.
    pub(in crate::batch) fn next_round(&self) -> Option<u32> {
        let rounds = self.batch().rounds;
        let may_get_further = rounds.begun == 0 || rounds.has_landed_work;
        let last = self.batch().status.findings.as_ref()?.round;
        (may_get_further && rounds.begun < self.setup.findings.as_ref()?.rounds).then_some(last + 1)
    }

    /// The digests of the findings whose job has failed, or was cancelled or rejected by the user, each with how many
    /// times that has happened.
    pub(in crate::batch) fn findings_given_up(&self) -> HashMap<u64, usize> {
        let mut times = HashMap::new();
        for job in self.jobs_that_fell_short() {
            // Trouble with a provider or a launch says nothing about a finding.
            let kind = self.job(job).failure_kind();
            if !kind.is_transient_provider_failure() && kind != FailureKind::LaunchError {
                for digest in &self.facts[job].findings {
                    *times.entry(*digest).or_default() += 1;
                }
            }
        }
        times
    }

    /// The jobs that have failed or were cancelled, apart from those whose findings had gone anyway.
    fn jobs_that_fell_short(&self) -> impl Iterator<Item = usize> {
        let ended = self
            .schedule
            .jobs(PhaseKind::Failed)
            .chain(self.schedule.jobs(PhaseKind::Cancelled));
        ended.filter(|job| self.owner(*job) == *job && !self.job(*job).is_not_needed)
    }

    /// Lets no further round begin, since the user has cancelled the batch.
    pub(super) fn end_the_rounds(&mut self) {
        if let Some(goal) = &self.setup.findings {
            self.ledger.batch_mut().rounds.begun = goal.rounds;
        }
    }

    /// The position of a job that fell short, by the digest of each of its findings.
    fn jobs_by_finding_given_up(&self) -> HashMap<u64, usize> {
        let mut jobs = HashMap::new();
        for job in self.jobs_that_fell_short() {
            jobs.extend(self.facts[job].findings.iter().map(|digest| (*digest, job)));
        }
        jobs
    }

    /// Records the findings that are left, and begins the next round with the listed jobs.
    pub(super) fn on_findings_listed(&mut self, Listed { jobs, left }: Listed, now: Now) {
        let given_up = self.jobs_by_finding_given_up();
        let mut lines = Vec::new();
        for fault in left.iter().take(MOST_LEFT_LISTED) {
            let why = match given_up.get(&fault.digest()).map(|job| self.job(*job).status()) {
                Some(job) => format!("{}: {}", job.id, one_line(&job.reason.unwrap_or_default(), 200)),
                None => "the rounds are over".into(),
            };
            lines.push(format!("{} ({why})", one_line(&fault.to_string(), 300)));
        }
        if left.len() > MOST_LEFT_LISTED {
            lines.push(format!(
                "and {} more, which the command lists on the branch",
                left.len() - MOST_LEFT_LISTED
            ));
        }
        let round = if jobs.is_empty() { None } else { self.next_round() };
        let batch = self.ledger.batch_mut();
        batch.rounds.needs_listing = round.is_some();
        batch.rounds.has_landed_work = false;
        batch.rounds.begun += u32::from(round.is_some());
        if let Some(count) = &mut batch.status.findings {
            count.left = lines;
            count.round = round.unwrap_or(count.round);
        }
        if let Some(round) = round {
            self.announce_progress(&format!("round {round} has {}", count_of(jobs.len(), "job")), now);
            self.add_new_jobs(jobs, now);
        }
    }

    /// Ends a goal's rounds with a failure, since the findings could not be listed.
    pub(super) fn on_listing_failed(&mut self, why: &str) {
        let batch = self.ledger.batch_mut();
        batch.rounds.needs_listing = false;
        batch.needs_last_check = false;
        batch.last_check_failure = Some(format!("its findings cannot be listed: {why}"));
    }

    /// Takes the count on the tip, and drops the jobs whose findings have gone before they started.
    pub(super) fn on_findings(&mut self, tally: &Tally, now: Now) {
        let Some(count) = &mut self.ledger.batch_mut().status.findings else {
            return;
        };
        let last = count.after;
        count.update(&tally.by_rule);
        if count.after != last {
            self.announce_progress("", now);
        }
        for job in self.schedule.jobs(PhaseKind::Queued).collect::<Vec<_>>() {
            let own = &self.facts[job].findings;
            let has_work = own.is_empty() || own.iter().any(|digest| tally.digests.contains(digest));
            let record = self.job(job);
            let was_asked_for_more = record.commit.is_some() || !record.instructions.is_empty();
            if !has_work && self.owner(job) == job && !was_asked_for_more {
                self.drop_as_not_needed(job, now);
            }
        }
    }

    /// Cancels a job whose findings have gone. If it is a try, its whole job is cancelled.
    pub(super) fn drop_as_not_needed(&mut self, job: usize, now: Now) {
        let owner = self.owner(job);
        self.ledger.job_mut(owner).is_not_needed = true;
        if owner != job {
            self.cancel_best_of_job(owner);
        }
        self.abort(job, now);
    }

    /// Records a job's score. The first one also gives the batch the score that it starts from.
    pub(super) fn on_score(&mut self, id: &JobId, score: Score) {
        let Some(job) = self.ledger.position(id) else { return };
        let mut unchanged = score.clone();
        unchanged.after = score.before;
        self.ledger.batch_mut().status.score.get_or_insert(unchanged);
        self.ledger.job_mut(job).score = Some(score);
    }

    /// Makes the score of a job that has just landed the batch's own, if they are of one command.
    pub(super) fn take_the_score_of(&mut self, job: usize, now: Now) {
        if let Some(own) = self.job(job).score.clone()
            && let Some(score) = &mut self.ledger.batch_mut().status.score
            && score.command == own.command
        {
            score.after = own.after;
            self.announce_progress("", now);
        }
    }

    /// Takes the score of a new tip. One that can no longer be measured is not shown, since its last figure is of
    /// another tip.
    pub(super) fn on_score_of_the_tip(&mut self, measured: Option<f64>, now: Now) {
        match (&mut self.ledger.batch_mut().status.score, measured) {
            (Some(score), Some(measured)) => score.after = measured,
            (score, _) => *score = None,
        }
        self.announce_progress("", now);
    }

    /// Adds an event that says how near the goal is. Its message ends with `news`, unless that is empty.
    fn announce_progress(&mut self, news: &str, now: Now) {
        let status = &self.batch().status;
        let fact = Fact::GoalProgress {
            findings: status.findings.as_ref().map(|count| count.after),
            score: status.score.as_ref().map(|score| score.after),
        };
        let mut parts = Vec::from_iter(status.goal_note());
        if !news.is_empty() {
            parts.push(news.to_owned());
        }
        self.ledger.event(fact, None, &parts.join("; "), now.at);
    }

    /// How a batch with a goal ends. What counts is what is left, and not how its jobs have fared.
    pub(super) fn state_by_the_goal(&self) -> Option<BatchState> {
        let count = self.batch().status.findings.as_ref()?;
        Some(if count.after == 0 {
            BatchState::Success
        } else {
            BatchState::Error
        })
    }
}
