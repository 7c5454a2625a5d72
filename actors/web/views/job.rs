//! One job: how it stands, its transcript as it grows, and a box to steer it.

use maud::{Markup, html};

use super::{
    controls::{self, form, hidden, text_box},
    diff::diff_of,
    evidence::evidence,
    layout::{Tab, batch_page},
    transcript::transcript_of,
};
use crate::{
    model::{
        JobState, JobStatus, Result,
        text::{count_of, one_line},
    },
    report::html::{badge, dollars},
    web::{
        address::Address,
        site::{Batch, Site},
    },
};

pub(in crate::web) fn job(site: &Site, address: &Address) -> Result<Markup> {
    let batch = site.batch(address)?;
    let detail = batch.client().job(batch.id(), &address.job).wait()?;
    let job = &detail.job;
    let content = html! {
        div.title {
            (heading(job))
            div.buttons { (buttons(&batch, job)) }
        }
        div #needs {
            @if job.question.is_some() { (controls::waiting_job(&batch, job, &html! {})) }
            (controls::resume(&batch, &html! {}))
        }
        div #evidence { (evidence(&detail)) }
        @if !job.tries.is_empty() {
            nav.chips #tries aria-label="Tries" {
                @for one in &job.tries { a href=(batch.job_link("job", &one.id)) { (one.id) " " b { (one.status) } } }
            }
        }
        section #transcript {
            h2 { "Transcript" }
            (transcript_of(&batch, job, address.file)?)
            @if let Some(activity) = &job.activity { p.activity #activity { (activity) } }
            div #words { (box_for_words(&batch, job)) }
        }
        @if job.status.has_ended() && job.has_changes {
            section #change { h2 { "Change" } (diff_of(&batch, job)) }
        }
    };
    Ok(batch_page(
        &batch,
        Tab::Jobs,
        &format!("{}: {}", job.id, job.status),
        content,
    ))
}

/// The job's id and state, over a line with its name and what it has spent.
pub(super) fn heading(job: &JobStatus) -> Markup {
    html! {
        div {
            h1 { (job.id) " " (badge(job.status)) }
            p.quiet {
                @if job.name != job.id.as_str() { (one_line(&job.name, 200)) " · " }
                (job.model) " · " (count_of(job.attempts as usize, "attempt"))
                " · " (job.usage.estimate_prefix()) (dollars(job.usage.cost))
                @if let Some(commit) = &job.commit { " · " code { (format!("{commit:.10}")) } }
            }
        }
    }
}

fn buttons(batch: &Batch, job: &JobStatus) -> Markup {
    let is_stuck = matches!(
        job.status,
        JobState::Error | JobState::Aborted | JobState::Parked | JobState::Quarantined
    );
    let cancel = html! { (hidden("job", &job.id)) button.danger data-confirm={ "Cancel " (job.id) "?" } { "Cancel" } };
    html! {
        @if job.is_held() || job.status == JobState::Success && job.has_changes {
            a.button href=(batch.job_link("review", &job.id.of_job())) data-key="t" { "Review" kbd { "t" } }
        }
        @if job.can_be_applied {
            (form(batch, "apply", html! { (hidden("job", &job.id)) button { "Apply to the checkout" } }))
        }
        @if is_stuck { (controls::retry(batch, &[job], "Retry")) }
        @if !job.status.has_ended() { (form(batch, "cancel", cancel)) }
    }
}

/// The box that steers a running job or revises one that has ended. It is the same element in both cases, so that a
/// half-written message outlasts the job's end.
fn box_for_words(batch: &Batch, job: &JobStatus) -> Markup {
    if job.attempts == 0 || job.question.is_some() {
        return html! {};
    }
    let (action, label, button) = if job.status.has_ended() {
        ("revise", "Ask for a change", "Revise")
    } else {
        ("steer", "Steer this job before its next turn", "Steer")
    };
    form(
        batch,
        action,
        html! { (hidden("job", &job.id)) (text_box(label, button)) },
    )
}
