//! The checks that `queue amend` puts in place of a batch's.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{BatchSetup, Contract, JobSpec, RowTemplates};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Amendment {
    /// Those whose contracts differ, in plan order.
    pub jobs: Vec<JobSpec>,
    #[serde(default)]
    pub prepare: Vec<String>,
    pub setup: Vec<String>,
    pub checks: Vec<String>,
    /// For jobs that are added later, and as the plan wrote them, for a rerun.
    pub defaults: Contract,
    pub written_defaults: Option<Value>,
    pub rows: Option<RowTemplates>,
    pub source: Option<PlanSource>,
}

/// A plan's file, and what it said.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct PlanSource {
    pub path: PathBuf,
    pub digest: u64,
}

impl Amendment {
    pub(crate) fn apply_to(&self, batch: &mut BatchSetup) {
        Self::remove_replaced(&mut batch.flags);
        if let Some(tables) = batch.plan_tables.as_object_mut() {
            tables.retain(|key, _| key != "acceptanceDefaults");
        }
        batch.settings.acceptance_defaults = self.defaults.clone();
        if let Some(defaults) = &self.written_defaults {
            batch.plan_tables["acceptanceDefaults"] = defaults.clone();
        }
        if batch.queue.is_some() {
            (batch.settings.queue.setup, batch.settings.queue.checks) = (self.setup.clone(), self.checks.clone());
            batch.settings.queue.prepare.clone_from(&self.prepare);
            batch.plan_tables["queue"]["prepare"] = json!(self.prepare);
            batch.plan_tables["queue"]["setup"] = json!(self.setup);
            batch.plan_tables["queue"]["checks"] = json!(self.checks);
        }
        batch
            .rows
            .iter_mut()
            .zip(&self.rows)
            .for_each(|(stored, new)| stored.acceptance.clone_from(&new.acceptance));
        batch.source.clone_from(&self.source);
    }

    /// From the flags.
    pub(crate) fn remove_replaced(flags: &mut Value) {
        // What flags such as `--review` and `--allow` gave is in no plan.
        const FROM_FLAGS: [&str; 6] = ["review", "reportSchema", "skipIfMet", "allow", "failsBefore", "heldOut"];
        if let Some(defaults) = flags.get_mut("acceptanceDefaults").and_then(Value::as_object_mut) {
            defaults.retain(|key, _| FROM_FLAGS.contains(&key.as_str()));
        }
        if let Some(queue) = flags.get_mut("queue").and_then(Value::as_object_mut) {
            queue.retain(|key, _| !["prepare", "setup", "checks"].contains(&key.as_str()));
        }
    }
}
