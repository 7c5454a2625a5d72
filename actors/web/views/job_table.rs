//! A batch's jobs as a table. They are searched and filtered here, so that a browser gets only one page of them.

use maud::{Markup, html};

use super::{controls::hidden, layout::empty};
use crate::{
    model::{JobState, JobStatus, text::one_line},
    report::html::dollars,
    web::{
        address::{Address, Link},
        site::Batch,
    },
};

const ROWS_PER_PAGE: usize = 100;

pub(super) fn job_table(batch: &Batch, address: &Address) -> Markup {
    let jobs = matching_jobs(&batch.status.jobs, address);
    let last_page_start = jobs.len().saturating_sub(1) / ROWS_PER_PAGE * ROWS_PER_PAGE;
    let start = address.from.min(last_page_start);
    let end = jobs.len().min(start + ROWS_PER_PAGE);
    let searched = batch.link("batch").with("search", &address.search);
    let page_at = |from: usize| searched.clone().with("state", &address.state).with("from", from);
    html! {
        section #jobs {
            h2 { "Jobs" }
            (filters(batch, address, &searched))
            @if jobs.is_empty() {
                (empty("No job matches.", html! { "The search looks at ids, names, summaries and reasons." }))
            } @else {
                table.jobs {
                    thead { tr { th { "Job" } th { "Status" } th.number { "Attempts" } th.number { "Cost" } th { "Latest" } } }
                    tbody { @for job in &jobs[start..end] { (row(batch, job)) } }
                }
            }
            @if jobs.len() > ROWS_PER_PAGE {
                nav.buttons aria-label="Pages of jobs" {
                    span.quiet { (start + 1) "–" (end) " of " (jobs.len()) }
                    @if start > 0 { a.button href={ (page_at(start.saturating_sub(ROWS_PER_PAGE))) "#jobs" } { "Previous" } }
                    @if end < jobs.len() { a.button href={ (page_at(end)) "#jobs" } { "Next" } }
                }
            }
        }
    }
}

/// The jobs that pass the filters, with those that need a look first.
fn matching_jobs<'a>(all: &'a [JobStatus], address: &Address) -> Vec<&'a JobStatus> {
    let wanted = address.search.trim().to_lowercase();
    let has_the_text = |job: &JobStatus| {
        let texts = [job.id.as_str(), &job.name, latest_text(job)];
        texts.iter().any(|text| text.to_lowercase().contains(&wanted))
    };
    let mut jobs: Vec<_> = all.iter().collect();
    if !address.state.is_empty() {
        let state = serde_json::from_value::<JobState>(address.state.as_str().into()).ok();
        jobs.retain(|job| Some(job.status) == state);
    }
    if !wanted.is_empty() {
        jobs.retain(|job| has_the_text(job));
    }
    jobs.sort_by_key(|job| match job.status {
        JobState::Blocked | JobState::Quarantined | JobState::Parked => 0,
        JobState::Running => 1,
        JobState::Error | JobState::Aborted => 2,
        JobState::Success => 3,
        _ => 4,
    });
    jobs
}

/// The links that filter by state, and the search box. `searched` leads to the table with the present search.
fn filters(batch: &Batch, address: &Address, searched: &Link) -> Markup {
    let filter = |state: &str, label: &str, count: usize| {
        html! {
            a href={ (searched.clone().with("state", state)) "#jobs" } aria-current=[(state == address.state).then_some("true")] {
                (label) " " b { (count) }
            }
        }
    };
    html! {
        div.filters {
            nav.chips aria-label="Filter by state" {
                (filter("", "all", batch.status.jobs.len()))
                @for (state, count) in &batch.status.counts { (filter(&state.to_string(), &state.to_string(), *count)) }
            }
            form #search role="search" action="batch" {
                (hidden("project", batch.project.key))
                (hidden("batch", batch.id()))
                (hidden("state", &address.state))
                input type="search" name="search" value=(address.search) aria-label="Search the jobs"
                    placeholder="Search the jobs  /" data-key="/";
            }
        }
    }
}

/// The text for a job's "Latest" column: its summary, or else its question, activity or reason.
fn latest_text(job: &JobStatus) -> &str {
    let text = match job.status {
        JobState::Success => job.summary.as_ref(),
        _ => job.question.as_ref().or(job.activity.as_ref()).or(job.reason.as_ref()),
    };
    text.map_or("", String::as_str)
}

fn row(batch: &Batch, job: &JobStatus) -> Markup {
    html! {
        tr id={ "job-" (job.id) } {
            td.id { a href=(batch.job_link("job", &job.id)) title=(one_line(&job.name, 200)) { (job.id) } }
            td.state.(job.status) { (job.status) @if let Some(proof) = job.proof { " " span class=(proof) { (proof) } } }
            td.number { (job.attempts) }
            td.number { (job.usage.estimate_prefix()) (dollars(job.usage.cost)) }
            td.words {
                @if job.slow { span.note { "slow: " } }
                (one_line(latest_text(job), 300))
                @if let Some(concern) = job.concerns.first() { p.note { (one_line(concern, 300)) } }
            }
        }
    }
}
