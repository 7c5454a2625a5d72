//! Renders a report's tables: the models, the jobs' data, the manager's decisions, what landed, and every job.

use maud::{Markup, html};

use super::{
    rows::left_out,
    timeline::TimeSpent,
    units::{dollars, duration},
};
use crate::{
    model::{Decision, JobState, JobStatus, text::one_line},
    report::input::ReportInput,
};

/// The most rows of a table that is shown open. A longer one is folded, unless it is the last thing on the page.
const MOST_OPEN_ROWS: usize = 30;
const MOST_DECISIONS: usize = 500;

/// What each model has finished and spent. The table is left out unless there are several to compare.
pub(super) fn models(input: &ReportInput) -> Markup {
    let head =
        html! { th { "Model" } th.number { "Successes" } th.number { "Spent" } th.number { "Cost of a success" } };
    let rows = input.status.models.iter().map(|(model, tally)| {
        html! {
            tr {
                td.id { (model) }
                td.number { (tally.successes) }
                td.number { (dollars(tally.usage.cost)) }
                td.number { (tally.cost_of_a_success().map(dollars).unwrap_or_default()) }
            }
        }
    });
    html! {
        @if input.status.models.len() > 1 {
            h2 { "Models" }
            (table(head, rows.collect()))
        }
    }
}

/// The data that the jobs have reported, if they have any.
pub(super) fn data(input: &ReportInput) -> Markup {
    let Some(data) = &input.data else {
        return Markup::default();
    };
    let head = html! { @for name in &data.columns { th { (name) } } };
    let rows = data
        .rows
        .iter()
        .map(|row| html! { tr { td.id { (row[0]) } @for cell in &row[1..] { td { (cell) } } } });
    html! {
        h2 { "Data" }
        @if data.is_cut { p.quiet { code { "pi-actors results" } " has the rest." } }
        (folded(head, rows.collect()))
    }
}

pub(super) fn decisions(input: &ReportInput) -> Markup {
    let all = &input.history.decisions;
    let earlier = all.len().saturating_sub(MOST_DECISIONS);
    let head = html! { th { "Review" } th { "Job" } th { "Proposal" } th { "The gate" } th { "Diagnosis" } };
    html! {
        @if !all.is_empty() {
            h2 { "The manager's decisions" }
            @if earlier > 0 { p.quiet { "The first " (earlier) " are only in " code { "events.jsonl" } "." } }
            (folded(head, all[earlier..].iter().map(decision).collect()))
        }
    }
}

fn decision(decision: &Decision) -> Markup {
    let (class, verdict) = if decision.accepted {
        ("success", "accepted")
    } else {
        ("error", "rejected")
    };
    html! {
        tr {
            td { (decision.review) }
            td.id { (decision.job_id.as_ref().map_or("the batch", |job| job.as_str())) }
            td { (decision.action) }
            td { span class=(class) { (verdict) } ": " (one_line(&decision.reason, 400)) }
            td.words { (one_line(&decision.diagnosis, 1000)) }
        }
    }
}

/// What the batch has delivered: a queue's commits, or the files that a plain batch has changed.
pub(super) fn landed(input: &ReportInput, shown: &[&JobStatus]) -> Markup {
    match &input.status.branch {
        Some(branch) => commits(input, shown, branch),
        None => changed_files(input, shown),
    }
}

fn changed_files(input: &ReportInput, shown: &[&JobStatus]) -> Markup {
    let mut rows = Vec::new();
    for job in shown {
        if job.status == JobState::Success && input.changed(&job.id).is_some() {
            rows.push(html! { tr { (job_and_files(input, job)) } });
        }
    }
    html! {
        @if !rows.is_empty() {
            h2 { "What changed" }
            (folded(html! { th { "Job" } th { "Files" } }, rows))
        }
    }
}

fn commits(input: &ReportInput, shown: &[&JobStatus], branch: &str) -> Markup {
    let count = input.status.jobs.iter().filter(|job| job.commit.is_some()).count();
    let mut commits: Vec<_> = shown
        .iter()
        .filter_map(|job| Some((job, job.commit.as_ref()?)))
        .collect();
    commits.sort_by_key(|(job, _)| job.finished_at);
    let rows = commits
        .into_iter()
        .map(|(job, commit)| html! { tr { td { code { (format!("{commit:.10}")) } } (job_and_files(input, job)) } });
    html! {
        h2 { "What landed" }
        p { (count) " of " (input.status.jobs.len()) " jobs, on the branch " code { (branch) } "." }
        (folded(html! { th { "Commit" } th { "Job" } th { "Files" } }, rows.collect()))
    }
}

fn job_and_files(input: &ReportInput, job: &JobStatus) -> Markup {
    html! {
        td.id { a href={ "#job-" (job.id) } { (job.id) } }
        td.words {
            @if let Some(changed) = input.changed(&job.id) {
                (changed.some.join(", "))
                @if changed.count > changed.some.len() { " and " (changed.count - changed.some.len()) " more" }
            }
        }
    }
}

pub(super) fn jobs(input: &ReportInput, shown: &[&JobStatus]) -> Markup {
    let head = html! {
        th { "Job" } th { "Status" } th.number { "Attempts" } th.number { "Cost" } th.number { "Time" }
        th { "Spent on" } th { "Outcome" }
    };
    html! {
        h2 { "Jobs" }
        (left_out(&input.status))
        (table(head, shown.iter().map(|job| job_row(input, job)).collect()))
    }
}

fn job_row(input: &ReportInput, job: &JobStatus) -> Markup {
    let spent = TimeSpent::of(input, [job]);
    let gist = match job.status {
        JobState::Success => job.summary.as_ref(),
        _ => job.question.as_ref().or(job.activity.as_ref()).or(job.reason.as_ref()),
    };
    html! {
        tr id={ "job-" (job.id) } {
            td.id title=(one_line(&job.name, 200)) { (job.id) }
            td class=(job.status) { (job.status) @if let Some(proof) = job.proof { " " span class=(proof) { (proof) } } }
            td.number { (job.attempts) }
            td.number { (job.usage.estimate_prefix()) (dollars(job.usage.cost)) }
            td.number { (duration(spent.total())) }
            td { (spent.bar()) }
            td.words {
                (one_line(gist.map_or("", String::as_str), 600))
                @if input.status.models.len() > 1 && job.attempts > 0 { p.quiet { "On " (job.model) } }
                @for one in &job.tries {
                    p.quiet { (one.id) ": " (one.status) " " (one_line(one.reason.as_deref().unwrap_or_default(), 200)) }
                }
                @if let Some(why) = &job.claimed_because { p.quiet { "Claimed: " (one_line(why, 400)) } }
                @for concern in &job.concerns { p.note { "Concern: " (one_line(concern, 400)) } }
                @for warning in &job.warnings { p.note { (one_line(warning, 400)) } }
            }
        }
    }
}

/// A table that is folded away if it is long, and left out if it is empty.
fn folded(head: Markup, rows: Vec<Markup>) -> Markup {
    match rows.len() {
        0 => Markup::default(),
        1..=MOST_OPEN_ROWS => table(head, rows),
        count => html! { details { summary { "Show all " (count) } (table(head, rows)) } },
    }
}

fn table(head: Markup, rows: Vec<Markup>) -> Markup {
    html! { div.table { table { thead { tr { (head) } } tbody { @for row in rows { (row) "\n" } } } } }
}
