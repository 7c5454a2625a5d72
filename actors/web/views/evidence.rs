//! What there is to judge a job's work by: its proof, the reasons to read it, its summary and its checks.

use maud::{Markup, html};

use crate::{
    JobDetail,
    model::{Check, JobState, JobStatus, Proof, Role, text::head},
};

const LONGEST_TEXT: usize = 10_000;

pub(super) fn evidence(detail: &JobDetail) -> Markup {
    let job = &detail.job;
    let checks = latest_checks(detail);
    html! {
        dl.facts {
            @if let Some(reason) = &job.reason {
                @if job.status == JobState::Error {
                    dt.error { "Failed" } dd.prose { (job.failure_kind) ": " (head(reason, LONGEST_TEXT)) }
                } @else if job.question.is_none() {
                    dt { "Reason" } dd.prose { (head(reason, LONGEST_TEXT)) }
                }
            }
            @for concern in &job.concerns { dt.note { "Concern" } dd { (concern) } }
            @for warning in &job.warnings { dt.note { "Warning" } dd { (warning) } }
            @if let Some(summary) = &job.summary { dt { "Summary" } dd.prose { (head(summary, LONGEST_TEXT)) } }
            @if let Some(proof) = job.proof { dt { "Proof" } dd { b class=(proof) { (proof) } ": " (proof_explanation(job, proof)) } }
            @if !checks.is_empty() { dt { "Checks" } dd { @for one in checks { (check(one)) } } }
            @for words in &job.instructions { dt { "You said" } dd { (words) } }
            dt { "Prompt" }
            dd { details { summary { "Show what it was asked" } pre { (head(&detail.prompt, LONGEST_TEXT)) } } }
        }
    }
}

fn proof_explanation(job: &JobStatus, proof: Proof) -> &str {
    match proof {
        Proof::Checked => "its contract, or the queue's checks, held on its work",
        Proof::Already => "its contract held before it began",
        _ => job.claimed_because.as_deref().unwrap_or("it rests on the model's word"),
    }
}

/// The checks of the job's last work, then those of any review of it, and then any that failed on the branch.
fn latest_checks(detail: &JobDetail) -> Vec<&Check> {
    let last_work = detail.attempts.iter().rposition(|attempt| attempt.role != Role::Review);
    let attempts = &detail.attempts[last_work.unwrap_or(0)..];
    attempts
        .iter()
        .flat_map(|attempt| &attempt.checks)
        .chain(&detail.landing_checks)
        .collect()
}

fn check(check: &Check) -> Markup {
    html! {
        div {
            @if check.passed { span.success { "✓ passed" } } @else { span.error { "✗ failed" } }
            " " span.quiet { (check.key) } " " (check.detail)
            @if !check.output.is_empty() { pre { (head(&check.output, LONGEST_TEXT)) } }
        }
    }
}
