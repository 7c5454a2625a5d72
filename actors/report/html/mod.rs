//! A batch as HTML. `report.html` is one file with no script, which loads nothing. The web page shares its parts.

mod axis;
mod charts;
mod failures;
mod goal;
mod live;
mod overview;
mod rows;
mod tables;
mod timeline;
mod units;

use axis::Axis;
pub(crate) use live::LiveCharts;
use maud::{DOCTYPE, Markup, PreEscaped, html};
pub(crate) use overview::{badge, figures, notes};
pub(crate) use units::{dollars, duration};

use super::{input::ReportInput, markup::representable};
use crate::model::text::one_line;

pub(crate) const STYLE: &str = include_str!("style.css");
/// The report's content security policy. Under it, text that got past the escaping could neither run nor fetch.
pub(crate) const POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'";

/// The whole of `report.html`.
pub(super) fn html(input: &ReportInput) -> String {
    let batch = &input.status;
    let axis = Axis::new(&input.history);
    let name = one_line(&batch.batch_name, 200);
    let shown = rows::shown(batch);
    let [start, end] = [input.history.start, input.history.end].map(|at| at.strftime("%Y-%m-%d %H:%M:%S"));
    into_text(html! {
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
                h1 { (name) " " (badge(batch.status)) }
                p.quiet { "Batch " (batch.batch_id) ", from " (start) " to " (end) " UTC" }
                (figures(batch, &input.budget, axis.length))
                (notes(batch))
                (goal::progress(batch, &axis))
                (failures::questions(batch))
                (failures::failures(input))
                (tables::data(input))
                (timeline::timeline(input, &axis, &shown))
                (charts::load(input, &axis))
                (charts::spend(batch, &input.budget, &axis))
                (tables::models(input))
                (tables::decisions(input))
                (tables::landed(input, &shown))
                (tables::jobs(input, &shown))
            }
        }
        "\n"
    })
}

/// The markup's text, with a visible mark in place of each control character.
pub(crate) fn into_text(markup: Markup) -> String {
    representable(&markup.into_string())
}
