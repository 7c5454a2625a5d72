//! A batch whose jobs come from a command's findings, and the count of those.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{RowTemplates, text::some_of};

/// The command whose findings a queue is to remove, and how those become jobs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct FindingsGoal {
    pub command: String,
    pub by: GroupBy,
    /// A command that mends some findings with no model.
    pub autofix: Option<String>,
    /// The most rounds of jobs.
    pub rounds: u32,
    pub templates: RowTemplates,
}

/// What the findings of one job have in common.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum GroupBy {
    #[default]
    File,
    Rule,
}

/// Where a batch stands in its rounds of jobs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Rounds {
    /// How many rounds of jobs this batch has begun.
    pub begun: u32,
    /// The findings are to be listed again once every job has ended.
    pub needs_listing: bool,
    /// Work has landed since the findings were last listed, so another round may get further.
    pub has_landed_work: bool,
}

/// How many findings or failing tests a goal's command reports.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct FindingCount {
    /// The count on the commit that the branch began from.
    pub before: usize,
    /// The count on the branch's tip.
    pub after: usize,
    /// The counts before and after for each rule.
    pub by_rule: BTreeMap<String, RuleCount>,
    /// The number of the latest round, counted over all the batches of the branch.
    pub round: u32,
    /// The first hundred findings that no job is working on, each with the reason.
    pub left: Vec<String>,
}

/// The findings of one rule.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct RuleCount {
    /// The count on the commit that the branch began from.
    pub before: usize,
    /// The count on the branch's tip.
    pub after: usize,
}

impl FindingCount {
    /// The count of a branch on which nothing has landed.
    #[doc(hidden)]
    pub fn starting_at(by_rule: &BTreeMap<String, usize>) -> Self {
        let mut count = Self::default();
        count.update(by_rule);
        count.before = count.after;
        for rule in count.by_rule.values_mut() {
            rule.before = rule.after;
        }
        count
    }

    /// Sets the `after` counts to those that were found on the branch's tip.
    #[doc(hidden)]
    pub fn update(&mut self, by_rule: &BTreeMap<String, usize>) {
        self.after = by_rule.values().sum();
        for rule in self.by_rule.values_mut() {
            rule.after = 0;
        }
        for (rule, count) in by_rule {
            self.by_rule.entry(rule.clone()).or_default().after = *count;
        }
    }
}

impl std::fmt::Display for FindingCount {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Findings: {} → {}", self.before, self.after)?;
        if self.by_rule.len() < 2 {
            return Ok(());
        }
        let mut rules = Vec::from_iter(&self.by_rule);
        rules.sort_by_key(|(_, count)| std::cmp::Reverse((count.after, count.before)));
        let rules = rules
            .iter()
            .map(|(rule, count)| format!("{rule} {} → {}", count.before, count.after));
        write!(f, " ({})", some_of(rules))
    }
}
