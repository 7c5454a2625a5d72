//! Says which tree an attempt works in, and what its work must meet to land.

use serde_json::json;

use super::dispatch::Dispatcher;
use crate::{
    adapters::files,
    model::{Cause, Config, Instruction, JobRecord, JobSpec, Role},
    settings::outside_paths_in_value,
    tree::{OwnTreeSpec, Start, TreePlace, TreeSpec},
    worker::LandingRules,
};

impl Dispatcher {
    /// Says which tree the attempt works in, and how that is filled. `lineage` has the earlier attempts that this one
    /// goes on from. Blocks.
    pub(super) fn tree(&self, job: &JobSpec, record: &JobRecord, config: &Config, lineage: &[u32]) -> TreeSpec {
        let latest = record.latest();
        let place = latest
            .worktree
            .and_then(|number| TreePlace::of(&self.setup, &self.batch, number, &job.cwd));
        let Some((place, branch)) = place.zip(latest.branch.clone()) else {
            return TreeSpec::InPlace {
                checkout: self.settings.checkout_for(&job.cwd),
            };
        };
        let (start, prepare, setup) = match &self.setup.queue {
            Some(queue) => (
                Start::Tip(queue.branch.clone()),
                config.queue.prepare.clone(),
                config.queue.setup.clone(),
            ),
            None => (Start::Checkout, Vec::new(), Vec::new()),
        };
        // An attempt has a prompt from the moment that it can change a file.
        let folders = self.store.dir().batch(&self.batch);
        let has_begun = |number: &u32| folders.attempt(&record.id, *number).prompt().exists();
        let is_a_plain_retry = latest.next.cause == Cause::Retry && !latest.next.afresh;
        TreeSpec::Own(Box::new(OwnTreeSpec {
            place,
            branch,
            start,
            prepare,
            setup,
            is_first: record.attempts == 1 && !record.has_won && record.shown_try.is_none(),
            is_for_a_reviewer: latest.role() == Role::Review,
            stays_put: latest.next.resumed || latest.role() != Role::Work || is_a_plain_retry,
            needs_its_folder: latest.needs_its_folder
                && latest.role() == Role::Work
                && !self.setup.runs_on_hosts()
                && lineage.first().is_some_and(has_begun),
        }))
    }

    /// What the job's work must meet to land, with the paths in its checkout of the plan, the settings and the prompts.
    pub(super) fn landing_rules(&self, job: &JobSpec, config: &Config) -> LandingRules {
        let own_checkout = self.settings.checkout_for(&job.cwd);
        let checkout = self.setup.checkout_for(&job.cwd).unwrap_or(&own_checkout);
        let plans = self.setup.source.iter().map(|source| &source.path);
        let prompts = config.prompts_dir.as_ref().map(|folder| self.settings.path(folder));
        let mut kept = Vec::new();
        for path in plans.chain(&self.settings.files).chain(&prompts) {
            if let Ok(inside) = files::real(path).strip_prefix(checkout)
                && !inside.as_os_str().is_empty()
            {
                kept.push(inside.to_owned());
            }
        }
        let queue = self.setup.queue.as_ref().map(|_| config.queue.clone());
        LandingRules {
            checks: queue.as_ref().map(|queue| queue.checks.clone()).unwrap_or_default(),
            limits: queue,
            kept,
        }
    }

    /// The paths that the user has named for the job. What a model has written, as a found row or a repair, opens none.
    pub(super) fn named_paths(&self, job: &JobSpec, instructions: &[Instruction]) -> Vec<String> {
        if let Some(paths) = &self.setup.paths_of_templates {
            return paths.clone();
        }
        let answer: Vec<_> = instructions.iter().map(|instruction| &instruction.text).collect();
        let words = match (&job.found_by, &job.repairs) {
            _ if !job.findings.is_empty() => {
                json!([self.setup.findings, self.setup.settings.acceptance_defaults, answer])
            }
            (None, None) => json!([job.prompt, job.acceptance, answer]),
            (Some(_), _) => json!([self.setup.rows, self.setup.settings.acceptance_defaults, answer]),
            (None, Some(_)) => json!([self.setup.settings.acceptance_defaults, answer]),
        };
        outside_paths_in_value(&words).into_iter().collect()
    }

    /// Where a job with no areas of its own may write: wherever its queue may. The paths start from the job's folder.
    pub(super) fn paths_of_the_queue(&self, job: &JobSpec, config: &Config) -> Option<Vec<String>> {
        let queue = self.setup.queue.as_ref()?;
        let paths = config.queue.allowed_paths.as_ref()?;
        if job.cwd == self.settings.project {
            return Some(paths.clone());
        }
        let depth = job
            .cwd
            .strip_prefix(&queue.root)
            .map_or(0, |folder| folder.iter().count());
        let up = "../".repeat(depth);
        Some(
            paths
                .iter()
                .map(|path| format!("{up}{}", queue.project.join(path).display()))
                .collect(),
        )
    }
}
