//! Turns a plan into the jobs that will run.

use std::num::NonZeroUsize;

use serde::Serialize;
use serde_json::{Value, json};

use super::{jobs::Expansion, layers, overrides::Overrides, parsed::Plan, queue, secrets::Secrets, settings::Settings};
use crate::model::{BatchId, BatchSetup, Error, FailureKind, JobId, JobSpec, Result, SCHEMA_VERSION};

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
    #[serde(rename = "settings", serialize_with = "settings_alone")]
    pub(crate) setup: BatchSetup,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    watches: Vec<crate::model::WatchSpec>,
    pub(crate) jobs: Vec<JobSpec>,
    #[serde(skip)]
    pub(crate) secrets: Secrets,
}

fn settings_alone<S: serde::Serializer>(setup: &BatchSetup, to: S) -> Result<S::Ok, S::Error> {
    setup.settings.serialize(to)
}

impl ExpandedPlan {
    /// Each job, in the form of an entry of a plan's `jobs`.
    pub fn jobs(&self) -> impl Iterator<Item = Value> {
        self.jobs.iter().map(|job| json!(job))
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
        let mut tables = self.file.tables();
        layers::check(&tables).map_err(|fault| self.source.error(&fault))?;
        if let Some(branch) = &self.branch {
            layers::merge(&mut tables, &json!({"queue": {"branch": branch}}));
        }
        let is_queue = tables.get("queue").is_some();
        let queue_defaults = is_queue.then(|| json!({"retry": {"fixRounds": 1}}));
        let written = || settings.layers.iter().chain([&tables, &self.overrides.table]);
        let mut config = layers::layered(queue_defaults.iter().chain(written()))?;
        if !self.protected.is_empty() {
            let protected = config.acceptance_defaults.protected_paths.get_or_insert_default();
            protected.extend(self.protected.iter().cloned());
            config = layers::layered([&json!(config)])?;
        }
        let managed = config.manager.enabled && (is_queue || written().any(|layer| layer.get("recovery").is_some()));
        let stem =
            self.origin.as_ref().and_then(|path| path.file_stem()).map(|stem| stem.to_string_lossy().into_owned());
        let batch_name = self.file.batch_name.clone().map(|name| name.0).or(stem).unwrap_or_else(|| "batch".into());
        let mut queue = is_queue
            .then(|| queue::locate(settings, &config, &batch_name))
            .transpose()
            .map_err(|fault| self.source.error(&fault))?;
        let (mut jobs, mut warnings) = Expansion::new(self, settings, &config, &batch_name, queue.as_ref()).jobs()?;
        let watches = self.file.watches.clone();
        super::watch::check_all(&watches, "watches").map_err(|fault| self.source.error(&fault))?;
        self.link(&mut jobs, &[], &watches, settings)?;
        warnings.extend(self.source.warnings());
        warnings.extend(super::link::unawaited(&watches, &jobs));
        for watch in &watches {
            let id = watch.id.as_deref().unwrap_or_default();
            warnings.extend(super::watch::watch_warnings(watch).iter().map(|warning| format!("watch {id}: {warning}")));
        }
        if let Some(queue) = &mut queue {
            warnings.extend(queue::find_copies(queue, &config));
        }
        if config.retry.retry_on.iter().any(|kind| !is_ever_retried(*kind)) {
            warnings.insert("retry.retryOn only narrows the kinds that are retried; to try again after failed checks, set retry.fixRounds".into());
        }
        let flags = self.overrides.table.clone();
        let mut setup = BatchSetup {
            settings: config,
            plan_tables: tables,
            flags,
            models: [].into(),
            plan_file: self.origin.clone(),
            source: self.file_and_digest(),
            protected: self.protected.clone(),
            queue,
            managed,
            manager_model: None,
            watches: watches.clone(),
        };
        let mut secrets = Secrets::default();
        secrets.take_from(&mut setup);
        jobs.iter_mut().for_each(|job| secrets.take_from_job(job));
        if self.is_rerun {
            secrets.fall_back_on(Secrets::recover(&setup, settings, &self.overrides));
        }
        setup.plan_file.take_if(|_| secrets.is_empty());
        Ok(ExpandedPlan {
            schema_version: SCHEMA_VERSION,
            concurrency: self.overrides.concurrency.or(self.file.concurrency),
            parent_batch_id: self.file.parent_batch_id.clone(),
            rerun_of_job_ids: self.file.rerun_of_job_ids.clone(),
            synthesis: self.file.synthesis.as_ref().map(|synthesis| json!(synthesis)),
            warnings: warnings.into_iter().collect(),
            batch_name,
            setup,
            watches,
            jobs,
            secrets,
        })
    }
}

impl Secrets {
    /// Reads again what was not stored: from the plan file if it is still there, and from today's settings.
    pub(crate) fn recover(setup: &BatchSetup, settings: &Settings, overrides: &Overrides) -> Self {
        let from_file = || Some(Plan::from_file(setup.plan_file.as_ref()?).ok()?.expand(settings).ok()?.secrets);
        from_file().unwrap_or_default().with_settings(settings, overrides)
    }
}

fn is_ever_retried(kind: FailureKind) -> bool {
    use FailureKind::{LaunchError, ProviderStalled, ProviderTransient, WorkerIncomplete, WorkerStalled};
    matches!(kind, LaunchError | ProviderTransient | ProviderStalled | WorkerStalled | WorkerIncomplete)
}
