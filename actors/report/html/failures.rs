//! What needs a person: questions, and failures by cause with their evidence.

use std::fmt::{self, Write};

use crate::{
    model::{
        BatchStatus, JobState, JobStatus,
        text::{head, one_line},
    },
    report::{dossier::Dossier, evidence::by_cause, markup::Text},
};

const MOST_CAUSES: usize = 50;
const MOST_QUESTIONS: usize = 50;
/// For each cause, so many jobs show their evidence, and so many more are named.
const MOST_WITH_EVIDENCE: usize = 10;
const MOST_NAMED: usize = 200;
/// The questions and causes after these are folded, or they would push the rest of the page out of sight.
const MOST_OPEN: usize = 3;
const LONGEST_EXHIBIT: usize = 10_000;

pub(super) fn questions(page: &mut String, batch: &BatchStatus) -> fmt::Result {
    let is_held = |job: &&JobStatus| matches!(job.status, JobState::Blocked | JobState::Parked | JobState::Quarantined);
    let held: Vec<_> = batch.jobs.iter().filter(is_held).collect();
    if held.is_empty() {
        return Ok(());
    }
    writeln!(page, r#"<h2>Waiting for a person</h2><section class="card held">"#)?;
    for (position, job) in held.iter().take(MOST_QUESTIONS).enumerate() {
        let (id, state) = (Text(&job.id), job.status);
        let why = head(job.question.as_ref().or(job.reason.as_ref()).map_or("", String::as_str), LONGEST_EXHIBIT);
        let (open, gist) = (if position < MOST_OPEN { " open" } else { "" }, Text(one_line(&why, 100)));
        write!(page, r#"<details{open}><summary><b>{id}</b> <span class="{state}">{state}</span> {gist}</summary>"#)?;
        write!(page, "<pre>{}</pre>", Text(why))?;
        let words = if state == JobState::Blocked { format!("answer {id} TEXT") } else { format!("queue retry {id}") };
        writeln!(page, "{}</details>", command(batch, &words))?;
    }
    others(page, held.iter().skip(MOST_QUESTIONS))?;
    writeln!(page, "</section>")
}

pub(super) fn failures(page: &mut String, dossier: &Dossier) -> fmt::Result {
    let causes = by_cause(dossier.status.jobs.iter().filter(|job| job.status == JobState::Error));
    if causes.is_empty() {
        return Ok(());
    }
    writeln!(page, "<h2>Failures</h2>")?;
    for (number, jobs) in causes.iter().take(MOST_CAUSES).enumerate() {
        let (first, count) = (jobs[0], jobs.len());
        writeln!(
            page,
            r#"<section class="card"><h3><span class="error">{}</span> {count} {} <span class="quiet">{}</span></h3>"#,
            first.failure_kind,
            if count == 1 { "job" } else { "jobs" },
            if first.retryable { "may pass if run again" } else { "" },
        )?;
        // Jobs that never started have one reason, and no evidence.
        let told = if first.attempts == 0 { 1 } else { MOST_WITH_EVIDENCE };
        for (position, job) in jobs.iter().take(told).enumerate() {
            failure(page, dossier, job, number < MOST_OPEN && position == 0 && job.attempts > 0)?;
        }
        others(page, jobs.iter().skip(told))?;
        writeln!(page, "</section>")?;
    }
    others(page, causes.iter().skip(MOST_CAUSES).flatten())
}

fn failure(page: &mut String, dossier: &Dossier, job: &JobStatus, is_open: bool) -> fmt::Result {
    let (id, reason) = (Text(&job.id), Text(one_line(job.reason.as_deref().unwrap_or_default(), 600)));
    write!(page, "<details{}><summary><b>{id}</b> {reason}</summary>", if is_open { " open" } else { "" })?;
    for exhibit in dossier.exhibits(&job.id) {
        write!(page, "<h4>{}</h4>", Text(one_line(&exhibit.title, 1000)))?;
        if !exhibit.text.is_empty() {
            write!(page, "<pre>{}</pre>", Text(head(&exhibit.text, LONGEST_EXHIBIT)))?;
        }
    }
    writeln!(page, "{}</details>", command(&dossier.status, &format!("show {id}")))
}

fn others<'a>(page: &mut String, mut jobs: impl Iterator<Item = &'a &'a JobStatus>) -> fmt::Result {
    let named: Vec<_> = jobs.by_ref().take(MOST_NAMED).map(|job| job.id.as_str()).collect();
    match (named.join(", "), jobs.count()) {
        (named, _) if named.is_empty() => Ok(()),
        (named, 0) => writeln!(page, r#"<p class="quiet">Also {}</p>"#, Text(named)),
        (named, more) => writeln!(page, r#"<p class="quiet">Also {} and {more} more</p>"#, Text(named)),
    }
}

fn command(batch: &BatchStatus, words: &str) -> String {
    format!(r#"<p><code class="quiet">pi-actors {words} --batch {}</code></p>"#, Text(&batch.batch_id))
}
