//! Puts together what a worker needs for one attempt.

use crate::confinement::MachineSurvey;
use crate::landing::OwnSettings;
use crate::model::Instruction;
use std::{collections::BTreeSet, num::NonZeroU32, sync::Arc, time::Duration};

use super::{
    core::Prerequisites,
    inputs::{self, InputFiles},
    probes::PROBE,
};
use crate::{
    adapters::{artifacts::AttemptDir, store::Store},
    checkout::SavedCheckout,
    manager::Chat,
    model::{
        Allowance, Attempt, BatchId, BatchSetup, Config, Contract, Error, JobId, JobKind, JobRecord, JobSpec,
        PinnedModel, Result, Role, SharedStart, Span, Thinking, Usage,
    },
    plan::{RowFinder, Settings, WorkerVariables, for_job, pinned},
    worker::{AttemptSpec, CheckInputsCache, Executor, IdlePis, Inputs, Judging, ReviewSpec},
};

/// A probe that gets nothing for this long has found the provider down.
const PROBE_PATIENCE: Duration = Duration::from_secs(20);

#[derive(Clone)]
pub(super) struct Dispatcher {
    pub batch: BatchId,
    pub store: Store,
    pub settings: Arc<Settings>,
    pub setup: Arc<BatchSetup>,
    pub survey: Arc<MachineSurvey>,
    pub worker_variables: Arc<WorkerVariables>,
    pub checkout: SavedCheckout,
    pub input_files: InputFiles,
    pub idle_pis: IdlePis,
    pub sightings: CheckInputsCache,
    /// The budget of the `serve` that runs the batch.
    pub daily_budget: Option<super::DailyBudget>,
}

/// What an attempt needs to know of its job as a whole. The record of one of several tries lacks it.
pub(super) struct WholeJob {
    pub spent: Usage,
    pub turns: u32,
    pub prerequisites: Prerequisites,
    pub instructions: Vec<Instruction>,
}

impl Dispatcher {
    /// Makes the spec of the record's newest attempt. It reads the store, so it comes after the commit of the attempt's start.
    pub(super) fn attempt(&self, record: &JobRecord, whole_job: WholeJob) -> Result<(AttemptSpec, Executor)> {
        let WholeJob {
            spent,
            turns,
            prerequisites,
            instructions,
        } = whole_job;
        let prerequisites = &prerequisites;
        let (mut job, latest) = (self.store.spec(&self.batch, &record.id.of_job())?, record.latest());
        let (config, host) = self.host_for(&job)?;
        let checkout = self.setup.queue.is_none().then(|| self.checkout.clone());
        let host = Executor {
            checkout,
            idle_pis: Some(self.idle_pis.clone()),
            sightings: self.sightings.clone(),
            ..host
        };
        let earlier = if record.attempts > 1 {
            self.store.attempts(&self.batch, &record.id)?
        } else {
            Vec::new()
        };
        let lineage = lineage(&earlier, record);
        let (tree, landing) = (
            self.tree(&job, record, &config, &lineage),
            self.landing_rules(&job, &config),
        );
        let named_paths = self.named_paths(&job, &instructions);
        let inputs = if self.setup.runs_on_hosts() {
            inputs::for_a_host(&self.store, &self.batch, &job, prerequisites)?
        } else {
            let state = tree.seen_state(&host.machine());
            self.input_files.gather(
                (&self.store, &self.batch),
                (&job, record.attempts),
                prerequisites,
                &state,
            )?
        };
        let shown_try = record
            .try_to_go_on_from()
            .filter(|_| latest.role() == Role::Work && !self.setup.runs_on_hosts());
        let of_the_shown_try = shown_try
            .map(|one| self.store.attempts(&self.batch, one))
            .transpose()?
            .unwrap_or_default();
        let forerunner = of_the_shown_try
            .into_iter()
            .rfind(|it| it.role != Role::Review)
            .map(|it| AttemptDir(it.attempt_dir));
        let changed: BTreeSet<_> = earlier.into_iter().flat_map(|attempt| attempt.changed_paths).collect();
        let flaky = if job.acceptance.commands.is_empty() {
            Vec::new()
        } else {
            self.store.batch(&self.batch)?.status.flaky
        };
        let judging = judging(&job, record, flaky);
        job.acceptance.held_out = self.held_out(&job);
        let allowed_by_the_queue = self.paths_of_the_queue(&job, &config);
        job.acceptance.allowed_write_paths = job.acceptance.allowed_write_paths.or(allowed_by_the_queue);
        job.acceptance.require_changes.take_if(|_| record.may_pass_unchanged);
        let is_the_finder = self.setup.rows.as_ref().is_some_and(|rows| rows.from == job.id) && latest.passed.is_none();
        let mut finder = RowFinder::of(&self.setup, &self.settings.project).filter(|_| is_the_finder);
        if let Some(finder) = &mut finder {
            self.store
                .map_specs(&self.batch, |known| finder.note_known_job(known))?;
        }
        job.acceptance.report_schema = job.acceptance.report_schema.or(finder.as_ref().map(RowFinder::schema));
        let review = latest.passed.as_ref().map(|work| {
            let Contract {
                review, report_schema, ..
            } = std::mem::take(&mut job.acceptance);
            let data = report_schema
                .map(|_| self.store.result(&self.batch, &record.id))
                .transpose()?
                .and_then(|it| it.data);
            Ok::<_, Error>(ReviewSpec {
                criteria: review.unwrap_or_default().criteria,
                work: (**work).clone(),
                data,
            })
        });
        let (review, model) = (
            review.transpose()?,
            record.work().map_or(&latest.model, |work| &work.model),
        );
        let inputs = if review.is_some() {
            Inputs::Listed(Vec::new())
        } else {
            inputs
        };
        let (budget, limits) = (config.budget, config.limits);
        let spec = AttemptSpec {
            batch: self.batch.clone(),
            job: record.id.clone(),
            name: job.name,
            number: record.attempts,
            slot: record.work().map_or(0, |work| work.slot),
            next: latest.next.clone(),
            shared_start: SharedStart::longest(&self.setup.shared_starts, &job.prompt)
                .or_else(|| record.id.try_number().map(|_| SharedStart::of(&job.prompt))),
            prompt: job.prompt,
            instructions,
            cwd: latest.cwd.clone(),
            contract: job.acceptance,
            inputs,
            model: pinned(model, (&config, latest.escalation_level), &self.setup)?,
            tools: config.worker.tools,
            on_question: config.worker.on_question,
            limits,
            sandbox: config.sandbox,
            throttle: config.throttle,
            budgeted: self.daily_budget.is_some()
                || budget.cost().is_some()
                || budget.tokens.is_some()
                || limits.allowance() != Allowance::default(),
            spent,
            turns,
            changed: changed.into_iter().collect(),
            tree: Some(tree),
            landing,
            variables: config.worker.env.into_keys().collect(),
            named_paths,
            role: latest.role(),
            judging,
            lineage,
            forerunner,
            review,
            finder,
        };
        Ok((spec, host))
    }

    /// What the lander needs to run the job's commands. Blocks.
    pub(super) fn own_settings(&self, job: &JobId) -> Result<OwnSettings> {
        let job = self.store.spec(&self.batch, &job.of_job())?;
        let ((config, host), held_out) = (self.host_for(&job)?, self.held_out(&job));
        Ok(OwnSettings {
            host,
            limits: config.limits,
            is_particular: job.worker.is_some() || job.limits.is_some() || held_out.is_some(),
            held_out,
        })
    }

    fn held_out(&self, job: &JobSpec) -> Option<String> {
        let written = job.acceptance.held_out.as_ref()?;
        Some(self.settings.path(written.trim()).to_string_lossy().into_owned())
    }

    fn host_for(&self, job: &JobSpec) -> Result<(Config, Executor)> {
        let mut config = for_job(&self.setup.settings, job, &self.setup.flags)?;
        // The plan's own are hidden from every job already. This one may have been added or amended since.
        config.sandbox.hide.extend(self.held_out(job));
        let host = Executor::new(
            &self.settings,
            &self.survey,
            &config,
            self.worker_variables
                .values(Some(job), &config.worker.env, &self.settings)?,
        )?;
        Ok((config, host))
    }

    /// It has the job's keys and extensions, on which reaching the provider may depend.
    pub(super) fn probe(&self, job: &JobId, model: &str) -> Result<(AttemptSpec, Executor)> {
        let (mut config, host) = self.host_for(&self.store.spec(&self.batch, job)?)?;
        let model = PinnedModel {
            thinking: Some(Thinking::Off),
            ..pinned(model, (&config, 0), &self.setup)?
        };
        config.limits.provider_silence.0 = config.limits.provider_silence.0.min(PROBE_PATIENCE);
        (config.throttle.enabled, config.throttle.give_up_after) = (false, Span(PROBE_PATIENCE));
        let mut spec = AttemptSpec::bare(
            self.batch.clone(),
            Role::Probe,
            config,
            model,
            self.settings.project.clone(),
        );
        (spec.job, spec.limits.turns) = (PROBE.into(), Some(NonZeroU32::MIN));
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
            .worker_variables
            .values(None, &config.worker.env, &self.settings)
            .and_then(|variables| Executor::new(&self.settings, &self.survey, &config, variables));
        let spec = AttemptSpec::bare(
            self.batch.clone(),
            Role::Manager,
            config,
            model,
            self.settings.project.clone(),
        );
        Ok(Chat {
            spec,
            host: host.map_err(|error| error.message)?,
        })
    }
}

fn judging(job: &JobSpec, record: &JobRecord, flaky: Vec<String>) -> Judging {
    const LONGEST_PATH: usize = 1024;
    // The manager may not hand a repair the test that failed.
    let (latest, is_repair) = (record.latest(), job.repairs.is_some());
    // A goal's failed tests have failed before the job began. Such a job's row names no file.
    let mends_tests = !job.findings.is_empty() && job.vars.is_empty();
    // The `dir` of an `each` row is where its file lies, and gives it no other.
    let vars = job
        .vars
        .iter()
        .filter(|(name, _)| *name != "dir" || !job.vars.contains_key("stem"));
    let values = vars.flat_map(|(_, value)| value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice));
    Judging {
        may_change_nothing: job.kind == JobKind::Check
            || job.acceptance.read_only == Some(true)
            || record.may_pass_unchanged
            || latest.has_failed_a_check,
        flaky: flaky.into_iter().collect(),
        is_repair,
        values: values
            .filter_map(|value| value.as_str().filter(|it| it.len() <= LONGEST_PATH))
            .map(Into::into)
            .collect(),
        tests_before_fixes: latest
            .tests_before_fixes
            .clone()
            .or((is_repair || mends_tests).then(Default::default)),
        accepted_tests: latest.accepted_tests.clone(),
    }
}

/// A try's work is one pi session, and each review of it another.
fn lineage(attempts: &[Attempt], record: &JobRecord) -> Vec<u32> {
    let (latest, is_a_review) = (record.latest(), |attempt: &&Attempt| attempt.role == Role::Review);
    let earlier = attempts
        .iter()
        .rev()
        .filter(|it| (latest.attempts_before + 1..record.attempts).contains(&it.number));
    match latest.role() {
        Role::Review => earlier.take_while(is_a_review).map(|attempt| attempt.number).collect(),
        _ => earlier
            .filter(|attempt| !is_a_review(attempt))
            .map(|attempt| attempt.number)
            .collect(),
    }
}
