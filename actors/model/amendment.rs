//! The checks and prompts that `queue amend` puts in place of a batch's.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{BatchSetup, Contract, JobSpec, RowTemplates};

/// The checks and prompts that replace a stored batch's, and the record of where they came from.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Amendment {
    /// The jobs whose contract or prompt differs, in plan order.
    pub jobs: Vec<JobSpec>,
    /// The new `queue.prepare`.
    #[serde(default)]
    pub prepare: Vec<String>,
    /// The new `queue.setup`.
    pub setup: Vec<String>,
    /// The new `queue.checks`.
    pub checks: Vec<String>,
    /// The new `acceptanceDefaults`, with every layer applied. Jobs that are added later get these.
    pub defaults: Contract,
    /// The `acceptanceDefaults` table as the plan wrote it, which a rerun needs.
    pub written_defaults: Option<Value>,
    pub rows: Option<RowTemplates>,
    pub source: Option<PlanSource>,
    #[serde(default)]
    pub flag_checks: FlagChecks,
    /// The prefixes that the new prompts share, for the provider's cache.
    #[serde(default)]
    pub shared_starts: Vec<super::SharedStart>,
}

/// The checks that `--check`, `--only` and `--branch-check` gave. They are in no plan file.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct FlagChecks {
    pub commands: Vec<String>,
    pub allowed_write_paths: Vec<String>,
    pub branch_checks: Vec<String>,
}

impl FlagChecks {
    /// Lays these lists over the earlier ones. An empty list leaves the earlier one in place.
    pub fn over(&self, earlier: &Self) -> Self {
        let newest = |new: &Vec<String>, old: &Vec<String>| if new.is_empty() { old.clone() } else { new.clone() };
        Self {
            commands: newest(&self.commands, &earlier.commands),
            allowed_write_paths: newest(&self.allowed_write_paths, &earlier.allowed_write_paths),
            branch_checks: newest(&self.branch_checks, &earlier.branch_checks),
        }
    }
}

/// The path of a plan's file, and a digest of its text.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PlanSource {
    pub path: PathBuf,
    pub digest: u64,
}

impl Amendment {
    /// Writes the amendment into the batch's setup. The caller replaces the jobs themselves.
    pub fn apply_to(&self, batch: &mut BatchSetup) {
        batch.flag_checks = self.flag_checks.clone();
        for start in &self.shared_starts {
            if !batch.shared_starts.contains(start) {
                batch.shared_starts.push(*start);
            }
        }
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
        if let (Some(stored), Some(new)) = (&mut batch.rows, &self.rows) {
            stored.acceptance.clone_from(&new.acceptance);
            stored.prompt.clone_from(&new.prompt);
        }
        batch.source.clone_from(&self.source);
    }
}
