//! What the store keeps of a job and its tries. Its public status is derived from this.

mod derived;
mod try_record;

use jiff::Timestamp;
use serde::{Deserialize, Deserializer, Serialize};
pub use try_record::{Next, Try, TryRank};

use super::{
    BestOf, BestOfProgress, Cause, Claim, Failure, FailureKind, JobId, JobPhase, JobSpec, Landing, Question,
    Transition, TryPhase, Usage, WaitingFor, Warning, Work, job::is_default,
};

/// The stored state of one job, or of one of the several tries of a job with `bestOf`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct JobRecord {
    pub id: JobId,
    pub name: String,
    phase: JobPhase,
    /// The job's tries, oldest first. The list is never empty.
    #[serde(deserialize_with = "without_spare_room")]
    tries: Vec<Try>,
    /// How many attempts were started. Like `usage` and `turns`, it adds up all of `tries`.
    pub attempts: u32,
    pub usage: Usage,
    pub turns: u32,
    pub started_at: Option<Timestamp>,
    /// The commit that it last landed as.
    pub commit: Option<String>,
    /// The start of its summary. The whole is in its [`JobResult`](super::JobResult).
    pub summary: Option<String>,
    pub warnings: Vec<Warning>,
    /// Reasons to read its change before the others.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub concerns: Vec<String>,
    /// Whether the job goes before other jobs that are ready.
    pub first: bool,
    /// Whether it was told to use its own judgement, which happens once.
    pub told_to_proceed: bool,
    /// Whether it has been parked for reporting `blocked`, which happens once.
    pub was_parked: bool,
    /// Whether the job may succeed without changing a file: its work has landed before, or a repair may have done it.
    pub may_pass_unchanged: bool,
    /// The last failure that went to the manager. The same one never goes twice.
    pub last_incident: Option<String>,
    /// The further attempts that the manager has spent on it.
    pub recoveries: u32,
    /// The repair jobs that run before this job runs again.
    pub awaits: Vec<JobId>,
    /// Why the work that last passed rests on the model's word, if it does.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub claim: Option<Claim>,
    /// The question that it was parked with, until someone answers.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unanswered: Option<String>,
    /// All that the user has told the job, oldest first. The list is empty in the record of one of several tries.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub instructions: Vec<super::Instruction>,
    /// How many of the job's instructions a model has worked with, in an attempt of this record.
    #[serde(default, skip_serializing_if = "is_default")]
    pub instructions_heard: usize,
    /// The commits that the job landed on the same branch in the batches that this one reruns, oldest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub inherited_commits: Vec<String>,
    /// Whether the user has rejected work that was held for them, and that so never reached the branch.
    #[serde(default, skip_serializing_if = "is_default")]
    pub has_rejected_held_work: bool,
    /// The user's reason for rejecting the job's work, while that rejection stands.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rejected_because: Option<String>,
    /// Whether the job was dropped because other work had removed its findings.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_not_needed: bool,
    /// The latest measurement of its work.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub score: Option<super::Score>,
    /// How many tries the job gets. With more than one, the records that follow this one are its tries.
    #[serde(default, skip_serializing_if = "is_default")]
    pub best_of: BestOf,
    /// How many attempts were made by the tries that have records of their own.
    #[serde(default, skip_serializing_if = "is_default")]
    pub attempts_of_tries: u32,
    /// The try, among those with records of their own, whose result the job shows.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub shown_try: Option<JobId>,
    /// Whether `shown_try` has passed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub has_won: bool,
    /// The jobs that are to be added when this one succeeds, without their prompts.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub found: Option<Vec<JobSpec>>,
    /// Whether a success of this job has added jobs to the batch.
    #[serde(default, skip_serializing_if = "is_default")]
    pub has_added_rows: bool,
    /// The commits that the job landed as before `commit`, oldest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub earlier_commits: Vec<String>,
    /// The commits that `reject` has taken off the branch. The list is emptied when the job runs again.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub rejected: Vec<String>,
    /// Whether the job's work is meant for the user's checkout, as in a plain batch. It need not have arrived there.
    /// The job's branch and its commits are then in the batch's own repository, and are not shown.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_delivered: bool,
    /// How many milliseconds the job's attempts took, including those of its tries.
    #[serde(default, skip_serializing_if = "is_default")]
    pub worked_ms: u64,
}

/// Reads the tries into a list with no spare capacity. A `Vec` that is read the usual way has room for four, and a try
/// is most of a record's size.
fn without_spare_room<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<Try>, D::Error> {
    Box::<[Try]>::deserialize(from).map(Vec::from)
}

impl JobRecord {
    /// The most bytes of a summary that a record keeps. That is enough for a commit's message, a review and a table,
    /// and small enough to hold for every job.
    pub const LONGEST_SUMMARY: usize = 2000;

    pub fn new(job: &JobSpec, model: String) -> Self {
        let phase = if job.id.is_a_try() {
            TryPhase::Dormant
        } else {
            TryPhase::Queued
        };
        let first_try = Try::new(phase, model, job.cwd.clone(), Next::new(Cause::First, ""));
        Self {
            id: job.id.clone(),
            name: job.name.clone(),
            phase: JobPhase::Trying,
            tries: vec![first_try],
            attempts: 0,
            usage: Usage::default(),
            turns: 0,
            started_at: None,
            commit: None,
            summary: None,
            warnings: Vec::new(),
            first: job.repairs.is_some(),
            told_to_proceed: false,
            was_parked: false,
            may_pass_unchanged: false,
            last_incident: None,
            recoveries: 0,
            awaits: Vec::new(),
            claim: None,
            unanswered: None,
            instructions: Vec::new(),
            instructions_heard: 0,
            inherited_commits: Vec::new(),
            has_rejected_held_work: false,
            rejected_because: None,
            is_not_needed: false,
            score: None,
            concerns: Vec::new(),
            best_of: job.best_of,
            attempts_of_tries: 0,
            shown_try: None,
            has_won: false,
            found: None,
            has_added_rows: false,
            earlier_commits: Vec::new(),
            rejected: Vec::new(),
            is_delivered: false,
            worked_ms: 0,
        }
    }

    /// Moves the job or its latest try into a new phase. Only the batch's `transition` may call this, since it also
    /// keeps the counts and the schedule.
    pub fn enter(&mut self, transition: Transition) {
        match transition {
            Transition::Try(phase) => {
                self.phase = JobPhase::Trying;
                self.latest_mut().phase = phase;
            }
            Transition::Job(phase) => {
                self.phase = phase;
                self.latest_mut().phase = TryPhase::Closed;
            }
        }
    }

    /// Begins a new try, one escalation level higher. It takes over the old try's phase, and the caller moves it on
    /// from there.
    ///
    /// With `keeps_the_tree`, as in a batch that works in place, the new try finds the files as they were left. So what
    /// is known of their checks and tests is kept.
    pub fn begin_try(&mut self, model: String, next: Next, keeps_the_tree: bool) {
        let attempts_before = self.attempts;
        let old = self.latest_mut();
        let mut new = Try::new(
            std::mem::replace(&mut old.phase, TryPhase::Closed),
            model,
            old.cwd.clone(),
            next,
        );
        new.escalation_level = old.escalation_level + 1;
        new.attempts_before = attempts_before;
        new.rejections_before = old.rejections_before;
        if keeps_the_tree {
            new.has_failed_a_check = old.has_failed_a_check;
            new.tests_before_fixes = old.tests_before_fixes.clone();
        }
        self.tries.push(new);
        self.was_parked = false;
    }

    /// Begins a try on the same model that has none of the rejected work, and none of its pi session.
    pub fn begin_try_after_rejection(&mut self, next: Next) {
        self.begin_try(self.latest().model.clone(), next, false);
        let new = self.latest_mut();
        new.escalation_level -= 1;
        new.rejections_before += 1;
        self.rejected.clear();
        self.has_rejected_held_work = false;
        self.rejected_because = None;
    }

    /// Whether the user has rejected the job's work, landed or held, and has not run the job again since.
    pub fn is_rejected(&self) -> bool {
        self.has_rejected_held_work || !self.rejected.is_empty()
    }

    /// The try, among the job's several, whose branch and pi session the job goes on with when it makes attempts
    /// itself.
    pub fn try_to_go_on_from(&self) -> Option<&JobId> {
        if self.tries.len() == 1 {
            self.shown_try.as_ref()
        } else {
            None
        }
    }

    /// Every commit that `reject` would take off the branch, oldest first.
    pub fn commits_to_reject(&self) -> Vec<String> {
        self.inherited_commits.iter().chain(self.commits()).cloned().collect()
    }

    /// Takes the result of one of the job's several tries as the job's own.
    pub fn take_over_from(&mut self, shown: &Self) {
        self.shown_try = Some(shown.id.clone());
        self.has_won = shown.failure().is_none();
        self.commit = shown.commit.clone();
        self.summary = shown.summary.clone();
        self.warnings = shown.warnings.clone();
        self.claim = shown.claim.clone();
        self.found = shown.found.clone();
        self.may_pass_unchanged = shown.may_pass_unchanged;
        self.score.clone_from(&shown.score);
        self.concerns.clone_from(&shown.concerns);
        self.is_delivered = shown.is_delivered;
        self.instructions_heard = shown.instructions_heard;

        let source = shown.latest().clone();
        let target = self.latest_mut();
        target.model = source.model;
        target.cwd = source.cwd;
        target.host = source.host;
        target.branch = source.branch;
        target.evidence = source.evidence;
        target.failed_checks = source.failed_checks;
        target.has_changed_files = source.has_changed_files;
        target.rank = source.rank;
    }

    /// The job's tries, oldest first.
    pub fn tries(&self) -> &[Try] {
        &self.tries
    }

    /// The commits of this job that are on the branch, oldest first.
    pub fn commits(&self) -> impl Iterator<Item = &String> {
        self.earlier_commits.iter().chain(&self.commit)
    }

    /// The progress of the job's several tries, while those are under way.
    pub fn best_of_progress(&self) -> Option<&BestOfProgress> {
        if let TryPhase::RunningTries(progress) = self.try_phase() {
            Some(progress)
        } else {
            None
        }
    }

    /// How many of these records can have an attempt under way at once. A job with several tries is not counted, since
    /// its tries are.
    pub fn most_at_once(jobs: &[Self]) -> usize {
        jobs.iter().filter(|job| job.best_of.tries() == 0).count()
    }

    pub fn phase(&self) -> &JobPhase {
        &self.phase
    }

    pub fn try_phase(&self) -> &TryPhase {
        &self.latest().phase
    }

    /// The number of the latest try among all of the job's tries, counting from 1.
    pub fn try_number(&self) -> u32 {
        if let Some(number) = self.id.try_number() {
            return number as u32;
        }

        let separate_tries = self.best_of.tries();
        // The job's first own entry only stood for its separate tries, so a later try does not count it.
        let placeholders = usize::from(separate_tries > 0 && self.tries.len() > 1);
        (separate_tries + self.tries.len() - placeholders) as u32
    }

    /// The latest try.
    pub fn latest(&self) -> &Try {
        self.tries.last().expect("a job has a try")
    }

    pub fn latest_mut(&mut self) -> &mut Try {
        self.tries.last_mut().expect("a job has a try")
    }

    pub fn has_ended(&self) -> bool {
        self.phase != JobPhase::Trying
    }

    pub fn is_under_review(&self) -> bool {
        matches!(self.phase, JobPhase::UnderReview(..))
    }

    /// The attempt that is under way, here or on another host.
    pub fn work(&self) -> Option<&Work> {
        match self.try_phase() {
            TryPhase::Working(work) | TryPhase::LeftOnHost(work) => Some(work),
            _ => None,
        }
    }

    /// The work that has passed and waits to land, or is landing.
    pub fn landing(&self) -> Option<&Landing> {
        match self.try_phase() {
            TryPhase::Passed(landing) | TryPhase::Landing { landing, .. } => Some(landing),
            _ => None,
        }
    }

    pub fn failure(&self) -> Option<&Failure> {
        match &self.phase {
            JobPhase::UnderReview(failure, _) | JobPhase::Failed(failure) => Some(failure),
            _ => None,
        }
    }

    pub fn failure_kind(&self) -> FailureKind {
        match self.phase {
            JobPhase::Cancelled(_) => FailureKind::Aborted,
            _ => self.failure().map_or(FailureKind::None, |failure| failure.kind),
        }
    }

    /// What the job needs from a person, if anything.
    pub fn waiting(&self) -> Option<(WaitingFor, &Question)> {
        match self.try_phase() {
            TryPhase::Asking(question) | TryPhase::Parked(Some(question)) => Some((WaitingFor::Question, question)),
            TryPhase::RunningTries(progress) => progress.waiting.as_ref().map(|(what, question)| (*what, question)),
            _ => self.work()?.waiting.as_ref().map(|(what, question)| (*what, question)),
        }
    }
}
