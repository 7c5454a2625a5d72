//! The values of `worker.env`. They may be keys, so only their names are stored.

use std::collections::{BTreeMap, HashMap};

use serde_json::{Value, json};

use super::{overrides::Overrides, settings::Settings};
use crate::model::{BatchSetup, ErrorCode, JobId, JobSpec, Result, Variables};

type Values = BTreeMap<String, String>;

#[derive(Clone, Default)]
pub(crate) struct Secrets {
    batch: Values,
    jobs: HashMap<JobId, Values>,
    flags: Values,
}

impl std::fmt::Debug for Secrets {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Secrets")
    }
}

impl Secrets {
    /// Takes the values out of a batch's set-up, and leaves the names.
    pub(crate) fn take_from(&mut self, setup: &mut BatchSetup) {
        self.batch.extend(
            setup.settings.worker.env.iter_mut().filter_map(|(name, value)| Some((name.clone(), value.take()?))),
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
    pub(super) fn with_settings(mut self, settings: &Settings, overrides: &Overrides) -> Self {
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
            let held =
                [Some(&self.flags), own, Some(&self.batch)].into_iter().find_map(|values| values?.get(name).cloned());
            let inherited =
                || Some(settings.environment.get(std::ffi::OsStr::new(name))?.to_string_lossy().into_owned());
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
    let variables = worker.and_then(|worker| worker.get_mut("env")?.as_object_mut()).into_iter().flatten();
    let text = |value: Value| value.as_str().map_or_else(|| json!(value).to_string(), str::to_owned);
    variables.filter(|(_, value)| !value.is_null()).map(|(name, value)| (name.clone(), text(value.take()))).collect()
}
