//! Says in one line what a plan is for.

use super::Plan;
use crate::{
    adapters::store::Store,
    model::{
        JobSpec,
        redact::redact,
        template::{Piece, pieces},
        text::one_line,
    },
    settings::Settings,
};

/// The length in bytes at which the line is cut.
const LONGEST_GOAL: usize = 100;

impl Plan {
    /// Says what the plan is for: the first line of the prompt that its rows share, or of its only job's prompt. The
    /// plan's `batchName` goes before that, if it has one. A plan of several different jobs has only that name as its
    /// goal.
    pub(super) fn goal(&self, jobs: &[JobSpec], settings: &Settings) -> Option<String> {
        if self.is_rerun {
            let parent = self.file.parent_batch_id.as_ref()?;
            return Store::at(settings.state_dir()).setup(parent).ok()?.goal;
        }
        if let Some(table) = self.file.findings() {
            return Some(one_line(
                &redact(&format!("Fix what `{}` reports", table.findings)),
                LONGEST_GOAL,
            ));
        }
        let prompt = match (&self.file.prompt_template, jobs) {
            (_, [only]) if self.file.found_by().is_none() => only.prompt.clone(),
            (Some(template), _) => with_keys_in_brackets(template),
            (None, _) => String::new(),
        };
        let first_line = prompt
            .lines()
            .map(|line| line.trim_matches(['#', ' ', '.']))
            .find(|line| !line.is_empty());
        let goal = match (&self.file.batch_name, first_line) {
            (Some(name), Some(line)) => format!("{}: {line}", name.0),
            (Some(name), None) => name.0.clone(),
            (None, line) => line?.to_owned(),
        };
        Some(one_line(&redact(&goal), LONGEST_GOAL))
    }
}

/// The template with each placeholder written as `<key>`.
fn with_keys_in_brackets(template: &str) -> String {
    let mut text = String::new();
    for piece in pieces(template).unwrap_or_default() {
        match piece {
            Piece::Text(literal) => text += literal,
            Piece::Key(key) => text += &format!("<{key}>"),
        }
    }
    text
}
