//! The values of `worker.env`. They may be keys, so only their names are stored.

use std::{
    cell::LazyCell,
    collections::{BTreeMap, HashMap},
};

use serde_json::{Value, json};

use super::{
    jobs::{Expansion, id_by_position},
    overrides::Overrides,
    parsed::Plan,
    settings::Settings,
};
use crate::model::{BatchSetup, BestOf, ErrorCode, JobId, JobSpec, Result, Variables};

type Values = BTreeMap<String, String>;

#[derive(Clone, Default)]
pub(crate) struct WorkerVariables {
    batch: Values,
    jobs: HashMap<JobId, Values>,
    flags: Values,
}

impl std::fmt::Debug for WorkerVariables {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("WorkerVariables")
    }
}

impl WorkerVariables {
    /// Reads again what was not stored: from the plan file if it is still there, and from today's settings.
    pub(crate) fn recover(setup: &BatchSetup, settings: &Settings, overrides: &Overrides) -> Self {
        let plan = setup.plan_file.as_ref().and_then(|path| Plan::from_file(path).ok());
        plan.map(|plan| Self::written_in(plan, settings))
            .unwrap_or_default()
            .with_settings(settings, overrides)
    }

    /// The plan may no longer expand: it lacks its flags, and its jobs have changed the project.
    fn written_in(plan: Plan, settings: &Settings) -> Self {
        // With one try each, its rows need no queue.
        let plan = Plan {
            best_of: Some(BestOf::default()),
            ..plan
        };
        let rows = LazyCell::new(|| {
            Expansion::new(&plan, settings, &settings.config, "batch", None)
                .count_rows()
                .ok()
        });
        let jobs = plan.file.jobs.iter().enumerate().filter_map(|(index, entry)| {
            let values = Some(take(entry.worker.clone().as_mut())).filter(|values| !values.is_empty())?;
            let id = match &entry.id {
                Some(id) => id.0.clone(),
                None => id_by_position((*rows)? + index),
            };
            Some((JobId::from(id.as_str()), values))
        });
        let jobs = jobs.collect();
        Self {
            batch: take(plan.file.tables().get_mut("worker")),
            jobs,
            flags: Values::new(),
        }
    }

    /// Takes the values out of a batch's set-up, and leaves the names.
    pub(crate) fn take_from(&mut self, setup: &mut BatchSetup) {
        self.batch.extend(
            setup
                .settings
                .worker
                .env
                .iter_mut()
                .filter_map(|(name, value)| Some((name.clone(), value.take()?))),
        );
        take(setup.plan_tables.get_mut("worker"));
        self.flags.extend(take(setup.flags.get_mut("worker")));
        // A command that notifies often holds a token, and belongs to whoever runs the batch.
        setup.settings.notify.command = None;
        setup.settings.serve = Default::default();
        setup.flags.as_object_mut().and_then(|flags| flags.remove("notify"));
    }

    pub(super) fn is_empty(&self) -> bool {
        self.batch.is_empty() && self.jobs.is_empty()
    }

    pub(super) fn take_from_job(&mut self, job: &mut JobSpec) {
        let values = take(job.worker.as_mut());
        if !values.is_empty() {
            self.jobs.insert(job.id.clone(), values);
        }
    }

    /// Adds the values that the settings and the flags give.
    fn with_settings(mut self, settings: &Settings, overrides: &Overrides) -> Self {
        for (name, value) in &settings.config.worker.env {
            if let Some(value) = value {
                self.batch.entry(name.clone()).or_insert_with(|| value.clone());
            }
        }
        self.flags = take(overrides.table.clone().get_mut("worker"));
        self
    }

    /// Fills in what this one lacks.
    pub(super) fn fall_back_on(&mut self, other: Self) {
        self.batch = other.batch.into_iter().chain(std::mem::take(&mut self.batch)).collect();
        self.jobs = other.jobs.into_iter().chain(std::mem::take(&mut self.jobs)).collect();
    }

    /// The job's variables with their values. As a last resort a value comes from the variable of the same name.
    pub(crate) fn values(&self, job: Option<&JobSpec>, names: &Variables, settings: &Settings) -> Result<Values> {
        let own = job.and_then(|job| self.jobs.get(job.repairs.as_ref().unwrap_or(&job.id)));
        let value = |name: &String| {
            let held = [Some(&self.flags), own, Some(&self.batch)]
                .into_iter()
                .find_map(|values| values?.get(name).cloned());
            let inherited = || {
                Some(
                    settings
                        .environment
                        .get(std::ffi::OsStr::new(name))?
                        .to_string_lossy()
                        .into_owned(),
                )
            };
            held.or_else(inherited).map(|value| (name.clone(), value)).ok_or_else(|| {
                ErrorCode::Settings.because(format!(
                    "the batch needs worker.env.{name}, whose value is never stored; export {name}, or pass --set worker.env.{name}=VALUE"
                ))
            })
        };
        names.keys().map(value).collect()
    }
}

/// Takes the values out of a `worker` table's `env`.
fn take(worker: Option<&mut Value>) -> Values {
    let variables = worker
        .and_then(|worker| worker.get_mut("env")?.as_object_mut())
        .into_iter()
        .flatten();
    let text = |value: Value| value.as_str().map_or_else(|| json!(value).to_string(), str::to_owned);
    variables
        .filter(|(_, value)| !value.is_null())
        .map(|(name, value)| (name.clone(), text(value.take())))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_are_recovered_from_a_plan_that_no_longer_expands() {
        let project = tempfile::tempdir().unwrap();
        let (settings, path) = (Settings::new(project.path()).unwrap(), project.path().join("plan.json"));
        let env = |value: &str| json!({"env": {"NAME": value}});
        let mut plan = json!({
            "worker": env("of the plan"), "matrix": [{"id": "row"}], "promptTemplate": "x",
            "jobs": [{"id": "a", "prompt": "x", "worker": env("of a")}, {"prompt": "x", "worker": env("of the third")}],
        });
        std::fs::write(&path, plan.to_string()).unwrap();
        let setup = Plan::from_file(&path).unwrap().expand(&settings).unwrap().setup;
        let recovered = |plan: &Value| {
            std::fs::write(&path, plan.to_string()).unwrap();
            assert!(Plan::from_file(&path).unwrap().expand(&settings).is_err());
            WorkerVariables::recover(&setup, &settings, &Overrides::default())
        };

        plan["jobs"][0]["after"] = json!(["gone"]);
        let secrets = recovered(&plan);
        assert_eq!(secrets.batch["NAME"], "of the plan");
        assert_eq!(secrets.jobs[&JobId::from("t003")]["NAME"], "of the third");

        plan["each"] = json!(["*.gone"]);
        let secrets = recovered(&plan);
        assert_eq!(secrets.batch["NAME"], "of the plan");
        assert_eq!(secrets.jobs[&JobId::from("a")]["NAME"], "of a");
    }
}
