//! The settings, with every layer applied. `config/default.toml` has the defaults.

use std::{
    collections::BTreeMap,
    num::{NonZeroU32, NonZeroU64, NonZeroUsize},
    path::PathBuf,
};

use serde::{Deserialize, Deserializer, Serialize, de};
use serde_json::Value;

use super::{Contract, FailureKind, Size, Span, Usage, status::display_as_json};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub(crate) struct Config {
    pub state_dir: PathBuf,
    pub prompts_dir: Option<PathBuf>,
    pub min_free_memory: Size,
    pub max_workers: Option<NonZeroUsize>,
    pub worker: WorkerConfig,
    pub worker_extensions: WorkerExtensions,
    pub limits: Limits,
    pub budget: Budget,
    pub retry: Retry,
    pub throttle: ThrottleConfig,
    pub acceptance_defaults: Contract,
    pub queue: QueueConfig,
    pub recovery: Recovery,
    pub manager: ManagerConfig,
    pub notify: Notify,
    /// Emptied in what a batch stores.
    #[serde(default)]
    pub serve: ServeConfig,
    #[serde(default)]
    pub shell: ShellConfig,
}

impl Config {
    /// The manager is chat-only: nothing of the user's or the project's is loaded into it.
    pub(crate) fn for_manager(&self) -> Self {
        let model = self.manager.model.clone().or(self.worker.model.clone());
        let worker = WorkerConfig { model, trust_project: false, sweep: true, ..self.worker.clone() };
        Self { worker, worker_extensions: WorkerExtensions { include: Vec::new() }, ..self.clone() }
    }
}

/// Variables for a worker. A name without a value is one whose value was not stored.
pub(crate) type Variables = BTreeMap<String, Option<String>>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub(crate) struct WorkerConfig {
    pub command: Vec<String>,
    pub wrapper: Vec<String>,
    pub model: Option<String>,
    pub thinking: Option<Thinking>,
    pub tools: Option<Vec<String>>,
    #[serde(deserialize_with = "scalars_as_text")]
    pub env: Variables,
    pub inherit_env: InheritEnv,
    pub trust_project: bool,
    pub sweep: bool,
    pub on_question: OnQuestion,
}

fn scalars_as_text<'de, D: Deserializer<'de>>(from: D) -> Result<Variables, D::Error> {
    let text = |(name, value): (String, Value)| match value {
        _ if name.is_empty() || name.contains(['=', '\0']) => Err(format!("`{name}` cannot name a variable")),
        Value::Null => Ok((name, None)),
        Value::String(text) => Ok((name, Some(text))),
        Value::Bool(_) | Value::Number(_) => Ok((name, Some(value.to_string()))),
        Value::Array(_) | Value::Object(_) => Err(format!("the value of `{name}` must be text")),
    };
    BTreeMap::deserialize(from)?.into_iter().map(text).collect::<Result<_, _>>().map_err(de::Error::custom)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Thinking {
    Off,
    Minimal,
    Low,
    Medium,
    High,
    Xhigh,
    Max,
}

display_as_json!(Thinking);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged, expecting = "expected true, false, or a list of variable names")]
pub(crate) enum InheritEnv {
    All(bool),
    Only(Vec<String>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum OnQuestion {
    Wait,
    Fail,
    Proceed,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct WorkerExtensions {
    pub include: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub(crate) struct Limits {
    pub startup: Span,
    pub provider_silence: Span,
    pub tool_silence: Span,
    pub timeout: Span,
    pub dialog: Span,
    pub grace: Span,
    pub repeats: u32,
    pub command: Span,
    pub log_size: Size,
    pub turns: Option<NonZeroU32>,
    pub tokens: Option<NonZeroU64>,
    pub cost: Option<f64>,
}

impl Limits {
    pub(crate) fn allowance(&self) -> Allowance {
        Allowance { turns: self.turns, tokens: self.tokens, cost: self.cost }
    }
}

/// The limits that count across a job's attempts.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Allowance {
    turns: Option<NonZeroU32>,
    tokens: Option<NonZeroU64>,
    cost: Option<f64>,
}

impl Allowance {
    /// The key that is reached, with its value.
    pub(crate) fn reached(&self, spent: Usage, turns: u32) -> Option<String> {
        let turns = self.turns.filter(|limit| turns >= limit.get()).map(|limit| format!("limits.turns ({limit})"));
        let tokens =
            self.tokens.filter(|limit| spent.tokens >= limit.get()).map(|limit| format!("limits.tokens ({limit})"));
        turns
            .or(tokens)
            .or(self.cost.filter(|limit| spent.cost >= *limit).map(|limit| format!("limits.cost ({limit})")))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Budget {
    pub cost: Option<f64>,
    pub tokens: Option<NonZeroU64>,
    pub time: Option<Span>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub(crate) struct Retry {
    pub max_attempts: NonZeroU32,
    pub retry_on: Vec<FailureKind>,
    pub backoff_ms: Backoff,
    pub fix_rounds: u32,
    pub quota_wait: Span,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Backoff {
    pub initial: u32,
    pub max: u32,
    pub multiplier: f64,
    pub jitter: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub(crate) struct ThrottleConfig {
    pub enabled: bool,
    pub min_concurrency: NonZeroUsize,
    pub max_concurrency: Option<NonZeroUsize>,
    pub transient_failure_threshold: f64,
    pub window_size: NonZeroUsize,
    pub requests_per_minute: Option<f64>,
    pub give_up_after: Span,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct ManagerConfig {
    pub enabled: bool,
    pub model: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Notify {
    pub command: Option<CommandLine>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged, expecting = "expected a shell command, or a list of a program and its arguments")]
pub(crate) enum CommandLine {
    Shell(String),
    Words(Vec<String>),
}

impl CommandLine {
    pub(crate) fn words(&self) -> Vec<String> {
        match self {
            Self::Shell(script) => vec!["sh".into(), "-c".into(), script.clone()],
            Self::Words(words) => words.clone(),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub(crate) struct QueueConfig {
    pub branch: Option<String>,
    pub base: String,
    pub worktree_dir: Option<PathBuf>,
    pub copy: Vec<String>,
    pub setup: Vec<String>,
    pub checks: Vec<String>,
    pub check_batch: NonZeroUsize,
    pub check_retries: u8,
    pub allowed_paths: Option<Vec<String>>,
    pub max_changed_lines: Option<NonZeroU64>,
    pub max_changed_files: Option<NonZeroU64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub(crate) struct Recovery {
    pub max_attempts: u32,
    pub max_repairs: u32,
    pub max_restarts: u32,
    pub on_crash: OnCrash,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum OnCrash {
    Quarantine,
    Continue,
}

/// What `serve` does by itself.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub(crate) struct ServeConfig {
    pub plans: Vec<PathBuf>,
    pub inbox: Option<PathBuf>,
    pub watches: Vec<super::WatchSpec>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub(crate) struct ShellConfig {
    /// A shell job that runs this long gets a watch on its log.
    pub watch_after: Option<Span>,
}
