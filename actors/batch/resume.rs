//! Takes on a stored batch: becomes its owner, applies the user's overrides, and checks that it can go on.

use std::{collections::HashSet, num::NonZeroUsize, sync::Arc};

use serde_json::json;

use super::{
    admit::{Admission, Admitted, Ownership},
    core::Ledger,
    models::WantedModels,
    moving, reruns,
};
use crate::{
    adapters::{blocking, git},
    confinement::MachineSurvey,
    landing,
    model::{BatchId, BatchSetup, ErrorCode, JobRecord, Result},
    plan::{WorkerVariables, model_of},
    settings::{Overrides, layered, merge},
};

/// A stored batch that has a new owner, and whose models have yet to pass their preflight.
struct TakenOver {
    ownership: Ownership,
    /// The setup with the overrides applied, which is not stored yet.
    setup: BatchSetup,
    /// The models that its jobs need, or `None` if the batch has ended and is only being looked at.
    wanted: Option<WantedModels>,
}

impl Admission {
    /// Becomes the owner of a stored batch, applies the overrides, and checks that it can go on.
    pub(crate) async fn resume(self, id: BatchId, overrides: Overrides) -> Result<Admitted> {
        self.may_admit()?;
        let ceiling = overrides.concurrency;

        let admission = self.clone();
        let TakenOver {
            ownership,
            mut setup,
            wanted,
        } = git::call(move || admission.take_over(id, &overrides)).await?;
        let Some(wanted) = wanted else {
            return Ok(Admitted::Owned(ownership));
        };

        let warnings = self
            .pin(wanted, &mut setup, &ownership.worker_variables, &ownership.survey)
            .await?;
        blocking(move || {
            self.store_new_setup(&ownership.id, setup, ceiling, warnings)?;
            Ok(Admitted::Owned(ownership))
        })
        .await
    }

    /// Takes the batch's locks, and makes the checks that need no model. Blocks.
    fn take_over(mut self, id: BatchId, overrides: &Overrides) -> Result<TakenOver> {
        // An unknown id is refused here, before `own` makes a folder for it.
        self.store.batch(&id)?;
        let lock = self.own(&id)?;
        self.store.verify()?;
        moving::follow_the_project(&self.store, &self.settings, &id)?;

        let mut setup = self.store.setup(&id)?;
        let mut worker_variables = WorkerVariables::recover(&setup, Some(&id), &self.settings, overrides)?;
        apply_overrides(&mut setup, overrides)?;
        worker_variables.take_from(&mut setup);
        let survey = MachineSurvey::of_batch(&self.settings, &setup)?;
        self.settings = survey.confining_git(&self.settings);

        let (_, jobs) = self.store.batch_and_jobs(&id)?;
        // A stored control, such as `queue retry`, may reopen any job.
        let may_reopen = !self.store.controls(&id)?.is_empty();
        let wanted = self.models_of_open_jobs(&id, &jobs, may_reopen, &setup, &worker_variables)?;

        let goes_on = may_reopen || !self.store.batch(&id)?.status.status.has_ended();
        let mut branch = None;
        if goes_on {
            let may_run = jobs
                .iter()
                .filter(|job| !job.has_ended() || (may_reopen && job.proof().is_none()))
                .map(|job| &job.id)
                .collect();
            reruns::refuse_running_twice(&self.store, &id, Some(&id), &may_run)?;
            landing::refuse_lost_work(&setup, &self.store.batch(&id)?, &jobs, &self.settings.git())?;
            let folders = jobs.iter().map(|job| job.latest().cwd.clone()).collect();
            self.check_sandbox(&setup, &survey, folders)?;
            branch = self
                .claim(&id, &setup, &worker_variables, &survey)?
                .map(|claimed| claimed.lock);
        }
        setup.managed &= setup.settings.manager.enabled;

        Ok(TakenOver {
            ownership: Ownership {
                id,
                worker_variables: Arc::new(worker_variables),
                survey,
                branch,
                _lock: lock,
            },
            setup,
            wanted: goes_on.then_some(wanted),
        })
    }

    /// The models of the jobs that may still run, and of the goal's jobs. With `may_reopen`, any job may run. Blocks.
    fn models_of_open_jobs(
        &self,
        id: &BatchId,
        jobs: &[JobRecord],
        may_reopen: bool,
        setup: &BatchSetup,
        worker_variables: &WorkerVariables,
    ) -> Result<WantedModels> {
        let open: HashSet<_> = jobs
            .iter()
            .filter(|job| may_reopen || !job.has_ended() || job.is_under_review())
            .map(|job| &job.id)
            .collect();

        let mut wanted = WantedModels::new();
        let results = self.store.map_specs(id, |job| {
            if open.contains(&job.id) && !job.id.is_a_try() {
                self.want(&mut wanted, &job, setup, worker_variables)
            } else {
                Ok(())
            }
        })?;
        for result in results {
            result?;
        }
        self.want_for_the_goal(&mut wanted, setup, worker_variables)?;
        Ok(wanted)
    }

    /// Commits the setup and the preflight's warnings, and gives each job that has not started its new model. Blocks.
    fn store_new_setup(
        &self,
        id: &BatchId,
        mut setup: BatchSetup,
        ceiling: Option<NonZeroUsize>,
        warnings: Vec<String>,
    ) -> Result<()> {
        let (mut batch, jobs) = self.store.batch_and_jobs(id)?;
        self.apply_settings(&mut batch, &mut setup, ceiling, JobRecord::most_at_once(&jobs));
        batch.has_moved = false;
        batch.status.warnings.retain(|warning| !warnings.contains(warning));
        batch.status.warnings.extend(warnings);

        let models = self.store.map_specs(id, |job| model_of(&job, &setup).ok())?;
        let mut ledger = Ledger::new(batch, jobs);
        for (job, model) in models.into_iter().enumerate() {
            let record = &ledger.jobs()[job];
            if let Some(model) = model
                && model != record.latest().model
                && record.started_at.is_none()
                && !record.has_ended()
            {
                ledger.try_mut(job).model = model;
            }
        }

        ledger.put_setup(setup);
        self.store.commit_now(ledger.take_commit())?;
        Ok(())
    }
}

/// Lays the overrides over a stored setup. It refuses those that would change where the batch's jobs work.
fn apply_overrides(setup: &mut BatchSetup, overrides: &Overrides) -> Result<()> {
    let ran_on_hosts = setup.runs_on_hosts();
    setup.settings = layered([&json!(setup.settings), &overrides.table])?;
    setup.put_the_goal_among_the_checks();

    if setup.runs_on_hosts() != ran_on_hosts {
        let why = "a batch cannot move between this machine and other hosts; `rerun` its jobs as a new batch";
        return Err(ErrorCode::Usage.because(why));
    }
    if let Some(in_place) = overrides.table.pointer("/worker/inPlace")
        && *in_place != setup.is_in_place()
    {
        let why = "whether a batch works in place is settled when it starts; `rerun` its jobs as a new batch";
        return Err(ErrorCode::Usage.because(why));
    }

    merge(&mut setup.flags, &overrides.table);
    Ok(())
}
