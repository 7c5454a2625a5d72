//! Puts together what a worker needs for one attempt.

use std::{collections::BTreeSet, sync::Arc};

use super::admit::pinned;
use crate::{
    adapters::store::Store,
    model::{BatchId, BatchSetup, JobId, JobRecord, JobReport, Result},
    plan::{Secrets, Settings, for_job},
    worker::{AttemptSpec, Host, Input},
};

#[derive(Clone)]
pub(super) struct Dispatcher {
    pub batch: BatchId,
    pub store: Store,
    pub settings: Arc<Settings>,
    pub setup: Arc<BatchSetup>,
    pub secrets: Arc<Secrets>,
}

impl Dispatcher {
    /// Reads the store, so it comes after the commit of the attempt's start.
    pub(super) fn attempt(&self, record: JobRecord, prerequisites: Vec<JobId>) -> Result<(AttemptSpec, Host)> {
        let job = self.store.spec(&self.batch, &record.status.id)?;
        let config = for_job(&self.setup.settings, &job, &self.setup.flags)?;
        let host =
            Host::new(&self.settings, &config, self.secrets.values(&job.id, &config.worker.env, &self.settings)?)?;
        let prerequisites =
            job.earlier.iter().cloned().chain(prerequisites.into_iter().map(|id| (self.batch.clone(), id)));
        let inputs =
            prerequisites.filter_map(|(batch, id)| self.input(batch, &id).transpose()).collect::<Result<_>>()?;
        let earlier = if record.status.attempts > 1 { self.store.attempts(&self.batch, &job.id)? } else { Vec::new() };
        let changed: BTreeSet<_> = earlier.into_iter().flat_map(|attempt| attempt.changed_paths).collect();
        let (budget, limits) = (config.budget, config.limits);
        let spec = AttemptSpec {
            batch: self.batch.clone(),
            job: job.id,
            name: job.name,
            number: record.status.attempts,
            next: record.next,
            prompt: job.prompt,
            cwd: record.status.cwd,
            contract: job.acceptance,
            inputs,
            model: pinned(&config, &self.setup)?,
            tools: config.worker.tools,
            on_question: config.worker.on_question,
            limits,
            throttle: config.throttle,
            budgeted: budget.cost.or(limits.cost).is_some()
                || budget.tokens.or(limits.tokens).is_some()
                || limits.turns.is_some(),
            spent: record.status.usage,
            turns: record.turns,
            changed: changed.into_iter().collect(),
        };
        Ok((spec, host))
    }

    fn input(&self, batch: BatchId, id: &JobId) -> Result<Option<Input>> {
        let Some(JobRecord { status, .. }) = self.store.job(&batch, id)? else { return Ok(None) };
        let attempts = self.store.attempts(&batch, id)?;
        Ok(Some(Input {
            id: status.id,
            name: status.name,
            batch_id: batch,
            status: status.status,
            failure_kind: status.failure_kind,
            reason: status.reason,
            summary: status.summary,
            data: status.data,
            attempt_dir: attempts.last().map(|attempt| attempt.attempt_dir.clone()),
            report: attempts
                .into_iter()
                .rev()
                .find_map(|attempt| attempt.report)
                .map(|report| JobReport { data: None, ..report }),
        }))
    }
}
