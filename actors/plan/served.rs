//! What `serve` adds to a plan, and what it refuses in one that comes from the inbox.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::{ExpandedPlan, Plan};
use crate::{
    model::{Budget, Config, ErrorCode, Result, text::some_of},
    settings::{Settings, layered, merge},
};

impl Plan {
    /// Returns the plan with its budget to be cut to the limits that `budget` sets.
    #[must_use]
    pub(crate) fn within(mut self, budget: Budget) -> Self {
        self.serve_additions.budgets.push(budget);
        self
    }

    /// Returns the plan with a queue's jobs set to continue after a crash, since no one is there to look at a
    /// quarantined job. An `onCrash` in the plan or the settings is kept.
    #[must_use]
    pub(crate) fn unattended(mut self, settings: &Settings) -> Self {
        let tables = self.file.tables();
        let mut layers = settings.layers.iter().chain([&tables]);
        if self.is_a_queue() && !layers.any(|layer| layer.pointer("/recovery/onCrash").is_some()) {
            self.serve_additions
                .tables
                .push(json!({"recovery": {"onCrash": "continue"}}));
        }
        self
    }

    pub(crate) fn is_a_queue(&self) -> bool {
        self.branch.is_some() || self.tables_with_serve_additions().get("queue").is_some()
    }

    /// Returns the plan as a queue, on the usual branch if it names none.
    #[must_use]
    pub(crate) fn into_queue(mut self) -> Self {
        self.serve_additions.tables.push(json!({"queue": {}}));
        self
    }

    /// The plan's own tables, with those that `serve` has added.
    pub(super) fn tables_with_serve_additions(&self) -> Value {
        let mut tables = self.file.tables();
        for added in &self.serve_additions.tables {
            merge(&mut tables, added);
        }
        tables
    }

    /// The `queue.branch` that the plan or the settings give.
    pub(crate) fn chosen_branch(&self, settings: &Settings) -> Result<Option<String>> {
        Ok(self.config(settings)?.queue.branch)
    }

    /// The settings that the plan's batch would have, apart from those of flags.
    pub(super) fn config(&self, settings: &Settings) -> Result<Config> {
        layered(settings.layers.iter().chain([&self.file.tables()]))
    }

    /// Refuses a plan that gives its jobs more than the settings do, by the rules for a project's settings file.
    pub(crate) fn refuse_loosening(&self, settings: &Settings) -> Result<()> {
        let ExpandedPlan { jobs, .. } = self.expand(settings)?;
        let checkout = settings.checkout_for(&settings.project);
        let mut layers = vec![self.file.tables()];
        let mut keys = BTreeSet::new();
        for entry in &self.file.jobs {
            let layer = json!({"worker": entry.worker.clone().unwrap_or(json!({}))});
            if !layers.contains(&layer) {
                layers.push(layer);
            }
        }
        for layer in &layers {
            keys.extend(settings.loosened_keys(layer, &settings.project)?);
        }
        // Budgets and limits are allowed: `serve` cuts the budget, and a job's own limits cannot outlast it.
        keys.retain(|key| !key.starts_with("budget.") && !key.starts_with("limits."));
        if jobs.iter().any(|job| !job.cwd.starts_with(&checkout)) {
            keys.insert("a `cwd` outside the project".into());
        }
        if self.file.watches.iter().any(|watch| watch.cmd.is_some()) {
            keys.insert("a watch's `cmd`".into());
        }
        if keys.is_empty() {
            return Ok(());
        }
        Err(ErrorCode::Plan.because(format!(
            "{}: a plan from the inbox may not loosen the sandbox of `serve`, and this one sets {}; move that to the settings",
            self.source.name(),
            some_of(keys)
        )))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn plan(keys: &str) -> Plan {
        Plan::from_toml(&format!("{keys}\n[[jobs]]\nprompt = 'x'")).unwrap()
    }

    fn project(toml: &str) -> (tempfile::TempDir, Settings) {
        let folder = tempfile::tempdir().unwrap();
        let settings = Settings::new(folder.path()).unwrap().with_toml(toml).unwrap();
        (folder, settings)
    }

    #[test]
    fn a_budget_is_cut_only_to_the_limits_that_the_settings_give() {
        let (_folder, settings) = project("budget = { cost = 2, time = '1h' }");
        for (keys, expected) in [
            ("budget = { cost = 500, time = '9h' }", "$2, 1h"),
            ("budget = { cost = 'none', tokens = 7 }", "$2, 7 tokens, 1h"),
            ("budget = { cost = 1, time = '5m' }", "$1, 5m"),
        ] {
            let expanded = plan(keys).within(settings.config.budget).expand(&settings).unwrap();
            assert_eq!(expanded.setup.settings.budget.in_words(), expected);
        }
        let (_folder, silent) = project("");
        let expanded = plan("budget.cost = 500").within(silent.config.budget).expand(&silent);
        assert_eq!(expanded.unwrap().setup.settings.budget.in_words(), "$500");
    }

    #[test]
    fn a_plan_may_tighten_the_sandbox_and_never_loosen_it() {
        let (_folder, settings) = project("sandbox.allow = ['example.com']");
        let tighter =
            "sandbox = { network = false, allow = [], hide = ['~/x'] }\nbudget.cost = 900\nworker.model = 'a/b'";
        plan(tighter).refuse_loosening(&settings).unwrap();
        for (keys, named) in [
            ("sandbox.enabled = false", "sandbox.enabled"),
            ("sandbox.network = true", "sandbox.network"),
            ("sandbox.write = ['/etc']", "sandbox.write"),
            ("[[jobs]]\nprompt = 'y'\nworker.secrets = ['KEY']", "worker.secrets"),
            ("[[jobs]]\nprompt = 'y'\ncwd = '/usr'", "`cwd`"),
            ("[[watches]]\nid = 'w'\ncmd = 'true'", "`cmd`"),
        ] {
            let refusal = plan(keys).refuse_loosening(&settings).unwrap_err();
            assert!(refusal.message.contains(named), "{refusal}");
        }
    }
}
