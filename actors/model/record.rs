//! What the store keeps of batches and jobs: their status, and the counters behind it.

use std::{collections::BTreeMap, num::NonZeroUsize, path::PathBuf, time::Duration};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{
    BatchId, BatchState, BatchStatus, Cause, Check, Concurrency, Config, FailureKind, Incident, JobId, JobSpec,
    JobState, JobStatus, Thinking, Usage,
};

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
    pub queue: Option<QueueSetup>,
    /// Whether failures go to the manager.
    pub managed: bool,
    /// The manager's model, or why it cannot be used.
    pub manager_model: Option<Result<PinnedModel, String>>,
    #[serde(default)]
    pub watches: Vec<super::WatchSpec>,
}

/// Where a queue works, as found when it started.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct QueueSetup {
    /// The user's checkout.
    pub root: PathBuf,
    /// The project folder, from the root.
    pub project: PathBuf,
    pub branch: String,
    pub worktree_dir: PathBuf,
    /// The files that `queue.copy` names, from the root.
    pub copied: Vec<PathBuf>,
}

impl QueueSetup {
    pub(crate) fn worktree(&self, batch: &BatchId, number: u32) -> PathBuf {
        self.worktree_dir.join(format!("{batch}/{number}"))
    }

    pub(crate) fn job_branch(batch: &BatchId, job: &JobId) -> String {
        let refused_by_git = job.as_str().ends_with('.') || job.as_str().ends_with(".lock");
        format!("pi-actors-jobs/{batch}/{job}{}", if refused_by_git { "+" } else { "" })
    }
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
    /// `Paused` or `Stopped`, if the user said so. Only `start` clears it.
    pub held_by_user: Option<BatchState>,
    /// Whether jobs that a crash cuts short are quarantined.
    pub quarantines: bool,
    /// How many worktrees there are, and those whose jobs have landed.
    pub worktrees: u32,
    pub free_worktrees: Vec<u32>,
    /// The failed jobs whose work is on their branches. Each keeps its worktree only until another job needs one.
    #[serde(default)]
    pub spare_worktrees: Vec<JobId>,
    /// What is wrong with the batch itself.
    pub incident: Option<Incident>,
}

impl BatchRecord {
    pub(crate) fn set_ceiling(&mut self, ceiling: Option<usize>, jobs: usize, max_workers: Option<NonZeroUsize>) {
        let requested = ceiling.unwrap_or(jobs);
        self.ceiling = ceiling;
        self.status.concurrency =
            Concurrency { requested, effective: requested.min(jobs).min(max_workers.map_or(usize::MAX, usize::from)) };
    }

    pub(crate) fn new(status: BatchStatus) -> Self {
        Self {
            status,
            ceiling: None,
            worked: Duration::ZERO,
            waited_for_quota: Duration::ZERO,
            streak: None,
            held_by_user: None,
            quarantines: false,
            worktrees: 0,
            free_worktrees: Vec::new(),
            spare_worktrees: Vec::new(),
            incident: None,
        }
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
    /// That attempt's `PI_JOB_SLOT`.
    #[serde(default)]
    pub slot: u32,
    pub turns: u32,
    pub retries: u32,
    pub fixes: u32,
    /// Whether it was told to use its own judgement, which happens once.
    pub told_to_proceed: bool,
    /// Whether the user cancelled it while it ran.
    pub cancelled: bool,
    /// Whether it goes before other jobs that are ready.
    pub first: bool,
    /// What failed last, with the output of its checks, for a worker that is to try again.
    pub evidence: String,
    pub queue: QueueState,
    /// Its latest failure, if the manager has had or will have a say in it.
    pub incident: Option<Incident>,
    /// The further tries that the manager has spent on it.
    pub recoveries: u32,
    /// The repairs that run before it does again.
    pub awaits: Vec<JobId>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct QueueState {
    pub worktree: Option<u32>,
    /// Whether its last attempt ended with all its work on its branch.
    #[serde(default)]
    pub is_saved: bool,
    pub landing: Option<Landing>,
    pub conflicts: u32,
    /// What failed when its last attempt was joined with the branch.
    pub failed_checks: Vec<Check>,
    /// Whether it has been parked for reporting `blocked`, which happens once.
    pub was_parked: bool,
    /// Its work has landed before, or a repair may have done it.
    pub may_pass_unchanged: bool,
}

/// Work that has passed its contract, and waits for the branch.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Landing {
    pub commit: String,
    /// The commits that we have set out to put on the branch for it. If the branch has one, it has landed.
    pub intents: Vec<String>,
}

impl JobRecord {
    pub(crate) fn new(job: &JobSpec, model: String) -> Self {
        let status = JobStatus {
            id: job.id.clone(),
            name: job.name.clone(),
            cwd: job.cwd.clone(),
            host: None,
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
            slot: 0,
            turns: 0,
            retries: 0,
            fixes: 0,
            told_to_proceed: false,
            cancelled: false,
            first: job.repairs.is_some(),
            evidence: String::new(),
            queue: QueueState::default(),
            incident: None,
            recoveries: 0,
            awaits: Vec::new(),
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
    /// Whether the user asked for it, so that in a queue it starts from the newest tip.
    pub afresh: bool,
}

impl Next {
    pub(crate) fn new(cause: Cause, note: impl Into<String>) -> Self {
        Self { cause, note: note.into(), resumed: false, afresh: false }
    }
}
