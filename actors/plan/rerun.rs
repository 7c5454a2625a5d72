//! Makes a new plan from some jobs of a stored batch.

use std::collections::{HashMap, HashSet};

use serde_json::{Value, json};

use super::{graph::ROWS, parsed::Plan, serve_additions::ServeAdditions};
use crate::{
    adapters::{prompts::Prompts, store::Store},
    model::{BatchId, ErrorCode, FailureKind, JobId, JobState, JobStatus, Result, RowTemplates},
    settings::{merging::merge, overrides::Overrides},
};

/// Which jobs of a batch to run again.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Rerun {
    /// The jobs that failed or were cancelled. A job that you rejected is not among them.
    Failed,
    /// The jobs whose contract did not hold.
    AcceptanceFailed,
    /// The jobs that failed because of a provider's error that may pass.
    ProviderTransient,
    /// These jobs, however they ended.
    Selected(Vec<JobId>),
}

impl Rerun {
    /// Whether this job is to run again.
    pub(crate) fn takes(&self, job: &JobStatus) -> bool {
        match self {
            Self::Failed => matches!(job.status, JobState::Error | JobState::Aborted) && !job.rejected,
            Self::AcceptanceFailed => job.failure_kind == FailureKind::AcceptanceFailed,
            Self::ProviderTransient => job.failure_kind.is_transient_provider_failure(),
            Self::Selected(ids) => ids.contains(&job.id),
        }
    }

    /// Makes the plan that runs the chosen jobs again. Each job keeps its `after`. The plan has a `parentBatchId`, so
    /// the prerequisites that ran in the old batch become inputs.
    pub(crate) fn plan(&self, store: &Store, batch: &BatchId) -> Result<Plan> {
        let (record, jobs) = store.batch_and_jobs(batch)?;
        let setup = store.setup(batch)?;
        if setup.findings.is_some() {
            return Err(ErrorCode::Usage.because(format!(
                "the jobs of batch {batch} come from findings; start its goal again, or use `queue retry`"
            )));
        }
        let taken: Vec<_> = jobs
            .iter()
            .filter(|job| !job.id.is_a_try())
            .map(|job| job.status())
            .filter(|job| self.takes(job))
            .collect();
        if let Some(busy) = taken
            .iter()
            .find(|job| !job.status.has_ended() && store.is_owned(batch))
        {
            return Err(ErrorCode::Usage.because(format!(
                "job {} is still {}; wait for it, or cancel it first",
                busy.id, busy.status
            )));
        }
        if taken.is_empty() {
            return Err(ErrorCode::Usage.because(format!(
                "no job of batch {batch} is of that kind, so there is nothing to run again"
            )));
        }
        let ids: HashSet<_> = taken.iter().map(|job| &job.id).collect();
        let prompts = Prompts::read(None)?;
        let mut instructions = HashMap::new();
        for job in jobs.iter().filter(|job| ids.contains(&job.id)) {
            instructions.insert(
                &job.id,
                prompts.list_instructions(setup.instructions.iter().chain(&job.instructions)),
            );
        }
        // Rows are found only once. The rows that exist run again as ordinary jobs, and are waited for by their ids.
        let has_yet_to_find =
            |rows: &&RowTemplates| ids.contains(&rows.from) && !jobs.iter().any(|job| job.has_added_rows);
        let rows = setup.rows.as_ref().filter(has_yet_to_find);
        let found = store.map_specs(batch, |job| job.found_by.map(|_| job.id.to_string()))?;
        let spelled_out = |entry: String| match entry.strip_prefix(ROWS) {
            Some(finder) if rows.is_none() => found.iter().flatten().cloned().chain([finder.to_owned()]).collect(),
            _ => vec![entry],
        };
        let entries = store.map_specs(batch, |mut job| {
            if !ids.contains(&job.id) {
                return None;
            }
            job.earlier = Vec::new();
            job.repairs = None;
            job.found_by = None;
            if let Some(added) = instructions.get(&job.id) {
                job.prompt.push_str(added);
            }
            job.after = job.after.into_iter().flat_map(spelled_out).collect();
            let mut entry = json!(job);
            // The plan's own `bestOf` and `pick` are for its rows, so each entry states its own.
            if rows.is_some() {
                merge(&mut entry, &json!({"bestOf": job.best_of, "pick": job.pick}));
            }
            Some(entry)
        })?;
        let mut plan = json!({
            "batchName": record.status.batch_name,
            "parentBatchId": batch,
            "rerunOfJobIds": taken.iter().map(|job| &job.id).collect::<Vec<_>>(),
        });
        merge(
            &mut plan,
            &crate::settings::merging::table([
                ("concurrency", &record.ceiling.map(Value::from)),
                ("synthesis", &record.status.synthesis),
                ("watches", &(!setup.watches.is_empty()).then(|| json!(setup.watches))),
            ]),
        );
        if let Some(rows) = rows {
            merge(&mut plan, &keys_for_rows(rows));
        }
        merge(&mut plan, &setup.plan_tables);
        if let Some(queue) = &setup.queue {
            plan["queue"]["branch"] = json!(queue.branch);
        }
        // A printed plan has no flags, so those that a plan can hold go into it as well.
        merge(&mut plan, &flags_that_a_plan_can_hold(&setup.flags));
        plan["jobs"] = entries.into_iter().flatten().collect();
        let overrides = Overrides {
            table: setup.flags,
            concurrency: None,
        };
        Ok(Plan {
            origin: setup.plan_file,
            is_rerun: true,
            serve_additions: ServeAdditions {
                paths_of_templates: setup.paths_of_templates,
                ..Default::default()
            },
            protected: setup.protected,
            flag_checks: setup.flag_checks,
            overrides,
            ..Plan::from_json(format!("{plan:#}\n").as_bytes())?
        })
    }
}

/// The keys of a plan that has a job find its rows, and makes jobs of them with these templates.
fn keys_for_rows(rows: &RowTemplates) -> Value {
    let mut keys = json!({
        "matrix": {"from": rows.from, "maxRows": rows.max_rows},
        "bestOf": rows.best_of,
        "pick": rows.pick,
        "promptTemplate": rows.prompt,
        "nameTemplate": rows.name,
        "cwdTemplate": rows.cwd,
        "acceptanceTemplate": rows.acceptance,
        "metadataTemplate": rows.metadata,
    });
    if let Some(table) = keys.as_object_mut() {
        table.retain(|_, value| !value.is_null());
    }
    keys
}

/// The tables of settings among a batch's flags that a plan file can have too.
fn flags_that_a_plan_can_hold(flags: &Value) -> Value {
    const TABLES: [&str; 8] = [
        "worker", "sandbox", "limits", "budget", "retry", "throttle", "manager", "recovery",
    ];
    let mut tables = serde_json::Map::new();
    for (key, table) in flags.as_object().into_iter().flatten() {
        if TABLES.contains(&key.as_str()) {
            tables.insert(key.clone(), table.clone());
        }
    }
    Value::Object(tables)
}
