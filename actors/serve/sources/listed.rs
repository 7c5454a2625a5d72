//! The plans of `serve.plans`. Each runs once for each content.

use jiff::Timestamp;

use super::{Due, PLAN_REJECTED, PlanFile, Source, Work, no_longer_due};
use crate::{
    adapters::serve::SERVED_KEY_PREFIX,
    model::{BatchId, Result, text::digest},
    plan::Plan,
    serve::project::Project,
};

/// The source whose work is the plans of `serve.plans`.
#[derive(Default)]
pub(in crate::serve) struct ListedPlans {
    plans: Vec<ListedPlan>,
}

struct ListedPlan {
    file: PlanFile,
    /// The key of the content that was read last, until that has had its batch or been rejected.
    waiting_key: Option<String>,
}

impl ListedPlans {
    /// The plans that wait to run under this key. Two files with the same content share one.
    fn waiting_with(&mut self, key: &str) -> impl Iterator<Item = &mut ListedPlan> {
        let plans = self.plans.iter_mut();
        plans.filter(move |plan| plan.waiting_key.as_deref() == Some(key))
    }
}

fn key_of(plan: &Plan) -> String {
    format!("{SERVED_KEY_PREFIX}{:016x}", digest(plan.text()))
}

impl Source for ListedPlans {
    fn reload(&mut self, project: &Project) {
        let settings = project.settings();
        self.plans.clear();
        for written in &settings.config.serve.plans {
            self.plans.push(ListedPlan {
                file: PlanFile::new(settings.path(written)),
                waiting_key: None,
            });
        }
    }

    fn due(&mut self, project: &Project, _: Timestamp) -> Result<Vec<Due>> {
        let mut all_due = Vec::new();
        for ListedPlan { file, waiting_key } in &mut self.plans {
            file.refresh(project, |plan| {
                let key = key_of(plan);
                if project.store.was_served(&key)? {
                    *waiting_key = None;
                } else {
                    plan.expand(&project.settings())?;
                    *waiting_key = Some(key);
                }
                Ok(())
            });
            if let Some(key) = waiting_key.clone() {
                let subject = file.path.display().to_string();
                all_due.push(Due { key, subject });
            }
        }
        Ok(all_due)
    }

    fn work(&mut self, _: &Project, key: &str) -> Result<Work> {
        let plan = self.waiting_with(key).find_map(|plan| plan.file.last_good().cloned());
        Ok(Work::Plan(Box::new(plan.ok_or_else(no_longer_due)?)))
    }

    fn settle(&mut self, project: &Project, key: &str, outcome: Result<BatchId>) -> Result<()> {
        if outcome.is_ok() {
            project.store.note_served(key.to_owned())?;
        }
        for plan in self.waiting_with(key) {
            plan.waiting_key = None;
            let subject = plan.file.path.display().to_string();
            project.troubles.follow(&subject, PLAN_REJECTED, &outcome);
        }
        Ok(())
    }
}
