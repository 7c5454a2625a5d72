//! The controls of `pi-actors queue`. Those that make sense there work on a plain batch too.

use std::{collections::BTreeSet, num::NonZeroUsize, path::PathBuf};

use super::{Client, Delivery, Reply};
use crate::{
    adapters::socket::LiveRequest,
    model::{
        BatchId, Control, ErrorCode, FailureKind, JobId, JobStatus, Move, OperationKind, Result,
        text::{did_you_mean, some_of},
    },
    plan::{Plan, changed_plan_file},
    report,
    settings::Overrides,
};

/// Something to tell a batch as a whole.
///
/// A name is a job's id, its row's `path`, or else a prefix that covers every job which starts so. With no names, a
/// control takes all the jobs that it applies to.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum QueueControl {
    /// Let running jobs finish, and start no more.
    Pause,
    /// End running jobs, and keep their work.
    Stop,
    /// Clear a pause or a stop.
    Start,
    /// Failed, cancelled, parked and quarantined jobs run again, and the dependents that failed with them.
    Retry(Vec<String>),
    /// The jobs that failed in one of these ways run again.
    RetryKinds(Vec<FailureKind>),
    /// Run check jobs that have passed again.
    Recheck(Vec<String>),
    /// Jobs that passed run again, on top of their commits. This one needs names.
    Rerun(Vec<String>),
    /// Parked jobs run like any other.
    Unpark(Vec<String>),
    /// Run these jobs first, as far as dependencies and areas allow.
    Next(Vec<String>),
    /// The plan's jobs join the batch.
    Add(Plan),
    /// Amend the batch from this plan. [`Client::amend`] does the same, and also says what has changed.
    Amend(Plan),
    /// The new ceiling on jobs at once.
    Parallel(NonZeroUsize),
    /// New values for keys of `budget`, and for no other. The batch must be running: one that is not takes them from
    /// `resume`.
    Budget(Overrides),
    /// The newest `queue.base` is joined into the branch, if that passes the checks.
    Sync,
}

/// What [`Client::amend`] did.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Amended {
    /// How far the amendment got.
    pub delivery: Delivery,
    /// What differs from the stored batch, and which jobs were left as they are, in words.
    pub changes: Vec<String>,
}

impl Client {
    /// Replaces the queue's commands, the contracts of the jobs that have not succeeded, and the prompts of those that
    /// have not started. Work that failed a check is judged again, with no model call. What flags gave is kept.
    pub fn amend(&self, batch: &BatchId, plan: Plan) -> Reply<Amended> {
        self.on(batch, move |client, batch| {
            client.settings.refuse_inside_a_worker()?;
            client.setup_here(batch)?;
            client.amend_now(batch, &plan)
        })
    }

    fn amend_now(&self, batch: &BatchId, plan: &Plan) -> Result<Amended> {
        let (amendment, changes) = plan.amendment(&self.settings, &self.store, batch)?;
        let delivery = self.control(batch, Control::Amend(Box::new(amendment)))?;
        Ok(Amended { delivery, changes })
    }

    fn change_budget(&self, batch: &BatchId, overrides: Overrides) -> Result<Delivery> {
        let tables = overrides.table.as_object();
        let has_only_a_budget = tables.is_some_and(|tables| tables.keys().eq(["budget"]));
        if !has_only_a_budget || overrides.concurrency.is_some() {
            return Err(ErrorCode::Usage.because("give a new cost, number of tokens or time, and nothing else"));
        }
        self.send_to_supervisor(batch, LiveRequest::ChangeBudget(overrides.table))
    }

    /// The control that retries the jobs which have failed in one of these ways, apart from rejected ones.
    fn retry_of_kinds(&self, batch: &BatchId, kinds: &[FailureKind]) -> Result<Control> {
        let mut jobs = report::overview(&self.store, batch)?.jobs;
        jobs.retain(|job| job.failure_kind != FailureKind::None && kinds.contains(&job.failure_kind) && !job.rejected);
        if jobs.is_empty() {
            return Err(ErrorCode::Usage.because(format!("no job has failed as {}", some_of(kinds))));
        }
        Ok(Control::Move(Move::Retry, jobs.into_iter().map(|job| job.id).collect()))
    }
    /// Stores the control, and has it applied if the batch is running. It can reopen a batch that has ended.
    pub fn queue(&self, batch: &BatchId, control: QueueControl) -> Reply<Delivery> {
        self.on(batch, |client, batch| {
            client.settings.refuse_inside_a_worker()?;
            client.setup_here(batch)?;
            let control = match control {
                QueueControl::Sync if client.store.setup(batch)?.queue.is_none() => {
                    return Err(
                        ErrorCode::Usage.because(format!("batch {batch} is no queue, so it has no branch to sync"))
                    );
                }
                QueueControl::Sync => Control::Operate(OperationKind::Sync),
                QueueControl::Pause => Control::Pause,
                QueueControl::Stop => Control::Stop,
                QueueControl::Start => Control::Start,
                QueueControl::Parallel(ceiling) => Control::Parallel(ceiling),
                QueueControl::Budget(overrides) => return client.change_budget(batch, overrides),
                QueueControl::Add(plan) => Control::Add(plan.jobs_to_add(&client.settings, &client.store, batch)?),
                QueueControl::Amend(plan) => return Ok(client.amend_now(batch, &plan)?.delivery),
                QueueControl::RetryKinds(kinds) => client.retry_of_kinds(batch, &kinds)?,
                QueueControl::Rerun(names) if names.is_empty() => {
                    return Err(ErrorCode::Usage.because("`rerun` pays for passed work again, so name the jobs"));
                }
                QueueControl::Retry(names) => client.move_control(batch, Move::Retry, &names)?,
                QueueControl::Recheck(names) => client.move_control(batch, Move::Recheck, &names)?,
                QueueControl::Rerun(names) => client.move_control(batch, Move::Rerun, &names)?,
                QueueControl::Unpark(names) => client.move_control(batch, Move::Unpark, &names)?,
                QueueControl::Next(names) => client.move_control(batch, Move::Next, &names)?,
            };
            client.control(batch, control)
        })
    }

    /// The file that the batch was started or last amended from, if it has been changed since. A retry does not read
    /// it.
    pub fn changed_plan_file(&self, batch: &BatchId) -> Reply<Option<PathBuf>> {
        self.on(batch, |client, batch| {
            let mut setup = client.store.setup(batch)?;
            for (_, control) in client.store.controls(batch)? {
                if let Control::Amend(amendment) = control {
                    amendment.apply_to(&mut setup);
                }
            }
            Ok(changed_plan_file(&setup))
        })
    }

    /// The control that makes this move with the jobs that the names cover. It is an error if a name covers none.
    fn move_control(&self, batch: &BatchId, how: Move, names: &[String]) -> Result<Control> {
        let jobs = report::overview(&self.store, batch)?.jobs;
        let waiting = self.store.controls(batch)?;
        let mut ids: Vec<&JobId> = jobs.iter().map(|job| &job.id).collect();
        for (_, control) in &waiting {
            if let Control::Add(added) = control {
                ids.extend(added.iter().map(|job| &job.id));
            }
        }

        let mut named = BTreeSet::new();
        for name in names {
            if jobs
                .iter()
                .flat_map(|job| &job.tries)
                .any(|one_try| one_try.id.as_str() == name)
            {
                return Err(ErrorCode::Usage.because(format!("job {name} is a try; name its job")));
            }
            named.extend(self.ids_covered_by(batch, name, &ids)?);
        }

        let jobs: Vec<_> = jobs.iter().filter(|job| named.contains(&job.id)).collect();
        let applies = |job: &&JobStatus| {
            self.store.spec(batch, &job.id).is_ok_and(|spec| {
                job.tries
                    .iter()
                    .filter(|one_try| !one_try.status.has_ended())
                    .chain([*job])
                    .any(|job_or_try| how.applies_to(job_or_try.status, spec.kind))
            })
        };
        if let Some(job) = jobs
            .iter()
            .find(|job| waiting.iter().any(|(_, control)| control.rejects(&job.id)))
        {
            return Err(ErrorCode::Usage.because(format!("job {} is being rejected; `resume` first", job.id)));
        }
        // A control that waits ahead of this one may yet make it apply.
        if !names.is_empty() && waiting.is_empty() && !jobs.iter().any(applies) {
            return Err(ErrorCode::Usage.because(format!(
                "`{how}` does not apply: {}",
                some_of(jobs.iter().map(|job| format!("{} is {}", job.id, job.status)))
            )));
        }
        Ok(Control::Move(how, named.into_iter().cloned().collect()))
    }

    /// The ids that a name covers: the id that it is, or else those whose row has it as its `path`, or else those that
    /// start with it. It is an error if there is none.
    fn ids_covered_by<'a>(&self, batch: &BatchId, name: &str, ids: &[&'a JobId]) -> Result<Vec<&'a JobId>> {
        if let Some(exact) = ids.iter().copied().find(|id| id.as_str() == name) {
            return Ok(vec![exact]);
        }

        let with_the_path = self.jobs_with_path(batch, name)?;
        let mut covered = ids.to_vec();
        if with_the_path.is_empty() {
            covered.retain(|id| !name.is_empty() && id.as_str().starts_with(name));
        } else {
            covered.retain(|id| with_the_path.contains(id));
        }
        if covered.is_empty() {
            let suggestion = did_you_mean(name, ids.iter().map(|id| id.as_str()));
            return Err(ErrorCode::NotFound.because(format!("there is no job `{name}`{suggestion}")));
        }
        Ok(covered)
    }
}
