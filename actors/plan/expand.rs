//! Turns a plan into the jobs that will run.

use std::num::NonZeroUsize;

use serde::Serialize;
use serde_json::{Value, json};

use super::{
    found_rows::FoundRowExpander, jobs::Expansion, parsed::Plan, queue, sharing, trees,
    worker_variables::WorkerVariables,
};
use crate::{
    input::{job_limit::MOST_JOBS, locate::KeyPath, source::Fault},
    model::{
        BatchId, BatchSetup, BestOf, Config, Error, FailureKind, JobId, JobSpec, Result, RowTemplates, SCHEMA_VERSION,
        text::did_you_mean,
    },
    settings::{Settings, layers},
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
    pub(crate) synthesis: Option<Value>,
    pub(crate) warnings: Vec<String>,
    most_attempts: u64,
    prompt_bytes: u64,
    shared_prompt_bytes: u64,
    #[serde(rename = "matrix", skip_serializing_if = "Option::is_none")]
    rows_from: Option<Value>,
    #[serde(rename = "settings", serialize_with = "settings_alone")]
    pub(crate) setup: BatchSetup,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    watches: Vec<crate::model::WatchSpec>,
    pub(crate) jobs: Vec<JobSpec>,
    #[serde(skip)]
    pub(crate) worker_variables: WorkerVariables,
}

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
        let mut tables = self.tables_with_serve_additions();
        layers::check(&tables).map_err(|fault| self.source.error(&fault))?;
        if let Some(branch) = &self.branch {
            crate::settings::merge(&mut tables, &json!({"queue": {"branch": branch}}));
        }
        if self.has_a_goal() && tables.get("queue").is_none() {
            crate::settings::merge(&mut tables, &json!({"queue": {}}));
        }
        let is_queue = tables.get("queue").is_some();
        // A rerun's tables have the flags' checks already.
        if !self.flag_checks.branch_checks.is_empty() && !self.is_rerun {
            if !is_queue {
                let cause = "--branch-check needs a branch; add --branch NAME, or use --check";
                return Err(self.source.error(&Fault(KeyPath::default(), cause.into())));
            }
            // The flags' checks join the plan's own tables, so that a rerun has them too.
            let mut checks = layers::layered(settings.layers.iter().chain([&tables]))?.queue.checks;
            for command in &self.flag_checks.branch_checks {
                if !checks.contains(command) {
                    checks.push(command.clone());
                }
            }
            crate::settings::merge(&mut tables, &json!({"queue": {"checks": checks}}));
        }
        let mut queue_defaults = Vec::from_iter(is_queue.then(|| json!({"retry": {"fixRounds": 1}})));
        // The same `fix` again goes on after a kill, with no job waiting for a person.
        queue_defaults.extend(self.has_a_goal().then(|| json!({"recovery": {"onCrash": "continue"}})));
        let written = || settings.layers.iter().chain([&tables, &self.overrides.table]);
        let mut config = layers::layered(queue_defaults.iter().chain(written()))?;
        let cut_budget = self.terms.cut_budget(&mut config, &tables);
        if !self.protected.is_empty() {
            let protected = config.acceptance_defaults.protected_paths.get_or_insert_default();
            protected.extend(self.protected.iter().cloned());
            config = layers::layered([&json!(config)])?;
        }
        if is_queue && config.worker.in_place {
            let cause =
                "a queue's jobs have trees of their own, so it cannot be used with worker.inPlace or --in-place";
            return Err(self.source.error(&Fault(KeyPath::of("queue"), cause.into())));
        }
        config.worker.in_place |= !is_queue && trees::opens_the_git_folder(settings, &config);
        let managed = config.manager.enabled && (is_queue || written().any(|layer| layer.get("recovery").is_some()));
        let stem = self
            .origin
            .as_ref()
            .and_then(|path| path.file_stem())
            .map(|stem| stem.to_string_lossy().into_owned());
        let batch_name = self
            .file
            .batch_name
            .clone()
            .map(|name| name.0)
            .or(stem)
            .unwrap_or_else(|| "batch".into());
        let mut queue = is_queue
            .then(|| queue::locate(settings, &config, &batch_name))
            .transpose()
            .map_err(|fault| self.source.error(&fault))?;
        let with_flags = self.with_flags_in_its_contracts()?;
        let (mut jobs, mut warnings, columns) =
            Expansion::new(&with_flags, settings, &config, &batch_name, queue.as_ref()).jobs()?;
        let findings = with_flags.findings_goal(&batch_name, settings, &config)?;
        super::stronger_proof::check(
            settings,
            &mut config,
            is_queue,
            &jobs,
            match &findings {
                Some(goal) => Some(goal.templates.acceptance.clone().unwrap_or_default()),
                None => self
                    .file
                    .acceptance_template
                    .clone()
                    .filter(|_| self.file.found_by().is_some()),
            }
            .as_ref(),
        )
        .map_err(|fault| self.source.error(&fault))?;
        self.add_later_rounds(&mut jobs, settings, &config)?;
        warnings.extend(cut_budget);
        let watches = self.file.watches.clone();
        crate::input::watch::check_all(&watches, "watches").map_err(|fault| self.source.error(&fault))?;
        warnings.extend(super::link::unawaited_watch_warnings(&watches, &jobs));
        for watch in &watches {
            let id = watch.id.as_deref().unwrap_or_default();
            warnings.extend(
                crate::input::watch::watch_warnings(watch)
                    .iter()
                    .map(|warning| format!("watch {id}: {warning}")),
            );
        }
        if let Some(queue) = &mut queue {
            warnings.extend(queue::find_copies(queue, &config));
            warnings.extend(queue::find_base(queue, &config, settings)?);
            let has_rows_to_come = self.file.found_by().is_some() || self.has_a_goal();
            queue::check_commit_template(&config, &jobs, has_rows_to_come)
                .map_err(|fault| self.source.error(&fault))?;
        }
        let mut skippers = jobs
            .iter()
            .filter(|job| job.acceptance.skip_if_met == Some(true))
            .peekable();
        if skippers.peek().is_some()
            && !skippers.any(|job| job.acceptance.can_skip_if_met())
            && self.file.found_by().is_none()
            && !self.is_rerun
        {
            let cause = "skipIfMet needs a contract that can hold before a model has run: one with commands, \
                requiredPaths or forbiddenPaths, which asks for no report or output";
            return Err(self.source.error(&Fault(KeyPath::default(), cause.into())));
        }
        if config.retry.retry_on.iter().any(|kind| !is_ever_retried(*kind)) {
            warnings.insert("retry.retryOn only narrows the kinds that are retried; to try again after failed checks, set retry.fixRounds".into());
        }
        let (mut shared_starts, shared_bytes) = sharing::shared_starts(&jobs);
        let of_found_rows = self
            .file
            .prompt_template
            .as_deref()
            .filter(|_| self.file.found_by().is_some());
        shared_starts.extend(of_found_rows.and_then(sharing::of_template));
        shared_starts.extend(
            findings
                .as_ref()
                .and_then(|goal| sharing::of_template(&goal.templates.prompt)),
        );
        let flags = self.overrides.table.clone();
        let has_trees = !is_queue && !config.worker.in_place;
        let plain = has_trees.then(|| trees::locate(settings, &config, &jobs)).transpose()?;
        let mut setup = BatchSetup {
            plain,
            findings,
            former_checkouts: Vec::new(),
            settings: config,
            plan_tables: tables,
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
            paths_of_templates: self.terms.paths_of_templates.clone(),
            rows: with_flags
                .row_templates(&batch_name, &jobs)
                .map_err(|fault| self.source.error(&fault))?,
            queue,
            managed,
            manager_model: None,
            watches: watches.clone(),
        };
        setup.put_the_goal_among_the_checks();
        let mut sample = Vec::new();
        if let Some(maker) = super::FindingJobs::of(&setup, &settings.project) {
            sample.push(
                maker
                    .sample()
                    .map_err(|cause| self.source.error(&Fault(KeyPath::of("matrix"), cause)))?,
            );
        }
        self.link(&mut jobs, &[], &setup, settings)?;
        let finder = FoundRowExpander::of(&setup, &settings.project);
        finder
            .map_or(Ok(()), |finder| finder.check())
            .map_err(|cause| self.source.error(&Fault(KeyPath::of("matrix"), cause)))?;
        let most_attempts = most_attempts(&jobs, &setup)?.max(most_attempts(&sample, &setup)?);
        let mut worker_variables = WorkerVariables::default();
        worker_variables.take_from(&mut setup);
        setup.shadowed_variables = worker_variables.flags_that_differ_from_the_environment(settings);
        for job in jobs.iter_mut() {
            worker_variables.take_from_job(job);
        }
        if self.is_rerun {
            let parent = self.file.parent_batch_id.as_ref();
            worker_variables.fall_back_on(WorkerVariables::recover(&setup, parent, settings, &self.overrides)?);
        }
        setup.plan_file.take_if(|_| worker_variables.is_empty());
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

    /// The templates for the rows that a job is to find, if `matrix` names such a job.
    fn row_templates(&self, batch_name: &str, jobs: &[JobSpec]) -> Result<Option<RowTemplates>, Fault> {
        let file = &self.file;
        let fault = |cause: String| Fault(KeyPath::of("matrix"), cause);
        let Some(found) = file.found_by() else { return Ok(None) };
        let (from, max_rows) = (found.from.0.as_str(), found.max_rows.map_or(100, usize::from));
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

/// The most attempts that any one job can cost, whether it is among `jobs` or is still to be found.
fn most_attempts(jobs: &[JobSpec], setup: &BatchSetup) -> Result<u64> {
    let Config {
        retry,
        recovery,
        worker,
        acceptance_defaults,
        ..
    } = &setup.settings;
    let most = |best_of: BestOf, escalations: usize, is_reviewed: bool| {
        let conflicts = if setup.is_in_place() { 0 } else { 2 };
        let of_a_try = u64::from(retry.max_attempts.get()) + u64::from(retry.fix_rounds) + conflicts;
        let recoveries = if setup.managed {
            recovery.max_attempts + recovery.max_repairs
        } else {
            0
        };
        let work = of_a_try * (u64::from(best_of.0) + escalations as u64) + u64::from(recoveries);
        // A review that cannot be read is asked for once more.
        work * if is_reviewed { 3 } else { 1 }
    };
    let of_rows = setup.rows.iter().map(|rows| {
        let is_reviewed = rows
            .acceptance
            .iter()
            .chain([acceptance_defaults])
            .any(|contract| contract.review.is_some());
        Ok(most(rows.best_of, worker.escalate.len(), is_reviewed))
    });
    let of_jobs = jobs.iter().map(|job| {
        let own = job
            .worker
            .as_ref()
            .map(|_| layers::for_job(&setup.settings, job, &setup.flags))
            .transpose()?;
        Ok(most(
            job.best_of,
            own.as_ref().map_or(worker, |own| &own.worker).escalate.len(),
            job.acceptance.review.is_some(),
        ))
    });
    of_jobs
        .chain(of_rows)
        .try_fold(0, |most, one: Result<u64>| Ok(one?.max(most)))
}

/// Whether `retry.retryOn` can have a failure of this kind retried.
fn is_ever_retried(kind: FailureKind) -> bool {
    use FailureKind::{LaunchError, ProviderStalled, ProviderTransient, WorkerIncomplete, WorkerStalled};
    matches!(
        kind,
        LaunchError | ProviderTransient | ProviderStalled | WorkerStalled | WorkerIncomplete
    )
}
