//! The budgets and tables that `serve` adds to a plan.

use serde_json::Value;

use crate::model::{Budget, Config};

/// What `serve` has added to a plan.
#[derive(Clone, Debug, Default)]
pub(super) struct ServeAdditions {
    /// The plan's budget is cut to each of these.
    pub budgets: Vec<Budget>,
    /// Tables that are laid over the plan's own.
    pub tables: Vec<Value>,
    /// The paths outside the project that the plan's own templates name. It is set only if the plan's row is an issue,
    /// whose text no one has vouched for.
    pub paths_of_templates: Option<Vec<String>>,
}

impl ServeAdditions {
    /// Cuts the batch's budget. Returns a warning if that has lowered a limit which the plan sets.
    pub(super) fn cut_budget(&self, config: &mut Config, plan_tables: &Value) -> Option<String> {
        let asked = config.budget;
        for most in &self.budgets {
            config.budget = config.budget.cut_to(most);
        }
        let is_lowered = asked.cut_to(&config.budget) != asked && plan_tables.get("budget").is_some();
        is_lowered.then(|| format!("serve's settings cut the plan's budget to {}", config.budget.in_words()))
    }
}
