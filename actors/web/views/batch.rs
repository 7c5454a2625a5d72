//! One batch as it runs: its figures, what it needs, its failures, its charts and its jobs.

use std::sync::{Arc, Mutex};

use jiff::Timestamp;
use maud::{Markup, html};

use super::{
    controls,
    job_table::job_table,
    layout::{Tab, batch_page, progress_bar},
};
use crate::{
    FailureGroup, Triage,
    model::{
        FailureKind, JobState, Result,
        text::{count_of, one_line},
    },
    report::html::{LiveCharts, badge, figures, notes},
    web::{
        address::Address,
        cache::lock,
        site::{Batch, Site},
    },
};

const MOST_CAUSES: usize = 10;
const MOST_NAMED_FOR_A_CAUSE: usize = 12;

pub(in crate::web) fn batch(site: &Site, address: &Address) -> Result<Markup> {
    let batch = site.batch(address)?;
    let status = &batch.status;
    let budget = batch.client().budget(batch.id()).wait()?;
    let triage = Triage::of(status);
    let name = one_line(&status.batch_name, 200);
    let content = html! {
        div.title {
            div {
                h1 { (name) " " (badge(status.status)) }
                p.quiet {
                    (batch.id()) " in " (batch.project.name())
                    @if let Some(branch) = &status.branch { ", on the branch " code { (branch) } }
                }
            }
            div.buttons {
                (controls::pause_and_stop(&batch))
                @if status.counts.contains_key(&JobState::Success) {
                    a.button #review href=(batch.link("review")) { "Review the changes" }
                }
            }
        }
        (progress_bar(status))
        div #figures { (figures(status, &budget, budget.worked.as_millis() as i64)) (notes(status)) }
        (controls::raise_the_budget(&batch))
        div #needs {
            (controls::waiting_jobs(&batch, &triage, &html! {}))
            (controls::resume(&batch, &html! {}))
        }
        div.charts #charts data-source=(batch.link("charts")) data-renew { p.loading { "Reading the history…" } }
        div #failures { (failures(&batch, &triage.failures)) }
        (job_table(&batch, address))
        @if batch.is_running() {
            div #steer-all { (controls::form(&batch, "steer-all", controls::text_box("Tell every job something", "Steer all"))) }
        }
    };
    Ok(batch_page(
        &batch,
        Tab::Jobs,
        &format!("{name}: {}", status.status),
        content,
    ))
}

/// The batch's charts. They are fetched apart, because a large batch's history takes longer to read than its jobs.
pub(in crate::web) fn charts(site: &Site, address: &Address) -> Result<Markup> {
    let batch = site.batch_as_last_read(address)?;
    let budget = batch.client().budget(batch.id()).wait()?;
    let new_charts = || Ok(Arc::new(Mutex::new(LiveCharts::new(&batch.status))));
    let charts = site.charts.get_or_make(batch.key(), new_charts)?;
    lock(&charts).draw(&batch.client().store, &batch.status, &budget, Timestamp::now())
}

/// A card for each cause of failure.
fn failures(batch: &Batch, groups: &[FailureGroup<'_>]) -> Markup {
    let more = groups.len().saturating_sub(MOST_CAUSES);
    html! {
        @if !groups.is_empty() { h2 { "Failures" } }
        @for group in groups.iter().take(MOST_CAUSES) { (cause(batch, group)) }
        @if more > 0 {
            p.quiet { a href=(batch.link("batch").with("state", JobState::Error)) { (count_of(more, "more cause")) } }
        }
    }
}

/// The card for the jobs that have failed for one cause.
fn cause(batch: &Batch, group: &FailureGroup<'_>) -> Markup {
    let first = group.jobs[0];
    let unnamed = group.jobs.len().saturating_sub(MOST_NAMED_FOR_A_CAUSE);
    html! {
        section.card.resume id={ "cause-" (first.id) } {
            div {
                h3 { span.error { (first.failure_kind) } " " (count_of(group.jobs.len(), "job")) }
                p { (one_line(first.reason.as_deref().unwrap_or_default(), 600)) }
                p.names {
                    @for job in group.jobs.iter().take(MOST_NAMED_FOR_A_CAUSE) {
                        a href=(batch.job_link("job", &job.id)) { (job.id) } " "
                    }
                    @if unnamed > 0 { "and " (unnamed) " more" }
                }
                p.quiet { (with_code(group.advice)) }
            }
            @if first.failure_kind != FailureKind::DependencyFailed { (controls::retry(batch, &group.jobs, "Retry")) }
        }
    }
}

/// Renders one of our own sentences, with what stands between backticks as code.
fn with_code(sentence: &str) -> Markup {
    html! {
        @for (position, part) in sentence.split('`').enumerate() {
            @if position % 2 == 1 { code { (part) } } @else { (part) }
        }
    }
}
