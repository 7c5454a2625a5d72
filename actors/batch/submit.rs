//! Takes on a new batch: expands its plan, checks that it can run, and stores it.

use std::{collections::HashMap, sync::Arc};

use jiff::Timestamp;

use super::{
    admit::{Admission, Admitted, ClaimedBranch, Ownership},
    core::{Ledger, choose_pilot},
    goal,
    models::{WantedModels, own_reviewer},
    programs, reruns,
};
use crate::{
    adapters::{blocking, files, git, lock::Lock, store::NewBatch},
    checkout::SavedCheckout,
    confinement::MachineSurvey,
    findings::KnownFailures,
    landing::{self, Suite},
    model::{BatchId, BatchRecord, BatchSetup, BatchStatus, ErrorCode, Fact, JobSpec, Result},
    plan::{ExpandedPlan, Plan, WorkerVariables, model_of},
};

/// A plan that this machine can run, provided that its models pass their preflight.
struct CheckedPlan {
    expanded: ExpandedPlan,
    wanted: WantedModels,
    survey: Arc<MachineSurvey>,
}

/// A batch that has passed every check, and has yet to be stored.
struct UnstoredBatch {
    id: BatchId,
    expanded: ExpandedPlan,
    survey: Arc<MachineSurvey>,
    /// The lock on a queue's branch.
    branch: Option<Lock>,
    /// What a queue's checks show before any job has run.
    known_failures: KnownFailures,
}

impl Admission {
    /// Expands a plan, checks that it can run, and stores it as a new batch that the caller owns.
    pub(crate) async fn submit(mut self, plan: Plan) -> Result<Admitted> {
        self.may_admit()?;

        let lookup = {
            let admission = self.clone();
            let plan = plan.clone();
            move || admission.batch_with_the_key_of(&plan)
        };
        if let Some(id) = blocking(lookup).await? {
            return Ok(Admitted::Known(id));
        }

        let check = {
            let admission = self.clone();
            let plan = plan.clone();
            move || admission.expand_and_check(&plan)
        };
        let CheckedPlan {
            mut expanded,
            wanted,
            survey,
        } = git::call(check).await?;
        self.settings = survey.confining_git(&self.settings);

        let warnings = self
            .pin(wanted, &mut expanded.setup, &expanded.worker_variables, &survey)
            .await?;
        expanded.warnings.extend(warnings);
        if let Some(warning) = own_reviewer(&expanded) {
            expanded.warnings.push(warning);
        }

        let id = BatchId::new(Timestamp::now(), fastrand::u32(..));
        let claim = {
            let admission = self.clone();
            let id = id.clone();
            let setup = expanded.setup.clone();
            let worker_variables = expanded.worker_variables.clone();
            let survey = Arc::clone(&survey);
            move || admission.claim(&id, &setup, &worker_variables, &survey)
        };
        let mut branch = None;
        let mut known_failures = KnownFailures::default();
        if let Some(ClaimedBranch { suite, lock }) = git::call(claim).await? {
            branch = Some(lock);
            known_failures = self.take_baseline(&suite, plan.has_a_goal(), &mut expanded).await?;
        }

        let batch = UnstoredBatch {
            id,
            expanded,
            survey,
            branch,
            known_failures,
        };
        git::call(move || match self.create(&plan, batch) {
            Ok(ownership) => Ok(Admitted::Owned(ownership)),
            // Another submission with the same key may have got there first.
            Err(error) => self.batch_with_the_key_of(&plan)?.map(Admitted::Known).ok_or(error),
        })
        .await
    }

    /// The batch that has the plan's idempotency key already, if any. It is an error if that batch has another plan.
    fn batch_with_the_key_of(&self, plan: &Plan) -> Result<Option<BatchId>> {
        let Some(key) = plan.key() else {
            return Ok(None);
        };
        let Some((id, digest)) = self.store.batch_with_key(key)? else {
            return Ok(None);
        };
        if digest != plan.digest() {
            let why = format!("that idempotency key belongs to batch {id}, which has another plan");
            return Err(ErrorCode::Usage.because(why));
        }
        Ok(Some(id))
    }

    /// Expands the plan, and makes the checks that need no model. Blocks.
    fn expand_and_check(&self, plan: &Plan) -> Result<CheckedPlan> {
        let expanded = plan.expand(&self.settings)?;

        let mut wanted = WantedModels::new();
        for job in &expanded.jobs {
            self.want(&mut wanted, job, &expanded.setup, &expanded.worker_variables)?;
        }
        self.want_for_the_goal(&mut wanted, &expanded.setup, &expanded.worker_variables)?;

        if let Some(parent) = &expanded.parent_batch_id {
            let ids = expanded.jobs.iter().map(|job| &job.id).collect();
            reruns::refuse_running_twice(&self.store, parent, None, &ids)?;
        }

        let survey = MachineSurvey::of_batch(&self.settings, &expanded.setup)?;
        let folders = expanded.jobs.iter().map(|job| job.cwd.clone()).collect();
        self.check_sandbox(&expanded.setup, &survey, folders)?;
        programs::refuse_missing(&self.settings, &expanded)?;
        Ok(CheckedPlan {
            expanded,
            wanted,
            survey,
        })
    }

    /// Runs a queue's checks on the commit that it starts from, and notes that commit in the plan. Returns what fails
    /// there already.
    async fn take_baseline(
        &self,
        suite: &Suite,
        has_a_goal: bool,
        expanded: &mut ExpandedPlan,
    ) -> Result<KnownFailures> {
        let baseline = landing::baseline(suite, &self.stop).await?;
        if baseline.is_an_old_branch && has_a_goal {
            let store = self.store.clone();
            let setup = expanded.setup.clone();
            expanded.parent_batch_id = blocking(move || goal::earlier_batch_of_the_goal(&store, &setup)).await?;
        }
        expanded.warnings.extend(baseline.warnings);
        if let Some(queue) = &mut expanded.setup.queue {
            queue.first_tip = Some(baseline.commit);
        }
        Ok(baseline.known)
    }

    /// Stores a new batch with its jobs, and becomes its owner. If that fails, its folders are removed again.
    fn create(&self, plan: &Plan, batch: UnstoredBatch) -> Result<Ownership> {
        let UnstoredBatch {
            id,
            expanded,
            survey,
            branch,
            known_failures,
        } = batch;
        let lock = self.own(&id)?;
        let folder = self.store.dir().batch(&id);
        let checkout = SavedCheckout::of(&self.settings, &id);

        match self.store_batch(&id, plan, expanded, known_failures) {
            Ok(worker_variables) => Ok(Ownership {
                id,
                worker_variables: Arc::new(worker_variables),
                survey,
                branch,
                _lock: lock,
            }),
            Err(error) => {
                let _ = files::remove(&folder.0);
                let _ = checkout.remove();
                Err(error)
            }
        }
    }

    /// Writes a new batch's files and its first commit. Returns the workers' variables, which are never stored.
    fn store_batch(
        &self,
        id: &BatchId,
        plan: &Plan,
        mut expanded: ExpandedPlan,
        known_failures: KnownFailures,
    ) -> Result<WorkerVariables> {
        let folder = self.store.dir().batch(id);
        let checkout_warnings = self.prepare_checkout(id, &expanded)?;
        expanded.warnings.extend(checkout_warnings);
        files::replace_json(&folder.plan(), &expanded)?;

        let now = Timestamp::now();
        let ExpandedPlan {
            batch_name,
            concurrency,
            parent_batch_id,
            synthesis,
            warnings,
            mut setup,
            jobs,
            worker_variables,
            ..
        } = expanded;

        // The lock is held until the batch is stored, so that two reruns of one job cannot both pass the check.
        let mut _one_rerun_at_a_time = None;
        let mut inherited_commits = HashMap::new();
        if let Some(parent) = &parent_batch_id {
            _one_rerun_at_a_time = Some(Lock::wait_for(&self.store.dir().0.join("reruns.lock"))?);
            let ids = jobs.iter().map(|job| &job.id).collect();
            reruns::refuse_running_twice(&self.store, parent, None, &ids)?;
            inherited_commits = reruns::landed_commits(&self.store, parent, &setup, &ids, &self.settings.git())?;
        }

        let mut status = BatchStatus::new(id.clone(), batch_name, folder.0.clone(), now);
        status.parent_batch_id = parent_batch_id;
        status.warnings = warnings;
        status.synthesis = synthesis;
        status.branch = setup.queue.as_ref().map(|queue| queue.branch.clone());

        let work = match &setup.findings {
            Some(_) => "jobs from findings".to_owned(),
            None => crate::model::text::count_of(jobs.len(), "job"),
        };
        let message = format!("{}: {work}{}", status.batch_name, default_budget_note(&setup));
        let started = Fact::BatchStarted {
            jobs: jobs.len(),
            warnings: status.warnings.clone(),
        };

        let mut batch = BatchRecord::new(status);
        goal::begin_goal(&mut batch, &setup, &known_failures, &self.store)?;
        batch.status.set_known_failures(known_failures.names());
        batch.status.add_flaky(known_failures.flaky);
        let most_at_once = jobs.iter().map(|job| usize::from(job.best_of.0)).sum();
        self.apply_settings(&mut batch, &mut setup, concurrency, most_at_once);

        let mut ledger = Ledger::new(batch, Vec::new());
        ledger.event(started, None, &message, now);
        let jobs: Vec<_> = jobs.into_iter().flat_map(JobSpec::with_tries).collect();
        let pilot = plan.pilot.map(|size| choose_pilot(size.get(), &jobs));
        for (position, job) in jobs.into_iter().enumerate() {
            let model = model_of(&job, &setup)?;
            let commits = inherited_commits.remove(&job.id);
            ledger.add_job(job, model, now);
            if let Some(commits) = commits {
                ledger.job_mut(position).inherited_commits = commits;
            }
        }
        if let Some(pilot) = pilot {
            ledger.begin_pilot(pilot);
        }

        self.store.create_batch(NewBatch {
            key: plan.key().map(str::to_owned),
            digest: plan.digest(),
            setup,
            first: ledger.take_commit(),
        })?;
        Ok(worker_variables)
    }
}

/// What a batch's first line says if the user has set no budget.
fn default_budget_note(setup: &BatchSetup) -> String {
    let budget = setup.settings.budget;
    match setup.models.values().find(|model| !model.priced) {
        _ if !budget.is_the_default() => String::new(),
        None => format!("; it pauses at {}, the default budget.cost", budget.in_words()),
        Some(model) => format!(
            "; the default budget.cost of {} does not count {model}, which has no price, so set budget.tokens",
            budget.in_words()
        ),
    }
}
