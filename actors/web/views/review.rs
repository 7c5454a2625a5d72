//! One change at a time, with the list of all of them beside it and a key for each decision.

use maud::{Markup, html};

use super::{
    controls::{self, form, hidden},
    diff::diff_of,
    evidence::evidence,
    job::heading,
    layout::{Share, Tab, bar, batch_page, empty},
};
use crate::{
    model::{Proof, Result, ReviewMark, text::count_of},
    web::{
        address::Address,
        change_version::ChangeVersion,
        review::{Change, ReviewList},
        site::{Batch, Site},
    },
};

/// The list shows this many changes on each side of the current one.
const NEIGHBOURS: usize = 120;

pub(in crate::web) fn review(site: &Site, address: &Address) -> Result<Markup> {
    let batch = site.batch(address)?;
    let list = ReviewList::of(site, &batch)?;
    let first_unmarked = || list.changes.iter().position(|change| change.mark.is_none());
    let position = match address.job.as_str() {
        "" if list.changes.is_empty() => None,
        "" => Some(first_unmarked().unwrap_or(0)),
        job => list.position(&job.into()),
    };
    let content = match position {
        Some(position) => html! {
            div.review { (change(&batch, &list, position)?) (sidebar(&batch, &list, position)) }
        },
        None if address.job.is_empty() => empty(
            "There is nothing to review.",
            html! { "A job's change appears here once it has passed, or is held." },
        ),
        None => {
            let links = html! {
                a.button href=(batch.link("job").with("job", &address.job)) { "See the job" } " "
                a.button href=(batch.link("review")) data-key="j" { "Go on reviewing" kbd { "j" } }
            };
            empty(&format!("{} has no change to review now.", address.job), links)
        }
    };
    let title = format!("{} to review", list.count(None));
    Ok(batch_page(&batch, Tab::Review, &title, content))
}

/// The change at this position of the list, with its evidence, its diff and the buttons that decide on it.
fn change(batch: &Batch, list: &ReviewList<'_>, position: usize) -> Result<Markup> {
    let current = &list.changes[position];
    let job = current.job;
    let detail = batch.client().job(batch.id(), job.id.as_str()).wait()?;
    let link_to = |change: &Change<'_>| batch.job_link("review", &change.job.id);
    let previous = position.checked_sub(1).map(|previous| link_to(&list.changes[previous]));
    let next = list
        .changes
        .get(position + 1)
        .map_or_else(|| batch.link("finish"), link_to);
    Ok(html! {
        // The script keeps this address, so that a renewal cannot put another change under the person's fingers.
        article id={ "change-" (job.id) } data-address=(link_to(current)) {
            div.title {
                (heading(job))
                nav.buttons aria-label="Changes" {
                    a.button href=(batch.job_link("job", &job.id)) data-key="t" { "Transcript" kbd { "t" } }
                    @if let Some(previous) = previous { a.button href=(previous) data-key="k" { "Previous" kbd { "k" } } }
                    a.button href=(next) data-key="j" { "Next" kbd { "j" } }
                }
            }
            div #decision .decision { (decision(batch, list, current)) }
            @if job.is_held() {
                section.card.held #held { h3 { "Held for you" } p.prose { (job.question.as_deref().unwrap_or_default()) } }
            }
            div #evidence { (evidence(&detail)) }
            (diff_of(batch, job))
            p.quiet.keys {
                kbd { "n" } " " kbd { "p" } " move through the changed lines. " kbd { "c" }
                ", or a click on a line's number, comments on it."
            }
        }
    })
}

/// The buttons and dialogs that decide on a change, and the mark that it has.
fn decision(batch: &Batch, list: &ReviewList<'_>, current: &Change<'_>) -> Markup {
    let job = current.job;
    let is_similar =
        |other: &&Change<'_>| other.group == current.group && other.job.id != job.id && other.mark.is_none();
    let similar: Vec<_> = list.changes.iter().filter(is_similar).collect();
    let consequence = if job.is_held() {
        "The held work does not land, and nothing of the job stays on the branch."
    } else if batch.is_a_queue() {
        "A new commit takes the change off the branch, if the checks pass without it."
    } else {
        "The change is undone in your checkout at once. A file that was changed again since is left."
    };
    let fields = html! {
        (hidden("change", ChangeVersion::of(job)))
        div.buttons {
            button.primary name="mark" value="accepted" data-key="a" { "Accept" kbd { "a" } }
            button name="mark" value="read" data-key="r" { "Read" kbd { "r" } }
            button type="button" data-opens="revise" data-key="v" { "Revise" kbd { "v" } }
            button.danger type="button" data-opens="reject" data-key="x" { "Reject" kbd { "x" } }
            @if !similar.is_empty() {
                label #group {
                    input type="checkbox" name="withSimilar" data-key="g";
                    "and " (similar.len()) " more of the same shape" kbd { "g" }
                    @for other in &similar { (hidden("similar", ChangeVersion::of(other.job))) }
                }
            }
        }
        dialog #revise aria-label="Revise" {
            h3 { "Revise " (job.id) (also_similar(similar.len())) }
            p.quiet { "The job goes on with your words, and is checked again. Keep reading to comment on more lines." }
            textarea name="comment" rows="8" aria-label="What to change" placeholder="What to change" {}
            (dialog_buttons(ReviewMark::Revised, "Send it back"))
        }
        dialog #reject aria-label="Reject" {
            h3 { "Reject " (job.id) (also_similar(similar.len())) }
            p.quiet { (consequence) }
            @if batch.is_a_queue() || job.is_held() {
                textarea name="why" rows="2" aria-label="Why" placeholder="Why (optional)" {}
            }
            (dialog_buttons(ReviewMark::Rejected, "Reject"))
        }
    };
    let unmark = html! { (hidden("job", &job.id)) button data-key="u" { "Unmark" kbd { "u" } } };
    // A mark for which a control was sent cannot be changed, since the control would stand.
    let is_final = match current.mark {
        Some(ReviewMark::Rejected | ReviewMark::Revised) => true,
        Some(ReviewMark::Accepted) => job.is_held(),
        Some(ReviewMark::Read) | None => false,
    };
    html! {
        @if !is_final { (form(batch, "decide", fields)) }
        @if let Some(mark) = current.mark {
            div.buttons #mark {
                span class={ "badge " (mark) } { (mark) }
                @if !is_final { (form(batch, "unmark", unmark)) }
            }
        }
    }
}

/// The words " and N more" for a dialog's title. The style sheet shows them only while the group's box is ticked.
fn also_similar(count: usize) -> Markup {
    html! { span.if-grouped { " and " (count) " more" } }
}

fn dialog_buttons(mark: ReviewMark, label: &str) -> Markup {
    html! {
        p.error.refusal role="alert" {}
        div.buttons {
            button.primary name="mark" value=(mark) { (label) kbd { "Ctrl ↵" } }
            button type="button" data-closes { "Keep reading" kbd { "Esc" } }
        }
    }
}

/// A bar that shows which share of the changes has each mark.
pub(super) fn marks_bar(list: &ReviewList<'_>) -> Markup {
    let marks = [
        ReviewMark::Accepted,
        ReviewMark::Read,
        ReviewMark::Revised,
        ReviewMark::Rejected,
    ];
    let shares = marks.map(|mark| Share {
        class: mark.to_string(),
        amount: list.count(Some(mark)) as f64,
    });
    bar(
        &format!("{} unmarked", list.count(None)),
        &shares,
        list.changes.len() as f64,
    )
}

/// The list of the changes around the one at this position.
fn sidebar(batch: &Batch, list: &ReviewList<'_>, position: usize) -> Markup {
    let total = list.changes.len();
    let shown = position.saturating_sub(NEIGHBOURS)..total.min(position + NEIGHBOURS);
    let current = &list.changes[position].job.id;
    html! {
        aside #changes {
            p { b { (total - list.count(None)) " of " (total) } " marked" }
            (marks_bar(list))
            @if list.uncompared > 0 { p.loading #comparing { "Comparing " (count_of(list.uncompared, "change")) "…" } }
            nav #list aria-label="All changes" {
                @if shown.start > 0 { p.quiet { (shown.start) " more above" } }
                @for group in list.changes[shown.clone()].chunk_by(|one, next| one.group == next.group) {
                    @let size = list.changes.iter().filter(|change| change.group == group[0].group).count();
                    div.group[size > 1] {
                        @if size > 1 { p.quiet { (size) " of the same shape" } }
                        @for change in group { (list_entry(batch, change, change.job.id == *current)) }
                    }
                }
                @if shown.end < total { p.quiet { (total - shown.end) " more below" } }
            }
            @if controls::can_be_resumed(batch) && !batch.status.stored_controls.is_empty() {
                @let decisions = count_of(batch.status.stored_controls.len(), "decision");
                @let queued = batch.status.counts.get(&crate::model::JobState::Queued).copied().unwrap_or(0);
                @let rest = if queued > 0 { format!(", and run {}", count_of(queued, "waiting job")) } else { String::new() };
                div #carry-out { (form(batch, "resume", html! { button { "Carry out " (decisions) (rest) } })) }
            }
        }
    }
}

fn list_entry(batch: &Batch, change: &Change<'_>, is_current: bool) -> Markup {
    let job = change.job;
    html! {
        // Only the current entry is a stop for the Tab key. Next and Previous reach the others.
        a href=(batch.job_link("review", &job.id)) aria-current=[is_current.then_some("true")]
            tabindex=[(!is_current).then_some(-1)] {
            span { (job.id) }
            @if let Some(mark) = change.mark { small class=(mark) { (mark) } }
            @else if job.is_held() { small.note { "held" } }
            @else if !job.concerns.is_empty() { small.note { (count_of(job.concerns.len(), "concern")) } }
            @else if !job.warnings.is_empty() { small.note { "warning" } }
            @else if job.proof == Some(Proof::Claimed) { small.quiet { "claimed" } }
        }
    }
}
