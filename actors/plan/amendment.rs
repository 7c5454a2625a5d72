//! Takes from a plan the checks that are to replace a stored batch's.

use std::{collections::HashMap, path::PathBuf};

use super::{found::RowFinder, model::are_pinned, overrides::Overrides, parsed::Plan, settings::Settings};
use crate::{
    adapters::store::Store,
    model::{Amendment, BatchId, BatchSetup, ErrorCode, JobSpec, PlanSource, Result, text::digest},
};

impl Plan {
    pub(crate) fn amendment(&self, settings: &Settings, store: &Store, batch: &BatchId) -> Result<Amendment> {
        let (setup, refusal) = (store.setup(batch)?, |why: &str| {
            ErrorCode::Plan.because(format!("{why} batch {batch}"))
        });
        let mut flags = setup.flags.clone();
        Amendment::remove_replaced(&mut flags);
        let plan = self.clone().protecting(&setup.protected).with_overrides(&Overrides {
            table: flags,
            concurrency: None,
        });
        let expanded = setup
            .queue
            .iter()
            .fold(plan, |plan, queue| plan.on_branch(&queue.branch))
            .expand(settings)?;
        if expanded.setup.queue.is_some() && setup.queue.is_none() {
            return Err(refusal("the plan has a `queue` table, so it cannot amend the plain"));
        }
        let mut contracts: HashMap<_, _> = expanded.jobs.into_iter().map(|job| (job.id, job.acceptance)).collect();
        let written = contracts.len();
        let finder = RowFinder::of(&expanded.setup, &settings.project, Vec::new());
        let jobs = store.map_specs(batch, |job| {
            let found = || {
                Some(
                    finder
                        .as_ref()
                        .filter(|_| job.found_by.is_some())?
                        .again(&job)
                        .map(|job| job.acceptance),
                )
            };
            let acceptance = match contracts.remove(&job.id).map(Ok).or_else(found)? {
                Ok(contract) => Some(contract).filter(|contract| *contract != job.acceptance)?,
                Err(cause) => return Some(Err(ErrorCode::Plan.because(format!("row {}: {cause}", job.id)))),
            };
            Some(Ok(JobSpec { acceptance, ..job }))
        })?;
        let jobs: Vec<_> = jobs.into_iter().flatten().collect::<Result<_>>()?;
        if jobs
            .iter()
            .any(|job| job.acceptance.review.is_some() && are_pinned(job, &setup) == Ok(false))
        {
            return Err(refusal("its reviewer's model has not been through the preflight of"));
        }
        if contracts.len() == written {
            return Err(refusal("jobs are matched by their ids, and none of the plan's is in"));
        }
        let BatchSetup {
            settings: config,
            plan_tables,
            source,
            rows,
            ..
        } = expanded.setup;
        Ok(Amendment {
            jobs,
            rows,
            prepare: config.queue.prepare,
            setup: config.queue.setup,
            checks: config.queue.checks,
            defaults: config.acceptance_defaults,
            written_defaults: plan_tables.get("acceptanceDefaults").cloned(),
            source,
        })
    }

    pub(super) fn file_and_digest(&self) -> Option<PlanSource> {
        let path = self.origin.clone().filter(|_| !self.is_rerun)?;
        Some(PlanSource {
            path,
            digest: digest(self.text()),
        })
    }
}

/// The file that the batch was started or last amended from, if it is there and now says something else.
pub(crate) fn changed_plan_file(setup: &BatchSetup) -> Option<PathBuf> {
    let PlanSource { path, digest: stored } = setup.source.clone()?;
    let has_changed = Plan::from_file(&path).map_or(path.is_file(), |plan| digest(plan.text()) != stored);
    has_changed.then_some(path)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::model::Contract;

    #[test]
    fn defaults_that_an_amendment_deletes_are_not_left_for_a_rerun() {
        let project = tempfile::tempdir().unwrap();
        let plan = json!({"jobs": [{"prompt": "x"}], "acceptanceDefaults": {"review": {"criteria": "good"}}});
        let flags = Overrides::default()
            .set("acceptanceDefaults.skipIfMet", "false")
            .unwrap();
        let plan = Plan::from_json(plan.to_string().as_bytes())
            .unwrap()
            .with_overrides(&flags);
        let mut setup = plan.expand(&Settings::new(project.path()).unwrap()).unwrap().setup;
        let amendment = Amendment {
            jobs: Vec::new(),
            prepare: Vec::new(),
            setup: Vec::new(),
            checks: Vec::new(),
            defaults: Contract::default(),
            written_defaults: None,
            rows: None,
            source: None,
        };
        amendment.apply_to(&mut setup);
        assert_eq!((setup.plan_tables, setup.flags), (json!({}), flags.table));
    }
}
