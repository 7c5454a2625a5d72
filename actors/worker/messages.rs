//! The worker's vocabulary. An attempt is a value: its spec, its orders, its updates and its outcome all serialise.

use std::{path::PathBuf, time::Duration};

use actix::{Message, Recipient};
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;

use super::{executor::Executor, inputs::Inputs, review::ReviewSpec};
use crate::{
    adapters::{artifacts::AttemptDir, pi::Exit},
    model::{
        AttemptId, BatchId, Cause, Check, Claim, CommandResult, Config, Contract, FailureKind, JobId, JobReport,
        JobSpec, Lap, Limits, Next, OnQuestion, PinnedModel, Question, QueueConfig, Role, SandboxConfig, SharedStart,
        Step, TestChanges, ThrottleConfig, Usage, Verdict, WaitingFor, Warning,
    },
    plan::RowFinder,
    throttle::Permit,
    tree::TreeSpec,
};

/// What to do, wherever it is done.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct AttemptSpec {
    pub batch: BatchId,
    pub job: JobId,
    pub name: String,
    pub number: u32,
    /// No other running job of the batch has it.
    pub slot: u32,
    pub next: Next,
    pub prompt: String,
    /// All that the user has told the job since, oldest first.
    pub instructions: Vec<crate::model::Instruction>,
    /// The start of the prompt that other jobs or tries have too.
    pub shared_start: Option<SharedStart>,
    /// The job's folder in its tree, as a stored path.
    pub cwd: PathBuf,
    /// As the user wrote it, which is how the model is shown it.
    pub contract: Contract,
    pub inputs: Inputs,
    pub model: PinnedModel,
    pub tools: Option<Vec<String>>,
    pub on_question: OnQuestion,
    pub limits: Limits,
    /// The batch's. It can only tighten that of another host.
    pub sandbox: SandboxConfig,
    pub throttle: ThrottleConfig,
    /// Whether each call needs the batch's go-ahead, because a budget or a limit counts it.
    pub budgeted: bool,
    /// What the job's earlier attempts spent and changed.
    pub spent: Usage,
    pub turns: u32,
    pub changed: Vec<PathBuf>,
    /// The manager and a probe have none.
    pub tree: Option<TreeSpec>,
    pub landing: LandingRules,
    /// The paths outside the project that the user's words for the job may name. The job may read those that exist.
    pub named_paths: Vec<String>,
    /// The names in `worker.env`. Their values are the host's.
    pub variables: Vec<String>,
    pub role: Role,
    pub judging: Judging,
    /// The earlier attempts of its pi session, newest first.
    pub lineage: Vec<u32>,
    /// The last attempt of the try that the job shows, whose pi session the job goes on with if it has none of its own.
    pub forerunner: Option<AttemptDir>,
    /// For a reviewer, whose own contract is empty.
    pub review: Option<ReviewSpec>,
    /// For the job whose report has the rows of further jobs.
    pub finder: Option<RowFinder>,
}

/// What the verdict needs to know of the job, beyond its contract.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Judging {
    /// It is not meant to change a file, or has done so before, or its checks have shown that they can fail.
    pub may_change_nothing: bool,
    /// The tests that the batch has seen to come and go.
    #[serde(default)]
    pub flaky: std::collections::BTreeSet<String>,
    /// The manager has added it, so another job's checks have failed.
    pub is_repair: bool,
    /// Those of its row's values that could be a path.
    pub values: Vec<String>,
    pub tests_before_fixes: Option<TestChanges>,
    pub accepted_tests: TestChanges,
}

impl AttemptSpec {
    /// Its own, and those that its work must pass to land.
    pub(super) fn commands(&self) -> impl Iterator<Item = &String> {
        let score = self.contract.score.iter().map(|score| &score.command);
        self.contract.commands.iter().chain(&self.landing.checks).chain(score)
    }

    /// Whether commands decide about its work, so that a change to their tests or settings matters.
    pub(super) fn is_judged(&self) -> bool {
        let has_its_own = !self.contract.commands.is_empty() && self.contract.audit_only != Some(true);
        has_its_own || !self.landing.checks.is_empty() || self.judging.is_repair || self.contract.score.is_some()
    }

    /// Whether nothing but the model's last words could show that the job has failed.
    pub(super) fn rests_on_its_word(&self) -> bool {
        self.role == Role::Work && !self.contract.checks_the_work()
    }

    /// The job's id and the values of its row, which its commands may have been filled with.
    pub(super) fn particulars(&self) -> Vec<String> {
        self.judging
            .values
            .iter()
            .cloned()
            .chain([self.job.of_job().to_string()])
            .collect()
    }

    /// If not, it only reads and talks.
    pub(super) fn is_on_the_job(&self) -> bool {
        matches!(self.role, Role::Work | Role::Judge)
    }

    /// Stands for all that its requests have in common with its siblings'.
    pub(super) fn prefix(&self) -> u64 {
        let start = self
            .shared_start
            .filter(|_| self.is_on_the_job())
            .map(|start| start.digest);
        crate::model::text::digest(format!(
            "{} {} {} {start:?}",
            self.batch,
            self.model,
            self.is_on_the_job()
        ))
    }

    pub(crate) fn id(&self) -> AttemptId {
        AttemptId::new(&self.batch, &self.job, self.number)
    }
}

impl AttemptSpec {
    /// An attempt with no contract, that serves the batch as a whole.
    pub(crate) fn bare(batch: BatchId, role: Role, config: Config, model: PinnedModel, cwd: PathBuf) -> Self {
        Self {
            batch,
            job: role.to_string().as_str().into(),
            name: role.to_string(),
            number: 1,
            slot: 0,
            next: Next::new(Cause::First, ""),
            prompt: String::new(),
            instructions: Vec::new(),
            shared_start: None,
            cwd,
            contract: Contract::default(),
            inputs: Inputs::Listed(Vec::new()),
            model,
            tools: None,
            on_question: OnQuestion::Fail,
            // A model that calls a tool it does not have is told so, and could go on for ever.
            limits: Limits {
                turns: std::num::NonZeroU32::new(2),
                tokens: None,
                cost: None,
                ..config.limits
            },
            sandbox: config.sandbox,
            throttle: config.throttle,
            budgeted: false,
            spent: Usage::default(),
            turns: 0,
            changed: Vec::new(),
            tree: None,
            landing: LandingRules::default(),
            variables: Vec::new(),
            named_paths: Vec::new(),
            role,
            judging: Judging::default(),
            lineage: Vec::new(),
            forerunner: None,
            review: None,
            finder: None,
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
        Self::bare(
            "b".into(),
            Role::Work,
            crate::plan::layered([]).unwrap(),
            model,
            "/p".into(),
        )
    }
}

#[derive(Message)]
#[rtype(result = "()")]
pub(crate) struct StartAttempt {
    pub spec: AttemptSpec,
    pub host: Executor,
    pub folder: AttemptDir,
    pub permit: Permit,
    /// When the sender goes away the worker stops, as if interrupted. That is how workers follow a crashed batch.
    pub orders: mpsc::UnboundedReceiver<Order>,
    pub progress: Recipient<Progress>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Order {
    Cancel,
    Interrupt,
    /// Let a call in flight finish, so that it is counted, and then be interrupted.
    WindDown,
    /// The answer to `Update::MayCall`.
    GoAhead,
    Steer(String),
    AnswerDialog(String),
}

#[derive(Debug, Message)]
#[rtype(result = "()")]
pub(crate) struct Progress {
    pub job: JobId,
    pub update: Update,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Update {
    Doing(Headline),
    /// `turn` says that a model call succeeded.
    Spent {
        usage: Usage,
        turn: bool,
    },
    MayCall,
    /// pi is gone, and the evidence is being weighed.
    RunEnded,
    Finished(Box<Outcome>),
    /// Another host has taken it.
    Placed {
        host: String,
        cwd: PathBuf,
    },
    /// What keeps it from its host, or us from it; with nothing, that this is over.
    Held(Option<String>),
    /// The supervisor is stopping, and cannot reach it. It goes on, for the next owner to find.
    LeftBehind,
}

/// A worker's live summary line.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Headline {
    pub activity: String,
    pub slow: bool,
    pub waiting: Option<(WaitingFor, Question)>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Outcome {
    pub conclusion: Conclusion,
    pub report: Option<JobReport>,
    pub final_text: String,
    pub stop_reason: Option<String>,
    pub exit: Option<Exit>,
    /// Of the last call, if it failed.
    pub http_status: Option<u16>,
    pub retry_after: Option<Duration>,
    /// The provider refused it in words that we do not know.
    pub is_unexplained: bool,
    /// Whether the last call failed because the login to its provider is dead.
    pub needs_login: bool,
    pub changed: Vec<PathBuf>,
    /// The commit with the job's work, if it changed anything in a tree of its own.
    pub commit: Option<String>,
    /// The commit that that builds on, and the lines that it changes.
    pub base: Option<String>,
    pub lines: u64,
    /// The jobs that its report's rows make.
    pub rows: Option<Vec<JobSpec>>,
    /// Its own folder holds nothing that its branch lacks.
    pub is_saved: bool,
    pub checks: Vec<Check>,
    pub commands: Vec<CommandResult>,
    /// Why a success rests on the model's word, if it does.
    pub claim: Option<Claim>,
    pub concerns: Vec<String>,
    /// The tests that have both failed and passed on its work.
    pub flaky: Vec<String>,
    /// Its tree has something of its making, beside its work, that its checks could depend on.
    pub has_changed_its_environment: bool,
    /// Its changes to its judge. None, if they were not looked at.
    pub tests: Option<TestChanges>,
    /// In place, a file is as it was before some job changed it.
    pub may_have_undone_work: bool,
    pub laps: Vec<Lap>,
    pub steps: Vec<Step>,
    pub warnings: Vec<Warning>,
    /// Nothing came back from its host, so the model has yet to be told why it was started.
    pub left_no_trace: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) enum Conclusion {
    Judged(Verdict),
    #[default]
    Interrupted,
    /// With the provider's message.
    OutOfQuota(String),
    /// The disk that holds its tree is full, which is no fault of the job's. The message is for the user.
    DiskFull(String),
}

impl Outcome {
    pub(crate) fn failed(kind: FailureKind, reason: String, retryable: bool) -> Self {
        Self {
            conclusion: Conclusion::Judged(Verdict::Failed {
                kind,
                reason,
                retryable,
            }),
            ..Self::default()
        }
    }
}

/// What a job's work must meet to land, beyond its own contract. Delivery to the checkout asks for nothing more.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct LandingRules {
    /// The commands that the lander runs on it.
    pub checks: Vec<String>,
    /// The limits on its paths, its size and its secrets.
    pub limits: Option<QueueConfig>,
    /// The batch's plan and its files of settings, from the checkout's root.
    pub kept: Vec<PathBuf>,
}
