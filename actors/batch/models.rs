//! Finds, through the preflight, the model that each job and the manager will run on.

use std::{collections::BTreeMap, sync::Arc};

use futures_util::future::{join, try_join_all};

use super::admit::Admission;
use crate::{
    adapters::{
        blocking,
        pi::{Invocation, RecentPreflight, preflight, sweep_after_preflight},
        prompts::Prompts,
    },
    confinement::MachineSurvey,
    model::{BatchSetup, Config, Contract, Error, ErrorCode, JobSpec, PinnedModel, Result},
    plan::{ExpandedPlan, FindingJobs, WorkerVariables, further_models, models_of},
    remote,
    settings::for_job,
    worker::Executor,
};

/// The distinct names by which a batch's jobs ask for a model. The empty name stands for pi's default.
pub(super) type WantedModels = BTreeMap<String, PreflightSettings>;

/// What the preflight of one model runs under.
pub(super) struct PreflightSettings {
    config: Config,
    variables: BTreeMap<String, String>,
}

impl Admission {
    /// Adds the models that a job needs to `wanted`, with those of the rows that it is to find.
    pub(super) fn want(
        &self,
        wanted: &mut WantedModels,
        job: &JobSpec,
        setup: &BatchSetup,
        worker_variables: &WorkerVariables,
    ) -> Result<()> {
        if let Some(rows) = setup.rows.as_ref().filter(|rows| rows.from == job.id) {
            let acceptance = rows
                .acceptance
                .clone()
                .unwrap_or_default()
                .over(&setup.settings.acceptance_defaults);
            let sample_row = JobSpec {
                id: "".into(),
                acceptance,
                worker: None,
                limits: None,
                ..job.clone()
            };
            self.want(wanted, &sample_row, setup, worker_variables)?;
        }

        let has_batch_settings = job.worker.is_none() && job.limits.is_none();
        if has_batch_settings && are_batch_models_wanted(wanted, &job.acceptance, &setup.settings) {
            return Ok(());
        }
        let mut config = for_job(&setup.settings, job, &setup.flags)?;
        config.limits.startup.0 = config.limits.startup.0.max(setup.settings.limits.startup.0);
        let variables = worker_variables.values(Some(job), &config.worker.env, &self.settings)?;
        let key = config.worker.model.clone().unwrap_or_default();
        for (_, model) in further_models(&config, &job.acceptance, &setup.settings) {
            if model == key {
                continue;
            }
            let mut config = config.clone();
            config.worker.model = (!model.is_empty()).then(|| model.to_owned());
            let variables = variables.clone();
            wanted
                .entry(model.to_owned())
                .or_insert(PreflightSettings { config, variables });
        }

        // The batch's own settings make the fairest preflight. A limit on cost anywhere needs a price.
        let takes_precedence = match wanted.get(&key) {
            Some(earlier) => {
                has_batch_settings || (config.limits.cost.is_some() && earlier.config.limits.cost.is_none())
            }
            None => true,
        };
        if takes_precedence {
            wanted.insert(key, PreflightSettings { config, variables });
        }
        Ok(())
    }

    /// Adds the models of a goal's jobs to `wanted`. Those jobs are yet to be made, so a sample stands for them.
    pub(super) fn want_for_the_goal(
        &self,
        wanted: &mut WantedModels,
        setup: &BatchSetup,
        variables: &WorkerVariables,
    ) -> Result<()> {
        let Some(maker) = FindingJobs::of(setup, &self.settings.project) else {
            return Ok(());
        };
        let sample = maker.sample().map_err(|cause| ErrorCode::Plan.because(cause))?;
        self.want(wanted, &sample, setup, variables)
    }

    /// Runs the preflight for each model, and pins what it finds. Returns warnings.
    pub(super) async fn pin(
        &self,
        wanted: WantedModels,
        setup: &mut BatchSetup,
        worker_variables: &WorkerVariables,
        survey: &Arc<MachineSurvey>,
    ) -> Result<Vec<String>> {
        self.store.dir().create()?;
        let checking = self.stop.run_until_cancelled(remote::check(&self.settings, setup));
        let mut warnings = checking.await.ok_or_else(Error::stopped)??;
        let needs_a_manager_model = setup.managed && self.proposer.is_none();
        let manager_has_own_preflight = needs_a_manager_model
            && (setup.settings.manager.model.is_some() || !setup.settings.worker_extensions.include.is_empty());
        let manager_config = setup.settings.for_manager();

        let already_pinned = &setup.models;
        let preflights = wanted.into_iter().map(|(key, settings)| async move {
            let model = self.pin_one(&key, settings, already_pinned.get(&key), survey).await?;
            Ok::<_, Error>((key, model))
        });
        let manager_preflight = async {
            if manager_has_own_preflight {
                Some(
                    self.run_manager_preflight(&manager_config, worker_variables, survey)
                        .await,
                )
            } else {
                None
            }
        };
        let (pinned, found_for_manager) = join(try_join_all(preflights), manager_preflight).await;

        for (key, model) in pinned? {
            if !key.is_empty() && !key.contains(&model.id) {
                warnings.push(format!("the model `{key}` was taken to mean {model}"));
            }
            setup.models.insert(key, model);
        }

        setup.manager_model = if needs_a_manager_model {
            Some(choose_manager_model(setup, &manager_config, found_for_manager)?)
        } else {
            None
        };
        if let Some(Err(why)) = &setup.manager_model {
            warnings.push(why.clone());
        }
        Ok(warnings)
    }

    /// Finds the model that `key` names. A model that is pinned already stays, whatever pi's default has become.
    async fn pin_one(
        &self,
        key: &str,
        settings: PreflightSettings,
        already_pinned: Option<&PinnedModel>,
        survey: &Arc<MachineSurvey>,
    ) -> Result<PinnedModel> {
        let PreflightSettings { config, variables } = settings;
        let asked = already_pinned.map(ToString::to_string).or(config.worker.model.clone());
        let found = self.run_preflight(&config, survey, variables, asked).await;
        let mut model = found.map_err(|error| name_the_setting(error, &config, key))?;
        if let Some(pinned) = already_pinned {
            model.thinking = pinned.thinking;
        }
        config.refuse_a_cost_that_cannot_be_counted(&model)?;
        Ok(model)
    }

    async fn run_manager_preflight(
        &self,
        config: &Config,
        worker_variables: &WorkerVariables,
        survey: &Arc<MachineSurvey>,
    ) -> Result<PinnedModel> {
        let variables = worker_variables.values(None, &config.worker.env, &self.settings)?;
        self.run_preflight(config, survey, variables, config.worker.model.clone())
            .await
    }

    /// Runs the preflight for one model, unless a recent one can stand for it, and returns the model that pi would use.
    async fn run_preflight(
        &self,
        config: &Config,
        survey: &Arc<MachineSurvey>,
        variables: BTreeMap<String, String>,
        model: Option<String>,
    ) -> Result<PinnedModel> {
        let executor = Executor::new(&self.settings, survey, config, variables)?;
        Prompts::read(executor.prompts_dir.as_deref())?;
        let owner = self.store.dir().0.join(format!("preflight-{:016x}", fastrand::u64(..)));
        let invocation = Invocation {
            model,
            ..executor.invocation()
        };
        let project = self.settings.project.clone();
        let limits = config.limits;
        let force_stop = self.force_stop.clone();
        // The cache's key uses an unconfined launcher, since the confined one has variables that lead to this
        // preflight's own folders.
        let unconfined = executor.launcher(&project, &owner, &limits, &force_stop);
        let (launcher, confinement) =
            blocking(move || executor.preflight_launcher(&project, &owner, &limits, &force_stop)).await?;
        let recent = || RecentPreflight::of(&self.store.dir().0, &unconfined, &invocation);
        if let Some(model) = recent().and_then(|recent| recent.recall()) {
            blocking(move || confinement.tidy()).await;
            return Ok(model);
        }
        let found = self
            .stop
            .run_until_cancelled(preflight(&launcher, &invocation, config.limits.startup))
            .await
            .unwrap_or_else(|| Err(Error::stopped()));
        // The cache's key is made again, since a first pi creates some of its files.
        if let Some(recent) = recent()
            && let Ok(model) = &found
        {
            recent.remember(model);
        }
        // Jobs need not wait for this pi to be gone, but a refusal does, since the process may exit next.
        let sweeping = actix::spawn(async move {
            sweep_after_preflight(&launcher).await;
            blocking(move || confinement.tidy()).await;
        });
        if found.is_err() {
            let _ = sweeping.await;
        }
        found
    }
}

/// Whether `wanted` has all the models of a job with this contract and no settings of its own.
fn are_batch_models_wanted(wanted: &WantedModels, contract: &Contract, batch_config: &Config) -> bool {
    let key = batch_config.worker.model.as_deref().unwrap_or_default();
    let has_the_first = wanted.get(key).is_some_and(|settings| settings.config == *batch_config);
    has_the_first
        && further_models(batch_config, contract, batch_config)
            .into_iter()
            .all(|(_, model)| wanted.contains_key(model))
}

/// Begins a preflight's error with the setting that names the model, unless that is `worker.model` alone.
fn name_the_setting(error: Error, config: &Config, key: &str) -> Error {
    for (setting, model) in further_models(config, &Contract::default(), config) {
        if model == key {
            return error.code.because(format!("{setting}: {error}"));
        }
    }
    error
}

/// Chooses the manager's model. `found` is the result of the manager's own preflight, if it had one.
///
/// The outer error refuses the batch. The inner one says why the batch runs with no model for its manager.
fn choose_manager_model(
    setup: &BatchSetup,
    manager_config: &Config,
    found: Option<Result<PinnedModel>>,
) -> Result<Result<PinnedModel, String>> {
    const NEEDS_AN_EXTENSION: &str = "the manager runs without extensions, and pi does not have its model without \
        them; set manager.model to one that needs no provider extension";
    const SEVERAL_MODELS: &str = "the jobs have several models, and none is the manager's; set manager.model";

    let asked = manager_config.worker.model.as_deref();
    let mut workers_model = setup.models.get(asked.unwrap_or_default());
    if workers_model.is_none() && setup.models.len() == 1 {
        workers_model = setup.models.values().next();
    }

    let choice = match found {
        None => workers_model.cloned().ok_or_else(|| SEVERAL_MODELS.to_owned()),
        Some(Err(error)) if setup.settings.worker_extensions.include.is_empty() => {
            return Err(error.code.because(format!("manager.model: {error}")));
        }
        Some(Err(_)) => Err(NEEDS_AN_EXTENSION.to_owned()),
        Some(Ok(model)) => {
            // Without the extension that provides it, pi may fall back on another model. That would be a guess.
            let is_the_workers = workers_model.is_some_and(|workers| workers.to_string() == model.to_string());
            if asked.is_some() || is_the_workers {
                Ok(model)
            } else {
                Err(NEEDS_AN_EXTENSION.to_owned())
            }
        }
    };
    Ok(choice)
}

/// A warning, if some job's work would be reviewed by the model that does it.
pub(super) fn own_reviewer(ExpandedPlan { jobs, setup, .. }: &ExpandedPlan) -> Option<String> {
    let reviewer_among_workers = |config: &Config, contract: &Contract| {
        let models = models_of(config, contract, setup);
        models
            .reviewer
            .filter(|reviewer| models.escalation_order.contains(reviewer))
    };
    let of_rows = || {
        let contract = setup.rows.as_ref()?.acceptance.clone().unwrap_or_default();
        reviewer_among_workers(&setup.settings, &contract.over(&setup.settings.acceptance_defaults))
    };
    let mut reviewed = jobs.iter().filter(|job| job.acceptance.review.is_some());
    let model = reviewed
        .find_map(|job| {
            let config = for_job(&setup.settings, job, &setup.flags).ok()?;
            reviewer_among_workers(&config, &job.acceptance)
        })
        .or_else(of_rows)?;
    Some(format!(
        "the reviewer is the worker's own model, {model}, and shares its blind spots; set review.model or manager.model"
    ))
}
