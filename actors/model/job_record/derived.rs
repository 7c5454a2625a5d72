//! What is derived from a job's record to be shown: its public status, and the record of its present attempt.

use std::path::PathBuf;

use jiff::Timestamp;

use super::JobRecord;
use crate::{Attempt, AttemptId, BatchId, Claim, FailureKind, JobPhase, JobState, JobStatus, Proof, Role, TryPhase, WarningKind, Work, text::one_line};

impl JobRecord {
    /// The job's public state, which is derived from its phases.
    pub fn state(&self) -> JobState {
        match (&self.phase, self.try_phase()) {
            (JobPhase::Succeeded(_), _) => JobState::Success,
            (JobPhase::Cancelled(_), _) => JobState::Aborted,
            (JobPhase::UnderReview(..) | JobPhase::Failed(_), _) => JobState::Error,
            (_, TryPhase::RunningTries(race)) => race.state,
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
        let (reason, finished_at) = match &self.phase {
            JobPhase::Trying => (latest.setback.clone(), None),
            JobPhase::Succeeded(at) => (None, Some(*at)),
            JobPhase::Cancelled(at) if self.id.is_a_try() => (Some("it was no longer needed".into()), Some(*at)),
            JobPhase::Cancelled(at) if self.is_rejected() => match &self.rejected_because {
                Some(why) => (Some(format!("the user rejected it: {why}")), Some(*at)),
                None => (Some("the user rejected it".into()), Some(*at)),
            },
            JobPhase::Cancelled(at) if self.is_not_needed => {
                (Some("other work has removed its findings".into()), Some(*at))
            }
            JobPhase::Cancelled(at) => (Some("the user cancelled it".into()), Some(*at)),
            JobPhase::UnderReview(failure, _) | JobPhase::Failed(failure) => {
                (Some(failure.reason.clone()), Some(failure.at))
            }
        };
        let activity = match &latest.phase {
            TryPhase::Working(work) => work.activity.clone(),
            TryPhase::RunningTries(race) => Some(race.activity.clone()),
            TryPhase::LeftOnHost(_) => Some("left on its host".into()),
            TryPhase::Landing { activity, .. } => Some(activity.clone()),
            _ => None,
        };
        JobStatus {
            id: self.id.clone(),
            name: self.name.clone(),
            cwd: latest.cwd.clone(),
            host: latest.host.clone(),
            model: latest.model.clone(),
            branch: if self.is_delivered { None } else { latest.branch.clone() },
            commit: if self.is_delivered { None } else { self.commit.clone() },
            rejected: self.is_rejected(),
            can_be_applied: self.is_delivered
                && latest.has_changed_files
                && matches!(self.state(), JobState::Error | JobState::Aborted)
                && !self
                    .warnings
                    .iter()
                    .any(|warning| warning.kind == super::WarningKind::Applied),
            status: self.state(),
            proof: self.proof(),
            score: self.score.clone(),
            claimed_because: self
                .claim
                .as_ref()
                .filter(|_| self.proof() == Some(Proof::Claimed))
                .map(Claim::to_string),
            failure_kind: self.failure_kind(),
            reason,
            retryable: self.failure().is_some_and(|failure| failure.retryable),
            summary: self.summary.clone(),
            data: None,
            warnings: self.warnings.iter().map(|warning| warning.text.clone()).collect(),
            concerns: self.concerns.clone(),
            has_changes: latest.has_changed_files || self.commit.is_some(),
            instructions: self
                .instructions
                .iter()
                .map(|it| super::text::one_line(&it.text, 300))
                .collect(),
            attempts: self.attempts + self.attempts_of_tries,
            best_of: self.best_of.0,
            tries: Vec::new(),
            waiting_for: waiting.map(|(what, _)| what),
            question: waiting.map(|(_, question)| question.text.clone()),
            choices: waiting
                .map(|(_, question)| question.choices.clone())
                .unwrap_or_default(),
            changed_tests: waiting
                .map(|(_, question)| question.changed_tests())
                .unwrap_or_default(),
            usage: self.usage,
            activity,
            slow: self.work().is_some_and(|work| work.slow),
            started_at: self.started_at,
            finished_at,
        }
    }
}

impl Attempt {
    /// Makes the record of the job's attempt that is under way.
    #[doc(hidden)]
    pub fn open(batch: &BatchId, job: &JobRecord, work: &Work, attempt_dir: PathBuf) -> Self {
        let role = job.latest().role();
        let latest = job.latest();
        Self {
            attempt_id: AttemptId::new(batch, &job.id, job.attempts),
            number: job.attempts,
            try_number: job.try_number(),
            role,
            model: Some(work.model.clone()).filter(|model| !model.is_empty() && role != Role::Judge),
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
