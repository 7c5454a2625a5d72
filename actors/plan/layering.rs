//! Works out the settings of a plan's batch, from the project's settings, the plan's tables and the flags.

use serde_json::{Value, json};

use super::{parsed::Plan, trees};
use crate::{
    input::{locate::KeyPath, source::Fault},
    model::{Config, Result},
    settings::{Settings, layers, merge},
};

/// The settings that a plan's batch runs under.
pub(super) struct BatchSettings {
    /// The plan's own layer, which is stored so that a rerun has it too.
    pub plan_tables: Value,
    /// All the layers, merged.
    pub config: Config,
    pub is_queue: bool,
    /// Whether the manager has a say in the batch's failures.
    pub is_managed: bool,
    /// The warning that `serve` has cut a budget which the plan sets.
    pub budget_warning: Option<String>,
}

impl Plan {
    /// Lays the plan's tables over the settings, and the flags over those.
    pub(super) fn batch_settings(&self, settings: &Settings) -> Result<BatchSettings> {
        let plan_tables = self.own_layer(settings)?;
        let is_queue = plan_tables.get("queue").is_some();

        let mut defaults = Vec::new();
        if is_queue {
            defaults.push(json!({"retry": {"fixRounds": 1}}));
        }
        // The same `fix` again goes on after a kill, with no job waiting for a person.
        if self.has_a_goal() {
            defaults.push(json!({"recovery": {"onCrash": "continue"}}));
        }
        let written = || settings.layers.iter().chain([&plan_tables, &self.overrides.table]);
        let mut config = layers::layered(defaults.iter().chain(written()))?;
        let has_a_recovery_table = written().any(|layer| layer.get("recovery").is_some());

        let budget_warning = self.serve_additions.cut_budget(&mut config, &plan_tables);
        if !self.protected.is_empty() {
            let protected = config.acceptance_defaults.protected_paths.get_or_insert_default();
            protected.extend(self.protected.iter().cloned());
            config = layers::layered([&json!(config)])?;
        }

        if is_queue && config.worker.in_place {
            let cause =
                "a queue's jobs have trees of their own, so it cannot be used with worker.inPlace or --in-place";
            return Err(self.source.error(&Fault(KeyPath::of("queue"), cause.into())));
        }
        if !is_queue && trees::opens_the_git_folder(settings, &config) {
            config.worker.in_place = true;
        }

        let is_managed = config.manager.enabled && (is_queue || has_a_recovery_table);
        Ok(BatchSettings {
            plan_tables,
            config,
            is_queue,
            is_managed,
            budget_warning,
        })
    }

    /// The plan's checked tables, with the branch and the branch's checks that flags give.
    fn own_layer(&self, settings: &Settings) -> Result<Value> {
        let mut tables = self.tables_with_serve_additions();
        layers::check(&tables).map_err(|fault| self.source.error(&fault))?;
        if let Some(branch) = &self.branch {
            merge(&mut tables, &json!({"queue": {"branch": branch}}));
        }
        if self.has_a_goal() && tables.get("queue").is_none() {
            merge(&mut tables, &json!({"queue": {}}));
        }

        // A rerun's tables have the flags' checks already.
        if self.flag_checks.branch_checks.is_empty() || self.is_rerun {
            return Ok(tables);
        }
        if tables.get("queue").is_none() {
            let cause = "--branch-check needs a branch; add --branch NAME, or use --check";
            return Err(self.source.error(&Fault(KeyPath::default(), cause.into())));
        }
        let mut checks = layers::layered(settings.layers.iter().chain([&tables]))?.queue.checks;
        for command in &self.flag_checks.branch_checks {
            if !checks.contains(command) {
                checks.push(command.clone());
            }
        }
        merge(&mut tables, &json!({"queue": {"checks": checks}}));
        Ok(tables)
    }
}
