//! `report.html`: one file with no script, which loads nothing.

mod axis;
mod charts;
mod failures;
mod rows;
mod tables;
mod timeline;
mod units;

use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::{input::ReportInput, markup::representable};
use crate::model::{Span, text::one_line};
use axis::Axis;
use units::{dollars, duration};

const STYLE: &str = include_str!("style.css");
/// Whatever got past the escaping could still neither run nor fetch.
const POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'";

pub(super) fn html(input: &ReportInput) -> String {
    let (batch, axis) = (&input.status, Axis::new(&input.history));
    let (name, shown) = (one_line(&batch.batch_name, 200), rows::shown(batch));
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta http-equiv="Content-Security-Policy" content=(POLICY);
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (name) ": " (batch.status) }
                style { (PreEscaped(STYLE)) }
            }
            body {
                h1 { (name) " " span class={ "badge " (batch.status) } { (batch.status) } }
                (overview(input, &axis))
                (failures::questions(batch))
                (failures::failures(input))
                (tables::data(input))
                (timeline::timeline(input, &axis, &shown))
                (charts::load(input, &axis))
                (charts::spend(input, &axis))
                (tables::models(input))
                (tables::decisions(input))
                (tables::landed(input, &shown))
                (tables::jobs(input, &shown))
            }
        }
        "\n"
    };
    representable(&page.into_string())
}

fn overview(input: &ReportInput, axis: &Axis<'_>) -> Markup {
    let ReportInput {
        status: batch,
        budget,
        history,
        ..
    } = input;
    let [start, end] = [history.start, history.end].map(|at| at.strftime("%Y-%m-%d %H:%M:%S"));
    let totals = [
        (
            batch.jobs.iter().map(|job| job.attempts).sum::<u32>().to_string(),
            "attempts",
            None,
        ),
        (
            duration(axis.length),
            "time",
            budget.time.map(|time| Span(time).to_string()),
        ),
        (
            dollars(batch.usage.cost),
            if batch.usage.estimated {
                "spent (estimated)"
            } else {
                "spent"
            },
            budget.cost.map(dollars),
        ),
        (
            batch.usage.tokens.to_string(),
            "tokens",
            budget.tokens.map(|tokens| tokens.to_string()),
        ),
    ];
    let (removed, of_the_checks) = (batch.removed_work_note(), batch.check_notes());
    html! {
        p.quiet { "Batch " (batch.batch_id) ", from " (start) " to " (end) " UTC" }
        ul.figures {
            @for (state, count) in &batch.counts {
                li { b class=(state) { (count) } " " (state) }
            }
            @for (proof, count) in &batch.proofs {
                li { b class=(proof) { (count) } " " (proof) }
            }
            @for (figure, label, limit) in &totals {
                li { b.total { (figure) } " " (label) @if let Some(limit) = limit { " of " (limit) } }
            }
        }
        @if let Some(parts) = batch.usage.parts() { p.quiet { "Tokens: " (parts) @if let Some(share) = batch.usage.cache_share() { "; " (share) } } }
        @for note in batch.message.iter().chain(batch.refusals()).chain(&removed).chain(&of_the_checks).chain(&batch.warnings) {
            p.note { (note) }
        }
        @for trouble in &batch.provider_trouble {
            p.note { (trouble) }
        }
    }
}
