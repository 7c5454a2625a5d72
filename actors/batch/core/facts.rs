//! What the core needs of a job's definition. The rest, the prompt above all, stays in the store until the job starts.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use crate::{
    acceptance::PathPattern,
    landing::commit_values,
    manager::is_repairable,
    model::{AfterMode, Allowance, BatchSetup, JobId, JobKind, JobModels, JobSpec, OnQuestion, Pick},
    plan::models_of,
    settings::for_job,
};

/// The parts of a job's definition that the core keeps in memory.
#[derive(Clone, Debug)]
pub(in crate::batch) struct JobFacts {
    /// The ids and patterns of the job's prerequisites.
    pub after: Vec<String>,
    pub after_mode: AfterMode,
    pub kind: JobKind,
    pub on_question: OnQuestion,
    /// The job's own limits on cost, tokens and turns.
    pub allowance: Allowance,
    /// Whether another job's `after` can name this job.
    pub can_be_awaited: bool,
    /// The job whose report gave this job's row.
    pub found_by: Option<JobId>,
    /// The digests of the goal's findings that the job is to remove.
    pub findings: Vec<u64>,
    pub score: Option<crate::model::ScoreClause>,
    pub models: Arc<JobModels>,
    /// How the try to land is chosen, if the job makes several.
    pub pick: Pick,
    /// Whether the manager has added this job to mend what another one needs.
    pub is_repair: bool,
    /// Whether the manager may add repairs for this job.
    pub is_repairable: bool,
    /// Whether a clause of the job's contract that does not hold gives only a warning.
    pub is_audit_only: bool,
    /// Whether the job's contract looks into files without a command.
    pub searches_files: bool,
    /// Whether the job's commands use `PI_JOB_BASE`, or have held-out files.
    pub is_checked_alone: bool,
    /// Whether the job's contract lets it change a part of its judge that decides which tests run.
    pub may_remove_tests: bool,
    /// The commands that the job's work must pass. There are none if it works in place, or is only audited.
    pub commands: Vec<String>,
    /// The job's folder in the user's checkout.
    pub cwd: PathBuf,
    /// The paths that the job holds while it works. No two jobs whose areas overlap work at once.
    pub areas: Vec<PathPattern>,
    /// The variables of the job's row that `queue.commitTemplate` names.
    pub commit_values: Vec<(String, String)>,
}

impl JobFacts {
    pub(in crate::batch) fn of(job: &JobSpec, setup: &BatchSetup) -> Self {
        let mut own_config = None;
        if job.worker.is_some() || job.limits.is_some() {
            own_config = for_job(&setup.settings, job, &setup.flags).ok();
        }
        let config = own_config.as_ref().unwrap_or(&setup.settings);
        let is_audit_only = job.acceptance.audit_only == Some(true);
        Self {
            is_audit_only,
            commit_values: commit_values(job, setup.settings.queue.commit_template.as_deref()),
            searches_files: job
                .acceptance
                .required_paths
                .iter()
                .any(|entry| !entry.required_regex.is_empty()),
            is_checked_alone: job.acceptance.held_out.is_some()
                || job
                    .acceptance
                    .commands
                    .iter()
                    .any(|command| command.contains("PI_JOB_BASE")),
            may_remove_tests: job
                .acceptance
                .allowed_parts()
                .iter()
                .any(|part| *part != crate::model::JudgePart::Suppressions),
            commands: if !setup.is_in_place() && !is_audit_only {
                job.acceptance.commands.clone()
            } else {
                Vec::new()
            },
            after: job.after.clone(),
            after_mode: job.after_mode,
            kind: job.kind,
            on_question: config.worker.on_question,
            allowance: config.limits.allowance(),
            can_be_awaited: job.can_be_awaited(),
            found_by: job.found_by.clone(),
            findings: job.findings.clone(),
            score: if is_audit_only {
                None
            } else {
                job.acceptance.score.clone()
            },
            models: Arc::new(models_of(config, &job.acceptance, setup)),
            pick: job.pick,
            is_repair: job.repairs.is_some(),
            is_repairable: is_repairable(job),
            cwd: job.cwd.clone(),
            areas: areas(job, setup),
        }
    }
}

/// The paths that the job holds while it works.
fn areas(job: &JobSpec, setup: &BatchSetup) -> Vec<PathPattern> {
    if setup.is_in_place() {
        // A job with limits on its writes takes everything and so runs alone, since only then is every change its own.
        let area = if job.acceptance.limits_writes() {
            "**".to_owned()
        } else {
            format!("job-{}", job.id)
        };
        return PathPattern::all(&[area], Path::new("/jobs"));
    }
    match &job.acceptance.allowed_write_paths {
        // A job holds its areas for all its tries.
        Some(areas) if setup.queue.is_some() && !job.id.is_a_try() => PathPattern::all(areas, &job.cwd),
        _ => Vec::new(),
    }
}
