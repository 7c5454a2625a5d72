//! What a proposer is shown.

use serde::Serialize;
use serde_json::{Value, json};

use super::gate::RecoveryLeft;
use crate::model::{
    Attempt, BatchId, Check, FailureCause, FailureKind, JobId, JobPhase, JobRecord, JobSpec, Proposal, group_by_cause,
    text::{head, tail},
};

/// Proposes what to do about failures, in place of the manager's model. Its proposals pass the same gate.
pub trait Proposer: Send + Sync {
    /// Runs on a thread of its own, so it may block. An error counts as a failed review.
    fn propose(&self, review: &Review) -> Result<Vec<Proposal>, String>;
}

/// What a proposer is asked about: the failures that are due for a decision, with bounded evidence and the budgets that
/// remain. Each failed job is an incident, and so is a fault of the batch itself.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Review {
    /// The batch.
    pub batch_id: BatchId,
    /// The review's number in its batch, counting from 1.
    pub number: u32,
    /// The failed jobs, in groups that failed for the same cause.
    pub groups: Vec<Vec<FailedJob>>,
    /// What is wrong with the batch itself, if anything is.
    pub batch_incident: Option<String>,
    /// `queue.allowedPaths`, which repairs must stay inside too.
    pub allowed_paths: Option<Vec<String>>,
    /// How many repair jobs may still be added.
    pub repairs_left: u32,
    /// How many restarts remain.
    pub restarts_left: u32,
}

/// One job of a [`Review`].
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct FailedJob {
    /// The job's id.
    pub job_id: JobId,
    /// The start of its prompt.
    pub prompt: String,
    /// The job's contract.
    pub acceptance: Value,
    /// How it failed.
    pub failure_kind: FailureKind,
    /// Why it failed.
    pub reason: String,
    /// The first three of the checks that failed.
    pub failed_checks: Vec<Check>,
    /// The worker's own last words.
    pub summary: Option<String>,
    /// How many more times it may be retried.
    pub retries_left: u32,
    /// The actions that the gate could accept for it.
    pub actions: Vec<&'static str>,
    /// Why the last proposal for it was rejected.
    pub rejection: Option<String>,
}

impl FailedJob {
    /// Describes a failed job for a review, with its texts cut to a bounded size. `last` is its last attempt.
    pub(crate) fn new(job: &JobRecord, spec: &JobSpec, last: Option<Attempt>, left: RecoveryLeft) -> Self {
        let failed = last
            .into_iter()
            .flat_map(|attempt| attempt.checks)
            .chain(job.latest().failed_checks.iter().cloned())
            .filter(|check| !check.passed)
            .take(3);
        let contract = json!(spec.acceptance);

        let mut actions = Vec::new();
        if left.retries > 0 {
            actions.push("retry");
        }
        if left.repairs > 0 {
            actions.push("repair");
        }
        actions.push("wait");

        Self {
            job_id: spec.id.clone(),
            prompt: head(&spec.prompt, 4000),
            acceptance: if contract.to_string().len() > 8000 {
                head(&contract.to_string(), 8000).into()
            } else {
                contract
            },
            failure_kind: job.failure_kind(),
            reason: job.failure().map(|failure| failure.reason.clone()).unwrap_or_default(),
            failed_checks: failed
                .map(|mut check| {
                    check.output = tail(&check.output, 3000);
                    check
                })
                .collect(),
            summary: job.summary.as_ref().map(|summary| head(summary, 1500)),
            retries_left: left.retries,
            actions,
            rejection: if let JobPhase::UnderReview(_, reviews) = job.phase() {
                reviews.rejection.clone()
            } else {
                None
            },
        }
    }
}

/// Groups the jobs that failed for the same cause.
pub(crate) fn by_cause(jobs: Vec<FailedJob>) -> Vec<Vec<FailedJob>> {
    group_by_cause(jobs, |job| {
        FailureCause::new(&job.job_id, job.failure_kind, &job.reason)
    })
}
