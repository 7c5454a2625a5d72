//! A plan file that is used again and again. An edit is picked up, and a bad one keeps the last good plan.

use std::path::PathBuf;

use super::{Backoff, PLAN_REJECTED};
use crate::{model::Result, plan::Plan, serve::project::Project, settings::FileChanges};

/// A plan's file, with the last good plan that was read from it.
pub(in crate::serve) struct PlanFile {
    pub path: PathBuf,
    changes: FileChanges,
    last_good: Option<Plan>,
    /// The backoff while the file is to be read again though it has not changed, since what was wrong may lie in
    /// another file.
    rereading: Option<Backoff>,
}

impl PlanFile {
    pub(in crate::serve) fn new(path: PathBuf) -> Self {
        Self {
            changes: FileChanges::follow(vec![path.clone()]),
            path,
            last_good: None,
            rereading: Some(Backoff::default()),
        }
    }

    /// Has the next `refresh` read the file again.
    pub(in crate::serve) fn mark_for_rereading(&mut self) {
        self.rereading = Some(Backoff::default());
    }

    /// Reads the file if it has changed. `check` says whether the plan is good.
    pub(in crate::serve) fn refresh(&mut self, project: &Project, check: impl FnOnce(&Plan) -> Result<()>) {
        if self.changes.has_stable_change() {
            self.mark_for_rereading();
        }
        let Some(backoff) = self.rereading.as_mut().filter(|backoff| backoff.is_over()) else {
            return;
        };
        let subject = self.path.display().to_string();
        let checked = Plan::from_file(&self.path).and_then(|plan| {
            check(&plan)?;
            Ok(plan)
        });
        match checked {
            Ok(plan) => {
                self.last_good = Some(plan);
                self.rereading = None;
                project.troubles.end(&subject);
            }
            Err(error) => {
                backoff.fail();
                let meanwhile = if self.last_good.is_some() {
                    "the last good plan stays"
                } else {
                    "nothing runs until it is mended"
                };
                project
                    .troubles
                    .raise(&subject, PLAN_REJECTED, &format!("{meanwhile}: {error}"));
            }
        }
    }

    pub(in crate::serve) fn last_good(&self) -> Option<&Plan> {
        self.last_good.as_ref()
    }
}
