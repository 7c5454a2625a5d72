//! The figures and the notes at the top of a batch's page.

use std::fmt::Display;

use maud::{Markup, html};

use super::units::{dollars, duration};
use crate::model::{BatchStatus, BudgetStatus, Span};

/// A state or a proof, in its colour.
pub(crate) fn badge(word: impl Display) -> Markup {
    html! { span class={ "badge " (word) } { (word) } }
}

/// The jobs by state and by proof, and what the batch has spent of its budget.
pub(crate) fn figures(batch: &BatchStatus, budget: &BudgetStatus, worked_ms: i64) -> Markup {
    let attempts: u32 = batch.jobs.iter().map(|job| job.attempts).sum();
    let spent = if batch.usage.estimated {
        "spent (estimated)"
    } else {
        "spent"
    };
    html! {
        ul.figures {
            @for (state, count) in &batch.counts {
                li { b class=(state) { (count) } " " (state) }
            }
            @for (proof, count) in &batch.proofs {
                li { b class=(proof) { (count) } " " (proof) }
            }
            (total(attempts, "attempts", None))
            (total(duration(worked_ms), "time", budget.time.map(|time| Span(time).to_string())))
            (total(dollars(batch.usage.cost), spent, budget.cost.map(dollars)))
            (total(batch.usage.tokens, "tokens", budget.tokens.map(|tokens| tokens.to_string())))
        }
        @if let Some(parts) = batch.usage.parts() {
            p.quiet { "Tokens: " (parts) @if let Some(share) = batch.usage.cache_share() { "; " (share) } }
        }
    }
}

/// One figure of the list, with its label and, if the budget sets one, its limit.
fn total(figure: impl Display, label: &str, limit: Option<String>) -> Markup {
    html! { li { b.total { (figure) } " " (label) @if let Some(limit) = limit { " of " (limit) } } }
}

/// What holds the batch up, and what has looked wrong in it.
pub(crate) fn notes(batch: &BatchStatus) -> Markup {
    let mut notes = Vec::from_iter(batch.message.clone());
    notes.extend(batch.refusals().cloned());
    notes.extend(batch.removed_work_note());
    notes.extend(batch.check_notes());
    notes.extend(batch.warnings.iter().cloned());
    notes.extend(batch.provider_trouble.iter().map(ToString::to_string));
    html! { @for note in notes { p.note { (note) } } }
}
