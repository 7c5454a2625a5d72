//! The first view: what needs a person in any project, and then the batches.

use jiff::{SignedDuration, Timestamp};
use maud::{Markup, html};

use super::{
    controls,
    layout::{Share, bar, empty, page, progress_bar},
};
use crate::{
    Triage,
    model::{
        BatchStatus, Result,
        text::{count_of, one_line},
    },
    report::html::{badge, dollars, duration},
    web::{
        address::Address,
        review::ReviewList,
        site::{Batch, DaySpend, Project, Site},
    },
};

/// How many finished batches of a project are listed.
const MOST_FINISHED: usize = 30;
/// How long after its end a batch is searched for changes that no one has marked. That covers a weekend.
const REVIEWED_WITHIN: SignedDuration = SignedDuration::from_hours(72);
/// How many of a project's newest batches are searched, however old they are.
const ALWAYS_SEARCHED: usize = 3;

/// A row of the list of batches.
struct ListedBatch {
    project: Project,
    status: BatchStatus,
}

pub(in crate::web) fn home(site: &Site, _: &Address) -> Result<Markup> {
    let projects = site.projects()?;
    let has_several_projects = projects.len() > 1;
    let mut listed = Vec::new();
    let mut needs = Vec::new();
    let mut reviews = Vec::new();
    for project in projects {
        for (age, record) in project.client.store.batches()?.into_iter().enumerate() {
            let mut status = record.status;
            let is_unfinished =
                !status.status.has_ended() || !project.client.store.controls(&status.batch_id)?.is_empty();
            let is_recent = status
                .finished_at
                .is_some_and(|end| Timestamp::now().duration_since(end) < REVIEWED_WITHIN);
            if is_unfinished || is_recent || age < ALWAYS_SEARCHED {
                let batch = site.batch_of(project.clone(), &status.batch_id)?;
                let place = place(&batch, has_several_projects);
                needs.extend(waiting_cards(&batch, &place));
                reviews.extend(review_card(&batch, &place)?);
                // The stored state of a batch whose supervisor was killed says that it runs.
                status.status = batch.status.status;
                status.counts.clone_from(&batch.status.counts);
            }
            if is_unfinished || age < MOST_FINISHED {
                listed.push(ListedBatch {
                    project: project.clone(),
                    status,
                });
            }
        }
    }
    listed.sort_by_key(|batch| {
        (
            batch.status.status.has_ended(),
            std::cmp::Reverse(batch.status.started_at),
        )
    });
    let title = if needs.is_empty() { "Home" } else { "Needs you" };
    needs.extend(reviews);

    let content = html! {
        @if listed.is_empty() {
            (empty("No batch has run here yet.", html! { "Start one with " code { "pi-actors run" } ", and it appears here." }))
        } @else {
            h1 { "Needs you" }
            div #needs {
                @if needs.is_empty() { (empty("Nothing needs you.", html! { "Questions and changes to read appear here." })) }
                @for card in &needs { (card) }
            }
            h2 { "Batches" }
            @if let Some(spend) = site.day_spend()? { (day_spend(&spend)) }
            ul.batches #batches { @for batch in &listed { (batch_row(batch, has_several_projects)) } }
        }
    };
    Ok(page(title, html! {}, content))
}

/// A link that says which batch a card is about.
fn place(batch: &Batch, with_project: bool) -> Markup {
    html! {
        a.quiet href=(batch.link("batch")) {
            "in " @if with_project { (batch.project.name()) " / " } (one_line(&batch.status.batch_name, 60))
        }
    }
}

/// The cards for a batch's waiting jobs and for resuming it, if it needs either.
fn waiting_cards(batch: &Batch, place: &Markup) -> Option<Markup> {
    let triage = Triage::of(&batch.status);
    if triage.waiting.is_empty() && !controls::can_be_resumed(batch) {
        return None;
    }
    Some(html! { (controls::waiting_jobs(batch, &triage, place)) (controls::resume(batch, place)) })
}

/// The card that leads to a batch's unmarked changes, if it has some and is not running.
fn review_card(batch: &Batch, place: &Markup) -> Result<Option<Markup>> {
    let list = ReviewList::ungrouped(batch)?;
    let unmarked: Vec<_> = list.changes.iter().filter(|change| change.mark.is_none()).collect();
    if unmarked.is_empty() || batch.is_running() {
        return Ok(None);
    }
    let with_concerns = unmarked.iter().filter(|change| !change.job.concerns.is_empty()).count();
    Ok(Some(html! {
        section.card.info.resume id={ "review-" (batch.id()) } {
            div {
                h3 { (count_of(unmarked.len(), "change")) " to review " (place) }
                p { (batch.status.tally()) @if with_concerns > 0 { "; " (with_concerns) " with concerns" } }
            }
            a.button.primary href=(batch.link("review")) { "Review" }
        }
    }))
}

fn day_spend(spend: &DaySpend) -> Markup {
    let words = format!(
        "{} of {} spent in the last 24 hours",
        dollars(spend.spent),
        dollars(spend.cap)
    );
    let share = Share {
        class: if spend.spent < spend.cap { "running" } else { "error" }.into(),
        amount: spend.spent,
    };
    html! { div.day #day { p { (words) } (bar(&words, &[share], spend.cap)) } }
}

fn batch_row(listed: &ListedBatch, with_project: bool) -> Markup {
    let ListedBatch { project, status } = listed;
    let age_ms = Timestamp::now().as_millisecond() - status.started_at.as_millisecond();
    html! {
        li id={ "batch-" (project.key) "-" (status.batch_id) } {
            a href=(project.link("batch", &status.batch_id)) {
                span.name {
                    b { @if with_project { (project.name()) " / " } (one_line(&status.batch_name, 60)) }
                    span.quiet title=(status.batch_id) { "started " (rough_duration(age_ms)) " ago" }
                }
                span { (badge(status.status)) }
                span.tally { (progress_bar(status)) span.quiet { (status.tally()) } }
                span.number { (status.usage.estimate_prefix()) (dollars(status.usage.cost)) }
            }
        }
    }
}

/// A length of time in its largest unit alone.
fn rough_duration(ms: i64) -> String {
    let unit = [86_400_000, 3_600_000, 60_000]
        .into_iter()
        .find(|unit| ms >= *unit)
        .unwrap_or(1000);
    duration(ms / unit * unit)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_day_past_its_cap_fills_the_bar_in_the_colour_of_an_error() {
        let markup = day_spend(&DaySpend {
            spent: 120.0,
            cap: 100.0,
        })
        .into_string();
        assert!(markup.contains("$120.00 of $100.00"), "{markup}");
        assert!(
            markup.contains(r#"class="error" x="0.00%" width="100.00%""#),
            "{markup}"
        );
    }
}
