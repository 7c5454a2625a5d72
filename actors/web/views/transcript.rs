//! A job's transcript. A browser gets its end first, and then only what is added or asked for.

use std::path::{Path, PathBuf};

use maud::{Markup, html};

use super::layout::{empty, filled_later};
use crate::{
    adapters::pi::{TranscriptEntry, TranscriptPage},
    model::{
        AttemptId, ErrorCode, IoContext, JobStatus, Result,
        text::{digest, head, one_line},
    },
    web::{
        address::Address,
        site::{Batch, Site},
    },
};

const ENTRIES_PER_PAGE: usize = 100;
const LONGEST_ENTRY: usize = 10_000;

/// The frame of the transcript. It shows the job's latest pi session, unless `chosen` is the key of another's file.
pub(super) fn transcript_of(batch: &Batch, job: &JobStatus, chosen: Option<u64>) -> Result<Markup> {
    let files = last_file_of_each_session(batch.client().sessions(batch.id(), &job.id)?);
    let keys: Vec<_> = files.iter().map(|file| key_of(file)).collect();
    let Some(latest) = keys.last() else {
        return Ok(empty(
            "Nothing has been said yet.",
            html! { "The conversation appears here as pi records it." },
        ));
    };
    let shown = chosen.filter(|chosen| keys.contains(chosen)).unwrap_or(*latest);
    let source = batch.job_link("transcript", &job.id).with("file", shown);
    Ok(html! {
        @if keys.len() > 1 {
            nav.chips aria-label="pi sessions" {
                @for (number, key) in (1..).zip(&keys) {
                    a href=(batch.job_link("job", &job.id).with("file", key)) aria-current=[(*key == shown).then_some("true")] {
                        "Session " (number)
                    }
                }
            }
        }
        div.transcript #entries tabindex="0" role="log" aria-label="Transcript" { (filled_later(&source, "the transcript")) }
    })
}

/// The newest file of each pi session. Each of `files` comes with the attempt that began its session. An attempt's file
/// starts as a copy of the one that it continues, so a session's last file has all of the session.
fn last_file_of_each_session(files: Vec<(AttemptId, PathBuf)>) -> Vec<PathBuf> {
    let mut last_files: Vec<(AttemptId, PathBuf)> = Vec::new();
    for (session, file) in files {
        last_files.retain(|(other, _)| *other != session);
        last_files.push((session, file));
    }
    last_files.into_iter().map(|(_, file)| file).collect()
}

/// The number that names a session file in an address, which therefore never holds a path.
fn key_of(file: &Path) -> u64 {
    digest(file.as_os_str().as_encoded_bytes())
}

/// Some entries: those before or after an offset, or else the last ones.
pub(in crate::web) fn transcript(site: &Site, address: &Address) -> Result<Markup> {
    let project = site.project(address)?;
    let batch = address.batch_id();
    let files = project.client.sessions(&batch, &address.job.as_str().into())?;
    let Some((_, file)) = files.iter().find(|(_, file)| Some(key_of(file)) == address.file) else {
        return Err(ErrorCode::NotFound.because("this transcript is no longer there"));
    };
    let page = match address.after {
        Some(offset) => TranscriptPage::after(file, offset, ENTRIES_PER_PAGE),
        None => TranscriptPage::before(file, address.before.unwrap_or(u64::MAX), ENTRIES_PER_PAGE),
    };
    let page = page.cannot("read", file)?;
    let link = project
        .link("transcript", &batch)
        .with("job", &address.job)
        .with("file", key_of(file));
    Ok(html! {
        @if address.after.is_none() && page.start > 0 {
            button.more data-more=(link.clone().with("before", page.start)) { "Show earlier" }
        }
        @for one in &page.entries { (entry(one)) }
        @if address.before.is_none() { div data-tail=(link.with("after", page.end)) {} }
    })
}

fn entry(entry: &TranscriptEntry) -> Markup {
    let whole = |text: &str| html! { div.prose { (head(text, LONGEST_ENTRY)) } };
    let folded = |text: &str| {
        let start = one_line(text, 120);
        html! {
            @if start == text.trim() { div { (start) } }
            @else { details { summary { (start) } pre { (head(text, LONGEST_ENTRY)) } } }
        }
    };
    let (class, label, body) = match entry {
        TranscriptEntry::Prompt(text) => ("told", "told", folded(text)),
        TranscriptEntry::Thinking(text) => ("result", "thinks", folded(text)),
        TranscriptEntry::Text(text) => ("said", "says", whole(text)),
        TranscriptEntry::ToolCall(text) => ("call", "calls", whole(text)),
        TranscriptEntry::ToolResult(text) => ("result", "result", folded(text)),
        TranscriptEntry::ToolError(text) => ("failed", "failed", folded(text)),
        TranscriptEntry::Error(text) => ("failed", "error", whole(text)),
        _ => return html! {},
    };
    html! { div.entry.(class) { b { (label) } (body) } }
}
