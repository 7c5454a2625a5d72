//! Takes a batch on: checks that it can run, stores it if it is new, and becomes its owner.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    fs,
    sync::Arc,
};

use jiff::Timestamp;
use serde_json::json;
use tokio_util::sync::CancellationToken;

use super::{core::Ledger, models::own_reviewer, moving, reruns};
use crate::{
    adapters::{
        blocking, files, git,
        lock::Lock,
        store::{NewBatch, Store},
    },
    checkout::SavedCheckout,
    confinement::MachineSurvey,
    findings::KnownFailures,
    landing::{self, Suite},
    manager::Proposer,
    model::{
        BatchId, BatchRecord, BatchSetup, BatchStatus, Config, Error, ErrorCode, Fact, IoContext, JobRecord, JobSpec,
        OnCrash, Result,
    },
    plan::{ExpandedPlan, Plan, WorkerVariables, model_of},
    settings::{Overrides, Settings, layered, merge},
    worker::{CheckInputsCache, Executor},
};

/// The distinct ways in which a batch's jobs ask for a model, each with settings and variables to try it under.
pub(super) type Wanted = BTreeMap<String, (Config, BTreeMap<String, String>)>;

/// The right to run a batch, and what its owner holds in memory alone. It outlives the batch's actor.
pub(crate) struct Ownership {
    pub id: BatchId,
    pub(super) worker_variables: Arc<WorkerVariables>,
    pub(super) survey: Arc<MachineSurvey>,
    /// The lock on a queue's branch. A batch that has ended, and is only being looked at, does not need it.
    pub(super) branch: Option<Lock>,
    _lock: Lock,
}

/// What has come of submitting or resuming a batch.
pub(crate) enum Admitted {
    Owned(Ownership),
    /// The plan's idempotency key belongs to this batch already, so nothing new was stored.
    Known(BatchId),
}

/// What is needed to take a batch on, whether it is new or resumed.
#[derive(Clone)]
pub(crate) struct Admission {
    pub settings: Settings,
    pub store: Store,
    pub proposer: Option<Arc<dyn Proposer>>,
    pub stop: CancellationToken,
    pub force_stop: CancellationToken,
}

impl Admission {
    /// Expands a plan, checks that it can run, and stores it as a new batch that the caller owns.
    pub(crate) async fn submit(mut self, plan: Plan) -> Result<Admitted> {
        self.may_admit()?;
        let this = self.clone();
        let asked = plan.clone();
        if let Some(id) = blocking(move || this.known(&asked)).await? {
            return Ok(Admitted::Known(id));
        }
        let this = self.clone();
        let asked = plan.clone();
        let (mut expanded, wanted, survey) = git::call(move || {
            let expanded = asked.expand(&this.settings)?;
            let mut wanted = Wanted::new();
            expanded
                .jobs
                .iter()
                .try_for_each(|job| this.want(&mut wanted, job, &expanded.setup, &expanded.worker_variables))?;
            this.want_for_the_goal(&mut wanted, &expanded.setup, &expanded.worker_variables)?;
            if let Some(parent) = &expanded.parent_batch_id {
                let jobs = expanded.jobs.iter().map(|job| &job.id).collect();
                reruns::refuse_running_twice(&this.store, parent, None, &jobs)?;
            }
            let survey = MachineSurvey::of_batch(&this.settings, &expanded.setup)?;
            this.check_sandbox(
                &expanded.setup,
                &survey,
                expanded.jobs.iter().map(|job| job.cwd.clone()).collect(),
            )?;
            super::programs::refuse_missing(&this.settings, &expanded)?;
            Ok((expanded, wanted, survey))
        })
        .await?;
        self.settings = survey.confining_git(&self.settings);
        let warnings = self
            .pin(wanted, &mut expanded.setup, &expanded.worker_variables, &survey)
            .await?;
        expanded
            .warnings
            .extend(warnings.into_iter().chain(own_reviewer(&expanded)));
        let id = BatchId::new(Timestamp::now(), fastrand::u32(..));
        let this = self.clone();
        let batch = id.clone();
        let setup = expanded.setup.clone();
        let worker_variables = expanded.worker_variables.clone();
        let found = Arc::clone(&survey);
        let (branch, suite) = git::call(move || this.claim(&batch, &setup, &worker_variables, &found))
            .await?
            .unzip();
        let mut known = KnownFailures::default();
        if let Some(suite) = suite {
            let landing::Baseline {
                commit: first_tip,
                warnings,
                known: failures,
                is_an_old_branch,
            } = landing::baseline(&suite, &self.stop).await?;
            known = failures;
            if is_an_old_branch && plan.has_a_goal() {
                let store = self.store.clone();
                let setup = expanded.setup.clone();
                expanded.parent_batch_id =
                    blocking(move || super::goal::earlier_batch_of_the_goal(&store, &setup)).await?;
            }
            expanded.warnings.extend(warnings);
            if let Some(queue) = &mut expanded.setup.queue {
                queue.first_tip = Some(first_tip);
            }
        }
        git::call(
            move || match self.create(id, &plan, expanded, (branch, known), survey) {
                Ok(ownership) => Ok(Admitted::Owned(ownership)),
                // Another submission with the same key may have got there first.
                Err(error) => self.known(&plan)?.map(Admitted::Known).ok_or(error),
            },
        )
        .await
    }

    /// Becomes the owner of a stored batch, applies the overrides, and checks that it can go on.
    pub(crate) async fn resume(self, id: BatchId, overrides: Overrides) -> Result<Admitted> {
        self.may_admit()?;
        let mut this = self.clone();
        let (ownership, mut setup, wanted, ceiling) = git::call(move || {
            let store = &this.store.clone();
            store.batch(&id)?;
            let lock = this.own(&id)?;
            store.verify()?;
            moving::follow_the_project(store, &this.settings, &id)?;
            let mut setup = store.setup(&id)?;
            let mut worker_variables = WorkerVariables::recover(&setup, Some(&id), &this.settings, &overrides)?;
            let ran_on_hosts = setup.runs_on_hosts();
            setup.settings = layered([&json!(setup.settings), &overrides.table])?;
            setup.put_the_goal_among_the_checks();
            if setup.runs_on_hosts() != ran_on_hosts {
                let why = "a batch cannot move between this machine and other hosts; `rerun` its jobs as a new batch";
                return Err(ErrorCode::Usage.because(why));
            }
            if overrides
                .table
                .pointer("/worker/inPlace")
                .is_some_and(|asked| *asked != setup.is_in_place())
            {
                let why = "whether a batch works in place is settled when it starts; `rerun` its jobs as a new batch";
                return Err(ErrorCode::Usage.because(why));
            }
            merge(&mut setup.flags, &overrides.table);
            worker_variables.take_from(&mut setup);
            let survey = MachineSurvey::of_batch(&this.settings, &setup)?;
            this.settings = survey.confining_git(&this.settings);
            let jobs = store.batch_and_jobs(&id)?.1;
            let mut wanted = Wanted::new();
            let reopens = !store.controls(&id)?.is_empty();
            let open: HashSet<_> = jobs
                .iter()
                .filter(|job| reopens || !job.has_ended() || job.is_under_review())
                .map(|job| &job.id)
                .collect();
            let checked = store.map_specs(&id, |job| {
                if open.contains(&job.id) && !job.id.is_a_try() {
                    this.want(&mut wanted, &job, &setup, &worker_variables)
                } else {
                    Ok(())
                }
            })?;
            checked.into_iter().collect::<Result<()>>()?;
            this.want_for_the_goal(&mut wanted, &setup, &worker_variables)?;
            let goes_on = reopens || !store.batch(&id)?.status.status.has_ended();
            if goes_on {
                let may_run = jobs
                    .iter()
                    .filter(|job| !job.has_ended() || reopens && job.proof().is_none());
                reruns::refuse_running_twice(store, &id, Some(&id), &may_run.map(|job| &job.id).collect())?;
                landing::refuse_lost_work(&setup, &store.batch(&id)?, &jobs, &this.settings.git())?;
                this.check_sandbox(
                    &setup,
                    &survey,
                    jobs.iter().map(|job| job.latest().cwd.clone()).collect(),
                )?;
            }
            let branch = goes_on
                .then(|| this.claim(&id, &setup, &worker_variables, &survey))
                .transpose()?
                .flatten()
                .map(|(lock, _)| lock);
            setup.managed &= setup.settings.manager.enabled;
            Ok((
                Ownership {
                    id,
                    worker_variables: Arc::new(worker_variables),
                    survey,
                    branch,
                    _lock: lock,
                },
                setup,
                goes_on.then_some(wanted),
                overrides.concurrency,
            ))
        })
        .await?;
        let Some(wanted) = wanted else {
            return Ok(Admitted::Owned(ownership));
        };
        let warnings = self
            .pin(wanted, &mut setup, &ownership.worker_variables, &ownership.survey)
            .await?;
        blocking(move || {
            let (mut batch, jobs) = self.store.batch_and_jobs(&ownership.id)?;
            self.fit(&mut batch, &mut setup, ceiling, JobRecord::most_at_once(&jobs));
            batch.has_moved = false;
            batch.status.warnings.retain(|warning| !warnings.contains(warning));
            batch.status.warnings.extend(warnings);
            let models = self.store.map_specs(&ownership.id, |job| model_of(&job, &setup).ok())?;
            let mut ledger = Ledger::new(batch, jobs);
            for (job, model) in models.into_iter().enumerate() {
                let record = &ledger.jobs()[job];
                if let Some(model) = model.filter(|model| {
                    *model != record.latest().model && record.started_at.is_none() && !record.has_ended()
                }) {
                    ledger.try_mut(job).model = model;
                }
            }
            ledger.put_setup(setup);
            self.store.commit_now(ledger.take_commit())?;
            Ok(Admitted::Owned(ownership))
        })
        .await
    }

    /// Adds the models of a goal's jobs to `wanted`. Those jobs are yet to be made, so a sample stands for them.
    fn want_for_the_goal(&self, wanted: &mut Wanted, setup: &BatchSetup, variables: &WorkerVariables) -> Result<()> {
        let Some(maker) = crate::plan::FindingJobs::of(setup, &self.settings.project) else {
            return Ok(());
        };
        let sample = maker.sample().map_err(|cause| ErrorCode::Plan.because(cause))?;
        self.want(wanted, &sample, setup, variables)
    }

    /// The batch that has the plan's idempotency key already, if any. It is an error if that batch has another plan.
    fn known(&self, plan: &Plan) -> Result<Option<BatchId>> {
        match plan
            .key()
            .map(|key| self.store.batch_with_key(key))
            .transpose()?
            .flatten()
        {
            Some((id, digest)) if digest != plan.digest() => Err(ErrorCode::Usage.because(format!(
                "that idempotency key belongs to batch {id}, which has another plan"
            ))),
            known => Ok(known.map(|(id, _)| id)),
        }
    }

    /// Takes the batch's owner lock, or fails if another supervisor has it.
    fn own(&self, id: &BatchId) -> Result<Lock> {
        let folder = self.store.dir().batch(id);
        fs::create_dir_all(&folder.0).cannot("create", &folder.0)?;
        let owned = || {
            ErrorCode::Owned.because(format!(
                "batch {id} is already running under another supervisor; `pi-actors wait --batch {id}` follows it"
            ))
        };
        Lock::take(&folder.owner_lock())?.ok_or_else(owned)
    }

    /// Fails inside a worker, in the home folder, or once the supervisor is stopping.
    pub(super) fn may_admit(&self) -> Result<()> {
        self.settings.refuse_inside_a_worker()?;
        self.settings.refuse_the_home_folder(&self.settings.project)?;
        if self.stop.is_cancelled() {
            Err(Error::stopped())
        } else {
            Ok(())
        }
    }

    /// Claims a queue's branch, and returns its lock with the suite that checks it. Any other batch gives `None`.
    pub(super) fn claim(
        &self,
        id: &BatchId,
        setup: &BatchSetup,
        worker_variables: &WorkerVariables,
        survey: &Arc<MachineSurvey>,
    ) -> Result<Option<(Lock, Suite)>> {
        let Some((queue, suite)) = setup.queue.as_ref().zip(suite(
            &self.settings,
            survey,
            setup,
            worker_variables,
            CheckInputsCache::default(),
            &self.force_stop,
        )?) else {
            return Ok(None);
        };
        Ok(Some((
            landing::claim(suite.repository(), queue, self.store.dir(), id)?,
            suite,
        )))
    }

    /// Brings the record into line with the settings, and with this supervisor.
    fn fit(
        &self,
        batch: &mut BatchRecord,
        setup: &mut BatchSetup,
        ceiling: Option<std::num::NonZeroUsize>,
        jobs: usize,
    ) {
        setup.settings.max_workers = self.settings.config.max_workers;
        batch.set_ceiling(
            ceiling.map(usize::from).or(batch.ceiling),
            jobs,
            setup.settings.max_workers,
        );
        // Attempts on other hosts outlive their supervisor.
        batch.quarantines =
            setup.queue.is_some() && !setup.runs_on_hosts() && setup.settings.recovery.on_crash == OnCrash::Quarantine;
    }

    /// Stores a new batch with its jobs, and becomes its owner. If that fails, its folders are removed again.
    fn create(
        &self,
        id: BatchId,
        plan: &Plan,
        mut expanded: ExpandedPlan,
        (branch, known): (Option<Lock>, KnownFailures),
        survey: Arc<MachineSurvey>,
    ) -> Result<Ownership> {
        let lock = self.own(&id)?;
        let folder = self.store.dir().batch(&id);
        let checkout = SavedCheckout::of(&self.settings, &id);
        let stored = self.prepare_checkout(&id, &expanded).and_then(|warnings| {
            expanded.warnings.extend(warnings);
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
            let mut inherited = HashMap::new();
            let mut _one_rerun_at_a_time = None;
            if let Some(parent) = &parent_batch_id {
                _one_rerun_at_a_time = Some(Lock::wait_for(&self.store.dir().0.join("reruns.lock"))?);
                let ids = jobs.iter().map(|job| &job.id).collect();
                reruns::refuse_running_twice(&self.store, parent, None, &ids)?;
                inherited = reruns::landed_commits(&self.store, parent, &setup, &ids, &self.settings.git())?;
            }
            let mut status = BatchStatus::new(id.clone(), batch_name, folder.0.clone(), now);
            status.parent_batch_id = parent_batch_id;
            status.warnings = warnings;
            status.synthesis = synthesis;
            status.branch = setup.queue.as_ref().map(|queue| queue.branch.clone());
            let work = match &setup.findings {
                Some(_) => "jobs from findings".to_owned(),
                None => format!("{} jobs", jobs.len()),
            };
            let message = format!("{}: {work}{}", status.batch_name, default_budget_note(&setup));
            let started = Fact::BatchStarted {
                jobs: jobs.len(),
                warnings: status.warnings.clone(),
            };
            let mut batch = BatchRecord::new(status);
            super::goal::begin_goal(&mut batch, &setup, &known, &self.store)?;
            batch.status.set_known_failures(known.names());
            batch.status.add_flaky(known.flaky);
            self.fit(
                &mut batch,
                &mut setup,
                concurrency,
                jobs.iter().map(|job| usize::from(job.best_of.0)).sum(),
            );
            let mut ledger = Ledger::new(batch, Vec::new());
            ledger.event(started, None, &message, now);
            let jobs: Vec<_> = jobs.into_iter().flat_map(JobSpec::with_tries).collect();
            let pilot = plan.pilot.map(|size| super::core::choose_pilot(size.get(), &jobs));
            for job in jobs {
                let model = model_of(&job, &setup)?;
                let commits = inherited.remove(&job.id);
                ledger.add_job(job, model, now);
                if let Some(commits) = commits {
                    ledger.job_mut(ledger.jobs().len() - 1).inherited_commits = commits;
                }
            }
            if let Some(pilot) = pilot {
                ledger.begin_pilot(pilot);
            }
            let key = plan.key().map(str::to_owned);
            let digest = plan.digest();
            self.store
                .create_batch(NewBatch {
                    key,
                    digest,
                    setup,
                    first: ledger.take_commit(),
                })
                .map(|()| worker_variables)
        });
        let worker_variables = stored.inspect_err(|_| drop((files::remove(&folder.0), checkout.remove())))?;
        Ok(Ownership {
            id,
            worker_variables: Arc::new(worker_variables),
            survey,
            branch,
            _lock: lock,
        })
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

/// Makes the suite of a queue's checks. A batch that is no queue has none.
pub(super) fn suite(
    settings: &Settings,
    survey: &Arc<MachineSurvey>,
    setup: &BatchSetup,
    worker_variables: &WorkerVariables,
    check_inputs_cache: CheckInputsCache,
    force_stop: &CancellationToken,
) -> Result<Option<Suite>> {
    let (Some(queue), config) = (&setup.queue, &setup.settings) else {
        return Ok(None);
    };
    let executor = Executor::new(
        settings,
        survey,
        config,
        worker_variables.values(None, &config.worker.env, settings)?,
    )?;
    Suite::new(
        settings,
        setup,
        queue,
        Executor {
            check_inputs_cache,
            ..executor
        },
        force_stop,
    )
    .map(Some)
}
