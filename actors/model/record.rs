//! What the store keeps of batches and jobs: their status, and the counters behind it.

use std::{collections::BTreeMap, path::PathBuf, time::Duration};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{BatchStatus, Cause, Config, FailureKind, JobSpec, JobState, JobStatus, Thinking, Usage};

/// What a batch was started with. It changes only when `resume` is given options.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct BatchSetup {
    /// Every layer up to the plan's, and the flags.
    pub settings: Config,
    /// The plan's own tables, which a rerun lays over the settings of its day.
    pub plan_tables: Value,
    /// The flags alone, since they also win over a job's tables.
    pub flags: Value,
    /// The model that each requested name resolved to. pi's default is under the empty name.
    pub models: BTreeMap<String, PinnedModel>,
    /// Where the values of `worker.env`, which are never stored, can be read again.
    pub plan_file: Option<PathBuf>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct PinnedModel {
    pub provider: String,
    pub id: String,
    pub thinking: Option<Thinking>,
    pub priced: bool,
}

impl std::fmt::Display for PinnedModel {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}/{}", self.provider, self.id)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct BatchRecord {
    /// Without its jobs, which are rows of their own.
    pub status: BatchStatus,
    /// The ceiling on jobs at once, if the plan or the user set one.
    pub ceiling: Option<usize>,
    /// How long supervisors have worked on it: what `budget.time` limits.
    pub worked: Duration,
    /// How long it has waited for quota since a model call last succeeded.
    pub waited_for_quota: Duration,
    /// The provider or launch cause that the latest jobs all failed for, and how many did.
    pub streak: Option<(String, u32)>,
}

impl BatchRecord {
    pub(crate) fn new(status: BatchStatus, ceiling: Option<usize>) -> Self {
        Self { status, ceiling, worked: Duration::ZERO, waited_for_quota: Duration::ZERO, streak: None }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct JobRecord {
    pub status: JobStatus,
    /// Why its next attempt starts, or why the present one did.
    pub next: Next,
    /// Whether an attempt was started and has not been seen to end.
    pub attempting: bool,
    pub turns: u32,
    pub retries: u32,
    pub fixes: u32,
    /// Whether it was told to use its own judgement, which happens once.
    pub told_to_proceed: bool,
    /// Whether the user cancelled it while it ran.
    pub cancelled: bool,
}

impl JobRecord {
    pub(crate) fn new(job: &JobSpec, model: String) -> Self {
        let status = JobStatus {
            id: job.id.clone(),
            name: job.name.clone(),
            cwd: job.cwd.clone(),
            model,
            branch: None,
            commit: None,
            status: JobState::Queued,
            failure_kind: FailureKind::None,
            reason: None,
            retryable: false,
            summary: None,
            data: None,
            warnings: Vec::new(),
            attempts: 0,
            waiting_for: None,
            question: None,
            choices: Vec::new(),
            usage: Usage::default(),
            activity: None,
            slow: false,
            started_at: None,
            finished_at: None,
        };
        let next = Next::new(Cause::First, "");
        Self {
            status,
            next,
            attempting: false,
            turns: 0,
            retries: 0,
            fixes: 0,
            told_to_proceed: false,
            cancelled: false,
        }
    }
}

/// Why an attempt starts, and what its model is told about that.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Next {
    pub cause: Cause,
    /// What went wrong, or the answer. An answer with no text means that no one will answer.
    pub note: String,
    /// Whether an attempt with this cause and note was cut short.
    pub resumed: bool,
}

impl Next {
    pub(crate) fn new(cause: Cause, note: impl Into<String>) -> Self {
        Self { cause, note: note.into(), resumed: false }
    }
}
