//! The forms with which a person answers a job, and moves a batch on.

use maud::{Markup, html};

use crate::{
    Triage,
    model::{
        BatchState, JobStatus, PauseReason,
        text::{count_of, head, some_of},
    },
    report::html::badge,
    web::site::Batch,
};

const MOST_QUESTIONS: usize = 20;
const LONGEST_QUESTION: usize = 10_000;

/// A form for one `Action`, which is named as in its JSON.
pub(super) fn form(batch: &Batch, action: &str, fields: Markup) -> Markup {
    html! { form method="post" action=(batch.link("act")) { (hidden("action", action)) (fields) } }
}

pub(super) fn hidden(name: &str, value: impl std::fmt::Display) -> Markup {
    html! { input type="hidden" name=(name) value=(value); }
}

/// A box for a person's words, with the button that sends them.
pub(super) fn text_box(label: &str, button: &str) -> Markup {
    html! {
        div.compose {
            textarea name="text" rows="1" required aria-label=(label) placeholder=(label) {}
            button.primary { (button) }
        }
    }
}

/// The button that retries these jobs.
pub(super) fn retry(batch: &Batch, jobs: &[&JobStatus], label: &str) -> Markup {
    let fields = html! {
        @for job in jobs { (hidden("jobs", &job.id)) }
        button { (label) }
    };
    form(batch, "retry", fields)
}

/// A card for each job that waits for a person. `place` is a link that says which batch the card is about. It is empty
/// on a view of one batch.
pub(super) fn waiting_jobs(batch: &Batch, triage: &Triage<'_>, place: &Markup) -> Markup {
    let more = triage.waiting.len().saturating_sub(MOST_QUESTIONS);
    html! {
        @for job in triage.waiting.iter().take(MOST_QUESTIONS) { (waiting_job(batch, job, place)) }
        @if more > 0 {
            p.quiet { a href={ (batch.link("batch")) "#jobs" } { (more) " more are waiting." } }
        }
    }
}

/// The card of one job that waits for a person, with the forms that answer it.
pub(super) fn waiting_job(batch: &Batch, job: &JobStatus, place: &Markup) -> Markup {
    let asked = job.question.as_deref().or(job.reason.as_deref()).unwrap_or_default();
    let choices = html! {
        (hidden("job", &job.id))
        div.buttons { @for choice in &job.choices { button name="text" value=(choice) { (choice) } } }
    };
    let label = if job.is_held() {
        "Or send it back, with what to do instead"
    } else {
        "Your answer"
    };
    html! {
        section.card.held id={ "waiting-" (batch.id()) "-" (job.id) "-" (job.attempts) } {
            h3 { a href=(batch.job_link("job", &job.id)) { (job.id) } " " (badge(job.status)) " " (place) }
            p.prose { (head(asked, LONGEST_QUESTION)) }
            @if job.question.is_none() {
                (retry(batch, &[job], "Retry"))
            } @else {
                @if job.is_held() {
                    div.buttons { a.button href=(batch.job_link("review", &job.id)) { "Read the change" } }
                } @else if !job.choices.is_empty() {
                    (form(batch, "answer", choices))
                }
                (form(batch, "answer", html! { (hidden("job", &job.id)) (text_box(label, "Answer")) }))
            }
        }
    }
}

/// Whether the batch stands still, and would get further if it were resumed.
pub(super) fn can_be_resumed(batch: &Batch) -> bool {
    let status = &batch.status;
    let only_waits_for_its_jobs = matches!(status.reason, Some(PauseReason::Blocked | PauseReason::Quarantined));
    let has_work_left = !status.status.has_ended() && !only_waits_for_its_jobs;
    !batch.is_running() && (has_work_left || !status.stored_controls.is_empty())
}

/// A field for each limit of the budget. One that is spent has a suggested value.
fn budget_fields(batch: &Batch) -> Markup {
    let suggested = |name: &str| {
        let prefix = format!("budget.{name}=");
        let mut settings = batch.status.suggested_budget.iter();
        settings.find_map(|setting| setting.strip_prefix(&prefix))
    };
    html! {
        @for (name, label) in [("cost", "Dollars"), ("tokens", "Tokens"), ("time", "Time")] {
            label { (label) input name=(name) value=[suggested(name)] placeholder="unchanged" size="9"; }
        }
    }
}

/// The form that changes the budget of a running batch.
pub(super) fn raise_the_budget(batch: &Batch) -> Markup {
    let fields = html! { div.buttons { (budget_fields(batch)) button { "Set the budget" } } };
    html! {
        @if batch.is_running() {
            details #budget { summary { "Raise the budget" } (form(batch, "budget", fields)) }
        }
    }
}

/// The card that resumes a batch, if it can be resumed. It also takes a new budget.
pub(super) fn resume(batch: &Batch, place: &Markup) -> Markup {
    if !can_be_resumed(batch) {
        return html! {};
    }
    let status = &batch.status;
    let stored = &status.stored_controls;
    let fields = html! {
        details open[!status.suggested_budget.is_empty()] {
            summary { "Raise the budget" }
            div.buttons { (budget_fields(batch)) }
        }
        button.primary { @if stored.is_empty() { "Resume" } @else { "Carry out and resume" } }
    };
    html! {
        section.card.held.resume id={ "resume-" (batch.id()) "-" (status.suggested_budget.concat()) } {
            div {
                h3 {
                    @if stored.is_empty() { "The batch is " (status.status) }
                    @else { (count_of(stored.len(), "decision")) " to carry out" }
                    " " (place)
                }
                @if !stored.is_empty() {
                    p { (some_of(stored)) }
                } @else if status.status == BatchState::Interrupted {
                    p { "No supervisor is running it." }
                } @else if let Some(message) = &status.message {
                    p { (message) }
                }
            }
            (form(batch, "resume", fields))
        }
    }
}

/// The Pause and Stop buttons, if the batch is running.
pub(super) fn pause_and_stop(batch: &Batch) -> Markup {
    let stop = html! { button.danger data-confirm="End the running jobs? Their work is kept." { "Stop" } };
    html! {
        @if batch.is_running() {
            (form(batch, "pause", html! { button title="Let running jobs finish, and start no more" { "Pause" } }))
            (form(batch, "stop", stop))
        }
    }
}
