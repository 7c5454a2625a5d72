//! Which model a job runs on, once the preflight has pinned the names.

use super::layers::for_job;
use crate::model::{BatchSetup, Config, ErrorCode, JobSpec, PinnedModel, Result};

/// The model that a job with these settings runs on.
pub(crate) fn pinned(config: &Config, setup: &BatchSetup) -> Result<PinnedModel> {
    let model = setup.models.get(config.worker.model.as_deref().unwrap_or_default());
    let model = model
        .ok_or_else(|| ErrorCode::Preflight.because("its model has not been through the preflight; run `resume`"))?;
    Ok(PinnedModel { thinking: config.worker.thinking.or(model.thinking), ..model.clone() })
}

pub(crate) fn model_of(job: &JobSpec, setup: &BatchSetup) -> Result<String> {
    Ok(pinned(&for_job(&setup.settings, job, &setup.flags)?, setup)?.to_string())
}
