//! Gathers the evidence once pi has left the attempt, and has it weighed.

use std::{ops::ControlFlow, path::PathBuf, rc::Rc, sync::Arc};

use super::{
    Conclusion, Outcome,
    context::{AttemptContext, RunTraces},
    evidence::Evidence,
    landing_limits, named_files, review,
    run::End,
    second_look::{Examiner, ReadChange},
};
use crate::{
    acceptance::{
        ReportFile, Work, audit_writes, check_work, has_call_as_text, paths_named, required_files, says_it_failed,
    },
    adapters::{
        blocking, files, git,
        pi::{Turn, holds_a_tool_call},
    },
    confinement::own_home,
    judge::Edit,
    model::{Check, Claim, Error, JobReport, PathKind, Result, Verdict, WarningKind},
    tree::{Changes, JobPath, JobTree, NamedFiles, Results, TreeSpec},
};

pub(super) async fn judge(
    context: Rc<AttemptContext>,
    mut footprint: RunTraces,
    (end, last_turn): (End, Option<Turn>),
    mut outcome: Outcome,
) -> Outcome {
    context.sweep().await;
    for refusal in context.workplace().confinement.take_refused_destinations() {
        footprint.note_refusal(Some(refusal));
    }
    let refusals = footprint.refusals.drain(..);
    outcome
        .warnings
        .extend(refusals.map(|refusal| refusal.to_string().into()));
    let (folder, mask) = (context.folder.clone(), context.host.env.secrets.mask().clone());
    let its_mask = mask.clone();
    let report = blocking(move || {
        let mended = folder.mend().and_then(|()| folder.mask_what_the_job_wrote(&its_mask));
        mended.map_or_else(
            |error| ReportFile::Malformed(error.message),
            |()| ReportFile::read(&folder.report()),
        )
    })
    .await;
    outcome.report = report.valid().cloned();
    // However the run ended, its work is saved.
    let changes = save(&context, &footprint, &mut outcome).await;
    if context.spec.review.is_some() {
        return review::conclude(
            end,
            last_turn,
            Outcome {
                report: None,
                ..outcome
            },
        )
        .masked(&mask);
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
            let gathered = gather(&context, &mut evidence, &footprint, changes).await;
            let spec = Arc::clone(&context.spec);
            blocking(move || evidence.conclude(&spec, gathered).masked(&mask)).await
        }
    };
    if outcome.conclusion == Conclusion::Judged(Verdict::Success) && outcome.commit.is_none() {
        pass_on(&context).await;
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

/// The outcome of a job whose contract holds before its model has run. A fault is left for the real verdict to meet.
pub(super) async fn already_met(context: &AttemptContext, footprint: &RunTraces) -> Option<Outcome> {
    let holds = |checks: &[Check]| checks.iter().all(|check| check.passed);
    let mut checks = read_clauses(context, footprint, &Outcome::default())
        .await
        .ok()
        .filter(|it| holds(it))?;
    // Changes that were made by hand have yet to land.
    let changes = save(context, footprint, &mut Outcome::default()).await.ok()?;
    let is_untouched = changes.saved.as_ref().is_none_or(|saved| saved.files.is_empty());
    let (tree, no_change) = (context.tree.get()?, ReadChange::default());
    let trials = Examiner::examine(context, tree, &changes, &no_change).await.ok()?;
    let commands: Vec<_> = trials.runs.into_iter().map(|run| run.check).collect();
    if !is_untouched || !holds(&commands) {
        return None;
    }
    checks.extend(commands);
    pass_on(context).await;
    let (conclusion, final_text) = (Conclusion::Judged(Verdict::Success), "There was nothing to do.".into());
    let outcome = Outcome {
        conclusion,
        checks,
        final_text,
        claim: Some(Claim::Already),
        ..Outcome::default()
    };
    Some(outcome.masked(context.host.env.secrets.mask()))
}

/// It stops as soon as the verdict needs nothing more, since a contract's commands may take minutes.
async fn gather(
    context: &AttemptContext,
    evidence: &mut Evidence,
    footprint: &RunTraces,
    changes: Result<Changes>,
) -> Result<()> {
    let (spec, contract, boundary) = (
        Arc::clone(&context.spec),
        Arc::clone(&footprint.contract),
        footprint.boundary.clone(),
    );
    let changed = changes
        .as_ref()
        .map(|changes| changes.files.clone())
        .map_err(Error::clone);
    evidence.add_audit(blocking(move || Ok(audit_writes(changed?, &contract, &boundary, &spec.cwd))).await)?;
    if !evidence.needs_contract() {
        return Ok(());
    }
    let (spec, changes) = (&context.spec, Arc::new(changes?));
    if changes.files.is_empty() && spec.contract.checks_files() && !spec.judging.may_change_nothing {
        evidence.findings.has_done_nothing = !has_unseen_work(context, footprint).await;
    }
    evidence.findings.has_given_up =
        changes.files.is_empty() && spec.rests_on_its_word() && says_it_failed(&evidence.outcome.final_text);
    if evidence.outcome.report.is_none() && has_call_as_text(&evidence.outcome.final_text) {
        let session = context.folder.session();
        evidence.findings.wrote_a_call_as_text = !blocking(move || holds_a_tool_call(&session)).await;
    }
    if let Some(finder) = spec.finder.clone() {
        let data = evidence.outcome.report.as_ref().and_then(|report| report.data.clone());
        let rows = blocking(move || finder.jobs(data.as_ref())).await;
        let detail = rows
            .as_ref()
            .map_or_else(String::clone, |rows| format!("it found {} rows", rows.len()));
        evidence.add_checks(vec![Check::new("matrix", rows.is_ok(), detail)]);
        evidence.outcome.rows = rows.ok();
    }
    let change = ReadChange::of(context, &changes).await?;
    evidence.outcome.has_changed_its_environment = has_changed_its_environment(context, &changes).await?;
    evidence.add_checks(read_clauses(context, footprint, &evidence.outcome).await?);
    if let Some(tree) = context.tree.get() {
        let trials = Examiner::examine(context, tree, &changes, &change).await?;
        let folders = [
            &tree.view().folder,
            &context.workplace().scratch.temp,
            &context.folder.0,
        ];
        let mut particulars = spec.particulars();
        particulars.extend(folders.map(|folder| folder.to_string_lossy().into_owned()));
        let is_shared = |edit: &Edit| changes.shared.contains(&tree.view().folder.join(&edit.path));
        evidence.add_trials(trials, change, &particulars, is_shared);
    }
    add_saved_work(context, evidence, changes).await
}

/// Only a job's own commands run in its tree, so with none of those it does not matter.
async fn has_changed_its_environment(context: &AttemptContext, changes: &Changes) -> Result<bool> {
    let workspace = context.tree.get().and_then(JobTree::workspace).cloned();
    let own_home = context
        .workplace()
        .scratch
        .caches
        .as_deref()
        .map(own_home)
        .unwrap_or_default();
    match workspace
        .zip(changes.saved.clone())
        .filter(|_| !context.spec.contract.commands.is_empty())
    {
        Some((workspace, saved)) => git::call(move || workspace.has_changed_its_environment(&saved, &own_home)).await,
        None => Ok(false),
    }
}

/// Adds the commit that is to land, and how it keeps to the limits on landing.
async fn add_saved_work(context: &AttemptContext, evidence: &mut Evidence, changes: Arc<Changes>) -> Result<()> {
    let own_changes = changes.files.difference(&changes.shared);
    let kept = Vec::from_iter(context.workplace().kept.check(own_changes, &context.spec.cwd));
    let workspace = context.tree.get().and_then(JobTree::workspace).cloned();
    let (Some(saved), Some(workspace)) = (changes.saved.clone(), workspace) else {
        evidence.add_work(None, kept);
        return Ok(());
    };
    let secrets = context.host.env.secrets.clone();
    (evidence.outcome.base, evidence.outcome.lines) = (Some(saved.base.clone()), saved.lines);
    let (commit, spec) = (
        (!saved.files.is_empty()).then(|| saved.commit.clone()),
        Arc::clone(&context.spec),
    );
    let hold_to_limits = move || match (&spec.landing.limits, spec.tree.as_ref().and_then(TreeSpec::own)) {
        (Some(config), Some(own)) => landing_limits::limits(config, &own.place.project, &workspace, &saved, &secrets),
        _ => Ok(Default::default()),
    };
    let (limits, warnings) = git::call(hold_to_limits).await?;
    evidence.outcome.warnings.extend(warnings.into_iter().map(Into::into));
    evidence.add_work(commit, [kept, limits].concat());
    Ok(())
}

/// Whether a file that the contract names has changed where the job's tree does not look.
async fn has_unseen_work(context: &AttemptContext, footprint: &RunTraces) -> bool {
    let (contract, cwd, folder) = (
        Arc::clone(&footprint.contract),
        context.spec.cwd.clone(),
        context.folder.clone(),
    );
    let view = context.workplace().view.clone();
    let is_unseen = move |path: &std::path::Path| !view.is_apart() || !path.starts_with(&view.folder);
    blocking(move || named_files::have_changed(&contract, &cwd, &folder, is_unseen)).await
}

/// The job has passed with nothing to land, so the next one in its folder may keep the build caches.
async fn pass_on(context: &AttemptContext) {
    if let Some(workspace) = context.tree.get().and_then(JobTree::workspace).cloned() {
        // If this fails, the next job only starts cold.
        let _ = blocking(move || workspace.pass_on()).await;
    }
}

/// It is an error if what is saved does not hold all that the job did.
async fn save(context: &AttemptContext, footprint: &RunTraces, outcome: &mut Outcome) -> Result<Changes> {
    let Some(tree) = context.tree.get().cloned() else {
        return Ok(Changes::default());
    };
    let (spec, contract, boundary) = (
        Arc::clone(&context.spec),
        Arc::clone(&footprint.contract),
        footprint.boundary.clone(),
    );
    let report = anchored_report(context, outcome);
    let written = footprint.written.iter().chain(&spec.changed).cloned().collect();
    let saved = git::call(move || {
        let from_cwd = |path: &str| files::normal(&spec.cwd.join(path.trim()));
        let may_change = contract.read_only != Some(true);
        let folders = contract
            .required_paths
            .iter()
            .filter(|entry| entry.kind != PathKind::Glob);
        let by_commands = contract.commands.iter().flat_map(|command| paths_named(command));
        tree.save(&Results {
            required: if may_change {
                required_files(&contract, report.as_ref(), &spec.cwd)
            } else {
                Vec::new()
            },
            required_folders: folders.map(|entry| from_cwd(&entry.path)).collect(),
            deliverables: report
                .iter()
                .flat_map(|report| &report.deliverables)
                .map(|it| from_cwd(&it.path))
                .collect(),
            named_by_commands: by_commands
                .map(|path: PathBuf| files::normal(&spec.cwd.join(path)))
                .collect(),
            written,
            named: &NamedFiles::of(&contract, &spec.cwd),
            boundary: &boundary,
        })
    })
    .await;
    match (&saved, context.spec.tree.as_ref().and_then(TreeSpec::own)) {
        (Ok(changes), _) => outcome
            .warnings
            .extend(changes.warnings.iter().cloned().map(Into::into)),
        (Err(error), Some(own)) => {
            let kept = format!(
                "some of its work is only in {}, which is kept: {error}",
                own.place.folder.display()
            );
            outcome.warnings.push(WarningKind::FolderKept.saying(kept));
        }
        (Err(_), _) => {}
    }
    saved
}

/// The job's report, with the paths of its deliverables as we find them. The model wrote them as it sees them.
fn anchored_report(context: &AttemptContext, outcome: &Outcome) -> Option<JobReport> {
    let (view, cwd, mut report) = (&context.workplace().view, &context.spec.cwd, outcome.report.clone()?);
    for deliverable in &mut report.deliverables {
        let seen = files::normal(&view.seen(cwd).into_path().join(&deliverable.path));
        let stored = view.stored(JobPath::given(seen));
        if stored != files::normal(&cwd.join(&deliverable.path)) {
            deliverable.path = stored.to_string_lossy().into_owned();
        }
    }
    Some(report)
}

async fn read_clauses(context: &AttemptContext, footprint: &RunTraces, outcome: &Outcome) -> Result<Vec<Check>> {
    let (contract, cwd, notes) = (
        Arc::clone(&footprint.contract),
        context.spec.cwd.clone(),
        context.folder.notes(),
    );
    let (report, final_text) = (anchored_report(context, outcome), outcome.final_text.clone());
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
