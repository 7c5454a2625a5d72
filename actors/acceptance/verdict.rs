//! Decides an attempt's verdict, by a list of rules of which the first that applies wins.
//!
//! The list comes in two halves, because the first needs no contract, and a contract's commands may take minutes.

use serde::{Deserialize, Serialize};

use super::{question, report::ReportFile};
use crate::{
    adapters::pi::{StopReason, Turn},
    model::{
        Check, Contract, FailureKind, ReportStatus, Verdict,
        text::{head, some_of},
    },
};

/// How a run of pi ended.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct RunEnd {
    pub ending: Ending,
    pub last_turn: Option<Turn>,
}

/// Why a run of pi ended.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Ending {
    /// The model stopped by itself.
    Settled,
    Cancelled,
    /// A limit on turns, tokens or cost was reached. The text says which, and becomes the failure's reason.
    Limit(String),
    /// The run broke down, with this kind of failure and this reason.
    Broke(FailureKind, String),
}

/// The evidence for a verdict: the contract's checks, and the signs of whether the job did any work. These are not a
/// linter's findings.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Findings {
    pub checks: Vec<Check>,
    pub changed_a_file: bool,
    /// Whether the checks on files or commands hold with no sign of work, and have never failed.
    pub has_done_nothing: bool,
    /// Whether the job changed no file, has nothing that checks it, and says in its last text that it failed.
    pub has_given_up: bool,
    /// Whether the job's last text has a tool call, and it never made a real one.
    pub wrote_a_call_as_text: bool,
}

/// The reason for a failure in which the model wrote a tool call as text.
const CALL_AS_TEXT: &str = "it wrote a tool call as text, so nothing ran. A tool runs only when it is called through the \
    function-calling interface";
/// The reason for a failure in which the checks pass, but nothing shows any work.
const NOTHING_DONE: &str = "it changed no file and gave no `completed` report, and its checks had never failed. Do the \
    job, or if no change is needed, say why with `job_report`";

fn failed(kind: FailureKind, reason: &str, retryable: bool) -> Verdict {
    Verdict::Failed {
        kind,
        reason: head(reason, 2000),
        retryable,
    }
}

/// The verdict, if the run's end and the report decide it. `None` means that the contract must be checked.
pub(crate) fn verdict_before_contract(run: &RunEnd, report: &ReportFile) -> Option<Verdict> {
    match (&run.ending, report.valid()) {
        (Ending::Cancelled, _) => Some(Verdict::Aborted),
        (_, Some(report)) => match report.status {
            ReportStatus::Completed => None,
            ReportStatus::Blocked => {
                let asked = report
                    .user_action_required
                    .as_ref()
                    .filter(|text| !text.trim().is_empty());
                Some(Verdict::Blocked(question::with_choices(
                    asked.unwrap_or(&report.summary),
                )))
            }
            status => {
                let reason = format!(
                    "the worker reported {status}: {}",
                    report.error.as_ref().unwrap_or(&report.summary)
                );
                Some(failed(FailureKind::WorkerIncomplete, &reason, false))
            }
        },
        (Ending::Limit(reason), None) => Some(failed(FailureKind::LimitExceeded, reason, false)),
        (Ending::Broke(kind, reason), None) => Some(failed(*kind, reason, *kind != FailureKind::ProviderPermanent)),
        (Ending::Settled, None) => None,
    }
}

/// The verdict once the contract has been checked.
pub(crate) fn verdict_with_contract(
    run: &RunEnd,
    report: &ReportFile,
    contract: &Contract,
    findings: &Findings,
) -> Verdict {
    let broken: Vec<_> = findings
        .checks
        .iter()
        .filter(|check| !check.passed)
        .map(|check| &check.detail)
        .collect();
    if findings.changed_a_file && broken.is_empty() && contract.asks_for_something() {
        return Verdict::Success;
    }
    if report.valid().is_none() {
        let Some(turn) = run
            .last_turn
            .as_ref()
            .filter(|turn| !turn.text.trim().is_empty() || turn.stop_reason == StopReason::Length)
        else {
            return failed(
                FailureKind::WorkerIncomplete,
                "the last turn had no visible text, and there is no report",
                true,
            );
        };
        if findings.wrote_a_call_as_text {
            return failed(FailureKind::WorkerIncomplete, CALL_AS_TEXT, true);
        }
        if turn.stop_reason == StopReason::Length {
            return failed(
                FailureKind::WorkerIncomplete,
                "the last turn was cut off at the model's output limit",
                true,
            );
        }
        if *report == ReportFile::Absent
            && let Some(question) = question::asked(&turn.text)
        {
            return Verdict::Blocked(question);
        }
        if findings.has_given_up {
            let reason = format!(
                "it gave no report, changed no file, and said that it failed: {}",
                turn.text.trim()
            );
            return failed(FailureKind::WorkerIncomplete, &reason, false);
        }
    }
    match report {
        _ if !broken.is_empty() && contract.audit_only != Some(true) => {
            failed(FailureKind::AcceptanceFailed, &some_of(broken), false)
        }
        ReportFile::Malformed(cause) => failed(
            FailureKind::ProtocolError,
            &format!("job-report.json is malformed: {cause}"),
            false,
        ),
        ReportFile::Absent if findings.has_done_nothing && contract.audit_only != Some(true) => {
            failed(FailureKind::WorkerIncomplete, NOTHING_DONE, true)
        }
        ReportFile::Absent | ReportFile::Valid(_) => Verdict::Success,
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, sample::select};
    use serde_json::json;

    use super::{FailureKind::*, *};
    use crate::model::Usage;

    #[derive(Clone, Debug)]
    struct Case {
        ending: Ending,
        report: &'static str,
        text: &'static str,
        cut_off: bool,
        holds: bool,
        asks: bool,
        changed: bool,
        audit_only: bool,
        idle: bool,
        text_call: bool,
        gave_up: bool,
    }

    fn cases() -> impl Strategy<Value = Case> {
        let broke = |kind| Ending::Broke(kind, String::new());
        let endings = vec![
            Ending::Settled,
            Ending::Settled,
            Ending::Settled,
            Ending::Cancelled,
            Ending::Limit(String::new()),
            broke(WorkerStalled),
            broke(ProviderPermanent),
        ];
        let reports = vec![
            "absent",
            "absent",
            "malformed",
            "completed",
            "partial",
            "error",
            "blocked",
        ];
        (
            select(endings),
            select(reports),
            select(vec![" ", "Done.", "Which one?"]),
            any::<[bool; 8]>(),
        )
            .prop_map(
                |(ending, report, text, [cut_off, holds, asks, changed, audit_only, idle, text_call, gave_up])| Case {
                    gave_up,
                    ending,
                    report,
                    text,
                    cut_off,
                    holds,
                    asks,
                    changed,
                    audit_only,
                    idle,
                    text_call,
                },
            )
    }

    fn judge(case: &Case) -> (&'static str, FailureKind, bool) {
        let stop_reason = if case.cut_off {
            StopReason::Length
        } else {
            StopReason::Stop
        };
        let turn = Turn {
            stop_reason,
            text: case.text.into(),
            error: Option::None,
            usage: Usage::default(),
        };
        let run = RunEnd {
            ending: case.ending.clone(),
            last_turn: Some(turn),
        };
        let report = if case.report == "absent" {
            ReportFile::Absent
        } else {
            ReportFile::from_json(&json!({"status": case.report, "summary": ""}).to_string())
        };
        let commands = if case.asks { vec!["true".into()] } else { vec![] };
        let contract = Contract {
            commands,
            audit_only: Some(case.audit_only),
            ..Contract::default()
        };
        let findings = Findings {
            checks: vec![Check::new("any", case.holds, String::new())],
            changed_a_file: case.changed,
            has_done_nothing: case.idle,
            has_given_up: case.gave_up,
            wrote_a_call_as_text: case.text_call,
        };
        match verdict_before_contract(&run, &report)
            .unwrap_or_else(|| verdict_with_contract(&run, &report, &contract, &findings))
        {
            Verdict::Success => ("success", None, false),
            Verdict::Blocked(_) => ("blocked", None, false),
            Verdict::Aborted => ("aborted", None, false),
            Verdict::Failed { kind, retryable, .. } => ("error", kind, retryable),
        }
    }

    proptest! {
        #![proptest_config(crate::testing::seeded(4096))]

        #[test]
        fn the_first_row_of_the_manual_that_applies_decides(case in cases()) {
            let no_valid_report = matches!(case.report, "absent" | "malformed");
            let rows = [
                (case.ending == Ending::Cancelled, ("aborted", None, false)),
                (case.report == "blocked", ("blocked", None, false)),
                (matches!(case.report, "partial" | "error"), ("error", WorkerIncomplete, false)),
                (no_valid_report && matches!(case.ending, Ending::Limit(_)), ("error", LimitExceeded, false)),
                (no_valid_report && matches!(case.ending, Ending::Broke(WorkerStalled, _)), ("error", WorkerStalled, true)),
                (no_valid_report && matches!(case.ending, Ending::Broke(ProviderPermanent, _)), ("error", ProviderPermanent, false)),
                (case.changed && case.holds && case.asks, ("success", None, false)),
                (no_valid_report && (case.text == " " || case.cut_off || case.text_call), ("error", WorkerIncomplete, true)),
                (case.report == "absent" && case.text == "Which one?", ("blocked", None, false)),
                (no_valid_report && case.gave_up, ("error", WorkerIncomplete, false)),
                (!case.holds && !case.audit_only, ("error", AcceptanceFailed, false)),
                (case.report == "malformed", ("error", ProtocolError, false)),
                (case.report == "absent" && case.idle && !case.audit_only, ("error", WorkerIncomplete, true)),
                (true, ("success", None, false)),
            ];
            prop_assert_eq!(judge(&case), rows.into_iter().find(|(applies, _)| *applies).unwrap().1);
        }
    }
}
