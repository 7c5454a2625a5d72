//! Gathers the evidence on an attempt's work: its writes, its contract's clauses, its commands and its size.

use std::sync::Arc;

use super::{
    Outcome,
    context::{AttemptContext, RunTraces},
    evidence::Evidence,
    landing_limits, named_files,
    saving::anchored_report,
    second_look::{ChangeAsText, Examiner},
};
use crate::{
    acceptance::{Work, audit_writes, check_work, has_call_as_text, says_it_failed},
    adapters::{blocking, git, pi::holds_a_tool_call},
    confinement::own_home,
    judge::Edit,
    model::{Check, Error, Result},
    tree::{Changes, JobTree, TreeSpec},
};

/// Adds to the evidence what the verdict needs. It stops as soon as nothing more is needed, since a contract's commands
/// may take minutes.
pub(super) async fn gather(
    context: &AttemptContext,
    evidence: &mut Evidence,
    traces: &RunTraces,
    changes: Result<Changes>,
) -> Result<()> {
    let spec = Arc::clone(&context.spec);
    let contract = Arc::clone(&traces.contract);
    let boundary = traces.boundary.clone();
    let changed = changes
        .as_ref()
        .map(|changes| changes.files.clone())
        .map_err(Error::clone);
    evidence.add_audit(blocking(move || Ok(audit_writes(changed?, &contract, &boundary, &spec.cwd))).await)?;
    if !evidence.needs_contract() {
        return Ok(());
    }
    let spec = &context.spec;
    let changes = Arc::new(changes?);
    if changes.files.is_empty() && spec.contract.checks_files() && !spec.judging.may_change_nothing {
        evidence.findings.has_done_nothing = !has_unseen_work(context, traces).await;
    }
    evidence.findings.has_given_up =
        changes.files.is_empty() && spec.rests_on_its_word() && says_it_failed(&evidence.outcome.final_text);
    if evidence.outcome.report.is_none() && has_call_as_text(&evidence.outcome.final_text) {
        let session = context.folder.session();
        evidence.findings.wrote_a_call_as_text = !blocking(move || holds_a_tool_call(&session)).await;
    }
    if let Some(row_expander) = spec.row_expander().cloned() {
        let data = evidence.outcome.report.as_ref().and_then(|report| report.data.clone());
        let rows = blocking(move || row_expander.jobs(data.as_ref())).await;
        let detail = match &rows {
            Ok(rows) => format!("it found {} rows", rows.len()),
            Err(fault) => fault.clone(),
        };
        evidence.add_checks(vec![Check::new("matrix", rows.is_ok(), detail)]);
        evidence.outcome.rows = rows.ok();
    }
    let change = ChangeAsText::of(context, &changes).await?;
    evidence.outcome.has_changed_its_environment = has_changed_its_environment(context, &changes).await?;
    evidence.add_checks(read_clauses(context, traces, &evidence.outcome).await?);
    if let Some(tree) = context.tree.get() {
        let command_results = Examiner::examine(context, tree, &changes, &change).await?;
        let folders = [
            &tree.view().folder,
            &context.workplace().scratch.temp,
            &context.folder.0,
        ];
        let mut particulars = spec.particulars();
        particulars.extend(folders.map(|folder| folder.to_string_lossy().into_owned()));
        let is_shared = |edit: &Edit| changes.shared.contains(&tree.view().folder.join(&edit.path));
        evidence.add_command_results(command_results, change, &particulars, is_shared);
    }
    add_saved_work(context, evidence, changes).await
}

/// Whether the job has left something beside its work that its commands could depend on. Only a job's own commands run
/// in its tree, so with none of those the answer is no.
pub(super) async fn has_changed_its_environment(context: &AttemptContext, changes: &Changes) -> Result<bool> {
    if context.spec.contract.commands.is_empty() {
        return Ok(false);
    }
    let workspace = context.tree.get().and_then(JobTree::workspace).cloned();
    let (Some(workspace), Some(saved)) = (workspace, changes.saved.clone()) else {
        return Ok(false);
    };
    let caches = context.workplace().scratch.caches.as_deref();
    let own_home = caches.map(own_home).unwrap_or_default();
    git::call(move || workspace.has_changed_its_environment(&saved, &own_home)).await
}

/// Adds the commit that is to land, and how it keeps to the limits on landing.
pub(super) async fn add_saved_work(
    context: &AttemptContext,
    evidence: &mut Evidence,
    changes: Arc<Changes>,
) -> Result<()> {
    let own_changes = changes.files.difference(&changes.shared);
    let off_limits = Vec::from_iter(context.workplace().off_limits.check(own_changes, &context.spec.cwd));
    let workspace = context.tree.get().and_then(JobTree::workspace).cloned();
    let (Some(saved), Some(workspace)) = (changes.saved.clone(), workspace) else {
        evidence.add_work(None, off_limits);
        return Ok(());
    };
    let secrets = context.executor.env.secrets.clone();
    evidence.outcome.base = Some(saved.base.clone());
    evidence.outcome.lines = saved.lines;
    let commit = (!saved.files.is_empty()).then(|| saved.commit.clone());
    let spec = Arc::clone(&context.spec);
    let hold_to_limits = move || match (&spec.landing.limits, spec.tree.as_ref().and_then(TreeSpec::own)) {
        (Some(config), Some(own)) => landing_limits::limits(config, &own.place.project, &workspace, &saved, &secrets),
        _ => Ok(Default::default()),
    };
    let (limits, warnings) = git::call(hold_to_limits).await?;
    evidence.outcome.warnings.extend(warnings.into_iter().map(Into::into));
    evidence.add_work(commit, [off_limits, limits].concat());
    Ok(())
}

/// Whether a file that the contract names has changed where the job's tree does not look.
pub(super) async fn has_unseen_work(context: &AttemptContext, traces: &RunTraces) -> bool {
    let contract = Arc::clone(&traces.contract);
    let cwd = context.spec.cwd.clone();
    let folder = context.folder.clone();
    let view = context.workplace().view.clone();
    let is_unseen = move |path: &std::path::Path| !view.is_apart() || !path.starts_with(&view.folder);
    blocking(move || named_files::have_changed(&contract, &cwd, &folder, is_unseen)).await
}

/// Checks the contract's clauses on files, on the report and on the model's last words. It runs no command.
pub(super) async fn read_clauses(
    context: &AttemptContext,
    traces: &RunTraces,
    outcome: &Outcome,
) -> Result<Vec<Check>> {
    let contract = Arc::clone(&traces.contract);
    let cwd = context.spec.cwd.clone();
    let notes = context.folder.notes();
    let report = anchored_report(context, outcome);
    let final_text = outcome.final_text.clone();
    blocking(move || {
        check_work(
            &contract,
            &Work {
                cwd: &cwd,
                notes: &notes,
                final_text: &final_text,
                report: report.as_ref(),
            },
        )
    })
    .await
}
