//! Takes a batch on: checks that it can run, stores it if it is new, and becomes its owner.

use std::{collections::BTreeMap, fs, sync::Arc};

use futures_util::future::try_join_all;
use jiff::Timestamp;
use serde_json::json;
use tokio_util::sync::CancellationToken;

use super::ledger::Ledger;
use crate::{
    adapters::{
        blocking, files,
        lock::Lock,
        pi::{Invocation, preflight},
        process::sweep,
        prompts::Prompts,
        store::{NewBatch, Store},
    },
    model::{
        BatchId, BatchRecord, BatchSetup, BatchState, BatchStatus, Concurrency, Config, ErrorCode, EventType,
        IoContext, JobSpec, PinnedModel, RecoverySpend, Result, SCHEMA_VERSION, Usage,
    },
    plan::{ExpandedPlan, Overrides, Plan, Secrets, Settings, for_job, layered, merge},
    worker::Host,
};

/// The right to run a batch, and what its owner holds in memory alone. It outlives the batch's actor.
pub(crate) struct Ownership {
    pub id: BatchId,
    pub(super) secrets: Arc<Secrets>,
    _lock: Lock,
}

pub(crate) enum Admitted {
    Owned(Ownership),
    /// Its idempotency key was seen before.
    Known(BatchId),
}

#[derive(Clone)]
pub(crate) struct Admission {
    pub settings: Settings,
    pub store: Store,
    pub hurry: CancellationToken,
}

/// The distinct ways in which a batch's jobs ask for a model, each with settings to try it under.
type Wanted = BTreeMap<String, (Config, BTreeMap<String, String>)>;

impl Admission {
    pub(crate) async fn submit(self, plan: Plan) -> Result<Admitted> {
        self.settings.refuse_inside_a_worker()?;
        let (this, asked) = (self.clone(), plan.clone());
        if let Some(id) = blocking(move || this.known(&asked)).await? {
            return Ok(Admitted::Known(id));
        }
        let (this, asked) = (self.clone(), plan.clone());
        let (mut expanded, wanted) = blocking(move || {
            let (expanded, mut wanted) = (asked.expand(&this.settings)?, Wanted::new());
            expanded.jobs.iter().try_for_each(|job| this.want(&mut wanted, job, &expanded.setup, &expanded.secrets))?;
            Ok((expanded, wanted))
        })
        .await?;
        let warnings = self.pin(wanted, &mut expanded.setup).await?;
        expanded.warnings.extend(warnings);
        blocking(move || match self.create(&plan, expanded) {
            Ok(ownership) => Ok(Admitted::Owned(ownership)),
            // Another submission with the same key may have got there first.
            Err(error) => self.known(&plan)?.map(Admitted::Known).ok_or(error),
        })
        .await
    }

    pub(crate) async fn resume(self, id: BatchId, overrides: Overrides) -> Result<Admitted> {
        self.settings.refuse_inside_a_worker()?;
        let this = self.clone();
        let (ownership, mut setup, wanted, ceiling) = blocking(move || {
            let (store, mut setup) = (&this.store, this.store.setup(&id)?);
            let lock = this.own(&id)?;
            store.verify()?;
            let mut secrets = Secrets::recover(&setup, &this.settings, &overrides);
            setup.settings = layered([&json!(setup.settings), &overrides.table])?;
            merge(&mut setup.flags, &overrides.table);
            secrets.take_from(&mut setup);
            let (jobs, mut wanted) = (store.batch_and_jobs(&id)?.1, Wanted::new());
            let reopens = !store.controls(&id)?.is_empty();
            let open: std::collections::HashSet<_> = jobs
                .iter()
                .map(|job| &job.status)
                .filter(|job| reopens || !job.status.has_ended())
                .map(|job| &job.id)
                .collect();
            let checked = store.map_specs(&id, |job| {
                if open.contains(&job.id) { this.want(&mut wanted, &job, &setup, &secrets) } else { Ok(()) }
            })?;
            checked.into_iter().collect::<Result<()>>()?;
            Ok((Ownership { id, secrets: Arc::new(secrets), _lock: lock }, setup, wanted, overrides.concurrency))
        })
        .await?;
        let warnings = self.pin(wanted, &mut setup).await?;
        blocking(move || {
            let (mut batch, jobs) = self.store.batch_and_jobs(&ownership.id)?;
            batch.ceiling = ceiling.map(usize::from).or(batch.ceiling);
            batch.status.concurrency = self.concurrency(batch.ceiling, jobs.len());
            batch.status.batch_dir = self.store.dir().batch(&ownership.id).0;
            batch.status.warnings.retain(|warning| !warnings.contains(warning));
            batch.status.warnings.extend(warnings);
            let models = self.store.map_specs(&ownership.id, |job| model_of(&job, &setup).ok())?;
            let mut ledger = Ledger::new(batch, jobs);
            for (job, model) in models.into_iter().enumerate() {
                let status = &ledger.jobs()[job].status;
                if let Some(model) = model.filter(|model| *model != status.model && !status.status.has_ended()) {
                    ledger.job_mut(job).status.model = model;
                }
            }
            self.store.replace_setup(setup, ledger.take_commit())?;
            Ok(Admitted::Owned(ownership))
        })
        .await
    }

    fn known(&self, plan: &Plan) -> Result<Option<BatchId>> {
        match plan.key().map(|key| self.store.batch_with_key(key)).transpose()?.flatten() {
            Some((id, digest)) if digest != plan.digest() => {
                Err(ErrorCode::Usage
                    .because(format!("that idempotency key belongs to batch {id}, which has another plan")))
            }
            known => Ok(known.map(|(id, _)| id)),
        }
    }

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

    fn want(&self, wanted: &mut Wanted, job: &JobSpec, setup: &BatchSetup, secrets: &Secrets) -> Result<()> {
        let plain = job.worker.is_none() && job.limits.is_none();
        let batch_key = setup.settings.worker.model.as_deref().unwrap_or_default();
        if plain && wanted.get(batch_key).is_some_and(|(config, _)| *config == setup.settings) {
            return Ok(());
        }
        let config = for_job(&setup.settings, job, &setup.flags)?;
        let variables = secrets.values(&job.id, &config.worker.env, &self.settings)?;
        let key = config.worker.model.clone().unwrap_or_default();
        // The batch's own settings make the fairest trial. A cost limit anywhere is worth a warning about prices.
        if plain || !wanted.contains_key(&key) || config.limits.cost.is_some() && wanted[&key].0.limits.cost.is_none() {
            wanted.insert(key, (config, variables));
        }
        Ok(())
    }

    /// Runs the preflight for each model, and pins what it finds. Returns warnings.
    async fn pin(&self, wanted: Wanted, setup: &mut BatchSetup) -> Result<Vec<String>> {
        self.store.dir().create()?;
        let known = &setup.models;
        let trials = wanted.into_iter().map(|(key, (config, variables))| async move {
            let host = Host::new(&self.settings, &config, variables)?;
            Prompts::read(host.prompts_dir.as_deref())?;
            let mark = self.store.dir().0.join(format!("preflight-{:016x}", fastrand::u64(..)));
            let launcher = host.launcher(&self.settings.project, &mark, &config.limits, &self.hurry);
            // A model that is pinned already stays, whatever pi's default has become.
            let model = known.get(&key).map(ToString::to_string).or(config.worker.model.clone());
            let found = preflight(&launcher, &Invocation { model, ..host.invocation() }, config.limits.startup).await;
            let sweeping = actix::spawn(async move { sweep(vec![launcher.mark], &launcher.grace).await });
            if found.is_err() {
                let _ = sweeping.await;
            }
            let model = PinnedModel { thinking: known.get(&key).map_or(found.clone()?.thinking, |known| known.thinking), ..found? };
            let unpriced = !model.priced && (config.limits.cost.is_some() || config.budget.cost.is_some());
            let warnings = [
                unpriced.then(|| format!("{model} has no price in pi's list, so a limit on cost will never be reached; limit tokens instead")),
                (!key.is_empty() && !key.contains(&model.id)).then(|| format!("the model `{key}` was taken to mean {model}")),
            ];
            Ok((key, model, warnings))
        });
        let mut warnings = Vec::new();
        for (key, model, found) in try_join_all(trials).await? {
            setup.models.insert(key, model);
            warnings.extend(found.into_iter().flatten());
        }
        Ok(warnings)
    }

    fn concurrency(&self, ceiling: Option<usize>, jobs: usize) -> Concurrency {
        let requested = ceiling.unwrap_or(jobs);
        Concurrency {
            requested,
            effective: requested.min(jobs).min(self.settings.config.max_workers.map_or(usize::MAX, usize::from)),
        }
    }

    fn create(&self, plan: &Plan, expanded: ExpandedPlan) -> Result<Ownership> {
        let now = Timestamp::now();
        let id = BatchId::new(now, fastrand::u32(..));
        let (lock, folder) = (self.own(&id)?, self.store.dir().batch(&id));
        let stored = files::replace_json(&folder.plan(), &expanded).and_then(|()| {
            let ExpandedPlan {
                batch_name,
                concurrency,
                parent_batch_id,
                synthesis,
                warnings,
                setup,
                jobs,
                secrets,
                ..
            } = expanded;
            let ceiling = concurrency.map(usize::from);
            let status = BatchStatus {
                schema_version: SCHEMA_VERSION,
                batch_id: id.clone(),
                batch_name,
                batch_dir: folder.0.clone(),
                parent_batch_id,
                status: BatchState::Running,
                reason: None,
                message: None,
                resume_at: None,
                started_at: now,
                finished_at: None,
                branch: None,
                concurrency: self.concurrency(ceiling, jobs.len()),
                usage: Usage::default(),
                recovery: RecoverySpend::default(),
                throttle: BTreeMap::new(),
                warnings,
                synthesis,
                last_seq: 0,
                counts: BTreeMap::new(),
                jobs: Vec::new(),
            };
            let (message, data) = (
                format!("{}: {} jobs", status.batch_name, jobs.len()),
                json!({"jobs": jobs.len(), "warnings": status.warnings}),
            );
            let mut ledger = Ledger::new(BatchRecord::new(status, ceiling), Vec::new());
            ledger.event(EventType::BatchStarted, None, &message, data, now);
            for job in jobs {
                let model = model_of(&job, &setup)?;
                ledger.add_job(job, model, now);
            }
            let (key, digest) = (plan.key().map(str::to_owned), plan.digest());
            self.store.create_batch(NewBatch { key, digest, setup, first: ledger.take_commit() }).map(|()| secrets)
        });
        let secrets = stored.inspect_err(|_| drop(fs::remove_dir_all(&folder.0)))?;
        Ok(Ownership { id, secrets: Arc::new(secrets), _lock: lock })
    }
}

/// The model that a job with these settings runs on.
pub(super) fn pinned(config: &Config, setup: &BatchSetup) -> Result<PinnedModel> {
    let model = setup.models.get(config.worker.model.as_deref().unwrap_or_default());
    let model = model
        .ok_or_else(|| ErrorCode::Preflight.because("its model has not been through the preflight; run `resume`"))?;
    Ok(PinnedModel { thinking: config.worker.thinking.or(model.thinking), ..model.clone() })
}

pub(super) fn model_of(job: &JobSpec, setup: &BatchSetup) -> Result<String> {
    Ok(pinned(&for_job(&setup.settings, job, &setup.flags)?, setup)?.to_string())
}
