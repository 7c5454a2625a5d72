//! Collects the evidence that reports show for a failure.

use crate::model::{Attempt, Check, JobStatus};

/// One piece of evidence.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct FailureDetail {
    pub title: String,
    /// The evidence itself. It is empty where the title says it all.
    pub text: String,
}

/// The evidence for a job's failure: its failed checks, its report's error, its summary and the end of pi's stderr.
/// `on_the_branch` are the checks that failed when a queue's job was joined with the branch.
pub(super) fn failure_details(job: &JobStatus, last: Option<&Attempt>, on_the_branch: &[Check]) -> Vec<FailureDetail> {
    let failed = last
        .into_iter()
        .flat_map(|attempt| &attempt.checks)
        .chain(on_the_branch)
        .filter(|check| !check.passed);
    let checks = failed.map(|check| FailureDetail {
        title: format!("{}: {}", check.key, check.detail),
        text: check.output.clone(),
    });
    let texts = [
        (
            "The error in its report",
            last.and_then(|attempt| attempt.report.as_ref()?.error.as_ref()),
        ),
        ("What it said", job.summary.as_ref()),
        ("The end of pi's stderr", last.map(|attempt| &attempt.stderr_tail)),
    ];
    let mut details: Vec<_> = checks.collect();
    for (title, text) in texts {
        let text = text.map_or("", |text| text.trim());
        if !text.is_empty() {
            details.push(FailureDetail {
                title: title.into(),
                text: text.into(),
            });
        }
    }
    details
}
