//! Checks jobs that are to join a batch which exists, as a plan's would be checked.

use serde_json::json;

use super::{jobs::Expansion, model::has_pinned_models, parsed::Plan};
use crate::{
    adapters::store::Store,
    input::{locate::KeyPath, source::Fault},
    model::{BatchId, Control, ErrorCode, JobSpec, Result},
    settings::{
        Settings,
        layers::{self, layered},
    },
};

impl Plan {
    /// Expands the plan into jobs for an existing batch. They must run under that batch's settings, watches and models.
    pub(crate) fn jobs_to_add(&self, settings: &Settings, store: &Store, batch: &BatchId) -> Result<Vec<JobSpec>> {
        let setup = store.setup(batch)?;
        let name = store.batch(batch)?.status.batch_name;
        let mut known = store.map_specs(batch, |job| JobSpec {
            prompt: String::new(),
            ..job
        })?;
        for (_, control) in store.controls(batch)? {
            if let Control::Add(jobs) = control {
                known.extend(jobs);
            }
        }

        if self.file.found_by().is_some() {
            let cause = "only the plan that starts a batch can take its rows from a job".into();
            return Err(self.source.error(&Fault(KeyPath::of("matrix"), cause)));
        }
        let tables = self.file.tables();
        layers::check(&tables).map_err(|fault| self.source.error(&fault))?;
        for (key, table) in tables.as_object().into_iter().flatten() {
            if key != "acceptanceDefaults" && setup.plan_tables.get(key) != Some(table) {
                let cause = "added jobs run under the batch's settings; remove this table";
                return Err(self.source.error(&Fault(KeyPath::of(key), cause.into())));
            }
        }
        let defaults = tables
            .get("acceptanceDefaults")
            .map(|defaults| json!({"acceptanceDefaults": defaults}));
        let mut config = layered([&json!(setup.settings)].into_iter().chain(&defaults))?;
        config.worker.in_place = setup.is_in_place();
        // The plan's list replaces the batch's, which has those of `--protect` in it.
        for path in &setup.protected {
            let protected = config.acceptance_defaults.protected_paths.get_or_insert_default();
            if !protected.contains(path) {
                protected.push(path.clone());
            }
        }
        let with_flags = self.with_flags_in_its_contracts()?;
        let expansion = Expansion::new(&with_flags, settings, &config, &name, setup.queue.as_ref());
        let mut jobs = expansion.after(known.iter().map(|job| &job.id)).jobs()?.jobs;
        if !self.file.watches.iter().all(|watch| setup.watches.contains(watch)) {
            let cause = "added jobs can wait only for the watches that the batch has".into();
            return Err(self.source.error(&Fault(KeyPath::of("watches"), cause)));
        }
        self.link(&mut jobs, &known, &setup, settings)?;
        for job in &jobs {
            let refusal =
                |cause: &str| Err(ErrorCode::Plan.because(format!("job {} cannot be added: {cause}", job.id)));
            if job.worker.as_ref().is_some_and(|worker| worker.get("env").is_some()) {
                return refusal("it is stored, and the values of worker.env never are; set them for the batch");
            }
            if !has_pinned_models(job, &setup)? {
                return refusal(
                    "its model has not been through this batch's preflight; use one that the batch has, or start another batch",
                );
            }
        }
        Ok(jobs)
    }
}
