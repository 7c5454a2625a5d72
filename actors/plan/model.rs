//! Which models a job may run on, once the preflight has pinned the names.

use crate::{
    model::{BatchSetup, Config, Contract, ErrorCode, JobModels, JobSpec, PinnedModel, Result},
    settings::layers::for_job,
};

/// The name of the model that a job starts on, as the user wrote it. pi's default has the empty name.
fn starting_model(config: &Config) -> &str {
    config.worker.model.as_deref().unwrap_or_default()
}

/// The name of the reviewer's model, if the contract has a review: its own, or else the manager's, or else the
/// workers'.
fn reviewer<'a>(contract: &'a Contract, batch: &'a Config) -> Option<&'a str> {
    let review = contract.review.as_ref()?;
    Some(
        review
            .model
            .as_deref()
            .or(batch.manager.model.as_deref())
            .unwrap_or(starting_model(batch)),
    )
}

/// The models that a job with these settings may need beside its first, each with the key that names it.
pub(crate) fn further_models<'a>(
    config: &'a Config,
    contract: &'a Contract,
    batch: &'a Config,
) -> Vec<(&'static str, &'a str)> {
    let mut models = Vec::new();
    for model in &config.worker.escalate {
        models.push(("worker.escalate", model.as_str()));
    }
    for model in &config.worker.fallback {
        models.push(("worker.fallback", model.as_str()));
    }
    if let Some(model) = reviewer(contract, batch) {
        models.push(("review.model", model));
    }
    models
}

/// The models of a job with these settings and this contract, as the preflight resolved them.
pub(crate) fn models_of(config: &Config, contract: &Contract, setup: &BatchSetup) -> JobModels {
    let name = |written: &str| {
        setup
            .models
            .get(written)
            .map_or_else(|| written.to_owned(), PinnedModel::to_string)
    };
    JobModels {
        escalation_order: [starting_model(config)]
            .into_iter()
            .chain(config.worker.escalate.iter().map(String::as_str))
            .map(name)
            .collect(),
        fallback: config.worker.fallback.iter().map(|model| name(model)).collect(),
        reviewer: reviewer(contract, &setup.settings).map(name),
    }
}

/// Finds one of a job's models by its `provider/id`. The same model may be written twice, with two thinking levels, so
/// the entry for the job's `escalation_level` is tried first.
pub(crate) fn pinned(
    name: &str,
    (config, escalation_level): (&Config, usize),
    setup: &BatchSetup,
) -> Result<PinnedModel> {
    let written = match escalation_level {
        0 => Some(starting_model(config)),
        level => config.worker.escalate.get(level - 1).map(String::as_str),
    };
    let of_this_level = written.and_then(|written| setup.models.get(written));
    let mut models = of_this_level.into_iter().chain(setup.models.values());
    let model = models.find(|model| model.to_string() == name).ok_or_else(not_pinned)?;
    Ok(PinnedModel {
        thinking: config.worker.thinking.or(model.thinking),
        ..model.clone()
    })
}

/// The model that the job starts on, as `provider/id`.
pub(crate) fn model_of(job: &JobSpec, setup: &BatchSetup) -> Result<String> {
    let config = for_job(&setup.settings, job, &setup.flags)?;
    setup
        .models
        .get(starting_model(&config))
        .map(PinnedModel::to_string)
        .ok_or_else(not_pinned)
}

/// Whether all the models that the job may need have been through the batch's preflight. It is asked for a job that
/// joins a batch, or gets another contract.
pub(super) fn has_pinned_models(job: &JobSpec, setup: &BatchSetup) -> Result<bool> {
    let config = for_job(&setup.settings, job, &setup.flags)?;
    let further = further_models(&config, &job.acceptance, &setup.settings)
        .into_iter()
        .map(|(_, model)| model);
    Ok(further
        .chain([starting_model(&config)])
        .all(|model| setup.models.contains_key(model)))
}

fn not_pinned() -> crate::model::Error {
    ErrorCode::Preflight.because("its model has not been through the preflight; run `resume`")
}
