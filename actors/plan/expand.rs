//! Turns a plan into the jobs that will run.

use std::{collections::BTreeSet, num::NonZeroUsize};

use serde::Serialize;
use serde_json::{Value, json};

use super::{
    attempt_limit::most_attempts,
    finding_jobs::FindingJobs,
    found_rows::FoundRowExpander,
    jobs::{ExpandedJobs, Expansion},
    layering::BatchSettings,
    link::unawaited_watch_warnings,
    parsed::Plan,
    queue, sharing, stronger_proof, trees,
    worker_variables::WorkerVariables,
};
use crate::{
    input::{job_limit::MOST_JOBS, locate::KeyPath, source::Fault, watch},
    model::{
        BatchId, BatchSetup, Error, FailureKind, JobId, JobSpec, Result, RowTemplates, SCHEMA_VERSION, WatchSpec,
        text::did_you_mean,
    },
    settings::Settings,
};

/// A plan with its templates filled in and its settings applied. Serialise it to see the jobs, as `--dry-run` does.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ExpandedPlan {
    schema_version: u32,
    pub(crate) batch_name: String,
    pub(crate) concurrency: Option<NonZeroUsize>,
    pub(crate) parent_batch_id: Option<BatchId>,
    rerun_of_job_ids: Vec<JobId>,
    /// What a parent chat is to do with the results.
    pub(crate) synthesis: Option<Value>,
    pub(crate) warnings: Vec<String>,
    most_attempts: u64,
    /// The size of all the prompts, with each counted once for each of its job's tries.
    prompt_bytes: u64,
    /// The part of `prompt_bytes` that repeats how an earlier prompt begins.
    shared_prompt_bytes: u64,
    /// The job that is to find further jobs and its limit, as `from` and `maxRows`.
    #[serde(rename = "matrix", skip_serializing_if = "Option::is_none")]
    rows_from: Option<Value>,
    #[serde(rename = "settings", serialize_with = "settings_alone")]
    pub(crate) setup: BatchSetup,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    watches: Vec<WatchSpec>,
    pub(crate) jobs: Vec<JobSpec>,
    #[serde(skip)]
    pub(crate) worker_variables: WorkerVariables,
}

/// Serialises only the settings of a batch's setup.
fn settings_alone<S: serde::Serializer>(setup: &BatchSetup, to: S) -> Result<S::Ok, S::Error> {
    setup.settings.serialize(to)
}

impl ExpandedPlan {
    /// Each job, in the form of an entry of a plan's `jobs`.
    pub fn jobs(&self) -> impl Iterator<Item = Value> {
        self.jobs.iter().map(|job| json!(job))
    }

    /// The most attempts that one job can cost, including reviews. Attempts after an answer, a crash or a provider's
    /// trouble come on top.
    pub fn most_attempts(&self) -> u64 {
        self.most_attempts
    }

    /// Two sizes in bytes: the parts of prompts that repeat how an earlier prompt begins, and all the prompts together.
    pub fn shared_bytes(&self) -> (u64, u64) {
        (self.shared_prompt_bytes, self.prompt_bytes)
    }

    /// The job that is to find further jobs, and the most rows that it may find.
    pub fn rows_from(&self) -> Option<(&JobId, usize)> {
        self.setup.rows.as_ref().map(|rows| (&rows.from, rows.max_rows))
    }

    /// What looks wrong in the plan, short of an error.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }
}

impl Plan {
    /// Checks the plan and fills in its templates. It starts nothing and writes nothing.
    #[doc(hidden)]
    pub fn expand(&self, settings: &Settings) -> Result<ExpandedPlan, Error> {
        let BatchSettings {
            plan_tables,
            mut config,
            is_queue,
            is_managed,
            budget_warning,
        } = self.batch_settings(settings)?;
        let batch_name = self.name_of_its_batch();
        let in_the_plan = |fault: Fault| self.source.error(&fault);
        let finds_rows = self.file.found_by().is_some();
        let mut queue = if is_queue {
            Some(queue::locate(settings, &config, &batch_name).map_err(in_the_plan)?)
        } else {
            None
        };

        let with_flags = self.with_flags_in_its_contracts()?;
        let ExpandedJobs {
            mut jobs,
            mut warnings,
            columns,
        } = Expansion::new(&with_flags, settings, &config, &batch_name, queue.as_ref()).jobs()?;
        let findings = with_flags.findings_goal(&batch_name, settings, &config)?;
        let contract_of_later_jobs = match &findings {
            Some(goal) => Some(goal.templates.acceptance.clone().unwrap_or_default()),
            None if finds_rows => self.file.acceptance_template.clone(),
            None => None,
        };
        stronger_proof::check(settings, &mut config, is_queue, &jobs, contract_of_later_jobs.as_ref())
            .map_err(in_the_plan)?;
        self.add_later_rounds(&mut jobs, settings, &config)?;
        warnings.extend(budget_warning);

        let watches = self.file.watches.clone();
        check_watches(&watches, &jobs, &mut warnings).map_err(in_the_plan)?;
        if let Some(queue) = &mut queue {
            warnings.extend(queue::find_copies(queue, &config));
            warnings.extend(queue::find_base(queue, &config, settings)?);
            let has_rows_to_come = finds_rows || self.has_a_goal();
            queue::check_commit_template(&config, &jobs, has_rows_to_come).map_err(in_the_plan)?;
        }
        if !finds_rows && !self.is_rerun {
            check_skip_if_met(&jobs).map_err(in_the_plan)?;
        }
        if config.retry.retry_on.iter().any(|kind| !is_ever_retried(*kind)) {
            warnings.insert("retry.retryOn only narrows the kinds that are retried; to try again after failed checks, set retry.fixRounds".into());
        }

        let (mut shared_starts, shared_bytes) = sharing::shared_starts(&jobs);
        if finds_rows && let Some(template) = &self.file.prompt_template {
            shared_starts.extend(sharing::of_template(template));
        }
        if let Some(goal) = &findings {
            shared_starts.extend(sharing::of_template(&goal.templates.prompt));
        }

        let flags = self.overrides.table.clone();
        let has_trees = !is_queue && !config.worker.in_place;
        let plain = if has_trees {
            Some(trees::locate(settings, &config, &jobs)?)
        } else {
            None
        };
        let mut setup = BatchSetup {
            plain,
            findings,
            former_checkouts: Vec::new(),
            settings: config,
            plan_tables,
            flags,
            models: [].into(),
            plan_file: self.origin.clone(),
            source: self.file_and_digest(),
            protected: self.protected.clone(),
            flag_checks: self.flag_checks.clone(),
            chosen_sheet: self.chosen_sheet.clone(),
            shadowed_variables: Vec::new(),
            instructions: Vec::new(),
            goal: self.goal(&jobs, settings),
            project: Some(settings.project.clone()),
            columns,
            shared_starts,
            paths_of_templates: self.serve_additions.paths_of_templates.clone(),
            rows: with_flags.row_templates(&batch_name, &jobs).map_err(in_the_plan)?,
            queue,
            managed: is_managed,
            manager_model: None,
            watches: watches.clone(),
        };
        setup.put_the_goal_among_the_checks();
        let in_matrix = |cause: String| in_the_plan(Fault(KeyPath::of("matrix"), cause));
        let mut sample = Vec::new();
        if let Some(maker) = FindingJobs::of(&setup, &settings.project) {
            sample.push(maker.sample().map_err(in_matrix)?);
        }
        self.link(&mut jobs, &[], &setup, settings)?;
        if let Some(expander) = FoundRowExpander::of(&setup, &settings.project) {
            expander.check().map_err(in_matrix)?;
        }

        let most_attempts = most_attempts(&jobs, &setup)?.max(most_attempts(&sample, &setup)?);
        let worker_variables = self.take_worker_variables(&mut setup, &mut jobs, settings)?;
        Ok(ExpandedPlan {
            schema_version: SCHEMA_VERSION,
            concurrency: self.overrides.concurrency.or(self.file.concurrency),
            parent_batch_id: self.file.parent_batch_id.clone(),
            rerun_of_job_ids: self.file.rerun_of_job_ids.clone(),
            synthesis: self.file.synthesis.as_ref().map(|synthesis| json!(synthesis)),
            warnings: warnings.into_iter().collect(),
            most_attempts,
            prompt_bytes: jobs
                .iter()
                .map(|job| job.prompt.len() as u64 * u64::from(job.best_of.0))
                .sum(),
            shared_prompt_bytes: shared_bytes,
            rows_from: setup
                .rows
                .as_ref()
                .map(|rows| json!({"from": rows.from, "maxRows": rows.max_rows})),
            batch_name,
            setup,
            watches,
            jobs,
            worker_variables,
        })
    }

    /// The plan's `batchName`, or else its file's name without the extension.
    fn name_of_its_batch(&self) -> String {
        if let Some(name) = &self.file.batch_name {
            return name.0.clone();
        }
        match self.origin.as_ref().and_then(|path| path.file_stem()) {
            Some(stem) => stem.to_string_lossy().into_owned(),
            None => "batch".into(),
        }
    }

    /// Takes the values of `worker.env` out of the setup and the jobs, so that they are not stored.
    fn take_worker_variables(
        &self,
        setup: &mut BatchSetup,
        jobs: &mut [JobSpec],
        settings: &Settings,
    ) -> Result<WorkerVariables> {
        let mut variables = WorkerVariables::default();
        variables.take_from(setup);
        setup.shadowed_variables = variables.flags_that_differ_from_the_environment(settings);
        for job in jobs {
            variables.take_from_job(job);
        }

        if self.is_rerun {
            let parent = self.file.parent_batch_id.as_ref();
            variables.fall_back_on(WorkerVariables::recover(setup, parent, settings, &self.overrides)?);
        }
        // The file's path is kept so that the values can be read from it again.
        if variables.is_empty() {
            setup.plan_file = None;
        }
        Ok(variables)
    }

    /// The templates for the rows that a job is to find, if `matrix` names such a job.
    fn row_templates(&self, batch_name: &str, jobs: &[JobSpec]) -> Result<Option<RowTemplates>, Fault> {
        let file = &self.file;
        let fault = |cause: String| Fault(KeyPath::of("matrix"), cause);
        let Some(found) = file.found_by() else { return Ok(None) };
        let from = found.from.0.as_str();
        let max_rows = found.max_rows.map_or(100, usize::from);
        let Some(finder) = jobs.iter().find(|job| job.id.as_str() == from) else {
            let nearest = did_you_mean(from, jobs.iter().map(|job| job.id.as_str()));
            return Err(fault(format!("`from` names no job of the plan{nearest}")));
        };
        let best_of = self.best_of.or(file.best_of).unwrap_or_default();
        if max_rows.saturating_mul(best_of.0.into()).saturating_add(jobs.len()) > MOST_JOBS {
            return Err(fault(
                "with `maxRows` rows it would be past the limit of 100,000 jobs".into(),
            ));
        }
        Ok(Some(RowTemplates {
            from: finder.id.clone(),
            max_rows,
            batch_name: batch_name.to_owned(),
            prompt: file
                .prompt_template
                .clone()
                .ok_or_else(|| fault("rows need a `promptTemplate`".into()))?,
            name: file.name_template.clone(),
            cwd: file.cwd_template.clone(),
            acceptance: file.acceptance_template.clone(),
            metadata: file.metadata_template.clone(),
            best_of,
            pick: file.pick.unwrap_or_default(),
        }))
    }
}

/// Checks the plan's watches, and warns of what looks wrong in them.
fn check_watches(watches: &[WatchSpec], jobs: &[JobSpec], warnings: &mut BTreeSet<String>) -> Result<(), Fault> {
    watch::check_all(watches, "watches")?;
    warnings.extend(unawaited_watch_warnings(watches, jobs));
    for spec in watches {
        let id = spec.id.as_deref().unwrap_or_default();
        for warning in watch::watch_warnings(spec) {
            warnings.insert(format!("watch {id}: {warning}"));
        }
    }
    Ok(())
}

/// Refuses `skipIfMet` if none of the jobs that ask for it could ever be skipped.
fn check_skip_if_met(jobs: &[JobSpec]) -> Result<(), Fault> {
    let asking: Vec<_> = jobs
        .iter()
        .filter(|job| job.acceptance.skip_if_met == Some(true))
        .collect();
    if asking.is_empty() || asking.iter().any(|job| job.acceptance.can_skip_if_met()) {
        return Ok(());
    }
    let cause = "skipIfMet needs a contract that can hold before a model has run: one with commands, \
                 requiredPaths or forbiddenPaths, which asks for no report or output";
    Err(Fault(KeyPath::default(), cause.into()))
}

/// Whether `retry.retryOn` can have a failure of this kind retried.
fn is_ever_retried(kind: FailureKind) -> bool {
    use FailureKind::{LaunchError, ProviderStalled, ProviderTransient, WorkerIncomplete, WorkerStalled};
    matches!(
        kind,
        LaunchError | ProviderTransient | ProviderStalled | WorkerStalled | WorkerIncomplete
    )
}
