//! Comes to an attempt's outcome once pi has left it: saves the work, has the evidence gathered, and has it weighed.

use std::{ops::ControlFlow, rc::Rc, sync::Arc};

use super::{
    Conclusion, Outcome,
    context::{AttemptContext, RunTraces},
    evidence::Evidence,
    gathering::{gather, read_clauses},
    review,
    run::End,
    saving::{keep_build_caches, save},
    second_look::{ChangeAsText, Examiner},
};
use crate::{
    acceptance::ReportFile,
    adapters::{blocking, pi::Turn},
    model::{Check, Claim, Verdict},
};

/// Saves the work of a run that has ended, and judges it. A reviewer's reply is read instead.
pub(super) async fn judge(
    context: Rc<AttemptContext>,
    mut traces: RunTraces,
    end: End,
    last_turn: Option<Turn>,
    mut outcome: Outcome,
) -> Outcome {
    context.sweep().await;
    for refusal in context.workplace().confinement.take_refused_destinations() {
        traces.note_refusal(Some(refusal));
    }
    let refusals = traces.refusals.drain(..);
    outcome
        .warnings
        .extend(refusals.map(|refusal| refusal.to_string().into()));
    let folder = context.folder.clone();
    let mask = context.executor.env.secrets.mask().clone();
    let mask_for_files = mask.clone();
    let report = blocking(move || {
        match folder
            .mend()
            .and_then(|()| folder.mask_what_the_job_wrote(&mask_for_files))
        {
            Ok(()) => ReportFile::read(&folder.report()),
            Err(error) => ReportFile::Malformed(error.message),
        }
    })
    .await;
    outcome.report = report.valid().cloned();
    // However the run ended, its work is saved.
    let changes = save(&context, &traces, &mut outcome).await;
    if context.spec.review().is_some() {
        outcome.report = None;
        return review::conclude(end, last_turn, outcome).masked(&mask);
    }
    // What it changed is remembered even if there is no verdict now.
    outcome.changed = changes
        .iter()
        .flat_map(|changes| &changes.files)
        .take(MOST_REMEMBERED)
        .cloned()
        .collect();
    let mut outcome = match Evidence::of(end, last_turn, report, outcome) {
        ControlFlow::Break(outcome) => outcome,
        ControlFlow::Continue(mut evidence) => {
            let gathered = gather(&context, &mut evidence, &traces, changes).await;
            let spec = Arc::clone(&context.spec);
            blocking(move || evidence.conclude(&spec, gathered).masked(&mask)).await
        }
    };
    if outcome.conclusion == Conclusion::Judged(Verdict::Success) && outcome.commit.is_none() {
        keep_build_caches(&context).await;
    }
    if let Some(tree) = context.tree.get() {
        outcome.changed = outcome
            .changed
            .into_iter()
            .map(|path| tree.recorded_path(path))
            .collect();
    }
    outcome
}

/// How many changed files an attempt with no verdict names.
const MOST_REMEMBERED: usize = 1000;

/// Gives a success if the job's contract holds before its model has run. Any fault gives `None`, and is left for the
/// real verdict to meet.
pub(super) async fn already_met(context: &AttemptContext, traces: &RunTraces) -> Option<Outcome> {
    let holds = |checks: &[Check]| checks.iter().all(|check| check.passed);
    let mut checks = read_clauses(context, traces, &Outcome::default()).await.ok()?;
    if !holds(&checks) {
        return None;
    }
    // Changes that were made by hand have yet to land.
    let changes = save(context, traces, &mut Outcome::default()).await.ok()?;
    let is_untouched = changes.saved.as_ref().is_none_or(|saved| saved.files.is_empty());
    let tree = context.tree.get()?;
    let no_change = ChangeAsText::default();
    let command_results = Examiner::examine(context, tree, &changes, &no_change).await.ok()?;
    let commands: Vec<_> = command_results.runs.into_iter().map(|run| run.check).collect();
    if !is_untouched || !holds(&commands) {
        return None;
    }
    checks.extend(commands);
    keep_build_caches(context).await;
    let conclusion = Conclusion::Judged(Verdict::Success);
    let final_text = "There was nothing to do.".into();
    let outcome = Outcome {
        conclusion,
        checks,
        final_text,
        claim: Some(Claim::Already),
        ..Outcome::default()
    };
    Some(outcome.masked(context.executor.env.secrets.mask()))
}
