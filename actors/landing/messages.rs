//! The landing actor's vocabulary.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    path::PathBuf,
    sync::Arc,
};

use actix::Message;
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

use super::{commit_message::CommitMessage, planner::Grouping, suite_run::EarlierFailure};
use crate::{
    adapters::artifacts::AttemptDir,
    findings::{Fault, KnownFailures},
    model::{
        CanaryRecord, CanaryResult, Check, Claim, JobId, JobSpec, Limits, QueueConfig, Result, Score, ScoreClause,
    },
    plan::FindingJobs,
    tree::TreePlace,
    worker::Executor,
};

/// What the lander knows a candidate by.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum CandidateId {
    /// The work of this job, or of this try.
    Job(JobId),
    /// The operation at the front of the batch's list, such as a `reject`, a `queue sync` or the last check. The lander
    /// has one at a time.
    Operation,
}

impl CandidateId {
    pub(crate) fn job(&self) -> Option<&JobId> {
        match self {
            Self::Job(job) => Some(job),
            Self::Operation => None,
        }
    }
}

/// A change for the branch or the checkout.
#[derive(Clone, Message)]
#[rtype(result = "()")]
pub(crate) struct Candidate {
    pub id: CandidateId,
    /// The commits that were stored as about to land for this candidate. After a crash, finding one on the branch shows
    /// that the candidate has landed.
    pub intents: Vec<String>,
    pub change: Change,
    /// For an operation, the command of the batch's score, which has to be measured again once the branch has moved.
    pub score_command: Option<String>,
    /// The failed run of a chain that ended in this candidate, which may save a run when the candidate is blamed.
    pub(super) earlier_failure: Option<Box<EarlierFailure>>,
}

/// What a candidate asks the lander to do.
#[derive(Clone)]
pub(crate) enum Change {
    Work(Box<JobWork>),
    /// Takes these commits back. They are oldest first.
    Revert {
        commits: Vec<String>,
        /// The user's reason, for the commit's message.
        why: Option<String>,
        trailers: String,
    },
    /// Merges `queue.base` into the branch.
    Sync,
    /// Changes nothing. It runs the checks on the tip, in a tree with no build output.
    LastCheck,
    /// Changes nothing. It lists a goal's findings on the tip.
    ListFindings(ListRequest),
    /// Runs this command on the tip. The lander then goes on with its result, as a `Tree`.
    Autofix {
        command: String,
        trailers: String,
    },
    /// Gives the branch this tree, unless the branch has moved from the commit that the tree was made on.
    Tree {
        tree: String,
        made_on: String,
        message: String,
        /// How the command that made the tree has ended.
        made_by: String,
    },
}

/// A job's saved work, with all that the lander needs to check it and land it.
#[derive(Clone)]
pub(crate) struct JobWork {
    /// The job's id. For a try, this is the id of the job that it belongs to.
    pub id: JobId,
    /// The commit that holds the work.
    pub commit: String,
    /// The job's own branch, on which the work is saved. It is not the queue's branch.
    pub branch: String,
    /// The job's tree.
    pub worktree: PathBuf,
    /// The checkout that the job's tree stands for.
    pub checkout: PathBuf,
    pub message: CommitMessage,
    /// The job's own commands.
    pub commands: Vec<String>,
    /// The folder that the job's commands run in, from the root.
    pub folder: PathBuf,
    /// The folder of the attempt in which the job's commands have passed.
    pub attempt: AttemptDir,
    pub settings: ReadOwnSettings,
    pub force_stop: CancellationToken,
    /// In a plain batch, the tree in which the lander runs the job's commands.
    pub lander_tree: TreePlace,
    /// Whether the job's commands need a tree with no other job's work that is about to land.
    pub is_checked_alone: bool,
    /// Whether the job's commands may have passed only because of something in its tree that does not land.
    pub has_changed_its_environment: bool,
    /// Whether the user has allowed or accepted the job's changes to tests.
    pub may_remove_tests: bool,
    /// The digests of the goal's findings, of which the work must remove some.
    pub findings: Vec<u64>,
    pub score: Option<ScoreClause>,
    /// Whether the work is only to be checked and measured, so that it can be compared with other tries.
    pub is_only_measured: bool,
    /// Whether this is further work of a job whose earlier work is on the branch.
    pub has_landed_before: bool,
}

impl Candidate {
    pub(crate) fn new(id: CandidateId, intents: Vec<String>, change: Change) -> Self {
        Self {
            id,
            intents,
            change,
            score_command: None,
            earlier_failure: None,
        }
    }

    /// Says what may be checked with this candidate. An operation runs with no other round since it needs the tip to
    /// stand still, and so does scored work since it needs a quiet machine.
    pub(super) fn grouping(&self) -> Grouping {
        match self.work() {
            Some(work) if work.score.is_none() && work.is_checked_alone => Grouping::Alone,
            Some(work) if work.score.is_none() => {
                Grouping::With(crate::model::text::digest(work.checkout.to_string_lossy().as_ref()))
            }
            _ => Grouping::Exclusive,
        }
    }
    /// The job's work, unless the candidate is an operation.
    pub(super) fn work(&self) -> Option<&JobWork> {
        if let Change::Work(work) = &self.change {
            Some(work)
        } else {
            None
        }
    }
}

/// What a job's own commands need in order to run as they did in its attempt.
pub(crate) struct OwnSettings {
    pub executor: Executor,
    pub limits: Limits,
    /// The job's held-out files, which are copied in before its commands run.
    pub held_out: Option<String>,
    /// Whether the job has settings that its siblings lack, so that a run for one of them does not stand for it.
    pub is_particular: bool,
}

/// A function that reads a job's `OwnSettings` from the store, since they are seldom needed. It blocks.
pub(crate) type ReadOwnSettings = Arc<dyn Fn() -> Result<OwnSettings> + Send + Sync>;

/// Asks for the findings on the tip.
#[derive(Clone)]
pub(crate) struct ListRequest {
    /// The number of the goal's round to make jobs for, or `None` if its rounds are over. A goal's round is one wave of
    /// jobs, and not a round of landing.
    pub round: Option<u32>,
    /// Turns findings into jobs.
    pub maker: Arc<FindingJobs>,
    /// How many findings with each digest get no further job.
    pub given_up: HashMap<u64, usize>,
}

/// The answer to a [`ListRequest`].
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Listed {
    pub jobs: Vec<JobSpec>,
    /// The findings that none of those jobs has.
    pub left: Vec<Fault>,
}

/// The goal's findings on the tip, in short.
#[derive(Clone, Debug, Default)]
pub(crate) struct Tally {
    pub by_rule: BTreeMap<String, usize>,
    /// The [`Fault::digest`] of each finding.
    pub digests: HashSet<u64>,
}

impl Tally {
    /// Counts the command's findings on the tip. Gives `None` if the command has not been read there.
    pub(crate) fn of(known: &KnownFailures, command: &str) -> Option<Self> {
        let mut tally = Self::default();
        for fault in known.steady_faults(command)?.iter() {
            *tally.by_rule.entry(fault.rule()).or_default() += 1;
            tally.digests.insert(fault.digest());
        }
        Some(tally)
    }
}

/// The queue's commands from the next round on, and what is known of them.
#[derive(Message)]
#[rtype(result = "()")]
pub(crate) struct Reconfigure(pub QueueConfig, pub CanaryRecord);

/// Asks the lander to give this job's candidate back unlanded, or all candidates if no job is named. A candidate that
/// the branch is about to take lands all the same.
#[derive(Message)]
#[rtype(result = "()")]
pub(crate) struct Withdraw(pub Option<JobId>);

/// What the lander tells its batch. Each candidate gets exactly one `Ended`.
#[derive(Debug, Message)]
#[rtype(result = "()")]
pub(crate) enum LanderUpdate {
    /// The branch is about to take these commits. It moves only once this is stored.
    Intent(Vec<(CandidateId, String)>, oneshot::Sender<Result<()>>),
    /// This command is now running on the work of these jobs.
    Checking(Vec<JobId>, String),
    /// What is known of whether the checks read this job's work.
    Canary(JobId, CanaryResult),
    /// The job's work is about to land, and its checks have not shown all that they should have.
    Doubt(JobId, Claim),
    /// The names of all that the queue's checks fail on the tip.
    KnownFailures(Vec<String>),
    /// What the goal's command reports on the tip.
    Findings(Tally),
    /// The tip's score without this job's work and with it.
    Score(JobId, Score),
    /// The score of the tip that an operation has made, unless it could not be measured.
    ScoreOfTheTip(Option<f64>),
    /// The names of the tests and findings that have come and gone on the same files.
    Flaky(BTreeSet<String>),
    /// The tip itself fails its checks, as this message says. Every candidate is given back.
    RedBase(String),
    /// A delivery has put a file back to how it was before some job changed it.
    WorkUndone,
    Ended(CandidateId, LandingResult),
    /// git itself failed, as this message says. Every candidate is given back.
    Broken(String),
    /// The disk is full, as this message says. Every candidate is given back.
    DiskFull(String),
}

/// How a candidate has left the lander.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum LandingResult {
    /// The work has landed as this commit.
    Landed(String),
    /// The change conflicts in these files.
    Conflict(Vec<PathBuf>),
    ChecksFailed(Vec<Check>),
    /// git cannot make such a commit, for this reason.
    Refused(String),
    /// Other work has removed the findings that this work was for.
    NotNeeded,
    /// The work, which was only to be measured, would have landed.
    Measured,
    /// The goal's findings have been listed.
    Listed(Box<Listed>),
    /// The candidate is given back unlanded, with no verdict on it.
    Withdrawn,
}
