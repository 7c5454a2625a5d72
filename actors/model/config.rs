//! The settings' tables.

use std::{
    collections::BTreeMap,
    num::{NonZeroU32, NonZeroU64, NonZeroUsize},
    path::PathBuf,
};

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, de};
use serde_json::Value;

use super::{
    Budget, Contract, FailureKind, Notify, SandboxConfig, ServeConfig, Size, Span, TemporalConfig, Thinking, Usage,
    defaults::built_in,
};

/// The settings of pi-actors.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Config {
    /// Where the database and the artifacts are.
    pub state_dir: PathBuf,
    /// A folder whose files replace the built-in prompts of the same name.
    pub prompts_dir: Option<PathBuf>,
    /// Starts wait while less than this is free.
    pub min_free_memory: Size,
    /// The most workers across all of one supervisor's batches.
    pub max_workers: Option<NonZeroUsize>,
    /// How pi is started for a job.
    pub worker: WorkerConfig,
    /// The only pi extensions that workers load.
    pub worker_extensions: WorkerExtensions,
    /// What the kernel keeps pi, and every command run on a job's work, from writing and reading.
    #[serde(default = "SandboxConfig::built_in")]
    pub sandbox: SandboxConfig,
    /// Limits on each attempt, and on each job across its attempts.
    pub limits: Limits,
    /// What a batch may spend. It pauses when it reaches any of these.
    pub budget: Budget,
    /// When a failed job is tried again.
    pub retry: Retry,
    /// Meters model calls, so that a provider's limit slows jobs down and does not fail them.
    pub throttle: ThrottleConfig,
    /// A contract under every job's own. Its lists come first, and a job's scalars win.
    pub acceptance_defaults: Contract,
    /// Defaults for plans that have a `queue` table.
    pub queue: QueueConfig,
    /// What the manager may spend on failures. The manager acts in a queue, and in any batch for which this table is
    /// written.
    pub recovery: Recovery,
    /// The model that proposes what to do about failures.
    pub manager: ManagerConfig,
    /// Who is told when a job blocks, a batch pauses or ends, or a watch has an episode.
    pub notify: Notify,
    /// What `serve` does by itself.
    #[serde(default)]
    pub serve: ServeConfig,
    /// Background shell jobs.
    #[serde(default)]
    pub shell: ShellConfig,
    /// Where a queue's attempts go when they run on other hosts.
    #[serde(default = "TemporalConfig::built_in")]
    pub temporal: TemporalConfig,
}

impl Config {
    /// Refuses a limit on cost that the user has set, if the model has no price and no other limit would stop it. The
    /// limit would never be reached.
    pub fn refuse_a_cost_that_cannot_be_counted(&self, model: &super::PinnedModel) -> super::Result<()> {
        let Self { budget, limits, .. } = self;
        let key = match (budget.chosen_cost(), limits.cost) {
            _ if model.priced || budget.tokens.is_some() => return Ok(()),
            (Some(_), _) => "budget",
            (None, Some(_)) if limits.tokens.is_none() && limits.turns.is_none() => "limits",
            (None, _) => return Ok(()),
        };
        Err(super::ErrorCode::Preflight.because(format!(
            "{model} has no price in pi's list, so {key}.cost would never be reached; set {key}.tokens too, or give the \
             model a `cost` in pi's models.json"
        )))
    }

    /// The settings for the manager's attempts. The manager only talks, so no extension and none of the project's
    /// resources are loaded into its pi.
    pub fn for_manager(&self) -> Self {
        let model = self.manager.model.clone().or(self.worker.model.clone());
        let worker = WorkerConfig {
            model,
            trust_project: false,
            sweep: true,
            ..self.worker.clone()
        };
        Self {
            worker,
            worker_extensions: WorkerExtensions { include: Vec::new() },
            ..self.clone()
        }
    }
}

/// Variables for a worker. A name without a value is one whose value was not stored.
pub type Variables = BTreeMap<String, Option<String>>;

/// The `worker` table: how pi is started for a job.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct WorkerConfig {
    /// The program that is pi, and its first arguments.
    pub command: Vec<String>,
    /// Words that go before pi and every command run on its work, outside the sandbox.
    pub wrapper: Vec<String>,
    /// The model, as provider/id. The default is the one that pi uses.
    pub model: Option<String>,
    /// Models to go on with, in order and in the same pi session, during a quota or an outage.
    #[serde(default)]
    pub fallback: Vec<String>,
    /// Stronger models, in order. A job that fails through its own work, and not through its provider, starts afresh on
    /// the next.
    #[serde(default)]
    pub escalate: Vec<String>,
    /// The thinking level. The default is pi's own.
    pub thinking: Option<Thinking>,
    /// The tools that the model gets. The default is pi's own set. `job_report` is always added.
    pub tools: Option<Vec<String>>,
    /// Variables for workers. Their values are never stored.
    #[serde(deserialize_with = "scalars_as_text")]
    #[schemars(with = "BTreeMap<String, Option<Scalar>>")]
    pub env: Variables,
    /// Which of the supervisor's variables workers get: all (true), none (false), or those in a list.
    pub inherit_env: InheritEnv,
    /// The secret variables that the model's shell and the plan's commands may have. Others reach only pi itself.
    #[serde(default)]
    pub secrets: Vec<String>,
    /// The secret variables that checks, `setup` and `prepare` may have, beside `secrets`.
    #[serde(default)]
    pub command_secrets: Vec<String>,
    /// Whether pi loads the project's own settings and resources.
    pub trust_project: bool,
    /// Whether a plain batch's jobs share your checkout. Otherwise each has a tree of its own. It is set for a whole
    /// batch, and not for one job.
    #[serde(default)]
    pub in_place: bool,
    /// Whether the processes that a job leaves running are ended.
    pub sweep: bool,
    /// What happens when a job asks a question: it waits for an answer, it fails, or it is told once to use its own
    /// judgement.
    pub on_question: OnQuestion,
}

/// Stands for a variable's value in the JSON Schema: a text, a number or a boolean.
struct Scalar;

super::impl_json_schema!(Scalar, {"type": ["string", "number", "boolean"]});

/// Reads `worker.env`, and turns each number and boolean into text.
fn scalars_as_text<'de, D: Deserializer<'de>>(from: D) -> Result<Variables, D::Error> {
    let text = |(name, value): (String, Value)| match value {
        _ if name.is_empty() || name.contains(['=', '\0']) => Err(format!("`{name}` cannot name a variable")),
        Value::Null => Ok((name, None)),
        Value::String(text) => Ok((name, Some(text))),
        Value::Bool(_) | Value::Number(_) => Ok((name, Some(value.to_string()))),
        Value::Array(_) | Value::Object(_) => Err(format!("the value of `{name}` must be text")),
    };
    BTreeMap::deserialize(from)?
        .into_iter()
        .map(text)
        .collect::<Result<_, _>>()
        .map_err(de::Error::custom)
}

/// Which of the supervisor's variables workers get: all (true), none (false), or those in a list.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected true, false, or a list of variable names")]
pub enum InheritEnv {
    All(bool),
    Only(Vec<String>),
}

/// What happens when a job asks a question.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum OnQuestion {
    Wait,
    Fail,
    Proceed,
}

/// The `workerExtensions` table: the pi extensions that workers load.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct WorkerExtensions {
    /// The extensions, each of which is given to pi with `--extension`.
    pub include: Vec<String>,
}

/// The `limits` table: limits on each attempt, and on each job across its attempts.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Limits {
    /// How long pi may take to begin its first turn.
    pub startup: Span,
    /// How long a model call may send nothing.
    pub provider_silence: Span,
    /// How long a tool may show no sign of work.
    pub tool_silence: Span,
    /// How long an attempt may take.
    pub timeout: Span,
    /// How long a dialog waits for an answer.
    pub dialog: Span,
    /// How long a process has to exit after SIGTERM, before it gets SIGKILL.
    pub grace: Span,
    /// The model is taken to loop after this many rounds of the same one to four tool calls with unchanged results.
    pub repeats: u32,
    /// How long an acceptance, setup or check command may take, and each call to git.
    pub command: Span,
    /// The largest size of each of an attempt's logs.
    pub log_size: Size,
    /// The most model turns, across a job's attempts.
    pub turns: Option<NonZeroU32>,
    /// The most tokens, across a job's attempts.
    pub tokens: Option<NonZeroU64>,
    /// The most US dollars, across a job's attempts.
    pub cost: Option<f64>,
}

impl Limits {
    /// The limits on turns, tokens and cost, which count across a job's attempts.
    pub fn allowance(&self) -> Allowance {
        Allowance {
            turns: self.turns,
            tokens: self.tokens,
            cost: self.cost,
        }
    }
}

/// The limits that count across a job's attempts.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Allowance {
    turns: Option<NonZeroU32>,
    tokens: Option<NonZeroU64>,
    cost: Option<f64>,
}

impl Allowance {
    /// The first limit that the job has reached, as its key and value, such as `limits.turns (40)`.
    pub fn reached(&self, spent: Usage, turns: u32) -> Option<String> {
        if let Some(limit) = self.turns
            && turns >= limit.get()
        {
            return Some(format!("limits.turns ({limit})"));
        }
        if let Some(limit) = self.tokens
            && spent.tokens >= limit.get()
        {
            return Some(format!("limits.tokens ({limit})"));
        }
        if let Some(limit) = self.cost
            && spent.cost >= limit
        {
            return Some(format!("limits.cost ({limit})"));
        }
        None
    }
}

/// The `retry` table: when a failed job is tried again.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Retry {
    /// The most attempts at a job, including the first.
    pub max_attempts: NonZeroU32,
    /// The kinds of failure that are retried. The list can only narrow the kinds that are retried by default.
    pub retry_on: Vec<FailureKind>,
    /// The wait before a retry, in milliseconds.
    pub backoff_ms: Backoff,
    /// How many further attempts a job gets after failed checks. In a queue the default is 1.
    pub fix_rounds: u32,
    /// The longest that a batch waits for a usage limit to reset.
    pub quota_wait: Span,
    /// The longest that a batch waits for a provider that is down. With "0s" its jobs fail.
    #[serde(default = "Retry::outage_wait")]
    pub outage_wait: Span,
}

impl Retry {
    /// The default, for a batch that was stored without the key.
    fn outage_wait() -> Span {
        built_in("retry.outageWait")
    }
}

/// The waits before retries, which grow from one retry to the next.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Backoff {
    /// The first wait, in milliseconds.
    pub initial: u32,
    /// The longest wait, in milliseconds.
    pub max: u32,
    /// Each wait is this many times the last.
    pub multiplier: f64,
    /// Whether waits vary at random.
    pub jitter: bool,
}

/// The `throttle` table: how model calls are paced. The window is the number of calls that may run at once.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ThrottleConfig {
    /// Whether each model call needs a permit.
    pub enabled: bool,
    /// The smallest window, in model calls at once.
    pub min_concurrency: NonZeroUsize,
    /// The largest window, in model calls at once.
    pub max_concurrency: Option<NonZeroUsize>,
    /// The window is halved when this share of recent calls failed with transient errors.
    pub transient_failure_threshold: f64,
    /// How many calls count as recent.
    pub window_size: NonZeroUsize,
    /// Your provider's limit on requests, if you know it. Calls are then spaced evenly.
    pub requests_per_minute: Option<f64>,
    /// Your provider's limit on tokens, if you know it. The limits in the provider's headers apply as well.
    pub tokens_per_minute: Option<NonZeroU64>,
    /// Whether your supervisors on this machine share the limit of each endpoint and model.
    #[serde(default = "ThrottleConfig::shared")]
    pub shared: bool,
    /// An attempt fails when one request has met rate limits for this long, with the throttle on or off.
    pub give_up_after: Span,
}

impl ThrottleConfig {
    /// The default, for a batch that was stored without the key.
    fn shared() -> bool {
        built_in("throttle.shared")
    }
}

/// The `manager` table: the model that proposes what to do about failures.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ManagerConfig {
    /// Whether the manager may act. `false` turns it off.
    pub enabled: bool,
    /// The manager's model, as provider/id. The default is the workers' model.
    pub model: Option<String>,
}

/// The `queue` table: the branch that jobs land on, and what their work must pass first.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct QueueConfig {
    /// The integration branch, on which the jobs' work lands. The default is `pi-actors/<batchName>`.
    pub branch: Option<String>,
    /// What a new branch is made from, and what `queue sync` joins into it.
    pub base: String,
    /// The folder that holds the jobs' trees. The default is `pi-actors/worktrees/` in the XDG state folder.
    pub worktree_dir: Option<PathBuf>,
    /// A landed commit's message, with a row's variables, `{{id}}`, `{{name}}` and `{{summary}}`.
    pub commit_template: Option<String>,
    /// Untracked files or folders to put in each tree, which has your ignored ones anyway. They are never committed.
    pub copy: Vec<String>,
    /// Commands whose result every tree shares. They run once, and again when a manifest or a lock file has changed.
    #[serde(default)]
    pub prepare: Vec<String>,
    /// Commands that run in each job's tree before the job does.
    pub setup: Vec<String>,
    /// Commands that must pass on a job's work joined with the branch's tip.
    pub checks: Vec<String>,
    /// How many ready jobs are checked together.
    pub check_batch: NonZeroUsize,
    /// How many runs of the checks may be under way at once. Left out, it is half the cores, or 1 where a check has no
    /// loopback of its own.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub check_parallel: Option<NonZeroUsize>,
    /// How often failed checks are run again.
    pub check_retries: u8,
    /// The only paths that any job may change.
    pub allowed_paths: Option<Vec<String>>,
    /// The most lines that one job may land.
    pub max_changed_lines: Option<NonZeroU64>,
    /// The most files that one job may land.
    pub max_changed_files: Option<NonZeroU64>,
    /// The largest new file that may land, outside LFS.
    #[serde(default = "QueueConfig::max_file_size")]
    pub max_file_size: Size,
    /// Whether a change may land that adds the value of a secret variable.
    #[serde(default)]
    pub allow_secrets: bool,
    /// Whether the checks are also run on spoiled files, to prove that they read the jobs' work.
    #[serde(default = "QueueConfig::canary")]
    pub canary: bool,
}

/// The defaults of keys that an older batch was stored without.
impl QueueConfig {
    fn max_file_size() -> Size {
        built_in("queue.maxFileSize")
    }

    fn canary() -> bool {
        built_in("queue.canary")
    }
}

/// The `recovery` table: what the manager may spend on failures.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Recovery {
    /// The most further attempts that the manager may give each job, from 0 to 5.
    pub max_attempts: u32,
    /// The most repair jobs that the manager may add to the batch, from 0 to 20.
    pub max_repairs: u32,
    /// The most times that the manager may restart the batch, from 0 to 5.
    pub max_restarts: u32,
    /// What becomes of a queue's running jobs when their supervisor is killed.
    pub on_crash: OnCrash,
}

/// What becomes of a queue's running jobs when their supervisor is killed: they are set aside until you retry them, or
/// they continue.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum OnCrash {
    Quarantine,
    Continue,
}

/// The `shell` table: background shell jobs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ShellConfig {
    /// A shell job that runs this long gets a watch on its log.
    pub watch_after: Option<Span>,
}
