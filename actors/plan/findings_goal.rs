//! Reads a plan's `matrix = { findings = … }` into the goal that its batch keeps.

use std::num::NonZeroU32;

use super::{parsed::Plan, template::keys};
use crate::{
    adapters::prompts::{Prompt, Prompts},
    input::{locate::KeyPath, source::Fault},
    model::{Config, FindingsGoal, Result, RowTemplates},
    settings::Settings,
};

/// The most rounds of jobs for a goal whose `matrix` sets no `rounds`.
const DEFAULT_ROUNDS: u32 = 5;

impl Plan {
    /// The goal of a plan whose `matrix` has `findings`, or `None` for any other plan.
    pub(super) fn findings_goal(
        &self,
        batch_name: &str,
        settings: &Settings,
        config: &Config,
    ) -> Result<Option<FindingsGoal>> {
        let file = &self.file;
        let Some(table) = file.findings() else { return Ok(None) };
        let refusal = |key, cause: &str| Err(self.source.error(&Fault(KeyPath::of(key), cause.into())));
        if !file.each.is_empty() || !file.jobs.is_empty() {
            return refusal(
                "matrix",
                "`findings` makes all the jobs, so it cannot be used with `each` or `jobs`",
            );
        }
        if file.cwd_template.is_some() {
            return refusal("cwdTemplate", "the jobs of `findings` work in the project's folder");
        }
        if table.findings.trim().is_empty() {
            return refusal("matrix", "`findings` is empty; give the command that lists the work");
        }

        // The brief comes first, since all jobs share it and a provider can then cache it.
        let folder = config.prompts_dir.as_ref().map(|folder| settings.path(folder));
        let mut prompt = Prompts::read(folder.as_deref())?.fill(Prompt::Findings, &[]);
        prompt += file.prompt_template.as_deref().unwrap_or_default();
        if !keys(&prompt).contains(&"findings") {
            prompt += "\n\n{{findings}}";
        }
        Ok(Some(FindingsGoal {
            command: table.findings.trim().to_owned(),
            by: table.by,
            autofix: table.autofix.clone(),
            rounds: table.rounds.map_or(DEFAULT_ROUNDS, NonZeroU32::get),
            templates: RowTemplates {
                from: "findings".into(),
                max_rows: 0,
                batch_name: batch_name.to_owned(),
                prompt,
                name: Some(file.name_template.clone().unwrap_or_else(|| "{{subject}}".into())),
                cwd: None,
                acceptance: file.acceptance_template.clone(),
                metadata: file.metadata_template.clone(),
                best_of: self.best_of.or(file.best_of).unwrap_or_default(),
                pick: file.pick.unwrap_or_default(),
            },
        }))
    }
}
