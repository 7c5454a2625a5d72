//! Decides an attempt's outcome from the evidence, and how much of the evidence is needed.

use std::ops::ControlFlow;

use super::{
    CheckInputs,
    messages::{Conclusion, Outcome},
    run::End,
    second_look::{ChangeAsText, CommandResults},
    spec::AttemptSpec,
};
use crate::{
    acceptance::{Audit, Ending, Findings, ReportFile, RunEnd, verdict_before_contract, verdict_with_contract},
    adapters::pi::Turn,
    judge::{Edit, Ruling, diff},
    model::{
        Check, Claim, CommandResult, ErrorCode, FailureKind, HeldWork, Question, Result, Verdict,
        secret::Mask,
        text::{one_line, some_of},
    },
};

/// What is known so far of a run that is to get a verdict.
pub(super) struct Evidence {
    /// The parts of the outcome that the batch is told whatever the verdict.
    pub outcome: Outcome,
    run: RunEnd,
    report: ReportFile,
    /// What checking the contract has found so far. These are not a linter's findings.
    pub findings: Findings,
    hold: Option<Hold>,
    /// Why the pass of the job's commands may not be believed.
    doubt: Option<Claim>,
    /// The commit with the work.
    commit: Option<String>,
    /// How the work keeps to the limits on landing.
    limits: Vec<Check>,
}

/// A ruling that the work must wait for a person, because it has changed its judge.
struct Hold {
    why: String,
    /// The changes to the judge that are in question.
    edits: Vec<Edit>,
    /// Whether a fix round may do away with the need for them.
    may_be_mended: bool,
}

impl Hold {
    /// The question for the person. `claim` is any other reason why the pass rests on the model's word.
    fn into_question(self, commit: Option<String>, claim: Option<Claim>) -> Question {
        let Self {
            why,
            edits,
            may_be_mended,
        } = self;
        let changed_judge = || Claim::ChangedJudge(some_of(edits.iter().map(|edit| &edit.name)));
        let held = HeldWork {
            commit,
            claim: Some(claim.unwrap_or_else(changed_judge)),
            tests: edits
                .iter()
                .map(|edit| (edit.name.clone(), edit.fingerprint()))
                .collect(),
            diff: diff(&edits),
            may_be_mended,
        };
        Question {
            text: format!("It passes, but {why}"),
            choices: Vec::new(),
            held: Some(Box::new(held)),
        }
    }
}

impl Evidence {
    /// Begins the evidence of a run that has ended. If the run gets no verdict, this breaks with its outcome.
    pub(super) fn of(
        end: End,
        last_turn: Option<Turn>,
        report: ReportFile,
        outcome: Outcome,
    ) -> ControlFlow<Outcome, Self> {
        let ending = match end {
            End::Judge(ending) => ending,
            End::OutOfQuota(_) if report.valid().is_some() => Ending::Settled,
            End::OutOfQuota(message) => {
                return ControlFlow::Break(Outcome {
                    conclusion: Conclusion::OutOfQuota(message),
                    ..outcome
                });
            }
            End::Interrupted => return ControlFlow::Break(outcome),
        };
        ControlFlow::Continue(Self {
            outcome,
            run: RunEnd { ending, last_turn },
            report,
            findings: Findings::default(),
            hold: None,
            doubt: None,
            commit: None,
            limits: Vec::new(),
        })
    }

    /// Whether the verdict depends on the contract, and is not settled by how the run ended.
    pub(super) fn needs_contract(&self) -> bool {
        verdict_before_contract(&self.run, &self.report).is_none()
    }

    /// Adds the audit of the job's writes. An audit that failed is no error if the verdict does not rest on it.
    pub(super) fn add_audit(&mut self, audit: Result<Audit>) -> Result<()> {
        let Audit { changed, checks } = match audit {
            Err(error) if error.code == ErrorCode::Stopped || self.needs_contract() => return Err(error),
            audit => audit.unwrap_or_default(),
        };
        self.findings = Findings {
            changed_a_file: !changed.is_empty(),
            checks,
            ..Findings::default()
        };
        self.outcome.changed = changed;
        Ok(())
    }

    pub(super) fn add_checks(&mut self, checks: Vec<Check>) {
        self.findings.checks.extend(checks);
    }

    /// Adds what the job's commands have shown, and the ruling on its judge. `particulars` are what differs from job to
    /// job in a command and its output. `is_shared` says whether a job beside this one may have made an edit.
    pub(super) fn add_command_results(
        &mut self,
        command_results: CommandResults,
        change: ChangeAsText,
        particulars: &[String],
        is_shared: impl Fn(&Edit) -> bool,
    ) {
        let outcome = &mut self.outcome;
        for run in command_results.runs {
            let missing = run.reading.missing_program.as_deref();
            outcome
                .commands
                .push(CommandResult::new(&run.command, &run.check, missing, particulars));
            self.findings.checks.push(run.check);
        }
        self.findings.checks.extend(command_results.fails_before);
        outcome.tests = Some(change.split.fingerprints());
        outcome.concerns = change.concerns;
        outcome.flaky = command_results.flaky.into_iter().collect();
        if !outcome.flaky.is_empty() {
            outcome.concerns.push(format!(
                "with its work, a check comes and goes: {}",
                some_of(&outcome.flaky)
            ));
        }
        self.doubt = (command_results.check_inputs == CheckInputs::Unknown).then_some(Claim::MayReadTheCheckout);
        match command_results.ruling {
            Some(Ruling::Held { edits, .. }) if edits.iter().all(is_shared) => {
                self.doubt = Some(Claim::DoubtfulJudge(some_of(edits.iter().map(|edit| &edit.name))));
            }
            Some(Ruling::Held {
                why,
                edits,
                may_be_mended,
            }) => {
                self.hold = Some(Hold {
                    why,
                    edits,
                    may_be_mended,
                })
            }
            Some(Ruling::Claimed(files)) => self.doubt = Some(Claim::ChangedJudge(files)),
            Some(Ruling::Sound) | None => {}
        }
    }

    /// Adds the commit that is to land, and the checks of the limits on landing.
    pub(super) fn add_work(&mut self, commit: Option<String>, limits: Vec<Check>) {
        self.commit = commit;
        self.limits = limits;
    }

    /// Comes to the verdict, and returns the attempt's outcome. `gathered` says whether all the evidence that is needed
    /// could be had.
    pub(super) fn conclude(self, spec: &AttemptSpec, gathered: Result<()>) -> Outcome {
        let Self {
            mut outcome,
            run,
            report,
            mut findings,
            hold,
            doubt,
            commit,
            limits,
        } = self;
        let failed = |kind, reason| Verdict::Failed {
            kind,
            reason,
            retryable: false,
        };
        match gathered {
            Ok(()) => {}
            Err(error) if error.code == ErrorCode::Stopped => return outcome,
            Err(error) => {
                let reason = format!("the evidence could not be read: {}", error.message);
                return Outcome {
                    conclusion: Conclusion::Judged(failed(FailureKind::AuditFailed, reason)),
                    ..outcome
                };
            }
        }
        let mut verdict = verdict_before_contract(&run, &report).unwrap_or_else(|| {
            outcome
                .warnings
                .extend(warning_about_the_run(&run, &report).map(Into::into));
            verdict_with_contract(&run, &report, &spec.contract, &findings)
        });
        if verdict == Verdict::Success {
            outcome.claim = doubt.or_else(|| claim(spec, &findings, commit.is_some()));
            // With no work to land, the lander will not run its commands in a clean tree.
            if commit.is_none() && outcome.has_changed_its_environment && spec.judging.tests_before_fixes.is_some() {
                outcome.claim = Some(Claim::OwnTreeOnly(
                    "its checks had failed, and it changed no file of the project".into(),
                ));
            }
            if let Some(hold) = hold {
                verdict = Verdict::Blocked(hold.into_question(commit.clone(), outcome.claim.clone()));
            }
            if let Some(reason) = failure_details(&limits).next() {
                verdict = failed(FailureKind::AcceptanceFailed, reason);
            }
            findings.checks.extend(limits);
            outcome.commit = commit;
        }
        // A broken clause that is not the verdict's reason is still said.
        if !matches!(
            verdict,
            Verdict::Failed {
                kind: FailureKind::AcceptanceFailed,
                ..
            } | Verdict::Blocked(_)
        ) {
            outcome
                .warnings
                .extend(failure_details(&findings.checks).map(Into::into));
        }
        Outcome {
            conclusion: Conclusion::Judged(verdict),
            checks: findings.checks,
            ..outcome
        }
    }
}

/// Why work that has passed rests on the model's word, if it does.
fn claim(spec: &AttemptSpec, findings: &Findings, lands: bool) -> Option<Claim> {
    let is_checked_as_it_lands = lands && !spec.landing.checks.is_empty();
    if is_checked_as_it_lands {
        None
    } else if !spec.contract.checks_the_work() {
        Some(Claim::Unchecked)
    } else if findings.checks.iter().any(|check| !check.passed) {
        Some(Claim::FailedAudit)
    } else if findings.has_done_nothing {
        Some(Claim::NoChange)
    } else {
        None
    }
}

impl Outcome {
    /// Masks what the supervisor itself has quoted from the job's files and commands.
    pub(super) fn masked(mut self, mask: &Mask) -> Self {
        let command_checks = self.commands.iter_mut().map(|result| &mut result.check);
        for check in self.checks.iter_mut().chain(command_checks) {
            mask.apply_to(&mut check.detail);
            mask.apply_to(&mut check.output);
        }
        match &mut self.conclusion {
            Conclusion::Judged(Verdict::Blocked(Question { text, held, .. })) => {
                mask.apply_to(text);
                if let Some(held) = held {
                    mask.apply_to(&mut held.diff);
                }
            }
            Conclusion::Judged(Verdict::Failed { reason, .. }) => mask.apply_to(reason),
            _ => {}
        }
        for warning in &mut self.warnings {
            mask.apply_to(&mut warning.text);
        }
        for concern in &mut self.concerns {
            mask.apply_to(concern);
        }
        mask.apply_to(&mut self.final_text);
        self
    }
}

fn failure_details(checks: &[Check]) -> impl Iterator<Item = String> {
    checks
        .iter()
        .filter(|check| !check.passed)
        .map(|check| check.detail.clone())
}

/// A warning about a run that broke off after its report, or whose report could not be used.
fn warning_about_the_run(run: &RunEnd, report: &ReportFile) -> Option<String> {
    match (&run.ending, report) {
        (Ending::Limit(reason) | Ending::Broke(_, reason), _) => Some(format!(
            "after its report, the run broke off: {}",
            one_line(reason, 300)
        )),
        (_, ReportFile::Malformed(cause)) => Some(format!("job-report.json was not used: {cause}")),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::model::Error;

    fn completed() -> ReportFile {
        ReportFile::from_json(&json!({"status": "completed", "summary": "done"}).to_string())
    }

    fn after(ending: Ending) -> Evidence {
        Evidence::of(End::Judge(ending), None, completed(), Outcome::default())
            .continue_value()
            .unwrap()
    }

    fn audited(ending: Ending, audit: Result<Audit>) -> Conclusion {
        let mut evidence = after(ending);
        let gathered = evidence.add_audit(audit);
        evidence.conclude(&AttemptSpec::for_tests(), gathered).conclusion
    }

    #[test]
    fn a_run_that_is_out_of_quota_is_judged_only_if_it_has_reported() {
        let with = |report| Evidence::of(End::OutOfQuota("spent".into()), None, report, Outcome::default());
        assert!(with(completed()).is_continue());
        assert_eq!(
            with(ReportFile::Absent).break_value().unwrap().conclusion,
            Conclusion::OutOfQuota("spent".into())
        );
    }

    #[test]
    fn a_failed_audit_counts_only_where_the_verdict_rests_on_it() {
        let unreadable = || Err(ErrorCode::Io.because("no disk"));
        let settled = audited(Ending::Settled, unreadable());
        assert!(matches!(
            settled,
            Conclusion::Judged(Verdict::Failed {
                kind: FailureKind::AuditFailed,
                ..
            })
        ));
        assert_eq!(
            audited(Ending::Cancelled, unreadable()),
            Conclusion::Judged(Verdict::Aborted)
        );
    }

    #[test]
    fn an_audit_that_was_stopped_gives_no_verdict() {
        assert_eq!(
            audited(Ending::Cancelled, Err(Error::stopped())),
            Conclusion::Interrupted
        );
    }

    #[test]
    fn a_queues_limits_are_held_only_against_work_that_passed_its_contract() {
        let reason = |clause_holds| {
            let mut evidence = after(Ending::Settled);
            evidence.add_checks(vec![Check::new("commands", clause_holds, "the clause".into())]);
            evidence.add_work(Some("abc".into()), vec![Check::new("limit", false, "the limit".into())]);
            let outcome = evidence.conclude(&AttemptSpec::for_tests(), Ok(()));
            let Conclusion::Judged(Verdict::Failed { reason, .. }) = outcome.conclusion else {
                panic!("{outcome:?}")
            };
            (reason, outcome.checks.len(), outcome.commit)
        };
        assert_eq!(reason(true), ("the limit".into(), 2, Some("abc".into())));
        assert_eq!(reason(false), ("the clause".into(), 1, None));
    }
}
