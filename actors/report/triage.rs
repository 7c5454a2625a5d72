//! Sorts a batch's jobs by what a person should do about them, and words the commands that do it.

use serde::Serialize;

use crate::model::{
    BatchState, BatchStatus, FailureCause, FailureKind, JobState, JobStatus, PauseReason, Proof, WaitingFor,
    group_by_cause,
};

/// A batch as the things that it asks of a person, the most urgent first.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Triage<'a> {
    /// The jobs that wait for an answer or for `accept`, and those that are quarantined.
    pub waiting: Vec<&'a JobStatus>,
    /// The jobs that have failed, by cause. The commonest cause is first.
    pub failures: Vec<FailureGroup<'a>>,
    /// The successes that there is a reason to read, those with the most reasons first.
    pub to_read: Vec<&'a JobStatus>,
    /// The steps that move the batch as a whole on, once the jobs above have been seen to.
    pub steps: Vec<NextStep>,
}

/// Jobs that have failed in the same way.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct FailureGroup<'a> {
    /// The jobs, in plan order. There is at least one.
    pub jobs: Vec<&'a JobStatus>,
    /// What to change before they run again.
    pub advice: &'static str,
}

/// Something that a person can do next.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct NextStep {
    /// What the step is for, such as `Go on`.
    pub label: String,
    /// The commands to run in order, each without the program's name and without `--batch`. A word in capitals stands
    /// for something that the person supplies.
    pub commands: Vec<String>,
}

impl NextStep {
    fn new(label: impl Into<String>, commands: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self {
            label: label.into(),
            commands: commands.into_iter().map(Into::into).collect(),
        }
    }

    /// The steps that give a waiting job what it needs. A batch that is not running needs a `resume` afterwards.
    pub fn for_waiting_job(job: &JobStatus) -> Vec<Self> {
        let id = &job.id;
        if !matches!(job.waiting_for, Some(WaitingFor::Question | WaitingFor::Dialog)) {
            Vec::new()
        } else if !job.is_held() {
            vec![Self::new("Answer", [format!("answer {id} TEXT")])]
        } else {
            vec![
                Self::new("See the diff", [format!("show {id}")]),
                Self::new("Take it", [format!("accept {id}")]),
                Self::new("Send it back", [format!("answer {id} TEXT")]),
                Self::new("Drop it", [format!("reject {id}")]),
            ]
        }
    }
}

impl<'a> Triage<'a> {
    /// Sorts the jobs of a status.
    pub fn of(batch: &'a BatchStatus) -> Self {
        let is_waiting = |job: &&JobStatus| job.question.is_some() || job.status == JobState::Quarantined;
        let failed = batch.jobs.iter().filter(|job| job.status == JobState::Error);
        let mut failures = Vec::new();
        for jobs in group_by_cause(failed, |job| FailureCause::of(job)) {
            let advice = advice_for(jobs[0], batch);
            failures.push(FailureGroup { jobs, advice });
        }
        let mut to_read = in_reading_order(batch);
        to_read.retain(|job| !job.reasons_to_read().is_empty());
        Self {
            waiting: batch.jobs.iter().filter(is_waiting).collect(),
            failures,
            to_read,
            steps: steps_for(batch),
        }
    }
}

/// The successes: those with the most concerns first, then those with warnings, then those that are only claimed.
pub(crate) fn in_reading_order(batch: &BatchStatus) -> Vec<&JobStatus> {
    let mut successes: Vec<_> = batch
        .jobs
        .iter()
        .filter(|job| job.status == JobState::Success)
        .collect();
    successes.sort_by_key(|job| {
        std::cmp::Reverse((
            job.concerns.len(),
            job.warnings.len(),
            job.proof == Some(Proof::Claimed),
        ))
    });
    successes
}

/// What to change before a job that has failed in this way runs again.
fn advice_for(job: &JobStatus, batch: &BatchStatus) -> &'static str {
    match job.failure_kind {
        FailureKind::AcceptanceFailed if batch.findings.is_some() => {
            "Say more with `revise`, or run the same `fix` again with --prompt or --escalate."
        }
        FailureKind::AcceptanceFailed => {
            "If the check is wrong, mend it with `queue amend`. Otherwise say more with `revise`, or use --escalate."
        }
        FailureKind::DependencyFailed => "These run again with the job that they follow.",
        FailureKind::LimitExceeded => "Raise that limit with `resume --set`, or make the job smaller.",
        FailureKind::ProviderPermanent => {
            "Mend the key, the model's name or the prompt's size. `doctor` checks the first two."
        }
        FailureKind::ProviderTransient | FailureKind::ProviderStalled => "The provider may be back by now.",
        FailureKind::LaunchError => "`doctor` says whether pi can start here.",
        FailureKind::Conflict => "Jobs that change the same files need `after`, or `allowedWritePaths` that overlap.",
        FailureKind::WorkerStalled => "If its commands only need longer, raise that limit with `resume --set`.",
        _ if job.retryable => "The same job may well get further next time.",
        _ => "Read its last words with `show`, and say what it lacks with `revise`.",
    }
}

/// The steps for the batch as a whole: looking at a failure, retrying, going on and undoing.
fn steps_for(batch: &BatchStatus) -> Vec<NextStep> {
    let mut steps = Vec::new();
    let failed: Vec<_> = batch.jobs.iter().filter(|job| job.status == JobState::Error).collect();
    let is_running = matches!(batch.status, BatchState::Running | BatchState::Waiting);
    let then_resume = |command: String| {
        if is_running {
            vec![command]
        } else {
            vec![command, "resume".to_owned()]
        }
    };

    if let Some(job) = failed.iter().find(|job| job.attempts > 0) {
        steps.push(NextStep::new("See a failure", [format!("show {}", job.id)]));
    }
    if let Some(job) = batch.jobs.iter().find(|job| job.can_be_applied) {
        let label = "A failed job's change is not in your checkout. See it";
        steps.push(NextStep::new(label, [format!("diff {}", job.id)]));
        steps.push(NextStep::new("Take it", [format!("apply {}", job.id)]));
    }
    if batch.stored_controls.is_empty() {
        let mut retryable_kinds = Vec::new();
        for job in failed.iter().filter(|job| job.retryable) {
            let option = format!(" --kind {}", job.failure_kind);
            if !retryable_kinds.contains(&option) {
                retryable_kinds.push(option);
            }
        }
        if !retryable_kinds.is_empty() {
            let retry = format!("queue retry{}", retryable_kinds.concat());
            steps.push(NextStep::new("Try again what may pass as it is", then_resume(retry)));
        }
        if failed
            .iter()
            .any(|job| !job.retryable && job.failure_kind != FailureKind::DependencyFailed)
        {
            steps.push(NextStep::new(
                "Once you have changed something",
                then_resume("queue retry".into()),
            ));
        } else if batch.status.has_ended()
            // A goal drops the jobs that it no longer needs.
            && batch.findings.is_none()
            && batch
                .jobs
                .iter()
                .any(|job| job.status == JobState::Aborted && !job.rejected)
        {
            steps.push(NextStep::new(
                "Run the cancelled jobs",
                then_resume("queue retry".into()),
            ));
        }
    }
    steps.extend(step_onward(batch));
    if !batch.removed_work.is_empty() {
        steps.push(NextStep::new("Put back what jobs removed", ["undo"]));
    }
    steps
}

/// The step that lets a halted batch go on, or that publishes a finished one.
fn step_onward(batch: &BatchStatus) -> Option<NextStep> {
    let go_on = |commands: &[&str]| Some(NextStep::new("Go on", commands.iter().copied()));
    match batch.status {
        BatchState::Running | BatchState::Waiting => None,
        state if state.has_ended() && !batch.stored_controls.is_empty() => go_on(&["resume"]),
        state if state.has_ended() => {
            let has_fewer_findings = batch.findings.as_ref().is_some_and(|count| count.after < count.before);
            let has_landed = has_fewer_findings || batch.jobs.iter().any(|job| job.commit.is_some());
            has_landed.then(|| NextStep::new("Open the pull request", ["publish"]))
        }
        // `serve` goes on by itself, and a `resume` would spend past its budget.
        _ if batch.reason == Some(PauseReason::DailyBudget) => None,
        _ if batch.reason == Some(PauseReason::User) => go_on(&["queue start", "resume"]),
        _ if batch.counts.contains_key(&JobState::Quarantined) => {
            // With no names, the retry would also take the jobs that have failed or were cancelled.
            let mut retry = "queue retry".to_owned();
            if batch.counts.contains_key(&JobState::Error) || batch.counts.contains_key(&JobState::Aborted) {
                for job in batch.jobs.iter().filter(|job| job.status == JobState::Quarantined) {
                    retry += &format!(" {}", job.id);
                }
            }
            go_on(&[&retry, "resume"])
        }
        _ if batch.reason == Some(PauseReason::BlindChecks) => go_on(&["queue amend FILE", "resume"]),
        _ => {
            let raised: String = batch
                .suggested_budget
                .iter()
                .map(|setting| format!(" --set {setting}"))
                .collect();
            go_on(&[&format!("resume{raised}")])
        }
    }
}
