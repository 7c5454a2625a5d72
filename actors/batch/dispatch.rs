//! Holds what the batch needs to start an attempt, and finds the settings and the executor of a job.

use std::sync::Arc;

use super::{daily_budget::DailyBudget, inputs::InputFiles};
use crate::{
    adapters::store::Store,
    checkout::SavedCheckout,
    confinement::MachineSurvey,
    landing::OwnSettings,
    model::{BatchId, BatchSetup, Config, JobId, JobSpec, Result},
    plan::WorkerVariables,
    settings::{Settings, for_job},
    worker::{CheckInputsCache, Executor, IdlePis},
};

/// What a batch needs to make the specs of its attempts. It is cloned to the threads that read the store.
#[derive(Clone)]
pub(super) struct Dispatcher {
    pub batch: BatchId,
    pub store: Store,
    pub settings: Arc<Settings>,
    pub setup: Arc<BatchSetup>,
    pub survey: Arc<MachineSurvey>,
    pub worker_variables: Arc<WorkerVariables>,
    pub checkout: SavedCheckout,
    pub input_files: InputFiles,
    pub idle_pis: IdlePis,
    pub check_inputs_cache: CheckInputsCache,
    /// The budget of the `serve` that runs the batch.
    pub daily_budget: Option<DailyBudget>,
}

impl Dispatcher {
    /// What the lander needs to run the job's commands. Blocks.
    pub(super) fn own_settings(&self, job: &JobId) -> Result<OwnSettings> {
        let job = self.store.spec(&self.batch, &job.of_job())?;
        let (config, executor) = self.executor_for(&job)?;
        let held_out = self.held_out(&job);
        Ok(OwnSettings {
            executor,
            limits: config.limits,
            is_particular: job.worker.is_some() || job.limits.is_some() || held_out.is_some(),
            held_out,
        })
    }

    /// The full path of the job's held-out files, if it has any.
    pub(super) fn held_out(&self, job: &JobSpec) -> Option<String> {
        let written = job.acceptance.held_out.as_ref()?;
        Some(self.settings.path(written.trim()).to_string_lossy().into_owned())
    }

    /// The job's settings, and the executor that starts its pi and its commands.
    pub(super) fn executor_for(&self, job: &JobSpec) -> Result<(Config, Executor)> {
        let mut config = for_job(&self.setup.settings, job, &self.setup.flags)?;
        // The plan's held-out files are hidden from every job already, but this job may have been added or amended
        // since.
        config.sandbox.hide.extend(self.held_out(job));
        let executor = Executor::new(
            &self.settings,
            &self.survey,
            &config,
            self.worker_variables
                .values(Some(job), &config.worker.env, &self.settings)?,
        )?;
        Ok((config, executor))
    }
}
