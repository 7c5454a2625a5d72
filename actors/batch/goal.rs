//! Sets a new batch on its goal, and shows the jobs that a goal would begin with.

use tokio_util::sync::CancellationToken;

use super::admit::Admission;
use crate::{
    adapters::{git, store::Store},
    confinement::MachineSurvey,
    findings::KnownFailures,
    landing::{self, Tally},
    model::{BatchId, BatchRecord, BatchSetup, ErrorCode, FindingCount, Operation, OperationKind, Result},
    plan::{ExpandedPlan, FindingJobs, Plan},
};

/// The newest batch that had the same goal on the same branch. Blocks.
pub(super) fn earlier_batch_of_the_goal(store: &Store, setup: &BatchSetup) -> Result<Option<BatchId>> {
    let (Some(goal), Some(queue)) = (&setup.findings, &setup.queue) else {
        return Ok(None);
    };
    let batches = store.batches()?.into_iter().map(|batch| batch.status);
    let on_the_branch = batches.filter(|batch| batch.branch.as_ref() == Some(&queue.branch));
    let Some(newest) = on_the_branch.max_by_key(|batch| batch.started_at) else {
        return Ok(None);
    };
    let earlier_goal = store.setup(&newest.batch_id)?.findings;
    let is_the_same_goal = earlier_goal.is_some_and(|earlier| earlier.command == goal.command);
    Ok(is_the_same_goal.then_some(newest.batch_id))
}

/// Gives a new batch its count and its first operations, if it has a goal. Blocks.
pub(super) fn begin_goal(
    batch: &mut BatchRecord,
    setup: &BatchSetup,
    known: &KnownFailures,
    store: &Store,
) -> Result<()> {
    let Some(goal) = &setup.findings else { return Ok(()) };
    let tally = Tally::of(known, &goal.command);
    let tally = tally.ok_or_else(|| ErrorCode::Preflight.because("the goal's command could not be read"))?;
    let mut count = FindingCount::starting_at(&tally.by_rule);
    if let Some(parent) = &batch.status.parent_batch_id
        && let Some(earlier) = store.batch(parent)?.status.findings
    {
        count = earlier;
        count.update(&tally.by_rule);
        count.left.clear();
    }
    if goal.autofix.is_some() && count.after > 0 {
        batch.operations.push(Operation::new(OperationKind::Autofix));
    }
    batch.status.findings = Some(count);
    batch.rounds.needs_listing = true;
    Ok(())
}

impl Admission {
    /// Expands the plan. For a goal, that runs its command to list the first round's jobs. No model is called.
    pub(crate) async fn preview(mut self, plan: Plan, stop: &CancellationToken) -> Result<ExpandedPlan> {
        self.may_admit()?;
        let settings = self.settings.clone();
        let mut expanded = git::call(move || plan.expand(&settings)).await?;
        let Some(maker) = FindingJobs::of(&expanded.setup, &self.settings.project) else {
            return Ok(expanded);
        };
        let setup = expanded.setup.clone();
        let variables = expanded.worker_variables.clone();
        let claiming = git::call(move || {
            let survey = MachineSurvey::of_batch(&self.settings, &setup)?;
            self.check_sandbox(&setup, &survey, [self.settings.project.clone()].into())?;
            self.settings = survey.confining_git(&self.settings);
            self.claim(&"dry-run".into(), &setup, &variables, &survey)
        });
        if let Some(branch) = claiming.await? {
            expanded.jobs = landing::preview(&branch.suite, maker, stop).await?;
        }
        Ok(expanded)
    }
}
