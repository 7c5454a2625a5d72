//! What the core needs of a job's definition. The rest, the prompt above all, stays in the store until the job starts.

use std::path::PathBuf;

use crate::{
    acceptance::PathPattern,
    manager::is_repairable,
    model::{AfterMode, Allowance, BatchSetup, JobKind, JobSpec, OnQuestion},
    plan::for_job,
};

#[derive(Clone, Debug)]
pub(in crate::batch) struct JobFacts {
    pub after: Vec<String>,
    pub after_mode: AfterMode,
    pub kind: JobKind,
    pub on_question: OnQuestion,
    pub allowance: Allowance,
    pub is_repair: bool,
    pub is_repairable: bool,
    pub is_audit_only: bool,
    /// Whether its contract looks into files without a command.
    pub searches_files: bool,
    /// In a queue: its commands, its folder from the repository's root, and where it may write.
    pub commands: Vec<String>,
    pub folder: PathBuf,
    pub areas: Vec<PathPattern>,
}

impl JobFacts {
    pub(in crate::batch) fn of(job: &JobSpec, setup: &BatchSetup) -> Self {
        let own =
            job.worker.as_ref().or(job.limits.as_ref()).and_then(|_| for_job(&setup.settings, job, &setup.flags).ok());
        let areas = job.acceptance.allowed_write_paths.as_ref().filter(|_| setup.queue.is_some());
        let is_audit_only = job.acceptance.audit_only == Some(true);
        Self {
            is_audit_only,
            searches_files: job.acceptance.required_paths.iter().any(|entry| !entry.required_regex.is_empty()),
            commands: if setup.queue.is_some() && !is_audit_only {
                job.acceptance.commands.clone()
            } else {
                Vec::new()
            },
            after: job.after.clone(),
            after_mode: job.after_mode,
            kind: job.kind,
            on_question: own.as_ref().unwrap_or(&setup.settings).worker.on_question,
            allowance: own.as_ref().unwrap_or(&setup.settings).limits.allowance(),
            is_repair: job.repairs.is_some(),
            is_repairable: is_repairable(job),
            folder: setup
                .queue
                .as_ref()
                .and_then(|queue| job.cwd.strip_prefix(&queue.root).ok())
                .map(PathBuf::from)
                .unwrap_or_default(),
            areas: areas.map(|areas| PathPattern::all(areas, &job.cwd)).unwrap_or_default(),
        }
    }
}
