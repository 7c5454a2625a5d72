//! Finds, through the preflight, the model that each job and the manager will run on.

use std::{collections::BTreeMap, sync::Arc};

use futures_util::future::{join, try_join_all};

use super::admit::{Admission, Wanted};
use crate::{
    adapters::{
        blocking,
        pi::{Invocation, RecentPreflight, preflight, sweep_after_preflight},
        prompts::Prompts,
    },
    confinement::MachineSurvey,
    model::{BatchSetup, Config, Contract, Error, JobSpec, PinnedModel, Result},
    plan::{ExpandedPlan, WorkerVariables, further_models, models_of},
    remote,
    settings::for_job,
    worker::Executor,
};

impl Admission {
    /// Adds the models that a job needs to `wanted`, with those of the rows that it is to find.
    pub(super) fn want(
        &self,
        wanted: &mut Wanted,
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
            self.want(
                wanted,
                &JobSpec {
                    id: "".into(),
                    acceptance,
                    worker: None,
                    limits: None,
                    ..job.clone()
                },
                setup,
                worker_variables,
            )?;
        }
        let plain = job.worker.is_none() && job.limits.is_none();
        let batch_key = setup.settings.worker.model.as_deref().unwrap_or_default();
        let is_wanted = |(_, model): (_, &str)| wanted.contains_key(model);
        if plain
            && wanted
                .get(batch_key)
                .is_some_and(|(config, _)| *config == setup.settings)
            && further_models(&setup.settings, &job.acceptance, &setup.settings)
                .into_iter()
                .all(is_wanted)
        {
            return Ok(());
        }
        let mut config = for_job(&setup.settings, job, &setup.flags)?;
        config.limits.startup.0 = config.limits.startup.0.max(setup.settings.limits.startup.0);
        let variables = worker_variables.values(Some(job), &config.worker.env, &self.settings)?;
        let key = config.worker.model.clone().unwrap_or_default();
        for (_, model) in further_models(&config, &job.acceptance, &setup.settings)
            .into_iter()
            .filter(|(_, it)| *it != key)
        {
            let mut config = config.clone();
            config.worker.model = Some(model.to_owned()).filter(|model| !model.is_empty());
            wanted.entry(model.to_owned()).or_insert((config, variables.clone()));
        }
        // The batch's own settings make the fairest preflight. A limit on cost anywhere needs a price.
        if plain || !wanted.contains_key(&key) || config.limits.cost.is_some() && wanted[&key].0.limits.cost.is_none() {
            wanted.insert(key, (config, variables));
        }
        Ok(())
    }

    /// Runs the preflight for each model, and pins what it finds. Returns warnings.
    pub(super) async fn pin(
        &self,
        wanted: Wanted,
        setup: &mut BatchSetup,
        worker_variables: &WorkerVariables,
        survey: &Arc<MachineSurvey>,
    ) -> Result<Vec<String>> {
        self.store.dir().create()?;
        let checking = self.stop.run_until_cancelled(remote::check(&self.settings, setup));
        let mut warnings = checking.await.ok_or_else(Error::stopped)??;
        let known = &setup.models;
        let preflights = wanted.into_iter().map(|(key, (config, variables))| async move {
            // A model that is pinned already stays, whatever pi's default has become.
            let asked = known.get(&key).map(ToString::to_string).or(config.worker.model.clone());
            let found = self.run_preflight(&config, survey, variables, asked).await;
            let none = Contract::default();
            let named_by = further_models(&config, &none, &config)
                .into_iter()
                .find(|(_, model)| *model == key);
            let found = found.map_err(|error| {
                named_by.map_or(error.clone(), |(key, _)| error.code.because(format!("{key}: {error}")))
            })?;
            let model = PinnedModel {
                thinking: known.get(&key).unwrap_or(&found).thinking,
                ..found
            };
            config.refuse_a_cost_that_cannot_be_counted(&model)?;
            let warnings = [(!key.is_empty() && !key.contains(&model.id))
                .then(|| format!("the model `{key}` was taken to mean {model}"))];
            Ok::<_, Error>((key, model, warnings))
        });
        let config = &setup.settings;
        let needs_a_model = setup.managed && self.proposer.is_none();
        let has_own_preflight =
            needs_a_model && (config.manager.model.is_some() || !config.worker_extensions.include.is_empty());
        let bare = config.for_manager();
        let manager = async {
            let variables = worker_variables.values(None, &bare.worker.env, &self.settings);
            if has_own_preflight {
                Some(
                    async {
                        self.run_preflight(&bare, survey, variables?, bare.worker.model.clone())
                            .await
                    }
                    .await,
                )
            } else {
                None
            }
        };
        let (pinned, manager) = join(try_join_all(preflights), manager).await;
        for (key, model, found) in pinned? {
            setup.models.insert(key, model);
            warnings.extend(found.into_iter().flatten());
        }
        let mut workers = setup.models.values();
        let workers = setup
            .models
            .get(bare.worker.model.as_deref().unwrap_or_default())
            .or(workers.next().filter(|_| workers.next().is_none()));
        setup.manager_model = match manager {
            Some(Err(error)) if setup.settings.worker_extensions.include.is_empty() => return Err(error.code.because(format!("manager.model: {error}"))),
            // Without the extension that provides it, pi may fall back on another model. That would be a guess.
            Some(Ok(model)) if bare.worker.model.is_some() || workers.is_some_and(|workers| workers.to_string() == model.to_string()) => Some(Ok(model)),
            Some(_) => Some(Err("the manager runs without extensions, and pi does not have its model without them; set manager.model to one that needs no provider extension".into())),
            None => needs_a_model.then(|| workers.cloned().ok_or_else(|| "the jobs have several models, and none is the manager's; set manager.model".into())),
        };
        warnings.extend(setup.manager_model.iter().filter_map(|model| model.clone().err()));
        Ok(warnings)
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
        let plain = executor.launcher(&project, &owner, &limits, &force_stop);
        let (launcher, confinement) =
            blocking(move || executor.preflight_launcher(&project, &owner, &limits, &force_stop)).await?;
        let recent = || RecentPreflight::of(&self.store.dir().0, &plain, &invocation);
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
        if let Some((recent, model)) = recent().zip(found.as_ref().ok()) {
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

/// A warning, if some job's work would be reviewed by the model that does it.
pub(super) fn own_reviewer(ExpandedPlan { jobs, setup, .. }: &ExpandedPlan) -> Option<String> {
    let own = |config: &Config, contract: &Contract| {
        let models = models_of(config, contract, setup);
        models
            .reviewer
            .filter(|reviewer| models.escalation_order.contains(reviewer))
    };
    let of_rows = || {
        let contract = setup.rows.as_ref()?.acceptance.clone().unwrap_or_default();
        own(&setup.settings, &contract.over(&setup.settings.acceptance_defaults))
    };
    let mut reviewed = jobs.iter().filter(|job| job.acceptance.review.is_some());
    let model = reviewed
        .find_map(|job| own(&for_job(&setup.settings, job, &setup.flags).ok()?, &job.acceptance))
        .or_else(of_rows)?;
    Some(format!(
        "the reviewer is the worker's own model, {model}, and shares its blind spots; set review.model or manager.model"
    ))
}
