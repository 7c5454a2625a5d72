//! Gathers the evidence once pi is gone, and has it weighed.

use std::{cell::OnceCell, collections::BTreeSet, path::PathBuf, rc::Rc, sync::Arc};

use actix::Recipient;
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

use super::{
    AttemptSpec, Conclusion, Headline, Outcome, Progress, Update,
    run::End,
    tracer::{OpenTrace, Tracer},
    workplace::Workplace,
    workspace,
};
use crate::{
    acceptance::{
        Audit, Blame, Boundary, Ending, Findings, ReportFile, RunEnd, Work, Writes, blame, check_work, run_checks,
        verdict_before_contract, verdict_with_contract,
    },
    adapters::{
        artifacts::AttemptDir,
        blocking,
        git::{self, Change, Git, Saved, Snapshot, Supervision, Workspace},
        pi::Turn,
        process::{self, Launcher},
    },
    model::{
        Act, Check, ErrorCode, FailureKind, Result, Trace, Verdict,
        text::{one_line, some_of},
    },
};

/// How the warning begins that names a folder with unsaved work.
pub(crate) const KEPT: &str = "some of its work is only in";

/// What stays the same through an attempt.
pub(super) struct Scene {
    pub spec: Arc<AttemptSpec>,
    pub folder: AttemptDir,
    /// It confines nothing: see `for_commands`.
    pub launcher: Launcher,
    /// Set before anything is started.
    pub workplace: OnceCell<Workplace>,
    pub git: Supervision,
    pub sweep: bool,
    pub batch: Recipient<Progress>,
    /// Cuts acceptance commands short, and a git that hangs.
    pub stop: CancellationToken,
    /// The batch is gone.
    pub orphaned: CancellationToken,
}

impl Scene {
    pub(super) fn tell(&self, update: Update) {
        self.batch.do_send(Progress { job: self.spec.job.clone(), update });
    }

    pub(super) fn workplace(&self) -> &Workplace {
        self.workplace.get().expect("an attempt is prepared before it runs")
    }

    pub(super) fn for_commands(&self) -> Launcher {
        self.workplace().for_commands(&self.launcher)
    }

    pub(super) async fn sweep(&self) {
        if self.sweep {
            let ended = process::sweep(vec![self.launcher.mark.clone()], &self.launcher.grace).await;
            tracing::debug!(attempt = %self.spec.id(), ended, "swept");
        }
    }
}

/// What a run leaves for the write audit.
pub(super) struct Footprint {
    pub boundary: Boundary,
    pub git: Option<Git>,
    pub baseline: Option<Result<Arc<Snapshot>>>,
    /// In a queue, where the audit is exact.
    pub workspace: Option<Workspace>,
    pub tracer: Tracer,
    /// Open until the last of the attempt's processes is gone.
    pub open: Vec<OpenTrace>,
    pub written: BTreeSet<PathBuf>,
    pub ran_a_shell: bool,
    /// The writes that the sandbox refused, in words.
    pub refusals: Vec<String>,
}

impl Footprint {
    pub(super) fn note_refusal(&mut self, refusal: Option<String>) {
        const MOST: usize = 3;
        let remedy = |refusal: &str| refusal.rsplit([';', ',']).next().map(str::to_owned);
        let is_news = |new: &String| self.refusals.iter().all(|known| remedy(known) != remedy(new));
        self.refusals.extend(refusal.filter(|new| self.refusals.len() < MOST && is_news(new)));
    }
}

pub(super) async fn judge(
    scene: Rc<Scene>,
    mut footprint: Footprint,
    (end, last_turn): (End, Option<Turn>),
    traces: oneshot::Receiver<Vec<Trace>>,
    mut outcome: Outcome,
) -> Outcome {
    scene.sweep().await;
    footprint.open.clear();
    outcome.warnings.append(&mut footprint.refusals);
    let (folder, mask) = (scene.folder.clone(), scene.launcher.mask.clone());
    let report = blocking(move || {
        ReportFile::mask(&folder.report(), &mask);
        folder.mend().map_or_else(|error| ReportFile::Malformed(error.message), |()| ReportFile::read(&folder.report()))
    })
    .await;
    outcome.report = report.valid().cloned();
    // However the run ended, its work is saved.
    let saved = match footprint.workspace.clone() {
        Some(workspace) => save(&scene, workspace, &footprint, &mut outcome).await.map(Some),
        None => Ok(None),
    };
    // What it wrote is remembered even if there is no verdict now. Outside git, nothing else would.
    outcome.changed = footprint
        .written
        .iter()
        .filter(|_| footprint.git.is_none() && footprint.workspace.is_none())
        .cloned()
        .collect();
    let ending = match end {
        End::Judge(ending) => ending,
        End::OutOfQuota(_) if outcome.report.is_some() => Ending::Settled,
        End::OutOfQuota(message) => return Outcome { conclusion: Conclusion::OutOfQuota(message), ..outcome },
        End::Interrupted => return outcome,
    };
    let (run, tracer) = (RunEnd { ending, last_turn }, footprint.tracer.clone());
    let audit = match &saved {
        Ok(None) => audit(&scene, footprint, traces).await,
        Ok(Some((workspace, saved))) => Some(Ok(exact_audit(&scene, footprint, workspace, saved))),
        Err(error) => Some(Err(error.clone())),
    };
    let audit = audit.filter(|audit| !audit.as_ref().is_err_and(|error| error.code == ErrorCode::Stopped));
    let saved = saved.ok().flatten();
    let Audit { changed, checks, warnings } = match audit {
        Some(Ok(audit)) => audit,
        Some(Err(error)) if verdict_before_contract(&run, &report).is_none() => {
            return unreadable(&error.message, outcome);
        }
        Some(Err(_)) => Audit::default(),
        None => return outcome,
    };
    let mut findings = Findings { changed_a_file: !changed.is_empty(), checks };
    outcome.changed = changed;
    outcome.warnings.extend(warnings);
    let verdict = match verdict_before_contract(&run, &report) {
        Some(verdict) => verdict,
        None => {
            match read_clauses(&scene, &outcome).await {
                Ok(checks) => findings.checks.extend(checks),
                Err(error) => return unreadable(&error.message, outcome),
            }
            let Some(checks) = run_commands(&scene, &tracer, saved.clone()).await else { return outcome };
            findings.checks.extend(checks);
            outcome.warnings.extend(remarks(&run, &report));
            verdict_with_contract(&run, &report, &scene.spec.contract, &findings)
        }
    };
    let verdict = match scene.spec.queue.as_ref().zip(saved).filter(|_| verdict == Verdict::Success) {
        Some((queue, (workspace, saved))) => {
            let limits = workspace::limits(queue, &saved);
            let broken = limits.iter().find(|check| !check.passed).map(|check| check.detail.clone());
            findings.checks.extend(limits);
            if saved.files.is_empty() && queue.tip.is_none() {
                // It has nothing to land. If this fails, the next job only starts cold.
                let _ = blocking(move || workspace.pass_on()).await;
            }
            outcome.commit = (!saved.files.is_empty()).then_some(saved.commit);
            broken.map_or(verdict, |reason| Verdict::Failed {
                kind: FailureKind::AcceptanceFailed,
                reason,
                retryable: false,
            })
        }
        None => verdict,
    };
    if verdict == Verdict::Success {
        // Each lists every dirty file, so those of a large fan-out would add up to its square.
        (1..=scene.spec.number).for_each(|number| drop(std::fs::remove_file(scene.folder.sibling(number).baseline())));
    }
    // A broken clause that is not the verdict's reason is still said.
    if !matches!(verdict, Verdict::Failed { kind: FailureKind::AcceptanceFailed, .. } | Verdict::Blocked(_)) {
        outcome.warnings.extend(findings.checks.iter().filter(|check| !check.passed).map(|check| check.detail.clone()));
    }
    Outcome { conclusion: Conclusion::Judged(verdict), checks: findings.checks, ..outcome }
}

/// It is an error if the commit does not hold all that the job did.
async fn save(
    scene: &Scene,
    workspace: Workspace,
    footprint: &Footprint,
    outcome: &mut Outcome,
) -> Result<(Workspace, Saved)> {
    let (spec, report, folder) = (Arc::clone(&scene.spec), outcome.report.clone(), workspace.folder.path.clone());
    let (saving, written) = (workspace.clone(), footprint.written.iter().cloned().collect());
    let saved = git::call(move || workspace::save(&saving, &spec, report.as_ref(), written)).await;
    let saved = saved.and_then(|(saved, warning)| match saved.left_out[..] {
        [] => Ok((saved, warning)),
        _ => Err(ErrorCode::Io.because(format!("{}, and no commit can hold that", some_of(&saved.left_out)))),
    });
    match saved {
        Ok((saved, warning)) => {
            outcome.warnings.extend(warning);
            Ok((workspace, saved))
        }
        Err(error) => {
            outcome.warnings.push(format!("{KEPT} {}, which is kept: {error}", folder.display()));
            Err(error)
        }
    }
}

fn unreadable(cause: &str, outcome: Outcome) -> Outcome {
    let reason = format!("the evidence could not be read: {cause}");
    Outcome {
        conclusion: Conclusion::Judged(Verdict::Failed { kind: FailureKind::AuditFailed, reason, retryable: false }),
        ..outcome
    }
}

fn remarks(run: &RunEnd, report: &ReportFile) -> Option<String> {
    match (&run.ending, report) {
        (Ending::Limit(reason) | Ending::Broke(_, reason), _) => {
            Some(format!("after its report, the run broke off: {}", one_line(reason, 300)))
        }
        (_, ReportFile::Malformed(cause)) => Some(format!("job-report.json was not used: {cause}")),
        _ => None,
    }
}

fn exact_audit(scene: &Scene, footprint: Footprint, workspace: &Workspace, saved: &Saved) -> Audit {
    let (root, spec) = (&workspace.folder.path, &scene.spec);
    let tree = Ok(saved.files.iter().map(|file| (root.join(file), Blame::Ours)).collect());
    // Only the worktree can land, so a file that a tool wrote elsewhere is not the job's change.
    Writes { tree, elsewhere: BTreeSet::new(), ran_a_shell: footprint.ran_a_shell }.audit(
        &spec.contract,
        &footprint.boundary,
        &spec.cwd,
    )
}

/// Nothing, if the batch went away before it could say what the neighbours did.
async fn audit(scene: &Scene, footprint: Footprint, traces: oneshot::Receiver<Vec<Trace>>) -> Option<Result<Audit>> {
    let Footprint { boundary, git, baseline, mut written, ran_a_shell, .. } = footprint;
    let spec = Arc::clone(&scene.spec);
    written.extend(spec.changed.iter().cloned());
    let depends_on_it = spec.contract.limits_writes() || spec.contract.require_changes == Some(true);
    let tree = match git.clone().zip(baseline) {
        Some((git, Ok(before))) => {
            git::call(move || git.changes_since(&before).map(|changes| (git.root, before.at, changes))).await.map(Some)
        }
        Some((_, Err(error))) => Err(error),
        None => Ok(None),
    };
    let tree = match tree {
        Ok(Some((root, since, changes))) if changes.iter().any(|change| !written.contains(&change.path)) => {
            scene.tell(Update::WantsTraces { root, since });
            Ok((since, changes, scene.orphaned.run_until_cancelled(traces).await?.ok()?))
        }
        Ok(Some((_, since, changes))) => Ok((since, changes, Vec::new())),
        Ok(None) => Err(format!("git does not track {}", spec.cwd.display())),
        Err(error) if depends_on_it || error.code == ErrorCode::Stopped => return Some(Err(error)),
        Err(error) => Err(error.message),
    };
    let audit = move || {
        let seen_by_git = |path: &PathBuf| tree.is_ok() && git.as_ref().is_some_and(|git| git.holds(path));
        let elsewhere =
            written.iter().filter(|path| !seen_by_git(path) && path.symlink_metadata().is_ok()).cloned().collect();
        let tree = tree.map(|(since, changes, traces)| {
            let whose = |change: &Change| {
                if written.contains(&change.path) {
                    Blame::Ours
                } else {
                    blame(change, (&spec.batch, &spec.job), since, &traces)
                }
            };
            changes.iter().map(|change| (change.path.clone(), whose(change))).collect()
        });
        Writes { tree, elsewhere, ran_a_shell }.audit(&spec.contract, &boundary, &spec.cwd)
    };
    Some(Ok(blocking(audit).await))
}

async fn read_clauses(scene: &Scene, outcome: &Outcome) -> Result<Vec<Check>> {
    let (spec, notes, report, final_text) =
        (Arc::clone(&scene.spec), scene.folder.notes(), outcome.report.clone(), outcome.final_text.clone());
    blocking(move || {
        check_work(
            &spec.contract,
            &Work { cwd: &spec.cwd, notes: &notes, final_text: &final_text, report: report.as_ref() },
        )
    })
    .await
}

/// Nothing, if they were stopped.
async fn run_commands(scene: &Scene, tracer: &Tracer, saved: Option<(Workspace, Saved)>) -> Option<Vec<Check>> {
    if scene.spec.contract.commands.is_empty() {
        return Some(Vec::new());
    }
    let _open = tracer.open(Act::Checks);
    let warn = |error| tracing::warn!(attempt = %scene.spec.id(), %error, "what its checks wrote may be taken for the job's work");
    let workspace = saved.as_ref().map(|(workspace, _)| workspace.clone());
    blocking(move || saved.map_or(Ok(()), |(workspace, saved)| workspace.begin_checks(&saved)))
        .await
        .unwrap_or_else(warn);
    let doing = |command: &str| {
        scene.tell(Update::Doing(Headline { activity: format!("checking: {command}"), ..Headline::default() }))
    };
    let mut checks = run_checks(
        "commands",
        &scene.spec.contract.commands,
        &scene.for_commands(),
        (scene.spec.limits.command.0, &scene.stop),
        doing,
    )
    .await;
    scene.sweep().await;
    if let Some(workspace) = workspace {
        git::call(move || workspace.end_checks()).await.unwrap_or_else(warn);
    }
    scene.workplace().confinement.explain_failures(checks.as_deref_mut().unwrap_or_default(), &scene.spec.cwd);
    checks
}
