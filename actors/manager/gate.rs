//! Decides whether a proposal may happen. A worker's output can steer the model, so every reply is taken as hostile.

use std::path::Path;

use crate::{
    acceptance::PathPattern,
    model::{
        BatchSetup, BestOf, Contract, FailureKind, JobId, JobKind, JobRecord, JobSpec, Proposal, Recovery,
        RecoverySpend, RepairLine, text::head,
    },
};

const MOST_LINES: usize = 3;
const MOST_PATHS: usize = 32;
const LONGEST_PATH: usize = 512;
const LONGEST_PROMPT: usize = 16 << 10;

/// What may still be spent on one job.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct RecoveryLeft {
    pub retries: u32,
    pub repairs: u32,
}

impl RecoveryLeft {
    /// `repairable` is false for a repair, and for a job that may change nothing.
    pub(crate) fn of(
        failure: FailureKind,
        recoveries: u32,
        repairable: bool,
        budgets: Recovery,
        spent: RecoverySpend,
    ) -> Self {
        use FailureKind::{Aborted, DependencyFailed, LimitExceeded};
        let is_ours = !matches!(failure, FailureKind::None | Aborted | DependencyFailed | LimitExceeded);
        let retries = if is_ours { budgets.max_attempts.saturating_sub(recoveries) } else { 0 };
        Self {
            retries,
            repairs: if is_ours && repairable { budgets.max_repairs.saturating_sub(spent.repairs) } else { 0 },
        }
    }

    pub(crate) fn any(self) -> bool {
        self.retries + self.repairs > 0
    }
}

pub(crate) fn is_repairable(job: &JobSpec) -> bool {
    job.repairs.is_none() && job.acceptance.read_only != Some(true)
}

/// The state of things now, and not when the review began.
pub(crate) struct GateFacts<'a> {
    /// As stored: a later edit to the plan's file grants nothing.
    pub setup: &'a BatchSetup,
    pub spent: RecoverySpend,
    /// Whether the batch is paused, stopped or on its way out.
    pub held: bool,
    /// Whether this review has an undecided incident about the batch.
    pub about_the_batch: bool,
    /// The job that the proposal names, if it is in this review and as it was then.
    pub job: Option<(&'a JobRecord, &'a JobSpec)>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Grant {
    Retry,
    /// These jobs, which have no ids of their own yet.
    Repair(Vec<JobSpec>),
    Restart,
    Wait,
}

impl Proposal {
    pub(crate) fn parts(&self) -> (&'static str, Option<&JobId>, &str) {
        match self {
            Self::Retry { job_id, diagnosis } => ("retry", Some(job_id), diagnosis),
            Self::Repair { job_id, diagnosis, .. } => ("repair", Some(job_id), diagnosis),
            Self::Restart { diagnosis } => ("restart", None, diagnosis),
            Self::Wait { job_id, diagnosis } => ("wait", job_id.as_ref(), diagnosis),
        }
    }
}

pub(crate) fn gate(proposal: &Proposal, facts: &GateFacts<'_>) -> Result<Grant, String> {
    let budgets = facts.setup.settings.recovery;
    if facts.held {
        return Err("the batch is paused or stopping".into());
    }
    if proposal.parts().1.is_none() {
        return match proposal {
            _ if !facts.about_the_batch => Err("this review has no open incident about the batch itself".into()),
            Proposal::Restart { .. } if facts.spent.restarts < budgets.max_restarts => Ok(Grant::Restart),
            Proposal::Restart { .. } => Err(format!("recovery.maxRestarts ({}) is spent", budgets.max_restarts)),
            _ => Ok(Grant::Wait),
        };
    }
    let (job, spec) = facts.job.ok_or("it names no failed job of this review that is still undecided and unchanged")?;
    let left = RecoveryLeft::of(job.failure_kind(), job.recoveries, is_repairable(spec), budgets, facts.spent);
    match proposal {
        Proposal::Retry { .. } if left.retries > 0 => Ok(Grant::Retry),
        Proposal::Retry { .. } => Err(format!("the job's recovery.maxAttempts ({}) is spent", budgets.max_attempts)),
        Proposal::Repair { .. } if !is_repairable(spec) => {
            Err("a repair is never repaired, nor is a read-only job".into())
        }
        Proposal::Repair { lines, .. } if !(1..=MOST_LINES).contains(&lines.len()) => {
            Err("a repair has one to three lines".into())
        }
        Proposal::Repair { lines, .. } => {
            let distinct = lines.iter().enumerate().filter(|(place, line)| !lines[..*place].contains(line));
            let jobs = distinct.map(|(_, line)| repair(line, spec, facts.setup)).collect::<Result<Vec<_>, _>>()?;
            if jobs.len() > left.repairs as usize {
                return Err(format!(
                    "it needs {} repairs, and recovery.maxRepairs ({}) has {} left",
                    jobs.len(),
                    budgets.max_repairs,
                    left.repairs
                ));
            }
            Ok(Grant::Repair(jobs))
        }
        Proposal::Wait { .. } | Proposal::Restart { .. } => Ok(Grant::Wait),
    }
}

fn repair(line: &RepairLine, original: &JobSpec, setup: &BatchSetup) -> Result<JobSpec, String> {
    if line.prompt.trim().is_empty()
        || line.prompt.len() > LONGEST_PROMPT
        || !(1..=MOST_PATHS).contains(&line.paths.len())
    {
        return Err(format!("each line needs a prompt of up to {LONGEST_PROMPT} bytes, and 1 to {MOST_PATHS} paths"));
    }
    let own =
        PathPattern::all(original.acceptance.allowed_write_paths.as_deref().unwrap_or(&["./".into()]), &original.cwd);
    let queue = setup.queue.as_ref().zip(setup.settings.queue.allowed_paths.as_ref());
    let queue =
        queue.map(|(queue, paths)| ("queue.allowedPaths", PathPattern::all(paths, &queue.root.join(&queue.project))));
    let bounds: Vec<_> = [("the failed job's paths", own)].into_iter().chain(queue).collect();
    for written in &line.paths {
        let is_plain = !written.trim().is_empty()
            && written.len() <= LONGEST_PATH
            && !written.contains(char::is_control)
            && Path::new(written.trim()).is_relative();
        let area = is_plain
            .then(|| PathPattern::new(written, &original.cwd))
            .ok_or("a repair's path must be a short relative path")?;
        if let Some((name, _)) =
            bounds.iter().find(|(_, patterns)| !patterns.iter().any(|pattern| pattern.contains(&area)))
        {
            return Err(format!("`{}` is outside {name}", head(written, 100)));
        }
    }
    let acceptance = Contract {
        allowed_write_paths: Some(line.paths.clone()),
        forbidden_write_paths: original.acceptance.forbidden_write_paths.clone(),
        forbidden_paths: original.acceptance.forbidden_paths.clone(),
        protected_paths: original.acceptance.protected_paths.clone(),
        review: original.acceptance.review.clone(),
        require_changes: setup.queue.as_ref().map(|_| true),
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
        repairs: Some(original.id.clone()),
        ..original.clone()
    })
}
