//! Decides an attempt's outcome from the evidence, and how much of the evidence is needed.

use std::ops::ControlFlow;

use super::{
    messages::{Conclusion, Outcome},
    run::End,
};
use crate::{
    acceptance::{Audit, Ending, Findings, ReportFile, RunEnd, verdict_before_contract, verdict_with_contract},
    adapters::pi::Turn,
    model::{Check, Contract, ErrorCode, FailureKind, Result, Verdict, text::one_line},
};

/// What is known so far of a run that is to get a verdict.
pub(super) struct Evidence {
    /// What is told whatever the verdict.
    pub outcome: Outcome,
    run: RunEnd,
    report: ReportFile,
    findings: Findings,
    /// In a queue, the commit with the work, and how it keeps to the queue's limits.
    commit: Option<String>,
    limits: Vec<Check>,
}

impl Evidence {
    /// Breaks with the outcome of a run that gets no verdict.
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
                return ControlFlow::Break(Outcome { conclusion: Conclusion::OutOfQuota(message), ..outcome });
            }
            End::Interrupted => return ControlFlow::Break(outcome),
        };
        let (run, findings) = (RunEnd { ending, last_turn }, Findings::default());
        ControlFlow::Continue(Self { outcome, run, report, findings, commit: None, limits: Vec::new() })
    }

    pub(super) fn needs_contract(&self) -> bool {
        verdict_before_contract(&self.run, &self.report).is_none()
    }

    /// An audit that failed is no error if the verdict does not rest on it.
    pub(super) fn add_audit(&mut self, audit: Result<Audit>) -> Result<()> {
        let Audit { changed, checks, warnings } = match audit {
            Err(error) if error.code == ErrorCode::Stopped || self.needs_contract() => return Err(error),
            audit => audit.unwrap_or_default(),
        };
        self.findings = Findings { changed_a_file: !changed.is_empty(), checks };
        self.outcome.changed = changed;
        self.outcome.warnings.extend(warnings);
        Ok(())
    }

    pub(super) fn add_checks(&mut self, checks: Vec<Check>) {
        self.findings.checks.extend(checks);
    }

    pub(super) fn add_work(&mut self, commit: Option<String>, limits: Vec<Check>) {
        (self.commit, self.limits) = (commit, limits);
    }

    /// `gathered` says whether all the evidence that is needed could be had.
    pub(super) fn conclude(self, contract: &Contract, gathered: Result<()>) -> Outcome {
        let Self { mut outcome, run, report, mut findings, commit, limits } = self;
        let failed = |kind, reason| Verdict::Failed { kind, reason, retryable: false };
        match gathered {
            Ok(()) => {}
            Err(error) if error.code == ErrorCode::Stopped => return outcome,
            Err(error) => {
                let reason = format!("the evidence could not be read: {}", error.message);
                return Outcome { conclusion: Conclusion::Judged(failed(FailureKind::AuditFailed, reason)), ..outcome };
            }
        }
        let mut verdict = verdict_before_contract(&run, &report).unwrap_or_else(|| {
            outcome.warnings.extend(remark(&run, &report).map(Into::into));
            verdict_with_contract(&run, &report, contract, &findings)
        });
        if verdict == Verdict::Success {
            verdict = broken(&limits).next().map_or(verdict, |reason| failed(FailureKind::AcceptanceFailed, reason));
            findings.checks.extend(limits);
            outcome.commit = commit;
        }
        // A broken clause that is not the verdict's reason is still said.
        if !matches!(verdict, Verdict::Failed { kind: FailureKind::AcceptanceFailed, .. } | Verdict::Blocked(_)) {
            outcome.warnings.extend(broken(&findings.checks).map(Into::into));
        }
        Outcome { conclusion: Conclusion::Judged(verdict), checks: findings.checks, ..outcome }
    }
}

fn broken(checks: &[Check]) -> impl Iterator<Item = String> {
    checks.iter().filter(|check| !check.passed).map(|check| check.detail.clone())
}

fn remark(run: &RunEnd, report: &ReportFile) -> Option<String> {
    match (&run.ending, report) {
        (Ending::Limit(reason) | Ending::Broke(_, reason), _) => {
            Some(format!("after its report, the run broke off: {}", one_line(reason, 300)))
        }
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
        Evidence::of(End::Judge(ending), None, completed(), Outcome::default()).continue_value().unwrap()
    }

    fn audited(ending: Ending, audit: Result<Audit>) -> Conclusion {
        let mut evidence = after(ending);
        let gathered = evidence.add_audit(audit);
        evidence.conclude(&Contract::default(), gathered).conclusion
    }

    #[test]
    fn a_run_that_is_out_of_quota_is_judged_only_if_it_has_reported() {
        let with = |report| Evidence::of(End::OutOfQuota("spent".into()), None, report, Outcome::default());
        assert!(with(completed()).is_continue());
        assert_eq!(with(ReportFile::Absent).break_value().unwrap().conclusion, Conclusion::OutOfQuota("spent".into()));
    }

    #[test]
    fn a_failed_audit_counts_only_where_the_verdict_rests_on_it() {
        let unreadable = || Err(ErrorCode::Io.because("no disk"));
        let settled = audited(Ending::Settled, unreadable());
        assert!(matches!(settled, Conclusion::Judged(Verdict::Failed { kind: FailureKind::AuditFailed, .. })));
        assert_eq!(audited(Ending::Cancelled, unreadable()), Conclusion::Judged(Verdict::Aborted));
    }

    #[test]
    fn an_audit_that_was_stopped_gives_no_verdict() {
        assert_eq!(audited(Ending::Cancelled, Err(Error::stopped())), Conclusion::Interrupted);
    }

    #[test]
    fn a_queues_limits_are_held_only_against_work_that_passed_its_contract() {
        let reason = |clause_holds| {
            let mut evidence = after(Ending::Settled);
            evidence.add_checks(vec![Check::new("commands", clause_holds, "the clause".into())]);
            evidence.add_work(Some("abc".into()), vec![Check::new("limit", false, "the limit".into())]);
            let outcome = evidence.conclude(&Contract::default(), Ok(()));
            let Conclusion::Judged(Verdict::Failed { reason, .. }) = outcome.conclusion else { panic!("{outcome:?}") };
            (reason, outcome.checks.len(), outcome.commit)
        };
        assert_eq!(reason(true), ("the limit".into(), 2, Some("abc".into())));
        assert_eq!(reason(false), ("the clause".into(), 1, None));
    }
}
