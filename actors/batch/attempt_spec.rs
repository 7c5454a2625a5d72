//! Makes the spec of one attempt at a job, from the job's stored definition and its record.

use std::collections::BTreeSet;

use super::{
    core::Prerequisites,
    dispatch::Dispatcher,
    inputs::{self, InputsRequest},
};
use crate::{
    adapters::artifacts::AttemptDir,
    model::{
        Allowance, Attempt, Config, Contract, Instruction, JobKind, JobRecord, JobSpec, Result, Role, SharedPrefix,
        Usage,
    },
    plan::{FoundRowExpander, pinned},
    worker::{Assignment, AttemptSettings, AttemptSpec, Brief, Executor, Inputs, JobHistory, Judging, ReviewSpec},
};

/// What an attempt needs to know of its job as a whole. The record of one of several tries lacks it.
pub(super) struct WholeJob {
    pub spent: Usage,
    pub turns: u32,
    pub prerequisites: Prerequisites,
    pub instructions: Vec<Instruction>,
}

impl Dispatcher {
    /// Makes the spec of the record's newest attempt. It reads the store, so it comes after the commit of the attempt's
    /// start.
    pub(super) fn attempt(&self, record: &JobRecord, whole_job: WholeJob) -> Result<(AttemptSpec, Executor)> {
        let job = self.store.spec(&self.batch, &record.id.of_job())?;
        let latest = record.latest();
        let (config, mut executor) = self.executor_for(&job)?;
        executor.checkout = self.setup.queue.is_none().then(|| self.checkout.clone());
        executor.idle_pis = Some(self.idle_pis.clone());
        executor.check_inputs_cache = self.check_inputs_cache.clone();

        let history = self.history(record, &whole_job)?;
        let tree = self.tree(&job, record, &config, &history.lineage);
        let inputs = if latest.role() == Role::Review {
            Inputs::Listed(Vec::new())
        } else if self.setup.runs_on_hosts() {
            inputs::for_a_host(&self.store, &self.batch, &job, &whole_job.prerequisites)?
        } else {
            let state = executor.state_seen_from(&tree);
            let request = InputsRequest {
                store: &self.store,
                batch: &self.batch,
                job: &job,
                attempt: record.attempts,
                prerequisites: &whole_job.prerequisites,
                seen_state: &state,
            };
            self.input_files.gather(request)?
        };
        let mut flaky = Vec::new();
        if !job.acceptance.commands.is_empty() {
            flaky = self.store.batch(&self.batch)?.status.flaky;
        }
        let (assignment, contract) = self.assignment(&job, record, &config)?;
        let spec = AttemptSpec {
            batch: self.batch.clone(),
            job: record.id.clone(),
            name: job.name.clone(),
            number: record.attempts,
            slot: record.work().map_or(0, |work| work.slot),
            assignment,
            next: latest.next.clone(),
            history,
            cwd: latest.cwd.clone(),
            tree: Some(tree),
            contract,
            landing: self.landing_rules(&job, &config),
            judging: judging(&job, record, flaky),
            settings: self.attempt_settings(record, config)?,
            brief: Brief {
                // The tries of one job share all of its prompt.
                shared_start: SharedPrefix::longest(&self.setup.shared_starts, &job.prompt)
                    .or_else(|| record.id.is_a_try().then(|| SharedPrefix::of(&job.prompt))),
                named_paths: self.named_paths(&job, &whole_job.instructions),
                prompt: job.prompt,
                instructions: whole_job.instructions,
                inputs,
            },
        };
        Ok((spec, executor))
    }

    /// Gathers what the job's earlier attempts have spent and left.
    fn history(&self, record: &JobRecord, whole_job: &WholeJob) -> Result<JobHistory> {
        let mut earlier = Vec::new();
        if record.attempts > 1 {
            earlier = self.store.attempts(&self.batch, &record.id)?;
        }
        let mut forerunner = None;
        if let Some(shown_try) = record.try_to_go_on_from()
            && record.latest().role() == Role::Work
            && !self.setup.runs_on_hosts()
        {
            let mut attempts_of_the_try = self.store.attempts(&self.batch, shown_try)?.into_iter();
            forerunner = attempts_of_the_try
                .rfind(|attempt| attempt.role != Role::Review)
                .map(|attempt| AttemptDir(attempt.attempt_dir));
        }
        let lineage = lineage(&earlier, record);
        let changed: BTreeSet<_> = earlier.into_iter().flat_map(|attempt| attempt.changed_paths).collect();
        Ok(JobHistory {
            spent: whole_job.spent,
            turns: whole_job.turns,
            spent_in_this_attempt: record.work().map(|work| work.usage).unwrap_or_default(),
            turns_in_this_attempt: record.work().map_or(0, |work| work.turns),
            changed: changed.into_iter().collect(),
            lineage,
            forerunner,
        })
    }

    /// What the attempt is to do, and the contract that it is held to. A reviewer's own contract is empty.
    fn assignment(&self, job: &JobSpec, record: &JobRecord, config: &Config) -> Result<(Assignment, Contract)> {
        let mut contract = job.acceptance.clone();
        if let Some(work) = &record.latest().passed {
            let mut data = None;
            if contract.report_schema.is_some() {
                data = self.store.result(&self.batch, &record.id)?.data;
            }
            let review = ReviewSpec {
                criteria: contract.review.unwrap_or_default().criteria,
                work: (**work).clone(),
                data,
            };
            return Ok((Assignment::Review(review), Contract::default()));
        }
        contract.held_out = self.held_out(job);
        if contract.allowed_write_paths.is_none() {
            contract.allowed_write_paths = self.paths_of_the_queue(job, config);
        }
        if record.may_pass_unchanged {
            contract.require_changes = None;
        }
        let mut finder = None;
        if self.setup.rows.as_ref().is_some_and(|rows| rows.from == job.id) {
            finder = FoundRowExpander::of(&self.setup, &self.settings.project);
        }
        if let Some(finder) = &mut finder {
            self.store
                .map_specs(&self.batch, |known| finder.note_known_job(known))?;
            contract.report_schema.get_or_insert_with(|| finder.schema());
        }
        Ok(match record.latest().role() {
            Role::Judge => (Assignment::Judge { finder }, contract),
            _ => (Assignment::Work { finder }, contract),
        })
    }

    fn attempt_settings(&self, record: &JobRecord, config: Config) -> Result<AttemptSettings> {
        let latest = record.latest();
        let model = record.work().map_or(&latest.model, |work| &work.model);
        let has_a_budget = config.budget.cost().is_some() || config.budget.tokens.is_some();
        Ok(AttemptSettings {
            model: pinned(model, (&config, latest.escalation_level), &self.setup)?,
            budgeted: self.daily_budget.is_some() || has_a_budget || config.limits.allowance() != Allowance::default(),
            tools: config.worker.tools,
            on_question: config.worker.on_question,
            limits: config.limits,
            sandbox: config.sandbox,
            throttle: config.throttle,
            variables: config.worker.env.into_keys().collect(),
        })
    }
}

/// Gathers what the attempt's verdict needs to know beyond the job's contract.
fn judging(job: &JobSpec, record: &JobRecord, flaky: Vec<String>) -> Judging {
    /// The longest value of a row that could be a path.
    const LONGEST_PATH: usize = 1024;

    let latest = record.latest();
    // The manager may not hand a repair the test that failed.
    let is_repair = job.repairs.is_some();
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
            .filter_map(|value| value.as_str().filter(|text| text.len() <= LONGEST_PATH))
            .map(Into::into)
            .collect(),
        tests_before_fixes: latest
            .tests_before_fixes
            .clone()
            .or((is_repair || mends_tests).then(Default::default)),
        accepted_tests: latest.accepted_tests.clone(),
    }
}

/// The numbers of the earlier attempts in the newest attempt's pi session, newest first. A try's work is one session,
/// and each review of it another.
fn lineage(attempts: &[Attempt], record: &JobRecord) -> Vec<u32> {
    let latest = record.latest();
    let is_a_review = |attempt: &&Attempt| attempt.role == Role::Review;
    let earlier = attempts
        .iter()
        .rev()
        .filter(|attempt| (latest.attempts_before + 1..record.attempts).contains(&attempt.number));
    match latest.role() {
        Role::Review => earlier.take_while(is_a_review).map(|attempt| attempt.number).collect(),
        _ => earlier
            .filter(|attempt| !is_a_review(attempt))
            .map(|attempt| attempt.number)
            .collect(),
    }
}
