//! Keeps the values of `worker.env` in memory. They may be secrets, so only their names are stored.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use serde_json::{Value, json};

use super::{matching::match_in_order, parsed::Plan};
use crate::{
    adapters::store::Store,
    model::{BatchId, BatchSetup, ErrorCode, JobId, JobSpec, Result, Variables, text::digest},
    settings::{Settings, overrides::Overrides},
};

/// The values of environment variables, by their names.
type Values = BTreeMap<String, String>;

/// The values of a batch's `worker.env`, by the layer that set them.
#[derive(Clone, Default)]
pub(crate) struct WorkerVariables {
    /// The values from the settings and from the plan's own `worker`.
    batch: Values,
    /// The values from each job's own `worker`.
    jobs: HashMap<JobId, Values>,
    /// The values from `--set`.
    flags: Values,
    /// The variables that a flag has set, now or earlier. No file's value stands in for one of those.
    set_by_flags: BTreeSet<String>,
    /// The variables in `set_by_flags` for which the environment has had another value, so that it cannot stand in
    /// either.
    shadowed: Vec<String>,
}

/// Leaves the values out, since they may be secrets.
impl std::fmt::Debug for WorkerVariables {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("WorkerVariables")
    }
}

impl WorkerVariables {
    /// Reads again what was not stored: from the plan file if it is still there, and from today's settings. `batch` is
    /// the stored batch that goes on, or that is run again.
    pub(crate) fn recover(
        setup: &BatchSetup,
        batch: Option<&BatchId>,
        settings: &Settings,
        overrides: &Overrides,
    ) -> Result<Self> {
        let mut recovered = Self::default();
        if let Some(plan) = setup.plan_file.as_ref().and_then(|path| Plan::from_file(path).ok()) {
            let stored = match batch {
                Some(batch) => jobs_with_variables(&Store::at(settings.state_dir()), batch)?,
                None => Vec::new(),
            };
            recovered = Self::written_in(&plan, &stored);
        }
        recovered.shadowed.clone_from(&setup.shadowed_variables);
        Ok(recovered.with_settings(settings, overrides))
    }

    /// Reads the values from a plan file without expanding it. The plan may no longer expand, since it lacks its flags
    /// and its jobs have changed the project. Its entries are matched with the stored jobs, and one that cannot be
    /// matched for certain gives no value.
    fn written_in(plan: &Plan, stored: &[StoredJob]) -> Self {
        let mut recovered = Self {
            batch: take(plan.file.tables().get_mut("worker")),
            ..Self::default()
        };
        let mut unnamed_prompts = Vec::new();
        let mut unnamed_values = Vec::new();
        for entry in &plan.file.jobs {
            if variable_names(entry.worker.as_ref()).next().is_none() {
                continue;
            }
            let values = take(entry.worker.clone().as_mut());
            if let Some(id) = &entry.id {
                recovered.jobs.insert(id.0.as_str().into(), values);
            } else {
                unnamed_prompts.push(digest(&entry.prompt));
                unnamed_values.push(values);
            }
        }
        let stored: Vec<_> = stored
            .iter()
            .filter(|job| !recovered.jobs.contains_key(&job.id))
            .collect();
        let stored_prompts: Vec<_> = stored.iter().map(|job| job.prompt).collect();
        for (values, partner) in unnamed_values
            .into_iter()
            .zip(match_in_order(&unnamed_prompts, &stored_prompts))
        {
            if let Some(partner) = partner {
                recovered.jobs.insert(stored[partner].id.clone(), values);
            }
        }
        recovered
    }

    /// Takes the values out of a batch's set-up, and leaves the names.
    pub(crate) fn take_from(&mut self, setup: &mut BatchSetup) {
        for (name, value) in &mut setup.settings.worker.env {
            if let Some(value) = value.take() {
                self.batch.insert(name.clone(), value);
            }
        }
        take(setup.plan_tables.get_mut("worker"));
        self.flags.extend(take(setup.flags.get_mut("worker")));
        self.set_by_flags
            .extend(variable_names(setup.flags.get("worker")).cloned());
        // A webhook is a secret and a command often holds one. Both belong to whoever runs the batch.
        setup.settings.notify = Default::default();
        setup.settings.serve = Default::default();
        if let Some(flags) = setup.flags.as_object_mut() {
            flags.remove("notify");
        }
    }

    /// The names of the variables that a flag sets, and for which the environment has another value.
    pub(super) fn flags_that_differ_from_the_environment(&self, settings: &Settings) -> Vec<String> {
        let mut names = Vec::new();
        for (name, value) in &self.flags {
            let inherited = settings.environment.get(std::ffi::OsStr::new(name));
            if inherited.is_some_and(|inherited| inherited != value.as_str()) {
                names.push(name.clone());
            }
        }
        names
    }

    pub(super) fn is_empty(&self) -> bool {
        self.batch.is_empty() && self.jobs.is_empty()
    }

    /// Takes the values out of a job's own `worker.env`, and leaves the names.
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

    /// Adds the values of `other` for the batch's variables and the jobs that have none here.
    pub(super) fn fall_back_on(&mut self, other: Self) {
        self.batch = other.batch.into_iter().chain(std::mem::take(&mut self.batch)).collect();
        self.jobs = other.jobs.into_iter().chain(std::mem::take(&mut self.jobs)).collect();
    }

    /// The job's variables with their values. Each comes from the layer that set it at first, since the value of a
    /// lower layer would be another one. As a last resort a value comes from the variable of the same name.
    pub(crate) fn values(&self, job: Option<&JobSpec>, names: &Variables, settings: &Settings) -> Result<Values> {
        let own = job.and_then(|job| self.jobs.get(job.repairs.as_ref().unwrap_or(&job.id)));
        let value = |name: &String| {
            let is_the_jobs = variable_names(job.and_then(|job| job.worker.as_ref())).any(|own_name| own_name == name);
            let layer = if self.set_by_flags.contains(name) {
                Some(&self.flags)
            } else if is_the_jobs {
                own
            } else {
                Some(&self.batch)
            };
            let held = layer.and_then(|values| values.get(name).cloned());
            if held.is_none() && self.shadowed.contains(name) {
                return Err(ErrorCode::Settings.because(format!(
                    "the batch needs worker.env.{name}, whose value is never stored; pass --set worker.env.{name}=VALUE again"
                )));
            }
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

/// A stored job that has variables of its own.
struct StoredJob {
    id: JobId,
    /// The digest of its prompt.
    prompt: u64,
}

/// The jobs with variables of their own, in the first batch that this one descends from.
fn jobs_with_variables(store: &Store, batch: &BatchId) -> Result<Vec<StoredJob>> {
    let mut first = batch.clone();
    while let Some(parent) = store
        .batch(&first)?
        .status
        .parent_batch_id
        .filter(|parent| store.batch(parent).is_ok())
    {
        first = parent;
    }
    let jobs = store.map_specs(&first, |job| {
        let has_variables = variable_names(job.worker.as_ref()).next().is_some();
        (has_variables && job.can_be_awaited()).then(|| StoredJob {
            prompt: digest(&job.prompt),
            id: job.id,
        })
    })?;
    Ok(jobs.into_iter().flatten().collect())
}

/// The names in a `worker` table's `env`.
fn variable_names(worker: Option<&Value>) -> impl Iterator<Item = &String> {
    let variables = worker.and_then(|worker| worker.get("env")?.as_object());
    variables.into_iter().flat_map(|variables| variables.keys())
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
    fn an_entry_with_no_id_keeps_its_value_whatever_number_it_would_get_now() {
        let entry = |prompt: &str, value: &str| json!({"prompt": prompt, "worker": {"env": {"NAME": value}}});
        let stored = ["t007", "t008"].map(|id| StoredJob {
            id: id.into(),
            prompt: digest("Deploy."),
        });
        let recovered = |jobs: Value| {
            let plan = json!({"worker": {"env": {"NAME": "of the plan"}}, "each": ["*.gone"], "jobs": jobs});
            WorkerVariables::written_in(&Plan::from_json(plan.to_string().as_bytes()).unwrap(), &stored)
        };

        let same = recovered(json!([entry("Deploy.", "production"), entry("Deploy.", "staging")]));
        assert_eq!(same.batch["NAME"], "of the plan");
        assert_eq!(
            stored.each_ref().map(|job| &same.jobs[&job.id]["NAME"]),
            ["production", "staging"]
        );

        assert!(recovered(json!([entry("Deploy.", "staging")])).jobs.is_empty());
    }
}
