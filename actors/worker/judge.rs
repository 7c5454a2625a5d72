//! Gathers the evidence once pi has left the attempt, and has it weighed.

use std::{collections::BTreeSet, ops::ControlFlow, path::PathBuf, rc::Rc, sync::Arc};

use tokio::sync::oneshot;

use super::{
    Conclusion, Headline, Outcome, Update,
    context::{AttemptContext, Footprint},
    evidence::Evidence,
    landing_limits, review,
    run::End,
    test_audit::TestAudit,
    tracer::Tracer,
    unseen_work::has_unseen_work,
    workspace,
};
use crate::{
    acceptance::{
        Audit, Blame, EditedTest, OnFailure, ReportFile, Secret, Touched, TraceIndex, Work, Writes, check_work,
        has_call_as_text, run_checks,
    },
    adapters::{
        blocking,
        git::{self, Change, Saved, Workspace},
        pi::{Turn, holds_a_tool_call},
    },
    checkout::SavedCheckout,
    model::{Act, Check, Claim, CommandResult, Error, ErrorCode, Result, Trace, Verdict, WarningKind, text::some_of},
};

pub(super) async fn judge(
    context: Rc<AttemptContext>,
    mut footprint: Footprint,
    (end, last_turn): (End, Option<Turn>),
    traces: oneshot::Receiver<Vec<Trace>>,
    mut outcome: Outcome,
) -> Outcome {
    context.sweep().await;
    footprint.open.clear();
    outcome.warnings.extend(footprint.refusals.drain(..).map(Into::into));
    let (folder, spec, host) = (context.folder.clone(), Arc::clone(&context.spec), Arc::clone(&context.host));
    let (report, secrets, mask) = blocking(move || {
        let secrets = spec.queue.as_ref().map(|queue| landing_limits::secrets(queue, &host.env)).unwrap_or_default();
        let mask = host.env.mask.and(secrets.iter().map(|secret| secret.value.clone()));
        ReportFile::mask(&folder.report(), &mask);
        let report = folder.mend().map(|()| ReportFile::read(&folder.report()));
        (report.unwrap_or_else(|error| ReportFile::Malformed(error.message)), secrets, mask)
    })
    .await;
    outcome.report = report.valid().cloned();
    // However the run ended, its work is saved.
    let saved = match footprint.workspace.clone() {
        Some(workspace) => save(&context, workspace, &footprint, &mut outcome).await.map(Some),
        None => Ok(None),
    };
    if context.spec.review.is_some() {
        return review::conclude(end, last_turn, Outcome { report: None, ..outcome }).masked(&mask);
    }
    // What it wrote is remembered even if there is no verdict now. Outside git, nothing else would.
    outcome.changed = footprint
        .written
        .iter()
        .filter(|_| footprint.git.is_none() && footprint.workspace.is_none())
        .cloned()
        .collect();
    let mut evidence = match Evidence::of(end, last_turn, report, outcome) {
        ControlFlow::Continue(evidence) => evidence,
        ControlFlow::Break(outcome) => return outcome,
    };
    let gathered = gather(&context, &mut evidence, footprint, (&saved, secrets), traces).await;
    let spec = Arc::clone(&context.spec);
    let outcome = blocking(move || evidence.conclude(&spec, gathered).masked(&mask)).await;
    if outcome.conclusion == Conclusion::Judged(Verdict::Success) && context.spec.contract.review.is_none() {
        tidy_after_success(&context, saved.ok().flatten()).await;
    }
    outcome
}

/// The outcome of a job whose contract holds before its model has run. A fault is left for the real verdict to meet.
pub(super) async fn already_met(context: &AttemptContext, footprint: &Footprint) -> Option<Outcome> {
    let holds = |checks: &Vec<Check>| checks.iter().all(|check| check.passed);
    let mut checks = read_clauses(context, &Outcome::default()).await.ok().filter(holds)?;
    let saved = match footprint.workspace.clone() {
        Some(workspace) => Some(git::call(move || workspace.save(&[]).map(|saved| (workspace, saved))).await.ok()?),
        None => None,
    };
    // Changes that were made by hand have yet to land.
    let is_untouched = saved.as_ref().is_none_or(|(_, saved)| saved.files.is_empty());
    checks
        .extend(run_commands(context, &footprint.tracer, saved.clone()).await.filter(|it| is_untouched && holds(it))?);
    tidy_after_success(context, saved).await;
    let (conclusion, final_text) = (Conclusion::Judged(Verdict::Success), "There was nothing to do.".into());
    Some(
        Outcome { conclusion, checks, final_text, claim: Some(Claim::Already), ..Outcome::default() }
            .masked(&context.host.env.mask),
    )
}

/// Nothing, in a plain batch.
type Saving = Result<Option<(Workspace, Saved)>>;

/// It stops as soon as the verdict needs nothing more, since a contract's commands may take minutes.
async fn gather(
    context: &AttemptContext,
    evidence: &mut Evidence,
    footprint: Footprint,
    (saved, secrets): (&Saving, Vec<Secret>),
    traces: oneshot::Receiver<Vec<Trace>>,
) -> Result<()> {
    let (spec, tracer, since) = (&context.spec, footprint.tracer.clone(), footprint.since(&context.spec));
    let (git, written) = (footprint.git.clone(), footprint.written.iter().chain(&spec.changed).cloned().collect());
    let mut audit = match saved {
        Ok(None) => audit(context, footprint, traces).await,
        Ok(Some((workspace, saved))) => Ok(exact_audit(context, footprint, workspace, saved).await),
        Err(error) => Err(error.clone()),
    };
    let touched = audit.as_mut().map(|audit| std::mem::take(&mut audit.touched)).unwrap_or_default();
    evidence.add_audit(audit)?;
    if !evidence.needs_contract() {
        return Ok(());
    }
    let saved = saved.clone()?;
    if touched.is_empty() && spec.contract.checks_files() && !spec.judging.may_change_nothing {
        let spec = Arc::clone(spec);
        evidence.findings.has_done_nothing =
            saved.is_some() || !git::call(move || has_unseen_work(&spec, git.as_ref(), written)).await?;
    }
    if evidence.outcome.report.is_none() && has_call_as_text(&evidence.outcome.final_text) {
        let session = context.folder.session();
        evidence.findings.wrote_a_call_as_text = !blocking(move || holds_a_tool_call(&session)).await;
    }
    if spec.contract.review.is_some() && saved.is_none() {
        evidence.outcome.touched = touched.iter().map(|file| file.path.clone()).collect();
    }
    if let Some(finder) = spec.finder.clone() {
        let data = evidence.outcome.report.as_ref().and_then(|report| report.data.clone());
        let rows = blocking(move || finder.jobs(data.as_ref())).await;
        let detail = rows.as_ref().map_or_else(String::clone, |rows| format!("it found {} rows", rows.len()));
        evidence.add_checks(vec![Check::new("matrix", rows.is_ok(), detail)]);
        evidence.outcome.rows = rows.ok();
    }
    // Before the commands, which may write to tests themselves.
    evidence.tests = edited_tests(context, saved.clone(), touched, since).await?;
    evidence.add_checks(read_clauses(context, &evidence.outcome).await?);
    let checks = run_commands(context, &tracer, saved.clone()).await.ok_or_else(Error::stopped)?;
    let id = spec.job.of_job();
    let particulars: Vec<_> = spec.judging.values.iter().map(String::as_str).chain([id.as_str()]).collect();
    let results = spec.contract.commands.iter().zip(&checks);
    evidence.outcome.commands =
        results.map(|(command, check)| CommandResult::new(command, check, &particulars)).collect();
    evidence.add_checks(checks);
    if let Some((queue, (workspace, saved))) = spec.queue.clone().zip(saved) {
        (evidence.outcome.base, evidence.outcome.lines) = (Some(saved.base.clone()), saved.lines);
        let commit = (!saved.files.is_empty()).then(|| saved.commit.clone());
        let (limits, warnings) =
            git::call(move || landing_limits::limits(&queue, (&workspace, &saved), &secrets)).await?;
        evidence.outcome.warnings.extend(warnings.into_iter().map(Into::into));
        evidence.add_work(commit, limits);
    }
    Ok(())
}

async fn edited_tests(
    context: &AttemptContext,
    saved: Option<(Workspace, Saved)>,
    touched: Vec<Touched>,
    since: i64,
) -> Result<Vec<EditedTest>> {
    let (spec, host, git) = (Arc::clone(&context.spec), Arc::clone(&context.host), context.git.clone());
    let root = spec.queue.as_ref().map(|queue| queue.worktree.clone()).or(context.workplace().checkout.clone());
    let Some(root) = root.filter(|_| spec.has_tests_to_keep() && !touched.is_empty()) else { return Ok(Vec::new()) };
    git::call(move || match (saved, &host.checkout) {
        (Some((workspace, saved)), _) => TestAudit::new(&spec, &root).in_a_queue(&workspace, &saved),
        (None, Some(checkout)) => TestAudit::new(&spec, &root).in_a_checkout((checkout, &git), &touched, since),
        (None, None) => Ok(Vec::new()),
    })
    .await
}

async fn tidy_after_success(context: &AttemptContext, saved: Option<(Workspace, Saved)>) {
    let is_local = context.spec.queue.as_ref().is_some_and(|queue| queue.tip.is_none());
    if let Some((workspace, _)) = saved.filter(|(_, saved)| is_local && saved.files.is_empty()) {
        // If this fails, the next job only starts cold.
        let _ = blocking(move || workspace.pass_on()).await;
    }
}

/// It is an error if the commit does not hold all that the job did.
async fn save(
    context: &AttemptContext,
    workspace: Workspace,
    footprint: &Footprint,
    outcome: &mut Outcome,
) -> Result<(Workspace, Saved)> {
    let (spec, report, folder) = (Arc::clone(&context.spec), outcome.report.clone(), workspace.folder.path.clone());
    let (saving, written) = (workspace.clone(), footprint.written.iter().cloned().collect());
    let saved = git::call(move || workspace::save(&saving, &spec, report.as_ref(), written)).await;
    let saved = saved.and_then(|(saved, warning)| match saved.left_out[..] {
        [] => Ok((saved, warning)),
        _ => Err(ErrorCode::Io.because(format!("{}, and no commit can hold that", some_of(&saved.left_out)))),
    });
    match saved {
        Ok((saved, warning)) => {
            outcome.warnings.extend(warning.into_iter().map(Into::into));
            Ok((workspace, saved))
        }
        Err(error) => {
            let kept = format!("some of its work is only in {}, which is kept: {error}", folder.display());
            outcome.warnings.push(WarningKind::FolderKept.saying(kept));
            Err(error)
        }
    }
}

async fn exact_audit(context: &AttemptContext, footprint: Footprint, workspace: &Workspace, saved: &Saved) -> Audit {
    let (Footprint { boundary, ran_a_shell, .. }, spec) = (footprint, Arc::clone(&context.spec));
    let tree = Ok(saved.files.iter().map(|file| (workspace.folder.path.join(file), Blame::Ours)).collect());
    // Only the worktree can land, so a file that a tool wrote elsewhere is not the job's change.
    let writes = Writes { tree, elsewhere: BTreeSet::new(), outside_git: Vec::new(), ran_a_shell };
    blocking(move || writes.audit(&spec.contract, &boundary, &spec.cwd)).await
}

/// It counts as stopped if the batch went away before it could say what the neighbours did.
async fn audit(context: &AttemptContext, footprint: Footprint, traces: oneshot::Receiver<Vec<Trace>>) -> Result<Audit> {
    let Footprint { boundary, git, baseline, mut written, ran_a_shell, .. } = footprint;
    let spec = Arc::clone(&context.spec);
    written.extend(spec.changed.iter().cloned());
    let depends_on_it = spec.contract.limits_writes() || spec.contract.require_changes == Some(true);
    let (is_in_git, checkout) =
        (git.is_some(), context.host.checkout.clone().zip(context.workplace().checkout.clone()));
    let tree = match git.clone().zip(baseline) {
        Some((git, Ok(before))) => {
            git::call(move || git.changes_since(&before).map(|changes| (git.root, before.at, changes))).await.map(Some)
        }
        Some((_, Err(error))) => Err(error),
        None if !is_in_git
            && (spec.contract.protects() || spec.contract.checks_files() || spec.contract.review.is_some()) =>
        {
            let (since, git) = (spec.judging.began, context.git.clone());
            let changes = move |(checkout, root): (SavedCheckout, PathBuf)| {
                checkout.changes_since(&root, since, &git).map(|changes| (root, since, changes))
            };
            git::call(move || checkout.map(changes).transpose()).await
        }
        None => Ok(None),
    };
    let untracked = format!("git does not track {}", spec.cwd.display());
    let tree = match tree {
        Ok(Some((root, since, changes))) if changes.iter().any(|change| !written.contains(&change.path)) => {
            context.tell(Update::WantsTraces { root, since });
            let traces = context.orphaned.run_until_cancelled(traces).await.and_then(|traces| traces.ok());
            Ok((since, changes, traces.ok_or_else(Error::stopped)?))
        }
        Ok(Some((_, since, changes))) => Ok((since, changes, Vec::new())),
        Ok(None) => Err(untracked.clone()),
        Err(error) if depends_on_it || error.code == ErrorCode::Stopped => return Err(error),
        Err(error) => Err(error.message),
    };
    let audit = move || {
        let seen_by_git = |path: &PathBuf| tree.is_ok() && git.as_ref().is_some_and(|git| git.holds(path));
        let elsewhere =
            written.iter().filter(|path| !seen_by_git(path) && path.symlink_metadata().is_ok()).cloned().collect();
        // The changes are those of all its attempts, so an earlier one's shell counts too.
        let is_own_shell =
            |it: &Trace| it.batch == spec.batch && it.job == spec.job && matches!(it.act, Act::Shell | Act::Untold);
        let ran_a_shell = ran_a_shell || tree.iter().any(|(_, _, traces)| traces.iter().any(is_own_shell));
        let tree = tree.map(|(since, changes, traces)| {
            let traces = TraceIndex::new((&spec.batch, &spec.job), since, &traces);
            let whose = |change: &Change| {
                if written.contains(&change.path) { Blame::Ours } else { traces.blame(change) }
            };
            changes.iter().map(|change| (change.path.clone(), whose(change))).collect()
        });
        let (tree, outside_git) =
            if is_in_git { (tree, Vec::new()) } else { (Err(untracked), tree.unwrap_or_default()) };
        Writes { tree, elsewhere, outside_git, ran_a_shell }.audit(&spec.contract, &boundary, &spec.cwd)
    };
    Ok(blocking(audit).await)
}

async fn read_clauses(context: &AttemptContext, outcome: &Outcome) -> Result<Vec<Check>> {
    let (spec, notes, report, final_text) =
        (Arc::clone(&context.spec), context.folder.notes(), outcome.report.clone(), outcome.final_text.clone());
    blocking(move || {
        check_work(
            &spec.contract,
            &Work { cwd: &spec.cwd, notes: &notes, final_text: &final_text, report: report.as_ref() },
        )
    })
    .await
}

/// Nothing, if they were stopped.
async fn run_commands(
    context: &AttemptContext,
    tracer: &Tracer,
    saved: Option<(Workspace, Saved)>,
) -> Option<Vec<Check>> {
    if context.spec.contract.commands.is_empty() {
        return Some(Vec::new());
    }
    let _open = tracer.open(Act::Checks);
    let warn = |error| tracing::warn!(attempt = %context.spec.id(), %error, "what its checks wrote may be taken for the job's work");
    let workspace = saved.as_ref().map(|(workspace, _)| workspace.clone());
    blocking(move || saved.map_or(Ok(()), |(workspace, saved)| workspace.begin_checks(&saved)))
        .await
        .unwrap_or_else(warn);
    let doing = |command: &str| {
        context.tell(Update::Doing(Headline { activity: format!("checking: {command}"), ..Headline::default() }))
    };
    let mut checks = run_checks(
        "commands",
        OnFailure::GoOn,
        &context.spec.contract.commands,
        &context.for_commands(),
        (context.spec.limits.command.0, &context.stop),
        doing,
    )
    .await;
    context.sweep().await;
    if let Some(workspace) = workspace {
        git::call(move || workspace.end_checks()).await.unwrap_or_else(warn);
    }
    context.workplace().confinement.explain_failures(checks.as_deref_mut().unwrap_or_default(), &context.spec.cwd);
    checks
}
