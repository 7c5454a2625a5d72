//! Puts together what a worker needs for one attempt.

use std::{collections::BTreeSet, sync::Arc};

use super::{
    core::Prerequisites,
    inputs::{self, InputFiles},
};
use crate::{
    adapters::store::Store,
    checkout::SavedCheckout,
    manager::Chat,
    model::{Allowance, BatchId, BatchSetup, JobKind, JobRecord, JobSpec, Result, Role},
    plan::{Secrets, Settings, for_job, pinned},
    worker::{AttemptSpec, Host, Judging, QueueSpec},
};

#[derive(Clone)]
pub(super) struct Dispatcher {
    pub batch: BatchId,
    pub store: Store,
    pub settings: Arc<Settings>,
    pub setup: Arc<BatchSetup>,
    pub secrets: Arc<Secrets>,
    pub checkout: SavedCheckout,
    pub input_files: InputFiles,
}

impl Dispatcher {
    /// Reads the store, so it comes after the commit of the attempt's start.
    pub(super) fn attempt(&self, record: &JobRecord, prerequisites: &Prerequisites) -> Result<(AttemptSpec, Host)> {
        let (mut job, latest) = (self.store.spec(&self.batch, &record.id)?, record.latest());
        let config = for_job(&self.setup.settings, &job, &self.setup.flags)?;
        let host =
            Host::new(&self.settings, &config, self.secrets.values(Some(&job), &config.worker.env, &self.settings)?)?;
        let host = Host { checkout: self.setup.queue.is_none().then(|| self.checkout.clone()), ..host };
        let inputs = match self.setup.runs_on_hosts() {
            true => inputs::for_a_host(&self.store, &self.batch, &job, prerequisites),
            false => self.input_files.gather((&self.store, &self.batch), (&job, record.attempts), prerequisites),
        }?;
        let earlier = if record.attempts > 1 { self.store.attempts(&self.batch, &job.id)? } else { Vec::new() };
        let changed: BTreeSet<_> = earlier.into_iter().flat_map(|attempt| attempt.changed_paths).collect();
        let queue = self.setup.queue.clone().zip(latest.worktree).zip(latest.branch.clone()).map(
            |((setup, number), branch)| QueueSpec {
                worktree: setup.worktree(&self.batch, number),
                setup,
                config: config.queue.clone(),
                branch,
                tip: None,
            },
        );
        let judging = judging(&job, record);
        if let Some(queue) = &queue {
            // A job with no areas of its own may write wherever the queue may.
            let up = "../".repeat(job.cwd.strip_prefix(&queue.setup.root).map_or(0, |folder| folder.iter().count()));
            let from_the_job = |path: &String| {
                if job.cwd == self.settings.project {
                    path.clone()
                } else {
                    format!("{up}{}", queue.setup.project.join(path).display())
                }
            };
            let allowed = queue.config.allowed_paths.as_ref().map(|paths| paths.iter().map(from_the_job).collect());
            job.acceptance.allowed_write_paths = job.acceptance.allowed_write_paths.or(allowed);
        }
        job.acceptance.require_changes.take_if(|_| record.may_pass_unchanged);
        let (budget, limits) = (config.budget, config.limits);
        let spec = AttemptSpec {
            batch: self.batch.clone(),
            job: job.id,
            name: job.name,
            number: record.attempts,
            slot: record.work().map_or(0, |work| work.slot),
            next: latest.next.clone(),
            prompt: job.prompt,
            cwd: latest.cwd.clone(),
            contract: job.acceptance,
            inputs,
            model: pinned(&config, &self.setup)?,
            tools: config.worker.tools,
            on_question: config.worker.on_question,
            limits,
            sandbox: config.sandbox,
            throttle: config.throttle,
            budgeted: budget.cost.is_some() || budget.tokens.is_some() || limits.allowance() != Allowance::default(),
            spent: record.usage,
            turns: record.turns,
            changed: changed.into_iter().collect(),
            queue,
            variables: config.worker.env.into_keys().collect(),
            role: latest.next.role(),
            judging,
        };
        Ok((spec, host))
    }

    pub(super) fn chat(&self) -> Result<Chat, String> {
        let config = self.setup.settings.for_manager();
        let model = self
            .setup
            .manager_model
            .clone()
            .ok_or("the batch was started with a host's proposer, and has no model for its manager")??;
        let host = self
            .secrets
            .values(None, &config.worker.env, &self.settings)
            .and_then(|variables| Host::new(&self.settings, &config, variables));
        let spec = AttemptSpec::bare(self.batch.clone(), Role::Manager, config, model, self.settings.project.clone());
        Ok(Chat { spec, host: host.map_err(|error| error.message)? })
    }
}

fn judging(job: &JobSpec, record: &JobRecord) -> Judging {
    const LONGEST_PATH: usize = 1024;
    let latest = record.latest();
    // The `dir` of an `each` row is where its file lies, and gives it no other.
    let vars = job.vars.iter().filter(|(name, _)| *name != "dir" || !job.vars.contains_key("stem"));
    let values = vars.flat_map(|(_, value)| value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice));
    Judging {
        began: record.started_at.unwrap_or_default().as_millisecond(),
        may_change_nothing: job.kind == JobKind::Check
            || job.acceptance.read_only == Some(true)
            || record.may_pass_unchanged
            || latest.has_failed_a_check,
        own_areas: job.acceptance.allowed_write_paths.clone().unwrap_or_default(),
        values: values
            .filter_map(|value| value.as_str().filter(|it| it.len() <= LONGEST_PATH))
            .map(Into::into)
            .collect(),
        tests_before_fixes: latest.tests_before_fixes.clone(),
        accepted_tests: latest.accepted_tests.clone(),
    }
}
