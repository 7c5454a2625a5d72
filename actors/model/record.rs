//! What the store keeps of a batch: its setup and its record.

use std::{
    collections::BTreeMap,
    num::NonZeroUsize,
    path::{Path, PathBuf},
    time::Duration,
};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{
    Amendment, BatchId, BatchState, BatchStatus, CanaryRecord, CommandHealth, Concurrency, Config, JobId, Operation,
    PinnedModel, PlanSource, Reviews, RowTemplates,
};

/// What a batch was started with. Only the options of `resume`, and `queue amend`, change it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct BatchSetup {
    /// The settings with every layer applied, up to the plan's tables and the flags.
    pub settings: Config,
    /// The plan's own settings tables. A rerun lays them over the settings as they are by then.
    pub plan_tables: Value,
    /// The settings that flags gave. They are kept apart, since they also win over a job's tables.
    pub flags: Value,
    /// The model that each requested name resolved to. pi's default is under the empty name.
    pub models: BTreeMap<String, PinnedModel>,
    /// The plan file from which the values of `worker.env`, which are never stored, can be read again.
    pub plan_file: Option<PathBuf>,
    /// The plan file that the batch was started or last amended from.
    #[serde(default)]
    pub source: Option<PlanSource>,
    /// The paths of `--protect`, which an amendment keeps.
    #[serde(default)]
    pub protected: Vec<String>,
    /// The checks that flags gave, which an amendment keeps.
    #[serde(default)]
    pub flag_checks: super::FlagChecks,
    /// The sheet that `--sheet` chose, from which an amendment takes its rows too.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub chosen_sheet: Option<String>,
    /// The names in `worker.env` to which a flag gave another value than the user's environment had. The environment
    /// cannot stand in for these when the batch is resumed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub shadowed_variables: Vec<String>,
    /// What `steer --all` has told every job, oldest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub instructions: Vec<super::Instruction>,
    /// What the batch is for, in one line. A pull request opens with it. It is unrelated to the goal in `findings`.
    #[serde(default)]
    pub goal: Option<String>,
    /// The templates for the rows that a job is to find, if the plan has such a job.
    #[serde(default)]
    pub rows: Option<RowTemplates>,
    /// The goal of a queue whose jobs come from a command's findings.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub findings: Option<super::FindingsGoal>,
    /// Where the batch works, if it is a queue.
    pub queue: Option<QueueSetup>,
    /// Where the batch works, if it is a plain batch whose jobs have trees of their own. A batch with neither this nor
    /// `queue` works in place.
    #[serde(default)]
    pub plain: Option<PlainSetup>,
    /// The checkouts that the batch had before its project was copied. No job may read them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub former_checkouts: Vec<PathBuf>,
    /// Whether failures go to the manager.
    pub managed: bool,
    /// The manager's model, or why it cannot be used.
    pub manager_model: Option<Result<PinnedModel, String>>,
    #[serde(default)]
    pub watches: Vec<super::WatchSpec>,
    /// The project folder. It shows whether the project has moved since.
    #[serde(default)]
    pub project: Option<PathBuf>,
    /// The order of the variables in its file of rows.
    #[serde(default)]
    pub columns: Vec<String>,
    /// The prefixes that the jobs' prompts share, for the provider's cache.
    #[serde(default)]
    pub shared_starts: Vec<super::SharedPrefix>,
    /// The paths that the plan's templates name, if the batch runs an issue. Jobs may read these, and none that the
    /// issue names.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub paths_of_templates: Option<Vec<String>>,
}

/// Where a plain batch's trees come from and where they lie, as found when it started.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PlainSetup {
    /// The checkout that holds the project.
    pub root: PathBuf,
    /// The checkouts of the jobs whose folders lie outside that one, or in a part of it that git ignores.
    pub other_roots: Vec<PathBuf>,
    pub worktree_dir: PathBuf,
}

impl PlainSetup {
    /// The checkout that a job in this folder gets a copy of.
    pub fn root_for<'a>(&'a self, cwd: &'a Path) -> &'a Path {
        let around = self
            .other_roots
            .iter()
            .chain([&self.root])
            .filter(|root| cwd.starts_with(root));
        around
            .max_by_key(|root| root.as_os_str().len())
            .map_or(cwd, PathBuf::as_path)
    }
}

/// Where a queue works, as found when it started.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct QueueSetup {
    /// The user's checkout.
    pub root: PathBuf,
    /// The project folder, from the root.
    pub project: PathBuf,
    /// The queue's branch, on which the jobs' work lands.
    pub branch: String,
    pub worktree_dir: PathBuf,
    /// The files that `queue.copy` names, from the root.
    pub copied: Vec<PathBuf>,
    /// The full name of the branch that `queue.base` stood for. `HEAD` may since have come to mean another.
    #[serde(default)]
    pub base: Option<String>,
    /// The commit that the branch had when the batch began.
    #[serde(default)]
    pub first_tip: Option<String>,
}

impl QueueSetup {
    /// The names that may stand for the queue's base, in order. The first that git knows is used.
    pub fn base<'a>(&'a self, config: &'a super::QueueConfig) -> [&'a str; 2] {
        [self.base.as_deref().unwrap_or(config.base.trim()), config.base.trim()]
    }

    /// The prefix of the names of all the batch's job branches.
    pub fn job_branches(batch: &BatchId) -> String {
        format!("pi-actors-jobs/{batch}/")
    }

    /// The branch of a job's try. A try that follows a rejection has a name of its own, so it lacks the rejected work.
    pub fn try_branch(batch: &BatchId, job: &JobId, job_try: &super::Try) -> String {
        let branch = Self::job_branch(batch, job, job_try.escalation_level);
        match job_try.rejections_before {
            0 => branch,
            count => format!("{branch}+after-rejection-{count}"),
        }
    }

    /// The branch of a job that has escalated `escalation_level` times.
    pub fn job_branch(batch: &BatchId, job: &JobId, escalation_level: usize) -> String {
        if escalation_level > 0 {
            return format!("{}{job}+escalated-{escalation_level}", Self::job_branches(batch));
        }
        let refused_by_git = job.as_str().ends_with('.') || job.as_str().ends_with(".lock");
        format!(
            "{}{job}{}",
            Self::job_branches(batch),
            if refused_by_git { "+" } else { "" }
        )
    }
}

/// The stored state of a batch, apart from its setup and its jobs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct BatchRecord {
    /// The batch's status without its jobs, which are stored as rows of their own.
    pub status: BatchStatus,
    /// The ceiling on jobs at once, if the plan or the user set one.
    pub ceiling: Option<usize>,
    /// How long supervisors have worked on it: what `budget.time` limits.
    pub worked: Duration,
    /// How long it has waited for quota since a model call last succeeded.
    pub waited_for_quota: Duration,
    /// The provider or launch error that the latest jobs all failed with, and how many jobs in a row did.
    pub streak: Option<(String, u32)>,
    /// `Paused` or `Stopped`, if the user said so. Only `start` clears it.
    pub held_by_user: Option<BatchState>,
    /// Whether jobs that a crash cuts short are quarantined.
    pub quarantines: bool,
    /// How many worktrees the batch has.
    pub worktrees: u32,
    /// The numbers of the worktrees that are free again, since their jobs have landed.
    pub free_worktrees: Vec<u32>,
    /// The failed jobs whose work is on their branches. Each keeps its worktree only until another job needs one.
    #[serde(default)]
    pub spare_worktrees: Vec<JobId>,
    /// What is wrong with the batch itself.
    pub incident: Option<Incident>,
    /// What has been seen of each check's command, to tell whether one is broken.
    #[serde(default)]
    pub commands: CommandHealth,
    /// What is known of whether the checks read the jobs' work, from runs with a job's files spoiled.
    #[serde(default)]
    pub canary: CanaryRecord,

    /// Whether work has landed since the queue's checks last ran on a tree with no build output.
    #[serde(default)]
    pub needs_last_check: bool,
    /// Why the branch fails its checks in a tree with no build output, if it does.
    #[serde(default)]
    pub last_check_failure: Option<String>,
    /// Whether a job has put a file back as it was before, and it is not yet known whose work that undid.
    #[serde(default)]
    pub may_have_undone_work: bool,
    #[serde(default)]
    pub pilot: Option<Pilot>,
    /// Where the batch stands in its rounds of jobs. These are not the lander's rounds.
    #[serde(default)]
    pub rounds: super::Rounds,
    /// The operations that wait for the lander, oldest first.
    #[serde(default)]
    pub operations: Vec<Operation>,
    /// The commits that earlier operations made.
    #[serde(default)]
    pub operation_commits: Vec<String>,
    /// Whether the project has moved, and the batch has not been resumed since.
    #[serde(default)]
    pub has_moved: bool,
    /// Why stored controls were not carried out, for the clients that wait for them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub refusals: Vec<super::ControlRefusal>,
}

/// The jobs that run before the batch pauses for a look.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Pilot {
    pub size: usize,
    /// The positions of the pilot's jobs in the plan. While there are fewer than `size`, the next job that is ready
    /// joins them.
    pub jobs: std::collections::BTreeSet<usize>,
}

impl BatchRecord {
    /// Sets the most jobs at once, and works out the status's `concurrency` from that.
    pub fn set_ceiling(&mut self, ceiling: Option<usize>, jobs: usize, max_workers: Option<NonZeroUsize>) {
        let requested = ceiling.unwrap_or(jobs);
        self.ceiling = ceiling;
        self.status.concurrency = Concurrency {
            requested,
            effective: requested.min(jobs).min(max_workers.map_or(usize::MAX, usize::from)),
        };
    }

    pub fn new(status: BatchStatus) -> Self {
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
            commands: CommandHealth::default(),
            canary: CanaryRecord::default(),

            needs_last_check: false,
            last_check_failure: None,
            may_have_undone_work: false,
            pilot: None,
            rounds: super::Rounds::default(),
            operations: Vec::new(),
            operation_commits: Vec::new(),
            has_moved: false,
            refusals: Vec::new(),
        }
    }
}

impl BatchSetup {
    /// Makes the goal's command the first of the queue's checks, whatever the settings say. As a check, it lets no new
    /// finding land, and its settings are part of each job's judge.
    pub fn put_the_goal_among_the_checks(&mut self) {
        if let Some(goal) = &self.findings {
            let checks = &mut self.settings.queue.checks;
            checks.retain(|command| *command != goal.command);
            checks.insert(0, goal.command.clone());
        }
    }
    /// Whether its jobs share the user's checkout, and have no trees of their own.
    pub fn is_in_place(&self) -> bool {
        self.queue.is_none() && self.plain.is_none()
    }

    /// The folder that holds its jobs' trees.
    pub fn worktree_dir(&self) -> Option<&PathBuf> {
        self.queue
            .as_ref()
            .map(|queue| &queue.worktree_dir)
            .or(self.plain.as_ref().map(|plain| &plain.worktree_dir))
    }

    /// The folder of its tree with this number.
    pub fn worktree(&self, batch: &BatchId, number: u32) -> Option<PathBuf> {
        self.worktree_dir()
            .map(|folder| folder.join(format!("{batch}/{number}")))
    }

    /// The checkout that the tree of a job in this folder stands for.
    pub fn checkout_for<'a>(&'a self, cwd: &'a Path) -> Option<&'a Path> {
        self.queue
            .as_ref()
            .map(|queue| queue.root.as_path())
            .or(self.plain.as_ref().map(|plain| plain.root_for(cwd)))
    }

    /// Whether the batch's attempts run on other hosts. Only a queue's can, since only its files are all in git.
    pub fn runs_on_hosts(&self) -> bool {
        self.queue.is_some() && self.settings.temporal.address.is_some()
    }
}

impl Amendment {
    /// Writes the amendment into the batch's setup. The caller replaces the jobs themselves.
    pub fn apply_to(&self, batch: &mut BatchSetup) {
        batch.flag_checks = self.flag_checks.clone();
        for start in &self.shared_starts {
            if !batch.shared_starts.contains(start) {
                batch.shared_starts.push(*start);
            }
        }
        if let Some(tables) = batch.plan_tables.as_object_mut() {
            tables.retain(|key, _| key != "acceptanceDefaults");
        }
        batch.settings.acceptance_defaults = self.defaults.clone();
        if let Some(defaults) = &self.written_defaults {
            batch.plan_tables["acceptanceDefaults"] = defaults.clone();
        }
        if batch.queue.is_some() {
            batch.settings.queue.setup = self.setup.clone();
            batch.settings.queue.checks = self.checks.clone();
            batch.settings.queue.prepare.clone_from(&self.prepare);
            batch.plan_tables["queue"]["prepare"] = json!(self.prepare);
            batch.plan_tables["queue"]["setup"] = json!(self.setup);
            batch.plan_tables["queue"]["checks"] = json!(self.checks);
        }
        if let (Some(stored), Some(new)) = (&mut batch.rows, &self.rows) {
            stored.acceptance.clone_from(&new.acceptance);
            stored.prompt.clone_from(&new.prompt);
        }
        batch.source.clone_from(&self.source);
    }
}

/// A fault of the batch itself that the manager has, or has had, a say in.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Incident {
    /// What failed, and how. The same fingerprint is never raised twice.
    pub fingerprint: String,
    /// The manager's reviews of the incident. It is `None` once the incident is closed.
    pub reviews: Option<Reviews>,
}
