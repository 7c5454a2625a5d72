//! What is derived from a job's record to be shown: its public status, and the record of its present attempt.

use std::path::PathBuf;

use jiff::Timestamp;

use super::JobRecord;
use crate::{
    Attempt, AttemptId, BatchId, Claim, FailureKind, JobPhase, JobState, JobStatus, Proof, Role, TryPhase, WarningKind,
    Work, text::one_line,
};

impl JobRecord {
    /// The job's public state, which is derived from its phases.
    pub fn state(&self) -> JobState {
        match (&self.phase, self.try_phase()) {
            (JobPhase::Succeeded(_), _) => JobState::Success,
            (JobPhase::Cancelled(_), _) => JobState::Aborted,
            (JobPhase::UnderReview(..) | JobPhase::Failed(_), _) => JobState::Error,
            (_, TryPhase::RunningTries(progress)) => progress.state,
            (_, TryPhase::Parked(_)) => JobState::Parked,
            (_, TryPhase::Quarantined) => JobState::Quarantined,
            _ if self.waiting().is_some() => JobState::Blocked,
            (_, TryPhase::Working(_) | TryPhase::LeftOnHost(_) | TryPhase::Landing { .. }) => JobState::Running,
            _ => JobState::Queued,
        }
    }

    /// What the job's success rests on. There is none unless it has succeeded.
    pub fn proof(&self) -> Option<Proof> {
        let proof = match self.claim {
            None => Proof::Checked,
            Some(Claim::Already) => Proof::Already,
            Some(_) => Proof::Claimed,
        };
        matches!(self.phase, JobPhase::Succeeded(_)).then_some(proof)
    }

    /// The job's public status. It has only the start of the summary, and no `data`: `JobResult::complete` adds those.
    pub fn status(&self) -> JobStatus {
        let latest = self.latest();
        let waiting = self.waiting();
        let question = waiting.map(|(_, question)| question);
        JobStatus {
            id: self.id.clone(),
            name: self.name.clone(),
            cwd: latest.cwd.clone(),
            host: latest.host.clone(),
            model: latest.model.clone(),
            branch: if self.is_delivered { None } else { latest.branch.clone() },
            commit: if self.is_delivered { None } else { self.commit.clone() },
            rejected: self.is_rejected(),
            can_be_applied: self.can_be_applied(),
            status: self.state(),
            proof: self.proof(),
            score: self.score.clone(),
            claimed_because: self.claimed_because(),
            failure_kind: self.failure_kind(),
            reason: self.reason(),
            retryable: self.failure().is_some_and(|failure| failure.retryable),
            summary: self.summary.clone(),
            data: None,
            warnings: self.warnings.iter().map(|warning| warning.text.clone()).collect(),
            concerns: self.concerns.clone(),
            has_changes: latest.has_changed_files || self.commit.is_some(),
            instructions: self
                .instructions
                .iter()
                .map(|instruction| one_line(&instruction.text, 300))
                .collect(),
            attempts: self.attempts + self.attempts_of_tries,
            best_of: self.best_of.0,
            tries: Vec::new(),
            waiting_for: waiting.map(|(what, _)| what),
            question: question.map(|question| question.text.clone()),
            choices: question.map(|question| question.choices.clone()).unwrap_or_default(),
            changed_tests: question.map(|question| question.changed_tests()).unwrap_or_default(),
            usage: self.usage,
            activity: self.activity(),
            slow: self.work().is_some_and(|work| work.slow),
            started_at: self.started_at,
            finished_at: self.finished_at(),
        }
    }

    /// Why the job failed or was cancelled, or why it is being tried again.
    fn reason(&self) -> Option<String> {
        match &self.phase {
            JobPhase::Trying => self.latest().setback.clone(),
            JobPhase::Succeeded(_) => None,
            JobPhase::Cancelled(_) => Some(self.reason_for_cancelling()),
            JobPhase::UnderReview(failure, _) | JobPhase::Failed(failure) => Some(failure.reason.clone()),
        }
    }

    fn reason_for_cancelling(&self) -> String {
        if self.id.is_a_try() {
            "it was no longer needed".into()
        } else if self.is_rejected() {
            match &self.rejected_because {
                Some(why) => format!("the user rejected it: {why}"),
                None => "the user rejected it".into(),
            }
        } else if self.is_not_needed {
            "other work has removed its findings".into()
        } else {
            "the user cancelled it".into()
        }
    }

    fn finished_at(&self) -> Option<Timestamp> {
        match &self.phase {
            JobPhase::Trying => None,
            JobPhase::Succeeded(at) | JobPhase::Cancelled(at) => Some(*at),
            JobPhase::UnderReview(failure, _) | JobPhase::Failed(failure) => Some(failure.at),
        }
    }

    /// What the job is doing now, in one line.
    fn activity(&self) -> Option<String> {
        match self.try_phase() {
            TryPhase::Working(work) => work.activity.clone(),
            TryPhase::RunningTries(progress) => Some(progress.activity.clone()),
            TryPhase::LeftOnHost(_) => Some("left on its host".into()),
            TryPhase::Landing { activity, .. } => Some(activity.clone()),
            _ => None,
        }
    }

    /// Whether the job did not succeed, and has a change that `apply` has not yet put in the user's checkout.
    fn can_be_applied(&self) -> bool {
        let is_applied = self.warnings.iter().any(|warning| warning.kind == WarningKind::Applied);
        self.is_delivered
            && self.latest().has_changed_files
            && matches!(self.state(), JobState::Error | JobState::Aborted)
            && !is_applied
    }

    /// Why the job's success rests only on the model's word, if it does.
    fn claimed_because(&self) -> Option<String> {
        if self.proof() != Some(Proof::Claimed) {
            return None;
        }
        self.claim.as_ref().map(Claim::to_string)
    }
}

impl Attempt {
    /// Makes the record of the job's attempt that is under way.
    #[doc(hidden)]
    pub fn open(batch: &BatchId, job: &JobRecord, work: &Work, attempt_dir: PathBuf) -> Self {
        let role = job.latest().role();
        let latest = job.latest();
        let calls_a_model = !work.model.is_empty() && role != Role::Judge;
        Self {
            attempt_id: AttemptId::new(batch, &job.id, job.attempts),
            number: job.attempts,
            try_number: job.try_number(),
            role,
            model: calls_a_model.then(|| work.model.clone()),
            continues: work
                .continues
                .filter(|number| *number > latest.attempts_before)
                .map(|number| AttemptId::new(batch, &job.id, number)),
            cause: work.cause,
            attempt_dir,
            host: latest.host.clone(),
            started_at: work.started_at,
            finished_at: None,
            status: None,
            failure_kind: FailureKind::None,
            reason: None,
            usage: work.usage,
            laps: Vec::new(),
            stop_reason: None,
            exit: None,
            stderr_tail: String::new(),
            malformed_lines: 0,
            changed_paths: Vec::new(),
            checks: Vec::new(),
            warnings: Vec::new(),
            report: None,
        }
    }
}
