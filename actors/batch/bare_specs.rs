//! Makes the specs of the attempts that serve the batch as a whole: a probe, and the manager's review.

use std::{num::NonZeroU32, time::Duration};

use super::dispatch::Dispatcher;
use crate::{
    manager::Chat,
    model::{JobId, PinnedModel, Result, Thinking},
    plan::pinned,
    worker::{Assignment, AttemptSpec, Executor},
};

/// How long a probe waits. One that gets nothing for this long has found the provider down.
const PROBE_PATIENCE: Duration = Duration::from_secs(20);

impl Dispatcher {
    /// Makes the spec of a probe. It has this job's keys and extensions, on which reaching the provider may depend.
    pub(super) fn probe(&self, job: &JobId, model: &str) -> Result<(AttemptSpec, Executor)> {
        let (mut config, executor) = self.executor_for(&self.store.spec(&self.batch, job)?)?;
        let model = PinnedModel {
            thinking: Some(Thinking::Off),
            ..pinned(model, (&config, 0), &self.setup)?
        };
        config.limits.provider_silence.0 = config.limits.provider_silence.0.min(PROBE_PATIENCE);
        config.throttle.give_up_after.0 = config.throttle.give_up_after.0.min(PROBE_PATIENCE);
        let mut spec = AttemptSpec::bare(
            self.batch.clone(),
            Assignment::Probe,
            config,
            model,
            self.settings.project.clone(),
        );
        spec.settings.limits.turns = Some(NonZeroU32::MIN);
        Ok((spec, executor))
    }

    /// Makes what the manager needs to call its model, or says why it cannot.
    pub(super) fn chat(&self) -> Result<Chat, String> {
        let config = self.setup.settings.for_manager();
        let model =
            self.setup.manager_model.clone().ok_or(
                "the batch was started with an embedding program's proposer, and has no model for its manager",
            )??;
        let executor = self
            .worker_variables
            .values(None, &config.worker.env, &self.settings)
            .and_then(|variables| Executor::new(&self.settings, &self.survey, &config, variables));
        let spec = AttemptSpec::bare(
            self.batch.clone(),
            Assignment::Manager,
            config,
            model,
            self.settings.project.clone(),
        );
        Ok(Chat {
            spec,
            executor: executor.map_err(|error| error.message)?,
        })
    }
}
