//! Says what one attempt is to do. A spec is plain data, so that it can be sent to another host.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::inputs::Inputs;
use crate::{
    adapters::artifacts::AttemptDir,
    model::{
        AttemptId, BatchId, Cause, Config, Contract, Instruction, JobId, Limits, Next, OnQuestion, PassedWork,
        PinnedModel, QueueConfig, ReportData, Role, SandboxConfig, SharedPrefix, TestChanges, ThrottleConfig, Usage,
    },
    plan::FoundRowExpander,
    tree::TreeSpec,
};

/// All that a worker needs to know for one attempt, on whichever host it runs.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct AttemptSpec {
    pub batch: BatchId,
    /// The id of the job or the try. An attempt that serves the batch as a whole is named for its role.
    pub job: JobId,
    pub name: String,
    /// Which attempt of the job or the try this is, counted from 1.
    pub number: u32,
    /// A small number that no other running job of the batch has.
    pub slot: u32,
    pub assignment: Assignment,
    /// Why this attempt starts.
    pub next: Next,
    pub brief: Brief,
    pub history: JobHistory,
    pub settings: AttemptSettings,
    /// The job's folder in its tree, as a stored path.
    pub cwd: PathBuf,
    /// The tree that the attempt works in. The manager and a probe have none.
    pub tree: Option<TreeSpec>,
    /// The contract as the user wrote it, which is how the model is shown it. Only work on a job has one.
    pub contract: Contract,
    pub landing: LandingRules,
    pub judging: Judging,
}

/// An attempt's role, with the data that only this role has.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Assignment {
    /// A model works on the job. `finder` makes jobs of the report's rows, if this job is to find some.
    Work { finder: Option<FoundRowExpander> },
    /// The job's saved work is judged again, with no model.
    Judge { finder: Option<FoundRowExpander> },
    /// A second model reads the job's change.
    Review(ReviewSpec),
    /// The manager's model reviews failures.
    Manager,
    /// One tiny call asks whether a provider is there.
    Probe,
}

/// What a reviewer is to read, and by which criteria.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct ReviewSpec {
    pub criteria: String,
    pub work: PassedWork,
    /// The data of the job's report, if the contract asks for it, since it is then part of the work.
    pub data: Option<ReportData>,
}

/// What the model is told to do.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Brief {
    pub prompt: String,
    /// All that the user has told the job since, oldest first.
    pub instructions: Vec<Instruction>,
    /// The start of the prompt that other jobs or tries have too.
    pub shared_start: Option<SharedPrefix>,
    /// The results of the jobs that this one follows.
    pub inputs: Inputs,
    /// The paths outside the project that the user's words for the job may name. The job may read those that exist.
    pub named_paths: Vec<String>,
}

/// What the job's earlier attempts have spent and left.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct JobHistory {
    pub spent: Usage,
    pub turns: u32,
    /// The part of `spent` that is this attempt's own, if a new owner has found it under way on a host.
    pub spent_in_this_attempt: Usage,
    /// The part of `turns` that is this attempt's own, in that case.
    pub turns_in_this_attempt: u32,
    pub changed: Vec<PathBuf>,
    /// The numbers of the earlier attempts of this attempt's pi session, newest first.
    pub lineage: Vec<u32>,
    /// For a job that goes on from one of its several tries, that try's last attempt other than a review. Its pi
    /// session and its notes are taken over if the job has none of its own.
    pub forerunner: Option<AttemptDir>,
}

/// The settings that hold for this attempt.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct AttemptSettings {
    pub model: PinnedModel,
    pub tools: Option<Vec<String>>,
    pub on_question: OnQuestion,
    pub limits: Limits,
    /// The batch's sandbox. On another host, it can only tighten that host's own.
    pub sandbox: SandboxConfig,
    pub throttle: ThrottleConfig,
    /// Whether each call needs the batch's go-ahead, because a budget or a limit counts it.
    pub budgeted: bool,
    /// The names in `worker.env`. Their values come from the host.
    pub variables: Vec<String>,
}

/// What the verdict needs to know of the job, beyond its contract.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Judging {
    /// Whether the job may pass with no change: it is not meant to change a file, or has done so before, or its checks
    /// have shown that they can fail.
    pub may_change_nothing: bool,
    /// The tests that the batch has seen to come and go.
    #[serde(default)]
    pub flaky: std::collections::BTreeSet<String>,
    /// Whether the manager has added the job, which means that another job's checks have failed.
    pub is_repair: bool,
    /// The values of the job's row that could be a path.
    pub values: Vec<String>,
    /// The job's changes to its judge as they stood before its fix rounds, if it has had any.
    pub tests_before_fixes: Option<TestChanges>,
    /// The changes to its judge that have been accepted, and so count as work.
    pub accepted_tests: TestChanges,
}

/// What a job's work must meet to land, beyond its own contract. Delivery to the checkout asks for nothing more.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct LandingRules {
    /// The commands that the lander runs on the work.
    pub checks: Vec<String>,
    /// The queue's limits on the work's paths, its size and its secrets.
    pub limits: Option<QueueConfig>,
    /// The files that no job may change: the batch's plan and its files of settings, from the checkout's root.
    pub kept: Vec<PathBuf>,
}

impl AttemptSpec {
    /// An attempt with no contract and no tree, which serves the batch as a whole.
    pub(crate) fn bare(
        batch: BatchId,
        assignment: Assignment,
        config: Config,
        model: PinnedModel,
        cwd: PathBuf,
    ) -> Self {
        let name = assignment.role().to_string();
        // A model that calls a tool it does not have is told so, and could go on for ever.
        let limits = Limits {
            turns: std::num::NonZeroU32::new(2),
            tokens: None,
            cost: None,
            ..config.limits
        };
        Self {
            batch,
            job: name.as_str().into(),
            name,
            number: 1,
            slot: 0,
            assignment,
            next: Next::new(Cause::First, ""),
            brief: Brief {
                prompt: String::new(),
                instructions: Vec::new(),
                shared_start: None,
                inputs: Inputs::Listed(Vec::new()),
                named_paths: Vec::new(),
            },
            history: JobHistory::default(),
            settings: AttemptSettings {
                model,
                tools: None,
                on_question: OnQuestion::Fail,
                limits,
                sandbox: config.sandbox,
                throttle: config.throttle,
                budgeted: false,
                variables: Vec::new(),
            },
            cwd,
            tree: None,
            contract: Contract::default(),
            landing: LandingRules::default(),
            judging: Judging::default(),
        }
    }

    #[cfg(test)]
    pub(super) fn for_tests() -> Self {
        let model = PinnedModel {
            provider: "p".into(),
            id: "m".into(),
            thinking: None,
            priced: true,
        };
        let config = crate::settings::layered([]).unwrap();
        Self::bare(
            "b".into(),
            Assignment::Work { finder: None },
            config,
            model,
            "/p".into(),
        )
    }

    pub(crate) fn id(&self) -> AttemptId {
        AttemptId::new(&self.batch, &self.job, self.number)
    }

    pub(crate) fn role(&self) -> Role {
        self.assignment.role()
    }

    pub(super) fn review(&self) -> Option<&ReviewSpec> {
        match &self.assignment {
            Assignment::Review(review) => Some(review),
            _ => None,
        }
    }

    /// What makes jobs of the report's rows, if this job is to find some.
    pub(super) fn row_expander(&self) -> Option<&FoundRowExpander> {
        match &self.assignment {
            Assignment::Work { finder } | Assignment::Judge { finder } => finder.as_ref(),
            _ => None,
        }
    }

    /// Whether the attempt belongs to a job, and not to the batch as a whole.
    pub(super) fn serves_a_job(&self) -> bool {
        !matches!(self.assignment, Assignment::Manager | Assignment::Probe)
    }

    /// Whether this attempt works in the job's tree. A reviewer, the manager and a probe only read and talk.
    pub(super) fn works_in_the_jobs_tree(&self) -> bool {
        matches!(self.role(), Role::Work | Role::Judge)
    }

    /// The job's own commands, and those that its work must pass to land.
    pub(super) fn commands(&self) -> impl Iterator<Item = &String> {
        self.contract.all_commands().chain(&self.landing.checks)
    }

    /// Whether commands decide about the job's work, so that a change to their tests or settings matters.
    pub(super) fn is_judged(&self) -> bool {
        let has_its_own = !self.contract.commands.is_empty() && self.contract.audit_only != Some(true);
        has_its_own || !self.landing.checks.is_empty() || self.judging.is_repair || self.contract.score.is_some()
    }

    /// Whether nothing but the model's last words could show that the job has failed.
    pub(super) fn rests_on_its_word(&self) -> bool {
        self.role() == Role::Work && !self.contract.checks_the_work()
    }

    /// The job's id and the values of its row, which its commands may have been filled with.
    pub(super) fn particulars(&self) -> Vec<String> {
        let mut particulars = self.judging.values.clone();
        particulars.push(self.job.of_job().to_string());
        particulars
    }

    /// A digest of all that this attempt's requests have in common with those of its siblings.
    pub(super) fn prefix(&self) -> u64 {
        let works_in_the_jobs_tree = self.works_in_the_jobs_tree();
        let start = match self.brief.shared_start {
            Some(start) if works_in_the_jobs_tree => Some(start.digest),
            _ => None,
        };
        crate::model::text::digest(format!(
            "{} {} {works_in_the_jobs_tree} {start:?}",
            self.batch, self.settings.model
        ))
    }
}

impl Assignment {
    fn role(&self) -> Role {
        match self {
            Self::Work { .. } => Role::Work,
            Self::Judge { .. } => Role::Judge,
            Self::Review(_) => Role::Review,
            Self::Manager => Role::Manager,
            Self::Probe => Role::Probe,
        }
    }
}
