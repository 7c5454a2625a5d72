//! The end of a review: the tally of marks, the decisions that are left to carry out, and the pull request.

use maud::{Markup, html};
use pulldown_cmark::{Event, Parser, TagEnd};

use super::{
    controls::{self, form},
    layout::{Tab, batch_page, empty},
    review::marks_bar,
};
use crate::{
    model::{Result, ReviewMark, text::count_of},
    web::{
        address::Address,
        review::ReviewList,
        site::{Batch, Site},
    },
};

pub(in crate::web) fn finish(site: &Site, address: &Address) -> Result<Markup> {
    let batch = site.batch(address)?;
    let list = ReviewList::ungrouped(&batch)?;
    let unmarked = list.count(None);
    let title = if batch.is_a_queue() { "Publish" } else { "Finish" };
    let content = html! {
        div.title {
            h1 { (title) }
            @if unmarked > 0 {
                a.button href=(batch.link("review")) data-key="k" { "Review " (count_of(unmarked, "more change")) kbd { "k" } }
            }
        }
        (marks_bar(&list))
        ul.figures {
            @for mark in [ReviewMark::Accepted, ReviewMark::Read, ReviewMark::Revised, ReviewMark::Rejected] {
                li { b class=(mark) { (list.count(Some(mark))) } " " (mark) }
            }
            li { b.total { (unmarked) } " unmarked" }
        }
        div #needs {
            @for refusal in batch.status.refusals() { p.note { (refusal) } }
            @if batch.is_running() { p.activity { "The batch is running: " (batch.status.tally()) } }
            (controls::resume(&batch, &html! {}))
        }
        @if batch.is_a_queue() {
            (pull_request(&batch)?)
        } @else {
            (empty("The changes are in your checkout.", html! { "This batch has no branch to publish. Commit them as you would your own." }))
        }
    };
    Ok(batch_page(&batch, Tab::Finish, title, content))
}

/// A preview of the pull request, with the form that publishes it.
fn pull_request(batch: &Batch) -> Result<Markup> {
    let preview = batch.client().preview_request(batch.id()).wait()?;
    let branch = batch.status.branch.as_deref().unwrap_or_default();
    let fields = html! {
        div.compose {
            input name="title" aria-label="Another title" placeholder="Another title";
            label { input type="checkbox" name="draft"; "Draft" }
            button.primary { "Publish" }
        }
    };
    Ok(html! {
        section #request {
            h2 { "The pull request" }
            p.quiet { "Publishing pushes " code { (branch) } ", and opens this request or updates the open one." }
            (form(batch, "publish", fields))
            article.preview { h3 { (preview.title) } (markdown(&preview.body)) }
        }
    })
}

/// Renders the few forms of Markdown that a request's body has. Anything else, links and HTML included, is shown as text.
fn markdown(text: &str) -> Markup {
    // The last of these is the content of the innermost element that is open.
    let mut open: Vec<Vec<Markup>> = vec![Vec::new()];
    for event in Parser::new(text) {
        let markup = match event {
            Event::Start(_) => {
                open.push(Vec::new());
                continue;
            }
            Event::End(tag) => {
                let content = html! { @for part in open.pop().unwrap_or_default() { (part) } };
                match tag {
                    TagEnd::Paragraph => html! { p { (content) } },
                    TagEnd::Heading(_) => html! { h4 { (content) } },
                    TagEnd::List(_) => html! { ul { (content) } },
                    TagEnd::Item => html! { li { (content) } },
                    _ => content,
                }
            }
            Event::Code(code) => html! { code { (&*code) } },
            Event::Text(text) | Event::Html(text) | Event::InlineHtml(text) => html! { (&*text) },
            _ => html! { " " },
        };
        if let Some(innermost) = open.last_mut() {
            innermost.push(markup);
        }
    }
    html! { @for part in open.concat() { (part) } }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_preview_has_headings_and_lists_but_no_link_and_no_html() {
        let body = "## Checked\n\n- `a`: <img src=x> [b](javascript:c) \\*\n";
        let expected = "<h4>Checked</h4><ul><li><code>a</code>: &lt;img src=x&gt; b *</li></ul>";
        assert_eq!(markdown(body).into_string(), expected);
    }
}
