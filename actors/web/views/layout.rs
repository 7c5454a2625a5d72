//! The frame around every view, and the small parts that several views use.

use maud::{DOCTYPE, Markup, html};

use crate::{
    model::{BatchStatus, Error, JobState, text::one_line},
    web::{address::Link, site::Batch},
};

/// The views of a batch that have a tab.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Tab {
    Jobs,
    Review,
    Finish,
}

/// A whole page. `tabs` go into its header.
pub(super) fn page(title: &str, tabs: Markup, content: Markup) -> Markup {
    html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (title) " · pi-actors" }
                link rel="icon" href="icon.svg";
                link rel="stylesheet" href="report.css";
                link rel="stylesheet" href="page.css";
                script type="module" src="page.js" {}
            }
            body {
                a.skip href="#content" { "Skip to the content" }
                header #header {
                    a.brand href="./" data-key="h" { img src="icon.svg" alt="" width="20" height="20"; "pi-actors" }
                    (tabs)
                }
                p #offline role="alert" hidden {
                    b { "Disconnected. " }
                    "This may be out of date. If pi-actors web was started again, open its new URL."
                }
                noscript { p.note { "This page needs JavaScript to stay current and to send your decisions." } }
                main #content { (content) }
                p #notice role="status" {}
            }
        }
    }
}

/// A whole page with a batch's tabs.
pub(super) fn batch_page(batch: &Batch, current: Tab, title: &str, content: Markup) -> Markup {
    let tab = |tab: Tab, view: &str, label: &str| {
        html! { a href=(batch.link(view)) aria-current=[(tab == current).then_some("page")] { (label) } }
    };
    let tabs = html! {
        span.place { (one_line(&batch.status.batch_name, 60)) }
        nav aria-label="Views of the batch" {
            (tab(Tab::Jobs, "batch", "Jobs"))
            (tab(Tab::Review, "review", "Review"))
            (tab(Tab::Finish, "finish", if batch.is_a_queue() { "Publish" } else { "Finish" }))
            a href=(batch.link("report")) { "Report" }
        }
    };
    page(title, tabs, content)
}

pub(in crate::web) fn error(error: &Error) -> Markup {
    let content = html! {
        div.empty { h1 { "This cannot be shown" } p #fault { (error.message) } a.button href="./" { "Go to the start" } }
    };
    page("Error", html! {}, content)
}

/// What stands in place of a list that has nothing in it.
pub(super) fn empty(headline: &str, explanation: Markup) -> Markup {
    html! { div.empty { b { (headline) } p { (explanation) } } }
}

/// A part that the script fills from `source`. It is filled again only if its address changes.
pub(super) fn filled_later(source: &Link, what: &str) -> Markup {
    html! { div id=(source) data-source=(source) { p.loading { "Reading " (what) "…" } } }
}

/// A part of a bar.
pub(super) struct Share {
    /// The class that gives the part its colour.
    pub class: String,
    pub amount: f64,
}

/// A bar in which the shares lie side by side. `whole` is the amount that would fill it.
pub(super) fn bar(label: &str, shares: &[Share], whole: f64) -> Markup {
    let mut parts = Vec::new();
    let mut start = 0.0;
    for share in shares {
        let width = if whole > 0.0 {
            (100.0 * share.amount / whole).min(100.0)
        } else {
            0.0
        };
        parts.push(html! { rect class=(share.class) x=(format!("{start:.2}%")) width=(format!("{width:.2}%")) height="100%" {} });
        start += width;
    }
    html! { svg.bar role="img" aria-label=(label) { @for part in parts { (part) } } }
}

/// The batch's jobs by state, with the successes first.
pub(super) fn progress_bar(batch: &BatchStatus) -> Markup {
    let mut shares = Vec::new();
    for (state, count) in batch.counts.iter().filter(|(state, _)| **state != JobState::Queued) {
        let share = Share {
            class: state.to_string(),
            amount: *count as f64,
        };
        let position = if *state == JobState::Success { 0 } else { shares.len() };
        shares.insert(position, share);
    }
    bar(&batch.tally(), &shares, batch.counts.values().sum::<usize>() as f64)
}
