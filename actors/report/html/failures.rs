//! Renders what needs a person: questions, and failures by cause with their evidence.

use maud::{Markup, html};

use crate::{
    model::{
        BatchStatus, FailureCause, JobState, JobStatus, group_by_cause,
        text::{count_of, head, one_line},
    },
    report::input::ReportInput,
};

/// How many causes get a card. The jobs of the rest are only listed.
const MOST_CAUSES: usize = 50;
const MOST_QUESTIONS: usize = 50;
/// How many jobs of one cause show their evidence.
const MOST_WITH_EVIDENCE: usize = 10;
/// How many further jobs are listed by their ids.
const MOST_NAMED: usize = 200;
/// How many questions and causes are shown open. The rest are folded, or they would push the rest of the page out of
/// sight.
const MOST_OPEN: usize = 3;
/// The most bytes that are shown of one question or one piece of evidence.
const LONGEST_DETAIL: usize = 10_000;

/// The section on the jobs that are blocked, parked or quarantined.
pub(super) fn questions(batch: &BatchStatus) -> Markup {
    let is_held = |job: &&JobStatus| matches!(job.status, JobState::Blocked | JobState::Parked | JobState::Quarantined);
    let held: Vec<_> = batch.jobs.iter().filter(is_held).collect();
    html! {
        @if !held.is_empty() {
            h2 { "Waiting for a person" }
            section.card.held {
                @for (position, job) in held.iter().take(MOST_QUESTIONS).enumerate() {
                    (question(batch, job, position < MOST_OPEN))
                }
                (others(held.iter().skip(MOST_QUESTIONS)))
            }
        }
    }
}

fn question(batch: &BatchStatus, job: &JobStatus, is_open: bool) -> Markup {
    let id = &job.id;
    let state = job.status;
    let why = job.question.as_deref().or(job.reason.as_deref()).unwrap_or_default();
    let why = head(why, LONGEST_DETAIL);
    let words = if job.question.is_some() {
        format!("answer {id} TEXT")
    } else {
        format!("queue retry {id}")
    };
    html! {
        details open[is_open] {
            summary { b { (id) } " " span class=(state) { (state) } " " (one_line(&why, 100)) }
            pre { (why) }
            @if job.is_held() {
                (command(batch, &format!("show {id}")))
                (command(batch, &format!("accept {id}")))
            }
            (command(batch, &words))
        }
    }
}

/// The section on the failed jobs, with a card for each cause.
pub(super) fn failures(input: &ReportInput) -> Markup {
    let failed = input.status.jobs.iter().filter(|job| job.status == JobState::Error);
    let causes = group_by_cause(failed, |job| FailureCause::of(job));
    html! {
        @if !causes.is_empty() {
            h2 { "Failures" }
            @for (position, jobs) in causes.iter().take(MOST_CAUSES).enumerate() {
                (cause(input, jobs, position < MOST_OPEN))
            }
            (others(causes.iter().skip(MOST_CAUSES).flatten()))
        }
    }
}

/// The card for the jobs that failed for one cause. With `is_open`, the first job's evidence starts unfolded.
fn cause(input: &ReportInput, jobs: &[&JobStatus], is_open: bool) -> Markup {
    let first = jobs[0];
    // Jobs that never started have one reason, and no evidence.
    let with_evidence = if first.attempts == 0 { 1 } else { MOST_WITH_EVIDENCE };
    html! {
        section.card {
            h3 {
                span.error { (first.failure_kind) } " " (count_of(jobs.len(), "job"))
                @if first.retryable { " " span.quiet { "may pass if run again" } }
            }
            @for (position, job) in jobs.iter().take(with_evidence).enumerate() {
                (failure(input, job, is_open && position == 0 && job.attempts > 0))
            }
            (others(jobs.iter().skip(with_evidence)))
        }
    }
}

fn failure(input: &ReportInput, job: &JobStatus, is_open: bool) -> Markup {
    html! {
        details open[is_open] {
            summary { b { (job.id) } " " (one_line(job.reason.as_deref().unwrap_or_default(), 600)) }
            @for detail in input.failure_details(&job.id) {
                h4 { (one_line(&detail.title, 1000)) }
                @if !detail.text.is_empty() { pre { (head(&detail.text, LONGEST_DETAIL)) } }
            }
            (command(&input.status, &format!("show {}", job.id)))
        }
    }
}

/// A line with the ids of jobs for whose details there is no room.
fn others<'a>(mut jobs: impl Iterator<Item = &'a &'a JobStatus>) -> Markup {
    let named: Vec<_> = jobs.by_ref().take(MOST_NAMED).map(|job| job.id.as_str()).collect();
    let more = jobs.count();
    html! {
        @if !named.is_empty() {
            p.quiet { "Also " (named.join(", ")) @if more > 0 { " and " (more) " more" } }
        }
    }
}

/// A command line for the reader to run on this batch.
fn command(batch: &BatchStatus, words: &str) -> Markup {
    html! { p { code.quiet { "pi-actors " (words) " --batch " (batch.batch_id) } } }
}
