//! Takes from a plan the checks and prompts that are to replace a stored batch's, and says how they differ.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    path::PathBuf,
};

use serde_json::json;

use super::{ExpandedPlan, FoundRowExpander, Plan, matching::match_in_order, model::has_pinned_models};
use crate::{
    adapters::store::Store,
    model::{
        Amendment, BatchId, BatchSetup, Control, ErrorCode, JobId, JobRecord, JobSpec, PlanSource, Result,
        text::{digest, one_line, some_of},
    },
    settings::{Overrides, Settings},
};

/// The most kinds of change that are listed. The rest are counted.
const MOST_CHANGES_SHOWN: usize = 20;

impl Plan {
    /// Makes the amendment that this plan gives to a stored batch, and a list of its changes in words.
    pub(crate) fn amendment(
        &self,
        settings: &Settings,
        store: &Store,
        batch: &BatchId,
    ) -> Result<(Amendment, Vec<String>)> {
        let (setup, stored) = stored_with_waiting_amendments(store, batch)?;
        if setup.findings.is_some() {
            let why =
                format!("the jobs of batch {batch} come from findings, so no plan amends them; use `steer --all`");
            return Err(ErrorCode::Plan.because(why));
        }
        if self.round_count() > 1 {
            let why = "a plan with `rounds` amends no batch; use `steer --all`, or run it again on the same branch";
            return Err(ErrorCode::Plan.because(why));
        }
        let mut expanded = self.expand_as_part_of(&setup, settings)?;
        if expanded.setup.queue.is_some() && setup.queue.is_none() {
            let why = format!("the plan has a `queue` table, so it cannot amend the plain batch {batch}");
            return Err(ErrorCode::Plan.because(why));
        }

        let mut changes = Changes::default();
        let mut written = self.match_with(&stored, std::mem::take(&mut expanded.jobs), &mut changes)?;
        if written.is_empty() {
            let why = format!("jobs are matched by their ids, and none of the plan's is in batch {batch}");
            return Err(ErrorCode::Plan.because(why));
        }

        let row_expander = FoundRowExpander::of(&expanded.setup, &settings.project);
        let (_, records) = store.batch_and_jobs(batch)?;
        let records: HashMap<_, _> = records.iter().map(|record| (&record.id, record)).collect();
        let mut jobs = Vec::new();
        for old in stored {
            let new = match (written.remove(&old.id), &row_expander) {
                (Some(new), _) => new,
                (None, Some(row_expander)) if old.found_by.is_some() => row_expander
                    .again(&old)
                    .map_err(|cause| ErrorCode::Plan.because(format!("row {}: {cause}", old.id)))?,
                (None, _) => {
                    if old.can_be_awaited() {
                        changes.note("not in the plan, and left as they are", &old.id);
                    }
                    continue;
                }
            };
            // A job that a stored `queue add` is still to add has no record.
            let unstarted = JobRecord::new(&old, String::new());
            let record = records.get(&old.id).copied().unwrap_or(&unstarted);
            jobs.extend(amended_job(old, new, record, &mut changes));
        }
        if jobs
            .iter()
            .any(|job| job.acceptance.review.is_some() && has_pinned_models(job, &setup) == Ok(false))
        {
            let why = format!("its reviewer's model has not been through the preflight of batch {batch}");
            return Err(ErrorCode::Plan.because(why));
        }

        let lines = changes.in_words(&setup, &expanded.setup);
        let new = expanded.setup;
        let amendment = Amendment {
            jobs,
            rows: new.rows,
            prepare: new.settings.queue.prepare,
            setup: new.settings.queue.setup,
            checks: new.settings.queue.checks,
            defaults: new.settings.acceptance_defaults,
            written_defaults: new.plan_tables.get("acceptanceDefaults").cloned(),
            source: new.source,
            flag_checks: new.flag_checks,
            shared_starts: new.shared_starts,
        };
        Ok((amendment, lines))
    }

    /// Expands the plan under the flags that the batch was started with. Flags that are given again replace those.
    fn expand_as_part_of(&self, batch: &BatchSetup, settings: &Settings) -> Result<ExpandedPlan> {
        let flags = Overrides {
            table: batch.flags.clone(),
            concurrency: None,
        };
        let mut plan = self.clone().protecting(&batch.protected).with_overrides(&flags);
        plan.flag_checks = self.flag_checks.over(&batch.flag_checks);
        if matches!(plan.file.matrix, Some(super::file::Matrix::File(_))) && plan.chosen_sheet.is_none() {
            plan.chosen_sheet.clone_from(&batch.chosen_sheet);
        }
        if let Some(queue) = &batch.queue {
            plan = plan.on_branch(&queue.branch);
        }
        plan.expand(settings)
    }

    /// Returns the plan's jobs, each under the id of the stored job that it stands for. A job with no id of its own is
    /// numbered by its position, which an edit can change. So such a row is matched by its values, and such an entry by
    /// its prompt.
    fn match_with(
        &self,
        stored: &[JobSpec],
        written: Vec<JobSpec>,
        changes: &mut Changes,
    ) -> Result<HashMap<JobId, JobSpec>> {
        let rows = written.len() - self.file.jobs.len();
        let stored_ids: HashSet<_> = stored.iter().map(|job| &job.id).collect();
        let mut matched = HashMap::new();
        let mut unnamed = Vec::new();
        for (position, job) in written.into_iter().enumerate() {
            let has_its_own_id = match position.checked_sub(rows) {
                Some(entry) => self.file.jobs[entry].id.is_some(),
                None => !is_numbered(&job.id),
            };
            if !has_its_own_id {
                unnamed.push(job);
            } else if stored_ids.contains(&job.id) {
                matched.insert(job.id.clone(), job);
            } else {
                changes.note(NOT_IN_THE_BATCH, &job.id);
            }
        }

        let candidates = stored
            .iter()
            .filter(|job| is_numbered(&job.id) && !matched.contains_key(&job.id));
        let (stored_entries, stored_rows): (Vec<_>, Vec<_>) = candidates.partition(|job| job.vars.is_empty());
        let (entries, rows): (Vec<_>, Vec<_>) = unnamed.into_iter().partition(|job| job.vars.is_empty());
        for (jobs, candidates) in [(rows, stored_rows), (entries, stored_entries)] {
            let keys: Vec<_> = jobs.iter().map(identity).collect();
            let stored_keys: Vec<_> = candidates.iter().map(|job| identity(job)).collect();
            let partners = match_in_order(&keys, &stored_keys);
            let has_spare_candidates = partners.iter().flatten().count() < candidates.len();
            for (job, partner) in jobs.into_iter().zip(partners) {
                let is_a_row = !job.vars.is_empty();
                // A row with other values is another row, and no edit of the stored one.
                let partner = partner
                    .map(|place| candidates[place])
                    .filter(|candidate| !is_a_row || candidate.vars == job.vars);
                match partner {
                    Some(partner) if partner.id == job.id || !mentions_its_id(&job) => {
                        matched.insert(partner.id.clone(), job);
                    }
                    None if is_a_row || !has_spare_candidates => changes.note(NOT_IN_THE_BATCH, &job.id),
                    _ => {
                        return Err(ErrorCode::Plan.because(format!(
                            "the job \"{}\" has no id, and cannot be matched with a stored job for certain; \
                             give each job the id that `status --verbose` shows",
                            one_line(&job.prompt, 60)
                        )));
                    }
                }
            }
        }
        Ok(matched)
    }

    /// The plan's file and a digest of its text. There is none for a rerun, or for a plan that is from no file.
    pub(super) fn file_and_digest(&self) -> Option<PlanSource> {
        if self.is_rerun {
            return None;
        }
        let path = self.origin.clone()?;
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

const NOT_IN_THE_BATCH: &str = "not in the batch, and not added (`queue add` adds jobs)";

/// The batch's setup and its jobs as they will be once the amendments that are stored have been applied.
fn stored_with_waiting_amendments(store: &Store, batch: &BatchId) -> Result<(BatchSetup, Vec<JobSpec>)> {
    let mut setup = store.setup(batch)?;
    let mut amended = HashMap::new();
    let mut added = Vec::new();
    for (_, control) in store.controls(batch)? {
        if let Control::Add(jobs) = control {
            added.extend(jobs);
        } else if let Control::Amend(amendment) = control {
            amendment.apply_to(&mut setup);
            amended.extend(amendment.jobs.into_iter().map(|job| (job.id.clone(), job)));
        }
    }
    let mut jobs = store.map_specs(batch, |job| amended.remove(&job.id).unwrap_or(job))?;
    jobs.extend(added.into_iter().map(|job| amended.remove(&job.id).unwrap_or(job)));
    Ok((setup, jobs))
}

/// Whether the id is of the kind that a job with none is given, such as `t012`.
fn is_numbered(id: &JobId) -> bool {
    let number = id.as_str().strip_prefix('t').unwrap_or_default();
    number.len() >= 3 && number.bytes().all(|byte| byte.is_ascii_digit())
}

/// The digest by which a job with no id is matched: that of its row's values, or else of its prompt.
fn identity(job: &JobSpec) -> u64 {
    if job.vars.is_empty() {
        digest(&job.prompt)
    } else {
        digest(json!(job.vars).to_string())
    }
}

/// Whether a template may have put the job's id into its texts, which would be wrong under another id.
fn mentions_its_id(job: &JobSpec) -> bool {
    !job.vars.is_empty()
        && json!([job.prompt, job.acceptance])
            .to_string()
            .contains(job.id.as_str())
}

/// The stored job with the new contract, and with the new prompt if it has not started. Returns `None` if nothing
/// changes, as for a job that has succeeded.
fn amended_job(mut job: JobSpec, new: JobSpec, record: &JobRecord, changes: &mut Changes) -> Option<JobSpec> {
    let has_new_prompt = new.prompt != job.prompt;
    let has_new_contract = new.acceptance != job.acceptance;
    if record.proof().is_some() {
        if has_new_prompt || has_new_contract {
            changes.note("left as they are, since they have succeeded", &job.id);
        }
        return None;
    }
    let takes_the_prompt = has_new_prompt && record.started_at.is_none();
    if takes_the_prompt {
        changes.note("a new prompt", &job.id);
        job.prompt = new.prompt;
    } else if has_new_prompt {
        changes.note(
            "the old prompt, since they have started (`revise` or `steer` tells them more)",
            &job.id,
        );
    }
    if has_new_contract {
        changes.note("a new contract", &job.id);
        for change in command_changes(&job.acceptance.commands, &new.acceptance.commands) {
            changes.note(&change, &job.id);
        }
        job.acceptance = new.acceptance;
    }
    (takes_the_prompt || has_new_contract).then_some(job)
}

/// Says in words which commands were removed and which were added.
fn command_changes(old: &[String], new: &[String]) -> Vec<String> {
    let removed = old.iter().filter(|command| !new.contains(command));
    let added = new.iter().filter(|command| !old.contains(command));
    removed
        .map(|command| format!("no longer `{}`", one_line(command, 200)))
        .chain(added.map(|command| format!("now `{}`", one_line(command, 200))))
        .collect()
}

/// Each kind of change, with the jobs that have it.
#[derive(Default)]
struct Changes(BTreeMap<String, Vec<JobId>>);

impl Changes {
    fn note(&mut self, change: &str, job: &JobId) {
        self.0.entry(change.to_owned()).or_default().push(job.clone());
    }

    /// The lines that tell the user what the amendment changes.
    fn in_words(self, old: &BatchSetup, new: &BatchSetup) -> Vec<String> {
        let old_queue = &old.settings.queue;
        let new_queue = &new.settings.queue;
        let mut lines = Vec::new();
        for (key, old, new) in [
            ("queue.prepare", &old_queue.prepare, &new_queue.prepare),
            ("queue.setup", &old_queue.setup, &new_queue.setup),
            ("queue.checks", &old_queue.checks, &new_queue.checks),
        ] {
            for change in command_changes(old, new) {
                lines.push(format!("{key}: {change}"));
            }
        }
        let mut changes = Vec::from_iter(self.0);
        changes.sort_by_key(|(_, jobs)| std::cmp::Reverse(jobs.len()));
        for (change, jobs) in changes.iter().take(MOST_CHANGES_SHOWN) {
            lines.push(format!("{}: {change}", some_of(jobs)));
        }
        if changes.len() > MOST_CHANGES_SHOWN {
            lines.push(format!("and {} more changes", changes.len() - MOST_CHANGES_SHOWN));
        }
        if lines.is_empty() {
            lines.push("the checks and the prompts are the stored ones".into());
        }
        let flags = &new.flag_checks;
        for (flag, values) in [
            ("--check", &flags.commands),
            ("--only", &flags.allowed_write_paths),
            ("--branch-check", &flags.branch_checks),
        ] {
            if !values.is_empty() {
                lines.push(format!(
                    "from {flag}, which `queue amend` takes too: {}",
                    some_of(values)
                ));
            }
        }
        lines
    }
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
            flag_checks: Default::default(),
            shared_starts: Vec::new(),
        };
        amendment.apply_to(&mut setup);
        assert_eq!((setup.plan_tables, setup.flags), (json!({}), flags.table));
    }
}
