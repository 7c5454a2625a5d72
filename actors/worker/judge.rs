//! Gathers the evidence once pi is gone, and has it weighed.

use std::{collections::BTreeSet, path::PathBuf, rc::Rc, sync::Arc};

use actix::Recipient;
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

use super::{
    AttemptSpec, Conclusion, Headline, Outcome, Progress, Update,
    run::End,
    tracer::{OpenTrace, Tracer},
};
use crate::{
    acceptance::{
        Audit, Blame, Boundary, Ending, Findings, ReportFile, RunEnd, Work, Writes, blame, check_work,
        verdict_before_contract, verdict_with_contract,
    },
    adapters::{
        artifacts::AttemptDir,
        blocking,
        git::{Change, Git, Snapshot},
        pi::Turn,
        process::{self, Ended, Launcher},
    },
    model::{Act, Check, CommandLine, FailureKind, Result, Trace, Verdict, text::one_line},
};

/// What stays the same through an attempt.
pub(super) struct Scene {
    pub spec: Arc<AttemptSpec>,
    pub folder: AttemptDir,
    pub launcher: Launcher,
    pub sweep: bool,
    pub batch: Recipient<Progress>,
    /// Cuts acceptance commands short.
    pub stop: CancellationToken,
    /// The batch is gone.
    pub orphaned: CancellationToken,
}

impl Scene {
    pub(super) fn tell(&self, update: Update) {
        self.batch.do_send(Progress { job: self.spec.job.clone(), update });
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
    pub tracer: Tracer,
    /// Open until the last of the attempt's processes is gone.
    pub open: Vec<OpenTrace>,
    pub written: BTreeSet<PathBuf>,
    pub ran_a_shell: bool,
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
    let path = scene.folder.report();
    let report = blocking(move || ReportFile::read(&path)).await;
    outcome.report = report.valid().cloned();
    let ending = match end {
        End::Judge(ending) => ending,
        End::OutOfQuota(_) if outcome.report.is_some() => Ending::Settled,
        End::OutOfQuota(message) => return Outcome { conclusion: Conclusion::OutOfQuota(message), ..outcome },
        End::Interrupted => return outcome,
    };
    let (run, tracer) = (RunEnd { ending, last_turn }, footprint.tracer.clone());
    let audit = audit(&scene, footprint, traces).await;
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
            let Some(checks) = run_commands(&scene, &tracer).await else { return outcome };
            findings.checks.extend(checks);
            outcome.warnings.extend(remarks(&run, &report));
            verdict_with_contract(&run, &report, &scene.spec.contract, &findings)
        }
    };
    // A broken clause that is not the verdict's reason is still said.
    if !matches!(verdict, Verdict::Failed { kind: FailureKind::AcceptanceFailed, .. } | Verdict::Blocked(_)) {
        outcome.warnings.extend(findings.checks.iter().filter(|check| !check.passed).map(|check| check.detail.clone()));
    }
    Outcome { conclusion: Conclusion::Judged(verdict), checks: findings.checks, ..outcome }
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

/// Nothing, if the batch went away before it could say what the neighbours did.
async fn audit(scene: &Scene, footprint: Footprint, traces: oneshot::Receiver<Vec<Trace>>) -> Option<Result<Audit>> {
    let Footprint { boundary, git, baseline, mut written, ran_a_shell, .. } = footprint;
    let spec = Arc::clone(&scene.spec);
    written.extend(spec.changed.iter().cloned());
    let depends_on_it = spec.contract.limits_writes() || spec.contract.require_changes == Some(true);
    let tree = match git.clone().zip(baseline) {
        Some((git, Ok(before))) => {
            blocking(move || git.changes_since(&before).map(|changes| (git.root, before.at, changes))).await.map(Some)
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
        Err(error) if depends_on_it => return Some(Err(error)),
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

/// Runs them all, so that a fix round hears of every failure. Nothing, if they were stopped.
async fn run_commands(scene: &Scene, tracer: &Tracer) -> Option<Vec<Check>> {
    let (commands, mut checks) = (&scene.spec.contract.commands, Vec::new());
    if commands.is_empty() {
        return Some(checks);
    }
    let _open = tracer.open(Act::Checks);
    for command in commands.iter().take_while(|_| !scene.stop.is_cancelled()) {
        let shown = one_line(command, 300);
        scene.tell(Update::Doing(Headline { activity: format!("checking: {shown}"), ..Headline::default() }));
        let words = CommandLine::Shell(command.clone()).words();
        let ran = process::run(&scene.launcher, &words, &[], scene.spec.limits.command.0, &scene.stop).await;
        if matches!(ran.ended, Ended::Stopped) {
            break;
        }
        let check = Check::new("commands", ran.succeeded(), format!("`{shown}` {}", ran.ended));
        checks.push(Check { output: if check.passed { String::new() } else { ran.output }, ..check });
    }
    scene.sweep().await;
    (checks.len() == commands.len()).then_some(checks)
}
