//! A job's change as a highlighted diff. A large one is read once, and sent a part at a time.

use std::{collections::HashMap, ops::Range, sync::Arc};

use maud::{Markup, html};

use super::layout::{empty, filled_later};
use crate::{
    model::{
        JobStatus, Result,
        text::{count_of, digest, head},
    },
    web::{
        address::Address,
        diff::{Diff, FileSummary, LineKind, highlighted},
        site::{Batch, Site},
    },
};

const MOST_LINES_AT_ONCE: usize = 600;
const MOST_BYTES_AT_ONCE: usize = 100_000;
const LONGEST_LINE: usize = 2000;
const MOST_FILES_LISTED: usize = 200;

/// The frame of the diff, which is filled again only when the job's change may have become another.
pub(super) fn diff_of(batch: &Batch, job: &JobStatus) -> Markup {
    filled_later(
        &batch.job_link("diff", &job.id).with("version", version_of(job)),
        "the change",
    )
}

/// A number that differs whenever the job's diff may. `undo` and `apply` show in the job's warnings.
fn version_of(job: &JobStatus) -> u64 {
    digest(format!("{:?}", (job.attempts, job.status, &job.commit, &job.warnings)))
}

/// The lines of the diff from `address.from` on, as many as a browser lays out at once.
pub(in crate::web) fn diff(site: &Site, address: &Address) -> Result<Markup> {
    let project = site.project(address)?;
    let batch = address.batch_id();
    let job = project.client.job_named(&batch, &address.job)?;
    let key = (project.key_of(&batch), job.id.clone(), version_of(&job));
    let diff = site.diffs.get_or_make(key, || {
        let patch = project.client.diff(&batch, Some(job.id.as_str()), false).wait()?;
        Ok(Arc::new(Diff::of(patch)))
    })?;
    let lines = part_from(&diff, address.from);
    let left = diff.lines.len() - lines.end;
    let next = project
        .link("diff", &batch)
        .with("job", &job.id)
        .with("from", lines.end);
    Ok(html! {
        @if lines.start == 0 { (summary(&diff)) }
        div.diff { (rows(&diff, lines)) }
        @if left > 0 { button.more data-more=(next) data-key="m" { "Show more (" (count_of(left, "line")) " left)" kbd { "m" } } }
    })
}

/// The positions of the lines that are sent at once, starting at `from`.
fn part_from(diff: &Diff, from: usize) -> Range<usize> {
    let start = from.min(diff.lines.len());
    let mut end = start;
    let mut bytes = 0;
    while end < diff.lines.len() && end - start < MOST_LINES_AT_ONCE && bytes < MOST_BYTES_AT_ONCE {
        bytes += diff.text(end).len().min(LONGEST_LINE);
        end += 1;
    }
    start..end
}

/// The list of files, so that none is overlooked in a part that has not been shown.
fn summary(diff: &Diff) -> Markup {
    let unlisted = diff.files.len().saturating_sub(MOST_FILES_LISTED);
    html! {
        @for warning in &diff.warnings { p.note { (warning) } }
        @if diff.files.is_empty() { (empty("There is no change.", html! { "The job changed no file, or its change was undone." })) }
        @if diff.files.len() > 1 {
            details.files open[diff.files.len() <= 10] {
                summary { (count_of(diff.files.len(), "file")) }
                @for file in diff.files.iter().take(MOST_FILES_LISTED) { div { (file_title(file)) } }
                @if unlisted > 0 { div.quiet { "and " (unlisted) " more" } }
            }
        }
    }
}

fn file_title(file: &FileSummary) -> Markup {
    html! {
        code { (file.path) }
        @if file.added > 0 { " " span.success { "+" (file.added) } }
        @if file.removed > 0 { " " span.error { "−" (file.removed) } }
        @if file.is_binary { " " span.note { "binary" } }
        @if !file.notes.is_empty() { " " span.quiet { (file.notes.join(", ")) } }
    }
}

fn rows(diff: &Diff, lines: Range<usize>) -> Markup {
    let changed = changed_words(diff, lines.clone());
    html! {
        @for position in lines {
            @let line = &diff.lines[position];
            @match line.kind {
                LineKind::File => { h3.file { (file_title(&diff.files[line.file])) } }
                LineKind::Remark => { div.remark { (head(diff.text(position), LONGEST_LINE)) } }
                _ => { (code_row(diff, position, changed.get(&position).map_or(&[][..], Vec::as_slice))) }
            }
        }
    }
}

/// The bytes that differ in each line that has taken another's place, by the line's position.
fn changed_words(diff: &Diff, lines: Range<usize>) -> HashMap<usize, Vec<Range<usize>>> {
    let mut changed = HashMap::<_, Vec<_>>::new();
    for replacement in diff.replacements(lines) {
        for (removed, added) in replacement.line_pairs().into_iter().flatten() {
            for edit in diff.word_edits(removed, added) {
                changed.entry(removed).or_default().push(edit.old);
                changed.entry(added).or_default().push(edit.new);
            }
        }
    }
    changed
}

fn code_row(diff: &Diff, position: usize, changed: &[Range<usize>]) -> Markup {
    let line = &diff.lines[position];
    let path = &diff.files[line.file].path;
    let text = diff.text(position).trim_end_matches('\r');
    let shown = &text[..text.floor_char_boundary(LONGEST_LINE)];
    let (class, which) = match line.kind {
        LineKind::Added => ("added", "line"),
        LineKind::Removed => ("removed", "removed line"),
        _ => ("context", "line"),
    };
    html! {
        div.row.(class) {
            button type="button" tabindex="-1" data-line={ (path) ", " (which) " " (line.number) } { (line.number) }
            code {
                (highlighted(path, shown, changed))
                @if shown.len() < text.len() { span.note { " … and " (text.len() - shown.len()) " more bytes" } }
            }
        }
    }
}
