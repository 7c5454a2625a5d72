//! A review of a job's work: what its model is shown, and what its reply comes to.

use std::fs;

use super::{AttemptSpec, Conclusion, Executor, Outcome, ReviewSpec, run::End};
use crate::{
    acceptance::{Ending, ReportFile, RunEnd, review_checks, verdict_before_contract},
    adapters::{
        artifacts::AttemptDir,
        pi::Turn,
        prompts::{Prompt, Prompts},
    },
    model::{
        FailureKind, IoContext, Result, Verdict,
        text::{digest, some_of},
    },
    tree::JobTree,
};

/// The largest change that is put in the reviewer's prompt. The reviewer reads a larger one from its file.
const LARGEST_SHOWN: usize = 48 << 10;

/// Words the reviewer's prompt, and writes the job's change to a file in the attempt's folder. Blocks.
pub(super) fn prompt(
    spec: &AttemptSpec,
    review: &ReviewSpec,
    prompts: &Prompts,
    folder: &AttemptDir,
    executor: &Executor,
    tree: &JobTree,
) -> Result<String> {
    let held = &review.work.held;
    let mut change = tree.patch(&spec.cwd)?;
    executor.env.secrets.mask().apply_to(&mut change);
    if let Some(data) = &review.data {
        change += &format!("\nThe data that the job reported:\n{data}\n");
    }
    fs::write(folder.change(), &change).cannot("write", &folder.change())?;
    let change = match change.len() {
        0 => prompts.fill(Prompt::ReviewNothing, &[]),
        // The change cannot hold the mark that ends it, since that depends on all of it.
        1..=LARGEST_SHOWN => prompts.fill(
            Prompt::ReviewChange,
            &[("mark", &format!("{:016x}", digest(&change))), ("change", &change)],
        ),
        _ => {
            let path = tree.view().seen(&folder.change()).to_string();
            let lines = change.lines().count().to_string();
            prompts.fill(Prompt::ReviewLarge, &[("path", &path), ("lines", &lines)])
        }
    };
    let tests = held
        .as_ref()
        .map(|held| prompts.fill(Prompt::ReviewTests, &[("tests", &some_of(held.keys()))]));
    let task = spec.brief.prompt.clone() + &prompts.list_instructions(&spec.brief.instructions);
    let values = [
        ("prompt", &task),
        ("criteria", &review.criteria),
        ("change", &change),
        ("tests", &tests.unwrap_or_default()),
    ];
    Ok(prompts.fill(Prompt::Review, &values.map(|(key, value)| (key, value.as_str()))))
}

/// Turns the reviewer's reply into a verdict. An approval is a success, a rejection a failed check, and a reply that
/// cannot be read a failed audit.
pub(super) fn conclude(end: End, last_turn: Option<Turn>, mut outcome: Outcome) -> Outcome {
    let failed = |kind, reason| Verdict::Failed {
        kind,
        reason,
        retryable: false,
    };
    let verdict = match end {
        End::Interrupted => return outcome,
        End::OutOfQuota(message) => {
            return Outcome {
                conclusion: Conclusion::OutOfQuota(message),
                ..outcome
            };
        }
        End::Judge(ending) if ending != Ending::Settled => {
            verdict_before_contract(&RunEnd { ending, last_turn }, &ReportFile::Absent).expect("it did not settle")
        }
        End::Judge(_) => match review_checks(&outcome.final_text) {
            Err(cause) => failed(
                FailureKind::AuditFailed,
                format!("the reviewer's reply could not be read: {cause}"),
            ),
            Ok(checks) => {
                outcome.checks = checks;
                // The first check is the reviewer's verdict, and the others are its findings.
                let mut reason = outcome.checks[0].detail.clone();
                if outcome.checks.len() > 1 {
                    reason += &format!(": {}", some_of(outcome.checks[1..].iter().map(|check| &check.detail)));
                }
                if outcome.checks[0].passed {
                    Verdict::Success
                } else {
                    failed(FailureKind::AcceptanceFailed, reason)
                }
            }
        },
    };
    Outcome {
        conclusion: Conclusion::Judged(verdict),
        ..outcome
    }
}
