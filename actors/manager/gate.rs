//! The gate turns proposals into grants. A worker's output can steer the model, so every reply is taken as hostile.

use std::path::Path;

use super::reply::Entry;
use crate::{
    acceptance::PathPattern,
    model::{
        BatchSetup, BestOf, Contract, FailureKind, JobId, JobKind, JobRecord, JobSpec, Proposal, Recovery,
        RecoverySpend, RepairLine, text::head,
    },
};

/// The most entries in the `lines` of one repair. Each is a prompt with its paths, and becomes a job.
const MOST_LINES: usize = 3;
/// The most paths that one line of a repair may name.
const MOST_PATHS: usize = 32;
const LONGEST_PATH: usize = 512;
const LONGEST_PROMPT: usize = 16 << 10;
/// Why a proposal about a job that is not open to it is rejected.
const NO_SUCH_JOB: &str = "it names no failed job of this review that is still undecided and unchanged";

/// What may still be spent on one job.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct RecoveryLeft {
    pub retries: u32,
    pub repairs: u32,
}

impl RecoveryLeft {
    /// Works out what is left for a job that has failed in this way, and that the manager has retried `recoveries`
    /// times. Nothing is left after a cancellation, a failed prerequisite or a limit. `repairable` is false for a
    /// repair, and for a job that may change nothing.
    pub(crate) fn of(
        failure: FailureKind,
        recoveries: u32,
        repairable: bool,
        budgets: Recovery,
        spent: RecoverySpend,
    ) -> Self {
        use FailureKind::{Aborted, DependencyFailed, LimitExceeded};
        let is_recoverable = !matches!(failure, FailureKind::None | Aborted | DependencyFailed | LimitExceeded);
        let retries = if is_recoverable {
            budgets.max_attempts.saturating_sub(recoveries)
        } else {
            0
        };
        Self {
            retries,
            repairs: if is_recoverable && repairable {
                budgets.max_repairs.saturating_sub(spent.repairs)
            } else {
                0
            },
        }
    }

    /// Whether a retry or a repair is left.
    pub(crate) fn any(self) -> bool {
        self.retries + self.repairs > 0
    }
}

/// Whether the manager may add repairs for this job. It may not for a repair, or for a read-only job.
pub(crate) fn is_repairable(job: &JobSpec) -> bool {
    job.repairs.is_none() && job.acceptance.read_only != Some(true)
}

/// What the store holds about a review's incidents when its proposals arrive.
pub(crate) struct StoredState {
    /// The batch's stored setup. It holds the budgets, so a later edit to the plan's file grants nothing.
    pub setup: BatchSetup,
    pub spent: RecoverySpend,
    /// Whether the review has an undecided incident about the batch itself.
    pub about_the_batch: bool,
    /// The review's jobs.
    pub jobs: Vec<(JobRecord, JobSpec)>,
}

/// An action that the gate allows. It is all that the batch's core ever carries out for the manager.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Grant {
    Retry(JobId),
    Repair {
        job: JobId,
        /// The new jobs, which have no ids of their own yet.
        repairs: Vec<JobSpec>,
    },
    /// Rebuilds the batch's actors from the store.
    Restart,
    /// Leaves a job for a person, or with no job, the incident about the batch.
    Wait(Option<JobId>),
}

/// What the gate made of one proposal.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Ruling {
    /// The proposal's action, or `none` if it could not be read.
    pub action: &'static str,
    /// The job that the proposal names, which may not exist.
    pub job_id: Option<JobId>,
    /// The proposer's account of what went wrong.
    pub diagnosis: String,
    /// The grant, or why there is none.
    pub grant: Result<Grant, String>,
}

/// The facts that a grant depends on and that can change: the gate takes them from the store, and the batch's core from
/// the state that it is about to commit.
pub(crate) struct GrantFacts {
    pub budgets: Recovery,
    pub spent: RecoverySpend,
    /// Whether the review has an undecided incident about the batch itself.
    pub about_the_batch: bool,
    /// What may be spent on the grant's job, if that is an undecided job of the review.
    pub left_for_job: Option<RecoveryLeft>,
}

impl Grant {
    /// The job that the grant is about. With none, it is about the batch.
    pub(crate) fn job(&self) -> Option<&JobId> {
        match self {
            Self::Retry(job) | Self::Repair { job, .. } => Some(job),
            Self::Restart => None,
            Self::Wait(job) => job.as_ref(),
        }
    }

    /// Checks that the grant's incident is still open, and that the budgets cover it.
    pub(crate) fn check(&self, facts: &GrantFacts) -> Result<(), String> {
        let GrantFacts { budgets, spent, .. } = facts;
        if self.job().is_none() {
            if !facts.about_the_batch {
                return Err("this review has no open incident about the batch itself".into());
            }
            if *self == Self::Restart && spent.restarts >= budgets.max_restarts {
                return Err(format!("recovery.maxRestarts ({}) is spent", budgets.max_restarts));
            }
            return Ok(());
        }
        let left = facts.left_for_job.ok_or(NO_SUCH_JOB)?;
        match self {
            Self::Retry(_) if left.retries == 0 => Err(format!(
                "the job's recovery.maxAttempts ({}) is spent",
                budgets.max_attempts
            )),
            Self::Repair { repairs, .. } if repairs.len() > left.repairs as usize => Err(format!(
                "it needs {} repairs, and recovery.maxRepairs ({}) has {} left",
                repairs.len(),
                budgets.max_repairs,
                left.repairs
            )),
            _ => Ok(()),
        }
    }
}

/// Rules on a review's proposals, in the order in which they are to be carried out. Each grant counts against the
/// proposals after it.
pub(crate) fn gate(mut entries: Vec<Entry>, mut state: StoredState) -> Vec<Ruling> {
    // A restart goes last, because it halts the batch, whose core would then refuse the rest.
    entries.sort_by_key(|entry| matches!(entry, Ok(Proposal::Restart { .. })));
    state.jobs.retain(|(record, _)| record.is_under_review());
    let mut rulings = Vec::new();
    for entry in entries {
        let ruling = match entry {
            Ok(proposal) => state.rule_on(&proposal),
            Err((job_id, why)) => Ruling {
                action: "none",
                job_id,
                diagnosis: String::new(),
                grant: Err(why),
            },
        };
        if let Ok(grant) = &ruling.grant {
            state.set_aside(grant);
        }
        rulings.push(ruling);
    }
    rulings
}

impl StoredState {
    fn rule_on(&self, proposal: &Proposal) -> Ruling {
        Ruling {
            action: proposal.action(),
            job_id: proposal.job_id().cloned(),
            diagnosis: proposal.diagnosis().to_owned(),
            grant: self.grant(proposal),
        }
    }

    /// Turns a proposal into a grant, or says why it is rejected.
    fn grant(&self, proposal: &Proposal) -> Result<Grant, String> {
        let grant = match proposal {
            Proposal::Retry { job_id, .. } => Grant::Retry(job_id.clone()),
            Proposal::Repair { job_id, lines, .. } => {
                let (_, original) = self.job(job_id).ok_or(NO_SUCH_JOB)?;
                Grant::Repair {
                    job: job_id.clone(),
                    repairs: repair_jobs(lines, original, &self.setup)?,
                }
            }
            Proposal::Restart { .. } => Grant::Restart,
            Proposal::Wait { job_id, .. } => Grant::Wait(job_id.clone()),
            _ => return Err(format!("the gate does not grant `{}`", proposal.action())),
        };
        let budgets = self.setup.settings.recovery;
        let spent = self.spent;
        let left_for_job = grant.job().and_then(|id| self.job(id)).map(|(record, spec)| {
            RecoveryLeft::of(
                record.failure_kind(),
                record.recoveries,
                is_repairable(spec),
                budgets,
                spent,
            )
        });
        grant.check(&GrantFacts {
            budgets,
            spent,
            about_the_batch: self.about_the_batch,
            left_for_job,
        })?;
        Ok(grant)
    }

    fn job(&self, id: &JobId) -> Option<&(JobRecord, JobSpec)> {
        self.jobs.iter().find(|(record, _)| record.id == *id)
    }

    /// Takes the grant's incident as decided, and its repairs as spent, for the rest of this review.
    fn set_aside(&mut self, grant: &Grant) {
        match grant.job() {
            Some(id) => self.jobs.retain(|(record, _)| record.id != *id),
            None => self.about_the_batch = false,
        }
        if let Grant::Repair { repairs, .. } = grant {
            self.spent.repairs += repairs.len() as u32;
        }
    }
}

/// One job for each distinct line of a repair.
fn repair_jobs(lines: &[RepairLine], original: &JobSpec, setup: &BatchSetup) -> Result<Vec<JobSpec>, String> {
    if !is_repairable(original) {
        return Err("a repair is never repaired, nor is a read-only job".into());
    }
    if !(1..=MOST_LINES).contains(&lines.len()) {
        return Err("a repair has one to three lines".into());
    }
    let mut jobs = Vec::new();
    for (place, line) in lines.iter().enumerate() {
        if !lines[..place].contains(line) {
            jobs.push(repair_job(line, original, setup)?);
        }
    }
    Ok(jobs)
}

/// Makes the job for one line of a repair. Its paths must lie inside the failed job's, and inside the queue's.
fn repair_job(line: &RepairLine, original: &JobSpec, setup: &BatchSetup) -> Result<JobSpec, String> {
    if line.prompt.trim().is_empty()
        || line.prompt.len() > LONGEST_PROMPT
        || !(1..=MOST_PATHS).contains(&line.paths.len())
    {
        return Err(format!(
            "each line needs a prompt of up to {LONGEST_PROMPT} bytes, and 1 to {MOST_PATHS} paths"
        ));
    }

    let whole_folder = ["./".to_owned()];
    let job_paths = original
        .acceptance
        .allowed_write_paths
        .as_deref()
        .unwrap_or(&whole_folder);
    let mut bounds = vec![("the failed job's paths", PathPattern::all(job_paths, &original.cwd))];
    if let Some(queue) = &setup.queue
        && let Some(paths) = &setup.settings.queue.allowed_paths
    {
        bounds.push((
            "queue.allowedPaths",
            PathPattern::all(paths, &queue.root.join(&queue.project)),
        ));
    }

    for written in &line.paths {
        let is_plain = !written.trim().is_empty()
            && written.len() <= LONGEST_PATH
            && !written.contains(char::is_control)
            && Path::new(written.trim()).is_relative();
        if !is_plain {
            return Err("a repair's path must be a short relative path".into());
        }
        let area = PathPattern::new(written, &original.cwd);
        for (name, patterns) in &bounds {
            if !patterns.iter().any(|pattern| pattern.contains(&area)) {
                return Err(format!("`{}` is outside {name}", head(written, 100)));
            }
        }
    }

    let acceptance = Contract {
        allowed_write_paths: Some(line.paths.clone()),
        forbidden_write_paths: original.acceptance.forbidden_write_paths.clone(),
        forbidden_paths: original.acceptance.forbidden_paths.clone(),
        protected_paths: original.acceptance.protected_paths.clone(),
        review: original.acceptance.review.clone(),
        require_changes: setup.queue.is_some().then_some(true),
        ..Contract::default()
    };
    Ok(JobSpec {
        name: format!("repair of {}", original.name),
        prompt: line.prompt.clone(),
        kind: JobKind::Work,
        acceptance,
        after: Vec::new(),
        earlier: Vec::new(),
        metadata: None,
        vars: [].into(),
        best_of: BestOf::default(),
        found_by: None,
        findings: Vec::new(),
        repairs: Some(original.id.clone()),
        ..original.clone()
    })
}
