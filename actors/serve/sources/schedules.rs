//! The entries of `serve.schedules`. A run's key has the time at which it was due.

use std::path::Path;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{Due, PLAN_REJECTED, PlanFile, Source, Work, goes_on_by_itself, no_longer_due};
use crate::{
    adapters::{serve::SERVED_KEY_PREFIX, store::ServiceRecord},
    model::{BatchId, Result, ScheduleConfig, text::digest},
    plan::Plan,
    serve::{project::Project, publication::Publication},
    settings::Timetable,
};

/// Where a schedule stands.
#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct ScheduleRecord {
    /// The next run is the first that the timetable has after this.
    counted_from: Timestamp,
}

impl ServiceRecord for ScheduleRecord {
    const KIND: &str = "schedule";
}

/// The source whose work is the runs of `serve.schedules`.
#[derive(Default)]
pub(in crate::serve) struct Schedules {
    schedules: Vec<Schedule>,
}

struct Schedule {
    config: ScheduleConfig,
    timetable: Timetable,
    file: PlanFile,
    /// How the keys of the plan's runs start, under any timetable.
    key_prefix: String,
    /// The key of the schedule's record. A changed timetable has another, and so starts afresh.
    record_key: String,
    /// The run that has been named, until it is settled.
    due_at: Option<Timestamp>,
}

impl Schedule {
    /// The subject of the trouble that a run raises if it is rejected.
    fn subject_of_the_last_run(&self) -> String {
        format!("the last run of {}", self.file.path.display())
    }

    /// The key of the run that is due, if one is.
    fn key_of_the_run(&self) -> Option<String> {
        Some(format!("{}{}", self.key_prefix, self.due_at?.as_millisecond()))
    }

    /// When the run was due that should start now, if there is one.
    fn find_due_run(&self, project: &Project, now: Timestamp) -> Result<Option<Timestamp>> {
        let stored = project.store.service_record::<ScheduleRecord>(&self.record_key)?;
        let counted_from = match stored.map(|record| record.counted_from) {
            Some(last) if !self.timetable.is_ahead_of_the_clock(last, now) => last,
            Some(_) => self.count_from(project, now)?,
            None => self.count_from(project, self.timetable.beginning(now))?,
        };
        let due = self.timetable.next_after(counted_from).filter(|due| *due <= now);
        if due.is_none() || self.file.last_good().is_none() {
            return Ok(None);
        }
        for earlier in project.store.open_batches_keyed(&self.key_prefix)? {
            if goes_on_by_itself(&project.store, &earlier)? {
                return Ok(None);
            }
        }
        Ok(due)
    }

    /// Stores the time from which the next run is counted, and returns it.
    fn count_from(&self, project: &Project, counted_from: Timestamp) -> Result<Timestamp> {
        let record = ScheduleRecord { counted_from };
        project.store.put_service_record(&self.record_key, &record)?;
        Ok(counted_from)
    }
}

/// Gives a queue's scheduled run a branch of its own, from the base as it is then. A branch that the plan names is used
/// instead, as long as no unfinished batch has it.
fn on_a_free_branch(project: &Project, plan: Plan) -> Result<Plan> {
    let settings = project.settings();
    let Some(queue) = plan.expand(&settings)?.setup.queue else {
        return Ok(plan);
    };
    let mut is_free = plan.chosen_branch(&settings)?.is_some();
    for other in project.store.open_batches_keyed("")? {
        is_free &= project.store.batch(&other)?.status.branch.as_ref() != Some(&queue.branch);
    }
    if is_free {
        return Ok(plan);
    }
    let time = Timestamp::now().strftime("%Y%m%d-%H%M%S");
    Ok(plan.on_branch(format!("{}-{time}", queue.branch)))
}

impl Schedules {
    /// The schedule whose due run has this key.
    fn with_run(&mut self, key: &str) -> Option<&mut Schedule> {
        let mut schedules = self.schedules.iter_mut();
        schedules.find(|schedule| schedule.key_of_the_run().as_deref() == Some(key))
    }
}

/// The plan as the schedule runs it. One that is to be published becomes a queue, since that needs a branch.
fn as_it_runs(config: &ScheduleConfig, plan: Plan) -> Plan {
    if config.publish { plan.into_queue() } else { plan }
}

impl Source for Schedules {
    fn reload(&mut self, project: &Project) {
        let settings = project.settings();
        let mut earlier = std::mem::take(&mut self.schedules);
        for config in &settings.config.serve.schedules {
            // The settings have been checked, so each timetable is good.
            let Ok(timetable) = Timetable::of(config) else { continue };
            let path = settings.path(&config.plan);
            let name: &Path = path.strip_prefix(&settings.project).unwrap_or(&path);
            let identity = json!([name, config.cron, config.every, config.time_zone]);
            let record_key = format!("{:016x}", digest(identity.to_string()));
            let key_prefix = format!("{SERVED_KEY_PREFIX}schedule:{:016x}:", digest(json!(name).to_string()));

            // A reload keeps the last good plan, and the run that is due unless the timetable has changed.
            let (mut file, due_at) = match earlier.extract_if(.., |old| old.file.path == path).next() {
                Some(old) if old.record_key == record_key => (old.file, old.due_at),
                Some(old) => (old.file, None),
                None => (PlanFile::new(path.clone()), None),
            };
            file.mark_for_rereading();
            self.schedules.push(Schedule {
                config: config.clone(),
                timetable,
                file,
                key_prefix,
                record_key,
                due_at,
            });
        }
    }

    fn due(&mut self, project: &Project, now: Timestamp) -> Result<Vec<Due>> {
        let mut all_due: Vec<Due> = Vec::new();
        for position in 0..self.schedules.len() {
            // Two timetables may have one plan, and that plan is never to run twice at once.
            let prefix = &self.schedules[position].key_prefix;
            let is_starting = |other: &Schedule| other.key_prefix == *prefix && other.due_at.is_some();
            let may_start = !self.schedules.iter().any(is_starting);
            let schedule = &mut self.schedules[position];
            schedule.file.refresh(project, |plan| {
                let plan = as_it_runs(&schedule.config, plan.clone());
                plan.expand(&project.settings()).map(drop)
            });
            // Only the next run can show that a rejected run's trouble is over.
            project.troubles.keep(&schedule.subject_of_the_last_run());
            if may_start {
                schedule.due_at = schedule.find_due_run(project, now)?;
            }
            if let Some(key) = schedule.key_of_the_run() {
                let subject = schedule.file.path.display().to_string();
                all_due.push(Due { key, subject });
            }
        }
        Ok(all_due)
    }

    fn work(&mut self, project: &Project, key: &str) -> Result<Work> {
        let schedule = self.with_run(key).ok_or_else(no_longer_due)?;
        let plan = schedule.file.last_good().ok_or_else(no_longer_due)?;
        let plan = on_a_free_branch(project, as_it_runs(&schedule.config, plan.clone()))?;
        if schedule.config.publish {
            Publication::order(&project.store, key, None, None)?;
        }
        Ok(Work::Plan(Box::new(plan.unattended(&project.settings()))))
    }

    fn settle(&mut self, project: &Project, key: &str, outcome: Result<BatchId>) -> Result<()> {
        let Some(schedule) = self.with_run(key) else {
            return Ok(());
        };
        if let Some(due) = schedule.due_at {
            schedule.count_from(project, schedule.timetable.counted_from(due, Timestamp::now()))?;
        }
        schedule.due_at = None;
        project
            .troubles
            .follow(&schedule.subject_of_the_last_run(), PLAN_REJECTED, &outcome);
        Ok(())
    }
}
